//! Releases on a fleet. The ClusterVersion travels in a work called `release`, whose health follows it.

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::Kind;
use muster_api::names::label::MANAGED_BY;
use muster_api::release::names::{SINGLETON, WORK as NAME};
use muster_api::release::version::ClusterVersion;
use muster_diagnose::input::{Document, Origin};
use muster_runtime::Client;
use serde_json::json;

use super::wish::{STAYS, Wish};
use crate::commands::apply::{Goal, carry_out};
use crate::delivery::destination::{Clusters, Destination};
use crate::delivery::order::Order;
use crate::delivery::pace::Pace;
use crate::delivery::wait::Patience;
use crate::delivery::{self, AT_ONCE, parcel};
use crate::global::Global;
use crate::output::{Format, progress, table};
use crate::problem::Problem;
use crate::view::cluster::Cluster;
use crate::view::lookup;
use crate::view::words::some_of;
use crate::view::work::RESOURCE as WORK;

/// Of a folder, packed. It is encoded twice and sealed on its way, in one work.
const LARGEST: usize = 200 << 10;

fn order(wish: &Wish, destination: Destination, pace: Pace) -> Result<Order, Problem> {
    let resource = ClusterVersion::RESOURCE;
    let id = json!({"group": resource.group, "resource": resource.plural, "name": SINGLETON});
    let manifests: Vec<_> = wish.upload.iter().map(|it| it.secret.clone()).chain([wish.manifest()]).collect();
    let own_id = json!([{"condition": "OnSpokePresent", "jsonPaths": [".spec.clusterID"]}]);
    let strategy =
        json!({"type": "ServerSideApply", "serverSideApply": {"force": true, "ignoreFields": own_id}});
    let object = json!({"apiVersion": WORK.api_version(), "kind": WORK.kind,
        "metadata": {"name": NAME, "labels": {MANAGED_BY: parcel::MANAGER}},
        "spec": {"workload": {"manifests": manifests},
                 "manifestConfigs": [{"resourceIdentifier": id, "updateStrategy": strategy}],
                 // The cluster keeps its release and its history when the work goes.
                 "deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": [id]}}}});
    let work = Document { origin: Origin { file: "the command line".into(), line: 1 }, object };
    let parcels = parcel::pack(vec![work], &parcel::Options::default())?;
    Ok(Order { destination, parcels, variations: None, plain_secrets: false, pace })
}

async fn read(client: &Client, to: &Clusters) -> Result<Vec<Cluster>, Problem> {
    let one = async |name: String| {
        lookup::cluster(client, &name).await?.ok_or_else(|| {
            Problem::failed(format!("these credentials may not read the cluster {name}"))
                .next("Use some that may.")
        })
    };
    stream::iter(to.resolve(client).await?).map(one).buffered(AT_ONCE).try_collect().await
}

pub async fn apply(
    wish: &Wish,
    to: Destination,
    pace: Pace,
    patience: &Patience,
    global: &Global,
) -> Result<(), Problem> {
    wish.check_size(LARGEST)?;
    let Destination::Clusters(named) = &to else {
        wish.check(ClusterVersion::default(), None, global).await?;
        return carry_out(&order(wish, to, pace)?, None, patience, global).await.inspect_err(warn);
    };
    let clusters = read(&global.client().await?, named).await?;
    let foreign = some_of(clusters.iter().filter(|it| it.is_openshift()).map(|it| &it.metadata.name));
    if !foreign.is_empty() {
        return Err(Problem::failed(format!(
            "OpenShift manages the version of {foreign}, so nothing was changed"
        ))
        .next("Leave those clusters out; muster only observes them."));
    } else if patience.no_wait && clusters.len() > 1 {
        return Err(Problem::usage(
            "clusters that are named or selected are taken in turn by this command, so it must wait",
        )
        .next("Leave --no-wait out, or use --to placement/NAME, which the hub paces."));
    }
    let closed: Vec<_> =
        clusters.iter().filter_map(|it| Some((it.metadata.name.as_str(), it.closed()?))).collect();
    delivery::conclude(closed.iter().map(|(name, trouble)| (*name, trouble)))?;
    wish.check(ClusterVersion::default(), None, global).await?;

    let (quiet, mut outcome, mut rows) =
        (Global { output: Format::Silent, ..global.clone() }, Ok(()), Vec::new());
    for (turn, name) in (1..).zip(clusters.iter().map(|it| &it.metadata.name)) {
        if outcome.is_err() {
            rows.push([name.clone(), "untouched".into()]);
            continue;
        }
        progress(format_args!("{name}: cluster {turn} of {}", clusters.len()));
        let one = Destination::Clusters(Clusters { names: [name.clone()].into(), selectors: Vec::new() });
        let goal = (!patience.no_wait).then_some(Goal::Healthy);
        outcome = carry_out(&order(wish, one, Pace::default())?, goal, patience, &quiet).await;
        let done = if patience.no_wait { "asked" } else { "completed" };
        rows.push([name.clone(), if outcome.is_ok() { done } else { "failed" }.into()]);
    }
    let listed: Vec<_> = rows.iter().map(|[name, state]| json!({"cluster": name, "state": state})).collect();
    global.print(&json!({"version": wish.update.version, "clusters": listed}), || {
        table(&["CLUSTER", "STATE"], rows)
    })?;
    outcome.inspect_err(warn)
}

fn warn(_: &Problem) {
    progress(format_args!("note: {STAYS} To take one back, apply the release that the cluster has."));
}

/// As their agents have reported it.
pub async fn status(to: &Destination, global: &Global) -> Result<(), Problem> {
    let Destination::Clusters(named) = to else {
        return Err(Problem::usage("the hub reports on a placement's release as a rollout").next(format!(
            "Run `muster rollout status {NAME}`, or `muster status` for every cluster's version."
        )));
    };
    let clusters = read(&global.client().await?, named).await?;
    let row = |cluster: &Cluster| {
        let release = cluster.release().unwrap_or_default();
        let cells = [release.version, release.target, Some(release.unhealthy_operators.join(", "))];
        let cells = cells.into_iter().map(|cell| cell.filter(|it| !it.is_empty()).unwrap_or("-".into()));
        [cluster.metadata.name.clone()].into_iter().chain(cells)
    };
    let listed: Vec<_> =
        clusters.iter().map(|it| json!({"cluster": it.metadata.name, "release": it.release()})).collect();
    global.print(&json!({"clusters": listed}), || {
        table(&["CLUSTER", "VERSION", "MOVING TO", "UNHEALTHY OPERATORS"], clusters.iter().map(row))
    })?;
    let trouble = |it: &Cluster| it.away().or_else(|| it.failing_release());
    let troubles: Vec<_> =
        clusters.iter().filter_map(|it| Some((it.metadata.name.as_str(), trouble(it)?))).collect();
    delivery::conclude(troubles.iter().map(|(name, trouble)| (*name, trouble)))
}
