//! A bundle's CRDs: their current form, and whether replacing one could harm what is stored.

mod legacy;
mod prune;
mod safety;
mod schema;

use serde_json::{Value, json};

pub(crate) use self::prune::prune;
use self::safety::problems;
use crate::bundle::name_of;
use crate::{items, text};

const API_VERSION: &str = "apiextensions.k8s.io/v1";

/// The CRD as an API server would keep it: in v1, without status or fields that v1 does not have.
pub fn current(given: &Value) -> Result<Value, String> {
    let mapping = |value: &Value| value.is_object() || value.is_null();
    let spec = &given["spec"];
    let versions_fit =
        items(&spec["versions"]).iter().all(|version| version.is_object() && mapping(&version["schema"]));
    if !(spec.is_object() && versions_fit && mapping(&given["metadata"]["annotations"])) {
        return Err(
            "a CRD's spec, versions, schemas or annotations are not mappings; check their indentation".into(),
        );
    }
    let mut crd = json!({"apiVersion": API_VERSION, "kind": given["kind"], "metadata": given["metadata"], "spec": spec});
    if text(&given["apiVersion"]).ends_with("/v1beta1") {
        legacy::convert(&mut crd);
    }
    keep(&mut crd["metadata"], "name labels annotations");
    keep(&mut crd["spec"], "group names scope versions conversion preserveUnknownFields");
    if let Some(spec) = crd["spec"].as_object_mut() {
        spec.retain(|_, value| *value != false);
    }
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        keep(
            version,
            "name served storage deprecated deprecationWarning schema subresources additionalPrinterColumns selectableFields",
        );
        version.pointer_mut("/schema/openAPIV3Schema").into_iter().for_each(schema::normalise);
    }
    Ok(crd)
}

/// The problems of each CRD in `new` that has a namesake in `old`.
pub fn upgrade_problems(old: &[Value], new: &[Value]) -> Vec<String> {
    let pairs =
        new.iter().filter_map(|new| Some((old.iter().find(|old| name_of(old) == name_of(new))?, new)));
    pairs
        .flat_map(|(old, new)| {
            problems(old, new).into_iter().map(move |problem| format!("{}: {problem}", name_of(new)))
        })
        .collect()
}

fn keep(mapping: &mut Value, keys: &str) {
    if let Some(fields) = mapping.as_object_mut() {
        fields.retain(|key, value| !value.is_null() && keys.split(' ').any(|known| known == key));
    }
}
