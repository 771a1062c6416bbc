//! Tries operators on a cluster: installs each in a namespace of its own, gives it operands, upgrades it,
//! and takes it all away again.
//!
//! Two rules hold throughout. Nothing is created before a record in the cluster names it, so that whoever
//! comes next can clean up after a kill. And nothing that was there before is written to.

mod candidate;
mod claims;
mod cleanup;
mod details;
mod direct;
mod ground;
mod olm;
mod operands;
mod outcome;
mod patience;
mod record;
mod trial;
mod vigil;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use muster_catalog::Catalog;
use muster_catalog::requirement::Api;
use muster_registry::Puller;
use muster_runtime::Client;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use self::candidate::{Candidate, Wish};
pub use self::cleanup::{Recovery, recover};
pub use self::ground::Mode;
pub use self::olm::{CatalogSource, Offer, is_running as olm_is_running, offers};
pub use self::outcome::{Audit, Details, Ending, Leftover, Operand, OperandResult, Outcome, Stage, Step};

#[derive(Clone, Debug)]
pub struct Options {
    /// In order. The first is [`Stage::OperatorInstall`].
    pub plan: Vec<Stage>,
    pub modes: Modes,
    /// By package, objects to create ahead of its own examples.
    pub extras: BTreeMap<String, Vec<Value>>,
    /// For each stage.
    pub timeout: Duration,
    /// How long everything must stay ready to count as ready.
    pub steady: Duration,
    pub cleanup: CleanupTimes,
    pub parallel: usize,
    /// Whether to keep events and logs.
    pub details: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct CleanupTimes {
    /// How long a running controller gets to take off its finalizers.
    pub grace: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Modes {
    /// The first that the bundle lists as supported.
    First,
    All,
    Only(Mode),
}

/// What installs the operators.
pub enum Installer {
    /// muster's own apply engine, with the kinds that the cluster served before the first audit began.
    Direct { served: Vec<Api> },
    /// Subscriptions, for Operator Lifecycle Manager v0.
    Olm(CatalogSource),
}

/// Whoever started the audits.
pub trait Observer {
    /// The result of this audit from an earlier run, if it need not be repeated.
    fn earlier(&self, audit: &Audit) -> Option<Audit>;
    fn progress(&self, audit: &Audit, doing: &str);
    fn finished(&self, audit: &Audit);
}

pub struct Run<'a> {
    pub client: &'a Client,
    pub puller: &'a Puller,
    pub installer: Installer,
    /// Where dependencies come from.
    pub catalog: Option<&'a Catalog>,
    pub options: &'a Options,
    pub observer: &'a dyn Observer,
    /// Ends the audits under way, which are then cleaned up, and starts no more.
    pub stop: &'a CancellationToken,
}

impl Run<'_> {
    /// In the order of the candidates. A package's modes run one after another, since they share its CRDs.
    pub async fn audit(&self, candidates: Vec<Candidate>) -> Vec<Audit> {
        let claims = claims::Claims::default();
        let one = async |(at, candidate)| (at, Box::pin(trial::each_mode(self, &claims, candidate)).await);
        let all = stream::iter(candidates.into_iter().enumerate()).map(one);
        let done: BTreeMap<_, _> = all.buffer_unordered(self.options.parallel.max(1)).collect().await;
        done.into_values().flatten().collect()
    }
}
