//! `muster check` for a release: what speaks against the move, and what would go wrong with its objects.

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
use muster_runtime::{Result, Scope};

use super::record::enabled;

/// `version` holds the spec that would apply. For a cluster without one, or no cluster, it is the default.
pub async fn vet(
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
        let levels = plan::levels(new, &enabled(version), &version.spec.overrides);
        let (deleted, applied): (Vec<&Manifest>, Vec<_>) =
            levels.iter().flat_map(plan::Level::steps).map(|(_, it)| *it).partition(|it| it.is_deleted());
        let own = || Registry::parse(new.port_registry.as_deref()?).ok();
        check.port_registry = check.port_registry.or_else(own);
        report = check.run(&proposal(applied, &check).await).await?;
        // A workload that the release deletes gives its ports back.
        let is_freed = |finding: &Finding| {
            let names = |id: String| {
                [" ", ".", ","].iter().any(|end| finding.summary.contains(&format!("{id}{end}")))
            };
            finding.cause == Cause::PortInUse && deleted.iter().map(|it| it.id().to_string()).any(names)
        };
        report.findings.retain(|finding| !is_freed(finding));
    }
    let against = objections(new, &version.spec.channel, &version.status, &may, edges);
    report.findings.splice(..0, against.into_iter().map(refusal));
    Ok(report)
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
