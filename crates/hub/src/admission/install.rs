//! Admission's part of `muster init`: the policies, the settings, and the rights that the webhooks take.

use muster_api::addon::v1alpha1::{ClusterManagementAddOn, ManagedClusterAddOn};
use muster_api::builtin::{ADMISSION_POLICY, CLUSTER_ROLE, CONFIG_MAP, CRD, SECRET};
use muster_api::data::ConfigMap;
use muster_api::names::place;
use muster_api::{Key, Kind, Resource};
use muster_fleet::admission::labels::AllowList;
use muster_fleet::admission::registration::{Enforcer, Hook};
use muster_fleet::admission::{grantor, policy};
use muster_fleet::registration::grants::{rule, rule_for};
use muster_runtime::account::{grant, manifest, subject};
use muster_runtime::apply::{self, InstallError, Installed};
use muster_runtime::{Client, Discovery};
use serde_json::{Value, json};

use super::{authority, gate};
use crate::install::hub_account;

const ENFORCER: &str = "enforced-by";
const LABELS: &str = "allowed-labels";

/// What `muster init` has decided, for the hub and for its own next run.
pub(super) struct Settings {
    pub enforcer: Enforcer,
    pub allowed: AllowList,
}

impl Settings {
    pub fn key() -> Key {
        Key::new(place::HUB_NAMESPACE, "muster-admission")
    }

    pub fn read(map: &ConfigMap) -> Self {
        let by_policies = map.data.get(ENFORCER).is_some_and(|name| name == "policies");
        Self {
            enforcer: if by_policies { Enforcer::Policies } else { Enforcer::Webhook },
            allowed: map.data.get(LABELS).map(|text| AllowList::read(text)).unwrap_or_default(),
        }
    }

    fn object(&self) -> Value {
        let enforcer = if self.enforcer == Enforcer::Policies { "policies" } else { "webhook" };
        let data = json!({ENFORCER: enforcer, LABELS: self.allowed.to_string()});
        manifest("v1", "ConfigMap", &Self::key(), json!({"data": data}))
    }
}

/// The CRDs that have two versions.
pub(super) fn converted() -> [Key; 2] {
    [ClusterManagementAddOn::RESOURCE, ManagedClusterAddOn::RESOURCE]
        .map(|kind| Key::global(kind.to_string()))
}

/// Without an allow-list, the hub keeps the one that it has.
pub(crate) async fn install(
    client: &Client,
    allowed: Option<AllowList>,
) -> Result<Vec<Installed>, InstallError> {
    let stored = client.get::<ConfigMap>(CONFIG_MAP, &Settings::key()).await?;
    let allowed = allowed.or(stored.map(|map| Settings::read(&map).allowed)).unwrap_or_default();
    let Resource { group, version, kind, .. } = ADMISSION_POLICY;
    let has_policies = Discovery::new(client).by_kind(group, version, kind).await?.is_some();
    let settings =
        Settings { enforcer: if has_policies { Enforcer::Policies } else { Enforcer::Webhook }, allowed };

    let mut objects = rights(settings.enforcer);
    if !has_policies {
        objects.push(settings.object());
        return apply::install(client, objects).await;
    }
    objects.extend(policy::objects(&settings.allowed));
    let mut installed = apply::install(client, objects).await?;
    gate::prove(client, Enforcer::Policies).await.map_err(|error| InstallError::Object {
        object: format!("ClusterRoleBinding {}, which lets clusters ask to join", gate::key()),
        cause: error.to_string(),
    })?;
    // Only now may a hub whose server has been upgraded withdraw its fail-closed webhook.
    let guarded = [vec![settings.object(), gate::binding()], grantor_rights()].concat();
    installed.extend(apply::install(client, guarded).await?);
    Ok(installed)
}

pub(crate) fn manifests(allowed: AllowList) -> Vec<Value> {
    let settings = Settings { enforcer: Enforcer::Policies, allowed };
    [rights(settings.enforcer), policy::objects(&settings.allowed), vec![settings.object()]].concat()
}

/// The names of what is made once the policies or the webhooks are seen to work.
pub(crate) fn made_later() -> Vec<Value> {
    let named = |hook: Hook| {
        let kind = hook.configuration();
        manifest(&kind.api_version(), &kind.kind, &Key::global(hook.name()), json!({}))
    };
    Hook::ALL.map(named).into_iter().chain([gate::binding()]).chain(grantor_rights()).collect()
}

/// Only for a hub whose policies are in force.
pub fn grantor_rights() -> Vec<Value> {
    let account = Key::new(place::HUB_NAMESPACE, grantor::ACCOUNT);
    let act = [rule_for(grantor::ACCOUNT, "", &["serviceaccounts"], &["impersonate"])];
    [
        grant(&Key::global("muster:hub:grantor"), json!({"rules": grantor::rules()}), &[subject(&account)]),
        grant(
            &Key::new(place::HUB_NAMESPACE, "muster:hub:grantor"),
            json!({"rules": act}),
            &[subject(&hub_account())],
        ),
    ]
    .concat()
}

fn rights(enforcer: Enforcer) -> Vec<Value> {
    // A server-side apply names the object that it creates, so even `create` can be limited by name.
    let (keep, amend, read) = (
        ["get", "list", "watch", "patch", "create"],
        ["get", "list", "watch", "patch"],
        ["get", "list", "watch"],
    );
    let named = |resource: &Resource, name: &str, verbs: &[&str]| {
        rule_for(name, &resource.group, &[&resource.plural], verbs)
    };
    let mut global: Vec<_> = Hook::ALL.map(|hook| named(hook.configuration(), hook.name(), &keep)).into();
    global.extend(converted().map(|key| named(CRD, &key.name, &amend)));
    if enforcer == Enforcer::Webhook {
        global.extend([
            rule_for(gate::STAND_IN, "", &["users"], &["impersonate"]),
            rule_for(place::BOOTSTRAP_GROUP, "", &["groups"], &["impersonate"]),
            named(CLUSTER_ROLE, place::BOOTSTRAP_ROLE, &["bind"]),
        ]);
    }
    let local =
        [named(SECRET, &authority::key().name, &keep), named(CONFIG_MAP, &Settings::key().name, &read)];
    let proof = [rule(muster_api::cluster::GROUP, &["managedclusters"], &["create"])];
    let stand_in = json!({"apiGroup": CLUSTER_ROLE.group, "kind": "User", "name": gate::STAND_IN});
    let hub = [subject(&hub_account())];
    [
        grant(&Key::global("muster:hub:admission"), json!({"rules": global}), &hub),
        grant(&Key::new(place::HUB_NAMESPACE, "muster:hub:admission"), json!({"rules": local}), &hub),
        grant(&Key::global(gate::STAND_IN), json!({"rules": proof}), &[stand_in]),
    ]
    .concat()
}
