//! The deployer's own installation, and the request that goes with it.

use muster_api::builtin::RBAC;
use muster_api::names::{label, place};
use muster_api::{Key, deploy};
use serde_json::{Value, json};

use super::Side;
use super::workload::{Pods, Workload};
use crate::manifests::{grant, manifest, role, service_account, subject};
use crate::registration::grants::{rule, rule_for};

/// Where a deployer runs, unless an import put it beside its agent.
pub const HOME: &str = place::BOOTSTRAP_NAMESPACE;

const READ: &[&str] = &["get", "list"];
const MAINTAIN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// Everything but the CRD and the namespace.
pub fn objects(side: Side, namespace: &str, pods: &Pods) -> Vec<Value> {
    let account = Key::new(namespace, side.name());
    let mut objects = vec![service_account(&account)];
    objects.extend(grant(&Key::global(side.name()), json!({"rules": rules(side)}), &[subject(&account)]));
    if side == Side::Agent {
        // So that the hub can keep the Klusterlet current through a work.
        let rules = [rule(deploy::GROUP, &["klusterlets"], MAINTAIN)];
        let content = json!({"metadata": {"labels": {label::AGGREGATE_TO_WORK: "true"}}, "rules": rules});
        objects.push(role(&Key::global("muster:deployer:work"), content));
    }
    let placed = Pods {
        node_selector: pods.node_selector.clone(),
        tolerations: pods.tolerations.clone(),
        pull_secret: pods.pull_secret,
        ..Pods::running(&pods.image)
    };
    objects.extend(Workload::deployer(side, namespace).objects(&placed));
    objects
}

/// The ClusterManager or Klusterlet for these pods. `spec` holds whatever else it should say.
pub fn request(side: Side, pods: &Pods, mut spec: Value) -> Value {
    spec[side.image_field()] = pods.image.as_str().into();
    spec["deployOption"]["mode"] = side.pick("Default", "Singleton").into();
    for (field, value) in [("nodeSelector", &pods.node_selector), ("tolerations", &pods.tolerations)] {
        if !value.is_null() {
            spec["nodePlacement"][field] = value.clone();
        }
    }
    let resource = side.resource();
    manifest(&resource.api_version(), &resource.kind, &Key::global(side.name()), json!({"spec": spec}))
}

/// It makes the roles of what it runs, so with `escalate` it is as powerful as an administrator.
pub fn rules(side: Side) -> Vec<Value> {
    let plural = &side.resource().plural;
    let mut rules = vec![
        rule(deploy::GROUP, &[plural, &format!("{plural}/status")], &["get", "list", "watch", "patch"]),
        // For the hook that runs before a Helm chart is uninstalled.
        rule_for(side.name(), deploy::GROUP, &[plural], &["delete"]),
        rule("apiextensions.k8s.io", &["customresourcedefinitions"], MAINTAIN),
        rule(RBAC, &["clusterroles", "clusterrolebindings", "roles", "rolebindings"], MAINTAIN),
        rule(RBAC, &["clusterroles", "roles"], &["escalate", "bind"]),
        rule("", &["namespaces", "serviceaccounts", "configmaps", "services"], MAINTAIN),
        rule("", &["secrets"], &["get", "create", "patch", "delete"]),
        rule("apps", &["deployments"], MAINTAIN),
        rule("coordination.k8s.io", &["leases"], MAINTAIN),
        // To say why a pod does not run.
        rule("", &["pods", "pods/log", "events", "nodes", "resourcequotas"], READ),
        rule("apps", &["replicasets"], READ),
        // To keep each CRD that still has objects.
        rule(muster_api::cluster::GROUP, &["*"], &["list"]),
    ];
    rules.extend(match side {
        Side::Agent => vec![
            rule(muster_api::work::GROUP, &["appliedmanifestworks"], &["get", "list", "patch", "delete"]),
            rule("about.k8s.io", &["clusterproperties"], &["list"]),
        ],
        Side::Hub => vec![
            rule(muster_api::work::GROUP, &["*"], &["list"]),
            rule(muster_api::addon::GROUP, &["*"], &["list"]),
            rule("multicluster.x-k8s.io", &["clusterprofiles"], &["list"]),
            rule(
                "admissionregistration.k8s.io",
                &[
                    "validatingadmissionpolicies",
                    "validatingadmissionpolicybindings",
                    "validatingwebhookconfigurations",
                    "mutatingwebhookconfigurations",
                ],
                MAINTAIN,
            ),
            // For the dry run which shows that a joining cluster cannot accept itself.
            rule_for(place::ADMISSION_STAND_IN, "", &["users"], &["impersonate"]),
            rule_for(place::BOOTSTRAP_GROUP, "", &["groups"], &["impersonate"]),
        ],
    });
    rules
}
