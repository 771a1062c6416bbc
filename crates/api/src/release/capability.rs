//! The optional parts of a release, and the named sets of them.

use schemars::Schema;
use serde_json::json;

/// Each with the N of the first set `v4.N` that has it.
pub const KNOWN: [(&str, u8); 17] = [
    ("openshift-samples", 11),
    ("baremetal", 11),
    ("marketplace", 11),
    ("Console", 12),
    ("Insights", 12),
    ("Storage", 12),
    ("CSISnapshot", 12),
    ("NodeTuning", 13),
    ("MachineAPI", 11),
    ("Build", 14),
    ("DeploymentConfig", 14),
    ("ImageRegistry", 14),
    ("OperatorLifecycleManager", 15),
    ("CloudCredential", 15),
    ("Ingress", 16),
    ("CloudControllerManager", 16),
    ("OperatorLifecycleManagerV1", 18),
];

/// An empty name means `vCurrent`.
pub fn in_set(set: &str) -> impl Iterator<Item = &'static str> + use<> {
    let numbered = set.strip_prefix("v4.").and_then(|minor| minor.parse().ok());
    let newest = if set == "None" { 0 } else { numbered.unwrap_or(u8::MAX) };
    KNOWN.into_iter().filter(move |(_, since)| *since <= newest).map(|(name, _)| name)
}

pub(super) fn names(list: &mut Schema) {
    list.insert("items".into(), json!({"type": "string", "enum": KNOWN.map(|(name, _)| name)}));
}

pub(super) fn sets(field: &mut Schema) {
    let numbered = (11..=18).map(|minor| format!("v4.{minor}"));
    field.insert(
        "enum".into(),
        ["None".into()].into_iter().chain(numbered).chain(["vCurrent".into()]).collect(),
    );
}

#[test]
fn each_set_holds_those_before_it() {
    let sizes =
        ["None", "v4.11", "v4.12", "v4.14", "v4.17", "v4.18", "vCurrent", ""].map(|set| in_set(set).count());
    assert_eq!(sizes, [0, 4, 8, 12, 16, 17, 17, 17]);
}
