//! Fills the diagnoser's snapshot from a live cluster.
//!
//! The diagnoser says what it wants, that is fetched, and it is asked again until it wants nothing. So
//! only what a chain needs is read, and what may not be read is noted and done without.

mod inquiry;
mod resources;
mod rollout;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_api::builtin::{EVENT, POD, SECRET};
use muster_api::{Key, Resource};
use muster_diagnose::{Focus, Report, Snapshot, Subject, Want, diagnose, kinds};
use parking_lot::Mutex;
use serde_json::Value;

pub use self::inquiry::{Inquiry, Opinion};
pub use self::rollout::{Look, selector};
use crate::{Client, Discovery, Error, Request, Result, Scope};

/// Each link of a chain takes a round or two.
const ROUNDS: usize = 24;
const AT_ONCE: usize = 16;
/// More requests than this for one kind cost more than listing it.
const WORTH_A_LIST: usize = 24;
const MOST_LOGS: usize = 200;
/// A kubelet that is down is waited for by the API server for far longer.
const LOG_PATIENCE: Duration = Duration::from_secs(3);

pub struct Collector {
    client: Client,
    discovery: Discovery,
}

/// One look at a cluster.
pub struct Collection<'c> {
    collector: &'c Collector,
    snapshot: Mutex<Snapshot>,
    source: Arc<str>,
}

impl Collector {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), discovery: Discovery::new(client) }
    }

    pub fn begin(&self) -> Collection<'_> {
        Collection {
            collector: self,
            snapshot: Mutex::new(Snapshot::live(Timestamp::now())),
            source: "the cluster".into(),
        }
    }
}

impl Collection<'_> {
    /// For a forecast, which also reads the specs of what is well.
    pub fn keeping_specs(mut self) -> Self {
        self.snapshot.get_mut().keep_specs();
        self
    }

    /// Adds an object that the caller has read already.
    pub fn add(&self, resource: &Resource, mut object: Value) -> Subject {
        if let Some(fields) = object.as_object_mut() {
            fields.extend([
                ("apiVersion".into(), resource.api_version().into()),
                ("kind".into(), resource.kind.as_ref().into()),
            ]);
        }
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let id = Subject::new(
            &kinds::qualified(&resource.kind, &resource.api_version()),
            text("namespace"),
            text("name"),
        );
        self.snapshot.lock().add(object, &self.source);
        id
    }

    pub fn look<T>(&self, at: impl FnOnce(&Snapshot) -> T) -> T {
        at(&self.snapshot.lock())
    }

    pub async fn explain(&self, focus: &Focus) -> Result<Report> {
        let mut logs = 0;
        for _ in 1..ROUNDS {
            let diagnosis = diagnose(&self.snapshot.lock(), focus);
            if diagnosis.wants.is_empty() {
                return Ok(diagnosis.report);
            }
            let mut wants = self.widened(diagnosis.wants);
            wants.retain(|want| {
                logs += usize::from(matches!(want, Want::Log { .. }));
                let spare = logs > MOST_LOGS && matches!(want, Want::Log { .. });
                if spare {
                    self.snapshot.lock().refuse(
                        want.clone(),
                        format!("{MOST_LOGS} logs were read already; name one object to see more"),
                    );
                }
                !spare
            });
            self.fetch(wants).await?;
        }
        Ok(diagnose(&self.snapshot.lock(), focus).report)
    }

    /// Fails only if the server cannot be used at all.
    pub async fn fetch(&self, wants: Vec<Want>) -> Result<()> {
        let one = async |want: Want| {
            match self.read(&want).await {
                Ok(()) => self.snapshot.lock().cover(want),
                Err(error) if matches!(want, Want::Log { .. }) || !is_fatal(&error) => {
                    self.snapshot.lock().refuse(want, refusal(&error))
                }
                Err(error) => return Err(error),
            }
            Ok(())
        };
        stream::iter(wants).map(one).buffer_unordered(AT_ONCE).try_collect().await
    }

    /// Where a wide list was refused, its parts are still tried.
    fn widened(&self, wants: Vec<Want>) -> Vec<Want> {
        let mut by_list = BTreeMap::<_, Vec<_>>::new();
        for want in wants {
            let list = match &want {
                // These may be huge or secret, and are never listed.
                Want::Objects { kind, .. } if !matches!(kind.as_str(), "Secret" | "ConfigMap") => {
                    Some(Want::all(kind, ""))
                }
                Want::Events(about) => Some(Want::all("Event", &about.namespace)),
                _ => None,
            };
            by_list.entry(list.filter(|list| !self.snapshot.lock().is_refused(list))).or_default().push(want);
        }
        let choose = |(list, parts): (Option<Want>, Vec<Want>)| match list {
            Some(list) if parts.len() > WORTH_A_LIST || parts.contains(&list) => vec![list],
            _ => parts,
        };
        by_list.into_iter().flat_map(choose).collect()
    }

    async fn read(&self, want: &Want) -> Result<()> {
        match want {
            Want::Objects { kind, namespace, name, selector } => match self.collector.resource(kind).await? {
                // A kind that the cluster does not serve has no objects.
                None => Ok(()),
                Some(resource) if name.is_empty() => {
                    self.list(&Scope::all(&resource).within(namespace).labelled(selector)).await.map(drop)
                }
                Some(resource) => self.get(&resource, &Key::new(namespace, name)).await.map(drop),
            },
            Want::Masks(secret) => {
                self.get(SECRET, &Key::new(&secret.namespace, &secret.name)).await.map(drop)
            }
            Want::Events(about) => {
                let kind = about.kind.split('.').next().unwrap_or_default();
                let scope = Scope::all(EVENT).within(&about.namespace);
                self.list(
                    &scope
                        .with_field("involvedObject.kind", kind)
                        .with_field("involvedObject.name", &about.name),
                )
                .await
                .map(drop)
            }
            Want::Log { pod, container, restarted } => {
                let previous =
                    async { if *restarted { self.log(pod, container, true).await } else { Ok(()) } };
                // The previous log is often gone.
                tokio::join!(self.log(pod, container, false), previous).0
            }
        }
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Subject>> {
        match resource.namespaced && key.namespace.is_empty() {
            true => Ok(self.list(&Scope::one(resource, key)).await?.pop()),
            false => {
                Ok(self.collector.client.get(resource, key).await?.map(|object| self.add(resource, object)))
            }
        }
    }

    pub async fn list(&self, scope: &Scope) -> Result<Vec<Subject>> {
        let mut listed = Vec::new();
        let add = |raw: &serde_json::value::RawValue| {
            listed.extend(serde_json::from_str(raw.get()).map(|object| self.add(&scope.resource, object)))
        };
        self.collector.client.each(scope, add).await.map(|_| listed)
    }

    async fn log(&self, pod: &Subject, container: &str, previous: bool) -> Result<()> {
        let request =
            Request::get(POD, &Key::new(&pod.namespace, &pod.name)).join("log").query("container", container);
        let request = request
            .query("tailLines", "300")
            .query("limitBytes", "4000000")
            .query("previous", if previous { "true" } else { "" });
        let late =
            |_| Error::Unreachable { server: "its node's kubelet".into(), cause: "no answer in time".into() };
        let reply = tokio::time::timeout(LOG_PATIENCE, self.collector.client.send(&request))
            .await
            .map_err(late)??;
        let text = String::from_utf8_lossy(&reply.body);
        // The kubelet says this in place of a log that has been cleared away.
        if !text.starts_with("unable to retrieve container logs") {
            let source =
                format!("{}log of {pod}, container {container}", if previous { "previous " } else { "" });
            self.snapshot.lock().add_log(pod.clone(), container, previous, &text, source.into());
        }
        Ok(())
    }
}

/// Whether nothing else could be read either. One API that is down answers with a status of its own.
fn is_fatal(error: &Error) -> bool {
    matches!(error, Error::Unreachable { .. }) || error.code() == Some(401)
}

fn refusal(error: &Error) -> String {
    match error.code() {
        Some(403) => "these credentials may not read it".into(),
        _ => muster_diagnose::redact(&error.to_string()),
    }
}
