//! Offers a sealed token to a cluster that joins without a certificate.

use std::time::Duration;

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::{AGENT_KEY, SEALED_TOKEN};
use muster_api::names::cluster::ACCEPTED;
use muster_fleet::registration::grants::Part;
use muster_fleet::registration::handover::{Handover, LIFETIME, Offer, handover, purpose};
use muster_runtime::seal::PublicKey;
use muster_runtime::{Result, account};
use serde_json::{Value, json};

use super::Membership;

impl Membership<'_> {
    /// Returns when to look again.
    pub(super) async fn hand_over(&self, cluster: &ManagedCluster) -> Result<Option<Duration>> {
        let offer = match handover(cluster, Timestamp::now()) {
            Handover::Keep(pause) => return Ok(Some(pause)),
            Handover::Withdraw => Value::Null,
            Handover::Offer if cluster.status.conditions.is_true(ACCEPTED) => {
                match self.offer(cluster).await? {
                    Some(offer) => json!(offer).to_string().into(),
                    None => {
                        tracing::warn!(
                            "cluster {} gets no token: annotation {AGENT_KEY} holds no usable key",
                            cluster.metadata.name
                        );
                        return Ok(None);
                    }
                }
            }
            Handover::Offer | Handover::Nothing => return Ok(None),
        };
        self.patch(cluster, json!({"metadata": {"annotations": {SEALED_TOKEN: offer}}})).await.map(|_| None)
    }

    async fn offer(&self, cluster: &ManagedCluster) -> Result<Option<Offer>> {
        let name = &cluster.metadata.name;
        let Some(key) = cluster.metadata.annotation(AGENT_KEY).and_then(PublicKey::parse) else {
            return Ok(None);
        };
        let token = account::token(self.client, &Part::Account.key(name), LIFETIME).await?;
        Ok(key
            .seal(&purpose(name), token.token.as_bytes())
            .map(|sealed| Offer { sealed, expires: token.expires }))
    }
}
