//! What is installed for one extension, kept in Secrets in the installer's namespace.
//!
//! The record, not the status, is the truth. It holds the rendered objects, so that drift is repaired and an
//! upgrade undone with no catalog or registry. An object is named in the record before it is applied, and a
//! chunk is written before the record names it, so a crash loses track of nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;
use muster_api::builtin::SECRET;
use muster_api::data::Secret;
use muster_api::operator::names::NAMESPACE;
use muster_catalog::bundle::Endpoint;
use muster_catalog::requirement::Provider;
use muster_runtime::{Client, Result, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::vault::{KEY, OWNER, PART, Vault, damaged};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub installed: Option<Release>,
    pub pending: Option<Pending>,
    pub undone: Option<Undone>,
    /// Everything that may exist because of this extension.
    pub inventory: BTreeSet<Item>,
}

/// A bundle, before it is pulled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub package: String,
    pub name: String,
    pub version: String,
    pub image: String,
    /// What it provides and requires.
    pub properties: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub bundle: Bundle,
    /// A digest of all that the objects were rendered from.
    pub stamp: String,
    /// Those whose certificates the installer issues.
    pub endpoints: Vec<Endpoint>,
    /// The Secrets that hold the objects.
    pub chunks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub release: Release,
    pub since: Timestamp,
    /// The version before was working, so this one must too.
    pub guarded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undone {
    pub stamp: String,
    /// The retry annotation at the time.
    pub retry: String,
    pub cause: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Item {
    pub fn of(object: &Value) -> Self {
        let word = |value: &Value| muster_catalog::text(value).to_owned();
        let meta = &object["metadata"];
        Self {
            api_version: word(&object["apiVersion"]),
            kind: word(&object["kind"]),
            namespace: word(&meta["namespace"]),
            name: word(&meta["name"]),
        }
    }

    pub fn manifest(&self) -> Value {
        json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {"namespace": self.namespace, "name": self.name}})
    }
}

impl Bundle {
    pub fn provider(&self) -> Option<Provider> {
        Some(Provider {
            package: self.package.clone(),
            version: self.version.parse().ok()?,
            properties: self.properties.clone(),
        })
    }
}

impl Record {
    /// The release whose objects should be on the cluster now.
    pub fn current(&self) -> Option<&Release> {
        self.pending.as_ref().map(|pending| &pending.release).or(self.installed.as_ref())
    }

    fn decode(secret: &Secret) -> Result<Self> {
        let record = serde_json::from_str::<Self>(&secret.text(KEY).unwrap_or_default()).ok();
        record.filter(|record| record.version == VERSION).ok_or_else(|| damaged(&secret.metadata.name))
    }
}

/// What every other extension has installed.
pub async fn neighbours(client: &Client, uid: &str) -> Result<Vec<Bundle>> {
    let scope = Scope::all(SECRET).within(NAMESPACE).labelled(format!("{PART}=record,{OWNER}!={uid}"));
    let secrets: Vec<Secret> = client.list(&scope).await?;
    Ok(secrets.iter().filter_map(|secret| Some(Record::decode(secret).ok()?.installed?.bundle)).collect())
}

impl Vault<'_> {
    pub async fn load(&self) -> Result<Record> {
        self.record().await?.as_ref().map_or(Ok(Record::default()), Record::decode)
    }

    pub async fn save(&self, record: &Record) -> Result<()> {
        self.write_record(&Record { version: VERSION, ..record.clone() }).await
    }

    pub async fn objects(&self, release: &Release) -> Result<Vec<Value>> {
        self.fetch(&release.chunks).await
    }

    /// Deletes the chunks that `record` does not name. Without a record, everything.
    pub async fn tidy(&self, record: Option<&Record>) -> Result<()> {
        let releases = record.into_iter().flat_map(|record| record.installed.iter().chain(record.current()));
        let kept: Vec<_> =
            releases.flat_map(|release| release.chunks.clone()).chain(record.map(|_| self.name())).collect();
        self.sweep(&kept).await
    }
}
