//! Placements that do not have the clusters that they ask for.

use serde_json::Value;

use super::Area;
use crate::Cause::*;
use crate::cause::Depth;
use crate::clue::Scene;
use crate::fit::{tolerates, written};
use crate::graph::{query, selects};
use crate::snapshot::{Fields, Object};
use crate::symptom::heading;
use crate::text::{around, some_of};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area = Area { wording: &[], state: &[tainted, unsatisfied] };

fn selectors(placement: &Object) -> impl Iterator<Item = &Value> {
    placement.items("spec.predicates").iter().map(|it| it.at("requiredClusterSelector.labelSelector"))
}

/// The hub says only that no cluster matches, also when some do and are kept out by a taint.
fn tainted(scene: &Scene, placement: &Object) -> Option<Verdict> {
    let reason = placement.condition("PlacementSatisfied")?.text("reason");
    matches!(reason, "NoManagedClusterMatched" | "NotAllDecisionsScheduled").then_some(())?;
    let matching = |cluster: &&Object| {
        selectors(placement).next().is_none() || selectors(placement).any(|it| selects(it, cluster))
    };
    let bars = |taint: &&Value| {
        taint["effect"] != "PreferNoSelect"
            && !placement.items("spec.tolerations").iter().any(|it| tolerates(it, taint))
    };
    let clusters = scene.graph.list("ManagedCluster", "").filter(matching);
    let barred: Vec<_> =
        clusters.filter_map(|it| Some((it, written(it.items("spec.taints").iter().find(bars)?)))).collect();
    let (first, taint) = barred.first()?;
    let what = format!(
        "cannot choose {}, which it matches: it does not tolerate the taint {}",
        some_of(barred.iter().map(|(cluster, _)| &cluster.id.name), 3),
        some_of(barred.iter().map(|(_, taint)| taint), 3)
    );
    let verdict =
        Verdict::new(UntoleratedTaint, what, "Add a toleration to the Placement, or take the taint off.");
    // The hub sets its own taints on a cluster that is away.
    let away =
        taint.starts_with("cluster.open-cluster-management.io/").then(|| Lead::Object(first.id.clone()));
    let depth = if away.is_some() { Depth::Symptom } else { Depth::Account };
    Some(verdict.likely().depth(depth).lead(away).because(&first.id, format!("taint {taint}")))
}

fn unsatisfied(scene: &Scene, object: &Object) -> Option<Verdict> {
    let failing = |kind: &&str| object.holds(kind) == Some(*kind == "PlacementMisconfigured");
    let kind = ["PlacementMisconfigured", "ExpressionsEvaluated", "PlacementSatisfied", "PlacementVerified"]
        .into_iter()
        .find(failing)?;
    let condition = object.condition(kind)?;
    let message = scene.graph.clean(condition.text("message"));
    let remedy = match (kind, condition.text("reason")) {
        (_, "NoManagedClusterSetBindings" | "NoIntersection") => {
            "Bind a cluster set to its namespace with a ManagedClusterSetBinding.".into()
        }
        ("PlacementVerified", _) => {
            "Create that Placement in the same namespace, or correct placementRefs.".into()
        }
        _ => format!(
            "`muster get placement {} --explain` says why each cluster is left out.",
            object.id.arguments()
        ),
    };
    let invalid = matches!(kind, "PlacementMisconfigured" | "ExpressionsEvaluated");
    let verdict = Verdict::new(
        if invalid { ManifestInvalid } else { PlacementUnsatisfied },
        if invalid {
            "is misconfigured".into()
        } else {
            format!(
                "does not have the clusters that it asks for{}",
                around(" (", &some_of(selectors(object).map(query), 3), ")")
            )
        },
        remedy,
    );
    let verdict = verdict
        .quoting(&message)
        .because(format!("condition {} of {}", heading(condition), object.id), message);
    Some(verdict.when(kind == "PlacementVerified", |verdict| verdict.depth(Depth::Effect)))
}
