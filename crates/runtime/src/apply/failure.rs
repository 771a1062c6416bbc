//! Why an object could not be applied.

use muster_fleet::apply::Desired;

use super::Target;
use crate::Error;

const INVALID_VALUE: &str = "Invalid value: ";
const LONGEST_VALUE: usize = 160;

/// Something whose appearance would let an apply go through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lack {
    Namespace(String),
    Kind,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing is wrong with the manifest: the server was away, or another writer was quicker.
    #[error(transparent)]
    Passing(Error),
    #[error("{message}")]
    Lacks { lack: Lack, message: String },
    /// The applier's own rights do not reach.
    #[error("{0}")]
    NotAllowed(String),
    #[error("{0}")]
    Refused(String),
    /// What is to be ignored cannot be worked out.
    #[error("ignoreFields: {0}")]
    BadIgnore(String),
}

impl Failure {
    pub fn lack(&self) -> Option<&Lack> {
        match self {
            Self::Lacks { lack, .. } => Some(lack),
            _ => None,
        }
    }

    pub(super) fn unknown_kind(Desired { kind, body, .. }: &Desired) -> Self {
        let api_version = body["apiVersion"].as_str().unwrap_or_default();
        let message = format!(
            "the cluster has no kind {kind} in {api_version}; install its CRD, or correct apiVersion and kind"
        );
        Self::Lacks { lack: Lack::Kind, message }
    }

    pub fn from_error(error: Error) -> Self {
        let lost_race = error.refusal().is_some_and(|refusal| {
            // A conflict between field managers is also a 409, but waiting does not cure it.
            refusal.code == 409 && !refusal.message.starts_with("Apply failed with")
        });
        match error {
            error if lost_race || error.is_outage() => Self::Passing(error),
            Error::Refused(refusal) if refusal.code == 403 && refusal.message.contains(" cannot ") => {
                Self::NotAllowed(refusal.message)
            }
            error => Self::Refused(error.to_string()),
        }
    }

    pub(super) fn of_write(Target { place, desired }: &Target, error: Error) -> Self {
        let namespace = &place.key.namespace;
        match error
            .refusal()
            .filter(|refusal| refusal.code == 404)
            .map(|refusal| refusal.details.kind.as_str())
        {
            Some("namespaces") if !namespace.is_empty() => Self::Lacks {
                lack: Lack::Namespace(namespace.clone()),
                message: format!(
                    "namespace {namespace:?} does not exist; create it, or deliver a Namespace with this"
                ),
            },
            Some(_) => Self::Passing(error),
            None => match Self::from_error(error) {
                Self::Refused(message) => Self::Refused(desired.redact(&without_dumps(&plain(&message)))),
                other => other,
            },
        }
    }
}

/// Takes Go's internals out of a message about a manifest that does not fit its schema.
fn plain(message: &str) -> String {
    let Some((_, problem)) =
        message.strip_prefix("failed to create typed patch object").and_then(|rest| rest.split_once("): "))
    else {
        return message.into();
    };
    let line = |line: &str| {
        line.split_once(", got &")
            .map_or(line, |(expected, _)| expected)
            .replace("expected string", "expected a string, in quotes")
    };
    problem.lines().map(|text| line(text.trim())).collect::<Vec<_>>().join(" ")
}

/// A server that refuses a change to a structure prints all of it, ahead of the reason.
fn without_dumps(mut message: &str) -> String {
    let mut short = String::new();
    while let Some(at) = message.find(INVALID_VALUE) {
        let (head, rest) = message.split_at(at + INVALID_VALUE.len());
        short.push_str(head);
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
        let is_dump = matches!(values.next(), Some(Ok(_))) && values.byte_offset() > LONGEST_VALUE;
        short.extend(is_dump.then_some('…'));
        message = if is_dump { &rest[values.byte_offset()..] } else { rest };
    }
    short + message
}

#[test]
fn a_long_value_makes_way_for_the_reason() {
    let dump = serde_json::json!({"containers": ["é}".repeat(60)]});
    let message =
        |value: &str| format!("[a: Invalid value: {value}: field is immutable, b: Invalid value: \"x\": no]");
    assert_eq!(without_dumps(&message(&dump.to_string())), message("…"));
    assert_eq!(without_dumps(&message("core.Spec{")), message("core.Spec{"));
}

#[test]
fn schema_errors_name_the_field_and_nothing_of_go() {
    let message = "failed to create typed patch object (a/b; /v1, Kind=ConfigMap): .data.a: expected string, got &value.valueUnstructured{Value:1}";
    assert_eq!(plain(message), ".data.a: expected a string, in quotes");
}
