//! The fleet at a glance: what is wrong, and then every cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use maud::{Markup, html};
use muster_api::cluster::ManagedCluster;
use muster_fleet::sets::contains;

use super::grid::{Tile, grid};
use super::{Page, troubles};
use crate::commands::status::overview::Row;
use crate::console::html::{Tone, badge, bar, command, empty, text};
use crate::console::hub::Hub;
use crate::console::route::{Query, Route};
use crate::view::words::count;

const STATES: [(Tone, &str); 5] = [
    (Tone::Bad, "Failing"),
    (Tone::Unknown, "Silent"),
    (Tone::Busy, "Settling"),
    (Tone::Idle, "Not joined"),
    (Tone::Good, "Healthy"),
];
const MOST_CHOICES: usize = 200;

pub fn state(row: &Row, troubled: bool) -> (Tone, &'static str) {
    let works = row.works.unwrap_or_default();
    STATES[match row.available {
        _ if !row.accepted || !row.joined => 3,
        None => 1,
        _ if troubled => 0,
        _ if works.settling > 0 || works.applied < works.total => 2,
        _ => 4,
    }]
}

pub async fn page(hub: &Hub, query: &Query) -> Page {
    let (overview, sets) = (hub.overview(Timestamp::now()), hub.sets.all());
    // Read at the same moment as the overview, and so in the order of its rows.
    let clusters = hub.clusters.all();
    let groups = troubles::groups(hub, &overview);
    let mut causes = HashMap::<&str, Vec<&str>>::new();
    for group in &groups {
        group.clusters.iter().for_each(|cluster| causes.entry(cluster).or_default().push(&group.cause));
    }
    let set = sets.iter().find(|set| set.metadata.name == query.get("set"));
    let (mut counts, mut tiles) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (row, cluster) in overview.clusters.iter().zip(&clusters) {
        let own = causes.get(&*row.name).map_or(&[][..], Vec::as_slice);
        let (tone, state) = state(row, !own.is_empty());
        *counts.entry(tone).or_default() += 1;
        let passes = |filter: &str, test: &dyn Fn(&str) -> bool| {
            query.get(filter).is_empty() || test(query.get(filter))
        };
        let labels = &cluster.1.metadata.labels;
        if passes("q", &|words| mentions(&cluster.1, words))
            && passes("label", &|terms| has_labels(labels, terms))
            && passes("set", &|_| set.is_some_and(|set| contains(set, labels)))
            && passes("version", &|version| row.version.as_deref() == Some(version))
            && passes("state", &|wanted| wanted == state)
            && passes("cause", &|cause| own.contains(&cause))
        {
            let works = row.works.unwrap_or_default();
            let note = row
                .version
                .iter()
                .cloned()
                .chain([count(works.total, "work")])
                .collect::<Vec<_>>()
                .join(" · ");
            tiles.push(Tile { cluster: &row.name, tone, state, note });
        }
    }
    let shares = STATES.map(|(tone, _)| (tone, counts.get(&tone).copied().unwrap_or_default()));
    let versions: BTreeSet<_> = overview.clusters.iter().filter_map(|row| row.version.as_deref()).collect();
    let choices = [
        ("set", "Set", sets.iter().map(|set| &*set.metadata.name).collect::<Vec<_>>()),
        ("version", "Version", versions.into_iter().collect()),
        ("state", "State", STATES.iter().map(|(_, state)| *state).collect()),
    ];
    let body = html! {
        h1 { "Fleet" span.quiet { (count(clusters.len(), "cluster")) } }
        @if !clusters.is_empty() {
            (bar(&shares))
            p.legend {
                @for ((tone, number), (_, state)) in shares.into_iter().zip(STATES).filter(|((_, number), _)| *number > 0) {
                    a href=(Route::Fleet(Query::default().with("state", state))) { (badge(tone, state)) " " (number) }
                }
                @if groups.is_empty() { span.quiet { "Nothing is wrong now." } }
            }
        }
        @if !groups.is_empty() { (troubles::section(hub, &groups).await) }
        @if clusters.is_empty() {
            (empty("No cluster has joined yet.", html! {
                p { "Bring one in from here with its kubeconfig, and it appears on this page:" }
                p { (command("muster import NAME --cluster-kubeconfig FILE")) }
                p { "Or make a token for " code { "muster join" } " on that cluster: " (command("muster token")) }
            }))
        } @else {
            section {
                h2 { "Clusters" @if !query.is_empty() { span.quiet role="status" { (tiles.len()) " of " (clusters.len()) } } }
                (filters(query, &choices))
                @if tiles.is_empty() {
                    (empty("No cluster matches.", html!(p { a href="/" { "Clear the filters" } })))
                } @else {
                    (grid("clusters", tiles))
                }
            }
        }
    };
    Page::live(&if groups.is_empty() { "Fleet".into() } else { format!("({}) Fleet", groups.len()) }, body)
}

fn filters(query: &Query, choices: &[(&str, &str, Vec<&str>)]) -> Markup {
    html! {
        form.filters #filters role="search" action="/" {
            label { "Search" input #q type="search" name="q" value=(query.get("q")) placeholder="Name or label value   /" autocomplete="off"; }
            label { "Labels" input #label type="search" name="label" value=(query.get("label")) placeholder="env=prod,tier!=edge" autocomplete="off"; }
            @for (name, title, values) in choices {
                @let chosen = query.get(name);
                label {
                    (title)
                    select id=(name) name=(name) {
                        option value="" { "Any" }
                        @for value in values.iter().take(MOST_CHOICES).filter(|it| **it != chosen).chain([&chosen]).filter(|it| !it.is_empty()).collect::<BTreeSet<_>>() {
                            option value=(value) selected[*value == chosen] { (text(value)) }
                        }
                    }
                }
            }
            @if !query.get("cause").is_empty() {
                label.check { input #cause type="checkbox" name="cause" value=(query.get("cause")) checked; (text(query.get("cause"))) }
            }
            button.unseen type="submit" tabindex="-1" { "Filter" }
        }
    }
}

/// Each word is in the name or in a label's value.
fn mentions(cluster: &ManagedCluster, words: &str) -> bool {
    let texts = || cluster.metadata.labels.values().chain([&cluster.metadata.name]);
    words.to_lowercase().split_whitespace().all(|word| texts().any(|text| text.to_lowercase().contains(word)))
}

/// Terms as kubectl takes them, but for `in` and `notin`.
fn has_labels(labels: &BTreeMap<String, String>, terms: &str) -> bool {
    let is = |key: &str, value: &str| {
        labels.get(key.trim()).is_some_and(|it| it == value.trim_start_matches('=').trim())
    };
    terms.split(',').map(str::trim).filter(|term| !term.is_empty()).all(|term| {
        match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
            (Some((key, value)), ..) => !is(key, value),
            (_, Some((key, value)), _) => is(key, value),
            (.., Some(key)) => !labels.contains_key(key.trim()),
            _ => labels.contains_key(term),
        }
    })
}

#[test]
fn labels_are_filtered_as_people_type_them() {
    let labels = [("env".into(), "prod".into()), ("gpu".into(), String::new())].into();
    for terms in ["env=prod", " env == prod , gpu,", "env!=test,tier!=edge", "!tier", "gpu="] {
        assert!(has_labels(&labels, terms), "{terms}");
    }
    for terms in ["env=pro", "env=prod,tier", "env!=prod", "!gpu", "tier="] {
        assert!(!has_labels(&labels, terms), "{terms}");
    }
}
