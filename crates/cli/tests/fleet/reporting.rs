//! What a work says about its objects: health, feedback, conditions by rule, and completion.

use muster_api::Resource;
use muster_api::builtin::CONFIG_MAP;
use serde_json::{Value, json};

use crate::delivery::{DEPLOYMENT, deployment, manifest_status, map, ready, withdraw};
use crate::support::*;

const JOB: &Resource = &Resource::namespaced("batch", "v1", "Job", "jobs");

fn config(rig: &Rig, resource: &Resource, mut settings: Value) -> Value {
    settings["resourceIdentifier"] =
        json!({"group": resource.group, "resource": resource.plural, "namespace": rig.name, "name": "*"});
    json!({"manifestConfigs": [settings]})
}

/// Waits for `Healthy` to be in that state, with those words in its message.
pub async fn until_health(rig: &Rig, name: &str, wanted: &str, words: &str) -> Value {
    rig.hub
        .until(WORK, &rig.at(name), |work| {
            let health = condition(work, "Healthy");
            let current = health["observedGeneration"] == work["metadata"]["generation"];
            current && state(work, "Healthy") == wanted && text(&health["message"]).contains(words)
        })
        .await
}

#[tokio::test]
async fn a_work_is_healthy_only_when_its_objects_are_ready() {
    let rig = ready().await;
    rig.deliver("w", &[map(&rig, "a", "1"), deployment(&rig, "app", json!({"replicas": 2}))], json!({}))
        .await;
    let work = until_health(
        &rig,
        "w",
        "Unknown/Settling",
        &format!("Deployment {} has 0 of 2 pods available", rig.at("app")),
    )
    .await;
    assert_eq!(
        [state(&work, "Available"), state(manifest_status(&work, 0), "Healthy")],
        ["True/ResourcesAvailable", "True/Ready"]
    );
    rig.deliver("w", &[deployment(&rig, "app", json!({"replicas": 0}))], json!({})).await;
    until_health(&rig, "w", "True/Ready", "").await;

    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    rig.cluster.patch(muster_api::builtin::NAMESPACE, &rig.name, labels).await;
    rig.deliver("w", &[deployment(&rig, "app", json!({"replicas": 1}))], json!({})).await;
    until_health(&rig, "w", "False/PodSecurityDenied", "cannot create pods").await;
    withdraw(&rig, "w").await;

    // A custom resource is judged by its conditions, and not called ready before it has any.
    let group = format!("{}.example.com", rig.name);
    let status = json!({"type": "object", "properties": {"conditions": {"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"status": status}}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]);
    let manifests = [
        json!({"apiVersion": format!("{group}/v1"), "kind": "Db", "metadata": {"name": "main", "finalizers": ["example.com/drain"]}}),
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("dbs.{group}")},
               "spec": {"group": group, "scope": "Cluster", "names": {"kind": "Db", "plural": "dbs"}, "versions": versions}}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": [{"apiGroups": [group], "resources": ["dbs"], "verbs": ["*"]}],
               "metadata": {"name": group, "labels": {"open-cluster-management.io/aggregate-to-work": "true"}}}),
        map(&rig, "controller", "1"),
    ];
    rig.deliver("db", &manifests, json!({})).await;
    until_health(&rig, "db", "Unknown/Settling", "Db main has no status yet").await;
    let dbs = Resource { group: group.into(), ..Resource::cluster_scoped("", "v1", "Db", "dbs") };
    for (status, reason, expected) in
        [("False", "StartFailed", "False/NotReady"), ("True", "Up", "True/Ready")]
    {
        rig.cluster
            .patch_status(
                &dbs,
                "main",
                json!({"conditions": [{"type": "Ready", "status": status, "reason": reason}]}),
            )
            .await;
        until_health(&rig, "db", expected, "").await;
    }

    // What may be its controller stays until it has gone.
    rig.hub.delete(WORK, &rig.at("db")).await;
    rig.hub
        .until(WORK, &rig.at("db"), |work| {
            text(&condition(work, "Deleting")["message"]).contains("example.com/drain")
        })
        .await;
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("controller")).await.is_object());
    rig.cluster.patch(&dbs, "main", json!({"metadata": {"finalizers": null}})).await;
    rig.hub.until_gone(WORK, &rig.at("db")).await;
}

#[tokio::test]
async fn a_work_that_cannot_do_what_it_says_is_not_healthy() {
    let rig = ready().await;
    let app = [deployment(&rig, "app", json!({"replicas": 0}))];
    let path = |path| {
        config(
            &rig,
            DEPLOYMENT,
            json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "n", "path": path}]}]}),
        )
    };
    let rule = json!({"conditionRules": [{"type": "CEL", "condition": "Big", "celExpressions": ["object.spec.replicas >"]}]});
    for (spec, words) in [
        (
            path(".status.readyReplica"),
            "manifestConfigs[0].feedbackRules[0].jsonPaths[0]: a Deployment has no field \"readyReplica\"",
        ),
        (path(".status["), "manifestConfigs[0].feedbackRules[0].jsonPaths[0]: "),
        (config(&rig, DEPLOYMENT, rule), "manifestConfigs[0].conditionRules[0].celExpressions[0]: "),
        (config(&rig, JOB, json!({})), "manifestConfigs[0] matches no manifest"),
    ] {
        rig.deliver("w", &app, spec).await;
        until_health(&rig, "w", "False/ManifestInvalid", words).await;
    }
    // A field that is merely not set yet is no mistake.
    rig.deliver("w", &app, path(".status.readyReplicas")).await;
    until_health(&rig, "w", "True/Ready", "").await;

    rig.submit("w", &[deployment(&rig, "app", json!({"replica": 1}))], json!({})).await;
    until_health(&rig, "w", "False/ManifestInvalid", ".spec.replica").await;
    rig.submit("w", &[config_map("nowhere/a", json!({}))], json!({})).await;
    until_health(&rig, "w", "False/NamespaceMissing", "nowhere").await;
}

#[tokio::test]
async fn feedback_and_rules_follow_the_object() {
    let rig = ready().await;
    let paths = json!([{"name": "seen", "path": ".data.seen"}, {"name": "all", "path": ".data"}]);
    let rule = json!({"type": "CEL", "condition": "Progressing", "celExpressions": ["!has(object.data.seen)"], "messageExpression": "object.kind"});
    let spec = config(
        &rig,
        CONFIG_MAP,
        json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": paths}], "conditionRules": [rule]}),
    );
    let work = rig.deliver("w", &[map(&rig, "a", "1")], spec).await;
    assert_eq!(
        [state(&work, "Progressing"), state(manifest_status(&work, 0), "Progressing")],
        ["True/ConditionRulesAggregated", "True/ConditionRuleEvaluated"]
    );

    rig.cluster.patch(CONFIG_MAP, &rig.at("a"), json!({"data": {"seen": "yes"}})).await;
    let work = rig.hub.until_state(WORK, &rig.at("w"), "Progressing", "False").await;
    let values = json!([
        {"name": "seen", "fieldValue": {"type": "String", "string": "yes"}},
        {"name": "all", "fieldValue": {"type": "JsonRaw", "jsonRaw": r#"{"k":"1","seen":"yes"}"#}},
    ]);
    assert_eq!(manifest_status(&work, 0)["statusFeedback"]["values"], values);
    assert_eq!(condition(&work, "Progressing")["message"], "ConfigMap");

    let work = rig.deliver("w", &[map(&rig, "a", "1")], json!({})).await;
    assert!(condition(&work, "Progressing").is_null());
    assert_eq!(state(manifest_status(&work, 0), "StatusFeedbackSynced"), "True/NoStatusFeedbackSynced");
}

#[tokio::test]
async fn what_is_complete_is_never_applied_again() {
    let rig = ready().await;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "example.com/a"}]});
    // With no completions to make, it finishes without a pod having to run.
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": rig.name, "name": "once"}, "spec": {"completions": 0, "template": {"spec": pod}}});
    let settings = json!({"conditionRules": [{"type": "WellKnownConditions", "condition": "Complete"}], "feedbackRules": [{"type": "WellKnownStatus"}]});
    rig.deliver("w", &[job], config(&rig, JOB, settings)).await;
    let work = rig.hub.until_state(WORK, &rig.at("w"), "Complete", "True").await;
    assert_eq!(
        manifest_status(&work, 0)["statusFeedback"]["values"][0],
        json!({"name": "JobComplete", "fieldValue": {"type": "String", "string": "True"}})
    );

    rig.cluster.delete(JOB, &rig.at("once")).await;
    rig.hub.until_state(WORK, &rig.at("w"), "Available", "False").await;
    rig.kill(AGENT).await;
    rig.spawn_agent("");
    rig.lab().wait_ready(AGENT).await.unwrap();
    rig.assert_quiet().await;
    let work = rig.hub.get(WORK, &rig.at("w")).await;
    assert_eq!(
        [state(&work, "Complete"), state(&work, "Healthy")],
        ["True/ConditionRulesAggregated", "True/Ready"]
    );
    assert!(rig.cluster.get(JOB, &rig.at("once")).await.is_null());
}

#[tokio::test]
async fn a_work_waits_until_another_is_healthy() {
    let rig = ready().await;
    rig.submit_with("app", json!({"muster.dev/after": "db"}), &[map(&rig, "app", "1")], json!({})).await;
    until_health(&rig, "app", "Unknown/Settling", "work db, which this cluster does not have").await;
    rig.deliver("db", &[deployment(&rig, "db", json!({"replicas": 1}))], json!({})).await;
    until_health(&rig, "app", "Unknown/Settling", "work db to be healthy").await;
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("app")).await.is_null());
    rig.deliver("db", &[deployment(&rig, "db", json!({"replicas": 0}))], json!({})).await;
    until_health(&rig, "app", "True/Ready", "").await;
}
