//! Moves the cluster to the release that its ClusterVersion asks for, and keeps it there.
//!
//! How far an update has got is not stored, but for its Jobs. Each round starts at the first level and stops at the first
//! that is not done, so an interrupted update resumes in order. Nothing that is applied has an owner, and
//! nothing is deleted unless its manifest says so.

mod accept;
mod handover;
mod hold;
mod jobs;
mod keep;
mod record;
mod retire;
mod standing;
mod status;
mod updates;
pub mod upload;
mod vet;
mod walk;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::builtin::NAMESPACE;
use muster_api::release::names::condition::HEALTHY;
use muster_api::release::names::{ACCOUNT, SINGLETON};
use muster_api::release::operator::ClusterOperator;
use muster_api::release::version::{ClusterVersion, ClusterVersionStatus};
use muster_api::{Key, Kind, Object};
use muster_catalog::release::admission::upgradeable;
use muster_catalog::release::plan::Mode;
use muster_runtime::apply::{Arrivals, Engine, Tracker};
use muster_runtime::collect::Inquiry;
use muster_runtime::{Cache, Client, Queue, Request, Result, Scope};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::accept::{Refusal, Setback};
use self::record::Accepted;
pub use self::record::accepted;
use self::status::Report;
use self::updates::Updates;
pub use self::vet::vet;
use self::walk::{Progress, Traces};
use crate::images::Images;
use crate::upstream::DEPLOYMENT;
use crate::{MANAGER, News, Options, own};

/// The queue's two keys. A slow update service must not hold a round up.
const ROUND: &str = "version";
const GRAPH: &str = "update graph";

/// It counts even when it is scaled to nothing, as administrators do for a while.
fn openshifts_operator() -> Key {
    Key::new("openshift-cluster-version", "cluster-version-operator")
}

/// Whether this cluster's version is OpenShift's to manage.
pub async fn is_openshift(client: &Client) -> Result<bool> {
    let version = client.get::<ClusterVersion>(ClusterVersion::RESOURCE, &Key::global(SINGLETON)).await?;
    if version.is_some_and(|version| version.is_foreign()) {
        return Ok(true);
    }
    match client.get::<Object>(DEPLOYMENT, &openshifts_operator()).await {
        Err(error) if error.is_denied() => Ok(false),
        found => Ok(found?.is_some()),
    }
}

pub(crate) struct Releases<'a> {
    client: &'a Client,
    /// With the rights to apply anything.
    actor: Client,
    engine: Engine,
    options: &'a Options,
    images: &'a Images<'a>,
    settings: &'a News,
    queue: Queue<&'static str>,
    version: Cache<ClusterVersion>,
    operators: Cache<ClusterOperator>,
    openshift: Cache<Object>,
    tracker: Tracker,
    arrivals: Arrivals,
    inquiry: Inquiry,
    memory: Cell<Option<Memory>>,
    updates: RefCell<Option<Updates>>,
}

/// What is remembered between rounds. All of it can be read or worked out again.
struct Memory {
    uid: String,
    accepted: Option<(Accepted, Traces)>,
    setback: Option<Setback>,
    tidied: bool,
}

impl<'a> Releases<'a> {
    pub fn new(client: &'a Client, options: &'a Options, images: &'a Images, settings: &'a News) -> Self {
        fn watched<T: serde::de::DeserializeOwned>(
            client: &Client,
            scope: Scope,
            queue: &Queue<&'static str>,
        ) -> Cache<T> {
            let queue = queue.clone();
            Cache::new(client, scope).on_change(move |change| {
                if !change.own {
                    queue.add(ROUND);
                }
            })
        }
        let queue = Queue::new("release");
        let waker = || {
            let queue = queue.clone();
            move |_: &str| queue.add(ROUND)
        };
        let Key { namespace, name } = own(ACCOUNT);
        let actor = client.acting_as(&Key::new(namespace, name).user());
        Self {
            client,
            engine: Engine::new(&actor),
            actor,
            options,
            images,
            settings,
            version: watched(client, Scope::one(ClusterVersion::RESOURCE, &Key::global(SINGLETON)), &queue),
            operators: watched(client, Scope::all(ClusterOperator::RESOURCE), &queue),
            openshift: watched(
                client,
                Scope::one(DEPLOYMENT, &openshifts_operator()).metadata_only(),
                &queue,
            ),
            tracker: Tracker::new(client, waker()),
            arrivals: Arrivals::new(client, waker()),
            inquiry: Inquiry::new(client, waker()),
            memory: Cell::default(),
            updates: RefCell::default(),
            queue,
        }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let work = async {
            let listed =
                async { tokio::join!(self.version.ready(), self.operators.ready(), self.openshift.ready()) };
            if stop.run_until_cancelled(listed).await.is_some() {
                let handle = async |key| match key {
                    GRAPH => Ok(Box::pin(self.look_for_updates()).await),
                    _ => Box::pin(self.reconcile()).await,
                };
                self.queue.run(2, stop, handle).await;
            }
        };
        let retry_with_new_settings = async {
            let mut changes = self.settings.subscribe();
            while changes.changed().await.is_ok() {
                self.queue.add(ROUND);
            }
        };
        tokio::select! {
            () = self.version.during(self.operators.during(self.openshift.during(work))) => {}
            () = retry_with_new_settings => {}
            () = self.inquiry.run(stop) => {}
            never = self.tracker.run() => match never {},
        }
    }

    /// One that has never asked for a release may be about to get another operator, and is left as it is.
    fn ours(&self) -> Result<Option<Arc<ClusterVersion>>> {
        Ok(self.version.get(&Key::global(SINGLETON))?.filter(|version| {
            let begun = version.spec.desired_update.is_some() || version.status.condition(HEALTHY).is_some();
            begun && self.openshift.is_empty() && !version.is_foreign() && !version.metadata.is_deleting()
        }))
    }

    /// An error that waiting may not cure is told where the user looks.
    async fn reconcile(&self) -> Result<Option<Duration>> {
        let outcome = self.round().await;
        if let Some(error) = outcome.as_ref().err().filter(|error| !error.is_conflict() && !error.is_outage())
            && let Some(version) = self.ours()?
        {
            let status = status::stuck(&version, &error.clone().into(), Timestamp::now());
            self.publish(version, status).await?;
        }
        outcome
    }

    async fn round(&self) -> Result<Option<Duration>> {
        let memory = self.memory.take();
        let Some(mut version) = self.ours()? else {
            self.tracker.track(ROUND, Vec::new());
            self.arrivals.wait_for(ROUND, Vec::new());
            self.inquiry.keep_only(ROUND, &[]);
            return Ok(None);
        };
        if version.spec.cluster_id.is_empty() {
            let system: Object =
                self.client.ask(&Request::get(NAMESPACE, &Key::global("kube-system"))).await?;
            let patch = json!({"spec": {"clusterID": system.metadata.uid}});
            version = self.version.write(&Request::amend(&version, patch)).await?;
        }
        // Until here an error drops the memory, since a record may have been saved without its answer arriving.
        let holds = |memory: &Memory| {
            memory.uid == version.metadata.uid
                && memory.accepted.as_ref().is_none_or(|(it, _)| it.is_begun(&version.status))
        };
        let mut memory = match memory.filter(holds) {
            Some(memory) => memory,
            None => self.recall(&version).await?,
        };
        self.consider(&version, &mut memory).await?;
        let outcome = self.advance(version, &mut memory).await;
        self.memory.set(Some(memory));
        outcome
    }

    async fn recall(&self, version: &ClusterVersion) -> Result<Memory> {
        let traced = |accepted: Accepted| {
            let traces = Traces::new(&accepted.payload, Mode::of(&version.status) == Mode::Steady);
            (accepted, traces)
        };
        let accepted = Accepted::load(self.client, version).await?.map(traced);
        Ok(Memory { uid: version.metadata.uid.clone(), accepted, setback: None, tidied: false })
    }

    async fn advance(
        &self,
        mut version: Arc<ClusterVersion>,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let refusal = memory.setback.as_ref().map(|setback| &setback.refusal);
        let retry = memory.setback.as_ref().map(Setback::pause);
        let Some((accepted, traces)) = &memory.accepted else {
            let status = self.status(&version, version.status.clone(), None, refusal, None);
            return self.publish(version, status).await.map(|_| retry);
        };
        // The history says which mode applies, so it is written before anything else.
        if !accepted.is_begun(&version.status) {
            let begun = status::begin(&version.status, accepted, Timestamp::now());
            let status = self.status(&version, begun, Some(accepted), refusal, None);
            version = self.publish(version, status).await?;
        }
        if !memory.tidied {
            accepted.tidy(self.client, &version).await?;
            memory.tidied = true;
        }
        let mut status = version.status.clone();
        let mut progress = self.walk(&version, Mode::of(&status), accepted, traces).await?;
        if progress.is_done() && Mode::of(&status) != Mode::Steady {
            tracing::info!("release {}: applied", accepted.payload.version);
            status::complete(&mut status, Timestamp::now());
            // What an installation tolerates is a failure from now on, and is told in the same write.
            progress = self.walk(&version, Mode::Steady, accepted, traces).await?;
        }
        if Mode::of(&status) == Mode::Steady {
            self.retire_dropped(&accepted.payload).await?;
        }
        // A failure that was published stands until the diagnoser has had its say, as after a restart.
        let stands = progress.undiagnosed
            && status == version.status
            && status.observed_generation == version.metadata.generation
            && status.condition(HEALTHY).is_some_and(|it| it.is(false));
        if !stands {
            let status = self.status(&version, status, Some(accepted), refusal, Some(&progress));
            version = self.publish(version, status).await?;
        }
        if self.updates.borrow().as_ref().is_none_or(|updates| !updates.is_about(&version)) {
            self.queue.add(GRAPH);
        }
        Ok(progress.again.into_iter().chain(retry).min())
    }

    fn status(
        &self,
        version: &ClusterVersion,
        status: ClusterVersionStatus,
        accepted: Option<&Accepted>,
        refusal: Option<&Refusal>,
        progress: Option<&Progress>,
    ) -> ClusterVersionStatus {
        let (operators, updates) = (self.operators.all(), self.updates.borrow());
        let report = Report {
            accepted,
            refusal,
            progress,
            upgradeable: upgradeable(&version.spec, operators.iter().map(|it| &**it)),
            updates: updates.as_ref().filter(|updates| updates.is_about(version)),
        };
        status::of(version, status, report, Timestamp::now())
    }

    async fn publish(
        &self,
        version: Arc<ClusterVersion>,
        status: ClusterVersionStatus,
    ) -> Result<Arc<ClusterVersion>> {
        if status == version.status {
            return Ok(version);
        }
        // A merge patch would drop the null of an unfinished release's completion time, which is required.
        let (resource, meta) = (ClusterVersion::RESOURCE, &version.metadata);
        let whole = json!({"apiVersion": resource.api_version(), "kind": resource.kind,
                           "metadata": {"name": meta.name}, "status": status});
        self.version
            .write(&Request::apply(resource, &meta.key(), &meta.guard(whole), MANAGER, true).status())
            .await
    }
}
