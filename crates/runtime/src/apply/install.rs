//! Applying a set of objects once, in order, as muster's own installation does.

use std::time::{Duration, Instant};

use muster_api::builtin::CRD;
use muster_fleet::apply::{Desired, Known, Memo, Mode, Policy, Step, rank};
use serde::Serialize;
use serde_json::Value;

use super::{Engine, Failure};
use crate::{Backoff, Client, Error, Request};

const MANAGER: &str = "muster";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize)]
pub struct Installed {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// `created`, `configured` or `unchanged`.
    pub outcome: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error(transparent)]
    Cluster(#[from] Error),
    #[error("cannot apply {object}: {cause}")]
    Object { object: String, cause: String },
}

/// Stops at the first failure. Returns once every CRD among the objects is being served.
pub async fn install(client: &Client, mut objects: Vec<Value>) -> Result<Vec<Installed>, InstallError> {
    if objects.iter().any(|object| object["kind"] == *CRD.kind) && !has_cel(client).await? {
        objects.iter_mut().filter(|object| object["kind"] == *CRD.kind).for_each(drop_cel);
    }
    let engine = Engine::new(client);
    let malformed = |cause: muster_fleet::apply::Malformed| InstallError::Object {
        object: "a manifest".into(),
        cause: cause.to_string(),
    };
    let mut objects =
        objects.into_iter().map(Desired::parse).collect::<Result<Vec<_>, _>>().map_err(malformed)?;
    objects.sort_by_key(|desired| rank(&desired.group, &desired.kind));

    let mut installed = Vec::new();
    for desired in &objects {
        installed.push(patiently(desired, async || apply(&engine, desired).await).await?);
    }
    for definition in objects.iter().filter(|desired| desired.kind == CRD.kind) {
        let spec = &definition.body["spec"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, version) = (text(&spec["group"]), text(&spec["versions"][0]["name"]));
        let body = serde_json::json!({"apiVersion": format!("{group}/{version}"), "metadata": {}});
        let instance =
            Desired { group, version, kind: text(&spec["names"]["kind"]), body, ..definition.clone() };
        patiently(definition, async || engine.resolve(instance.clone()).await).await?;
    }
    Ok(installed)
}

/// Whether the server knows a CRD's validation rules. An older one refuses to apply a CRD that has any.
async fn has_cel(client: &Client) -> Result<bool, Error> {
    let version: Value = client.ask(&Request::path("/version")).await?;
    let minor = version["gitVersion"].as_str().and_then(|text| text.strip_prefix("v1.")?.split('.').next());
    Ok(minor.and_then(|minor| minor.parse::<u32>().ok()).is_none_or(|minor| minor >= 25))
}

fn drop_cel(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.remove("x-kubernetes-validations");
            fields.values_mut().for_each(drop_cel);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_cel),
        _ => {}
    }
}

async fn apply(engine: &Engine, desired: &Desired) -> Result<Installed, Failure> {
    let mode = Mode::Enforce { manager: MANAGER.into(), force: true, exclusive: true };
    let policy = Policy::new(mode);
    let target = engine.resolve(desired.clone()).await?;
    let known = Known::from(engine.fetch(&target.place).await.map_err(Failure::from_error)?);
    let done = engine.converge(&target, &policy, known, &mut Memo::default()).await?;
    let outcome = match done.step {
        _ if done.created => "created",
        Step::Keep => "unchanged",
        _ => "configured",
    };
    let Desired { kind, key, .. } = target.desired;
    Ok(Installed { kind, namespace: key.namespace, name: key.name, outcome })
}

/// Retries what the objects before it are about to cure.
async fn patiently<T>(
    desired: &Desired,
    attempt: impl AsyncFn() -> Result<T, Failure>,
) -> Result<T, InstallError> {
    let (started, mut backoff) =
        (Instant::now(), Backoff::new(Duration::from_millis(25), Duration::from_millis(500)));
    loop {
        match attempt().await {
            Ok(done) => return Ok(done),
            Err(Failure::Passing(error)) if error.is_outage() => return Err(error.into()),
            Err(Failure::Passing(_) | Failure::Lacks { .. }) if started.elapsed() < PATIENCE => {
                backoff.wait().await
            }
            Err(failure) => {
                let object = format!("{} {}", desired.kind, desired.key);
                return Err(InstallError::Object { object, cause: failure.to_string() });
            }
        }
    }
}
