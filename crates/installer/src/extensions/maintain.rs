//! Keeps a release's objects as they were rendered, with current certificates, through the apply engine.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use muster_api::Key;
use muster_api::builtin::{CRD, SECRET};
use muster_api::data::Secret;
use muster_api::operator::names::condition::HEALTHY;
use muster_catalog::bundle::Endpoint;
use muster_fleet::apply::{Desired, Known, Memo, Mode, Policy, Step};
use muster_runtime::Result;
use muster_runtime::apply::{Failure, Place, Target};

use super::{MANAGER, Memory, Round};
use crate::certificate::Issued;
use crate::health::{Consultation, Health};
use crate::trouble::Trouble;

/// On the Secret and on the pods that mount it, from the first renewal on. Not every operator reloads its
/// certificate, so a change of this restarts them.
const RENEWED: &str = "muster.dev/certificate-renewed";

#[derive(Default)]
pub struct Outcome {
    pub health: Health,
    /// The first object that could not be applied, and whether trying again is pointless.
    pub failure: Option<(Trouble, bool)>,
    pub places: Vec<Place>,
    pub again: Option<Duration>,
}

impl Outcome {
    pub fn wake_in(&mut self, pause: Duration) {
        self.again = Some(self.again.map_or(pause, |other| other.min(pause)));
    }

    fn fail(&mut self, object: impl std::fmt::Display, failure: &Failure) {
        let hopeless = matches!(failure, Failure::Refused(_) | Failure::NotAllowed(_));
        self.failure.get_or_insert((Trouble::of_apply(object, failure), hopeless));
    }
}

impl Round<'_> {
    pub async fn maintain(&self, memory: &mut Memory) -> Result<Outcome> {
        let (mut outcome, name) = (Outcome::default(), &self.owner.name);
        let Some(release) = memory.record.current().cloned() else { return Ok(outcome) };
        let rolling = memory.record.pending.is_some();
        if memory.objects.0 != release.chunks {
            memory.objects = (release.chunks.clone(), self.vault().objects(&release).await?);
        }
        let (mut targets, mut unknown) = (Vec::new(), None);
        for desired in memory.objects.1.iter().filter_map(|object| Desired::parse(object.clone()).ok()) {
            let object = format!("{} {}", desired.kind, desired.key.name);
            match self.all.engine.resolve(desired).await {
                Ok(target) => targets.push(target),
                Err(failure) => drop(unknown.get_or_insert((object, failure))),
            }
        }
        outcome.places = targets.iter().map(|target| target.place.clone()).collect();
        self.all.tracker.track(name, outcome.places.clone());
        memory.memos.retain(|place, _| outcome.places.contains(place));
        for endpoint in &release.endpoints {
            outcome.wake_in(self.certify(endpoint, &mut targets, memory.record.installed.is_some()).await?);
        }

        let published = self.extension.status.conditions.get(HEALTHY).filter(|health| {
            !memory.changed && health.observed_generation == Some(self.extension.metadata.generation)
        });
        let mut consultation = Consultation::new(&self.all.inquiry, name, published);
        for target in &targets {
            let place = &target.place;
            // A CRD has no owner, or the garbage collector would take it, and every object of its kind.
            let mode = Mode::Enforce { manager: MANAGER.into(), force: true, exclusive: true };
            let policy =
                Policy { owner: self.owner.clone(), owned: *place.resource != *CRD, ..Policy::new(mode) };
            let memo = memory
                .memos
                .entry(place.clone())
                .or_insert_with(|| if rolling { Memo::default() } else { Memo::reported() });
            match self.actor.engine.converge(target, &policy, self.known(place).await?, memo).await {
                Ok(done) => {
                    self.all.tracker.record(name, place, &done.known);
                    done.drift.iter().for_each(|drift| tracing::info!("extension {name}: {place}: {drift}"));
                    if let Step::Hold(until) = done.step {
                        outcome.wake_in(until.saturating_duration_since(Instant::now()));
                    }
                    outcome.health = outcome.health.worse(health(place, &done.known, &mut consultation));
                }
                Err(failure) => {
                    outcome.fail(place, &failure);
                    // What comes later, such as a webhook's registration, may do harm without this.
                    if rolling {
                        break;
                    }
                }
            }
        }
        consultation.end();
        unknown.iter().for_each(|(object, failure)| outcome.fail(object, failure));
        Ok(outcome)
    }

    async fn known(&self, place: &Place) -> Result<Known> {
        self.all.tracker.listed(place).await;
        match self.all.tracker.known(place).0 {
            Known::Unknown => Ok(self.all.engine.fetch(place).await?.into()),
            known => Ok(known),
        }
    }

    /// Fills in the endpoint's Secret and whatever must trust it. Returns how long that holds.
    async fn certify(
        &self,
        endpoint: &Endpoint,
        targets: &mut [Target],
        installed: bool,
    ) -> Result<Duration> {
        let place =
            Place { resource: SECRET.clone().into(), key: Key::new(&endpoint.namespace, &endpoint.secret) };
        let held = self
            .known(&place)
            .await?
            .live()
            .and_then(|live| serde_json::from_value::<Secret>(live.value()).ok());
        let (hosts, lifetime, now) =
            (endpoint.hosts(), self.all.options.certificate_lifetime, Timestamp::now());
        let issued = Issued::current(held.as_ref(), &hosts.each_ref().map(String::as_str), lifetime, now)?;
        let renewed = match held {
            Some(held) if held.text("tls.crt").as_ref() == Some(&issued.certificate) => {
                held.metadata.annotation(RENEWED).map(str::to_owned)
            }
            held => (held.is_some() || installed).then(|| now.to_string()),
        };
        let authorities = BASE64_STANDARD.encode(&issued.authorities);
        for Target { place: own, desired } in targets {
            let body = &mut desired.body;
            endpoint.trust(body, &authorities);
            let mounts = muster_catalog::items(&body["spec"]["template"]["spec"]["volumes"])
                .iter()
                .any(|volume| volume["secret"]["secretName"] == endpoint.secret);
            let marked = if *own == place {
                issued.write(body);
                body
            } else if mounts {
                &mut body["spec"]["template"]
            } else {
                continue;
            };
            renewed.iter().for_each(|time| marked["metadata"]["annotations"][RENEWED] = time.as_str().into());
        }
        Ok(issued.renew_in(lifetime, now).min(Duration::from_secs(3600)))
    }
}

/// Of what a bundle holds, only workloads and CRDs have a readiness that says something about the operator.
fn health(place: &Place, known: &Known, consultation: &mut Consultation) -> Health {
    match (known.live(), &*place.resource.group) {
        (None, _) => Health::Settling(format!("{place} keeps being deleted")),
        (Some(live), "apps") => {
            let object = live.value();
            consultation.judge(place, &object, Health::of(place, &object))
        }
        (Some(live), "apiextensions.k8s.io") => Health::of(place, &live.value()),
        _ => Health::Ready,
    }
}
