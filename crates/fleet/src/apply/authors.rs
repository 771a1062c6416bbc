//! Who set which field, read from an object's `managedFields`.

use muster_api::words::some_of;
use serde_json::Value;

const NAMED_FIELDS: usize = 5;
/// How the name of a field manager begins if only one owner applies under it.
pub const EXCLUSIVE_PREFIX: &str = "muster:";

/// Says who changed which of the manifest's fields. `drifted` is the whole object as it was found,
/// and `restored` as it is with the manifest applied. Values are not shown: they may be secret.
/// `None` if the two agree.
pub fn describe_drift(
    desired: &Value,
    drifted: &Value,
    restored: &Value,
    own_manager: &str,
) -> Option<String> {
    let paths = super::drift::changed(desired, drifted, restored);
    let others = || {
        drifted["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|e| e["manager"] != own_manager && e["subresource"] != "status")
    };
    let owns = |entry: &&Value| {
        // A list's items are filed under their keys, so the way is followed as far as the list.
        let reach = |path: &Vec<String>| {
            path.iter()
                .take_while(|step| !step.starts_with('['))
                .try_fold(&entry["fieldsV1"], |set, name| set.get(format!("f:{name}")))
        };
        paths.iter().any(|path| reach(path).is_some())
    };
    // Nobody is on record for a field that was removed.
    let author = others()
        .filter(owns)
        .max_by_key(|entry| entry["time"].as_str())
        .and_then(|entry| entry["manager"].as_str());
    let shown =
        some_of(paths.iter().map(|path| format!(".{}", path.join(".")).replace(".[", "[")), NAMED_FIELDS);
    (!paths.is_empty()).then(|| format!("{} changed {shown}", author.unwrap_or("someone")))
}

/// An earlier agent, or another strategy, wrote the object whole. Unless those fields pass to `manager`,
/// one that is dropped from the manifest would stay for ever. That writer is known by having set our owner
/// reference along with other fields. Returns the new `managedFields`.
pub fn inherit(object: &Value, owner_uid: &str, manager: &str) -> Option<Value> {
    let mut entries = object["metadata"]["managedFields"].as_array()?.clone();
    if entries.iter().any(|entry| entry["manager"] == manager && entry["operation"] == "Apply") {
        return None;
    }
    let reference = format!(r#"k:{{"uid":"{owner_uid}"}}"#);
    let wrote_it = |entry: &&mut Value| {
        entry["operation"] == "Update"
            && entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].get(&reference).is_some()
    };
    let entry = entries.iter_mut().find(wrote_it)?;
    (entry["manager"], entry["operation"]) = (manager.into(), "Apply".into());
    Some(entries.into())
}

/// The `managedFields` of an object that one owner leaves to another. While the leaver is on record for a
/// field, the other cannot remove it. The leaver is known by having applied its owner reference under
/// a name of its own.
pub fn bequeath(object: &Value, owner_uid: &str) -> Option<Value> {
    let entries = object["metadata"]["managedFields"].as_array()?;
    let reference = format!(r#"k:{{"uid":"{owner_uid}"}}"#);
    let left = |entry: &&Value| {
        entry["operation"] == "Apply"
            && entry["manager"].as_str().is_some_and(|manager| manager.starts_with(EXCLUSIVE_PREFIX))
            && entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].get(&reference).is_some()
    };
    let (leaving, kept): (Vec<_>, Vec<_>) = entries.iter().partition(left);
    (!leaving.is_empty() && !kept.is_empty()).then(|| kept.into_iter().cloned().collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn drift_names_the_fields_and_whoever_owns_them_now() {
        let desired = json!({"data": {"a": "1", "b": "1"}, "spec": {"containers": [{"image": "x"}]}});
        let entry = |manager, time, fields| json!({"manager": manager, "time": time, "fieldsV1": fields});
        let managers = [
            entry("kubectl-edit", "1", json!({"f:spec": {"f:containers": {}}})),
            entry("other", "2", json!({"f:data": {"f:c": {}}})),
        ];
        let mut drifted = json!({"metadata": {"managedFields": managers}, "data": {"b": "1", "c": "1"}, "spec": {"containers": [{"image": "y"}]}});
        assert_eq!(
            describe_drift(&desired, &drifted, &desired, "us").unwrap(),
            "kubectl-edit changed .data.a, .spec.containers[0].image"
        );
        drifted["spec"] = desired["spec"].clone();
        assert_eq!(describe_drift(&desired, &drifted, &desired, "us").unwrap(), "someone changed .data.a");
        assert_eq!(describe_drift(&desired, &desired, &desired, "us"), None);
    }

    #[test]
    fn only_the_writer_of_our_owner_reference_is_inherited_from_and_only_once() {
        let fields = json!({"f:metadata": {"f:ownerReferences": {r#"k:{"uid":"ours"}"#: {}}}});
        let entries = json!([{"manager": "hpa", "operation": "Update"}, {"manager": "work", "operation": "Update", "fieldsV1": fields}]);
        let with = |entries: &Value| json!({"metadata": {"managedFields": entries}});
        let inherited = inherit(&with(&entries), "ours", "us").unwrap();
        assert_eq!(
            [&inherited[0]["manager"], &inherited[1]["manager"], &inherited[1]["operation"]],
            ["hpa", "us", "Apply"]
        );
        assert_eq!(
            (inherit(&with(&inherited), "ours", "us"), inherit(&with(&entries), "other", "us")),
            (None, None)
        );
    }
}
