//! One look at one set: read, plan, write the works, and report.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use muster_api::names::annotation::{APPROVAL, ROLLBACK, ROLLED_BACK};
use muster_api::names::finalizer::REPLICA_SET as FINALIZER;
use muster_api::replica_set::{CascadePolicy, ManifestWorkReplicaSet, ReplicaSetStatus};
use muster_api::{Key, Meta};
use muster_fleet::rollout::plan::{self, Lane, Observed, Target};
use muster_fleet::rollout::render;
use muster_fleet::rollout::report::{Mark, Phase, Report, last_complete};
use muster_fleet::rollout::revision::{COMPLETE, HALTED, Record, Rollback};
use muster_fleet::rollout::{approval, choice, label_of};
use muster_runtime::{Error, Request, Result};
use serde_json::json;

use super::memory::Memory;
use super::works::{Order, is_refusal};
use super::{Controller, Topic};

const WRITERS: usize = 16;
/// A look ends with the first batch of writes that finishes after this long, so that a rollout to a large fleet
/// shows its progress, and can be changed or undone on the way.
const LONGEST_LOOK: Duration = Duration::from_secs(10);
const BATCH: usize = 250;
const LABEL_LIMIT: usize = 63;
/// A look at a set is followed by this pause for each of its clusters, in which changes gather.
const PAUSE_PER_CLUSTER: Duration = Duration::from_micros(200);

/// How the works stand after the writing.
struct Progress {
    phase: Phase,
    text: String,
    pause: Option<Duration>,
    error: Option<Error>,
}

impl Controller<'_> {
    pub(super) async fn reconcile(&self, key: &Key) -> Result<Option<Duration>> {
        let set = self.sets.get(key)?;
        let mut memory = self.memories.lock().remove(key).unwrap_or_default();
        match set {
            Some(set) if !set.metadata.is_deleting() => {
                let outcome = self.tend(set, &mut memory).await;
                let rest = PAUSE_PER_CLUSTER.mul_f64(memory.targets.known.len() as f64);
                self.memories.lock().insert(key.clone(), memory);
                tokio::time::sleep(rest).await;
                Ok(outcome?.map(|pause| pause.saturating_sub(rest)))
            }
            set => {
                self.declare(key, &mut memory, BTreeSet::new());
                // Works whose set went without its finalizer were left on purpose.
                let Some(set) = set else { return Ok(None) };
                self.finalize(&set).await.map(|()| None)
            }
        }
    }

    fn declare(&self, key: &Key, memory: &mut Memory, topics: BTreeSet<Topic>) {
        for topic in self.shared.waker.declare(key, &mut memory.interests, topics) {
            if let Topic::Secret(secret) = topic {
                self.sources.forget(&secret);
            }
        }
    }

    async fn finalize(&self, set: &ManifestWorkReplicaSet) -> Result<()> {
        let (meta, label) = (&set.metadata, label_of(&set.metadata.key()));
        if !meta.has_finalizer(FINALIZER) {
            return Ok(());
        }
        self.works.failure().map_or(Ok(()), Err)?;
        let works = self.works.indexed(&label);
        self.delete(works.iter().filter(|work| !work.deleting).map(|work| &work.key)).await?;
        let left = self.works.indexed(&label);
        if let (CascadePolicy::Foreground, Some(work)) = (set.spec.cascade_deletion_policy, left.first()) {
            let mut report = Report::new(set, Mark { number: 0, hash: "" }, Timestamp::now());
            report.leaving(&format!("waiting for work {} to be removed by its agent", work.key));
            return self.publish(set, &report.status).await;
        }
        for record in self.history(meta) {
            self.records.delete(&record.metadata.key()).await?;
        }
        self.sets.release(meta, FINALIZER).await
    }

    async fn delete(&self, works: impl Iterator<Item = &Key>) -> Result<()> {
        let deletions =
            futures::stream::iter(works).map(|key| self.works.delete(key)).buffer_unordered(WRITERS);
        deletions.collect::<Vec<_>>().await.into_iter().try_for_each(|deleted| deleted.map(drop))
    }

    async fn tend(
        &self,
        mut set: Arc<ManifestWorkReplicaSet>,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        if !set.metadata.has_finalizer(FINALIZER) {
            let patch = json!({"metadata": {"finalizers": set.metadata.finalizers_with(FINALIZER)}});
            set = self.sets.write(&Request::amend(&*set, patch)).await?;
        }
        let (hash, blueprint) = memory.prepare(&set);
        // Left in place, the note would seem true again if that revision were applied once more.
        if set.metadata.annotation(ROLLED_BACK).is_some() && Rollback::of(&set.metadata, &hash).is_none() {
            let patch = json!({"metadata": {"annotations": {ROLLED_BACK: null}}});
            set = self.sets.write(&Request::amend(&*set, patch)).await?;
        }
        let meta = &set.metadata;
        let blueprint = match (blueprint, misuse(meta)) {
            (_, Some((reason, why))) => {
                return self.stop(&set, (0, &hash), Phase::Invalid, reason, &why).await;
            }
            (Err(why), _) => return self.stop(&set, (0, &hash), Phase::Invalid, "NotAsExpected", &why).await,
            (Ok(blueprint), None) => blueprint,
        };
        let record = match self.record(&set, &blueprint).await {
            Err(error) if is_refusal(&error) => {
                let why = format!("cannot record the revision: {error}");
                return self
                    .stop(&set, (0, &hash), Phase::Waiting, "NotAsExpected", &why)
                    .await
                    .and(Err(error));
            }
            recorded => recorded?,
        };

        // Nothing is awaited between reading and declaring, so no change can slip between the two.
        let (lanes, mut topics) = self.lanes(&set)?;
        let sources = blueprint.revision.sources();
        topics.extend(sources.iter().map(|name| Topic::Secret(Key::new(&meta.namespace, *name))));
        self.declare(&meta.key(), memory, topics);
        let secrets = match self.sources.read(&meta.namespace, sources) {
            Some(Ok(secrets)) => secrets,
            Some(Err(why)) => {
                return self
                    .stop(&set, (record.revision, &hash), Phase::Waiting, "NotAsExpected", &why)
                    .await;
            }
            None => return Ok(None),
        };
        let fingerprint = render::fingerprint(secrets.values().map(Arc::as_ref));
        memory.targets.fingerprint.clone_from(&fingerprint);
        let order = Order { set: meta, blueprint: &blueprint, secrets: &secrets, fingerprint: &fingerprint };
        let mark = Mark { number: record.revision, hash: &hash };
        let mut report = Report::new(&set, mark, Timestamp::now());
        let mut progress = self.advance(&set, &order, &record, &lanes, &mut report, memory).await?;

        if progress.phase.is_complete() {
            self.note_outcome(&record, COMPLETE).await?;
        } else if progress.phase == Phase::Halted {
            self.note_outcome(&record, HALTED).await?;
            // Having gone back, the set is at its last complete revision, so this cannot loop.
            let earlier = last_complete(&set.status).filter(|earlier| earlier.hash != hash);
            if let Some(earlier) = earlier.filter(|_| meta.annotation(ROLLBACK) == Some("auto")) {
                match self.roll_back(&set, &blueprint.revision, (mark, earlier), &progress.text).await? {
                    Ok(()) => return Ok(Some(Duration::ZERO)),
                    Err(why) => {
                        progress.text += &format!("; revision {} is not restored: {why}", earlier.number)
                    }
                }
            }
        }
        report.conclude(progress.phase, &progress.text);
        let deferred = memory.status_pause(&set.status, &report.status);
        if deferred.is_none() && report.status != set.status {
            self.publish(&set, &report.status).await?;
            memory.reported = Some(Instant::now());
        }
        let pause = progress.pause.into_iter().chain(deferred).min();
        match progress.error {
            // A back-off must not make the set miss a soak or a deadline.
            Some(error) if pause.is_none_or(|pause| pause > Duration::from_secs(30)) => Err(error),
            Some(_) => Ok(pause.min(Some(Duration::from_secs(1)))),
            None => Ok(pause),
        }
    }

    fn lanes(&self, set: &ManifestWorkReplicaSet) -> Result<(Vec<Lane>, BTreeSet<Topic>)> {
        let super::Rollouts { clusters, placements, decisions, .. } = self.shared;
        // From a cache that has fallen behind, a failure could be missed or a cluster taken for unchosen.
        let failures = [self.works.failure(), clusters.failure(), placements.failure(), decisions.failure()];
        failures.into_iter().flatten().next().map_or(Ok(()), Err)?;
        let key = |name: &str| Key::new(&set.metadata.namespace, name);
        let read = |name: &str| match placements.get(&key(name)) {
            Ok(placement) => {
                choice::read(placement.as_deref(), |name| decisions.get(&key(name)).ok().flatten())
            }
            Err(error) => Err(choice::Unusable::Invalid(error.to_string())),
        };
        let leaving = |name: &str| {
            clusters.get(&Key::global(name)).ok().flatten().is_some_and(|c| c.metadata.is_deleting())
        };
        let lanes = plan::lanes(set, read, leaving);
        let chosen = lanes.iter().flat_map(Lane::clusters).map(|name| Topic::Cluster(name.into()));
        let topics = lanes.iter().map(|lane| Topic::Placement(key(&lane.placement))).chain(chosen).collect();
        Ok((lanes, topics))
    }

    /// Plans and writes until nothing more can be written, each cluster at most once.
    async fn advance(
        &self,
        set: &ManifestWorkReplicaSet,
        order: &Order<'_>,
        record: &Record,
        lanes: &[Lane],
        report: &mut Report<'_>,
        memory: &mut Memory,
    ) -> Result<Progress> {
        let (meta, hash) = (&set.metadata, &*order.blueprint.hash);
        let proven = last_complete(&set.status).is_some_and(|mark| mark.hash == hash);
        let gated = meta.annotation(APPROVAL) == Some("manual") && !proven;
        let (mut refused, mut error) = memory.unfinished.take().unwrap_or_default();
        let (mut tried, started) = (HashSet::new(), Instant::now());
        loop {
            let works = self.works.indexed(&label_of(&meta.key()));
            let approvals = gated.then(|| approval::given(meta, record.revision));
            let observed = Observed { set, hash, lanes, works: &works, approvals };
            let target = |cluster: &str| {
                let found = self.shared.clusters.get(&Key::global(cluster)).ok().flatten();
                let target = memory.targets.of(set, order.blueprint, cluster, found.as_deref());
                Target { content: refused.get(cluster).cloned().map_or(target.content, Err), ..target }
            };
            let mut plan = plan::plan(&observed, target, &mut memory.stopwatch, Timestamp::now());
            plan.writes.retain(|write| !tried.contains(write.cluster));
            if plan.writes.is_empty() || started.elapsed() > LONGEST_LOOK {
                let (phase, text) = report.survey(lanes, &plan.courses);
                let chosen =
                    |cluster: &str| plan.courses.iter().any(|course| course.clusters.contains_key(cluster));
                if plan.courses.len() == lanes.len() {
                    memory.targets.known.retain(|cluster, _| chosen(cluster));
                    memory.stopwatch.retain(chosen);
                }
                let (due, grace) = memory.unwanted(&plan.unwanted);
                error = self.delete(due.into_iter()).await.err().or(error);
                let wakes = plan.courses.iter().filter_map(|course| course.step.wake);
                let pauses =
                    wakes.map(|wake| wake.duration_since(Timestamp::now()).try_into().unwrap_or_default());
                let unfinished = (!plan.writes.is_empty()).then_some(Duration::ZERO);
                memory.unfinished = unfinished.map(|_| (refused, error.take()));
                return Ok(Progress {
                    phase,
                    text,
                    pause: pauses.chain(grace).chain(unfinished).min(),
                    error,
                });
            }
            plan.writes.truncate(BATCH);
            tried.extend(plan.writes.iter().map(|write| write.cluster.to_owned()));
            let writes =
                plan.writes.iter().map(async |write| (write.cluster, self.write(order, write).await));
            for (cluster, written) in
                futures::stream::iter(writes).buffer_unordered(WRITERS).collect::<Vec<_>>().await
            {
                let Err(failure) = written else { continue };
                if !is_refusal(&failure) {
                    // The work may have been written all the same, so nothing more may start on this view.
                    if !failure.is_conflict() && !failure.is_not_found() {
                        let why = format!("cannot write the work of {cluster}: {failure}");
                        self.stop(set, (record.revision, hash), Phase::Waiting, "NotAsExpected", &why)
                            .await?;
                    }
                    return Err(failure);
                }
                refused.insert(cluster.into(), failure.to_string());
                error = Some(failure);
            }
        }
    }

    /// Reports why the set's works are being left as they are.
    async fn stop(
        &self,
        set: &ManifestWorkReplicaSet,
        (number, hash): (i64, &str),
        phase: Phase,
        reason: &str,
        why: &str,
    ) -> Result<Option<Duration>> {
        let mut report = Report::new(set, Mark { number, hash }, Timestamp::now());
        report.stop(phase, reason, why);
        self.publish(set, &report.status).await.map(|()| None)
    }

    async fn publish(&self, set: &ManifestWorkReplicaSet, status: &ReplicaSetStatus) -> Result<()> {
        if *status != set.status {
            let mut patch = json!({"status": status});
            patch["status"]["placementSummary"] = json!(status.placement_summary);
            self.sets.write(&Request::amend(set, patch).status()).await?;
        }
        Ok(())
    }
}

/// What is wrong with a set's name or settings, with the reason for `ManifestworkApplied`.
fn misuse(set: &Meta) -> Option<(&'static str, String)> {
    let label = label_of(&set.key());
    if label.len() > LABEL_LIMIT {
        let why = format!(
            "its works would be labelled {label}, which is over {LABEL_LIMIT} characters; use a shorter name"
        );
        return Some(("InvalidManifestWorkName", why));
    }
    // A misspelt safeguard must not read as no safeguard.
    [(APPROVAL, ["manual", "auto"]), (ROLLBACK, ["auto", "manual"])].into_iter().find_map(|(name, known)| {
        let value = set.annotation(name).filter(|value| !known.contains(value))?;
        Some(("NotAsExpected", format!("{name} is {value:?}; write {}", known.join(" or "))))
    })
}
