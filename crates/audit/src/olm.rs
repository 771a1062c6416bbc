//! Installing through Operator Lifecycle Manager v0. Its plans are approved by hand, so that what it is
//! about to create is recorded first, and what it would overwrite is refused.

use std::sync::Arc;

use muster_api::{Key, Resource};
use muster_catalog::{items, listed, text};
use muster_runtime::apply::Place;
use muster_runtime::{Client, Discovery, Request, Result, Scope};
use serde::Serialize;
use serde_json::{Value, json};

use crate::candidate::Version;
use crate::ground::MARK;
use crate::outcome::{Audit, Stop, subject};
use crate::record::Name;
use crate::trial::{Trial, in_the_way};
use crate::vigil::{Awaited, DEPLOYMENT, Halt};

pub const GROUP: &str = "operators.coreos.com";
const SUBSCRIPTION: &Resource = &Resource::namespaced(GROUP, "v1alpha1", "Subscription", "subscriptions");
const PLAN: &Resource = &Resource::namespaced(GROUP, "v1alpha1", "InstallPlan", "installplans");
const CSV: &Resource =
    &Resource::namespaced(GROUP, "v1alpha1", "ClusterServiceVersion", "clusterserviceversions");
const SOURCE: &Resource = &Resource::namespaced(GROUP, "v1alpha1", "CatalogSource", "catalogsources");
const MANIFEST: &Resource =
    &Resource::namespaced("packages.operators.coreos.com", "v1", "PackageManifest", "packagemanifests");
/// Of the audit's own objects in its namespace.
const OWN: &str = "audit";

#[derive(Clone, Debug)]
pub enum CatalogSource {
    Existing(Key),
    /// Each audit serves this image in its own namespace.
    Image(String),
}

/// CRDs alone install nothing, so its controller is looked for too.
pub async fn is_running(client: &Client) -> Result<bool> {
    if Discovery::new(client).by_kind(GROUP, "v1alpha1", "Subscription").await?.is_none() {
        return Ok(false);
    }
    let found: Vec<Value> = client.list(&Scope::one(DEPLOYMENT, &Key::global("catalog-operator"))).await?;
    Ok(found.iter().any(|it| it["status"]["availableReplicas"].as_i64() > Some(0)))
}

/// A package of a CatalogSource.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub package: String,
    pub catalog_source: String,
    pub catalog_source_namespace: String,
    pub default_channel: String,
    #[serde(skip)]
    channels: Vec<Value>,
}

/// By name. An empty namespace means any. `None` if the cluster has no package server.
pub async fn offers(client: &Client, source: &Key) -> Result<Option<Vec<Offer>>> {
    let scope = Scope::all(MANIFEST).within(&source.namespace).labelled(format!("catalog={}", source.name));
    let manifests: Vec<Value> = match client.list(&scope).await {
        Err(error) if error.is_not_found() => return Ok(None),
        other => other?,
    };
    let offer = |manifest: &Value| Offer {
        package: text(&manifest["metadata"]["name"]).into(),
        catalog_source: text(&manifest["status"]["catalogSource"]).into(),
        catalog_source_namespace: text(&manifest["status"]["catalogSourceNamespace"]).into(),
        default_channel: text(&manifest["status"]["defaultChannel"]).into(),
        channels: items(&manifest["status"]["channels"]).to_vec(),
    };
    let mut offers: Vec<_> = manifests.iter().map(offer).collect();
    // A namespace also sees the packages of the global catalogs.
    offers.retain(|it| {
        it.catalog_source == source.name
            && ["", &it.catalog_source_namespace].contains(&source.namespace.as_str())
    });
    offers.sort_by(|a, b| a.package.cmp(&b.package));
    Ok(Some(offers))
}

impl Offer {
    /// The channel's head, and the entry below it.
    pub(crate) fn versions(&self, channel: &str) -> Result<(Version, Option<Version>), String> {
        let Some(found) = self.channels.iter().find(|it| it["name"] == channel) else {
            return Err(format!(
                "it has no channel {channel:?}, only {}",
                listed(self.channels.iter().map(|it| text(&it["name"])))
            ));
        };
        let supported =
            items(&found["currentCSVDesc"]["installModes"]).iter().filter(|mode| mode["supported"] == true);
        let (head, modes) =
            (text(&found["currentCSV"]), supported.map(|mode| text(&mode["type"]).into()).collect());
        let mut below =
            items(&found["entries"]).iter().map(|it| text(&it["name"])).skip_while(|name| *name != head);
        Ok((
            Version::Offered(head.into(), modes),
            below.nth(1).map(|name| Version::Offered(name.into(), Vec::new())),
        ))
    }
}

pub struct Subscriber {
    source: CatalogSource,
    package: String,
    channel: String,
    /// The CSV to start with, and perhaps one to upgrade to.
    names: Vec<String>,
    /// The installed CSV's.
    pub examples: String,
}

fn place(resource: &Resource, trial: &Trial, name: &str) -> Place {
    Place { resource: Arc::new(resource.clone()), key: Key::new(&trial.ground.namespace, name) }
}

fn manifest(version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/{version}"), "kind": kind, "metadata": {"name": OWN}, "spec": spec})
}

impl Subscriber {
    pub fn new(source: &CatalogSource, audit: &Audit, versions: &[&Version]) -> Self {
        let names = versions.iter().map(|version| version.name().into()).collect();
        Self {
            source: source.clone(),
            package: audit.package.clone(),
            channel: audit.channel.clone(),
            names,
            examples: String::new(),
        }
    }

    pub async fn install(&mut self, trial: &Trial<'_>) -> Result<(), Stop> {
        trial.tell(&format!("subscribing to {}", self.names[0]));
        trial.make_namespaces().await?;
        trial.let_the_second_pass().await;
        let source = match &self.source {
            CatalogSource::Existing(key) => key.clone(),
            CatalogSource::Image(image) => serve(trial, image).await?,
        };
        let watched = trial.ground.watched(trial.ground.mode);
        let group = if watched.is_empty() { json!({}) } else { json!({"targetNamespaces": watched}) };
        trial.create(manifest("v1", "OperatorGroup", group)).await?;
        let spec = json!({"name": self.package, "channel": self.channel, "source": source.name, "sourceNamespace": source.namespace,
                          "startingCSV": self.names[0], "installPlanApproval": "Manual"});
        trial.create(manifest("v1alpha1", "Subscription", spec)).await?;
        self.advance(trial, "").await.map(drop)
    }

    /// OLM goes to the newest successor, which is beyond the one that was asked for if that is not the head.
    pub async fn upgrade(&mut self, trial: &Trial<'_>) -> Result<(), Stop> {
        trial.tell(&format!("upgrading from {}", self.names[0]));
        let (from, wanted) = (self.names[0].clone(), self.names.last().cloned().unwrap_or_default());
        let reached = self.advance(trial, &from).await?;
        if reached != wanted {
            trial.note(format!("OLM upgraded {from} to {reached}, and not to {wanted}."));
        }
        Ok(())
    }

    /// Approves the plan for the CSV that follows `from`, and returns that CSV's name once it is ready.
    async fn advance(&mut self, trial: &Trial<'_>, from: &str) -> Result<String, Stop> {
        let read = async |place: &Place| {
            Ok::<_, Halt>(trial.engine.fetch(place).await?.map(|live| live.value()).unwrap_or_default())
        };
        let (own, mut name, mut plan) = (place(SUBSCRIPTION, trial, OWN), String::new(), Value::Null);
        let planned = async || {
            let subscription = read(&own).await?;
            name = text(&subscription["status"]["currentCSV"]).into();
            plan = match subscription["status"]["installPlanRef"]["name"].as_str().filter(|_| name != from) {
                Some(found) => read(&place(PLAN, trial, found)).await?,
                None => Value::Null,
            };
            Ok(Vec::from_iter(
                unplanned(&subscription, &plan, &name).map(|(what, failed)| Awaited::at(&own, what, failed)),
            ))
        };
        trial.until(false, planned).await?;

        let mut places = Vec::new();
        for resource in items(&plan["status"]["plan"]).iter().map(|step| &step["resource"]) {
            let [group, version, kind, name] =
                ["group", "version", "kind", "name"].map(|field| text(&resource[field]));
            let found =
                trial.insist(async || trial.engine.discovery.by_kind(group, version, kind).await).await?;
            let found = found.filter(|it| !it.namespaced);
            places.extend(found.map(|resource| Place { resource, key: Key::global(name) }));
        }
        trial.claim(places.iter().map(Name::from).collect()).await;
        let taken = trial.vacant(&places).await?;
        if !taken.is_empty() {
            return Err(in_the_way(
                taken.iter().map(|(place, live)| (subject(place), live.meta().label(MARK).map(Into::into))),
            ));
        }
        let approved = place(PLAN, trial, text(&plan["metadata"]["name"]));
        let approval = Request::merge(PLAN, &approved.key, &json!({"spec": {"approved": true}}));
        trial.insist(async || trial.run.client.send(&approval).await).await?;

        let installed = place(CSV, trial, &name);
        let succeeded = async || {
            let (plan, csv) = (read(&approved).await?, read(&installed).await?);
            self.examples = text(&csv["metadata"]["annotations"]["alm-examples"]).into();
            Ok(Vec::from_iter(match plan["status"]["phase"].as_str() {
                Some("Complete") => {
                    unfinished(&csv).map(|(what, failed)| Awaited::at(&installed, what, failed))
                }
                phase => Some(Awaited::at(&approved, plan_state(&plan), phase == Some("Failed"))),
            }))
        };
        trial.until_ready(succeeded).await.map(|()| name)
    }
}

async fn serve(trial: &Trial<'_>, image: &str) -> Result<Key, Stop> {
    let spec = json!({"sourceType": "grpc", "image": image, "grpcPodConfig": {"securityContextConfig": "restricted"}});
    let source = trial.create(manifest("v1alpha1", &SOURCE.kind, spec)).await?;
    // Its pod is diagnosed with the rest. The source itself reports failures until that has started.
    let connected = async || {
        let found = trial.engine.fetch(&source).await?.map(|live| live.value()).unwrap_or_default();
        let state = text(&found["status"]["connectionState"]["lastObservedState"]);
        let what = format!("is not connected to OLM ({state})");
        Ok(Vec::from_iter(
            (state != "READY").then(|| Awaited { diagnose: false, ..Awaited::at(&source, what, false) }),
        ))
    };
    trial.until(false, connected).await.map(|()| source.key)
}

fn plan_state(plan: &Value) -> String {
    let status = &plan["status"];
    let lookups = items(&status["bundleLookups"]).iter().flat_map(|it| items(&it["conditions"]));
    let said = items(&status["conditions"])
        .iter()
        .chain(lookups)
        .map(|it| text(&it["message"]))
        .filter(|it| !it.is_empty());
    format!(
        "is in the phase {:?}{}",
        text(&status["phase"]),
        said.map(|it| format!(": {it}")).collect::<String>()
    )
}

/// Why there is no plan to approve yet, and whether OLM has given up.
fn unplanned(subscription: &Value, plan: &Value, csv: &str) -> Option<(String, bool)> {
    let names_it = items(&plan["spec"]["clusterServiceVersionNames"]).iter().any(|name| name == csv);
    let status = &plan["status"];
    // A lookup stays when its bundle has been unpacked, and only loses its conditions.
    let mut lookups = items(&status["bundleLookups"]).iter().flat_map(|it| items(&it["conditions"]));
    if names_it && !lookups.any(|it| it["status"] == "True") && !items(&status["plan"]).is_empty() {
        return None;
    }
    if names_it {
        return Some((format!("has an InstallPlan that {}", plan_state(plan)), status["phase"] == "Failed"));
    }
    let holding: Vec<_> =
        items(&subscription["status"]["conditions"]).iter().filter(|it| it["status"] == "True").collect();
    let said = holding
        .iter()
        .map(|it| format!("; {} {}", text(&it["type"]), text(&it["message"])).trim_end().to_owned());
    let failed = holding.iter().any(|it| text(&it["type"]).ends_with("Failed"));
    Some((format!("has no InstallPlan{}", said.collect::<String>()), failed))
}

/// Why a CSV whose plan is complete has not succeeded, and whether waiting would be in vain.
fn unfinished(csv: &Value) -> Option<(String, bool)> {
    let [phase, reason, message] = ["phase", "reason", "message"].map(|field| text(&csv["status"][field]));
    let unmet = items(&csv["status"]["requirementStatus"])
        .iter()
        .filter(|it| it["status"] != "Present" && reason == "RequirementsNotMet");
    let unmet: String = unmet
        .map(|it| format!("; {} {}: {}", text(&it["kind"]), text(&it["name"]), text(&it["message"])))
        .collect();
    (phase != "Succeeded").then(|| {
        (
            format!("is in the phase {phase:?}: {reason} {message}{unmet}"),
            phase == "Failed" || !unmet.is_empty(),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_is_approved_only_once_it_lists_what_it_would_create() {
        let plan =
            |status: Value| json!({"spec": {"clusterServiceVersionNames": ["a.v2"]}, "status": status});
        let holds = |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "True", "message": "no"}]}});
        for (subscription, plan, csv, failed) in [
            (json!({}), plan(json!({"plan": [{}]})), "a.v2", None),
            (json!({}), plan(json!({"plan": [{}]})), "a.v3", Some(false)),
            (json!({}), plan(json!({"plan": [{}], "bundleLookups": [{"path": "a"}]})), "a.v2", None),
            (
                json!({}),
                plan(json!({"plan": [{}], "bundleLookups": [holds("BundleLookupPending")["status"]]})),
                "a.v2",
                Some(false),
            ),
            (json!({}), plan(json!({"phase": "Failed"})), "a.v2", Some(true)),
            (holds("BundleUnpacking"), Value::Null, "", Some(false)),
            (holds("ResolutionFailed"), Value::Null, "", Some(true)),
        ] {
            assert_eq!(
                unplanned(&subscription, &plan, csv).map(|(_, failed)| failed),
                failed,
                "{subscription} {plan}"
            );
        }
    }

    #[test]
    fn a_csv_that_lacks_a_requirement_names_it() {
        let lacking = json!([{"kind": "CustomResourceDefinition", "name": "a.b", "status": "NotPresent"}]);
        let (what, failed) = unfinished(&json!({"status": {"phase": "Pending", "reason": "RequirementsNotMet", "requirementStatus": lacking}})).unwrap();
        assert!(failed && what.contains("CustomResourceDefinition a.b"), "{what}");
        assert!(!unfinished(&json!({"status": {"phase": "Installing"}})).unwrap().1);
        assert_eq!(unfinished(&json!({"status": {"phase": "Succeeded"}})), None);
    }
}
