//! `muster dev status`: what is running, read from the folder alone.

use std::path::{Path, PathBuf};

use muster_lab::{Plane, Snapshot, node};
use serde::Serialize;

use super::{HUB, METRICS_PORT, process_of};
use crate::global::Global;
use crate::output::table;
use crate::problem::Problem;

#[derive(Serialize)]
pub struct Fleet {
    hub: Option<Hub>,
    clusters: Vec<Cluster>,
    /// Its address, with the token. Null while it is stopped.
    console: Option<String>,
    /// Null in a fleet without nodes.
    registry: Option<Registry>,
}

#[derive(Serialize)]
struct Registry {
    /// Where this machine reaches it.
    address: String,
    /// How image references spell it on the clusters.
    name: &'static str,
    pid: Option<u32>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    pid: Option<u32>,
}

#[derive(Serialize)]
struct Hub {
    pid: Option<u32>,
    /// The URL to scrape.
    metrics: Option<String>,
    #[serde(flatten)]
    member: Member,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cluster {
    name: String,
    agent_pid: Option<u32>,
    /// Null while no installer runs.
    installer_pid: Option<u32>,
    /// Null in a fleet without nodes.
    node: Option<Node>,
    #[serde(flatten)]
    member: Member,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    kubeconfig: PathBuf,
    server: String,
    api_server_pid: Option<u32>,
    /// Where muster's process serves `/healthz` and `/readyz`.
    health: Option<String>,
    log: PathBuf,
}

impl Fleet {
    pub fn read(snapshot: &Snapshot) -> Result<Self, Problem> {
        let registry = snapshot.registry(node::REGISTRY_NAME).map(|(address, process)| Registry {
            address,
            name: node::REGISTRY,
            pid: process.map(|process| process.pid()),
        });
        let mut fleet =
            Self { hub: None, clusters: Vec::new(), console: super::console::address(snapshot), registry };
        for Plane { name, server, kubeconfig, .. } in snapshot.planes()? {
            let process = process_of(&name);
            let pid = snapshot.process(&process).map(|process| process.pid());
            let member = Member {
                kubeconfig,
                server,
                api_server_pid: snapshot.api_server(&name).map(|process| process.pid()),
                health: snapshot.port(&process).map(|port| format!("http://127.0.0.1:{port}")),
                log: snapshot.log(&process),
            };
            if name == HUB {
                let metrics =
                    snapshot.port(METRICS_PORT).map(|port| format!("https://127.0.0.1:{port}/metrics"));
                fleet.hub = Some(Hub { pid, metrics, member });
            } else {
                let node = snapshot.has_node(&name).then(|| Node {
                    name: node::name_of(&name),
                    pid: snapshot.node(&name).map(|process| process.pid()),
                });
                let installer_pid =
                    snapshot.process(&super::installer::process_of(&name)).map(|process| process.pid());
                fleet.clusters.push(Cluster { name, agent_pid: pid, installer_pid, node, member });
            }
        }
        fleet.clusters.sort_by_key(|cluster| (cluster.name.len(), cluster.name.clone()));
        Ok(fleet)
    }

    pub fn table(&self) -> String {
        let state = |pid: Option<u32>| pid.map_or("stopped".into(), |pid| format!("running, pid {pid}"));
        let hub = self.hub.iter().map(|hub| (HUB, hub.pid, &hub.member));
        let members = hub
            .chain(self.clusters.iter().map(|cluster| (&*cluster.name, cluster.agent_pid, &cluster.member)));
        let rows = members.map(|(name, pid, member)| {
            let server = member.api_server_pid.map_or("stopped".into(), |_| member.server.clone());
            [name.into(), server, state(pid), member.kubeconfig.display().to_string()]
        });
        let mut text = table(&["NAME", "API SERVER", "MUSTER", "KUBECONFIG"], rows);
        if let Some(Registry { address, name, pid }) = &self.registry {
            text.push('\n');
            for node in self.clusters.iter().filter_map(|cluster| cluster.node.as_ref()) {
                text += &format!("Node {}: {}\n", node.name, state(node.pid));
            }
            text += &match pid {
                Some(_) => format!("Registry: push to {address}/IMAGE, and run it as {name}/IMAGE\n"),
                None => "Registry: stopped\n".into(),
            };
        }
        text + &format!("\nConsole: {}\n", self.console.as_deref().unwrap_or("stopped"))
    }
}

pub fn show(dir: &Path, global: &Global) -> Result<(), Problem> {
    let fleet = Fleet::read(&Snapshot::read(dir)?)?;
    global.print(&fleet, || fleet.table())
}
