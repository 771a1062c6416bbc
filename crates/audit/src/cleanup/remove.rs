//! Deleting what has been traced to an audit, in an order that lets each thing go.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use muster_api::builtin::{CRD, NAMESPACE, POD};
use muster_api::{Meta, Object};
use muster_fleet::apply::rank;
use muster_runtime::{Backoff, Client, Request, Result, Scope};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::census::{Gap, Thing, VOLUME};
use crate::{CleanupTimes, olm};

/// These pods hold nothing that is worth a slow exit.
const POD_GRACE_SECONDS: u32 = 2;
/// A wait for Kubernetes itself is cut into pieces of this length, with a fresh look between them.
pub const PIECE: Duration = Duration::from_secs(15);
/// On a volume that was spared, the reclaim policy that it had.
pub const POLICY: &str = "muster.dev/reclaim-policy";

pub struct Remover<'a> {
    pub client: &'a Client,
    pub times: CleanupTimes,
    pub since: Instant,
    pub notes: Mutex<Vec<String>>,
    /// By UID, why a server would not delete something.
    pub refusals: Mutex<HashMap<String, String>>,
}

/// Kubernetes' own finalizers guard disks, load balancers and dependents, so they are never taken off.
fn is_kubernetes(finalizer: &str) -> bool {
    let domain = finalizer.split('/').next().unwrap_or_default();
    ["kubernetes", "orphan", "foregroundDeletion"].contains(&finalizer)
        || ["kubernetes.io", "k8s.io"]
            .iter()
            .any(|own| domain == *own || domain.ends_with(&format!(".{own}")))
}

impl Remover<'_> {
    /// Whether an operator is there to finalize its operands.
    pub async fn has_operator(&self, namespace: &str) -> Result<bool> {
        let pods: Vec<Value> = self.client.list(&Scope::all(POD).within(namespace)).await?;
        let is_ready = |pod: &Value| {
            muster_catalog::items(&pod["status"]["conditions"])
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "True")
        };
        Ok(pods.iter().any(|pod| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()))
    }

    /// Lets the operator see its operands go, as it would in earnest.
    pub async fn withdraw(&self, operands: &[&Thing]) -> Result<()> {
        self.delete(operands).await?;
        self.until_gone(operands, self.times.grace).await.map(drop)
    }

    /// `is_operand` says whose finalizers only the operator would take off. A CRD whose objects are `unseen`
    /// stays for now, since they may not all be the audit's.
    pub async fn remove(
        &self,
        own: &[&Thing],
        is_operand: impl Fn(&Thing) -> bool,
        unseen: &BTreeSet<Gap>,
    ) -> Result<()> {
        let mut rest = own.to_vec();
        let mut take = |test: &dyn Fn(&Thing) -> bool| rest.extract_if(.., |it| test(it)).collect::<Vec<_>>();
        // Once the operator is gone, its webhooks would refuse the writes that follow.
        let hooks = take(&|it| {
            ["admissionregistration.k8s.io", "apiregistration.k8s.io"].contains(&&*it.place.resource.group)
        });
        let mut definitions = take(&|it| *it.place.resource == *CRD);
        let namespaces = take(&|it| *it.place.resource == *NAMESPACE);
        let controllers = take(&|it| it.place.resource.group == olm::GROUP && it.place.resource.namespaced);
        let running = take(&|it| rank(&it.place.resource.group, &it.place.resource.kind) == rank("", "Pod"));
        let operands = take(&is_operand);

        // A namespace that is being deleted admits no new pod, and OLM would put back what its CSV lacks.
        for stage in [&namespaces, &controllers, &hooks] {
            self.delete(stage).await?;
        }
        for definition in &definitions {
            self.stop_converting(definition).await?;
        }
        definitions.retain(|it| !unseen.iter().any(|gap| gap.hides(&it.meta.name)));
        self.delete(&running).await?;
        // While it runs, the operator could make anew what is deleted next.
        let pods: Vec<_> = running.iter().copied().filter(|it| it.is("", "Pod")).collect();
        self.release(&self.until_gone(&pods, PIECE).await?).await?;

        self.delete(&operands).await?;
        self.release(&self.until_gone(&operands, Duration::ZERO).await?).await?;
        self.delete(&rest).await?;
        self.delete(&definitions).await?;
        let all = [hooks, controllers, running, rest, definitions].concat();
        self.release(&self.until_gone(&all, self.times.grace).await?).await?;
        self.release(&self.until_gone(&namespaces, PIECE).await?).await
    }

    async fn delete(&self, things: &[&Thing]) -> Result<()> {
        let one = async |thing: &&Thing| {
            let (place, uid) = (&thing.place, &thing.meta.uid);
            let request = match thing.is("", "Pod") {
                true => Request::delete_within(&place.resource, &place.key, uid, POD_GRACE_SECONDS),
                false if thing.meta.is_deleting() => return Ok(()),
                false => Request::delete(&place.resource, &place.key, uid),
            };
            self.send(thing, &request).await.map(drop)
        };
        try_join_all(things.iter().map(one)).await.map(drop)
    }

    /// One refusal must not keep the rest from going. Returns whether the request went through.
    async fn send(&self, thing: &Thing, request: &Request) -> Result<bool> {
        match self.client.send(request).await {
            Ok(_) => return Ok(true),
            Err(error) if error.is_outage() => return Err(error),
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) => drop(self.refusals.lock().insert(thing.meta.uid.clone(), error.to_string())),
        }
        Ok(false)
    }

    /// Without its webhook, a CRD's objects could be neither listed nor deleted.
    async fn stop_converting(&self, definition: &Thing) -> Result<()> {
        let found: Value = self.client.get(CRD, &definition.place.key).await?.unwrap_or_default();
        if found["spec"]["conversion"]["strategy"] == "Webhook"
            && found["metadata"]["uid"] == *definition.meta.uid
        {
            let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
            self.send(definition, &Request::merge(CRD, &definition.place.key, &patch)).await?;
        }
        Ok(())
    }

    /// Returns those that are still there after so long, as they are then.
    pub async fn until_gone<'t>(
        &self,
        things: &[&'t Thing],
        patience: Duration,
    ) -> Result<Vec<(&'t Thing, Meta)>> {
        let (limit, mut left) =
            ((self.since + self.times.timeout).min(Instant::now() + patience), things.to_vec());
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(250));
        let look = async |thing: &'t Thing| match self
            .client
            .get::<Object>(&thing.place.resource, &thing.place.key)
            .await
        {
            Ok(found) => {
                Ok(found.map(|it| (thing, it.metadata)).filter(|(_, meta)| meta.uid == thing.meta.uid))
            }
            Err(error) if error.is_outage() => Err(error),
            // The next census finds it again, or says that it could not look.
            Err(_) => Ok(None),
        };
        loop {
            let found: Vec<_> =
                try_join_all(left.into_iter().map(&look)).await?.into_iter().flatten().collect();
            let is_refused = |(thing, _): &(&Thing, Meta)| self.refusals.lock().contains_key(&thing.meta.uid);
            if found.iter().all(is_refused) || Instant::now() >= limit {
                return Ok(found);
            }
            left = found.into_iter().map(|(thing, _)| thing).collect();
            backoff.wait().await;
        }
    }

    /// Takes off the finalizers that nothing will.
    async fn release(&self, stuck: &[(&Thing, Meta)]) -> Result<()> {
        for (thing, meta) in stuck.iter().filter(|(_, meta)| meta.is_deleting()) {
            let (kept, dropped): (Vec<_>, Vec<_>) =
                meta.finalizers.iter().map(String::as_str).partition(|it| is_kubernetes(it));
            let patch = meta.guard(json!({"metadata": {"finalizers": kept}}));
            if !dropped.is_empty()
                && self.send(thing, &Request::merge(&thing.place.resource, &thing.place.key, &patch)).await?
            {
                self.notes.lock().push(format!(
                    "{} was held by the finalizer {}, which was taken off.",
                    thing.place,
                    dropped.join(", ")
                ));
            }
        }
        Ok(())
    }

    pub async fn finalize(&self, namespaces: &[&Thing]) -> Result<()> {
        for thing in namespaces {
            let Some(mut whole) = self.client.get::<Value>(NAMESPACE, &thing.place.key).await? else {
                continue;
            };
            whole["spec"]["finalizers"] = json!([]);
            if self
                .send(thing, &Request::replace(NAMESPACE, &thing.place.key, &whole).join("finalize"))
                .await?
            {
                self.notes.lock().push(format!(
                    "{} was empty and held only by a metrics API that is down, so it was let go.",
                    thing.place
                ));
            }
        }
        Ok(())
    }

    /// Keeps someone else's volume from being deleted or wiped along with the audit's claim.
    pub async fn spare(&self, volume: &Thing) -> Result<()> {
        let policy = &volume.body["spec"]["persistentVolumeReclaimPolicy"];
        if policy != "Retain" {
            let patch = json!({"metadata": {"uid": volume.meta.uid, "annotations": {POLICY: policy}},
                               "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
            self.client.send(&Request::merge(VOLUME, &volume.place.key, &patch)).await?;
        }
        Ok(())
    }

    /// Takes an audit's objects out of the owners of one that is not its own.
    pub async fn disown(&self, thing: &Thing, own: &[&Thing]) -> Result<()> {
        let owners =
            thing.meta.owner_references.iter().filter(|owner| own.iter().all(|it| it.meta.uid != owner.uid));
        let patch = thing.meta.guard(json!({"metadata": {"ownerReferences": owners.collect::<Vec<_>>()}}));
        self.client.send(&Request::merge(&thing.place.resource, &thing.place.key, &patch)).await?;
        self.notes
            .lock()
            .push(format!("The operator had made itself an owner of {}, which was undone.", thing.place));
        Ok(())
    }
}

#[test]
fn kubernetes_own_finalizers_stay() {
    let own = [
        "kubernetes.io/pvc-protection",
        "service.kubernetes.io/load-balancer-cleanup",
        "customresourcecleanup.apiextensions.k8s.io",
        "orphan",
    ];
    assert!(own.into_iter().all(is_kubernetes));
    assert!(
        !["shop.example.com/archive", "cluster.x-k8s.io/machine", "a.b/kubernetes.io", "finalizer"]
            .into_iter()
            .any(is_kubernetes)
    );
}
