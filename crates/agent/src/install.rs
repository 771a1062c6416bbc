//! What an agent needs on its cluster: CRDs, its account and rights, its settings, and the way to the hub.

use muster_api::builtin::{CONFIG_MAP, RBAC, SECRET};
use muster_api::data::{ConfigMap, Secret};
use muster_api::names::{label, place};
use muster_api::{Key, crd};
use muster_fleet::registration::grants::{rule, rule_for};
use muster_runtime::account::{binding, gathering, grant, manifest, namespace, service_account, subject};
use muster_runtime::apply::{self, InstallError, Installed};
use muster_runtime::seal::{PRIVATE_KEY, PrivateKey};
use muster_runtime::{Client, Error, Request, Result};
use serde_json::{Value, json};

use crate::own;
use crate::settings::{self, Settings, bootstrap_secret};

const READ: &[&str] = &["get", "list", "watch"];
const MANAGE: &[&str] = &["get", "list", "watch", "create", "update", "patch", "delete"];
const WORKS: &str = muster_api::work::GROUP;

pub fn agent_account() -> Key {
    own(place::AGENT_ACCOUNT)
}

/// Installs or upgrades what every agent needs. Running it again changes nothing.
pub async fn foundation(client: &Client) -> Result<Vec<Installed>, InstallError> {
    apply::install(client, objects()).await
}

/// Tells the agent what to join. `bootstraps` holds a kubeconfig for each hub.
pub async fn configure(
    client: &Client,
    settings: &Settings,
    bootstraps: &[String],
) -> Result<Vec<Installed>, InstallError> {
    apply::install(client, configuration(settings, bootstraps)).await
}

pub fn configuration(settings: &Settings, bootstraps: &[String]) -> Vec<Value> {
    let mut objects = Vec::new();
    let data = json!({"data": {settings::KEY: format!("{:#}\n", json!(settings))}});
    objects.push(manifest("v1", "ConfigMap", &own(place::AGENT_SETTINGS), data));
    for (index, kubeconfig) in bootstraps.iter().enumerate() {
        objects.push(manifest(
            "v1",
            "Secret",
            &own(&bootstrap_secret(index)),
            json!({"stringData": {"kubeconfig": kubeconfig}}),
        ));
    }
    objects
}

/// What an earlier join left on a cluster.
#[derive(Default)]
pub struct Membership {
    pub cluster_name: Option<String>,
    /// The first hub's bootstrap kubeconfig.
    pub bootstrap: Option<String>,
    pub key: Option<PrivateKey>,
}

pub async fn membership(client: &Client) -> Result<Membership> {
    let secret = async |name, key| {
        Ok::<_, Error>(client.get::<Secret>(SECRET, &own(name)).await?.and_then(|secret| secret.text(key)))
    };
    let settings =
        Settings::read(client.get::<ConfigMap>(CONFIG_MAP, &own(place::AGENT_SETTINGS)).await?.as_ref());
    let named = settings.ok().map(|settings| settings.cluster_name).filter(|name| !name.is_empty());
    Ok(Membership {
        cluster_name: named.or(secret(place::IDENTITY_SECRET, "cluster-name").await?),
        bootstrap: secret(place::BOOTSTRAP_SECRET, "kubeconfig").await?,
        key: secret(place::AGENT_KEY_SECRET, PRIVATE_KEY).await?.as_deref().and_then(PrivateKey::parse),
    })
}

/// The agent's key. If the cluster has none yet, `candidate` becomes it.
pub async fn agent_key(client: &Client, candidate: PrivateKey) -> Result<PrivateKey> {
    let place = own(place::AGENT_KEY_SECRET);
    if let Some(secret) = client.get::<Secret>(SECRET, &place).await? {
        let damaged = || Error::Undecodable {
            what: format!("Secret {place}"),
            cause: format!("{PRIVATE_KEY} is not a key"),
        };
        return secret.text(PRIVATE_KEY).as_deref().and_then(PrivateKey::parse).ok_or_else(damaged);
    }
    let secret = manifest("v1", "Secret", &place, json!({"stringData": {PRIVATE_KEY: candidate.text()}}));
    client.send(&Request::create(SECRET, &place.namespace, &secret)).await?;
    Ok(candidate)
}

pub fn objects() -> Vec<Value> {
    let agent = [subject(&agent_account())];
    let own_rules = [
        rule("", &["secrets"], &["get", "list", "watch", "create", "patch"]),
        rule_for(place::AGENT_SETTINGS, "", &["configmaps"], READ),
        rule("coordination.k8s.io", &["leases"], &["get", "list", "watch", "create", "patch"]),
    ];
    let mut objects = crd::agent();
    objects.extend([namespace(place::AGENT_NAMESPACE), service_account(&agent_account())]);
    objects.extend(grant(&own("muster:agent"), json!({"rules": own_rules}), &agent));
    objects.extend(grant(&Key::global("muster:agent"), json!({"rules": reporting_rules()}), &agent));
    // What works may apply is the same as with upstream's agent: `admin`, these, and what is labelled for it.
    objects.extend(grant(&Key::global("muster:agent:work"), json!({"rules": delivery_rules()}), &agent));
    objects.push(binding("muster:agent:work:admin", &Key::global("admin"), &agent));
    objects.extend(grant(
        &Key::global("muster:agent:work:extra"),
        gathering(label::AGGREGATE_TO_WORK),
        &agent,
    ));
    objects
}

fn reporting_rules() -> Vec<Value> {
    vec![
        rule("", &["nodes", "namespaces"], READ),
        // Add-ons show by these that they are alive.
        rule("coordination.k8s.io", &["leases"], READ),
        // To explain a claim that gets no volume. The rest that the diagnoser reads comes with `admin`.
        rule("storage.k8s.io", &["storageclasses"], &["get", "list"]),
        // To check a work that asks for it.
        rule("", &["persistentvolumes"], &["list"]),
        rule("node.k8s.io", &["runtimeclasses"], &["get"]),
        rule("config.openshift.io", &["imagedigestmirrorsets", "imagetagmirrorsets"], &["list"]),
        rule("operator.openshift.io", &["imagecontentsourcepolicies"], &["list"]),
        rule(muster_api::cluster::GROUP, &["clusterclaims"], READ),
        rule("about.k8s.io", &["clusterproperties"], READ),
        rule("config.openshift.io", &["clusterversions", "clusteroperators"], READ),
        rule("config.openshift.io", &["infrastructures"], &["get"]),
        rule_for("microshift-version", "", &["configmaps"], &["get"]),
        rule(WORKS, &["appliedmanifestworks"], MANAGE),
        rule(
            WORKS,
            &["appliedmanifestworks/status", "appliedmanifestworks/finalizers"],
            &["patch", "update"],
        ),
    ]
}

fn delivery_rules() -> Vec<Value> {
    vec![
        // To check what a work's executor may do.
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"]),
        rule("", &["serviceaccounts"], &["impersonate"]),
        rule("", &["namespaces", "resourcequotas", "limitranges"], MANAGE),
        rule("apiextensions.k8s.io", &["customresourcedefinitions"], MANAGE),
        rule(RBAC, &["clusterroles", "roles", "clusterrolebindings", "rolebindings"], MANAGE),
        rule(RBAC, &["clusterroles", "roles"], &["escalate", "bind"]),
        rule("scheduling.k8s.io", &["priorityclasses"], MANAGE),
        rule(
            "admissionregistration.k8s.io",
            &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
            MANAGE,
        ),
        rule("monitoring.coreos.com", &["servicemonitors"], MANAGE),
        rule("oauth.openshift.io", &["oauthclients"], MANAGE),
    ]
}
