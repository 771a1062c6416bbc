//! A name is not free until the namespace of the cluster that had it before has gone.

use std::time::Duration;

use muster_api::builtin::NAMESPACE;
use muster_api::{Key, Object};
use muster_runtime::{Cache, Client, Scope};

use crate::output::progress;
use crate::problem::Problem;

/// Waits while the namespace `name` is terminating.
pub async fn await_free(hub: &Client, name: &str, limit: Duration) -> Result<(), Problem> {
    let key = Key::global(name);
    // Someone who may accept a cluster need not be able to read this. The hub then refuses, and says why.
    let found = hub.get::<Object>(NAMESPACE, &key).await.ok().flatten();
    let Some(old) = found.filter(|namespace| namespace.metadata.is_deleting()) else {
        return Ok(());
    };
    progress(format_args!("{name}: waiting: its earlier namespace is being deleted"));
    let watch = Cache::<Object>::new(hub, Scope::one(NAMESPACE, &key));
    let gone = watch.until(|watch| {
        watch.get(&key).ok()?.is_none_or(|now| now.metadata.uid != old.metadata.uid).then_some(())
    });
    tokio::time::timeout(limit, watch.during(gone)).await.map_err(|_| {
        Problem::failed(format!("the earlier namespace of {name} is still terminating")).next(format!(
            "`muster why namespace/{name}` says what holds it. Run this again once it is gone."
        ))
    })
}
