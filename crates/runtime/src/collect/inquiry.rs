//! Asks the diagnoser about applied objects that are not ready, and keeps its answers for their owners.
//!
//! It has a queue of its own, so a slow log never holds up a delivery. While an object is in question,
//! the pods and events of its namespace are watched; a ready object costs nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::builtin::{EVENT, POD};
use muster_diagnose::{Finding, Focus};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Collector;
use crate::apply::Place;
use crate::watch::{Event, follow};
use crate::{Client, Queue, Result, Scope};

const WORKERS: usize = 4;
const HAUNTS: usize = 6;
/// Most objects are ready by the first look, and one that changes all the time is looked at no oftener.
const PAUSE: Duration = Duration::from_millis(700);
/// Logs, and what lies behind a Service, change without a sign.
const POLL: Duration = Duration::from_secs(30);
/// How long a pod that kept dying must look well before it is believed.
const PROBATION: Duration = Duration::from_secs(5);
/// How long the pods of an earlier spec may linger without being held against the new one.
const HANDOVER: Duration = Duration::from_secs(15);

#[derive(PartialEq)]
pub enum Opinion {
    /// It is ready, and no longer in question.
    Closed,
    Pending,
    NothingFound,
    /// The reason and message of `Healthy`.
    Found(&'static str, String),
}

pub struct Inquiry {
    client: Client,
    collector: Collector,
    queue: Queue<Place>,
    cases: Arc<Mutex<HashMap<Place, Case>>>,
    /// By namespace.
    lookouts: Mutex<HashMap<String, [AbortOnDropHandle<()>; 2]>>,
    wake: Box<dyn Fn(&str)>,
}

struct Case {
    owners: BTreeSet<String>,
    /// The object's UID and generation.
    revision: [Value; 2],
    /// Where else its pods are, for a ClusterOperator.
    haunts: BTreeSet<String>,
    opened: Instant,
    looked: Option<Instant>,
    ready: bool,
    finding: Option<Finding>,
    /// Since when the finding has not been confirmed.
    doubted: Option<Instant>,
    /// The finding about the revision before this one.
    inherited: Option<Finding>,
}

fn is_same(a: &Finding, b: &Finding) -> bool {
    (a.cause, &a.fault) == (b.cause, &b.fault)
}

/// The first few namespaces of its related objects. Each costs two watches.
fn haunts(object: &Value) -> BTreeSet<String> {
    let related = object["status"]["relatedObjects"].as_array().into_iter().flatten();
    let named = related
        .filter_map(|it| it[if it["resource"] == "namespaces" { "name" } else { "namespace" }].as_str());
    let all: BTreeSet<_> = named.filter(|name| !name.is_empty()).collect();
    all.into_iter().take(HAUNTS).map(str::to_owned).collect()
}

impl Case {
    /// Returns whether the owner has something new to say. A cause that stays keeps its first wording, or
    /// every restart and every new pod would be a write to the hub.
    fn learn(&mut self, found: Option<Finding>, now: Instant) -> bool {
        let lingers = |new: &Finding| {
            self.inherited.as_ref().is_some_and(|old| is_same(old, new) && old.subject == new.subject)
        };
        let found = found.filter(|new| !(lingers(new) && now < self.opened + HANDOVER));
        let first = self.looked.replace(now).is_none();
        let stands = match (&self.finding, &found) {
            (Some(old), Some(new)) => is_same(old, new) && new.evidence.len() <= old.evidence.len(),
            (Some(old), None) => old.comes_and_goes() && now < *self.doubted.get_or_insert(now) + PROBATION,
            (None, new) => new.is_none(),
        };
        if found.is_some() || !stands {
            self.doubted = None;
        }
        if !stands {
            self.finding = found;
        }
        first || !stands
    }

    /// Verdicts ripen with time, most of them within the first seconds.
    fn patience(&self, now: Instant) -> Duration {
        match &self.finding {
            Some(_) if self.ready || self.doubted.is_some() => 2 * PAUSE,
            Some(_) => ((now - self.opened) / 2).clamp(3 * PAUSE, POLL),
            None => ((now - self.opened) / 5).clamp(PAUSE, POLL),
        }
    }
}

impl Inquiry {
    pub fn new(client: &Client, wake: impl Fn(&str) + 'static) -> Self {
        let (collector, queue) = (Collector::new(client), Queue::new("diagnosis"));
        Self {
            client: client.clone(),
            collector,
            queue,
            cases: Arc::default(),
            lookouts: Mutex::default(),
            wake: Box::new(wake),
        }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        stop.run_until_cancelled(self.queue.run(WORKERS, stop, |place| Box::pin(self.look(place)))).await;
        // The owners' own queue decides when the role has stopped.
        std::future::pending().await
    }

    /// What is known so far. The owner is woken when that changes.
    pub fn consult(&self, owner: &str, place: &Place, object: &Value, ready: bool) -> Opinion {
        let mut cases = self.cases.lock();
        let revision = ["uid", "generation"].map(|field| object["metadata"][field].clone());
        let on_probation = |case: &Case| {
            case.revision == revision && case.finding.as_ref().is_some_and(Finding::comes_and_goes)
        };
        if ready && !cases.get(place).is_some_and(on_probation) {
            return Opinion::Closed;
        }
        let old = cases.remove(place);
        let mut case = match old {
            Some(case) if case.revision == revision => case,
            _ => {
                let (owners, inherited) = old.map(|old| (old.owners, old.finding)).unwrap_or_default();
                Case {
                    owners,
                    revision,
                    haunts: BTreeSet::new(),
                    opened: Instant::now(),
                    looked: None,
                    ready: true,
                    finding: None,
                    doubted: None,
                    inherited,
                }
            }
        };
        case.owners.insert(owner.into());
        case.haunts = haunts(object);
        if std::mem::replace(&mut case.ready, ready) != ready {
            self.queue.add(place.clone());
        }
        let opinion = match &case.finding {
            Some(finding) => Opinion::Found(finding.cause.reason(), finding.message()),
            None if case.looked.is_none() => Opinion::Pending,
            None => Opinion::NothingFound,
        };
        cases.insert(place.clone(), case);
        opinion
    }

    /// Ends the owner's interest in all but these.
    pub fn keep_only(&self, owner: &str, places: &[&Place]) {
        let mut cases = self.cases.lock();
        cases.retain(|place, case| {
            places.contains(&place) || !case.owners.remove(owner) || !case.owners.is_empty()
        });
        self.lookouts.lock().retain(|namespace, _| {
            cases
                .iter()
                .any(|(place, case)| place.key.namespace == *namespace || case.haunts.contains(namespace))
        });
    }

    async fn look(&self, place: Place) -> Result<Option<Duration>> {
        let Some((revision, haunts, due)) = self
            .cases
            .lock()
            .get(&place)
            .map(|it| (it.revision.clone(), it.haunts.clone(), it.looked.unwrap_or(it.opened) + PAUSE))
        else {
            return Ok(None);
        };
        if let Some(wait) = due.checked_duration_since(Instant::now()) {
            return Ok(Some(wait));
        }
        for namespace in haunts.iter().chain([&place.key.namespace]).filter(|it| !it.is_empty()) {
            self.lookouts
                .lock()
                .entry(namespace.clone())
                .or_insert_with(|| [POD, EVENT].map(|kind| self.watch(Scope::all(kind).within(namespace))));
        }
        let collection = self.collector.begin();
        let asked = collection.get(&place.resource, &place.key).await?;
        let report = collection.explain(&Focus::Objects(asked.into_iter().collect())).await?;

        let (mut cases, now) = (self.cases.lock(), Instant::now());
        let Some(case) = cases.get_mut(&place) else { return Ok(None) };
        if case.revision == revision && case.learn(report.findings.into_iter().find(Finding::is_firm), now) {
            case.owners.iter().for_each(|owner| (self.wake)(owner));
        }
        Ok(Some(case.patience(now)))
    }

    /// Pods, claims and their events carry the name of the workload that they belong to.
    fn watch(&self, scope: Scope) -> AbortOnDropHandle<()> {
        let (client, cases, queue) = (self.client.clone(), self.cases.clone(), self.queue.clone());
        let notice = move |event: Event| {
            let (Event::Listed(seen) | Event::Changed(seen) | Event::Deleted(seen)) = event else { return };
            for (place, case) in cases.lock().iter() {
                let chain = case.finding.iter().flat_map(|finding| &finding.chain).map(|step| &step.name);
                let is_own = place.key.namespace == seen.key.namespace
                    && chain.chain([&place.key.name]).any(|name| seen.key.name.contains(name.as_str()));
                if is_own || case.haunts.contains(&seen.key.namespace) {
                    queue.add(place.clone());
                }
            }
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            match follow(&client, &scope.metadata_only(), notice).await {}
        }))
    }
}

#[cfg(test)]
mod tests {
    use muster_diagnose::{diagnose, paste};

    use super::*;

    fn finding(pod: &str, line: &str) -> Option<Finding> {
        let text = format!("{pod}  0/1  CrashLoopBackOff  5  9m\n$ kubectl logs {pod}\n{line}");
        diagnose(&paste::read("", &text), &Focus::Everything).report.findings.into_iter().next()
    }

    #[test]
    fn a_cause_is_told_once_and_a_crashing_pod_is_believed_only_after_a_while() {
        let start = Instant::now();
        let inherited = finding("old-0", "exec /a: exec format error");
        let mut case = Case {
            owners: BTreeSet::new(),
            revision: Default::default(),
            haunts: BTreeSet::new(),
            opened: start,
            looked: None,
            ready: false,
            finding: None,
            doubted: None,
            inherited: inherited.clone(),
        };
        for (second, found, news, reason) in [
            (1, inherited, true, None),
            (2, finding("api-0", "error: disk full"), true, Some("ContainerExits")),
            (3, finding("api-1", "error: disk still full"), false, Some("ContainerExits")),
            (4, finding("api-1", "listen tcp :80: bind: address already in use"), true, Some("PortInUse")),
            (5, None, false, Some("PortInUse")),
            (11, None, true, None),
            (12, None, false, None),
        ] {
            assert_eq!(case.learn(found, start + Duration::from_secs(second)), news, "at {second} s");
            assert_eq!(case.finding.as_ref().map(|it| it.cause.reason()), reason, "at {second} s");
        }
    }
}
