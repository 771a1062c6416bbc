//! Lets the API server judge each object, and a pod of each workload, without storing any.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::builtin::POD;
use muster_diagnose::Subject;
use muster_diagnose::preflight::{DryRun, Proposal};
use muster_fleet::apply::Desired;
use muster_fleet::work::features::SEALED_DATA;
use muster_runtime::apply::{Engine, Failure, Lack, Target};
use muster_runtime::{Client, Error, Request, Result};
use serde_json::Value;

use crate::AT_ONCE;

pub async fn objects(client: &Client, proposal: &Proposal) -> Result<BTreeMap<Subject, DryRun>> {
    let engine = Engine::new(client);
    let tries: Vec<_> = proposal
        .manifests()
        .map(|(id, body)| {
            let engine = &engine;
            async move { Ok((id.clone(), object(engine, proposal, body).await?)) }
        })
        .collect();
    stream::iter(tries).buffer_unordered(AT_ONCE).try_collect().await
}

async fn object(engine: &Engine, proposal: &Proposal, body: &Value) -> Result<DryRun> {
    // Only its cluster's agent can open the values.
    if body.get(SEALED_DATA).is_some() {
        return Ok(DryRun::Premature);
    }
    let mut desired = match Desired::parse(body.clone()) {
        Ok(desired) => desired,
        Err(malformed) => return Ok(DryRun::Refused(malformed.to_string())),
    };
    move_to(&mut desired, proposal.namespace_of(body));
    let mut target = match engine.resolve(desired.clone()).await {
        Ok(target) => target,
        Err(Failure::Lacks { .. }) => return Ok(DryRun::NotServed(other_versions(engine, &desired).await)),
        Err(failure) => return judge(failure),
    };
    match engine.rehearse(&target).await {
        Ok(()) => Ok(DryRun::Accepted),
        Err(Failure::Lacks { lack: Lack::Namespace(_), .. }) => Ok(elsewhere(engine, &mut target).await),
        // Without the right to bind any role, one may bind only a role that is there to be looked at.
        Err(Failure::Passing(error)) if error.is_not_found() => Ok(DryRun::Premature),
        Err(Failure::Refused(message)) if awaits_input(proposal, &target, &message) => Ok(DryRun::Premature),
        Err(failure) => judge(failure),
    }
}

fn move_to(desired: &mut Desired, namespace: &str) {
    desired.key.namespace = namespace.into();
    desired.body["metadata"]["namespace"] = namespace.into();
}

/// A namespace is looked for before an object is validated, so one that always exists stands in.
async fn elsewhere(engine: &Engine, target: &mut Target) -> DryRun {
    move_to(&mut target.desired, "default");
    target.place.key = target.desired.key.clone();
    let namesake = !matches!(engine.fetch(&target.place).await, Ok(None));
    match engine.rehearse(target).await {
        Err(Failure::Refused(message)) if !namesake && message.contains("\" is invalid") => {
            DryRun::Refused(message)
        }
        _ => DryRun::Premature,
    }
}

/// Whether the server missed something that the input brings: a pod's account or class, or a webhook's Service.
fn awaits_input(proposal: &Proposal, target: &Target, message: &str) -> bool {
    let lower = message.to_lowercase();
    let is_missed = |id: &Subject| match id.kind.as_str() {
        "Service" => message.contains(&format!("//{}.{}.svc", id.name, id.namespace)),
        "PriorityClass" => message.contains(&format!("no PriorityClass with name {} ", id.name)),
        kind => lower.contains(&format!("{} \"{}\" not found", kind.to_lowercase(), id.name)),
    };
    // Every namespace gets that account a moment after it is made.
    target.desired.kind == "Pod" && lower.contains("serviceaccount \"default\" not found")
        || proposal.manifests().any(|(id, _)| is_missed(id))
}

fn judge(failure: Failure) -> Result<DryRun> {
    let message = failure.to_string();
    match failure {
        Failure::Passing(error) if error.is_outage() => Err(error),
        Failure::Passing(_) => Ok(DryRun::Inconclusive(message)),
        _ if message.contains("does not support dry run")
            || muster_diagnose::health::refusal(&message).is_none() =>
        {
            Ok(DryRun::Inconclusive(message))
        }
        _ => Ok(DryRun::Refused(message)),
    }
}

async fn other_versions(engine: &Engine, desired: &Desired) -> Vec<String> {
    let mut found = Vec::new();
    for version in engine.discovery.versions_of(&desired.group).await.unwrap_or_default() {
        let served = engine.discovery.by_kind(&desired.group, &version, &desired.kind).await;
        found.extend(served.ok().flatten().map(|resource| resource.api_version()));
    }
    found
}

/// Controllers make the pods, so only this shows what admission would do to them.
pub async fn pods(client: &Client, proposal: &Proposal) -> Result<BTreeMap<Subject, Result<(), String>>> {
    let try_one = async |(id, pod): (&Subject, Value)| match client
        .send(&Request::create(POD, &id.namespace, &pod).dry_run())
        .await
    {
        Err(error) if error.is_outage() => Err::<_, Error>(error),
        // A field of the wrong type has been refused with the workload.
        Err(error)
            if !matches!(error.code(), Some(404)) && !error.to_string().contains("cannot be handled as") =>
        {
            Ok(Some((id.clone(), Err(error.to_string()))))
        }
        Err(_) => Ok(None),
        Ok(_) => Ok(Some((id.clone(), Ok(())))),
    };
    let tries: Vec<_> = proposal.sample_pods().map(try_one).collect();
    let answers: Vec<_> = stream::iter(tries).buffer_unordered(AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}
