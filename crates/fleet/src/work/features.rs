//! What muster's agents can do and upstream's cannot. Those ignore our annotations, so a work that
//! depends on one for safety must not be given to them.

use std::collections::BTreeMap;

use muster_api::Condition;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::{ADOPT, AFTER, DRIFT};
use muster_api::names::cluster::FEATURES;
use serde_json::Value;

/// The field of a Secret's manifest that holds sealed values in place of `data`.
pub const SEALED_DATA: &str = "sealedData";

const SEALED: &str = "sealed-values";
const ADOPTION_LIMIT: &str = "adoption-limit";
const REPORT_ONLY: &str = "report-only-drift";
const ORDER: &str = "dependencies";
/// The agent sets `Healthy` on its works.
pub const HEALTH: &str = "health";

pub fn advertised() -> Condition {
    Condition::new(FEATURES, true, "Muster", [ADOPTION_LIMIT, ORDER, HEALTH, REPORT_ONLY, SEALED].join(", "))
}

pub fn has(cluster: &ManagedCluster, feature: &str) -> bool {
    cluster
        .status
        .conditions
        .get(FEATURES)
        .is_some_and(|condition| condition.message.split(", ").any(|name| name == feature))
}

pub fn is_sealed(manifest: &Value) -> bool {
    manifest["apiVersion"] == "v1" && manifest["kind"] == "Secret" && manifest.get(SEALED_DATA).is_some()
}

/// Why a work with these annotations, and with or without sealed values, cannot go to the cluster.
pub fn refusal(
    cluster: &ManagedCluster,
    annotations: &BTreeMap<String, String>,
    sealed: bool,
) -> Option<String> {
    let differs = |name, default| annotations.get(name).is_some_and(|value| value != default);
    let needs = [
        (SEALED, sealed),
        (ADOPTION_LIMIT, differs(ADOPT, "always")),
        (REPORT_ONLY, differs(DRIFT, "repair")),
        (ORDER, differs(AFTER, "")),
    ];
    let lacking: Vec<_> = needs
        .into_iter()
        .filter(|(name, needed)| *needed && !has(cluster, name))
        .map(|(name, _)| name)
        .collect();
    (!lacking.is_empty()).then(|| {
        format!(
            "the agent of {} does not offer {}; run muster's agent there, or deliver without it",
            cluster.metadata.name,
            lacking.join(" and ")
        )
    })
}

#[test]
fn only_what_is_needed_for_safety_is_refused() {
    let mut cluster = ManagedCluster::default();
    let with = |name: &str, value: &str| BTreeMap::from([(name.to_owned(), value.to_owned())]);
    assert_eq!(refusal(&cluster, &with(ADOPT, "always"), false), None);
    assert!(
        refusal(&cluster, &with(ADOPT, "never"), true).unwrap().contains("sealed-values and adoption-limit")
    );
    cluster.status.conditions.set(advertised(), jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(refusal(&cluster, &with(DRIFT, "report"), true), None);
}
