use serde_json::{Value, json};

use super::*;
use crate::Confidence::{Certain, Likely, Possible};
use crate::preflight::tests::{deployment, node};

const REGISTRY: &str = "Ports 7000-7099 are available.\r\n### TCP\r\n| Port | Process | Owning Team |\r\n|---|:--|---|\r\n\
    | 7089 | disk-agent | storage |\r\n| 7080\u{2013}7088 | various CSI drivers | |\r\n### UDP\r\n|Port|Process|\r\n|-|-|\r\n|7001|vpn|\r\n\
    ## Previously allocated\r\n|Port|Process|\r\n|-|-|\r\n|7079|old-agent|\r\n";

fn on_host(name: &str, argument: &str, mut pod: Value) -> Value {
    pod["hostNetwork"] = true.into();
    deployment(name, 1, pod, json!({"args": [argument]}))
}

fn look(objects: &[Value], registry: Option<&Registry>) -> Survey {
    let mut snapshot = Snapshot::default();
    snapshot.keep_specs();
    objects.iter().for_each(|it| snapshot.add(it.clone(), &"".into()));
    survey(&snapshot, registry, "", Vec::new())
}

#[test]
fn two_clash_if_they_can_share_a_node_and_an_address() {
    let any = || json!({});
    let pick = |key: &str, value: &str| json!({"nodeSelector": {key: value}});
    let term =
        json!({"labelSelector": {"matchLabels": {"app": "b"}}, "topologyKey": "kubernetes.io/hostname"});
    let shy =
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    for (first, second, [a, b], nodes, clashes) in [
        (":80", ":80", [any(), any()], vec![], true),
        (":80", ":81", [any(), any()], vec![], false),
        ("127.0.0.1:80", "localhost:80", [any(), any()], vec![], true),
        ("127.0.0.1:80", ":80", [any(), any()], vec![], true),
        ("127.0.0.1:80", "$(IP):80", [any(), any()], vec![], false),
        (":80", ":80", [pick("zone", "a"), pick("zone", "b")], vec![], false),
        (":80", ":80", [pick("zone", "a"), pick("disk", "b")], vec![], true),
        (
            ":80",
            ":80",
            [pick("kubernetes.io/arch", "arm64"), pick("kubernetes.io/hostname", "b")],
            vec![node("a", "arm64"), node("b", "amd64")],
            false,
        ),
        (":80", ":80", [shy, any()], vec![], false),
    ] {
        let pair =
            [on_host("a", &format!("--listen={first}"), a), on_host("b", &format!("--listen={second}"), b)];
        let findings = look(&[&pair[..], &nodes].concat(), None).report.findings;
        assert_eq!(findings.len(), usize::from(clashes), "{pair:?}");
    }
}

#[test]
fn without_nodes_a_clash_is_firm_only_if_the_selectors_say_that_they_meet() {
    let (master, control) = ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane");
    for (kind, a, b, expected) in [
        ("DaemonSet", json!({}), json!({"gpu": "yes"}), Certain),
        ("DaemonSet", json!({"kubernetes.io/os": "linux"}), json!({"gpu": "yes"}), Certain),
        ("DaemonSet", json!({"gpu": "yes", "zone": "a"}), json!({"gpu": "yes"}), Certain),
        ("DaemonSet", json!({master: ""}), json!({control: "true"}), Certain),
        ("DaemonSet", json!({"disk": "ssd"}), json!({"gpu": "yes"}), Possible),
        ("Deployment", json!({}), json!({"gpu": "yes"}), Likely),
        ("Deployment", json!({"disk": "ssd"}), json!({"gpu": "yes"}), Possible),
    ] {
        let pair = [("a", a), ("b", b)].map(|(name, selector)| {
            let mut workload = on_host(name, "--listen=:80", json!({"nodeSelector": selector}));
            workload["kind"] = kind.into();
            workload
        });
        assert_eq!(look(&pair, None).report.findings[0].confidence, expected, "{pair:?}");
    }
}

#[test]
fn a_port_that_one_container_declares_and_its_sidecar_names_is_one_listener() {
    let (ports, args) = (json!([{"containerPort": 9808}]), json!(["--health-port=9808"]));
    for (mut driver, mut sidecar, listeners, expected) in [
        (json!({"ports": ports}), json!({"args": args}), 1, None),
        (json!({"args": args}), json!({"ports": ports}), 1, None),
        (json!({"ports": ports, "args": args}), json!({"args": args}), 2, Some(Possible)),
        (json!({"args": args}), json!({"args": args}), 2, Some(Likely)),
        (json!({"ports": ports}), json!({"ports": ports}), 2, Some(Likely)),
    ] {
        let mut workload = on_host("csi", "", json!({}));
        (driver["name"], sidecar["name"]) = ("driver".into(), "sidecar".into());
        workload["spec"]["template"]["spec"]["containers"] = json!([driver, sidecar]);
        let Survey { ports, report, .. } = look(std::slice::from_ref(&workload), None);
        let found = (ports.len(), report.findings.first().map(|it| it.confidence));
        assert_eq!(found, (listeners, expected), "{workload}");
    }
}

#[test]
fn a_registry_is_read_as_saved_and_what_it_has_given_out_is_never_suggested() {
    let registry = Registry::parse(REGISTRY).unwrap();
    for (name, address, causes) in [
        ("disk-agent", ":7089", vec![]),
        ("nfs-csi", ":7085", vec![]),
        ("log-agent", ":7089", vec![Cause::PortOwnedByAnother]),
        ("vpn", ":7001", vec![Cause::PortUnregistered]),
        ("old-agent", ":7079", vec![Cause::PortUnregistered]),
        ("web", ":8080", vec![Cause::PortUnregistered, Cause::PortOutOfRange]),
        ("web", "127.0.0.1:8080", vec![Cause::PortUnregistered]),
    ] {
        let survey = look(&[on_host(name, &format!("--listen={address}"), json!({}))], Some(&registry));
        assert_eq!(
            survey.report.findings.iter().map(|it| it.cause).collect::<Vec<_>>(),
            causes,
            "{name} {address}"
        );
        assert_eq!(survey.free, Some(7078));
    }
    assert_eq!(
        Registry::parse(&REGISTRY.replace("7089", "70x9")).unwrap_err(),
        RegistryError::Port(5, "70x9".into())
    );
    assert_eq!(Registry::parse("# Ports").unwrap_err(), RegistryError::NoTable);
}
