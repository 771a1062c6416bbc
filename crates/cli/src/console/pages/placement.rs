//! The placements, and for one why each cluster is in or out.

use std::collections::BTreeMap;

use maud::{Markup, html};
use muster_api::Key;
use muster_api::names::placement::SATISFIED;
use muster_api::placement::Placement;

use super::Page;
use crate::console::html::{Tone, actions, badge, bar, empty, prose, sentence, table, text};
use crate::console::hub::Hub;
use crate::console::route::{Query, Route};
use crate::problem::Problem;
use crate::view::placement::{Line, explain, trouble};
use crate::view::rollout::arguments;
use crate::view::words::count;

const MOST_ROWS: usize = 200;

fn standing(placement: &Placement) -> Markup {
    match trouble(&placement.status.conditions) {
        Some(_) => badge(Tone::Bad, "Unsatisfied"),
        None if placement.status.conditions.is_true(SATISFIED) => badge(Tone::Good, "Satisfied"),
        None => badge(Tone::Idle, "Not scheduled"),
    }
}

pub fn list(hub: &Hub) -> Page {
    let placements = hub.placements.all();
    let rows = html! {
        @for it in &placements {
            @let key = it.metadata.key();
            tr {
                th scope="row" { a href=(Route::Placement(key.clone(), Query::default())) { (text(&key.to_string())) } }
                td { (standing(it)) }
                td { (it.status.number_of_selected_clusters.unwrap_or(0)) }
                td.wide { (prose(trouble(&it.status.conditions).unwrap_or_default())) }
            }
        }
    };
    let advice = html!(p { "A Placement chooses clusters by their labels and claims. Apply one to the hub with kubectl, in a namespace that a cluster set is bound to." });
    let body = html! {
        h1 { "Placements" }
        @if placements.is_empty() { (empty("There is no placement.", advice)) }
        @else { (table(&["Placement", "State", "Chosen", "Note"], rows)) }
    };
    Page::live("Placements", body)
}

pub async fn page(hub: &Hub, key: &Key, query: &Query) -> Result<Page, Problem> {
    let Some(placement) = hub.placements.get(key)? else {
        return Ok(Page::missing(&format!("placement {key}"), Route::Placements));
    };
    let explanation =
        explain(&hub.client, &placement, hub.clusters.all().iter().map(|it| it.1.clone()).collect()).await?;
    let all = &explanation.clusters;
    let mut causes = BTreeMap::<_, usize>::new();
    all.iter().for_each(|line| *causes.entry((!line.chosen, line.cause)).or_default() += 1);
    let chosen = all.iter().filter(|line| line.chosen).count();
    let is_asked =
        |line: &&Line| line.name.contains(query.get("q")) && ["", line.cause].contains(&query.get("cause"));
    let asked: Vec<_> = all.iter().filter(is_asked).collect();
    let here = |query| Route::Placement(key.clone(), query);
    let body = html! {
        h1 { (text(&key.to_string())) (standing(&placement)) }
        p.lead { "It chooses " (chosen) " of " (count(all.len(), "cluster")) "." }
        @if let Some(why) = trouble(&explanation.conditions) { div.notice.bad { p { (prose(&sentence(why))) } } }
        @if let Some(caveat) = explanation.caveat() { div.notice.unknown { p { (caveat) } } }
        (bar(&[(Tone::Good, chosen), (Tone::Idle, all.len() - chosen)]))
        p.legend {
            @for ((out, cause), number) in causes {
                a href=(here(Query::default().with("cause", cause))) { (badge(if out { Tone::Idle } else { Tone::Good }, cause)) " " (number) }
            }
        }
        section {
            h2 { "Why each cluster is in or out" }
            form.filters #filters role="search" action=(here(Query::default())) {
                label { "Search" input #q type="search" name="q" value=(query.get("q")) placeholder="Name   /" autocomplete="off"; }
                @if !query.get("cause").is_empty() {
                    label.check { input #cause type="checkbox" name="cause" value=(query.get("cause")) checked; (text(query.get("cause"))) }
                }
            }
            (table(&["Cluster", "Chosen", "Group", "Rank", "Score", "Why"], html!(@for line in asked.iter().take(MOST_ROWS) { (row(line)) })))
            @if asked.len() > MOST_ROWS { p.quiet { "The first " (MOST_ROWS) " of " (asked.len()) " are shown. Search for any other." } }
        }
        (actions(&[
            ("Explain", format!("muster get placement {} --explain", arguments(key))),
            ("Deliver to it", format!("muster apply -f PATH --to placement/{key}")),
        ]))
    };
    Ok(Page::live(&key.to_string(), body))
}

fn row(line: &Line) -> Markup {
    let [name, chosen, group, rank, score, why] = line.row();
    html! {
        tr {
            th scope="row" { a href=(Route::Cluster(name.clone())) { (text(&name)) } }
            td { (badge(if line.chosen { Tone::Good } else { Tone::Idle }, &chosen)) }
            td { (text(&group)) } td { (rank) } td { (score) }
            td.wide { (prose(&why)) }
        }
    }
}
