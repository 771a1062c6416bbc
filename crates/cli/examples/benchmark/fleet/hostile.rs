//! One cluster abuses its own credentials as fast as it can, while another is served and a third renews its
//! certificate.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::CSR;
use muster_api::cluster::ManagedCluster;
use muster_api::csr::{CLIENT_SIGNER, Csr, Progress};
use muster_api::names::label::CLUSTER_NAME;
use muster_api::{Key, Kind};
use muster_fleet::registration::subject::{Subject, USAGES, cluster_group, shared_group};
use muster_runtime::certificate::{self, Name};
use muster_runtime::{Cache, Client, Request, Scope};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{AGENT_ID, Fleet, name};
use crate::stage::HUB;
use crate::timing::{create, repeat, send_all, until};
use crate::works::Works;
use crate::{Result, process};

const HOSTILE: usize = 1;
const SERVED: usize = 2;
const RENEWING: usize = 3;

pub async fn measure(fleet: &Fleet<'_>) -> Result<Vec<(&'static str, String)>> {
    let (hostile, renewing) = (fleet.client_of(HOSTILE).await?, fleet.client_of(RENEWING).await?);
    let status = |status: Value| {
        Request::merge(ManagedCluster::RESOURCE, &Key::global(name(HOSTILE)), &json!({"status": status}))
            .status()
    };
    let capacity = |turn: usize| status(json!({"capacity": {"cpu": turn.to_string()}}));
    let claims = |turn: usize| {
        let claim = |number| json!({"name": format!("claim{number}"), "value": format!("{turn:01000}")});
        status(json!({"clusterClaims": (0..1000).map(claim).collect::<Value>()}))
    };
    let renewal = renewal(HOSTILE)?;
    let mut rows = vec![("others, with nobody hostile", others(fleet, &renewing).await?)];
    for (what, abuse) in [
        ("others, while one writes its status without pause", &capacity as &dyn Fn(usize) -> Request),
        ("others, while one writes a status of 1 MB without pause", &claims),
        ("others, while one floods signing requests", &|_| renewal.clone()),
    ] {
        let (pid, mut sent) = (fleet.stage.pid(HUB)?, 0);
        let (started, before) = (Instant::now(), process::exact_cpu(pid)?);
        let flood = async {
            loop {
                sent += usize::from(hostile.send(&abuse(sent)).await.is_ok());
            }
        };
        let measured = tokio::select! {
            never = flood => never,
            measured = async { sleep(Duration::from_secs(2)).await; others(fleet, &renewing).await } => measured?,
        };
        let seconds = started.elapsed().as_secs_f64();
        let (rate, share) = (sent as f64 / seconds, (process::exact_cpu(pid)? - before) / seconds * 100.0);
        rows.push((
            what,
            format!("{measured}; it wrote {rate:.0} a second, which took the hub {share:.0}% of a core"),
        ));
    }
    // The hub would go on approving them through later measurements.
    let flooded =
        fleet.hub.list::<Csr>(&Scope::all(CSR).labelled(format!("{CLUSTER_NAME}={}", name(HOSTILE)))).await?;
    send_all(
        &fleet.hub,
        flooded.iter().map(|csr| Request::delete(CSR, &csr.metadata.key(), &csr.metadata.uid)),
    )
    .await?;
    Ok(rows)
}

async fn others(fleet: &Fleet<'_>, renewing: &Client) -> Result<String> {
    let cluster = name(SERVED);
    let works = Works::new(&fleet.hub, &cluster);
    let deliveries = works.cache.during(works.singles()).await?;
    let renewals = repeat(5, async |_| {
        let (request, started) = (renewal(RENEWING)?, Instant::now());
        let csr: Csr = renewing.ask(&request).await?;
        let watch = Cache::<Csr>::new(renewing, Scope::one(CSR, &csr.metadata.key()));
        let is_issued =
            |it: &Cache<Csr>| it.all().iter().any(|it| matches!(it.status.progress(), Progress::Issued(_)));
        watch.during(until(&watch, is_issued)).await?;
        Ok(started.elapsed())
    });
    Ok(format!("a work {deliveries}; a renewal {}", renewals.await?))
}

/// Asks for another certificate of a member's agent.
fn renewal(number: usize) -> Result<Request> {
    let subject = Subject { cluster: name(number), agent: AGENT_ID.into() };
    let (user, groups) = (&subject.common_name(), &[cluster_group(&subject.cluster), shared_group()]);
    let request = certificate::request(Name { user, groups, ..Name::default() }, &certificate::new_key()?)?;
    let metadata = json!({"generateName": "renewal-", "labels": {CLUSTER_NAME: subject.cluster}});
    let spec =
        json!({"request": BASE64_STANDARD.encode(request), "signerName": CLIENT_SIGNER, "usages": USAGES});
    Ok(create(CSR, "", metadata, spec))
}
