use serde_json::{Value, json};

use super::*;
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
