//! Which conditions report trouble. Their polarity is a convention, read from the type's name.

use serde_json::Value;

use crate::snapshot::{Fields, Object, truth};
use crate::text::has_any;

/// True is trouble.
const BAD: [&str; 16] = [
    "Degraded",
    "Fail",
    "Error",
    "Stalled",
    "Unhealthy",
    "Misconfigured",
    "Invalid",
    "Pressure",
    "Unavailable",
    "Remaining",
    "Missing",
    "Unreachable",
    "Denied",
    "Held",
    "NotReady",
    "MultipleOperatorGroups",
];
/// False is trouble.
const GOOD: [&str; 31] = [
    "Ready",
    "Available",
    "Healthy",
    "Applied",
    "Installed",
    "Resolved",
    "Unpacked",
    "Serving",
    "Synced",
    "Succeeded",
    "Established",
    "Valid",
    "Joined",
    "Accepted",
    "Satisfied",
    "Bound",
    "Reconciled",
    "Scheduled",
    "Admitted",
    "Programmed",
    "Verified",
    "Released",
    "Deployed",
    "Provisioned",
    "Connected",
    "Rotated",
    "Evaluated",
    "Success",
    "HasValidBundle",
    "HubAcceptedManagedCluster",
    "ResolvedRefs",
];
/// Whatever the status, these say that it is so on purpose.
const INTENDED: [&str; 12] = [
    "UserSpecified",
    "PodCompleted",
    "Suspended",
    "Paused",
    "Disabled",
    "NotRequired",
    "NotNeeded",
    "NotApplicable",
    "ScaledToZero",
    "Hibernat",
    "Stopped by",
    "SlowClusterOperator",
];

pub fn is_bad(condition: &Value) -> bool {
    let (kind, reason, status) = (condition.text("type"), condition.text("reason"), truth(condition));
    let failing = has_any(reason, &["Fail", "Error", "Invalid"])
        && !reason.starts_with("No")
        && reason != "CompleteWithFailures";
    match kind {
        _ if has_any(reason, &INTENDED)
            || matches!(kind, "Upgradeable" | "RetrievedUpdates" | "AllReplicasReady") =>
        {
            false
        }
        // A fragment that has lost its type or status was pasted for what it says.
        _ if kind.is_empty() || !condition.has("status") => {
            !condition.text("message").is_empty() && condition["phase"] != "Succeeded"
        }
        "Progressing" => {
            failing
                || matches!(
                    reason,
                    "Retrying"
                        | "Blocked"
                        | "Halted"
                        | "Stalled"
                        | "ClustersRefused"
                        | "ProgressDeadlineExceeded"
                )
        }
        "Deleting" => reason != "NoResource",
        _ if has_any(kind, &BAD) => status == Some(true),
        _ if GOOD.iter().any(|good| kind.ends_with(good)) => {
            status == Some(false) || status.is_none() && (is_summary(kind) || failing)
        }
        _ => failing && status != Some(true) || kind == "BundleLookupPending" && status == Some(true),
    }
}

fn is_summary(kind: &str) -> bool {
    matches!(kind, "Ready" | "Available" | "Healthy" | "ManagedClusterConditionAvailable")
}

/// The conditions that report trouble, each with the entry of the status that holds it.
pub fn troubles(object: &Object) -> Vec<(&Value, &Value)> {
    let mut found = Vec::new();
    collect(object.at("status"), 0, &mut found);
    // An object that calls itself ready is not unwell for a part that is merely switched off.
    let summary = object
        .holds("Ready")
        .or(object.holds("Available"))
        .filter(|_| crate::kinds::named(&object.id.kind).is_none());
    found.retain(|(_, condition)| {
        summary != Some(true) || has_any(condition.text("type"), &BAD) && condition.text("type") != "Failure"
    });
    found
}

fn collect<'v>(holder: &'v Value, depth: usize, found: &mut Vec<(&'v Value, &'v Value)>) {
    for (key, value) in holder.entries("") {
        match (key.as_str(), value) {
            // A list of phases is a history, of which only the last entry holds.
            ("conditions", Value::Array(history))
                if history.iter().any(|entry| entry.has("phase") && !entry.has("type")) =>
            {
                found.extend(
                    history
                        .last()
                        .filter(|last| !holder.has("message") && is_bad(last))
                        .map(|last| (holder, last)),
                );
            }
            ("conditions", Value::Array(all)) => {
                found.extend(all.iter().filter(|it| is_bad(it)).map(|it| (holder, it)))
            }
            ("history" | "conditionalUpdates" | "plan", _) => {}
            (_, Value::Array(entries)) if depth < 4 => {
                entries.iter().for_each(|entry| collect(entry, depth + 1, found))
            }
            (_, Value::Object(_)) if depth < 4 => collect(value, depth + 1, found),
            _ => {}
        }
    }
}

/// `Type=Status (Reason)`.
pub fn heading(condition: &Value) -> String {
    let (kind, status) = (condition.text("type"), condition.shown("status"));
    let state = if kind.is_empty() || status.is_empty() { kind.into() } else { format!("{kind}={status}") };
    format!("{state}{}", crate::text::around(" (", condition.text("reason"), ")")).trim().into()
}

#[test]
fn polarity() {
    for (kind, status, reason, bad) in [
        ("Ready", "False", "", true),
        ("Ready", "Unknown", "", true),
        ("Ready", "False", "Suspended", false),
        ("Installed", "Unknown", "Failed", true),
        ("Installed", "Unknown", "Pending", false),
        ("Degraded", "False", "AsExpected", false),
        ("HubConnectionDegraded", "True", "", true),
        ("Progressing", "True", "Succeeded", false),
        ("Progressing", "True", "Retrying", true),
        ("Progressing", "False", "AsExpected", false),
        ("Serving", "False", "UserSpecifiedUnavailable", false),
        ("Deprecated", "True", "Deprecated", false),
        ("Upgradeable", "False", "PoolFailing", false),
        ("NamespaceContentRemaining", "False", "ContentRemoved", false),
        ("PlacementMisconfigured", "False", "Succeedconfigured", false),
    ] {
        let condition = serde_json::json!({"type": kind, "status": status, "reason": reason});
        assert_eq!(is_bad(&condition), bad, "{condition}");
    }
}
