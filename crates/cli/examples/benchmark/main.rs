//! Measures the `muster` binary beside this program against real API servers, and prints a table.
//! `docs/performance.md` gives the method.
//!
//!     cargo build --release -p muster-cli --bins --examples && target/release/examples/benchmark [agent] [hub]

mod agent;
mod hub;
mod stage;

use stage::{Result, Stage};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    #[allow(deprecated, reason = "the project's one TLS provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = chosen.iter().find(|name| !["agent", "hub"].contains(&name.as_str())) {
        return Err(format!("there is no part {unknown:?}; name agent, hub, or nothing for both").into());
    }
    let wanted = |part: &str| chosen.is_empty() || chosen.iter().any(|name| name == part);

    let stage = Stage::start().await?;
    println!("| Scenario | Measured |\n|---|---|");
    if wanted("agent") {
        agent::measure(&stage).await?;
    }
    if wanted("hub") {
        hub::measure(&stage).await?;
    }
    Ok(stage.lab.shutdown().await?)
}
