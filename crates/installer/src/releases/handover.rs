//! Host ports that pass from one workload to another. The end of an update may be free of clashes while a
//! level on the way wants a port that only a later one gives up, and so never comes to that.

use std::collections::{BTreeMap, BTreeSet};

use muster_catalog::release::Manifest;
use muster_catalog::release::plan::Level;
use muster_diagnose::preflight::{Answers, Proposal, predict};
use muster_diagnose::{Cause, Finding, Snapshot};
use serde_json::Value;

/// Whether it is a workload that may take ports on a node.
pub fn is_on_host(object: &Value) -> bool {
    let pod = &object["spec"]["template"]["spec"];
    pod["hostNetwork"] == true || pod.to_string().contains("\"hostPort\"")
}

/// A workload, or the deletion of one.
pub fn concerns(manifest: &Manifest) -> bool {
    manifest.id().group == "apps"
}

/// The clashes that there are neither before nor after the update. `live` has the workloads as they are now, by
/// their places among the manifests.
pub fn clashes(levels: &[Level], live: &BTreeMap<usize, Value>) -> Vec<Finding> {
    // With so many levels begun, and each component waiting for its operator.
    let during = |begun: usize| {
        let mut proposal = Proposal::new("default");
        let components =
            levels.iter().enumerate().flat_map(|(at, it)| it.components.iter().map(move |it| (at, it)));
        for (at, component) in components {
            let gate = component.steps.iter().position(|(_, it)| it.is_operator()).unwrap_or(usize::MAX);
            for (step, (index, manifest)) in
                component.steps.iter().enumerate().filter(|(_, it)| concerns(it.1))
            {
                let object = match at + 1 < begun || at + 1 == begun && step < gate {
                    true => (!manifest.is_deleted()).then_some(&manifest.object),
                    false => live.get(index),
                };
                if let Some(object) = object.filter(|it| is_on_host(it)) {
                    proposal.add(&manifest.origin(), object.clone());
                }
            }
        }
        let findings = predict(&proposal, &Snapshot::default(), &Answers::default()).report.findings;
        findings.into_iter().filter(|it| it.cause == Cause::PortInUse)
    };
    let pairs = |it: &Finding| Vec::from_iter(it.affected.iter().map(|id| (id.clone(), it.fault.clone())));
    let mut known: BTreeSet<_> =
        during(0).chain(during(levels.len() + 1)).flat_map(|it| pairs(&it)).collect();
    let mut found = Vec::new();
    for (begun, level) in (1..).zip(levels) {
        for finding in during(begun) {
            let before = known.len();
            known.extend(pairs(&finding));
            if known.len() > before {
                found.push(Finding {
                    summary: format!(
                        "The port is given up too late for level {}: {}",
                        level.name, finding.summary
                    ),
                    remedy: format!(
                        "Move or delete the workload that has it now at a level below {}.",
                        level.name
                    ),
                    ..finding
                });
            }
        }
    }
    found
}

#[test]
fn a_port_must_be_given_up_before_it_is_wanted() {
    use muster_catalog::release::{Payload, plan};
    use serde_json::json;

    let daemon = |name: &str, port: Option<u16>| {
        let (labels, listen) = (json!({"app": name}), format!("--listen=:{}", port.unwrap_or(1)));
        let pod =
            json!({"hostNetwork": true, "containers": [{"name": "main", "image": "a", "args": [listen]}]});
        let annotations = json!({"release.openshift.io/delete": port.is_none().to_string()});
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name, "annotations": annotations},
               "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
    };
    let gate = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": "new"}});
    // `old` has port 80 now, and is deleted or moved by its file. `new` gets that port at level 20.
    for (file, moved_to, new_has, refused) in [
        ("0000_10_old_a", None, 70, false),
        ("0000_20_old_a", None, 70, false),
        ("0000_20_new_b", None, 70, false),
        ("0000_20_new_z", None, 70, true),
        ("0000_30_old_a", None, 70, true),
        ("0000_30_old_a", Some(81), 70, true),
        ("0000_10_old_a", Some(81), 70, false),
        // This corrects a clash that is there already.
        ("0000_30_old_a", Some(81), 80, false),
        ("0000_30_old_a", None, 80, false),
    ] {
        let mut files = [
            ("0000_20_new_a", daemon("new", Some(80)), Some(daemon("new", Some(new_has)))),
            ("0000_20_new_m", gate.clone(), None),
            (file, daemon("old", moved_to), Some(daemon("old", Some(80)))),
        ];
        files.sort_by_key(|it| it.0);
        let live = files.iter().enumerate().filter_map(|(index, it)| Some((index, it.2.clone()?))).collect();
        let manifests = files.map(|(file, object, _)| Manifest { file: file.into(), line: 1, object }).into();
        let payload = Payload { manifests, ..Payload::default() };
        let found = clashes(&plan::levels(&payload, &BTreeSet::new(), &[]), &live);
        assert_eq!(found.iter().filter(|it| it.is_firm()).count(), usize::from(refused), "{file} {found:?}");
    }
}
