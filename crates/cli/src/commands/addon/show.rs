//! The tables of add-ons. These types are the commands' JSON.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::addon::names::condition::{AVAILABLE, CONFIGURED, DELETING, HEALTHY};
use muster_api::{Kind, Truth};
use muster_fleet::addon::{Member, Offer, config, plan};
use muster_runtime::{Client, Scope};
use serde::Serialize;
use serde_json::json;

use super::{installer, members};
use crate::global::Global;
use crate::output::table;
use crate::problem::Problem;
use crate::view::lookup;
use crate::view::words::{count, some_of};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Healthy,
    /// For its turn in a rollout, or for another add-on.
    Waiting,
    Settling,
    Failing,
    /// Its cluster is not heard from.
    Unknown,
    Removing,
}

/// One add-on on one cluster.
#[derive(Serialize)]
pub struct Row {
    pub addon: String,
    pub cluster: String,
    pub state: State,
    pub reason: String,
    pub message: String,
}

impl Row {
    pub fn of(member: &Member) -> Self {
        let conditions = &member.status.conditions;
        let health = conditions.get(HEALTHY).or(conditions.get(AVAILABLE));
        let held = conditions.get(CONFIGURED).filter(|it| it.status == Truth::False);
        let (state, told) = match health.map(|it| (it.status, it.reason.as_str())) {
            _ if member.metadata.is_deleting() => (State::Removing, conditions.get(DELETING)),
            Some((Truth::False, _)) => (State::Failing, health),
            Some((Truth::Unknown, "ClusterUnavailable")) => (State::Unknown, health),
            _ if held.is_some() => (State::Waiting, held),
            Some((Truth::True, _)) => (State::Healthy, health),
            _ => (State::Settling, health),
        };
        let (reason, message) =
            told.map_or(("Settling", "The hub has not looked at it yet"), |it| (&it.reason, &it.message));
        let (addon, cluster) = (member.metadata.name.clone(), member.metadata.namespace.clone());
        Self { addon, cluster, state, reason: reason.into(), message: message.into() }
    }

    /// One that is only not heard from is its cluster's trouble.
    pub fn is_failing(&self) -> bool {
        self.is_stuck() && self.state != State::Unknown
    }

    /// Whether it will stay as it is until somebody acts.
    pub fn is_stuck(&self) -> bool {
        matches!(self.state, State::Failing | State::Unknown)
            || self.state == State::Removing
                && !["Settling", "FinalizerBlocking"].contains(&self.reason.as_str())
    }

    fn cell(&self) -> String {
        if self.state == State::Failing {
            self.reason.clone()
        } else {
            format!("{:?}", self.state).to_lowercase()
        }
    }
}

pub async fn list(hub: &Client, global: &Global) -> Result<(), Problem> {
    #[derive(Default, Serialize)]
    struct Entry {
        name: String,
        description: String,
        template: bool,
        placements: Vec<String>,
        after: Vec<String>,
        clusters: usize,
        healthy: usize,
        failing: usize,
    }
    let built_in = Entry {
        name: installer::NAME.into(),
        description: installer::ABOUT.into(),
        template: true,
        ..Entry::default()
    };
    let mut entries = BTreeMap::from([(built_in.name.clone(), built_in)]);
    for offer in lookup::list::<Offer>(hub, &Scope::all(Offer::RESOURCE)).await? {
        let entry = Entry {
            name: offer.metadata.name.clone(),
            description: offer.spec.add_on_meta.clone().unwrap_or_default().description,
            template: config::is_templated(&offer),
            placements: plan::placements(&offer)
                .iter()
                .map(|it| format!("{}/{}", it.namespace, it.name))
                .collect(),
            after: plan::dependencies(&offer),
            ..Entry::default()
        };
        entries.insert(entry.name.clone(), entry);
    }
    for row in members(hub, None, None).await?.iter().map(Row::of) {
        let entry =
            entries.entry(row.addon.clone()).or_insert_with(|| Entry { name: row.addon, ..Entry::default() });
        entry.clusters += 1;
        entry.healthy += usize::from(row.state == State::Healthy);
        entry.failing += usize::from(row.state == State::Failing);
    }
    global.print(&json!({"addons": entries.values().collect::<Vec<_>>()}), || {
        let row = |it: &Entry| {
            let by = if it.placements.is_empty() { "hand".into() } else { some_of(&it.placements) };
            [
                it.name.clone(),
                by,
                it.clusters.to_string(),
                it.healthy.to_string(),
                it.failing.to_string(),
                it.description.clone(),
            ]
        };
        table(
            &["NAME", "INSTALLED BY", "CLUSTERS", "HEALTHY", "FAILING", "DESCRIPTION"],
            entries.values().map(row),
        )
    })
}

pub async fn status(
    hub: &Client,
    name: Option<&str>,
    cluster: Option<&str>,
    global: &Global,
) -> Result<(), Problem> {
    let rows: Vec<_> = members(hub, name, cluster).await?.iter().map(Row::of).collect();
    if rows.is_empty() {
        if let Some(cluster) = cluster {
            lookup::cluster(hub, cluster).await?;
        }
        if let Some(name) = name.filter(|it| *it != installer::NAME) {
            super::offer(hub, name).await?;
        }
    }
    print(&rows, global)?;
    match rows.iter().filter(|it| it.is_stuck()).count() {
        0 => Ok(()),
        stuck => Err(Problem::failed(format!("the add-ons have {}", count(stuck, "problem")))),
    }
}

/// Clusters down and add-ons across, and then each cause once.
pub fn print(rows: &[Row], global: &Global) -> Result<(), Problem> {
    global.print(&json!({"addons": rows}), || {
        if rows.is_empty() {
            return "No cluster has an add-on. See `muster addon list`.".into();
        }
        let addons: BTreeSet<_> = rows.iter().map(|it| it.addon.as_str()).collect();
        let mut clusters: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        let mut causes: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
        for row in rows {
            clusters.entry(&row.cluster).or_default().insert(row.addon.as_str(), row.cell());
            if row.state != State::Healthy {
                causes.entry((!row.is_stuck(), &row.addon, &row.reason)).or_default().push(row);
            }
        }
        let lines = clusters.into_iter().map(|(cluster, cells)| {
            let cells = addons.iter().map(|it| cells.get(it).cloned().unwrap_or_else(|| "-".into()));
            [cluster.clone()].into_iter().chain(cells).collect::<Vec<_>>()
        });
        let mut text =
            table(&["CLUSTER"].into_iter().chain(addons.iter().copied()).collect::<Vec<_>>(), lines);
        for same in causes.values() {
            let message = crate::output::one_line(&same[0].message);
            text += &format!(
                "\n{} on {}: {message}\n",
                same[0].addon,
                some_of(same.iter().map(|it| &it.cluster))
            );
        }
        text
    })
}
