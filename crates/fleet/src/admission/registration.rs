//! How the webhooks are made known to the API server.
//!
//! Every default is spelled out, so that what the server stores can be compared with what is wanted.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::{LEASE, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS};
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSetBinding;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::work::ManifestWork;
use muster_api::{Kind, Resource};
use serde_json::{Value, json};

use super::hub_user;
use crate::work::features;

pub const CONVERT_PATH: &str = "/convert";
/// The probe sees only objects that have this label, with the value of [`Target::mark`].
pub const PROBE_LABEL: &str = "muster.dev/webhook-probe";
const SPEC_CHANGES: &str = "oldObject == null || object.metadata.generation != oldObject.metadata.generation";

/// What enforces the protective rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enforcer {
    Policies,
    Webhook,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    ClusterDefaults,
    ClusterShape,
    BindingShape,
    WorkShape,
    /// The protective rules, on a hub without policies.
    Guard,
    /// Shows whether the API server can reach the hub, before anything depends on that.
    Probe,
}

/// Where the API server finds the webhooks: `https://HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

pub struct Target<'a> {
    pub address: &'a Address,
    /// In PEM.
    pub authorities: String,
}

impl Hook {
    /// With the probe first.
    pub const ALL: [Self; 6] = [
        Self::Probe,
        Self::ClusterDefaults,
        Self::ClusterShape,
        Self::BindingShape,
        Self::WorkShape,
        Self::Guard,
    ];

    /// Of the configuration, and of the one webhook in it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterDefaults => "managedclustermutators.admission.cluster.open-cluster-management.io",
            Self::ClusterShape => "managedclustervalidators.admission.cluster.open-cluster-management.io",
            Self::BindingShape => {
                "managedclustersetbindingvalidators.admission.cluster.open-cluster-management.io"
            }
            Self::WorkShape => "manifestworkvalidators.admission.work.open-cluster-management.io",
            Self::Guard => "guard.admission.muster.dev",
            Self::Probe => "probe.admission.muster.dev",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::ClusterDefaults => "/mutate-cluster-open-cluster-management-io-v1-managedcluster",
            Self::ClusterShape => "/validate-cluster-open-cluster-management-io-v1-managedcluster",
            Self::BindingShape => {
                "/validate-cluster-open-cluster-management-io-v1beta2-managedclustersetbinding"
            }
            Self::WorkShape => "/validate-work-open-cluster-management-io-v1-manifestwork",
            Self::Guard => "/guard",
            Self::Probe => "/probe",
        }
    }

    pub fn configuration(self) -> &'static Resource {
        if self == Self::ClusterDefaults { MUTATING_WEBHOOKS } else { VALIDATING_WEBHOOKS }
    }

    /// The configuration's `webhooks`, or null for none.
    pub fn webhooks(self, target: &Target, enforcer: Enforcer) -> Value {
        let (cluster, binding, work) =
            (ManagedCluster::RESOURCE, ManagedClusterSetBinding::RESOURCE, ManifestWork::RESOURCE);
        let (resources, fail_closed) = match self {
            Self::ClusterDefaults | Self::ClusterShape => (vec![cluster], false),
            Self::BindingShape => (vec![binding], false),
            Self::WorkShape => (vec![work], false),
            Self::Guard if enforcer == Enforcer::Policies => return Value::Null,
            Self::Guard => (vec![cluster, binding, work, ManifestWorkReplicaSet::RESOURCE], true),
            Self::Probe => (vec![LEASE], true),
        };
        let mut webhook = json!({
            "name": self.name(),
            "clientConfig": target.client_config(self.path()),
            "rules": resources.into_iter().map(writes_to).collect::<Vec<_>>(),
            "failurePolicy": if fail_closed { "Fail" } else { "Ignore" },
            // A hub that hangs holds up each write for this long.
            "timeoutSeconds": if self == Self::Guard { 10 } else { 3 },
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "matchPolicy": "Equivalent",
            "namespaceSelector": {}, "objectSelector": {},
        });
        let mut conditions = vec![
            json!({"name": "not-the-hub", "expression": format!("request.userInfo.username != '{}'", hub_user())}),
        ];
        match self {
            Self::Probe => webhook["objectSelector"] = json!({"matchLabels": {PROBE_LABEL: target.mark()}}),
            Self::ClusterDefaults => webhook["reinvocationPolicy"] = "Never".into(),
            Self::WorkShape => {
                let expression = format!("{SPEC_CHANGES} || {}", feature_annotation_changes());
                conditions.push(json!({"name": "spec-or-needs-change", "expression": expression}));
            }
            _ => conditions.push(json!({"name": "spec-changes", "expression": SPEC_CHANGES})),
        }
        // Every server that has policies has match conditions too.
        if !fail_closed && enforcer == Enforcer::Policies {
            webhook["matchConditions"] = conditions.into();
        }
        json!([webhook])
    }
}

/// In CEL: an annotation that can need a feature of the agent is added or changed.
fn feature_annotation_changes() -> String {
    let names = json!(features::ANNOTATED.map(|(name, ..)| name));
    format!(
        "has(object.metadata.annotations) && {names}.exists(name, name in object.metadata.annotations && \
         !(has(oldObject.metadata.annotations) && name in oldObject.metadata.annotations && \
         oldObject.metadata.annotations[name] == object.metadata.annotations[name]))"
    )
}

pub(super) fn writes_to(resource: &Resource) -> Value {
    json!({
        "apiGroups": [resource.group], "apiVersions": ["*"], "resources": [resource.plural],
        "operations": ["CREATE", "UPDATE"], "scope": "*",
    })
}

impl Target<'_> {
    /// Differs between targets, so that the probe of an earlier one cannot answer for this one.
    pub fn mark(&self) -> String {
        crate::sha256_hex(self.client_config("").to_string().as_bytes())[..16].into()
    }

    /// The `spec.conversion` of a CRD with two versions.
    pub fn conversion(&self) -> Value {
        let webhook =
            json!({"clientConfig": self.client_config(CONVERT_PATH), "conversionReviewVersions": ["v1"]});
        json!({"strategy": "Webhook", "webhook": webhook})
    }

    fn client_config(&self, path: &str) -> Value {
        let mut config = json!({"caBundle": BASE64_STANDARD.encode(&self.authorities)});
        // API servers do not use the cluster's DNS, so a Service has to be named as one.
        match self.address.host.split('.').collect::<Vec<_>>()[..] {
            [name, namespace, "svc"] => {
                config["service"] =
                    json!({"name": name, "namespace": namespace, "port": self.address.port, "path": path});
            }
            _ => config["url"] = format!("{}{path}", self.address).into(),
        }
        config
    }
}

impl Address {
    /// Where a webhook's `clientConfig` leads, unless it names a Service.
    pub fn of(client_config: &Value, hook: Hook) -> Option<Self> {
        client_config["url"].as_str()?.strip_suffix(hook.path())?.parse().ok()
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let rest = url.strip_prefix("https://")?.trim_end_matches('/');
            let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
                Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
                None => (rest, 443),
            };
            let host = match host.strip_prefix('[') {
                Some(inner) => inner.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().ok()?.to_string(),
                None => Some(host.to_ascii_lowercase())
                    .filter(|host| host.split('.').all(crate::registration::is_dns_label))?,
            };
            Some(Self { host, port })
        };
        parse().ok_or("give a URL without a path, such as https://hub.example.com:9443")
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "https://[{host}]:{port}")
        } else {
            write!(f, "https://{host}:{port}")
        }
    }
}

#[test]
fn addresses_become_urls_or_services() {
    let config =
        |url: &str| Target { address: &url.parse().unwrap(), authorities: String::new() }.client_config("/p");
    assert_eq!(config("https://Hub.example.com/")["url"], "https://hub.example.com:443/p");
    assert_eq!(config("https://[::1]:9443")["url"], "https://[::1]:9443/p");
    let service = json!({"name": "hub", "namespace": "ocm", "port": 9443, "path": "/p"});
    assert_eq!(config("https://hub.ocm.svc:9443")["service"], service);
    for url in
        ["http://a", "https://", "https://a/b", "https://a:0", "https://a:x", "https://u@a", "https://[a]"]
    {
        assert!(url.parse::<Address>().is_err(), "{url}");
    }
}
