//! What an order means for one cluster. Planning reads the hub and changes nothing that is delivered.

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::Key;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::{AGENT_KEY, SECRET_FROM};
use muster_fleet::work::features;
use muster_runtime::Client;
use muster_runtime::seal::PublicKey;
use serde::Deserialize;
use serde_json::Value;

use super::destination::Clusters;
use super::order::Order;
use super::parcel::Parcel;
use super::parts::{self, Held, Layout};
use super::secrets::{self, Tags};
use super::{AT_ONCE, change};
use crate::problem::Problem;
use crate::view::cluster::Cluster;
use crate::view::work::RESOURCE;
use crate::view::{Trouble, lookup};

/// One parcel for one cluster, with what the hub had when it was checked.
pub struct Plan<'a> {
    pub key: Key,
    pub parcel: &'a Parcel,
    pub held: Held,
    pub layout: Layout,
    /// Why the cluster's agent will not act now.
    pub away: Option<Trouble>,
    /// Why nothing must be written. The layout is then empty.
    pub objection: Option<Trouble>,
    /// Whether its agent sets `Healthy`. `None` if the cluster may not be read.
    pub reports_health: Option<bool>,
    /// Values were sealed without a key for tags, so they differ from the hub's even if they are the same.
    pub untagged: bool,
}

/// By cluster, then by work. `writing` allows the key for tags to be created.
pub async fn plan<'a>(
    client: &Client,
    order: &'a Order,
    clusters: &Clusters,
    writing: bool,
) -> Result<Vec<Plan<'a>>, Problem> {
    let names = clusters.resolve(client).await?;
    let plans = stream::iter(&names).map(|name| for_cluster(client, order, name, writing));
    plans.buffered(AT_ONCE).try_concat().await
}

pub fn objections<'a>(plans: &'a [Plan]) -> impl Iterator<Item = (&'a str, &'a Trouble)> {
    plans.iter().filter_map(|plan| Some((plan.key.namespace.as_str(), plan.objection.as_ref()?)))
}

async fn for_cluster<'a>(
    client: &Client,
    order: &'a Order,
    name: &str,
    writing: bool,
) -> Result<Vec<Plan<'a>>, Problem> {
    let found = lookup::cluster_as::<Value>(client, name).await?;
    let view = found.as_ref().and_then(|found| Cluster::deserialize(found).ok());
    let cluster = found.as_ref().and_then(|found| ManagedCluster::deserialize(found).ok());
    let mut plans = Vec::new();
    for parcel in &order.parcels {
        let key = Key::new(name, &parcel.name);
        let mut plan = Plan {
            held: parts::held(client, RESOURCE, &key).await?,
            key,
            parcel,
            layout: Layout::default(),
            away: view.as_ref().and_then(Cluster::away),
            objection: view.as_ref().and_then(Cluster::closed),
            reports_health: cluster.as_ref().map(|cluster| features::has(cluster, features::HEALTH)),
            untagged: false,
        };
        if plan.objection.is_none() {
            plan.objection = plan.fill(client, order, cluster.as_ref(), writing).await.err();
        }
        plans.push(plan);
    }
    Ok(plans)
}

impl Plan<'_> {
    async fn fill(
        &mut self,
        client: &Client,
        order: &Order,
        cluster: Option<&ManagedCluster>,
        writing: bool,
    ) -> Result<(), Trouble> {
        let mut manifests = varied(order, self.parcel, cluster)?;
        let agent = admit(self.parcel, &manifests, cluster, order.plain_secrets)?;
        change::objection(self.parcel, &manifests, &self.held).map_or(Ok(()), Err)?;
        let mut tags = Tags::default();
        if let Some((agent, cluster)) = agent.as_ref().zip(cluster) {
            let key = secrets::tag_key(client, cluster, writing).await;
            self.untagged = key.is_none();
            tags = secrets::seal(&mut manifests, (&self.key.namespace, agent), key.as_ref(), &self.held)
                .map_err(|why| {
                    Trouble::new("secret-not-sealed", why, format!("Check the cluster's {AGENT_KEY}."))
                })?;
        }
        self.layout = parts::lay_out(self.parcel, &manifests, &self.held)?;
        for part in self.layout.parts.values_mut() {
            part.annotate(secrets::TAGS, tags.annotation(part.manifests()).as_deref());
        }
        Ok(())
    }
}

fn unreadable(purpose: &str) -> Trouble {
    let summary = format!("these credentials may not read its ManagedCluster, which is needed {purpose}");
    Trouble::new("cluster-unreadable", summary, "Ask for the right to get that managedcluster.")
}

/// The manifests as the cluster gets them, but for sealing.
pub fn varied(
    order: &Order,
    parcel: &Parcel,
    cluster: Option<&ManagedCluster>,
) -> Result<Vec<Value>, Trouble> {
    let mut manifests = parcel.manifests().to_vec();
    if let Some(file) = &order.variations {
        let cluster = cluster.ok_or_else(|| unreadable("to choose its variations"))?;
        let applied = file.parsed.apply(cluster, &mut manifests).map_err(|error| error.to_string());
        applied.and_then(|()| manifests.iter_mut().try_for_each(secrets::normalise)).map_err(|why| {
            let remedy = "Correct that entry, or give the cluster the label or claim that it uses.";
            Trouble::new("variation-failed", format!("{}: {why}", file.name), remedy)
        })?;
    }
    Ok(manifests)
}

/// Checks that the agent can do what the work relies on, and gives the key to seal values to, if any.
fn admit(
    parcel: &Parcel,
    manifests: &[Value],
    cluster: Option<&ManagedCluster>,
    plain: bool,
) -> Result<Option<PublicKey>, Trouble> {
    if manifests.iter().any(|manifest| manifest["metadata"]["annotations"].get(SECRET_FROM).is_some()) {
        let summary = format!("{SECRET_FROM} is filled in by the hub, and only for a placement");
        return Err(Trouble::new(
            "secret-not-sealed",
            summary,
            "Use --to placement/NAME, or give the values.",
        ));
    }
    let unknown = ManagedCluster::default();
    let presealed = manifests.iter().any(features::is_sealed);
    if let Some(why) = features::refusal(cluster.unwrap_or(&unknown), &parcel.annotations(), presealed) {
        let remedy = "`muster join` on the cluster installs muster's agent in place of another.";
        return Err(cluster
            .map_or(unreadable("to check its agent"), |_| Trouble::new("agent-lacks-feature", why, remedy)));
    }
    if !manifests.iter().any(secrets::is_exposed) {
        return Ok(None);
    }
    let able = cluster.filter(|cluster| features::refusal(cluster, &Default::default(), true).is_none());
    match able.and_then(|cluster| PublicKey::parse(cluster.metadata.annotation(AGENT_KEY)?)) {
        None if !plain => {
            let summary =
                "its agent does not offer sealed-values, so Secrets would stand in clear text on the hub";
            let lacking = Trouble::new("agent-lacks-feature", summary, "Run muster's agent there.");
            let trouble = cluster.map_or(unreadable("to seal Secrets"), |_| lacking);
            let remedy = format!(
                "{} Or add --plain-secrets, and whoever may read the work can read them.",
                trouble.remedy
            );
            Err(Trouble { remedy, ..trouble })
        }
        key => Ok(key),
    }
}

#[cfg(test)]
mod tests {
    use muster_api::names::annotation::DRIFT;
    use muster_runtime::seal::PrivateKey;
    use serde_json::json;

    use super::*;
    use crate::delivery::parcel::Options;
    use crate::delivery::parcel::tests::{object, packed};

    #[test]
    fn values_are_sealed_wherever_they_can_be_and_nothing_unsafe_is_admitted() {
        let (foreign, mut ours) = (ManagedCluster::default(), ManagedCluster::default());
        ours.status.conditions.set(features::advertised(), jiff::Timestamp::UNIX_EPOCH);
        ours.metadata.annotations.insert(AGENT_KEY.into(), PrivateKey::generate().public().text());
        for (cluster, data, drift, plain, expected) in [
            (Some(&ours), json!({"a": ""}), "report", false, Ok(true)),
            (Some(&ours), json!({"a": ""}), "repair", true, Ok(true)),
            (Some(&foreign), json!({}), "repair", false, Ok(false)),
            (Some(&foreign), json!({"a": ""}), "repair", true, Ok(false)),
            (Some(&foreign), json!({"a": ""}), "repair", false, Err("agent-lacks-feature")),
            (Some(&foreign), json!({}), "report", true, Err("agent-lacks-feature")),
            (None, json!({}), "repair", false, Ok(false)),
            (None, json!({}), "report", false, Err("cluster-unreadable")),
            (None, json!({"a": ""}), "repair", false, Err("cluster-unreadable")),
        ] {
            let mut secret = object("Secret n/db");
            secret["data"] = data.clone();
            let mut parcel = packed(&[secret], &Options::default()).unwrap().remove(0);
            parcel.annotate(DRIFT, Some(drift));
            let admitted = admit(&parcel, parcel.manifests(), cluster, plain);
            assert_eq!(
                admitted.map(|key| key.is_some()).map_err(|why| why.cause),
                expected,
                "{data} {drift} {plain}"
            );
        }
    }
}
