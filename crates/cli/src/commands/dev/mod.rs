//! `muster dev`: a fleet of real API servers on this machine.

mod console;
mod demo;
mod installer;
mod nodes;
mod status;
mod up;

use std::path::PathBuf;
use std::process::Command;

use clap::{Subcommand, ValueHint};
use muster_lab::Lab;

use crate::global::Global;
use crate::membership::{data_dir, quoted};
use crate::output::progress;
use crate::problem::Problem;

const HUB: &str = "hub";
/// The name under which the lab keeps the hub's metrics port.
const METRICS_PORT: &str = "muster-hub-metrics";

/// Run a local fleet of real API servers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster dev up --demo
  sudo muster dev up --nodes
  muster dev stop cluster1
  muster dev down --purge")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The folder that holds the fleet [default: muster/dev in your data folder]
    #[arg(long, global = true, env = "MUSTER_DEV_DIR", value_name = "DIR", value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// Start a hub and clusters that have joined it, or start them again
    Up {
        /// How many clusters [default: as many as last time, or 2]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=50))]
        clusters: Option<u8>,
        /// Give each cluster a real node, so that pods run (Linux, root); the fleet keeps them from then on
        #[arg(long)]
        nodes: bool,
        /// Add sample deliveries, some of them broken, so that there is something to look at
        #[arg(long)]
        demo: bool,
    },
    /// Show what is running
    Status,
    /// Stop the hub's process or a cluster's agent, leaving its API server up
    Stop {
        /// `hub`, a cluster, or `console`
        name: String,
    },
    /// Start the hub's process or a cluster's agent again, and its installer if that has ended
    Start {
        /// `hub`, a cluster, or `console`
        name: String,
    },
    /// Stop everything; `muster dev up` brings the same fleet back
    Down {
        /// Also delete the fleet's data
        #[arg(long)]
        purge: bool,
    },
    /// One of a node's own processes, which `dev up` starts
    #[command(hide = true)]
    Node { role: String, cluster: String },
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    // Only a folder that was chosen needs repeating in the commands that are suggested.
    let dir_flag = args.dir.as_deref().map(|dir| format!(" --dir {}", quoted(dir))).unwrap_or_default();
    let dir = args.dir.map_or_else(|| data_dir().map(|data| data.join("dev")), Ok)?;
    match args.action {
        Action::Up { clusters, nodes, demo } => up::up(&dir, &dir_flag, clusters, nodes, demo, global).await,
        Action::Node { role, cluster } => {
            Ok(muster_lab::node::help(&nodes::helper(&dir)?, &dir, &role, &cluster).await?)
        }
        Action::Status => status::show(&dir, global),
        Action::Stop { name } => {
            let lab = Lab::open(&dir)?;
            let was_running = lab.stop(&process_of(&known(&lab, name.clone())?)).await?;
            progress(format_args!(
                "{} {}",
                title(&name),
                if was_running { "has stopped" } else { "was not running" }
            ));
            Ok(())
        }
        Action::Start { name } => restart(Lab::open(&dir)?, name, &dir_flag).await,
        Action::Down { purge } => {
            let lab = Lab::open(&dir)?;
            if purge {
                lab.purge().await?;
                progress("The fleet has stopped, and its data is deleted.");
            } else {
                lab.shutdown().await?;
                progress(format_args!(
                    "The fleet has stopped. `muster dev up{dir_flag}` brings it back with its data."
                ));
            }
            Ok(())
        }
    }
}

async fn restart(lab: Lab, name: String, dir_flag: &str) -> Result<(), Problem> {
    let name = known(&lab, name)?;
    if name == console::NAME {
        if lab.snapshot().process(&name).is_none() {
            console::start(&lab).await?;
        }
        progress(format_args!("The console is running; `muster dev status{dir_flag}` shows its address"));
        lab.release();
        return Ok(());
    }
    if lab.snapshot().api_server(&name).is_none() {
        return Err(Problem::failed(format!("the API server of {name} is not running"))
            .next(format!("Run `muster dev down{dir_flag}` and then `muster dev up{dir_flag}`.")));
    }
    if name != HUB && lab.snapshot().process(&installer::process_of(&name)).is_none() {
        installer::launch(&lab, &name).await?;
        progress(format_args!("The installer of {name} is running again"));
    }
    if lab.snapshot().process(&process_of(&name)).is_some() {
        progress(format_args!("{} is already running", title(&name)));
        lab.release();
        return Ok(());
    }
    launch(&lab, &name)?;
    // An agent is not ready while the hub refuses its cluster, which is no failure to start.
    let process = process_of(&name);
    match tokio::time::timeout(std::time::Duration::from_secs(10), lab.wait_ready(&process)).await {
        Ok(ready) => {
            ready?;
            progress(format_args!("{} is running", title(&name)));
        }
        Err(_) => progress(format_args!(
            "{} is running, but not ready; see {}",
            title(&name),
            lab.snapshot().log(&process).display()
        )),
    }
    lab.release();
    Ok(())
}

/// Starts muster's own process for a control plane, as that plane's role account.
fn launch(lab: &Lab, plane: &str) -> Result<(), Problem> {
    let process = process_of(plane);
    let mut command = Command::new(std::env::current_exe().map_err(Problem::failed)?);
    command.arg(if plane == HUB { "hub" } else { "agent" });
    command.arg("--kubeconfig").arg(lab.private_dir().join(account_file(plane)));
    command.arg(format!("--health-address=127.0.0.1:{}", lab.port(&process)?));
    if plane == HUB {
        command.arg(format!("--metrics-address=127.0.0.1:{}", lab.port(METRICS_PORT)?));
        command.arg(format!("--webhook-address=127.0.0.1:{}", lab.port("muster-hub-webhooks")?));
    }
    lab.spawn(&process, command)?;
    Ok(())
}

fn known(lab: &Lab, name: String) -> Result<String, Problem> {
    let planes = lab.snapshot().planes()?.into_iter().map(|plane| plane.name);
    let names: Vec<_> = planes.chain([console::NAME.into()]).collect();
    if names.contains(&name) {
        return Ok(name);
    }
    Err(Problem::usage(format!("the fleet has no {name:?}"))
        .next(format!("Name one of: {}.", names.join(", "))))
}

fn process_of(plane: &str) -> String {
    match plane {
        HUB => "muster-hub".into(),
        console::NAME => plane.into(),
        _ => format!("agent-{plane}"),
    }
}

fn account_file(plane: &str) -> String {
    format!("{}.kubeconfig", process_of(plane))
}

fn title(plane: &str) -> String {
    match plane {
        HUB | console::NAME => format!("The {plane}"),
        _ => format!("The agent of {plane}"),
    }
}

impl From<muster_lab::Error> for Problem {
    fn from(error: muster_lab::Error) -> Self {
        Self::failed(error)
    }
}
