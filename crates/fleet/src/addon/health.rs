//! A member's progress, availability and health, judged from its works and its cluster.

use jiff::Timestamp;
use muster_api::addon::names::condition::{
    APPLIED, AVAILABLE, CERTIFICATE_ROTATED, HEALTHY, HOSTING_APPLIED, PROGRESSING, REGISTERED, TOKEN_READY,
    TOKEN_REFRESHED,
};
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster;
use muster_api::{Condition, Truth};

use super::config::{self, Setting};
use super::plan::{Hold, UNSUPPORTED};
use super::work::Work;
use super::{Member, MemberStatus, hosting_cluster};
use crate::rollout::some_of;

/// `Available` for the members of a cluster that the hub does not hear from.
pub fn unheard(cluster: &ManagedCluster) -> Option<Condition> {
    let silent =
        cluster.status.conditions.get(cluster::AVAILABLE).filter(|it| it.status == Truth::Unknown)?;
    Some(Condition::new(AVAILABLE, Truth::Unknown, &silent.reason, &silent.message))
}

/// `Available` of a template's member. While a change is on its way there is no verdict, and the last one stands.
pub fn probe(works: &[&Work], has_verdict: bool) -> Option<Condition> {
    let verdict =
        |status: Truth, reason, message: &str| Some(Condition::new(AVAILABLE, status, reason, message));
    if works.is_empty() {
        return verdict(Truth::Unknown, "WorkNotFound", "It has no work yet");
    }
    for work in works {
        match (&work.available, &work.applied) {
            (None, _) if has_verdict => return None,
            (None, _) => {
                return verdict(Truth::Unknown, "WorkNotApplied", "Its work has not been applied yet");
            }
            (Some(available), _) if available.status == Truth::True => {}
            (_, Some(applied)) if applied.status == Truth::False => {
                return verdict(Truth::False, "WorkApplyFailed", &applied.message);
            }
            (Some(available), _) => return verdict(Truth::False, "WorkNotApplied", &available.message),
        }
    }
    let probes = || works.iter().flat_map(|work| &work.probes);
    let unready = some_of(probes().filter(|(_, ready)| *ready != Some(true)).map(|(name, _)| name.clone()));
    match unready.is_empty() {
        true => verdict(Truth::True, "ProbeAvailable", "Its workloads are ready"),
        false if probes().all(|(_, ready)| ready.is_none()) => {
            verdict(Truth::Unknown, "NoProbeResult", &format!("No status has been reported of {unready}"))
        }
        false => verdict(Truth::False, "ProbeUnavailable", &format!("Not ready: {unready}")),
    }
}

pub struct Facts<'a> {
    pub member: &'a Member,
    pub hold: Option<&'a Hold>,
    /// Its works, other than those of hooks.
    pub works: &'a [&'a Work],
    pub cluster_is_silent: bool,
}

/// Sets `Progressing` and `Healthy`, and notes the configuration as applied once it is.
pub fn judge(status: &mut MemberStatus, facts: &Facts, now: Timestamp) {
    let progressing = progress(status, facts);
    if progressing.reason == "Completed" {
        status.config_references.iter_mut().for_each(|it| it.last_applied_config = it.desired_config.clone());
    }
    let healthy = health(status, facts, &progressing);
    [progressing, healthy].into_iter().for_each(|it| status.conditions.set(it, now));
}

fn is_current(work: &Work, status: &MemberStatus) -> bool {
    work.hashes == config::hashes(&config::given(status)) && work.hashes.values().all(|hash| !hash.is_empty())
}

fn progress(status: &MemberStatus, Facts { member, hold, works, .. }: &Facts) -> Condition {
    let stopped = |reason, message: &str| Condition::new(PROGRESSING, false, reason, message);
    let going = |message: &str| Condition::new(PROGRESSING, true, "Progressing", message);
    if let Some(Hold::Fault(cause, message)) = hold {
        return stopped(if *cause == UNSUPPORTED { UNSUPPORTED } else { "Failed" }, message);
    }
    // Its manager says what it supports along with, or before, applying anything.
    let has_said = !status.supported_configs.is_empty() || status.conditions.get(APPLIED).is_some();
    let is_supported = |it: &Setting| {
        status.supported_configs.iter().any(|sort| sort.group == it.group && sort.resource == it.resource)
    };
    if let Some(other) =
        member.spec.configs.iter().map(Setting::named).find(|it| has_said && !is_supported(it))
    {
        return stopped(
            UNSUPPORTED,
            &format!("This add-on cannot take {other}. Take it out of spec.configs"),
        );
    }
    let hosted =
        hosting_cluster(&member.metadata).map(|_| (HOSTING_APPLIED, "WaitingForHostingManifestApplied"));
    for (kind, reason) in [(APPLIED, "WaitingForManifestApplied")].into_iter().chain(hosted) {
        match status.conditions.get(kind) {
            None => return stopped(reason, "Its manager has not made its works yet"),
            Some(refusal)
                if refusal.status == Truth::False && !works.iter().all(|it| is_current(it, status)) =>
            {
                return stopped("Failed", &refusal.message);
            }
            Some(_) => {}
        }
    }
    match works.iter().find(|work| !is_current(work, status) || !work.is_applied()) {
        None if works.is_empty() => going("It has no work yet"),
        None => stopped("Completed", "Its works have the wanted configuration, and are applied"),
        Some(work) if is_current(work, status) => going(&format!("Work {} is not applied yet", work.key)),
        Some(work) => going(&format!("Work {} does not have the wanted configuration yet", work.key)),
    }
}

fn health(status: &MemberStatus, facts: &Facts, progressing: &Condition) -> Condition {
    let failing = |cause: &str, message: &str| Condition::new(HEALTHY, false, cause, message);
    let settling = |message: &str| Condition::new(HEALTHY, Truth::Unknown, "Settling", message);
    let is_false = |kind| status.conditions.get(kind).filter(|it| it.status == Truth::False);
    match facts.hold {
        Some(Hold::Fault(cause, message)) => return failing(cause, message),
        Some(Hold::Turn(why) | Hold::Dependency(why)) if facts.works.is_empty() => return settling(why),
        _ if progressing.reason == UNSUPPORTED => return failing(UNSUPPORTED, &progressing.message),
        _ => {}
    }
    if facts.cluster_is_silent {
        let message = format!("The hub does not hear from cluster {}", facts.member.metadata.namespace);
        return Condition::new(HEALTHY, Truth::Unknown, "ClusterUnavailable", message);
    }
    // These come first, since to its pods they look only like a Secret that is missing.
    let credentials = [
        (TOKEN_READY, "RbacForbidden"),
        (CERTIFICATE_ROTATED, "CsrPending"),
        (TOKEN_REFRESHED, "RbacForbidden"),
    ];
    let refused =
        is_false(REGISTERED).filter(|it| it.reason == "SetPermissionFailed").map(|it| (it, "RbacForbidden"));
    if let Some((found, cause)) =
        credentials.into_iter().find_map(|(kind, cause)| Some((is_false(kind)?, cause))).or(refused)
    {
        return failing(cause, &found.message);
    }
    let current = || facts.works.iter().filter(|work| is_current(work, status));
    if let Some(failure) = current().find_map(|work| work.failure()) {
        return failing(
            if failure.type_ == HEALTHY { &failure.reason } else { "ManifestInvalid" },
            &failure.message,
        );
    }
    // An add-on's own manager also says so of a work that has only not been applied yet.
    let unmade = |it: &&Condition| it.reason != "AddonManifestAppliedFailed";
    if let Some(refusal) = [APPLIED, HOSTING_APPLIED].into_iter().filter_map(is_false).find(unmade) {
        return failing("ManifestInvalid", &refusal.message);
    }
    let reports = || current().filter_map(|work| work.healthy.as_ref());
    if let Some(unsettled) = reports().find(|it| it.status != Truth::True) {
        return settling(&unsettled.message);
    }
    let lacks_credentials = !status.registrations.is_empty()
        && ![CERTIFICATE_ROTATED, TOKEN_REFRESHED].iter().any(|it| status.conditions.is_true(it));
    match (status.conditions.get(AVAILABLE), facts.works) {
        (_, [_, ..]) if progressing.reason != "Completed" => settling(&progressing.message),
        (Some(down), _) if down.status == Truth::False => {
            // Without the diagnoser's word, a workload that is not ready may only be starting.
            let sure = down.reason.contains("Lease") || reports().next().is_some();
            if sure { failing("ProbeFailing", &down.message) } else { settling(&down.message) }
        }
        _ if lacks_credentials => settling("Its cluster's agent has not got its credentials yet"),
        (Some(unknown), _) if unknown.reason == "NoProbeResult" => settling(&unknown.message),
        (available, []) if available.is_none_or(|it| it.status != Truth::True) => {
            settling(&progressing.message)
        }
        _ => Condition::new(HEALTHY, true, "Ready", "It is applied and ready"),
    }
}
