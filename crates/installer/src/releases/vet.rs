//! `muster check` for a release: what speaks against the move, and what would go wrong with its objects.

use std::collections::BTreeMap;

use muster_api::Kind;
use muster_api::names::annotation::CHECK;
use muster_api::release::names::SINGLETON;
use muster_api::release::names::annotation::CREATE_ONLY;
use muster_api::release::operator::ClusterOperator;
use muster_api::release::version::ClusterVersion;
use muster_catalog::release::admission::{Edges, objections, upgradeable};
use muster_catalog::release::{Manifest, Payload, plan};
use muster_diagnose::ports::Registry;
use muster_diagnose::{Cause, Confidence, Finding, Report, Subject};
use muster_fleet::apply::Desired;
use muster_preflight::{Check, Proposal};
use muster_runtime::apply::Engine;
use muster_runtime::{Client, Result, Scope};

use super::handover;
use super::record::enabled;

/// `version` holds the spec that would apply. For a cluster without one, or no cluster, it is the default.
/// `old` is the release that the cluster has, if that is known.
pub async fn vet(
    old: Option<&Payload>,
    new: &Payload,
    version: &ClusterVersion,
    edges: Edges<'_>,
    mut check: Check<'_>,
) -> Result<Report> {
    let operators: Vec<ClusterOperator> = match check.cluster.filter(|_| !version.status.history.is_empty()) {
        Some(client) => client.list(&Scope::all(ClusterOperator::RESOURCE)).await?,
        None => Vec::new(),
    };
    let may = upgradeable(&version.spec, &operators);
    let mut report = Report::default();
    if version.metadata.annotation(CHECK) != Some("false") {
        let mut enabled = enabled(version);
        enabled.extend(old.map(|old| plan::implied(old, new, &enabled)).unwrap_or_default());
        let levels = plan::levels(new, &enabled, &version.spec.overrides);
        let (deleted, applied): (Vec<&Manifest>, Vec<_>) =
            levels.iter().flat_map(plan::Level::steps).map(|(_, it)| *it).partition(|it| it.is_deleted());
        let own = || Registry::parse(new.port_registry.as_deref()?).ok();
        check.port_registry = check.port_registry.or_else(own);
        report = check.run(&proposal(applied, &check).await).await?;
        // A workload that the release deletes gives its ports back. Whether in time is asked next.
        let is_freed = |finding: &Finding| {
            let names = |id: String| {
                [" ", ".", ","].iter().any(|end| finding.summary.contains(&format!("{id}{end}")))
            };
            finding.cause == Cause::PortInUse && deleted.iter().map(|it| it.id().to_string()).any(names)
        };
        report.findings.retain(|finding| !is_freed(finding));
        if let Some(client) = check.cluster.filter(|_| version.status.completed().is_some()) {
            report.findings.extend(handovers(client, &levels).await?);
        }
    }
    let against = objections(new, &version.spec.channel, &version.status, &may, edges);
    report.findings.splice(..0, against.into_iter().map(refusal));
    Ok(report)
}

async fn handovers(client: &Client, levels: &[plan::Level<'_>]) -> Result<Vec<Finding>> {
    let workloads = || levels.iter().flat_map(plan::Level::steps).filter(|(_, it)| handover::concerns(it));
    if !workloads().any(|(_, it)| handover::is_on_host(&it.object)) {
        return Ok(Vec::new());
    }
    let (engine, mut live) = (Engine::new(client), BTreeMap::new());
    for (index, manifest) in workloads() {
        // The check has reported a manifest that cannot be placed, and a right that is lacking.
        let Ok(desired) = Desired::parse(manifest.object.clone()) else { continue };
        let Ok(target) = engine.resolve(desired).await else { continue };
        match engine.fetch(&target.place).await {
            Err(error) if error.is_denied() => {}
            found => live.extend(found?.map(|it| (*index, it.value()))),
        }
    }
    Ok(handover::clashes(levels, &live))
}

async fn proposal(manifests: Vec<&Manifest>, check: &Check<'_>) -> Proposal {
    let (mut proposal, engine) = (Proposal::new("default"), check.cluster.map(Engine::new));
    let exists = async |manifest: &Manifest| {
        let engine = engine.as_ref()?;
        let target = engine.resolve(Desired::parse(manifest.object.clone()).ok()?).await.ok()?;
        engine.fetch(&target.place).await.ok()?.map(|_| target.place)
    };
    for manifest in manifests.into_iter().filter(|it| !it.is_operator()) {
        let stays = if manifest.is_marked(CREATE_ONLY) { exists(manifest).await } else { None };
        match stays {
            Some(place) => proposal.promise(&place.resource.kind, &place.key.namespace, &place.key.name),
            None => proposal.add(&manifest.origin(), manifest.object.clone()),
        }
    }
    proposal
}

fn refusal(why: String) -> Finding {
    let subject = Subject::new(&ClusterVersion::RESOURCE.kind, "", SINGLETON);
    Finding {
        cause: Cause::ReleaseRefused,
        summary: format!("The update is not allowed: {why}."),
        chain: vec![subject.clone()],
        affected: vec![subject.clone()],
        subject,
        evidence: Vec::new(),
        remedy: "Choose another release, or force this one.".into(),
        confidence: Confidence::Certain,
        distinctions: Vec::new(),
        fault: why,
    }
}
