//! One object's turn in a round: whether it may be touched, bringing it into line, and what came of it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use muster_api::Key;
use muster_api::builtin::{ACCESS_REVIEW, CRD};
use muster_api::work::{AppliedManifestWork, ManifestWork};
use muster_diagnose::health::Cause;
use muster_fleet::apply::{Known, Memo, Mode, Policy, Step, covers, is_owned};
use muster_fleet::work::policy::{Adopt, Limits, policy};
use muster_fleet::work::status::{self, Drift, Presence, Previous};
use muster_fleet::work::{executor, record};
use muster_runtime::apply::{Converged, Failure, Place, Target};
use muster_runtime::{Request, Result};
use serde_json::Value;

use super::item::Item;
use super::{Memory, POLL, Works};

/// How long a new CRD may take to be served before its instances are reported as failed.
const ESTABLISHING: Duration = Duration::from_secs(3);
/// How long an executor's rights are taken to be what they were.
const CLEARANCE: Duration = Duration::from_secs(10);
const FIGHT: Cause = Cause {
    code: "OwnershipConflict",
    remedy: "Stop the other writer, or take the field out of the manifest",
};

/// What all objects of a work share in one round.
pub struct Round<'a> {
    pub work: &'a ManifestWork,
    pub record: &'a AppliedManifestWork,
    /// The UIDs in its inventory.
    pub listed: HashMap<[&'a str; 4], &'a str>,
    pub previous: Previous<'a>,
    pub limits: Limits,
    pub executor: Option<Key>,
    /// Nothing of a complete work is written again.
    pub complete: bool,
    /// An earlier round may have applied objects that the inventory does not list.
    pub resumed: bool,
}

impl Works<'_> {
    pub(super) async fn tend(
        &self,
        round: &Round<'_>,
        target: &Target,
        item: &mut Item,
        memory: &mut Memory,
    ) -> Result<()> {
        let (name, place) = (&round.work.metadata.name, &target.place);
        let mut known = None;
        match policy(round.work, &record::owner(round.record), &place.resource, &place.key) {
            Err(why) => {
                item.refuse("ManifestInvalid", why);
                item.outcome.bad_ignore = true;
            }
            Ok(mut policy) => {
                policy.repair = round.limits.repair;
                if round.complete || round.previous.is_complete(&item.outcome.meta) {
                    policy.mode = Mode::Observe;
                }
                if !self.clear(round, target, &policy, item, memory).await? {
                    // Not even its existence is the executor's to know.
                    item.outcome.presence = Presence::Unreadable("The executor may not manage it".into());
                    (item.outcome.feedback, item.outcome.rule_made) =
                        (Some(Default::default()), Some(Vec::new()));
                    return Ok(());
                }
                known = self.bring_into_line(round, target, &policy, item, memory).await?;
            }
        }

        let known = match known {
            Some(known) => Ok(known),
            None => self.observe(name, place).await,
        };
        item.outcome.presence = match &known {
            Ok(Known::Present(_)) => Presence::Exists,
            Ok(_) => Presence::Missing,
            Err(error) if error.is_outage() => return Err(error.clone()),
            Err(error) => Presence::Unreadable(error.to_string()),
        };
        if !self.tracker.known(place).1 {
            item.recheck_by(Instant::now() + POLL);
        }
        if !item.outcome.bad_ignore {
            self.assess(round, place, known.unwrap_or_default().live(), item).await;
        }
        Ok(())
    }

    /// Returns the object's state, unless it was not touched.
    async fn bring_into_line(
        &self,
        round: &Round<'_>,
        target: &Target,
        policy: &Policy,
        item: &mut Item,
        memory: &mut Memory,
    ) -> Result<Option<Known>> {
        let (name, place) = (&round.work.metadata.name, &target.place);
        if let Some(failure) = memory.failures.get(&item.ordinal()) {
            item.fail(failure);
            return Ok(None);
        }
        if round.complete && round.previous.get(&item.outcome.meta).is_none() {
            item.refuse(
                "ManifestInvalid",
                "the work is complete, and nothing more of it is applied; make a new work".into(),
            );
            return Ok(None);
        }
        if let Some(conflict) = self.conflict(round.work, place, policy, &target.desired) {
            let message = format!(
                "work {} sets {} differently; make the two agree, or deliver it with one only",
                conflict.other, conflict.field
            );
            if conflict.yields {
                item.refuse(FIGHT.code, message);
                return Ok(None);
            }
            item.unhealthy(Some(Cause { remedy: "", ..FIGHT }), &format!("is applied, but {message}"));
        }

        let reported = status::reported_applied(round.work, item.ordinal());
        let memo = memory
            .memos
            .entry(place.clone())
            .or_insert_with(|| if reported { Memo::reported() } else { Memo::default() });
        let listed = round
            .listed
            .get(&[&*place.resource.group, &place.resource.plural, &place.key.namespace, &place.key.name])
            .copied();
        if memo.needs_read(&policy.mode) || listed.is_some() || round.resumed {
            self.tracker.listed(place).await;
        }
        let mut known = self.tracker.known(place).0;
        if known == Known::Unknown && round.limits.adopt != Adopt::Always {
            let observed = self.observe(name, place).await.map_err(Failure::from_error);
            let Some(observed) = memory.attempt(item, observed)? else { return Ok(None) };
            known = observed;
        }

        let foreign = match &known {
            _ if policy.mode == Mode::Observe || memory.adopted.contains_key(place) => Some(false),
            Known::Present(live) => {
                Some(listed.is_none_or(|uid| *uid != *live.uid) && !is_owned(&live.meta(), &policy.owner))
            }
            Known::Absent => Some(false),
            Known::Unknown => listed.map(|_| false),
        };
        let same = || known.live().is_some_and(|live| covers(&target.desired.body, &live.value()));
        let objection = match round.limits.adopt {
            Adopt::Never if foreign == Some(true) => Some("it exists already, and this work adopts nothing"),
            Adopt::IfSame if foreign == Some(true) && !same() => {
                Some("it exists already with other content, and this work adopts only what is the same")
            }
            _ => None,
        };
        if let Some(objection) = objection {
            item.refuse(
                FIGHT.code,
                format!(
                    "{objection}; remove it, or change annotation {}",
                    muster_api::names::annotation::ADOPT
                ),
            );
            return Ok(Some(known));
        }

        let memo = memory.memos.entry(place.clone()).or_default();
        let writing = self.tracker.writing(name, place);
        let attempt = self.engine.converge(target, policy, known, memo).await;
        let contested = memo.contested_until(Instant::now());
        let Some(done) = memory.attempt(item, attempt)? else { return Ok(None) };
        if done.created || foreign.unwrap_or(true) {
            memory.adopted.insert(place.clone(), !done.created);
        }
        if done.created && place.resource.kind == CRD.kind {
            memory.defining_until = Some(Instant::now() + ESTABLISHING);
        }
        item.outcome.adopted = memory.adopted.get(place).copied();
        self.note_drift(round, place, &done, contested, item, memory);
        writing.finish(&done.known);
        item.uid = done.known.live().map(|live| live.uid.to_string());
        Ok(Some(done.known))
    }

    fn note_drift(
        &self,
        round: &Round,
        place: &Place,
        done: &Converged,
        contested: Option<Instant>,
        item: &mut Item,
        memory: &mut Memory,
    ) {
        if let Step::Hold(until) = done.step {
            item.recheck_by(until);
        }
        if let Some(what) = done.drift.as_ref().filter(|_| done.step == Step::Repair) {
            tracing::info!("work {} restored {place}: {what}", round.work.metadata.name);
            memory.repairs.insert(place.clone(), (what.clone(), false));
        }
        let repair = memory.repairs.get(place);
        item.outcome.drift = match (done.drift.clone(), contested, repair) {
            (Some(what), ..) if !round.limits.repair => Drift::Reported(what),
            (_, Some(until), Some((what, _))) => {
                item.recheck_by(until);
                item.unhealthy(Some(FIGHT), &format!("is being fought over: {what}"));
                Drift::Contested(what.clone())
            }
            (_, _, Some((what, false))) => Drift::Repaired(what.clone()),
            _ => Drift::None,
        };
    }

    /// Whether the work's executor, if it has one, could do this itself.
    async fn clear(
        &self,
        round: &Round<'_>,
        target: &Target,
        policy: &Policy,
        item: &mut Item,
        memory: &mut Memory,
    ) -> Result<bool> {
        let Some(account) = &round.executor else { return Ok(true) };
        let known = memory.clearances.get(&target.place).filter(|(at, _)| at.elapsed() < CLEARANCE).cloned();
        let (at, objection) = match known {
            Some(known) => known,
            None => {
                let objection = match self.object_to(account, target, policy).await {
                    Err(error) if error.is_outage() => return Err(error),
                    checked => checked.unwrap_or_else(|error| Some(format!("cannot be checked: {error}"))),
                };
                memory.clearances.insert(target.place.clone(), (Instant::now(), objection.clone()));
                (Instant::now(), objection)
            }
        };
        if let Some(objection) = &objection {
            item.refuse(
                "RbacForbidden",
                format!(
                    "executor {account} {objection}; grant that on the cluster, or name another executor"
                ),
            );
            item.recheck_by(at + CLEARANCE);
        }
        Ok(objection.is_none())
    }

    async fn object_to(
        &self,
        account: &Key,
        Target { place, desired }: &Target,
        policy: &Policy,
    ) -> Result<Option<String>> {
        for verb in executor::verbs(policy) {
            let review = executor::review(account, verb, &place.resource, &place.key);
            if self.cluster.ask::<Value>(&Request::create(ACCESS_REVIEW, "", &review)).await?["status"]["allowed"]
                != true
            {
                return Ok(Some(format!("may not {verb} {}", place.resource)));
            }
        }
        // The agent may grant anything. Only the server can tell whether the executor could grant this.
        if place.resource.group != "rbac.authorization.k8s.io" || policy.mode == Mode::Observe {
            return Ok(None);
        }
        let create = Request::create(&place.resource, &place.key.namespace, &desired.body).dry_run();
        match self.cluster.send(&create.impersonating(&account.user(), &[])).await {
            Err(error) if error.code() == Some(403) => Ok(Some(format!("may not grant it ({error})"))),
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(None),
        }
    }
}
