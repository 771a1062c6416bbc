//! Gathers what [`muster_diagnose::preflight`] needs to say what would go wrong: a snapshot, the API
//! server's answers to dry runs, and the registries' answers about images. It changes nothing.
//!
//! ```no_run
//! # use muster_preflight::{Check, Proposal};
//! # async fn example(client: &muster_runtime::Client, object: serde_json::Value) -> muster_runtime::Result<()> {
//! let mut proposal = Proposal::new("default");
//! proposal.add("shop.yaml:1", object);
//! let report = Check { cluster: Some(client), ..Check::default() }.run(&proposal).await?;
//! let blocked = report.findings.iter().any(|finding| finding.is_firm());
//! # Ok(())
//! # }
//! ```

mod dry_run;
mod images;

pub use muster_diagnose::preflight::Proposal;
use muster_diagnose::preflight::{Answers, predict};
use muster_diagnose::{Gap, Report, Snapshot, ports};
use muster_runtime::collect::Collector;
use muster_runtime::{Client, Result};

pub use self::images::{add_cluster_mirrors, add_local_registry, local_registry};

const AT_ONCE: usize = 16;
/// What is read leads to more: a ServiceAccount, then its pull secrets.
const ROUNDS: usize = 8;

/// The default asks nobody, and finds what is wrong with the objects themselves.
#[derive(Clone, Default)]
pub struct Check<'a> {
    pub cluster: Option<&'a Client>,
    /// Whose rights count, if not those of `cluster`.
    pub applier: Option<&'a Client>,
    /// How to reach registries. The pods' pull secrets and the cluster's mirrors are added.
    pub registries: Option<muster_registry::Settings>,
    pub port_registry: Option<ports::Registry>,
    /// Without a cluster, the N of the Kubernetes 1.N that the objects are for.
    pub minor_version: Option<u32>,
}

impl Check<'_> {
    /// Fails only if the cluster cannot be used at all. What could not be checked is in `not_seen`.
    pub async fn run(&self, proposal: &Proposal) -> Result<Report> {
        let mut answers = Answers {
            minor_version: self.minor_version,
            port_registry: self.port_registry.clone(),
            ..Answers::default()
        };
        let Some(client) = self.cluster else {
            let nothing = Snapshot::default();
            answers.images = images::ask(self, proposal, &predict(proposal, &nothing, &answers).images).await;
            let mut report = predict(proposal, &nothing, &answers).report;
            let what = "served APIs, rights, admission, quota, nodes and the pods on them".into();
            report
                .not_seen
                .insert(0, Gap { what, why: "no cluster was asked".into(), command: String::new() });
            return Ok(report);
        };
        let collector = Collector::new(client);
        let collection = collector.begin().keeping_specs();
        let read = async {
            let mut prediction = collection.look(|snapshot| predict(proposal, snapshot, &answers));
            for _ in 0..ROUNDS {
                collection.fetch(prediction.wants).await?;
                prediction = collection.look(|snapshot| predict(proposal, snapshot, &answers));
                if prediction.wants.is_empty() {
                    break;
                }
            }
            Ok(images::ask(self, proposal, &prediction.images).await)
        };
        let applier = self.applier.unwrap_or(client);
        (answers.images, answers.objects, answers.pods) = tokio::try_join!(
            Box::pin(read),
            Box::pin(dry_run::objects(applier, proposal)),
            Box::pin(dry_run::pods(client, proposal))
        )?;
        Ok(collection.look(|snapshot| predict(proposal, snapshot, &answers)).report)
    }
}
