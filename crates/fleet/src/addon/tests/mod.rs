mod members;
mod plans;
mod templates;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

/// Each is `Type=Status/Reason`, of generation 1.
fn conditions(text: &str) -> Value {
    let one = |text: &str| {
        let (kind, rest) = text.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, "So"));
        json!({"type": kind, "status": status, "reason": reason, "message": kind, "observedGeneration": 1, "lastTransitionTime": NOW})
    };
    text.split_whitespace().map(one).collect()
}

fn state(condition: Option<&muster_api::Condition>) -> String {
    condition.map_or_else(String::new, |it| format!("{}/{}", it.status, it.reason))
}
