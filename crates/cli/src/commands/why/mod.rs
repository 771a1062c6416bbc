//! `muster why`: from a symptom to its cause, on a live cluster or in saved material.

pub mod live;

use std::path::PathBuf;

use clap::ValueHint;
use muster_diagnose::{Focus, Report, Snapshot, diagnose, dump};
use muster_runtime::Client;
use serde::Serialize;

use crate::global::Global;
use crate::hubs::{self, Answer};
use crate::output::{self, Format};
use crate::problem::Problem;
use crate::view::{findings, words};

/// Explain what is wrong, live or from a dump or pasted text
#[derive(clap::Args)]
#[command(after_help = "Exits with 1 when there is a finding, and with 2 when nothing could be read.

Examples:
  muster why                                 the whole cluster, and on a hub the fleet
  muster why -n shop
  muster why deployment/api -n shop
  muster why rollout/web                     on a hub, across its clusters
  muster why --cluster edge-7
  muster why --context hub-east --context hub-west
  muster why -f must-gather.tar.gz
  kubectl describe pod api-0 | muster why -f -")]
pub struct Args {
    /// One object, as KIND/NAME [default: everything, or everything in the namespace of -n]
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    /// The name, if it is written after the kind as kubectl allows
    #[arg(hide = true)]
    name: Option<String>,
    /// On a hub, look at this managed cluster only
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// A dump (folder or archive), YAML, JSON or pasted text, in place of a cluster; - is standard input
    #[arg(short, long = "filename", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// Print Markdown, for a bug report
    #[arg(long)]
    markdown: bool,
}

/// What the user asked about. An empty part does not narrow.
#[derive(Default)]
pub struct Question<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub namespace: &'a str,
    pub cluster: &'a str,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    if args.markdown && global.output != Format::Table {
        return Err(
            Problem::usage("--markdown and -o ask for different formats").next("Leave one of them out.")
        );
    }
    let (kind, name) = match (args.object.as_deref(), args.name.as_deref()) {
        (None, _) => ("", ""),
        (Some(kind), Some(name)) if !kind.contains('/') => (kind, name),
        (Some(object), name) => object
            .split_once('/')
            .filter(|(kind, own)| name.is_none() && !kind.is_empty() && !own.is_empty() && !own.contains('/'))
            .ok_or_else(|| {
                let next = if std::path::Path::new(object).exists() {
                    "To read a file, put -f before it."
                } else {
                    "Name one object, as in `muster why deployment/api`."
                };
                Problem::usage(format!("{object:?} is not of the form KIND/NAME")).next(next)
            })?,
    };
    let [namespace, cluster] = [&global.namespace, &args.cluster].map(|it| it.as_deref().unwrap_or_default());
    let question = Question { kind, name, namespace, cluster };
    let shown = |report| Shown { report, markdown: args.markdown };
    if args.files.is_empty() {
        let explain = async |hub: &Global| {
            let access = hub.access().await?;
            live::explain(&question, &Client::new(&access)?, access.namespace()).await
        };
        return hubs::ask(global, async |hub| explain(hub).await.map(shown).map_err(Problem::into_usage))
            .await;
    }
    shown(saved(&question, &args.files)?).give(global)
}

#[derive(Serialize)]
#[serde(transparent)]
struct Shown {
    report: Report,
    #[serde(skip)]
    markdown: bool,
}

impl Answer for Shown {
    fn text(&self) -> String {
        if self.markdown { findings::markdown(&self.report) } else { findings::text(&self.report) }
    }

    fn outcome(&self) -> Result<(), Problem> {
        if self.report.findings.is_empty() { Ok(()) } else { Err(Problem::silent()) }
    }
}

fn saved(question: &Question, files: &[PathBuf]) -> Result<Report, Problem> {
    let snapshot = dump::read(files, std::io::stdin().lock()).map_err(Problem::usage)?;
    snapshot
        .skipped()
        .for_each(|gap| output::progress(format!("warning: skipped {}: {}", gap.what, gap.why)));
    let report = diagnose(&snapshot, &question.focus(&snapshot, "the input")?).report;
    // Freeing a large dump object by object takes as long as explaining it.
    std::mem::forget(snapshot);
    Ok(report)
}

impl Question<'_> {
    /// `place` names where the objects came from.
    fn focus(&self, snapshot: &Snapshot, place: &str) -> Result<Focus, Problem> {
        let Self { kind, name, namespace, cluster } = *self;
        let (kind, name) = match (kind, cluster, namespace) {
            ("", "", "") => return Ok(Focus::Everything),
            ("", "", _) => return Ok(Focus::Namespace(namespace.into())),
            ("", ..) => ("ManagedCluster", cluster),
            _ => (kind, name),
        };
        let own = snapshot.find(kind, if cluster.is_empty() { namespace } else { cluster }, name);
        let found = if own.is_empty() { snapshot.delivering(cluster, kind, namespace, name) } else { own };
        match &found[..] {
            [only] if only.kind == "ManagedCluster" => Ok(Focus::Cluster(only.name.clone())),
            [only] if only.kind == "Namespace" => Ok(Focus::Namespace(only.name.clone())),
            [_, ..] => Ok(Focus::Objects(found)),
            [] if self.kind.is_empty() && !snapshot.find("ManifestWork", cluster, "").is_empty() => {
                Ok(Focus::Cluster(cluster.into()))
            }
            [] => {
                let known: Vec<_> =
                    snapshot.find(kind, namespace, "").into_iter().map(|id| id.name).collect();
                let next = match words::near(name, &known).first() {
                    Some(near) => format!("Did you mean {near}?"),
                    None => {
                        "Check the name and the namespace, or leave them out to look at everything.".into()
                    }
                };
                let within =
                    if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") };
                Err(Problem::usage(format!("{place} has no {kind} {name:?}{within}")).next(next).absence())
            }
        }
    }
}
