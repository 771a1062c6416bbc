//! One pass over a release: levels in order, components side by side, and a component's manifests in turn.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use muster_api::builtin::CRD;
use muster_api::release::names::annotation::CREATE_ONLY;
use muster_api::release::version::ClusterVersion;
use muster_catalog::release::gate::Effect;
use muster_catalog::release::plan::{self, Component, Level, Mode};
use muster_catalog::release::{Manifest, Payload};
use muster_fleet::apply::{self, Desired, Known, Memo, Policy, Step};
use muster_runtime::apply::{Failure, Lack, Place, Target};
use muster_runtime::collect::Opinion;
use muster_runtime::{Request, Result};
use serde_json::Value;

use super::hold::{Diagnosis, Hold, LATE, grace};
use super::jobs;
use super::record::Accepted;
use super::standing::Proof;
use super::{ROUND, Releases};
use crate::MANAGER;
use crate::health::Health;
use crate::trouble::Trouble;

/// What another component is just making, such as a namespace, is there within this.
const MOMENT: Duration = Duration::from_secs(5);

/// What is remembered of one release's objects, by their place among its manifests.
pub struct Traces {
    targets: Vec<OnceCell<Target>>,
    memos: Vec<Cell<Memo>>,
    deleted: Vec<Cell<bool>>,
    pub(super) proofs: RefCell<HashMap<usize, Proof>>,
    /// Since when each has been in the way.
    since: RefCell<HashMap<usize, Instant>>,
    resolved: Cell<bool>,
    /// Held while the record is written.
    pub(super) recording: tokio::sync::Mutex<()>,
}

impl Traces {
    /// `applied` says that an earlier process has applied all of it.
    pub fn new(payload: &Payload, applied: bool) -> Self {
        let each = || payload.manifests.iter();
        Self {
            targets: each().map(|_| OnceCell::new()).collect(),
            memos: each()
                .map(|_| Cell::new(if applied { Memo::reported() } else { Memo::default() }))
                .collect(),
            deleted: each().map(|_| Cell::new(false)).collect(),
            proofs: RefCell::default(),
            since: RefCell::default(),
            resolved: Cell::new(false),
            recording: Default::default(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Progress {
    pub levels: Vec<LevelProgress>,
    /// The diagnoser has been asked something, and has yet to answer.
    pub undiagnosed: bool,
    pub again: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct LevelProgress {
    pub name: String,
    pub components: Vec<String>,
    pub reached: bool,
    pub done: usize,
    pub total: usize,
    pub holds: Vec<Hold>,
}

impl Progress {
    pub fn is_done(&self) -> bool {
        self.levels.iter().all(LevelProgress::is_done)
    }
}

impl LevelProgress {
    pub fn is_done(&self) -> bool {
        self.reached && !self.holds.iter().any(Hold::blocks)
    }
}

pub(super) struct Walk<'a> {
    pub all: &'a Releases<'a>,
    pub version: &'a ClusterVersion,
    pub mode: Mode,
    pub accepted: &'a Accepted,
    pub traces: &'a Traces,
    pub levels: &'a [Level<'a>],
    notes: RefCell<Notes>,
}

#[derive(Default)]
struct Notes {
    suspects: Vec<Place>,
    lacks: Vec<Lack>,
    held: Vec<usize>,
    undiagnosed: bool,
    again: Option<Duration>,
}

impl Releases<'_> {
    pub(super) async fn walk(
        &self,
        version: &ClusterVersion,
        mode: Mode,
        accepted: &Accepted,
        traces: &Traces,
    ) -> Result<Progress> {
        let levels = plan::levels(&accepted.payload, &accepted.enabled(version), &version.spec.overrides);
        let walk =
            Walk { all: self, version, mode, accepted, traces, levels: &levels, notes: RefCell::default() };
        walk.prepare().await?;
        let mut done = Vec::<LevelProgress>::new();
        if mode == Mode::Updating {
            for level in &levels {
                done.push(walk.level(level, done.iter().all(LevelProgress::is_done)).await?);
            }
        } else {
            done = try_join_all(levels.iter().map(|level| walk.level(level, true))).await?;
        }
        let Notes { suspects, lacks, held, undiagnosed, again } = walk.notes.take();
        traces.since.borrow_mut().retain(|index, _| held.contains(index));
        self.inquiry.keep_only(ROUND, &suspects.iter().collect::<Vec<_>>());
        self.arrivals.wait_for(ROUND, lacks);
        Ok(Progress { levels: done, undiagnosed, again })
    }
}

impl<'a> Walk<'a> {
    /// The manifests that stand for an object which is applied and watched.
    fn watched(&self) -> impl Iterator<Item = &'a (usize, &'a Manifest)> + use<'a> {
        self.levels.iter().flat_map(Level::steps).filter(|(_, it)| !it.is_deleted() && !it.is_operator())
    }

    fn track(&self) {
        let targets = self.watched().filter_map(|(index, _)| self.traces.targets[*index].get());
        self.all.tracker.track(ROUND, targets.map(|target| target.place.clone()).collect());
    }

    async fn prepare(&self) -> Result<()> {
        if !self.traces.resolved.replace(true) {
            // A kind that the release itself brings is looked up when its turn comes.
            let resolve =
                async |(index, manifest): &(usize, &Manifest)| drop(self.resolve(*index, manifest).await);
            stream::iter(self.watched()).for_each_concurrent(8, resolve).await;
        }
        self.track();
        for component in self.levels.iter().flat_map(|level| &level.components) {
            for (_, manifest) in component.steps.iter().filter(|(_, it)| it.is_operator()) {
                self.precreate(manifest, component).await?;
            }
        }
        Ok(())
    }

    pub async fn resolve(&self, index: usize, manifest: &Manifest) -> Result<&'a Target, Failure> {
        let slot = &self.traces.targets[index];
        if let Some(target) = slot.get() {
            return Ok(target);
        }
        let desired = Desired::parse(jobs::without_expiry(manifest))
            .map_err(|why| Failure::Refused(why.to_string()))?;
        let target = self.all.engine.resolve(desired).await?;
        Ok(slot.get_or_init(|| target))
    }

    async fn level(&self, level: &Level<'_>, reached: bool) -> Result<LevelProgress> {
        let each = level.components.iter().map(async |component| match reached {
            true => self.component(component).await,
            false => self.observe(component).await.map(|()| (0, Vec::new())),
        });
        let (done, holds): (Vec<_>, Vec<_>) = try_join_all(each).await?.into_iter().unzip();
        Ok(LevelProgress {
            name: level.name.into(),
            components: level.components.iter().map(|it| it.name.into()).collect(),
            reached,
            done: done.iter().sum(),
            total: level.steps().count(),
            holds: holds.concat(),
        })
    }

    /// Returns how many of its manifests are done, and what is in the way.
    async fn component(&self, component: &Component<'_>) -> Result<(usize, Vec<Hold>)> {
        let (mut done, mut holds) = (0, Vec::<Hold>::new());
        for &(index, manifest) in &component.steps {
            let hold = if manifest.is_kept() {
                self.keep(index, manifest, component, true).await?
            } else if manifest.is_operator() {
                self.await_operator(index, manifest, component).await?
            } else {
                self.apply(index, manifest)
                    .await
                    .unwrap_or_else(|failure| Some(self.refused(index, manifest, &failure)))
            };
            let blocked = hold.as_ref().is_some_and(Hold::blocks);
            holds.extend(hold);
            done += usize::from(!blocked);
            if blocked && self.mode != Mode::Steady {
                return Ok((done, holds));
            }
        }
        if !component.steps.iter().any(|(_, it)| it.is_operator()) {
            let unready = self.await_workloads(component).await?;
            done = done.saturating_sub(unready.iter().filter(|hold| hold.blocks()).count());
            holds.extend(unready);
        }
        Ok((done, holds))
    }

    async fn apply(&self, index: usize, manifest: &Manifest) -> Result<Option<Hold>, Failure> {
        let steady = self.mode == Mode::Steady;
        if manifest.is_deleted() {
            // It is a step of a change, after which the name may be used again.
            return if steady { Ok(None) } else { self.delete(index, manifest).await.map(|()| None) };
        } else if jobs::is_job(manifest) {
            return self.run_job(index, manifest).await;
        }
        let (place, known) = self.converge(index, manifest).await?;
        let awaited = known.live().filter(|_| !steady && *place.resource == *CRD);
        Ok(awaited.and_then(|live| self.await_object(index, place, &live.value(), "is not served yet")))
    }

    pub async fn converge(&self, index: usize, manifest: &Manifest) -> Result<(&'a Place, Known), Failure> {
        let is_new = self.traces.targets[index].get().is_none();
        let target @ Target { place, .. } = self.resolve(index, manifest).await?;
        if is_new {
            self.track();
        }
        let policy = Policy::new(match manifest.is_marked(CREATE_ONLY) {
            true => apply::Mode::CreateOnly,
            false => apply::Mode::Enforce { manager: MANAGER.into(), force: true, exclusive: true },
        });
        let known = self.known(place).await.map_err(Failure::from_error)?;
        let mut memo = self.traces.memos[index].take();
        let outcome = self.all.engine.converge(target, &policy, known, &mut memo).await;
        self.traces.memos[index].set(memo);
        let done = outcome?;
        self.all.tracker.record(ROUND, place, &done.known);
        done.drift.iter().for_each(|drift| tracing::info!("release: {place}: {drift}"));
        if let Step::Hold(until) = done.step {
            self.wake_in(until.saturating_duration_since(Instant::now()));
        }
        Ok((place, done.known))
    }

    /// `what` is said of an object that is not ready.
    pub fn await_object(&self, index: usize, place: &Place, object: &Value, what: &str) -> Option<Hold> {
        let health = Some(Health::of(place, object)).filter(|it| *it != Health::Ready)?;
        let cause = self.diagnose(place, object, &health);
        let hold = Hold { cause, ..Hold::new(place, what, "UpdatePayloadResourceNotReady", Effect::Waits) };
        Some(self.timed(index, hold))
    }

    async fn delete(&self, index: usize, manifest: &Manifest) -> Result<(), Failure> {
        if self.traces.deleted[index].get() {
            return Ok(());
        }
        let Target { place, .. } = match self.resolve(index, manifest).await {
            Err(Failure::Lacks { .. }) => return Ok(()),
            other => other?,
        };
        let found = self.all.engine.fetch(place).await.map_err(Failure::from_error)?;
        if let Some(live) = found.filter(|live| !live.deleting) {
            match self.all.actor.send(&Request::delete(&place.resource, &place.key, &live.uid)).await {
                Err(error) if !error.is_not_found() => return Err(Failure::from_error(error)),
                _ => tracing::info!("release: {place}: deleted, as {} asks", manifest.origin()),
            }
        }
        self.traces.deleted[index].set(true);
        Ok(())
    }

    fn refused(&self, index: usize, manifest: &Manifest, failure: &Failure) -> Hold {
        let (waited, Trouble { cause, .. }) = (self.waited(index), Trouble::of_apply(manifest.id(), failure));
        self.notes.borrow_mut().lacks.extend(failure.lack().cloned());
        self.wake_in((waited / 2).clamp(Duration::from_millis(250), Duration::from_secs(30)));
        let (reason, hopeless) = match failure {
            Failure::Lacks { lack: Lack::Kind, .. } => ("UpdatePayloadResourceTypeMissing", false),
            Failure::Lacks { .. } => ("UpdatePayloadResourceNotFound", false),
            Failure::NotAllowed(_) => ("UpdatePayloadResourceForbidden", true),
            Failure::Refused(_) if cause == "ManifestInvalid" => ("UpdatePayloadResourceInvalid", true),
            _ => ("UpdatePayloadFailed", false),
        };
        let effect = if hopeless || waited >= MOMENT { Effect::Fails } else { Effect::Waits };
        let what = format!("in {} cannot be applied: {:.600}", manifest.origin(), failure.to_string());
        let lasting = hopeless || self.outlasts(waited, true);
        Hold { lasting, fallback: cause, ..Hold::new(manifest.id(), what, reason, effect) }
    }

    pub async fn known(&self, place: &Place) -> Result<Known> {
        self.all.tracker.listed(place).await;
        match self.all.tracker.known(place).0 {
            Known::Unknown => Ok(self.all.engine.fetch(place).await?.into()),
            known => Ok(known),
        }
    }

    /// A component's workloads as they are now. One that does not exist is null.
    pub async fn workloads(&self, component: &Component<'_>) -> Result<Vec<(usize, &'a Place, Value)>> {
        let mut found = Vec::new();
        for &(index, manifest) in component.steps.iter().filter(|(_, it)| it.is_workload()) {
            match self.resolve(index, manifest).await {
                Ok(Target { place, .. }) => {
                    let object = self.known(place).await?.live().map(|live| live.value());
                    found.push((index, place, object.unwrap_or_default()));
                }
                Err(Failure::Passing(error)) => return Err(error),
                // Applying it has failed for the same reason.
                Err(_) => {}
            }
        }
        Ok(found)
    }

    /// What the diagnoser blames, or failing that the object itself.
    pub fn diagnose(&self, place: &Place, object: &Value, seeming: &Health) -> Option<Diagnosis> {
        let opinion = self.all.inquiry.consult(ROUND, place, object, *seeming == Health::Ready);
        let mut notes = self.notes.borrow_mut();
        notes.suspects.extend((opinion != Opinion::Closed).then(|| place.clone()));
        notes.undiagnosed |= opinion == Opinion::Pending;
        match (opinion, seeming) {
            (Opinion::Found(reason, message), _) => Some((reason.into(), message)),
            (_, Health::Failed(reason, message)) => Some((reason.clone(), message.clone())),
            _ => None,
        }
    }

    pub fn is_undiagnosed(&self) -> bool {
        self.notes.borrow().undiagnosed
    }

    /// Notes that this manifest is in the way, and says for how long it has been.
    pub fn waited(&self, index: usize) -> Duration {
        self.notes.borrow_mut().held.push(index);
        self.traces.since.borrow_mut().entry(index).or_insert_with(Instant::now).elapsed()
    }

    /// Makes a hold that has lasted too long a slow one. Until then, there is a round when it has.
    pub fn timed(&self, index: usize, hold: Hold) -> Hold {
        let waited = self.waited(index);
        LATE.checked_sub(waited).into_iter().for_each(|left| self.wake_in(left));
        hold.after(waited)
    }

    /// Whether a failure without a known cause has had its time. If not, there is a round when it has.
    pub fn outlasts(&self, waited: Duration, admitted: bool) -> bool {
        let left = grace(self.mode, admitted, self.all.options.upgrade_grace).checked_sub(waited);
        left.inspect(|left| self.wake_in(*left)).is_none()
    }

    pub fn wake_in(&self, pause: Duration) {
        let again = &mut self.notes.borrow_mut().again;
        *again = Some(again.map_or(pause, |other| other.min(pause)));
    }
}
