//! What the hub makes so that an add-on can reach it: an account for its tokens, and its role bindings.

use muster_api::addon::KubeClientDriver;
use muster_api::addon::names::condition::TOKEN_READY;
use muster_api::addon::names::label;
use muster_api::addon::template::{AddOnTemplateSpec, CredentialType, PermissionType};
use muster_api::builtin::{RBAC, ROLE, ROLE_BINDING, SERVICE_ACCOUNT};
use muster_api::csr::CLIENT_SIGNER;
use muster_api::names::label::CLUSTER_NAME;
use muster_api::{Condition, Key, Meta, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{MemberStatus, identity};
use crate::digest;
use crate::manifests::group;
use crate::registration::grants::rule_for;
use crate::registration::subject::cluster_group;

pub const KINDS: [&Resource; 3] = [SERVICE_ACCOUNT, ROLE, ROLE_BINDING];

pub struct Grant {
    pub resource: &'static Resource,
    pub object: Value,
    /// Bindings of one add-on can want the same name, and all but the first then get this one.
    pub other_name: Option<String>,
}

/// All that the hub remembers of a grant.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Held {
    pub key: Key,
    pub uid: String,
    /// As `cluster/add-on`.
    pub member: String,
    pub for_tokens: bool,
    role: u64,
    content: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    metadata: Meta,
    rules: Value,
    subjects: Value,
    role_ref: Value,
}

impl From<Stored> for Held {
    fn from(Stored { metadata, rules, subjects, role_ref }: Stored) -> Self {
        let [cluster, addon] = [CLUSTER_NAME, label::NAME].map(|it| metadata.label(it).unwrap_or_default());
        Self {
            key: metadata.key(),
            member: Key::new(cluster, addon).to_string(),
            for_tokens: metadata.label(label::TOKEN_PART).is_some(),
            role: digest(&role_ref),
            content: digest(&(rules, subjects)),
            uid: metadata.uid,
        }
    }
}

impl Grant {
    fn new(resource: &'static Resource, key: &Key, member: &Key, mut object: Value) -> Self {
        let labels = json!({label::MADE: "true", label::NAME: member.name, CLUSTER_NAME: member.namespace});
        object["apiVersion"] = resource.api_version().into();
        object["kind"] = resource.kind.as_ref().into();
        object["metadata"] = json!({"namespace": key.namespace, "name": key.name, "labels": labels});
        Self { resource, object, other_name: None }
    }

    pub fn key(&self) -> Key {
        let [namespace, name] =
            ["namespace", "name"].map(|it| self.object["metadata"][it].as_str().unwrap_or_default());
        Key::new(namespace, name)
    }

    /// Whether `held`, of the same kind and member, is this one, though it may need a repair.
    pub fn is(&self, held: &Held) -> bool {
        held.key.namespace == self.key().namespace && held.role == digest(&self.object["roleRef"])
    }

    pub fn is_intact(&self, held: &Held) -> bool {
        held.content == digest(&(&self.object["rules"], &self.object["subjects"]))
    }
}

pub fn uses_tokens(status: &MemberStatus) -> bool {
    status.kube_client_driver == Some(KubeClientDriver::Token)
        && status.registrations.iter().any(|it| it.signer_name == CLIENT_SIGNER)
}

/// The account comes first. The rest lets the cluster's agent get its tokens.
pub fn for_tokens(member: &Key) -> [Grant; 3] {
    let (account, cluster) = (identity::account(member), &member.namespace);
    let role = Key::new(cluster, format!("{}-token-role", member.name));
    let agent = json!({"kind": "ServiceAccount", "namespace": cluster, "name": muster_api::names::place::CLUSTER_ACCOUNT});
    let agents =
        [group(&cluster_group(cluster)), group(&format!("open-cluster-management:{cluster}")), agent];
    let rules = [rule_for(&account.name, "", &["serviceaccounts/token"], &["create"])];
    let binding =
        json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role.name}, "subjects": agents});
    [
        (SERVICE_ACCOUNT, &account, json!({})),
        (ROLE, &role, json!({"rules": rules})),
        (ROLE_BINDING, &role, binding),
    ]
    .map(|(resource, key, content)| {
        let mut grant = Grant::new(resource, key, member, content);
        grant.object["metadata"]["labels"][label::TOKEN_PART] = "true".into();
        grant.object["metadata"]["labels"][label::TOKEN_OWNER] = member.name.as_str().into();
        grant
    })
}

/// Agents read the UID from the message.
pub fn tokens_ready(account: &Held) -> Condition {
    let message = format!("Tokens can be had for ServiceAccount {} (UID: {})", account.key, account.uid);
    Condition::new(TOKEN_READY, true, "TokenInfrastructureReady", message)
}

pub fn account_uid(status: &MemberStatus) -> Option<&str> {
    let ready = status.conditions.get(TOKEN_READY).filter(|it| it.status == true.into())?;
    Some(ready.message.split_once("UID: ")?.1.split_once(')')?.0)
}

/// They are for this cluster's identity alone. The group that the add-on has on every cluster would let each
/// into all the others' namespaces, and keep its rights after it has gone.
pub fn bindings(template: &AddOnTemplateSpec, member: &Key, by_token: bool) -> Result<Vec<Grant>, String> {
    let user = |name: String| json!({"apiGroup": RBAC, "kind": "User", "name": name});
    let subjects = match by_token {
        true => vec![user(identity::of_token(member).user)],
        false => vec![user(identity::standard(member).user), group(&identity::group(member))],
    };
    let clients = template.registration.iter().filter(|it| it.type_ == CredentialType::KubeClient);
    let mut grants: Vec<Grant> = Vec::new();
    for permission in clients.filter_map(|it| it.kube_client.as_ref()).flat_map(|it| &it.hub_permissions) {
        let (namespace, kind, role) =
            match (permission.type_, &permission.current_cluster, &permission.single_namespace) {
                (PermissionType::CurrentCluster, Some(it), _) => {
                    (&member.namespace, "ClusterRole", &it.cluster_role_name)
                }
                (PermissionType::SingleNamespace, _, Some(it)) => {
                    (&it.namespace, &*it.role_ref.kind, &it.role_ref.name)
                }
                (type_, ..) => {
                    return Err(format!(
                        "a hub permission of type {type_:?} lacks the settings for that type"
                    ));
                }
            };
        let name = format!("open-cluster-management:{}:{}:agent", member.name, kind.to_lowercase());
        let other_name = Some(format!("{name}:{}:{role}", member.namespace));
        let content =
            json!({"roleRef": {"apiGroup": RBAC, "kind": kind, "name": role}, "subjects": subjects});
        let grant =
            Grant { other_name, ..Grant::new(ROLE_BINDING, &Key::new(namespace, name), member, content) };
        if grants.iter().all(|it| it.object != grant.object) {
            grants.push(grant);
        }
    }
    Ok(grants)
}
