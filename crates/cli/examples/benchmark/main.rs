//! Measures the `muster` binary beside this program against real API servers, and prints a table.
//! `docs/performance.md` gives the method.
//!
//!     cargo build --release -p muster-cli --bins --examples && target/release/examples/benchmark [agent] [hub]
//!     target/release/examples/benchmark running CLUSTER PID
//!     target/release/examples/benchmark why
//!     target/release/examples/benchmark catalog [FOLDER PACKAGE]

mod agent;
mod catalog;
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
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    if let [part, cluster, pid] = &chosen[..]
        && part == "running"
    {
        println!("{HEADING}");
        return running::measure(cluster, pid.parse()?).await;
    }
    if chosen == ["why"] {
        println!("{HEADING}");
        return why::measure();
    }
    if chosen.first().is_some_and(|part| part == "catalog") {
        println!("{HEADING}");
        return catalog::measure(&chosen[1..]);
    }
    if let Some(unknown) = chosen.iter().find(|name| !["agent", "hub"].contains(&name.as_str())) {
        return Err(format!(
            "there is no part {unknown:?}; name agent, hub, nothing for both, why, catalog, or running CLUSTER PID"
        )
        .into());
    }
    let wanted = |part: &str| chosen.is_empty() || chosen.iter().any(|name| name == part);

    let stage = Stage::start().await?;
    println!("{HEADING}");
    if wanted("agent") {
        agent::measure(&stage).await?;
    }
    if wanted("hub") {
        hub::measure(&stage).await?;
    }
    Ok(stage.lab.shutdown().await?)
}
