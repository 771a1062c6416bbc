//! The overview for a person. It stays about a screen long, however large the fleet is.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use muster_api::Truth;

use super::overview::{Finding, Overview, Row, Tally};
use crate::output::{paragraph, table};
use crate::view::words::{age, count, some_of};

const MOST_ROWS: usize = 30;
const MOST_PROBLEMS: usize = 15;

pub fn render(overview: &Overview, now: Timestamp) -> String {
    let mut parts = vec![headline(overview)];
    parts.extend(clusters(overview, now));
    parts.extend(problems(&overview.problems));
    parts.join("\n")
}

fn headline(Overview { hub, clusters, .. }: &Overview) -> String {
    if clusters.is_empty() {
        return format!("Hub {}: no clusters yet. `muster token` and `muster join` add one.\n", hub.server);
    }
    let available = clusters.iter().filter(|row| row.available == Some(true)).count();
    let sum = |part: fn(Tally) -> usize| clusters.iter().filter_map(|row| row.works).map(part).sum::<usize>();
    let mut works = match sum(|tally| tally.total) {
        0 => String::new(),
        total => format!(", {} of {} applied", sum(|tally| tally.applied), count(total, "work")),
    };
    let health = [(sum(|tally| tally.healthy), "healthy"), (sum(|tally| tally.settling), "not ready yet")];
    works.extend(
        health.iter().filter(|(number, _)| *number > 0).map(|(number, state)| format!(", {number} {state}")),
    );
    format!("Hub {}: {available} of {} available{works}\n", hub.server, count(clusters.len(), "cluster"))
}

fn clusters(overview: &Overview, now: Timestamp) -> Vec<String> {
    let all = &overview.clusters;
    let troubled: BTreeSet<_> =
        overview.problems.iter().filter_map(|problem| problem.cluster.as_ref()).collect();
    let shown: Vec<_> = all
        .iter()
        .filter(|row| all.len() <= MOST_ROWS || troubled.contains(&row.name))
        .take(MOST_ROWS)
        .collect();
    let mut parts = Vec::new();
    if !shown.is_empty() {
        let header = ["CLUSTER", "ACCEPTED", "JOINED", "AVAILABLE", "VERSION", "WORKS", "HEALTHY", "AGE"];
        let extra = if all.iter().any(|row| row.release.is_some()) { 2 } else { 0 };
        let header = [&header[..], &["RELEASE", "UNHEALTHY OPERATORS"][..extra]].concat();
        let cells = |row: &&Row| cells(row, now).into_iter().chain(release(row).into_iter().take(extra));
        parts.push(table(&header, shown.iter().map(cells)));
    }
    if shown.len() < all.len() {
        let fine = all.iter().filter(|row| !troubled.contains(&row.name)).count();
        let hidden = [(fine, "in order"), (all.len() - shown.len() - fine, "with problems")];
        let hidden = hidden.iter().filter(|(number, _)| *number > 0);
        let hidden: Vec<_> =
            hidden.map(|(number, state)| format!("{} {state}", count(*number, "cluster"))).collect();
        parts.push(format!("Not shown: {}. `muster get clusters` lists all.\n", hidden.join(" and ")));
    }
    parts
}

fn cells(row: &Row, now: Timestamp) -> [String; 8] {
    [
        row.name.clone(),
        Truth::from(row.accepted).to_string(),
        Truth::from(row.joined).to_string(),
        row.available.map_or(Truth::Unknown, Truth::from).to_string(),
        row.version.clone().unwrap_or_else(|| "-".into()),
        row.works.map_or("-".into(), |tally| format!("{}/{}", tally.applied, tally.total)),
        row.works.map_or("-".into(), |tally| tally.healthy.to_string()),
        age(row.created_at, now),
    ]
}

fn release(row: &Row) -> [String; 2] {
    let Some(release) = &row.release else { return ["-".into(), "-".into()] };
    let target = release.target.as_ref().map(|target| format!(" -> {target}")).unwrap_or_default();
    let unhealthy = Some(some_of(&release.unhealthy_operators)).filter(|names| !names.is_empty());
    [format!("{}{target}", release.version.as_deref().unwrap_or("none")), unhealthy.unwrap_or("-".into())]
}

/// Says each thing once, however many clusters show it, with the remedy for the first of them.
fn problems(findings: &[Finding]) -> Vec<String> {
    let (mut groups, mut positions) = (Vec::<Vec<&Finding>>::new(), HashMap::new());
    for finding in findings {
        let position = *positions.entry(&finding.summary).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(finding);
    }
    let told = |group: &Vec<&Finding>| {
        let who = some_of(group.iter().map(|finding| finding.cluster.as_deref().unwrap_or("hub")));
        let likewise = if group.len() > 1 { " (likewise for the others)" } else { "" };
        let Finding { summary, remedy, .. } = group[0];
        format!(
            "{}\n{}\n",
            paragraph("", &format!("{who}: {summary}")),
            paragraph("  next: ", &format!("{remedy}{likewise}"))
        )
    };
    let mut parts: Vec<_> = groups.iter().take(MOST_PROBLEMS).map(told).collect();
    match groups.iter().skip(MOST_PROBLEMS).map(Vec::len).sum() {
        0 => {}
        more => parts
            .push(format!("Not shown: {}. `muster status -o json` has all.\n", count(more, "more problem"))),
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::super::overview::tests::overview;
    use super::*;
    use crate::view::samples::{DELIVERED, READY, at, cluster, work};

    #[test]
    fn a_small_fleet_is_shown_whole() {
        let clusters = vec![cluster("a", true, &READY), cluster("b", true, &READY)];
        let works = vec![work("a", &DELIVERED), work("b", &[("Applied", "False")])];
        assert_eq!(
            render(&overview(clusters, works), at(60)),
            "\
Hub https://hub.example: 2 of 2 clusters available, 1 of 2 works applied

CLUSTER   ACCEPTED   JOINED   AVAILABLE   VERSION   WORKS   HEALTHY   AGE
a         True       True     True        v1.34.1   1/1     0         60s
b         True       True     True        v1.34.1   0/1     0         60s

b: work shop failed. Applied is False
  next: muster get work shop --cluster b
"
        );
    }

    #[test]
    fn a_large_fleet_is_cut_to_what_is_wrong() {
        let member = |n| match n % 100 {
            0 => cluster(&format!("c{n:04}"), false, &[]),
            _ => cluster(&format!("c{n:04}"), true, &READY),
        };
        let text = render(&overview((0..10_000).map(member).collect(), vec![]), at(60));
        assert!(text.lines().count() < 40 && !text.contains("c0001"), "{text}");
        assert!(text.contains("Not shown: 9900 clusters in order and 70 clusters with problems."), "{text}");
        assert!(
            text.contains("c0400 and 95 more: it is waiting to be accepted\n  next: muster accept c0000"),
            "{text}"
        );
    }
}
