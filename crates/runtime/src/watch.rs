//! List in pages, then watch, for ever.
//!
//! Objects are handed on undecoded, so that each reader keeps only what it needs and one bad object
//! stops nothing. A watch that the server ends is resumed. Any failure leads to a fresh list,
//! because a server restored from a backup would otherwise be watched from a version in its future.

use std::convert::Infallible;
use std::time::Duration;

use http_body_util::BodyExt;
use muster_api::Key;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use crate::{Backoff, Client, Error, Refusal, Result, Scope, jitter};

pub(crate) const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(15));
const WATCH_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// A watch that lasted this long was working, whatever ended it.
const STABLE: Duration = Duration::from_secs(10);

/// A resource version. Those of one resource can be ordered; one that is no number reads as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

impl Version {
    pub fn parse(text: &str) -> Self {
        Self(text.parse().unwrap_or(0))
    }

    /// Whether this is news to a holder of `known`. What cannot be ordered is taken as news.
    pub fn is_after(self, known: Self) -> bool {
        self > known || self.0 == 0
    }
}

/// An object as the server sent it.
pub struct Seen<'a> {
    pub key: Key,
    pub uid: String,
    pub version: Version,
    pub json: &'a str,
    version_text: String,
}

impl<'a> Seen<'a> {
    pub fn new(raw: &'a RawValue) -> Result<Self> {
        Self::parse(raw.get())
    }

    pub(crate) fn parse(json: &'a str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Identity {
            namespace: String,
            name: String,
            uid: String,
            resource_version: String,
        }
        let Identity { namespace, name, uid, resource_version } = decode::<Head>(json.as_bytes())?.metadata;
        let version = Version::parse(&resource_version);
        Ok(Self { key: Key { namespace, name }, uid, version, json, version_text: resource_version })
    }
}

pub enum Event<'a> {
    ListStarted,
    Listed(Seen<'a>),
    /// Every page was read: what was not listed did not exist at this version.
    ListDone(Version),
    Changed(Seen<'a>),
    Deleted(Seen<'a>),
    /// Changes are being missed until the next `ListDone`.
    Failed(&'a Error),
}

pub async fn follow(client: &Client, scope: &Scope, mut sink: impl FnMut(Event)) -> Infallible {
    let mut backoff = RETRY;
    let mut reported = String::new();
    loop {
        let (started, retry) = (Instant::now(), client.retry_asked());
        let Err(error) = list_and_watch(client, scope, &mut sink).await;
        if started.elapsed() > STABLE {
            backoff.reset();
            reported.clear();
        }
        if error.code() != Some(410) {
            sink(Event::Failed(&error));
            if reported != error.to_string() {
                reported = error.to_string();
                tracing::warn!("cannot watch {}, retrying: {error}", scope.resource);
            }
        }
        tokio::select! {
            () = backoff.wait() => {}
            () = retry => backoff.reset(),
        }
    }
}

async fn list_and_watch(client: &Client, scope: &Scope, sink: &mut impl FnMut(Event)) -> Result<Infallible> {
    sink(Event::ListStarted);
    let mut whole = Ok(());
    let mut version = client
        .each(scope, |raw| match Seen::new(raw) {
            Ok(seen) => sink(Event::Listed(seen)),
            Err(error) => whole = Err(error),
        })
        .await?;
    whole?;
    sink(Event::ListDone(Version::parse(&version)));
    loop {
        let earliest_repeat = Instant::now() + jitter(Duration::from_secs(1));
        watch(client, scope, &mut version, sink).await?;
        tokio::time::sleep_until(earliest_repeat).await;
    }
}

async fn watch(
    client: &Client,
    scope: &Scope,
    version: &mut String,
    sink: &mut impl FnMut(Event),
) -> Result<()> {
    let lifetime = jitter(WATCH_LIFETIME);
    let request = scope
        .watch()
        .query("resourceVersion", version)
        .query("allowWatchBookmarks", "true")
        .query("timeoutSeconds", &lifetime.as_secs().to_string());
    let (mut body, _seat) = client.stream(&request).await?;

    let read = async {
        let mut partial = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame.map_err(|error| client.unreachable(&error))?.into_data() else { continue };
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                if !piece.ends_with(b"\n") {
                    partial.extend_from_slice(piece);
                } else if partial.is_empty() {
                    dispatch(piece, version, sink)?;
                } else {
                    partial.extend_from_slice(piece);
                    dispatch(&std::mem::take(&mut partial), version, sink)?;
                }
            }
        }
        Ok(())
    };
    // The server should end the watch itself; a proxy that swallows the end must not leave us deaf.
    timeout(lifetime + Duration::from_secs(30), read).await.unwrap_or(Ok(()))
}

fn dispatch(line: &[u8], version: &mut String, sink: &mut impl FnMut(Event)) -> Result<()> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line: Line = decode(line)?;
    if line.r#type == "ERROR" {
        return Err(Error::Refused(Box::new(decode::<Refusal>(line.object.get().as_bytes())?)));
    }
    let mut seen = Seen::new(line.object)?;
    *version = std::mem::take(&mut seen.version_text);
    match line.r#type {
        "ADDED" | "MODIFIED" => sink(Event::Changed(seen)),
        "DELETED" => sink(Event::Deleted(seen)),
        _ => {}
    }
    Ok(())
}

fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| Error::Undecodable {
        what: "an object from the server".into(),
        cause: error.to_string(),
    })
}
