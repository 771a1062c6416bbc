//! From `spec.desiredUpdate` to a release that has passed every check. Nothing of it is applied here.

use std::time::{Duration, Instant};

use muster_api::operator::names::annotation::CHECK_IMAGES;
use muster_api::release::version::{ClusterVersion, ClusterVersionSpec, PRECONDITIONS, Update};
use muster_catalog::Version;
use muster_catalog::release::admission::{Edges, upgradeable};
use muster_catalog::release::graph::Graph;
use muster_catalog::release::{Payload, plan};
use muster_diagnose::{Cause, Finding};
use muster_preflight::Check;
use muster_registry::{Puller, Reference, Settings, Signers};
use muster_runtime::{Backoff, Result};

use super::record::{Accepted, enabled};
use super::walk::Traces;
use super::{Memory, Releases, updates, upload, vet};
use crate::images::Access;
use crate::trouble::Trouble;

const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(120));
/// The steps at which a release can be refused, as OpenShift calls them.
const RETRIEVE: &str = "RetrievePayload";
const LOAD: &str = "LoadPayload";
const VERIFY: &str = "VerifyPayloadVersion";

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub step: &'static str,
    /// In CamelCase.
    pub cause: String,
    /// The most important first.
    pub reasons: Vec<String>,
}

impl Refusal {
    fn new(step: &'static str, why: impl ToString) -> Self {
        Self { step, cause: Cause::ReleaseRefused.reason().into(), reasons: vec![why.to_string()] }
    }

    fn of_pull(trouble: impl Into<Trouble>) -> Self {
        let Trouble { cause, message, .. } = trouble.into();
        let known = Cause::from_reason(&cause).unwrap_or(Cause::ReleaseRefused);
        Self { cause: known.reason().into(), ..Self::new(RETRIEVE, message) }
    }
}

/// A refused release is not tried again until something has changed, or its time has come.
pub struct Setback {
    pub refusal: Refusal,
    asked: u64,
    again: Instant,
    backoff: Backoff,
}

impl Setback {
    pub fn pause(&self) -> Duration {
        self.again.saturating_duration_since(Instant::now())
    }
}

/// What is wrong with a spec that the schema lets through.
pub fn invalid(spec: &ClusterVersionSpec) -> Option<String> {
    let is_url = ["http://", "https://"].iter().any(|scheme| spec.upstream.starts_with(scheme));
    match &spec.desired_update {
        Some(Update { version, image, .. }) if version.is_empty() && image.is_empty() => {
            Some("spec.desiredUpdate needs a version or an image".into())
        }
        Some(Update { version, .. }) if !version.is_empty() && version.parse::<Version>().is_err() => {
            Some(format!("spec.desiredUpdate.version is {version:?}; write three numbers, as in 1.2.0"))
        }
        _ => (!spec.upstream.is_empty() && !is_url)
            .then(|| "spec.upstream must start with https:// or http://".into()),
    }
}

impl Releases<'_> {
    /// Accepts or refuses what is asked for, unless it has been accepted already.
    pub(super) async fn consider(&self, version: &ClusterVersion, memory: &mut Memory) -> Result<()> {
        let current = memory.accepted.as_ref().map(|(accepted, _)| accepted);
        // A record that was lost is made again from the history.
        let remembered = version.status.history.first().filter(|_| current.is_none());
        let remembered = remembered.map(|it| Update { image: it.image.clone(), ..Update::default() });
        let is_new = |wanted: &Update| {
            current.is_none_or(|it| {
                let matches = |asked: &String, has: &String| asked.is_empty() || asked == has;
                !matches(&wanted.image, &it.record.image) || !matches(&wanted.version, &it.payload.version)
            })
        };
        let Some(wanted) = version.spec.desired_update.clone().or(remembered).filter(is_new) else {
            memory.setback = None;
            return Ok(());
        };
        let (meta, operators) = (&version.metadata, self.operators.all());
        let may = upgradeable(&version.spec, operators.iter().map(|it| &**it)).message;
        let asked = muster_fleet::digest(&(meta.generation, &meta.annotations, *self.settings.borrow(), may));
        if memory.setback.as_ref().is_some_and(|it| it.asked == asked && !it.pause().is_zero()) {
            return Ok(());
        }
        let earlier = memory.setback.take().filter(|it| it.asked == asked);
        match Box::pin(self.examine(&wanted, version, current.map(|it| &it.payload))).await? {
            Ok(mut accepted) => {
                if let Some(old) = current {
                    let before = old.enabled(version);
                    accepted.record.implied =
                        &plan::implied(&old.payload, &accepted.payload, &before) | &before;
                }
                accepted.save(self.client, version, current).await?;
                tracing::info!(
                    "release {}: accepted from {}",
                    accepted.payload.version,
                    accepted.record.image
                );
                let traces = Traces::new(&accepted.payload, false);
                (memory.accepted, memory.tidied) = (Some((accepted, traces)), false);
            }
            Err(refusal) => {
                if earlier.as_ref().is_none_or(|it| it.refusal.cause != refusal.cause) {
                    tracing::warn!("a release is refused: {:.1000}", refusal.reasons.join(" "));
                }
                let mut backoff = earlier.map_or(RETRY, |it| it.backoff);
                memory.setback =
                    Some(Setback { refusal, asked, again: Instant::now() + backoff.pause(), backoff });
            }
        }
        Ok(())
    }

    async fn examine(
        &self,
        wanted: &Update,
        version: &ClusterVersion,
        old: Option<&Payload>,
    ) -> Result<Result<Accepted, Refusal>> {
        if let Some(why) = invalid(&version.spec).filter(|_| !wanted.force) {
            return Ok(Err(Refusal::new(RETRIEVE, why)));
        }
        let settings = match self.images.settings(&Access::default()).await {
            Ok(settings) => settings,
            Err(trouble) => return Ok(Err(Refusal::of_pull(trouble))),
        };
        let graph = match version.spec.upstream.is_empty() {
            true => None,
            false => Some(updates::fetch(&settings, version).await.map_err(|(_, why)| why)),
        };
        let (mut accepted, mut risks) = (Accepted::default(), Vec::new());
        accepted.record.image = match image_of(wanted, graph.as_ref()) {
            Ok(image) => image,
            Err(why) => return Ok(Err(Refusal::new(RETRIEVE, why))),
        };
        if let Err(refusal) = self.load(&mut accepted, &settings, wanted.force, &mut risks).await? {
            return Ok(Err(refusal));
        }
        let found = &accepted.payload.version;
        if !wanted.version.is_empty() && wanted.version != *found {
            let why = format!("{} holds version {found}, and not {}", accepted.record.image, wanted.version);
            return Ok(Err(Refusal::new(VERIFY, why)));
        }
        if accepted.is_begun(&version.status) {
            return Ok(Ok(accepted));
        }

        let edges = match &graph {
            None => Edges::OfRelease,
            Some(Ok(graph)) => Edges::Of(graph),
            Some(Err(why)) => Edges::Unavailable(why),
        };
        let asks =
            version.metadata.annotation(CHECK_IMAGES).map_or(self.options.check_images, |it| it != "false");
        let check =
            Check { cluster: Some(&self.actor), registries: asks.then_some(settings), ..Check::default() };
        let mut findings = vet(old, &accepted.payload, version, edges, check).await?.findings;
        findings.retain(Finding::is_firm);
        if let Some(first) = findings.first().filter(|_| !wanted.force) {
            let reasons = findings.iter().take(8).map(Finding::message).collect();
            return Ok(Err(Refusal { step: PRECONDITIONS, cause: first.cause.reason().into(), reasons }));
        }
        risks.extend(findings.into_iter().take(8).map(|finding| finding.summary));
        (accepted.record.risks, accepted.record.implied) = (risks.join("\n"), enabled(version));
        Ok(Ok(accepted))
    }

    /// Fills in the payload, and whether it was signed.
    async fn load(
        &self,
        Accepted { record, payload }: &mut Accepted,
        settings: &Settings,
        force: bool,
        risks: &mut Vec<String>,
    ) -> Result<Result<(), Refusal>> {
        let mut overrule = |why: String| match force {
            true => {
                risks.push(why);
                Ok(())
            }
            false => Err(Refusal::new(RETRIEVE, why)),
        };
        let read = if let Some(key) = upload::place(&record.image) {
            let why =
                "this cluster checks signatures, and a folder has none; push it as an image, and sign that";
            if settings.signers != Signers::default()
                && let Err(refusal) = overrule(why.into())
            {
                return Ok(Err(refusal));
            }
            upload::read(self.client, &record.image, &key).await?
        } else {
            let pull = async {
                let reference = Reference::parse(&record.image).map_err(Refusal::of_pull)?;
                match Puller::new(settings.clone()).unpack(&reference).await {
                    Err(error) if matches!(error.failure(), Some(muster_registry::Failure::Unsigned(_))) => {
                        overrule(error.to_string())?;
                        let lax = Puller::new(Settings { signers: Signers::default(), ..settings.clone() });
                        Ok((lax.unpack(&reference).await.map_err(Refusal::of_pull)?, false))
                    }
                    pulled => Ok((pulled.map_err(Refusal::of_pull)?, settings.signers.covers(&reference))),
                }
            };
            let (image, shown) = match pull.await {
                Ok((image, verified)) => {
                    record.verified = verified;
                    (image, record.image.clone())
                }
                Err(refusal) => return Ok(Err(refusal)),
            };
            let read = move || {
                let image = image;
                Payload::read(&image.dir, &shown).map_err(|damage| damage.to_string())
            };
            tokio::task::spawn_blocking(read).await.unwrap_or_else(|error| Err(error.to_string()))
        };
        Ok(read
            .map(|read| *payload = read)
            .map_err(|why| Refusal::new(LOAD, format!("it is damaged: {why}"))))
    }
}

fn image_of(wanted: &Update, graph: Option<&Result<Graph, String>>) -> Result<String, String> {
    let version = &wanted.version;
    match graph {
        _ if !wanted.image.is_empty() => Ok(wanted.image.clone()),
        None => Err(format!("there is no update graph to look {version} up in; give an image, or set spec.upstream")),
        Some(Err(why)) => Err(format!("{version} cannot be looked up: {why}")),
        Some(Ok(graph)) => graph.release(version).map(|release| release.image).ok_or_else(|| {
            format!("the update graph has no version {version}; `muster release status` lists those that it offers")
        }),
    }
}

#[test]
fn a_spec_that_cannot_be_acted_on_is_invalid() {
    for (version, image, upstream, expected) in [
        ("1.2.0", "", "https://a/graph", ""),
        ("", "a/b:1", "", ""),
        ("", "", "", "needs a version or an image"),
        ("1.2", "", "", "three numbers"),
        ("1.2.0", "", "a/graph", "spec.upstream"),
    ] {
        let update = Update { version: version.into(), image: image.into(), ..Update::default() };
        let spec = ClusterVersionSpec {
            desired_update: Some(update),
            upstream: upstream.into(),
            ..Default::default()
        };
        let found = invalid(&spec).unwrap_or_default();
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{spec:?}: {found}");
    }
}
