//! Admitting a cluster: approving its agent's request, accepting it, and seeing it through to Available.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use muster_api::builtin::CSR;
use muster_api::cluster::ManagedCluster;
use muster_api::csr::{Csr, Progress};
use muster_api::names::annotation::{AGENT_KEY, AUTH};
use muster_api::names::cluster::{ACCEPTED, AVAILABLE};
use muster_api::{Key, Kind, Resource};
use muster_fleet::registration::approval::select;
use muster_fleet::registration::grants::Standing;
use muster_fleet::registration::name_problem;
use muster_hub::approval::{approve, requests_of};
use muster_runtime::seal::PublicKey;
use muster_runtime::{Cache, Client, Discovery, Request, Scope};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::namesake::await_free;
use crate::output::progress;
use crate::problem::Problem;
use crate::view::cluster::{CHECK_HUB, check_agent};
use crate::view::lookup;

const REASON: &str = "MusterAccept";
/// A wait is explained once it has lasted this long.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Terms<'a> {
    /// The one agent whose request may be approved.
    pub agent: Option<&'a str>,
    /// The fingerprint that the agent's key must have.
    pub fingerprint: Option<&'a str>,
    /// The agent's key, for a ManagedCluster that was made without it.
    pub key: Option<&'a PublicKey>,
    /// `None` returns as soon as the hub has been told.
    pub wait: Option<Duration>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Accepted {
    pub name: String,
    pub approved_requests: Vec<String>,
    pub fingerprint: Option<String>,
    pub available: bool,
}

pub fn fingerprint(cluster: &ManagedCluster) -> Option<String> {
    cluster.metadata.annotation(AGENT_KEY).and_then(PublicKey::parse).map(|key| key.fingerprint())
}

pub async fn find(hub: &Client, name: &str) -> Result<ManagedCluster, Problem> {
    match lookup::find(hub, ManagedCluster::RESOURCE, &Key::global(name)).await? {
        Some(cluster) => Ok(cluster),
        None => Err(lookup::no_cluster(hub, name).await),
    }
}

pub async fn accept(hub: &Client, seen: &ManagedCluster, terms: &Terms<'_>) -> Result<Accepted, Problem> {
    let name = &seen.metadata.name;
    let fingerprint = check(seen, terms)?;
    let started = Instant::now();
    if !seen.spec.hub_accepts_client {
        await_free(hub, name, terms.wait.unwrap_or_default()).await?;
    }
    let resource = Discovery::new(hub).served(CSR).await?;
    let news = Arc::new(Notify::new());
    let (on_cluster, on_request) = (news.clone(), news.clone());
    let clusters = Cache::new(hub, Scope::one(ManagedCluster::RESOURCE, &Key::global(name)))
        .on_change(move |_| on_cluster.notify_one());
    let requests = Cache::new(hub, requests_of(&resource, name)).on_change(move |_| on_request.notify_one());
    let admission = Admission {
        hub,
        seen,
        terms,
        resource,
        clusters,
        requests,
        approved: RefCell::default(),
        said: RefCell::default(),
    };

    let follow = async {
        admission.clusters.first_answer().await?;
        admission.requests.first_answer().await?;
        loop {
            let awaited = admission.advance().await?;
            let (Some((what, remedy)), Some(limit)) = (&awaited, terms.wait) else {
                return Ok(awaited.is_none());
            };
            if started.elapsed() >= limit {
                return Err(Problem::failed(format!(
                    "{name} is accepted, but not available after {limit:?}: {what}"
                ))
                .next(remedy));
            }
            let quiet = started.elapsed() < QUIET;
            if !quiet {
                admission.say(format!("waiting: {what}"));
            }
            let _ = timeout_at(started + if quiet { QUIET.min(limit) } else { limit }, news.notified()).await;
        }
    };
    let available = admission.clusters.during(admission.requests.during(follow)).await?;
    Ok(Accepted { name: name.clone(), approved_requests: admission.approved.take(), fingerprint, available })
}

/// Returns the fingerprint of the key that a token would be sealed to.
fn check(cluster: &ManagedCluster, terms: &Terms) -> Result<Option<String>, Problem> {
    let name = &cluster.metadata.name;
    let detach = format!("Remove it with `muster detach {name}`, and join it again.");
    if let Some(problem) = name_problem(name) {
        return Err(Problem::failed(format!("{name} cannot be a cluster's name: {problem}")).next(detach));
    }
    let (registered, given) = (fingerprint(cluster), terms.key.map(PublicKey::fingerprint));
    let actual = registered.or(given.clone());
    match [terms.fingerprint, given.as_deref()]
        .into_iter()
        .flatten()
        .find(|expected| Some(*expected) != actual.as_deref())
    {
        Some(expected) => {
            let actual = actual.as_deref().unwrap_or("none");
            Err(Problem::failed(format!(
                "{name} asked to join with the key {actual}, not {expected}, so it may be an impostor"
            ))
            .next(detach))
        }
        None => Ok(actual.filter(|_| Standing::of(cluster).by_token || terms.key.is_some())),
    }
}

struct Admission<'a> {
    hub: &'a Client,
    /// The cluster as the person saw it.
    seen: &'a ManagedCluster,
    terms: &'a Terms<'a>,
    resource: Arc<Resource>,
    clusters: Cache<ManagedCluster>,
    requests: Cache<Csr>,
    approved: RefCell<Vec<String>>,
    said: RefCell<Vec<String>>,
}

impl Admission<'_> {
    /// Does what can be done now, and returns what is still awaited, with what to do about it.
    async fn advance(&self) -> Result<Option<(String, String)>, Problem> {
        let (key, name) = (self.seen.metadata.key(), &self.seen.metadata.name);
        let same = |cluster: &Arc<ManagedCluster>| {
            cluster.metadata.uid == self.seen.metadata.uid && !cluster.metadata.is_deleting()
        };
        let gone = || {
            Problem::failed(format!("{name} is being removed from the hub"))
                .next("Join it again once it is gone.")
        };
        let mut cluster = self.clusters.get(&key)?.filter(same).ok_or_else(gone)?;
        let by_token = Standing::of(&cluster).by_token || self.terms.key.is_some();
        let requests = self.requests.all();
        if !by_token && self.approved.borrow().is_empty() {
            self.approve(&requests, cluster.status.conditions.is_true(AVAILABLE)).await?;
        }

        if !cluster.spec.hub_accepts_client || by_token != Standing::of(&cluster).by_token {
            let mut patch =
                json!({"metadata": {"uid": cluster.metadata.uid}, "spec": {"hubAcceptsClient": true}});
            if let Some(key) = self.terms.key {
                patch["metadata"]["annotations"] = json!({AGENT_KEY: key.text(), AUTH: "token"});
            }
            cluster = self.clusters.write(&Request::merge(ManagedCluster::RESOURCE, &key, &patch)).await?;
        }

        let conditions = &cluster.status.conditions;
        let unsigned = requests.iter().any(|csr| csr.status.progress() == Progress::Approved);
        let asked = requests.iter().any(|csr| matches!(csr.status.progress(), Progress::Issued(_)))
            || !self.approved.borrow().is_empty();
        let (what, remedy) = match conditions.get(ACCEPTED) {
            Some(refusal) if refusal.reason == "Error" => (refusal.message.clone(), CHECK_HUB.into()),
            _ if !conditions.is_true(ACCEPTED) => ("the hub has not set it up".into(), CHECK_HUB.into()),
            _ if conditions.is_true(AVAILABLE) => return Ok(None),
            _ if unsigned => (
                "its certificate request is approved but not signed".into(),
                "If this hub does not sign client certificates (EKS does not), join with --auth token."
                    .into(),
            ),
            _ if by_token || asked || cluster.metadata.annotation(AUTH).is_some() => {
                ("its agent has not reported".into(), check_agent(name))
            }
            _ => (
                "its agent has not asked for a certificate".into(),
                format!("{} Then run this again.", check_agent(name)),
            ),
        };
        Ok(Some((what, remedy)))
    }

    async fn approve(&self, requests: &[Arc<Csr>], running: bool) -> Result<(), Problem> {
        let requests: Vec<_> = requests.iter().map(|csr| &**csr).collect();
        let selection = select(&requests, self.terms.agent, running).map_err(|rivals| {
            Problem::failed(format!("{}: {rivals}", self.seen.metadata.name))
                .next("The real agent's log shows its request. Delete the others with `kubectl delete csr NAME`, or name it with --agent.")
        })?;
        for (csr, reason) in selection.ignored {
            self.say(format!("leaving request {} pending: {reason}", csr.metadata.name));
        }
        for (csr, _) in selection.approve {
            approve(self.hub, &self.resource, csr, REASON, "Approved with `muster accept`").await?;
            self.approved.borrow_mut().push(csr.metadata.name.clone());
        }
        Ok(())
    }

    fn say(&self, line: String) {
        if !self.said.borrow().contains(&line) {
            progress(format_args!("{}: {line}", self.seen.metadata.name));
            self.said.borrow_mut().push(line);
        }
    }
}
