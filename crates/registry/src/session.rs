//! The distribution protocol for one repository at one registry: logging in, and fetching by digest.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Method, Request, Response, StatusCode, Url};
use serde_json::Value;

use crate::credentials::Login;
use crate::manifest::{self, Descriptor, Manifest};
use crate::mirrors::Source;
use crate::reference::{DOCKER_HUB, is_loopback, split_port};
use crate::transport::{self, Transport};
use crate::{Digest, Failure, Reference, Settings};

/// For manifests, configurations and signatures.
const LARGEST_DOCUMENT: u64 = 4 << 20;
const LARGEST_NOTICE: u64 = 256 << 10;
/// Repositories whose access is remembered.
const REMEMBERED: usize = 1024;

/// What all the sessions of one puller share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub settings: Settings,
    pub transport: Transport,
    access: Mutex<HashMap<String, Access>>,
}

/// What last worked for a repository. The header is marked sensitive, which hides it from `Debug`.
#[derive(Clone, Debug, Default)]
struct Access {
    plain: bool,
    authorization: Option<HeaderValue>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        Self { transport: Transport::new(&settings), settings, access: Mutex::default() }
    }
}

#[derive(Clone)]
pub(crate) struct Session {
    pub shared: Arc<Shared>,
    pub reference: Reference,
    insecure: bool,
    actions: &'static str,
}

impl Session {
    /// `actions` is `pull` or `pull,push`.
    pub fn new(shared: &Arc<Shared>, source: &Source, actions: &'static str) -> Result<Self, Failure> {
        let Source { reference, insecure, blocked } = source.clone();
        let insecure =
            insecure || shared.settings.insecure.iter().any(|scope| reference.covered_by(scope).is_some());
        if blocked {
            Err(Failure::Blocked)
        } else {
            Ok(Self { shared: shared.clone(), reference, insecure, actions })
        }
    }

    /// The manifest under a tag or digest, and its digest as computed here.
    pub async fn manifest(&self, version: &str) -> Result<(Digest, Manifest), Failure> {
        let asked = Digest::try_from(version.to_owned()).ok();
        let what = format!("the {} {version}", if asked.is_some() { "digest" } else { "tag" });
        let content = self.document(&format!("manifests/{version}"), &what).await?;
        let digest = asked.unwrap_or_else(|| Digest::of(&content));
        if !digest.matches(&content) {
            return Err(Failure::Corrupt { what: "the manifest".into() });
        }
        Ok((digest, Manifest::parse(&content)?))
    }

    /// A blob that is small enough to hold.
    pub async fn blob(&self, Descriptor { digest, .. }: &Descriptor) -> Result<Bytes, Failure> {
        let what = format!("the blob {digest}");
        let content = self.document(&format!("blobs/{digest}"), &what).await?;
        if digest.matches(&content) { Ok(content) } else { Err(Failure::Corrupt { what }) }
    }

    pub async fn document(&self, path: &str, what: &str) -> Result<Bytes, Failure> {
        let response = self.succeeded(self.send(Method::GET, path, None).await?, what).await?;
        self.shared.transport.read(response, "a manifest or configuration, in bytes,", LARGEST_DOCUMENT).await
    }

    /// A layer, checked and rewound, in a file under `dir` that has no name and so cannot be left behind.
    pub async fn layer(
        &self,
        Descriptor { digest, size, .. }: &Descriptor,
        dir: &Path,
    ) -> Result<File, Failure> {
        let what = format!("the layer {digest}");
        let mut tries = 1;
        loop {
            let response = self.send(Method::GET, &format!("blobs/{digest}"), None).await?;
            let mut response = self.succeeded(response, &what).await?;
            let mut file = tempfile::tempfile_in(dir).map_err(Failure::disk(dir))?;
            let (mut hasher, mut received) = (digest.hasher(), 0);
            let end = loop {
                match response.chunk().await {
                    Ok(Some(chunk)) if received <= *size => {
                        received += chunk.len() as u64;
                        hasher.update(&chunk);
                        file.write_all(&chunk).map_err(Failure::disk(dir))?;
                    }
                    end => break end,
                }
            };
            match end {
                Ok(_) if received == *size && digest.is_result_of(hasher) => {
                    return file.rewind().map(|()| file).map_err(Failure::disk(dir));
                }
                Ok(_) => return Err(Failure::Corrupt { what }),
                Err(cut) if tries < transport::TRIES && !cut.is_timeout() => tries += 1,
                Err(cut) => return Err(transport::classify(response.url(), cut)),
            }
        }
    }

    /// `target` is a path within the repository, or a URL that the registry gave. The body comes with its type.
    pub async fn send(
        &self,
        method: Method,
        target: &str,
        body: Option<(&'static str, Bytes)>,
    ) -> Result<Response, Failure> {
        let key = format!("{} {}", self.reference.name(), self.actions);
        let mut access = self.shared.access.lock().get(&key).cloned().unwrap_or_default();
        let attempt = |access: Access| self.attempt(method.clone(), target, body.clone(), access);

        let mut outcome = attempt(access.clone()).await;
        if let Err(failure) = &outcome
            && !access.plain
            && may_be_plain(self.reference.registry(), self.insecure, failure)
        {
            access.plain = true;
            outcome = attempt(access.clone()).await;
        }
        let mut response = outcome?;

        // Another host that a redirect led to has no say in where credentials go.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == self.base(&access)?.origin()
        {
            let challenge = Challenge::of(&response);
            let logins = self.shared.settings.credentials.candidates(&self.reference).await;
            // Last without a login: an expired one must not lock the user out of a public image.
            for login in logins.iter().map(Some).chain([None]) {
                let Some(authorization) = self.answer(challenge.as_ref(), login).await? else { continue };
                access.authorization = Some(authorization);
                response = attempt(access.clone()).await?;
                if !is_refusal(&response) {
                    break;
                }
            }
            if is_refusal(&response) {
                return Err(Failure::Unauthorized { offered: !logins.is_empty() });
            }
        } else if is_refusal(&response) {
            return Err(Failure::Unauthorized { offered: access.authorization.is_some() });
        }
        let mut remembered = self.shared.access.lock();
        if remembered.len() >= REMEMBERED {
            remembered.clear();
        }
        remembered.insert(key, access);
        Ok(response)
    }

    async fn attempt(
        &self,
        method: Method,
        target: &str,
        body: Option<(&'static str, Bytes)>,
        access: Access,
    ) -> Result<Response, Failure> {
        let base = self.base(&access)?;
        let url = base.join(target).map_err(|error| transport::unreachable(&base, error))?;
        let authorization = access.authorization.filter(|_| url.origin() == base.origin());
        let mut request = Request::new(method, url);
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(manifest::ACCEPTED));
        request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
        if let Some((media_type, content)) = body {
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
            *request.body_mut() = Some(content.into());
        }
        self.shared.transport.send(request, self.insecure).await
    }

    fn base(&self, access: &Access) -> Result<Url, Failure> {
        let host = if self.reference.registry() == DOCKER_HUB {
            "registry-1.docker.io"
        } else {
            self.reference.registry()
        };
        let scheme = if access.plain { "http" } else { "https" };
        Url::parse(&format!("{scheme}://{host}/v2/{}/", self.reference.repository()))
            .map_err(|error| Failure::Unreachable { host: host.into(), why: error.to_string() })
    }

    /// The header that meets the challenge, unless this login cannot.
    async fn answer(
        &self,
        challenge: Option<&Challenge>,
        login: Option<&Login>,
    ) -> Result<Option<HeaderValue>, Failure> {
        let basic = match login {
            Some(Login::Password { user, password }) => {
                secret("Basic", &BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            _ => None,
        };
        let Some(Challenge { realm, service }) = challenge else { return Ok(basic) };
        let scope = format!("repository:{}:{}", self.reference.repository(), self.actions);
        let mut fields = vec![("scope", &*scope)];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let mut request = Request::new(Method::GET, realm.clone());
        if let Some(Login::Identity(token)) = login {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("client_id", "muster"),
                ("refresh_token", token),
            ]);
            let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
            *request.method_mut() = Method::POST;
            *request.body_mut() = Some(form.into());
            request
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        } else {
            request.url_mut().query_pairs_mut().extend_pairs(fields);
            request.headers_mut().extend(basic.map(|value| (AUTHORIZATION, value)));
        }
        let response = self.shared.transport.send(request, self.insecure).await?;
        if !response.status().is_success() {
            return Ok(None);
        }
        let body = self.shared.transport.read(response, "a token, in bytes,", LARGEST_NOTICE).await?;
        let granted: Value = manifest::decode("the answer of its token service", &body)?;
        let token =
            ["token", "access_token"].iter().find_map(|&key| granted[key].as_str().filter(|t| !t.is_empty()));
        Ok(token.and_then(|token| secret("Bearer", token)))
    }

    /// Passes a successful answer on, and names any other.
    pub async fn succeeded(&self, response: Response, what: &str) -> Result<Response, Failure> {
        let (status, url) = (response.status(), response.url().clone());
        if status.is_success() {
            return Ok(response);
        }
        let body = self.shared.transport.read(response, "", LARGEST_NOTICE).await.unwrap_or_default();
        let notice: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_code = |code: &&str| {
            code.len() < 32 && code.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        };
        Err(match (status, notice["errors"][0]["code"].as_str().filter(is_code)) {
            (_, Some("NAME_UNKNOWN")) => Failure::NotFound { what: "that repository".into() },
            (StatusCode::NOT_FOUND, _) => Failure::NotFound { what: what.into() },
            (_, Some(code)) => {
                Failure::Malformed(format!("the registry answers {status} ({code}) about {what}"))
            }
            (_, None) => {
                transport::unreachable(&url, format_args!("it answers {status}, and may not be a registry"))
            }
        })
    }
}

/// Where to get a token. Without one, the registry gets the password itself.
struct Challenge {
    realm: Url,
    service: Option<String>,
}

impl Challenge {
    fn of(response: &Response) -> Option<Self> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().flat_map(HeaderValue::to_str);
        let bearer = headers
            .flat_map(http_auth::parse_challenges)
            .flatten()
            .find(|c| c.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |name: &str| {
            bearer
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        Some(Self { realm: response.url().join(&parameter("realm")?).ok()?, service: parameter("service") })
    }
}

/// Whether to try plain HTTP after HTTPS has failed. Without a port, the two are at different ones.
fn may_be_plain(registry: &str, insecure: bool, failure: &Failure) -> bool {
    let (host, port) = split_port(registry);
    (insecure || is_loopback(host))
        && matches!(failure, Failure::Unreachable { why, .. } if port.is_none() || why == transport::NOT_TLS)
}

fn is_refusal(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn secret(scheme: &str, value: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{scheme} {value}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_insecure_registries_fall_back_to_plain_http() {
        let unreachable = |why: &str| Failure::Unreachable { host: String::new(), why: why.into() };
        let untrusted = Failure::Untrusted { host: String::new(), why: String::new() };
        for (registry, insecure, failure, expected) in [
            ("127.0.0.1:5000", false, unreachable(transport::NOT_TLS), true),
            ("r.example:5000", true, unreachable(transport::NOT_TLS), true),
            ("r.example", true, unreachable("refused"), true),
            ("r.example:5000", true, unreachable("refused"), false),
            ("r.example", false, unreachable(transport::NOT_TLS), false),
            ("localhost", false, untrusted, false),
        ] {
            assert_eq!(may_be_plain(registry, insecure, &failure), expected, "{registry}: {failure}");
        }
    }
}
