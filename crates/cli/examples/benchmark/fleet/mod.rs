//! Many real agents in this process, each with its own certificate and connection to one real hub.

mod hostile;
pub mod scale;
pub mod soak;
mod standin;
mod tally;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures::StreamExt;
use muster_agent::settings::Settings;
use muster_agent::{Options, install};
use muster_api::builtin::{NODE, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSetBinding;
use muster_api::names::cluster::AVAILABLE;
use muster_api::names::place;
use muster_api::placement::Placement;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind};
use muster_runtime::health::Health;
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Client, Request, Scope, account};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::tally::Tally;
use crate::Result;
use crate::stage::Stage;
use crate::subject::connect;
use crate::timing::{create, send_all};
use crate::works::map;

const AGENT_ID: &str = "load";
const ZONES: usize = 10;
const JOINING_AT_ONCE: usize = 32;
/// Of the rollout, its placement and their binding.
const HOME: &str = "default";
const ROLLOUT: &str = "everywhere";

pub struct Fleet<'a> {
    pub stage: &'a Stage,
    /// An administrator's.
    pub hub: Client,
    /// The clusters that are available.
    pub available: Tally,
    /// The rollout's works that are healthy.
    pub delivered: Tally,
    bootstrap: String,
    members: RefCell<Vec<Member>>,
    starts: mpsc::UnboundedSender<(Client, CancellationToken)>,
    revision: Cell<u32>,
}

struct Member {
    cluster: Client,
    running: Option<DropGuard>,
}

pub fn name(number: usize) -> String {
    format!("edge-{number:05}")
}

impl<'a> Fleet<'a> {
    /// With ten placements of 50 clusters by zone, and a rollout to all clusters.
    pub async fn new(stage: &'a Stage) -> Result<Self> {
        let kubeconfig = &stage.planes[0].kubeconfig;
        let hub = connect(kubeconfig).await?;
        let joiner = Key::new(place::BOOTSTRAP_NAMESPACE, place::BOOTSTRAP_ACCOUNT);
        let token = account::token(&hub, &joiner, Duration::from_secs(86400)).await?.token;
        let endpoint = Access::load(Some(kubeconfig), None).await?.endpoint;
        let works = Scope::all(ManifestWork::RESOURCE).labelled(muster_api::names::label::REPLICA_SET);
        let this = Self {
            stage,
            available: Tally::new(&hub, Scope::all(ManagedCluster::RESOURCE), AVAILABLE),
            delivered: Tally::new(&hub, works, "Healthy"),
            hub,
            bootstrap: endpoint.kubeconfig("bootstrap", json!({"token": token})),
            members: RefCell::default(),
            starts: agents_thread()?,
            revision: Cell::new(0),
        };
        let placement = |name: &str, spec| create(Placement::RESOURCE, HOME, json!({"name": name}), spec);
        let zone = |zone: usize| {
            let selector = json!({"labelSelector": {"matchLabels": {"zone": format!("z{zone}")}}});
            placement(
                &format!("z{zone}"),
                json!({"numberOfClusters": 50, "predicates": [{"requiredClusterSelector": selector}]}),
            )
        };
        let binding = create(
            ManagedClusterSetBinding::RESOURCE,
            HOME,
            json!({"name": "global"}),
            json!({"clusterSet": "global"}),
        );
        send_all(&this.hub, (0..ZONES).map(zone).chain([binding, placement(ROLLOUT, json!({}))])).await?;
        this.revise().await?;
        Ok(this)
    }

    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        self.available.during(self.delivered.during(Box::pin(work))).await
    }

    pub fn size(&self) -> usize {
        self.members.borrow().len()
    }

    /// A client of one member's own API.
    pub fn cluster(&self, number: usize) -> Client {
        self.members.borrow()[number].cluster.clone()
    }

    /// Starts one more agent, which joins as any does.
    pub async fn add(&self) -> Result {
        let number = self.size();
        let (cluster, stop) = (standin::cluster(&name(number)), CancellationToken::new());
        let labels = [("zone".into(), format!("z{}", number % ZONES))].into();
        let settings = Settings { cluster_name: name(number), labels, ..Settings::default() };
        install::configure(&cluster, &settings, std::slice::from_ref(&self.bootstrap)).await?;
        send_all(&cluster, (0..3).map(|index| node(index, 8))).await?;
        self.starts.send((cluster.clone(), stop.clone())).map_err(|_| "the agents' thread has ended")?;
        self.members.borrow_mut().push(Member { cluster, running: Some(stop.drop_guard()) });
        Ok(())
    }

    pub fn stop(&self, number: usize) {
        self.members.borrow_mut()[number].running.take();
    }

    /// Returns once that many are available and have the rollout's work. A fleet of more than `quick_hearts` has
    /// its leases lengthened.
    pub async fn grow(&self, size: usize, quick_hearts: usize) -> Result {
        let (started, mut slowed) = (Instant::now(), 0);
        while self.size() < size {
            self.available.until((self.size() + 1).saturating_sub(JOINING_AT_ONCE)).await?;
            self.add().await?;
            if self.size() > quick_hearts {
                self.slow_hearts(&mut slowed, self.size().saturating_sub(JOINING_AT_ONCE)).await;
            }
            if self.size().is_multiple_of(500) {
                eprintln!("{} agents after {} s", self.size(), started.elapsed().as_secs());
            }
        }
        self.available.until(size).await?;
        if size > quick_hearts {
            self.slow_hearts(&mut slowed, size).await;
        }
        self.delivered.until(size).await
    }

    /// Lengthens the leases of the members from `done` up to `end`, as far as they have asked to join.
    async fn slow_hearts(&self, done: &mut usize, end: usize) {
        let patch = json!({"spec": {"leaseDurationSeconds": 300}});
        let requests = (*done..end)
            .map(|number| Request::merge(ManagedCluster::RESOURCE, &Key::global(name(number)), &patch));
        let sent =
            futures::stream::iter(requests).map(async |request| self.hub.send(&request).await).buffered(8);
        *done += sent.take_while(|answer| std::future::ready(answer.is_ok())).count().await;
    }

    /// Gives the rollout new content.
    pub async fn revise(&self) -> Result {
        let mut manifest = map("default", ROLLOUT);
        manifest["data"]["key"] = self.revision.replace(self.revision.get() + 1).to_string().into();
        let resource = ManifestWorkReplicaSet::RESOURCE;
        let set = json!({
            "apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": ROLLOUT},
            "spec": {"manifestWorkTemplate": {"workload": {"manifests": [manifest]}}, "placementRefs": [{"name": ROLLOUT}]},
        });
        self.hub.send(&Request::apply(resource, &Key::new(HOME, ROLLOUT), &set, "benchmark", true)).await?;
        Ok(())
    }

    /// A client of the hub with one member's own credentials.
    pub async fn client_of(&self, number: usize) -> Result<Client> {
        let key = Key::new(place::AGENT_NAMESPACE, place::IDENTITY_SECRET);
        let secret: Value = self.cluster(number).ask(&Request::get(SECRET, &key)).await?;
        let user = json!({"client-certificate-data": secret["data"]["tls.crt"], "client-key-data": secret["data"]["tls.key"]});
        let endpoint = Access::parse(&self.bootstrap, "the bootstrap kubeconfig").await?.endpoint;
        Ok(Client::new(&Access::new(&endpoint, user).await?)?)
    }
}

/// Makes or resizes a node.
fn node(index: usize, cores: usize) -> Request {
    let name = format!("node{index}");
    let resources =
        json!({"cpu": cores.to_string(), "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"});
    let node =
        json!({"metadata": {"name": name}, "status": {"capacity": resources, "allocatable": resources}});
    Request::apply(NODE, &Key::global(name), &node, "benchmark", true)
}

/// The agents have a thread to themselves, so that they do not hold up the timing.
fn agents_thread() -> Result<mpsc::UnboundedSender<(Client, CancellationToken)>> {
    let (starts, mut started) = mpsc::unbounded_channel::<(Client, CancellationToken)>();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = move || {
        tokio::task::LocalSet::new().block_on(&runtime, async {
            while let Some((cluster, stop)) = started.recv().await {
                let options = Options {
                    // The election is on the stand-in, and would only take CPU from the hub's API server.
                    lease_duration: Duration::from_secs(3600),
                    eviction_grace: Duration::from_secs(3600),
                    cluster_name: None,
                    agent_id: Some(AGENT_ID.into()),
                    hosting: None,
                };
                tokio::task::spawn_local(async move {
                    muster_agent::run(&cluster, &options, &Health::default(), &stop).await;
                });
            }
        });
    };
    std::thread::spawn(serve);
    Ok(starts)
}
