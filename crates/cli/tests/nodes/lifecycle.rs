//! A fleet with nodes comes and goes without a trace. This has a fleet of its own, since it stops it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_lab::Snapshot;
use serde_json::Value;

use crate::fleet::*;
use crate::support::*;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// What a node would change if it were not contained.
fn machine() -> String {
    let script = "set -e; PATH=$PATH:/usr/sbin:/sbin; ip -brief link; ip route; iptables -S; iptables -t nat -S
        cat /proc/self/mounts; cd /proc/sys; cat kernel/hostname kernel/panic kernel/panic_on_oops \
        kernel/keys/root_max* vm/overcommit_memory vm/panic_on_oom net/ipv4/ip_forward net/ipv4/conf/all/route_localnet";
    let output = Command::new("/bin/sh").args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// What the running fleet holds, by which it can be looked for afterwards.
#[derive(Debug)]
struct Traces {
    cgroups: Vec<PathBuf>,
    /// Kept open, since the kernel would give their numbers to new ones.
    namespaces: Vec<(PathBuf, fs::File)>,
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    // A zombie has no command line.
    all.filter(|process| fs::read(process.join("cmdline")).is_ok_and(|line| !line.is_empty()))
}

impl Traces {
    fn of(dir: &Path) -> Self {
        let state: Value = serde_json::from_slice(&fs::read(dir.join("muster-dev.json")).unwrap()).unwrap();
        let recorded =
            state["cgroups"].as_object().unwrap().values().flat_map(|paths| paths.as_array().unwrap());
        let cgroups: Vec<_> = recorded.map(|path| PathBuf::from(text(path))).collect();
        let own: BTreeSet<_> =
            ["net", "mnt", "pid"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap()).into();
        let members =
            cgroups.iter().flat_map(|cgroup| fs::read_to_string(cgroup.join("daemons/cgroup.procs")));
        let members: BTreeSet<_> =
            members.flat_map(|list| list.lines().map(str::to_owned).collect::<Vec<_>>()).collect();
        let links =
            members.iter().flat_map(|pid| ["net", "mnt", "pid"].map(|kind| format!("/proc/{pid}/ns/{kind}")));
        let opened = links.filter_map(|link| Some((fs::read_link(&link).ok()?, fs::File::open(&link).ok()?)));
        Self { cgroups, namespaces: opened.filter(|(name, _)| !own.contains(name)).collect() }
    }

    /// Namespaces, and the mounts in them, last only as long as a process or a mount refers to them.
    #[track_caller]
    fn assert_gone(self, dir: &Path) {
        assert!(!self.cgroups.is_empty() && !self.namespaces.is_empty(), "{self:?}");
        assert!(self.cgroups.iter().all(|cgroup| !cgroup.exists()), "{self:?}");
        assert_eq!(Snapshot::read(dir).unwrap().running(), []);
        for process in processes() {
            for kind in ["net", "mnt", "pid"] {
                let namespace = fs::read_link(process.join("ns").join(kind)).unwrap_or_default();
                assert!(self.namespaces.iter().all(|(name, _)| *name != namespace), "{process:?} is left");
            }
        }
    }
}

#[tokio::test]
async fn nodes_run_side_by_side_come_back_after_a_kill_and_leave_nothing() {
    let (before, folder) = (machine(), Folder::new());
    let dir = &folder.dir;
    dev(dir, "up --nodes").await.says(0, &["Registry: push to 127.0.0.1:", "as 127.0.0.1:5000/IMAGE"]);
    let scenes = [Scene::within(dir, "cluster1", "twin").await, Scene::within(dir, "cluster2", "twin").await];
    let image = scenes[0].push("twin:1", &shell_image()).await;
    for scene in &scenes {
        let script = format!(
            "echo >>/state/runs; echo {} run $(busybox wc -l </state/runs); busybox sleep 1000",
            scene.cluster_name
        );
        let mut app = deployment("app", &image, &script);
        let pod = &mut app["spec"]["template"]["spec"];
        pod["volumes"] = serde_json::json!([{"name": "state", "emptyDir": {}}]);
        pod["containers"][0]["volumeMounts"] = serde_json::json!([{"name": "state", "mountPath": "/state"}]);
        pod["containers"][0]["imagePullPolicy"] = "Always".into();
        scene.deliver([app]).await;
    }
    for scene in &scenes {
        scene.until_logged("app", &format!("{} run 1", scene.cluster_name)).await;
    }
    assert_eq!(machine(), before);

    dev(dir, "stop cluster1").await.ok();
    let stopped = dev(dir, "status -o json").await.json()["clusters"][0].take();
    assert!(stopped["agentPid"].is_null() && stopped["node"]["pid"].is_u64(), "{stopped}");
    dev(dir, "start cluster1").await.ok();

    let traces = Traces::of(dir);
    dev(dir, "down").await.ok();
    traces.assert_gone(dir);

    // The folder remembers that it has nodes. This start is killed once one of them is running.
    let mut up =
        Command::new(MUSTER).args(["dev", "up", "--dir"]).arg(dir).stderr(Stdio::null()).spawn().unwrap();
    let traces =
        eventually("a node", async || Some(Traces::of(dir)).filter(|t| !t.namespaces.is_empty()).ok_or(()))
            .await;
    up.kill().unwrap();
    up.wait().unwrap();
    dev(dir, "down").await.ok();
    traces.assert_gone(dir);

    dev(dir, "up").await.ok();
    for cluster in ["cluster1", "cluster2"] {
        let scene = Scene::within(dir, cluster, "twin").await;
        // The killed start may have got as far as running it too.
        let runs = async || {
            let pods = scene.pods("app").await;
            let status = &pods[0]["status"]["containerStatuses"][0];
            if status["ready"] == true && status["restartCount"] != 0 {
                Ok(())
            } else {
                Err(status.to_string())
            }
        };
        eventually("the pod to run again", runs).await;
        scene.until_logged("app", &format!("{cluster} run ")).await;
    }
    let traces = Traces::of(dir);
    dev(dir, "down").await.ok();
    traces.assert_gone(dir);
    dev(dir, "down --purge").await.ok();
    assert_eq!((fs::read_dir(dir).unwrap().count(), machine()), (0, before));
}

#[tokio::test]
async fn a_daemon_that_fails_is_named_and_nothing_stays() {
    let (folder, programs) = (Folder::new(), tempfile::tempdir().unwrap());
    let broken = programs.path().join("kubelet");
    fs::write(&broken, "#!/bin/sh\necho out of order; exit 1\n").unwrap();
    fs::set_permissions(&broken, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", programs.path().display(), std::env::var("PATH").unwrap());
    let up = muster_with("dev up --nodes --clusters 1", "", |command| {
        command.arg("--dir").arg(&folder.dir).env("PATH", path)
    });
    up.await.says(1, &["kubelet exited", "out of order", "cluster1.kubelet.log"]);

    assert_eq!(Snapshot::read(&folder.dir).unwrap().running(), []);
    let plan = fs::read(folder.dir.join("planes/cluster1/node/plan.json")).unwrap();
    let cgroups = serde_json::from_slice::<Value>(&plan).unwrap()["cgroups"].take();
    assert!(cgroups[0].is_object());
    assert!(cgroups.as_array().unwrap().iter().all(|cgroup| !Path::new(text(&cgroup["path"])).exists()));
}

#[tokio::test]
async fn what_the_machine_lacks_is_said_before_anything_starts() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("fleet");
    let bare = muster_with("dev up --nodes", "", |command| {
        command.arg("--dir").arg(&dir).env("PATH", parent.path())
    });
    bare.await.says(1, &["apt-get install --no-install-recommends", "containerd", "docker-registry"]);

    // The build folder may be closed to other users.
    let copy = parent.path().join("muster");
    assert!(Command::new("cp").arg(MUSTER).arg(&copy).status().unwrap().success());
    fs::set_permissions(&parent, fs::Permissions::from_mode(0o755)).unwrap();
    let output =
        Command::new(copy).args(["dev", "up", "--nodes", "--dir"]).arg(&dir).uid(65534).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("nodes need root"), "{output:?}");
    assert!(!dir.exists());
}
