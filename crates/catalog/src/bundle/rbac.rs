//! The accounts, roles and bindings for a bundle's permissions.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::csv::{Permission, Rule, Word};
use super::{Setting, names, object};

const GROUP: &str = "rbac.authorization.k8s.io";
const VERSION: &str = "rbac.authorization.k8s.io/v1";

pub fn objects(setting: &Setting) -> Vec<Value> {
    let strategy = &setting.csv.spec.install.spec;
    let accounts: BTreeSet<_> =
        strategy.permissions.iter().chain(&strategy.cluster_permissions).map(account).collect();
    let accounts = accounts.into_iter().filter(|name| *name != "default");
    let mut objects: Vec<_> = accounts
        .map(|name| object("v1", "ServiceAccount", Some(setting.namespace), name, json!({})))
        .collect();
    objects
        .extend(strategy.cluster_permissions.iter().flat_map(|permission| grant(permission, None, setting)));
    for permission in &strategy.permissions {
        let mut permission = permission.clone();
        if setting.watched.is_empty() {
            let words = |words: &[&str]| words.iter().map(|word| Word((*word).into())).collect();
            permission.rules.get_or_insert_default().push(Rule {
                verbs: Some(words(&["get", "list", "watch"])),
                api_groups: words(&[""]),
                resources: words(&["namespaces"]),
                ..Rule::default()
            });
            objects.extend(grant(&permission, None, setting));
        }
        objects.extend(setting.watched.iter().flat_map(|name| grant(&permission, Some(name), setting)));
    }
    objects
}

fn account(permission: &Permission) -> &str {
    if permission.service_account_name.is_empty() { "default" } else { &permission.service_account_name }
}

fn grant(permission: &Permission, namespace: Option<&str>, setting: &Setting) -> [Value; 2] {
    let account = account(permission);
    let name = names::join(&format!("{}-{account}", setting.csv.metadata.name), &names::hash(permission));
    let role = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let binding = json!({
        "subjects": [{"kind": "ServiceAccount", "namespace": setting.namespace, "name": account}],
        "roleRef": {"apiGroup": GROUP, "kind": role, "name": name},
    });
    [
        object(VERSION, role, namespace, &name, json!({"rules": permission.rules})),
        object(VERSION, &format!("{role}Binding"), namespace, &name, binding),
    ]
}
