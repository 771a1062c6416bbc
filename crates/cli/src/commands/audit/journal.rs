//! The results of a run, one line each as they come, so that it can be resumed.

use std::io::Write;
use std::path::{Path, PathBuf};

use muster_audit::{Audit, Stage};
use serde::{Deserialize, Serialize};

use super::run::unwritable;
use crate::output::progress;
use crate::problem::Problem;

const FILE: &str = "muster_audit_journal.jsonl";
const VERSION: u32 = 1;

/// What a run's audits have in common.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heading {
    pub server: String,
    pub os_version: String,
    /// A catalog, a bundle or a CatalogSource, as it was named.
    pub catalog: String,
    pub catalog_namespace: String,
    pub engine: String,
    pub plan: Vec<Stage>,
}

/// The first of a run has its heading, and each later one an audit.
#[derive(Deserialize, Serialize)]
struct Line {
    version: u32,
    run: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    heading: Option<Heading>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit: Option<Audit>,
}

pub struct Journal {
    path: PathBuf,
    run: String,
    earlier: Vec<Audit>,
}

/// A line that a kill has cut short, or that another version wrote, is passed over.
fn lines(dir: &Path) -> Vec<Line> {
    let bytes = std::fs::read(dir.join(FILE)).unwrap_or_default();
    let lines =
        bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Line>(line).ok());
    lines.filter(|line| line.version == VERSION).collect()
}

pub fn last_heading(dir: &Path) -> Option<Heading> {
    lines(dir).into_iter().rev().find_map(|line| line.heading)
}

/// In one write, so that runs which share the file do not mix their lines.
pub fn append(path: &Path, text: &str) -> Result<(), Problem> {
    let file = std::fs::OpenOptions::new().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| unwritable(path, &error))
}

impl Journal {
    pub fn open(dir: &Path, heading: &Heading, resume: bool) -> Result<Self, Problem> {
        std::fs::create_dir_all(dir).map_err(|error| unwritable(dir, &error).into_usage())?;
        let lines = if resume { lines(dir) } else { Vec::new() };
        let found =
            lines.iter().rfind(|line| line.heading.as_ref() == Some(heading)).map(|line| line.run.clone());
        if resume && found.is_none() {
            progress(format!(
                "note: {} has no run of this cluster, source and plan, so all is audited",
                dir.join(FILE).display()
            ));
        }
        let run = found.unwrap_or_else(|| jiff::Timestamp::now().to_string());
        let earlier =
            lines.into_iter().filter(|line| line.run == run).filter_map(|line| line.audit).collect();
        let journal = Self { path: dir.join(FILE), run, earlier };
        journal.write(Some(heading.clone()), None).map_err(Problem::into_usage)?;
        Ok(journal)
    }

    pub fn earlier(&self, audit: &Audit) -> Option<Audit> {
        let key = |it: &Audit| [&it.package, &it.channel, &it.install_mode, &it.bundle].map(String::clone);
        self.earlier.iter().rfind(|it| key(it) == key(audit)).cloned()
    }

    pub fn add(&self, audit: &Audit) -> Result<(), Problem> {
        self.write(None, Some(audit.clone()))
    }

    fn write(&self, heading: Option<Heading>, audit: Option<Audit>) -> Result<(), Problem> {
        // A heading starts a new line, in case the last was cut short.
        let start = if heading.is_some() && self.path.exists() { "\n" } else { "" };
        let line = serde_json::json!(Line { version: VERSION, run: self.run.clone(), heading, audit });
        append(&self.path, &format!("{start}{line}\n"))
    }
}

#[test]
fn only_the_last_run_of_the_same_request_is_resumed() {
    let dir = tempfile::tempdir().unwrap();
    let (heading, other) = (Heading::default(), Heading { catalog: "other".into(), ..Heading::default() });
    let audit = |package: &str| Audit { package: package.into(), ..Audit::default() };
    for (heading, resume, package) in
        [(&heading, false, "old"), (&heading, false, "a"), (&other, false, "b"), (&heading, true, "c")]
    {
        Journal::open(dir.path(), heading, resume).unwrap().add(&audit(package)).unwrap();
        append(&dir.path().join(FILE), "{\"version\": 1, \"ru").unwrap();
    }
    let journal = Journal::open(dir.path(), &heading, true).unwrap();
    assert_eq!(
        ["old", "a", "b", "c"].map(|package| journal.earlier(&audit(package)).is_some()),
        [false, true, false, true]
    );
    assert!(journal.earlier(&Audit { bundle: "newer".into(), ..audit("a") }).is_none());
}
