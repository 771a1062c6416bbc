//! What a real registry cannot be made to do. A stand-in misbehaves, in front of a real one where it can.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use muster_registry::Failure;
use ring::digest::SHA256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::*;

fn app_at(address: &str) -> Reference {
    Reference::parse(&format!("{address}/app:1")).unwrap()
}

async fn stocked() -> (Rig, String) {
    let rig = Rig::open().await;
    rig.plain().push(&rig.at("app:1"), &note("arrived")).await.unwrap();
    let real = format!("http://{}", rig.registry.address);
    (rig, real)
}

#[tokio::test]
async fn brief_trouble_is_retried_and_lasting_trouble_is_named_at_once() {
    let (rig, real) = stocked().await;
    let failing = async |script: &[(u16, &'static str)]| {
        let (script, real) = (Arc::new(Mutex::new(VecDeque::from(script.to_vec()))), real.clone());
        let answer = async move |uri: Uri| match script.lock().unwrap().pop_front() {
            Some((status, wait)) => {
                (StatusCode::from_u16(status).unwrap(), [("retry-after", wait)]).into_response()
            }
            None => Redirect::temporary(&format!("{real}{uri}")).into_response(),
        };
        read_note(&rig.plain(), &app_at(&serve(Router::new().fallback(answer)).await)).await
    };
    assert_eq!(failing(&[(503, "0"), (429, "0")]).await.unwrap(), "arrived");
    fails(failing(&[(502, "0"); 3]).await, Some("registry-unreachable"), &["502"]);
    let error = fails(failing(&[(429, "3600")]).await, Some("registry-rate-limited"), &["3600 s"]);
    assert!(matches!(error.failure(), Some(Failure::RateLimited { retry_after: Some(_) })));
}

#[tokio::test]
async fn credentials_never_follow_a_redirect_to_another_host() {
    let (rig, real) = stocked().await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    // It redirects to itself once, since a client that compares only neighbouring hops would slip there.
    let storage = async move |uri: Uri, headers: HeaderMap| {
        log.lock().unwrap().push(headers.contains_key("authorization"));
        match uri.query() {
            _ if uri.path().contains("/greedy/") => {
                let challenge =
                    format!("Bearer realm=\"http://{}/token\"", headers["host"].to_str().unwrap());
                (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response()
            }
            None => Redirect::temporary(&format!("{uri}?again")).into_response(),
            Some(_) => Redirect::temporary(&format!("{real}{}", uri.path())).into_response(),
        }
    };
    let storage = serve(Router::new().fallback(storage)).await;
    let front = async move |uri: Uri, headers: HeaderMap| -> Response {
        if headers.contains_key("authorization") || uri.path().contains("/greedy/") {
            return Redirect::temporary(&format!("http://{storage}{uri}")).into_response();
        }
        (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"front\"")]).into_response()
    };
    let front = serve(Router::new().fallback(front)).await;
    let puller = rig.puller(|settings| settings.credentials.add(&front, "me", "secret"));
    assert_eq!(read_note(&puller, &app_at(&front)).await.unwrap(), "arrived");
    let greedy = Reference::parse(&format!("{front}/greedy")).unwrap();
    fails(puller.resolve(&greedy).await, Some("image-pull-unauthorized"), &[]);
    assert_eq!(*seen.lock().unwrap(), [false; 7]);
}

#[tokio::test]
async fn nonsense_is_refused_and_not_repeated() {
    let answer = async |uri: Uri| match uri.path().split('/').nth(2).unwrap() {
        "circle" => Redirect::temporary(uri.path()).into_response(),
        "huge" => " ".repeat(5 << 20).into_response(),
        "page" => "<html>hunter2</html>".into_response(),
        _ => (StatusCode::BAD_REQUEST, r#"{"errors": [{"code": "UNSUPPORTED", "message": "hunter2"}]}"#)
            .into_response(),
    };
    let address = serve(Router::new().fallback(answer)).await;
    for (name, cause, words) in [
        ("circle", Some("registry-unreachable"), "in a circle"),
        ("huge", None, "over the limit"),
        ("page", None, "not JSON"),
        ("echo", None, "UNSUPPORTED"),
    ] {
        let image = Reference::parse(&format!("{address}/{name}")).unwrap();
        let error = fails(Puller::new(Settings::default()).resolve(&image).await, cause, &[words]);
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn a_silent_registry_is_given_up_on() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let puller = Puller::new(Settings { timeout: Duration::from_millis(200), ..Settings::default() });
    let outcome = puller.resolve(&app_at(&listener.local_addr().unwrap().to_string())).await;
    fails(outcome, Some("registry-unreachable"), &["did not answer in time"]);
}

#[tokio::test]
async fn a_large_upload_may_take_longer_than_a_silence() {
    let timeout = Duration::from_secs(1);
    let slow = async move |method: Method, body: Bytes| {
        if body.len() > 1 << 20 {
            tokio::time::sleep(timeout * 2).await;
        }
        let status = if method == Method::HEAD { StatusCode::NOT_FOUND } else { StatusCode::CREATED };
        (status, [("location", "/upload")])
    };
    let noise =
        (0..40_000_u32).flat_map(|n| ring::digest::digest(&SHA256, &n.to_le_bytes()).as_ref().to_vec());
    let image = Image::new().file("noise", noise.collect::<Vec<_>>()).zstd();
    let (address, puller) =
        (serve(Router::new().fallback(slow)).await, Puller::new(Settings { timeout, ..Settings::default() }));
    let started = Instant::now();
    puller.push(&app_at(&address), &image).await.unwrap();
    assert!(started.elapsed() > timeout * 2);
}

#[tokio::test]
async fn a_download_that_is_cut_off_starts_again() {
    let (rig, real) = stocked().await;
    let layer = rig.raw_manifest("app", "1").await["layers"][0]["digest"].as_str().unwrap().to_owned();
    for (cuts, arrives) in [(2, true), (3, false)] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (image, real, layer) =
            (app_at(&listener.local_addr().unwrap().to_string()), real.clone(), layer.clone());
        tokio::spawn(async move {
            let mut cuts = 0..cuts;
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut request = [0; 4096];
                let length = stream.read(&mut request).await.unwrap();
                let request = String::from_utf8_lossy(&request[..length]);
                let answer = match request.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()) {
                    Some(path) if path.ends_with(&layer) && cuts.next().is_some() => {
                        "200 OK\r\ncontent-length: 100\r\n\r\nshort".into()
                    }
                    Some(path) => format!("307 Moved\r\nlocation: {real}{path}\r\nconnection: close\r\n\r\n"),
                    None => "400 Bad Request\r\n\r\n".into(),
                };
                stream.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await.unwrap();
            }
        });
        let outcome = read_note(&rig.puller(|settings| settings.cache.push(cuts.to_string())), &image).await;
        assert_eq!(
            outcome.map_err(|error| error.cause()).err(),
            (!arrives).then_some(Some("registry-unreachable"))
        );
    }
}
