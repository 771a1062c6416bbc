//! Whether what the installer has applied is working, and if not, what the diagnoser blames.

use muster_api::Condition;
use muster_diagnose::health::{Readiness, readiness};
use muster_runtime::apply::Place;
use muster_runtime::collect::{Inquiry, Opinion};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Ready,
    Settling(String),
    /// The cause in CamelCase, and what to tell.
    Failed(String, String),
}

impl Health {
    /// Judged from the object alone.
    pub fn of(place: &Place, object: &Value) -> Self {
        match readiness(&place.resource.group, &place.resource.kind, object) {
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

/// One round's questions to the diagnoser about one owner's objects.
pub struct Consultation<'a> {
    inquiry: &'a Inquiry,
    owner: &'a str,
    /// The failure that was last published. It stands until the diagnoser has had its say, as after a restart.
    standing: Option<Health>,
    suspects: Vec<Place>,
}

impl<'a> Consultation<'a> {
    pub fn new(inquiry: &'a Inquiry, owner: &'a str, published: Option<&Condition>) -> Self {
        let failed = published.filter(|condition| condition.status == muster_api::Truth::False);
        let standing = failed.map(|it| Health::Failed(it.reason.clone(), it.message.clone()));
        Self { inquiry, owner, standing, suspects: Vec::new() }
    }

    /// `seeming` is what the object says of itself.
    pub fn judge(&mut self, place: &Place, object: &Value, seeming: Health) -> Health {
        let opinion = self.inquiry.consult(self.owner, place, object, seeming == Health::Ready);
        self.suspects.extend((opinion != Opinion::Closed).then(|| place.clone()));
        match opinion {
            Opinion::Found(reason, message) => Health::Failed(reason.into(), message),
            Opinion::Pending => self.standing.clone().unwrap_or(seeming),
            Opinion::Closed | Opinion::NothingFound => seeming,
        }
    }

    /// Closes the cases of objects that are well again, or were not asked about.
    pub fn end(self) {
        self.inquiry.keep_only(self.owner, &self.suspects.iter().collect::<Vec<_>>());
    }
}
