//! Waiting for pods, or for what the hub says of them: each new obstacle is shown, and one that lasts is the result.

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use muster_api::builtin::POD;
use muster_api::deploy::DeployStatus;
use muster_api::{Key, Object};
use muster_fleet::deploy::status::Rollout;
use muster_fleet::deploy::{Side, wish};
use muster_runtime::collect::{Collector, Look, selector};
use muster_runtime::{Client, Request, Scope};
use serde_json::Value;

use crate::output::progress;
use crate::problem::Problem;

const PAUSE: Duration = Duration::from_millis(500);
/// A scheduler or a registry may have a bad moment, and a hub may be about to take its verdict back.
const LASTING: Duration = Duration::from_secs(3);

pub enum State {
    Done,
    /// With what is awaited.
    Waiting(String),
    Failing(Problem),
}

/// Looks until it is done, a failure has lasted, or `limit` has passed since `started`. `next` is the advice for that.
pub async fn follow(
    (started, limit): (Instant, Duration),
    next: &str,
    mut look: impl AsyncFnMut() -> Result<State, Problem>,
) -> Result<(), Problem> {
    let (mut said, mut failing_since) = (String::new(), None);
    loop {
        let late = started.elapsed() >= limit;
        match look().await? {
            State::Done => return Ok(()),
            State::Failing(problem) => {
                if late || failing_since.get_or_insert_with(Instant::now).elapsed() >= LASTING {
                    return Err(problem);
                }
            }
            State::Waiting(what) if late => {
                let limit = SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX);
                return Err(Problem::failed(format!("after {limit:#}: {what}")).next(next));
            }
            State::Waiting(what) => {
                failing_since = None;
                if what != said {
                    progress(format_args!("waiting: {what}"));
                    said = what;
                }
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// A condition's message that ends in its remedy.
pub fn relayed(lead: &str, message: &str) -> Problem {
    match message.rsplit_once(" Next: ") {
        Some((cause, remedy)) => Problem::failed(format!("{lead}: {cause}")).next(remedy),
        None => Problem::failed(format!("{lead}: {message}")),
    }
}

/// Follows Deployments to one image, all within one time limit.
pub struct Watch<'a> {
    client: &'a Client,
    collector: Collector,
    image: &'a str,
    time: (Instant, Duration),
}

impl<'a> Watch<'a> {
    pub fn new(client: &'a Client, image: &'a str, limit: Duration) -> Self {
        Self { client, collector: Collector::new(client), image, time: (Instant::now(), limit) }
    }

    pub async fn deployment(&self, key: &Key) -> Result<(), Problem> {
        let next = format!(
            "It may still get there. `muster why deployment/{} -n {}` looks again.",
            key.name, key.namespace
        );
        follow(self.time, &next, async || self.look(key).await).await
    }

    /// The Deployment that the deployer makes of the ClusterManager or the Klusterlet.
    pub async fn request(&self, side: Side) -> Result<(), Problem> {
        let (kind, name) = (&side.resource().kind, side.name());
        let next = format!("Read the log of the deployer, Deployment {name}.");
        follow(self.time, &next, async || {
            let request = Request::get(side.resource(), &Key::global(name));
            let request: Object<Value, DeployStatus> = self.client.ask(&request).await?;
            let is_current = request.status.observed_generation == request.metadata.generation;
            match request.status.conditions.get("Applied").filter(|_| is_current) {
                None => Ok(State::Waiting(format!("the deployer has not acted on {kind} {name}"))),
                Some(refusal) if refusal.status != true.into() => Ok(State::Failing(
                    Problem::failed(format!("the deployer cannot apply {kind} {name}: {}", refusal.message))
                        .next("Correct that; the deployer keeps trying."),
                )),
                Some(_) => {
                    let wish = wish::of(side, name, &request.spec, self.image).map_err(Problem::failed)?;
                    self.look(&wish.workload.key).await
                }
            }
        })
        .await
    }

    async fn look(&self, key: &Key) -> Result<State, Problem> {
        let look = self.collector.rollout(key).await?;
        Ok(match &look.rollout {
            _ if look.image() != self.image => {
                State::Waiting(format!("Deployment {key} has yet to be given the image"))
            }
            Rollout::Done => State::Done,
            Rollout::Stalled(_, message) => {
                let old = if look.is_serving() { "; its old pods keep running" } else { "" };
                State::Failing(relayed(&format!("Deployment {key} cannot start{old}"), message))
            }
            Rollout::Underway(what) if look.is_serving() => State::Waiting(what.clone()),
            Rollout::Underway(what) => match self.last_words(key, &look).await {
                // An agent is not ready before that, which is the next person's step.
                Some(words) if words.contains("run `muster accept ") => State::Done,
                Some(words) => State::Waiting(format!("{what}; it says: {words}")),
                None => State::Waiting(what.clone()),
            },
        })
    }

    /// A role logs what it waits for.
    async fn last_words(&self, key: &Key, look: &Look) -> Option<String> {
        let scope =
            Scope::all(POD).within(&key.namespace).labelled(selector(&look.deployment)).metadata_only();
        let pods = self.client.list::<Object>(&scope).await.ok()?;
        let newest = pods.iter().max_by_key(|pod| pod.metadata.creation_timestamp)?;
        let request = Request::get(POD, &newest.metadata.key()).join("log").query("tailLines", "1");
        let line = self.client.send(&request).await.ok()?.body;
        // Without its time, so that a repetition is no news.
        let line = String::from_utf8_lossy(&line);
        Some(muster_diagnose::redact(line.split_once(' ')?.1.trim()))
    }
}
