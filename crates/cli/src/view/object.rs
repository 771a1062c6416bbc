//! One object of a work: which it is, and what became of it.

use std::fmt;

use muster_api::Key;
use muster_api::work::ResourceMeta;
use serde::Serialize;

/// An object's identity, which does not include the API version that it is written in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    /// Empty if the object is cluster-scoped.
    pub namespace: String,
    pub name: String,
}

impl From<&ResourceMeta> for Identity {
    fn from(meta: &ResourceMeta) -> Self {
        let ResourceMeta { group, kind, namespace, name, .. } = meta.clone();
        Self { group, kind, namespace, name }
    }
}

/// As the agent's messages name an object: `Deployment shop/api`.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, Key::new(&self.namespace, &self.name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The agent has not reported on it.
    Pending,
    Applied,
    Failed,
    /// The agent was done with it, yet it does not exist.
    Missing,
    /// The work no longer has it, so the agent deletes it.
    Pruned,
    /// The work no longer has it, and says that it stays on the cluster.
    Orphaned,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub object: Identity,
    pub outcome: Outcome,
    /// `None` if the agent does not say.
    pub health: Option<Health>,
    /// It existed before its work.
    pub adopted: bool,
    /// `ReportOnly` or `Contested` while it differs from its manifest, and `Repaired` once it did.
    pub drift: Option<String>,
    /// The agent's words, if something is wrong or under way.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ready,
    Settling,
    Unhealthy,
}

impl Report {
    pub fn new(object: Identity, outcome: Outcome) -> Self {
        Self { object, outcome, health: None, adopted: false, drift: None, message: None }
    }
}

/// A table of objects. The cells of `header` come first in each row, and say whose object it is.
pub fn table<'a>(header: &[&str], rows: impl IntoIterator<Item = (Vec<String>, &'a Report)>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let judged = rows.iter().any(|(_, report)| report.health.is_some());
    let explained = rows.iter().any(|(_, report)| report.message.is_some());
    let mut header = [header, &["OBJECT", "OUTCOME"]].concat();
    header.extend(judged.then_some("HEALTH").into_iter().chain(explained.then_some("MESSAGE")));
    let cells = |(mut cells, report): (Vec<String>, &Report)| {
        let adopted = if report.adopted { ", adopted" } else { "" };
        cells.extend([report.object.to_string(), format!("{}{adopted}", report.outcome)]);
        cells.extend(
            judged.then(|| report.health.map_or("-".into(), |health| format!("{health:?}").to_lowercase())),
        );
        cells.extend(report.message.clone());
        cells
    };
    crate::output::table(&header, rows.into_iter().map(cells))
}
