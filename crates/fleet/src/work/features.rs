//! What muster's agents can do and upstream's cannot. Those ignore our annotations, so a work that
//! depends on one for safety must not be given to them.

use std::collections::BTreeMap;

use muster_api::Condition;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::{ADOPT, AFTER, CHECK, DRIFT};
use muster_api::names::cluster::FEATURES;
use serde_json::Value;

/// The field of a Secret's manifest that holds sealed values in place of `data`.
pub const SEALED_DATA: &str = "sealedData";

const SEALED: &str = "sealed-values";
const ADOPTION_LIMIT: &str = "adoption-limit";
const REPORT_ONLY: &str = "report-only-drift";
const ORDER: &str = "dependencies";
const PREFLIGHT: &str = "preflight";
/// The agent sets `Healthy` on its works.
pub const HEALTH: &str = "health";

pub fn advertised() -> Condition {
    Condition::new(
        FEATURES,
        true,
        "Muster",
        [ADOPTION_LIMIT, ORDER, HEALTH, PREFLIGHT, REPORT_ONLY, SEALED].join(", "),
    )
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

/// The annotations that can make a work need a feature: each with the value that does not, and the feature.
pub const ANNOTATED: [(&str, &str, &str); 4] = [
    (ADOPT, "always", ADOPTION_LIMIT),
    (DRIFT, "repair", REPORT_ONLY),
    (AFTER, "", ORDER),
    (CHECK, "false", PREFLIGHT),
];

/// What a work with these annotations, and with or without sealed values, needs of its agent.
pub fn needs(annotations: &BTreeMap<String, String>, sealed: bool) -> Vec<&'static str> {
    let set = ANNOTATED.iter().filter(|(name, plain, _)| annotations.get(*name).is_some_and(|v| v != plain));
    sealed.then_some(SEALED).into_iter().chain(set.map(|(.., feature)| *feature)).collect()
}

/// Why such a work cannot go to the cluster.
pub fn refusal(
    cluster: &ManagedCluster,
    annotations: &BTreeMap<String, String>,
    sealed: bool,
) -> Option<String> {
    shortfall(cluster, needs(annotations, sealed))
}

/// Says which of these features the cluster lacks, if any.
pub fn shortfall(cluster: &ManagedCluster, mut lacking: Vec<&str>) -> Option<String> {
    lacking.retain(|feature| !has(cluster, feature));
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
