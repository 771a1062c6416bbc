//! The conditions of a ClusterManager or a Klusterlet.

use muster_api::Condition;

use super::Side;
use super::wish::Refusal;

/// How a Deployment's newest pods are doing.
#[derive(Clone, Debug, PartialEq)]
pub enum Rollout {
    Done,
    /// With what is awaited.
    Underway(String),
    /// With the cause's code in CamelCase, and the diagnoser's message.
    Stalled(&'static str, String),
}

/// Upstream's operator never sets it, and a refusal leaves it, so it shows that a request was carried out.
pub const RECONCILING: &str = "Reconciling";

pub fn refused(side: Side, Refusal { reason, message }: &Refusal) -> Vec<Condition> {
    let mut conditions = vec![
        Condition::new("Applied", false, reason, message),
        Condition::new("Stalled", true, reason, message),
    ];
    conditions.extend((side == Side::Hub).then(|| Condition::new("Progressing", false, reason, message)));
    conditions
}

/// `serving` says that some pod is ready, though it may be an old one.
pub fn applied(side: Side, rollout: &Rollout, serving: bool) -> Vec<Condition> {
    let (done, message) = match rollout {
        Rollout::Done => (true, "Every pod is up to date and ready"),
        Rollout::Underway(message) | Rollout::Stalled(_, message) => (false, message.as_str()),
    };
    let either =
        |kind, holds: bool, (yes, no)| Condition::new(kind, holds, if holds { yes } else { no }, message);
    // While a new pod is awaited, what is said of it would contradict these.
    let served = |kind, holds: bool, reasons| match serving && !done {
        true => Condition { message: "An earlier pod is ready".into(), ..either(kind, holds, reasons) },
        false => either(kind, holds, reasons),
    };
    let mut conditions = vec![
        Condition::new(
            "Applied",
            true,
            side.pick("ClusterManagerApplied", "KlusterletApplied"),
            "Everything is applied",
        ),
        // These two are what readiness is judged by when a work delivers the request.
        either(RECONCILING, !done, ("RollingOut", "UpToDate")),
        match rollout {
            Rollout::Stalled(reason, message) => Condition::new("Stalled", true, reason, message),
            _ => Condition::new("Stalled", false, "NothingInTheWay", "Nothing is known to block the pods"),
        },
    ];
    conditions.extend(match side {
        Side::Hub => vec![
            either("Progressing", !done, ("ClusterManagerDeploymentRolling", "ClusterManagerUpToDate")),
            served(
                "HubRegistrationDegraded",
                !serving,
                ("UnavailableRegistrationPod", "RegistrationFunctional"),
            ),
            served("HubPlacementDegraded", !serving, ("UnavailablePlacementPod", "PlacementFunctional")),
            Condition::new(
                "MigrationSucceeded",
                true,
                "MigrationSucceeded",
                "No stored version has to change",
            ),
        ],
        // An agent is ready only while the hub takes its heartbeats.
        Side::Agent => vec![
            served("Available", serving, ("KlusterletAvailable", "NoAvailablePods")),
            served("HubConnectionDegraded", !serving, ("HubConnectionPending", "HubConnectionFunctional")),
            served("RegistrationDesiredDegraded", !serving, ("UnavailablePods", "DeploymentsFunctional")),
            served("WorkDesiredDegraded", !serving, ("UnavailablePods", "DeploymentsFunctional")),
        ],
    });
    conditions
}

/// Whether a hosted agent's cluster can be used.
pub fn ready_to_apply(refusal: Option<&Refusal>) -> Condition {
    match refusal {
        Some(refusal) => Condition::new("ReadyToApply", false, "KlusterletPrepareFailed", &refusal.message),
        None => {
            Condition::new("ReadyToApply", true, "KlusterletPrepared", "The managed cluster can be reached")
        }
    }
}
