//! Whether a cluster may move to a release, going by versions and by what its operators say.

use muster_api::release::StatusCondition;
use muster_api::release::names::condition::UPGRADEABLE;
use muster_api::release::operator::ClusterOperator;
use muster_api::release::version::{ClusterVersionSpec, ClusterVersionStatus};

use super::Payload;
use super::graph::Graph;
use crate::{Version, listed};

/// Where the allowed updates come from.
#[derive(Clone, Copy)]
pub enum Edges<'a> {
    /// No graph is configured, so the release's own list of earlier versions counts.
    OfRelease,
    Of(&'a Graph),
    /// Why the graph that is configured could not be had.
    Unavailable(&'a str),
    /// Whoever applies the release will ask the graph.
    NotAsked,
}

/// `False` if something forbids an update to another minor version.
pub fn upgradeable<'a>(
    spec: &ClusterVersionSpec,
    operators: impl IntoIterator<Item = &'a ClusterOperator>,
) -> StatusCondition {
    let mut reasons = Vec::new();
    for operator in operators {
        if let Some(no) = operator.status.condition(UPGRADEABLE).filter(|it| it.is(false)) {
            let (name, why) = (&operator.metadata.name, muster_diagnose::redact(&no.words()));
            let reason = if no.reason.is_empty() { "ClusterOperatorNotUpgradeable" } else { &no.reason };
            reasons.push((reason, format!("ClusterOperator {name} is not upgradeable ({why:.300})")));
        }
    }
    let unmanaged =
        listed(spec.overrides.iter().filter(|it| it.unmanaged).map(|it| format!("{} {}", it.kind, it.name)));
    if !unmanaged.is_empty() {
        reasons.push(("ClusterVersionOverridesSet", format!("spec.overrides leaves {unmanaged} unmanaged")));
    }
    let message = reasons.iter().map(|(_, why)| why.as_str()).collect::<Vec<_>>().join("; ");
    match reasons[..] {
        [] => StatusCondition::new(UPGRADEABLE, true, "AsExpected", "Nothing forbids an update"),
        [(reason, _)] => StatusCondition::new(UPGRADEABLE, false, reason, message),
        _ => StatusCondition::new(UPGRADEABLE, false, "MultipleReasons", message),
    }
}

/// All that speaks against the move. While a release is unfinished, an edge from it or from the last
/// completed one will do, so that a correction can follow a failed update.
pub fn objections(
    new: &Payload,
    channel: &str,
    status: &ClusterVersionStatus,
    upgradeable: &StatusCondition,
    edges: Edges,
) -> Vec<String> {
    let (to, Ok(target)) = (&new.version, new.version.parse::<Version>()) else { return Vec::new() };
    let starts: Vec<_> =
        status.under_way().into_iter().chain(status.completed()).map(|it| &it.version).collect();
    if let Some(newer) = starts.iter().find(|it| it.parse::<Version>().is_ok_and(|it| it > target)) {
        return vec![format!("{to} would be a downgrade from {newer}; give the correction a higher version")];
    }
    let Some(from) = status.completed().map(|it| &it.version) else { return Vec::new() };
    let mut found = Vec::new();
    // Operators that report this version already would let every level start at once.
    if status.desired.version == *to && status.version_hash != new.digest() {
        found.push(format!("the cluster has a {to} with other manifests; give these a higher version"));
    }
    let series = |version: &Version| (version.semver.major, version.semver.minor);
    if upgradeable.is(false) && from.parse::<Version>().is_ok_and(|from| series(&from) != series(&target)) {
        found.push(format!(
            "until this is put right, only patch versions may follow {from}: {}",
            upgradeable.message
        ));
    }
    found.extend(match edges {
        _ if starts.contains(&to) => None,
        Edges::NotAsked => None,
        Edges::OfRelease if new.previous.is_empty() || starts.iter().any(|it| new.previous.contains(it)) => {
            None
        }
        Edges::OfRelease => Some(format!(
            "no edge leads from {from} to {to}, which may follow only {}; update to one of those first",
            listed(&new.previous)
        )),
        Edges::Unavailable(why) => {
            Some(format!("whether an edge leads from {from} to {to} is not known: {why}"))
        }
        Edges::Of(graph) => {
            let offered: Vec<_> =
                starts.iter().flat_map(|it| graph.updates(it, channel)).map(|it| it.version).collect();
            match graph.risks(from, to) {
                _ if offered.contains(to) => None,
                risks if !risks.is_empty() => {
                    Some(format!("the update from {from} to {to} has known risks: {}", listed(risks)))
                }
                _ => Some(format!(
                    "the update graph has no edge from {from} to {to}; it offers {}",
                    if offered.is_empty() { "no update".into() } else { listed(offered) }
                )),
            }
        }
    });
    found
}
