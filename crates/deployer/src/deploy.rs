//! Applying what an order asks for: the role's foundation on its cluster, then its pods.

use muster_agent::install::{self, agent_account};
use muster_agent::settings::Settings;
use muster_api::Key;
use muster_api::builtin::{CONFIG_MAP, DEPLOYMENT, SECRET};
use muster_api::data::{ConfigMap, Secret};
use muster_api::deploy::KlusterletSpec;
use muster_api::names::place;
use muster_fleet::deploy::wish::{Wish, bootstrap_secrets};
use muster_fleet::deploy::workload::{Pods, is_ours, pull_secret};
use muster_fleet::deploy::{PULL_SECRET, Side};
use muster_hub::install::hub_account;
use muster_runtime::apply::{self, InstallError};
use muster_runtime::{Client, Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::{Deployer, Order, hosted, unreadable};

impl Deployer<'_> {
    pub(crate) async fn deploy(&self, order: &Order, wish: &Wish) -> Result<(), InstallError> {
        let (side, key) = (self.options.side, &wish.workload.key);
        let remote = match &wish.hosted {
            Some(secret) => Some(hosted::connect(self.client, secret).await?),
            None => None,
        };
        let cluster = remote.as_ref().map_or(self.client, |remote| &remote.client);
        match side {
            Side::Hub => drop(muster_hub::install::install(cluster, None).await?),
            Side::Agent => {
                let spec = Option::deserialize(&order.spec).map_err(|error| unreadable(order, &error))?;
                self.prepare_agent(cluster, &spec.unwrap_or_default(), wish).await?;
            }
        }

        let mut objects = Vec::new();
        if let Some(remote) = &remote {
            objects.extend(
                remote
                    .access_for(self.client, &key.namespace, &side.pick(hub_account(), agent_account()))
                    .await?,
            );
        }
        let logins = self.text(&Key::new(&self.options.home, PULL_SECRET), ".dockerconfigjson").await?;
        let copied = logins.as_ref().filter(|_| key.namespace != self.options.home);
        objects.extend(copied.map(|logins| pull_secret(&key.namespace, logins)));
        objects.extend(wish.workload.objects(&Pods { pull_secret: logins.is_some(), ..wish.pods.clone() }));

        // Upstream's Deployment of the same name has another selector, which cannot be changed.
        if self.client.get::<Value>(DEPLOYMENT, key).await?.is_some_and(|found| !is_ours(&found)) {
            apply::stop(self.client, key).await?;
        }
        // Upstream's two agents have leases of their own, so they must end first. Its webhooks must last
        // until ours are on their way, or a failure here would leave the hub refusing every write.
        let (before, after) = side.pick((&[][..], &wish.superseded[..]), (&wish.superseded, &[]));
        for key in before {
            apply::stop(self.client, key).await?;
        }
        apply::install(self.client, objects).await?;
        for key in after {
            apply::delete(self.client, DEPLOYMENT, key).await?;
        }
        Ok(())
    }

    async fn prepare_agent(
        &self,
        cluster: &Client,
        spec: &KlusterletSpec,
        wish: &Wish,
    ) -> Result<(), InstallError> {
        let mut names = bootstrap_secrets(spec);
        // A hosted agent reads it on its own cluster, like all its state.
        names.extend((names.is_empty() && wish.hosted.is_some()).then_some(place::BOOTSTRAP_SECRET));
        let mut bootstraps = Vec::new();
        for key in names.into_iter().map(|name| Key::new(&wish.workload.key.namespace, name)) {
            let missing =
                || Error::Config { what: format!("Secret {key}"), cause: "it has no kubeconfig".into() };
            bootstraps.push(self.text(&key, "kubeconfig").await?.ok_or_else(missing)?);
        }
        let stored = cluster
            .get::<ConfigMap>(CONFIG_MAP, &Key::new(place::AGENT_NAMESPACE, place::AGENT_SETTINGS))
            .await?;
        let stored = Settings::read(stored.as_ref())
            .map_err(|cause| Error::Config { what: "the agent's settings".into(), cause })?;
        install::foundation(cluster).await?;
        install::configure(cluster, &stored.asked_by(spec), &bootstraps).await.map(drop)
    }

    async fn text(&self, secret: &Key, key: &str) -> Result<Option<String>> {
        Ok(self.client.get::<Secret>(SECRET, secret).await?.and_then(|secret| secret.text(key)))
    }
}
