//! The start of a look at a whole cluster or namespace: everything that can say that it is unwell.

use muster_diagnose::{Want, kinds};

use super::Collection;
use crate::Result;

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
        self.fetch(kinds.iter().map(|kind| Want::all(kind, namespace)).chain(own).collect()).await?;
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
}
