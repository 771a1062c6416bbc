//! The rollouts, and one with its groups and history.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};
use muster_api::placement::PlacementDecision;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Kind};
use muster_fleet::rollout::choice::{self, Group};
use muster_fleet::rollout::label_of;
use muster_fleet::rollout::report::Phase;
use muster_fleet::rollout::revision::COMPLETE;
use muster_runtime::Scope;

use super::Page;
use super::cluster::gist;
use super::findings::{Origin, report};
use super::grid::{Tile, grid};
use crate::commands::rollout::history;
use crate::commands::rollout::status::Status;
use crate::commands::why::{Question, live};
use crate::console::html::{
    Tone, actions, badge, bar, command, empty, problem, prose, sentence, table, text, time,
};
use crate::console::hub::Hub;
use crate::console::route::{Query, Route};
use crate::problem::Problem;
use crate::view::rollout;

const STATES: [(&str, Tone, &str); 5] = [
    ("succeeded", Tone::Good, "Succeeded"),
    ("failed", Tone::Bad, "Failed"),
    ("progressing", Tone::Busy, "Progressing"),
    ("leaving", Tone::Unknown, "Leaving"),
    ("pending", Tone::Idle, "Pending"),
];
/// With more groups than this, only those that need looking at show their clusters.
const UNFOLDED: usize = 4;

fn phase(phase: Option<Phase>) -> Markup {
    let (tone, word) = match phase {
        None => (Tone::Idle, "Waiting for the hub"),
        Some(Phase::Complete) => (Tone::Good, "Complete"),
        Some(Phase::RollingOut) => (Tone::Busy, "Rolling out"),
        Some(Phase::AwaitingApproval) => (Tone::Idle, "Awaiting approval"),
        Some(Phase::Waiting) => (Tone::Idle, "Waiting"),
        Some(Phase::CompleteWithFailures) => (Tone::Bad, "Complete with failures"),
        Some(Phase::ClustersRefused) => (Tone::Bad, "Clusters refused"),
        Some(Phase::Stalled) => (Tone::Bad, "Stalled"),
        Some(Phase::Halted) => (Tone::Bad, "Halted"),
        Some(Phase::Invalid) => (Tone::Bad, "Invalid"),
    };
    badge(tone, word)
}

pub fn list(hub: &Hub) -> Page {
    let sets = hub.rollouts.all();
    let rows = html! {
        @for set in &sets {
            @let (key, verdict, summary) = (set.metadata.key(), rollout::verdict(set), &set.status.summary);
            tr {
                th scope="row" { a href=(Route::Rollout(key.clone())) { (text(&key.to_string())) } }
                td { (phase(verdict.as_ref().map(|it| it.phase))) }
                td { @if let Some(it) = &verdict { (it.revision) } }
                td { (summary.updated.unwrap_or(0)) " of " (summary.desired_total.unwrap_or(0)) }
                td.wide { @if let Some(it) = &verdict { (gist(&it.message)) } }
            }
        }
    };
    let advice = html!(p { "Deliver to a placement to start one: " (command("muster apply -f PATH --to placement/NAME")) });
    let body = html! {
        h1 { "Rollouts" }
        @if sets.is_empty() { (empty("There is no rollout.", advice)) }
        @else { (table(&["Rollout", "Phase", "Revision", "Updated", "Note"], rows)) }
    };
    Page::live("Rollouts", body)
}

pub async fn page(hub: &Hub, key: &Key) -> Result<Page, Problem> {
    let Some(set) = hub.rollouts.get(key)? else {
        return Ok(Page::missing(&format!("rollout {key}"), Route::Rollouts));
    };
    let works: Vec<_> = hub.works.indexed(&label_of(key)).iter().map(|work| work.1.clone()).collect();
    let status = Status::of(&set, &works);
    // One failure stands for all here. The fleet's page has each cause.
    let failed = status.clusters.iter().find(|it| it.state == "failed");
    let diagnosis = async {
        let question =
            Question { kind: "ManifestWork", namespace: &failed?.cluster, name: &failed?.work, cluster: "" };
        live::explain(&question, &hub.client, "").await.ok().filter(|it| !it.findings.is_empty())
    };
    let (groups, revisions, found) =
        tokio::join!(groups(hub, &set), history::entries(&hub.client, &set), diagnosis);
    let arguments = rollout::arguments(key);
    // What follows the counts is the failures, one of which is drawn in full.
    let told =
        if found.is_some() { status.message.split(": ").next().unwrap_or_default() } else { &status.message };
    let body = html! {
        h1 { (text(&key.to_string())) (phase(status.phase)) }
        p.lead { @if let Some(revision) = status.revision { "Revision " (revision) ": " } (gist(&sentence(told))) }
        @if let Some(why) = &status.rolled_back { div.notice.bad { p { (prose(&sentence(why))) } } }
        @if status.phase == Some(Phase::AwaitingApproval) {
            div.notice.unknown { p { "The next group waits for you: " (command(&format!("muster rollout approve {arguments}"))) } }
        }
        @if let Some(found) = found { section { h2 { "Why" } (report(&found, Origin::Hub, "")) } }
        section {
            h2 { "Progress" }
            @match groups {
                Ok(groups) => (progress(&groups, &status)),
                Err(why) => (problem(&why)),
            }
        }
        section {
            h2 { "History" }
            @match revisions {
                Ok(revisions) => (revisions_table(&revisions, &arguments)),
                Err(why) => (problem(&why)),
            }
        }
        (actions(&[
            ("Follow", format!("muster rollout status {arguments}")),
            ("Diagnose", format!("muster why rollout/{arguments}")),
            ("Go back", format!("muster rollout undo {arguments}")),
            ("Remove", format!("muster delete rollout {arguments}")),
        ]))
    };
    Ok(Page::live(&key.to_string(), body))
}

/// By placement.
async fn groups(hub: &Hub, set: &ManifestWorkReplicaSet) -> Result<Vec<(Key, Group)>, Problem> {
    let namespace = &set.metadata.namespace;
    let decisions = hub.client.list(&Scope::all(PlacementDecision::RESOURCE).within(namespace)).await?;
    let of = |name: &String| {
        choice::read_labelled(name, &decisions)
            .into_iter()
            .map(|it| (Key::new(namespace, name), it))
            .collect::<Vec<_>>()
    };
    Ok(set
        .spec
        .placement_refs
        .iter()
        .flat_map(|it| of(&it.name))
        .filter(|(_, group)| !group.clusters.is_empty())
        .collect())
}

fn progress(groups: &[(Key, Group)], status: &Status) -> Markup {
    let reported: HashMap<_, _> = status.clusters.iter().map(|it| (&*it.cluster, it)).collect();
    let one = |(placement, group): &(Key, Group)| {
        let mut counts = BTreeMap::<_, usize>::new();
        let tiles = group.clusters.iter().map(|cluster| {
            let found = reported.get(&**cluster);
            let (_, tone, state) = *STATES
                .iter()
                .find(|(name, ..)| found.is_some_and(|it| it.state == *name))
                .unwrap_or(&STATES[4]);
            *counts.entry(tone).or_default() += 1;
            // A failure's message starts with its reason, and is told in full above.
            let note =
                found.map_or("it has no work yet", |it| it.message.split(':').next().unwrap_or_default());
            Tile { cluster, tone, state, note: note.into() }
        });
        let tiles: Vec<_> = tiles.collect();
        let shares = STATES.map(|(_, tone, _)| (tone, counts.get(&tone).copied().unwrap_or_default()));
        let id = format!("group-{}-{}", placement.name, group.index);
        html! {
            details.group id=(id) open[groups.len() <= UNFOLDED || counts.contains_key(&Tone::Bad)] {
                summary {
                    strong { "Group " (group.index) " " (text(&group.name)) }
                    (bar(&shares))
                    span { (shares[0].1) " of " (tiles.len()) " succeeded" @if shares[1].1 > 0 { ", " (shares[1].1) " failed" } }
                }
                (grid(&format!("{id}-clusters"), tiles))
                p.quiet { "Chosen by placement " a href=(Route::Placement(placement.clone(), Query::default())) { (text(&placement.name)) } }
            }
        }
    };
    html! {
        @if groups.is_empty() { p { "No cluster is chosen. " a href=(Route::Placements) { "Its placement says why" } "." } }
        @for group in groups { (one(group)) }
    }
}

fn revisions_table(revisions: &[history::Entry], arguments: &str) -> Markup {
    let rows = html! {
        @for it in revisions.iter().rev() {
            tr {
                th scope="row" { (it.revision) }
                td { @if let Some(outcome) = &it.outcome { (badge(if outcome == COMPLETE { Tone::Good } else { Tone::Bad }, outcome)) } }
                td { (it.objects) }
                td { (time(it.created_at)) }
                td.wide { @if it.current { "Current" } @else { (command(&format!("muster rollout undo {arguments} --to-revision {}", it.revision))) } }
            }
        }
    };
    table(&["Revision", "Outcome", "Objects", "Made", "To go back to it"], rows)
}
