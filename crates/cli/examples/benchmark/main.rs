//! Measures the `muster` binary beside this program against real API servers, and prints a table.
//! `docs/performance.md` gives the method.
//!
//!     cargo build --release -p muster-cli --bins --examples && target/release/examples/benchmark [agent|hub]
//!     target/release/examples/benchmark running CLUSTER PID
//!     target/release/examples/benchmark why
//!     target/release/examples/benchmark causes CLUSTER
//!     target/release/examples/benchmark catalog [FOLDER PACKAGE]

mod agent;
mod catalog;
mod causes;
mod hub;
mod process;
mod running;
mod stage;
mod why;
mod works;

use stage::{Result, Stage};

const HEADING: &str = "| Scenario | Measured |\n|---|---|";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    #[allow(deprecated, reason = "the project's one TLS provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let chosen: Vec<_> = arguments.iter().map(String::as_str).collect();
    println!("{HEADING}");
    match chosen[..] {
        [] => on_a_stage(true, true).await,
        ["agent"] => on_a_stage(true, false).await,
        ["hub"] => on_a_stage(false, true).await,
        ["running", cluster, pid] => running::measure(cluster, pid.parse()?).await,
        ["causes", cluster] => causes::measure(cluster).await,
        ["why"] => why::measure(),
        ["catalog", ..] => catalog::measure(&arguments[1..]),
        _ => {
            Err("name agent, hub, nothing for both, why, catalog, causes CLUSTER, or running CLUSTER PID"
                .into())
        }
    }
}

async fn on_a_stage(of_agent: bool, of_hub: bool) -> Result {
    let stage = Stage::start().await?;
    if of_agent {
        agent::measure(&stage).await?;
    }
    if of_hub {
        hub::measure(&stage).await?;
    }
    Ok(stage.lab.shutdown().await?)
}
