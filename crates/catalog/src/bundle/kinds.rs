//! The kinds that a bundle may ship beside its CRDs, and what an API server needs done to them.

use serde_json::Value;

use super::name_of;
use crate::{items, text};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const MONITORING: &str = "monitoring.coreos.com/v1";
const CONSOLE: &str = "console.openshift.io/v1";

/// The kind, its usual `apiVersion`, its resource, and whether it is moved into the install namespace.
pub const KINDS: [(&str, &str, &str, bool); 20] = [
    ("ConfigMap", "v1", "configmaps", true),
    ("Secret", "v1", "secrets", true),
    ("Service", "v1", "services", true),
    ("ServiceAccount", "v1", "serviceaccounts", true),
    ("Role", RBAC, "roles", true),
    ("RoleBinding", RBAC, "rolebindings", true),
    ("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", true),
    ("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", true),
    ("PodMonitor", MONITORING, "podmonitors", true),
    ("ServiceMonitor", MONITORING, "servicemonitors", true),
    ("PrometheusRule", MONITORING, "prometheusrules", true),
    ("ClusterRole", RBAC, "clusterroles", false),
    ("ClusterRoleBinding", RBAC, "clusterrolebindings", false),
    ("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", false),
    ("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", "verticalpodautoscalers", false),
    ("ConsoleYAMLSample", CONSOLE, "consoleyamlsamples", false),
    ("ConsoleQuickStart", CONSOLE, "consolequickstarts", false),
    ("ConsoleCLIDownload", CONSOLE, "consoleclidownloads", false),
    ("ConsoleLink", CONSOLE, "consolelinks", false),
    ("ConsolePlugin", CONSOLE, "consoleplugins", false),
];

/// Versions that Kubernetes no longer serves, and whose objects mean the same in the usual one.
const RETIRED: [&str; 4] = [
    "rbac.authorization.k8s.io/v1beta1",
    "rbac.authorization.k8s.io/v1alpha1",
    "policy/v1beta1",
    "scheduling.k8s.io/v1beta1",
];

/// Known by kind alone, as upstream.
pub fn find(kind: &str) -> Option<(&'static str, bool)> {
    KINDS.iter().find(|known| known.0 == kind).map(|known| (known.1, known.3))
}

pub fn placed(object: &Value, namespace: &str) -> Value {
    let mut object = object.clone();
    if matches!(find(text(&object["kind"])), Some((_, true))) {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

/// Makes rendered objects fit to apply: each has a served `apiVersion` and no status, those of the bundle's
/// own kinds fit their CRD, and those that share a name are merged, the later over the earlier.
pub fn applicable(rendered: Vec<Value>) -> Vec<Value> {
    let mut objects: Vec<Value> = Vec::new();
    for mut object in rendered {
        let given = text(&object["apiVersion"]);
        if let Some((usual, _)) =
            find(text(&object["kind"])).filter(|_| given.is_empty() || RETIRED.contains(&given))
        {
            object["apiVersion"] = usual.into();
        }
        object.as_object_mut().map(|fields| fields.remove("status"));
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|key, value| {
                ["name", "namespace", "labels", "annotations"].contains(&key.as_str()) && !value.is_null()
            });
        }
        // The CRDs come first.
        objects
            .iter()
            .take_while(|crd| crd["kind"] == "CustomResourceDefinition")
            .for_each(|crd| crate::crd::prune(&mut object, crd));
        let same = |other: &&mut Value| {
            ["apiVersion", "kind"].iter().all(|key| other[key] == object[key])
                && (name_of(other), &other["metadata"]["namespace"])
                    == (name_of(&object), &object["metadata"]["namespace"])
        };
        match objects.iter_mut().find(same) {
            Some(earlier) => merge(earlier, object),
            None => objects.push(object),
        }
    }
    objects
}

fn merge(earlier: &mut Value, later: Value) {
    let Value::Object(fields) = later else { return *earlier = later };
    if !earlier.is_object() {
        return *earlier = fields.into();
    }
    for (key, mut value) in fields {
        // A shipped Service may also serve metrics.
        if let ("ports", Value::Array(ports)) = (key.as_str(), &mut value) {
            let free = |old: &&Value| {
                !ports.iter().any(|new| new["port"] == old["port"] || new["name"] == old["name"])
            };
            let mut kept: Vec<_> =
                items(&earlier["ports"]).iter().filter(free).filter(|old| old.is_object()).cloned().collect();
            kept.iter_mut()
                .filter(|old| old["name"].is_null())
                .for_each(|old| old["name"] = old["port"].to_string().into());
            ports.extend(kept);
        }
        if key == "selector" { earlier[&key] = value } else { merge(&mut earlier[&key], value) }
    }
}
