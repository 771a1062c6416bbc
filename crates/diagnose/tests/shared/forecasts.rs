//! The captured failures, foreseen from the manifests behind them; and OpenShift's own registry of host ports.

use std::path::Path;

use muster_diagnose::ports::{self, Registry};
use muster_diagnose::preflight::{Answers, ImageAnswer, Proposal, predict};
use muster_diagnose::{Cause, Focus, Snapshot, diagnose, dump, input};
use serde_json::json;

/// Only running the program shows these.
const UNFORESEEABLE: [&str; 10] = [
    "api-version-not-served",
    "command-not-found",
    "exits-zero",
    "hostnetwork-port-in-use",
    "job-backoff-limit",
    "liveness-failing",
    "namespace-terminating",
    "oom-killed",
    "rbac-forbidden",
    "readiness-failing",
];

/// Stands for the registries of the cluster on which the cases were captured.
fn ask(image: &str) -> ImageAnswer {
    let unusable = |cause| ImageAnswer::Unusable { cause, why: String::new(), remedy: String::new() };
    match image.strip_prefix("registry.lab.test:5000/") {
        None => ImageAnswer::NotChecked(String::new()),
        Some("shop/api:1.4.2" | "shop/worker:1.4.2" | "shop/export:1.4.2" | "tools/busybox:1.35") => {
            ImageAnswer::Found(vec!["linux/amd64".into()])
        }
        Some("shop/worker:1.5.0") => ImageAnswer::Found(vec!["linux/arm64".into()]),
        Some(name) if name.contains('S') => unusable(Cause::ImageNameInvalid),
        Some(_) => unusable(Cause::ImageNotFound),
    }
}

#[test]
fn what_specs_and_a_registry_can_reveal_is_foreseen() {
    for (name, folder, truth) in super::cases("captured") {
        let (mut proposal, mut snapshot, mut answers) =
            (Proposal::new("default"), Snapshot::default(), Answers::default());
        snapshot.keep_specs();
        for input::Document { object, .. } in input::read(&[folder.join("input")], std::io::empty()).unwrap()
        {
            match object["kind"].as_str().unwrap() {
                "Deployment" | "StatefulSet" | "DaemonSet" | "Job" => proposal.add(&name, object),
                "Pod" | "ReplicaSet" | "Event" | "PersistentVolumeClaim" => {}
                _ => snapshot.add(object, &"".into()),
            }
        }
        let report = loop {
            let prediction = predict(&proposal, &snapshot, &answers);
            if prediction.wants.is_empty() && answers.images.len() >= prediction.images.len() {
                break prediction.report;
            }
            prediction.wants.into_iter().for_each(|want| snapshot.cover(want));
            answers.images.extend(prediction.images.into_iter().map(|it| (it.image.clone(), ask(&it.image))));
        };
        let said = match report.findings.first() {
            // Such an answer is no proof, since the nodes may fare better.
            None if name.starts_with("registry-") => {
                report.not_seen.iter().map(|gap| gap.what.clone()).collect()
            }
            None if UNFORESEEABLE.contains(&name.as_str()) || truth.cause == "none" => continue,
            Some(first) if first.cause.code() == truth.cause => format!("{} {}", first.summary, first.remedy),
            _ => panic!("{name}: {report:#?}"),
        };
        assert!(truth.must_mention.iter().all(|word| said.contains(word)), "{name}: {said}");
    }
}

#[test]
fn clashes_are_found_in_dumps_and_in_the_founding_report() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let blank = || {
        let mut snapshot = Snapshot::default();
        snapshot.keep_specs();
        snapshot
    };
    for (input, words) in [
        ("pasted/founding-host-port/input.txt", ["8080", "alibaba-cloud"]),
        ("captured/hostnetwork-port-in-use/input", ["8080", "api"]),
        ("captured/hostport-declared-conflict/input", ["9090", "api"]),
    ] {
        let snapshot =
            dump::read_into(blank(), &[root.join("diagnosis").join(input)], std::io::empty()).unwrap();
        let found =
            ports::survey(&snapshot, None, "", diagnose(&snapshot, &Focus::Everything).report.findings)
                .report
                .findings;
        assert!(found.len() == 1 && words.iter().all(|word| found[0].summary.contains(word)), "{found:#?}");
    }

    let registry =
        Registry::parse(&input::read_text(&root.join("operators/host-port-registry.md")).unwrap()).unwrap();
    for (name, port, causes) in [
        ("node-exporter", 9100, vec![]),
        ("aws-ebs-csi-driver-node", 9211, vec![]),
        ("cluster-cloud-controller-manager-operator", 9258, vec![]),
        ("alibaba-cloud-controller-manager", 9258, vec![Cause::PortOwnedByAnother]),
        ("probe", 9101, vec![Cause::PortUnregistered]),
        ("probe", 8080, vec![Cause::PortUnregistered, Cause::PortOutOfRange]),
    ] {
        let mut snapshot = blank();
        let spec = json!({"hostNetwork": true, "containers": [{"ports": [{"containerPort": port}]}]});
        snapshot.add(json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec}), &"".into());
        let found = ports::survey(&snapshot, Some(&registry), "", Vec::new()).report.findings;
        assert_eq!(found.iter().map(|it| it.cause).collect::<Vec<_>>(), causes, "{name} {port}");
    }
}
