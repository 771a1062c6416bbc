//! Converts a ClusterExtension between v1 and v1alpha1.
//!
//! What v1alpha1 cannot hold of the spec travels in an annotation, so an old client's update loses nothing.

use serde_json::{Value, json};

use super::GROUP;
use super::names::annotation::CONVERSION_DATA;
use super::names::condition::{INSTALLED, RESOLVED, VALID_BUNDLE};
use super::v1alpha1::resolved_bundle;
use crate::json::text;

/// `Installed` as status and reason, in v1 and in v1alpha1.
const INSTALLED_STATES: [[(&str, &str); 2]; 3] = [
    [("True", "Succeeded"), ("True", "Success")],
    [("False", "Absent"), UNTRIED],
    [("False", "Failed"), ("False", "InstallationFailed")],
];
const UNTRIED: (&str, &str) = ("Unknown", "InstallationStatusUnknown");

pub fn convert(mut object: Value, api_version: &str) -> Result<Value, String> {
    let version = |text: &str| text.strip_prefix(GROUP).map(str::to_owned).unwrap_or_default();
    let (from, to) = (version(text(&object["apiVersion"])), version(api_version));
    match (from.as_str(), to.as_str()) {
        _ if object["kind"] != "ClusterExtension" || !object["metadata"].is_object() => {
            return Err("this is no ClusterExtension".into());
        }
        ("/v1", "/v1alpha1") => to_alpha(&mut object),
        ("/v1alpha1", "/v1") => from_alpha(&mut object),
        _ if from == to => {}
        _ => return Err(format!("cannot convert {} to {api_version}", object["apiVersion"])),
    }
    object["apiVersion"] = api_version.into();
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(object)
}

fn to_alpha(object: &mut Value) {
    let spec = object["spec"].take();
    let catalog = &spec["source"]["catalog"];
    if spec.is_object() {
        let policy = if catalog["upgradeConstraintPolicy"] == "SelfCertified" { "Ignore" } else { "Enforce" };
        object["spec"] = present(json!({
            "packageName": catalog["packageName"], "installNamespace": spec["namespace"], "channel": catalog["channels"][0],
            "version": catalog["version"], "upgradeConstraintPolicy": policy,
        }));
    }
    let rest = present(json!({
        "version": 1, "channels": catalog["channels"].get(1).map(|_| &catalog["channels"]), "selector": catalog["selector"],
        "serviceAccount": spec["serviceAccount"], "install": spec["install"], "config": spec["config"],
        "progressDeadlineMinutes": spec["progressDeadlineMinutes"],
    }));
    take_data(object);
    if rest != json!({"version": 1})
        && (object["metadata"]["annotations"].is_object() || object["metadata"]["annotations"].is_null())
    {
        object["metadata"]["annotations"][CONVERSION_DATA] = rest.to_string().into();
    }
    let status = object["status"].take();
    if status.is_object() {
        let holding =
            |kind| conditions(&status).find(|found| found["type"] == kind && found["status"] == "True");
        let bundle = &status["install"]["bundle"];
        let states = INSTALLED_STATES.map(|[new, old]| {
            (new, if holding(VALID_BUNDLE).is_none() && old.0 == "False" { UNTRIED } else { old })
        });
        object["status"] = present(json!({
            "conditions": restated(&status, &states),
            "resolvedBundle": holding(RESOLVED).and_then(|found| resolved_bundle(text(&found["message"]))),
            "installedBundle": bundle.is_object().then(|| json!({"name": bundle["name"], "version": bundle["version"]})),
        }));
    }
}

fn from_alpha(object: &mut Value) {
    let (spec, rest) = (object["spec"].take(), take_data(object));
    if spec.is_object() {
        let channels = match spec["channel"].as_str().filter(|name| !name.is_empty()) {
            Some(name) if rest["channels"][0] == name => rest["channels"].clone(),
            name => json!(name.map(|name| [name])),
        };
        let policy =
            if spec["upgradeConstraintPolicy"] == "Ignore" { "SelfCertified" } else { "CatalogProvided" };
        let catalog = present(json!({
            "packageName": spec["packageName"], "version": spec["version"], "channels": channels,
            "selector": rest["selector"], "upgradeConstraintPolicy": policy,
        }));
        object["spec"] = present(json!({
            "namespace": spec["installNamespace"], "source": {"sourceType": "Catalog", "catalog": catalog},
            "serviceAccount": rest["serviceAccount"], "install": rest["install"], "config": rest["config"],
            "progressDeadlineMinutes": rest["progressDeadlineMinutes"],
        }));
    }
    let status = object["status"].take();
    if status.is_object() {
        object["status"] = present(json!({
            "conditions": restated(&status, &INSTALLED_STATES.map(|[new, old]| (old, new))),
            "install": status.get("installedBundle").map(|bundle| json!({"bundle": bundle})),
        }));
    }
}

/// Anyone can write the annotation and no schema checks it, so it counts only if it fits the type.
fn take_data(object: &mut Value) -> Value {
    let Some(annotations) = object["metadata"].get_mut("annotations").and_then(Value::as_object_mut) else {
        return Value::Null;
    };
    let data =
        annotations.remove(CONVERSION_DATA).and_then(|data| serde_json::from_str::<Value>(text(&data)).ok());
    if annotations.is_empty() {
        object["metadata"].as_object_mut().map(|metadata| metadata.remove("annotations"));
    }
    let fits = |data: &Value| {
        let mut spec = data.clone();
        spec["source"] =
            json!({"catalog": present(json!({"channels": data["channels"], "selector": data["selector"]}))});
        serde_json::from_value::<super::extension::ClusterExtensionSpec>(spec).is_ok()
    };
    data.filter(|data| data["version"] == 1 && fits(data)).unwrap_or_default()
}

type State<'a> = (&'a str, &'a str);

fn restated(status: &Value, states: &[(State, State)]) -> Option<Vec<Value>> {
    let restate = |condition: &Value| {
        let mut restated = condition.clone();
        let own = (text(&condition["status"]), text(&condition["reason"]));
        if let Some((_, (status, reason))) =
            states.iter().find(|(from, _)| condition["type"] == INSTALLED && *from == own)
        {
            (restated["status"], restated["reason"]) = ((*status).into(), (*reason).into());
        }
        restated
    };
    status["conditions"].is_array().then(|| conditions(status).map(restate).collect())
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

fn present(mut mapping: Value) -> Value {
    if let Some(fields) = mapping.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    mapping
}

#[test]
fn an_old_clients_update_keeps_what_it_cannot_see() {
    use super::v1alpha1::{Bundle, resolved_message};

    let (v1, alpha) = (format!("{GROUP}/v1"), format!("{GROUP}/v1alpha1"));
    let bundle = Bundle { name: "shop.v1".into(), version: "1.0.0".into() };
    let catalog = json!({"packageName": "shop", "channels": ["a", "b"], "selector": {"matchLabels": {"a": "b"}},
                         "upgradeConstraintPolicy": "SelfCertified"});
    let mut stored = json!({"apiVersion": v1, "kind": "ClusterExtension", "metadata": {"name": "shop"},
        "spec": {"namespace": "ops", "serviceAccount": {"name": "robot"}, "source": {"sourceType": "Catalog", "catalog": catalog}},
        "status": {"install": {"bundle": bundle}, "conditions": [
            {"type": INSTALLED, "status": "True", "reason": "Succeeded"},
            {"type": RESOLVED, "status": "True", "message": resolved_message("example.com/shop:1", &bundle)}]}});

    let mut old = convert(stored.clone(), &alpha).unwrap();
    assert_eq!(
        old["spec"],
        json!({"packageName": "shop", "installNamespace": "ops", "channel": "a", "upgradeConstraintPolicy": "Ignore"})
    );
    assert_eq!(
        (&old["status"]["resolvedBundle"], &old["status"]["installedBundle"]),
        (&json!(bundle), &json!(bundle))
    );
    assert_eq!(old["status"]["conditions"][0]["reason"], "Success");
    assert_eq!(convert(old.clone(), &v1).unwrap(), stored);

    old["spec"]["channel"] = json!("c");
    stored["spec"]["source"]["catalog"]["channels"] = json!(["c"]);
    assert_eq!(convert(old.clone(), &v1).unwrap(), stored);

    old["metadata"]["annotations"][CONVERSION_DATA] = json!(r#"{"version": 1, "serviceAccount": 7}"#);
    assert!(convert(old, &v1).unwrap()["spec"]["serviceAccount"].is_null());
    assert!(convert(json!([]), &v1).is_err());
}
