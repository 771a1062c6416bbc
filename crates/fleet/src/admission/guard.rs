//! The protective rules, as decisions. Every refusal here is a 403.
//!
//! A cluster without a set label counts as a member of `default`, so the answer is the same whether or
//! not the defaulting webhook has run. Status writes need no rule: the API server drops whatever they
//! say about metadata and spec.

use muster_api::Key;
use muster_api::addon::names::annotation::REGISTRIES;
use muster_api::names::annotation::{AGENT_KEY, AUTH, AUTO_ACCEPTED, VARIATIONS};
use muster_api::names::label::CLUSTER_SET;
use muster_api::names::place;
use serde_json::{Value, json};

use super::labels::AllowList;
use super::{Write, hub_user, items, text};
use crate::registration::approval::bootstrap_user;
use crate::rollout::revision::source;

pub(super) const HUB_ANNOTATIONS: [&str; 3] =
    ["open-cluster-management.io/retain-namespace", AUTO_ACCEPTED, REGISTRIES];
pub(super) const HUB_ANNOTATION_PREFIXES: [&str; 3] =
    ["addon.open-cluster-management.io/", "import.open-cluster-management.io/", "muster.dev/"];
/// Followed by a cluster's name, these are the groups of its identity.
pub(super) const MEMBER_GROUPS: [&str; 2] = ["system:open-cluster-management:", "open-cluster-management:"];

// In a message, `{}` stands for the thing at fault.
pub const SELF_ACCEPTANCE: &str = "a cluster cannot accept itself";
pub(super) const OWN_ACCEPTANCE: &str =
    "a cluster cannot accept itself: leave spec.hubAcceptsClient off, and run `muster accept {}` on the hub";
pub(super) const OWN_SET: &str = "a cluster cannot choose its set, and joins only `default`: leave label {} \
    for the hub's administrator to change";
pub(super) const OWN_FIELD: &str =
    "a cluster cannot set or change its own {}: leave that to the hub's administrator";
pub(super) const OWN_ANNOTATION: &str =
    "a cluster cannot set or change its own annotation {}: leave that to the hub's administrator";
pub(super) const OWN_LABEL: &str = "a cluster cannot set or change its own label {}: the hub's administrator \
    can set it, or see whether `muster init --allow-label` may allow it";
pub(super) const FIXED_KEY: &str = "annotation muster.dev/agent-key cannot be changed or removed: to use another \
    key, import the cluster, or run `muster detach {}` and join again";

/// A policy can afford only so many access checks.
pub(super) const SOURCE_LIMIT: usize = 10;
pub(super) const TOO_MANY_SOURCES: &str =
    "at most {} manifests may have muster.dev/secret-from: put the others in another replica set";

/// A right that RBAC grants on a name, for something that is not a request of its own.
#[derive(Debug, PartialEq)]
pub struct Right {
    pub(super) verb: &'static str,
    pub(super) group: &'static str,
    pub(super) resource: &'static str,
    pub(super) subresource: &'static str,
    deed: &'static str,
}

pub(super) const ACCEPT: &Right = &Right {
    verb: "update",
    group: "register.open-cluster-management.io",
    resource: "managedclusters",
    subresource: "accept",
    deed: "accept cluster {}",
};
pub(super) const JOIN: &Right = &Right {
    verb: "create",
    group: muster_api::cluster::GROUP,
    resource: "managedclustersets",
    subresource: "join",
    deed: "move a cluster into or out of set {}",
};
pub(super) const BIND: &Right = &Right { subresource: "bind", deed: "bind set {}", ..*JOIN };
pub(super) const EXECUTE: &Right = &Right {
    verb: "execute-as",
    group: muster_api::work::GROUP,
    resource: "manifestworks",
    subresource: "",
    deed: "have a work executed as {}",
};

pub(super) const DELIVER: &Right =
    &Right { verb: "get", group: "", resource: "secrets", subresource: "", deed: "have Secret {} delivered" };

impl Right {
    pub(super) fn message(&self) -> String {
        let Self { verb, group, resource, subresource, deed } = self;
        let slash = if subresource.is_empty() { "" } else { "/" };
        let group = if group.is_empty() { "core" } else { group };
        format!(
            "you may not {deed}: ask the hub's administrator for `{verb}` on {resource}{slash}{subresource} \
             of that name, in API group {group}"
        )
    }
}

/// A right that the writer must have.
#[derive(Debug, PartialEq)]
pub struct Need<'a> {
    right: &'static Right,
    namespace: &'a str,
    name: String,
}

impl Need<'_> {
    fn global(right: &'static Right, name: &str) -> Self {
        Self { right, namespace: "", name: name.into() }
    }

    /// The `resourceAttributes` of an access review.
    pub fn attributes(&self) -> Value {
        let Right { verb, group, resource, subresource, .. } = self.right;
        json!({
            "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "namespace": self.namespace, "name": self.name,
        })
    }

    pub fn refusal(&self) -> String {
        self.right.message().replace("{}", &self.name)
    }
}

/// The rights that a write takes, or why no right would do.
pub fn judge<'a>(write: &'a Write, allowed: &AllowList) -> Result<Vec<Need<'a>>, String> {
    let (new, old) = (&write.object, &write.old_object);
    let mut needs = Vec::new();
    match text(&new["kind"]) {
        "ManagedCluster" => {
            check_cluster(write, allowed).map_err(|(message, culprit)| message.replace("{}", culprit))?;
            needs.extend(write.accepts().then(|| Need::global(ACCEPT, write.name())));
            if write.creates() {
                needs.push(Need::global(JOIN, set(new)));
            } else if set(new) != set(old) {
                needs.extend([set(new), set(old)].map(|name| Need::global(JOIN, name)));
            }
        }
        "ManagedClusterSetBinding" => {
            // Only a webhook that may be down keeps the two names equal.
            let bound = text(&new["spec"]["clusterSet"]);
            if write.creates() || bound != text(&old["spec"]["clusterSet"]) {
                needs.extend([bound, write.name()].map(|name| Need::global(BIND, name)));
                needs.dedup();
            }
        }
        "ManifestWork" => {
            if let Some(name) = executor(new).filter(|name| Some(name) != executor(old).as_ref()) {
                needs.push(Need { right: EXECUTE, namespace: text(&new["metadata"]["namespace"]), name });
            }
        }
        "ManifestWorkReplicaSet" => {
            let variations = |set: &'a Value| &set["metadata"]["annotations"][VARIATIONS];
            if new["spec"] != old["spec"] || variations(new) != variations(old) {
                let manifests = items(&new["spec"]["manifestWorkTemplate"]["workload"]["manifests"]);
                let namespace = text(&new["metadata"]["namespace"]);
                let sources = manifests.iter().filter_map(source);
                needs.extend(sources.map(|name| Need { right: DELIVER, namespace, name: name.into() }));
            }
            if needs.len() > SOURCE_LIMIT {
                return Err(TOO_MANY_SOURCES.replace("{}", &SOURCE_LIMIT.to_string()));
            }
        }
        other => return Err(format!("there are no rules for the kind {other:?}")),
    }
    Ok(needs)
}

pub fn is_agent_of(cluster: &str, user: &str, groups: &[String]) -> bool {
    user == Key::new(cluster, place::CLUSTER_ACCOUNT).user()
        || MEMBER_GROUPS.iter().any(|prefix| groups.contains(&format!("{prefix}{cluster}")))
}

fn check_cluster<'a>(write: &'a Write, allowed: &AllowList) -> Result<(), (&'static str, &'a str)> {
    let (new, old, name, user) = (&write.object, &write.old_object, write.name(), &write.user_info);
    let old_key = &old["metadata"]["annotations"][AGENT_KEY];
    if !old_key.is_null()
        && new["metadata"]["annotations"][AGENT_KEY] != *old_key
        && user.username != hub_user()
    {
        return Err((FIXED_KEY, name));
    }
    let member = is_agent_of(name, &user.username, &user.groups);
    let joiner =
        user.username == bootstrap_user() || user.groups.iter().any(|group| group == place::BOOTSTRAP_GROUP);
    if !member && !joiner {
        return Ok(());
    }

    if write.accepts() {
        return Err((OWN_ACCEPTANCE, name));
    }
    if set(new) != set(old) || (set_label(new).is_empty() && !set_label(old).is_empty()) {
        return Err((OWN_SET, CLUSTER_SET));
    }
    if !taints(new).eq(taints(old)) {
        return Err((OWN_FIELD, "spec.taints"));
    }
    for (field, path) in
        [("finalizers", "metadata.finalizers"), ("ownerReferences", "metadata.ownerReferences")]
    {
        if items(&new["metadata"][field]) != items(&old["metadata"][field]) {
            return Err((OWN_FIELD, path));
        }
    }
    let is_the_hubs = |key: &&str| {
        (HUB_ANNOTATIONS.contains(key) || HUB_ANNOTATION_PREFIXES.iter().any(|start| key.starts_with(start)))
            && !(write.creates() && [AGENT_KEY, AUTH].contains(key))
            && !(member && *key == AGENT_KEY)
    };
    if let Some(key) = changed(write, "annotations").find(is_the_hubs) {
        return Err((OWN_ANNOTATION, key));
    }
    let forbidden = changed(write, "labels").find(|key| *key != CLUSTER_SET && !allowed.allows(key));
    forbidden.map_or(Ok(()), |key| Err((OWN_LABEL, key)))
}

/// The keys of a map in the metadata that the write adds, alters or removes.
fn changed<'a>(write: &'a Write, map: &str) -> impl Iterator<Item = &'a str> {
    let (new, old) = (&write.object["metadata"][map], &write.old_object["metadata"][map]);
    let keys = [new, old].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
    keys.map(String::as_str).filter(move |key| new[*key] != old[*key])
}

fn set_label(cluster: &Value) -> &str {
    text(&cluster["metadata"]["labels"][CLUSTER_SET])
}

fn set(cluster: &Value) -> &str {
    Some(set_label(cluster)).filter(|name| !name.is_empty()).unwrap_or(place::DEFAULT_SET)
}

/// A Go client writes back an absent time as null, and an empty value as absent.
fn taints(cluster: &Value) -> impl Iterator<Item = [&str; 4]> {
    let all = items(&cluster["spec"]["taints"]).iter();
    all.map(|taint| ["key", "value", "effect", "timeAdded"].map(|field| text(&taint[field])))
}

fn executor(work: &Value) -> Option<String> {
    let account = work.pointer("/spec/executor/subject/serviceAccount")?;
    Some(Key::new(text(&account["namespace"]), text(&account["name"])).user())
}

#[test]
fn a_review_of_anything_else_is_refused() {
    for object in [json!(null), json!("text"), json!({"kind": "Pod"}), json!([{"kind": "ManagedCluster"}])] {
        assert!(judge(&Write { object, ..Write::default() }, &AllowList::default()).is_err());
    }
    assert!(OWN_ACCEPTANCE.starts_with(SELF_ACCEPTANCE));
}
