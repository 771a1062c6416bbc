//! What an order means for a placement: the ManifestWorkReplicaSets that carry it.
//!
//! A set's metadata and template are handled in the shape of a work, so that the rules for names,
//! settings and parts are the same as for a cluster.

use std::collections::BTreeMap;

use muster_api::names::annotation::{APPROVAL, ROLLBACK, VARIATIONS};
use muster_api::placement::Placement;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::rollout::RolloutStrategy;
use muster_api::{Key, Kind, Object, Resource, Unread};
use muster_runtime::{Client, Scope};
use serde::Deserialize;
use serde_json::{Value, json};

use super::change;
use super::manifest::text;
use super::order::Order;
use super::pace::Pace;
use super::parcel::Parcel;
use super::parts::{self, Handover, Held};
use crate::problem::Problem;
use crate::view::words::some_of;
use crate::view::{Trouble, lookup};

pub const RESOURCE: &Resource = ManifestWorkReplicaSet::RESOURCE;
/// A set's works are labelled with its `namespace.name`, and a label holds this much.
const LABEL_LIMIT: usize = 63;

/// One parcel for a placement, with what the hub had when it was checked.
pub struct Plan<'a> {
    pub parcel: &'a Parcel,
    pub sets: Held,
    /// The same as works.
    pub held: Held,
    /// By number. The values of Secrets are still in them.
    pub parts: Vec<(usize, Parcel)>,
    /// The parts that take over objects from others.
    pub handovers: BTreeMap<usize, Handover>,
}

/// As `--to` names it.
pub fn label(placement: &Key) -> String {
    format!("placement/{placement}")
}

pub async fn plan<'a>(client: &Client, order: &'a Order, placement: &Key) -> Result<Vec<Plan<'a>>, Problem> {
    if lookup::find::<Unread>(client, Placement::RESOURCE, placement).await?.is_none() {
        let known =
            client.list::<Object>(&Scope::all(Placement::RESOURCE).metadata_only()).await.unwrap_or_default();
        let next = match known.is_empty() {
            true => "Create a Placement first, or name clusters or a selector.".into(),
            false => {
                format!("Name one of {}.", some_of(known.iter().map(|found| label(&found.metadata.key()))))
            }
        };
        return Err(Problem::failed(format!("the hub has no {}", label(placement))).next(next));
    }
    let mut plans = Vec::new();
    for parcel in &order.parcels {
        let sets = parts::held(client, RESOURCE, &Key::new(&placement.namespace, &parcel.name)).await?;
        plans.push(Plan::new(order, parcel, placement, sets)?);
    }
    Ok(plans)
}

impl<'a> Plan<'a> {
    pub fn new(order: &Order, parcel: &'a Parcel, placement: &Key, sets: Held) -> Result<Self, Problem> {
        let refused = |Trouble { summary, remedy, .. }| Problem::failed(summary).next(remedy);
        let held: Held = sets.iter().map(|(number, set)| (*number, as_work(set))).collect();
        let objection = sets.values().find_map(|set| objection(set, placement));
        objection
            .or_else(|| change::objection(parcel, parcel.manifests(), &held))
            .map_or(Ok(()), Err)
            .map_err(refused)?;

        let mut varied = parcel.clone();
        if let Some(file) = &order.variations {
            if let Some(index) = exposing(&file.json).filter(|_| !order.plain_secrets) {
                let cause = format!(
                    "{}: variations[{index}] would stand on the hub with a Secret's values",
                    file.name
                );
                return Err(Problem::usage(cause)
                    .next("Deliver that Secret to the clusters themselves, or add --plain-secrets."));
            }
            varied.annotate(VARIATIONS, Some(&file.json));
        }
        let layout = parts::lay_out(&varied, parcel.manifests(), &held).map_err(refused)?;
        let divide = "Divide the manifests into deliveries of under 512,000 bytes, each with its own --name.";
        if layout.parts.len() > 1 && order.variations.is_some() {
            return Err(Problem::usage(
                "variations cannot span the several replica sets that this input needs",
            )
            .next(divide));
        }
        let labels = layout.parts.values().map(|part| format!("{}.{}", placement.namespace, part.name));
        if let Some(long) = labels.into_iter().find(|label| label.len() > LABEL_LIMIT) {
            return Err(Problem::usage(format!(
                "{long} labels the set's works, and is over {LABEL_LIMIT} characters"
            ))
            .next("Choose a shorter name with --name."));
        }
        Ok(Self {
            parcel,
            sets,
            held,
            parts: layout.parts.into_iter().collect(),
            handovers: layout.handovers,
        })
    }
}

pub fn as_work(set: &Value) -> Value {
    json!({"metadata": set["metadata"], "spec": set["spec"]["manifestWorkTemplate"]})
}

/// Why a set is not the one that stands for a delivery to this placement.
pub fn foreign(set: &Value, placement: &Key) -> Option<String> {
    let refs = set["spec"]["placementRefs"].as_array().into_iter().flatten();
    let names: Vec<_> = refs.map(|entry| text(entry, "/name")).collect();
    (!names.contains(&&*placement.name)).then(|| {
        format!("replica set {} delivers to the placement {}", text(set, "/metadata/name"), some_of(names))
    })
}

pub fn objection(set: &Value, placement: &Key) -> Option<Trouble> {
    if !set["metadata"]["deletionTimestamp"].is_null() {
        let summary = format!("replica set {} is still being deleted", text(set, "/metadata/name"));
        let remedy = "Apply again once it is gone; `muster get works` shows what holds its works.";
        return Some(Trouble::new("work-not-deleted", summary, remedy));
    }
    let remedy =
        "Give this delivery a name of its own with --name NAME, so that the other keeps its clusters.";
    foreign(set, placement).map(|summary| Trouble::new("work-name-taken", summary, remedy))
}

/// The first entry that sets a Secret's values.
fn exposing(variations: &str) -> Option<usize> {
    let document: Value = serde_json::from_str(variations).ok()?;
    document["variations"].as_array()?.iter().position(|entry| {
        let mut steps =
            entry["patch"].as_array().into_iter().flatten().filter(|step| step.get("value").is_some());
        let sets = |field| entry["merge"].get(field).is_some();
        let values = |step| matches!(text(step, "/path").split('/').nth(1), Some("data" | "stringData"));
        entry["target"]["kind"] == "Secret" && (sets("data") || sets("stringData") || steps.any(values))
    })
}

/// The set as it should be. An existing one keeps its pace unless the flags say anything about it, so
/// that forgetting them cannot turn a careful rollout into one that changes everything at once.
pub fn wanted(part: &Parcel, placement: &Key, pace: &Pace, existing: Option<&Value>) -> Value {
    let (mut set, work) = match existing {
        Some(set) => (set.clone(), change::updated(part, &as_work(set)).unwrap_or_else(|| as_work(set))),
        None => {
            let spec =
                json!({"placementRefs": [{"name": placement.name}], "cascadeDeletionPolicy": "Foreground"});
            let set = json!({"apiVersion": RESOURCE.api_version(), "kind": RESOURCE.kind, "spec": spec});
            (set, change::created(part, &placement.namespace))
        }
    };
    (set["metadata"], set["spec"]["manifestWorkTemplate"]) = (work["metadata"].clone(), work["spec"].clone());
    if existing.is_some() && *pace == Pace::default() {
        return set;
    }
    if let Some(Value::Object(annotations)) = set.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| key != APPROVAL && key != ROLLBACK);
    }
    for (key, value) in pace.annotations() {
        set["metadata"]["annotations"][key] = value.into();
    }
    let refs = set["spec"]["placementRefs"].as_array_mut().into_iter().flatten();
    for entry in refs.filter(|entry| entry["name"] == placement.name) {
        if RolloutStrategy::deserialize(&entry["rolloutStrategy"]).ok() != Some(pace.strategy()) {
            entry["rolloutStrategy"] = json!(pace.strategy());
        }
    }
    set
}

/// Gives a further part the pace of the delivery's first.
pub fn keep_pace_with(lead: &Value, set: &mut Value) {
    set["spec"]["placementRefs"] = lead["spec"]["placementRefs"].clone();
    for key in [APPROVAL, ROLLBACK] {
        if let Some(value) = lead["metadata"]["annotations"].get(key) {
            set["metadata"]["annotations"][key] = value.clone();
        } else if let Some(Value::Object(annotations)) = set.pointer_mut("/metadata/annotations") {
            annotations.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::pace::tests::pace;
    use crate::delivery::parcel::Options;
    use crate::delivery::parcel::tests::{object, packed};

    #[test]
    fn a_set_keeps_its_pace_and_its_placement() {
        let (part, prod) =
            (packed(&[object("Pod a")], &Options::default()).unwrap().remove(0), Key::new("n", "prod"));
        let with = |flags, existing| wanted(&part, &prod, &pace(flags).unwrap(), existing);
        let careful = with("--approval", None);
        assert_eq!(careful["metadata"]["annotations"][APPROVAL], "manual");
        assert_eq!((&with("", Some(&careful)), &with("--approval", Some(&careful))), (&careful, &careful));

        let hasty = with("--strategy all", Some(&careful));
        assert_eq!(hasty["metadata"]["annotations"], json!({}));
        assert_eq!(hasty["spec"]["placementRefs"][0]["rolloutStrategy"]["type"], "All");
        assert!(
            objection(&careful, &prod).is_none() && objection(&careful, &Key::new("n", "test")).is_some()
        );
    }

    #[test]
    fn variations_that_hold_secret_values_are_found() {
        for (kind, change, expected) in [
            ("Secret", json!({"merge": {"stringData": {"a": "b"}}}), Some(0)),
            ("Secret", json!({"patch": [{"op": "add", "path": "/data/a", "value": "Yg=="}]}), Some(0)),
            ("Secret", json!({"merge": {"metadata": {"labels": {"a": "b"}}}}), None),
            ("ConfigMap", json!({"merge": {"data": {"a": "b"}}}), None),
        ] {
            let mut entry = change;
            entry["target"] = json!({"kind": kind});
            assert_eq!(exposing(&json!({"variations": [entry]}).to_string()), expected, "{entry}");
        }
    }
}
