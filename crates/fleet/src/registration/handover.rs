//! Handing its first token to a cluster that joins without a certificate.
//!
//! Anyone with a join token can read a ManagedCluster, so the token travels there sealed to the agent's
//! key. It is on offer only while the cluster is accepted and not reporting, which also covers an agent
//! that comes back after its own token has expired.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use muster_api::Truth;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::SEALED_TOKEN;
use muster_api::names::cluster::AVAILABLE;
use serde::{Deserialize, Serialize};

use super::grants::Standing;

pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// The annotation's value. The sealed text carries the format's version.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub sealed: String,
    pub expires: Timestamp,
}

impl Offer {
    pub fn on(cluster: &ManagedCluster) -> Option<Self> {
        serde_json::from_str(cluster.metadata.annotation(SEALED_TOKEN)?).ok()
    }
}

/// What the seal is bound to, so that it cannot be passed off as anything else.
pub fn purpose(cluster: &str) -> String {
    format!("muster.dev/token/{cluster}")
}

#[derive(Debug, PartialEq)]
pub enum Handover {
    Nothing,
    Offer,
    /// The offer stands, and must be looked at again after this long.
    Keep(Duration),
    Withdraw,
}

pub fn handover(cluster: &ManagedCluster, now: Timestamp) -> Handover {
    let standing = Standing::of(cluster);
    let reporting = matches!(cluster.status.conditions.status(AVAILABLE), Some(Truth::True | Truth::False));
    if !standing.by_token || !standing.accepted || reporting {
        return if cluster.metadata.annotation(SEALED_TOKEN).is_some() {
            Handover::Withdraw
        } else {
            Handover::Nothing
        };
    }
    let left = Offer::on(cluster)
        .and_then(|offer| Duration::try_from(offer.expires.duration_since(now) - MARGIN).ok());
    left.map_or(Handover::Offer, Handover::Keep)
}

#[test]
fn a_token_is_on_offer_only_to_an_accepted_cluster_that_is_not_reporting() {
    use muster_api::Condition;
    use muster_api::names::annotation::AUTH;

    let at = |second| Timestamp::from_second(second).unwrap();
    let mut cluster = ManagedCluster::default();
    cluster.metadata.annotations.insert(AUTH.into(), "token".into());
    assert_eq!(handover(&cluster, at(0)), Handover::Nothing);
    cluster.spec.hub_accepts_client = true;
    assert_eq!(handover(&cluster, at(0)), Handover::Offer);
    let offer = serde_json::to_string(&Offer { sealed: "x".into(), expires: at(1000) }).unwrap();
    cluster.metadata.annotations.insert(SEALED_TOKEN.into(), offer);
    assert_eq!(handover(&cluster, at(0)), Handover::Keep(Duration::from_secs(700)));
    assert_eq!(handover(&cluster, at(701)), Handover::Offer);
    cluster.status.conditions.set(Condition::new(AVAILABLE, true, "R", ""), at(0));
    assert_eq!(handover(&cluster, at(0)), Handover::Withdraw);
}
