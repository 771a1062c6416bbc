//! What stands in for a managed cluster's API server, so that ten thousand agents fit on one machine. It stores
//! and watches objects in memory, and knows no rights, schemas or field managers. Only the hub is measured.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use futures::channel::mpsc;
use jiff::Timestamp;
use muster_fleet::variation::merge;
use muster_runtime::Client;
use serde_json::{Value, json};

#[derive(Default)]
struct Store {
    version: u64,
    /// JSON, by plural, namespace and name.
    objects: BTreeMap<[String; 3], Box<str>>,
    watchers: Vec<(Selection, mpsc::UnboundedSender<String>)>,
}

/// An empty namespace or name selects any.
struct Selection {
    place: [String; 3],
    labels: String,
}

pub fn cluster(name: &str) -> Client {
    Client::of_routes(name.into(), Router::new().fallback(answer).with_state(Arc::default()))
}

async fn answer(
    State(store): State<Arc<Mutex<Store>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let asked = |parameter: &str| query.get(parameter).map_or("", |value| value);
    let segments: Vec<_> = uri.path().split('/').skip(1).collect();
    let kind = |name, kind, namespaced| json!({"name": name, "kind": kind, "namespaced": namespaced});
    let rest = match &segments[..] {
        ["livez"] => return "ok".into_response(),
        ["version"] => return reply(200, &json!({"gitVersion": "v1.34.3"})),
        ["api", "v1"] => {
            let kinds = [
                ("configmaps", "ConfigMap", true),
                ("secrets", "Secret", true),
                ("namespaces", "Namespace", false),
            ];
            return reply(200, &json!({"resources": kinds.map(|(a, b, c)| kind(a, b, c))}));
        }
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
        _ => &[],
    };
    let (namespace, plural, name) = match rest {
        ["namespaces", namespace, plural, name @ ..] => (*namespace, *plural, name.first()),
        [plural, name @ ..] => ("", *plural, name.first()),
        [] => return refusal(404, "NotFound", ""),
    };
    let mut sent: Value = serde_json::from_slice(&body).unwrap_or_default();
    let mut store = store.lock().expect("nothing panics with the lock");
    let Some(name) = name.copied().or(sent["metadata"]["name"].as_str()) else {
        let name = asked("fieldSelector").strip_prefix("metadata.name=").unwrap_or_default();
        let selection = Selection {
            place: [plural, namespace, name].map(Into::into),
            labels: asked("labelSelector").into(),
        };
        return match asked("watch") {
            "" => store.list(&selection),
            _ => store.watch(selection, asked("resourceVersion").parse().unwrap_or_default()),
        };
    };
    let place = [plural, namespace, name].map(String::from);
    let stored = store.objects.get(&place).map(|json| parse(json));
    let is_apply = headers.get(header::CONTENT_TYPE).is_some_and(|it| it == "application/apply-patch+yaml");
    let (code, mut object) = match (method, stored) {
        (Method::GET, Some(object)) => return reply(200, &object),
        (Method::POST, Some(_)) => return refusal(409, "AlreadyExists", &place[2]),
        (Method::DELETE, Some(object)) => {
            sent = json!({"metadata": {"deletionTimestamp": Timestamp::now()}});
            (200, object)
        }
        (_, Some(object)) => (200, object),
        (method, None) if method == Method::POST || is_apply => {
            let uid = format!("{:x}", fastrand::u128(..));
            let metadata = json!({"namespace": namespace, "uid": uid, "generation": 1, "creationTimestamp": Timestamp::now()});
            (201, json!({"metadata": metadata}))
        }
        (_, None) => return refusal(404, "NotFound", &place[2]),
    };
    if sent["metadata"].get("resourceVersion").is_some_and(|it| *it != object["metadata"]["resourceVersion"])
    {
        return refusal(409, "Conflict", &place[2]);
    }
    if let Some(Value::Object(texts)) = sent.as_object_mut().and_then(|it| it.remove("stringData")) {
        for (key, text) in texts {
            sent["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        }
    }
    merge(&mut object, sent);
    if asked("dryRun").is_empty() {
        store.put(place, &mut object);
    }
    reply(code, &object)
}

impl Store {
    fn put(&mut self, place: [String; 3], object: &mut Value) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let metadata = &object["metadata"];
        let is_gone = metadata.get("deletionTimestamp").is_some() && metadata["finalizers"].get(0).is_none();
        let line = event(if is_gone { "DELETED" } else { "MODIFIED" }, object);
        self.watchers.retain(|(_, to)| !to.is_closed());
        for (_, to) in self.watchers.iter().filter(|(selection, _)| selection.covers(&place, object)) {
            let _ = to.unbounded_send(line.clone());
        }
        if is_gone {
            self.objects.remove(&place);
            // A finished deletion is answered with a Status.
            *object = json!({"kind": "Status", "status": "Success", "metadata": {}});
        } else {
            self.objects.insert(place, object.to_string().into());
        }
    }

    fn selected<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = Value> + 'a {
        let of_kind = self.objects.iter().filter(|(place, _)| place[0] == selection.place[0]);
        of_kind.filter_map(|(place, json)| Some(parse(json)).filter(|object| selection.covers(place, object)))
    }

    fn list(&self, selection: &Selection) -> Response {
        let items: Value = self.selected(selection).collect();
        reply(200, &json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": items}))
    }

    fn watch(&mut self, selection: Selection, since: u64) -> Response {
        let version = |object: &Value| object["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
        let missed = self.selected(&selection).filter(|it| version(it) > Some(since));
        let missed: Vec<_> = missed.map(|object| event("MODIFIED", &object)).collect();
        let (to, later) = mpsc::unbounded();
        self.watchers.push((selection, to));
        Body::from_stream(futures::stream::iter(missed).chain(later).map(Ok::<_, Infallible>)).into_response()
    }
}

impl Selection {
    fn covers(&self, place: &[String; 3], object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        let holds = |term: &str| match term.split_once('=') {
            Some((key, value)) => labels[key] == value,
            None => labels.get(term).is_some(),
        };
        self.place.iter().zip(place).all(|(wanted, part)| wanted.is_empty() || wanted == part)
            && self.labels.split_terminator(',').all(holds)
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn event(kind: &str, object: &Value) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}

fn reply(code: u16, body: &Value) -> Response {
    (StatusCode::from_u16(code).unwrap_or_default(), body.to_string()).into_response()
}

fn refusal(code: u16, reason: &str, name: &str) -> Response {
    reply(
        code,
        &json!({"kind": "Status", "code": code, "reason": reason, "message": reason, "details": {"name": name}}),
    )
}
