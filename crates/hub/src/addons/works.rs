//! Delivers a template to one cluster.

use std::sync::Arc;

use jiff::Timestamp;
use muster_api::addon::names::annotation::RECORD;
use muster_api::addon::names::condition::{APPLIED, HOSTING_APPLIED, HOSTING_VALID, REGISTERED};
use muster_api::addon::template::AddOnTemplate;
use muster_api::cluster::ManagedCluster;
use muster_api::work::ManifestWork;
use muster_api::{Condition, Key, Kind, Meta, Object};
use muster_fleet::addon::config::{DEPLOYMENT_CONFIG, Setting, TEMPLATE};
use muster_fleet::addon::template::{self, Rendered};
use muster_fleet::addon::work::{Record, Work, hook_name, placed};
use muster_fleet::addon::{Member, MemberStatus, grants, hosting_cluster, identity};
use muster_runtime::{Request, Result};
use serde_json::{Value, json};

use super::requests::Open;
use super::{Controller, Template};
use crate::rollouts::is_refusal;

const MANAGER: &str = "muster-hub";

impl Controller<'_> {
    /// Of several, the last.
    pub(super) fn template(&self, settings: &[Setting]) -> Result<Option<Template>> {
        settings
            .iter()
            .rfind(|it| it.is(TEMPLATE))
            .map_or(Ok(None), |it| self.templates.get(&Key::global(&it.key.name)))
    }

    /// Returns false if something was refused that may be allowed later.
    pub(super) async fn deliver(
        &self,
        member: &Member,
        settings: &[Setting],
        cluster: &ManagedCluster,
        status: &mut MemberStatus,
    ) -> Result<bool> {
        let (key, now) = (member.metadata.key(), Timestamp::now());
        let configs = settings.iter().filter(|it| it.is(DEPLOYMENT_CONFIG));
        let configs = configs.map(|it| Ok(self.configs.get(&it.key)?.filter(|found| found.hash == it.hash)));
        let template =
            self.template(settings)?.filter(|found| settings.iter().any(|it| it.hash == found.hash));
        // One has changed since the order was given, and the next order will say whether that is for this cluster yet.
        let (Some(template), Some(configs)) = (template, configs.collect::<Result<Option<Vec<_>>>>()?) else {
            return Ok(true);
        };

        let host = hosting_cluster(&member.metadata);
        status
            .conditions
            .retain(|it| host.is_some() || ![HOSTING_VALID, HOSTING_APPLIED].contains(&it.type_.as_str()));
        let works = self.works_of(member);
        let works: Vec<_> = works.iter().map(|it| &**it).collect();
        let specs: Vec<_> = configs.iter().map(|it| &it.object.spec).collect();
        let rendered = template::render(&template.object, &specs, &member.metadata, &cluster.metadata)
            .and_then(|rendered| {
                host.map_or(Ok(()), |host| self.check_host(host, status))?;
                rendered.check_variables(status, &works, now)?;
                Ok(rendered)
            });
        let (outcome, mut settled) = (rendered.as_ref().err().cloned(), rendered.is_ok() || host.is_none());
        let outcome = match &rendered {
            Ok(rendered) => {
                let refusal =
                    self.write_works(&key, rendered, (&template.object.metadata, settings), &works).await?;
                // Pods that go on running as they were need the credentials that they had.
                if refusal.is_none() {
                    rendered.register(status, &key);
                    self.delivered.lock().insert(key.clone(), template.clone());
                }
                settled &= refusal.is_none() && self.register(&key, &template.object, status).await?;
                refusal
            }
            Err(_) => outcome,
        };
        let name = &template.object.metadata.name;
        for kind in [APPLIED].into_iter().chain(host.map(|_| HOSTING_APPLIED)) {
            let condition = match &outcome {
                None => Condition::new(
                    kind,
                    true,
                    "AddonManifestApplied",
                    format!("Its works are made from AddOnTemplate {name}"),
                ),
                Some(why) => Condition::new(
                    kind,
                    false,
                    "ManifestWorkApplyFailed",
                    format!("AddOnTemplate {name} cannot be delivered: {why}"),
                ),
            };
            status.conditions.set(condition, now);
        }
        Ok(settled)
    }

    fn check_host(&self, host: &str, status: &mut MemberStatus) -> Result<(), String> {
        let known = self
            .shared
            .clusters
            .get(&Key::global(host))
            .ok()
            .flatten()
            .is_some_and(|it| !it.metadata.is_deleting());
        let (reason, is) =
            if known { ("HostingClusterValid", "is") } else { ("HostingClusterInvalid", "is not") };
        let message = format!("its hosting cluster {host} {is} one of this hub's");
        status.conditions.set(Condition::new(HOSTING_VALID, known, reason, &message), Timestamp::now());
        if known { Ok(()) } else { Err(message) }
    }

    async fn register(&self, key: &Key, template: &AddOnTemplate, status: &mut MemberStatus) -> Result<bool> {
        let refusal = match grants::bindings(&template.spec, key, grants::uses_tokens(status)) {
            Ok(bindings) => self.grant(key, false, &bindings).await?,
            Err(why) => Some(format!("AddOnTemplate {} cannot be used: {why}", template.metadata.name)),
        };
        let settled = refusal.is_none();
        let is_asked = |open: &Arc<Open>| identity::signer(&template.spec, open.signer()).is_some();
        if !self.requests.indexed(&key.to_string()).iter().any(is_asked) {
            self.unsigned.lock().remove(key);
        }
        let condition = match refusal.or_else(|| self.unsigned.lock().get(key).cloned()) {
            Some(why) => Condition::new(REGISTERED, false, "SetPermissionFailed", why),
            None if status.registrations.is_empty() => {
                Condition::new(REGISTERED, true, "NilRegistration", "It needs no credentials")
            }
            None => Condition::new(
                REGISTERED,
                true,
                "SetPermissionApplied",
                "Its identity has its rights on the hub",
            ),
        };
        status.conditions.set(condition, Timestamp::now());
        Ok(settled)
    }

    /// Returns why a work was refused, if one was.
    async fn write_works(
        &self,
        member: &Key,
        rendered: &Rendered,
        (template, settings): (&Meta, &[Setting]),
        works: &[&Work],
    ) -> Result<Option<String>> {
        let mut in_place = true;
        for parcel in &rendered.parcels {
            let (place, (object, record)) =
                (parcel.place(member), parcel.work(member, template, settings, &rendered.undefined));
            let found = works.iter().find(|it| it.key == place);
            let is_intact = |work: &&&Work| {
                work.record
                    .as_ref()
                    .is_some_and(|it| (&it.content, it.generation) == (&record.content, work.generation))
            };
            in_place &= found.filter(is_intact).is_some_and(|it| it.is_applied());
            if found.is_some_and(|it| it.deleting || is_intact(&it)) {
                continue;
            }
            match self.write_work(&place, object, record, found.map_or(0, |it| it.generation)).await {
                Err(error) if is_refusal(&error) => return Ok(Some(error.to_string())),
                other => other?,
            }
        }
        // What has moved to another work is taken up there before it is let go here.
        let is_wanted = |work: &Work| rendered.parcels.iter().any(|it| it.place(member) == work.key);
        self.delete_works(works.iter().copied().filter(|it| in_place && !is_wanted(it))).await.map(|()| None)
    }

    async fn write_work(
        &self,
        place: &Key,
        mut object: Value,
        mut record: Record,
        generation: i64,
    ) -> Result<()> {
        // The first guess is wrong when only metadata changes.
        record.generation = generation + 1;
        for _ in 0..2 {
            object["metadata"]["annotations"][RECORD] = json!(record).to_string().into();
            let written = self
                .works
                .write(&Request::apply(ManifestWork::RESOURCE, place, &object, MANAGER, true))
                .await?;
            if std::mem::replace(&mut record.generation, written.generation) == written.generation {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn start_hooks(&self, member: &Key, works: &[&Key]) -> Result<()> {
        for work in works {
            let found: Object = self.client.ask(&Request::get(ManifestWork::RESOURCE, work)).await?;
            let record =
                found.metadata.annotation(RECORD).and_then(|it| serde_json::from_str::<Record>(it).ok());
            let place = Key::new(&work.namespace, placed(hook_name(&member.name), member, &work.namespace));
            let hooks = template::work(member, &place, &record.unwrap_or_default().hooks);
            self.works.write(&Request::apply(ManifestWork::RESOURCE, &place, &hooks, MANAGER, true)).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_works(&self, works: impl Iterator<Item = &Work>) -> Result<()> {
        for work in works.filter(|it| !it.deleting) {
            self.works.delete(&work.key).await?;
        }
        Ok(())
    }
}
