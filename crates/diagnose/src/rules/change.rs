//! What holds up a change: finalizers, disruption budgets, and others who write the same object.

use super::Area;
use crate::Cause::*;
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::snapshot::{Fields, Object};
use crate::text::{around, some_of};
use crate::verdict::Verdict;

pub const AREA: Area =
    Area { wording: &[finalizers_remain, eviction, other_owner, stale_write], state: &[held, budget] };

const RELEASE: &str = "Get the controller behind that finalizer running, so that it can clean up. Take the finalizer off by hand only if that controller is gone for good, since what it would have removed then stays.";

fn held(scene: &Scene, object: &Object) -> Option<Verdict> {
    let finalizers = some_of(object.texts("metadata.finalizers"), 4);
    // What waits for the agent of an absent cluster is explained by that absence.
    let unattended = || scene.graph.links(object).iter().any(|link| link.is("ManagedCluster"));
    if !object.is_deleting() || finalizers.is_empty() || unattended() {
        return None;
    }
    let since = object.text("metadata.deletionTimestamp");
    let uses = |pod: &&Object| {
        pod.items("spec.volumes")
            .iter()
            .any(|it| it.text("persistentVolumeClaim.claimName") == object.id.name)
    };
    let users = if object.is("PersistentVolumeClaim") {
        some_of(scene.graph.list("Pod", &object.id.namespace).filter(uses).map(|pod| &pod.id.name), 3)
    } else {
        String::new()
    };
    let remedy = if users.is_empty() {
        RELEASE.into()
    } else {
        format!("It goes once no pod uses it: delete {users}.")
    };
    let verdict = Verdict::new(
        FinalizerBlocking,
        format!("cannot be deleted: it is held by the finalizer {finalizers}"),
        remedy,
    );
    let young = scene.graph.is_recent(object.time("metadata.deletionTimestamp"), 15);
    Some(
        verdict
            .fault(&finalizers)
            .when(young, Verdict::possible)
            .because(&object.id, format!("deletionTimestamp: {since}, finalizers: {finalizers}")),
    )
}

fn finalizers_remain(clue: &Clue) -> Option<Verdict> {
    clue.any(&["finalizer"])?;
    clue.any(&[
        "finalizers remaining",
        "finalizer pending",
        "waiting for finalizer",
        "waiting on finalizer",
        "held by",
        "blocked by finalizer",
        "still to be removed",
        "still has finalizer",
    ])?;
    clue.lacks(&["pending count is 0"])?;
    let names = some_of(re!(r"([\w./-]+) in \d+ resource instance").each(&clue.text).map(|[name]| name), 4);
    let kinds = clue
        .scene
        .object
        .and_then(|object| object.condition("NamespaceContentRemaining"))
        .map(|it| it.text("message").to_owned());
    let kinds = kinds
        .or_else(|| clue.scene.nearby(re!(r"resources are remaining: [^'\n]*instances")))
        .unwrap_or_default();
    let kinds = some_of(re!(r"([a-z0-9.-]+?)\.? has \d+ resource").each(&kinds).map(|[kind]| kind), 4);
    let what = format!(
        "cannot be deleted: what it holds{} waits for a finalizer{}",
        around(" (", &kinds, ")"),
        around(", ", &names, "")
    );
    let young = clue
        .scene
        .object
        .is_some_and(|object| clue.scene.graph.is_recent(object.time("metadata.deletionTimestamp"), 15));
    Some(clue.verdict(FinalizerBlocking, what, RELEASE).fault(names).likely().when(young, Verdict::possible))
}

fn eviction(clue: &Clue) -> Option<Verdict> {
    clue.any(&["violate the pod's disruption budget", "disruption budget", "poddisruptionbudget", "pdb "])?;
    clue.any(&["violat", "cannot evict", "needs ", "prevents", "blocked", "too many", "more than one"])?;
    let pod = re!(r#"evicting pods?[/ ]"?([\w.-]+)"?(?: -n "([\w-]+)")?"#).groups(&clue.text);
    let pod =
        pod.map(|[name, namespace]| crate::Subject::new("Pod", namespace, name)).or_else(|| clue.named_pod());
    let graph = clue.scene.graph;
    let budgets = graph
        .held("PodDisruptionBudget", pod.as_ref().map_or("", |pod| &pod.namespace))
        .filter(|it| it.number("status.disruptionsAllowed") == Some(0));
    let budgets = some_of(
        budgets
            .map(|budget| budget.id.name.as_str())
            .chain([clue.find(re!(r"disruption budget ([\w.-]+) needs"))]),
        3,
    );
    let what = format!(
        "cannot be evicted, so its node cannot be drained: its PodDisruptionBudget{} allows no disruption",
        around(" ", &budgets, "")
    );
    Some(clue.verdict(DisruptionBudgetBlocking, what, LOOSEN).naming(pod).quoting(&clue.excerpt(250)))
}

const LOOSEN: &str = "Add a ready replica, or loosen the budget (`kubectl get pdb -A`). With minAvailable equal to the number of replicas, no pod can ever be evicted.";

fn budget(scene: &Scene, budget: &Object) -> Option<Verdict> {
    (budget.is("PodDisruptionBudget") && !budget.is_deleting()).then_some(())?;
    let nodes = some_of(
        scene
            .graph
            .held("Node", "")
            .filter(|node| *node.at("spec.unschedulable") == true)
            .map(|node| &node.id.name),
        3,
    );
    let pods = some_of(
        scene
            .graph
            .selected("Pod", &budget.id.namespace, budget.at("spec.selector"))
            .0
            .iter()
            .map(|pod| &pod.id.name),
        3,
    );
    let what = format!(
        "allows no disruption{}, so the cordoned node {nodes} cannot be drained",
        around(" of ", &pods, "")
    );
    Some(
        Verdict::new(DisruptionBudgetBlocking, what, LOOSEN)
            .likely()
            .depth(Depth::Link)
            .because(&budget.id, "disruptionsAllowed: 0"),
    )
}

fn other_owner(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "apply failed with",
        "conflict with \"",
        "conflicts with \"",
        "invalid ownership metadata",
        "cannot be imported into the current release",
        "already owned by",
        "cannot be managed by",
        "conflicting crd owner",
        "[ownerconflict",
        "only one reference can have controller",
        "is part of applications",
        "is part of a different application",
        "contain a resource that already exists",
        "exists and is not managed",
        "exists and is not owned",
        "exists but is not managed",
        "exists but is not owned",
        "is not controlled by",
        "owned by another",
        "managed by another",
        "object collision",
    ])?;
    let remedy = if clue.has(&["conflict with", "conflicts with", "apply failed"]) {
        "Let one manager own those fields: drop them from one side, or force the apply if they should be taken over."
    } else {
        "Let one installer own that object: uninstall the other, delete what it left behind, or hand the object over."
    };
    Some(
        clue.verdict(OwnershipConflict, "clashes with another owner of the same object", remedy)
            .depth(Depth::Root),
    )
}

/// One such error is how Kubernetes is meant to work. Whether it is sustained is judged by those who count.
fn stale_write(clue: &Clue) -> Option<Verdict> {
    clue.any(&["the object has been modified"])?;
    let controller =
        clue.find(re!(r#""([\w-]+)" controller|controller"?[=:] ?"?([\w.-]+)|(\w+Controller)\b"#));
    let [resource, name] = re!(r#"fulfilled on ([\w.-]+) "([^"]+)""#).groups(&clue.text).unwrap_or_default();
    let what = format!(
        "keeps losing its writes{}{} to another writer",
        around(" from controller ", controller, ""),
        around(" on ", format!("{resource} {name}").trim(), "")
    );
    let remedy = "Find the other writer (`kubectl get … --show-managed-fields`). Each should patch only its own fields, or one reconcile should make all the changes to an object.";
    Some(
        clue.verdict(WriteConflict, what, remedy)
            .quoting("the object has been modified")
            .fault(resource)
            .likely(),
    )
}
