//! Bringing one object to what its manifest says, with at most the writes that are needed.

use std::sync::Arc;
use std::time::Instant;

use muster_fleet::apply::{
    Desired, Known, Live, Memo, Mode, Policy, Step, co_owners, describe_drift, inherit, is_owned, owner_patch,
};
use serde_json::{Value, json};

use super::{Engine, Failure, Place, Target, live};
use crate::{Reply, Request};

const DELETED: &str = "someone deleted it";

pub struct Converged {
    pub known: Known,
    /// `Keep` also if a write turned out to change nothing, or if drift was only described.
    pub step: Step,
    pub created: bool,
    /// Who had changed what, if the object was found to have drifted.
    pub drift: Option<String>,
}

struct Job<'a> {
    engine: &'a Engine,
    target: &'a Target,
    policy: &'a Policy,
    sent: &'a Desired,
    /// The manifest without its ignored fields.
    compared: &'a Desired,
}

impl Engine {
    pub async fn converge(
        &self,
        target: &Target,
        policy: &Policy,
        known: Known,
        memo: &mut Memo,
    ) -> Result<Converged, Failure> {
        let prepared = (!policy.ignored.is_empty())
            .then(|| policy.ignored.prepare(&target.desired))
            .transpose()
            .map_err(Failure::BadIgnore)?;
        let (sent, compared) =
            prepared.as_ref().map_or((&target.desired, &target.desired), |(sent, compared)| (sent, compared));
        let found = match known {
            Known::Unknown if memo.needs_read(&policy.mode) || prepared.is_some() => {
                self.fetch(&target.place).await.map_err(|error| self.explain(target, error))?
            }
            other => other.live().cloned(),
        };
        Job { engine: self, target, policy, sent, compared }.run(found, memo).await
    }
}

impl Job<'_> {
    async fn run(&self, found: Option<Arc<Live>>, memo: &mut Memo) -> Result<Converged, Failure> {
        let step = memo.step(self.compared, &self.policy.mode, found.as_deref(), Instant::now());
        let mut done = Converged { known: found.clone().into(), step, created: false, drift: None };
        match step {
            Step::Keep => {}
            Step::Apply => self.apply(found, &mut done, memo).await?,
            Step::Repair if self.policy.repair => self.apply(found, &mut done, memo).await?,
            Step::Repair | Step::Hold(_) => {
                done.drift = self.describe(found.as_deref(), memo).await?;
                done.step = if self.policy.repair && step != Step::Repair { step } else { Step::Keep };
            }
        }
        if let Some(patch) = done.known.live().and_then(|found| owner_patch(self.policy, found)) {
            done.known = Known::Present(self.stored(&self.send(self.merge(&patch)).await?)?);
        }
        Ok(done)
    }

    async fn apply(
        &self,
        mut found: Option<Arc<Live>>,
        done: &mut Converged,
        memo: &mut Memo,
    ) -> Result<(), Failure> {
        let (before, repairing) =
            (found.as_ref().map(|found| found.resource_version.clone()), done.step == Step::Repair);
        let inheriting =
            !memo.written && found.as_ref().is_some_and(|found| is_owned(&found.meta(), &self.policy.owner));
        // Who set what is not kept in memory, and the apply is about to overwrite it.
        let whole =
            if found.is_some() && (repairing || inheriting) { Some(self.whole().await?) } else { None };
        if let Some(whole) = whole.as_ref().filter(|_| inheriting)
            && let Some(entries) = inherit(whole, &self.policy.owner.uid, self.manager())
        {
            let metadata =
                json!({"resourceVersion": whole["metadata"]["resourceVersion"], "managedFields": entries});
            found = Some(self.stored(&self.send(self.merge(&json!({"metadata": metadata}))).await?)?);
        }

        let reply = self.send(self.write(found.as_deref())?).await?;
        let stored = self.stored(&reply)?;
        memo.settle(self.compared, &self.policy.mode, &stored);
        memo.written = true;
        if repairing {
            done.drift = match whole.filter(|_| !reply.created) {
                Some(whole) => describe_drift(&self.compared.body, &whole, &stored.value(), self.manager()),
                None => Some(DELETED.into()),
            };
        }
        if done.drift.is_some() {
            memo.repaired(Instant::now());
        } else if repairing || before.as_ref() == Some(&stored.resource_version) {
            done.step = Step::Keep;
        }
        (done.known, done.created) = (Known::Present(stored), reply.created);
        Ok(())
    }

    /// Says what a repair would put right, without making it.
    async fn describe(&self, found: Option<&Live>, memo: &mut Memo) -> Result<Option<String>, Failure> {
        let Some(found) = found else { return Ok(Some(DELETED.into())) };
        if let Some(note) = memo.note(self.compared, found) {
            return Ok(Some(note));
        }
        let whole = self.whole().await?;
        let restored = self.stored(&self.send(self.write_forcing(Some(found), true)?.dry_run()).await?)?;
        let drift = describe_drift(&self.compared.body, &whole, &restored.value(), self.manager());
        memo.expect(self.compared, &self.policy.mode, &restored);
        drift.iter().for_each(|note| memo.set_note(self.compared, found, note.clone()));
        Ok(drift)
    }

    fn write(&self, found: Option<&Live>) -> Result<Request, Failure> {
        self.write_forcing(found, matches!(self.policy.mode, Mode::Enforce { force: true, .. }))
    }

    fn write_forcing(&self, found: Option<&Live>, force: bool) -> Result<Request, Failure> {
        let (Place { resource, key }, policy) = (&self.target.place, self.policy);
        let mut body = self.sent.body.clone();
        let mut owners = found.map(|found| co_owners(policy, found)).unwrap_or_default();
        if let Some(found) = found.filter(|_| !policy.ignored.is_empty()) {
            policy.ignored.keep(&mut body, &found.value()).map_err(Failure::BadIgnore)?;
        }
        // What was copied from it must still be current.
        if let Some(found) = found.filter(|_| !policy.ignored.is_empty() || !owners.is_empty()) {
            body["metadata"]["resourceVersion"] = (*found.resource_version).into();
        }
        // In the same write, so that no crash can leave the object without its owner.
        owners.extend(policy.owned.then(|| policy.owner.clone()));
        for owner in owners {
            match &mut body["metadata"]["ownerReferences"] {
                Value::Array(all) if all.iter().any(|given| given["uid"] == *owner.uid) => {}
                Value::Array(all) => all.push(json!(owner)),
                other => *other = json!([owner]),
            }
        }
        Ok(match &policy.mode {
            Mode::Enforce { manager, .. } => Request::apply(resource, key, &body, manager, force),
            _ => Request::create(resource, &key.namespace, &body),
        })
    }

    fn manager(&self) -> &str {
        if let Mode::Enforce { manager, .. } = &self.policy.mode { manager } else { "" }
    }

    fn merge(&self, patch: &Value) -> Request {
        Request::merge(&self.target.place.resource, &self.target.place.key, patch)
    }

    async fn whole(&self) -> Result<Value, Failure> {
        let Place { resource, key } = &self.target.place;
        self.send(Request::get(resource, key)).await?.decode().map_err(Failure::from_error)
    }

    async fn send(&self, request: Request) -> Result<Reply, Failure> {
        self.engine.client.send(&request).await.map_err(|error| self.engine.explain(self.target, error))
    }

    fn stored(&self, reply: &Reply) -> Result<Arc<Live>, Failure> {
        live(reply).map_err(Failure::from_error)
    }
}
