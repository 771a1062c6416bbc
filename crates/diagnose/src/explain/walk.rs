//! Follows an unwell object down its links and leads, to the deepest cause that the evidence supports.

use std::collections::{HashMap, HashSet};

use super::hearing::hear;
use super::testimony::{Testimony, want_log};
use crate::cause::Depth;
use crate::clue::Scene;
use crate::graph::{Graph, Lookup};
use crate::snapshot::kinds::WORKLOADS;
use crate::snapshot::{Fields, Object};
use crate::symptom::{Symptom, symptom};
use crate::text::{clip, log};
use crate::verdict::{Lead, Verdict};
use crate::{Cause, Confidence, Noise, Subject};

const LONGEST_CHAIN: usize = 24;
/// Of the pods of one owner that look the same, this many are examined. They speak for the rest.
const SAMPLE: usize = 2;
const MOST_NOISE: usize = 10;

/// A verdict, and the way to it.
#[derive(Clone)]
pub struct Trace {
    pub verdict: Verdict,
    /// Ends with the subject. Empty for a pasted line that names none.
    pub chain: Vec<Subject>,
    /// A sentence on how the top of the chain depends on its subject, where ownership does not say.
    pub via: String,
    /// The depth of the deepest verdict that this one explains, its own included.
    pub rank: Depth,
    pub alike: Vec<Subject>,
    /// How often it was said.
    pub weight: usize,
}

impl Trace {
    pub fn new(verdict: Verdict, at: Option<&Object>) -> Self {
        let own =
            at.map(|object| object.id.clone()).filter(|id| !id.name.is_empty() || verdict.named.is_empty());
        let chain = own.into_iter().chain(verdict.named.iter().cloned()).collect();
        Self { rank: verdict.depth, verdict, chain, via: String::new(), alike: Vec::new(), weight: 1 }
    }

    fn under(mut self, object: &Object) -> Self {
        self.chain.insert(0, object.id.clone());
        self
    }

    fn is_sure(&self) -> bool {
        self.verdict.confidence > Confidence::Possible
    }

    /// Whether it is worth telling beside a cause above it. Nothing that a cluster holds explains its absence.
    fn is_telling(&self) -> bool {
        self.verdict.depth >= Depth::Effect || self.chain.last().is_some_and(|id| id.kind == "ManagedCluster")
    }
}

pub struct Walk<'g, 'a> {
    pub graph: &'g Graph<'a>,
    pub noise: Vec<Noise>,
    /// Verdicts from pasted lines, for the objects that they seem to be about.
    pub hearsay: HashMap<&'a Subject, Vec<Verdict>>,
    done: HashMap<&'a Subject, Vec<Trace>>,
    /// What another object's walk has taken in.
    reached: HashSet<&'a Subject>,
    path: Vec<&'a Subject>,
    settling: Vec<(&'a Subject, String)>,
}

impl<'g, 'a> Walk<'g, 'a> {
    pub fn new(graph: &'g Graph<'a>) -> Self {
        let (noise, hearsay, done, reached, path, settling) = Default::default();
        Self { graph, noise, hearsay, done, reached, path, settling }
    }

    pub fn finish(mut self) -> (Vec<Noise>, Vec<String>) {
        let mut seen = HashSet::new();
        self.noise.retain(|noise| seen.insert(noise.why.clone()));
        self.noise.truncate(MOST_NOISE);
        let heads = self.settling.iter().filter(|(id, _)| !self.reached.contains(id));
        (self.noise, heads.map(|(id, what)| self.graph.clean(&format!("{id} {what}"))).take(50).collect())
    }

    /// The walks from those of `objects` that no other's walk takes in.
    pub fn survey(&mut self, objects: &[&'a Object]) -> Vec<Trace> {
        // Owners go first, so that they can pass over the pods that need no examining.
        let (pods, others): (Vec<&Object>, Vec<_>) = objects.iter().partition(|object| object.is("Pod"));
        let mut walked = Vec::new();
        for object in others.into_iter().chain(pods) {
            if !self.reached.contains(&object.id) {
                let mut traces = self.explain(object);
                if traces.is_empty() && object.is("Pod") {
                    self.set_aside(object);
                    traces = self.overhear(object, false);
                }
                walked.push((object, traces));
            }
        }
        let heads = walked.into_iter().filter(|(object, _)| !self.reached.contains(&object.id));
        heads
            .flat_map(|(object, traces)| {
                traces.into_iter().map(|trace| self.with_owners(object, trace)).collect::<Vec<_>>()
            })
            .collect()
    }

    /// The walks from an object that the user named. They have a reason to ask, so if it looks well, what
    /// it stands on is examined all the same.
    pub fn asked(&mut self, object: &'a Object) -> Vec<Trace> {
        let traces = self.explain(object);
        if !traces.is_empty() || symptom(self.graph, object).is_some() || self.path.len() > 3 {
            return traces;
        }
        if object.is("Pod") {
            self.set_aside(object);
            return self.overhear(object, true);
        }
        let mut links = self.graph.links(object);
        // Hundreds of healthy pods would cost a log each.
        let mut well_pods = 0;
        links.retain(|link| {
            well_pods += usize::from(link.is("Pod") && symptom(self.graph, link).is_none());
            !self.path.contains(&&link.id)
                && (!link.is("Pod") || well_pods <= SAMPLE || symptom(self.graph, link).is_some())
        });
        self.path.push(&object.id);
        let deep = WORKLOADS.contains(&object.id.kind.as_str()) || object.is("Service");
        let below = |link| if deep { self.asked(link) } else { self.explain(link) };
        let traces = links.into_iter().flat_map(below).map(|trace| trace.under(object)).collect();
        self.path.pop();
        traces
    }

    fn with_owners(&self, mut object: &'a Object, mut trace: Trace) -> Trace {
        while let Some((kind, name)) =
            object.owner().filter(|(kind, _)| *kind != "Node" && trace.chain.len() < LONGEST_CHAIN)
        {
            let owner = self.graph.owner_of(object);
            trace.chain.insert(
                0,
                owner
                    .map_or_else(|| Subject::new(kind, &object.id.namespace, name), |owner| owner.id.clone()),
            );
            let Some(owner) = owner else { break };
            object = owner;
        }
        trace
    }

    pub fn explain(&mut self, object: &'a Object) -> Vec<Trace> {
        if let Some(traces) = self.done.get(&object.id) {
            return traces.clone();
        }
        if self.path.contains(&&object.id) || self.path.len() >= LONGEST_CHAIN {
            return Vec::new();
        }
        let Some(symptom) = symptom(self.graph, object) else { return Vec::new() };
        self.path.push(&object.id);
        let mut traces = self.examine(object, &symptom);
        self.path.pop();
        if symptom.settling {
            traces.retain(|trace| trace.is_sure() || trace.chain.len() > 1 + trace.verdict.named.len());
        }
        if traces.is_empty() {
            self.settling.push((&object.id, symptom.what));
        }
        self.done.insert(&object.id, traces.clone());
        traces
    }

    fn examine(&mut self, object: &'a Object, symptom: &Symptom) -> Vec<Trace> {
        let (mut below, settles) = self.below(object);
        let mut own = Testimony::of(self.graph, object, &mut self.noise);
        own.verdicts.extend(self.hearsay.remove(&object.id).unwrap_or_default());
        own.sort();
        if own.is_noise() && object.partial && !object.has("status") {
            return below;
        }
        let (unexplained, mut verdicts) = (own.unexplained(object, symptom), own.verdicts);
        if verdicts.first().is_some_and(|first| first.relayed) && below.is_empty() {
            return verdicts.into_iter().map(|verdict| Trace::new(verdict, Some(object))).collect();
        }

        let firm = verdicts.first().is_some_and(|best| best.depth >= Depth::Account && best.lead.is_none());
        let led = verdicts
            .iter()
            .filter(|_| !firm)
            .map(|verdict| self.follow(object, verdict))
            .find(|led| !led.is_empty());
        if let Some(led) = led {
            below.retain(|trace| {
                trace.is_telling() && led.iter().all(|it| it.chain.last() != trace.chain.last())
            });
            return led.into_iter().chain(below).collect();
        }

        let deepest = below.iter().filter(|trace| trace.is_sure()).map(|trace| trace.verdict.depth).max();
        if verdicts.is_empty() {
            if deepest.is_none()
                && !symptom.settling
                && !settles
                && !object.is("Pod")
                && !WORKLOADS.contains(&object.id.kind.as_str())
            {
                let overheard = self.overhear_below(object);
                if !overheard.is_empty() {
                    return overheard;
                }
            }
            // What is young is given its time, even under an owner that has waited for long.
            return if below.is_empty() && (!settles || !unexplained.quote.is_empty()) {
                vec![Trace::new(unexplained, Some(object))]
            } else {
                below
            };
        }
        let mut best = verdicts.remove(0);
        for other in verdicts.into_iter().filter(|other| other.cause == best.cause).collect::<Vec<_>>() {
            best.merge(other);
        }
        let repeats =
            below.iter().any(|trace| trace.verdict.cause == best.cause && trace.verdict.depth >= best.depth);
        let stands = match deepest {
            _ if repeats => false,
            None => true,
            Some(Depth::Unexplained | Depth::Symptom) => Some(best.depth) > deepest,
            // A part that is down accounts for what is missing above it.
            Some(_) => {
                best.depth >= Depth::Account && (Some(best.depth) > deepest || best.depth == Depth::Root)
            }
        };
        if !stands {
            below.iter_mut().for_each(|trace| trace.rank = trace.rank.max(best.depth.min(Depth::Link)));
            return below;
        }
        below.retain(|trace| trace.is_telling() && trace.verdict.cause != best.cause);
        std::iter::once(Trace::new(best, Some(object))).chain(below).collect()
    }

    /// The walks through an object's links, and whether one of those is merely settling.
    fn below(&mut self, object: &'a Object) -> (Vec<Trace>, bool) {
        let (mut traces, mut settles) = (Vec::<Trace>::new(), false);
        // For each look of a pod: how many have it, and the walk of the last one examined.
        let mut looks: HashMap<(String, &str), (usize, Option<usize>)> = HashMap::new();
        for link in self.graph.links(object) {
            let Some(seen) = symptom(self.graph, link).filter(|_| !self.path.contains(&&link.id)) else {
                continue;
            };
            self.reached.insert(&link.id);
            let look = looks
                .entry((seen.what, link.owner().map_or(link.id.name.as_str(), |(_, name)| name)))
                .or_default();
            look.0 += 1;
            if link.is("Pod") && look.0 > SAMPLE && !self.hearsay.contains_key(&link.id) {
                look.1.into_iter().for_each(|at| traces[at].alike.push(link.id.clone()));
                continue;
            }
            let found = self.explain(link);
            settles |= found.is_empty();
            look.1 = (!found.is_empty()).then_some(traces.len());
            traces.extend(found.into_iter().map(|trace| trace.under(object)));
        }
        if traces.iter().any(|trace| trace.verdict.depth >= Depth::Effect)
            && WORKLOADS.contains(&object.id.kind.as_str())
        {
            // A sibling whose log or events were not collected has most likely the same trouble.
            let (deep, shallow): (Vec<_>, Vec<_>) =
                traces.into_iter().partition(|trace| trace.verdict.depth >= Depth::Effect);
            traces = deep;
            traces[0].alike.extend(
                shallow
                    .into_iter()
                    .flat_map(|trace| trace.chain.last().cloned().into_iter().chain(trace.alike)),
            );
        }
        (traces, settles)
    }

    /// What lies behind the thing that a verdict could not reach.
    pub fn follow_from(&mut self, from: Option<&'a Object>, verdict: &Verdict) -> Vec<Trace> {
        let (graph, namespace) = (self.graph, from.map_or("", |object| &object.id.namespace));
        let targets: Vec<_> =
            match &verdict.lead {
                Some(Lead::Address(host)) => match graph.at_address(host, namespace).found() {
                    Some(found) => vec![found],
                    None => graph.pods_named_like(host.split('.').next().unwrap_or_default(), namespace),
                },
                Some(Lead::Object(id)) => match graph.get(&id.kind, &id.namespace, &id.name) {
                    Lookup::Found(found) => vec![found],
                    _ => graph.pods_named_like(&id.name, &id.namespace),
                },
                Some(Lead::Any(kind)) if graph.snapshot.live || graph.is_paste() || *kind == "Node" => graph
                    .held(kind, namespace)
                    .chain(graph.held(kind, "").filter(|it| {
                        it.id.namespace.is_empty() && !namespace.is_empty() && !graph.is_paste()
                    }))
                    .take(50)
                    .collect(),
                _ => Vec::new(),
            };
        let mut led = Vec::new();
        for target in targets {
            let decisive = |trace: &Trace| {
                trace.is_sure()
                    && (trace.verdict.depth >= Depth::Effect
                        || verdict.depth <= Depth::Symptom && trace.verdict.depth == Depth::Symptom)
                    && (trace.verdict.cause != verdict.cause
                        || trace.verdict.depth > verdict.depth
                        || trace.verdict.depth == verdict.depth && target.is("PersistentVolumeClaim"))
            };
            let found: Vec<_> = self.explain(target).into_iter().filter(decisive).collect();
            if !found.is_empty() && from.is_some() {
                self.reached.insert(&target.id);
            }
            for mut trace in found {
                let who = Trace::new(verdict.clone(), from)
                    .chain
                    .last()
                    .filter(|id| !id.name.is_empty())
                    .map_or("a client".into(), Subject::to_string);
                let through = if target.is("Service") && !verdict.what.contains(&target.id.name) {
                    format!(" ({})", target.id)
                } else {
                    String::new()
                };
                trace.via = format!("That is why {who} {}{through}.", clip(&verdict.what, 170));
                trace.rank = trace.rank.max(verdict.depth);
                trace.verdict.evidence.extend(verdict.evidence.first().cloned());
                led.push(trace);
            }
        }
        led
    }

    fn follow(&mut self, object: &'a Object, verdict: &Verdict) -> Vec<Trace> {
        self.follow_from(Some(object), verdict).into_iter().map(|trace| trace.under(object)).collect()
    }

    /// A pod can be Ready and do nothing but fail. Its log counts if it ends in an error that it repeats.
    fn overhear(&mut self, pod: &'a Object, fetch: bool) -> Vec<Trace> {
        if pod.holds("Ready") != Some(true) || pod.is_deleting() {
            return Vec::new();
        }
        if fetch {
            pod.items("spec.containers")
                .iter()
                .take(4)
                .for_each(|container| want_log(self.graph, pod, container.text("name")));
        }
        let stuck = [
            Cause::RbacForbidden,
            Cause::CredentialsExpired,
            Cause::CertificateUntrusted,
            Cause::ApiNotServed,
            Cause::HubUnreachable,
            Cause::WriteConflict,
        ];
        let ends_badly = |said: &&crate::snapshot::Log| {
            !said.previous && !said.pasted && said.lines.last().is_some_and(|(_, line)| log::is_error(line))
        };
        let logs: Vec<_> = self.graph.logs(pod, "").into_iter().filter(ends_badly).collect();
        let heard = logs.into_iter().flat_map(|said| {
            hear(Scene::of(self.graph, Some(pod)).within(&said.container), said, &mut self.noise)
        });
        let lasting =
            heard.filter(|it| it.from_end == 0 && it.count >= 3 && stuck.contains(&it.verdict.cause));
        // The pod does serve, so this weighs less than anything that is down.
        lasting
            .take(1)
            .map(|it| Trace { rank: Depth::Symptom, ..Trace::new(it.verdict.likely(), Some(pod)) })
            .collect()
    }

    /// An operator's trouble may be written only in the log of its healthy pod.
    fn overhear_below(&mut self, object: &'a Object) -> Vec<Trace> {
        let workloads =
            self.graph.links(object).into_iter().filter(|link| WORKLOADS.contains(&link.id.kind.as_str()));
        let pods: Vec<_> =
            workloads.filter_map(|workload| self.graph.pods_of(workload).first().copied()).take(6).collect();
        let mut traces = Vec::new();
        for pod in pods {
            let found = self.overhear(pod, true);
            if !found.is_empty() {
                self.reached.insert(&pod.id);
            }
            traces.extend(
                found.into_iter().map(|trace| Trace { rank: trace.verdict.depth, ..trace.under(object) }),
            );
        }
        traces
    }

    /// The warnings of a pod that is well now.
    fn set_aside(&mut self, pod: &Object) {
        const WHY: &str = "An old warning: the pod has got past it, and is well now.";
        let last = self.graph.held_events(pod).into_iter().rfind(|event| event.warning);
        if let Some(event) = last
            .filter(|_| self.noise.iter().all(|noise| noise.why != WHY) && symptom(self.graph, pod).is_none())
        {
            self.noise.push(Noise { text: clip(&self.graph.clean(&event.message), 300), why: WHY.into() });
        }
    }
}
