//! The catalog HTTP API: `/catalogs/NAME/api/v1/all` and `/catalogs/NAME/api/v1/metas`.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::header::{CONTENT_TYPE, IF_MODIFIED_SINCE, LAST_MODIFIED};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use httpdate::HttpDate;
use muster_catalog::bundle::is_dns_name;
use parking_lot::Mutex;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use tower_http::services::ServeFile;

use super::content::{Blob, Content};

const JSON_LINES: HeaderValue = HeaderValue::from_static("application/jsonl");
const FILTERS: [&str; 3] = ["schema", "package", "name"];

type Answer = Result<Response, (StatusCode, String)>;

/// The catalogs that are being served. Clones share them.
#[derive(Clone, Default)]
pub struct Shelf(Arc<Mutex<BTreeMap<String, Arc<Content>>>>);

impl Shelf {
    /// Replaces or withdraws a catalog. Answers that are under way finish with the old content.
    pub fn set(&self, name: &str, content: Option<Arc<Content>>) {
        match content {
            Some(content) => self.0.lock().insert(name.into(), content),
            None => self.0.lock().remove(name),
        };
    }

    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        self.0.lock().retain(|name, _| keep(name));
    }

    pub fn get(&self, name: &str) -> Option<Arc<Content>> {
        self.0.lock().get(name).cloned()
    }

    pub fn routes(&self) -> Router {
        Router::new()
            .route("/catalogs/{name}/api/v1/all", get(all))
            .route("/catalogs/{name}/api/v1/metas", get(metas))
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
            .with_state(self.clone())
    }

    fn find(&self, name: &str) -> Result<Arc<Content>, (StatusCode, String)> {
        if !is_dns_name(name) {
            return Err((StatusCode::BAD_REQUEST, "that is not a catalog's name\n".into()));
        }
        self.get(name).ok_or_else(|| (StatusCode::NOT_FOUND, format!("no catalog {name} is being served\n")))
    }
}

fn unreadable(error: io::Error) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the stored catalog: {error}\n"))
}

async fn all(State(shelf): State<Shelf>, Path(name): Path<String>, request: Request) -> Answer {
    let content = shelf.find(&name)?;
    let mut response = ServeFile::new(content.file.path()).try_call(request).await.map_err(unreadable)?;
    response.headers_mut().insert(CONTENT_TYPE, JSON_LINES);
    Ok(response.into_response())
}

async fn metas(State(shelf): State<Shelf>, Path(name): Path<String>, request: Request) -> Answer {
    let content = shelf.find(&name)?;
    let mut wanted = Vec::new();
    for (key, value) in form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()) {
        let unknown =
            || (StatusCode::BAD_REQUEST, format!("the only parameters are {}\n", FILTERS.join(", ")));
        wanted.push((FILTERS.iter().position(|known| *known == key).ok_or_else(unknown)?, value));
    }
    let modified = HttpDate::from(
        content.file.as_file().metadata().and_then(|file| file.modified()).map_err(unreadable)?,
    );
    let known = request
        .headers()
        .get(IF_MODIFIED_SINCE)
        .and_then(|since| since.to_str().ok()?.parse::<HttpDate>().ok());
    if known.is_some_and(|known| known >= modified) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let matches =
        |blob: &&Blob| wanted.iter().all(|(index, value)| value.is_empty() || *blob.keys[*index] == **value);
    let ranges: Vec<_> = content.blobs.iter().filter(matches).map(|blob| blob.bytes.clone()).collect();
    let lines = ranges.into_iter().map(move |range| {
        let mut line = vec![0; (range.end - range.start) as usize];
        content.file.as_file().read_exact_at(&mut line, range.start).map(|()| line)
    });
    let body = Body::from_stream(futures::stream::iter(lines));
    Ok(([(CONTENT_TYPE, JSON_LINES)], [(LAST_MODIFIED, modified.to_string())], body).into_response())
}

#[tokio::test]
async fn the_api_filters_and_refuses_as_upstream() {
    use tower::ServiceExt;

    let (folder, scratch, shelf) =
        (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Shelf::default());
    let blobs = "schema: olm.package\nname: shop\n---\nschema: own\npackage: shop\nsize: 1\n";
    std::fs::write(folder.path().join("index.yaml"), blobs).unwrap();
    shelf.set("main", Some(Arc::new(Content::build(folder.path(), folder.path(), scratch.path()).unwrap())));
    let (first, second) = (
        "{\"name\":\"shop\",\"schema\":\"olm.package\"}\n",
        "{\"package\":\"shop\",\"schema\":\"own\",\"size\":1}\n",
    );
    let (both, future) = (format!("{first}{second}"), "Fri, 01 Jan 2100 00:00:00 GMT");
    for (method, path, header, status, start) in [
        ("GET", "main/api/v1/all", ("accept", "*/*"), 200, both.as_bytes()),
        ("GET", "main/api/v1/all", ("range", "bytes=2-5"), 206, b"name"),
        ("GET", "main/api/v1/all", ("accept-encoding", "gzip"), 200, b"\x1f\x8b"),
        ("GET", "main/api/v1/all", ("if-modified-since", future), 304, b""),
        ("GET", "main/api/v1/metas", ("if-modified-since", future), 304, b""),
        ("GET", "main/api/v1/metas?package=shop&schema=own", ("accept", "*/*"), 200, second.as_bytes()),
        ("GET", "main/api/v1/metas?size=1", ("accept", "*/*"), 400, b"the only"),
        ("POST", "main/api/v1/all", ("accept", "*/*"), 405, b""),
        ("GET", "other/api/v1/all", ("accept", "*/*"), 404, b"no catalog"),
        ("GET", "Main/api/v1/all", ("accept", "*/*"), 400, b"that is not"),
    ] {
        let request =
            Request::builder().method(method).uri(format!("/catalogs/{path}")).header(header.0, header.1);
        let response = shelf.routes().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
        assert_eq!(response.status(), status, "{path} {header:?}");
        assert!(status != 200 || response.headers()[CONTENT_TYPE] == JSON_LINES);
        assert!(
            axum::body::to_bytes(response.into_body(), 1000).await.unwrap().starts_with(start),
            "{path} {header:?}"
        );
    }
    shelf.set("main", None);
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}
