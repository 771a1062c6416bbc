//! Answers the API server's reviews. It changes nothing, so a standby answers as well as the leader.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::builtin::{ACCESS_REVIEW, NAMESPACE};
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster::JOINED;
use muster_api::{Key, Kind, Object, addon};
use muster_fleet::admission::registration::{CONVERT_PATH, Hook};
use muster_fleet::admission::{User, Write, guard, shape};
use muster_fleet::work::features;
use muster_runtime::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Admission;

pub(super) const PROBE_ANSWER: &str = "the hub hears you";
/// Room for two of the largest objects that an API server takes.
const REVIEW_BYTES: usize = 7 << 20;
/// A conversion may hold a whole list.
const CONVERSION_BYTES: usize = 64 << 20;
const READING: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Review<T> {
    request: T,
}

#[derive(Deserialize)]
struct Conversion<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

/// A status code and a message.
type Denial = (u16, String);

pub(super) fn routes(admission: &Arc<Admission>) -> Router {
    Hook::ALL.into_iter().fold(Router::new().route(CONVERT_PATH, post(convert)), |routes, hook| {
        let admission = admission.clone();
        routes.route(hook.path(), post(move |body: Body| admit(admission, hook, body)))
    })
}

async fn read(body: Body, limit: usize) -> Result<Bytes, StatusCode> {
    let whole = tokio::time::timeout(READING, to_bytes(body, limit)).await;
    whole.map_err(|_| StatusCode::REQUEST_TIMEOUT)?.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, StatusCode> {
    serde_json::from_slice::<Review<T>>(body)
        .map(|review| review.request)
        .map_err(|_| StatusCode::BAD_REQUEST)
}

fn answer(group: &str, kind: &str, response: &str) -> Response {
    let review = format!(r#"{{"apiVersion":"{group}/v1","kind":"{kind}","response":{response}}}"#);
    ([(header::CONTENT_TYPE, "application/json")], review).into_response()
}

async fn admit(admission: Arc<Admission>, hook: Hook, body: Body) -> Result<Response, StatusCode> {
    let write: Write = parse(&read(body, REVIEW_BYTES).await?)?;
    let mut response = json!({"uid": write.uid, "allowed": true});
    match admission.decide(hook, &write).await {
        Ok(patch) if patch.is_empty() => {}
        Ok(patch) => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
        }
        Err((code, message)) => {
            let reason = match code {
                400 => "BadRequest",
                403 => "Forbidden",
                _ => "ServiceUnavailable",
            };
            response["allowed"] = false.into();
            response["status"] = json!({"code": code, "reason": reason, "message": message});
        }
    }
    Ok(answer("admission.k8s.io", "AdmissionReview", &response.to_string()))
}

impl Admission {
    /// Returns a JSON patch.
    async fn decide(&self, hook: Hook, write: &Write) -> Result<Vec<Value>, Denial> {
        let checked = match hook {
            Hook::Probe => return Err((403, PROBE_ANSWER.into())),
            Hook::Guard => return self.guard(write).await.map(|()| Vec::new()),
            _ if write.is_by_hub() => Ok(()),
            Hook::ClusterDefaults => {
                return shape::default_cluster(write, Timestamp::now()).map_err(|why| (400, why));
            }
            Hook::ClusterShape if write.accepts() && self.is_terminating(write.name()).await => {
                return Err((
                    403,
                    format!(
                        "namespace {} is terminating: accept the cluster once that is gone",
                        write.name()
                    ),
                ));
            }
            Hook::ClusterShape => shape::check_cluster(write),
            Hook::BindingShape => shape::check_binding(write),
            Hook::WorkShape => match shape::check_work(write, self.options.manifest_limit) {
                Ok(()) => self.check_features(write).await,
                refused => refused,
            },
        };
        checked.map(|()| Vec::new()).map_err(|why| (400, why))
    }

    /// Refuses a work whose safety depends on something that its cluster's agent would ignore.
    async fn check_features(&self, write: &Write) -> Result<(), String> {
        // Most works need nothing, and cost no request.
        let needed = shape::needed_features(write);
        if needed.is_empty() {
            return Ok(());
        }
        let name = Key::global(write.object["metadata"]["namespace"].as_str().unwrap_or_default());
        let cluster = self.client.get::<ManagedCluster>(ManagedCluster::RESOURCE, &name).await.ok().flatten();
        // Until it has joined, there is no telling which agent a cluster will have.
        let joined = cluster.filter(|cluster| cluster.status.conditions.is_true(JOINED));
        joined.and_then(|cluster| features::shortfall(&cluster, needed)).map_or(Ok(()), Err)
    }

    /// No answer counts as no: the controller will not set a cluster up in such a namespace either.
    async fn is_terminating(&self, namespace: &str) -> bool {
        // A namespace that the watch shows as terminating may have gone since, so that is confirmed.
        let unlisted = matches!(self.terminating.get(&Key::global(namespace)), Ok(None));
        if unlisted && self.terminating.current_since().is_some() {
            return false;
        }
        let found = self.client.get::<Object>(NAMESPACE, &Key::global(namespace)).await;
        matches!(found, Ok(Some(namespace)) if namespace.metadata.is_deleting())
    }

    async fn guard(&self, write: &Write) -> Result<(), Denial> {
        let missing =
            || (503, "the hub has no admission settings: run `muster init` if this lasts".to_owned());
        let allowed = self.settings().ok_or_else(missing)?.allowed;
        let User { username, uid, groups, extra } = &write.user_info;
        for need in guard::judge(write, &allowed).map_err(|why| (403, why))? {
            let review = json!({"spec": {
                "user": username, "uid": uid, "groups": groups, "extra": extra,
                "resourceAttributes": need.attributes(),
            }});
            let verdict = self.client.ask::<Value>(&Request::create(ACCESS_REVIEW, "", &review)).await;
            let verdict =
                verdict.map_err(|error| (503, format!("cannot check your rights, try again: {error}")))?;
            if verdict["status"]["allowed"] != true {
                return Err((403, need.refusal()));
            }
        }
        Ok(())
    }
}

async fn convert(body: Body) -> Result<Response, StatusCode> {
    let body = read(body, CONVERSION_BYTES).await?;
    let Conversion { uid, version, objects } = parse(&body)?;
    // One object at a time is held as a tree, which takes many times the room of its text.
    let one = |raw: &RawValue| {
        let object = serde_json::from_str(raw.get()).map_err(|error| error.to_string())?;
        addon::convert(object, &version).map(|object| object.to_string()).map_err(|error| error.to_string())
    };
    let response = match objects.into_iter().map(one).collect::<Result<Vec<_>, _>>() {
        Ok(converted) => format!(
            r#"{{"uid":{},"result":{{"status":"Success"}},"convertedObjects":[{}]}}"#,
            json!(uid),
            converted.join(",")
        ),
        Err(message) => json!({"uid": uid, "result": {"status": "Failure", "message": message}}).to_string(),
    };
    Ok(answer("apiextensions.k8s.io", "ConversionReview", &response))
}
