//! What a work's executor must be allowed to do before the agent does it in its place.

use muster_api::work::ManifestWork;
use muster_api::{Key, Resource};
use serde_json::{Value, json};

use crate::apply::{Mode, Policy};

/// The ServiceAccount that a work is limited to. `Err` if it names an executor but no account.
pub fn account(work: &ManifestWork) -> Result<Option<Key>, &'static str> {
    let Some(executor) = &work.spec.executor else { return Ok(None) };
    let named = executor.subject.as_ref().and_then(|subject| subject.service_account.as_ref());
    named
        .map(|account| Some(Key::new(&account.namespace, &account.name)))
        .ok_or("spec.executor names no ServiceAccount")
}

pub fn verbs(policy: &Policy) -> &'static [&'static str] {
    match (&policy.mode, policy.owned) {
        (Mode::Observe, _) => &["get"],
        (_, true) => &["create", "update", "patch", "get", "delete"],
        (_, false) => &["create", "update", "patch", "get"],
    }
}

/// A SubjectAccessReview.
pub fn review(account: &Key, verb: &str, resource: &Resource, key: &Key) -> Value {
    let groups = [
        "system:serviceaccounts".into(),
        format!("system:serviceaccounts:{}", account.namespace),
        "system:authenticated".into(),
    ];
    let attributes = json!({
        "verb": verb, "group": resource.group, "version": resource.version, "resource": resource.plural,
        "namespace": key.namespace, "name": key.name,
    });
    json!({"spec": {"user": account.user(), "groups": groups, "resourceAttributes": attributes}})
}
