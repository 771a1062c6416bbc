//! One run against an agent that is already running, whoever made it. Alternating runs compare two.

use std::time::{Duration, Instant};

use muster_runtime::Client;
use muster_runtime::kubeconfig::Access;
use tokio::time::sleep;

use crate::agent::ROUNDS;
use crate::process;
use crate::stage::{Result, repeat, row};
use crate::works::Works;

/// The hub is the one that `KUBECONFIG` names.
pub async fn measure(cluster: &str, pid: u32) -> Result {
    let hub = Client::new(&Access::load(None, None).await?)?;
    let works = Works::new(&hub, cluster);
    let run = async {
        works.delete_all().await?;
        works.single("first").await?;
        let times = repeat(ROUNDS, async |round| {
            // So that what an agent does after reporting one work is not charged to the next.
            sleep(Duration::from_millis(100)).await;
            works.single(&format!("single{round}")).await
        });
        row("One work of one ConfigMap, to Applied", times.await?);
        works.delete_all().await?;

        let (started, before) = (Instant::now(), process::cpu(pid)?);
        works.burst().await?;
        let seconds = started.elapsed().as_secs_f64();
        sleep(Duration::from_secs(1)).await;
        let (cpu, memory) = (process::cpu(pid)? - before, process::memory(pid)?);
        row(
            "Burst of 200 works × 5 ConfigMaps, to Applied",
            format!("{seconds:.1} s; {cpu:.2} CPU-s; {memory:.1} MiB"),
        );

        let started = Instant::now();
        works.delete_all().await?;
        row("Deleting the 200 works", format!("{:.1} s", started.elapsed().as_secs_f64()));
        Ok(())
    };
    works.cache.during(run).await
}
