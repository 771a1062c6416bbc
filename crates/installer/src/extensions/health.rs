//! Whether an installed operator is working.

use muster_diagnose::health::{Readiness, readiness};
use muster_fleet::apply::Live;
use muster_runtime::apply::Place;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Ready,
    Settling(String),
    /// The cause in CamelCase, and what to tell.
    Failed(String, String),
}

impl Health {
    /// Of what a bundle holds, only these have a readiness that says something about the operator.
    pub fn of(place: &Place, live: &Live) -> Self {
        if !["apps", "apiextensions.k8s.io"].contains(&&*place.resource.group) {
            return Self::Ready;
        }
        match readiness(&place.resource.group, &place.resource.kind, &live.value()) {
            Readiness::Ready => Self::Ready,
            Readiness::Settling(what) => Self::Settling(format!("{place} {what}")),
            Readiness::Failed(cause, what) => {
                Self::Failed(cause.code.into(), format!("{place} {what}. {}", cause.remedy))
            }
        }
    }

    pub fn worse(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Ready, _) | (Self::Settling(_), Self::Failed(..)) => other,
            _ => self,
        }
    }
}
