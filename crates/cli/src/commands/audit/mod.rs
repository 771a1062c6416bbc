//! `muster audit`: tries operators on a cluster, and leaves it as it was. It also answers to opcap's words.

mod html;
mod journal;
mod junit;
mod list;
mod opcap;
mod run;
mod s3;
mod text;
mod upload;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueHint};
use muster_audit::{CleanupTimes, Mode, Stage, recover};
use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::delivery::wait::duration;
use crate::global::Global;
use crate::problem::Problem;

/// opcap's defaults.
const CATALOG_SOURCE: &str = "certified-operators";
const CATALOG_SOURCE_NAMESPACE: &str = "openshift-marketplace";

/// Install operators in scratch namespaces, see whether they work, and remove them again
#[derive(clap::Args)]
#[command(
    after_help = "It runs the operators' code with the rights that they ask for, so use a cluster that is \
meant for that. Exits with 1 unless every audit passed.

Examples:
  muster audit kube-green --catalog ./configs --upgrade
  muster audit --catalog registry.example.com/catalog:v2 --html audit.html --resume
  muster audit --bundle ./bundle --all-installmodes
  muster audit --cleanup"
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    request: Request,
    /// error and warn leave out progress; debug adds each request
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Audit with opcap's defaults: only OperatorInstall, from the CatalogSource certified-operators
    Check(Box<Request>),
    /// List the packages of a catalog, or the bundles of a repository
    #[command(subcommand)]
    List(list::Listing),
    Upload(upload::Args),
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Engine {
    /// OLM v0 for a CatalogSource, and for a catalog image where OLM v0 runs
    Auto,
    Muster,
    Olm,
}

#[derive(PartialEq, clap::Parser)]
struct Request {
    /// [default: every package of the catalog]
    #[arg(value_name = "PACKAGE")]
    named: Vec<String>,
    /// More packages, with commas between
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    packages: Vec<String>,
    /// A file-based catalog: a folder or an image
    #[arg(long, value_name = "SOURCE")]
    catalog: Option<String>,
    /// One bundle: a folder or an image. --catalog then supplies its dependencies
    #[arg(long, value_name = "SOURCE", conflicts_with_all = ["named", "packages", "channel", "version"])]
    bundle: Option<String>,
    /// A CatalogSource of OLM v0 on the cluster
    #[arg(long, value_name = "NAME", conflicts_with_all = ["catalog", "bundle", "version"])]
    catalogsource: Option<String>,
    /// Its namespace
    #[arg(long, value_name = "NAME", default_value = CATALOG_SOURCE_NAMESPACE)]
    catalogsourcenamespace: String,
    /// [default: each package's default channel]
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,
    /// The newest of these versions, as in 1.2.x
    #[arg(long, value_name = "RANGE")]
    version: Option<String>,
    /// What installs the operators
    #[arg(long, value_enum, default_value_t = Engine::Auto)]
    engine: Engine,
    /// OwnNamespace, SingleNamespace, MultiNamespace or AllNamespaces [default: the first that is supported]
    #[arg(long, value_name = "MODE")]
    install_mode: Option<Mode>,
    /// Audit each supported install mode
    #[arg(long, visible_alias = "all-install-modes", conflicts_with = "install_mode")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    all_installmodes: Option<bool>,
    /// Any of OperatorInstall, OperandInstall and OperatorUpgrade, in order [default: the first two]
    #[arg(long, value_name = "STEPS", value_delimiter = ',', value_parser = stage)]
    audit_plan: Vec<Stage>,
    /// Start from the previous version, and end by upgrading
    #[arg(long)]
    upgrade: bool,
    /// For --bundle, the bundle to upgrade from
    #[arg(long, value_name = "SOURCE", requires = "bundle")]
    upgrade_from: Option<String>,
    /// A folder that holds, in a folder for each package, more objects to create as operands
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    extra_cr_directory: Option<PathBuf>,
    /// How long each step may take
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    /// How long everything must stay ready, without a restart
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    steady: Duration,
    /// How many packages to audit at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=64))]
    parallel: u16,
    /// Keep the results of the last such run, and audit only the rest
    #[arg(long)]
    resume: bool,
    /// Keep the events and logs of each step
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    detailed_reports: Option<bool>,
    /// Where the journal and opcap's report files are appended to
    #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    report_dir: PathBuf,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    junit: Option<PathBuf>,
    /// Also write the results as one HTML page
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// Only remove what audits that were killed have left
    #[arg(long, conflicts_with_all = ["named", "packages", "catalog", "bundle", "catalogsource", "resume"])]
    cleanup: bool,
    /// How long a controller gets to take off its finalizers, before muster does
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration)]
    finalizer_grace: Duration,
    /// How long each cleanup may take
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    cleanup_timeout: Duration,
}

fn stage(text: &str) -> Result<Stage, &'static str> {
    let all = [Stage::OperatorInstall, Stage::OperandInstall, Stage::OperatorUpgrade];
    all.into_iter()
        .find(|stage| format!("{stage:?}").eq_ignore_ascii_case(text.trim()))
        .ok_or("use OperatorInstall, OperandInstall or OperatorUpgrade")
}

impl Request {
    fn cleanup_times(&self) -> CleanupTimes {
        CleanupTimes { grace: self.finalizer_grace, timeout: self.cleanup_timeout }
    }

    /// Nothing works without the operator, so that comes first whether it is named or not.
    fn plan(&self) -> Vec<Stage> {
        let named = if self.audit_plan.is_empty() { &[Stage::OperandInstall][..] } else { &self.audit_plan };
        let upgrade = (self.upgrade || self.upgrade_from.is_some()).then_some(&Stage::OperatorUpgrade);
        let mut plan = vec![Stage::OperatorInstall];
        for stage in named.iter().chain(upgrade) {
            plan.extend((!plan.contains(stage)).then_some(*stage));
        }
        plan
    }
}

pub async fn run(Args { action, request, log_level }: Args, global: &Global) -> Result<(), Problem> {
    if log_level >= LevelFilter::DEBUG {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
        tracing_subscriber::registry()
            .with(lines)
            .with(Targets::new().with_target("muster", log_level))
            .init();
    }
    // Global flags may come before a subcommand. These would be ignored there.
    if action.is_some() && request != Request::parse_from(["audit"]) {
        return Err(Problem::usage("the flags of an audit come before a subcommand")
            .next("Put them after it. For a package that is called check, list or upload, use --packages."));
    }
    let request = match action {
        Some(Action::List(listing)) => return list::run(listing, global).await,
        Some(Action::Upload(args)) => return upload::run(args, global).await,
        Some(Action::Check(mut request)) => {
            if request.audit_plan.is_empty() {
                request.audit_plan.push(Stage::OperatorInstall);
            }
            if request.catalog.is_none() && request.bundle.is_none() {
                request.catalogsource.get_or_insert(CATALOG_SOURCE.into());
            }
            *request
        }
        None => request,
    };
    if request.cleanup {
        return cleanup(&request, global).await;
    }
    Box::pin(run::audits(&request, log_level >= LevelFilter::INFO, global)).await
}

async fn cleanup(request: &Request, global: &Global) -> Result<(), Problem> {
    let cleanups = recover(&global.client().await?, request.cleanup_times()).await?;
    global.print(&json!({"cleanups": cleanups}), || text::cleanups(&cleanups))?;
    if cleanups.iter().all(|it| ["cleaned", "running"].contains(&it.result)) {
        Ok(())
    } else {
        Err(Problem::silent())
    }
}

#[cfg(test)]
mod tests {
    use muster_audit::Stage::*;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    #[test]
    fn a_plan_starts_with_the_operator_and_keeps_its_order() {
        for (line, plan) in [
            ("a --catalog c", vec![OperatorInstall, OperandInstall]),
            ("--upgrade --all-installmodes a", vec![OperatorInstall, OperandInstall, OperatorUpgrade]),
            ("--audit-plan=operatorinstall --detailed-reports=true", vec![OperatorInstall]),
            (
                "--audit-plan OperatorUpgrade,OPERANDINSTALL --upgrade",
                vec![OperatorInstall, OperatorUpgrade, OperandInstall],
            ),
        ] {
            assert_eq!(
                Line::parse_from(["audit"].into_iter().chain(line.split(' '))).args.request.plan(),
                plan,
                "{line}"
            );
        }
        assert!(Line::try_parse_from(["audit", "--audit-plan", "Install"]).is_err());
    }
}
