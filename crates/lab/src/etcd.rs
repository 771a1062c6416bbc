//! The one etcd behind all the planes of a folder.
//!
//! Both of its ports demand a certificate from its own authority, since any local user can reach loopback and
//! etcd holds every Secret.

use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::files::{create_private_dir, path_flags};
use crate::pki::Authority;

/// The names of the process and its client port, and of its peer port.
pub const SERVER: &str = "etcd.server";
pub const PEER: &str = "etcd.peer";

pub fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

pub fn prepare(dir: &Path) -> Result<()> {
    // Written last, so it stands for the whole set.
    if dir.join("ca.crt").exists() {
        return Ok(());
    }
    create_private_dir(dir)?;
    let authority = Authority::new(dir, "muster etcd")?;
    authority.issue_server("server", &["127.0.0.1", "localhost"])?;
    authority.issue_client("client", "kube-apiserver", None)?;
    authority.save("ca")
}

pub fn command(program: &Path, dir: &Path, port: u16, peer_port: u16, fsync: bool) -> Command {
    let (client, peer) = (url(port), url(peer_port));
    let mut command = Command::new(program);
    command.current_dir(dir).args([
        "--name=lab".to_owned(),
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=lab={peer}"),
    ]);
    command.args(["--client-cert-auth", "--peer-client-cert-auth"]);
    // A lone member still sits out an election timeout before it serves.
    command.args(["--heartbeat-interval=50", "--election-timeout=250"]);
    command.args(path_flags(
        dir,
        &[
            ("data-dir", "data"),
            ("trusted-ca-file", "ca.crt"),
            ("cert-file", "server.crt"),
            ("key-file", "server.key"),
            ("peer-trusted-ca-file", "ca.crt"),
            ("peer-cert-file", "server.crt"),
            ("peer-key-file", "server.key"),
        ],
    ));
    if !fsync {
        command.arg("--unsafe-no-fsync");
    }
    // etcd takes settings from these, and refuses to start if one repeats a flag.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ETCD_") && name != "ETCD_UNSUPPORTED_ARCH" {
            command.env_remove(name);
        }
    }
    command
}
