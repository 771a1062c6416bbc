//! A hub's and a cluster's control planes, lent to one test at a time.
//!
//! Starting API servers is most of the cost of these tests, so a few pairs are kept and reused. A test
//! gets them with the hub installed, no muster process running, no cluster known, and a cluster name
//! that no other test has used.

use std::cell::RefCell;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use muster_api::builtin::{CONFIG_MAP, CSR, SECRET};
use muster_api::names::cluster::AVAILABLE;
use muster_api::names::place::AGENT_NAMESPACE;
use muster_lab::{AuditLog, Lab, PlaneSpec, Request};
use muster_runtime::{Discovery, Scope};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::addon::{MEMBER, OFFER};
use super::{Api, CLUSTER, Outcome, RECORD, WORK, eventually, muster};

/// The names of the two processes.
pub const HUB: &str = "muster-hub";
pub const AGENT: &str = "muster-agent";

static AT_ONCE: Semaphore = Semaphore::const_new(3);
static IDLE: Mutex<Vec<Lab>> = Mutex::new(Vec::new());
static SERIAL: AtomicUsize = AtomicUsize::new(1);

pub struct Rig {
    pub hub: Api,
    pub cluster: Api,
    /// The cluster's name on the hub. It is also free for use as a namespace or a prefix on the cluster.
    pub name: String,
    lab: Option<Lab>,
    reusable: bool,
    audits: RefCell<Vec<AuditLog>>,
    _turn: SemaphorePermit<'static>,
}

impl Rig {
    /// With nothing running.
    pub async fn new() -> Self {
        let turn = AT_ONCE.acquire().await.unwrap();
        let idle = IDLE.lock().unwrap().pop();
        let Some(lab) = idle else { return Self::started(true, turn).await };
        let rig = Self::on(lab, "cluster", true, turn).await;
        rig.reset().await;
        rig.installed().await
    }

    /// On control planes that no other test has used or will use, for one that looks at all that is on them.
    pub async fn private() -> Self {
        Self::started(false, AT_ONCE.acquire().await.unwrap()).await
    }

    async fn started(reusable: bool, turn: SemaphorePermit<'static>) -> Self {
        let lab = Lab::temporary().unwrap();
        lab.start(["hub", "cluster"].map(|name| PlaneSpec::new(name).audited())).await.unwrap();
        Self::on(lab, "cluster", reusable, turn).await.installed().await
    }

    /// On a control plane of its own, called `hub`, which is both the hub and the cluster.
    pub async fn custom(adjust: impl FnOnce(PlaneSpec) -> PlaneSpec) -> Self {
        Self::bare(adjust).await.installed().await
    }

    /// The same without the hub's CRDs and policies, which cost an API server seconds.
    pub async fn bare(adjust: impl FnOnce(PlaneSpec) -> PlaneSpec) -> Self {
        let (turn, lab) = (AT_ONCE.acquire().await.unwrap(), Lab::temporary().unwrap());
        lab.start([adjust(PlaneSpec::new("hub").audited())]).await.unwrap();
        Self::on(lab, "hub", false, turn).await
    }

    /// With the hub and the agent running, and the cluster available.
    pub async fn joined() -> Self {
        let rig = Self::new().await;
        rig.start_hub("").await;
        rig.enrol("").await;
        rig
    }

    async fn on(lab: Lab, cluster: &str, reusable: bool, turn: SemaphorePermit<'static>) -> Self {
        let snapshot = lab.snapshot();
        let open = async |plane| Api::open(&snapshot.plane(plane).unwrap().kubeconfig).await;
        let audits = RefCell::new(snapshot.planes().unwrap().iter().map(|plane| plane.audit_log()).collect());
        let name = format!("edge{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        Self {
            hub: open("hub").await,
            cluster: open(cluster).await,
            name,
            lab: Some(lab),
            reusable,
            audits,
            _turn: turn,
        }
    }

    async fn installed(self) -> Self {
        muster(&self.hub, &format!("init --write-kubeconfig {}", self.account(HUB))).await.ok();
        self.requests();
        self
    }

    async fn reset(&self) {
        for (process, _) in
            self.lab().snapshot().running().iter().filter(|(name, _)| name.starts_with("muster-"))
        {
            self.kill(process).await;
        }
        for resource in [OFFER, MEMBER, WORK, CLUSTER, CSR] {
            self.hub.sweep(Scope::all(resource)).await;
        }
        for resource in [SECRET, CONFIG_MAP] {
            self.cluster.sweep(Scope::all(resource).within(AGENT_NAMESPACE)).await;
        }
        if Discovery::new(&self.cluster.client).served(RECORD).await.is_ok() {
            self.cluster.sweep(Scope::all(RECORD)).await;
        }
    }

    pub fn lab(&self) -> &Lab {
        self.lab.as_ref().unwrap()
    }

    /// Keeps these control planes from other tests, after a change that cannot be undone.
    pub fn spoil(&mut self) {
        self.reusable = false;
    }

    /// The kubeconfig that a process runs with.
    pub fn account(&self, process: &str) -> String {
        self.lab().private_dir().join(format!("{process}.kubeconfig")).display().to_string()
    }

    /// Starts `muster LINE` under a name that begins with `muster-`, without waiting for it.
    pub fn spawn(&self, process: &str, line: &str) {
        self.spawn_through(&[], process, line);
    }

    /// The same as the last arguments of another command, which must exec them.
    pub fn spawn_through(&self, wrapper: &[&str], process: &str, line: &str) {
        let words = [wrapper, &[env!("CARGO_BIN_EXE_muster")]].concat();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .args(line.split_whitespace())
            .arg(format!("--health-address=127.0.0.1:{}", self.lab().port(process).unwrap()));
        if line.starts_with("hub") && !line.contains("--metrics-address") {
            command.arg(format!("--metrics-address=127.0.0.1:{}", self.metrics_port(process)));
        }
        self.lab().spawn(process, command).unwrap();
    }

    /// Each hub process has its own.
    pub fn metrics_port(&self, process: &str) -> u16 {
        self.lab().port(&format!("{process}-metrics")).unwrap()
    }

    pub fn spawn_hub(&self, flags: &str) {
        self.spawn_hub_as(HUB, flags);
    }

    /// A further hub process, of the same hub unless the flags give another kubeconfig.
    pub fn spawn_hub_as(&self, process: &str, flags: &str) {
        let own = if flags.contains("--kubeconfig") {
            String::new()
        } else {
            format!("--kubeconfig {}", self.account(HUB))
        };
        self.spawn(process, &format!("hub {own} {flags}"));
    }

    pub async fn start_hub(&self, flags: &str) {
        self.spawn_hub(flags);
        self.lab().wait_ready(HUB).await.unwrap();
    }

    pub fn spawn_agent(&self, flags: &str) {
        self.spawn(AGENT, &format!("agent --kubeconfig {} {flags}", self.account(AGENT)));
    }

    pub async fn kill(&self, process: &str) {
        assert!(self.lab().kill(process).await.unwrap(), "{process} had already ended");
    }

    pub async fn token(&self) -> String {
        muster(&self.hub, "token").await.ok().stdout.trim().into()
    }

    /// Runs `muster join`, with a fresh token unless the flags name a hub.
    pub async fn join(&self, flags: &str) -> Outcome {
        let named = flags.contains("--token") || flags.contains("--hub-kubeconfig");
        let token = if named { String::new() } else { format!("--token {}", self.token().await) };
        muster(
            &self.cluster,
            &format!("join --name {} {token} --write-kubeconfig {} {flags}", self.name, self.account(AGENT)),
        )
        .await
    }

    /// Joins, starts the agent and accepts.
    pub async fn enrol(&self, join_flags: &str) {
        self.join(join_flags).await.ok();
        self.spawn_agent("");
        muster(&self.hub, &format!("accept {}", self.name)).await.ok();
        self.lab().wait_ready(AGENT).await.unwrap();
    }

    pub async fn until_available(&self, wanted: &str) -> Value {
        self.hub.until_state(CLUSTER, &self.name, AVAILABLE, wanted).await
    }

    /// The place of one of the cluster's works, or of an object in the namespace named like the cluster.
    pub fn at(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    /// Creates or changes a work. `spec` holds whatever it needs besides its manifests.
    pub async fn submit(&self, name: &str, manifests: &[Value], spec: Value) {
        self.submit_with(name, json!({}), manifests, spec).await;
    }

    pub async fn submit_with(&self, name: &str, annotations: Value, manifests: &[Value], mut spec: Value) {
        spec["workload"] = json!({"manifests": manifests});
        let metadata = json!({"namespace": self.name, "name": name, "annotations": annotations});
        self.hub.apply(&json!({"apiVersion": WORK.api_version(), "kind": WORK.kind, "metadata": metadata, "spec": spec})).await;
    }

    /// The same, and returns the work once it is applied.
    pub async fn deliver(&self, name: &str, manifests: &[Value], spec: Value) -> Value {
        self.submit(name, manifests, spec).await;
        self.hub.until_state(WORK, &self.at(name), "Applied", "True").await
    }

    /// The requests that the API servers have had from anyone but an administrator since the last call.
    pub fn requests(&self) -> Vec<Request> {
        let mut audits = self.audits.borrow_mut();
        audits
            .iter_mut()
            .flat_map(|audit| audit.read().unwrap())
            .filter(|request| !request.is_end_of_watch())
            .collect()
    }

    /// Of those, the writes that could change something. Heartbeats and elections go on for ever, and
    /// reviews and dry runs store nothing.
    pub fn writes(&self) -> Vec<Request> {
        let stores = |r: &Request| {
            r.resource != "leases" && !r.resource.ends_with("reviews") && !r.uri.contains("dryRun")
        };
        self.requests().into_iter().filter(|request| request.is_write() && stores(request)).collect()
    }

    /// Waits for a pause in the writing, and checks that nothing is written for a good while after it.
    pub async fn assert_quiet(&self) {
        let silent_for = async |pause| {
            self.writes();
            tokio::time::sleep(pause).await;
            let writes = self.writes();
            if writes.is_empty() { Ok(()) } else { Err(writes) }
        };
        eventually("the writing to stop", async || silent_for(Duration::from_secs(1)).await).await;
        silent_for(Duration::from_secs(2)).await.unwrap();
    }

    /// A write that failed may come after a long pause, so unlike [`Self::assert_quiet`] this lets a silence be broken.
    pub async fn until_quiet(&self) {
        eventually("the writing to stop", async || {
            self.writes();
            tokio::time::sleep(Duration::from_secs(4)).await;
            Some(self.writes()).filter(|writes| !writes.is_empty()).map_or(Ok(()), Err)
        })
        .await;
    }

    pub fn log(&self, process: &str) -> String {
        let whole = std::fs::read_to_string(self.lab().snapshot().log(process)).unwrap_or_default();
        whole.rsplit("=== starting").next().unwrap_or_default().into()
    }

    pub async fn until_logged(&self, process: &str, words: &str) {
        eventually(words, async || {
            Some(self.log(process)).filter(|log| !log.contains(words)).map_or(Ok(()), Err)
        })
        .await;
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            [HUB, AGENT].into_iter().for_each(|process| eprintln!("--- {}", self.log(process)));
        } else if self.reusable {
            IDLE.lock().unwrap().extend(self.lab.take());
        }
    }
}
