//! What an object stands on: where to look next when it is unwell.

use muster_api::names::label;

use super::{Graph, query};
use crate::snapshot::kinds::{self, WORKLOADS};
use crate::snapshot::{Fields, Object};
use crate::{Subject, Want};

impl<'a> Graph<'a> {
    pub fn links(&self, object: &'a Object) -> Vec<&'a Object> {
        let Subject { kind, namespace, name, .. } = &object.id;
        let mut links = match kind.as_str() {
            "Pod" => self.pod_links(object),
            "Deployment" => self.made_by(object, "ReplicaSet"),
            "CronJob" => self.made_by(object, "Job"),
            _ if WORKLOADS.contains(&kind.as_str()) => self.made_by(object, "Pod"),
            "Service" => self.pods_behind(object),
            "PodDisruptionBudget" => self.selected("Pod", namespace, object.at("spec.selector")).0,
            "Node" | "PersistentVolumeClaim" | "CertificateSigningRequest" => Vec::new(),
            "Namespace" => self.left_in(object),
            "APIService" => self.service(object.at("spec.service")).into_iter().collect(),
            "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" => Vec::new(),
            "ManagedCluster" => self.cluster_links(object),
            "ManifestWork" => self.work_links(object),
            "ManifestWorkReplicaSet" => {
                let mut links =
                    self.labelled("ManifestWork", "", label::REPLICA_SET, &format!("{namespace}.{name}"));
                let placements = object.items("spec.placementRefs").iter();
                links.extend(
                    placements.filter_map(|it| self.get("Placement", namespace, it.text("name")).found()),
                );
                links
            }
            "ManagedClusterAddOn" => {
                let mut links = self.labelled("ManifestWork", namespace, label::ADDON_NAME, name);
                links.extend(self.labelled("CertificateSigningRequest", "", label::ADDON_NAME, name));
                links.retain(|link| link.is("ManifestWork") || link.label(label::CLUSTER_NAME) == namespace);
                links.extend(self.absent_cluster(namespace));
                links
            }
            "Klusterlet" => {
                let own = Some(object.text("spec.namespace")).filter(|own| !own.is_empty());
                self.workloads_in(own.unwrap_or("open-cluster-management-agent"))
            }
            "ClusterManager" => self.workloads_in("open-cluster-management-hub"),
            "Subscription" => self.subscription_links(object),
            "ClusterServiceVersion" => self.labelled("Deployment", namespace, "olm.owner", name),
            "CatalogSource" => self.labelled("Pod", namespace, "olm.catalogSource", name),
            "InstallPlan" => self.unpackers(object),
            "ClusterExtension" => self.extension_links(object),
            "ClusterVersion" => self.list("ClusterOperator", "").collect(),
            "ClusterOperator" => self.operator_links(object),
            _ => {
                for kind in ["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod", "PersistentVolumeClaim"]
                {
                    self.want(Want::all(kind, namespace));
                }
                Vec::new()
            }
        };
        if !object.is("Node") {
            links.extend(self.owned_by(object));
        }
        if object.is("Deployment") {
            keep_current(object, &mut links);
        }
        links.sort_by_key(|link| &link.id);
        links.dedup_by_key(|link| &link.id);
        links
    }

    /// The pods of a workload, through its ReplicaSets or Jobs.
    pub fn pods_of(&self, workload: &'a Object) -> Vec<&'a Object> {
        let links = self.links(workload).into_iter();
        let below =
            |link: &'a Object| if link.is("Pod") { vec![link] } else { self.owned_by(link).collect() };
        links.flat_map(below).filter(|found| found.is("Pod")).collect()
    }

    /// Children are found by their owner. Where those or the owners were left out, labels and names stand in.
    fn made_by(&self, workload: &'a Object, kind: &str) -> Vec<&'a Object> {
        let Subject { namespace, name, .. } = &workload.id;
        // A ReplicaSet asks for the pods of its whole Deployment, so that one list serves them all.
        let head = self.owner_of(workload).filter(|owner| owner.is("Deployment")).unwrap_or(workload);
        let complete = self.want(Want::some(kind, namespace, "", &query(head.at("spec.selector"))));
        if self.owned_by(workload).next().is_some()
            || !complete && self.snapshot.live && self.snapshot.refused.is_empty()
        {
            return Vec::new();
        }
        let (mut found, _) = self.selected("Pod", namespace, head.at("spec.selector"));
        found.retain(|pod| self.owner_of(pod).is_none());
        if self.is_paste() {
            let named = |child: &&Object| {
                child.family() == name || child.id.name.rsplit_once('-').is_some_and(|(stem, _)| stem == name)
            };
            let children: Vec<_> = self.held(kind, namespace).filter(named).collect();
            found.extend(if children.is_empty() {
                self.held("Pod", namespace).filter(named).collect()
            } else {
                children
            });
        }
        found
    }

    fn pod_links(&self, pod: &Object) -> Vec<&'a Object> {
        if pod.text("spec.nodeName").is_empty() {
            let claims =
                pod.items("spec.volumes").iter().map(|volume| volume.text("persistentVolumeClaim.claimName"));
            let claims = claims
                .filter_map(|claim| self.get("PersistentVolumeClaim", &pod.id.namespace, claim).found());
            return claims.collect();
        }
        // A pod whose containers have been heard from has its own story.
        let silent = pod
            .container_statuses()
            .all(|status| !status.has("state.waiting.message") && status.number("restartCount") <= Some(0));
        let node = || {
            self.get("Node", "", pod.text("spec.nodeName"))
                .found()
                .filter(|node| node.holds("Ready") != Some(true))
        };
        (silent || pod.is_deleting()).then(node).flatten().into_iter().collect()
    }

    fn service(&self, reference: &serde_json::Value) -> Option<&'a Object> {
        self.get("Service", reference.text("namespace"), reference.text("name")).found()
    }

    /// What a namespace that is being deleted still holds.
    fn left_in(&self, namespace: &Object) -> Vec<&'a Object> {
        let remaining =
            namespace.condition("NamespaceContentRemaining").map_or("", |found| found.text("message"));
        for [resource] in re!(r"([a-z0-9.-]+?)\.? has \d+ resource").each(remaining) {
            let kind = kinds::typed(resource).map_or(resource, |kind| kind.name);
            self.want(Want::all(kind, &namespace.id.name));
        }
        self.in_namespace(&namespace.id.name).filter(|object| object.is_deleting()).collect()
    }

    /// The heads of everything that runs in a namespace.
    pub fn workloads_in(&self, namespace: &str) -> Vec<&'a Object> {
        let all = WORKLOADS.iter().chain(&["Pod"]).flat_map(|kind| self.list(kind, namespace));
        all.filter(|object| object.id.namespace == namespace)
            .filter(|object| {
                self.owner_of(object).is_none_or(|owner| !WORKLOADS.contains(&owner.id.kind.as_str()))
            })
            .collect()
    }

    fn cluster_links(&self, cluster: &Object) -> Vec<&'a Object> {
        let name = &cluster.id.name;
        if cluster.is_deleting() {
            let held = self.list("ManagedClusterAddOn", name).chain(self.list("ManifestWork", name));
            return held.chain(self.in_namespace(name)).filter(|object| object.is_deleting()).collect();
        }
        // Both sides of a join are sometimes saved together.
        let agents = self.held("Klusterlet", "").filter(|agent| agent.text("spec.clusterName") == name);
        agents.collect()
    }

    /// A cluster whose agent is not acting, which leaves all that is meant for it as it was.
    fn absent_cluster(&self, name: &str) -> Option<&'a Object> {
        let cluster = self.get("ManagedCluster", "", name).found()?;
        (cluster.holds("ManagedClusterConditionAvailable") != Some(true) && !cluster.is_deleting())
            .then_some(cluster)
    }

    fn work_links(&self, work: &Object) -> Vec<&'a Object> {
        self.absent_cluster(&work.id.namespace).into_iter().collect()
    }

    fn subscription_links(&self, subscription: &Object) -> Vec<&'a Object> {
        let namespace = &subscription.id.namespace;
        let version = ["status.currentCSV", "status.installedCSV"]
            .map(|path| ("ClusterServiceVersion", namespace.as_str(), path));
        let others = [
            ("InstallPlan", namespace.as_str(), "status.installPlanRef.name"),
            ("CatalogSource", subscription.text("spec.sourceNamespace"), "spec.source"),
        ];
        let found = |(kind, namespace, path)| self.get(kind, namespace, subscription.text(path)).found();
        version.into_iter().chain(others).filter_map(found).collect()
    }

    /// The Jobs that unpack an InstallPlan's bundles run beside their catalog, under hashed names.
    fn unpackers(&self, plan: &Object) -> Vec<&'a Object> {
        let lookups = plan.items("status.bundleLookups").iter();
        let namespaces =
            lookups.map(|lookup| lookup.text("catalogSourceRef.namespace")).filter(|it| !it.is_empty());
        let hashed = |job: &&Object| {
            job.id.name.len() > 50 && job.id.name.bytes().take(50).all(|byte| byte.is_ascii_hexdigit())
        };
        namespaces.flat_map(|namespace| self.list("Job", namespace)).filter(hashed).collect()
    }

    fn extension_links(&self, extension: &Object) -> Vec<&'a Object> {
        let name = &extension.id.name;
        let mut links = self.labelled("Deployment", "", "olm.operatorframework.io/owner-name", name);
        if extension.condition("Unpacked").is_some() {
            links.extend(self.labelled("Pod", "", "core.rukpak.io/owner-name", name));
        }
        // A catalog that is not served matters only to an extension that could not be resolved.
        let unresolved = re!(r"(?i)resol|catalog|no (?:bundles|package)");
        let conditions = extension.items("status.conditions").iter();
        if conditions
            .filter(|it| crate::symptom::is_bad(it))
            .any(|it| unresolved.is_match(it.text("message")))
        {
            links.extend(self.list("ClusterCatalog", "").chain(self.held("Catalog", "")));
        }
        links
    }

    fn operator_links(&self, operator: &Object) -> Vec<&'a Object> {
        let name = &operator.id.name;
        let mut namespaces = Vec::new();
        let mut links = Vec::new();
        for related in operator.items("status.relatedObjects") {
            match kinds::typed(related.text("resource")).map(|kind| kind.name) {
                Some("Namespace") => namespaces.push(related.text("name").to_owned()),
                Some(kind) if WORKLOADS.contains(&kind) || matches!(kind, "Pod" | "APIService") => {
                    links.extend(self.get(kind, related.text("namespace"), related.text("name")).found());
                }
                _ => {}
            }
        }
        if namespaces.is_empty() {
            namespaces.extend([format!("openshift-{name}"), format!("openshift-{name}-operator")]);
        }
        links.extend(
            namespaces.iter().filter(|it| !it.is_empty()).flat_map(|namespace| self.workloads_in(namespace)),
        );
        links
    }
}

/// The pods that a rollout is replacing do not hold it up, however broken they are.
fn keep_current(deployment: &Object, links: &mut Vec<&Object>) {
    let revision =
        |set: &Object| set.at("metadata.annotations")["deployment.kubernetes.io/revision"].number("");
    let unseen = deployment.has("status.observedGeneration")
        && deployment.number("status.observedGeneration") < deployment.number("metadata.generation");
    let newest = links
        .iter()
        .copied()
        .max_by_key(|set| revision(set))
        .filter(|set| set.number("spec.replicas") > Some(0))
        .and_then(revision);
    links.retain(|set| !unseen && (newest.is_none() || revision(set).is_none() || revision(set) == newest));
}
