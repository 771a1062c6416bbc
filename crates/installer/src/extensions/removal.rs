//! Takes away what an upgrade left behind, or everything.
//!
//! A CRD goes only once its kind has been seen to have no objects, unless the user says otherwise.

use std::time::Duration;

use muster_api::Resource;
use muster_api::builtin::CRD;
use muster_api::operator::names::label::OWNER_NAME;
use muster_api::operator::names::{EXTENSION_FINALIZER, INHERITED_FINALIZER};
use muster_catalog::{items, text};
use muster_fleet::apply::{Desired, rank};
use muster_runtime::apply::{Engine, Failure, Place};
use muster_runtime::{Request, Result, Scope};
use serde_json::{Value, json};

use super::record::{Item, Record};
use super::status::Report;
use super::wishes::{self, Crds};
use super::{Actor, Round};
use crate::announce;

impl Round<'_> {
    /// CRDs come first, while the operator can still finalize their objects; then the reverse of applying.
    async fn places(&self, inventory: impl Iterator<Item = &Item>) -> Result<Vec<(Item, Place)>> {
        let mut places = Vec::new();
        for (item, desired) in
            inventory.filter_map(|item| Some((item, Desired::parse(item.manifest()).ok()?)))
        {
            match self.all.engine.resolve(desired).await {
                Ok(target) => places.push((item.clone(), target.place)),
                Err(Failure::Passing(error)) => return Err(error),
                // Its kind is gone, or this version of it is. In that case its owner reference remains.
                Err(_) => {}
            }
        }
        places.sort_by_key(|(_, Place { resource, .. })| {
            (**resource != *CRD, std::cmp::Reverse(rank(&resource.group, &resource.kind)))
        });
        Ok(places)
    }

    /// Removes what the installed release does not have. Returns what is still to be kept track of.
    pub async fn prune(&self, record: &Record, wanted: &[Place]) -> Result<std::collections::BTreeSet<Item>> {
        let same = |a: &Place, b: &Place| {
            (&a.resource.group, &a.resource.kind, &a.key) == (&b.resource.group, &b.resource.kind, &b.key)
        };
        let crds = if wishes::crds(&self.extension.metadata) == Ok(Crds::Keep) {
            Crds::Keep
        } else {
            Crds::KeepUsed
        };
        let mut left = std::collections::BTreeSet::new();
        for (item, place) in self.places(record.inventory.iter()).await? {
            if wanted.iter().any(|other| same(other, &place))
                || self.remove(&place, crds, &self.actor).await? == Fate::Kept
            {
                left.insert(item);
            }
        }
        Ok(left)
    }

    /// With the installer's own rights, as the garbage collector would: the account may be gone already.
    pub async fn uninstall(&self) -> Result<Option<Duration>> {
        let (meta, vault) = (&self.extension.metadata, self.vault());
        if ![EXTENSION_FINALIZER, INHERITED_FINALIZER].iter().any(|name| meta.has_finalizer(name)) {
            return Ok(None);
        }
        self.all.stop_watching(&meta.name);
        let record = match vault.load().await {
            Err(muster_runtime::Error::Undecodable { .. }) => Record::default(),
            other => other?,
        };
        let (crds, own) = (wishes::crds(meta).unwrap_or(Crds::Keep), Actor::new(self.all.client, None));
        let places = self.places(record.inventory.iter()).await?;
        let (definitions, rest) =
            places.split_at(places.partition_point(|(_, place)| *place.resource == *CRD));
        for stage in [definitions, rest] {
            let mut going = Vec::new();
            for (_, place) in stage {
                going.extend((self.remove(place, crds, &own).await? == Fate::Going).then_some(place));
            }
            if !going.is_empty() {
                let rolling = format!(
                    "being removed; waiting for the finalizers of {}, or of their objects",
                    muster_catalog::listed(going)
                );
                let installed = record.installed.map(|release| release.bundle);
                self.publish(&Report {
                    installed,
                    rolling: Some(rolling),
                    removing: true,
                    ..Report::default()
                })
                .await?;
                let waited = meta
                    .deletion_timestamp
                    .map(|since| jiff::Timestamp::now().duration_since(since).unsigned_abs());
                return Ok(Some(
                    (waited.unwrap_or_default() / 4)
                        .clamp(Duration::from_millis(200), Duration::from_secs(10)),
                ));
            }
        }
        vault.tidy(None).await?;
        let Some(latest) = self.all.cache.get(&meta.key())? else { return Ok(None) };
        let mut meta = latest.metadata.clone();
        meta.finalizers.retain(|name| name != INHERITED_FINALIZER && name != EXTENSION_FINALIZER);
        meta.finalizers.push(EXTENSION_FINALIZER.into());
        self.all.cache.release(&meta, EXTENSION_FINALIZER).await?;
        tracing::info!("extension {}: removed", meta.name);
        announce(self.all.news);
        Ok(None)
    }

    async fn remove(&self, place: &Place, crds: Crds, Actor { client, engine, .. }: &Actor) -> Result<Fate> {
        let Some(live) = Engine::fetch(&self.all.engine, place).await? else { return Ok(Fate::Gone) };
        if *place.resource != *CRD {
            return Ok(engine
                .remove(place, &live, ("", &self.owner), false)
                .await?
                .map_or(Fate::Gone, |_| Fate::Going));
        }
        if live.meta().label(OWNER_NAME) != Some(&self.owner.name) {
            return Ok(Fate::Gone);
        }
        if live.deleting {
            return Ok(Fate::Going);
        }
        if crds == Crds::Keep || (crds == Crds::KeepUsed && self.may_have_objects(&live.value()).await?) {
            tracing::info!("extension {}: keeping {place}", self.owner.name);
            if let Some(patch) = parting_patch(&live.value(), &self.owner.uid) {
                client.send(&Request::merge(CRD, &place.key, &live.meta().guard(patch))).await?;
            }
            return Ok(Fate::Kept);
        }
        client.send(&Request::delete(CRD, &place.key, &live.uid)).await.map(|_| Fate::Going)
    }

    async fn may_have_objects(&self, crd: &Value) -> Result<bool> {
        let spec = &crd["spec"];
        let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
        let Some(version) = served.max_by_key(|version| version["storage"] == true) else { return Ok(true) };
        let [group, version, kind, plural] =
            [&spec["group"], &version["name"], &spec["names"]["kind"], &spec["names"]["plural"]]
                .map(|part| text(part).to_owned().into());
        match self
            .all
            .client
            .any(&Scope::all(&Resource {
                group,
                version,
                kind,
                plural,
                namespaced: spec["scope"] == "Namespaced",
            }))
            .await
        {
            // A list that is refused, as when a conversion webhook is down, shows nothing.
            Err(error) if error.refusal().is_some() => Ok(true),
            other => other,
        }
    }
}

#[derive(PartialEq)]
enum Fate {
    Gone,
    Going,
    Kept,
}

/// What lets a CRD outlive its operator, if it needs anything.
fn parting_patch(crd: &Value, owner: &str) -> Option<Value> {
    let mut patch = json!({});
    // One that upstream installed, and that was never taken over, still names its owner.
    let owners = items(&crd["metadata"]["ownerReferences"]);
    if owners.iter().any(|other| other["uid"] == owner) {
        patch["metadata"]["ownerReferences"] =
            owners.iter().filter(|other| other["uid"] != owner).cloned().collect();
    }
    // With its conversion webhook gone, a list in another version fails, and no namespace that holds an
    // object can be deleted. If all are stored in one version, serving only that needs no conversion.
    if let [stored] = items(&crd["status"]["storedVersions"])
        && crd["spec"]["conversion"]["strategy"] == "Webhook"
    {
        let mut versions = items(&crd["spec"]["versions"]).to_vec();
        versions.iter_mut().for_each(|version| version["served"] = (version["name"] == *stored).into());
        patch["spec"] = json!({"versions": versions, "conversion": {"strategy": "None", "webhook": null}});
    }
    (patch != json!({})).then_some(patch)
}

#[test]
fn a_kept_crd_stops_needing_its_webhook_unless_objects_are_stored_in_several_versions() {
    let crd = |stored: Value| {
        let versions = ["v1", "v2"].map(|name| json!({"name": name, "served": true}));
        json!({"spec": {"conversion": {"strategy": "Webhook"}, "versions": versions}, "status": {"storedVersions": stored}})
    };
    assert_eq!(parting_patch(&crd(json!(["v1", "v2"])), "us"), None);
    assert_eq!(
        parting_patch(&crd(json!(["v1"])), "us").unwrap()["spec"],
        json!({"conversion": {"strategy": "None", "webhook": null},
               "versions": [{"name": "v1", "served": true}, {"name": "v2", "served": false}]})
    );
}
