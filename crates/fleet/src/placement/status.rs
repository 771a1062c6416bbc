//! A Placement's status: what was chosen, and if that is too little, what kept the other clusters out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_api::Condition;
use muster_api::names::placement::{EVALUATED, MISCONFIGURED, SATISFIED};
use muster_api::placement::{DecisionGroupStatus, Placement, PlacementStatus};

use super::{Offer, Outcome, Recording, Rejection, Rules, Schedule};

pub fn status(
    placement: &Placement,
    rules: &Rules,
    offer: &Offer,
    schedule: &Schedule,
    now: Timestamp,
) -> PlacementStatus {
    let mut status = placement.status.clone();
    status.number_of_selected_clusters = Some(schedule.chosen().count() as i32);
    let groups =
        schedule.pages.chunk_by(|a, b| a.group_index == b.group_index).map(|pages| DecisionGroupStatus {
            decision_group_index: Some(pages[0].group_index as i32),
            decision_group_name: pages[0].group_name.clone(),
            decisions: pages.iter().map(|page| page.name.clone()).collect(),
            cluster_count: pages.iter().map(|page| page.clusters.len() as i32).sum(),
        });
    status.decision_groups = groups.collect();
    match schedule.recording {
        Recording::Updated => status.last_score_update_time = Some(now),
        Recording::Same => status.last_score_update_time = status.last_score_update_time.or(Some(now)),
        Recording::Off | Recording::Deferred(_) => {}
    }

    let failures = failures(schedule);
    let configured = match &rules.fault {
        Some(fault) => Condition::new(MISCONFIGURED, true, "Misconfigured", fault),
        // Upstream's spelling.
        None => Condition::new(MISCONFIGURED, false, "Succeedconfigured", "The spec is valid"),
    };
    let (reason, message) = satisfaction(placement, rules, offer, schedule, failures.as_deref());
    let satisfied = Condition::new(SATISFIED, reason == "AllDecisionsScheduled", reason, message);
    let evaluated = failures.map(|failures| Condition::new(EVALUATED, false, "EvaluationFailed", failures));
    if evaluated.is_none() {
        status.conditions.remove(EVALUATED);
    }
    for condition in [configured, satisfied].into_iter().chain(evaluated) {
        status.conditions.set(condition.at_generation(placement.metadata.generation), now);
    }
    status
}

fn satisfaction(
    placement: &Placement,
    rules: &Rules,
    offer: &Offer,
    schedule: &Schedule,
    failures: Option<&str>,
) -> (&'static str, String) {
    const SHORT: &str = "NotAllDecisionsScheduled";
    let chosen = schedule.chosen().count();
    if offer.bound == 0 {
        let remedy = "No cluster set is bound to this namespace; create a ManagedClusterSetBinding here";
        return ("NoManagedClusterSetBindings", remedy.into());
    }
    if offer.sets.is_empty() {
        let named = placement.spec.cluster_sets.join(", ");
        return ("NoIntersection", format!("None of spec.clusterSets ({named}) is bound to this namespace"));
    }
    if schedule.verdicts.is_empty() {
        let sets: Vec<_> = offer.sets.iter().map(|set| set.metadata.name.as_str()).collect();
        return ("AllManagedClusterSetsEmpty", format!("The sets ({}) have no clusters", sets.join(", ")));
    }
    if let Some(fault) = &rules.fault {
        return (SHORT, format!("Nothing new is chosen until this is corrected: {fault}"));
    }
    let qualified = schedule.verdicts.iter().any(|verdict| verdict.standing.is_some());
    match (rules.wanted, failures) {
        (wanted, _) if qualified && wanted.is_none_or(|wanted| chosen == wanted) => {
            ("AllDecisionsScheduled", "As many clusters are chosen as were asked for".into())
        }
        (_, None) if !qualified => {
            ("NoManagedClusterMatched", format!("No cluster qualifies{}", obstacles(schedule)))
        }
        (wanted, failures) => {
            let of = wanted.map(|wanted| format!(" of {wanted}")).unwrap_or_default();
            let failures = failures.map(|failures| format!("; {failures}")).unwrap_or_default();
            (SHORT, format!("{chosen}{of} clusters are chosen{failures}{}", obstacles(schedule)))
        }
    }
}

/// One example of each kind of obstacle. There are no counts, which would cost a write for every cluster that joins.
fn obstacles(schedule: &Schedule) -> String {
    let mut examples = BTreeMap::new();
    for verdict in schedule.verdicts.iter().filter(|verdict| !verdict.is_chosen()) {
        if !matches!(verdict.outcome, Outcome::Rejected(Rejection::Failed { .. })) {
            examples.entry(verdict.outcome.code()).or_insert(verdict);
        }
    }
    examples.values().map(|verdict| format!("; {} {}", verdict.cluster, verdict.outcome)).collect()
}

fn failures(schedule: &Schedule) -> Option<String> {
    let mut places = BTreeMap::new();
    for verdict in &schedule.verdicts {
        if let Outcome::Rejected(Rejection::Failed { place, error }) = verdict.outcome {
            places.entry(place).or_insert((0, verdict.cluster, error)).0 += 1;
        }
    }
    let lines = places.iter().map(|(place, (count, cluster, error))| match count {
        1 => format!("{place} fails on {cluster}, which is left out: {error}"),
        _ => format!("{place} fails on {count} clusters, which are left out; on {cluster}: {error}"),
    });
    lines.reduce(|all, line| format!("{all}; {line}"))
}
