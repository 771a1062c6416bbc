//! Taking a template's member off a cluster: its hooks run beside all that it has there, and then that goes.

use muster_api::addon::GROUP;
use muster_api::addon::names::PRE_DELETE;
use muster_api::addon::names::condition::{DELETING, HOOKS_DONE};
use muster_api::names::annotation::FORCE_DETACH;
use muster_api::{Condition, Key};

use super::Member;
use super::work::Work;

#[derive(Debug, PartialEq)]
pub enum Stage<'a> {
    /// With the works whose hooks have no work of their own yet.
    Hooks(Vec<&'a Key>),
    /// This has to be noted before anything is deleted, or the hooks would run again.
    HooksDone,
    Works,
    Done,
}

pub fn is_forced(member: &Member) -> bool {
    member.metadata.annotation(FORCE_DETACH) == Some("true")
}

pub fn stage<'a>(member: &Member, works: &[&'a Work]) -> Stage<'a> {
    let hooks_of = |work: &Work| works.iter().find(|it| it.is_hook && it.key.namespace == work.key.namespace);
    let hooked = || works.iter().filter(|it| it.has_hooks() && !it.deleting);
    if is_forced(member) || member.status.conditions.is_true(HOOKS_DONE) || hooked().next().is_none() {
        let gone = works.iter().all(|it| it.deleting && is_forced(member));
        return if gone { Stage::Done } else { Stage::Works };
    }
    let has_finished = |hooks: &&Work| hooks.probes.iter().all(|(_, done)| *done == Some(true));
    match hooked().all(|work| hooks_of(work).is_some_and(has_finished)) {
        true => Stage::HooksDone,
        false => Stage::Hooks(hooked().filter(|it| hooks_of(it).is_none()).map(|it| &it.key).collect()),
    }
}

/// The finalizers that stay when the hub has finished. A forced removal waits for no manager's either.
pub fn finalizers_left(member: &Member) -> Vec<&String> {
    let is_lifted = |it: &str| it == PRE_DELETE || is_forced(member) && it.starts_with(GROUP);
    member.metadata.finalizers.iter().filter(|it| !is_lifted(it)).collect()
}

pub fn hooks(done: bool) -> Condition {
    match done {
        true => {
            Condition::new(HOOKS_DONE, true, "HookManifestIsCompleted", "Its pre-delete hooks have finished")
        }
        false => Condition::new(
            HOOKS_DONE,
            false,
            "HookManifestIsNotCompleted",
            "Its pre-delete hooks have not finished",
        ),
    }
}

/// What a deleted member is waiting for. `is_offline` is asked about the clusters that its works are for.
pub fn waiting(member: &Member, works: &[&Work], is_offline: impl Fn(&str) -> bool) -> Condition {
    let Key { namespace: cluster, name } = member.metadata.key();
    let running = works.iter().find(|it| it.is_hook && !it.deleting);
    let Some(work) = running.or_else(|| works.iter().find(|it| it.deleting)) else {
        let message = format!(
            "Waiting for its own manager to lift {}. Check that it runs",
            member.metadata.finalizers.join(", ")
        );
        return Condition::new(DELETING, true, "FinalizerBlocking", message);
    };
    let task = match work.probes.iter().find(|(_, done)| running.is_some() && *done != Some(true)) {
        Some((hook, _)) => format!("run the pre-delete hook {hook}"),
        None => format!("remove what work {} delivered", work.key.name),
    };
    let (place, force) =
        (&work.key.namespace, format!("muster addon disable {name} --from {cluster} --force"));
    let (reason, message) = match work.failure().filter(|_| running.is_some() || work.deleting) {
        _ if is_offline(place) => (
            "ClusterUnavailable",
            format!(
                "Waiting for cluster {place}, which is not available, to {task}. Bring it back, or go on without it: `{force}`"
            ),
        ),
        Some(failure) => (
            failure.reason.as_str(),
            format!("Cluster {place} cannot {task}: {} To go on without that: `{force}`", failure.message),
        ),
        None => ("Settling", format!("Waiting for cluster {place} to {task}")),
    };
    Condition::new(DELETING, true, reason, message)
}
