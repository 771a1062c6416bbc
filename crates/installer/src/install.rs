//! What the installer needs on its cluster: CRDs, its account and its rights.

use muster_api::builtin::CRD;
use muster_api::builtin::RBAC;
use muster_api::names::label::{AGGREGATE_TO_WORK, MANAGED_BY};
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::{ACCOUNT, NAMESPACE};
use muster_api::operator::{GROUP, v1alpha1};
use muster_api::release::version::ClusterVersion;
use muster_api::{Key, Kind, Object, crd, release};
use muster_catalog::bundle::KINDS;
use muster_fleet::admission::registration::CONVERT_PATH;
use muster_fleet::registration::grants::rule;
use muster_runtime::Client;
use muster_runtime::account::{grant, namespace, role, service_account, subject};
use muster_runtime::apply::{self, InstallError, Installed};
use serde_json::{Value, json};

use crate::{own, releases, upstream};

const MAINTAIN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Operator Lifecycle Manager v1 runs on this cluster ({0}), so its CRDs are left alone")]
    Upstream(String),
    #[error(transparent)]
    Install(#[from] InstallError),
}

pub fn installer_account() -> Key {
    own(ACCOUNT)
}

/// Installs or upgrades. Running it again changes nothing.
pub async fn install(client: &Client) -> Result<Vec<Installed>, Error> {
    if let Some(found) = upstream::running(client).await.map_err(InstallError::from)? {
        return Err(Error::Upstream(found));
    }
    let key = Key::global(ClusterExtension::RESOURCE.to_string());
    let live: Value = client.get(CRD, &key).await.map_err(InstallError::from)?.unwrap_or_default();
    let mut objects = manifests(&live);
    if !would_mislead_olm(client).await.map_err(InstallError::from)? {
        objects.extend(unless_openshift(client).await.map_err(InstallError::from)?);
    }
    Ok(apply::install(client, objects).await?)
}

/// OLM v0 takes a cluster with OpenShift's API group for OpenShift, and at its next start waits for ever for the
/// rest of that group.
async fn would_mislead_olm(client: &Client) -> muster_runtime::Result<bool> {
    let has = async |name: String| client.get::<Object>(CRD, &Key::global(name)).await.map(|it| it.is_some());
    Ok(has("subscriptions.operators.coreos.com".into()).await?
        && !has(ClusterVersion::RESOURCE.to_string()).await?)
}

/// Nothing on OpenShift, so that neither the installer nor a work can change its version.
async fn unless_openshift(client: &Client) -> muster_runtime::Result<Vec<Value>> {
    if releases::is_openshift(client).await? { Ok(Vec::new()) } else { for_releases(client).await }
}

/// Adds what releases need, even beside OLM v0.
pub async fn allow_releases(client: &Client) -> Result<Vec<Installed>, InstallError> {
    apply::install(client, unless_openshift(client).await?).await
}

/// What is safe on any cluster, so without [`for_releases`]. `live` is the cluster's CRD of extensions, or null.
pub fn manifests(live: &Value) -> Vec<Value> {
    let name = ClusterExtension::RESOURCE.to_string();
    // Without a webhook the server would store a v1alpha1 object as v1 by dropping its fields. Until a
    // running installer gives its address, this one makes such a write fail instead.
    let absent = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": ACCOUNT, "path": CONVERT_PATH, "port": 443}}}});
    let conversion = Some(live["spec"]["conversion"].clone())
        .filter(|found| found["strategy"] == "Webhook")
        .unwrap_or(absent);
    let mut objects = crd::installer();
    for crd in objects.iter_mut().filter(|crd| crd["metadata"]["name"] == name) {
        crd["spec"]["conversion"] = conversion.clone();
    }
    objects.extend(rights());
    objects
}

/// The CRDs and rights for releases. A CRD that somebody else has installed is left out, and used as it is.
pub async fn for_releases(client: &Client) -> muster_runtime::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for mut crd in crd::releases() {
        let live = client.get::<Object>(CRD, &Key::global(muster_catalog::bundle::name_of(&crd))).await?;
        crd["metadata"]["labels"][MANAGED_BY] = "muster".into();
        objects
            .extend(live.is_none_or(|live| live.metadata.label(MANAGED_BY) == Some("muster")).then_some(crd));
    }
    let deliverable = json!({"metadata": {"labels": {AGGREGATE_TO_WORK: "true"}},
                             "rules": [rule(release::GROUP, &["clusterversions"], MAINTAIN)]});
    objects.push(role(&Key::global("muster:installer:releases:work"), deliverable));
    let own_rules = [
        rule(release::GROUP, &["clusterversions", "clusterversions/status"], &["get", "patch"]),
        rule(release::GROUP, &["clusteroperators", "clusteroperators/status"], &["get", "create", "patch"]),
        rule("batch", &["jobs", "cronjobs"], &["get"]),
    ];
    let installer = [subject(&installer_account())];
    objects.extend(grant(&Key::global("muster:installer:releases"), json!({"rules": own_rules}), &installer));
    // A release may hold any kind. The installer takes these rights on only to apply one.
    let (account, verbs) = (own(release::names::ACCOUNT), [MAINTAIN, &["escalate", "bind"]].concat());
    objects.push(service_account(&account));
    objects.extend(grant(
        &Key::global("muster:release"),
        json!({"rules": [rule("*", &["*"], &verbs)]}),
        &[subject(&account)],
    ));
    Ok(objects)
}

fn rights() -> Vec<Value> {
    let (account, legacy) = ([subject(&installer_account())], &v1alpha1::Catalog::RESOURCE.group);
    let requests = [
        rule(GROUP, &["clustercatalogs", "clusterextensions"], MAINTAIN),
        rule(legacy, &["catalogs"], MAINTAIN),
    ];
    let mut objects = vec![namespace(NAMESPACE), service_account(&installer_account())];
    // So that a hub can deliver them.
    let deliverable = json!({"metadata": {"labels": {AGGREGATE_TO_WORK: "true"}}, "rules": requests});
    objects.push(role(&Key::global("muster:installer:work"), deliverable));

    let lock = [rule("coordination.k8s.io", &["leases"], &["get", "list", "watch", "create", "patch"])];
    let rules = [
        rule(GROUP, &["clustercatalogs", "clusterextensions"], &["get", "list", "watch", "patch"]),
        rule(GROUP, &["clusterextensions"], &["create"]),
        rule(GROUP, &["clustercatalogs/status", "clusterextensions/status"], &["patch"]),
        rule(legacy, &["catalogs", "catalogs/status"], &["get", "list", "watch", "patch"]),
        // What bundles hold. They name a kind, and not its group.
        rule("*", &KINDS.map(|(_, _, resource, _)| resource), MAINTAIN),
        rule("apiextensions.k8s.io", &["customresourcedefinitions"], MAINTAIN),
        rule("apps", &["deployments"], MAINTAIN),
        rule(
            "admissionregistration.k8s.io",
            &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
            MAINTAIN,
        ),
        rule("cert-manager.io", &["issuers", "certificates"], MAINTAIN),
        rule(RBAC, &["clusterroles", "roles"], &["escalate", "bind"]),
        rule("", &["namespaces"], &["get", "watch", "create"]),
        rule("", &["serviceaccounts"], &["impersonate"]),
        // Whether a CRD still has objects, and why an operator's pods fail.
        rule("*", &["*"], &["list", "watch"]),
        rule("", &["pods", "pods/log", "nodes", "endpoints", "persistentvolumeclaims"], &["get"]),
        rule("apps", &["replicasets", "daemonsets", "statefulsets"], &["get"]),
        rule("storage.k8s.io", &["storageclasses"], &["get"]),
    ];
    objects.extend(grant(&Key::global("muster:installer"), json!({"rules": rules}), &account));
    objects.extend(grant(&own("muster:installer"), json!({"rules": lock}), &account));
    objects
}
