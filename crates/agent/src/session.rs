//! Starts a session with one of the hubs, and starts over when the settings change or that hub is lost.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::builtin::{CONFIG_MAP, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::data::{ConfigMap, Secret};
use muster_api::names::cluster::ACCEPTED;
use muster_api::names::place;
use muster_api::{Condition, Key, Kind, Truth};
use muster_fleet::work::record::Author;
use muster_runtime::health::Health;
use muster_runtime::kubeconfig::Access;
use muster_runtime::waking::apart;
use muster_runtime::{Cache, Client, Scope, jitter};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::identity::{Enrolment, Keeper, Vault};
use crate::presence::{Description, Presence};
use crate::settings::{Settings, bootstrap_secret};
use crate::{Options, addons, own, wait_for, work};

const FAILOVER_CHECK: Duration = Duration::from_secs(2);

/// What a session shares among its parts.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub cluster: &'a Client,
    pub hub: &'a Client,
    pub settings: &'a Settings,
    pub author: &'a Author,
    pub health: &'a Health,
    pub notices: &'a Notices,
}

/// What passes between the cluster's status and the other parts.
#[derive(Default)]
pub struct Notices {
    /// The evictions that are held, once that is known.
    pub held: watch::Sender<Option<Option<Condition>>>,
    /// The ID that the hub's administrator has released.
    pub released: watch::Sender<Option<String>>,
    /// The hub has not given the cluster up for silent.
    pub in_touch: watch::Sender<bool>,
}

struct Agent<'a> {
    cluster: &'a Client,
    options: &'a Options,
    health: &'a Health,
    stop: &'a CancellationToken,
    vault: Vault<'a>,
    description: &'a Description,
}

pub async fn supervise(cluster: &Client, options: &Options, health: &Health, stop: &CancellationToken) {
    let changed = Arc::new(Notify::new());
    let (on_secret, on_settings) = (changed.clone(), changed.clone());
    let secrets = Cache::<Secret>::new(cluster, Scope::all(SECRET).within(place::AGENT_NAMESPACE)).on_change(
        move |change| {
            let name = &change.key.name;
            let new_bootstrap = name.starts_with(place::BOOTSTRAP_SECRET)
                && change.old.map(|s| &s.data) != change.new.map(|s| &s.data);
            if new_bootstrap || (name == place::IDENTITY_SECRET && change.new.is_none()) {
                on_secret.notify_waiters();
            }
        },
    );
    let settings_key = own(place::AGENT_SETTINGS);
    let settings =
        Cache::<ConfigMap>::new(cluster, Scope::one(CONFIG_MAP, &settings_key)).on_change(move |change| {
            if change.old.map(|map| &map.data) != change.new.map(|map| &map.data) {
                on_settings.notify_waiters();
            }
        });
    let description = Description::new(cluster);
    let agent =
        Agent { cluster, options, health, stop, vault: Vault::new(&secrets), description: &description };

    let sessions = async {
        health.waiting("hub", "reading the agent's settings");
        stop.run_until_cancelled(async { tokio::join!(secrets.ready(), settings.ready()) }).await;
        while !stop.is_cancelled() {
            let changed = changed.notified();
            let serve = async {
                let read = settings.get(&settings_key).map_err(|error| error.to_string());
                if let Err(problem) =
                    async { agent.serve(Settings::read(read?.as_deref())?, &secrets).await }.await
                {
                    wait_for(health, problem);
                    // Most problems need a person; a credential plugin, though, may only have had a bad moment.
                    stop.run_until_cancelled(sleep(Duration::from_secs(15))).await;
                }
            };
            tokio::select! {
                () = Box::pin(serve) => {}
                () = changed => tracing::info!("the agent's settings have changed"),
            }
        }
    };
    tokio::select! {
        () = apart(description.run()) => {}
        () = secrets.during(settings.during(sessions)) => {}
    }
}

impl Agent<'_> {
    /// Returns at shutdown, or with a problem in the settings.
    async fn serve(&self, mut settings: Settings, secrets: &Cache<Secret>) -> Result<(), String> {
        let stored = self.vault.names().map_err(|error| error.to_string())?;
        let given = [self.options.cluster_name.clone(), Some(settings.cluster_name), stored.cluster];
        settings.cluster_name = given.into_iter().flatten().find(|name| !name.is_empty()).ok_or(
            "this cluster has not been told which hub to join; run `muster join` on it, with a token from `muster token`",
        )?;
        let agent_id = self.options.agent_id.clone().or(stored.agent).unwrap_or_else(random_id);

        let mut hubs = Vec::new();
        for key in (0..settings.hubs.max(1)).map(|index| own(&bootstrap_secret(index))) {
            let text = secrets
                .get(&key)
                .map_err(|error| error.to_string())?
                .and_then(|secret| secret.text("kubeconfig"));
            let text =
                text.ok_or_else(|| format!("Secret {key} has no kubeconfig; run `muster join` again"))?;
            let bootstrap = Access::parse(&text, &format!("the kubeconfig in Secret {key}")).await;
            let enrolment = bootstrap.and_then(|bootstrap| {
                Enrolment::new(self.cluster, &self.vault, &settings, &agent_id, bootstrap, self.health)
            });
            hubs.push(enrolment.map_err(|error| error.to_string())?);
        }

        let mut current = 0;
        for (index, hub) in hubs.iter().enumerate().rev() {
            if hub.stored().await.map_err(|error| error.to_string())?.is_some() {
                current = index;
            }
        }
        loop {
            let contact = Contact::new();
            tokio::select! {
                done = Box::pin(self.session(&hubs[current], &contact)) => return done.map_err(|error| error.to_string()),
                next = fail_over(&hubs, current, &contact, &settings) => current = next,
            }
        }
    }

    async fn session(&self, enrolment: &Enrolment<'_>, contact: &Contact) -> muster_runtime::Result<()> {
        let identity = match enrolment.stored().await? {
            Some(identity) => identity,
            None => match self.stop.run_until_cancelled(Box::pin(enrolment.join())).await {
                Some(identity) => identity?,
                None => return Ok(()),
            },
        };
        let hub = Client::new(&identity.access().await?)?;
        let name = &enrolment.settings.cluster_name;
        let author = Author::new(&hub.server(), &identity.subject.agent);
        wait_for(
            self.health,
            format!("connecting to hub {} as cluster {name}, agent {}", hub.server(), author.agent_id),
        );

        let keeper = Keeper::new(enrolment, &hub, identity);
        let link = Link {
            cluster: self.cluster,
            hub: &hub,
            settings: enrolment.settings,
            author: &author,
            health: self.health,
            notices: &Notices::default(),
        };
        let presence = Presence::new(link, self.description, &keeper, contact);
        tokio::select! {
            () = apart(Box::pin(keeper.run())) => {}
            () = apart(Box::pin(presence.run())) => {}
            () = apart(Box::pin(addons::run(link, &keeper, self.options.hosting.as_ref()))) => {}
            () = Box::pin(work::run(link, self.options.eviction_grace, self.stop)) => {}
        }
        Ok(())
    }
}

/// How things stand with the current hub.
pub struct Contact {
    /// The last heartbeat that it took, or the start of the attempt to join it.
    pub heard: Cell<Instant>,
    pub denied: Cell<bool>,
}

impl Contact {
    fn new() -> Self {
        Self { heard: Instant::now().into(), denied: false.into() }
    }
}

/// Resolves with the next hub to try, once the current one is lost and another would have us.
async fn fail_over(hubs: &[Enrolment<'_>], current: usize, contact: &Contact, settings: &Settings) -> usize {
    if hubs.len() < 2 {
        return std::future::pending().await;
    }
    loop {
        sleep(jitter(FAILOVER_CHECK)).await;
        if !contact.denied.get() && contact.heard.get().elapsed().as_secs() < settings.failover_seconds {
            continue;
        }
        for index in (1..hubs.len()).map(|step| (current + step) % hubs.len()) {
            let key = Key::global(&settings.cluster_name);
            let found = async { hubs[index].bootstrap()?.get(ManagedCluster::RESOURCE, &key).await };
            if found
                .await
                .is_ok_and(|cluster: Option<ManagedCluster>| !cluster.as_ref().is_some_and(is_denied))
            {
                tracing::warn!("hub {} is lost; moving to {}", hubs[current].server(), hubs[index].server());
                return index;
            }
        }
        sleep(jitter(FAILOVER_CHECK * 4)).await;
    }
}

/// Accepted once, and no longer.
pub fn is_denied(cluster: &ManagedCluster) -> bool {
    !cluster.spec.hub_accepts_client && cluster.status.conditions.status(ACCEPTED) == Some(Truth::False)
}

fn random_id() -> String {
    std::iter::repeat_with(fastrand::lowercase).take(5).collect()
}
