//! The ports that a pod takes on its node: those that it declares, and on the host's network also those
//! that its arguments and probes give away.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::snapshot::Fields;
use crate::text::has_any;

/// Words in the name of a flag that says where to listen.
const LISTENING: &[&str] = &[
    "listen",
    "bind",
    "metric",
    "health",
    "probe",
    "pprof",
    "profil",
    "debug",
    "diagnostic",
    "telemetry",
    "http-endpoint",
    "webhook",
    "secure",
    "status",
    "admin",
    "stats",
    "serving",
    "readiness",
    "liveness",
];
/// Words in the name of a flag that says whom to call, or what to tell others.
const CALLING: &[&str] = &[
    "upstream",
    "advertise",
    "remote",
    "target",
    "backend",
    "connect",
    "master",
    "apiserver",
    "api-server",
    "servers",
    "kubelet",
    "collector",
    "destination",
    "forward",
    "external",
    "public",
    "initial-cluster",
    "join",
    "db-",
    "database",
    "redis",
    "mysql",
    "postgres",
    "smtp",
    "syslog",
    "statsd",
    "otlp",
    "push",
    "range",
    "service-port",
    "node-port",
    "nodeport",
    "scrape",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Declared,
    Argument,
    Probe,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct HostPort {
    pub port: u16,
    pub protocol: String,
    /// `*`, `loopback`, `node` for the node's own address, or an IP address.
    pub address: String,
    pub container: String,
    pub source: Source,
    /// The part of the spec that shows it.
    #[serde(skip)]
    pub evidence: String,
    /// The address by which the scheduler compares declared ports.
    #[serde(skip)]
    reserved: Option<String>,
}

impl HostPort {
    pub fn is_loopback(&self) -> bool {
        self.address == "loopback"
    }

    /// Whether the scheduler keeps pods with these two off one node.
    pub fn is_kept_from(&self, other: &Self) -> bool {
        let reserved = self.reserved.as_ref().zip(other.reserved.as_ref());
        self.is_same_number(other) && reserved.is_some_and(|(a, b)| overlap(a, b))
    }

    pub fn clashes(&self, other: &Self) -> bool {
        self.is_kept_from(other) || self.is_same_number(other) && overlap(&self.address, &other.address)
    }

    fn is_same_number(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
    }
}

fn overlap(a: &str, b: &str) -> bool {
    a == b || a == "*" || b == "*"
}

fn address(host: &str) -> String {
    match host.trim_matches(['[', ']']) {
        "" | "*" | "0.0.0.0" | "::" => "*",
        "localhost" | "127.0.0.1" | "::1" => "loopback",
        variable if variable.starts_with('$') => "node",
        other => other,
    }
    .into()
}

fn number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port > 0)
}

pub fn host_ports(spec: &Value) -> Vec<HostPort> {
    let on_host = spec["hostNetwork"] == true;
    let sidecars = spec.items("initContainers").iter().filter(|it| it["restartPolicy"] == "Always");
    let containers: Vec<_> = sidecars.chain(spec.items("containers")).collect();
    let (mut found, mut bare) = (Vec::new(), Vec::new());
    for container in &containers {
        let mut own = declared(container, on_host);
        let implied = if on_host { by_arguments(container) } else { Vec::new() };
        let is_bare = |held: &&HostPort| implied.iter().all(|it| it.port != held.port);
        bare.extend(own.iter().filter(is_bare).cloned());
        for implied in implied {
            let same = |held: &&mut HostPort| {
                held.port == implied.port
                    && (held.source == Source::Declared || held.address == implied.address)
            };
            match own.iter_mut().find(same) {
                // A declaration does not say which address the program binds.
                Some(held) => held.address = implied.address,
                None => own.push(implied),
            }
        }
        found.extend(own);
    }
    // A container may declare the port on which its sidecar listens, as CSI drivers do for their probes.
    for declared in bare {
        let is_listener = |it: &HostPort| it.source == Source::Argument && it.clashes(&declared);
        if let Some(at) = found.iter().position(is_listener) {
            let HostPort { address, container, .. } = found.remove(at);
            found.retain(|it| *it != declared);
            found.push(HostPort { address, container, ..declared });
        }
    }
    // One container's probe may well ask another.
    for probed in containers.iter().filter(|_| on_host).flat_map(|container| by_probes(container)) {
        if found.iter().all(|held| held.port != probed.port) {
            found.push(probed);
        }
    }
    found.sort();
    found
}

fn tcp(container: &Value, port: u16, host: &str, source: Source, evidence: String) -> HostPort {
    let (protocol, container) = ("TCP".into(), container.text("name").into());
    HostPort { port, protocol, address: address(host), container, source, evidence, reserved: None }
}

fn declared(container: &Value, on_host: bool) -> Vec<HostPort> {
    let field = if on_host { "containerPort" } else { "hostPort" };
    let read = |entry: &Value| {
        let (port, host) = (number(&entry.shown(field))?, entry.text("hostIP"));
        Some(HostPort {
            protocol: entry["protocol"].as_str().unwrap_or("TCP").to_uppercase(),
            reserved: Some(address(host)),
            ..tcp(container, port, host, Source::Declared, format!("{field}: {port}"))
        })
    };
    container.items("ports").iter().filter_map(read).collect()
}

/// As `(name, value)`, from the command line or from a script within it.
fn flags(container: &Value) -> Vec<(String, String)> {
    let variables: BTreeMap<_, _> = container
        .items("env")
        .iter()
        .filter(|it| it.has("value"))
        .map(|it| (it.text("name"), it.shown("value")))
        .collect();
    let parts = container.items("command").iter().chain(container.items("args")).map(|part| part.shown(""));
    let lines = parts.collect::<Vec<_>>().join(" ");
    let line = lines.lines().filter(|line| !line.trim_start().starts_with('#')).collect::<Vec<_>>().join(" ");
    let line = re!(r"\$[({]?(\w+)[)}]?")
        .rewrite(&line, |[name]| variables.get(name).cloned().unwrap_or_else(|| format!("${name}")));
    let words: Vec<_> =
        line.split_whitespace().map(|word| word.replace(['"', '\'', ';', '\\'], "")).collect();
    let flag = |(at, word): (usize, &String)| {
        let word = word.strip_prefix('-')?.trim_start_matches('-');
        let (name, value) = word.split_once('=').or_else(|| Some((word, words.get(at + 1)?.as_str())))?;
        let name = re!(r"([a-z])([A-Z])").replace(name, "${1}-${2}");
        Some((name.to_lowercase().replace(['_', '.'], "-"), value.to_owned()))
    };
    words.iter().enumerate().filter_map(flag).filter(|(name, _)| !has_any(name, CALLING)).collect()
}

fn by_arguments(container: &Value) -> Vec<HostPort> {
    let flags = flags(container);
    // As in `--bind-address=127.0.0.1 --secure-port=10257`.
    let host_for = |stem: &str| {
        let general = ["", "secure-", "listen-", "http-", "https-"].contains(&stem);
        let named = |name: &str| {
            let rest = name.strip_prefix(stem).or(general.then_some(name));
            rest.is_some_and(|rest| {
                re!(r"^(?:(?:bind|listen)(?:-|$))?(?:address|addr|host|ip)?$").is_match(rest)
            })
        };
        let is_host = |value: &str| {
            value == "localhost" || value.starts_with('$') || value.parse::<std::net::IpAddr>().is_ok()
        };
        flags
            .iter()
            .find(|(name, value)| named(name) && is_host(value))
            .map_or("", |(_, value)| value.as_str())
    };
    let mut found = Vec::new();
    for (name, value) in &flags {
        let mut note = |port, host: &str, shown: &str| {
            found.push(tcp(container, port, host, Source::Argument, format!("--{name}={shown}")));
        };
        if let Some(stem) = name.strip_suffix("port").filter(|stem| stem.is_empty() || stem.ends_with('-')) {
            number(value).into_iter().for_each(|port| note(port, host_for(stem), value));
        }
        let socket =
            re!(r"^(?:(?:https?|tcp|grpc)://)?(|\*|localhost|[\d.]+|\[?\$\w+\]?|\[[\da-fA-F:]*\]):(\d+)/?$");
        for (part, [host, port]) in value.split(',').filter_map(|part| Some((part, socket.groups(part)?))) {
            // Nobody calls a wildcard, but a loopback address may be a neighbour's.
            let listens = address(host) == "*"
                || has_any(name, LISTENING) && !name.ends_with("url")
                || ["addr", "address", "http", "http-addr", "http-address"].contains(&name.as_str());
            number(port).filter(|_| listens).into_iter().for_each(|port| note(port, host, part));
        }
    }
    found
}

fn by_probes(container: &Value) -> Vec<HostPort> {
    let mut found = Vec::new();
    for kind in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let probe = &container[kind];
        let command = probe.texts("exec.command").collect::<Vec<_>>().join(" ");
        let run = re!(r"\b(localhost|127\.0\.0\.1):(\d+)")
            .groups(&command)
            .map(|[host, port]| (host, port.to_owned()));
        let asked =
            ["httpGet", "tcpSocket", "grpc"].map(|way| (probe[way].text("host"), probe[way].shown("port")));
        for (host, port) in asked.into_iter().chain(run) {
            if let Some(port) = number(&port).filter(|_| ["*", "loopback"].contains(&address(host).as_str()))
            {
                found.push(tcp(container, port, host, Source::Probe, format!("{kind} asks {host}:{port}")));
            }
        }
    }
    found
}

#[test]
fn listeners_are_told_from_the_addresses_that_a_program_calls() {
    for (arguments, expected) in [
        ("--metrics-bind-address=:8080", "*:8080"),
        ("--metrics-addr 0.0.0.0:8080 --v 2", "*:8080"),
        ("--web.listen-address=127.0.0.1:9100", "loopback:9100"),
        ("--secure-listen-address=[$(IP)]:9100 --upstream=http://127.0.0.1:9101/", "node:9100"),
        ("--bind-address=127.0.0.1 --secure-port=10257 --port=0", "loopback:10257"),
        ("--healthz-bind-address=127.0.0.1 --healthz-port 10248 -port=80", "*:80 loopback:10248"),
        ("--listen-client-urls=https://[::]:2379,http://localhost:2381", "*:2379 loopback:2381"),
        ("--metricsPort=$(METRICS) --health-port=\"${METRICS}1\"", "*:900 *:9001"),
        ("--etcd-servers=https://localhost:2379 --advertise-address=10.0.0.1:80 --server=localhost:1", ""),
        ("--metrics-bind-address=0 --report=5 --db-port=5432 --csi-address=/csi/sock --port=70000", ""),
    ] {
        let env = serde_json::json!([{"name": "METRICS", "value": "900"}]);
        let containers =
            serde_json::json!([{"command": ["sh", "-c", format!("exec app {arguments}")], "env": env}]);
        let found = host_ports(&serde_json::json!({"hostNetwork": true, "containers": containers}));
        let found: Vec<_> = found.iter().map(|it| format!("{}:{}", it.address, it.port)).collect();
        assert_eq!(found.join(" "), expected, "{arguments}");
        assert_eq!(host_ports(&serde_json::json!({"containers": containers})), []);
    }
}
