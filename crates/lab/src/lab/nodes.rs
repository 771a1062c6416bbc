//! Brings a plane's node up: its network before the API server, and the rest after the controllers.

use std::net::Ipv4Addr;
use std::process::Command;

use reqwest::Client;
use serde_json::Value;

use super::Lab;
use crate::node::network::Network;
use crate::node::{self, Helper, Requirements, cgroups, configuration};
use crate::plane::{api_server_name, commands, scheduler_name};
use crate::programs::Program;
use crate::{Error, Plane, PlaneSpec, Result, http};

impl Lab {
    /// Lets this lab start planes that are [`PlaneSpec::with_node`], after fetching their programs.
    pub async fn allow_nodes(&self, requirements: &Requirements, helper: Helper) -> Result<()> {
        let programs = requirements.programs().await?;
        let _ = self.nodes.set(Nodes { helper, programs });
        Ok(())
    }

    fn nodes(&self) -> Result<&Nodes> {
        self.nodes.get().ok_or(Error::NodesNotAllowed)
    }

    pub(super) async fn run_network(&self, plane: &Plane) -> Result<()> {
        let (name, api_server) = (node::network_name(&plane.name), api_server_name(&plane.name));
        let port = self.reserve(&api_server)?;
        configuration::issue_credentials(&node::dir_of(&self.dir, &plane.name))?;
        if self.snapshot().process(&name).is_none() {
            self.check_port(&api_server, port)?;
            self.launch(&name, self.nodes()?.helper.command("network", &plane.name))?;
        }
        let listens = || async {
            let connection = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
            connection.map(drop).map_err(|cause| format!("port {port}: {cause}"))
        };
        self.wait_until(&name, listens).await
    }

    /// Starts one of a plane's programs, in its node's network if it has one.
    pub(super) fn launch_for(&self, spec: &PlaneSpec, name: &str, mut command: Command) -> Result<()> {
        if !spec.node {
            return self.launch(name, command).map(drop);
        }
        Network::of(&self.snapshot(), &spec.name)?.host(&mut command);
        // On the machine's side its port belongs to the relay.
        self.launch_unchecked(name, command).map(drop)
    }

    pub(super) async fn run_node(&self, plane: &Plane, spec: &PlaneSpec, client: &Client) -> Result<()> {
        let scheduler = scheduler_name(&plane.name);
        if self.snapshot().process(&scheduler).is_none() {
            self.launch_for(spec, &scheduler, commands::scheduler(&Program::Scheduler.find().await?, plane))?;
        }
        let name = node::keeper_name(&plane.name);
        if self.snapshot().process(&name).is_some() {
            return Ok(());
        }
        let url = format!("{}/api/v1/nodes/{}", plane.server, node::name_of(&plane.name));
        let read = || async {
            serde_json::from_str::<Value>(&http::get(client, &url).await?).map_err(|error| error.to_string())
        };
        let earlier = read().await.unwrap_or_default();

        let Nodes { helper, programs } = self.nodes()?;
        self.remove_cgroups(&plane.name).await?;
        let chosen = cgroups::choose()?;
        let paths: Vec<_> = chosen.iter().map(|cgroup| cgroup.path.clone()).collect();
        self.folder.lock().update(|state| state.cgroups.extend([(plane.name.clone(), paths.clone())]))?;
        paths.iter().try_for_each(|path| cgroups::create(path))?;
        configuration::write(&node::dir_of(&self.dir, &plane.name), plane, programs.clone(), chosen)?;
        self.launch(&name, helper.command("keeper", &plane.name))?;

        self.wait_until(&name, || async { takes_pods(&read().await?, &earlier) }).await?;
        let network = Network::of(&self.snapshot(), &plane.name)?;
        let routed = || async {
            network.dial(node::API_SERVICE).map_err(|cause| format!("Services do not answer: {cause}"))
        };
        self.wait_until(&name, routed).await?;
        // Every pod mounts this, and waits out a back-off if it is missing.
        let authority = format!("{}/api/v1/namespaces/default/configmaps/kube-root-ca.crt", plane.server);
        self.wait_until(&scheduler, || http::get(client, &authority)).await.map(drop)
    }

    /// The node's processes must have been stopped.
    pub(super) async fn remove_cgroups(&self, plane: &str) -> Result<()> {
        let Some(paths) = self.snapshot().state.cgroups.remove(plane) else { return Ok(()) };
        cgroups::remove(&paths).await?;
        self.folder.lock().update(|state| drop(state.cgroups.remove(plane)))
    }
}

#[derive(Debug)]
pub(super) struct Nodes {
    helper: Helper,
    programs: std::collections::BTreeMap<String, std::path::PathBuf>,
}

/// What the last run left in the Node object, `earlier`, proves nothing about this one.
fn takes_pods(node: &Value, earlier: &Value) -> Result<(), String> {
    let ready = |node: &Value| {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == "Ready").cloned().unwrap_or_default()
    };
    let (now, before) = (ready(node), ready(earlier));
    let mut taints =
        node["spec"]["taints"].as_array().into_iter().flatten().filter_map(|t| t["key"].as_str());
    if now["lastHeartbeatTime"] == before["lastHeartbeatTime"] {
        Err("the kubelet has not reported".into())
    } else if now["status"] != "True" {
        Err(format!("the kubelet says: {}", now["message"].as_str().unwrap_or_default()))
    } else if let Some(taint) =
        taints.find(|key| key.ends_with("/not-ready") || key.ends_with("/unreachable"))
    {
        Err(format!("the node still has the taint {taint}"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_ready_only_on_a_report_from_this_run() {
        let node = |time: &str, status: &str, taint: &str| {
            let ready = json!({"type": "Ready", "status": status, "lastHeartbeatTime": time});
            json!({"spec": {"taints": [{"key": taint}]}, "status": {"conditions": [ready]}})
        };
        for (now, earlier, expected) in [
            (node("1", "True", "the-users-own"), Value::Null, true),
            (node("2", "True", ""), node("1", "True", ""), true),
            (node("1", "True", ""), node("1", "True", ""), false),
            (node("1", "False", ""), Value::Null, false),
            (node("1", "True", "node.kubernetes.io/not-ready"), Value::Null, false),
            (json!({}), Value::Null, false),
        ] {
            assert_eq!(takes_pods(&now, &earlier).is_ok(), expected, "{now}");
        }
    }
}
