//! The files that a node's daemons read, and their command lines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::cgroups::{Cgroup, PODS};
use super::{ADDRESS, PAUSE_IMAGE, PLAN, POD_RANGE, Plan, REGISTRY};
use crate::files::{create_private_dir, read_text, write_private};
use crate::pki::Authority;
use crate::{Error, Plane, Result};

/// The node's folder and its programs, as its own processes see them.
pub const HOME: &str = "/run/node";
pub const BIN: &str = "/run/bin";

const OVERLAYFS_MAGIC: u64 = 0x794c_7630;

/// The API server and the kubelet know each other by an authority of their own.
pub fn issue_credentials(dir: &Path) -> Result<()> {
    // Written last, so it stands for the whole set.
    if dir.join("ca.crt").exists() {
        return Ok(());
    }
    create_private_dir(dir)?;
    let authority = Authority::new(dir, "muster node")?;
    authority.issue_server("kubelet", &[&ADDRESS.to_string()])?;
    authority.issue_client("apiserver", "kube-apiserver", Some("system:masters"))?;
    authority.save("ca")
}

pub fn write(
    dir: &Path,
    plane: &Plane,
    programs: BTreeMap<String, PathBuf>,
    cgroups: Vec<Cgroup>,
) -> Result<()> {
    let plan = serde_json::to_string(&Plan { programs, cgroups });
    let plan = plan.map_err(|cause| Error::file("write", &dir.join(PLAN))(cause.into()))?;
    // Overlays do not stack, so in a container's own file system layers have to be copied.
    let on_overlay = rustix::fs::statfs(dir).is_ok_and(|found| found.f_type as u64 == OVERLAYFS_MAGIC);
    create_private_dir(&dir.join("cni"))?;
    for (name, content) in [
        (PLAN, plan),
        ("kubeconfig", read_text(&plane.dir.join("controller-manager.kubeconfig"))?),
        ("kubelet.json", kubelet().to_string()),
        ("containerd.toml", containerd(if on_overlay { "native" } else { "overlayfs" })),
        ("cni/node.conflist", pod_network().to_string()),
        // The machine's name servers are out of reach. This one refuses at once.
        ("resolv.conf", "nameserver 127.0.0.1\n".into()),
    ] {
        write_private(&dir.join(name), content)?;
    }
    Ok(())
}

/// Each program with its arguments, in the order in which they start.
pub fn daemons() -> [(&'static str, Vec<String>); 3] {
    let kubeconfig = format!("--kubeconfig={HOME}/kubeconfig");
    [
        ("containerd", vec![format!("--config={HOME}/containerd.toml")]),
        (
            "kubelet",
            vec![kubeconfig.clone(), format!("--config={HOME}/kubelet.json"), format!("--node-ip={ADDRESS}")],
        ),
        (
            "kube-proxy",
            vec![
                kubeconfig,
                "--proxy-mode=iptables".into(),
                format!("--cluster-cidr={POD_RANGE}"),
                // The size of the connection table is the machine's, not the namespace's.
                "--conntrack-max-per-core=0".into(),
                "--oom-score-adj=0".into(),
            ],
        ),
    ]
}

fn kubelet() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"x509": {"clientCAFile": format!("{HOME}/ca.crt")}},
        "tlsCertFile": format!("{HOME}/kubelet.crt"),
        "tlsPrivateKeyFile": format!("{HOME}/kubelet.key"),
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": format!("/{PODS}"),
        "failCgroupV1": false,
        "failSwapOn": false,
        // Lowering a score takes CAP_SYS_RESOURCE, which root may lack.
        "oomScoreAdj": 0,
        "resolvConf": format!("{HOME}/resolv.conf"),
        // The default would be created on the machine.
        "volumePluginDir": "/var/lib/flex-volume",
        // A fairly full disk is no reason to evict pods or delete images here.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        // The registry is local, and one image that hangs must not hold up the others.
        "registryPullQPS": 0,
        "serializeImagePulls": false,
    })
}

/// The `opt` plugin would create a folder on the machine, and AppArmor would load a profile into it.
fn containerd(snapshotter: &str) -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{REGISTRY}/{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{BIN}", conf_dir = "{HOME}/cni" }}
containerd = {{ snapshotter = "{snapshotter}" }}
"#
    )
}

/// Routed, not bridged, so Services work without the machine's bridge filtering. Leases end with the node.
fn pod_network() -> Value {
    let ipam = json!({
        "type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}], "dataDir": "/run/leases",
    });
    json!({"cniVersion": "1.0.0", "name": "node", "plugins": [
        {"type": "ptp", "ipam": ipam},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]})
}
