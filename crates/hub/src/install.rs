//! What a hub needs on its cluster: CRDs, its own account and rights, and the identity that clusters join with.

use muster_api::builtin::RBAC;
use muster_api::names::{label, place};
use muster_api::{Key, crd};
use muster_fleet::admission::labels::AllowList;
use muster_fleet::registration::grants::{Part, delegated_rules, rule, rule_for};
use muster_runtime::Client;
use muster_runtime::account::{gathering, grant, group, manifest, namespace, role, service_account, subject};
use muster_runtime::apply::{self, InstallError, Installed};
use serde_json::{Value, json};

const CLUSTERS: &str = muster_api::cluster::GROUP;
const WORKS: &str = muster_api::work::GROUP;
const CERTIFICATES: &str = "certificates.k8s.io";
const INVENTORY: &str = "multicluster.x-k8s.io";
const MAINTAIN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

pub fn hub_account() -> Key {
    Key::new(place::HUB_NAMESPACE, place::HUB_ACCOUNT)
}

pub fn bootstrap_account() -> Key {
    Key::new(place::BOOTSTRAP_NAMESPACE, place::BOOTSTRAP_ACCOUNT)
}

pub fn trust_bundle() -> Key {
    Key::new(place::TRUST_NAMESPACE, place::TRUST_BUNDLE)
}

/// Installs or upgrades. Running it again changes nothing, and without `allowed` it keeps the labels
/// that clusters may give themselves.
pub async fn install(client: &Client, allowed: Option<AllowList>) -> Result<Vec<Installed>, InstallError> {
    let mut installed = apply::install(client, objects()).await?;
    installed.extend(crate::admission::install::install(client, allowed).await?);
    Ok(installed)
}

/// What [`install`] applies on Kubernetes 1.30 and later, without the binding that opens the hub for
/// joining. That must wait until the policies have been seen to work.
pub fn manifests(allowed: AllowList) -> Vec<Value> {
    [objects(), crate::admission::install::manifests(allowed)].concat()
}

/// Everything that installing and running a hub may have made. While it has clusters, what their agents
/// rely on and what keeps those in their place is left out.
pub fn footprint(has_clusters: bool) -> Vec<Value> {
    let mut all = manifests(AllowList::default());
    all.retain(|object| {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let guards =
            object["kind"].as_str().is_some_and(|kind| kind.starts_with("ValidatingAdmissionPolicy"));
        !(has_clusters && (guards || [place::TRUST_BUNDLE, "muster:hub-trust"].contains(&name)))
    });
    all.extend(crate::admission::install::made_later());
    all.extend(crate::import::install::objects(&Default::default()));
    all.extend(crate::import::install::self_import());
    all
}

fn objects() -> Vec<Value> {
    let hub = [subject(&hub_account())];
    let lock = [rule("coordination.k8s.io", &["leases"], &["get", "list", "watch", "create", "patch"])];
    let read_trust = rule_for(place::TRUST_BUNDLE, "", &["configmaps"], &["get", "list", "watch"]);
    let publish_trust = [
        rule_for("kube-root-ca.crt", "", &["configmaps"], &["get", "list", "watch"]),
        rule_for(place::TRUST_BUNDLE, "", &["configmaps"], &["get", "list", "watch", "patch"]),
    ];

    let mut objects = crd::hub();
    objects.extend([place::HUB_NAMESPACE, place::BOOTSTRAP_NAMESPACE].map(namespace));
    objects.extend([hub_account(), bootstrap_account()].iter().map(service_account));
    let scrape = json!({"nonResourceURLs": [crate::metrics::PATH], "verbs": ["get"]});
    objects.push(role(&Key::global(place::METRICS_ROLE), json!({"rules": [scrape]})));
    // Admission binds it, once that is safe.
    objects.push(role(&Key::global(place::BOOTSTRAP_ROLE), json!({"rules": bootstrap_rules()})));
    // The owner of a namespace binds it, to have Secrets delivered from there.
    let read_secrets = [rule("", &["secrets"], &["get", "list", "watch"])];
    objects.push(role(&Key::global(crate::rollouts::SECRET_READER), json!({"rules": read_secrets})));
    objects.push(manifest("v1", "ConfigMap", &trust_bundle(), json!({})));
    objects.extend(
        [
            grant(&Key::global("muster:hub"), json!({"rules": hub_rules()}), &hub),
            grant(&Key::global("muster:hub:extra"), gathering(label::AGGREGATE_TO_HUB), &hub),
            grant(&Key::new(place::HUB_NAMESPACE, "muster:hub"), json!({"rules": lock}), &hub),
            grant(&Key::new(place::TRUST_NAMESPACE, "muster:hub"), json!({"rules": publish_trust}), &hub),
            grant(
                &Key::new(place::TRUST_NAMESPACE, "muster:hub-trust"),
                json!({"rules": [read_trust]}),
                &[group("system:authenticated")],
            ),
        ]
        .concat(),
    );
    objects.extend(crate::import::install::rights());
    objects.extend(crate::addons::install::rights());
    objects
}

/// These hold no `escalate` and no Secrets. Admission, importing and add-ons add their own.
fn hub_rules() -> Vec<Value> {
    let mut rules = delegated_rules();
    rules.extend([
        rule(CLUSTERS, &["managedclusters"], &["patch"]),
        rule(CLUSTERS, &["managedclustersets/join"], &["create"]),
        rule(CLUSTERS, &["managedclustersets"], &["list", "watch", "create"]),
        rule_for(place::DEFAULT_SET, CLUSTERS, &["managedclustersets"], &["patch"]),
        rule_for(place::GLOBAL_SET, CLUSTERS, &["managedclustersets"], &["patch"]),
        rule(CLUSTERS, &["managedclustersetbindings"], &["list", "watch"]),
        rule(CLUSTERS, &["managedclustersets/status", "managedclustersetbindings/status"], &["patch"]),
        rule(CLUSTERS, &["placements", "addonplacementscores"], &["list", "watch"]),
        rule(CLUSTERS, &["placementdecisions"], &["list", "watch", "create", "patch", "delete"]),
        rule(CLUSTERS, &["placements/status", "placementdecisions/status"], &["patch"]),
        rule(INVENTORY, &["clusterprofiles"], MAINTAIN),
        rule(INVENTORY, &["clusterprofiles/status"], &["patch"]),
        rule("register.open-cluster-management.io", &["managedclusters/accept"], &["update"]),
        rule(WORKS, &["manifestworks"], &["create", "delete", "execute-as"]),
        rule(WORKS, &["manifestworkreplicasets"], &["get", "list", "watch", "update", "patch"]),
        rule(WORKS, &["manifestworkreplicasets/status"], &["patch"]),
        rule("apps", &["controllerrevisions"], &["get", "list", "watch", "create", "update", "delete"]),
        rule(muster_api::addon::GROUP, &["managedclusteraddons"], &["patch", "delete"]),
        rule("", &["namespaces", "serviceaccounts"], MAINTAIN),
        rule("", &["pods"], &["list"]),
        rule("coordination.k8s.io", &["leases"], MAINTAIN),
        rule(RBAC, &["clusterroles", "clusterrolebindings", "rolebindings"], MAINTAIN),
        rule(CERTIFICATES, &["certificatesigningrequests/approval"], &["update"]),
        rule_for(muster_api::csr::CLIENT_SIGNER, CERTIFICATES, &["signers"], &["approve"]),
        rule_for("version", "config.openshift.io", &["clusterversions"], &["get"]),
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"]),
    ]);
    // It holds these roles' rights itself. Saying so spares the API server from working that out for each cluster.
    let bind = |role: Part| rule_for(&role.key("").name, RBAC, &["clusterroles"], &["bind"]);
    rules.extend(Part::SHARED.map(bind));
    rules
}

fn bootstrap_rules() -> Vec<Value> {
    vec![
        rule(CERTIFICATES, &["certificatesigningrequests"], &["create", "get", "list", "watch"]),
        rule(CLUSTERS, &["managedclusters"], &["create", "get", "list", "watch"]),
        rule_for(place::DEFAULT_SET, CLUSTERS, &["managedclustersets/join"], &["create"]),
    ]
}
