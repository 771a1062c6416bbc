//! One look at the metadata of everything in a cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_api::builtin::CLUSTER_ROLE;
use muster_api::{Key, Meta, Resource};
use muster_catalog::{items, text};
use muster_runtime::apply::Place;
use muster_runtime::collect::Collector;
use muster_runtime::{Client, Error, Result, Scope};
use serde::Deserialize;
use serde_json::Value;

use crate::record::Record;

const AT_ONCE: usize = 12;
/// Without these, finding nothing would not mean that nothing is left. Any other may be down for reasons of its own.
const ESSENTIAL: [&str; 5] =
    ["", "apps", "apiextensions.k8s.io", "rbac.authorization.k8s.io", "admissionregistration.k8s.io"];

#[derive(Clone, Debug)]
pub struct Thing {
    pub place: Place,
    pub meta: Meta,
    /// Its field managers, the earliest first.
    pub writers: Vec<String>,
    /// The rest is read only of new objects that can point into a namespace from outside.
    pub body: Value,
}

#[derive(Default)]
pub struct Census {
    pub things: Vec<Thing>,
    /// The groups and resources that could not be listed.
    pub gaps: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Head {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    managed_fields: Vec<Writer>,
    #[serde(flatten)]
    meta: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Writer {
    manager: String,
    time: Option<Timestamp>,
}

impl Thing {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.place.resource.group == group && self.place.resource.kind == kind
    }

    pub fn is_binding(&self) -> bool {
        self.place.resource.group == CLUSTER_ROLE.group && self.place.resource.kind.ends_with("Binding")
    }

    pub fn created(&self) -> Timestamp {
        self.meta.creation_timestamp.unwrap_or_default()
    }

    fn of(
        resource: &Arc<Resource>,
        Metadata { mut managed_fields, mut meta }: Metadata,
        since: Timestamp,
    ) -> Self {
        if meta.creation_timestamp < Some(since) {
            (meta.annotations, meta.labels) = Default::default();
        }
        managed_fields.sort_by_key(|writer| writer.time);
        let writers = managed_fields.into_iter().map(|writer| writer.manager).collect();
        Self {
            place: Place { resource: resource.clone(), key: meta.key() },
            meta,
            writers,
            body: Value::Null,
        }
    }
}

pub async fn take(client: &Client, record: &Record) -> Result<Census> {
    let (resources, down) = Collector::new(client).deletable().await?;
    if let Some(group) = down.iter().find(|group| ESSENTIAL.contains(&group.as_str())) {
        return Err(Error::Unreachable {
            server: client.server(),
            cause: format!("it does not say what the group {group:?} has"),
        });
    }
    let list = async |resource: Resource| {
        let (listed, resource) =
            (client.list::<Head>(&Scope::all(&resource).metadata_only()).await, Arc::new(resource));
        match listed {
            Ok(heads) => Ok(Ok(heads
                .into_iter()
                .map(|head| Thing::of(&resource, head.metadata, record.since))
                .collect())),
            Err(error) if error.is_not_found() => Ok(Ok(Vec::new())),
            Err(error) if ESSENTIAL.contains(&&*resource.group) && error.code() != Some(403) => Err(error),
            Err(_) => Ok::<_, Error>(Err(resource.to_string())),
        }
    };
    // Events go with their namespace, or expire.
    let lists =
        stream::iter(resources.into_iter().filter(|it| it.kind != "Event")).map(list).buffered(AT_ONCE);
    let (mut census, mut seen) =
        (Census { gaps: down.into_iter().collect(), ..Census::default() }, BTreeSet::new());
    for listed in lists.try_collect::<Vec<_>>().await? {
        match listed {
            // OpenShift serves namespaces and roles a second time, under other names.
            Ok(things) => census.things.extend(
                things.into_iter().filter(|it| !it.meta.uid.is_empty() && seen.insert(it.meta.uid.clone())),
            ),
            Err(gap) => census.gaps.extend([gap]),
        }
    }
    let points = |thing: &&mut Thing| {
        let Resource { kind, namespaced, .. } = &*thing.place.resource;
        thing.created() >= record.since
            && !thing.meta.namespace.starts_with(&record.namespace)
            && (!namespaced || thing.is_binding())
            && !["CustomResourceDefinition", "Namespace", "Node"].contains(&&**kind)
    };
    let read = async |thing: &mut Thing| {
        thing.body = match client.get(&thing.place.resource, &thing.place.key).await {
            Err(error) if error.is_outage() => return Err(error),
            other => other.ok().flatten().unwrap_or_default(),
        };
        Ok(())
    };
    stream::iter(census.things.iter_mut().filter(points))
        .map(read)
        .buffer_unordered(AT_ONCE)
        .try_collect::<()>()
        .await?;
    Ok(census)
}

/// What the accounts in the audit's namespaces may create outside them.
pub async fn rights(client: &Client, record: &Record, things: &[Thing]) -> Result<BTreeSet<[String; 2]>> {
    let grants = |thing: &&Thing| {
        thing.is_binding()
            && thing.body["roleRef"]["kind"] == *CLUSTER_ROLE.kind
            && items(&thing.body["subjects"])
                .iter()
                .any(|it| text(&it["namespace"]).starts_with(&record.namespace))
    };
    let mut rights = BTreeSet::new();
    for binding in things.iter().filter(grants) {
        let role: Value = client
            .get(CLUSTER_ROLE, &Key::global(text(&binding.body["roleRef"]["name"])))
            .await?
            .unwrap_or_default();
        for rule in items(&role["rules"])
            .iter()
            .filter(|rule| items(&rule["verbs"]).iter().any(|it| it == "create" || it == "*"))
        {
            for group in items(&rule["apiGroups"]) {
                rights.extend(
                    items(&rule["resources"])
                        .iter()
                        .map(|resource| [group, resource].map(|it| text(it).to_owned())),
                );
            }
        }
    }
    Ok(rights)
}
