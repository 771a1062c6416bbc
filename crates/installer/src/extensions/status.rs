//! An extension's status, from what one round found.

use jiff::Timestamp;
use muster_api::Truth::{False, True, Unknown};
use muster_api::operator::extension::{
    ClusterExtension, ClusterExtensionStatus, Installation, InstalledBundle,
};
use muster_api::operator::names::condition::{
    HEALTHY, INSTALLED, PROGRESSING, RESOLVED, UNPACKED, VALID_BUNDLE,
};
use muster_api::operator::v1alpha1;
use muster_api::{Condition, Truth};

use super::choice::Deprecations;
use super::record::Bundle;
use crate::health::Health;
use crate::trouble::{INVALID_CONFIGURATION, PAST_DEADLINE, Stage, Trouble, UNDONE};

/// As a cause: nothing is wrong, but something else must come first.
pub const SETTLING: &str = "Settling";
const MESSAGE_BYTES: usize = 32_768;

#[derive(Clone, Default)]
pub struct Report {
    pub installed: Option<Bundle>,
    /// The record could not be read, so what is installed is not known.
    pub unreadable: bool,
    pub wanted: Option<Bundle>,
    pub unpacking: bool,
    pub removing: bool,
    /// What is under way.
    pub rolling: Option<String>,
    pub trouble: Option<Trouble>,
    /// Of what has been applied, if anything has.
    pub health: Option<Health>,
    pub deprecations: Option<Deprecations>,
}

type State = (Truth, String, String);

fn state(status: Truth, reason: &str, message: impl ToString) -> State {
    (status, reason.into(), message.to_string())
}

pub fn of(extension: &ClusterExtension, report: &Report, now: Timestamp) -> ClusterExtensionStatus {
    let mut status = extension.status.clone();
    let mut states =
        vec![(INSTALLED, installed(report)), (PROGRESSING, progress(report)), (HEALTHY, health(report))];
    if !report.removing {
        states.extend(deprecations(report).into_iter().chain(stages(report)));
    }
    for (kind, (truth, reason, mut message)) in states {
        message.truncate(message.floor_char_boundary(if kind == PROGRESSING { MESSAGE_BYTES } else { 2048 }));
        let condition = Condition { message, ..Condition::new(kind, truth, &reason, "") };
        status.conditions.set(condition.at_generation(extension.metadata.generation), now);
    }
    if !report.unreadable {
        let bundle = |bundle: &Bundle| InstalledBundle {
            name: bundle.name.clone(),
            version: bundle.version.clone(),
            release: String::new(),
        };
        status.install =
            report.installed.as_ref().map(|installed| Installation { bundle: bundle(installed) });
    }
    status
}

fn installed(report: &Report) -> State {
    match (&report.installed, &report.trouble) {
        (_, Some(trouble)) if report.unreadable => state(Unknown, "Failed", &trouble.message),
        (Some(bundle), _) => {
            state(True, "Succeeded", format!("Installed bundle {} {}", bundle.name, bundle.image).trim_end())
        }
        (None, Some(trouble)) if trouble.cause != SETTLING => state(False, "Failed", &trouble.message),
        (None, _) => state(False, "Absent", "No bundle is installed yet"),
    }
}

fn progress(report: &Report) -> State {
    match (&report.trouble, &report.rolling) {
        (Some(Trouble { cause, message, .. }), _) => match cause.as_str() {
            INVALID_CONFIGURATION | PAST_DEADLINE => state(False, cause, message),
            UNDONE => state(False, "Blocked", message),
            SETTLING => state(True, "RollingOut", message),
            _ => state(True, "Retrying", message),
        },
        (None, Some(rolling)) => state(True, "RollingOut", rolling),
        (None, None) => state(True, "Succeeded", "The extension is as asked"),
    }
}

/// Of what runs. A failed upgrade that left it working shows in `Progressing`.
fn health(report: &Report) -> State {
    match (&report.health, &report.trouble) {
        (Some(Health::Failed(cause, message)), _) => state(False, cause, message),
        (Some(Health::Settling(message)), _) => state(Unknown, SETTLING, message),
        (Some(Health::Ready), _) => state(True, "Ready", "The operator is running"),
        (None, Some(trouble)) => {
            state(if trouble.cause == SETTLING { Unknown } else { False }, &trouble.cause, &trouble.message)
        }
        (None, None) => state(Unknown, SETTLING, report.rolling.clone().unwrap_or_default()),
    }
}

fn deprecations(report: &Report) -> [(&'static str, State); 4] {
    let of = |parts: std::ops::Range<usize>| match report.deprecations.as_ref().map(|all| all[parts].concat())
    {
        None => state(Unknown, "DeprecationStatusUnknown", "No catalog that is being served has the package"),
        Some(none) if none.is_empty() => state(False, "NotDeprecated", "Not deprecated"),
        Some(messages) => state(True, "Deprecated", messages.join("\n")),
    };
    let bundle = if report.installed.is_some() {
        of(2..3)
    } else {
        state(Unknown, "Absent", "No bundle is installed yet")
    };
    [
        ("Deprecated", of(0..3)),
        ("PackageDeprecated", of(0..1)),
        ("ChannelDeprecated", of(1..2)),
        ("BundleDeprecated", bundle),
    ]
}

fn stages(report: &Report) -> [(&'static str, State); 3] {
    let stopped = |stage| {
        report.trouble.as_ref().filter(|trouble| trouble.stage == stage).map(|trouble| &trouble.message)
    };
    let resolved = match (stopped(Stage::Resolving), &report.wanted) {
        (None, Some(Bundle { name, version, image, .. })) => state(
            True,
            "Success",
            v1alpha1::resolved_message(
                image,
                &v1alpha1::Bundle { name: name.clone(), version: version.clone() },
            ),
        ),
        (message, _) => {
            state(False, "ResolutionFailed", message.map_or("No bundle has been chosen", String::as_str))
        }
    };
    let unpacked = match stopped(Stage::Unpacking) {
        Some(message) => state(False, "UnpackFailed", message),
        None if resolved.0 != True => state(False, "UnpackPending", "No bundle has been chosen"),
        None if report.unpacking => state(False, "Unpacking", "The bundle's image is being pulled"),
        None => state(True, "UnpackSuccess", "The bundle's image was pulled"),
    };
    let valid = match stopped(Stage::Loading) {
        Some(message) => state(False, "BundleLoadFailed", message),
        None if unpacked.0 != True => state(Unknown, "HasValidBundleUnknown", "The bundle has not been read"),
        None => state(True, "Success", "The bundle is valid"),
    };
    [(RESOLVED, resolved), (UNPACKED, unpacked), (VALID_BUNDLE, valid)]
}

#[test]
fn the_conditions_are_upstreams_and_health_names_the_cause() {
    let bundle = Some(Bundle::default());
    let working = Report {
        installed: bundle.clone(),
        wanted: bundle.clone(),
        health: Some(Health::Ready),
        ..Report::default()
    };
    let stopped = |cause, stage| Some(Trouble::new(cause, "why").at(stage));
    let deprecated = Some([vec![], vec!["old".into()], vec![]]);
    for (report, expected) in [
        (
            working.clone(),
            "Installed=True/Succeeded Progressing=True/Succeeded Healthy=True/Ready Deprecated=Unknown/",
        ),
        (
            Report { deprecations: deprecated, ..working.clone() },
            "Deprecated=True/Deprecated PackageDeprecated=False/NotDeprecated ChannelDeprecated=True/",
        ),
        (
            Report { trouble: stopped(UNDONE, Stage::Installing), ..working.clone() },
            "Installed=True/Succeeded Progressing=False/Blocked Healthy=True/Ready",
        ),
        (
            Report { trouble: stopped("ResolutionFailed", Stage::Resolving), ..Report::default() },
            "BundleDeprecated=Unknown/Absent Resolved=False/ResolutionFailed",
        ),
        (
            Report {
                wanted: bundle,
                trouble: stopped("ImageNotFound", Stage::Unpacking),
                ..Report::default()
            },
            "Installed=False/Failed Progressing=True/Retrying Healthy=False/ImageNotFound Resolved=True/ Unpacked=False/UnpackFailed HasValidBundle=Unknown/",
        ),
        (
            Report { trouble: stopped(SETTLING, Stage::Resolving), ..Report::default() },
            "Installed=False/Absent Progressing=True/RollingOut Healthy=Unknown/",
        ),
        (
            Report {
                unreadable: true,
                trouble: stopped("RecordUnreadable", Stage::Resolving),
                ..Report::default()
            },
            "Installed=Unknown/Failed",
        ),
    ] {
        let status = of(&ClusterExtension::default(), &report, Timestamp::UNIX_EPOCH);
        let states: Vec<_> = status
            .conditions
            .iter()
            .map(|found| format!("{}={}/{}", found.type_, found.status, found.reason))
            .collect();
        assert!(
            expected.split(' ').all(|wanted| states.iter().any(|state| state.starts_with(wanted))),
            "{expected}: {states:?}"
        );
    }
}
