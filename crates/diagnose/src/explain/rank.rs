//! Folds the walks that end in one cause into one finding, and words it.

use std::collections::{BTreeSet, HashMap};

use super::contrast::distinctions;
use super::walk::Trace;
use crate::cause::{Depth, Stage};
use crate::graph::Graph;
use crate::text::{clip, some_of};
use crate::verdict::Verdict;
use crate::{Cause, Confidence, Finding, Subject};

/// For a summary, and for a remedy.
const TEXT_BYTES: usize = 600;
const EVIDENCE: usize = 4;

/// Larger is more important.
pub fn order(trace: &Trace) -> (bool, Depth, Confidence, bool, usize) {
    let confidence = trace.verdict.confidence;
    (confidence > Confidence::Possible, trace.rank, confidence, !trace.via.is_empty(), trace.weight)
}

pub fn findings(graph: &Graph, mut traces: Vec<Trace>) -> Vec<Finding> {
    traces.iter_mut().for_each(|trace| place_in_clusters(&mut trace.chain));
    // The longest chain speaks for its group, since it starts nearest to what the user sees.
    traces.sort_by_key(|trace| std::cmp::Reverse((order(trace), trace.chain.len())));
    let mut groups: Vec<(String, Vec<Trace>)> = Vec::new();
    let mut places = HashMap::new();
    for trace in traces {
        let fault = fault(graph, &trace);
        let place = *places.entry((trace.verdict.cause, fault.clone())).or_insert(groups.len());
        if place == groups.len() {
            groups.push((fault, Vec::new()));
        }
        groups[place].1.push(trace);
    }
    let mut found: Vec<_> =
        groups.into_iter().map(|(fault, group)| (order(&group[0]), finding(graph, fault, &group))).collect();
    found.sort_by_key(|((sure, rank, confidence, ..), finding)| {
        std::cmp::Reverse((*sure, *rank, *confidence, finding.affected.len()))
    });
    found.into_iter().map(|(_, finding)| finding).collect()
}

/// From a work, an add-on or a cluster downwards, everything is on that cluster.
fn place_in_clusters(chain: &mut [Subject]) {
    let mut cluster = String::new();
    for step in chain {
        match step.kind.as_str() {
            "ManifestWork" | "ManagedClusterAddOn" => cluster = step.namespace.clone(),
            "ManagedCluster" => cluster = step.name.clone(),
            _ => {}
        }
        step.cluster = cluster.clone();
    }
}

fn fault(graph: &Graph, trace: &Trace) -> String {
    match trace.chain.last() {
        Some(id) if trace.verdict.fault.is_empty() => {
            match graph.snapshot.objects.get(&Subject { cluster: String::new(), ..id.clone() }) {
                // One delivery has a work of the same name on each cluster.
                _ if !id.cluster.is_empty() && id.kind != "ManagedCluster" => {
                    format!("{} {}", id.kind, id.name)
                }
                Some(object) => format!("{}/{}", id.namespace, object.family()),
                None => format!("{}/{}", id.namespace, id.name),
            }
        }
        _ => trace.verdict.fault.clone(),
    }
}

fn finding(graph: &Graph, fault: String, group: &[Trace]) -> Finding {
    let tidy = |id: &Subject| {
        let [cluster, kind, namespace, name] = [&id.cluster, &id.kind, &id.namespace, &id.name]
            .map(|part| clip(&crate::text::sentence(part), 253));
        Subject { cluster, kind, namespace, name }
    };
    let (first, verdict) = (&group[0], &group[0].verdict);
    let chain: Vec<_> = first.chain.iter().filter(|id| !id.name.is_empty()).map(tidy).collect();
    let subject = first.chain.last().map(tidy).unwrap_or_default();
    let shown = group.iter().flat_map(|trace| trace.chain.last().into_iter().chain(&trace.alike));
    let affected: Vec<_> =
        shown.filter(|id| !id.name.is_empty()).map(tidy).collect::<BTreeSet<_>>().into_iter().collect();
    let distinctions = distinctions(graph, group);

    let mut summary = if verdict.relayed {
        verdict.what.clone()
    } else {
        format!("{} {}.", who(&subject, verdict), verdict.what)
    };
    let clusters: BTreeSet<_> =
        affected.iter().map(|id| id.cluster.as_str()).filter(|name| !name.is_empty()).collect();
    let others = affected.iter().filter(|id| **id != subject).map(|id| {
        if id.namespace == subject.namespace && id.kind == subject.kind {
            id.name.clone()
        } else {
            id.to_string()
        }
    });
    let spread = match clusters.len() {
        0 if affected.len() > 1 => format!(" So it is with {}.", some_of(others, 2)),
        0 => String::new(),
        1 if subject.kind == "ManagedCluster" => String::new(),
        1 if subject.cluster.is_empty() => String::new(),
        1 => format!(" It is on cluster {}.", subject.cluster),
        count => format!(" So it is on {count} clusters: {}.", some_of(&clusters, 3)),
    };
    let apart = crate::text::around(" Unlike the healthy clusters: ", &some_of(&distinctions, 2), ".");
    let via = group
        .iter()
        .map(|trace| &trace.via)
        .find(|via| !via.is_empty())
        .map_or(String::new(), |via| format!(" {via}"));
    // The more that the quotation has to add, the less room the rest gets.
    let quote = Some(verdict.quote.trim_end_matches(['.', ' ']))
        .filter(|quote| !quote.is_empty() && !summary.contains(quote));
    let extras = clip(&format!("{via}{apart}"), 260);
    summary = clip(
        &summary,
        TEXT_BYTES - extras.len() - if clusters.is_empty() { 0 } else { spread.len().min(150) },
    );
    if let Some(quote) = quote {
        let room = TEXT_BYTES.saturating_sub(summary.len() + extras.len().min(120) + 12);
        if room >= 40 {
            summary += &format!(" It says: {}.", clip(quote, room));
        }
    }
    for part in if clusters.is_empty() { [extras, spread] } else { [spread, extras] } {
        if summary.len() + part.len() <= TEXT_BYTES {
            summary += &part;
        }
    }

    let mut evidence = Vec::new();
    for item in &verdict.evidence {
        let item = crate::Evidence { source: graph.clean(&item.source), text: graph.clean(&item.text) };
        let stem = |text: &str| text.chars().rev().take(40).collect::<String>();
        if evidence.len() < EVIDENCE
            && evidence.iter().all(|held: &crate::Evidence| stem(&held.text) != stem(&item.text))
        {
            evidence.push(item);
        }
    }
    Finding {
        cause: verdict.cause,
        summary: clip(&graph.clean(&summary), TEXT_BYTES),
        subject,
        chain,
        evidence,
        remedy: clip(&graph.clean(&verdict.remedy), TEXT_BYTES),
        confidence: verdict.confidence,
        affected,
        distinctions,
        fault,
    }
}

fn who(subject: &Subject, Verdict { cause, what, .. }: &Verdict) -> String {
    match (cause, cause.stage()) {
        _ if !subject.name.is_empty() => subject.to_string(),
        _ if !subject.kind.is_empty() && subject.kind != "Pod" => format!("The {}", subject.kind),
        (Cause::PvcUnbound, _) if subject.kind.is_empty() && what.starts_with("gets no volume") => {
            "A claim".into()
        }
        (Cause::HubUnreachable | Cause::CsrPending, _) => "An agent".into(),
        (Cause::CatalogUnavailable | Cause::ResolutionFailed | Cause::OperatorGroupInvalid, _) => {
            "An operator".into()
        }
        (Cause::QuotaExceeded | Cause::PodSecurityDenied | Cause::ServiceAccountMissing, _) => {
            "A workload".into()
        }
        (Cause::FinalizerBlocking | Cause::ManifestInvalid | Cause::OwnershipConflict, _) => {
            "An object".into()
        }
        (
            Cause::DisruptionBudgetBlocking
            | Cause::OutOfMemory
            | Cause::ProbeFailing
            | Cause::CommandNotFound,
            _,
        ) => "A pod".into(),
        (_, Stage::Schedule | Stage::Pull | Stage::Start) => "A pod".into(),
        _ => "A program".into(),
    }
}
