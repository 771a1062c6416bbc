//! Reading from the hub, and explaining what is not there.

use muster_api::{Key, Object, Resource};
use muster_runtime::{Client, Error, Request, Scope};
use serde::de::DeserializeOwned;

use super::cluster::{self, Cluster};
use super::{words, work};
use crate::problem::Problem;

pub async fn list<T: DeserializeOwned>(client: &Client, scope: &Scope) -> Result<Vec<T>, Problem> {
    client.list(scope).await.map_err(|error| explain(client, &scope.resource, error))
}

/// `None` means that the hub has no such object. A server that is no hub is a problem.
pub async fn find<T: DeserializeOwned>(
    client: &Client,
    resource: &Resource,
    key: &Key,
) -> Result<Option<T>, Problem> {
    match client.ask(&Request::get(resource, key)).await {
        Err(error) if error.is_not_found() && !lacks_kind(&error) => Ok(None),
        found => found.map(Some).map_err(|error| explain(client, resource, error)),
    }
}

/// A cluster that must exist. `None` means that the user may not read it, as is usual for someone
/// whose rights end at the cluster's namespace.
pub async fn cluster(client: &Client, name: &str) -> Result<Option<Cluster>, Problem> {
    cluster_as(client, name).await
}

pub async fn cluster_as<T: DeserializeOwned>(client: &Client, name: &str) -> Result<Option<T>, Problem> {
    match client.ask(&Request::get(cluster::RESOURCE, &Key::global(name))).await {
        Err(error) if error.code() == Some(403) => Ok(None),
        Err(error) if error.is_not_found() && !lacks_kind(&error) => Err(no_cluster(client, name).await),
        found => found.map(Some).map_err(|error| explain(client, cluster::RESOURCE, error)),
    }
}

pub async fn no_cluster(client: &Client, name: &str) -> Problem {
    let known = names(client, Scope::all(cluster::RESOURCE)).await;
    let next = suggestion(name, &known, "clusters").unwrap_or_else(|| "`muster join` adds a cluster.".into());
    Problem::failed(format!("the hub has no cluster {name:?}")).next(next)
}

/// An empty namespace in the key means that no cluster has the work.
pub async fn no_work(client: &Client, key: &Key) -> Problem {
    let Key { namespace, name } = key;
    let cause = if namespace.is_empty() {
        format!("no cluster has a work {name:?}")
    } else if let Err(problem) = cluster(client, namespace).await {
        return problem;
    } else {
        format!("{namespace} has no work {name:?}")
    };
    let known = names(client, Scope::all(work::RESOURCE).within(namespace)).await;
    let next =
        suggestion(name, &known, "works").unwrap_or_else(|| "`muster get works` lists all works.".into());
    Problem::failed(cause).next(next)
}

/// The names in a scope, or none if they cannot be read: they only make a message better.
async fn names(client: &Client, scope: Scope) -> Vec<String> {
    let objects = client.list::<Object>(&scope.metadata_only()).await.unwrap_or_default();
    let mut names: Vec<_> = objects.into_iter().map(|object| object.metadata.name).collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn suggestion(wanted: &str, known: &[String], plural: &str) -> Option<String> {
    match &words::near(wanted, known)[..] {
        [] if known.is_empty() => None,
        [] => Some(format!("Name one of the {plural}: {}.", words::some_of(known))),
        near => Some(format!("Did you mean {}?", near.join(" or "))),
    }
}

/// A server names the object that it misses, and names nothing when it lacks the whole resource.
fn lacks_kind(error: &Error) -> bool {
    error.refusal().is_some_and(|refusal| refusal.code == 404 && refusal.details.name.is_empty())
}

pub fn explain(client: &Client, resource: &Resource, error: Error) -> Problem {
    if !lacks_kind(&error) {
        return error.into();
    }
    Problem::failed(format!("{} is not a hub: it does not serve {resource}", client.server())).next(
        "Name the hub's kubeconfig with --kubeconfig or KUBECONFIG, or make this cluster a hub with `muster init`.",
    )
}
