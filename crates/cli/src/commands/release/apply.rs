//! `muster release apply`: checks a release, asks the installer for it, and follows it level by level.

use std::sync::Arc;
use std::time::Duration;

use muster_api::builtin::{SECRET, SERVICE_ACCOUNT};
use muster_api::names::annotation::CHECK;
use muster_api::operator::names::NAMESPACE;
use muster_api::operator::names::annotation::CHECK_IMAGES;
use muster_api::release::names::condition::{HEALTHY, PROGRESSING, RUN_LEVEL};
use muster_api::release::names::{ACCOUNT, SINGLETON};
use muster_api::release::version::ClusterVersion;
use muster_api::work::AppliedManifestWork;
use muster_api::{Key, Kind, Object, Resource};
use muster_catalog::{items, text};
use muster_installer::releases::is_openshift;
use muster_installer::releases::upload::{self};
use muster_runtime::{Cache, Client, Request, Scope};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::wish::{FORCE, STAYS, Wish};
use super::{cluster_version, fleet, status};
use crate::delivery::destination::Destination;
use crate::delivery::pace::Pace;
use crate::delivery::parcel::MANAGER;
use crate::delivery::wait::{Patience, duration};
use crate::global::Global;
use crate::output::{one_line, progress};
use crate::problem::Problem;

const RESOURCE: &Resource = ClusterVersion::RESOURCE;
/// A failure that lasts this long is final.
const SETTLING: Duration = Duration::from_secs(3);
/// How often taking a request back may meet another write.
const WITHDRAWALS: usize = 5;

/// Move a cluster, or a fleet one cluster at a time, to a release
#[derive(clap::Args)]
pub struct Args {
    /// A folder, an image, or a version from the cluster's update graph
    source: String,
    /// Cluster names with commas in between, a label selector, or placement/[NAMESPACE/]NAME; repeats
    #[arg(long, value_name = "WHERE")]
    to: Vec<String>,
    /// Go ahead despite a missing signature, a downgrade, a missing edge or a finding; the history records it
    #[arg(long)]
    force: bool,
    /// Do not run `muster check` on its objects
    #[arg(long)]
    no_check: bool,
    /// Do not ask registries whether its images exist
    #[arg(long)]
    no_image_check: bool,
    /// How long to wait; for clusters that are named or selected, for each
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = duration)]
    timeout: Duration,
    /// Return once it has been asked for
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let to = (!args.to.is_empty()).then(|| Destination::parse(&args.to)).transpose()?;
    let pace = args.pace.clone().for_release(matches!(to, Some(Destination::Placement(_))))?;
    let (wish, patience) = (
        Wish::of(&args.source, args.force, [!args.no_check, !args.no_image_check]).await?,
        Patience { timeout: args.timeout, no_wait: args.no_wait },
    );
    if let Some(to) = to {
        return fleet::apply(&wish, to, pace, &patience, global).await;
    }
    wish.check_size(upload::LARGEST)?;
    let client = global.client().await?;
    let mut before = cluster_version(&client).await?;
    check_ground(&client).await?;
    wish.check(before.clone().unwrap_or_default(), Some(&client), global).await?;

    // A refused request that has stayed goes first, so that its answer is not taken for this one's.
    if let Some(before) = before.as_mut().filter(|it| it.refusal().is_some()) {
        let change = json!({"spec": {"desiredUpdate": null}});
        *before = client.ask(&Request::merge(RESOURCE, &Key::global(SINGLETON), &change)).await?;
    }
    let asked = ask(&client, &wish, before.as_ref()).await?;
    if patience.no_wait {
        let result = json!({"version": wish.update.version, "image": wish.update.image});
        return global
            .print(&result, || format!("It is asked for; `muster release status` follows it. {STAYS}"));
    }
    let (mut version, mut attempts) = (follow(&client, &asked, patience.timeout).await?, 0);
    while let Some(no) = version.refusal() {
        attempts += 1;
        match withdraw(&client, &wish, &version, before.as_ref()).await {
            Ok(()) => return Err(global.refuse(&no.message).next(FORCE)),
            // The installer may have accepted it after all.
            Err(error) if error.is_conflict() && attempts < WITHDRAWALS => {}
            Err(error) => {
                let cause = format!("{} The request could not be taken back: {error}", no.message);
                return Err(Problem::failed(cause).next(format!("{STAYS} Remove spec.desiredUpdate.")));
            }
        }
        version = follow(&client, &asked, patience.timeout).await?;
    }
    let health = version.status.condition(HEALTHY).filter(|_| version.is_answered());
    let shown = status::show(&client, global).await;
    let why = match health {
        Some(health) if health.is(true) => return Ok(()),
        Some(health) if health.is(false) => return shown.and(Err(Problem::failed(&health.message))),
        Some(health) => health.message.as_str(),
        None => "no installer has taken it up; check that `muster installer` is running",
    };
    Err(Problem::failed(format!("it is not done after {:?}: {why}", patience.timeout))
        .next("It goes on; `muster release status` follows it."))
}

async fn check_ground(client: &Client) -> Result<(), Problem> {
    if is_openshift(client).await? {
        return Err(Problem::failed("OpenShift manages this cluster's version, so muster only observes it")
            .next("Update it with `oc adm upgrade`; `muster release status` says what holds that up."));
    }
    if matches!(client.get::<Object>(SERVICE_ACCOUNT, &Key::new(NAMESPACE, ACCOUNT)).await, Ok(None)) {
        return Err(Problem::failed(format!("{} has no installer that takes releases", client.server()))
            .next("Run `muster installer` there; beside OLM v0, first `muster installer init --releases`. If this is a hub, name its clusters with --to."));
    }
    // Only a managed cluster has these.
    let records: Vec<Value> =
        client.list(&Scope::all(AppliedManifestWork::RESOURCE)).await.unwrap_or_default();
    let delivers = |record: &&Value| {
        items(&record["status"]["appliedResources"]).iter().any(|it| it["resource"] == *RESOURCE.plural)
    };
    let Some(work) = records.iter().find(delivers).map(|it| text(&it["spec"]["manifestWorkName"])) else {
        return Ok(());
    };
    Err(Problem::failed(format!(
        "the ClusterVersion is delivered by the work {work}, which would put it back"
    ))
    .next(
        "Run this against the hub, with --to. Or delete that work there, which leaves the release as it is.",
    ))
}

/// Sets what a wish consists of to these values. Null takes one away.
fn patch(annotation: impl Fn(&str) -> Value, update: Value) -> Value {
    let annotations: Value = [CHECK, CHECK_IMAGES].into_iter().map(|key| (key, annotation(key))).collect();
    json!({"metadata": {"annotations": annotations}, "spec": {"desiredUpdate": update}})
}

async fn ask(
    client: &Client,
    wish: &Wish,
    before: Option<&ClusterVersion>,
) -> Result<ClusterVersion, Problem> {
    if let Some((upload, key)) = wish.upload.as_ref().zip(upload::place(&wish.update.image)) {
        client.send(&Request::apply(SECRET, &key, &upload.secret, MANAGER, true)).await?;
    }
    let whole = wish.manifest();
    let change =
        patch(|key| whole["metadata"]["annotations"][key].clone(), whole["spec"]["desiredUpdate"].clone());
    let request = match before {
        Some(_) => Request::merge(RESOURCE, &Key::global(SINGLETON), &change),
        None => Request::create(RESOURCE, "", &whole),
    };
    Ok(client.ask(&request).await?)
}

/// A refused wish that stayed would be granted some day, with nobody watching. It fails with a conflict
/// if anything has been written since the refusal was read.
async fn withdraw(
    client: &Client,
    wish: &Wish,
    now: &ClusterVersion,
    before: Option<&ClusterVersion>,
) -> muster_runtime::Result<()> {
    let (key, earlier) = (Key::global(SINGLETON), before.and_then(|it| it.spec.desired_update.as_ref()));
    if now
        .spec
        .desired_update
        .as_ref()
        .is_none_or(|it| (&it.version, &it.image) != (&wish.update.version, &wish.update.image))
    {
        return Ok(());
    }
    let update = earlier.map(|it| json!({"version": it.version, "image": it.image, "force": it.force}));
    let change = patch(|key| json!(before.and_then(|it| it.metadata.annotation(key))), json!(update));
    client.send(&Request::merge(RESOURCE, &key, &now.metadata.guard(change))).await?;
    if before.is_none() {
        client.send(&Request::delete(RESOURCE, &key, &now.metadata.uid)).await?;
    }
    if let Some(key) =
        upload::place(&wish.update.image).filter(|_| earlier.is_none_or(|it| it.image != wish.update.image))
        && let Some(secret) = client.get::<Object>(SECRET, &key).await?
    {
        client.send(&Request::delete(SECRET, &key, &secret.metadata.uid)).await?;
    }
    Ok(())
}

/// Returns the ClusterVersion once it is healthy or has been failing for a while, or when the time is up.
async fn follow(
    client: &Client,
    asked: &ClusterVersion,
    limit: Duration,
) -> Result<Arc<ClusterVersion>, Problem> {
    let (key, start) = (Key::global(SINGLETON), Instant::now());
    let cache = Cache::<ClusterVersion>::new(client, Scope::one(RESOURCE, &key));
    let current = || cache.get(&key)?.ok_or_else(|| Problem::failed("the ClusterVersion was deleted"));
    let settle = async {
        cache.first_answer().await?;
        let (mut said, mut failing_since, mut end) =
            (Vec::new(), None, start + limit.min(Duration::from_secs(1 << 28)));
        let deadline = end;
        loop {
            let version = current()?;
            if version.status.observed_generation >= asked.metadata.generation && version.is_answered() {
                let health = version.status.condition(HEALTHY);
                let lines = if version.refusal().is_some() { Vec::new() } else { news(&version) };
                lines.iter().filter(|line| !said.contains(*line)).for_each(progress);
                if health.is_some_and(|it| it.is(true)) {
                    return Ok(version);
                }
                failing_since =
                    health.filter(|it| it.is(false)).map(|_| failing_since.unwrap_or_else(Instant::now));
                (said, end) = (lines, failing_since.map_or(deadline, |since| deadline.min(since + SETTLING)));
            }
            let moved = |_: &_| current().map_or(true, |now| now.status != version.status).then_some(());
            if timeout_at(end, cache.until(moved)).await.is_err() {
                return current();
            }
        }
    };
    cache.during(settle).await
}

fn news(version: &ClusterVersion) -> Vec<String> {
    let conditions = &version.status.conditions;
    let done = conditions.iter().filter(|it| it.is(true));
    let done =
        done.filter_map(|it| Some(format!("level {}: {}", it.r#type.strip_prefix(RUN_LEVEL)?, it.message)));
    let busy = conditions.iter().filter(|it| it.r#type == PROGRESSING && it.is(true));
    done.chain(busy.map(|it| format!("{:.240}", one_line(&it.message)))).collect()
}
