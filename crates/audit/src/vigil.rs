//! Waiting: look at everything in the audit's namespaces whenever a pod changes, ask the diagnoser about
//! what is not ready, and let [`Patience`] say whether to go on.

use std::time::{Duration, Instant};

use futures::future::{select_all, try_join_all};
use muster_api::builtin::POD;
use muster_api::{Key, Resource};
use muster_catalog::{items, listed, text};
use muster_diagnose::health::{Readiness, readiness};
use muster_diagnose::kinds::WORKLOADS;
use muster_diagnose::{Cause, Finding, Focus, Subject};
use muster_runtime::apply::Place;
use muster_runtime::collect::Collector;
use muster_runtime::watch::follow;
use muster_runtime::{Error, Result, Scope};
use serde_json::Value;
use tokio::sync::Notify;

use crate::outcome::{Ending, Stop, subject};
use crate::patience::{Patience, Pod, Pods};
use crate::trial::Trial;

pub const DEPLOYMENT: &Resource = &Resource::namespaced("apps", "v1", "Deployment", "deployments");
const RUNNING: [&Resource; 5] = [
    DEPLOYMENT,
    &Resource::namespaced("apps", "v1", "StatefulSet", "statefulsets"),
    &Resource::namespaced("apps", "v1", "DaemonSet", "daemonsets"),
    &Resource::namespaced("batch", "v1", "Job", "jobs"),
    POD,
];
/// Verdicts ripen with time, and logs change without a sign.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A burst of changes makes one look.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// Something that is not ready yet.
#[derive(Clone, Debug, Default)]
pub struct Awaited {
    pub subject: Subject,
    /// Follows the subject's name.
    pub what: String,
    /// By its own word.
    pub failed: bool,
    pub place: Option<Place>,
    /// Whether to ask the diagnoser about the object at `place`.
    pub diagnose: bool,
}

impl Awaited {
    pub fn at(place: &Place, what: String, failed: bool) -> Self {
        Self { subject: subject(place), what, failed, place: Some(place.clone()), diagnose: true }
    }

    fn of(place: &Place, object: &Value) -> Option<Self> {
        match readiness(&place.resource.group, &place.resource.kind, object) {
            Readiness::Ready => None,
            // Of pods and workloads, the diagnoser has the better account.
            Readiness::Failed(_, what) => Some(Self::at(place, what, !RUNNING.contains(&&*place.resource))),
            Readiness::Settling(what) => Some(Self::at(place, what, false)),
        }
    }
}

/// Why a look did not say what is awaited.
pub enum Halt {
    Stop(Stop),
    Unanswered(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Unanswered(error)
    }
}

/// A server that is away for a while says nothing about the operator.
fn unanswered(error: Error) -> Result<Awaited, Stop> {
    match error.is_denied() {
        true => Err(error.into()),
        false => Ok(Awaited { what: format!("an answer: {error}"), ..Awaited::default() }),
    }
}

#[derive(Default)]
struct Sight {
    awaited: Vec<Awaited>,
    pods: Pods,
    /// Of the workloads, the pods and their restarts.
    digest: u64,
}

impl Trial<'_> {
    /// Those of these that are not ready.
    pub async fn unready(&self, places: &[Place]) -> Result<Vec<Awaited>, Halt> {
        let found = try_join_all(places.iter().map(|place| self.engine.fetch(place))).await?;
        let judge = |(place, live): (&Place, Option<std::sync::Arc<muster_fleet::apply::Live>>)| match live {
            Some(live) => Awaited::of(place, &live.value()),
            None => Some(Awaited::at(place, "has been deleted".into(), true)),
        };
        Ok(places.iter().zip(found).filter_map(judge).collect())
    }

    /// Until `own` names nothing more, and the operands and all that runs in the namespaces have stayed ready.
    pub async fn until_ready(
        &self,
        own: impl AsyncFnMut() -> Result<Vec<Awaited>, Halt>,
    ) -> Result<(), Stop> {
        self.until(true, own).await
    }

    /// Without `whole`, it ends as soon as `own` names nothing more.
    pub async fn until(
        &self,
        whole: bool,
        mut own: impl AsyncFnMut() -> Result<Vec<Awaited>, Halt>,
    ) -> Result<(), Stop> {
        let (client, options, changed) = (self.run.client, self.run.options, Notify::new());
        let scopes: Vec<_> = self
            .ground
            .namespaces()
            .iter()
            .map(|name| Scope::all(POD).within(name).metadata_only())
            .collect();
        let watches =
            select_all(scopes.iter().map(|scope| Box::pin(follow(client, scope, |_| changed.notify_one()))));
        let (collector, mut patience, started) =
            (Collector::new(client), Patience::default(), Instant::now());
        let wait = async {
            let (mut told, mut findings) = (String::new(), Vec::new());
            loop {
                let mut awaited = match own().await {
                    Ok(awaited) => awaited,
                    Err(Halt::Stop(stop)) => return Err(stop),
                    Err(Halt::Unanswered(error)) => vec![unanswered(error)?],
                };
                if awaited.is_empty() && !whole {
                    return Ok(());
                }
                let look = async {
                    let sight = self.sight().await?;
                    awaited.extend(sight.awaited);
                    awaited.extend(self.unready_operands().await?);
                    if !awaited.is_empty() {
                        findings = explain(&collector, &awaited).await?;
                    }
                    Ok::<_, muster_runtime::Error>((sight.pods, sight.digest))
                };
                match look.await {
                    Ok((_, digest))
                        if patience.is_steady(
                            awaited.is_empty().then_some(digest),
                            options.steady,
                            Instant::now(),
                        ) =>
                    {
                        return Ok(());
                    }
                    Ok(_) if awaited.is_empty() => {}
                    Ok((pods, _)) => {
                        if let Some(at) = patience.fatal(&findings, &pods, Instant::now()) {
                            findings[..=at].rotate_right(1);
                            findings.retain(Finding::is_firm);
                            return Err(Stop { ending: Ending::Failed, findings });
                        }
                    }
                    Err(error) => awaited.push(unanswered(error)?),
                }
                // What is ready when the time is up gets its chance to stay so.
                if started.elapsed()
                    > options.timeout + if awaited.is_empty() { 2 * options.steady } else { Duration::ZERO }
                {
                    return Err(timed_out(options.timeout, &awaited, findings));
                }
                if let Some(first) = awaited
                    .first()
                    .filter(|it| started.elapsed() > 3 * LONGEST_PAUSE && it.subject.to_string() != told)
                {
                    told = first.subject.to_string();
                    self.tell(&muster_diagnose::redact(&format!("waiting: {told} {}", first.what)));
                }
                tokio::time::sleep(SHORTEST_PAUSE).await;
                let _ = tokio::time::timeout(LONGEST_PAUSE - SHORTEST_PAUSE, changed.notified()).await;
            }
        };
        tokio::select! {
            ending = Box::pin(wait) => ending,
            (never, ..) = watches => match never {},
        }
    }

    async fn sight(&self) -> Result<Sight> {
        let namespaces = self.ground.namespaces();
        let scopes: Vec<_> =
            namespaces.iter().flat_map(|name| RUNNING.map(|kind| Scope::all(kind).within(name))).collect();
        let lists = try_join_all(scopes.iter().map(|scope| self.run.client.list::<Value>(scope))).await?;
        let (mut sight, mut state) = (Sight::default(), Vec::new());
        for (scope, list) in scopes.iter().zip(&lists) {
            for object in list.iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null()) {
                let (meta, status) = (&object["metadata"], &object["status"]);
                let key = Key::new(text(&meta["namespace"]), text(&meta["name"]));
                let place = Place { resource: scope.resource.clone().into(), key };
                let containers = || {
                    items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]))
                };
                let restarts: i64 = containers().filter_map(|it| it["restartCount"].as_i64()).sum();
                let awaited = Awaited::of(&place, object);
                if scope.resource == *POD && !matches!(text(&status["phase"]), "Succeeded" | "Failed") {
                    let running = containers().any(|it| it["state"]["running"].is_object());
                    sight.pods.insert(subject(&place), Pod { running, ready: awaited.is_none(), restarts });
                }
                let owned_by = |kinds: &[&str]| {
                    items(&meta["ownerReferences"]).iter().any(|it| kinds.contains(&text(&it["kind"])))
                };
                // A workload speaks for its pods, and a schedule's Jobs come and go for ever.
                if !owned_by(&["Job", "CronJob"]) {
                    state.push((text(&meta["uid"]), meta["generation"].as_i64(), restarts));
                }
                sight.awaited.extend(awaited.filter(|_| !owned_by(&WORKLOADS)));
            }
        }
        sight.digest = muster_fleet::digest(&state);
        Ok(sight)
    }
}

/// The diagnoser's findings, and after them what only says of itself that it has failed.
async fn explain(collector: &Collector, awaited: &[Awaited]) -> Result<Vec<Finding>> {
    let collection = collector.begin();
    let places = awaited.iter().filter(|it| it.diagnose).filter_map(|it| it.place.as_ref());
    let asked = try_join_all(places.map(|place| collection.get(&place.resource, &place.key))).await?;
    let mut findings =
        collection.explain(&Focus::Objects(asked.into_iter().flatten().collect())).await?.findings;
    for Awaited { subject, what, .. } in awaited.iter().filter(|it| it.failed) {
        findings.retain(|it| it.cause != Cause::Unexplained || it.subject != *subject);
        if !findings.iter().any(|it| it.is_firm() && it.subject == *subject) {
            let remedy = "Read its controller's log, which --detailed-reports keeps.";
            findings.push(Finding::new(
                Cause::ReportsFailure,
                subject.clone(),
                format!("{subject} {what}."),
                remedy,
            ));
        }
    }
    Ok(findings)
}

/// A cause that was found goes before the bare fact.
fn timed_out(limit: Duration, awaited: &[Awaited], mut findings: Vec<Finding>) -> Stop {
    let what = match listed(awaited.iter().map(|it| format!("{} {}", it.subject, it.what).trim().to_owned()))
    {
        none if none.is_empty() => "pods that keep restarting or being replaced".into(),
        some => some,
    };
    let summary = format!("After {} s the audit was still waiting: {what}.", limit.as_secs());
    let remedy = "If it is only slow, raise --timeout. --detailed-reports keeps the events and logs.";
    let subject = awaited.first().map(|it| it.subject.clone()).unwrap_or_default();
    findings.retain(|it| it.cause != Cause::Unexplained);
    findings.sort_by_key(|it| !it.is_firm());
    findings.insert(
        findings.partition_point(Finding::is_firm),
        Finding::new(Cause::WaitTimedOut, subject, summary, remedy),
    );
    Stop { ending: Ending::Timeout, findings }
}
