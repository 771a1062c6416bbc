//! Why a catalog or an extension is not as asked.

use muster_diagnose::health;
use muster_runtime::apply::{Failure, Lack};

/// How far an extension got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Resolving,
    Unpacking,
    Loading,
    Installing,
}

pub const INVALID_CONFIGURATION: &str = "InvalidConfiguration";
pub const PAST_DEADLINE: &str = "ProgressDeadlineExceeded";
pub const UNDONE: &str = "UpgradeUndone";

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub stage: Stage,
    /// In CamelCase, as a condition's reason.
    pub cause: String,
    pub message: String,
    /// What would cure it by appearing.
    pub lack: Option<Lack>,
}

impl Trouble {
    pub fn new(cause: &str, message: impl ToString) -> Self {
        Self { stage: Stage::Installing, cause: cause.into(), message: message.to_string(), lack: None }
    }

    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    pub fn lacking(self, lack: Lack) -> Self {
        Self { lack: Some(lack), ..self }
    }

    pub fn of_apply(object: impl std::fmt::Display, failure: &Failure) -> Self {
        let cause = match failure {
            Failure::Lacks { lack: Lack::Kind, .. } => "ApiNotServed",
            Failure::Lacks { .. } => "NamespaceMissing",
            Failure::NotAllowed(_) => "RbacForbidden",
            other => health::refusal(&other.to_string()).map_or("ApiServerError", |cause| cause.code),
        };
        Self { lack: failure.lack().cloned(), ..Self::new(cause, format!("{object}: {failure}")) }
    }
}

/// `image-not-found` as `ImageNotFound`.
pub fn camel_case(code: &str) -> String {
    let capital = |word: &str| word.split_at_checked(1).map(|(first, rest)| first.to_uppercase() + rest);
    code.split('-').filter_map(capital).collect()
}

impl From<muster_runtime::Error> for Trouble {
    fn from(error: muster_runtime::Error) -> Self {
        Self::new(if error.is_denied() { "RbacForbidden" } else { "ApiServerError" }, error)
    }
}

/// The cause's code leads the message too, because `Progressing` has only upstream's reasons.
impl From<muster_registry::Error> for Trouble {
    fn from(error: muster_registry::Error) -> Self {
        let code = error.cause().unwrap_or(match (&error, error.failure()) {
            (muster_registry::Error::Settings { .. }, _) => "registry-settings-invalid",
            (_, Some(muster_registry::Failure::Unsigned(_))) => "image-unsigned",
            _ => "image-pull-failed",
        });
        Self::new(&camel_case(code), format!("{code}: {error}")).at(Stage::Unpacking)
    }
}
