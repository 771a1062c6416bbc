//! What is wrong in the fleet now, grouped by cause. One member of each group is put to the diagnoser.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use maud::{Markup, html};
use muster_api::names::work::HEALTHY;
use muster_api::{Key, Truth};
use muster_diagnose::{Cause, Finding, Subject, read_message};

use super::findings::{Origin, details, next, page_of};
use crate::commands::addon::show::Row;
use crate::commands::status::overview::Overview;
use crate::commands::why::{Question, live};
use crate::console::html::{Tone, badge, prose, sentence, text};
use crate::console::hub::Hub;
use crate::console::route::{Query, Route};
use crate::view::words::count;
use crate::view::{placement, rollout};

const MOST_GROUPS: usize = 20;
/// With more groups than this, each starts folded.
const UNFOLDED: usize = 1;
const NAMED: usize = 8;

pub struct Group {
    pub cause: String,
    /// What has it, such as `work shop`. Empty for the clusters themselves.
    what: String,
    pub clusters: Vec<String>,
    /// The first member, and what it says of itself.
    sample: Subject,
    summary: String,
    remedy: String,
}

/// The widest first.
pub fn groups(hub: &Hub, overview: &Overview) -> Vec<Group> {
    let mut groups = BTreeMap::<(String, String), Group>::new();
    let mut add =
        |cause: &str, what: String, cluster: Option<&str>, sample: Subject, [summary, remedy]: [&str; 2]| {
            let (cause, [summary, remedy]) = (cause.to_owned(), [summary, remedy].map(str::to_owned));
            let group = groups.entry((cause.clone(), what.clone()));
            let group = group.or_insert(Group { cause, what, clusters: Vec::new(), sample, summary, remedy });
            group.clusters.extend(cluster.map(Into::into));
        };
    let code = |reason: &str| Cause::from_reason(reason).map(Cause::code);
    for it in &overview.problems {
        let (cluster, said) = (it.cluster.as_deref(), [&*it.summary, &it.remedy]);
        let Some((namespace, name)) = cluster.zip(it.work.as_deref()) else {
            let sample = cluster.map(|name| Subject::new("ManagedCluster", "", name)).unwrap_or_default();
            add(it.cause, String::new(), cluster, sample, said);
            continue;
        };
        let work = hub.works.get(&Key::new(namespace, name)).ok().flatten();
        let health =
            work.as_ref().and_then(|work| work.0.current(HEALTHY)).filter(|it| it.status == Truth::False);
        let set = work.as_ref().and_then(|work| muster_fleet::rollout::set_of(work.1.set()?));
        let what = set.map_or_else(|| format!("work {name}"), |set| format!("rollout {set}"));
        let cause = health.and_then(|it| code(&it.reason)).unwrap_or(it.cause);
        add(cause, what, cluster, Subject::new("ManifestWork", namespace, name), said);
    }
    for row in hub.addons.all().iter().map(|it| Row::of(it)).filter(Row::is_failing) {
        let (cause, look) =
            (code(&row.reason).unwrap_or("add-on-failing"), format!("muster addon status {}", row.addon));
        let sample = Subject::new("ManagedClusterAddOn", &row.cluster, &row.addon);
        add(cause, format!("add-on {}", row.addon), Some(&row.cluster), sample, [&row.message, &look]);
    }
    for it in hub.placements.all() {
        let (key, Some(why)) = (it.metadata.key(), placement::trouble(&it.status.conditions)) else {
            continue;
        };
        let look = format!("muster get placement {} --explain", rollout::arguments(&key));
        let sample = Subject::new("Placement", &key.namespace, &key.name);
        add("placement-unsatisfied", format!("placement {key}"), None, sample, [why, &look]);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    for it in hub.rollouts.all() {
        let (key, what) = (it.metadata.key(), format!("rollout {}", it.metadata.key()));
        // Its works' causes say more, where there are any.
        let verdict = rollout::verdict(&it)
            .filter(|it| it.phase.is_failing() && groups.iter().all(|group| group.what != what));
        groups.extend(verdict.map(|verdict| Group {
            cause: "rollout-failing".into(),
            what,
            clusters: Vec::new(),
            sample: Subject::new("ManifestWorkReplicaSet", &key.namespace, &key.name),
            summary: verdict.message,
            remedy: format!("muster rollout status {}", rollout::arguments(&key)),
        }));
    }
    // A hub that is not running comes before all that may follow from it.
    groups.sort_by_key(|group| (!group.sample.kind.is_empty(), std::cmp::Reverse(group.clusters.len())));
    groups
}

pub async fn section(hub: &Hub, groups: &[Group]) -> Markup {
    let shown = &groups[..groups.len().min(MOST_GROUPS)];
    let findings = diagnose(hub, shown).await;
    html! {
        section #troubles {
            h2 { "Wrong now" a.aside href=(Route::Why) { "Diagnose everything" } }
            @for (group, finding) in shown.iter().zip(&findings) { (group.render(finding.as_ref(), groups.len() <= UNFOLDED)) }
            @if groups.len() > shown.len() { p { (count(groups.len() - shown.len(), "more cause")) " are not shown. " code { "muster why" } " lists all." } }
        }
    }
}

/// A member is asked about again only when what it says of itself has changed.
async fn diagnose(hub: &Hub, groups: &[Group]) -> Vec<Option<Finding>> {
    let one = async |group: &Group| {
        let (key, Subject { kind, namespace, name, .. }) =
            ((group.sample.clone(), group.summary.clone()), &group.sample);
        let known = hub.diagnoses.borrow().get(&key).cloned();
        if known.is_some() || kind.is_empty() || hub.clusters.failure().is_some() {
            return Some((key, known?));
        }
        let report =
            live::explain(&Question { kind, namespace, name, cluster: "" }, &hub.client, "").await.ok()?;
        Some((key, report.findings.into_iter().next()))
    };
    let answers = join_all(groups.iter().map(one)).await;
    let findings = answers.iter().map(|answer| answer.as_ref()?.1.clone()).collect();
    hub.diagnoses.replace(answers.into_iter().flatten().collect::<HashMap<_, _>>());
    findings
}

impl Group {
    fn render(&self, finding: Option<&Finding>, open: bool) -> Markup {
        let own = read_message(&self.summary).map_or(&*self.summary, |(summary, ..)| summary);
        let summary = finding.map_or_else(|| sentence(own), |it| it.summary.clone());
        let tone = if self.cause == "cluster-silent" { Tone::Unknown } else { Tone::Bad };
        let place = match &self.clusters[..] {
            [] => String::new(),
            [only] => only.clone(),
            all => count(all.len(), "cluster"),
        };
        html! {
            details.finding id={ "trouble-" (muster_fleet::digest(&(&self.cause, &self.what))) } open[open] {
                summary {
                    (badge(tone, &self.cause))
                    strong { (text(&self.what)) @if !self.what.is_empty() && !place.is_empty() { " on " } (text(&place)) }
                    span.gist { (prose(&summary)) }
                }
                p.lead { @if self.clusters.len() > 1 { "On " (text(&self.clusters[0])) ": " } (prose(&summary)) }
                @match finding { Some(finding) => (details(finding, Origin::Hub)), None => (next(&self.remedy)) }
                p.links {
                    @for name in self.clusters.iter().take(NAMED) { a href=(Route::Cluster(name.clone())) { (text(name)) } }
                    @if self.clusters.len() > NAMED {
                        a href=(Route::Fleet(Query::default().with("cause", &self.cause))) { "all with this cause" }
                    }
                    @if let (Some(route), []) = (page_of(&self.sample), &self.clusters[..]) { a href=(route) { (text(&self.what)) } }
                }
            }
        }
    }
}
