//! The objects that the hub makes for clusters: watching, making and removing them.

use futures::future::join_all;
use muster_api::builtin::CLUSTER_ROLE;
use muster_api::work::ManifestWork;
use muster_api::{Kind, Object, Resource};
use muster_fleet::admission::grantor;
use muster_fleet::registration::grants::{Held, Part};
use muster_fleet::registration::plan::Release;
use muster_runtime::{Cache, Client, Queue, Request, Result, Scope, account};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

const MANAGER: &str = "muster-hub";
/// What lets a cluster in, in the order in which it is taken away.
pub const RIGHTS: [Part; 6] = [
    Part::RegistrationBinding,
    Part::TokenBinding,
    Part::WorkBinding,
    Part::RoleBinding,
    Part::Role,
    Part::Account,
];

pub struct Parts {
    client: Client,
    caches: Vec<(&'static Resource, Cache<Held>)>,
    /// A hub without admission policies has none.
    has_grantor: OnceCell<bool>,
}

impl Parts {
    pub fn new(client: &Client, queue: &Queue<String>) -> Self {
        let mut resources = Part::ALL.map(Part::resource).to_vec();
        resources.sort();
        resources.dedup();
        let cache = |resource| {
            let queue = queue.clone();
            let cache = Cache::<Held>::new(client, crate::owned(resource)).on_change(move |change| {
                // Our own deletions count: a cluster may have come to need the thing in the meantime.
                if change.old != change.new && !(change.own && change.new.is_some()) {
                    change
                        .old
                        .into_iter()
                        .chain(change.new)
                        .for_each(|held| queue.add_as(held.cluster.to_string(), change.listed));
                }
            });
            (resource, cache)
        };
        Self {
            client: client.clone(),
            caches: resources.into_iter().map(cache).collect(),
            has_grantor: OnceCell::new(),
        }
    }

    pub async fn run(&self) {
        join_all(self.caches.iter().map(|(_, cache)| cache.run())).await;
    }

    pub async fn ready(&self) {
        join_all(self.caches.iter().map(|(_, cache)| cache.ready())).await;
    }

    pub fn held(&self, cluster: &str) -> Result<[Option<Held>; Part::ALL.len()]> {
        let mut held = Part::ALL.map(|_| None);
        for part in Part::ALL {
            held[part as usize] = self.cache(part).get(&part.key(cluster))?.as_deref().cloned();
        }
        Ok(held)
    }

    pub async fn ensure(&self, part: Part, cluster: &str, object: &Value) -> Result<()> {
        let mut request = Request::apply(part.resource(), &part.key(cluster), object, MANAGER, true);
        if matches!(part, Part::Role | Part::RoleBinding)
            && *self.has_grantor.get_or_try_init(|| self.finds_grantor()).await?
        {
            request = request.impersonating(&grantor::user(), &[]);
        }
        let written = self.cache(part).write(&request).await;
        // A binding's role cannot be changed, so one that was replaced with another role has to go first.
        if written.as_ref().is_err_and(|error| error.code() == Some(422)) && object.get("roleRef").is_some() {
            self.remove(part, cluster).await?;
        }
        written.map(drop)
    }

    async fn finds_grantor(&self) -> Result<bool> {
        let right = json!({"group": CLUSTER_ROLE.group, "resource": CLUSTER_ROLE.plural, "verb": "escalate"});
        match account::may(&self.client.acting_as(&grantor::user()), right).await {
            Err(error) if error.code() == Some(403) => Ok(false),
            answer => answer,
        }
    }

    /// Deletes it if it is labelled as this cluster's.
    pub async fn remove(&self, part: Part, cluster: &str) -> Result<()> {
        let (cache, key) = (self.cache(part), part.key(cluster));
        if cache.get(&key)?.is_some_and(|held| !held.deleting && &*held.cluster == cluster) {
            cache.delete(&key).await?;
        }
        Ok(())
    }

    /// Takes all rights away. Returns false while the work RoleBinding has to stay.
    pub async fn revoke(&self, cluster: &str, release: Release) -> Result<bool> {
        for part in RIGHTS {
            self.remove(part, cluster).await?;
        }
        self.release_work_binding(cluster, release).await
    }

    /// Lifts the finalizer of the work RoleBinding if it is being deleted. Returns false if it has to stay.
    pub async fn release_work_binding(&self, cluster: &str, release: Release) -> Result<bool> {
        let (part, finalizer) = (Part::WorkBinding, muster_api::names::finalizer::WORK);
        let key = part.key(cluster);
        if !self.cache(part).get(&key)?.is_some_and(|held| held.deleting) {
            return Ok(true);
        }
        if release == Release::WhenNoWorks
            && self.client.any(&Scope::all(ManifestWork::RESOURCE).within(cluster)).await?
        {
            return Ok(false);
        }
        let binding = self.client.get::<Object>(part.resource(), &key).await?.map(|binding| binding.metadata);
        if let Some(meta) = binding.filter(|meta| meta.is_deleting() && meta.has_finalizer(finalizer)) {
            let patch = meta.guard(json!({"metadata": {"finalizers": meta.finalizers_without(finalizer)}}));
            self.client.send(&Request::merge(part.resource(), &key, &patch)).await?;
        }
        Ok(true)
    }

    fn cache(&self, part: Part) -> &Cache<Held> {
        // `new` made one for every part's resource, in order.
        &self.caches[self.caches.partition_point(|(resource, _)| *resource < part.resource())].1
    }
}
