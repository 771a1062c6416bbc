//! The check before a delivery. The hub has no credentials for its clusters, so this is `muster check`
//! without one: the manifests themselves, and their images.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::cluster::ManagedCluster;
use muster_diagnose::{Finding, Report};
use muster_preflight::{Check, Proposal, add_local_registry};
use serde_json::Value;

use crate::commands::check::{ImageCheck, minor_version};
use crate::delivery::destination::Destination;
use crate::delivery::manifest::text;
use crate::delivery::order::Order;
use crate::delivery::{AT_ONCE, direct};
use crate::global::Global;
use crate::output::progress;
use crate::problem::Problem;
use crate::view::{findings, lookup};

/// A cluster whose version is not known may be as old as Kubernetes 1.18.
const OLDEST: u32 = 18;

#[derive(clap::Args)]
pub struct Checks {
    /// Deliver without checking the manifests first
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    images: ImageCheck,
}

/// What some clusters get, and the Kubernetes that they run.
type Variant = (Vec<Value>, u32);

impl Checks {
    pub async fn run(&self, order: &Order, global: &Global) -> Result<(), Problem> {
        if self.no_check {
            return Ok(());
        }
        let (mut registries, mut report, mut said) =
            (self.images.settings()?, Report::default(), BTreeSet::new());
        if let Some(settings) = &mut registries {
            add_local_registry(&global.client().await?, &mut settings.mirrors).await;
        }
        for (manifests, minor) in variants(order, global).await? {
            let mut proposal = Proposal::new("default");
            manifests.into_iter().for_each(|manifest| proposal.add("its manifest", manifest));
            let check =
                Check { registries: registries.clone(), minor_version: Some(minor), ..Check::default() };
            let found = check.run(&proposal).await?;
            report.findings.extend(found.findings.into_iter().filter(|it| said.insert(it.summary.clone())));
            let unanswered = found.not_seen.iter().filter(|gap| gap.what.starts_with("the image "));
            for gap in unanswered.filter(|gap| said.insert(gap.what.clone())) {
                progress(format!("note: {} is {}", gap.what, gap.why));
            }
        }
        // The hub chooses a placement's clusters, so what their variations make of the manifests is not known here.
        let exact = order.variations.is_none() || matches!(order.destination, Destination::Clusters(_));
        let blocks = |finding: &Finding| exact && finding.is_firm();
        for finding in report.findings.extract_if(.., |it| !blocks(it)) {
            progress(format!("warning: {} {}", finding.summary, finding.remedy));
        }
        if report.findings.is_empty() {
            return Ok(());
        }
        global.print(&report, || findings::text(&report))?;
        let causes: Vec<_> = report.findings.iter().map(|it| it.summary.as_str()).collect();
        Err(Problem::failed(format!("nothing was applied: {}", causes.join("\n")))
            .next("Correct that. To deliver regardless, add --no-image-check or --no-check."))
    }
}

/// The clusters are read only if it can make a difference.
async fn variants(order: &Order, global: &Global) -> Result<Vec<Variant>, Problem> {
    let plain: Vec<_> = order.parcels.iter().flat_map(|parcel| parcel.manifests()).cloned().collect();
    let differs =
        order.variations.is_some() || plain.iter().any(|it| text(it, "/apiVersion").contains("beta"));
    let (Destination::Clusters(to), true) = (&order.destination, differs) else {
        return Ok(vec![(plain, OLDEST)]);
    };
    let client = global.client().await?;
    let names = to.resolve(&client).await?;
    let reads = stream::iter(&names).map(|name| lookup::cluster_as::<ManagedCluster>(&client, name));
    let mut variants = Vec::new();
    for cluster in reads.buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
        let version = cluster.as_ref().and_then(|it| minor_version(&it.status.version.kubernetes).ok());
        // A variation that fails is reported when the delivery is planned.
        let varied = order.parcels.iter().flat_map(|parcel| direct::varied(order, parcel, cluster.as_ref()));
        let variant = (varied.flatten().collect(), version.unwrap_or(OLDEST));
        if !variants.contains(&variant) {
            variants.push(variant);
        }
    }
    Ok(variants)
}
