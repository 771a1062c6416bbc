//! What the hub makes for a cluster that it imports: an account to join with, and the agent's manifests.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::data::Secret;
use muster_api::names::place;
use muster_api::work::{AppliedManifestWork, ManifestWork};
use muster_api::{Key, Kind};
use serde_json::{Value, json};

use super::{IMAGE, WORKS_LABEL};
use crate::deploy::workload::{Pods, pull_secret};
use crate::deploy::{Side, deployer};
use crate::manifests::{grant, manifest, namespace, service_account, subject};
use crate::registration::grants::{rule, rule_for};

/// The ClusterRole that the hub binds itself to in each imported cluster's namespace, and only there.
pub const HUB_ROLE: &str = "muster:hub:import";
const ACCOUNT_UID: &str = "muster.dev/account-uid";

pub fn account(cluster: &str) -> Key {
    const SUFFIX: &str = "-bootstrap-sa";
    Key::new(cluster, format!("{cluster:.*}{SUFFIX}", 63 - SUFFIX.len()))
}

pub fn user(cluster: &str) -> String {
    account(cluster).user()
}

pub fn secret_key(cluster: &str) -> Key {
    Key::new(cluster, format!("{cluster}-import"))
}

pub fn work_key(cluster: &str) -> Key {
    Key::new(cluster, format!("{cluster}-klusterlet"))
}

pub fn crd_work_key(cluster: &str) -> Key {
    Key::new(cluster, format!("{cluster}-klusterlet-crds"))
}

/// Whether a record on a cluster is that of one of those two works, of whichever hub.
pub fn is_record(record: &AppliedManifestWork) -> bool {
    record.metadata.label(WORKS_LABEL) == Some("true")
}

/// The account may ask for a certificate and read its own cluster, which exists already.
pub fn rights(cluster: &str) -> Vec<Value> {
    let rules = [
        rule("certificates.k8s.io", &["certificatesigningrequests"], &["create", "get", "list", "watch"]),
        rule_for(cluster, muster_api::cluster::GROUP, &["managedclusters"], &["get", "list", "watch"]),
    ];
    let role = Key::global(format!("system:open-cluster-management:managedcluster:bootstrap:{cluster}"));
    let own = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": HUB_ROLE},
        "subjects": [subject(&Key::new(place::HUB_NAMESPACE, place::HUB_ACCOUNT))],
    });
    let mut objects = vec![
        manifest("rbac.authorization.k8s.io/v1", "RoleBinding", &Key::new(cluster, HUB_ROLE), own),
        service_account(&account(cluster)),
    ];
    objects.extend(grant(&role, json!({"rules": rules}), &[subject(&account(cluster))]));
    objects
}

/// The account's token. Not `Debug`, so that it cannot end up in a log.
#[derive(Clone, PartialEq, Hash)]
pub struct Token {
    pub text: String,
    pub account_uid: String,
    pub created: Timestamp,
    pub expires: Timestamp,
}

impl Token {
    pub fn stored(secret: &Secret) -> Option<Self> {
        Some(Self {
            text: secret.text("token")?,
            account_uid: secret.metadata.annotation(ACCOUNT_UID)?.into(),
            created: secret.text("creation")?.parse().ok()?,
            expires: secret.text("expiration")?.parse().ok()?,
        })
    }

    /// A Secret that [`Self::stored`] reads it from.
    pub fn secret(&self, key: &Key) -> Value {
        let data = [
            ("token", self.text.clone()),
            ("creation", self.created.to_string()),
            ("expiration", self.expires.to_string()),
        ];
        let data: Value = data.into_iter().map(|(key, text)| (key, BASE64_STANDARD.encode(text))).collect();
        manifest(
            "v1",
            "Secret",
            key,
            json!({"metadata": {"annotations": {ACCOUNT_UID: self.account_uid}}, "data": data}),
        )
    }

    /// It is replaced with a fifth of its life left, or when its account was made anew.
    pub fn is_fresh(&self, account_uid: &str, now: Timestamp) -> bool {
        self.account_uid == account_uid
            && self.expires.duration_since(now) > self.expires.duration_since(self.created) / 5
    }
}

/// What goes onto the cluster. The same inputs give the same bytes, so nothing is rewritten needlessly.
pub struct Bundle {
    cluster: String,
    pub image: String,
    pub crd: Value,
    pub objects: Vec<Value>,
}

impl Bundle {
    pub fn new(cluster: &str, pods: &Pods, bootstrap_kubeconfig: &str, logins: Option<&str>) -> Self {
        let (side, home) = (Side::Agent, place::AGENT_NAMESPACE);
        let pods = Pods { pull_secret: logins.is_some(), ..pods.clone() };
        let data = json!({"data": {"kubeconfig": BASE64_STANDARD.encode(bootstrap_kubeconfig)}});
        let mut objects =
            vec![namespace(home), manifest("v1", "Secret", &Key::new(home, place::BOOTSTRAP_SECRET), data)];
        objects.extend(logins.map(|logins| pull_secret(home, logins)));
        objects.extend(deployer::objects(side, home, &pods));
        objects.push(deployer::request(side, &pods, json!({"clusterName": cluster})));
        Self { cluster: cluster.into(), image: pods.image, crd: side.crd(), objects }
    }

    pub fn everything(&self) -> Vec<Value> {
        [&self.crd].into_iter().chain(&self.objects).cloned().collect()
    }

    pub fn bootstrap_secret(&self) -> Vec<Value> {
        self.objects
            .iter()
            .filter(|object| object["metadata"]["name"] == place::BOOTSTRAP_SECRET)
            .cloned()
            .collect()
    }

    /// `yaml` writes one document.
    pub fn secret(&self, token: &Token, yaml: impl Fn(&Value) -> String) -> Value {
        let stream = |objects: &[Value]| {
            objects.iter().map(|object| format!("---\n{}", yaml(object))).collect::<String>()
        };
        let mut secret = token.secret(&secret_key(&self.cluster));
        secret["metadata"]["labels"]["managedcluster-import-controller.open-cluster-management.io/import-secret"] =
            "".into();
        secret["data"]["crds.yaml"] = BASE64_STANDARD.encode(stream(std::slice::from_ref(&self.crd))).into();
        secret["data"]["import.yaml"] = BASE64_STANDARD.encode(stream(&self.objects)).into();
        secret
    }

    /// Deleting the CRD's work, which goes last, is what uninstalls the agent. The other leaves its objects.
    pub fn works(&self, read_only: bool) -> [Value; 2] {
        let work = |key: Key, annotations: Value, objects: &[Value], mut spec: Value| {
            spec["workload"]["manifests"] = objects.into();
            if read_only {
                spec["manifestConfigs"] = objects.iter().map(observed).collect();
            }
            let metadata = json!({"labels": {WORKS_LABEL: "true"}, "annotations": annotations});
            let resource = ManifestWork::RESOURCE;
            manifest(
                &resource.api_version(),
                &resource.kind,
                &key,
                json!({"metadata": metadata, "spec": spec}),
            )
        };
        let last = json!({"open-cluster-management.io/cleanup-priority": "100"});
        let orphan = json!({"deleteOption": {"propagationPolicy": "Orphan"}});
        [
            work(crd_work_key(&self.cluster), last, std::slice::from_ref(&self.crd), json!({})),
            work(work_key(&self.cluster), json!({IMAGE: self.image}), &self.objects, orphan),
        ]
    }
}

fn observed(object: &Value) -> Value {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let version = text(&object["apiVersion"]);
    let identifier = json!({
        "group": muster_api::Resource::split_api_version(&version).0,
        // True of every kind in a bundle.
        "resource": format!("{}s", text(&object["kind"]).to_lowercase()),
        "namespace": text(&object["metadata"]["namespace"]),
        "name": object["metadata"]["name"],
    });
    json!({"resourceIdentifier": identifier, "updateStrategy": {"type": "ReadOnly"}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_back_and_kept_until_a_fifth_is_left() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let token = Token { text: "t".into(), account_uid: "u".into(), created: at(0), expires: at(1000) };
        let secret = Bundle::new("edge", &Pods::running("i"), "k", None).secret(&token, Value::to_string);
        assert!(Token::stored(&serde_json::from_value(secret).unwrap()) == Some(token.clone()));
        assert!(
            token.is_fresh("u", at(799)) && !token.is_fresh("u", at(800)) && !token.is_fresh("new", at(1))
        );
    }

    #[test]
    fn a_long_name_is_shortened_for_its_account() {
        assert_eq!(account("edge").name, "edge-bootstrap-sa");
        assert_eq!(account(&"a".repeat(63)).name.len(), 63);
    }
}
