//! Carries out one member's order, and reports on it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::addon::names::condition::{
    APPLIED, AVAILABLE, CONFIGURED, HEALTHY, PROGRESSING, TOKEN_READY,
};
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster;
use muster_api::{Condition, Key, Kind};
use muster_fleet::addon::config::{self, TEMPLATE};
use muster_fleet::addon::health::{self, Facts};
use muster_fleet::addon::plan::Order;
use muster_fleet::addon::removal::{self, Stage};
use muster_fleet::addon::{Member, MemberStatus, Offer, grants, member, template};
use muster_runtime::{Request, Result};
use serde_json::json;

use super::{Controller, Task};

/// How soon to try again what was refused. Rights can be granted without the hub hearing of it.
pub const RETRY: Duration = Duration::from_secs(5);

impl Controller<'_> {
    pub(super) async fn reconcile(&self, key: &Key) -> Result<Option<Duration>> {
        let (ordered, cluster) = (self.order(key)?, self.shared.clusters.get(&Key::global(&key.namespace))?);
        let staying = cluster.as_deref().filter(|it| !it.metadata.is_deleting());
        let Some(mut member) = self.members.get(key)? else {
            return match (ordered, staying) {
                (Some((offer, Some(Order::Keep { chosen: true, .. }))), Some(cluster)) => {
                    let new = member::new(&offer, &cluster.metadata);
                    self.members
                        .write(&Request::create(Member::RESOURCE, &key.namespace, &new))
                        .await
                        .map(|_| None)
                }
                _ => self.sweep(key).await.map(|()| None),
            };
        };
        self.delete_strays(key, Some(&member)).await?;
        if member.metadata.is_deleting() {
            return self.remove(member).await.map(|()| None);
        }
        if let Some((offer, Some(order))) = &ordered {
            if *order == Order::Remove(member.metadata.uid.clone()) {
                tracing::info!(
                    "removing add-on {} from {}: no placement chooses that cluster",
                    key.name,
                    key.namespace
                );
                return self.members.delete(key).await.map(|_| None);
            }
            let mirrored = staying.filter(|_| matches!(order, Order::Keep { chosen: true, .. }));
            if let Some(patch) = member::adoption(&member.metadata, offer, mirrored.map(|it| &it.metadata)) {
                member = self.members.write(&Request::amend(&*member, patch)).await?;
            }
        }

        let mut status = member.status.clone();
        let is_accepted = cluster.as_ref().is_some_and(|it| it.spec.hub_accepts_client);
        let mut settled = self.provide_tokens(key, is_accepted, &mut status).await?;
        if let Some(silence) = cluster.as_deref().and_then(health::unheard) {
            status.conditions.set(silence, Timestamp::now());
        }
        if let (Some((offer, Some(order))), Some(cluster)) = (&ordered, staying) {
            settled &= self.follow(&member, offer, order, cluster, &mut status).await?;
        }
        self.report(&member, &status).await?;
        self.requests
            .indexed(&key.to_string())
            .iter()
            .for_each(|it| self.wake(Task::Request(it.name().into())));
        Ok((!settled).then_some(RETRY))
    }

    /// Returns false if something was refused.
    async fn follow(
        &self,
        member: &Member,
        offer: &Offer,
        order: &Order,
        cluster: &ManagedCluster,
        status: &mut MemberStatus,
    ) -> Result<bool> {
        let Order::Keep { wanted, hold, .. } = order else { return Ok(true) };
        let (templated, is_silent) = (config::is_templated(offer), health::unheard(cluster).is_some());
        member::configure(status, wanted, hold.as_ref(), Timestamp::now());
        let mut settled = true;
        if templated {
            template::declare(status);
            // The status comes first, or after a crash a cluster that is changing would not count as one.
            if hold.is_none() && config::given(&member.status) == *wanted {
                settled = self.deliver(member, wanted, cluster, status).await?;
            }
        }
        let works = self.works_of(member);
        let works: Vec<_> = works.iter().map(|it| &**it).filter(|it| !it.is_hook && !it.deleting).collect();
        if templated && !is_silent {
            let has_verdict =
                status.conditions.get(AVAILABLE).is_some_and(|it| it.reason.starts_with("Probe"));
            health::probe(&works, has_verdict)
                .into_iter()
                .for_each(|it| status.conditions.set(it, Timestamp::now()));
        }
        let facts = Facts { member, hold: hold.as_ref(), works: &works, cluster_is_silent: is_silent };
        health::judge(status, &facts, Timestamp::now());
        Ok(settled)
    }

    async fn report(&self, member: &Member, status: &MemberStatus) -> Result<Arc<Member>> {
        let is_own = |it: &&Condition| [CONFIGURED, PROGRESSING, HEALTHY].contains(&it.type_.as_str());
        let others = |status: &MemberStatus| {
            let mut rest = status.clone();
            rest.conditions.retain(|it| !is_own(&it));
            rest
        };
        let sorted = |status: &MemberStatus| {
            [CONFIGURED, PROGRESSING, HEALTHY].map(|it| status.conditions.get(it).cloned())
        };
        let (kind, meta) = (Member::RESOURCE, &member.metadata);
        let request = if others(status) != others(&member.status) {
            Request::amend(
                member,
                json!({"status": member::status_patch(&json!(member.status), &json!(status))}),
            )
        } else if sorted(status) != sorted(&member.status) {
            // Nobody else writes these, so they need no guard, and an add-on that flaps causes no conflicts.
            let own: Vec<_> = status.conditions.iter().filter(is_own).collect();
            let object = json!({"apiVersion": kind.api_version(), "kind": kind.kind,
                                "metadata": {"name": meta.name, "uid": meta.uid}, "status": {"conditions": own}});
            Request::apply(kind, &meta.key(), &object, "muster-hub", true)
        } else {
            return Ok(member.clone().into());
        };
        self.members.write(&request.status()).await
    }

    async fn remove(&self, member: Arc<Member>) -> Result<()> {
        let (key, mut status, now) = (member.metadata.key(), member.status.clone(), Timestamp::now());
        self.works.failure().map_or(Ok(()), Err)?;
        let works = self.works_of(&member);
        let works: Vec<_> = works.iter().map(|it| &**it).collect();
        // An add-on's own manager uses the same finalizer.
        let is_template = match self.offers.get(&Key::global(&key.name))? {
            Some(offer) => config::is_templated(&offer),
            None => {
                config::given(&status).iter().any(|it| it.is(TEMPLATE))
                    || status.conditions.get(APPLIED).is_none()
            }
        };
        let left = removal::finalizers_left(&member);
        let is_ours = is_template || works.iter().any(|it| it.ours) || removal::is_forced(&member);
        if is_ours && left.len() < member.metadata.finalizers.len() {
            match removal::stage(&member, &works) {
                Stage::Hooks(unstarted) => {
                    self.start_hooks(&key, &unstarted).await?;
                    status.conditions.set(removal::hooks(false), now);
                }
                Stage::HooksDone => status.conditions.set(removal::hooks(true), now),
                Stage::Works => self.delete_works(works.iter().copied()).await?,
                Stage::Done => {
                    self.sweep(&key).await?;
                    let patch = json!({"metadata": {"finalizers": left}});
                    return self.client.send(&Request::amend(&*member, patch)).await.map(drop);
                }
            }
        }
        let is_offline = |name: &str| {
            let cluster = self.shared.clusters.get(&Key::global(name)).ok().flatten();
            cluster.is_none_or(|it| !it.status.conditions.is_true(cluster::AVAILABLE))
        };
        status.conditions.set(removal::waiting(&member, &works, is_offline), now);
        self.report(&member, &status).await.map(drop)
    }

    /// Deletes what the hub made for a member that has gone.
    async fn sweep(&self, key: &Key) -> Result<()> {
        self.members.failure().map_or(Ok(()), Err)?;
        self.unsigned.lock().remove(key);
        self.delivered.lock().remove(key);
        self.delete_strays(key, None).await?;
        for for_tokens in [true, false] {
            self.grant(key, for_tokens, &[]).await?;
        }
        Ok(())
    }

    /// Returns false if that was refused.
    async fn provide_tokens(&self, key: &Key, is_accepted: bool, status: &mut MemberStatus) -> Result<bool> {
        if !is_accepted || !grants::uses_tokens(status) {
            status.conditions.remove(TOKEN_READY);
            return self.grant(key, true, &[]).await.map(|_| true);
        }
        let refusal = self.grant(key, true, &grants::for_tokens(key)).await?;
        let account = self.grants[0].indexed(&key.to_string()).into_iter().next();
        if refusal.is_some() && account.is_none() {
            self.grant(key, true, &[]).await?;
        }
        let condition = match (&refusal, &account) {
            (None, Some(account)) => grants::tokens_ready(account),
            (why, _) => Condition::new(
                TOKEN_READY,
                false,
                "TokenInfrastructureApplyFailed",
                why.as_deref().unwrap_or_default(),
            ),
        };
        status.conditions.set(condition, Timestamp::now());
        Ok(refusal.is_none())
    }
}
