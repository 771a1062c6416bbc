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

        // A Deployment of ours under a name that this order would have replaced is another's.
        let (mut keys, mut direct) = (vec![&wish.workload.key], false);
        for key in &wish.superseded {
            match self.deployments.get(key)? {
                Some(_) => direct = true,
                None => keys.push(key),
            }
        }
        let owns_role = self.claim(order, wish).owns_role(&self.claims(), direct);
        // So is the one that `muster join` makes, although the usual Klusterlet's has the same name.
        keys.retain(|key| owns_role || **key != side.workload().key);
        for key in keys {
            apply::stop(self.client, key).await?;
        }
        if owns_role {
            self.uninstall(wish, last.is_some()).await?;
            tracing::info!("removed the {} of {}", side.word(), order.metadata.name);
        }
        if let Some(crd) = last {
            self.follow(&crd).await?;
        }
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

    async fn uninstall(&self, wish: &Wish, for_good: bool) -> Result<()> {
        apply::remove(self.client, wish.workload.objects(&Pods::default())).await?;
        let cluster = match &wish.hosted {
            None => Some(self.client.clone()),
            // Deleting that Secret is the way to give up on a cluster that is gone.
            Some(secret) if self.client.get::<Object>(SECRET, secret).await?.is_none() => None,
            Some(secret) => Some(hosted::connect(self.client, secret).await?.client),
        };
        match (cluster, self.options.side) {
            (None, _) => {}
            (Some(cluster), Side::Hub) => drop(removal::hub(&cluster).await?),
            (Some(cluster), Side::Agent) => drop(removal::agent(&cluster, for_good).await?),
        }
        apply::delete(self.client, SECRET, &Key::new(&wish.workload.key.namespace, ACCESS_SECRET)).await
    }

    /// The deployer cannot delete its own rights and then its pod. The garbage collector does both, once
    /// the CRD that they now belong to has gone.
    async fn follow(&self, crd: &Meta) -> Result<()> {
        let (home, discovery) = (&self.options.home, Discovery::new(self.client));
        let mut own = deployer::objects(self.options.side, home, &Pods::default());
        if home == place::AGENT_NAMESPACE
            && removal::is_idle(self.client, home, self.options.side.name()).await?
        {
            own.push(namespace(home));
        }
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
