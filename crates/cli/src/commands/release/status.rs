//! `muster release status` and `history`. They only read, so they serve on OpenShift too.

use std::fmt::Write;

use jiff::Timestamp;
use muster_api::Kind;
use muster_api::release::StatusCondition;
use muster_api::release::names::condition::{
    ACCEPTED, AVAILABLE, DEGRADED, FAILING, HEALTHY, INVALID, PROGRESSING, RETRIEVED, RUN_LEVEL, UPGRADEABLE,
};
use muster_api::release::names::{OPERATOR_VERSION, SINGLETON};
use muster_api::release::operator::ClusterOperator;
use muster_api::release::version::{ClusterVersion, HistoryEntry, Release};
use muster_diagnose::{Finding, Focus, Report, Subject};
use muster_runtime::collect::Collector;
use muster_runtime::{Client, Scope};
use serde::Serialize;
use serde_json::json;

use super::existing;
use crate::global::Global;
use crate::output::{one_line, table};
use crate::problem::Problem;
use crate::view::findings;
use crate::view::words::{age, some_of};

/// The JSON of `muster release status`, which programs rely on.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status<'a> {
    /// The last release that was completed.
    version: Option<&'a str>,
    desired: &'a Release,
    /// `Completed`, `Progressing`, `Failing`, `Refused` or `Waiting`.
    state: &'static str,
    message: &'a str,
    /// OpenShift runs the cluster's releases.
    observed_only: bool,
    levels: Vec<Level<'a>>,
    operators: Vec<Operator<'a>>,
    available_updates: &'a [Release],
    conditions: Vec<&'a StatusCondition>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Level<'a> {
    level: &'a str,
    /// `Done`, `Working`, `Held` or `Pending`.
    state: &'a str,
    message: &'a str,
}

#[derive(Serialize)]
struct Operator<'a> {
    name: &'a str,
    version: Option<&'a str>,
    available: &'a str,
    progressing: &'a str,
    degraded: &'a str,
    /// Why it is unhealthy.
    problem: Option<&'static str>,
}

impl<'a> Status<'a> {
    fn of(version: &'a ClusterVersion, operators: &'a [ClusterOperator]) -> Self {
        let status = &version.status;
        let found = |kind, truth: bool| status.condition(kind).filter(|it| it.is(truth));
        let told = |state, condition: &'a StatusCondition| (state, condition.message.as_str());
        let (state, message) = match status.condition(PROGRESSING) {
            Some(progress) if version.is_answered() || version.is_foreign() => {
                let refused = found(ACCEPTED, false).or(found(INVALID, true)).map(|it| told("Refused", it));
                let failing = found(FAILING, true).or(found(HEALTHY, false)).map(|it| told("Failing", it));
                let idle = if status.history.is_empty() { "Waiting" } else { "Completed" };
                refused
                    .or(failing)
                    .unwrap_or(told(if progress.is(true) { "Progressing" } else { idle }, progress))
            }
            _ if version.is_foreign() && status.under_way().is_some() => ("Progressing", ""),
            _ if version.is_foreign() => ("Completed", ""),
            _ if version.spec.desired_update.is_none() => ("Waiting", "No release is asked for"),
            _ => (
                "Waiting",
                "No installer has taken up the last change; check that `muster installer` is running",
            ),
        };
        let level = |it: &'a StatusCondition| {
            Some(Level { level: it.r#type.strip_prefix(RUN_LEVEL)?, state: &it.reason, message: &it.message })
        };
        let operator = |ClusterOperator { metadata, status, .. }: &'a ClusterOperator| {
            let [available, progressing, degraded] = [AVAILABLE, PROGRESSING, DEGRADED]
                .map(|kind| status.condition(kind).map_or("Unknown", |it| &it.status));
            let (version, problem) = (status.version_of(OPERATOR_VERSION), status.ailment());
            Operator { name: &metadata.name, version, available, progressing, degraded, problem }
        };
        let mut levels: Vec<_> = status.conditions.iter().filter_map(level).collect();
        levels.sort_by_key(|it| it.level);
        Self {
            version: status.completed().map(|it| it.version.as_str()),
            desired: &status.desired,
            state,
            message,
            observed_only: version.is_foreign(),
            levels,
            operators: operators.iter().map(operator).collect(),
            available_updates: status.available_updates.as_deref().unwrap_or_default(),
            conditions: status.conditions.iter().filter(|it| !it.r#type.starts_with(RUN_LEVEL)).collect(),
            findings: Vec::new(),
        }
    }

    fn text(&self) -> String {
        let target =
            Some(&self.desired.version).filter(|it| !it.is_empty() && Some(it.as_str()) != self.version);
        let mut text = format!(
            "Version: {}{}{}\nState:   {}\n",
            one_line(self.version.unwrap_or("none")),
            target.map(|it| format!(", moving to {}", one_line(it))).unwrap_or_default(),
            if self.observed_only { " (managed by OpenShift)" } else { "" },
            self.state
        );
        for line in self.message.lines().filter(|_| self.state != "Completed") {
            let _ = writeln!(text, "  {}", one_line(line));
        }
        if !self.available_updates.is_empty() {
            let _ = writeln!(
                text,
                "Updates: {}",
                one_line(&some_of(self.available_updates.iter().map(|it| &it.version)))
            );
        }
        let is_note = |it: &&&StatusCondition| {
            it.is(false) && (it.r#type == UPGRADEABLE || (it.r#type == RETRIEVED && it.reason != "NoChannel"))
        };
        for note in self.conditions.iter().filter(is_note) {
            let _ = writeln!(text, "Note:    {}", one_line(&note.message));
        }
        if !self.levels.is_empty() {
            let rows = self.levels.iter().map(|it| [it.level, it.state, it.message].map(String::from));
            let _ = write!(text, "\n{}", table(&["LEVEL", "STATE", "MANIFESTS"], rows));
        }
        if !self.operators.is_empty() {
            let row = |it: &Operator| {
                [
                    it.name,
                    it.version.unwrap_or("-"),
                    it.available,
                    it.progressing,
                    it.degraded,
                    it.problem.unwrap_or(""),
                ]
                .map(String::from)
            };
            let header = ["OPERATOR", "VERSION", "AVAILABLE", "PROGRESSING", "DEGRADED", "PROBLEM"];
            let _ = write!(text, "\n{}", table(&header, self.operators.iter().map(row)));
        }
        // The installer has said the same in its message.
        if self.observed_only && !self.findings.is_empty() {
            let _ = write!(
                text,
                "\n{}",
                findings::text(&Report { findings: self.findings.clone(), ..Report::default() })
            );
        }
        text
    }
}

pub async fn show(client: &Client, global: &Global) -> Result<(), Problem> {
    let version = existing(client).await?;
    let operators: Vec<ClusterOperator> = match client.list(&Scope::all(ClusterOperator::RESOURCE)).await {
        Err(error) if error.is_not_found() => Vec::new(),
        listed => listed?,
    };
    let mut status = Status::of(&version, &operators);
    let ailing = status.observed_only && status.operators.iter().any(|it| it.problem.is_some());
    let wrong = matches!(status.state, "Failing" | "Refused") || (ailing && status.state == "Completed");
    if wrong || ailing {
        let focus = Focus::Objects(vec![Subject::new(&ClusterVersion::RESOURCE.kind, "", SINGLETON)]);
        status.findings = Collector::new(client).begin().explain(&focus).await?.findings;
    }
    global.print(&status, || status.text())?;
    if wrong { Err(Problem::silent()) } else { Ok(()) }
}

pub async fn history(global: &Global) -> Result<(), Problem> {
    let (history, now) = (existing(&global.client().await?).await?.status.history, Timestamp::now());
    let row = |it: &HistoryEntry| {
        let took = it.completion_time.map_or("-".into(), |end| age(Some(it.started_time), end));
        let forced = Some(one_line(&it.accepted_risks)).filter(|it| !it.is_empty());
        let (signed, forced) =
            (if it.verified { "yes" } else { "no" }, format!("{:.100}", forced.unwrap_or("-".into())));
        [it.version.clone(), it.state.clone(), age(Some(it.started_time), now), took, signed.into(), forced]
    };
    global.print(&json!({"history": history}), || {
        table(&["VERSION", "STATE", "AGE", "TOOK", "SIGNED", "FORCED PAST"], history.iter().map(row))
    })
}
