//! Bringing clusters into a fleet, for the commands that do it step by step and for `muster dev`.

pub mod accept;
pub mod importing;
pub mod join;
pub mod namesake;
pub mod ticket;

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcetera::BaseStrategy;
use muster_api::Key;
use muster_fleet::deploy::Side;
use muster_runtime::apply::{InstallError, Installed};
use muster_runtime::kubeconfig::Endpoint;
use muster_runtime::{Client, account};
use serde_json::json;

use crate::problem::Problem;

pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A kubeconfig with which a role runs as its ServiceAccount, and when it stops working.
pub async fn role_kubeconfig(
    client: &Client,
    endpoint: &Endpoint,
    role: &Key,
) -> Result<(String, jiff::Timestamp), Problem> {
    let token = account::token(client, role, YEAR).await?;
    Ok((endpoint.kubeconfig(&role.name, json!({"token": token.token})), token.expires))
}

/// The kubeconfig of a role that its owner runs as a process.
#[derive(Default)]
pub struct Own {
    pub path: Option<PathBuf>,
    pub expires: Option<jiff::Timestamp>,
}

impl Own {
    /// A role that is `in_pods` needs none, and gets one only if a place is `chosen` for it.
    pub async fn write(
        client: &Client,
        endpoint: &Endpoint,
        side: Side,
        chosen: Option<&Path>,
        in_pods: bool,
    ) -> Result<Self, Problem> {
        if in_pods && chosen.is_none() {
            return Ok(Self::default());
        }
        let account = side.pick(muster_hub::install::hub_account(), muster_agent::install::agent_account());
        let (text, expires) = role_kubeconfig(client, endpoint, &account).await?;
        Ok(Self {
            path: Some(save_kubeconfig(chosen, side.word(), endpoint, &text)?),
            expires: Some(expires),
        })
    }

    /// A paragraph on how to run it, if there is one.
    pub fn advice(&self, side: Side) -> String {
        let (Some(path), Some(expires), role) = (&self.path, self.expires, side.word()) else {
            return String::new();
        };
        format!(
            "Run the {role} under its own account (valid until {expires}):\n  muster {role} --kubeconfig {}\n\n",
            quoted(path)
        )
    }
}

/// Where muster keeps what it makes for this user.
pub fn data_dir() -> Result<PathBuf, Problem> {
    let base = etcetera::choose_base_strategy();
    Ok(base
        .map_err(|error| Problem::usage(error).next("Set HOME, or give the path with a flag."))?
        .data_dir()
        .join("muster"))
}

/// Writes a role's kubeconfig, readable by its owner only: to `chosen`, or else to a place of its own.
pub fn save_kubeconfig(
    chosen: Option<&Path>,
    role: &str,
    endpoint: &Endpoint,
    text: &str,
) -> Result<PathBuf, Problem> {
    let path = match chosen {
        Some(path) => std::path::absolute(path).map_err(Problem::usage)?,
        None => {
            let server = muster_fleet::sha256_hex(endpoint.server.as_bytes());
            data_dir()?.join("kubeconfigs").join(format!("{role}-{server:.8}.kubeconfig"))
        }
    };
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist(&path).map(drop).map_err(std::io::Error::from)
    };
    write().map_err(|error| {
        Problem::failed(format!("cannot write {}: {error}", path.display()))
            .next("Choose another place with --write-kubeconfig.")
    })?;
    Ok(path)
}

/// `--write-kubeconfig` replaces a file whole, so it must not name one that holds anything else.
pub fn check_replaceable(chosen: Option<&Path>, account: &Key) -> Result<(), Problem> {
    let Some((path, content)) = chosen.and_then(|path| Some((path, std::fs::read(path).ok()?))) else {
        return Ok(());
    };
    let config: serde_json::Value = serde_json::from_slice(&content).unwrap_or_default();
    if content.is_empty() || (config["current-context"] == *account.name && config["users"].get(1).is_none())
    {
        return Ok(());
    }
    Err(Problem::usage(format!("{} exists, and is not a kubeconfig that this command wrote", path.display()))
        .next("Give --write-kubeconfig the name of a new file."))
}

/// A path as a shell reads it.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}

/// Such as "12 created, 3 unchanged".
pub fn tally(installed: &[Installed]) -> String {
    let count = |outcome| (installed.iter().filter(|object| object.outcome == outcome).count(), outcome);
    let counts =
        ["created", "configured", "unchanged"].map(count).into_iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, outcome)| format!("{count} {outcome}")).collect::<Vec<_>>().join(", ")
}

impl From<InstallError> for Problem {
    fn from(error: InstallError) -> Self {
        match error {
            InstallError::Cluster(error) => error.into(),
            other => Self::failed(other)
                .next("Installing needs a cluster administrator's rights. It is safe to run this again."),
        }
    }
}
