//! One member's metadata, and the configuration in its status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_api::addon::names::PRE_DELETE;
use muster_api::addon::names::annotation::MIRRORED;
use muster_api::addon::names::condition::{CONFIGURED, HEALTHY, PROGRESSING};
use muster_api::addon::v1alpha1::ConfigReference;
use muster_api::addon::{GROUP, INSTALL_NAMESPACE_ANNOTATION};
use muster_api::{Condition, Kind, Meta, OwnerReference};
use serde_json::{Map, Value, json};

use super::config::{self, Setting};
use super::plan::Hold;
use super::{Member, MemberStatus, Offer, changes};

fn owner(offer: &Offer) -> OwnerReference {
    OwnerReference {
        // The stored version, so that the garbage collector needs no conversion to follow it.
        api_version: Offer::RESOURCE.api_version(),
        kind: Offer::RESOURCE.kind.to_string(),
        name: offer.metadata.name.clone(),
        uid: offer.metadata.uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

/// The changes that give a member its cluster's annotations for add-ons. It may have others of its own.
fn mirroring(member: &BTreeMap<String, String>, cluster: &Meta) -> Map<String, Value> {
    let mut wanted = cluster.annotations.clone();
    wanted.retain(|name, _| name.starts_with(GROUP) && name != INSTALL_NAMESPACE_ANNOTATION);
    let names = wanted.keys().map(String::as_str).collect::<Vec<_>>().join(",");
    wanted.extend((!names.is_empty()).then(|| (MIRRORED.into(), names)));
    let earlier = member.get(MIRRORED).map_or("", String::as_str);
    changes(member, &wanted, |name| {
        name == MIRRORED || wanted.contains_key(name) || earlier.split(',').any(|it| it == name)
    })
}

pub fn new(offer: &Offer, cluster: &Meta) -> Value {
    let annotations = mirroring(&BTreeMap::new(), cluster);
    let metadata =
        json!({"name": offer.metadata.name, "annotations": annotations, "ownerReferences": [owner(offer)]});
    json!({"apiVersion": Member::RESOURCE.api_version(), "kind": Member::RESOURCE.kind, "metadata": metadata, "spec": {}})
}

/// The patch that gives a member its owner, and for a template the finalizer. One that a placement chose
/// mirrors the annotations of its `cluster`.
pub fn adoption(member: &Meta, offer: &Offer, cluster: Option<&Meta>) -> Option<Value> {
    let mut patch = Map::new();
    let owner = owner(offer);
    // An earlier offer of this name is gone, and the garbage collector is about to take its members.
    if member.owner_references.iter().all(|it| it.kind != owner.kind) {
        let controller = member.owner_references.iter().all(|it| it.controller != Some(true));
        let owner = OwnerReference { controller: Some(controller), ..owner };
        patch.insert("ownerReferences".into(), json!([&member.owner_references[..], &[owner]].concat()));
    }
    if config::is_templated(offer) && !member.has_finalizer(PRE_DELETE) {
        patch.insert("finalizers".into(), json!(member.finalizers_with(PRE_DELETE)));
    }
    let annotations = cluster.map(|it| mirroring(&member.annotations, it));
    patch.extend(annotations.filter(|it| !it.is_empty()).map(|it| ("annotations".into(), it.into())));
    (!patch.is_empty()).then(|| json!({"metadata": patch}))
}

/// Enters the wanted configuration, unless it is held back.
pub fn configure(status: &mut MemberStatus, wanted: &[Setting], hold: Option<&Hold>, now: Timestamp) {
    if let Some(Hold::Turn(why) | Hold::Dependency(why) | Hold::Fault(_, why)) = hold {
        return status
            .conditions
            .set(Condition::new(CONFIGURED, false, "ConfigurationsNotConfigured", why), now);
    }
    let given = config::given(status);
    if given != wanted {
        let reference = |setting: &Setting| {
            let before = given.iter().position(|it| it.is_same_object(setting));
            ConfigReference {
                group: setting.group.clone(),
                resource: setting.resource.clone(),
                namespace: setting.key.namespace.clone(),
                name: setting.key.name.clone(),
                desired_config: Some(setting.revision()),
                ..before.map(|at| status.config_references[at].clone()).unwrap_or_default()
            }
        };
        status.config_references = wanted.iter().map(reference).collect();
        // Deadlines and soak times count from these.
        status.conditions.retain(|it| ![CONFIGURED, PROGRESSING, HEALTHY].contains(&it.type_.as_str()));
    }
    let message = "The configuration in status.configReferences is the wanted one";
    status.conditions.set(Condition::new(CONFIGURED, true, "ConfigurationsConfigured", message), now);
}

/// A merge patch with the top-level fields that differ.
pub fn status_patch(old: &Value, new: &Value) -> Map<String, Value> {
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    names.filter(|name| old[*name] != new[*name]).map(|name| (name.clone(), new[name].clone())).collect()
}
