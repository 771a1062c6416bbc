//! The installer's one HTTPS port: catalogs, and the conversion of ClusterExtensions.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use jiff::Timestamp;
use muster_api::builtin::{CRD, SECRET};
use muster_api::data::Secret;
use muster_api::operator::extension::ClusterExtension;
use muster_api::{Key, Kind, Object, operator};
use muster_catalog::{items, text};
use muster_fleet::admission::registration::{CONVERT_PATH, Target};
use muster_runtime::account::manifest;
use muster_runtime::health::Health;
use muster_runtime::https::{self, Identity};
use muster_runtime::{Cache, Client, Request, Result, Scope, persist};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::certificate::Issued;
use crate::{Options, Shelf, own};

const CHECK: &str = "conversion";
const REVIEW_BYTES: usize = 32 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Server {
    pub shelf: Shelf,
    identity: Identity,
}

impl Server {
    pub async fn serve(&self, listener: TcpListener) -> Infallible {
        let routes =
            self.shelf.routes().route(CONVERT_PATH, post(convert).layer(DefaultBodyLimit::max(REVIEW_BYTES)));
        https::serve(listener, self.identity.clone(), routes).await
    }

    /// Keeps the certificate current, and the CRD pointing at this process.
    pub async fn keep_registered(&self, client: &Client, options: &Options, health: &Health) -> Infallible {
        health.waiting(CHECK, "registering the conversion webhook");
        let (key, (changed, mut changes)) =
            (Key::global(ClusterExtension::RESOURCE.to_string()), watch::channel(()));
        let definition =
            Cache::<Object>::new(client, Scope::one(CRD, &key).metadata_only()).on_change(move |change| {
                if change.old.map(|old| old.metadata.generation)
                    != change.new.map(|new| new.metadata.generation)
                {
                    changed.send_replace(());
                }
            });
        let keep = async {
            loop {
                let pause = persist("register the conversion webhook", async || {
                    self.register(client, options, &key).await
                })
                .await;
                health.ready(CHECK);
                let _ = tokio::time::timeout(pause.min(LONGEST_PAUSE), changes.changed()).await;
            }
        };
        definition.during(keep).await
    }

    async fn register(&self, client: &Client, options: &Options, definition: &Key) -> Result<Duration> {
        let (place, lifetime, now) =
            (own("muster-installer-tls"), options.certificate_lifetime, Timestamp::now());
        let held = client.get::<Secret>(SECRET, &place).await?;
        let issued = Issued::current(held.as_ref(), &[&options.address.host], lifetime, now)?;
        if held.and_then(|held| held.text("tls.crt")).as_ref() != Some(&issued.certificate) {
            let mut secret = manifest("v1", "Secret", &place, json!({"type": "kubernetes.io/tls"}));
            issued.write(&mut secret);
            client.send(&Request::apply(SECRET, &place, &secret, "muster-installer", true)).await?;
        }
        let mut wanted =
            Target { address: &options.address, authorities: issued.authorities.clone() }.conversion();
        if client.ask::<Value>(&Request::get(CRD, definition)).await?["spec"]["conversion"] != wanted {
            let config = &mut wanted["webhook"]["clientConfig"];
            let other = if config["url"].is_null() { "url" } else { "service" };
            config[other] = Value::Null;
            client.send(&Request::merge(CRD, definition, &json!({"spec": {"conversion": wanted}}))).await?;
        }
        self.identity.replace(issued.for_serving()?);
        Ok(issued.renew_in(lifetime, now))
    }
}

async fn convert(body: Bytes) -> Result<impl IntoResponse, StatusCode> {
    let review: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let request = &review["request"];
    let converted = items(&request["objects"])
        .iter()
        .map(|object| operator::convert(object.clone(), text(&request["desiredAPIVersion"])));
    let response = match converted.collect::<Result<Vec<_>, _>>() {
        Ok(objects) => {
            json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects})
        }
        Err(message) => json!({"uid": request["uid"], "result": {"status": "Failure", "message": message}}),
    };
    let review =
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response});
    Ok(([(CONTENT_TYPE, "application/json")], review.to_string()))
}
