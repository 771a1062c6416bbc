//! What the hub lets through, and what it does about being down, restarted or out of reach.

mod identity;
mod rules;
mod webhooks;

use muster_api::cluster_set::ManagedClusterSetBinding;
use muster_api::{Kind, Resource};
use muster_runtime::Request;
use serde_json::{Value, json};

use crate::support::*;

const BINDING: &Resource = ManagedClusterSetBinding::RESOURCE;

fn object(resource: &Resource, name: &str, mut content: Value) -> Value {
    content["apiVersion"] = resource.api_version().into();
    content["kind"] = resource.kind.as_ref().into();
    content["metadata"]["name"] = name.into();
    content
}

/// A dry run, in namespace `default` if the kind has one.
fn creation(resource: &Resource, name: &str, content: Value) -> Request {
    Request::create(resource, "default", &object(resource, name, content)).dry_run()
}

fn work(manifests: &[Value]) -> Value {
    json!({"spec": {"workload": {"manifests": manifests}}})
}

/// Checks that a request passes if there are no `words`, or else is refused with this code and those words.
async fn verdict(api: &Api, request: &Request, code: u16, words: &str) -> Result<(), String> {
    match api.client.send(request).await.map(drop) {
        Ok(()) if words.is_empty() => Ok(()),
        Err(error)
            if !words.is_empty() && error.code() == Some(code) && error.to_string().contains(words) =>
        {
            Ok(())
        }
        other => Err(format!("wanted {words:?} for {request:?}, got {other:?}")),
    }
}

/// The API server takes a moment to act on new rights, policies and webhooks.
async fn until_verdict(api: &Api, request: &Request, code: u16, words: &str) {
    eventually("a verdict", async || verdict(api, request, code, words).await).await;
}
