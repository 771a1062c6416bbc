//! Logins from pull secrets and Docker configuration files, matched to images as the kubelet matches them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::reference::{DOCKER_HUB, printable, specificity, split_port};
use crate::{Error, Reference, Result};

const HELPER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    logins: Vec<(String, Login)>,
    /// By registry, or under the empty name for all: the suffix of a `docker-credential-` program.
    helpers: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Login {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth refresh token.
    Identity(String),
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Credentials {
    /// `scope` is a registry, optionally with `*` in its labels or a path after it.
    pub fn add(&mut self, scope: &str, user: &str, password: &str) {
        self.logins
            .push((normalise(scope), Login::Password { user: user.into(), password: password.into() }));
    }

    /// Adds a Secret of type `kubernetes.io/dockerconfigjson` or `kubernetes.io/dockercfg`.
    pub fn add_secret(&mut self, secret: &Value) -> Result<()> {
        let origin = format!("the pull secret {}", secret["metadata"]["name"]);
        let keys = [".dockerconfigjson", ".dockercfg"];
        let encoded = keys.iter().find_map(|&key| secret["data"][key].as_str());
        let encoded = encoded.ok_or_else(|| Error::settings(&origin, "it has no key .dockerconfigjson"))?;
        let content =
            BASE64_STANDARD.decode(encoded).map_err(|_| Error::settings(&origin, "it is not base64"))?;
        self.add_docker_config(&origin, &content)
    }

    /// Adds the logins of a `config.json`, `auth.json` or `.dockercfg`, and never runs a program that it
    /// names. `origin` is for messages.
    pub fn add_docker_config(&mut self, origin: &str, content: &[u8]) -> Result<()> {
        let config = parse(origin, content)?;
        let entries = config.get("auths").unwrap_or(&config).as_object().into_iter().flatten();
        for (scope, entry) in entries {
            let found = login(entry)
                .map_err(|why| Error::settings(origin, format!("{:?} {why}", printable(scope))))?;
            self.logins.extend(found.map(|login| (normalise(scope), login)));
        }
        Ok(())
    }

    /// The same for a file of the user's own, whose credential helpers may be run.
    pub(crate) fn add_own_config(&mut self, origin: &str, content: &[u8]) -> Result<()> {
        let config = parse(origin, content)?;
        let named = config["credHelpers"].as_object().into_iter().flatten();
        for (scope, helper) in
            named.map(|(scope, helper)| (&**scope, helper)).chain([("", &config["credsStore"])])
        {
            if let Some(helper) = helper.as_str().filter(|name| !name.is_empty() && !name.contains('/')) {
                self.helpers.entry(normalise(scope)).or_insert_with(|| helper.to_owned());
            }
        }
        self.add_docker_config(origin, content)
    }

    /// Every login that may serve for the image, in the order in which to try them.
    pub(crate) async fn candidates(&self, image: &Reference) -> Vec<Login> {
        let mut logins = self.stored(image);
        if let Some(helper) = self.helpers.get(image.registry()).or(self.helpers.get("")) {
            let program = Command::new(format!("docker-credential-{helper}"));
            let asked = tokio::time::timeout(HELPER_PATIENCE, ask_helper(program, image.registry()));
            logins.extend(asked.await.ok().flatten());
        }
        logins
    }

    fn stored(&self, image: &Reference) -> Vec<Login> {
        let mut matching: Vec<_> = self.logins.iter().filter(|(scope, _)| covers(scope, image)).collect();
        matching.sort_by_key(|(scope, _)| Reverse(specificity(scope)));
        matching.into_iter().map(|(_, login)| login.clone()).collect()
    }
}

/// The parser's own message could quote a password.
fn parse(origin: &str, content: &[u8]) -> Result<Value> {
    match serde_json::from_slice::<Value>(content) {
        Ok(config) if config.is_object() => Ok(config),
        Ok(_) => Err(Error::settings(origin, "it is not a JSON object")),
        Err(error) => Err(Error::settings(origin, format!("line {} is not valid JSON", error.line()))),
    }
}

fn login(entry: &Value) -> Result<Option<Login>, &'static str> {
    let field = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
    if let Some(token) = field("identitytoken") {
        return Ok(Some(Login::Identity(token.into())));
    }
    let Some(auth) = field("auth") else {
        let pair = field("username").zip(field("password"));
        return Ok(
            pair.map(|(user, password)| Login::Password { user: user.into(), password: password.into() })
        );
    };
    let decoded = BASE64_STANDARD_NO_PAD.decode(auth.trim().trim_end_matches('=')).ok();
    let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
    let pair = decoded.as_deref().and_then(|text| text.split_once(':'));
    let (user, password) = pair.ok_or("has an `auth` that is not USER:PASSWORD in base64")?;
    Ok(Some(Login::Password { user: user.into(), password: password.into() }))
}

/// Old files key a registry by a URL of its API.
fn normalise(scope: &str) -> String {
    let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest).trim_end_matches('/');
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") { DOCKER_HUB } else { host };
    let host = host.rsplit('@').next().unwrap_or(host).to_ascii_lowercase();
    if matches!(path, "" | "v1" | "v2") { host } else { format!("{host}/{path}") }
}

fn covers(scope: &str, image: &Reference) -> bool {
    let (registry, path) = scope.split_once('/').unwrap_or((scope, ""));
    let ((pattern, port), (host, image_port)) = (split_port(registry), split_port(image.registry()));
    let label_fits = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    port == image_port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(label_fits)
        && (path.is_empty() || format!("{}/", image.repository()).starts_with(&format!("{path}/")))
}

/// A helper that is missing, fails or knows no login leaves the pull anonymous, as it does for Docker.
async fn ask_helper(mut command: Command, registry: &str) -> Option<Login> {
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().ok()?;
    let key = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
    child.stdin.take()?.write_all(key.as_bytes()).await.ok()?;
    let answer: Value = serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    let (user, secret) = (answer["Username"].as_str()?, answer["Secret"].as_str()?.to_owned());
    Some(if user == "<token>" {
        Login::Identity(secret)
    } else {
        Login::Password { user: user.into(), password: secret }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_where_its_scope_says() {
        for (scope, image, expected) in [
            ("https://index.docker.io/v1/", "busybox", true),
            ("r.example", "r.example/a/b", true),
            ("r.example/a", "r.example/a/b", true),
            ("*.r.example", "eu.r.example/a", true),
            ("app*.r.example:5000", "app1.r.example:5000/a", true),
            ("r.example/a", "r.example/ab", false),
            ("r.example", "r.example:5000/a", false),
            ("r.example", "r.example.other.example/a", false),
            ("*.r.example", "r.example/a", false),
            ("*.example", "eu.r.example/a", false),
        ] {
            assert_eq!(
                covers(&normalise(scope), &Reference::parse(image).unwrap()),
                expected,
                "{scope} {image}"
            );
        }
    }

    #[test]
    fn every_form_is_read_and_the_most_specific_comes_first() {
        let secret =
            |key: &str, config: Value| json!({"data": {key: BASE64_STANDARD.encode(config.to_string())}});
        let mut credentials = Credentials::default();
        let auths =
            json!({"*.example": {"identitytoken": "t"}, "r.example": {"auth": "YTpiOmM"}, "x.example": {}});
        credentials
            .add_secret(&secret(".dockerconfigjson", json!({"auths": auths, "credsStore": "x"})))
            .unwrap();
        let legacy = json!({"r.example/team": {"username": "u", "password": "hunter2"}});
        credentials.add_secret(&secret(".dockercfg", legacy)).unwrap();
        let pair =
            |user: &str, password: &str| Login::Password { user: user.into(), password: password.into() };
        assert_eq!(
            credentials.stored(&Reference::parse("r.example/team/app").unwrap()),
            [pair("u", "hunter2"), pair("a", "b:c"), Login::Identity("t".into())]
        );
        assert!(credentials.helpers.is_empty(), "a Secret must not name programs to run");
        assert!(!format!("{credentials:?}").contains("hunter2"));
    }

    #[tokio::test]
    async fn a_helper_is_asked_by_dockers_protocol() {
        let ask = async |script: &str| {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script, "helper"]);
            ask_helper(shell, DOCKER_HUB).await
        };
        let echoed = ask(r#"printf '{"Username": "%s", "Secret": "%s"}' "$1" "$(cat)""#).await;
        assert_eq!(
            echoed,
            Some(Login::Password { user: "get".into(), password: "https://index.docker.io/v1/".into() })
        );
        let token = ask(r#"read -r _; echo '{"Username": "<token>", "Secret": "t"}'"#).await;
        assert_eq!(token, Some(Login::Identity("t".into())));
        assert_eq!(ask("echo credentials not found; exit 1").await, None);
    }

    #[test]
    fn a_damaged_file_is_named_and_never_quoted() {
        for content in
            [r#"{"auths": hunter2"#, r#""hunter2""#, r#"{"auths": {"r.example": {"auth": "hunter2"}}}"#]
        {
            let error =
                Credentials::default().add_docker_config("auth.json", content.as_bytes()).unwrap_err();
            assert!(error.to_string().contains("auth.json") && !format!("{error:?}").contains("hunter2"));
        }
    }
}
