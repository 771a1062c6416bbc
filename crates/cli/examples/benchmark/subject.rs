//! The hub and the agent under measurement, known only by kubeconfigs and process IDs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use muster_runtime::kubeconfig::Access;
use muster_runtime::{Client, Request};

use crate::{Result, process};

/// An API server sorts requests into flows, which tells its callers apart. Administrators are in none of these.
const ACCOUNTS: &str = "service-accounts";
const CERTIFICATES: &str = "global-default";
const PROBES: &str = "probes";

#[derive(clap::Args)]
#[command(next_help_heading = "To measure another hub and agent")]
pub struct Given {
    /// For the hub's API server, in the group system:masters
    #[arg(long, value_name = "FILE", requires = "hub_pid")]
    pub hub_kubeconfig: Option<PathBuf>,
    /// The hub's processes, which run under ServiceAccounts
    #[arg(long, value_name = "PID", value_delimiter = ',', requires = "hub_kubeconfig")]
    hub_pid: Vec<u32>,
    /// For the managed cluster's API server, in the group system:masters
    #[arg(long, value_name = "FILE", requires = "hub_kubeconfig")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The name of a cluster that has joined
    #[arg(long, value_name = "NAME", requires_all = ["cluster_kubeconfig", "agent_pid"])]
    cluster: Option<String>,
    /// The processes of its agent
    #[arg(long, value_name = "PID", value_delimiter = ',', requires = "cluster")]
    agent_pid: Vec<u32>,
    /// To measure joining too. `FILE prepare NAME` readies the cluster to join, and `FILE run NAME` execs its agent
    #[arg(long, value_name = "FILE", requires = "cluster_kubeconfig", conflicts_with = "cluster")]
    agent_script: Option<PathBuf>,
}

pub struct Subject<'a> {
    pub hub: Role,
    pub member: Option<(Client, Agent<'a>)>,
}

/// Readies the cluster to join under a name, and returns the command of its agent.
pub type Prepare<'a> = Box<dyn Fn(&str) -> Result<Command> + 'a>;

pub enum Agent<'a> {
    Running { cluster: String, pids: Vec<u32> },
    Startable(Prepare<'a>),
}

/// Processes, and where their requests arrive.
pub struct Role {
    pub pids: Vec<u32>,
    /// The hub's API server comes first.
    servers: Vec<(Client, &'static [&'static str])>,
}

/// What a role has cost since the meter was started.
pub struct Meter<'a> {
    role: &'a Role,
    started: Instant,
    cpu: f64,
    requests: [u64; 2],
}

pub struct Cost {
    pub seconds: f64,
    pub cpu: f64,
    /// At the hub's API server, and at the cluster's.
    pub requests: [u64; 2],
}

pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    Ok(Client::new(&Access::load(Some(kubeconfig), None).await?)?)
}

impl Subject<'_> {
    pub async fn given(given: Given) -> Result<Self> {
        let hub = connect(&given.hub_kubeconfig.ok_or("give --hub-kubeconfig")?).await?;
        let scripted = |script: PathBuf| {
            Agent::Startable(Box::new(move |name| {
                process::output(Command::new(&script).args(["prepare", name]))?;
                let mut command = Command::new(&script);
                command.args(["run", name]);
                Ok(command)
            }))
        };
        let running = given.cluster.map(|cluster| Agent::Running { cluster, pids: given.agent_pid });
        let member = match given.cluster_kubeconfig.zip(running.or(given.agent_script.map(scripted))) {
            Some((kubeconfig, agent)) => Some((connect(&kubeconfig).await?, agent)),
            None => None,
        };
        Ok(Self { hub: Role::hub(hub, given.hub_pid), member })
    }
}

impl Role {
    pub fn hub(server: Client, pids: Vec<u32>) -> Self {
        Self { pids, servers: vec![(server, &[ACCOUNTS])] }
    }

    pub fn agent(hub: &Client, cluster: &Client, pids: Vec<u32>) -> Self {
        let servers: Vec<(_, &[_])> =
            vec![(hub.clone(), &[CERTIFICATES]), (cluster.clone(), &[ACCOUNTS, CERTIFICATES, PROBES])];
        Self { pids, servers }
    }

    /// An administrator's client of the hub.
    pub fn client(&self) -> &Client {
        &self.servers[0].0
    }

    pub fn memory(&self) -> Result<f64> {
        self.pids.iter().map(|pid| process::memory(*pid)).sum()
    }

    pub fn cpu(&self) -> Result<f64> {
        self.pids.iter().map(|pid| process::cpu(*pid)).sum()
    }

    pub async fn meter(&self) -> Result<Meter<'_>> {
        // The end of what came before must not be counted.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Meter { role: self, requests: self.requests().await?, cpu: self.cpu()?, started: Instant::now() })
    }

    /// All so far, heartbeats and elections included.
    async fn requests(&self) -> Result<[u64; 2]> {
        let mut counts = [0, 0];
        for (count, (server, flows)) in counts.iter_mut().zip(&self.servers) {
            let is_theirs =
                |labels: &str| flows.iter().any(|flow| labels.contains(&format!("flow_schema=\"{flow}\"")));
            *count =
                Metrics::of(server).await?.sum("apiserver_flowcontrol_dispatched_requests_total", is_theirs);
        }
        Ok(counts)
    }
}

impl Meter<'_> {
    /// The time is taken now; requests and CPU after a pause, so that trailing work is counted.
    pub async fn stop(self) -> Result<Cost> {
        let seconds = self.started.elapsed().as_secs_f64();
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (cpu, after) = (self.role.cpu()? - self.cpu, self.role.requests().await?);
        Ok(Cost { seconds, cpu, requests: [0, 1].map(|at| after[at] - self.requests[at]) })
    }
}

/// What an API server says of itself.
pub struct Metrics(String);

impl Metrics {
    pub async fn of(server: &Client) -> Result<Self> {
        Ok(Self(String::from_utf8(server.send(&Request::path("/metrics")).await?.body.into())?))
    }

    /// Over the series of that name whose labels are `wanted`.
    pub fn sum(&self, name: &str, wanted: impl Fn(&str) -> bool) -> u64 {
        let series =
            self.0.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
        series
            .filter(|(labels, _)| wanted(labels))
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .sum::<f64>() as u64
    }

    /// The open watches of resources whose labels are `wanted`.
    pub fn watches(&self, wanted: impl Fn(&str) -> bool) -> u64 {
        self.sum("apiserver_longrunning_requests", |labels| labels.contains("WATCH") && wanted(labels))
    }
}
