//! Placements as `muster get` shows them, and the explanation of one, which runs the hub's own scheduler on what
//! the hub holds now.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::names::label::PLACEMENT;
use muster_api::names::placement::{EVALUATED, MISCONFIGURED, SATISFIED};
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::score::AddOnPlacementScore;
use muster_api::{Conditions, Key, Kind, Truth};
use muster_fleet::placement::{Offer, Rules, Usage, is_suspended, listed, schedule, status};
use muster_fleet::registration::liveness::as_tainted;
use muster_runtime::{Client, Scope};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lookup;
use super::words::{age, count, some_of};
use crate::output::{one_line, table};
use crate::problem::Problem;

pub fn row(placement: &Placement, now: Timestamp) -> Vec<String> {
    let Placement { metadata, status, .. } = placement;
    let current = status
        .conditions
        .get(SATISFIED)
        .filter(|c| c.observed_generation.is_none_or(|g| g == metadata.generation));
    let note = match current {
        _ if is_suspended(placement) => "scheduling is disabled by an annotation",
        None => "waiting for the hub to schedule it",
        Some(_) => trouble(&status.conditions).unwrap_or_default(),
    };
    vec![
        metadata.namespace.clone(),
        metadata.name.clone(),
        current.map_or("-".into(), |condition| condition.status.to_string()),
        status.number_of_selected_clusters.map_or("-".into(), |number| number.to_string()),
        age(metadata.creation_timestamp, now),
        note.into(),
    ]
}

pub fn groups(placement: &Placement) -> String {
    let rows = placement.status.decision_groups.iter().map(|group| {
        let index = group.decision_group_index.unwrap_or(0).to_string();
        [index, group.decision_group_name.clone(), group.cluster_count.to_string(), some_of(&group.decisions)]
    });
    if rows.len() == 0 {
        String::new()
    } else {
        format!("\n{}", table(&["GROUP", "NAME", "CLUSTERS", "DECISIONS"], rows))
    }
}

pub fn trouble(conditions: &Conditions) -> Option<&str> {
    let bad = [(MISCONFIGURED, Truth::True), (SATISFIED, Truth::False), (EVALUATED, Truth::False)];
    let found = bad.iter().find_map(|(kind, status)| conditions.get(kind).filter(|c| c.status == *status));
    found.map(|condition| condition.message.as_str())
}

#[derive(Serialize)]
pub struct Explanation {
    namespace: String,
    name: String,
    suspended: bool,
    pub conditions: Conditions,
    /// Qualifying clusters by rank, then the rest by name.
    pub clusters: Vec<Line>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub name: String,
    pub chosen: bool,
    /// Whether the placement's decisions list it at present.
    listed: bool,
    pub cause: &'static str,
    reason: String,
    rank: Option<usize>,
    score: Option<i64>,
    scores: Vec<Score>,
    group_index: Option<usize>,
    group_name: String,
}

#[derive(Serialize)]
struct Score {
    prioritizer: String,
    weight: i64,
    score: i64,
}

pub async fn all<T: Kind + DeserializeOwned>(
    client: &Client,
    namespace: &str,
) -> Result<Vec<Arc<T>>, Problem> {
    lookup::list(client, &Scope::all(T::RESOURCE).within(namespace)).await
}

pub async fn explain(
    client: &Client,
    placement: &Placement,
    mut clusters: Vec<Arc<ManagedCluster>>,
) -> Result<Explanation, Problem> {
    let (key, rules, now) = (placement.metadata.key(), Rules::compile(placement), Timestamp::now());
    let (sets, bindings, decisions, reports) = tokio::try_join!(
        all::<ManagedClusterSet>(client, ""),
        all(client, &key.namespace),
        all::<PlacementDecision>(client, ""),
        async {
            if rules.reads_score(None) {
                all::<AddOnPlacementScore>(client, "").await
            } else {
                Ok(Vec::new())
            }
        },
    )?;
    let find = |name: &str| Ok::<_, Infallible>(sets.iter().find(|set| set.metadata.name == name).cloned());
    let Ok(offer) = Offer::new(&placement.spec, &bindings, find);
    let mut scores = HashMap::<_, Vec<_>>::new();
    reports
        .iter()
        .for_each(|report| scores.entry(&report.metadata.namespace).or_default().push(report.clone()));
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for decision in decisions.iter().filter(|decision| !decision.metadata.is_deleting()) {
        if let Some(owner) = decision.metadata.label(PLACEMENT) {
            owned.entry(Key::new(&decision.metadata.namespace, owner)).or_default().push(decision.clone());
        }
    }
    let mut usage = Usage::default();
    owned.iter().for_each(|(owner, decisions)| usage.record(owner, listed(decisions)));
    let current = owned.remove(&key).unwrap_or_default();

    clusters.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let (candidates, others): (Vec<_>, Vec<_>) = clusters.iter().partition(|cluster| offer.includes(cluster));
    let assess = |cluster: &&Arc<ManagedCluster>| {
        let name = &cluster.metadata.name;
        (
            name.as_str().into(),
            rules.assess(&as_tainted(cluster, now), scores.get(name).map_or(&[], Vec::as_slice), now).into(),
        )
    };
    let assessed: Vec<_> = candidates.iter().map(assess).collect();
    let schedule = schedule(&rules, &assessed, &current, &usage, None);

    let pages: HashMap<_, _> = schedule
        .pages
        .iter()
        .flat_map(|page| page.clusters.iter().map(move |name| (name.as_str(), page)))
        .collect();
    let judged = schedule.verdicts.iter().map(|verdict| Line {
        name: verdict.cluster.into(),
        chosen: verdict.is_chosen(),
        listed: false,
        cause: verdict.outcome.code(),
        reason: verdict.outcome.to_string(),
        rank: verdict.standing.map(|standing| standing.rank),
        score: verdict.standing.map(|standing| standing.total),
        scores: (verdict.standing.into_iter().flat_map(|standing| schedule.scores(standing)))
            .map(|(name, weight, score)| Score { prioritizer: name.into(), weight, score })
            .collect(),
        group_index: pages.get(verdict.cluster).map(|page| page.group_index),
        group_name: pages.get(verdict.cluster).map(|page| page.group_name.clone()).unwrap_or_default(),
    });
    let outside = others.iter().map(|cluster| {
        let (cause, reason) = match cluster.metadata.is_deleting() {
            true => ("deleting", "is being deleted"),
            false => ("not-in-set", "is in no set that this placement may use"),
        };
        Line { name: cluster.metadata.name.clone(), cause, reason: reason.into(), ..Line::default() }
    });
    let mut lines: Vec<_> = judged.chain(outside).collect();
    let present: HashSet<_> = listed(&current).collect();
    lines.iter_mut().for_each(|line| line.listed = present.contains(line.name.as_str()));
    lines.sort_by(|a, b| (a.rank.is_none(), a.rank, &a.name).cmp(&(b.rank.is_none(), b.rank, &b.name)));
    Ok(Explanation {
        suspended: is_suspended(placement),
        conditions: status(placement, &rules, &offer, &schedule, now).conditions,
        clusters: lines,
        namespace: key.namespace,
        name: key.name,
    })
}

impl Explanation {
    /// Why what it explains is not what the placement's decisions say, if so.
    pub fn caveat(&self) -> Option<&'static str> {
        if self.suspended {
            return Some("Scheduling is disabled by an annotation; this is what the hub would choose.");
        }
        self.clusters.iter().any(|line| line.chosen != line.listed).then_some(
            "Its decisions differ: the hub has yet to catch up, or other placements have since moved the Balance \
             scores, which alone does not reschedule.",
        )
    }

    pub fn text(&self) -> String {
        let chosen = self.clusters.iter().filter(|line| line.chosen).count();
        let mut text = format!(
            "{}/{} chooses {chosen} of {}.\n",
            self.namespace,
            self.name,
            count(self.clusters.len(), "cluster")
        );
        if let Some(trouble) = trouble(&self.conditions) {
            text += &format!("{}\n", one_line(trouble));
        }
        text.extend(self.caveat().map(|caveat| format!("{caveat}\n")));
        let header = ["CLUSTER", "CHOSEN", "GROUP", "RANK", "SCORE", "WHY"];
        text + "\n" + &table(&header, self.clusters.iter().map(Line::row))
    }
}

impl Line {
    pub fn row(&self) -> [String; 6] {
        let chosen = match (self.chosen, self.listed) {
            (true, true) => "yes",
            (true, false) => "yes (not listed)",
            (false, true) => "no (still listed)",
            (false, false) => "no",
        };
        let terms: Vec<_> =
            self.scores.iter().map(|s| format!("{} {}×{}", s.prioritizer, s.score, s.weight)).collect();
        let terms = if terms.is_empty() { String::new() } else { format!(" ({})", terms.join(", ")) };
        [
            self.name.clone(),
            chosen.into(),
            self.group_index.map_or("-".into(), |index| format!("{index} {}", self.group_name)),
            self.rank.map_or("-".into(), |rank| rank.to_string()),
            self.score.map_or("-".into(), |score| score.to_string()),
            format!("{}{terms}", self.reason),
        ]
    }
}
