//! The add-on manager.
//!
//! Planning an offer writes only the offer's status, and leaves an order for each member in memory. All writes
//! to a member and to what belongs to it are made by that member's own task.

mod grants;
pub mod install;
mod member;
mod offer;
mod requests;
mod waker;
mod works;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use muster_api::addon::names::label;
use muster_api::addon::template::{AddOnDeploymentConfig, AddOnTemplate};
use muster_api::builtin::CSR;
use muster_api::cluster::ManagedCluster;
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind, Resource};
use muster_fleet::addon::config::{DEPLOYMENT_CONFIG, Hashed, TEMPLATE, is_templated};
use muster_fleet::addon::grants::{Held, KINDS};
use muster_fleet::addon::plan::{self, Orders};
use muster_fleet::addon::work::Work;
use muster_fleet::addon::{Member, Offer, hosting_cluster, label_changes};
use muster_fleet::registration::ration::Rations;
use muster_runtime::health::Health;
use muster_runtime::{Cache, Client, Discovery, Request, Result, Scope, persist};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::requests::Open;
use self::waker::Task;
pub use self::waker::Waker;

const WORKERS: usize = 16;

/// The caches that this controller shares with others.
pub struct AddOns<'a> {
    pub waker: &'a Waker,
    pub clusters: &'a Cache<ManagedCluster>,
    pub placements: &'a Cache<Placement>,
    pub decisions: &'a Cache<PlacementDecision>,
}

/// Orders, and the version of the offer that they were made for.
type Planned = (Arc<Offer>, Arc<Orders>);
type Template = Arc<Hashed<AddOnTemplate>>;

struct Controller<'a> {
    shared: AddOns<'a>,
    client: &'a Client,
    offers: Cache<Offer>,
    members: Cache<Member>,
    templates: Cache<Hashed<AddOnTemplate>>,
    configs: Cache<Hashed<AddOnDeploymentConfig>>,
    works: Cache<Work>,
    /// One for each of [`KINDS`].
    grants: [Cache<Held>; 3],
    requests: Cache<Open>,
    request_kind: Arc<Resource>,
    /// By offer.
    orders: Mutex<HashMap<String, Planned>>,
    /// The template that each member was last given, which may since have been changed or deleted.
    delivered: Mutex<HashMap<Key, Template>>,
    /// Why the hub could not sign for a member.
    unsigned: Mutex<HashMap<Key, String>>,
    rations: Mutex<Rations>,
}

impl AddOns<'_> {
    pub async fn run(self, client: &Client, health: &Health, stop: &CancellationToken) {
        health.waiting("add-ons", "listing add-ons; after an upgrade, run `muster init` again");
        let discovery = Discovery::new(client);
        let found = persist("find the signing request API", async || discovery.served(CSR).await);
        let Some(request_kind) = stop.run_until_cancelled(found).await else { return };
        let this = Controller::new(self, client, request_kind);
        let work = async {
            let listed = async {
                tokio::join!(
                    this.offers.ready(),
                    this.members.ready(),
                    this.templates.ready(),
                    this.configs.ready()
                );
                tokio::join!(
                    this.works.ready(),
                    this.shared.placements.ready(),
                    this.shared.decisions.ready()
                );
                futures::future::join_all(this.grants.iter().map(Cache::ready)).await;
            };
            if stop.run_until_cancelled(listed).await.is_some() {
                health.ready("add-ons");
                this.shared.waker.0.run(WORKERS, stop, async |task| Box::pin(this.handle(task)).await).await;
            }
        };
        let work = this.configs.during(this.works.during(this.requests.during(Box::pin(work))));
        tokio::select! {
            () = this.offers.during(this.members.during(this.templates.during(Box::pin(work)))) => {}
            _ = select_all(this.grants.iter().map(|cache| Box::pin(cache.run()))) => {}
        }
    }
}

impl<'a> Controller<'a> {
    fn new(shared: AddOns<'a>, client: &'a Client, request_kind: Arc<Resource>) -> Self {
        let waker = || shared.waker.clone();
        let (on_offer, on_member, on_template, on_config) = (waker(), waker(), waker(), waker());
        let (on_work, on_request) = (waker(), waker());
        let grants = KINDS.map(|kind| {
            let waker = waker();
            Cache::<Held>::new(client, Scope::all(kind).labelled(label::MADE))
                .index_by(|it| Some(&it.member))
                .on_change(move |change| {
                    change
                        .old
                        .iter()
                        .chain(&change.new)
                        .for_each(|it| waker.part_of(&it.member, change.listed))
                })
        });
        Self {
            offers: Cache::<Offer>::new(client, Scope::all(Offer::RESOURCE)).on_change(move |change| {
                // Another's dependencies can close a cycle.
                let needs = [change.old, change.new].map(|it| it.map(plan::dependencies).unwrap_or_default());
                on_offer.0.add(Task::Offer(change.key.name.clone()));
                (needs[0] != needs[1]).then(|| on_offer.0.add(Task::Everything));
            }),
            members: Cache::<Member>::new(client, Scope::all(Member::RESOURCE))
                .index_by(|it| Some(&it.metadata.name))
                .on_change(move |change| on_member.member(&change)),
            templates: Cache::new(client, Scope::all(TEMPLATE))
                .on_change(move |_| on_template.0.add(Task::Everything)),
            configs: Cache::new(client, Scope::all(DEPLOYMENT_CONFIG))
                .on_change(move |_| on_config.0.add(Task::Everything)),
            works: Cache::<Work>::new(client, Scope::all(ManifestWork::RESOURCE).labelled(label::NAME))
                .index_by(|it| Some(&it.member))
                .on_change(move |change| {
                    let versions = change.old.iter().chain(&change.new).filter(|_| change.old != change.new);
                    versions.for_each(|it| on_work.part_of(&it.member, change.listed));
                }),
            requests: Cache::<Open>::new(client, Scope::all(&request_kind).labelled(label::NAME))
                .index_by(Open::member)
                .on_change(move |change| {
                    on_request.0.add_as(Task::Request(change.key.name.clone()), change.listed)
                }),
            grants,
            request_kind,
            shared,
            client,
            orders: Mutex::default(),
            delivered: Mutex::default(),
            unsigned: Mutex::default(),
            rations: Mutex::default(),
        }
    }

    fn wake(&self, task: Task) {
        self.shared.waker.0.add(task);
    }

    fn wake_offers(&self, concerned: impl Fn(&Offer) -> bool) {
        self.offers
            .all()
            .iter()
            .filter(|it| concerned(it))
            .for_each(|it| self.wake(Task::Offer(it.metadata.name.clone())));
    }

    async fn handle(&self, task: Task) -> Result<Option<Duration>> {
        match task {
            Task::Offer(name) => return self.plan(&name).await,
            Task::Member(key) => return self.reconcile(&key).await,
            Task::Request(name) => return self.answer(&name).await,
            Task::Labels(cluster) => self.label(&cluster).await?,
            Task::Everything => {
                self.wake_offers(|_| true);
                // A template's annotations are no part of its hash, so no order changes with them.
                for offer in self.offers.all().iter().filter(|it| is_templated(it)) {
                    let members = self.members.indexed(&offer.metadata.name);
                    members
                        .iter()
                        .for_each(|it| self.shared.waker.0.add_as(Task::Member(it.metadata.key()), true));
                }
            }
            Task::Dependents(name) => self.wake_offers(|it| plan::dependencies(it).contains(&name)),
            Task::Placement(key) => self.wake_offers(|offer| {
                plan::placements(offer).iter().any(|it| it.namespace == key.namespace && it.name == key.name)
            }),
            Task::Cluster(name) => {
                let hosted = self.works.within(&name);
                hosted.iter().for_each(|it| self.shared.waker.part_of(&it.member, false));
                self.members.within(&name).iter().for_each(|it| self.wake(Task::Member(it.metadata.key())));
                self.wake(Task::Labels(name));
            }
        }
        Ok(None)
    }

    async fn label(&self, name: &str) -> Result<()> {
        let Some(cluster) = self.shared.clusters.get(&Key::global(name))? else { return Ok(()) };
        let changes = label_changes(&cluster, self.members.within(name).iter().map(|it| &**it));
        if !changes.is_empty() {
            // Not through the cache: the answer may hold others' changes, which would then pass for the hub's own.
            let patch = json!({"metadata": {"labels": changes}});
            self.client.send(&Request::merge(ManagedCluster::RESOURCE, &Key::global(name), &patch)).await?;
        }
        Ok(())
    }

    /// A cluster can label its own works as anyone's, so only a member's two clusters are believed.
    fn works_of(&self, member: &Member) -> Vec<Arc<Work>> {
        let mut works = self.works.indexed(&member.metadata.key().to_string());
        works.retain(|it| is_near(it, member));
        works
    }

    /// Deletes what the hub made for a member that has gone, or on a cluster that no longer hosts it.
    async fn delete_strays(&self, key: &Key, member: Option<&Member>) -> Result<()> {
        let works = self.works.indexed(&key.to_string());
        let strays = works.iter().filter(|it| it.ours && member.is_none_or(|member| !is_near(it, member)));
        self.delete_works(strays.map(|it| &**it)).await
    }
}

fn is_near(work: &Work, member: &Member) -> bool {
    work.key.namespace == member.metadata.namespace
        || hosting_cluster(&member.metadata) == Some(&work.key.namespace)
}
