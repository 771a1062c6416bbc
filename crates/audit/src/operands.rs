//! Operands: the user's extra objects and the bundle's examples, and when each counts as ready.

use std::time::{Duration, Instant};

use muster_api::Key;
use muster_api::builtin::CRD;
use muster_catalog::{items, text};
use muster_diagnose::health::{Readiness, readiness};
use muster_diagnose::{Cause, Finding, Subject};
use muster_fleet::apply::Desired;
use muster_runtime::apply::{Failure, Place};
use serde_json::Value;

use crate::outcome::{Ending, Operand, OperandResult, Stop, subject, unapplied};
use crate::trial::Trial;
use crate::vigil::{Awaited, Halt};

/// How long an operand may be without a status, if its CRD does not say that it gets one.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Created {
    place: Place,
    /// Its place among the audit's operands.
    ordinal: usize,
    promise: Promise,
    at: Instant,
}

/// What a CRD says of its objects' status.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Promise {
    Nothing,
    SomeStatus,
    /// It has a field that tells whether the object is ready.
    Verdict,
}

fn promise(crd: &Value, version: &str) -> Promise {
    let version =
        items(&crd["spec"]["versions"]).iter().find(|it| it["name"] == version).unwrap_or(&Value::Null);
    let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
    if ["conditions", "phase", "state", "ready"].iter().any(|field| status["properties"][field].is_object()) {
        Promise::Verdict
    } else if version["subresources"]["status"].is_object() {
        Promise::SomeStatus
    } else {
        Promise::Nothing
    }
}

fn is_silent(object: &Value) -> bool {
    object["status"].as_object().is_none_or(|status| status.is_empty())
}

/// Why it is not ready, and whether it says that it has failed.
fn unready(place: &Place, object: &Value, promise: Promise, age: Duration) -> Option<(String, bool)> {
    // A claim may be bound only once a pod uses it, and then that pod is awaited.
    if place.resource.group.is_empty() && place.resource.kind == "PersistentVolumeClaim" {
        return None;
    }
    match readiness(&place.resource.group, &place.resource.kind, object) {
        Readiness::Failed(_, what) => return Some((what, true)),
        Readiness::Settling(what) => return Some((what, false)),
        Readiness::Ready => {}
    }
    if is_silent(object) {
        let due = promise == Promise::Verdict || promise == Promise::SomeStatus && age < SILENCE;
        return due.then(|| ("has no status from its operator".into(), false));
    }
    let status = &object["status"];
    let by_word = ["phase", "state"].into_iter().find_map(|field| {
        let word = text(&status[field]).to_lowercase();
        let says = |stems: &[&str]| stems.iter().any(|stem| word.contains(stem));
        let failed = says(&["fail", "error", "invalid", "degraded"]);
        let busy = says(&[
            "pend",
            "creat",
            "progress",
            "install",
            "deploy",
            "initiali",
            "provision",
            "start",
            "reconcil",
            "wait",
            "updat",
            "upgrad",
        ]) && !word.ends_with("ed")
            || says(&["notready", "not ready", "unready", "unknown"]);
        (failed || busy).then(|| {
            (
                format!("reports the {field} {} {}", status[field], text(&status["message"]))
                    .trim_end()
                    .into(),
                failed,
            )
        })
    });
    by_word.or_else(|| (status["ready"] == false).then(|| ("reports ready: false".into(), false)))
}

/// The extras come first, since they may be what the examples need, and replace an example of their name.
fn manifests(examples: &str, extras: &[Value]) -> Result<Vec<Desired>, String> {
    let listed = match examples.trim() {
        "" => Value::Null,
        text => serde_json::from_str(text)
            .or_else(|error| serde_saphyr::from_str(text).map_err(|_| format!("it is not JSON ({error})")))?,
    };
    if !listed.is_array() && !listed.is_null() {
        return Err("it is not a list".into());
    }
    let mut found = Vec::<Desired>::new();
    for manifest in extras.iter().chain(items(&listed)) {
        let mut desired = Desired::parse(manifest.clone()).map_err(|fault| fault.to_string())?;
        desired.body.as_object_mut().map(|fields| fields.remove("status"));
        if !found.iter().any(|it| {
            (&it.group, &it.kind, &it.key.name) == (&desired.group, &desired.kind, &desired.key.name)
        }) {
            found.push(desired);
        }
    }
    Ok(found)
}

impl Trial<'_> {
    pub async fn create_operands(&self, examples: &str) -> Result<(), Stop> {
        let (package, namespace) = (self.audit.lock().package.clone(), self.ground.for_operands());
        let extras = self.run.options.extras.get(&package).map_or(&[][..], Vec::as_slice);
        let manifests = manifests(examples, extras).map_err(|why| {
            let summary = format!("The annotation alm-examples of {package} cannot be used: {why}.");
            let remedy = "Make it a JSON list of objects, each with apiVersion, kind and metadata.name.";
            Stop::failed(Finding::new(
                Cause::ManifestInvalid,
                Subject::new("Package", "", &package),
                summary,
                remedy,
            ))
        })?;
        if manifests.is_empty() {
            self.note("It has no examples, so no operand was created.".into());
            return Ok(());
        }
        self.tell("creating operands");
        let listed = |it: &Desired| Operand {
            kind: it.kind.clone(),
            name: it.key.name.clone(),
            result: OperandResult::Failed,
        };
        self.audit.lock().operands = manifests.iter().map(listed).collect();
        let mut pending: Vec<_> =
            manifests.into_iter().map(|it| self.marked(it, &namespace)).enumerate().collect();
        let started = Instant::now();
        let create_and_look = async || {
            let (mut awaited, mut refused) = (Vec::new(), Vec::new());
            for (ordinal, desired) in pending.clone() {
                let named = Subject::new(&desired.kind, "", &desired.key.name);
                match self.create_operand(ordinal, desired).await? {
                    Ok(()) => pending.retain(|(other, _)| *other != ordinal),
                    Err(failure) => {
                        let finding = unapplied(named.clone(), &failure);
                        // A webhook may start later than its pod, and an operator may define kinds of its own.
                        let passing = matches!(failure, Failure::Passing(_))
                            || finding.cause == Cause::WebhookUnavailable
                            || finding.cause == Cause::ApiNotServed && started.elapsed() < SILENCE / 2;
                        awaited.push(Awaited {
                            subject: named,
                            what: format!("cannot be created: {failure}"),
                            ..Awaited::default()
                        });
                        refused.extend((!passing).then_some(finding));
                    }
                }
            }
            if !refused.is_empty() {
                return Err(Halt::Stop(Stop { ending: Ending::Failed, findings: refused }));
            }
            Ok(awaited)
        };
        self.until_ready(create_and_look).await
    }

    async fn create_operand(&self, ordinal: usize, desired: Desired) -> Result<Result<(), Failure>, Halt> {
        let target = match self.engine.resolve(desired).await {
            Ok(target) => target,
            Err(failure) => return Ok(Err(failure)),
        };
        let place = target.place.clone();
        let written = match self.vacant([&place]).await?.is_empty() {
            true => self.write(target, false).await.map(|_| true),
            false => Ok(false),
        };
        let result = match written {
            Ok(true) => OperandResult::Created,
            Ok(false) => OperandResult::Skipped,
            Err(Failure::Passing(error)) if error.is_conflict() => OperandResult::Skipped,
            Err(failure) => return Ok(Err(failure)),
        };
        self.audit.lock().operands[ordinal].result = result;
        if result == OperandResult::Skipped {
            self.note(format!("{} was there already, so it was not created.", subject(&place)));
        } else {
            let crd: Value =
                self.run.client.get(CRD, &Key::global(place.resource.to_string())).await?.unwrap_or_default();
            let promise = promise(&crd, &place.resource.version);
            self.operands.lock().push(Created { place, ordinal, promise, at: Instant::now() });
        }
        Ok(Ok(()))
    }

    pub async fn unready_operands(&self) -> muster_runtime::Result<Vec<Awaited>> {
        let (operands, mut awaited) = (self.operands.lock().clone(), Vec::new());
        for Created { place, ordinal, promise, at } in operands {
            // Some kinds are requests, which their operator removes once they are done.
            let object = self.engine.fetch(&place).await?.map(|live| live.value());
            let why = object.as_ref().and_then(|object| unready(&place, object, promise, at.elapsed()));
            if why.is_none() && promise == Promise::SomeStatus && object.as_ref().is_some_and(is_silent) {
                self.note(format!("{} reported no status, so only the pods were judged.", subject(&place)));
            }
            self.audit.lock().operands[ordinal].result =
                if why.is_none() { OperandResult::Ready } else { OperandResult::Created };
            awaited.extend(why.map(|(what, failed)| Awaited::at(&place, what, failed)));
        }
        Ok(awaited)
    }
}

#[cfg(test)]
mod tests {
    use muster_api::Resource;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_operand_is_ready_when_its_operator_says_so_or_never_would() {
        let place =
            Place { resource: Resource::namespaced("a.b", "v1", "Db", "dbs").into(), key: Key::global("x") };
        let condition =
            |status, reason| json!({"conditions": [{"type": "Ready", "status": status, "reason": reason}]});
        for (status, promise, seconds, failed) in [
            (Value::Null, Promise::Nothing, 0, None),
            (Value::Null, Promise::SomeStatus, 1, Some(false)),
            (Value::Null, Promise::SomeStatus, 11, None),
            (json!({}), Promise::Verdict, 600, Some(false)),
            (condition("True", ""), Promise::Verdict, 0, None),
            (condition("False", "Scaling"), Promise::Verdict, 0, Some(false)),
            (condition("False", "InvalidSize"), Promise::Verdict, 0, Some(true)),
            (json!({"phase": "Running"}), Promise::Verdict, 0, None),
            (json!({"phase": "Deployed"}), Promise::Verdict, 0, None),
            (json!({"phase": "Deploying"}), Promise::Verdict, 0, Some(false)),
            (json!({"state": "NotReady"}), Promise::Verdict, 0, Some(false)),
            (json!({"state": "Failed"}), Promise::Verdict, 0, Some(true)),
            (json!({"ready": false}), Promise::Verdict, 0, Some(false)),
        ] {
            let found = unready(&place, &json!({"status": status}), promise, Duration::from_secs(seconds));
            assert_eq!(found.map(|(_, failed)| failed), failed, "{status} {promise:?} {seconds}");
        }
    }

    #[test]
    fn extras_come_first_and_replace_examples_of_their_name() {
        let db = |name: &str, size| json!({"apiVersion": "a.b/v1", "kind": "Db", "metadata": {"name": name}, "spec": size});
        let found = manifests(&json!([db("a", 1), db("b", 2)]).to_string(), &[db("b", 3)]).unwrap();
        assert_eq!(found.iter().map(|it| &it.body["spec"]).collect::<Vec<_>>(), [3, 1]);
        assert_eq!(manifests("- {apiVersion: v1, kind: Secret, metadata: {name: a}}", &[]).unwrap().len(), 1);
        assert!(manifests(" \n", &[]).unwrap().is_empty());
        assert!(["[{", "{}", "[1]", "[{\"kind\": \"Db\"}]"].iter().all(|text| manifests(text, &[]).is_err()));
    }
}
