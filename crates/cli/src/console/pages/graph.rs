//! A channel's upgrade graph as a picture: its versions from the newest down, and an arrow for each upgrade.

use std::collections::HashMap;

use maud::{Markup, html};
use muster_catalog::{Channel, Entry, Package, graph};

use crate::console::html::text;

const ROW: usize = 40;
/// Where the versions' dots are. Arcs bend to the left of them, and ranges are marked beside the arcs.
const SPINE: usize = 110;
const WIDTH: usize = 420;
const MOST_VERSIONS: usize = 400;

#[derive(Debug, PartialEq)]
struct Edge {
    kind: &'static str,
    /// Rows.
    from: usize,
    to: usize,
}

/// A range is drawn from the oldest version in it, since it would otherwise be an arrow from each.
fn edges(package: &Package, entries: &[&Entry]) -> Vec<Edge> {
    let rows: HashMap<_, _> = entries.iter().enumerate().map(|(row, entry)| (&entry.name, row)).collect();
    let mut edges = Vec::new();
    for (to, entry) in entries.iter().enumerate() {
        let range = entry.skip_range.as_ref().and_then(|range| range.as_ref().ok());
        let admits = |older: &&Entry| {
            let version = package.bundle(&older.name).and_then(|bundle| bundle.version.as_ref().ok());
            range.zip(version).is_some_and(|(range, version)| range.admits(version))
        };
        let named =
            [("replaces", &entry.replaces)].into_iter().chain(entry.skips.iter().map(|name| ("skips", name)));
        let named = named.filter_map(|(kind, name)| Some((kind, *rows.get(name)?)));
        for (kind, from) in
            named.chain(range.and_then(|_| entries.iter().rposition(admits)).map(|from| ("range", from)))
        {
            if from != to && !edges.iter().any(|it: &Edge| (it.from, it.to) == (from, to)) {
                edges.push(Edge { kind, from, to });
            }
        }
    }
    edges
}

pub fn legend() -> Markup {
    html! {
        p.legend {
            @for (kind, meaning) in [("replaces", "is replaced by"), ("skips", "is skipped by"), ("range", "and all newer may jump to")] {
                span { svg.graph width="34" height="10" aria-hidden="true" { path class=(kind) d="M0 5H34" {} } " " (meaning) }
            }
        }
    }
}

pub fn picture(package: &Package, channel: &Channel) -> Markup {
    let mut entries: Vec<_> = channel.entries.iter().collect();
    entries.sort_by_cached_key(|entry| {
        std::cmp::Reverse(package.bundle(&entry.name).and_then(|it| it.version.as_ref().ok()))
    });
    entries.truncate(MOST_VERSIONS);
    let (heads, height) = (graph::heads(channel), entries.len() * ROW);
    let middle = |row: usize| row * ROW + ROW / 2;
    let path = |Edge { kind, from, to }: &Edge| {
        let (start, end, span) = (middle(*from), middle(*to), from.abs_diff(*to));
        if *kind == "replaces" && *from == to + 1 {
            return format!("M{SPINE} {}V{}", start - 8, end + 10);
        }
        let bend = SPINE.saturating_sub(10 + 400 * span / (span + 2) / 3);
        format!("M{} {start}C{bend} {start} {bend} {} {} {}", SPINE - 8, end + 12, SPINE - 10, end + 2)
    };
    html! {
        svg.graph viewBox={ "0 0 " (WIDTH) " " (height) } width=(WIDTH) role="img" {
            title { (graph::draw(package, channel).lines().take(2 * MOST_VERSIONS).map(text).collect::<Vec<_>>().join("\n")) }
            marker #arrow viewBox="0 0 6 6" refX="5" refY="3" markerWidth="5" markerHeight="5" orient="auto" { path d="M0 0L6 3L0 6Z" {} }
            @for edge in edges(package, &entries) { path class=(edge.kind) d=(path(&edge)) marker-end="url(#arrow)" {} }
            @for (row, entry) in entries.iter().enumerate() {
                @let (bundle, is_head) = (package.bundle(&entry.name), heads.iter().any(|head| head.name == entry.name));
                circle.head[is_head] cx=(SPINE) cy=(middle(row)) r="6" {}
                text x=(SPINE + 16) y=(middle(row) + 5) {
                    (text(&bundle.map_or_else(|| entry.name.clone(), |it| it.shown_version())))
                    tspan.quiet {
                        @if is_head { " · head" }
                        @if bundle.is_none() { " · not in the catalog" }
                        @if bundle.is_some_and(|it| package.is_deprecated(it)) { " · deprecated" }
                        @if let Some(Ok(range)) = &entry.skip_range { " · from " (text(&range.to_string())) }
                    }
                }
            }
        }
        @if channel.entries.len() > MOST_VERSIONS { p.quiet { "The newest " (MOST_VERSIONS) " of " (channel.entries.len()) " are drawn." } }
    }
}

#[test]
fn each_upgrade_is_one_arrow_and_a_range_starts_at_its_oldest_version() {
    let folder = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/catalog"));
    let catalog =
        muster_catalog::read::catalog(folder, folder, muster_catalog::read::Detail::Outline).unwrap();
    let package = &catalog.packages["ledger"];
    let entries: Vec<_> = package.channels[0].entries.iter().rev().collect();
    let version = |row: usize| entries[row].name.trim_start_matches("ledger.v");
    let drawn: Vec<_> = edges(package, &entries)
        .iter()
        .map(|it| format!("{} {} {}", version(it.to), it.kind, version(it.from)))
        .collect();
    let expected = [
        "2.0.0 replaces 1.2.0",
        "2.0.0 range 1.1.0",
        "1.2.0 replaces 1.1.0",
        "1.2.0 skips 1.1.1",
        "1.1.1 replaces 1.1.0",
        "1.1.0 replaces 1.0.0",
    ];
    assert_eq!(drawn, expected);
}
