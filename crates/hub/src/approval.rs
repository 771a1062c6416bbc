//! Approves the signing requests that need no person: renewals, and those of trusted users.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::builtin::{ACCESS_REVIEW, CSR};
use muster_api::cluster::ManagedCluster;
use muster_api::condition::whole_seconds;
use muster_api::csr::{Csr, Progress};
use muster_api::names::annotation::AUTO_ACCEPTED;
use muster_api::names::cluster::{ACCEPTED, AVAILABLE};
use muster_api::{Key, Resource};
use muster_fleet::registration::approval::{Verdict, judge};
use muster_fleet::registration::grants::Standing;
use muster_fleet::registration::ration::{LATER, Rations};
use muster_fleet::registration::subject::{Certificate, Subject};
use muster_runtime::{Cache, Client, Discovery, Queue, Request, Result, Scope, jitter, persist};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::Options;

const REASON: &str = "AutoApprovedByHubCSRApprovingController";
/// How soon to look again at a request that may yet become acceptable.
const RECHECK: Duration = Duration::from_secs(10);

/// A request is kept only while it is pending. Of an issued one, the certificate's name and term are.
#[derive(Deserialize)]
#[serde(from = "Csr")]
struct Pending(Option<Box<Csr>>, Option<Box<Certificate>>);

impl From<Csr> for Pending {
    fn from(mut csr: Csr) -> Self {
        csr.metadata.annotations.clear();
        match csr.status.progress() {
            Progress::Pending => Self(Some(Box::new(csr)), None),
            Progress::Issued(pem) => Self(None, Certificate::parse(&pem).map(Box::new)),
            Progress::Approved | Progress::Refused(_) => Self(None, None),
        }
    }
}

/// The requests labelled for one cluster.
pub fn requests_of(resource: &Resource, cluster: &str) -> Scope {
    Scope::all(resource).labelled(format!("{}={cluster}", muster_api::names::label::CLUSTER_NAME))
}

/// Approves exactly this request, if it is still pending. A request's spec cannot change.
pub async fn approve(
    client: &Client,
    resource: &Resource,
    csr: &Csr,
    reason: &str,
    message: &str,
) -> Result<()> {
    let key = csr.metadata.key();
    let reply = client.send(&Request::get(resource, &key)).await?;
    let (current, mut object): (Csr, Value) = (reply.decode()?, reply.decode()?);
    if current.metadata.uid == csr.metadata.uid && current.status.progress() == Progress::Pending {
        let approval = json!({"type": "Approved", "status": "True", "reason": reason, "message": message});
        match &mut object["status"]["conditions"] {
            Value::Array(conditions) => conditions.push(approval),
            other => *other = json!([approval]),
        }
        // Servers that have only v1beta1 do not take a patch here.
        client.send(&Request::replace(resource, &key, &object).join("approval")).await?;
    }
    Ok(())
}

pub(crate) async fn run(
    client: &Client,
    clusters: &Cache<ManagedCluster>,
    options: &Options,
    stop: &CancellationToken,
) {
    let discovery = Discovery::new(client);
    let found = persist("find the signing request API", async || discovery.served(CSR).await);
    let Some(resource) = stop.run_until_cancelled(found).await else { return };

    let queue = Queue::<Key>::new("signing request");
    let requests = Cache::<Pending>::new(client, crate::owned(&resource)).on_change({
        let (queue, census) = (queue.clone(), options.census.clone());
        move |change| {
            if let Some(Pending(_, Some(certificate))) = change.new {
                census.issued(certificate);
            }
            if change.new.is_some_and(|pending| pending.0.is_some()) {
                queue.add(change.key.clone());
            }
        }
    });
    let rations = Mutex::new(Rations::default());
    let reconcile = async |key: Key| {
        let pending = requests.get(&key)?;
        let Some(csr) = pending.as_ref().and_then(|pending| pending.0.as_deref()) else { return Ok(None) };
        if !rations.lock().draw_for(csr, Instant::now()) {
            return Ok(Some(jitter(LATER)));
        }
        let mut reason = REASON;
        let message = match judge(csr, &options.auto_approve) {
            Verdict::Leave => return Ok(None),
            Verdict::Flawed(flaw) => {
                tracing::warn!("signing request {key} from {:?} stays pending: {flaw}", csr.spec.username);
                return Ok(None);
            }
            Verdict::Renewal(subject) if may_renew(client, csr, &subject).await? => {
                "An agent is renewing its own certificate"
            }
            Verdict::Trusted(subject) if admit(clusters, &subject).await? => {
                "The hub trusts the requester to join clusters"
            }
            Verdict::Imported(subject) if is_being_imported(clusters, &subject)? => {
                reason = "AutoApprovedByCSRController";
                "The hub is importing this cluster"
            }
            Verdict::Renewal(_) | Verdict::Trusted(_) | Verdict::Imported(_) => return Ok(Some(RECHECK)),
        };
        approve(client, &resource, csr, reason, message).await?;
        tracing::info!("approved signing request {key} from {:?}", csr.spec.username);
        Ok(None)
    };
    requests.during(queue.run(4, stop, reconcile)).await;
}

fn is_being_imported(clusters: &Cache<ManagedCluster>, subject: &Subject) -> Result<bool> {
    Ok(clusters.get(&Key::global(&subject.cluster))?.is_some_and(|it| muster_fleet::import::admits(&it)))
}

async fn may_renew(client: &Client, csr: &Csr, subject: &Subject) -> Result<bool> {
    let review = json!({"spec": {
        "user": csr.spec.username, "uid": csr.spec.uid, "groups": csr.spec.groups, "extra": csr.spec.extra,
        "resourceAttributes": {
            "group": "register.open-cluster-management.io", "resource": "managedclusters",
            "subresource": "clientcertificates", "verb": "renew", "name": subject.cluster,
        },
    }});
    Ok(client.ask::<Value>(&Request::create(ACCESS_REVIEW, "", &review)).await?["status"]["allowed"] == true)
}

/// Accepts a new cluster, once. Returns whether its request may be approved: not if a person has denied
/// the cluster, and not while another agent is running as it, since join tokens are shared.
async fn admit(clusters: &Cache<ManagedCluster>, subject: &Subject) -> Result<bool> {
    let key = Key::global(&subject.cluster);
    let appeared = clusters.until(|clusters| clusters.get(&key).transpose());
    let Ok(cluster) = tokio::time::timeout(Duration::from_millis(500), appeared).await else {
        return Ok(false);
    };
    let cluster = cluster?;
    if cluster.metadata.is_deleting()
        || Standing::of(&cluster).by_token
        || cluster.status.conditions.is_true(AVAILABLE)
    {
        return Ok(false);
    }
    let decided_before = cluster.metadata.annotation(AUTO_ACCEPTED).is_some()
        || cluster.status.conditions.get(ACCEPTED).is_some();
    if cluster.spec.hub_accepts_client || decided_before {
        return Ok(cluster.spec.hub_accepts_client);
    }
    let patch = json!({
        "metadata": {"annotations": {AUTO_ACCEPTED: whole_seconds(Timestamp::now())}},
        "spec": {"hubAcceptsClient": true},
    });
    clusters.write(&Request::amend(&*cluster, patch)).await?;
    Ok(true)
}
