//! `muster dev up`: control planes first, then the same `init`, `token`, `join` and `accept` that a
//! real fleet goes through. Until it has succeeded, everything that it started ends with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::try_join_all;
use muster_agent::settings::Settings;
use muster_api::Key;
use muster_lab::node::Requirements;
use muster_lab::programs::Program;
use muster_lab::{Lab, Plane, PlaneSpec, Snapshot, node};
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Client, shutdown};
use serde_json::json;

use super::status::Fleet;
use super::{HUB, account_file, console, demo, installer, launch, nodes, process_of};
use crate::commands::token;
use crate::global::Global;
use crate::membership::accept::{Terms, accept, find};
use crate::membership::join::{Join, join};
use crate::membership::{YEAR, quoted, role_kubeconfig};
use crate::output::progress;
use crate::problem::Problem;
use crate::view::words::count;

const DEFAULT_CLUSTERS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn up(
    dir: &Path,
    dir_flag: &str,
    clusters: Option<u8>,
    nodes: bool,
    demo: bool,
    global: &Global,
) -> Result<(), Problem> {
    let stop = shutdown::on_signal().map_err(Problem::failed)?;
    let nodes = nodes || Snapshot::read(dir).is_ok_and(|earlier| earlier.has_node("cluster1"));
    let nodes = nodes.then(Requirements::check).transpose()?;
    let lab = Lab::create(dir)?;
    let existing = lab.snapshot().planes()?.len().checked_sub(1);
    let clusters = clusters.map(usize::from).or(existing).unwrap_or(DEFAULT_CLUSTERS);
    if let Some(existing) = existing.filter(|existing| clusters < *existing) {
        return Err(Problem::usage(format!(
            "this fleet has {}, and cannot shrink",
            count(existing, "cluster")
        ))
        .next(format!("Leave out --clusters, or start afresh after `muster dev down --purge{dir_flag}`.")));
    }

    if demo && clusters == 0 {
        return Err(Problem::usage("the samples need a cluster")
            .next("Leave out --demo, or give --clusters 1 or more."));
    }
    let interrupted = || {
        Err(Problem::failed("interrupted; everything that had started is stopped")
            .next("Run it again when you are ready."))
    };
    let kubectl = match stop
        .run_until_cancelled(Box::pin(start(&lab, clusters, nodes, demo)))
        .await
        .unwrap_or_else(interrupted)
    {
        Ok(kubectl) => kubectl,
        Err(problem) => {
            lab.shutdown().await?;
            return Err(problem);
        }
    };
    let (fleet, folder) = (Fleet::read(&lab.snapshot())?, lab.dir().to_owned());
    lab.release();
    global.print(&fleet, || {
        format!("{}\n{}", fleet.table(), next_steps(&folder, dir_flag, &kubectl, clusters, demo))
    })
}

/// Returns where kubectl is.
async fn start(
    lab: &Lab,
    clusters: usize,
    nodes: Option<Requirements>,
    demo: bool,
) -> Result<PathBuf, Problem> {
    for program in [Program::Etcd, Program::ApiServer, Program::ControllerManager] {
        program.find().await?;
    }
    // It is only for the suggestions at the end, so the fleet starts without it too.
    let kubectl = Program::Kubectl.find().await.unwrap_or("kubectl".into());

    if let Some(requirements) = &nodes {
        nodes::prepare(lab, requirements).await?;
    }

    let each = if nodes.is_some() { ", and a node for each cluster" } else { "" };
    progress(format_args!("Starting control planes for the hub and {}{each}", count(clusters, "cluster")));
    let members = (1..=clusters).map(|number| PlaneSpec::new(format!("cluster{number}")));
    let members = members.map(|spec| if nodes.is_some() { spec.with_node() } else { spec });
    let planes = lab.start(std::iter::once(PlaneSpec::new(HUB)).chain(members)).await?;
    let Some((hub_plane, members)) = planes.split_first() else { return Ok(kubectl) };

    let operators = members.iter().map(async |plane| {
        let (access, client) = connect(plane).await?;
        nodes::announce_registry(lab, &client).await?;
        installer::start(lab, &plane.name, &client, &access.endpoint).await
    });
    tokio::try_join!(form(lab, hub_plane, members), try_join_all(operators))?;
    if demo {
        let names: Vec<_> = members.iter().map(|plane| &*plane.name).collect();
        demo::deliver(lab, &connect(hub_plane).await?.1, &names).await?;
    }
    console::start(lab).await?;
    Ok(kubectl)
}

async fn form(lab: &Lab, hub_plane: &Plane, members: &[Plane]) -> Result<(), Problem> {
    progress("Installing the hub");
    let (access, hub) = connect(hub_plane).await?;
    muster_hub::install::install(&hub, None).await?;
    nodes::announce_registry(lab, &hub).await?;
    run_role(lab, hub_plane, &muster_hub::install::hub_account()).await?;
    lab.wait_ready(&process_of(HUB)).await?;

    let (ticket, _) = token::issue(&hub, &access.endpoint, YEAR).await?;
    let bootstrap = Access::new(&ticket.endpoint(), json!({"token": ticket.bearer_token})).await?;
    try_join_all(members.iter().map(|plane| enrol(lab, plane, &hub, &bootstrap))).await?;
    Ok(())
}

async fn enrol(lab: &Lab, plane: &Plane, hub: &Client, bootstrap: &Access) -> Result<(), Problem> {
    let has_nodes = lab.snapshot().registry(node::REGISTRY_NAME).is_some();
    let addon_server = has_nodes.then(|| hub.server().replace("127.0.0.1", &node::ADDRESS.to_string()));
    let settings = Settings { cluster_name: plane.name.clone(), addon_server, ..Settings::default() };
    let request = Join { settings, hubs: vec![bootstrap.clone()], force: true, skip_hub_check: false };
    join(&connect(plane).await?.1, &request).await?;
    run_role(lab, plane, &muster_agent::install::agent_account()).await?;
    let (cluster, terms) =
        (find(hub, &plane.name).await?, Terms { wait: Some(PATIENCE), ..Terms::default() });
    let ready = async { Ok(lab.wait_ready(&process_of(&plane.name)).await?) };
    tokio::try_join!(accept(hub, &cluster, &terms), ready)?;
    progress(format_args!("{} has joined and is available", plane.name));
    Ok(())
}

async fn connect(plane: &Plane) -> Result<(Access, Client), Problem> {
    let access = Access::load(Some(&plane.kubeconfig), None).await?;
    let client = Client::new(&access)?;
    Ok((access, client))
}

async fn run_role(lab: &Lab, plane: &Plane, account: &Key) -> Result<(), Problem> {
    let (access, client) = connect(plane).await?;
    let (kubeconfig, _) = role_kubeconfig(&client, &access.endpoint, account).await?;
    lab.write_private(&account_file(&plane.name), kubeconfig.as_bytes())?;
    launch(lab, &plane.name)
}

fn next_steps(folder: &Path, dir_flag: &str, kubectl: &Path, clusters: usize, demo: bool) -> String {
    let kubeconfig = |name: &str| quoted(&folder.join(format!("{name}.kubeconfig")));
    let (muster, kubectl) = (as_typed(&std::env::current_exe().unwrap_or_default()), as_typed(kubectl));
    let mut lines = vec![format!("export KUBECONFIG={}", kubeconfig(HUB)), format!("{muster} status")];
    if demo {
        lines.push(format!("{muster} why"));
    } else if clusters > 0 {
        let (deliver, namespace) = if Path::new("examples/hello").is_dir() {
            (format!("{muster} apply -f examples/hello --to cluster1"), "hello")
        } else {
            let manifest = format!(
                "{kubectl} create configmap hello --from-literal=greeting=hi --dry-run=client -o yaml"
            );
            (format!("{manifest} | {muster} apply -f - --name hello --to cluster1"), "default")
        };
        lines.extend([
            deliver,
            format!("{kubectl} --kubeconfig {} -n {namespace} get configmaps", kubeconfig("cluster1")),
        ]);
    }
    lines.push(format!("{muster} dev down{dir_flag}"));
    format!("The fleet is up. Try:\n  {}\n", lines.join("\n  "))
}

/// A program's name if the shell would find it, otherwise its path.
fn as_typed(program: &Path) -> String {
    let name = Path::new(program.file_name().unwrap_or_default());
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join(name) == program);
    quoted(if on_path { name } else { program })
}
