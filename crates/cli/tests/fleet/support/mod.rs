//! What the tests stand on: control planes, a terse client, the binary, and waiting without sleeping.

pub mod addon;
mod api;
pub mod crash;
pub mod proxy;
mod rig;
mod run;
pub mod scraper;

use std::time::{Duration, Instant};

pub use api::{Api, CLUSTER, RECORD, WORK};
pub use rig::{AGENT, HUB, Rig};
pub use run::{Outcome, muster, muster_with};
use serde_json::{Value, json};

/// Far more than anything needs. It only turns a hang into a failure, and says nothing about speed.
const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until the answer is `Ok`. The last `Err` is what a failure shows.
pub async fn eventually<T, E: std::fmt::Debug>(
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let started = Instant::now();
    loop {
        match probe().await {
            Ok(found) => return found,
            Err(last) if started.elapsed() > PATIENCE => {
                panic!("gave up waiting for {what}; last saw {last:?}")
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(40)).await,
        }
    }
}

/// The condition of this type in an object's status, or in anything else that has `conditions`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object.get("status").unwrap_or(object)["conditions"].as_array();
    conditions.into_iter().flatten().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// A condition as `Status/Reason`.
pub fn state(object: &Value, kind: &str) -> String {
    let found = condition(object, kind);
    format!("{}/{}", text(&found["status"]), text(&found["reason"]))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `place` is `namespace/name`.
pub fn config_map(place: &str, data: Value) -> Value {
    let (namespace, name) = place.split_once('/').unwrap();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}
