//! A work that must wait until others of its cluster are healthy. It waits before each change of its
//! own; once that is applied, the others' health no longer matters to it.

use muster_api::names::work::{APPLIED, HEALTHY};
use muster_api::names::{annotation, label};
use muster_api::work::ManifestWork;
use muster_api::{Condition, Truth};

pub fn may_have_to_wait(work: &ManifestWork) -> bool {
    let begun = work.status.conditions.get(APPLIED).and_then(|c| c.observed_generation)
        == Some(work.metadata.generation);
    !begun && awaited(work).next().is_some()
}

/// The `Healthy` condition to show while the work waits. `all` are the cluster's works.
pub fn hold(work: &ManifestWork, all: &[&ManifestWork]) -> Option<Condition> {
    if let Some(cycle) = cycle(work, all) {
        let message = format!(
            "These works wait for each other: {cycle}. Change annotation {} on one of them",
            annotation::AFTER
        );
        return Some(Condition::new(HEALTHY, false, "ManifestInvalid", message));
    }
    let why = awaited(work).find_map(|name| {
        let mut others = called(name, all).peekable();
        if others.peek().is_none() {
            return Some(format!("Waiting for work {name}, which this cluster does not have"));
        }
        others.find_map(|other| {
            match other
                .status
                .conditions
                .get(HEALTHY)
                .filter(|c| c.observed_generation == Some(other.metadata.generation))
            {
                Some(health) if health.status == Truth::True && !other.metadata.is_deleting() => None,
                Some(health) if health.status == Truth::False => {
                    Some(format!("Waiting for work {name}, which is not healthy ({})", health.reason))
                }
                _ => Some(format!("Waiting for work {name} to be healthy")),
            }
        })
    })?;
    Some(Condition::new(HEALTHY, Truth::Unknown, "Settling", why))
}

fn awaited(work: &ManifestWork) -> impl Iterator<Item = &str> {
    work.metadata
        .annotation(annotation::AFTER)
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

/// The work of that name, those made by a replica set of that name, and the further parts of either.
fn called<'a>(name: &'a str, all: &'a [&'a ManifestWork]) -> impl Iterator<Item = &'a ManifestWork> {
    let is = move |other: &str| super::parts::number(name, other).is_some();
    let set_is = move |set: &str| is(set) || set.split_once('.').is_some_and(|(_, set)| is(set));
    all.iter().copied().filter(move |work| {
        is(&work.metadata.name) || work.metadata.label(label::REPLICA_SET).is_some_and(set_is)
    })
}

/// The shortest way from the work back to itself, among works that are still waiting.
fn cycle(work: &ManifestWork, all: &[&ManifestWork]) -> Option<String> {
    let mut ways = vec![(work, work.metadata.name.clone())];
    for index in 0..=all.len() {
        let (from, way) = ways.get(index)?.clone();
        for next in awaited(from).flat_map(|name| called(name, all)).filter(|next| may_have_to_wait(next)) {
            let way = format!("{way} → {}", next.metadata.name);
            if next.metadata.name == work.metadata.name {
                return Some(way);
            } else if ways.iter().all(|(seen, _)| seen.metadata.name != next.metadata.name) {
                ways.push((next, way));
            }
        }
    }
    None
}

#[test]
fn a_work_waits_for_health_at_the_current_generation_and_cycles_are_named() {
    let work = |name: &str, after: &str, healthy_at: Option<i64>| {
        let mut work = ManifestWork::default();
        (work.metadata.name, work.metadata.generation) = (name.into(), 2);
        work.metadata.annotations.insert(annotation::AFTER.into(), after.into());
        work.metadata.labels.insert(label::REPLICA_SET.into(), format!("team.set-{name}"));
        if let Some(generation) = healthy_at {
            work.status.conditions.set(
                Condition::new(HEALTHY, true, "Ready", "").at_generation(generation),
                jiff::Timestamp::UNIX_EPOCH,
            );
        }
        work
    };
    for (after, other, expected) in [
        ("db", work("db", "", Some(2)), None),
        ("set-db, db", work("db", "", Some(2)), None),
        ("db", work("db", "", Some(1)), Some("Waiting for work db to be healthy")),
        (
            "db,cache",
            work("db", "", Some(2)),
            Some("Waiting for work cache, which this cluster does not have"),
        ),
        ("db", work("db", "app", None), Some("These works wait for each other: app → db → app")),
        ("db", work("db", "db", None), Some("Waiting for work db to be healthy")),
    ] {
        let app = work("app", after, None);
        let held = hold(&app, &[&app, &other]);
        assert_eq!(held.as_ref().and_then(|held| held.message.split(". ").next()), expected, "{after}");
    }
}
