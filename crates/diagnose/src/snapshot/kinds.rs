//! The kinds that the diagnoser knows more about than their conditions.

use muster_api::builtin::RBAC;

pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
    short: &'static str,
    pub namespaced: bool,
}

const CLUSTERS: &str = "cluster.open-cluster-management.io";
const WORKS: &str = "work.open-cluster-management.io";
const OLM_V0: &str = "operators.coreos.com";
const OLM_V1: &str = "olm.operatorframework.io";
const ADMISSION: &str = "admissionregistration.k8s.io";

const fn local(name: &'static str, group: &'static str, plural: &'static str, short: &'static str) -> Kind {
    Kind { name, group, plural, short, namespaced: true }
}

const fn global(name: &'static str, group: &'static str, plural: &'static str, short: &'static str) -> Kind {
    Kind { name, group, plural, short, namespaced: false }
}

const KINDS: &[Kind] = &[
    local("Pod", "", "pods", "po"),
    local("Service", "", "services", "svc"),
    local("Endpoints", "", "endpoints", "ep"),
    local("EndpointSlice", "discovery.k8s.io", "endpointslices", ""),
    local("ConfigMap", "", "configmaps", "cm"),
    local("Secret", "", "secrets", ""),
    local("ServiceAccount", "", "serviceaccounts", "sa"),
    local("ResourceQuota", "", "resourcequotas", "quota"),
    local("PersistentVolumeClaim", "", "persistentvolumeclaims", "pvc"),
    local("ReplicationController", "", "replicationcontrollers", "rc"),
    local("Deployment", "apps", "deployments", "deploy"),
    local("ReplicaSet", "apps", "replicasets", "rs"),
    local("StatefulSet", "apps", "statefulsets", "sts"),
    local("DaemonSet", "apps", "daemonsets", "ds"),
    local("Job", "batch", "jobs", ""),
    local("CronJob", "batch", "cronjobs", "cj"),
    local("PodDisruptionBudget", "policy", "poddisruptionbudgets", "pdb"),
    local("LimitRange", "", "limitranges", "limits"),
    local("Role", RBAC, "roles", ""),
    local("RoleBinding", RBAC, "rolebindings", ""),
    global("ClusterRole", RBAC, "clusterroles", ""),
    global("PersistentVolume", "", "persistentvolumes", "pv"),
    global("PriorityClass", "scheduling.k8s.io", "priorityclasses", "pc"),
    global("RuntimeClass", "node.k8s.io", "runtimeclasses", ""),
    global("Node", "", "nodes", "no"),
    global("Namespace", "", "namespaces", "ns"),
    global("StorageClass", "storage.k8s.io", "storageclasses", "sc"),
    global("APIService", "apiregistration.k8s.io", "apiservices", ""),
    global("CustomResourceDefinition", "apiextensions.k8s.io", "customresourcedefinitions", "crd"),
    global("CertificateSigningRequest", "certificates.k8s.io", "certificatesigningrequests", "csr"),
    global("ValidatingWebhookConfiguration", ADMISSION, "validatingwebhookconfigurations", ""),
    global("MutatingWebhookConfiguration", ADMISSION, "mutatingwebhookconfigurations", ""),
    global("ManagedCluster", CLUSTERS, "managedclusters", "mcl"),
    local("Placement", CLUSTERS, "placements", ""),
    local("ManifestWork", WORKS, "manifestworks", "work"),
    local("ManifestWorkReplicaSet", WORKS, "manifestworkreplicasets", "mwrs"),
    local("ManagedClusterAddOn", "addon.open-cluster-management.io", "managedclusteraddons", "mca"),
    global("Klusterlet", "operator.open-cluster-management.io", "klusterlets", ""),
    global("ClusterManager", "operator.open-cluster-management.io", "clustermanagers", ""),
    global("ClusterExtension", OLM_V1, "clusterextensions", ""),
    global("ClusterCatalog", OLM_V1, "clustercatalogs", ""),
    global("Catalog", "catalogd.operatorframework.io", "catalogs", ""),
    local("Subscription", OLM_V0, "subscriptions", "sub"),
    local("InstallPlan", OLM_V0, "installplans", "ip"),
    local("ClusterServiceVersion", OLM_V0, "clusterserviceversions", "csv"),
    local("CatalogSource", OLM_V0, "catalogsources", "catsrc"),
    local("OperatorGroup", OLM_V0, "operatorgroups", "og"),
    global("ClusterVersion", "config.openshift.io", "clusterversions", ""),
    global("ClusterOperator", "config.openshift.io", "clusteroperators", "co"),
];

/// The kinds that make pods, directly or not.
pub const WORKLOADS: [&str; 7] =
    ["Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job", "ReplicaSet", "ReplicationController"];

pub fn named(name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == name)
}

/// A kind as people type it: `deploy`, `Deployment`, `deployments.apps`.
pub fn typed(text: &str) -> Option<&'static Kind> {
    let text = text.to_ascii_lowercase();
    let (name, group) = text.split_once('.').unwrap_or((&text, ""));
    let name = match name {
        "cluster" | "clusters" => "mcl",
        "rollout" | "rollouts" => "mwrs",
        "addon" | "addons" => "mca",
        "mw" | "works" => "work",
        _ => name,
    };
    KINDS.iter().filter(|kind| group.is_empty() || kind.group.starts_with(group)).find(|kind| {
        kind.name.eq_ignore_ascii_case(name) || kind.plural == name || !name.is_empty() && kind.short == name
    })
}

/// The name that an object's kind goes by. Another group's `Service` must not pass for the built-in one,
/// so it gets its group appended.
pub fn qualified(kind: &str, api_version: &str) -> String {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let foreign = |known: &Kind| {
        group.contains('.') && group != known.group && !group.ends_with("operatorframework.io")
    };
    if named(kind).is_some_and(foreign) { format!("{kind}.{group}") } else { kind.into() }
}
