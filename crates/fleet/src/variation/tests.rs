use serde_json::json;

use super::*;

fn manifests() -> Vec<Value> {
    vec![
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
               "spec": {"replicas": 1, "args": ["a", "b"]}}),
        json!({"apiVersion": "v1", "kind": "Secret",
               "metadata": {"name": "web", "annotations": {SECRET_FROM: "mine"}}}),
    ]
}

fn vary(entries: Value) -> Result<Vec<Value>, String> {
    let cluster = serde_json::from_value(json!({
        "metadata": {"name": "edge-7", "labels": {"env": "prod", "size": "3"}},
        "status": {"clusterClaims": [{"name": "motto", "value": r#"", "x": {"$cluster": "name"}"#}]},
    }));
    let mut varied = manifests();
    let text = json!({"version": 1, "variations": entries}).to_string();
    let result = Variations::parse(&text).and_then(|parsed| parsed.apply(&cluster.unwrap(), &mut varied));
    assert!(result.is_ok() || varied == manifests());
    result.map(|()| varied).map_err(|error| error.to_string())
}

fn merge(spec: Value) -> Value {
    json!({"target": {"group": "apps"}, "merge": {"spec": spec}})
}

fn patch(operations: Value) -> Value {
    json!({"target": {"kind": "Deployment", "name": "web"}, "patch": operations})
}

#[test]
fn facts_about_a_cluster_enter_as_data() {
    let varied = vary(json!([merge(json!({
        "args": null,
        "replicas": {"$label": "size", "as": "integer"},
        "host": {"$concat": [{"$cluster": "name"}, ".", {"$label": "zone", "default": "any"}, ":", 80]},
        "motto": {"$claim": "motto"},
        "schema": {"$literal": {"$ref": "x"}},
    }))]));
    let expected = json!({"replicas": 3, "host": "edge-7.any:80", "schema": {"$ref": "x"},
                          "motto": r#"", "x": {"$cluster": "name"}"#});
    let varied = varied.unwrap();
    assert_eq!((&varied[0]["spec"], &varied[1]), (&expected, &manifests()[1]));
}

#[test]
fn operations_run_in_order_and_only_for_the_selected_clusters() {
    let mut other = merge(json!({"replicas": {"$label": "absent"}}));
    other["clusters"] = json!({"matchLabels": {"env": "dev"}});
    let varied = vary(json!([
        other,
        patch(json!([
            {"op": "test", "path": "/spec/replicas", "value": 1},
            {"op": "add", "path": "/spec/args/-", "value": {"$cluster": "name"}},
            {"op": "replace", "path": "/spec/args/1", "value": "c"},
            {"op": "copy", "from": "/spec/args/0", "path": "/spec/a~1b"},
            {"op": "move", "from": "/spec/replicas", "path": "/spec/count"},
            {"op": "remove", "path": "/spec/args/0"},
        ]))
    ]));
    assert_eq!(varied.unwrap()[0]["spec"], json!({"args": ["c", "edge-7"], "a/b": "a", "count": 1}));
}

#[test]
fn mistakes_name_their_entry() {
    let source = json!({"metadata": {"annotations": {SECRET_FROM: "theirs"}}});
    let doubling = (0..40).map(|i| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{i}")}));
    for (entry, expected) in [
        (merge(json!({"$label": "zone"})), "has no label \"zone\""),
        (merge(json!({"$label": "env", "as": "integer"})), "not an integer"),
        (merge(json!({"$lable": "env"})), "$lable is not"),
        (merge(json!({"$label": "env", "defualt": 1})), "no setting \"defualt\""),
        (json!({"target": {"name": "api"}, "merge": {}}), "no manifest matches the target (name \"api\")"),
        (json!({"target": {}, "clusters": {"env": "dev"}, "merge": {}}), "clusters: unknown field `env`"),
        (json!({"target": {}}), "either merge or patch"),
        (json!({"target": {"kind": "Secret"}, "merge": source}), "may not change"),
        (json!({"target": {"kind": "Deployment"}, "merge": source}), "may not change"),
        (
            patch(json!([{"op": "replace", "path": "/spec/none", "value": 1}])),
            "patch[0]: the manifest has no",
        ),
        (patch(json!([{"op": "add", "path": "/spec/args/3", "value": 1}])), "a list of 2"),
        (patch(doubling.collect()), "too large"),
    ] {
        let message = vary(json!([merge(json!({"replicas": 2})), entry])).unwrap_err();
        assert!(message.starts_with("variations[1]: ") && message.contains(expected), "{message}");
    }
    assert!(Variations::parse(r#"{"version": 2}"#).unwrap_err().to_string().contains("version is 2"));
}
