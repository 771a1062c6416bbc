use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const ALPHA: &str = "addon.open-cluster-management.io/v1alpha1";
const BETA: &str = "addon.open-cluster-management.io/v1beta1";
const OFFER: &str = "ClusterManagementAddOn";
const INSTALLATION: &str = "ManagedClusterAddOn";
const KUBE: &str = "kubernetes.io/kube-apiserver-client";

fn object(api_version: &str, kind: &str, mut body: Value) -> Value {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = "search".into();
    body
}

fn to(api_version: &str, object: &Value) -> Value {
    convert(object.clone(), api_version).unwrap()
}

#[test]
fn ordinary_objects_convert_both_ways_without_our_annotation() {
    let desired = json!({"name": "big", "namespace": "ops", "specHash": "ab"});
    let references = json!([{"group": "", "resource": "configmaps", "desiredConfig": desired}]);
    for (kind, alpha, beta) in [
        (
            OFFER,
            json!({"spec": {"later": 1, "supportedConfigs": [
                {"resource": "configmaps", "defaultConfig": {"name": "big", "namespace": "ops"}, "later": 2},
                {"resource": "secrets"},
            ]}, "status": {"defaultconfigReferences": references}}),
            json!({"spec": {"later": 1, "defaultConfigs": [
                {"resource": "configmaps", "name": "big", "namespace": "ops", "later": 2},
                {"resource": "secrets", "name": "__reserved_no_default__"},
            ]}, "status": {"defaultConfigReferences": references}}),
        ),
        (
            INSTALLATION,
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"installNamespace": "tools"}}),
            json!({"spec": {}, "metadata": {"labels": {"a": "b"}, "annotations": {
                "addon.open-cluster-management.io/v1alpha1-install-namespace": "tools",
            }}}),
        ),
        (
            INSTALLATION,
            json!({"status": {"configReferences": [{"name": "big", "namespace": "ops", "desiredConfig": desired}]}}),
            json!({"status": {"configReferences": [{"desiredConfig": desired}]}}),
        ),
        (
            INSTALLATION,
            json!({"status": {"kubeClientDriver": "token", "registrations": [
                {"signerName": KUBE, "subject": {"user": "u", "groups": ["g"]}},
                {"signerName": "example.com/ca", "subject": {"organizationUnit": ["o"]}},
            ]}}),
            json!({"status": {"registrations": [
                {"type": "kubeClient", "kubeClient": {"driver": "token", "subject": {"user": "u", "groups": ["g"]}}},
                {"type": "customSigner", "customSigner":
                    {"signerName": "example.com/ca", "subject": {"organizationUnits": ["o"]}}},
            ]}}),
        ),
    ] {
        let (alpha, beta) = (object(ALPHA, kind, alpha), object(BETA, kind, beta));
        assert_eq!(to(BETA, &alpha), beta);
        assert_eq!(to(ALPHA, &beta), alpha);
        assert_eq!(to(ALPHA, &alpha), alpha);
    }
}

#[test]
fn what_is_carried_has_a_stable_format() {
    let alpha = object(ALPHA, OFFER, json!({"spec": {"addOnConfiguration": {"crName": "a"}}}));
    let beta = to(BETA, &alpha);
    assert_eq!(beta["spec"], json!({}));
    assert_eq!(
        beta["metadata"]["annotations"]["muster.dev/conversion-data"],
        r#"{"format":1,"sections":{"addOnConfiguration":{"addOnConfiguration":{"crName":"a"}}},"version":"v1alpha1"}"#
    );
    assert_eq!(to(ALPHA, &beta), alpha);
}

#[test]
fn an_edit_wins_over_what_was_carried_for_its_section_only() {
    let status = json!({
        "addOnConfiguration": {"crName": "a"},
        "registrations": [{"signerName": KUBE, "subject": {"user": "old", "organizationUnit": ["o"]}}],
    });
    let mut beta = to(BETA, &object(ALPHA, INSTALLATION, json!({"status": status})));
    beta["status"]["registrations"][0]["kubeClient"]["subject"]["user"] = "new".into();
    let status = json!({
        "addOnConfiguration": {"crName": "a"},
        "registrations": [{"signerName": KUBE, "subject": {"user": "new"}}],
    });
    assert_eq!(to(ALPHA, &beta), object(ALPHA, INSTALLATION, json!({"status": status})));
}

#[test]
fn an_annotation_that_cannot_be_trusted_restores_nothing() {
    let carried = |format: u32, version: &str, value: Value| {
        let sections = json!({"addOnConfiguration": {"addOnConfiguration": value}});
        json!({"format": format, "version": version, "sections": sections}).to_string()
    };
    for (text, kept) in [
        ("not JSON".to_owned(), true),
        (carried(2, "v1alpha1", json!({})), true),
        (carried(1, "v1beta1", json!({})), false),
        (carried(1, "v1alpha1", json!({"crName": 5})), false),
    ] {
        let body = json!({"metadata": {"annotations": {CARRIED_ANNOTATION: text}}, "spec": {}});
        let alpha = to(ALPHA, &object(BETA, OFFER, body));
        assert_eq!(alpha["spec"], json!({}), "{text}");
        assert_eq!(alpha["metadata"]["annotations"][CARRIED_ANNOTATION] == text, kept, "{text}");
    }
}

#[test]
fn nothing_is_carried_that_would_make_the_object_unreadable() {
    let annotations = json!({"a": "x".repeat(ANNOTATION_BYTES - 10)});
    let body = json!({"metadata": {"annotations": annotations}, "spec": {"addOnConfiguration": {}}});
    assert!(to(BETA, &object(ALPHA, OFFER, body))["metadata"]["annotations"] == annotations);
}

#[test]
fn the_placeholder_never_reaches_a_status() {
    let (none, real) = (json!({"name": NO_DEFAULT_CONFIG}), json!({"name": "big"}));
    let references = json!([{"desiredConfig": none}, {"desiredConfig": real, "lastAppliedConfig": none}]);
    let beta = object(BETA, INSTALLATION, json!({"status": {"configReferences": references}}));
    let status = json!({"configReferences": [{"name": "big", "desiredConfig": real}]});
    assert_eq!(to(ALPHA, &beta), object(ALPHA, INSTALLATION, json!({"status": status})));
}

#[test]
fn other_kinds_and_versions_are_refused() {
    let offer = object(ALPHA, OFFER, json!({}));
    assert_eq!(convert(offer, "other.io/v1beta1"), Err(Error::UnknownVersion("other.io/v1beta1".into())));
    assert_eq!(convert(json!(5), BETA), Err(Error::UnknownVersion(String::new())));
    let template = object(ALPHA, "AddOnTemplate", json!({}));
    assert_eq!(convert(template, BETA), Err(Error::UnknownKind("AddOnTemplate".into())));
}

/// Any value that fits a CRD schema, drawn from few strings so that fields often coincide.
fn fitting(schema: &Value, name: &str) -> BoxedStrategy<Value> {
    if let Some(values) = schema["enum"].as_array() {
        return select(values.clone()).boxed();
    }
    let strings = |strings: &[&str]| select(strings.iter().map(|s| json!(s)).collect::<Vec<_>>()).boxed();
    match schema["type"].as_str() {
        Some("object") => {
            let fields: Vec<_> = schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, property)| {
                    let required =
                        schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
                    let field = (Just(name.clone()), fitting(property, name));
                    if required {
                        field.prop_map(Some).boxed()
                    } else {
                        prop::option::weighted(0.7, field).boxed()
                    }
                })
                .collect();
            fields.prop_map(|fields| fields.into_iter().flatten().collect()).boxed()
        }
        Some("array") => {
            prop::collection::vec(fitting(&schema["items"], name), 0..3).prop_map(Value::from).boxed()
        }
        Some("string") if schema["format"] == "date-time" => strings(&["2026-01-01T00:00:00Z"]),
        Some("string") if name == "signerName" => strings(&[KUBE, "example.com/ca"]),
        Some("string") if name == "name" => strings(&["a", "b", "a", "b", NO_DEFAULT_CONFIG]),
        Some("string") => strings(&["a", "b"]),
        _ => Just(json!(1)).boxed(),
    }
}

/// Any valid add-on object of either kind and version, and the other version.
fn add_on() -> impl Strategy<Value = (Value, &'static str)> {
    let mut choices = Vec::new();
    for crd in crate::crd::hub() {
        let Some(kind) = [OFFER, INSTALLATION].into_iter().find(|kind| crd["spec"]["names"]["kind"] == *kind)
        else {
            continue;
        };
        for (index, version, other) in [(0, ALPHA, BETA), (1, BETA, ALPHA)] {
            let body = fitting(&crd["spec"]["versions"][index]["schema"]["openAPIV3Schema"], "");
            choices.push((body, prop::option::of(select(&["a", "c", ""][..]))).prop_map(
                move |(body, namespace)| {
                    let mut object = object(version, kind, body);
                    if let Some(namespace) = namespace {
                        object["metadata"]["annotations"][INSTALL_NAMESPACE_ANNOTATION] = namespace.into();
                    }
                    (object, other)
                },
            ));
        }
    }
    prop::strategy::Union::new(choices)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn round_trips_lose_nothing_but_placeholders_in_the_status((mut original, other) in add_on()) {
        let converted = to(other, &original);
        prop_assert!(!converted["status"].to_string().contains(NO_DEFAULT_CONFIG));

        original.get_mut("status").map(drop_placeholders);
        let back = to(original["apiVersion"].as_str().unwrap(), &converted);
        prop_assert_eq!(&back, &original);
    }
}
