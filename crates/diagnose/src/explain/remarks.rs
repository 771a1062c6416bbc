//! Pasted lines that belong to no object: log excerpts, errors from a terminal, quotations in prose.

use super::hearing::{Heard, as_noise, hear};
use super::walk::{Trace, Walk};
use crate::cause::{Depth, Stage};
use crate::clue::Scene;
use crate::graph::Graph;
use crate::snapshot::{Fields, Log, Object};
use crate::symptom::{pod, symptom};
use crate::text::{clip, log, some_of};
use crate::verdict::Verdict;
use crate::{Cause, Confidence};

const RECOVERED: &str = "Later lines show that it got past this.";
const CONTRADICTED: &str = "Everything whose state was pasted is well now.";

/// Hands each verdict to the unwell pod that it can be about, and returns the walks of the rest.
pub fn read(walk: &mut Walk) -> Vec<Trace> {
    let graph = walk.graph;
    if !graph.is_paste() {
        return Vec::new();
    }
    let (unwell, well): (Vec<&Object>, Vec<_>) =
        graph.snapshot.objects.values().partition(|object| symptom(graph, object).is_some());
    let all_well = unwell.is_empty() && well.iter().any(|object| object.has("status"));
    let mut loose = Vec::new();
    let mut unread = None;
    for said in graph.snapshot.logs.iter().filter(|said| said.pasted) {
        let author = graph.get(&said.about.kind, &said.about.namespace, &said.about.name).found();
        if author.is_some_and(|author| author.is("Pod") && unwell.iter().any(|it| it.id == author.id)) {
            continue;
        }
        let before = walk.noise.len();
        let all = hear(Scene::of(graph, author).within(&said.container), said, &mut walk.noise);
        if all.is_empty() && walk.noise.len() == before && !said.prose {
            unread = last_error(graph, said, author).or(unread);
        }
        for heard in all {
            let of_a_ready_pod = || {
                let ready = well.iter().filter(|it| it.is("Pod") && it.holds("Ready") == Some(true));
                let mut names = ready.map(|pod| &pod.id.name).filter(|name| !name.is_empty());
                names.any(|name| heard.verdict.evidence.iter().any(|it| it.text.contains(name)))
            };
            let outlived = all_well && shows_in_status(heard.verdict.cause) && of_a_ready_pod();
            if let Some(why) =
                is_past(&heard, said, all_well, unwell.is_empty()).or(outlived.then_some(CONTRADICTED))
            {
                walk.noise.push(as_noise(&heard.verdict, why));
                continue;
            }
            let suspect = author.is_none().then(|| suspect(&unwell, &heard.verdict)).flatten();
            // Read again with the pod at hand, a rule can name its image, its limit or its neighbour.
            let again = suspect.and_then(|pod| {
                hear(Scene::of(graph, Some(pod)), said, &mut Vec::new())
                    .into_iter()
                    .find(|it| it.verdict.cause == heard.verdict.cause)
            });
            let verdict = again.map_or(heard.verdict, |it| it.verdict).when(said.prose, hearsay);
            match suspect.or(author.filter(|author| unwell.iter().any(|it| it.id == author.id))) {
                Some(object) => walk.hearsay.entry(&object.id).or_default().push(verdict),
                None => loose.push((verdict, author, heard.count)),
            }
        }
    }
    // A crashing pod and a log without a name, pasted together, belong together.
    let crashing = unwell.iter().copied().find(|it| it.is("Pod") && pod::stage(it) == Stage::Run);
    match (unread, crashing) {
        (Some((verdict, None)), Some(pod)) if graph.logs(pod, "").is_empty() => {
            let own = crate::rules::inspect(&Scene::of(graph, Some(pod)), pod)
                .into_iter()
                .find(|it| matches!(it.cause, Cause::ContainerExits | Cause::JobFailed));
            walk.hearsay.entry(&pod.id).or_default().extend(own.map(|own| Verdict {
                quote: verdict.quote,
                evidence: verdict.evidence,
                ..own.depth(Depth::Effect)
            }));
        }
        (Some((verdict, author)), _) if !all_well && unwell.is_empty() => loose.push((verdict, author, 1)),
        _ => {}
    }
    let walks = loose.into_iter().flat_map(|(verdict, author, weight)| {
        let led = walk.follow_from(None, &verdict);
        if led.is_empty() { vec![Trace { weight, ..Trace::new(verdict, author) }] } else { led }
    });
    walks.collect()
}

/// An error that no rule knows, at the end of a passage.
fn last_error<'a>(
    graph: &Graph,
    said: &Log,
    author: Option<&'a Object>,
) -> Option<(Verdict, Option<&'a Object>)> {
    let lines = said.lines.iter().rev().filter(|(_, line)| !log::is_frame(line)).take(6);
    let by_machine = |line: &str| {
        log::is_record(line)
            || author.is_some()
            || re!(r"^\s*(?:\w*(?:Error|Exception|error|FATAL|fatal|panic)\b[^:]{0,30}:|[\w./-]+: )")
                .is_match(line)
    };
    let (number, line) = lines
        .take_while(|(_, line)| !log::is_success(line))
        .find(|(_, line)| log::is_error(line) && by_machine(line))?;
    let text = graph.clean(&log::message(line));
    let remedy = "Add the `kubectl describe` of what is failing, and more of this log from before the error.";
    let verdict =
        Verdict::new(Cause::Unexplained, "reports an error that no rule explains", remedy).possible();
    Some((
        verdict.quoting(&clip(&text, 400)).because(format!("{}:{number}", said.source), clip(&text, 1200)),
        author,
    ))
}

/// Whether the cause would show in a pod's status if it still held.
fn shows_in_status(cause: Cause) -> bool {
    !matches!(cause.stage(), Stage::Run | Stage::Other)
        && !matches!(cause, Cause::ConfigMissing | Cause::PodNetworkFailure)
}

fn is_past(heard: &Heard, said: &Log, all_well: bool, none_unwell: bool) -> Option<&'static str> {
    let Verdict { cause, depth, .. } = heard.verdict;
    let weak = depth <= Depth::Effect && cause != Cause::WriteConflict;
    let visible = shows_in_status(cause);
    let drained = || said.lines.iter().rev().take(heard.from_end).any(|(_, line)| line.ends_with(" drained"));
    if cause == Cause::DisruptionBudgetBlocking && drained() {
        return Some(RECOVERED);
    }
    if heard.recovered
        && none_unwell
        && (weak || heard.count < 3 && (depth < Depth::Root || all_well) || all_well && heard.from_end >= 1)
    {
        Some(RECOVERED)
    } else if all_well
        && (said.prose && (weak || visible || cause == Cause::OutOfMemory)
            || weak && heard.count < 3 && heard.verdict.confidence < Confidence::Certain)
    {
        Some(CONTRADICTED)
    } else {
        None
    }
}

/// People guess with the same few words that programs report with.
fn hearsay(verdict: Verdict) -> Verdict {
    let guess = matches!(
        verdict.cause,
        Cause::OutOfMemory | Cause::ClockSkew | Cause::DisruptionBudgetBlocking | Cause::FinalizerBlocking
    );
    let depth = verdict.depth.min(if guess { Depth::Symptom } else { Depth::Link });
    verdict.likely().depth(depth).when(guess, Verdict::possible)
}

/// The unwell pod that has come just as far as this cause lets one.
fn suspect<'a>(unwell: &[&'a Object], verdict: &Verdict) -> Option<&'a Object> {
    let pods = || unwell.iter().copied().filter(|object| object.is("Pod"));
    if let Some(named) = verdict.named.last() {
        return pods().find(|pod| pod.id.name == named.name);
    }
    let fits = |pod: &&Object| match (verdict.cause, pod::stage(pod)) {
        (_, Stage::Other) => false,
        (Cause::ImageWrongArchitecture | Cause::ConfigMissing, Stage::Pull)
        | (Cause::PortInUse, Stage::Schedule) => true,
        (Cause::PvcUnbound, _) => false,
        (cause, stage) => cause.stage() == stage,
    };
    let mut fitting = pods().filter(fits);
    let first = fitting.next()?;
    // Between unrelated pods there is no telling, unless the line itself tells.
    let said = |pod: &&Object| verdict.evidence.iter().any(|it| it.text.contains(pod.family()));
    if fitting.all(|other| other.family() == first.family()) {
        Some(first)
    } else {
        pods().filter(fits).find(said)
    }
}

/// Mangled fields can lose a message to the wrong key. Unless the objects show that all is well, their lines
/// are read once more as plain messages.
fn by_wording_alone(graph: &Graph, unwell: bool) -> Vec<Trace> {
    let stated =
        || graph.snapshot.objects.values().any(|it| it.has("status.conditions") || it.has("status.phase"));
    if !unwell && stated() {
        return Vec::new();
    }
    let heard = hear(Scene::of(graph, None), &graph.snapshot.fields, &mut Vec::new()).into_iter();
    heard
        .filter(|it| it.verdict.depth >= Depth::Link)
        .map(|it| Trace::new(it.verdict.likely(), None))
        .collect()
}

/// A paste tells one story, so what is only a symptom there gives way to its cause.
pub fn fold(graph: &Graph, of_objects: Vec<Trace>, loose: Vec<Trace>) -> Vec<Trace> {
    let mut traces: Vec<_> = of_objects.into_iter().chain(loose).collect();
    if !graph.is_paste() {
        return traces;
    }
    if traces.iter().all(|trace| trace.verdict.cause == Cause::Unexplained) {
        traces.extend(by_wording_alone(graph, !traces.is_empty()));
    }
    traces.sort_by_key(|trace| std::cmp::Reverse(super::rank::order(trace)));
    let Some(top) = traces.first().map(|top| (top.verdict.cause, top.rank, top.chain.clone())) else {
        return traces;
    };
    let rest = traces.split_off(1);
    let (folded, mut kept): (Vec<_>, Vec<_>) = rest.into_iter().partition(|trace| {
        trace.verdict.cause == top.0 && (trace.chain.is_empty() || top.2.is_empty() || trace.rank < top.1)
            || trace.rank <= Depth::Symptom && trace.rank < top.1
    });
    let first = &mut traces[0];
    let others: Vec<_> = folded
        .iter()
        .flat_map(|trace| trace.chain.last())
        .filter(|id| !id.name.is_empty() && !top.2.contains(id))
        .collect();
    if first.via.is_empty() && !others.is_empty() {
        first.via = format!("Also unwell: {}.", some_of(others.iter().map(|id| id.to_string()), 3));
    }
    first.verdict.evidence.extend(
        folded
            .into_iter()
            .filter(|trace| trace.verdict.cause == top.0)
            .flat_map(|trace| trace.verdict.evidence),
    );
    // Lesser lines may be causes of their own, or follow from the first.
    kept.iter_mut()
        .filter(|trace| trace.rank < top.1)
        .for_each(|trace| trace.verdict.confidence = Confidence::Possible);
    traces.extend(kept);
    traces
}
