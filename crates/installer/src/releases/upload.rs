//! A release that is a folder reaches the installer in a Secret. Its "image" is `folder@sha256:DIGEST`.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::SECRET;
use muster_api::data::Secret;
use muster_api::operator::names::NAMESPACE;
use muster_api::release::version::ClusterVersion;
use muster_api::{Key, Object};
use muster_catalog::release::Payload;
use muster_fleet::sha256_hex;
use muster_runtime::account::manifest;
use muster_runtime::{Client, Result, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{own, vault};

const VERSION: u32 = 1;
const PREFIX: &str = "folder@sha256:";
const LABEL: &str = "muster.dev/release-upload";
/// What one Secret may hold.
pub const LARGEST: usize = vault::CHUNK_BYTES;

#[derive(Serialize, Deserialize)]
struct Content<P> {
    version: u32,
    release: P,
}

pub struct Upload {
    pub image: String,
    pub secret: Value,
    /// Packed.
    pub bytes: usize,
}

impl Upload {
    pub fn of(release: &Payload) -> Result<Self> {
        let packed = vault::pack(&Content { version: VERSION, release })?;
        let image = format!("{PREFIX}{}", sha256_hex(&packed));
        let content = json!({"metadata": {"labels": {LABEL: "true"}}, "data": {vault::KEY: BASE64_STANDARD.encode(&packed)}});
        let secret = manifest("v1", "Secret", &place(&image).unwrap_or_default(), content);
        Ok(Self { image, secret, bytes: packed.len() })
    }
}

/// Where the content is, if this stands for a folder.
pub fn place(image: &str) -> Option<Key> {
    let digest = image.strip_prefix(PREFIX).filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    Some(own(&format!("release-upload-{digest:.16}")))
}

pub(super) async fn read(client: &Client, image: &str, key: &Key) -> Result<Result<Payload, String>> {
    let Some(secret) = client.get::<Secret>(SECRET, key).await? else {
        return Ok(Err(format!(
            "the Secret {key} that holds it is missing; run `muster release apply` again"
        )));
    };
    let packed = vault::content(&secret).filter(|packed| image.ends_with(&sha256_hex(packed)));
    let content = packed.and_then(|packed| vault::unpack::<Content<Payload>>(&packed));
    Ok(match content.filter(|content| content.version == VERSION) {
        Some(Content { release, .. }) => release.verify().map(|()| release).map_err(|why| why.to_string()),
        None => Err(format!("the Secret {key} is damaged, or from a newer muster; apply the folder again")),
    })
}

/// Deletes the uploads that nobody asks for. One that a work has delivered is that work's to remove.
pub(super) async fn sweep(client: &Client, version: &ClusterVersion) -> Result<()> {
    let wanted = version.spec.desired_update.as_ref().and_then(|update| place(&update.image));
    let scope = Scope::all(SECRET).within(NAMESPACE).labelled(LABEL).metadata_only();
    for secret in client.list::<Object>(&scope).await? {
        if Some(secret.metadata.key()) != wanted && secret.metadata.owner_references.is_empty() {
            vault::delete(client, &secret).await?;
        }
    }
    Ok(())
}
