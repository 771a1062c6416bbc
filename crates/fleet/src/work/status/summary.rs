//! The conditions of the whole work, which sum up its manifests.

use muster_api::names::work::{APPLIED, AVAILABLE, DRIFTED, HEALTHY};
use muster_api::work::{ManifestStatus, ManifestWork};
use muster_api::{Condition, Truth};

use super::{Health, Outcome, Presence, describe, entry};
use crate::work::policy::idle_config;

pub(super) fn applied(outcomes: &[Outcome]) -> Condition {
    let failed: Vec<_> = outcomes.iter().filter_map(|o| Some((&o.meta, o.failure.as_ref()?))).collect();
    match failed.first() {
        None => Condition::new(APPLIED, true, "AppliedManifestWorkComplete", "Every manifest is applied"),
        Some((meta, why)) => {
            let message =
                format!("{} of {} manifests failed. {}: {why}", failed.len(), outcomes.len(), describe(meta));
            Condition::new(APPLIED, false, "AppliedManifestWorkFailed", message)
        }
    }
}

pub(super) fn available(outcomes: &[Outcome]) -> Condition {
    let names = |wanted: fn(&Presence) -> bool| {
        outcomes
            .iter()
            .filter(|o| wanted(&o.presence))
            .map(|o| describe(&o.meta))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let missing = names(|presence| *presence == Presence::Missing);
    let unknown = names(|presence| matches!(presence, Presence::Unreadable(_) | Presence::Unidentified));
    let (status, reason, message) = match (&*missing, &*unknown) {
        _ if outcomes.is_empty() => {
            (Truth::Unknown, "ResourcesStatusUnknown", "The work has no manifests".into())
        }
        ("", "") => (Truth::True, "ResourcesAvailable", "Every object exists".into()),
        ("", _) => (Truth::Unknown, "ResourcesStatusUnknown", format!("Could not be read: {unknown}")),
        _ => (Truth::False, "ResourcesNotAvailable", format!("Missing: {missing}")),
    };
    Condition::new(AVAILABLE, status, reason, message)
}

/// The first manifest that has failed speaks for the work; failing that, the first that is settling.
pub(super) fn healthy(work: &ManifestWork, manifests: &[ManifestStatus]) -> Condition {
    let first = |status| {
        manifests
            .iter()
            .filter_map(|entry| entry.conditions.get(HEALTHY))
            .find(|c| c.status == status)
            .cloned()
    };
    let metas: Vec<_> = manifests.iter().map(|entry| &entry.resource_meta).collect();
    let invalid = if metas.is_empty() {
        Some("The work has no manifests".into())
    } else {
        idle_config(&work.spec, &metas)
    };
    let problem = first(Truth::False)
        .or(invalid.map(|why| entry::healthy(&Health::Failed("ManifestInvalid", why))))
        .or_else(|| first(Truth::Unknown));
    problem.unwrap_or_else(|| Condition::new(HEALTHY, true, "Ready", "Everything is applied and ready"))
}

/// Drift that is still there comes before the latest that was put right.
pub(super) fn drifted(manifests: &[ManifestStatus]) -> Option<Condition> {
    let drifts =
        manifests.iter().filter_map(|entry| Some((&entry.resource_meta, entry.conditions.get(DRIFTED)?)));
    let (meta, drift) =
        drifts.max_by_key(|(_, drift)| (drift.status == Truth::True, drift.last_transition_time))?;
    Some(Condition::new(
        DRIFTED,
        drift.status,
        &drift.reason,
        format!("{}: {}", describe(meta), drift.message),
    ))
}
