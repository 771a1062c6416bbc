//! What happened to one manifest in a round.

use muster_api::work::ResourceMeta;
use muster_api::{Condition, Key};

use crate::work::feedback::Feedback;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub meta: ResourceMeta,
    /// Why the manifest is not applied.
    pub failure: Option<String>,
    /// The failure is in `ignoreFields`, for which upstream has a reason of its own.
    pub bad_ignore: bool,
    pub presence: Presence,
    /// `None` keeps what the status says, here and below.
    pub health: Option<Health>,
    pub feedback: Option<Feedback>,
    pub rule_made: Option<Vec<Condition>>,
    pub adopted: Option<bool>,
    pub drift: Drift,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    Settling(String),
    /// A cause code in CamelCase, and a message that names the object.
    Failed(&'static str, String),
}

/// Each says who changed what.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Drift {
    #[default]
    None,
    Repaired(String),
    /// Left as it is, because the work asks for that.
    Reported(String),
    Contested(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Presence {
    Exists,
    Missing,
    /// Reading it failed, for this reason.
    Unreadable(String),
    /// Its kind is not known to the cluster, so there is nowhere to look.
    #[default]
    Unidentified,
}

/// As messages name an object: `Deployment shop/api`.
pub fn describe(meta: &ResourceMeta) -> String {
    if meta.name.is_empty() {
        format!("manifest {}", meta.ordinal)
    } else {
        format!("{} {}", meta.kind, Key::new(&meta.namespace, &meta.name))
    }
}
