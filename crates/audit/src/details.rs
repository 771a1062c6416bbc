//! The events and logs of an audit's namespaces, which are gone once it is over.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::{EVENT, POD, SECRET};
use muster_api::{Key, Resource};
use muster_catalog::{items, text};
use muster_diagnose::redact;
use muster_runtime::{Client, Request, Scope};
use serde_json::Value;

use crate::ground::Ground;
use crate::outcome::Details;

const LOG_PATIENCE: Duration = Duration::from_secs(5);
/// A shorter value would match ordinary words.
const SHORTEST_SECRET: usize = 6;

/// What cannot be read is left out. So is everything, if the Secrets to mask in it cannot be read.
pub async fn collect(client: &Client, ground: &Ground) -> Details {
    let mut details = Details::default();
    for namespace in ground.namespaces() {
        let list =
            async |resource: &Resource| client.list::<Value>(&Scope::all(resource).within(&namespace)).await;
        let Ok(secrets) = list(SECRET).await else { continue };
        let values = secrets.iter().flat_map(|it| it["data"].as_object()).flat_map(|data| data.values());
        let values =
            values.filter_map(|value| String::from_utf8(BASE64_STANDARD.decode(text(value)).ok()?).ok());
        let values: Vec<_> = values.filter(|value| value.trim().len() >= SHORTEST_SECRET).collect();
        let clean = |text: &str| {
            redact(
                &values.iter().fold(text.to_owned(), |text, value| text.replace(value.trim(), "[redacted]")),
            )
        };

        for event in list(EVENT).await.unwrap_or_default() {
            let [kind, name] = ["kind", "name"].map(|field| text(&event["involvedObject"][field]));
            details.events.push(clean(&format!(
                "{kind} {name}: {}: {}",
                text(&event["reason"]),
                text(&event["message"])
            )));
        }
        for pod in list(POD).await.unwrap_or_default() {
            let key = Key::new(&namespace, text(&pod["metadata"]["name"]));
            let containers =
                items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]));
            for container in containers.map(|it| text(&it["name"])) {
                let request = Request::get(POD, &key).join("log").query("container", container);
                let request = request.query("tailLines", "500").query("limitBytes", "262144");
                if let Ok(Ok(reply)) = tokio::time::timeout(LOG_PATIENCE, client.send(&request)).await {
                    details.logs.insert(
                        format!("{}/{container}", key.name),
                        clean(&String::from_utf8_lossy(&reply.body)),
                    );
                }
            }
        }
    }
    details
}
