//! Which image each cluster is handed, and how its upgrade stands.

use std::time::Duration;

use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster::AVAILABLE;
use muster_api::names::work::HEALTHY;
use muster_api::{Condition, Truth};
use muster_fleet::import::stages::{self, Member, State};
use muster_fleet::import::{self, IMAGE, Obstacle, Settings, Terms, UP_TO_DATE, bundle};
use muster_runtime::Result;

use super::{Importer, images, provide};

pub struct Choice {
    /// `None` if nothing is to be written: there is no good image, or upstream's works are yet to be replaced.
    pub image: Option<String>,
    pub conditions: Vec<Condition>,
    pub recheck: Duration,
}

impl Importer<'_> {
    /// `settled` says that the cluster has a working agent, which a new image must wait its turn to replace.
    pub(super) async fn choose_image(
        &self,
        cluster: &ManagedCluster,
        settings: &Settings,
        terms: &Terms,
        settled: bool,
    ) -> Result<Choice> {
        let name = &cluster.metadata.name;
        let pinned = !terms.pods.image.is_empty();
        let (wanted, current) = (wanted(settings, terms), self.handed(name)?);
        let behind = |reason, message: String| {
            Condition::new(UP_TO_DATE, false, reason, format!("{wanted}: {message}"))
        };
        let choice = |image: Option<&String>, conditions, recheck| {
            Ok(Choice { image: image.cloned(), conditions, recheck })
        };
        if current.as_ref() == Some(wanted) {
            let report = match self.state(cluster)? {
                (State::Healthy, _) => {
                    Some(Condition::new(UP_TO_DATE, true, "UpToDate", format!("{wanted}: it is running")))
                }
                (State::Failing, Some(why)) => {
                    Some(behind("UpgradeFailed", format!("{}: {}", why.reason, why.message)))
                }
                (State::Settling, _) if !runs(cluster, wanted) => {
                    Some(behind("Upgrading", "its pods are starting".into()))
                }
                _ => None,
            };
            return choice(Some(wanted), report.filter(|_| settled).into_iter().collect(), provide::RECHECK);
        }
        if let Some(obstacle) = self.image_obstacle(name, settings, terms).await? {
            let refusal = behind("UpgradeFailed", format!("{}: {}", obstacle.cause, obstacle.message));
            return match settled {
                true => choice(current.as_ref(), vec![refusal], images::BAD_FOR),
                false => choice(None, vec![obstacle.condition()], images::BAD_FOR),
            };
        }
        let (target, stage) = &*self.stage.borrow();
        let is_released = target == wanted && stage.released.contains(name);
        if !settled || pinned || is_released || self.works.within(name).is_empty() {
            let report = settled.then(|| behind("Upgrading", "its pods are starting".into()));
            return choice(Some(wanted), report.into_iter().collect(), provide::RECHECK);
        }
        let held = match stage.halted_by.as_ref().filter(|_| target == wanted) {
            Some(other) => behind("Halted", format!("it failed on cluster {other}")),
            None if !cluster.status.conditions.is_true(AVAILABLE) => {
                behind("ClusterAway", "it follows once the cluster is available".into())
            }
            None => behind("Waiting", "other clusters go first".into()),
        };
        choice(current.as_ref(), vec![held], provide::RECHECK)
    }

    /// Why the cluster cannot be handed the image that it is to have, unless it has been already.
    pub(super) async fn image_obstacle(
        &self,
        name: &str,
        settings: &Settings,
        terms: &Terms,
    ) -> Result<Option<Obstacle>> {
        let image = wanted(settings, terms);
        if terms.skip_check || self.handed(name)?.as_ref() == Some(image) {
            return Ok(None);
        }
        Ok(self.checks.obstacle(image, settings, self.read_logins()?.as_deref()).await)
    }

    /// Wakes the clusters whose turn has come, and all that wait when the upgrade halts or goes on.
    pub(super) fn plan_stage(&self) -> Result<()> {
        let Some(Settings { image, .. }) = self.read_settings()? else { return Ok(()) };
        let mut clusters = self.clusters.all();
        clusters.retain(|it| import::follows_hub(it));
        let mut members = Vec::new();
        for cluster in &clusters {
            let name = &cluster.metadata.name;
            let handed = self.handed(name)?.as_ref() == Some(&image);
            members.push(Member {
                name,
                handed,
                state: self.state(cluster)?.0,
                unproven: !runs(cluster, &image),
            });
        }
        let stage = stages::next(&members);
        let (old_image, old) = self.stage.replace((image.clone(), stage.clone()));
        let all = old_image != image || old.halted_by != stage.halted_by;
        let is_due = |name: &str| all || stage.released.contains(name) && !old.released.contains(name);
        members
            .iter()
            .filter(|it| !it.handed && is_due(it.name))
            .for_each(|it| self.queue.add(it.name.into()));
        Ok(())
    }

    /// Our own last write counts, since the watch may not have shown it yet.
    fn handed(&self, name: &str) -> Result<Option<String>> {
        let written = self.provided.borrow().get(name).map(|provided| provided.image.clone());
        let work = self.works.get(&bundle::work_key(name))?;
        Ok(written.or_else(|| work?.metadata.annotation(IMAGE).map(str::to_owned)))
    }

    /// How the cluster does with what it was last handed, and the condition that says so.
    fn state(&self, cluster: &ManagedCluster) -> Result<(State, Option<Condition>)> {
        let name = &cluster.metadata.name;
        let handed = self.handed(name)?;
        let work = self
            .works
            .get(&bundle::work_key(name))?
            .filter(|work| work.metadata.annotation(IMAGE) == handed.as_deref());
        let health = work.and_then(|work| {
            work.status
                .conditions
                .get(HEALTHY)
                .filter(|it| it.observed_generation == Some(work.metadata.generation))
                .cloned()
        });
        let state = match health.as_ref().map(|health| health.status) {
            _ if !cluster.status.conditions.is_true(AVAILABLE) => State::Away,
            Some(Truth::True) => State::Healthy,
            Some(Truth::False) => State::Failing,
            _ => State::Settling,
        };
        Ok((state, health))
    }
}

fn wanted<'a>(settings: &'a Settings, terms: &'a Terms) -> &'a String {
    if terms.pods.image.is_empty() { &settings.image } else { &terms.pods.image }
}

/// Whether the cluster has been seen to run this image well.
fn runs(cluster: &ManagedCluster, image: &str) -> bool {
    let condition = cluster.status.conditions.get(UP_TO_DATE);
    condition.is_some_and(|it| it.status == Truth::True && import::about_image(it, image).is_some())
}
