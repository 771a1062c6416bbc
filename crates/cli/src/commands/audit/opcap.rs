//! opcap's report files. Each has one JSON object on a line.

use std::path::Path;

use muster_api::release::names::SINGLETON;
use muster_api::release::version::ClusterVersion;
use muster_api::{Key, Kind};
use muster_audit::{Audit, Ending, OperandResult, Stage};
use muster_runtime::{Client, Request};
use serde_json::{Value, json};

use super::journal::{self, Heading};
use crate::delivery::manifest::text;
use crate::problem::Problem;

pub const OPERATORS: &str = "operator_install_report.json";
const OPERANDS: &str = "operand_install_report.json";

/// OpenShift's, or on another cluster that of Kubernetes.
pub async fn os_version(client: &Client) -> Result<String, Problem> {
    let kubernetes: Value = client.ask(&Request::path("/version")).await?;
    let openshift: Option<ClusterVersion> =
        client.get(ClusterVersion::RESOURCE, &Key::global(SINGLETON)).await.ok().flatten();
    let desired = openshift.filter(ClusterVersion::is_foreign).map(|it| it.status.desired.version);
    let versions = [desired.as_deref().unwrap_or_default(), text(&kubernetes, "/gitVersion")];
    Ok(versions.into_iter().find(|version| !version.is_empty()).unwrap_or("unknown").into())
}

/// As the phase of a CSV.
fn phase(ending: Ending) -> &'static str {
    match ending {
        Ending::Passed => "Succeeded",
        Ending::Timeout => "timeout",
        _ => "Failed",
    }
}

fn lines(heading: &Heading, audit: &Audit) -> Vec<(&'static str, Value)> {
    // An upgrade that fails is a failure to install the version that was asked for.
    let installs = audit.steps.iter().rfind(|step| step.name != Stage::OperandInstall);
    let message = phase(installs.map_or(Ending::Refused, |step| step.result));
    let Audit { package, channel, install_mode, .. } = audit;
    let mut lines = vec![(
        OPERATORS,
        json!({"level": "info", "message": message, "package": package, "channel": channel, "installmode": install_mode}),
    )];
    lines.extend(audit.operands.iter().filter(|it| it.result != OperandResult::Skipped).map(|operand| {
        let message = if operand.result == OperandResult::Failed { "failed" } else { "created" };
        (OPERANDS, json!({"package": package, "Operand Kind": operand.kind, "Operand Name": operand.name, "message": message}))
    }));
    for (step, details) in audit.steps.iter().filter_map(|step| Some((step, step.details.as_ref()?))) {
        let finding = audit.findings.first().filter(|_| step.result != Ending::Passed);
        let (of_csv, of_pods): (Vec<_>, Vec<_>) =
            details.events.iter().cloned().partition(|it| it.starts_with("ClusterServiceVersion "));
        let logs = details.logs.iter().map(|(name, log)| {
            let (pod, container) = name.split_once('/').unwrap_or_default();
            format!("{{PodName: {pod}, ContainerName: {container}, PodLog: {log}}}")
        });
        let file = if step.name == Stage::OperandInstall {
            "operand_detailed_report_all.json"
        } else {
            "operator_detailed_report_all.json"
        };
        lines.push((file, json!({
            "Package Name": package, "Channel": channel, "Catalog Source": heading.catalog, "Install Mode": install_mode,
            "Timeout": (step.result == Ending::Timeout).to_string(), "Phase": phase(step.result),
            "Reason": finding.map_or("InstallSucceeded", |it| it.cause.reason()), "Conditions": finding.map_or("", |it| &it.summary),
            "CSV Events": of_csv.join("\n"), "Pod Events": of_pods.join("\n"), "Pod Logs": logs.collect::<String>(),
        })));
    }
    lines
}

pub fn append(dir: &Path, heading: &Heading, audit: &Audit) -> Result<(), Problem> {
    lines(heading, audit)
        .into_iter()
        .try_for_each(|(file, line)| journal::append(&dir.join(file), &format!("{line}\n")))
}

#[test]
fn each_operand_has_a_line_and_a_result_of_its_own() {
    use muster_audit::{Operand, Step};
    let step = |name, result| Step { name, result, seconds: 0.0, details: None };
    let operand = |result| Operand { kind: "Db".into(), name: "a\"b".into(), result };
    let messages = |steps, operands| {
        let lines = lines(&Heading::default(), &Audit { steps, operands, ..Audit::default() });
        lines.iter().map(|(_, line)| text(line, "/message")).collect::<Vec<_>>().join(" ")
    };
    let steps =
        vec![step(Stage::OperatorInstall, Ending::Passed), step(Stage::OperandInstall, Ending::Failed)];
    assert_eq!(
        messages(steps, vec![operand(OperandResult::Ready), operand(OperandResult::Failed)]),
        "Succeeded created failed"
    );
    assert_eq!(messages(vec![step(Stage::OperatorInstall, Ending::Timeout)], Vec::new()), "timeout");
    assert_eq!(messages(Vec::new(), Vec::new()), "Failed");
}
