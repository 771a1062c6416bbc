//! What would go wrong if some objects were applied.
//!
//! [`predict`] is a pure function of the objects, a snapshot of the cluster, and what its API server and
//! the registries have answered. As in a diagnosis, what it lacks comes back as [`Want`]s, and what was not
//! collected is never taken to be absent. So with nothing to go on, it finds only the input's own faults.

mod admission;
mod apis;
mod fields;
mod images;
mod placement;
mod proposal;
mod quota;
mod references;
mod schema;
mod shape;
#[cfg(test)]
pub(crate) mod tests;
mod typed;

use std::collections::{BTreeMap, BTreeSet};

pub use self::images::{ImageAnswer, ImageUse};
pub use self::proposal::{Proposal, carried};
use crate::forecast::Forecast;
use crate::graph::{Graph, Lookup};
use crate::ports::Registry;
use crate::snapshot::Object;
use crate::text::some_of;
use crate::verdict::Verdict;
use crate::{Report, Snapshot, Subject, Want};

/// What is known beside the snapshot.
#[derive(Debug, Default)]
pub struct Answers {
    /// The server's answer to a dry run of each object.
    pub objects: BTreeMap<Subject, DryRun>,
    /// By workload, whether the server admits its [sample pod](Proposal::sample_pods), or why not.
    pub pods: BTreeMap<Subject, Result<(), String>>,
    pub images: BTreeMap<String, ImageAnswer>,
    /// The N of the cluster's Kubernetes 1.N, for objects that had no dry run. Unknown means a current one.
    pub minor_version: Option<u32>,
    pub port_registry: Option<Registry>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DryRun {
    Accepted,
    Refused(String),
    /// With the versions in which the cluster does serve the kind.
    NotServed(Vec<String>),
    /// It needs another of the objects first, such as its namespace.
    Premature,
    /// Why the answer says nothing about the object.
    Inconclusive(String),
}

pub struct Prediction {
    pub report: Report,
    /// What was looked for that the snapshot neither has nor has been refused.
    pub wants: Vec<Want>,
    pub images: Vec<ImageUse>,
}

/// The cluster as it would be: the proposal over the snapshot.
struct Outlook<'a> {
    proposal: &'a Proposal,
    graph: Graph<'a>,
    answers: &'a Answers,
    forecast: Forecast,
    /// What is referred to and may or may not exist.
    unknown: BTreeSet<Subject>,
}

/// The snapshot must keep specs.
pub fn predict(proposal: &Proposal, snapshot: &Snapshot, answers: &Answers) -> Prediction {
    let graph = Graph::new(snapshot);
    let mut outlook =
        Outlook { proposal, graph, answers, forecast: Forecast::default(), unknown: BTreeSet::new() };
    // In the order in which they would stop a pod.
    for step in [apis::check, admission::check, quota::check, references::check] {
        step(&mut outlook);
    }
    let images = images::check(&mut outlook);
    placement::check(&mut outlook);

    let Outlook { graph, mut forecast, unknown, .. } = outlook;
    if !unknown.is_empty() {
        let names = some_of(unknown.iter().map(Subject::to_string), 8);
        forecast.skip(
            format!("whether these exist: {names}"),
            "they are not in the input, and were not read from a cluster",
        );
    }
    let (refused, wants): (Vec<_>, _) =
        graph.into_wants().into_iter().partition(|want| snapshot.is_refused(want));
    let mut report = forecast.into_report();
    report.not_seen.extend(refused.iter().map(|want| want.gap(&snapshot.refused[want])));
    Prediction { report, wants, images }
}

impl<'a> Outlook<'a> {
    fn get(&self, kind: &str, namespace: &str, name: &str) -> Lookup<'a> {
        let id = Subject::new(kind, namespace, name);
        match self.proposal.get(&id) {
            Some(object) => Lookup::Found(object),
            // Such a name is the server's to refuse.
            None if self.proposal.promises(&id) || name.contains(['/', '%']) => Lookup::NotCollected,
            None => self.graph.get(kind, namespace, name),
        }
    }

    /// As [`Self::get`], for an object that has to be there.
    fn need(&mut self, kind: &str, namespace: &str, name: &str) -> Lookup<'a> {
        let (found, id) = (self.get(kind, namespace, name), Subject::new(kind, namespace, name));
        if matches!(found, Lookup::NotCollected) && !name.is_empty() && !self.proposal.promises(&id) {
            self.unknown.insert(id);
        }
        found
    }

    /// With whether those are known to be all.
    fn list(&self, kind: &'a str, namespace: &str) -> (Vec<&'a Object>, bool) {
        let new =
            self.proposal.of_kind(kind).filter(|it| namespace.is_empty() || it.id.namespace == namespace);
        let kept = self.graph.held(kind, namespace).filter(|it| self.proposal.get(&it.id).is_none());
        (new.chain(kept).collect(), self.graph.want(Want::all(kind, namespace)))
    }

    /// Whether a pod holds a place that it keeps once the proposal is applied.
    fn stays(&self, pod: &Object) -> bool {
        use crate::ports::tenants::{is_finished, workload_of};
        !is_finished(pod) && self.proposal.get(&workload_of(self.graph.snapshot, pod)).is_none()
    }

    fn warn(&mut self, object: &Object, mut verdict: Verdict) {
        verdict
            .evidence
            .iter_mut()
            .filter(|it| it.source.is_empty())
            .for_each(|it| it.source = object.source.to_string());
        if verdict.evidence.is_empty() {
            verdict = verdict.because(&object.source, object.id.to_string());
        }
        self.forecast.warn(&object.id, verdict);
    }
}

/// The source of evidence that is in the object's own manifest.
const MANIFEST: &str = "";
