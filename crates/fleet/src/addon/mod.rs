//! Add-ons.
//!
//! An *offer* is a ClusterManagementAddOn, and a *member* is its ManagedClusterAddOn on one cluster. [`plan`]
//! looks at an offer with all its members and gives each an order. [`member`] and [`health`] turn that into
//! one member's status, [`template`] into its works and [`grants`] into its rights.
//!
//! A cluster's agent can write its members' status. So what is delivered, granted or signed is decided from
//! the order alone, and never from that status.

pub mod config;
pub mod duty;
pub mod grants;
pub mod health;
pub mod identity;
pub mod member;
pub mod plan;
pub mod removal;
pub mod template;
#[cfg(test)]
mod tests;
pub mod work;

use std::collections::BTreeMap;

use muster_api::addon::names::annotation::{HOSTING_CLUSTER, LIFECYCLE};
use muster_api::addon::names::condition::AVAILABLE;
use muster_api::addon::names::label::FEATURE;
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster;
use muster_api::{Meta, Truth};
use serde_json::{Map, Value};

pub type Offer = muster_api::addon::v1alpha1::ClusterManagementAddOn;
pub type Member = muster_api::addon::v1alpha1::ManagedClusterAddOn;
pub type MemberStatus = muster_api::addon::v1alpha1::ManagedClusterAddOnStatus;

/// Whether the hub installs and configures it, rather than its own manager.
pub fn is_managed(offer: &Offer) -> bool {
    offer.metadata.annotation(LIFECYCLE).is_none_or(|who| who == "addon-manager")
}

/// The other cluster that a member's pods run on, if there is one.
pub fn hosting_cluster(member: &Meta) -> Option<&str> {
    member.annotation(HOSTING_CLUSTER).filter(|name| !name.is_empty())
}

/// The changes to a cluster's labels that make them show its add-ons. They name no other label, so they need
/// no guard and cannot conflict.
pub fn label_changes<'a>(
    cluster: &ManagedCluster,
    members: impl IntoIterator<Item = &'a Member>,
) -> Map<String, Value> {
    if cluster.metadata.is_deleting() || cluster.status.conditions.get(cluster::AVAILABLE).is_none() {
        return Map::new();
    }
    let label = |member: &Member| {
        let value = match member.status.conditions.status(AVAILABLE) {
            Some(Truth::True) => "available",
            Some(Truth::False) => "unhealthy",
            _ => "unreachable",
        };
        (format!("{FEATURE}{}", member.metadata.name), value.to_owned())
    };
    // One name that is too long for a label would have the others refused with it.
    let fits = |member: &&Member| "addon-".len() + member.metadata.name.len() <= 63;
    let wanted = members.into_iter().filter(fits).filter(|it| !it.metadata.is_deleting()).map(label);
    changes(&cluster.metadata.labels, &wanted.collect(), |key| key.starts_with(FEATURE))
}

/// A merge patch that makes the entries which are `ours` the wanted ones.
fn changes(
    present: &BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
    ours: impl Fn(&str) -> bool,
) -> Map<String, Value> {
    let keys = present.keys().chain(wanted.keys()).filter(|key| ours(key));
    let differing = keys.filter(|key| present.get(*key) != wanted.get(*key));
    differing.map(|key| (key.clone(), wanted.get(key).cloned().into())).collect()
}
