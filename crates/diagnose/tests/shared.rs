//! The labelled cases in `../shared/diagnosis`.

#[path = "shared/forecasts.rs"]
mod forecasts;
#[path = "diagnosis/scoring.rs"]
mod scoring;

use std::fs;
use std::path::{Path, PathBuf};

use muster_diagnose::dump;
use scoring::{Truth, explain, explain_text};

/// `describe pods` does not show all that decides these, which is in a log or in another object. Each has
/// what can be told from the description alone.
const UNDESCRIBED: &[(&str, &str)] = &[
    ("api-version-not-served", "container-exits"),
    ("hostnetwork-port-in-use", "container-exits"),
    ("image-wrong-architecture", "container-exits"),
    ("job-backoff-limit", "job-failed"),
    ("quota-exceeded", "none"),
    ("rbac-forbidden", "container-exits"),
    ("storageclass-missing", "pvc-unbound"),
    ("taint-untolerated", "untolerated-taint"),
];

fn cases(folder: &str) -> Vec<(String, PathBuf, Truth)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/diagnosis").join(folder);
    let entries = fs::read_dir(&root).unwrap_or_else(|error| panic!("{}: {error}", root.display()));
    let case = |path: PathBuf| {
        let truth = serde_json::from_slice(&fs::read(path.join("truth.json")).unwrap()).unwrap();
        (path.file_name().unwrap().to_string_lossy().into_owned(), path, truth)
    };
    let mut cases: Vec<_> = entries.map(|entry| case(entry.unwrap().path())).collect();
    cases.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(cases.len() >= 30, "{} has only {} cases", root.display(), cases.len());
    cases
}

/// Replaces the names that the cases use, in the input and in the truth alike.
fn renamed(text: &str) -> String {
    let names = [
        ("shop", "depot"),
        ("lab.test", "example.org"),
        ("worker", "runner"),
        ("store", "vault"),
        ("orders", "stock"),
        ("ledger", "journal"),
        ("alibaba", "kestrel"),
        ("infoscale", "quarry"),
        ("logpipe", "siphon"),
        ("diskyard", "mooring"),
        ("kiosk", "till"),
        ("catalogue", "index"),
        ("sandpit", "trough"),
        ("orchard", "meadow"),
        ("cachebox", "larder"),
        ("quillworks", "inkmill"),
        ("8080", "9443"),
        ("fast-", "quick-"),
    ];
    names.iter().fold(text.into(), |text: String, (from, to)| text.replace(from, to))
}

fn with_new_names(truth: &Truth) -> Truth {
    Truth { must_mention: truth.must_mention.iter().map(|word| renamed(word)).collect(), ..truth.clone() }
}

fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn pasted_cases_pass_in_every_form() {
    let mut faults = Vec::new();
    for (name, path, truth) in cases("pasted") {
        let text = fs::read_to_string(path.join("input.txt")).unwrap();
        faults.extend(truth.faults_in_forms(&name, &text));
        faults.extend(
            with_new_names(&truth)
                .fault(&explain_text(&renamed(&text)))
                .map(|fault| format!("{name}, renamed: {fault}")),
        );
    }
    assert_none(faults);
}

#[test]
fn captured_cases_pass_as_they_are_and_with_other_names_and_line_ends() {
    let mut faults = Vec::new();
    for (name, path, truth) in cases("captured") {
        let (input, copy) = (path.join("input"), tempfile::tempdir().unwrap());
        for file in walkdir::WalkDir::new(&input)
            .into_iter()
            .map(Result::unwrap)
            .filter(|entry| entry.file_type().is_file())
        {
            let target =
                copy.path().join(renamed(&file.path().strip_prefix(&input).unwrap().to_string_lossy()));
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::write(target, renamed(&fs::read_to_string(file.path()).unwrap()).replace('\n', "\r\n"))
                .unwrap();
        }
        for (folder, truth) in [(input, truth.clone()), (copy.path().into(), with_new_names(&truth))] {
            let report = explain(&dump::read(&[folder], std::io::empty()).unwrap());
            faults.extend(truth.fault(&report).map(|fault| format!("{name}: {fault}")));
            faults.extend(
                (report.findings.len() > 1)
                    .then(|| format!("{name}: one cause gives {:#?}", report.findings)),
            );
        }
    }
    assert_none(faults);
}

#[test]
fn descriptions_give_the_cause_or_only_its_symptom() {
    let mut faults = Vec::new();
    for (name, path, truth) in cases("captured") {
        let Ok(text) = fs::read_to_string(path.join("describe.txt")) else { continue };
        let symptom = UNDESCRIBED
            .iter()
            .find(|(case, _)| *case == name)
            .map(|(_, cause)| Truth { cause: (*cause).into(), must_mention: Vec::new() });
        faults.extend(symptom.unwrap_or(truth).faults_in_forms(&name, &text));
    }
    assert_none(faults);
}
