//! Catalogs, resolution and OperatorGroups, in both generations of OLM.

use super::Area;
use crate::Cause::*;
use crate::Subject;
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::snapshot::{Fields, Object};
use crate::text::{around, clip, some_of};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area =
    Area { wording: &[group, catalog, resolution], state: &[catalog_down, without_group, unapproved] };

const MEND_CATALOG: &str = "Bring that catalog back: check its image, its pod and that OLM can reach it. One broken CatalogSource stops resolution for every Subscription that can see it, so delete it if it is not needed.";

fn catalog(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "populate resolver cache",
        "error using catalogsource",
        "failed to list bundles",
        "targeted catalogsource",
        "unhealthycatalogsourcefound",
        "no operators found from catalog",
        "transient_failure",
        "from catalog \"",
        "cache for catalog",
        "fetching catalog contents",
        "is not being served",
        "has not been unpacked",
        "error walking catalogs",
        "no catalogsources found",
        "error getting bundle stream",
        "couldn't ensure registry server",
        "missing the required label",
        "source catalog content",
        "error storing fbc",
    ])?;
    clue.lacks(&["not found in catalog"])?;
    let pair = |pattern: &crate::text::Pattern, flipped: bool| {
        pattern.groups(&clue.text).map(|[a, b]| if flipped { (b, a) } else { (a, b) })
    };
    let found = pair(re!(r"from source ([\w.-]+)/([\w-]+)|catalog ([\w.-]+) in namespace"), false)
        .filter(|(name, _)| !name.is_empty())
        .or_else(|| pair(re!(r"catalog ([\w.-]+) in namespace ([\w-]+)"), false))
        .or_else(|| pair(re!(r"(?i)catalogsource ([\w-]+)/([\w.-]*\w)"), true));
    let loose = re!(
        r#"(?i)catalog "([^"]+)"|Key\.Name=([\w.-]+)|catalog"?[=:] ?\{"name": ?"([\w.-]+)|(?:source|catalog)="?\{?([\w.-]+)"#
    );
    let (name, namespace) = found.unwrap_or((clue.find(loose), ""));
    let own = clue.scene.object.is_some_and(|object| object.id.kind.contains("Catalog"));
    let full = format!("{}{name}", around("", namespace, "/"));
    let what = if own {
        "is not being served".into()
    } else {
        format!("cannot be resolved, because the catalog{} is not available", around(" ", &full, ""))
    };
    let kind = if clue.has(&["catalog \""]) { "ClusterCatalog" } else { "CatalogSource" };
    let lead = (!own && !name.is_empty()).then(|| Lead::Object(Subject::new(kind, namespace, name)));
    Some(clue.verdict(CatalogUnavailable, what, MEND_CATALOG).fault(name).lead(lead))
}

fn catalog_down(_: &Scene, catalog: &Object) -> Option<Verdict> {
    let state = match catalog.id.kind.as_str() {
        "CatalogSource" => catalog.text("status.connectionState.lastObservedState"),
        "ClusterCatalog" if catalog.holds("Serving") == Some(false) => "Serving=False",
        "Catalog" if catalog.holds("Unpacked") == Some(false) => "Unpacked=False",
        _ => "",
    };
    let images = ["spec.image", "spec.source.image.ref", "status.connectionState.address"]
        .map(|path| catalog.text(path));
    let what = format!("is not being served ({state}){}", around(" from ", &some_of(images, 2), ""));
    (!state.is_empty() && !catalog.is_deleting()).then(|| {
        Verdict::new(CatalogUnavailable, what, MEND_CATALOG)
            .likely()
            .fault(&catalog.id.name)
            .because(format!("status of {}", catalog.id), state)
    })
}

fn resolution(clue: &Clue) -> Option<Verdict> {
    let absent = [
        "no operators found",
        "no bundles found",
        "no package \"",
        "no bundle found",
        "no channel heads",
        "no package found",
    ];
    let clash = [
        "constraints not satisfiable",
        "constraintsnotsatisfiable",
        "multiple channel heads",
        "unique replacement chain",
        "in multiple catalogs",
        "error upgrading from currently installed version",
        "has a dependency declared",
        "resolutionfailed",
    ];
    clue.any(&absent).or_else(|| clue.any(&clash))?;
    let orphan =
        clue.find(re!(r"clusterserviceversion (\S+) exists and is not referenced by a subscription"));
    let remedy = if !orphan.is_empty() {
        format!(
            "ClusterServiceVersion {orphan} has lost its Subscription, and now clashes with it. Delete that CSV and the Subscription, then subscribe again; the operands stay."
        )
    } else if clue.has(&["error upgrading"]) {
        "No upgrade edge leads there from the installed version. Choose a version that the catalog connects to it, and go step by step.".into()
    } else if clue.has(&absent) {
        "Check the package, channel and version against what the catalog offers, and the catalog's name and namespace.".into()
    } else {
        "Provide what is required, or remove one of the operators that clash. Each clause of the message is one constraint.".into()
    };
    let verdict = clue
        .verdict(ResolutionFailed, "cannot be resolved to a bundle", remedy)
        .quoting(&clip(&clue.excerpt(1200), 480));
    // A catalog that is down offers nothing, which reads the same.
    Some(verdict.when(clue.has(&absent) || !clue.has(&clash[..7]), |verdict| verdict.depth(Depth::Effect)))
}

fn group(clue: &Clue) -> Option<Verdict> {
    let (what, remedy) = if clue.any(&["nooperatorgroup", "no operatorgroup", "no operator group"]).is_some()
    {
        (
            "cannot be installed: its namespace has no OperatorGroup",
            "Create one OperatorGroup in that namespace, with target namespaces that the operator supports.",
        )
    } else if clue
        .any(&[
            "toomanyoperatorgroups",
            "multiple operatorgroup",
            "more than one operator group",
            "more than one operatorgroup",
            "multipleoperatorgroups",
        ])
        .is_some()
    {
        (
            "cannot be installed: its namespace has more than one OperatorGroup",
            "Delete all but one (`kubectl get operatorgroups` in that namespace).",
        )
    } else if clue
        .any(&[
            "unsupportedoperatorgroup",
            "installmodetype not supported",
            "notargetnamespaces",
            "invalidinstallmodes",
        ])
        .is_some()
    {
        (
            "cannot be installed: it does not support the install mode of its namespace's OperatorGroup",
            "Set the OperatorGroup's targetNamespaces to a mode in the CSV's installModes, or install it in another namespace.",
        )
    } else {
        clue.any(&["intersecting operatorgroups", "interoperatorgroupownerconflict"])?;
        (
            "cannot be installed: another OperatorGroup provides the same APIs to the same namespaces",
            "Remove the other installation, or give the two OperatorGroups target namespaces that do not overlap.",
        )
    };
    let groups = some_of(
        clue.scene.graph.list("OperatorGroup", clue.scene.namespace()).map(|group| &group.id.name),
        4,
    );
    Some(
        clue.verdict(OperatorGroupInvalid, format!("{what}{}", around(" (it has ", &groups, ")")), remedy)
            .fault(clue.scene.namespace()),
    )
}

/// OLM says nothing on a Subscription about its OperatorGroup.
fn without_group(scene: &Scene, object: &Object) -> Option<Verdict> {
    let namespace = &object.id.namespace;
    (object.is("Subscription")
        && !object.has("status.installedCSV")
        && scene.graph.want(crate::Want::all("OperatorGroup", namespace)))
    .then_some(())?;
    let names: Vec<_> = scene.graph.held("OperatorGroup", namespace).map(|group| &group.id.name).collect();
    let what = format!(
        "cannot be installed: namespace {namespace} has {} OperatorGroups{}, and needs exactly one",
        names.len(),
        around(" (", &some_of(&names, 4), ")")
    );
    (names.len() != 1).then(|| {
        let verdict =
            Verdict::new(OperatorGroupInvalid, what, "Leave exactly one OperatorGroup in that namespace.");
        verdict
            .likely()
            .fault(namespace)
            .because(format!("OperatorGroups in {namespace}"), names.len().to_string())
    })
}

/// Waiting for a person is what manual approval is for, so it is a finding only for a first installation.
fn unapproved(scene: &Scene, subscription: &Object) -> Option<Verdict> {
    let pending = subscription
        .condition("InstallPlanPending")
        .filter(|it| it["reason"] == "RequiresApproval" && !subscription.has("status.installedCSV"))?;
    let plan =
        Subject::new("InstallPlan", scene.namespace(), subscription.text("status.installPlanRef.name"));
    let remedy = format!(
        "Review it, then `{} --type merge -p '{{\"spec\":{{\"approved\":true}}}}'`.",
        plan.kubectl("patch")
    );
    Some(
        Verdict::new(ApprovalPending, format!("is not installed: {plan} waits for approval"), remedy)
            .because(&subscription.id, crate::symptom::heading(pending)),
    )
}
