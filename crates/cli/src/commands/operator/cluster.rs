//! Operators on the kubeconfig's own cluster.

use std::time::Duration;

use muster_api::builtin::{CRD, NODE};
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::annotation::{CRDS, REQUIRED_BY};
use muster_api::operator::names::condition::PROGRESSING;
use muster_api::operator::names::label::OWNER_NAME;
use muster_api::operator::{Outcome, outcome};
use muster_api::{Key, Kind, Object, Resource};
use muster_catalog::bundle::name_of;
use muster_catalog::listed;
use muster_runtime::{Cache, Client, Error, Request, Scope, apply};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{Row, Waiting, print};
use crate::commands::apply::Goal;
use crate::delivery::wait::Patience;
use crate::global::Global;
use crate::output::{one_line, progress};
use crate::problem::Problem;

const RESOURCE: &Resource = ClusterExtension::RESOURCE;
/// A failure that lasts this long is final.
const SETTLING: Duration = Duration::from_secs(3);
const NO_INSTALLER: &str = "no installer has looked at it yet";

fn explain(client: &Client, error: Error) -> Problem {
    if !error.is_not_found() {
        return error.into();
    }
    Problem::failed(format!("{} has no installer", client.server()))
        .next("Run `muster installer` there. If this is a hub, name its clusters with --to.")
}

async fn all(client: &Client) -> Result<Vec<ClusterExtension>, Problem> {
    client.list(&Scope::all(RESOURCE)).await.map_err(|error| explain(client, error))
}

fn find<'a>(all: &'a [ClusterExtension], name: &str) -> Result<&'a ClusterExtension, Problem> {
    let absent = || {
        Problem::failed(format!("there is no extension {name:?}"))
            .next("See them with `muster operator list`.")
    };
    all.iter().find(|extension| extension.metadata.name == name).ok_or_else(absent)
}

fn judged(extension: &ClusterExtension) -> Outcome<'_> {
    outcome(&extension.status.conditions, extension.metadata.generation)
        .unwrap_or(Outcome::Underway(NO_INSTALLER))
}

fn row(extension: &ClusterExtension) -> Row {
    let (state, message) = match judged(extension) {
        Outcome::Ready => ("Ready", ""),
        Outcome::Applied(None, message) | Outcome::Underway(message) => ("Settling", message),
        Outcome::Applied(Some(cause), message) | Outcome::Stuck(cause, message) => (cause, message),
    };
    Row {
        cluster: None,
        name: extension.metadata.name.clone(),
        package: extension.spec.source.catalog.package_name.clone(),
        namespace: extension.spec.namespace.clone(),
        version: extension.status.install.as_ref().map(|install| install.bundle.version.clone()),
        state: state.into(),
        message: message.into(),
    }
}

pub async fn list(global: &Global) -> Result<Vec<Row>, Problem> {
    Ok(all(&global.client().await?).await?.iter().map(row).collect())
}

pub async fn install(manifests: Vec<Value>, waiting: &Waiting, global: &Global) -> Result<(), Problem> {
    let (client, name) =
        (global.client().await?, manifests.last().map(name_of).unwrap_or_default().to_owned());
    all(&client).await?;
    apply::install(&client, manifests).await.map_err(Problem::failed)?;
    follow(&client, &name, waiting, global).await
}

pub async fn upgrade(name: &str, patch: &Value, waiting: &Waiting, global: &Global) -> Result<(), Problem> {
    let client = global.client().await?;
    if let Some(work) = find(&all(&client).await?, name)?
        .metadata
        .owner_references
        .iter()
        .find(|owner| owner.kind == "AppliedManifestWork")
    {
        return Err(delivered(name, &work.name));
    }
    client.send(&Request::merge(RESOURCE, &Key::global(name), patch)).await?;
    follow(&client, name, waiting, global).await
}

fn delivered(name: &str, record: &str) -> Problem {
    let work = record.split_once('-').map_or(record, |(_, work)| work);
    Problem::failed(format!("the extension {name} was delivered by the work {work}, which would put it back"))
        .next("Run this against the hub, with --to.")
}

async fn follow(client: &Client, name: &str, waiting: &Waiting, global: &Global) -> Result<(), Problem> {
    let key = Key::global(name);
    if waiting.patience.no_wait {
        return print(&[row(&client.ask(&Request::get(RESOURCE, &key)).await?)], global);
    }
    let nodeless = matches!(client.any(&Scope::all(NODE)).await, Ok(false));
    let applied_will_do = waiting.wait == Some(Goal::Applied);
    if nodeless && !applied_will_do {
        progress("The cluster has no nodes, so the operator is applied but cannot run.");
    }
    let enough = |extension: &ClusterExtension| match judged(extension) {
        Outcome::Applied(..) => applied_will_do || nodeless,
        other => other == Outcome::Ready,
    };
    let (cache, deadline) = (
        Cache::<ClusterExtension>::new(client, Scope::one(RESOURCE, &key)),
        Instant::now() + waiting.patience.timeout,
    );
    let current =
        || cache.get(&key)?.ok_or_else(|| Problem::failed(format!("the extension {name} was deleted")));
    let settle = async {
        cache.first_answer().await?;
        let mut said = String::new();
        loop {
            let extension = current()?;
            let Row { state, message, .. } = row(&extension);
            if enough(&extension) {
                return Ok(extension);
            }
            if state == "Settling"
                && message != NO_INSTALLER
                && std::mem::replace(&mut said, message.clone()) != message
            {
                progress(format_args!("{name}: {}", one_line(&message)));
            }
            let until = if state == "Settling" { deadline } else { deadline.min(Instant::now() + SETTLING) };
            let moved = |now: &ClusterExtension| {
                enough(now) || row(now).state != state || (state == "Settling" && row(now).message != message)
            };
            if timeout_at(until, cache.until(|_| current().map_or(true, |now| moved(&now)).then_some(())))
                .await
                .is_err()
            {
                return current();
            }
        }
    };
    let extension = cache.during(settle).await?;
    let mut row = row(&extension);
    let deprecated =
        extension.status.conditions.get("Deprecated").filter(|found| found.status == muster_api::Truth::True);
    deprecated.iter().for_each(|found| progress(format_args!("deprecated: {}", one_line(&found.message))));
    print(std::slice::from_ref(&row), global)?;
    if enough(&extension) {
        return Ok(());
    }
    if row.state == "Settling" {
        row.message = format!("it is not ready after {:?}: {}", waiting.patience.timeout, row.message);
    }
    Err(Problem::failed(format!("{name}: {}", row.message))
        .next(format!("The installer keeps trying; `muster operator list` follows it, and `muster operator uninstall {name}` removes it.")))
}

pub async fn uninstall(
    name: &str,
    crds: Option<&str>,
    patience: &Patience,
    global: &Global,
) -> Result<(), Problem> {
    let (client, key) = (global.client().await?, Key::global(name));
    let all = all(&client).await?;
    let meta = &find(&all, name)?.metadata;
    if let Some(work) = meta.owner_references.iter().find(|owner| owner.kind == "AppliedManifestWork") {
        return Err(delivered(name, &work.name));
    }
    if let Some(crds) = crds {
        client
            .send(&Request::merge(RESOURCE, &key, &json!({"metadata": {"annotations": {CRDS: crds}}})))
            .await?;
    }
    client.send(&Request::delete(RESOURCE, &key, &meta.uid)).await?;
    if patience.no_wait {
        return global
            .print(&json!({"name": name, "removed": false}), || format!("{name} is being removed."));
    }
    let cache = Cache::<ClusterExtension>::new(&client, Scope::one(RESOURCE, &key));
    let left = || cache.get(&key).ok().flatten().filter(|extension| extension.metadata.uid == meta.uid);
    if tokio::time::timeout(patience.timeout, cache.during(cache.until(|_| left().is_none().then_some(()))))
        .await
        .is_err()
    {
        let news =
            left().and_then(|extension| Some(extension.status.conditions.get(PROGRESSING)?.message.clone()));
        let why = news
            .filter(|news| news.starts_with("being removed"))
            .unwrap_or("still there; check that the installer is running".into());
        return Err(Problem::failed(format!("{name} is {why}"))
            .next("Its removal goes on; run this again to wait for it."));
    }
    let kept: Vec<Object> =
        client.list(&Scope::all(CRD).labelled(format!("{OWNER_NAME}={name}")).metadata_only()).await?;
    let kept: Vec<_> = kept.iter().map(|crd| &crd.metadata.name).collect();
    let brought = all.iter().filter(|other| other.metadata.annotation(REQUIRED_BY) == Some(name));
    let brought: Vec<_> = brought.map(|other| &other.metadata.name).collect();
    global.print(&json!({"name": name, "removed": true, "keptCrds": kept, "dependencies": brought}), || {
        let line = |words: &str, names: &[&String]| {
            if names.is_empty() { String::new() } else { format!("{words}: {}\n", listed(names)) }
        };
        format!(
            "{name} is removed.\n{}{}",
            line("CRDs that were kept, with their objects", &kept),
            line("Its dependencies are still installed", &brought)
        )
    })
}
