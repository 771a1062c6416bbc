//! An apply that the server judges and does not store.

use serde_json::{Value, json};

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

    /// Published bundles have misplaced fields, which upstream's plain create drops and an apply refuses.
    /// A dry run of such a create shows which they are, and they are taken out of these copies of the manifest.
    pub async fn shed_unknown_fields(
        &self,
        Target { place, desired }: &Target,
        copies: impl IntoIterator<Item = &mut Value>,
    ) {
        let mut probe = desired.body.clone();
        probe["metadata"] = json!({"generateName": "probe-"});
        let request = Request::create(&place.resource, &place.key.namespace, &probe).dry_run();
        let Ok(mut stored) = self.client.ask::<Value>(&request).await else { return };
        // The first is ours, and the second is only ever written.
        (stored["metadata"], stored["stringData"]) = (true.into(), true.into());
        copies.into_iter().for_each(|copy| keep_shared(copy, &stored));
    }
}

fn keep_shared(ours: &mut Value, stored: &Value) {
    match (ours, stored) {
        (Value::Object(fields), Value::Object(known)) => {
            fields.retain(|key, value| known.get(key).inspect(|stored| keep_shared(value, stored)).is_some());
        }
        (Value::Array(entries), Value::Array(known)) => {
            entries.iter_mut().zip(known).for_each(|(entry, stored)| keep_shared(entry, stored))
        }
        _ => {}
    }
}

/// A server hands what kubectl applied from the client's side to the manager `kubectl`.
fn main_manager(live: &Value) -> &str {
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let appliers = entries.filter(|entry| entry["operation"] == "Apply" && entry["subresource"].is_null());
    let largest = appliers.max_by_key(|entry| entry["fieldsV1"].to_string().len());
    largest.and_then(|entry| entry["manager"].as_str()).unwrap_or("kubectl")
}
