//! What the hub makes for each cluster: a namespace, a lease, and rights to its own objects only.

use muster_api::builtin::{
    CLUSTER_ROLE, CLUSTER_ROLE_BINDING, LEASE, NAMESPACE, RBAC, ROLE_BINDING, SERVICE_ACCOUNT,
};
use muster_api::cluster::ManagedCluster;
use muster_api::names::{annotation, finalizer, label, place};
use muster_api::{Key, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::subject::cluster_group;
use crate::digest;

pub(crate) const PREFIX: &str = "open-cluster-management:managedcluster:";
const CLUSTERS: &str = "cluster.open-cluster-management.io";
const WORKS: &str = "work.open-cluster-management.io";
const ADDONS: &str = "addon.open-cluster-management.io";

/// In the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The roles that all clusters' RoleBindings refer to.
    RegistrationRole,
    WorkRole,
    TokenRole,
    Namespace,
    Role,
    RoleBinding,
    RegistrationBinding,
    WorkBinding,
    Lease,
    /// The identity of a cluster without a certificate, and its right to replace its own token.
    Account,
    TokenBinding,
}

/// What decides the rights of a cluster.
#[derive(Clone, Copy, Debug)]
pub struct Standing<'a> {
    pub name: &'a str,
    pub accepted: bool,
    pub by_token: bool,
}

impl<'a> Standing<'a> {
    pub fn of(cluster: &'a ManagedCluster) -> Self {
        let by_token = cluster.metadata.annotation(annotation::AUTH) == Some("token");
        Self { name: &cluster.metadata.name, accepted: cluster.spec.hub_accepts_client, by_token }
    }
}

impl Part {
    pub const ALL: [Self; 11] = [
        Self::RegistrationRole,
        Self::WorkRole,
        Self::TokenRole,
        Self::Namespace,
        Self::Role,
        Self::RoleBinding,
        Self::RegistrationBinding,
        Self::WorkBinding,
        Self::Lease,
        Self::Account,
        Self::TokenBinding,
    ];
    pub const SHARED: [Self; 3] = [Self::RegistrationRole, Self::WorkRole, Self::TokenRole];
    pub const FOR_TOKENS: [Self; 3] = [Self::TokenRole, Self::Account, Self::TokenBinding];

    pub fn resource(self) -> &'static Resource {
        match self {
            Self::Namespace => NAMESPACE,
            Self::RegistrationRole | Self::WorkRole | Self::TokenRole | Self::Role => CLUSTER_ROLE,
            Self::RoleBinding => CLUSTER_ROLE_BINDING,
            Self::RegistrationBinding | Self::WorkBinding | Self::TokenBinding => ROLE_BINDING,
            Self::Account => SERVICE_ACCOUNT,
            Self::Lease => LEASE,
        }
    }

    pub fn key(self, cluster: &str) -> Key {
        match self {
            Self::RegistrationRole => Key::global(format!("{PREFIX}registration")),
            Self::WorkRole => Key::global(format!("{PREFIX}work")),
            Self::TokenRole => Key::global("muster:managedcluster:token"),
            Self::Account => Key::new(cluster, place::CLUSTER_ACCOUNT),
            Self::TokenBinding => Key::new(cluster, "muster:managedcluster:token"),
            Self::Namespace => Key::global(cluster),
            Self::Role | Self::RoleBinding => Key::global(format!("{PREFIX}{cluster}")),
            Self::RegistrationBinding => Key::new(cluster, format!("{PREFIX}{cluster}:registration")),
            Self::WorkBinding => Key::new(cluster, format!("{PREFIX}{cluster}:work")),
            Self::Lease => Key::new(cluster, place::CLUSTER_LEASE),
        }
    }

    /// The object as it should be. A cluster that is not accepted may only read its own ManagedCluster.
    pub fn object(self, standing: Standing) -> Value {
        let Standing { name: cluster, accepted, .. } = standing;
        let mut object = match self {
            Self::RegistrationRole => json!({"rules": registration_rules()}),
            Self::WorkRole => json!({"rules": work_rules()}),
            Self::TokenRole => json!({"rules": [token_rule()]}),
            Self::Namespace | Self::Account => json!({}),
            Self::TokenBinding => binding(standing, Self::TokenRole),
            Self::Role => json!({"rules": cluster_rules(cluster, accepted)}),
            Self::RoleBinding => binding(standing, Self::Role),
            Self::RegistrationBinding => binding(standing, Self::RegistrationRole),
            Self::WorkBinding => binding(standing, Self::WorkRole),
            Self::Lease => json!({"spec": {"holderIdentity": place::CLUSTER_LEASE}}),
        };
        let (resource, key) = (self.resource(), self.key(cluster));
        let owner = if Self::SHARED.contains(&self) { "" } else { cluster };
        object["apiVersion"] = resource.api_version().into();
        object["kind"] = resource.kind.as_ref().into();
        object["metadata"] = json!({"name": key.name, "labels": {label::CLUSTER_NAME: owner}});
        if self == Self::WorkBinding {
            object["metadata"]["finalizers"] = json!([finalizer::WORK]);
        }
        object
    }
}

/// All that the hub remembers of a part: enough to tell whether it is as it should be.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Held {
    /// The cluster that it is labelled for; empty for a shared role.
    pub cluster: Box<str>,
    pub deleting: bool,
    content: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    metadata: muster_api::Meta,
    rules: Value,
    subjects: Value,
    role_ref: Value,
}

impl From<Stored> for Held {
    fn from(Stored { metadata, rules, subjects, role_ref }: Stored) -> Self {
        Self {
            cluster: metadata.label(label::CLUSTER_NAME).unwrap_or_default().into(),
            deleting: metadata.is_deleting(),
            content: digest(&(rules, subjects, role_ref, metadata.has_finalizer(finalizer::WORK))),
        }
    }
}

impl Held {
    pub fn matches(&self, object: &Value) -> bool {
        Self::deserialize(object)
            .is_ok_and(|wanted| wanted.content == self.content && wanted.cluster == self.cluster)
    }
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// A rule for one named object.
pub fn rule_for(name: &str, group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "resourceNames": [name], "verbs": verbs})
}

pub(crate) fn cluster_rules(cluster: &str, accepted: bool) -> Vec<Value> {
    if !accepted {
        return vec![rule_for(cluster, CLUSTERS, &["managedclusters"], &["get", "list", "watch"])];
    }
    vec![
        rule("certificates.k8s.io", &["certificatesigningrequests"], &["create", "get", "list", "watch"]),
        rule("register.open-cluster-management.io", &["managedclusters/clientcertificates"], &["renew"]),
        rule_for(cluster, CLUSTERS, &["managedclusters"], &["get", "list", "update", "watch"]),
        rule_for(cluster, CLUSTERS, &["managedclusters/status"], &["patch", "update"]),
    ]
}

fn registration_rules() -> Vec<Value> {
    vec![
        rule("coordination.k8s.io", &["leases"], &["get", "list", "watch", "update"]),
        rule(ADDONS, &["managedclusteraddons"], &["get", "list", "watch"]),
        rule(ADDONS, &["managedclusteraddons/status"], &["patch", "update"]),
        rule("events.k8s.io", &["events"], &["create"]),
    ]
}

fn work_rules() -> Vec<Value> {
    vec![
        rule(WORKS, &["manifestworks"], &["get", "list", "watch", "update", "patch"]),
        rule(WORKS, &["manifestworks/status"], &["patch", "update"]),
        rule("", &["events"], &["create", "patch", "update"]),
        rule("events.k8s.io", &["events"], &["create", "patch", "update"]),
    ]
}

pub fn token_rule() -> Value {
    rule_for(place::CLUSTER_ACCOUNT, "", &["serviceaccounts/token"], &["create"])
}

fn binding(Standing { name: cluster, by_token, .. }: Standing, role: Part) -> Value {
    // The second group is for identities from a provider that refuses the `system:` prefix.
    let groups = [cluster_group(cluster), format!("open-cluster-management:{cluster}")];
    let groups = groups.into_iter().filter(|_| role != Part::TokenRole);
    let account = json!({"kind": "ServiceAccount", "namespace": cluster, "name": place::CLUSTER_ACCOUNT});
    let subjects = groups
        .map(|name| json!({"apiGroup": RBAC, "kind": "Group", "name": name}))
        .chain(by_token.then_some(account));
    json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role.key(cluster).name},
        "subjects": subjects.collect::<Value>(),
    })
}

/// Every right that the hub hands out. RBAC lets it grant only what it holds itself.
pub fn delegated_rules() -> Vec<Value> {
    let mut rules = [cluster_rules("", true), registration_rules(), work_rules()].concat();
    for rule in rules.iter_mut().filter_map(Value::as_object_mut) {
        rule.remove("resourceNames");
    }
    rules.push(token_rule());
    rules
}
