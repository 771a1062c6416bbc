//! Scheduling and nodes. The scheduler counts nodes by the first filter that each fails, and often leaves
//! out the taint, label or amount, which the pod and the nodes supply.

use std::collections::BTreeMap;

use muster_expr::Quantity;
use serde_json::{Value, json};

use super::{Area, ports};
use crate::Cause::*;
use crate::cause::{Depth, Stage};
use crate::clue::{Clue, Scene};
use crate::fit::{CORDON, required_terms, tolerates, written};
use crate::graph::selects;
use crate::snapshot::{Fields, Object, quantity};
use crate::symptom::{heading, pod::stage};
use crate::text::{around, some_of};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area =
    Area { wording: &[no_nodes, unschedulable, turned_away], state: &[unplaced, ailing_node] };

const TAINTED: &[&str] = &["taint", "were unschedulable", "were not ready", "pressure"];
const UNSELECTED: &[&str] = &["node affinity", "node selector", "matchnodeselector", "nodeaffinity"];
const APART: &[&str] = &[
    "anti-affinity",
    "pod affinity",
    "topology spread",
    "volume node affinity",
    "volume zone",
    "persistentvolume's node affinity",
];
const SHORT: &[&str] = &["insufficient ", "too many pods", "max volume count"];

fn no_nodes(clue: &Clue) -> Option<Verdict> {
    clue.any(&["no nodes available to schedule", "0/0 nodes are available"])?;
    Some(
        without_nodes()
            .quoting(&clue.excerpt(200))
            .because(&clue.source, clue.excerpt(400))
            .naming(clue.named_pod()),
    )
}

pub fn without_nodes() -> Verdict {
    let remedy = "Add a node, or find why none has registered (`kubectl get nodes`, `kubectl get csr`).";
    Verdict::new(NoNodes, "cannot be scheduled: the cluster has no nodes", remedy).fault("cluster")
}

fn unschedulable(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "nodes are available",
        "node(s) ",
        "no nodes are available",
        "trigger scale-up",
        "failedscheduling",
        "pod predicate ",
        "rejected: predicate ",
    ])?;
    // What follows is about preemption, which counts the same nodes again.
    let tally = clue.lower.split("preemption:").next().unwrap_or_default();
    let says = |phrases| crate::text::has_any(tally, phrases);
    let scene = &clue.scene;
    let taints: Vec<_> = re!(r"taint \{([^}]*)\}")
        .each(&clue.text)
        .map(|[taint]| taint.replace(": ", "=").trim_end_matches([' ', '=', ':']).to_owned())
        .collect();
    let reserved = |taint: &String| {
        taint.contains("/master") || taint.contains("/control-plane") || taint.contains("CriticalAddonsOnly")
    };

    // A node that fails a late filter has passed the early ones, so the latest filter is the obstacle.
    let verdict = if says(&["persistent volumes to bind", "persistentvolumeclaim"]) {
        return None;
    } else if says(APART) {
        let what = "cannot be scheduled: no node that could take it meets its rules of affinity, spread or volume placement";
        Verdict::new(NodeSelectorMismatch, what, "Add a node where those rules are met, or relax them.")
            .when(says(SHORT), |_| short_of(scene, &lacking(clue)).likely())
    } else if says(SHORT) {
        short_of(scene, &lacking(clue))
    } else if says(&["free ports", "podfitshostports", "nodeports"]) {
        ports::host_port_taken(scene)
    } else if let Some(verdict) =
        scene.pod().filter(|_| says(TAINTED) || says(UNSELECTED)).and_then(|pod| by_nodes(scene, pod))
    {
        verdict
    } else if says(UNSELECTED) && (!says(TAINTED) || taints.iter().all(reserved)) {
        unselected(scene).when(says(TAINTED), Verdict::likely)
    } else if says(TAINTED) {
        let others: Vec<_> = taints.iter().filter(|taint| !reserved(taint)).cloned().collect();
        let cordoned = says(&["were unschedulable"]).then(|| CORDON.to_owned());
        let others: Vec<_> = others.into_iter().chain(cordoned).collect();
        let told = || {
            let of_nodes =
                scene.graph.held("Node", "").flat_map(|node| node.items("spec.taints")).map(written);
            // A toleration is written the same way, and followed by `op=` or `for`.
            let loose = re!(r"([\w./-]+(?:=[\w.-]*)?:No(?:Schedule|Execute))(?:[^ ]| [^of]|$)");
            let mut told: Vec<_> = of_nodes.chain(scene.nearby(loose)).collect();
            told.sort_by_key(reserved);
            told
        };
        let named: Vec<_> = if !others.is_empty() {
            others
        } else if !taints.is_empty() {
            taints
        } else {
            told()
        };
        tainted(&named).when(says(UNSELECTED), Verdict::likely)
    } else {
        return None;
    };
    let quote = re!(r"\d+/\d+ nodes are available.*?(?:\. (?:no new claims|preemption)|$)").find(&clue.text);
    let quote = quote.map_or_else(
        || clue.excerpt(300),
        |quote| quote.trim_end_matches("preemption").trim_end_matches("no new claims").into(),
    );
    // A cluster that is adding a node, or whose nodes have only just come, will have room in a moment.
    let growing = scene.graph.snapshot.live
        && scene.pod().is_some_and(|pod| {
            let awaited = scene
                .graph
                .held_events(pod)
                .iter()
                .any(|event| matches!(event.reason.as_str(), "TriggeredScaleUp" | "Nominated"));
            scene.graph.is_recent(pod.time("metadata.creationTimestamp"), 600)
                && (awaited || pod.has("status.nominatedNodeName"))
        });
    Some(
        verdict
            .quoting(&quote)
            .because(&clue.source, clue.excerpt(800))
            .naming(clue.named_pod())
            .when(growing, Verdict::possible),
    )
}

fn lacking(clue: &Clue) -> Vec<String> {
    let named = re!(r"Insufficient ([\w./-]*\w)").each(&clue.text).map(|[resource]| resource.to_owned());
    let mut lacking: Vec<_> = named.chain(clue.has(&["too many pods"]).then(|| "pods".into())).collect();
    lacking.sort();
    lacking.dedup();
    lacking
}

/// What the pod's containers request together.
pub fn requests(pod: &Object, section: &str) -> BTreeMap<String, Quantity> {
    let mut sum = BTreeMap::<String, Quantity>::new();
    for container in pod.pod_spec().items("containers") {
        // A limit stands in for a request that is not given.
        let mut own: BTreeMap<_, _> = container.entries("resources.limits").collect();
        own.extend(container.at("resources").entries(section));
        own.into_iter()
            .filter_map(|(name, amount)| Some((name, quantity(amount)?)))
            .for_each(|(name, amount)| *sum.entry(name.clone()).or_default() += amount);
    }
    sum
}

fn short_of(scene: &Scene, resources: &[String]) -> Verdict {
    let asked = scene.object.map(|pod| requests(pod, "requests")).unwrap_or_default();
    let amounts = resources.iter().filter_map(|resource| {
        let offers = scene
            .graph
            .list("Node", "")
            .filter_map(|node| quantity(&node.at("status.allocatable")[resource]));
        let largest =
            offers.max_by_key(|offer| offer.nanos()).map(|offer| offer.to_string()).unwrap_or_default();
        Some(format!(
            "{resource} {}{}",
            asked.get(resource)?,
            around(", where the largest node has ", &largest, " in all")
        ))
    });
    let names = Some(some_of(resources, 4)).filter(|names| !names.is_empty()).unwrap_or("capacity".into());
    let what = format!(
        "cannot be scheduled: no node has enough free {names}{}",
        around(". It requests ", &some_of(amounts, 4), "")
    );
    Verdict::new(
        InsufficientResources,
        what,
        format!("Lower its requests, free {names} on a node, or add a node that is large enough."),
    )
}

pub fn unselected(scene: &Scene) -> Verdict {
    let spec = scene.object.map_or(&Value::Null, Object::pod_spec);
    let labels = spec.entries("nodeSelector").map(|(key, value)| format!("{key}={}", value.shown("")));
    let terms = required_terms(spec).iter().flat_map(|term| term.items("matchExpressions"));
    let terms = terms.map(|it| {
        format!(
            "{} {} {}",
            it.text("key"),
            it.text("operator"),
            it.texts("values").collect::<Vec<_>>().join(",")
        )
    });
    let wanted = some_of(labels.chain(terms.map(|term| term.trim().to_owned())), 5);
    // In a paste, the selector may stand in a piece that belongs to no object.
    let loose = || {
        let written = re!(r#"(?:nodeSelector"?|Node-Selectors):[\s{"]*([\w./-]+"?(?:=|: ?)"?[\w.-]+)"#);
        scene.nearby(written).map(|it| it.replace(['"', ' '], "").replace(':', "="))
    };
    let wanted = Some(wanted).filter(|it| !it.is_empty()).or_else(loose).unwrap_or_default();
    let what = format!(
        "cannot be scheduled: no node that it may use matches its node selector or affinity{}",
        around(" (", &wanted, ")")
    );
    Verdict::new(
        NodeSelectorMismatch,
        what,
        "Label a node to match (`kubectl get nodes --show-labels`), or correct the selector.",
    )
    .fault(wanted)
}

pub fn tainted(taints: &[String]) -> Verdict {
    let names = some_of(taints, 4);
    let what = format!(
        "cannot be scheduled: every node that it could use has a taint that it does not tolerate{}",
        around(", ", &names, "")
    );
    let remedy = if names.contains(CORDON) {
        "Uncordon a node (`kubectl uncordon`), once whatever it was cordoned for is done."
    } else if names.contains("uninitialized") {
        "The cloud controller manager removes that taint when it has initialised a node: find why it has not."
    } else if names.contains("node.kubernetes.io/") {
        "That taint follows the node's condition, so mend the node (`kubectl describe node`)."
    } else if names.contains("node-role.kubernetes.io/") {
        "Add worker nodes, or let this pod run on those nodes with a toleration."
    } else {
        "Add a toleration to the pod, or take the taint off a node (`kubectl describe nodes` lists them)."
    };
    let lead = names.contains("node.kubernetes.io/").then_some(Lead::Any("Node"));
    // Missing or ailing workers have a cause of their own.
    let follows = lead.is_some() || names.contains("node-role.kubernetes.io/");
    Verdict::new(UntoleratedTaint, what, remedy)
        .fault(names)
        .lead(lead)
        .when(follows, |verdict| verdict.depth(Depth::Account))
}

/// Repeats the scheduler's first two filters on the nodes themselves.
fn by_nodes(scene: &Scene, pod: &Object) -> Option<Verdict> {
    let nodes: Vec<_> = scene.graph.list("Node", "").collect();
    if pod.partial || nodes.is_empty() || nodes.iter().any(|node| node.partial) {
        return None;
    }
    let spec = pod.pod_spec();
    let fits = |term: &Value, node: &Object| {
        term.items("matchFields").iter().all(|field| {
            field.texts("values").any(|name| name == node.id.name) == (field["operator"] == "In")
        }) && term.items("matchExpressions").iter().all(|it| {
            matches!(it.text("operator"), "Gt" | "Lt") || selects(&json!({"matchExpressions": [it]}), node)
        })
    };
    let matching = |node: &&&Object| {
        selects(spec.at("nodeSelector"), node)
            && (required_terms(spec).is_empty() || required_terms(spec).iter().any(|term| fits(term, node)))
    };
    let mut obstacles = Vec::new();
    for node in nodes.iter().filter(matching) {
        let cordon = json!({"key": CORDON, "effect": "NoSchedule"});
        let all = node
            .items("spec.taints")
            .iter()
            .chain((*node.at("spec.unschedulable") == true).then_some(&cordon));
        let taint = all.into_iter().find(|taint| {
            taint["effect"] != "PreferNoSchedule"
                && !spec.items("tolerations").iter().any(|it| tolerates(it, taint))
        })?;
        obstacles.push((written(taint), node));
    }
    // The control plane's taint is there on purpose, so any other comes first.
    obstacles.sort_by_key(|(taint, _)| taint.starts_with("node-role.kubernetes.io/"));
    Some(match obstacles.first() {
        None => unselected(scene),
        Some((first, node)) => tainted(&obstacles.iter().map(|(taint, _)| taint.clone()).collect::<Vec<_>>())
            .because(&node.id, format!("taint {first}")),
    })
}

/// For a pod about which the scheduler has said nothing.
fn unplaced(scene: &Scene, pod: &Object) -> Option<Verdict> {
    if !pod.is("Pod")
        || pod.partial
        || stage(pod) != Stage::Schedule
        || pod.has("spec.schedulingGates")
        || !pod.condition("PodScheduled").is_none_or(|it| it.text("message").is_empty())
    {
        return None;
    }
    if scene.graph.want(crate::Want::all("Node", "")) && scene.graph.held("Node", "").next().is_none() {
        let young = scene.graph.is_recent(pod.time("metadata.creationTimestamp"), 3);
        return Some(without_nodes().because("list of nodes", "no nodes").when(young, Verdict::possible));
    }
    let too_much = requests(pod, "requests").into_iter().filter(|(resource, asked)| {
        let offers = scene.graph.held("Node", "").filter(|node| node.has("status.allocatable"));
        let largest = offers
            .map(|node| quantity(&node.at("status.allocatable")[resource]).map_or(0, Quantity::nanos))
            .max();
        largest.is_some_and(|largest| largest < asked.nanos())
    });
    let too_much: Vec<_> = too_much.map(|(resource, _)| resource).collect();
    let verdict =
        by_nodes(scene, pod).or_else(|| (!too_much.is_empty()).then(|| short_of(scene, &too_much)))?;
    Some(
        verdict.likely().depth(Depth::Link).because(format!("status of {}", pod.id), "Pending, with no node"),
    )
}

/// The kubelet refuses or evicts a pod that the scheduler has placed.
fn turned_away(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "was low on resource",
        "didn't have enough resource",
        "ephemeral local storage usage exceeds",
        "exceeded its local ephemeral storage limit",
        "usage of emptydir volume",
        "the node had condition: [",
    ])?;
    let resource = clue.find(re!(r"resource: \[?([\w./-]*\w)"));
    let evicted = !clue.has(&["didn't have enough"]);
    let cause = if evicted && resource == "memory" { OutOfMemory } else { InsufficientResources };
    let what = format!(
        "was {} its node for lack of {}",
        if evicted { "evicted from" } else { "refused by" },
        if resource.is_empty() { "room" } else { resource }
    );
    Some(clue.verdict(
        cause,
        what,
        "Set requests and limits that match what it uses, and free or add capacity on the node.",
    ))
}

fn ailing_node(_: &Scene, node: &Object) -> Option<Verdict> {
    if !node.is("Node") {
        return None;
    }
    let pressure = ["MemoryPressure", "DiskPressure", "PIDPressure"]
        .into_iter()
        .find(|kind| node.holds(kind) == Some(true));
    let condition = node.condition(pressure.unwrap_or("Ready"))?;
    let verdict = match pressure {
        Some(pressure) => Verdict::new(
            InsufficientResources,
            format!("is under {pressure}"),
            "Free that resource on the node, or give it more.",
        )
        .depth(Depth::Effect),
        None if node.holds("Ready") == Some(true) => return None,
        None => Verdict::new(
            NodeNotReady,
            "is not ready",
            "Check that the machine is up, then read its kubelet's log (`journalctl -u kubelet`).",
        )
        .depth(Depth::Symptom),
    };
    Some(verdict.because(format!("condition of {}", node.id), heading(condition)))
}
