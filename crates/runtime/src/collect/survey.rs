//! The start of a look at a whole cluster or namespace: everything that can say that it is unwell.

use muster_api::builtin::{CSR, NAMESPACE};
use muster_api::cluster::ManagedCluster;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind, Resource};
use muster_diagnose::{Want, kinds};

use super::Collection;
use crate::{Result, Scope, outline};

const BUILT_IN: [&str; 9] = [
    "Pod",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "Node",
    "Namespace",
    "APIService",
    "CertificateSigningRequest",
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
];
const SIFTED: [&str; 4] = ["ManagedCluster", "ManifestWork", "Namespace", "CertificateSigningRequest"];
/// There is one or more of these for each cluster or work, and they never know anything first.
const MUTE: [&str; 7] = [
    "PlacementDecision",
    "ClusterProfile",
    "AppliedManifestWork",
    "AddOnPlacementScore",
    "ManagedClusterInfo",
    "PackageManifest",
    "APIRequestCount",
];

impl Collection<'_> {
    /// An empty namespace means the whole cluster. Returns whether anything at all could be listed.
    pub async fn survey(&self, namespace: &str) -> Result<bool> {
        let added = |group: &str| {
            group.contains('.') && (!group.ends_with(".k8s.io") || group.starts_with("gateway."))
        };
        let served = self.collector.served(added).await?;
        // OpenShift serves users, tokens and images this way.
        let custom = served.iter().filter(|it| {
            !MUTE.contains(&&*it.resource.kind)
                && (it.has_status || !it.resource.group.ends_with("openshift.io"))
        });
        let custom = custom.map(|it| {
            match kinds::named(&kinds::qualified(&it.resource.kind, &it.resource.api_version())) {
                Some(known) => (known.name.to_owned(), it.resource.namespaced),
                None => (it.resource.to_string(), it.resource.namespaced),
            }
        });
        let built_in = BUILT_IN
            .iter()
            .chain(&kinds::WORKLOADS)
            .filter_map(|kind| kinds::named(kind))
            .map(|kind| (kind.name.to_owned(), kind.namespaced));
        let kinds: Vec<_> = built_in
            .chain(custom)
            .filter(|(_, namespaced)| *namespaced || namespace.is_empty())
            .map(|(kind, _)| kind)
            .collect();

        let own = (!namespace.is_empty()).then(|| Want::some("Namespace", "", namespace, ""));
        let sifts = |kind: &&String| namespace.is_empty() && SIFTED.contains(&kind.as_str());
        let lists = kinds.iter().filter(|kind| !sifts(kind)).map(|kind| Want::all(kind, namespace));
        tokio::try_join!(
            self.fetch(lists.chain(own).collect()),
            self.sift(kinds.iter().filter(sifts).collect())
        )?;
        let mut snapshot = self.snapshot.lock();
        let refused: Vec<_> =
            kinds.iter().filter(|kind| snapshot.is_refused(&Want::all(kind, namespace))).collect();
        let plurals: Vec<_> = refused
            .iter()
            .map(|kind| kinds::named(kind).map_or(kind.as_str(), |known| known.plural))
            .collect();
        if !plurals.is_empty() {
            let place = if namespace.is_empty() {
                "the whole cluster".into()
            } else {
                format!("namespace {namespace}")
            };
            let more = plurals.len().saturating_sub(10);
            let what = format!(
                "{}{} in {place}",
                plurals[..plurals.len() - more].join(", "),
                if more > 0 { format!(" and {more} more kinds") } else { String::new() }
            );
            snapshot.skip(what, "these credentials may not list them, or their API is down".into());
        }
        Ok(refused.len() < kinds.len())
    }

    /// A hub has one or more of these kinds for each cluster. Of a large fleet, only what may be unwell is read.
    async fn sift(&self, kinds: Vec<&String>) -> Result<()> {
        let client = &self.collector.client;
        let whole = |kinds: &[&str]| kinds.iter().map(|kind| Want::all(kind, "")).collect::<Vec<_>>();
        let (clusters, works) = match kinds.len() == SIFTED.len() {
            true => tokio::join!(outline::clusters(client), outline::works(client)),
            false => (None, None),
        };
        let Some(mut clusters) = clusters else {
            return self.fetch(kinds.iter().map(|kind| Want::all(kind, "")).collect()).await;
        };
        self.snapshot.lock().sift();
        let read = async |resource: &Resource, keys: &[Key]| {
            outline::read(client, resource, keys)
                .await
                .map(|all| all.into_iter().for_each(|it| drop(self.add(resource, it))))
        };
        match works {
            Some(works) => {
                clusters.others.extend(works.others.iter().map(|work| Key::global(&work.namespace)));
                read(ManifestWork::RESOURCE, &works.others).await?;
                // No chain leads through a work that is in order.
                self.snapshot.lock().cover(Want::all("ManifestWork", ""));
            }
            None => self.fetch(whole(&["ManifestWork"])).await?,
        }
        clusters.others.sort();
        clusters.others.dedup();
        let requests = async {
            let table = outline::table(client, CSR).await;
            let all_decided = table
                .as_ref()
                .and_then(|it| it.select(["Condition"]))
                .is_some_and(|mut rows| rows.all(|[it]| it != "Pending"));
            self.fetch(if all_decided { Vec::new() } else { whole(&["CertificateSigningRequest"]) }).await
        };
        let leaving = async {
            // Someone who may not list them gets the rest.
            let _ = self.list(&Scope::all(NAMESPACE).with_field("status.phase", "Terminating")).await;
            Ok(())
        };
        tokio::try_join!(read(ManagedCluster::RESOURCE, &clusters.others), requests, leaving).map(drop)
    }
}
