//! A deleted order: its pods end, and its role's installation goes. What was delivered keeps running.

use muster_api::builtin::{CRD, SECRET};
use muster_api::names::place;
use muster_api::{Key, Meta, Object};
use muster_fleet::deploy::wish::Wish;
use muster_fleet::deploy::workload::{ACCESS_SECRET, Pods};
use muster_fleet::deploy::{Side, deployer};
use muster_fleet::manifests::namespace;
use muster_runtime::{Discovery, Request, Result, apply};
use serde_json::json;

use crate::{Deployer, Order, hosted, removal};

impl Deployer<'_> {
    pub(crate) async fn retire(&self, order: &Order, wish: &Wish) -> Result<()> {
        let side = self.options.side;
        let is_ours = |finalizer: &&String| side.finalizers().contains(&finalizer.as_str());
        let Some(first) = order.metadata.finalizers.iter().find(is_ours) else { return Ok(()) };
        // Deleting the CRD is how a hub tells a cluster to uninstall everything.
        let crd = self.client.get::<Object>(CRD, &Key::global(side.resource().to_string())).await?;
        let last = crd.map(|crd| crd.metadata).filter(Meta::is_deleting);

        for key in [&wish.workload.key].into_iter().chain(&wish.superseded) {
            apply::stop(self.client, key).await?;
        }
        apply::remove(self.client, wish.workload.objects(&Pods::default())).await?;
        let cluster = match &wish.hosted {
            None => Some(self.client.clone()),
            // Deleting that Secret is the way to give up on a cluster that is gone.
            Some(secret) if self.client.get::<Object>(SECRET, secret).await?.is_none() => None,
            Some(secret) => Some(hosted::connect(self.client, secret).await?.client),
        };
        match (cluster, side) {
            (None, _) => {}
            (Some(cluster), Side::Hub) => drop(removal::hub(&cluster).await?),
            (Some(cluster), Side::Agent) => drop(removal::agent(&cluster, last.is_some()).await?),
        }
        apply::delete(self.client, SECRET, &Key::new(&wish.workload.key.namespace, ACCESS_SECRET)).await?;
        if let Some(crd) = last {
            self.follow(&crd).await?;
        }
        tracing::info!("removed the {} of {}", side.word(), order.metadata.name);
        self.applied.borrow_mut().remove(&order.metadata.name);
        self.orders.release(&order.metadata, first).await?;
        let left = self.orders.get(&order.metadata.key())?;
        match left {
            Some(order) if order.metadata.finalizers.iter().any(|it| is_ours(&it)) => {
                Box::pin(self.retire(&order, wish)).await
            }
            _ => Ok(()),
        }
    }

    /// The deployer cannot delete its own rights and then its pod. The garbage collector does both, once
    /// the CRD that they now belong to has gone.
    async fn follow(&self, crd: &Meta) -> Result<()> {
        let (home, discovery) = (&self.options.home, Discovery::new(self.client));
        let mut own = deployer::objects(self.options.side, home, &Pods::default());
        own.extend((home == place::AGENT_NAMESPACE).then(|| namespace(home)));
        let owner =
            json!({"apiVersion": CRD.api_version(), "kind": CRD.kind, "name": crd.name, "uid": crd.uid});
        let patch = json!({"metadata": {"ownerReferences": [owner]}});
        for object in &own {
            let Some(resource) = apply::resource_of(&discovery, object).await? else { continue };
            match self.client.send(&Request::merge(&resource, &apply::key_of(object), &patch)).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
