//! Whether upstream's own controllers run on this cluster, in which case their objects are left to them.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use muster_api::builtin::LEASE;
use muster_api::{Key, Resource};
use muster_catalog::text;
use muster_runtime::health::Health;
use muster_runtime::{Cache, Client, Result, Scope};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub const DEPLOYMENT: &Resource = &Resource::namespaced("apps", "v1", "Deployment", "deployments");
const DEPLOYMENTS: [&str; 2] = ["operator-controller-controller-manager", "catalogd-controller-manager"];
/// These find controllers that run under other names, or outside the cluster.
const LEASES: [&str; 2] = ["9c4404e7.operatorframework.io", "catalogd-operator-lock"];
const CHECK: &str = "upstream";

fn anywhere(resource: &Resource, name: &str) -> Scope {
    Scope::one(resource, &Key::global(name))
}

fn place(kind: &str, object: &Value) -> String {
    format!("{kind} {}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

fn is_active(deployment: &Value) -> bool {
    deployment["spec"]["replicas"] != 0 || deployment["status"]["replicas"].as_i64() > Some(0)
}

fn is_held(lease: &Value, now: Timestamp) -> bool {
    let term = SignedDuration::from_secs(lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(0));
    let renewed = text(&lease["spec"]["renewTime"]).parse::<Timestamp>();
    !text(&lease["spec"]["holderIdentity"]).is_empty()
        && renewed.is_ok_and(|renewed| now.duration_since(renewed) < term)
}

/// What shows that they run.
pub async fn running(client: &Client) -> Result<Option<String>> {
    for name in DEPLOYMENTS {
        if let Some(found) = client.list(&anywhere(DEPLOYMENT, name)).await?.into_iter().find(is_active) {
            return Ok(Some(place("Deployment", &found)));
        }
    }
    for name in LEASES {
        if let Some(found) =
            client.list(&anywhere(LEASE, name)).await?.iter().find(|lease| is_held(lease, Timestamp::now()))
        {
            return Ok(Some(place("Lease", found)));
        }
    }
    Ok(None)
}

/// Runs `work` while they do not, dropping it if they start.
pub async fn unless_running<F: Future<Output = ()>>(
    client: &Client,
    health: &Health,
    stop: &CancellationToken,
    work: impl Fn() -> F,
) {
    while !stop.is_cancelled() {
        let why = match running(client).await {
            Ok(Some(found)) => {
                format!("standing by, because Operator Lifecycle Manager v1 runs here ({found})")
            }
            Err(error) => format!("cannot tell whether Operator Lifecycle Manager v1 runs here: {error}"),
            Ok(None) => {
                health.ready(CHECK);
                let started =
                    async |name| {
                        let cache = Cache::<Value>::new(client, anywhere(DEPLOYMENT, name));
                        cache
                            .during(cache.until(|cache| {
                                cache.all().iter().any(|found| is_active(found)).then_some(())
                            }))
                            .await;
                    };
                tokio::select! {
                    () = work() => return,
                    () = started(DEPLOYMENTS[0]) => continue,
                    () = started(DEPLOYMENTS[1]) => continue,
                }
            }
        };
        if health.waiting(CHECK, &why) {
            tracing::warn!("{why}");
        }
        stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(5))).await;
    }
}

#[test]
fn a_lease_counts_until_it_runs_out_or_is_given_up() {
    let lease = |holder| serde_json::json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 137, "renewTime": "1970-01-01T00:00:00.000000Z"}});
    let at = |second| Timestamp::from_second(second).unwrap();
    assert_eq!(
        [is_held(&lease("a"), at(136)), is_held(&lease("a"), at(137)), is_held(&lease(""), at(1))],
        [true, false, false]
    );
}
