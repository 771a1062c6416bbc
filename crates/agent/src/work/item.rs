//! One manifest on its way through a round, and finding out what object it stands for.

use std::collections::HashMap;
use std::time::Instant;

use muster_api::names::label;
use muster_api::work::{Manifest, ManifestWork, ResourceMeta};
use muster_diagnose::health::{self, Cause};
use muster_fleet::apply::Desired;
use muster_fleet::work::features::is_sealed;
use muster_fleet::work::status::{Health, Outcome, describe};
use muster_runtime::Result;
use muster_runtime::apply::{Failure, Lack, Place, Target};
use muster_runtime::seal::{PrivateKey, open_secret};

use super::{Memory, Works};
use crate::install::agent_key;

#[derive(Default)]
pub struct Item {
    pub outcome: Outcome,
    pub target: Option<Target>,
    pub sealed: bool,
    /// Of the object, if it belongs in the inventory.
    pub uid: Option<String>,
    pub recheck: Option<Instant>,
    /// Its object, if the diagnoser is to keep looking at that.
    pub suspect: Option<Place>,
}

impl Item {
    pub fn ordinal(&self) -> usize {
        self.outcome.meta.ordinal as usize
    }

    pub fn recheck_by(&mut self, time: Instant) {
        self.recheck = Some(self.recheck.map_or(time, |other| other.min(time)));
    }

    /// It is not applied, for a reason whose wording already says what to do.
    pub fn refuse(&mut self, code: &'static str, why: String) {
        self.not_applied(Some(Cause { code, remedy: "" }), why);
    }

    pub fn fail(&mut self, failure: &Failure) {
        let why = failure.to_string();
        self.outcome.bad_ignore = matches!(failure, Failure::BadIgnore(_));
        match failure {
            Failure::Lacks { lack: Lack::Kind, .. } => self.refuse("ApiNotServed", why),
            Failure::Lacks { .. } => self.refuse("NamespaceMissing", why),
            Failure::NotAllowed(_) => {
                self.refuse(
                    "RbacForbidden",
                    format!(
                        "{why}; give the agent this right with a ClusterRole labelled {}=true",
                        label::AGGREGATE_TO_WORK
                    ),
                );
            }
            _ => self.not_applied(health::refusal(&why), why),
        }
    }

    /// `what` follows the object's name.
    pub fn unhealthy(&mut self, cause: Option<Cause>, what: &str) {
        let message = format!("{} {what}", describe(&self.outcome.meta));
        self.outcome.health = Some(match cause {
            None => Health::Settling(message),
            Some(Cause { code, remedy: "" }) => Health::Failed(code, message),
            Some(Cause { code, remedy }) => {
                Health::Failed(code, format!("{}. {remedy}", message.trim_end_matches(['.', ' '])))
            }
        });
    }

    fn not_applied(&mut self, cause: Option<Cause>, why: String) {
        self.unhealthy(cause, &format!("is not applied: {why}"));
        self.outcome.failure = Some(why);
    }
}

impl Works<'_> {
    /// One item for each manifest, in the spec's order.
    pub(super) async fn resolve(&self, work: &ManifestWork, memory: &mut Memory) -> Result<Vec<Item>> {
        let mut items = Vec::with_capacity(work.spec.workload.manifests.len());
        let mut first_with = HashMap::new();
        for (ordinal, manifest) in work.spec.workload.manifests.iter().enumerate() {
            let item = items.push_mut(Item::default());
            let (meta, sealed) = (&mut item.outcome.meta, &mut item.sealed);
            meta.ordinal = ordinal as i32;
            let resolved = async {
                let desired = parse(manifest)?;
                let Desired { group, version, kind, key, .. } = &desired;
                let [group, version, kind, namespace, name] =
                    [group, version, kind, &key.namespace, &key.name].map(String::clone);
                *meta = ResourceMeta { group, version, kind, namespace, name, ..meta.clone() };
                if let Some(failure) =
                    memory.failures.get(&ordinal).filter(|failure| failure.lack() == Some(&Lack::Kind))
                {
                    return Err(failure.clone());
                }
                let mut target = self.engine.resolve(desired).await?;
                (meta.resource, meta.namespace) =
                    (target.place.resource.plural.to_string(), target.place.key.namespace.clone());
                *sealed = is_sealed(&target.desired.body);
                if *sealed {
                    let key =
                        self.key.get_or_try_init(|| agent_key(self.cluster, PrivateKey::generate())).await;
                    open_secret(&mut target.desired, self.namespace, key.map_err(Failure::from_error)?)
                        .map_err(Failure::Refused)?;
                }
                match *first_with
                    .entry((meta.group.clone(), meta.resource.clone(), target.place.key.clone()))
                    .or_insert(ordinal)
                {
                    first if first == ordinal => Ok(target),
                    first => Err(Failure::Refused(format!("manifest {first} is the same object"))),
                }
            };
            let resolved = resolved.await;
            item.target = memory.attempt(item, resolved)?;
        }
        Ok(items)
    }
}

pub fn parse(manifest: &Manifest) -> Result<Desired, Failure> {
    let refused = |error: &dyn std::error::Error| Failure::Refused(error.to_string());
    Desired::parse(serde_json::from_str(manifest.0.get()).map_err(|error| refused(&error))?)
        .map_err(|error| refused(&error))
}
