//! The control planes and processes under measurement, and the instruments.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use muster_lab::{AuditLog, Lab, Plane, PlaneSpec};
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Cache, Client, Request};
use serde::de::DeserializeOwned;

use crate::process;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub const HUB: &str = "muster-hub";
pub const AGENT: &str = "muster-agent";
const LIMIT: Duration = Duration::from_secs(600);

pub struct Stage {
    pub lab: Lab,
    pub hub: Client,
    pub cluster: Client,
    planes: Vec<Plane>,
    audits: RefCell<Vec<AuditLog>>,
}

/// What one process has cost since the meter was started.
pub struct Meter<'a> {
    stage: &'a Stage,
    process: &'static str,
    started: Instant,
    cpu: f64,
}

pub struct Cost {
    pub seconds: f64,
    pub cpu: f64,
    /// At the hub's API server, and at the cluster's.
    pub requests: [usize; 2],
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let lab = Lab::temporary()?;
        let planes = lab.start(["hub", "cluster"].map(|name| PlaneSpec::new(name).audited())).await?;
        let connect = async |plane: &Plane| Client::new(&Access::load(Some(&plane.kubeconfig), None).await?);
        let audits = RefCell::new(planes.iter().map(Plane::audit_log).collect());
        let stage = Self {
            hub: connect(&planes[0]).await?,
            cluster: connect(&planes[1]).await?,
            lab,
            planes,
            audits,
        };
        stage.muster(0, &["init", "--write-kubeconfig", &stage.account(HUB)])?;
        stage.spawn(HUB, &["hub", "--auto-approve=join-token", "--metrics-address=127.0.0.1:0"])?;
        stage.lab.wait_ready(HUB).await?;
        Ok(stage)
    }

    /// Runs a command against the hub (0) or the cluster (1), and returns what it printed.
    pub fn muster(&self, plane: usize, args: &[&str]) -> Result<String> {
        let output = Command::new(binary()?)
            .args(args)
            .arg("--kubeconfig")
            .arg(&self.planes[plane].kubeconfig)
            .output()?;
        if !output.status.success() {
            return Err(
                format!("muster {} failed: {}", args[0], String::from_utf8_lossy(&output.stderr)).into()
            );
        }
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    pub fn account(&self, process: &str) -> String {
        self.lab.private_dir().join(process).display().to_string()
    }

    pub fn spawn(&self, process: &str, args: &[&str]) -> Result {
        let mut command = Command::new(binary()?);
        command.args(args).args(["--kubeconfig", &self.account(process)]);
        command.arg(format!("--health-address=127.0.0.1:{}", self.lab.port(process)?));
        self.lab.spawn(process, command)?;
        Ok(())
    }

    pub fn meter(&self, process: &'static str) -> Result<Meter<'_>> {
        self.requests(process)?;
        Ok(Meter { stage: self, process, started: Instant::now(), cpu: self.cpu(process)? })
    }

    pub fn memory(&self, process: &str) -> Result<f64> {
        process::memory(self.pid(process)?)
    }

    fn cpu(&self, process: &str) -> Result<f64> {
        process::cpu(self.pid(process)?)
    }

    fn pid(&self, process: &str) -> Result<u32> {
        Ok(self.lab.snapshot().process(process).ok_or(format!("{process} has ended"))?.pid())
    }

    /// Every request of that process since the last call, heartbeats and elections included.
    fn requests(&self, process: &str) -> Result<[usize; 2]> {
        let mut counts = [0, 0];
        for (count, audit) in counts.iter_mut().zip(self.audits.borrow_mut().iter_mut()) {
            let theirs = |request: &&muster_lab::Request| request.user.ends_with(HUB) == (process == HUB);
            *count = audit.read()?.iter().filter(theirs).filter(|request| !request.is_end_of_watch()).count();
        }
        Ok(counts)
    }
}

impl Meter<'_> {
    /// The time is taken now; requests and CPU after a pause, so that trailing work is counted.
    pub async fn stop(self) -> Result<Cost> {
        let seconds = self.started.elapsed().as_secs_f64();
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Cost {
            seconds,
            cpu: self.stage.cpu(self.process)? - self.cpu,
            requests: self.stage.requests(self.process)?,
        })
    }
}

fn binary() -> Result<PathBuf> {
    let path = crate::process::muster()?;
    if path.exists() {
        Ok(path)
    } else {
        Err(format!("{} is missing; build with --bins --examples", path.display()).into())
    }
}

/// Sends eight at a time.
pub async fn send_all(client: &Client, requests: impl Iterator<Item = Request>) -> Result {
    let send = async |request: Request| client.send(&request).await.map(drop);
    Ok(futures::stream::iter(requests).map(Ok).try_for_each_concurrent(8, send).await?)
}

pub async fn until<T: DeserializeOwned>(
    cache: &Cache<T>,
    mut check: impl FnMut(&Cache<T>) -> bool,
) -> Result {
    Ok(tokio::time::timeout(LIMIT, cache.until(|cache| check(cache).then_some(()))).await?)
}

/// Runs `round` several times, and describes the milliseconds that it reports.
pub async fn repeat(rounds: usize, mut round: impl AsyncFnMut(usize) -> Result<Duration>) -> Result<String> {
    let mut times = Vec::new();
    for number in 0..rounds {
        times.push(round(number).await?.as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    Ok(format!("median {:.0} ms, slowest of {rounds} {:.0} ms", times[rounds / 2], times[rounds - 1]))
}

pub fn row(scenario: &str, measured: impl std::fmt::Display) {
    println!("| {scenario} | {measured} |");
}
