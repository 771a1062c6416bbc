//! The pod network, DNS, and connections that fail.

use super::Area;
use crate::Cause::*;
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::graph::{Backends, query};
use crate::snapshot::{Fields, Object};
use crate::text::{around, word};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area = Area { wording: &[sandbox, name_lookup, connection], state: &[empty_service] };

pub const UNREACHED: &[&str] = &[
    "connection refused",
    "i/o timeout",
    "no route to host",
    "network is unreachable",
    "connection timed out",
    "econnrefused",
    "etimedout",
    "ehostunreach",
    "host is unreachable",
    "client.timeout exceeded",
    "tls handshake timeout",
    "connect timed out",
    "download timed out",
    "proxyconnect",
    "failed to connect to",
    "could not connect to",
    "can't connect to",
];

fn sandbox(clue: &Clue) -> Option<Verdict> {
    let plugin = [
        "networkpluginnotready",
        "network plugin is not ready",
        "cni plugin not initialized",
        "cni config uninitialized",
        "no cni configuration file",
        "network is not ready",
        "setup network for sandbox",
        "set up pod network",
        "pod network sandbox",
        "to cni network",
        "networkplugin cni failed",
        "no ip addresses available",
        "failed to assign an ip address",
        "error adding container to network",
        "networkunavailable",
    ];
    clue.any(&plugin)
        .or_else(|| clue.any(&["pod sandbox"]).and_then(|()| clue.any(&["cni", "multus", "network"])))?;
    let name = clue.find(re!(r#"plugin type="([\w-]+)""#));
    let remedy = if clue.has(&["no ip addresses", "assign an ip", "allocate ip", "range is full"]) {
        "The node or its subnet has run out of pod addresses. Free leaked ones, or widen the range."
    } else {
        "Check that the network plugin is installed and that its pod runs on that node, and read that pod's log."
    };
    let young = clue
        .scene
        .object
        .is_some_and(|object| clue.scene.graph.is_recent(object.time("metadata.creationTimestamp"), 30));
    let cause = &clue.text[re!(r#"^.*for sandbox "?\w+"?: "#).find(&clue.text).map_or(0, str::len)..];
    let verdict = clue.verdict(
        PodNetworkFailure,
        format!("has no pod network: the network plugin{} does not set it up", around(" ", name, "")),
        remedy,
    );
    let verdict = verdict
        .quoting(&crate::text::clip(cause, 440))
        .fault("network")
        .naming(clue.named_pod())
        .when(young, Verdict::possible);
    Some(verdict.when(clue.has(&["x509", "unauthorized", "forbidden"]), |verdict| verdict.depth(Depth::Link)))
}

fn name_lookup(clue: &Clue) -> Option<Verdict> {
    let failed = [
        "no such host",
        "server misbehaving",
        "failure in name resolution",
        "name or service not known",
        "could not resolve host",
        "unknownhostexception",
        "enotfound",
        "eai_again",
        "bad address '",
        "could not translate host name",
        "host not found",
        "nxdomain",
        "no servers could be reached",
        "failed to lookup address",
        "name does not resolve",
        "can't resolve '",
        "unable to resolve host",
    ];
    clue.any(&failed).or_else(|| {
        let asked = re!(r"lookup \S+(?: on \S+:53: |: i/o timeout)|(?:read|write|dial) udp \S+:53: ");
        clue.any(&["lookup ", "udp "]).filter(|()| asked.is_match(&clue.text))
    })?;
    let named = re!(
        r#"(?i)lookup ([\w.-]*\w)(?: on|:)|(?:resolve host|UnknownHostException|ENOTFOUND|EAI_AGAIN|bad address|host name|upstream|can't resolve|can't find|resolve host address)[:= ]+["']?([\w.-]*\w)|host=["']([\w.-]+)|errors: \d+ ([\w.-]*\w)\.? [A-Z]+:"#
    );
    let (host, server) = (clue.find(named), clue.find(re!(r"(?: on |->)(\S+?:53)\b")));
    let unknown = clue.has(&["no such host", "nxdomain", "enotfound", "not known"]);
    let remedy = if unknown {
        "Check the name, and that the cluster's DNS knows it. A Service in another namespace is NAME.NAMESPACE.svc; an outside name needs a record that the cluster's upstream servers have."
    } else {
        "Check the cluster's DNS pods (CoreDNS), their upstream servers, and that no NetworkPolicy or firewall blocks port 53."
    };
    let what = format!(
        "cannot look up {} in DNS{}",
        if host.is_empty() { "a host" } else { host },
        around(" at ", server, "")
    );
    // A catalog's Service has no record because the catalog is not there.
    let of_catalog = unknown && clue.has(&["catalog", "resolver cache"]);
    let lead = (!host.is_empty() && !clue.has(&["timeout"])).then(|| Lead::Address(host.into()));
    Some(
        clue.verdict(DnsFailure, what, remedy)
            .fault(host)
            .lead(lead)
            .when(of_catalog, |verdict| verdict.depth(Depth::Effect)),
    )
}

/// The host and port that a failed connection was made to.
pub fn address<'c>(clue: &'c Clue) -> [&'c str; 2] {
    let dialled = re!(r"dial tcp[46]? \[?([\w.:-]+?)\]?:(\d+)");
    let written = re!(
        r#"(?i)(?:://|to |at |host[ =(]+|ECONNREFUSED |ETIMEDOUT |server |\(|/)["']?([a-z0-9][\w.-]*)["']?\)?(?::|,? port[ =]| \([\d.]+\), port )(\d{2,5})\b"#
    );
    let bare = || Some([re!(r"://([\w.-]+)|remote host \(([\d.]+)\)").find(&clue.text)?, ""]);
    dialled.groups(&clue.text).or_else(|| written.groups(&clue.text)).or_else(bare).unwrap_or_default()
}

/// The first address of a Service range belongs to the API server.
pub fn is_own_api_server([host, port]: [&str; 2]) -> bool {
    let first = re!(r"^(?:10\.\d+\.\d+|172\.\d+\.\d+|100\.\d+\.\d+)\.1$").is_match(host);
    host.starts_with("kubernetes.default") || first && port == "443"
}

fn connection(clue: &Clue) -> Option<Verdict> {
    clue.any(UNREACHED)?;
    let [host, port] = address(clue);
    let target = format!("{host}{}", around(":", port, ""));
    if is_own_api_server([host, port]) && !clue.has(&["refused"]) {
        let remedy = "Check the network plugin and kube-proxy on that node, then NetworkPolicies and firewalls between it and the control plane.";
        return Some(
            clue.verdict(
                PodNetworkFailure,
                format!("cannot reach the API server's Service at {target} from the pod network"),
                remedy,
            )
            .likely()
            .depth(Depth::Link),
        );
    }
    let what = format!("cannot connect to {}", if host.is_empty() { "a server" } else { &target });
    let verdict =
        clue.verdict(PeerUnreachable, what, "Find what should answer at that address, and why it does not.");
    Some(verdict.possible().fault(host).lead((!host.is_empty()).then(|| Lead::Address(host.into()))))
}

fn empty_service(scene: &Scene, service: &Object) -> Option<Verdict> {
    (service.is("Service") && scene.graph.backends(service) == Backends::None).then_some(())?;
    let selector = query(service.at("spec.selector"));
    let remedy = format!(
        "Start the workload that should be behind it, or correct the selector: `kubectl get pods{} -l {}` finds nothing.",
        scene.flag(),
        word(&selector)
    );
    let verdict = Verdict::new(
        ServiceWithoutEndpoints,
        format!("has no endpoints: no pod matches its selector{}", around(" ", &selector, "")),
        remedy,
    );
    Some(verdict.because(format!("spec of {}", service.id), format!("selector: {selector}")))
}
