//! An apply that the server judges and does not store.

use serde_json::Value;

use super::{Engine, Failure, Place, Target};
use crate::Request;

const MANAGER: &str = "muster-check";

impl Engine {
    /// Fields that the manifest has dropped go only if their own manager applies it, and while they stay
    /// they can make it invalid. So a refusal is put to the server again, under that manager's name.
    pub async fn rehearse(&self, target: &Target) -> Result<(), Failure> {
        let Place { resource, key } = &target.place;
        let attempt = async |manager: &str| {
            let request = Request::apply(resource, key, &target.desired.body, manager, true).dry_run();
            self.client.send(&request).await.map(drop).map_err(|error| self.explain(target, error))
        };
        let outcome = attempt(MANAGER).await;
        if let Err(Failure::Refused(_)) = outcome
            && let Ok(Some(live)) = self.client.get::<Value>(resource, key).await
            && attempt(main_manager(&live)).await.is_ok()
        {
            return Ok(());
        }
        outcome
    }
}

/// A server hands what kubectl applied from the client's side to the manager `kubectl`.
fn main_manager(live: &Value) -> &str {
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let appliers = entries.filter(|entry| entry["operation"] == "Apply" && entry["subresource"].is_null());
    let largest = appliers.max_by_key(|entry| entry["fieldsV1"].to_string().len());
    largest.and_then(|entry| entry["manager"].as_str()).unwrap_or("kubectl")
}
