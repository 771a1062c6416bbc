//! What the long-running commands share: logs, signals, the health server and the election's timing.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::time::Duration;

use muster_api::Key;
use muster_runtime::health::{Health, ListenError, listen};
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Client, account, shutdown};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::delivery::wait::duration;
use crate::global::Global;
use crate::problem::Problem;

#[derive(clap::Args)]
pub struct RoleArgs {
    /// Where to serve /healthz and /readyz; with port 0 a free one is chosen and logged
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    health_address: SocketAddr,
    /// How long a standby waits for a leader that has gone silent
    #[arg(long, value_name = "TIME", value_parser = lease_duration)]
    pub leader_lease: Option<Duration>,
    /// error, warn, info, or debug, which adds a line for each request
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "MUSTER_LOG")]
    log_level: LevelFilter,
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = duration(text)?.as_secs();
    (2..=3600).contains(&seconds).then(|| Duration::from_secs(seconds)).ok_or("give a time from 2s to 1h")
}

/// A role, as a person starts it.
pub struct Role {
    pub name: &'static str,
    /// The command that installs it.
    pub installer: &'static str,
    pub account: Key,
    /// The resource attributes of something that this role may do and the other may not.
    pub right: serde_json::Value,
}

impl Role {
    pub async fn run(
        &self,
        args: &RoleArgs,
        global: &Global,
        work: impl AsyncFnOnce(&Client, &Health, &CancellationToken) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.run_as(&global.access().await?, args, work).await
    }

    pub async fn run_as(
        &self,
        access: &Access,
        args: &RoleArgs,
        work: impl AsyncFnOnce(&Client, &Health, &CancellationToken) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let lines =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).with_ansi(false);
        let ours = Targets::new().with_target("muster", args.log_level);
        tracing_subscriber::registry().with(lines).with(ours).init();

        let stop = shutdown::on_signal().map_err(Problem::failed)?;
        let client = Client::new(access)?;
        let listener = listen(args.health_address).await.map_err(|error| busy(error, "--health-address"))?;
        let health = Health::default();
        tracing::info!("muster {} {} starting on {}", self.name, env!("CARGO_PKG_VERSION"), client.server());
        let role = async {
            stop.run_until_cancelled(self.check(&client)).await.transpose()?;
            work(&client, &health, &stop).await
        };
        tokio::select! {
            outcome = Box::pin(role) => outcome.inspect(|()| tracing::info!("stopped")),
            Err(error) = health.serve(listener) => Err(Problem::failed(format!("the health server failed: {error}"))),
        }
    }

    /// Stops at once for what waiting cannot cure. A server that is away may be starting too, so that
    /// ends the command only for a person who is watching.
    async fn check(&self, client: &Client) -> Result<(), Problem> {
        let Self { name, installer, account, right } = self;
        let renew = format!(
            "Run `muster {installer}` on this cluster, and start the {name} with the kubeconfig that it writes."
        );
        match tokio::try_join!(
            account::may(client, right.clone()),
            account::may(client, json!({"group": "*", "resource": "*", "verb": "*"}))
        ) {
            Ok((false, _)) => Err(Problem::failed(format!(
                "these credentials do not have the {name}'s rights on {}",
                client.server()
            ))
            .next(renew)),
            Ok((_, true)) => {
                if client
                    .get::<muster_api::Object>(muster_api::builtin::SERVICE_ACCOUNT, account)
                    .await?
                    .is_none()
                {
                    return Err(Problem::failed(format!(
                        "the {name} is not installed on {}",
                        client.server()
                    ))
                    .next(renew));
                }
                tracing::warn!(
                    "running with an administrator's rights; `muster {installer}` writes a kubeconfig for {account}"
                );
                Ok(())
            }
            Ok(_) => Ok(()),
            Err(error) if error.code() == Some(401) => Err(Problem::failed(error).next(renew)),
            Err(error) if std::io::stderr().is_terminal() => Err(error.into()),
            Err(error) => {
                tracing::warn!("{error}. {} Waiting for it.", error.next_step().unwrap_or_default());
                Ok(())
            }
        }
    }
}

pub fn busy(error: ListenError, flag: &str) -> Problem {
    Problem::failed(error).next(format!("Stop the program that uses it, or choose another with {flag}."))
}
