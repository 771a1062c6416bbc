//! `muster dev`, from the README's first command to the purge.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_api::builtin::CONFIG_MAP;
use muster_lab::Snapshot;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

/// A fleet's processes outlive the command, so a failed test has to stop them.
struct Folder(PathBuf, #[expect(dead_code, reason = "it is held until the drop")] tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let parent = tempfile::tempdir().unwrap();
        Self(parent.path().join("my fleet"), parent)
    }

    async fn dev(&self, line: &str) -> Outcome {
        muster_with(&format!("dev {line}"), "", |command| command.arg("--dir").arg(&self.0)).await
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        command
            .arg("dev")
            .args(line.split(' '))
            .arg("--dir")
            .arg(&self.0)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }

    fn running(&self) -> Vec<String> {
        Snapshot::read(&self.0)
            .map(|snapshot| snapshot.running().into_iter().map(|(name, _)| name).collect())
            .unwrap_or_default()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.command("down --purge").status();
    }
}

fn open_to_others(path: &Path) -> Vec<PathBuf> {
    let own = (path.metadata().unwrap().permissions().mode() & 0o077 != 0).then(|| path.to_owned());
    // etcd lays out its own folder, inside one of ours.
    let entries = path
        .read_dir()
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|_| !path.ends_with("etcd"));
    own.into_iter().chain(entries.flat_map(|entry| open_to_others(&entry))).collect()
}

#[tokio::test]
async fn a_local_fleet_comes_up_delivers_stops_and_keeps_its_data() {
    let folder = Folder::new();
    folder.dev("status").await.says(1, &["muster dev up"]);
    folder.dev("up").await.says(0, &["export KUBECONFIG=", "apply -f examples/hello --to cluster1"]);
    let open = async |name: &str| Api::open(&folder.0.join(format!("{name}.kubeconfig"))).await;
    let (hub, one, two) = (open("hub").await, open("cluster1").await, open("cluster2").await);
    muster(&hub, "status").await.says(0, &["2 of 2"]);
    muster(&hub, "apply -f examples/hello --to cluster1").await.ok();
    assert!(
        one.get(CONFIG_MAP, "hello/hello").await.is_object()
            && two.get(CONFIG_MAP, "hello/hello").await.is_null()
    );
    assert_eq!(open_to_others(&folder.0), [] as [PathBuf; 0]);
    folder.dev("up").await.says(1, &["already", "dev down"]);

    let pids = async || {
        let status = folder.dev("status -o json").await.ok().json();
        assert_eq!(
            (&status["clusters"][1]["name"], &status["hub"]["kubeconfig"]),
            (&json!("cluster2"), &json!(hub.kubeconfig))
        );
        [&status["hub"]["pid"], &status["clusters"][0]["agentPid"], &status["clusters"][1]["agentPid"]]
            .map(Value::is_u64)
    };
    assert_eq!(pids().await, [true; 3]);
    assert!(folder.dev("status -o json").await.json()["clusters"][1]["installerPid"].is_u64());
    muster(&two, "operator list").await.says(0, &["no operators"]);
    folder.dev("stop hub").await.ok();
    folder.dev("stop cluster1").await.ok();
    folder.dev("stop cluster9").await.says(2, &["cluster1"]);
    assert_eq!(pids().await, [false, false, true]);
    one.delete(CONFIG_MAP, "hello/hello").await;
    folder.dev("start hub").await.ok();
    folder.dev("start cluster1").await.ok();
    let restored = one.until(CONFIG_MAP, "hello/hello", Value::is_object).await;

    folder.dev("down").await.ok();
    assert_eq!((folder.running(), pids().await), (vec![], [false; 3]));
    let port = hub.access.endpoint.server.rsplit(':').next().unwrap();
    let squatter = std::net::TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    folder.dev("up").await.says(1, &[port]);
    assert_eq!(folder.running(), [""; 0]);
    drop(squatter);
    folder.dev("up").await.ok();
    assert_eq!(one.get(CONFIG_MAP, "hello/hello").await, restored);
    muster(&hub, "status").await.says(0, &["2 of 2"]);

    folder.dev("down --purge").await.ok();
    assert!(!folder.0.exists());
}

#[tokio::test]
async fn an_interrupted_start_leaves_no_process() {
    for signal in [Signal::INT, Signal::KILL] {
        let folder = Folder::new();
        let mut up = folder.command("up --clusters 0").spawn().unwrap();
        eventually("an API server", async || {
            Some(folder.running()).filter(|names| names.len() >= 2).ok_or(())
        })
        .await;
        kill_process(Pid::from_child(&up), signal).unwrap();
        assert!(!up.wait().unwrap().success());
        eventually("all to end", async || {
            Some(folder.running()).filter(|names| !names.is_empty()).map_or(Ok(()), Err)
        })
        .await;
    }
}
