//! Requests as data. Names come from users' manifests, so each is checked and escaped here: none can
//! reach another path, and an empty one cannot turn a deletion into that of a whole collection.

use bytes::Bytes;
use http::{Method, header};
use http_body_util::Full;
use muster_api::{Key, Kind, Object, Resource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Error, Result};

const JSON: &str = "application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
const USER_AGENT: &str = concat!("muster/", env!("CARGO_PKG_VERSION"));

/// The objects that a list or a watch covers.
#[derive(Clone, Debug)]
pub struct Scope {
    pub resource: Resource,
    namespace: String,
    labels: String,
    fields: String,
    metadata_only: bool,
}

impl Scope {
    pub fn all(resource: &Resource) -> Self {
        let (namespace, labels, fields) = Default::default();
        Self { resource: resource.clone(), namespace, labels, fields, metadata_only: false }
    }

    /// One object. RBAC rules that name objects allow a list only in this form.
    pub fn one(resource: &Resource, key: &Key) -> Self {
        Self::all(resource).within(&key.namespace).with_field("metadata.name", &key.name)
    }

    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        self.fields += &format!("{}{field}={value}", if self.fields.is_empty() { "" } else { "," });
        self
    }

    /// An empty namespace means all of them.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    /// Asks the server to leave out everything but metadata.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub(crate) fn list(&self) -> Request {
        self.request("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
    }

    /// All at once from the server's cache, and as the rows that kubectl would print.
    pub(crate) fn table(&self) -> Request {
        let request = Request { accept: "application/json;as=Table;g=meta.k8s.io;v=v1", ..self.list() };
        request.query("resourceVersion", "0").query("includeObject", "None")
    }

    pub(crate) fn watch(&self) -> Request {
        self.request("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
            .query("watch", "true")
    }

    fn request(&self, metadata_type: &'static str) -> Request {
        let accept = if self.metadata_only { metadata_type } else { JSON };
        let request = Request { accept, ..Request::collection(Method::GET, &self.resource, &self.namespace) };
        request.query("labelSelector", &self.labels).query("fieldSelector", &self.fields)
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) path: String,
    query: String,
    accept: &'static str,
    content_type: &'static str,
    body: Bytes,
    headers: Vec<(&'static str, String)>,
    bad_name: Option<String>,
}

impl Request {
    /// A GET of a fixed path, such as `/version`.
    pub fn path(path: &'static str) -> Self {
        let (query, body, headers, bad_name) = Default::default();
        Self {
            method: Method::GET,
            path: path.into(),
            query,
            accept: JSON,
            content_type: JSON,
            body,
            headers,
            bad_name,
        }
    }

    pub fn get(resource: &Resource, key: &Key) -> Self {
        Self::object(Method::GET, resource, key)
    }

    pub fn create(resource: &Resource, namespace: &str, object: &Value) -> Self {
        Self::collection(Method::POST, resource, namespace).body(JSON, object)
    }

    /// A POST to a subresource, such as a ServiceAccount's `token`.
    pub fn create_under(resource: &Resource, key: &Key, subresource: &str, object: &Value) -> Self {
        Self::object(Method::POST, resource, key).join(subresource).body(JSON, object)
    }

    pub fn replace(resource: &Resource, key: &Key, object: &Value) -> Self {
        Self::object(Method::PUT, resource, key).body(JSON, object)
    }

    /// A JSON merge patch.
    pub fn merge(resource: &Resource, key: &Key, patch: &Value) -> Self {
        Self::object(Method::PATCH, resource, key).body("application/merge-patch+json", patch)
    }

    /// A merge patch of exactly the version of an object that was read.
    pub fn amend<Spec, Status>(object: &Object<Spec, Status>, patch: Value) -> Self
    where
        Object<Spec, Status>: Kind,
    {
        Self::merge(Object::RESOURCE, &object.metadata.key(), &object.metadata.guard(patch))
    }

    /// A server-side apply.
    pub fn apply(resource: &Resource, key: &Key, object: &Value, manager: &str, force: bool) -> Self {
        Self::object(Method::PATCH, resource, key)
            .body("application/apply-patch+yaml", object)
            .query("fieldManager", manager)
            .query("force", if force { "true" } else { "" })
    }

    /// Deletes the object with this UID, and no later one of the same name.
    pub fn delete(resource: &Resource, key: &Key, uid: &str) -> Self {
        Self::delete_if(resource, key, json!({"uid": uid}))
    }

    /// As [`Self::delete`], giving a pod only so many seconds to exit.
    pub fn delete_within(resource: &Resource, key: &Key, uid: &str, seconds: u32) -> Self {
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": seconds});
        Self::object(Method::DELETE, resource, key).body(JSON, &options)
    }

    pub(crate) fn delete_if(resource: &Resource, key: &Key, preconditions: Value) -> Self {
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        Self::object(Method::DELETE, resource, key).body(JSON, &options)
    }

    pub fn status(self) -> Self {
        self.join("status")
    }

    pub fn dry_run(self) -> Self {
        self.query("dryRun", "All")
    }

    pub fn impersonating(mut self, user: &str, groups: &[&str]) -> Self {
        self.headers.push(("impersonate-user", user.into()));
        self.headers.extend(groups.iter().map(|group| ("impersonate-group", (*group).into())));
        self
    }

    /// Adds one path segment.
    pub fn join(mut self, segment: &str) -> Self {
        if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
            self.bad_name = Some(segment.into());
        }
        self.path.push('/');
        self.path.extend(utf8_percent_encode(segment, ESCAPED));
        self
    }

    /// Adds a parameter, unless its value is empty.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            form_urlencoded::Serializer::new(&mut self.query).append_pair(name, value);
        }
        self
    }

    pub(crate) fn group_version(group: &str, version: &str) -> Self {
        if group.is_empty() { Self::path("/api") } else { Self::path("/apis").join(group) }.join(version)
    }

    fn collection(method: Method, resource: &Resource, namespace: &str) -> Self {
        let mut request = Self { method, ..Self::group_version(&resource.group, &resource.version) };
        if resource.namespaced && !namespace.is_empty() {
            request = request.join("namespaces").join(namespace);
        }
        request.join(&resource.plural)
    }

    fn object(method: Method, resource: &Resource, key: &Key) -> Self {
        Self::collection(method, resource, &key.namespace).join(&key.name)
    }

    fn body(self, content_type: &'static str, body: &Value) -> Self {
        let mut text = body.to_string();
        // An apply is read as YAML, which refuses some characters that JSON allows and folds others as line breaks.
        let is_special = |c: char| {
            matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        };
        if text.contains(is_special) {
            let escape = |c: char| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
            text = text.chars().map(escape).collect();
        }
        Self { content_type, body: text.into(), ..self }
    }

    pub(crate) fn build(&self) -> Result<http::Request<Full<Bytes>>> {
        if let Some(name) = &self.bad_name {
            return Err(Error::BadName(name.clone()));
        }
        let uri =
            if self.query.is_empty() { self.path.clone() } else { format!("{}?{}", self.path, self.query) };
        let mut builder = http::Request::builder()
            .method(&self.method)
            .uri(uri)
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::ACCEPT, self.accept);
        if !self.body.is_empty() {
            builder = builder.header(header::CONTENT_TYPE, self.content_type);
        }
        for (name, value) in &self.headers {
            builder = builder.header(*name, value);
        }
        builder.body(Full::new(self.body.clone())).map_err(|error| Error::config("the request", &error))
    }
}

#[cfg(test)]
mod tests {
    use muster_api::builtin::{CLUSTER_ROLE, SECRET};

    use super::*;

    fn uri(request: Request) -> String {
        request.build().unwrap().uri().to_string()
    }

    #[test]
    fn names_and_selectors_stay_in_their_place() {
        let role = Request::get(CLUSTER_ROLE, &Key::new("ignored", "a:b c?d#e"));
        assert_eq!(uri(role), "/apis/rbac.authorization.k8s.io/v1/clusterroles/a:b%20c%3Fd%23e");
        let one = Scope::one(SECRET, &Key::new("shop", "a,b&c")).watch();
        assert_eq!(
            uri(one),
            "/api/v1/namespaces/shop/secrets?fieldSelector=metadata.name%3Da%5C%2Cb%26c&watch=true"
        );
    }

    #[test]
    fn names_that_would_change_the_path_are_refused() {
        for (namespace, name) in
            [("a", ""), ("a", ".."), ("a", "b/status"), ("a", "b%2Fstatus"), ("../..", "b")]
        {
            let request = Request::delete(SECRET, &Key::new(namespace, name), "uid");
            assert!(matches!(request.build(), Err(Error::BadName(_))), "{namespace}/{name}");
        }
    }
}
