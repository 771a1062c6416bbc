//! Compares the generated CRDs with upstream's, which are kept outside the repository in
//! `../shared/reference-crds`. Run with `cargo test -p muster-api --test shared`.

use std::collections::BTreeSet;
use std::path::Path;

use muster_api::crd;
use serde_json::Value;

fn reference(folder: &str, name: &str) -> Value {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let path = workspace.join(format!("../shared/reference-crds/{folder}/{name}.yaml"));
    let text =
        std::fs::read_to_string(&path).unwrap_or_else(|e| panic!("cannot read {}: {e}", path.display()));
    serde_saphyr::from_str(&text).unwrap()
}

/// Leaves what decides how an API server treats objects.
fn behaviour(mut crd: Value) -> Value {
    let spec = crd["spec"].as_object_mut().unwrap();
    // False is the only value that this version of the CRD API accepts.
    spec.remove("preserveUnknownFields");
    // It names the webhook, so it is added at install time.
    spec.remove("conversion");
    for version in spec["versions"].as_array_mut().unwrap() {
        version.as_object_mut().unwrap().remove("additionalPrinterColumns");
        strip_wording(&mut version["schema"]["openAPIV3Schema"]);
    }
    crd
}

/// Walks schemas only, so a property that is itself called `description` is still compared.
fn strip_wording(schema: &mut Value) {
    let schema = schema.as_object_mut().unwrap();
    schema.remove("description");
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(strip_wording),
            ("items" | "additionalProperties", child) => strip_wording(child),
            ("required", Value::Array(names)) => names.sort_by_key(Value::to_string),
            ("x-kubernetes-validations", Value::Array(rules)) => {
                rules.iter_mut().for_each(|rule| rule["message"] = Value::Null);
            }
            _ => {}
        }
    }
}

fn compare(path: &str, ours: Option<&Value>, theirs: Option<&Value>, differences: &mut Vec<String>) {
    match (ours, theirs) {
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{path}.{key}"), ours.get(key), theirs.get(key), differences);
            }
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs))) => {
            for i in 0..ours.len().max(theirs.len()) {
                compare(&format!("{path}[{i}]"), ours.get(i), theirs.get(i), differences);
            }
        }
        _ if ours == theirs => {}
        _ => {
            let show = |value: Option<&Value>| value.map_or("nothing".into(), Value::to_string);
            differences.push(format!("{path}: ours has {}, the reference {}", show(ours), show(theirs)));
        }
    }
}

#[test]
fn generated_crds_behave_like_the_reference() {
    let mut differences = Vec::new();
    let fleet = crd::hub()
        .into_iter()
        .chain(crd::agent())
        .chain([crd::cluster_manager(), crd::klusterlet()])
        .map(|crd| ("fleet", crd));
    for (folder, ours) in fleet.chain(crd::releases().into_iter().map(|crd| ("releases", crd))) {
        let name = ours["metadata"]["name"].as_str().unwrap().to_owned();
        let (ours, theirs) = (behaviour(ours), behaviour(reference(folder, &name)));
        compare(&format!("{name} "), Some(&ours), Some(&theirs), &mut differences);
    }
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
}

/// Upstream never served both versions of ClusterExtension, and no reference of Catalog is kept.
#[test]
fn the_installers_crds_behave_like_the_reference() {
    let mut differences = Vec::new();
    for ours in crd::installer().into_iter().filter(|crd| crd["spec"]["names"]["kind"] != "Catalog") {
        let name = ours["metadata"]["name"].as_str().unwrap().to_owned();
        let mut theirs = behaviour(reference("operators", &name));
        if ours["spec"]["names"]["kind"] == "ClusterExtension" {
            let mut old = behaviour(reference("operators-v1alpha1", &name))["spec"]["versions"][0].take();
            old["storage"] = false.into();
            theirs["spec"]["versions"].as_array_mut().unwrap().push(old);
        }
        compare(&format!("{name} "), Some(&behaviour(ours)["spec"]), Some(&theirs["spec"]), &mut differences);
    }
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
}
