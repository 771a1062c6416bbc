//! Which permissions an account lacks to install some objects, all of them at once.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::builtin::RBAC;
use muster_catalog::{items, text};
use muster_runtime::apply::Target;
use serde_json::Value;

/// One verb on one thing. Without a namespace it is cluster-wide; a URL has no group and starts with `/`.
#[derive(Clone, Copy)]
struct Need<'a> {
    namespace: &'a str,
    group: &'a str,
    resource: &'a str,
    name: &'a str,
    verb: &'a str,
}

/// The account's rules by namespace, with the cluster-wide ones under the empty name and in every other.
pub type Held = BTreeMap<String, Vec<Value>>;

fn allows(held: &Held, need: Need) -> bool {
    let has = |list: &Value, wanted: &str| items(list).iter().any(|one| one == "*" || one == wanted);
    let covers = |rule: &Value| {
        let on_target = if need.resource.starts_with('/') {
            let prefix = |url: &Value| {
                text(url).strip_suffix('*').is_some_and(|start| need.resource.starts_with(start))
            };
            items(&rule["nonResourceURLs"]).iter().any(|url| url == need.resource || prefix(url))
        } else {
            let any_parent = need
                .resource
                .split_once('/')
                .is_some_and(|(_, part)| has(&rule["resources"], &format!("*/{part}")));
            let names = items(&rule["resourceNames"]);
            has(&rule["apiGroups"], need.group)
                && (has(&rule["resources"], need.resource) || any_parent)
                && (names.is_empty() || names.iter().any(|name| name == need.name))
        };
        on_target && has(&rule["verbs"], need.verb)
    };
    held.get(need.namespace).is_some_and(|rules| rules.iter().any(covers))
}

/// What a role grants, which whoever makes or binds it must hold too.
fn granted<'a>(role: &'a Value, namespace: &'a str) -> Vec<Need<'a>> {
    let mut needs = Vec::new();
    for rule in items(&role["rules"]) {
        let words = |key: &str| items(&rule[key]).iter().map(text);
        let names: Vec<_> =
            words("resourceNames").chain(items(&rule["resourceNames"]).is_empty().then_some("")).collect();
        let resources =
            words("apiGroups").flat_map(|group| words("resources").map(move |resource| (group, resource)));
        for (group, resource) in resources.chain(words("nonResourceURLs").map(|url| ("", url))) {
            needs.extend(names.iter().flat_map(|name| {
                words("verbs").map(move |verb| Need { namespace, group, resource, name, verb })
            }));
        }
    }
    needs
}

/// Such as `create, patch deployments.apps in namespace ops`.
pub fn missing(targets: &[Target], held: &Held) -> Vec<String> {
    let mut needs = Vec::new();
    for Target { place, desired } in targets {
        let (namespace, name) = (place.key.namespace.as_str(), place.key.name.as_str());
        let own = |verb| Need {
            namespace,
            group: &place.resource.group,
            resource: &place.resource.plural,
            name,
            verb,
        };
        needs.extend(
            ["create", "get", "patch", "delete"]
                .map(own)
                .into_iter()
                .filter(|need| !allows(held, *need))
                .map(|need| Need { name: "", ..need }),
        );
        if place.resource.group != RBAC {
            continue;
        }
        let reference = &desired.body["roleRef"];
        let (power, role) = if reference.is_null() {
            (own("escalate"), Some(&desired.body))
        } else {
            let resource = if reference["kind"] == "Role" { "roles" } else { "clusterroles" };
            let bound = targets.iter().find(|other| {
                other.desired.kind == reference["kind"] && other.place.key.name == reference["name"]
            });
            (
                Need { resource, name: text(&reference["name"]), ..own("bind") },
                bound.map(|role| &role.desired.body),
            )
        };
        if let Some(role) = role.filter(|_| !allows(held, power)) {
            needs.extend(granted(role, namespace).into_iter().filter(|need| !allows(held, *need)));
        }
    }
    let mut verbs: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for Need { namespace, group, resource, name, verb } in needs {
        verbs.entry((namespace, group, resource, name)).or_default().insert(verb);
    }
    let line = |((namespace, group, resource, name), verbs): ((&str, &str, &str, &str), BTreeSet<&str>)| {
        let after =
            |lead: &str, part: &str| if part.is_empty() { String::new() } else { format!("{lead}{part}") };
        let verbs = Vec::from_iter(verbs).join(", ");
        format!(
            "{verbs} {resource}{}{}{}",
            after(".", group),
            after(" named ", name),
            after(" in namespace ", namespace)
        )
    };
    verbs.into_iter().map(line).collect()
}

#[test]
fn a_role_needs_its_own_rules_or_the_power_to_hand_them_out() {
    use muster_api::builtin::{CLUSTER_ROLE, RBAC, ROLE_BINDING};
    use muster_fleet::apply::Desired;
    use muster_fleet::registration::grants::rule;
    use serde_json::json;

    let target = |resource: &muster_api::Resource, namespace: &str, mut body: Value| {
        (body["apiVersion"], body["kind"]) = (resource.api_version().into(), json!(resource.kind));
        body["metadata"] = json!({"namespace": namespace, "name": "shop"});
        let desired = Desired::parse(body).unwrap();
        Target {
            place: muster_runtime::apply::Place {
                resource: resource.clone().into(),
                key: desired.key.clone(),
            },
            desired,
        }
    };
    let rules = json!([rule("", &["pods", "pods/log"], &["get", "list"]), {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    let targets = [
        target(CLUSTER_ROLE, "", json!({"rules": rules})),
        target(ROLE_BINDING, "ops", json!({"roleRef": {"kind": "ClusterRole", "name": "shop"}})),
    ];
    let lacks = |rules: &[Value]| {
        missing(&targets, &["", "ops"].map(|namespace| (namespace.into(), rules.to_vec())).into())
    };
    assert!(lacks(&[rule(RBAC, &["*"], &["*"])]).is_empty());
    assert_eq!(
        lacks(&[
            rule(RBAC, &["clusterroles"], &["create", "get", "patch", "delete", "bind"]),
            rule("", &["pods", "*/log"], &["get"])
        ]),
        [
            "get /metrics",
            "list pods",
            "list pods/log",
            "create, delete, get, patch rolebindings.rbac.authorization.k8s.io in namespace ops"
        ]
    );
}
