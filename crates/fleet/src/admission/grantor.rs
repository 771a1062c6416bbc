//! The identity with which the hub writes each cluster's own ClusterRole and its binding.
//!
//! To check that a writer holds the rights that it grants, an API server reads every ClusterRoleBinding from its
//! store, and a fleet has one for each cluster: joining would cost more with each member. This identity is exempt
//! from that check, and a policy holds it to the same rights at a fixed cost.

use muster_api::Key;
use muster_api::builtin::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING};
use muster_api::names::place::HUB_NAMESPACE;
use serde_json::{Value, json};

use super::policy::{field, policy};
use crate::registration::grants::{PREFIX, cluster_rules, rule};

/// A ServiceAccount by name only. It does not exist, and so has no token.
pub const ACCOUNT: &str = "muster-grantor";

pub fn user() -> String {
    Key::new(HUB_NAMESPACE, ACCOUNT).user()
}

pub fn rules() -> [Value; 2] {
    [
        rule(&CLUSTER_ROLE.group, &[&CLUSTER_ROLE.plural], &["create", "patch", "escalate", "bind"]),
        rule(&CLUSTER_ROLE.group, &[&CLUSTER_ROLE_BINDING.plural], &["create", "patch"]),
    ]
}

pub(super) fn policies() -> Vec<Value> {
    let is_within = |allowed: &Value| {
        let Value::Object(parts) = allowed else { return String::new() };
        let within = |part: &str| format!("has(r.{part}) && r.{part}.all(it, it in {})", parts[part]);
        format!("({})", ["apiGroups", "resources", "verbs"].map(within).join(" && "))
    };
    let allowed: Vec<_> = cluster_rules("", true).iter().map(is_within).collect();
    let role = format!(
        "!has(object.aggregationRule) && ({}).all(r, {})",
        field("object", "rules", "[]"),
        allowed.join(" || ")
    );
    let guard = |resource, rule: &str| {
        let expression = format!("object.metadata.name.startsWith('{PREFIX}') && {rule}");
        let message = "the hub may give a cluster only a cluster's rights";
        let [mut policy, binding] = policy(
            resource,
            Vec::new(),
            vec![json!({"expression": expression, "message": message, "reason": "Forbidden"})],
        );
        let by_grantor = format!("request.userInfo.username == '{}'", user());
        policy["spec"]["matchConditions"] = json!([{"name": "grantor", "expression": by_grantor}]);
        policy["spec"].as_object_mut().and_then(|spec| spec.remove("variables"));
        [policy, binding]
    };
    [guard(CLUSTER_ROLE, &role), guard(CLUSTER_ROLE_BINDING, "object.roleRef.name == object.metadata.name")]
        .concat()
}
