//! The cases in `cases/`, written for this project and model-labelled.
//!
//! Each is one file. Its first line gives the cause and then what the answer must mention, with ` | `
//! between them. The rest is the input: a `.txt` is pasted text, and a `.dump` is YAML and marked logs.

use std::fs;
use std::path::Path;

use muster_diagnose::Cause;

use crate::scoring::{Truth, explain_text};

pub fn all() -> Vec<(String, Truth, String)> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/diagnosis/cases")).unwrap();
    let case = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path()).unwrap();
        let (first, input) = text.split_once('\n').unwrap();
        let mut words = first.split(" | ").map(str::to_owned);
        (
            entry.file_name().into_string().unwrap(),
            Truth { cause: words.next().unwrap(), must_mention: words.collect() },
            input.to_owned(),
        )
    };
    let mut cases: Vec<_> = entries.map(|entry| case(entry.unwrap())).collect();
    cases.sort_by(|a, b| a.0.cmp(&b.0));
    cases
}

#[test]
fn each_case_is_explained() {
    let faults = |(name, truth, input): (String, Truth, String)| match name.ends_with(".txt") {
        true => truth.faults_in_forms(&name, &input),
        false => {
            truth.fault(&explain_text(&input)).map(|fault| format!("{name}: {fault}")).into_iter().collect()
        }
    };
    let faults: Vec<_> = all().into_iter().flat_map(faults).collect();
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn each_cause_has_a_case() {
    let cases = all();
    // These need a host-port registry, and are tested with it.
    let of_registry = [Cause::PortUnregistered, Cause::PortOutOfRange, Cause::PortOwnedByAnother];
    // No rule finds these: the installer and audits conclude them.
    let of_releases = [Cause::ReleaseRefused, Cause::OperatorNotReady];
    let of_bundles = [Cause::BundleUnsupported, Cause::CrdUpgradeUnsafe];
    let of_audits = [Cause::ReportsFailure, Cause::WaitTimedOut, Cause::Interrupted, Cause::LeftBehind];
    let elsewhere = [&of_registry[..], &of_releases, &of_bundles, &of_audits].concat();
    let untested: Vec<_> = Cause::ALL
        .iter()
        .filter(|cause| !elsewhere.contains(cause))
        .filter(|cause| cases.iter().all(|(_, truth, _)| truth.cause != cause.code()))
        .collect();
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn a_broken_work_does_not_hide_that_its_cluster_is_silent() {
    let (.., input) =
        all().into_iter().find(|(name, ..)| name.starts_with("work-deleted-from-a-silent")).unwrap();
    let broken =
        "status: {conditions: [{type: Healthy, status: 'False', reason: ImageNotFound, message: No a:1}]}";
    let report = explain_text(&format!("{}{broken}", input.split("  deletionTimestamp").next().unwrap()));
    let causes: Vec<_> = report.findings.iter().map(|finding| finding.cause).collect();
    assert_eq!(causes, [Cause::ImageNotFound, Cause::HubUnreachable]);
}
