//! What the installer needs on its cluster: CRDs, its account and its rights.

use muster_api::builtin::CRD;
use muster_api::names::label::AGGREGATE_TO_WORK;
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::{ACCOUNT, NAMESPACE};
use muster_api::operator::{GROUP, v1alpha1};
use muster_api::{Key, Kind, crd};
use muster_catalog::bundle::KINDS;
use muster_fleet::admission::registration::CONVERT_PATH;
use muster_fleet::registration::grants::rule;
use muster_runtime::Client;
use muster_runtime::account::{grant, namespace, role, service_account, subject};
use muster_runtime::apply::{self, InstallError, Installed};
use serde_json::{Value, json};

use crate::{own, upstream};

const MAINTAIN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
const RBAC: &str = "rbac.authorization.k8s.io";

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
    Ok(apply::install(client, manifests(&live)).await?)
}

/// `live` is the cluster's CRD of extensions, or null.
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
