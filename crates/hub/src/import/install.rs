//! The rights and settings that importing takes.

use muster_api::Key;
use muster_api::names::place;
use muster_fleet::deploy::{PULL_SECRET, Side, deployer};
use muster_fleet::import::bundle::HUB_ROLE;
use muster_fleet::import::{CREDENTIALS, Settings};
use muster_fleet::manifests::{grant, namespace, role, subject};
use muster_fleet::registration::grants::{rule, rule_for};
use serde_json::{Value, json};

use crate::install::hub_account;

const READ: &[&str] = &["get", "list", "watch"];

/// What every hub has, so that it can at least say that it has not been set up to import.
pub(crate) fn rights() -> Vec<Value> {
    let hub = [subject(&hub_account())];
    let everywhere = [rule_for(CREDENTIALS, "", &["secrets"], &["get", "list", "watch", "delete"])];
    let own = [
        rule_for(&Settings::key().name, "", &["configmaps"], READ),
        rule_for(PULL_SECRET, "", &["secrets"], READ),
    ];
    let name = "muster:hub:import-requests";
    [
        grant(&Key::global(name), json!({"rules": everywhere}), &hub),
        grant(&Key::new(place::HUB_NAMESPACE, name), json!({"rules": own}), &hub),
    ]
    .concat()
}

/// What turns importing on.
pub fn objects(settings: &Settings) -> Vec<Value> {
    let within = [
        rule("", &["secrets"], &["get", "create", "patch", "delete"]),
        rule("", &["serviceaccounts/token"], &["create"]),
    ];
    let bind = [rule_for(HUB_ROLE, "rbac.authorization.k8s.io", &["clusterroles"], &["bind"])];
    let mut objects =
        vec![namespace(place::HUB_NAMESPACE), role(&Key::global(HUB_ROLE), json!({"rules": within}))];
    objects.extend(grant(
        &Key::global("muster:hub:importer"),
        json!({"rules": bind}),
        &[subject(&hub_account())],
    ));
    objects.push(settings.object());
    objects
}

/// What lets the hub install an agent on its own cluster, and makes it an administrator there.
pub fn self_import() -> [Value; 2] {
    let mut rules = deployer::rules(Side::Agent);
    rules.push(rule(muster_api::deploy::GROUP, &["klusterlets"], &["create"]));
    grant(&Key::global("muster:hub:self-import"), json!({"rules": rules}), &[subject(&hub_account())])
}
