//! Add-ons' objects.

use muster_api::addon::GROUP;
use muster_api::{Kind, Resource};
use muster_fleet::addon::{Member, Offer};
use serde_json::{Value, json};

pub const OFFER: &Resource = Offer::RESOURCE;
pub const MEMBER: &Resource = Member::RESOURCE;

/// `place` is `name` or `namespace/name`.
pub fn object(kind: &str, place: &str, spec: Value) -> Value {
    let (namespace, name) = place.split_once('/').unwrap_or(("", place));
    let version = if kind == "Placement" {
        "cluster.open-cluster-management.io/v1beta1".into()
    } else {
        format!("{GROUP}/v1alpha1")
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub fn template(name: &str, manifests: &[Value], registration: Value) -> Value {
    object(
        "AddOnTemplate",
        name,
        json!({"addonName": name, "agentSpec": {"workload": {"manifests": manifests}}, "registration": registration}),
    )
}

/// With the template of the same name.
pub fn offer(name: &str) -> Value {
    let sort = json!({"group": GROUP, "resource": "addontemplates", "defaultConfig": {"name": name}});
    object(&OFFER.kind, name, json!({"supportedConfigs": [sort]}))
}

/// A kubeconfig that has a ClusterRole in its cluster's namespace.
pub fn client(role: &str) -> Value {
    json!({"type": "KubeClient", "kubeClient": {"hubPermissions": [{"type": "CurrentCluster", "currentCluster": {"clusterRoleName": role}}]}})
}

pub fn role(name: &str, resource: &str) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name},
           "rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["get", "list"]}]})
}

/// A placement of every cluster, in a namespace of the same name.
pub fn everywhere(name: &str) -> [Value; 3] {
    let binding = json!({"apiVersion": "cluster.open-cluster-management.io/v1beta2", "kind": "ManagedClusterSetBinding",
                         "metadata": {"namespace": name, "name": "global"}, "spec": {"clusterSet": "global"}});
    let tolerations = json!([{"operator": "Exists"}]);
    [
        super::namespace(name),
        binding,
        object("Placement", &format!("{name}/all"), json!({"tolerations": tolerations})),
    ]
}
