//! Where a pod can run and what it takes there, as the scheduler works these out from its spec.

use std::collections::BTreeMap;

use muster_expr::Quantity;
use serde_json::{Value, json};

use crate::graph::selects;
use crate::snapshot::{Fields, Object, quantity};
use crate::text::around;

pub const CORDON: &str = "node.kubernetes.io/unschedulable";

/// By resource.
pub type Amounts = BTreeMap<String, Quantity>;

pub fn required_terms(spec: &Value) -> &[Value] {
    spec.items("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms")
}

/// Whether the pod's node name, selector and affinity allow this node.
pub fn is_selected(spec: &Value, node: &Object) -> bool {
    let by_name =
        |field: &Value| field.texts("values").any(|name| name == node.id.name) == (field["operator"] == "In");
    let by_label = |test: &Value| {
        let order =
            || Some(node.label(test.text("key")).parse::<i64>().ok()?.cmp(&test["values"][0].number("")?));
        match test.text("operator") {
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => selects(&json!({"matchExpressions": [test]}), node),
        }
    };
    let fits = |term: &Value| {
        term.items("matchFields").iter().all(by_name) && term.items("matchExpressions").iter().all(by_label)
    };
    ["", &node.id.name].contains(&spec.text("nodeName"))
        && selects(spec.at("nodeSelector"), node)
        && (required_terms(spec).is_empty() || required_terms(spec).iter().any(fits))
}

/// The first taint that keeps the pods of this workload off the node, as `key=value:Effect`.
pub fn obstacle(workload: &Object, node: &Object) -> Option<String> {
    let spec = workload.pod_spec();
    let cordon = json!({"key": CORDON, "effect": "NoSchedule"});
    let cordon = (*node.at("spec.unschedulable") == true).then_some(&cordon);
    let repels = |taint: &&Value| {
        let about_condition = taint.text("key").starts_with("node.kubernetes.io/");
        // A pod that names its node never meets the scheduler, and a DaemonSet adds tolerations of its own.
        let ignored = taint["effect"] == "PreferNoSchedule"
            || taint["effect"] == "NoSchedule" && spec.has("nodeName")
            || about_condition && workload.is("DaemonSet");
        !ignored && !spec.items("tolerations").iter().any(|it| tolerates(it, taint))
    };
    let taint = node.items("spec.taints").iter().chain(cordon).find(repels)?;
    Some(written(taint))
}

pub fn written(taint: &Value) -> String {
    format!("{}{}:{}", taint.text("key"), around("=", taint.text("value"), ""), taint.text("effect"))
}

pub fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let same = |field| toleration.text(field).is_empty() || toleration.text(field) == taint.text(field);
    same("key")
        && same("effect")
        && (toleration["operator"] == "Exists" || toleration.text("value") == taint.text("value"))
}

pub fn may_land(workload: &Object, node: &Object) -> bool {
    is_selected(workload.pod_spec(), node) && obstacle(workload, node).is_none()
}

/// The pod that it is, or the template of those that it makes.
pub fn template(workload: &Object) -> &Value {
    match workload.id.kind.as_str() {
        "Pod" => &workload.body,
        "CronJob" => workload.at("spec.jobTemplate.spec.template"),
        _ => workload.at("spec.template"),
    }
}

/// How many pods it runs at once. For a DaemonSet, that is on each node.
pub fn replicas(workload: &Object) -> i64 {
    let count = match workload.id.kind.as_str() {
        "Pod" | "DaemonSet" => None,
        "Job" | "CronJob" if *workload.at("spec.suspend") == true => Some(0),
        "Job" => workload
            .number("spec.parallelism")
            .map(|n| n.min(workload.number("spec.completions").unwrap_or(n))),
        "CronJob" => workload.number("spec.jobTemplate.spec.parallelism"),
        _ => workload.number("spec.replicas"),
    };
    count.unwrap_or(1).max(0)
}

/// Whether the pods of one refuse to share a node with those of the other.
pub fn shuns(one: &Object, other: &Object) -> bool {
    let pod =
        Object { body: json!({"metadata": template(other)["metadata"]}), ..Object::named(other.id.clone()) };
    let terms =
        one.pod_spec().items("affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution");
    terms.iter().any(|term| {
        let reaches = match term.items("namespaces") {
            _ if term["namespaceSelector"] == json!({}) => true,
            [] => !term.has("namespaceSelector") && one.id.namespace == other.id.namespace,
            named => named.iter().any(|name| *name == *other.id.namespace),
        };
        reaches && term.has("labelSelector") && selects(&term["labelSelector"], &pod)
    })
}

/// A container's `requests` or `limits`. A limit stands in for a request, and `defaults` for both.
pub fn container_amounts(container: &Value, section: &str, defaults: &Amounts) -> Amounts {
    let given = container.entries("resources.limits").chain(container.at("resources").entries(section));
    let given = given.filter_map(|(name, amount)| Some((name.clone(), quantity(amount)?)));
    defaults.clone().into_iter().chain(given).collect()
}

/// A pod's `requests` or `limits`: the most that its containers hold at any one time.
pub fn amounts(spec: &Value, section: &str, defaults: &Amounts) -> Amounts {
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in spec.items("initContainers") {
        let mut starting = running.clone();
        add(&mut starting, &container_amounts(container, section, defaults), 1);
        raise(&mut peak, &starting);
        if container["restartPolicy"] == "Always" {
            running = starting;
        }
    }
    for container in spec.items("containers") {
        add(&mut running, &container_amounts(container, section, defaults), 1);
    }
    raise(&mut peak, &running);
    peak.extend(read(spec.at("resources").at(section)));
    add(&mut peak, &read(&spec["overhead"]), 1);
    peak
}

pub fn read(amounts: &Value) -> Amounts {
    amounts.entries("").filter_map(|(name, amount)| Some((name.clone(), quantity(amount)?))).collect()
}

pub fn add(sum: &mut Amounts, more: &Amounts, times: i64) {
    more.iter().for_each(|(name, amount)| *sum.entry(name.clone()).or_default() += amount.times(times));
}

fn raise(peak: &mut Amounts, other: &Amounts) {
    for (name, amount) in other {
        let held = peak.entry(name.clone()).or_default();
        *held = std::cmp::max_by_key(*held, *amount, |amount| amount.nanos());
    }
}

#[test]
fn a_pod_asks_for_the_most_that_it_holds_at_once() {
    let cpu = |amount: &str| json!({"resources": {"requests": {"cpu": amount}}});
    let mut sidecar = cpu("1");
    sidecar["restartPolicy"] = "Always".into();
    for (init, containers, expected) in [
        (json!([]), json!([cpu("1"), {"resources": {"limits": {"cpu": "2"}}}, {}]), "3100m"),
        (json!([cpu("4")]), json!([cpu("1")]), "4"),
        (json!([sidecar, cpu("2")]), json!([cpu("1")]), "3"),
        (json!([cpu("2"), sidecar]), json!([cpu("3")]), "4"),
    ] {
        let spec = json!({"initContainers": init, "containers": containers});
        assert_eq!(amounts(&spec, "requests", &read(&json!({"cpu": "100m"})))["cpu"].to_string(), expected);
    }
}
