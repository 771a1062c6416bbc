//! Small manifests that every role's installation is made of: namespaces, accounts and their rights.

use muster_api::Key;
use muster_api::builtin::RBAC;
use muster_api::names::label;
use serde_json::{Value, json};

/// A manifest of muster's own installation. `content` holds its fields other than type and identity.
pub fn manifest(api_version: &str, kind: &str, key: &Key, mut content: Value) -> Value {
    content["apiVersion"] = api_version.into();
    content["kind"] = kind.into();
    content["metadata"]["name"] = key.name.as_str().into();
    content["metadata"]["labels"][label::MANAGED_BY] = "muster".into();
    if !key.namespace.is_empty() {
        content["metadata"]["namespace"] = key.namespace.as_str().into();
    }
    content
}

pub fn namespace(name: &str) -> Value {
    manifest("v1", "Namespace", &Key::global(name), json!({}))
}

pub fn service_account(account: &Key) -> Value {
    manifest("v1", "ServiceAccount", account, json!({}))
}

pub fn subject(account: &Key) -> Value {
    json!({"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name})
}

pub fn group(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "Group", "name": name})
}

/// A Role, or for a key without a namespace a ClusterRole.
pub fn role(key: &Key, content: Value) -> Value {
    manifest(&format!("{RBAC}/v1"), role_kind(key), key, content)
}

/// The content of a ClusterRole that gathers the rules of all those with this label set to `true`.
pub fn gathering(label: &str) -> Value {
    json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]}})
}

/// A binding called `name`, with the same scope as its role.
pub fn binding(name: &str, role: &Key, subjects: &[Value]) -> Value {
    let content = json!({"roleRef": {"apiGroup": RBAC, "kind": role_kind(role), "name": role.name}, "subjects": subjects});
    manifest(
        &format!("{RBAC}/v1"),
        &format!("{}Binding", role_kind(role)),
        &Key::new(&role.namespace, name),
        content,
    )
}

/// A role and the binding of the same name.
pub fn grant(key: &Key, content: Value, subjects: &[Value]) -> [Value; 2] {
    [role(key, content), binding(&key.name, key, subjects)]
}

fn role_kind(key: &Key) -> &'static str {
    if key.namespace.is_empty() { "ClusterRole" } else { "Role" }
}
