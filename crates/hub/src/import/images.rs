//! Asks the registry about an agent's image before any cluster is handed it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use muster_diagnose::Cause;
use muster_fleet::digest;
use muster_fleet::import::{Obstacle, Settings};
use muster_registry::{Check, Puller};
use tokio::sync::Mutex;

/// How long an answer stands. A missing image may be pushed at any moment.
pub const BAD_FOR: Duration = Duration::from_secs(10);
const GOOD_FOR: Duration = Duration::from_secs(600);
/// A registry that the hub cannot reach must not use up the time for explaining a failure.
const PATIENCE: Duration = Duration::from_secs(5);

/// Locked while asking, so that a whole fleet asks once.
#[derive(Default)]
pub struct Checks(Mutex<HashMap<u64, (Instant, Option<Obstacle>)>>);

impl Checks {
    /// Only a definite answer is an obstacle: the nodes may have logins and mirrors that the hub lacks.
    pub async fn obstacle(&self, image: &str, settings: &Settings, logins: Option<&str>) -> Option<Obstacle> {
        if settings.skip_check {
            return None;
        }
        let (mut answers, question) = (self.0.lock().await, digest(&(image, &settings.registries, logins)));
        answers.retain(|_, (until, _)| Instant::now() < *until);
        if let Some((_, answer)) = answers.get(&question) {
            return answer.clone();
        }
        let answer = ask(image, settings, logins).await;
        answers.insert(
            question,
            (Instant::now() + if answer.is_some() { BAD_FOR } else { GOOD_FOR }, answer.clone()),
        );
        answer
    }
}

async fn ask(image: &str, settings: &Settings, logins: Option<&str>) -> Option<Obstacle> {
    let mut registries = muster_registry::Settings::default();
    let check = async {
        registries.mirrors.add_registries_conf("the import's registries.conf", &settings.registries)?;
        if let Some(logins) = logins {
            registries.credentials.add_docker_config("the import's pull secret", logins.as_bytes())?;
        }
        Ok(Puller::new(registries).check(image, &[]).await)
    };
    let why = match tokio::time::timeout(PATIENCE, check).await {
        Ok(Ok(Check::Found { .. })) => return None,
        Ok(Ok(Check::Unusable(error))) => {
            let cause = Cause::ALL.iter().find(|cause| Some(cause.code()) == error.cause());
            return Some(Obstacle::new(
                cause.unwrap_or(&Cause::ImagePullFailed).reason(),
                format!("The agent's image was not handed out: {error}"),
                "Push it, or name another: `muster import NAME --image` for one cluster, `muster upgrade agents --image` for all.",
            ));
        }
        Ok(Ok(Check::NotChecked(error)) | Err(error)) => error.to_string(),
        Err(_) => "its registry does not answer".into(),
    };
    tracing::info!("handing out image {image} unchecked: {why}");
    None
}
