//! Two programs that want one port. The loser says so; who holds it has to be worked out.

use super::Area;
use crate::Cause::PortInUse;
use crate::Want;
use crate::clue::{Clue, Scene};
use crate::snapshot::{Fields, Object};
use crate::text::{around, some_of};
use crate::verdict::Verdict;

pub const AREA: Area = Area { wording: &[bind_fails, node_port], state: &[] };

fn bind_fails(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "address already in use",
        "eaddrinuse",
        "already in use",
        "address in use",
        "port is already allocated",
        "addrinuse",
        "is in use",
    ])?;
    clue.any(&["address", "addrinuse", "port "])?;
    clue.lacks(&["provided port", "container name"])?;
    let scene = &clue.scene;
    let address = re!(
        r#"(?i)(?:\d+\.\d+\.\d+\.\d+|\]|localhost|\*|[\s"=/]:{0,2}):(\d{2,5})\b|port\W{1,4}(\d{2,5})\b|', (\d{2,5})\)"#
    );
    let declared = || Some(scene.spec().items("ports").first()?.shown("containerPort"));
    let listening = re!(r"(?i)(?:listen|bind|serv|start)[^\n]{0,60}?(?:[\d\] ]:|port\W{1,3})(\d{2,5})\b");
    let port = address
        .find(&clue.text)
        .map(str::to_owned)
        .or_else(|| scene.nearby(listening))
        .or_else(declared)
        .unwrap_or_default();
    let (holder, sure, evidence) = holder(scene, &port).unwrap_or_default();
    let on_host = scene.pod().is_some_and(|pod| *pod.at("spec.hostNetwork") == true);
    let node = scene.pod().filter(|_| on_host).map_or("", |pod| pod.text("spec.nodeName"));
    let what = format!(
        "cannot listen on {}{}: {}",
        if port.is_empty() { "its port".into() } else { format!("port {port}") },
        around(" of node ", node, ""),
        if holder.is_empty() {
            "another program holds it".into()
        } else {
            format!("it is {}held by {holder}", if sure { "" } else { "probably " })
        },
    );
    let find = if sure || port.is_empty() {
        String::new()
    } else {
        format!(" `ss -ltnp 'sport = :{port}'` there shows the holder.")
    };
    let remedy = format!(
        "Move one of the two to another port, or switch that listener off. Pods with hostNetwork share their node's ports, declared or not, and the containers of a pod share its own.{find}"
    );
    let verdict = clue.verdict(PortInUse, what, remedy).fault(&port);
    Some(evidence.into_iter().fold(verdict, |verdict, (source, text)| verdict.because(source, text)))
}

type Holder = (String, bool, Vec<(String, String)>);

/// Who holds the port, whether that is sure, and the evidence.
fn holder(scene: &Scene, port: &str) -> Option<Holder> {
    let graph = scene.graph;
    if let Some(listener) = graph.snapshot.listeners.iter().find(|listener| listener.port == port) {
        let evidence = vec![("list of sockets".to_owned(), graph.clean(&listener.line))];
        return Some((graph.clean(&format!("{} (pid {})", listener.program, listener.pid)), true, evidence));
    }
    let pod = scene.pod()?;
    let declares = |container: &serde_json::Value| {
        container.items("ports").iter().any(|it| it.shown("containerPort") == port)
    };
    let siblings: Vec<_> = pod
        .items("spec.containers")
        .iter()
        .filter(|container| container["name"] != scene.container)
        .collect();
    if let Some(sibling) = siblings.iter().find(|container| declares(container)) {
        return Some((format!("container {} of the same pod", sibling.text("name")), true, Vec::new()));
    }
    if *pod.at("spec.hostNetwork") != true && !pod.partial || pod.partial && !siblings.is_empty() {
        let names = some_of(siblings.iter().map(|container| container.text("name")), 3);
        return (!names.is_empty())
            .then(|| (format!("container {names} of the same pod"), false, Vec::new()));
    }
    graph.want(Want::all("Pod", ""));
    let node = pod.text("spec.nodeName");
    // `describe` does not show hostNetwork, but such a pod has its node's address.
    let shares =
        |other: &&Object| *other.at("spec.hostNetwork") == true || host_ports(other).any(|held| held == port);
    let neighbours: Vec<_> = graph.on_node(node).filter(|other| other.id != pod.id).filter(shares).collect();
    let mentions = |other: &&Object| {
        graph
            .logs(other, "")
            .iter()
            .flat_map(|log| &log.lines)
            .any(|(_, line)| line.contains(&format!(":{port}")) && !line.contains("in use"))
    };
    let declared = neighbours
        .iter()
        .copied()
        .find(|other| other.containers().any(declares) || host_ports(other).any(|held| held == port));
    if let Some(other) = declared.or_else(|| neighbours.iter().copied().find(mentions)) {
        return Some((
            other.id.to_string(),
            declared.is_some(),
            vec![(other.id.to_string(), format!("uses port {port} on node {node}"))],
        ));
    }
    let mut running: Vec<_> =
        neighbours.into_iter().filter(|other| other.holds("Ready") != Some(false)).collect();
    running.sort_by_key(|other| other.id.namespace != pod.id.namespace);
    let names = some_of(running.iter().map(|other| other.id.to_string()), 3);
    (!names.is_empty()).then(|| {
        (
            format!("{}{names}, also on the host's network", if running.len() > 1 { "one of " } else { "" }),
            false,
            Vec::new(),
        )
    })
}

fn host_ports(pod: &Object) -> impl Iterator<Item = String> {
    let on_host = *pod.pod_spec().at("hostNetwork") == true;
    let ports = pod.containers().flat_map(|container| container.items("ports"));
    ports
        .map(move |port| {
            port.shown(if on_host && port.has("containerPort") { "containerPort" } else { "hostPort" })
        })
        .filter(|port| !matches!(port.as_str(), "" | "0"))
}

/// The scheduler found no node on which the pod's declared host ports are free.
pub fn host_port_taken(scene: &Scene) -> Verdict {
    let wanted: Vec<_> = scene.pod().into_iter().flat_map(host_ports).collect();
    let pods = scene.graph.list("Pod", "").filter(|_| !wanted.is_empty());
    let placed = pods.filter(|other| {
        !other.text("spec.nodeName").is_empty()
            && !matches!(other.text("status.phase"), "Succeeded" | "Failed")
    });
    let clashes: Vec<_> = placed
        .filter_map(|other| Some((host_ports(other).find(|port| wanted.contains(port))?, other)))
        .take(20)
        .collect();
    let ports = if clashes.is_empty() {
        some_of(&wanted, 4)
    } else {
        some_of(clashes.iter().map(|(port, _)| port), 4)
    };
    let ports = Some(ports)
        .filter(|ports| !ports.is_empty())
        .or_else(|| scene.nearby(re!(r"(?i)host ?ports?:\s+([1-9]\d+)")))
        .unwrap_or_default();
    let holders = some_of(clashes.iter().map(|(_, other)| other.id.to_string()), 2);
    let what = format!(
        "cannot be scheduled: its host port{} is taken on every node that it could use{}",
        around(" ", &ports, ""),
        around(", by ", &holders, "")
    );
    let remedy = "Change or drop the hostPort of one of them, or add a node. A rolling update of a pod with a host port needs maxSurge: 0.";
    Verdict::new(PortInUse, what, remedy).fault(ports)
}

fn node_port(clue: &Clue) -> Option<Verdict> {
    clue.any(&["provided port is already allocated"])?;
    let port = clue.find(re!(r"Invalid value: (\d+)"));
    let remedy = "Choose another nodePort, or leave it out to be given a free one. `kubectl get svc -A` shows who has it.";
    Some(
        clue.verdict(PortInUse, format!("cannot have node port {port}: another Service has it"), remedy)
            .fault(port),
    )
}
