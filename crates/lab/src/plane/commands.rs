//! The command lines of a plane's programs, adapted to their versions.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{AUDIT_LOG, Plane, PlaneSpec};
use crate::files::path_flags;
use crate::programs::Program;
use crate::{Error, Result, etcd, node};

/// By their short names, which every version from 1.18 on accepts.
const CONTROLLERS: &str = "csrsigning,csrcleaner,garbagecollector,namespace,clusterrole-aggregation,\
    serviceaccount,serviceaccount-token,root-ca-cert-publisher,tokencleaner,\
    deployment,replicaset,statefulset,daemonset,job,cronjob,pvc-protection,pv-protection";

/// A Kubernetes program of a known version. The two of a plane may differ, as each is found by itself.
#[derive(Clone, Debug)]
pub struct Versioned {
    path: PathBuf,
    minor: u32,
}

impl Versioned {
    pub async fn find(program: Program) -> Result<Self> {
        let path = program.find().await?;
        let output = tokio::process::Command::new(&path)
            .arg("--version")
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let broken = |cause| Error::BrokenProgram { path: path.clone(), cause };
        let output = output.map_err(|cause| broken(cause.to_string()))?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        match minor_version(&printed) {
            Some(minor) if minor >= 18 => Ok(Self { path, minor }),
            Some(minor) => {
                Err(broken(format!("it is Kubernetes 1.{minor}, and 1.18 is the oldest that works")))
            }
            None => {
                let first = printed.lines().next().unwrap_or_default();
                Err(broken(format!("asked for its version, it printed {first:?} ({})", output.status)))
            }
        }
    }
}

fn minor_version(printed: &str) -> Option<u32> {
    printed.split_once("Kubernetes v1.")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub fn api_server(
    program: &Versioned,
    plane: &Plane,
    spec: &PlaneSpec,
    port: u16,
    etcd_dir: &Path,
    etcd_port: u16,
) -> Command {
    let mut command = Command::new(&program.path);
    command.current_dir(&plane.dir).args([
        format!("--secure-port={port}"),
        format!("--etcd-servers={}", etcd::url(etcd_port)),
        format!("--etcd-prefix=/{}", plane.name),
        format!("--service-cluster-ip-range={}", node::SERVICE_RANGE),
    ]);
    if spec.node {
        // It runs in the node's network, so "every address" is only the node's and its pods'.
        command.args(["--bind-address=0.0.0.0", "--kubelet-preferred-address-types=InternalIP"]);
        command.arg(format!("--advertise-address={}", node::ADDRESS)).args(path_flags(
            &plane.dir,
            &[
                ("kubelet-certificate-authority", "node/ca.crt"),
                ("kubelet-client-certificate", "node/apiserver.crt"),
                ("kubelet-client-key", "node/apiserver.key"),
            ],
        ));
    } else {
        command.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"]);
        // Endpoints may not hold a loopback address.
        command.arg("--endpoint-reconciler-type=none");
    }
    command.args([
        "--authorization-mode=RBAC",
        "--enable-bootstrap-token-auth",
        "--allow-privileged",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--api-audiences=https://kubernetes.default.svc",
        "--requestheader-allowed-names=front-proxy-client",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
    ]);
    let etcd_files =
        [("etcd-cafile", "ca.crt"), ("etcd-certfile", "client.crt"), ("etcd-keyfile", "client.key")];
    command.args(path_flags(etcd_dir, &etcd_files)).args(path_flags(
        &plane.dir,
        &[
            ("tls-cert-file", "apiserver.crt"),
            ("tls-private-key-file", "apiserver.key"),
            ("client-ca-file", "ca.crt"),
            ("requestheader-client-ca-file", "front-proxy-ca.crt"),
            ("proxy-client-cert-file", "front-proxy.crt"),
            ("proxy-client-key-file", "front-proxy.key"),
            ("service-account-key-file", "service-account.pub"),
            ("service-account-signing-key-file", "service-account.key"),
        ],
    ));
    if spec.audited {
        let files = [("audit-policy-file", "audit-policy.yaml"), ("audit-log-path", AUDIT_LOG)];
        // The size, in megabytes, puts rotation out of reach: it would lose a reader its place.
        command
            .args(path_flags(&plane.dir, &files))
            .args(["--audit-log-mode=blocking", "--audit-log-maxsize=1000000"]);
    }
    if program.minor < 20 {
        command.arg("--insecure-port=0");
    }
    if program.minor >= 23 {
        // Without this, one open watch holds up shutdown for a minute.
        command.arg("--shutdown-send-retry-after");
    }
    command.args(&spec.api_server_args);
    command
}

pub fn controller_manager(program: &Versioned, plane: &Plane, spec: &PlaneSpec) -> Command {
    let mut command = Command::new(&program.path);
    command.current_dir(&plane.dir);
    if spec.node {
        command.args(["--controllers=*,tokencleaner", "--node-monitor-period=1s"]);
        // The default would be created on the machine.
        command.args(path_flags(&plane.dir, &[("flex-volume-plugin-dir", "flex-volume")]));
    } else {
        command.arg(format!("--controllers={CONTROLLERS}"));
    }
    command.args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000"]);
    command.args(path_flags(
        &plane.dir,
        &[
            ("kubeconfig", "controller-manager.kubeconfig"),
            ("root-ca-file", "ca.crt"),
            ("cluster-signing-cert-file", "ca.crt"),
            ("cluster-signing-key-file", "ca.key"),
            ("service-account-private-key-file", "service-account.key"),
        ],
    ));
    if program.minor < 22 {
        command.arg("--port=0");
    }
    command.args(spec.controller_manager_args.iter().map(|arg| {
        match arg.strip_prefix("--cluster-signing-duration") {
            Some(value) if program.minor < 19 => format!("--experimental-cluster-signing-duration{value}"),
            _ => arg.clone(),
        }
    }));
    command
}

pub fn scheduler(program: &Path, plane: &Plane) -> Command {
    let mut command = Command::new(program);
    command.current_dir(&plane.dir).args(["--secure-port=0", "--leader-elect=false"]);
    command.args(path_flags(&plane.dir, &[("kubeconfig", "controller-manager.kubeconfig")]));
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_any_distribution() {
        assert_eq!(minor_version("Kubernetes v1.34.3\n"), Some(34));
        assert_eq!(minor_version("Kubernetes v1.18.8-dirty"), Some(18));
        assert_eq!(minor_version("Segmentation fault"), None);
    }

    #[test]
    fn old_versions_get_their_plain_http_ports_closed_and_their_own_flag_names() {
        let spec = PlaneSpec::new("hub").controller_manager_arg("--cluster-signing-duration=10m");
        let (server, ca_pem, kubeconfig, dir) = Default::default();
        let plane = Plane { name: "hub".into(), server, ca_pem, kubeconfig, dir };
        for (minor, old) in [(18, true), (34, false)] {
            let program = Versioned { path: "program".into(), minor };
            let commands = [
                api_server(&program, &plane, &spec, 1, Path::new(""), 2),
                controller_manager(&program, &plane, &spec),
            ];
            for flag in ["--insecure-port=0", "--port=0", "--experimental-cluster-signing-duration=10m"] {
                assert_eq!(commands.iter().flat_map(Command::get_args).any(|arg| arg == flag), old, "{flag}");
            }
        }
    }
}
