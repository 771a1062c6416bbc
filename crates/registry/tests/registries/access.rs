//! Certificates, passwords and tokens.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use axum::http::{HeaderMap, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use muster_registry::Check;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::json;

use crate::*;

const REFUSED: Option<&str> = Some("image-pull-unauthorized");

#[tokio::test]
async fn a_private_authority_must_be_trusted_or_the_registry_marked_insecure() {
    let (rig, stranger) = tokio::join!(
        Rig::start(RegistrySpec::new("a").with_tls()),
        Rig::start(RegistrySpec::new("b").with_tls())
    );
    let trusting =
        |of: &Rig| rig.puller(|s| s.trust("ca", of.registry.ca_pem.as_ref().unwrap().as_bytes()).unwrap());
    let image = rig.at("app:1");
    trusting(&rig).push(&image, &note("private")).await.unwrap();
    assert_eq!(read_note(&trusting(&rig), &image).await.unwrap(), "private");
    assert!(rig.puller(|s| s.insecure.push(rig.registry.address.clone())).resolve(&image).await.is_ok());
    for puller in [rig.plain(), trusting(&stranger), rig.puller(|s| s.insecure.push("127.0.0.1".into()))] {
        fails(
            puller.resolve(&image).await,
            Some("registry-tls-untrusted"),
            &[&rig.registry.address, "authority"],
        );
    }
}

#[tokio::test]
async fn each_matching_password_is_tried_and_none_is_shown() {
    let rig = Rig::start(RegistrySpec::new("test").with_password()).await;
    let with = |passwords: &[&str]| {
        rig.puller(|settings| {
            for password in passwords {
                let auth = BASE64_STANDARD.encode(format!("{}:{password}", Registry::USER));
                let config = json!({"auths": {&rig.registry.address: {"auth": auth}}}).to_string();
                let secret = json!({"data": {".dockerconfigjson": BASE64_STANDARD.encode(config)}});
                settings.credentials.add_secret(&secret).unwrap();
            }
        })
    };
    let (image, right) = (rig.at("app:1"), with(&["expired-one", Registry::PASSWORD]));
    fails(with(&[]).push(&image, &note("")).await, REFUSED, &["cannot push"]);
    right.push(&image, &note("secret")).await.unwrap();
    assert_eq!(read_note(&right, &image).await.unwrap(), "secret");
    let encoded = BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
    assert!([Registry::PASSWORD, &encoded].iter().all(|secret| !format!("{right:?}").contains(secret)));

    // Though the image is in the cache.
    fails(with(&[]).unpack(&image).await, REFUSED, &["none match", "Add a pull secret"]);
    let error = fails(with(&["expired-one"]).unpack(&image).await, REFUSED, &["refuses the credentials"]);
    assert!(!format!("{error} {error:?}").contains("expired-one"));
    assert!(matches!(with(&[]).check(&image.to_string(), &[]).await, Check::NotChecked(_)));
}

/// A token service whose tokens the real registry verifies. Anyone may pull `public`; the rest takes the
/// password `right` or the refresh token `refresh`. Returns the registry, and a count of tokens asked for.
async fn with_token_service() -> (Rig, Arc<AtomicUsize>) {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
    let signer = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        &key.serialize_der(),
        &SystemRandom::new(),
    );
    let (signer, asked) = (Arc::new(signer.unwrap()), Arc::new(AtomicUsize::new(0)));
    let (header, count) =
        (json!({"alg": "ES256", "x5c": [BASE64_STANDARD.encode(certificate.der())]}), asked.clone());
    let issue = async move |uri: Uri, headers: HeaderMap, body: String| {
        count.fetch_add(1, Ordering::SeqCst);
        let fields: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or(&body).as_bytes()).collect();
        let login = headers
            .get("authorization")
            .map(|value| value == &format!("Basic {}", BASE64_STANDARD.encode("me:right")));
        let login = login.or(fields.get("refresh_token").map(|token| token == "refresh"));
        let [_, name, actions] = fields["scope"].split(':').collect::<Vec<_>>()[..] else {
            panic!("{fields:?}")
        };
        let actions: Vec<_> = match login {
            Some(false) => return Err(StatusCode::UNAUTHORIZED),
            Some(true) => actions.split(',').collect(),
            None => Vec::from_iter((name == "public").then_some("pull")),
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let access = json!([{"type": "repository", "name": name, "actions": actions}]);
        let claims =
            json!({"iss": "test", "aud": fields["service"], "nbf": now, "exp": now + 600, "access": access});
        let signed = [&header, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(signer.sign(&SystemRandom::new(), signed.as_bytes()).unwrap());
        Ok(json!({if body.is_empty() { "token" } else { "access_token" }: format!("{signed}.{signature}")})
            .to_string())
    };
    let realm = format!("http://{}/token", serve(axum::Router::new().fallback(issue)).await);
    (Rig::start(RegistrySpec::new("test").with_tokens(realm, certificate.pem())).await, asked)
}

#[tokio::test]
async fn tokens_are_fetched_for_anyone_a_password_or_a_refresh_token_and_then_reused() {
    let (rig, asked) = with_token_service().await;
    let with = |password: &str| {
        rig.puller(|settings| settings.credentials.add(&rig.registry.address, "me", password))
    };
    let (public, private) = (rig.at("public"), rig.at("private"));
    for image in [&public, &private] {
        with("right").push(image, &note(image.repository())).await.unwrap();
    }
    asked.store(0, Ordering::SeqCst);
    assert_eq!(read_note(&with("right"), &private).await.unwrap(), "private");
    assert_eq!(asked.load(Ordering::SeqCst), 1);

    assert_eq!(read_note(&rig.plain(), &public).await.unwrap(), "public");
    assert!(with("wrong").resolve(&public).await.is_ok());
    let config = json!({"auths": {&rig.registry.address: {"identitytoken": "refresh"}}}).to_string();
    let refreshing =
        rig.puller(|settings| settings.credentials.add_docker_config("config", config.as_bytes()).unwrap());
    assert!(refreshing.resolve(&private).await.is_ok());
    fails(rig.plain().resolve(&private).await, REFUSED, &["none match"]);
    fails(with("wrong").resolve(&private).await, REFUSED, &["refuses the credentials"]);
}
