//! Uploads built images, to the reference's own registry and never to a mirror.

use bytes::Bytes;
use reqwest::Method;
use serde_json::json;

use crate::image::Built;
use crate::manifest::{OCI_INDEX, OCI_MANIFEST};
use crate::session::Session;
use crate::{Digest, Error, Failure, Image, Puller, Reference, Result, transport};

impl Puller {
    /// Returns the digest to pin.
    pub async fn push(&self, reference: &Reference, image: &Image) -> Result<Digest> {
        let built = image.build()?;
        let push = async { upload(&self.pushing(reference)?, &built, reference.version()).await };
        push.await.map_err(|failure| Error::Push { image: reference.clone().into(), failure })?;
        Ok(built.descriptor.digest)
    }

    /// Pushes one image for each platform under an index, and returns the digest of that.
    pub async fn push_index(&self, reference: &Reference, images: &[Image]) -> Result<Digest> {
        let built = images.iter().map(Image::build).collect::<Result<Vec<_>>>()?;
        let manifests: Vec<_> = built.iter().map(|image| &image.descriptor).collect();
        let index = Bytes::from(
            json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests}).to_string(),
        );
        let push = async {
            let session = self.pushing(reference)?;
            for image in &built {
                upload(&session, image, &image.descriptor.digest).await?;
            }
            put(&session, &format!("manifests/{}", reference.version()), OCI_INDEX, &index).await
        };
        push.await.map_err(|failure| Error::Push { image: reference.clone().into(), failure })?;
        Ok(Digest::of(&index))
    }

    fn pushing(&self, reference: &Reference) -> Result<Session, Failure> {
        Session::new(&self.shared, &self.shared.settings.mirrors.destination(reference), "pull,push")
    }
}

async fn upload(session: &Session, image: &Built, version: &str) -> Result<(), Failure> {
    for (blob, content) in &image.blobs {
        if session.send(Method::HEAD, &format!("blobs/{}", blob.digest), None).await?.status().is_success() {
            continue;
        }
        let opened = session.send(Method::POST, "blobs/uploads/", Some((OCTETS, Bytes::new()))).await?;
        let mut url = transport::location(&session.succeeded(opened, "a place for uploads").await?)
            .ok_or_else(|| Failure::Malformed("the registry does not say where to upload".into()))?;
        url.query_pairs_mut().append_pair("digest", &blob.digest);
        put(session, url.as_str(), OCTETS, content).await?;
    }
    put(session, &format!("manifests/{version}"), OCI_MANIFEST, &image.manifest).await
}

const OCTETS: &str = "application/octet-stream";

async fn put(
    session: &Session,
    target: &str,
    media_type: &'static str,
    content: &Bytes,
) -> Result<(), Failure> {
    let response = session.send(Method::PUT, target, Some((media_type, content.clone()))).await?;
    session.succeeded(response, "the upload").await.map(drop)
}
