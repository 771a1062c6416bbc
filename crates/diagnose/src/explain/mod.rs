//! From a snapshot to findings: walk down from each unwell object to its deepest cause, then fold the
//! walks that end in the same place.

mod contrast;
mod hearing;
mod rank;
mod remarks;
mod testimony;
mod walk;

use std::collections::BTreeSet;

use self::walk::{Trace, Walk};
use crate::cause::Depth;
use crate::graph::Graph;
use crate::snapshot::kinds::WORKLOADS;
use crate::snapshot::{Fields, Object};
use crate::{Report, Snapshot, Subject, Want};

/// Gaps are listed up to this many, since a dump without logs lacks one for every pod.
const GAPS: usize = 12;
const DAY: i64 = 86_400;

#[derive(Clone, Debug, PartialEq)]
pub enum Focus {
    Everything,
    Namespace(String),
    /// A managed cluster, as its hub knows it.
    Cluster(String),
    Objects(Vec<Subject>),
}

pub struct Diagnosis {
    pub report: Report,
    /// What was looked for that the snapshot neither has nor has been refused.
    pub wants: Vec<Want>,
}

pub fn diagnose(snapshot: &Snapshot, focus: &Focus) -> Diagnosis {
    let graph = Graph::new(snapshot);
    let mut report = Report::default();
    let shallow = {
        let mut walk = Walk::new(&graph);
        let loose = remarks::read(&mut walk);
        let traces = match focus {
            Focus::Objects(asked) => {
                let found =
                    asked.iter().filter_map(|id| graph.get(&id.kind, &id.namespace, &id.name).found());
                found.flat_map(|object| walk.asked(object)).collect()
            }
            _ => walk.survey(&in_focus(&graph, focus)),
        };
        let traces: Vec<Trace> = remarks::fold(&graph, traces, loose);
        let shallow = traces.iter().any(|trace| trace.verdict.depth <= Depth::Symptom);
        report.findings = rank::findings(&graph, traces);
        (report.noise, report.settling) = walk.finish();
        shallow
    };

    let wants = graph.into_wants();
    let refused = wants.iter().filter(|want| !matches!(want, Want::Masks(_)));
    let refused = refused.filter_map(|want| Some(want.gap(snapshot.refused.get(want)?)));
    // Saved material lacks much that would change nothing, so only what an open question needs is named.
    let telling = |want: &&Want| match want {
        Want::Log { pod, .. } | Want::Events(pod) => {
            report.findings.iter().any(|it| !pod.name.is_empty() && it.subject.name == pod.name)
        }
        _ => false,
    };
    let uncollected = wants
        .iter()
        .filter(|_| shallow && !snapshot.live)
        .filter(telling)
        .map(|want| want.gap("it is not in the input"));
    let gaps: BTreeSet<_> =
        refused.chain(uncollected).take(GAPS).chain(snapshot.gaps.iter().cloned()).collect();
    report.not_seen = gaps.into_iter().collect();
    Diagnosis {
        report,
        wants: wants.into_iter().filter(|want| !snapshot.refused.contains_key(want)).collect(),
    }
}

fn in_focus<'a>(graph: &Graph<'a>, focus: &Focus) -> Vec<&'a Object> {
    let wanted = |object: &&Object| match focus {
        Focus::Namespace(name) => {
            object.id.namespace == *name || object.is("Namespace") && object.id.name == *name
        }
        Focus::Cluster(name) => match object.id.kind.as_str() {
            "ManagedCluster" => object.id.name == *name,
            "ManifestWork" | "ManagedClusterAddOn" => object.id.namespace == *name,
            "CertificateSigningRequest" => object.label(muster_api::names::label::CLUSTER_NAME) == name,
            _ => false,
        },
        _ => true,
    };
    // A Service without pods harms nobody until something calls it.
    let matters = |object: &&Object| !object.is("Service") || object.partial && !object.has("spec.clusterIP");
    // Nothing waits for a lone pod that failed days ago, and nothing clears it away.
    let is_history = |pod: &&Object| {
        let ended = pod.container_statuses().filter_map(|it| it.time("state.terminated.finishedAt")).max();
        *focus == Focus::Everything
            && pod.text("status.phase") == "Failed"
            && pod.owner().is_none_or(|(kind, _)| !WORKLOADS.contains(&kind))
            && graph.age(ended) > Some(DAY)
    };
    graph.snapshot.objects.values().filter(wanted).filter(matters).filter(|it| !is_history(it)).collect()
}
