//! One look at the metadata of everything in a cluster.

use std::collections::{BTreeSet, HashMap};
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

use crate::olm;
use crate::record::Record;

const AT_ONCE: usize = 12;
/// Without these, finding nothing would not mean that nothing is left. Any other may be down for reasons of its own.
const ESSENTIAL: [&str; 5] =
    ["", "apps", "apiextensions.k8s.io", "rbac.authorization.k8s.io", "admissionregistration.k8s.io"];
pub const VOLUME: &Resource = &Resource::cluster_scoped("", "v1", "PersistentVolume", "persistentvolumes");

#[derive(Clone, Debug)]
pub struct Thing {
    pub place: Place,
    pub meta: Meta,
    /// Its field managers, by their last writes. So the first need not be its creator.
    pub writers: Vec<String>,
    /// Those that wrote through a subresource, such as its status, and so did not create it.
    pub reporters: Vec<String>,
    /// The rest is read only of volumes, and of new objects that can point into a namespace from outside.
    pub body: Value,
}

#[derive(Default)]
pub struct Census {
    pub things: Vec<Thing>,
    pub gaps: BTreeSet<Gap>,
}

/// What could not be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub group: String,
    /// `None` stands for the whole group.
    pub plural: Option<String>,
}

impl Gap {
    fn of(resource: &Resource) -> Self {
        Self { group: resource.group.to_string(), plural: Some(resource.plural.to_string()) }
    }

    /// Whether it hides the objects of the CRD with this name.
    pub fn hides(&self, definition: &str) -> bool {
        definition.split_once('.').is_some_and(|(plural, group)| self.has(group, plural))
    }

    fn has(&self, group: &str, plural: &str) -> bool {
        (group == "*" || group == self.group)
            && (plural == "*" || self.plural.as_ref().is_none_or(|own| own == plural))
    }

    pub fn stores_nothing(&self) -> bool {
        self.group.ends_with("metrics.k8s.io")
    }

    /// Whether the audit, OLM or the operator can have put something there.
    pub fn matters_to(&self, record: &Record) -> bool {
        !self.stores_nothing()
            && (ESSENTIAL.contains(&self.group.as_str())
                || self.group == olm::GROUP
                || record.intents.iter().any(|it| it.group == self.group || self.hides(&it.name))
                || record.rights.iter().any(|[group, plural]| self.has(group, plural)))
    }
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = self.plural.iter().chain([&self.group]).filter(|it| !it.is_empty());
        f.write_str(&parts.map(String::as_str).collect::<Vec<_>>().join("."))
    }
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
    subresource: String,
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
        let [writers, reporters] = [true, false].map(|whole| {
            let these = managed_fields.iter().filter(|it| it.subresource.is_empty() == whole);
            these.map(|it| it.manager.clone()).collect()
        });
        Self {
            place: Place { resource: resource.clone(), key: meta.key() },
            meta,
            writers,
            reporters,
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
            Err(_) => Ok::<_, Error>(Err(Gap::of(&resource))),
        }
    };
    // Events go with their namespace, or expire.
    let lists =
        stream::iter(resources.into_iter().filter(|it| it.kind != "Event")).map(list).buffered(AT_ONCE);
    let gaps = down.into_iter().map(|group| Gap { group, plural: None }).collect();
    let (mut census, mut seen) = (Census { gaps, ..Census::default() }, BTreeSet::new());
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
            && !["CustomResourceDefinition", "Namespace", "Node", "PersistentVolume"].contains(&&**kind)
    };
    let read = async |thing: &mut Thing| {
        match client.get(&thing.place.resource, &thing.place.key).await {
            Ok(found) => thing.body = found.unwrap_or_default(),
            Err(error) if error.is_outage() => return Err(error),
            Err(_) => return Ok(Some(Gap::of(&thing.place.resource))),
        }
        Ok(None)
    };
    let reads = stream::iter(census.things.iter_mut().filter(points)).map(read).buffer_unordered(AT_ONCE);
    let unread: Vec<_> = reads.try_collect().await?;
    census.gaps.extend(unread.into_iter().flatten());
    // A claim may bind a volume of any age.
    if census.things.iter().any(|it| *it.place.resource == *VOLUME) {
        let volumes: Vec<Value> = client.list(&Scope::all(VOLUME)).await?;
        let mut volumes: HashMap<_, _> =
            volumes.into_iter().map(|it| (text(&it["metadata"]["uid"]).to_owned(), it)).collect();
        for thing in census.things.iter_mut().filter(|it| *it.place.resource == *VOLUME) {
            thing.body = volumes.remove(&thing.meta.uid).unwrap_or_default();
        }
    }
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

#[test]
fn what_could_not_be_read_hides_its_crds_and_matters_if_the_audit_can_have_written_there() {
    let definition = crate::record::Name { name: "carts.a.b".into(), ..Default::default() };
    let record = |right: [&str; 2]| Record {
        intents: [definition.clone()].into(),
        rights: [right.map(String::from)].into(),
        ..Record::default()
    };
    for (group, plural, right, hides, matters) in [
        ("a.b", None, ["", ""], true, true),
        ("a.b", Some("carts"), ["", ""], true, true),
        ("a.b", Some("tills"), ["", ""], false, false),
        ("b", None, ["c.d", "*"], false, false),
        ("c.d", None, ["c.d", "things"], false, true),
        ("c.d", Some("things"), ["*", "*"], false, true),
        ("", Some("secrets"), ["c.d", "*"], false, true),
        ("custom.metrics.k8s.io", None, ["*", "*"], false, false),
    ] {
        let gap = Gap { group: group.into(), plural: plural.map(Into::into) };
        assert_eq!((gap.hides("carts.a.b"), gap.matters_to(&record(right))), (hides, matters), "{gap}");
    }
}
