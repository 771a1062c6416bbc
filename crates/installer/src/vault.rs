//! Secrets in the installer's namespace that belong to one object: its record, and chunks of packed JSON.

use std::io::{BufReader, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use muster_api::builtin::SECRET;
use muster_api::data::Secret;
use muster_api::operator::names::NAMESPACE;
use muster_api::{Object, OwnerReference};
use muster_fleet::sha256_hex;
use muster_runtime::account::manifest;
use muster_runtime::{Client, Error, Request, Result, Scope};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{MANAGER, own};

/// Its value is `record` or `chunk`.
pub const PART: &str = "muster.dev/extension-part";
pub const OWNER: &str = "muster.dev/extension-uid";
pub const NOT_A_RECORD: &str = "!muster.dev/extension-part";
pub const KEY: &str = "content";
pub const CHUNK_BYTES: usize = 900 << 10;
const UNPACKED_BYTES: u64 = 256 << 20;

pub fn pack(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    let (mut packer, text) =
        (GzEncoder::new(Vec::new(), Compression::fast()), serde_json::to_vec(value).unwrap_or_default());
    packer
        .write_all(&text)
        .and_then(|()| packer.finish())
        .map_err(|error| Error::config("the objects", &error))
}

pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Option<T> {
    serde_json::from_reader(BufReader::new(GzDecoder::new(packed).take(UNPACKED_BYTES))).ok()
}

pub fn content(secret: &Secret) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret.data.get(KEY)?).ok()
}

pub fn damaged(name: &str) -> Error {
    Error::Undecodable {
        what: format!("Secret {}", own(name)),
        cause: "it is missing, damaged or from a newer muster; delete the Secrets there whose names start alike, to have what is installed adopted afresh".into(),
    }
}

pub async fn delete(client: &Client, Object { metadata, .. }: &Object) -> Result<()> {
    match client.send(&Request::delete(SECRET, &metadata.key(), &metadata.uid)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

pub struct Vault<'a> {
    pub client: &'a Client,
    pub owner: &'a OwnerReference,
    /// `extension` or `release`, which the Secrets' names start with.
    pub kind: &'static str,
}

impl Vault<'_> {
    /// That of the record.
    pub fn name(&self) -> String {
        format!("{}-{}", self.kind, self.owner.uid)
    }

    pub async fn record(&self) -> Result<Option<Secret>> {
        self.client.get(SECRET, &own(&self.name())).await
    }

    pub async fn write_record(&self, record: &impl Serialize) -> Result<()> {
        self.write(&self.name(), "record", json!(record).to_string().as_bytes()).await
    }

    /// Returns the names of the chunks.
    pub async fn store(&self, value: &(impl Serialize + ?Sized)) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for chunk in pack(value)?.chunks(CHUNK_BYTES) {
            let name = format!("{}-{:.16}", self.name(), sha256_hex(chunk));
            self.write(&name, "chunk", chunk).await?;
            names.push(name);
        }
        Ok(names)
    }

    pub async fn fetch<T: DeserializeOwned>(&self, chunks: &[String]) -> Result<T> {
        let mut packed = Vec::new();
        for name in chunks {
            let secret = self.client.get::<Secret>(SECRET, &own(name)).await?;
            packed.extend(secret.as_ref().and_then(content).ok_or_else(|| damaged(name))?);
        }
        unpack(&packed).ok_or_else(|| damaged(&self.name()))
    }

    /// Deletes all but these.
    pub async fn sweep(&self, kept: &[String]) -> Result<()> {
        let scope = Scope::all(SECRET).within(NAMESPACE).labelled(format!("{OWNER}={}", self.owner.uid));
        for secret in self.client.list::<Object>(&scope.metadata_only()).await? {
            if !kept.contains(&secret.metadata.name) {
                delete(self.client, &secret).await?;
            }
        }
        Ok(())
    }

    async fn write(&self, name: &str, part: &str, bytes: &[u8]) -> Result<()> {
        let metadata =
            json!({"labels": {PART: part, OWNER: self.owner.uid}, "ownerReferences": [self.owner]});
        let content = json!({"metadata": metadata, "type": format!("muster.dev/{}", self.kind),
                             "data": {KEY: BASE64_STANDARD.encode(bytes)}});
        let secret = manifest("v1", "Secret", &own(name), content);
        self.client.send(&Request::apply(SECRET, &own(name), &secret, MANAGER, true)).await.map(drop)
    }
}
