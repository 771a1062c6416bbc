//! The rights that managing add-ons takes.

use muster_api::Key;
use muster_api::addon::GROUP;
use muster_api::addon::names::MANAGER_ACCOUNT;
use muster_api::builtin::RBAC;
use muster_api::names::place::HUB_NAMESPACE;
use muster_fleet::registration::grants::{rule, rule_for};
use muster_runtime::account::{grant, subject};
use serde_json::{Value, json};

use crate::install::hub_account;

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];
const CERTIFICATES: &str = "certificates.k8s.io";

/// Whom the hub acts as when it binds an add-on's roles or reads its authority. So a template can hand out no
/// right of the hub's own, and what an add-on needs beyond these can be granted to this account alone.
pub fn manager() -> String {
    Key::new(HUB_NAMESPACE, MANAGER_ACCOUNT).user()
}

pub fn rights() -> Vec<Value> {
    let hub = [subject(&hub_account())];
    let own = [
        rule(GROUP, &["clustermanagementaddons", "addontemplates", "addondeploymentconfigs"], READ),
        rule(GROUP, &["clustermanagementaddons/status"], &["patch"]),
        rule(GROUP, &["clustermanagementaddons/finalizers"], &["update"]),
        rule(GROUP, &["managedclusteraddons"], &["create"]),
        rule(RBAC, &["roles"], &["list", "watch", "delete"]),
        rule(CERTIFICATES, &["certificatesigningrequests/status"], &["patch"]),
        rule(CERTIFICATES, &["signers"], &["approve", "sign"]),
    ];
    let become_manager = [rule_for(MANAGER_ACCOUNT, "", &["serviceaccounts"], &["impersonate"])];
    // RBAC lets it bind only roles whose rights it has. These are what add-ons count on.
    let grantable = [
        rule("", &["configmaps", "events"], WRITE),
        rule("events.k8s.io", &["events"], WRITE),
        rule("coordination.k8s.io", &["leases"], &WRITE[..6]),
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["get", "create"]),
        rule(muster_api::cluster::GROUP, &["managedclusters", "placements", "placementdecisions"], READ),
        rule(
            muster_api::cluster::GROUP,
            &["addonplacementscores", "addonplacementscores/status"],
            &WRITE[..7],
        ),
        rule(GROUP, &["clustermanagementaddons", "addontemplates", "addondeploymentconfigs"], READ),
        rule(
            GROUP,
            &["managedclusteraddons", "managedclusteraddons/status", "managedclusteraddons/finalizers"],
            &WRITE[..7],
        ),
        rule(muster_api::work::GROUP, &["manifestworks"], &WRITE[..7]),
        rule(RBAC, &["roles", "rolebindings"], &["get", "create", "patch"]),
        rule("", &["serviceaccounts"], &["get", "create", "patch"]),
        rule("", &["serviceaccounts/token"], &["create"]),
    ];
    let manager = [subject(&Key::new(HUB_NAMESPACE, MANAGER_ACCOUNT))];
    [
        grant(&Key::global("muster:hub:addons"), json!({"rules": own}), &hub),
        grant(&Key::new(HUB_NAMESPACE, "muster:hub:addons"), json!({"rules": become_manager}), &hub),
        grant(&Key::global("muster:addon-manager"), json!({"rules": grantable}), &manager),
    ]
    .concat()
}
