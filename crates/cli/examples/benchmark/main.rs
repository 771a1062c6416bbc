//! Measures the `muster` binary beside this program, or any hub and agent that speak OCM's APIs, against real
//! API servers, and prints a table. `docs/performance.md` gives the method.
//!
//!     cargo build --release -p muster-cli --bins --examples && target/release/examples/benchmark --help

mod agent;
mod catalog;
mod causes;
mod fleet;
mod hub;
mod process;
mod stage;
mod subject;
mod timing;
mod why;
mod works;

use clap::Parser;

use crate::stage::Stage;
use crate::subject::{Given, Subject};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measure muster, or another hub and agent, against real API servers
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    /// [default: all but objects]
    #[arg(value_enum)]
    scenarios: Vec<Scenario>,
    #[command(flatten)]
    given: Given,
    #[command(subcommand)]
    other: Option<Other>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Scenario {
    /// Joining, and the memory of an idle agent and hub
    Join,
    /// One work of one ConfigMap
    Work,
    /// Delivering and deleting 200 works
    Burst,
    /// Holding their objects for two minutes
    Idle,
    /// A status change reaching the hub
    Status,
    /// Repairing a hand-edited object
    Repair,
    /// Applying once a missing namespace appears
    Namespace,
    /// One agent with 10,000 objects
    Objects,
    /// Accepting 1,000 clusters, and 100 placements over them
    Hub,
    /// Loading catalogs and resolving, which only muster does
    Catalogs,
}

#[derive(clap::Subcommand)]
enum Other {
    /// Start two empty control planes for another hub and agent, and keep them until interrupted
    Planes,
    /// Grow a fleet of agents on one hub, and measure it at each size
    Scale {
        #[arg(default_values_t = [100, 1000, 10_000])]
        sizes: Vec<usize>,
        /// Past this many clusters, heartbeats are five minutes apart instead of one
        #[arg(long, value_name = "COUNT", default_value_t = 3000)]
        quick_hearts: usize,
    },
    /// Keep a fleet changing, and show what its processes hold as time passes
    Soak {
        #[arg(default_value_t = 30)]
        minutes: u32,
    },
    /// Explain pastes and a large dump
    Why,
    /// Deliver broken workloads to a cluster from `dev up --nodes`, whose hub KUBECONFIG names
    Causes { cluster: String },
    /// Load a catalog of your own and resolve a package
    Catalog { folder: String, package: String },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    muster_runtime::https::install_provider();
    let Args { scenarios, given, other } = Args::parse();
    if !matches!(other, Some(Other::Planes)) {
        println!("| Scenario | Measured |\n|---|---|");
    }
    match other {
        None => measure(&scenarios, given).await,
        Some(Other::Planes) => stage::keep_planes().await,
        Some(Other::Scale { sizes, quick_hearts }) => {
            Box::pin(fleet::scale::measure(&sizes, quick_hearts)).await
        }
        Some(Other::Soak { minutes }) => Box::pin(fleet::soak::measure(minutes)).await,
        Some(Other::Why) => why::measure(),
        Some(Other::Causes { cluster }) => causes::measure(&cluster).await,
        Some(Other::Catalog { folder, package }) => catalog::measure(&[folder, package]),
    }
}

async fn measure(chosen: &[Scenario], given: Given) -> Result {
    let wanted = |scenario| chosen.contains(&scenario) || chosen.is_empty() && scenario != Scenario::Objects;
    let is_muster = given.hub_kubeconfig.is_none();
    if chosen != [Scenario::Catalogs] {
        let stage = if is_muster { Some(Stage::start(true).await?) } else { None };
        let subject = match &stage {
            Some(stage) => stage.subject().await?,
            None => Subject::given(given).await?,
        };
        if chosen.is_empty() || chosen.iter().any(|it| !matches!(it, Scenario::Hub | Scenario::Catalogs)) {
            agent::measure(&subject, wanted).await?;
        }
        if wanted(Scenario::Hub) {
            hub::measure(&subject.hub).await?;
        }
    }
    if is_muster && wanted(Scenario::Catalogs) {
        catalog::measure(&[])?;
    }
    Ok(())
}
