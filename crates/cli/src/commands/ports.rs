//! `muster ports`: the host ports of a cluster, a dump or some manifests.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use muster_diagnose::ports::{self, Registry, Survey};
use muster_diagnose::{Focus, Snapshot, Want, diagnose, dump, input};
use muster_runtime::collect::Collector;

use crate::global::Global;
use crate::output;
use crate::problem::Problem;
use crate::view::findings;

/// List host ports, their clashes, and breaches of a host-port registry
#[derive(clap::Args)]
#[command(
    after_help = "-n narrows what is listed, but not what it may clash with. Exits with 1 when there is a finding.

Examples:
  muster ports
  muster ports -f must-gather.tar.gz --registry host-port-registry.md
  muster ports -f manifests/"
)]
pub struct Args {
    /// A dump, manifests or pasted text, in place of a cluster; - is standard input; repeats
    #[arg(short, long = "filename", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// A host-port registry, in OpenShift's Markdown format
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    registry: Option<PathBuf>,
}

pub fn read_registry(path: &Path) -> Result<Registry, Problem> {
    let text = input::read_text(path).map_err(Problem::usage)?;
    Registry::parse(&text).map_err(|error| Problem::usage(format!("{}: {error}", path.display())))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let registry = args.registry.as_deref().map(read_registry).transpose()?;
    let namespace = global.namespace.as_deref().unwrap_or_default();
    let survey = match args.files.is_empty() {
        true => live(registry.as_ref(), namespace, global).await.map_err(Problem::into_usage)?,
        false => {
            let snapshot = saved(&args.files)?;
            ports::survey(
                &snapshot,
                registry.as_ref(),
                namespace,
                diagnose(&snapshot, &Focus::Everything).report.findings,
            )
        }
    };
    global.print(&survey, || text(&survey))?;
    if survey.report.findings.is_empty() { Ok(()) } else { Err(Problem::silent()) }
}

fn saved(files: &[PathBuf]) -> Result<Snapshot, Problem> {
    let mut snapshot = Snapshot::default();
    snapshot.keep_specs();
    dump::read_into(snapshot, files, std::io::stdin().lock()).map_err(Problem::usage)
}

async fn live(registry: Option<&Registry>, namespace: &str, global: &Global) -> Result<Survey, Problem> {
    let collector = Collector::new(&global.client().await?);
    let collection = collector.begin().keeping_specs();
    collection.fetch(ports::wants()).await?;
    if collection.look(|snapshot| snapshot.is_refused(&Want::all("Pod", ""))) {
        return Err(Problem::usage(
            "these credentials may not list the pods of every namespace, which share the nodes' ports",
        )
        .next("Use credentials that may, or give manifests with -f."));
    }
    let observed = collection.explain(&collection.look(ports::suspects)).await?.findings;
    Ok(collection.look(|snapshot| ports::survey(snapshot, registry, namespace, observed)))
}

fn text(survey: &Survey) -> String {
    let rows = survey.ports.iter().map(|ports::Use { node, port, workload }| {
        let node = if node.is_empty() { "(any)" } else { node };
        let source = format!("{:?}", port.source).to_lowercase();
        [
            node.into(),
            format!("{}/{}", port.port, port.protocol),
            port.address.clone(),
            workload.to_string(),
            port.container.clone(),
            source,
        ]
    });
    let table = match survey.ports.is_empty() {
        true => "No spec names a host port.\n".into(),
        false => output::table(&["NODE", "PORT", "ADDRESS", "WORKLOAD", "CONTAINER", "FROM"], rows),
    };
    let [free, loopback] =
        [survey.free, survey.free_loopback].map(|port| port.map_or("none".into(), |port| port.to_string()));
    format!(
        "{table}\nFree: {free}, and for loopback {loopback}.\n\n{}",
        findings::forecast(&survey.report, "No two of them clash.")
    )
}
