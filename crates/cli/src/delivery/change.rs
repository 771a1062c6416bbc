//! What writing a parcel would do to the work that has its name, and whether that can be meant.
//!
//! Applying again prunes whatever is no longer there. A name that was merely derived from a path
//! must therefore never lead to a work that holds something else.

use std::collections::BTreeSet;

use muster_api::names::label::MANAGED_BY;
use muster_api::work::{ManifestWork, ManifestWorkSpec, ResourceStatus};
use muster_api::{Key, Resource};
use muster_fleet::work::policy::orphans;
use serde::Deserialize;
use serde_json::Value;

use super::manifest::{Scopes, manifests_of, text};
use super::parcel::{MANAGER, Parcel};
use super::parts::{self, Held};
use crate::view::Trouble;
use crate::view::object::{Identity, Outcome, Report};
use crate::view::words::some_of;
use crate::view::work::{Detailed, State};

/// On a work: the fields of its spec, other than the workload, and muster's annotations that the last
/// `apply` set. Only these are removed when the input stops having them, so settings that others added stay.
pub const SETTINGS: &str = "muster.dev/applied-settings";

/// The kinds without a namespace, going by both sides' manifests and by what the agent has reported.
pub fn scopes(existing: &Value, manifests: &[Value]) -> Scopes {
    let mut scopes = Scopes::among(manifests.iter().chain(manifests_of(existing)));
    let reported = ResourceStatus::deserialize(&existing["status"]["resourceStatus"]).unwrap_or_default();
    for meta in reported.manifests.iter().map(|entry| &entry.resource_meta) {
        if meta.namespace.is_empty() && !meta.resource.is_empty() {
            scopes.add(&meta.group, &meta.kind);
        }
    }
    scopes
}

/// The objects that a work holds, and those that a parcel would put in their place.
struct Comparison {
    stored: ManifestWork,
    old: Vec<Identity>,
    new: BTreeSet<Identity>,
}

impl Comparison {
    fn of(existing: &Value, manifests: &[Value]) -> Self {
        let stored = ManifestWork::deserialize(existing).unwrap_or_default();
        let scopes = scopes(existing, manifests);
        let old = manifests_of(existing).iter().map(|manifest| scopes.identify(manifest)).collect();
        Self { stored, old, new: manifests.iter().map(|manifest| scopes.identify(manifest)).collect() }
    }

    fn is_orphaned(&self, object: &Identity) -> bool {
        let mut reported =
            self.stored.status.resource_status.manifests.iter().map(|entry| &entry.resource_meta);
        let plural = reported.find(|meta| meta.group == object.group && meta.kind == object.kind);
        let resource = Resource {
            group: object.group.clone().into(),
            plural: plural.map(|meta| meta.resource.clone()).unwrap_or_default().into(),
            ..Resource::namespaced("", "", "", "")
        };
        orphans(&self.stored.spec, &resource, &Key::new(&object.namespace, &object.name))
    }
}

/// Why the parcel, with these manifests, must not be written over what the hub has.
pub fn objection(parcel: &Parcel, manifests: &[Value], held: &Held) -> Option<Trouble> {
    for work in held.values().filter_map(|work| Detailed::deserialize(work).ok()) {
        if let State::Deleting(_) = work.state() {
            let held = work.obstacle()?;
            return Some(Trouble { remedy: format!("Apply again once it is gone. {}", held.remedy), ..held });
        }
    }
    let remedy = format!(
        "Give these objects a work of their own with --name NAME, or say --name {} to replace that work \
         and delete what only it holds.",
        parcel.name
    );
    let summary = stranger(&parcel.holding(manifests.to_vec()), &parts::whole(held)?)?;
    Some(Trouble::new("work-name-taken", summary, remedy))
}

/// Why `existing` seems to be some other work than the one that the parcel's derived name stands for.
pub fn stranger(parcel: &Parcel, existing: &Value) -> Option<String> {
    if !parcel.derived {
        return None;
    }
    let name = &parcel.name;
    if existing["metadata"]["labels"][MANAGED_BY] != MANAGER {
        return Some(format!("a work named {name} exists, and `muster apply` did not make it"));
    }
    let Comparison { old, new, .. } = Comparison::of(existing, parcel.manifests());
    let (shared, dropped): (Vec<_>, Vec<_>) = old.iter().partition(|object| new.contains(object));
    // Unrelated applications often live in one namespace, and each brings its Namespace along.
    let kin = shared.iter().any(|object| !(object.group.is_empty() && object.kind == "Namespace"));
    let related = kin || dropped.is_empty() || shared.len() == new.len();
    (!related).then(|| format!("a work named {name} exists and holds other objects: {}", some_of(dropped)))
}

/// What becomes of the objects of `existing` that are not among `manifests`.
pub fn dropped(existing: &Value, manifests: &[Value]) -> Vec<Report> {
    let comparison = Comparison::of(existing, manifests);
    let gone: BTreeSet<_> = comparison.old.iter().filter(|object| !comparison.new.contains(object)).collect();
    let fate = |object| if comparison.is_orphaned(object) { Outcome::Orphaned } else { Outcome::Pruned };
    gone.into_iter().map(|object| Report::new(object.clone(), fate(object))).collect()
}

/// The work to create.
pub fn created(parcel: &Parcel, cluster: &str) -> Value {
    let mut work = parcel.addressed_to(cluster);
    if let Some(annotations) = work.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(SETTINGS);
    }
    let fields = entries(&work["spec"]).map(|(field, _)| field.as_str()).filter(|field| *field != "workload");
    let notes = entries(&work["metadata"]["annotations"]).map(|(key, _)| key.as_str());
    let settings =
        fields.chain(notes.filter(|key| key.starts_with("muster.dev/"))).collect::<Vec<_>>().join(",");
    if !settings.is_empty() {
        work["metadata"]["annotations"][SETTINGS] = settings.into();
    }
    work
}

/// The work to put in place of `existing`, or `None` if it is as it should be.
pub fn updated(parcel: &Parcel, existing: &Value) -> Option<Value> {
    let wanted = created(parcel, text(existing, "/metadata/namespace"));
    let mut work = existing.clone();
    let annotations = work.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    let earlier = annotations.and_then(|annotations| annotations.remove(SETTINGS)).unwrap_or_default();
    for pointer in ["/spec", "/metadata/annotations"] {
        if let Some(map) = work.pointer_mut(pointer).and_then(Value::as_object_mut) {
            map.retain(|key, _| !earlier.as_str().unwrap_or_default().split(',').any(|set| set == key));
        }
    }
    for (field, value) in entries(&wanted["spec"]) {
        work["spec"][field] = value.clone();
    }
    for part in ["labels", "annotations"] {
        for (key, value) in entries(&wanted["metadata"][part]) {
            work["metadata"][part][key] = value.clone();
        }
    }
    (work["metadata"] != existing["metadata"] || !same_spec(&existing["spec"], &work["spec"])).then_some(work)
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// Whether `stored` differs only by the defaults that the hub filled in.
fn same_spec(stored: &Value, wanted: &Value) -> bool {
    let decoded = |spec| ManifestWorkSpec::deserialize(spec).ok();
    // Decoding supplies the defaults, but would also hide a misspelt field from the hub's check.
    stored == wanted
        || (includes(stored, wanted) && decoded(stored).is_some_and(|spec| Some(spec) == decoded(wanted)))
}

fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| includes(whole, part)))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| includes(whole, part))
        }
        _ => whole == part,
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::*;
    use crate::delivery::parcel::Options;
    use crate::delivery::parcel::tests::{object, packed, work};

    fn parcel(objects: &[&str]) -> Parcel {
        let options = Options { source: Some(Path::new("deploy.yaml")), ..Options::default() };
        packed(&objects.iter().map(|short| object(short)).collect::<Vec<_>>(), &options).unwrap().remove(0)
    }

    fn with_settings(settings: Value) -> Parcel {
        let mut given = work("shop", &[object("Pod a/b")]);
        entries(&settings).for_each(|(field, value)| given["spec"][field] = value.clone());
        packed(&[given], &Options::default()).unwrap().remove(0)
    }

    #[test]
    fn a_derived_name_leads_only_to_a_work_with_related_objects() {
        for (old, new, related) in [
            (&["Pod a", "Pod b"][..], &["Pod default/a", "Pod c"][..], true),
            (&["Namespace n"], &["Namespace n", "Pod n/a"], true),
            (&["Namespace n", "Pod n/a"], &["Namespace n"], true),
            (&["Pod a"], &["Pod b"], false),
            (&["Pod test/a"], &["Pod prod/a"], false),
            (&["Namespace n", "Pod n/a"], &["Namespace n", "Pod n/b"], false),
        ] {
            let (existing, mut new) = (created(&parcel(old), "edge"), parcel(new));
            assert_eq!(stranger(&new, &existing).is_none(), related, "{old:?}");
            new.derived = false;
            assert_eq!(stranger(&new, &existing), None);
        }
        let foreign = work("deploy", &[object("Pod a")]);
        assert!(stranger(&parcel(&["Pod a"]), &foreign).unwrap().contains("did not make it"));
    }

    #[test]
    fn dropped_objects_are_pruned_unless_the_work_orphans_them() {
        let mut existing = created(&parcel(&["Pod n/a", "Pod n/b", "Pod n/c", "Tenant x/t"]), "edge");
        existing["spec"]["deleteOption"] = json!({"propagationPolicy": "SelectivelyOrphan",
            "selectivelyOrphans": {"orphaningRules": [{"resource": "pods", "namespace": "n", "name": "c"}]}});
        existing["status"] = json!({"resourceStatus": {"manifests": [
            {"resourceMeta": {"kind": "Pod", "resource": "pods", "namespace": "n", "name": "a"}},
            {"resourceMeta": {"kind": "Tenant", "resource": "tenants", "name": "t"}},
        ]}});
        let dropped = dropped(&existing, parcel(&["Pod n/a", "Tenant y/t"]).manifests());
        let shown: Vec<_> =
            dropped.iter().map(|report| format!("{} {}", report.object, report.outcome)).collect();
        assert_eq!(shown, ["Pod n/b pruned", "Pod n/c orphaned"]);
    }

    #[test]
    fn settings_of_others_survive_and_cause_no_write() {
        let mut existing = created(&parcel(&["Pod a"]), "edge");
        existing["metadata"]["labels"]["team"] = "blue".into();
        existing["spec"]["deleteOption"] = json!({"propagationPolicy": "Orphan"});
        assert_eq!(updated(&parcel(&["Pod a"]), &existing), None);

        let larger = parcel(&["Pod a", "Pod b"]);
        let written = updated(&larger, &existing).unwrap();
        existing["spec"]["workload"]["manifests"] = larger.manifests().into();
        assert_eq!(written, existing);
    }

    #[test]
    fn a_flag_that_is_left_out_is_undone_but_what_others_annotated_stays() {
        let mut limited = parcel(&["Pod a"]);
        limited.annotate("muster.dev/adopt", Some("never"));
        let mut existing = created(&limited, "edge");
        existing["metadata"]["annotations"]["muster.dev/drift"] = "report".into();
        assert_eq!(updated(&limited, &existing), None);
        let written = updated(&parcel(&["Pod a"]), &existing).unwrap();
        assert_eq!(written["metadata"]["annotations"], json!({"muster.dev/drift": "report"}));
    }

    #[test]
    fn a_given_work_owns_only_the_settings_that_it_gave() {
        let given = with_settings(json!({"deleteOption": {"ttlSecondsAfterFinished": 5}}));
        let mut existing = created(&given, "edge");
        existing["spec"]["deleteOption"]["propagationPolicy"] = "Foreground".into();
        existing["spec"]["manifestConfigs"] = json!([]);
        assert_eq!(updated(&given, &existing), None);

        let misspelt =
            with_settings(json!({"deleteOption": {"ttlSecondsAfterFinished": 5, "polcy": "Orphan"}}));
        assert!(updated(&misspelt, &existing).is_some());
        let written = updated(&with_settings(json!({})), &existing).unwrap();
        let fields: Vec<_> = entries(&written["spec"]).map(|(field, _)| field).collect();
        assert_eq!(fields, ["manifestConfigs", "workload"]);
    }
}
