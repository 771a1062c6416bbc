//! What an audit keeps in the cluster, so that it can be cleaned up by someone else.
//!
//! It is a ConfigMap in `kube-system`: that namespace is always there, and only an administrator can write
//! in it, so nobody else can have an administrator's `--cleanup` delete things.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::builtin::CONFIG_MAP;
use muster_api::{Key, Meta};
use muster_catalog::{items, text};
use muster_runtime::apply::Place;
use muster_runtime::leader::holder;
use muster_runtime::{Client, Error, Request, Result, Scope};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const LABEL: &str = "muster.dev/audit-record";
pub const HEARTBEAT: Duration = Duration::from_secs(4);
const HOME: &str = "kube-system";
const KEY: &str = "record.json";
const VERSION: u32 = 1;

/// An object, in whichever version.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Name {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl From<&Place> for Name {
    fn from(Place { resource, key }: &Place) -> Self {
        let (group, kind) = (resource.group.to_string(), resource.kind.to_string());
        Self { group, kind, namespace: key.namespace.clone(), name: key.name.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub package: String,
    /// The names of its other namespaces start with this one.
    pub namespace: String,
    /// What was seen to be absent, and is about to be created outside those namespaces.
    pub intents: BTreeSet<Name>,
    /// The UIDs of what was traced to the audit. Cleaning up destroys the traces.
    pub traced: BTreeSet<String>,
    /// What the operator may create, as `[group, resource]`. Either may be `*`.
    pub rights: BTreeSet<[String; 2]>,
    /// For an audit that was abandoned, the last time at which it can have created anything.
    pub until: Option<Timestamp>,
    /// When the record was stored, by the server's clock.
    #[serde(skip)]
    pub since: Timestamp,
}

/// A record as it was read.
pub struct Stored {
    pub meta: Meta,
    /// Its process, or empty if that has given it up.
    pub holder: String,
    /// By the server's clock.
    pub last_written: Timestamp,
    pub record: Result<Record>,
}

impl Stored {
    fn of(map: &Value) -> Self {
        let meta: Meta = serde_json::from_value(map["metadata"].clone()).unwrap_or_default();
        let since = meta.creation_timestamp.unwrap_or_default();
        let times =
            items(&map["metadata"]["managedFields"]).iter().filter_map(|it| text(&it["time"]).parse().ok());
        let usable = |record: &Record| {
            record.version == VERSION && !record.id.is_empty() && record.namespace.contains(&record.id)
        };
        let record = serde_json::from_str(text(&map["data"][KEY])).ok().filter(usable).ok_or_else(|| {
            Error::Undecodable {
                what: format!("ConfigMap {}", meta.key()),
                cause: format!(
                    "it is not the record of an audit in version {VERSION}; use the muster that wrote it"
                ),
            }
        });
        Self {
            holder: text(&map["data"]["holder"]).into(),
            last_written: times.max().unwrap_or(since),
            record: record.map(|record| Record { since, ..record }),
            meta,
        }
    }

    pub async fn all(client: &Client) -> Result<Vec<Self>> {
        let maps: Vec<Value> = client.list(&Scope::all(CONFIG_MAP).within(HOME).labelled(LABEL)).await?;
        Ok(maps.iter().map(Self::of).collect())
    }

    pub fn is_given_up(&self) -> bool {
        self.holder.is_empty() || holder::has_exited(&self.holder)
    }
}

/// The hold on one record.
pub struct Ledger {
    client: Client,
    key: Key,
    uid: String,
    record: Mutex<Record>,
}

fn data(record: &Record) -> Value {
    json!({KEY: json!(record).to_string(), "holder": holder::identity()})
}

impl Ledger {
    pub async fn open(client: &Client, record: Record) -> Result<Self> {
        let record = Record { version: VERSION, ..record };
        let metadata = json!({"name": format!("muster-audit-{}", record.id), "labels": {LABEL: "true"}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data(&record)});
        Self::of(client, &client.ask(&Request::create(CONFIG_MAP, HOME, &map)).await?)
    }

    /// Fails with a conflict if it has been written since it was read.
    pub async fn take_over(client: &Client, stored: &Stored) -> Result<Self> {
        let mut record = stored.record.clone()?;
        // A request may still have been on its way, and OLM carries out a plan that was approved.
        record.until.get_or_insert(stored.last_written + Duration::from_secs(60));
        let patch = stored.meta.guard(json!({"data": data(&record)}));
        Self::of(client, &client.ask(&Request::merge(CONFIG_MAP, &stored.meta.key(), &patch)).await?)
    }

    fn of(client: &Client, map: &Value) -> Result<Self> {
        let Stored { meta, record, .. } = Stored::of(map);
        Ok(Self { client: client.clone(), key: meta.key(), uid: meta.uid, record: Mutex::new(record?) })
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    /// The change counts only once it is stored.
    pub async fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record();
        change(&mut record);
        if record != self.record() {
            self.write(json!({KEY: json!(record).to_string()})).await?;
            *self.record.lock() = record;
        }
        Ok(())
    }

    async fn write(&self, data: Value) -> Result<()> {
        self.client.send(&Request::merge(CONFIG_MAP, &self.key, &json!({"data": data}))).await.map(drop)
    }

    /// Shows other machines that the audit is alive for as long as `work` takes.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                // Whatever keeps this from being written also stops the audit's own requests.
                let _ = self.write(json!({"heartbeat": Timestamp::now()})).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = beat => { let never: Infallible = never; match never {} }
        }
    }

    /// Leaves it for `--cleanup`.
    pub async fn give_up(&self) -> Result<()> {
        self.write(json!({"holder": ""})).await
    }

    pub async fn close(&self) -> Result<()> {
        match self.client.send(&Request::delete(CONFIG_MAP, &self.key, &self.uid)).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }
}

#[test]
fn a_record_of_another_version_or_without_a_namespace_is_not_acted_on() {
    let read = |record: Value| {
        Stored::of(&json!({"metadata": {}, "data": {KEY: record.to_string()}})).record.is_ok()
    };
    assert!(read(json!({"version": 1, "id": "ab", "namespace": "audit-x-ab"})));
    assert!(!read(json!({"version": 2, "id": "ab", "namespace": "audit-x-ab"})));
    assert!(!read(json!({"version": 1, "id": "ab"})) && !read(json!({"version": 1})) && !read(json!("")));
}
