//! A release's Jobs, each of which runs once.
//!
//! A Job that had been cleared away would look like one that has not run. So its success is recorded, and it
//! gets its time to live only after that.

use muster_catalog::release::Manifest;
use muster_catalog::release::plan::Mode;
use muster_runtime::Request;
use muster_runtime::apply::Failure;
use serde_json::{Value, json};

use super::hold::Hold;
use super::walk::Walk;
use crate::health::Health;

const EXPIRY: &str = "ttlSecondsAfterFinished";

pub fn is_job(manifest: &Manifest) -> bool {
    (manifest.id().group, manifest.id().kind) == ("batch", "Job")
}

/// The object as it is first applied.
pub fn without_expiry(manifest: &Manifest) -> Value {
    let mut object = manifest.object.clone();
    if is_job(manifest) {
        object.get_mut("spec").and_then(Value::as_object_mut).map(|spec| spec.remove(EXPIRY));
    }
    object
}

impl Walk<'_> {
    pub async fn run_job(&self, index: usize, manifest: &Manifest) -> Result<Option<Hold>, Failure> {
        let mut hold = None;
        if self.mode != Mode::Steady && !self.accepted.has_finished(index) {
            let (place, known) = self.converge(index, manifest).await?;
            let Some(job) = known.live().map(|live| live.value()) else { return Ok(None) };
            hold = self.await_object(index, place, &job, "has not finished");
            if hold.is_none() {
                let _turn = self.traces.recording.lock().await;
                self.accepted
                    .finish(self.all.client, self.version, index)
                    .await
                    .map_err(Failure::from_error)?;
            }
        }
        self.let_expire(index, manifest).await.map(|()| hold)
    }

    /// One that has failed expires too, and is then tried again.
    async fn let_expire(&self, index: usize, manifest: &Manifest) -> Result<(), Failure> {
        let seconds = &manifest.object["spec"][EXPIRY];
        if seconds.is_null() {
            return Ok(());
        }
        let place = &self.resolve(index, manifest).await?.place;
        let known = self.known(place).await.map_err(Failure::from_error)?;
        let Some(job) = known.live().map(|live| live.value()) else { return Ok(()) };
        let is_over = match Health::of(place, &job) {
            Health::Ready => self.mode == Mode::Steady || self.accepted.has_finished(index),
            Health::Failed(..) => true,
            Health::Settling(_) => false,
        };
        if !is_over || !job["spec"][EXPIRY].is_null() {
            return Ok(());
        }
        let patch = json!({"metadata": {"uid": job["metadata"]["uid"]}, "spec": {EXPIRY: seconds}});
        match self.all.actor.send(&Request::merge(&place.resource, &place.key, &patch)).await {
            Err(error) if !error.is_not_found() => Err(Failure::from_error(error)),
            _ => Ok(()),
        }
    }
}
