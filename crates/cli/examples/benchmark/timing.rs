//! Sending, waiting, repeating and reporting.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use muster_api::Resource;
use muster_runtime::{Cache, Client, Request};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Result;

const LIMIT: Duration = Duration::from_secs(1200);
/// No further round is begun once the rounds have taken this long.
const ENOUGH: Duration = Duration::from_secs(30);

pub fn create(resource: &Resource, namespace: &str, metadata: Value, spec: Value) -> Request {
    let object = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata, "spec": spec});
    Request::create(resource, namespace, &object)
}

/// Sends eight at a time.
pub async fn send_all(client: &Client, requests: impl Iterator<Item = Request>) -> Result {
    let send = async |request: Request| client.send(&request).await.map(drop);
    Ok(futures::stream::iter(requests).map(Ok).try_for_each_concurrent(8, send).await?)
}

pub async fn until<T: DeserializeOwned>(
    cache: &Cache<T>,
    mut check: impl FnMut(&Cache<T>) -> bool,
) -> Result {
    within_limit(cache.until(|cache| check(cache).then_some(()))).await
}

pub async fn within_limit<T>(wait: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::time::timeout(LIMIT, wait).await?)
}

/// Runs `round` up to `most` times, and describes the times that it reports.
pub async fn repeat(most: usize, mut round: impl AsyncFnMut(usize) -> Result<Duration>) -> Result<String> {
    let mut times = Vec::<Duration>::new();
    while times.len() < most && times.iter().sum::<Duration>() < ENOUGH {
        // A round must not be charged for the end of the one before, nor fall into step with a polling loop.
        let last = times.last().copied().unwrap_or_default();
        tokio::time::sleep(Duration::from_millis(50) + last.mul_f64(fastrand::f64())).await;
        times.push(round(times.len()).await?);
    }
    times.sort();
    let [median, slowest] = [times.len() / 2, times.len() - 1].map(|at| times[at].as_millis());
    Ok(format!("median {median} ms, slowest of {} {slowest} ms", times.len()))
}

pub fn row(scenario: &str, measured: impl std::fmt::Display) {
    println!("| {scenario} | {measured} |");
}
