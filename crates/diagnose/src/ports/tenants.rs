//! The workloads that take ports on nodes, and which of them can end up on the same one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::listeners::{HostPort, host_ports};
use crate::fit;
use crate::snapshot::kinds::WORKLOADS;
use crate::snapshot::{Fields, Object};
use crate::{Snapshot, Subject};

const ROLE: &str = "node-role.kubernetes.io/";

pub struct Tenant<'a> {
    pub id: Subject,
    /// The workload, or one of its pods if that is all there is.
    pub object: &'a Object,
    pub ports: Vec<HostPort>,
    /// The nodes that it is on now.
    pub placed: BTreeSet<&'a str>,
    /// Those, and the nodes that it may be put on. `None` if no node is known.
    pub reach: Option<BTreeSet<&'a str>>,
}

pub fn touches_host(spec: &Value) -> bool {
    spec["hostNetwork"] == true || !host_ports(spec).is_empty()
}

pub fn is_finished(object: &Object) -> bool {
    matches!(object.text("status.phase"), "Succeeded" | "Failed")
        || object.is("Job") && [object.holds("Complete"), object.holds("Failed")].contains(&Some(true))
}

/// The workload at the top of an object's owners, even if those were not collected.
pub fn workload_of(snapshot: &Snapshot, object: &Object) -> Subject {
    let (mut object, namespace) = (object, &object.id.namespace);
    // A CronJob's pod has the longest line of owners. The limit also ends a loop among them.
    for _ in 0..2 {
        let (kind, name) = match object.owner() {
            Some(("Node", node)) => {
                let stem = object.id.name.strip_suffix(node).unwrap_or(&object.id.name);
                return Subject::new("Pod", namespace, stem.trim_end_matches('-'));
            }
            Some(owner @ (kind, _)) if WORKLOADS.contains(&kind) => owner,
            _ => break,
        };
        let owner = Subject::new(kind, namespace, name);
        match (
            snapshot.objects.get(&owner),
            name.strip_suffix(&format!("-{}", object.label("pod-template-hash"))),
        ) {
            (_, Some(deployment)) if kind == "ReplicaSet" => {
                return Subject::new("Deployment", namespace, deployment);
            }
            (Some(found), _) => object = found,
            (None, _) => return owner,
        }
    }
    object.id.clone()
}

impl<'a> Tenant<'a> {
    pub fn new(id: Subject, object: &'a Object, nodes: &[&'a Object]) -> Self {
        let pinned = object.is("Pod") && object.has("spec.nodeName");
        let open = nodes.iter().filter(|node| !pinned && fit::may_land(object, node));
        let mut reach =
            (!nodes.is_empty() || pinned).then(|| open.map(|node| node.id.name.as_str()).collect());
        if let Some(node) = object.pod_spec()["nodeName"].as_str() {
            reach = Some(BTreeSet::from([node]));
        }
        Self { id, object, ports: host_ports(object.pod_spec()), placed: BTreeSet::new(), reach }
    }

    /// All that the snapshot has.
    pub fn all(snapshot: &'a Snapshot) -> Vec<Self> {
        let nodes: Vec<_> = snapshot.objects.values().filter(|it| it.is("Node")).collect();
        let active = |it: &&Object| touches_host(it.pod_spec()) && !is_finished(it) && fit::replicas(it) > 0;
        let workloads = snapshot.objects.values().filter(|it| WORKLOADS.contains(&it.id.kind.as_str()));
        let pods = snapshot.objects.values().filter(|it| it.is("Pod"));
        let mut tenants = BTreeMap::new();
        for object in workloads.filter(|it| workload_of(snapshot, it) == it.id).chain(pods).filter(active) {
            let id = workload_of(snapshot, object);
            let tenant = tenants.entry(id.clone()).or_insert_with(|| Self::new(id, object, &nodes));
            if let Some(node) = object.at("spec.nodeName").as_str() {
                tenant.placed.insert(node);
                tenant.reach.iter_mut().for_each(|reach| reach.extend([node]));
                // A pod of an earlier revision may still hold other ports.
                let mut ports = host_ports(object.pod_spec());
                ports.retain(|port| !tenant.ports.iter().any(|held| held.clashes(port)));
                tenant.ports.extend(ports);
            }
        }
        tenants.into_values().collect()
    }

    /// Whether it runs on every node that it can.
    pub fn is_everywhere(&self) -> bool {
        self.id.kind == "DaemonSet" || self.object.pod_spec().has("nodeName")
    }

    /// The nodes that the two can share: `None` if there is none, and empty if their names are not known.
    pub fn meets(&self, other: &Self) -> Option<Vec<&'a str>> {
        let together: Vec<_> = self.placed.intersection(&other.placed).copied().collect();
        if !together.is_empty() && self.id != other.id {
            return Some(together);
        }
        if fit::shuns(self.object, other.object) || fit::shuns(other.object, self.object) {
            return None;
        }
        match (&self.reach, &other.reach) {
            (Some(a), Some(b)) => {
                Some(a.intersection(b).copied().collect::<Vec<_>>()).filter(|it| !it.is_empty())
            }
            _ => could_share(self.object.pod_spec(), other.object.pod_spec()).then(Vec::new),
        }
    }

    /// Whether, going by selectors alone, it may use every node that the other may.
    pub fn encloses(&self, other: &Self) -> bool {
        let (wide, narrow) = (alternatives(self.object.pod_spec()), alternatives(other.object.pod_spec()));
        let follows = |wide: &[Test], narrow: &[Test]| {
            wide.iter().all(|test| is_usual(test) || narrow.iter().any(|given| implies(given, test)))
        };
        self.reach.is_none() && narrow.iter().all(|narrow| wide.iter().any(|wide| follows(wide, narrow)))
    }

    /// What a registry might know it by.
    pub fn names(&self) -> String {
        let images = self.object.containers().map(|it| {
            let image = it.text("image").rsplit('/').next().unwrap_or_default();
            format!("{} {}", it.text("name"), image.split([':', '@']).next().unwrap_or_default())
        });
        format!("{} {} {}", self.id.namespace, self.id.name, images.collect::<Vec<_>>().join(" "))
    }
}

/// A label's key, an operator and its values.
type Test<'a> = (&'a str, &'a str, Vec<&'a str>);

/// A node must pass all the tests of one of these.
fn alternatives<'a>(spec: &'a Value) -> Vec<Vec<Test<'a>>> {
    let equal = spec.entries("nodeSelector").map(|(key, value)| (key.as_str(), "In", vec![value.text("")]));
    let equal: Vec<_> = equal.collect();
    let test = |it: &'a Value| (it.text("key"), it.text("operator"), it.texts("values").collect());
    let term = |term: &'a Value| {
        let tests = term.items("matchExpressions").iter().chain(term.items("matchFields"));
        equal.iter().cloned().chain(tests.map(test)).collect()
    };
    match fit::required_terms(spec) {
        [] => vec![equal],
        terms => terms.iter().map(term).collect(),
    }
}

fn is_usual((key, operator, values): &Test) -> bool {
    key.ends_with("kubernetes.io/os") && *operator == "In" && values.contains(&"linux")
}

/// Whether a node that passes the first passes the second. A role's value says nothing.
fn implies(given: &Test, wanted: &Test) -> bool {
    let role = |key: &str| key.strip_prefix(ROLE).map(|role| role.replace("master", "control-plane"));
    match (given.1, wanted.1) {
        ("In" | "Exists", "In" | "Exists") if role(given.0).is_some() => role(given.0) == role(wanted.0),
        ("In", "Exists") => given.0 == wanted.0,
        ("In", "In") => given.0 == wanted.0 && given.2.iter().all(|value| wanted.2.contains(value)),
        _ => given == wanted,
    }
}

/// Whether some node could satisfy both. One that is a worker is taken not to be a control plane.
fn could_share(a: &Value, b: &Value) -> bool {
    let excludes = |(key, operator, values): &Test, (other_key, other_operator, others): &Test| {
        let needs_label = matches!(*operator, "In" | "Exists");
        match (*operator, *other_operator) {
            _ if key != other_key => {
                let roles = key.strip_prefix(ROLE).zip(other_key.strip_prefix(ROLE));
                needs_label
                    && matches!(*other_operator, "In" | "Exists")
                    && matches!(roles, Some(("worker", "master" | "control-plane")))
            }
            ("In", "In") => !values.iter().any(|value| others.contains(value)),
            ("In", "NotIn") => values.iter().all(|value| others.contains(value)),
            (_, "DoesNotExist") => needs_label,
            _ => false,
        }
    };
    let agree =
        |a: &[Test], b: &[Test]| a.iter().all(|x| b.iter().all(|y| !excludes(x, y) && !excludes(y, x)));
    let (a, b) = (alternatives(a), alternatives(b));
    a.iter().any(|a| b.iter().any(|b| agree(a, b)))
}
