//! One cluster, as its hub knows it.

use jiff::Timestamp;
use maud::{Markup, html};
use muster_api::cluster::ManagedCluster;
use muster_api::names::label::REPLICA_SET;
use muster_api::{Key, Quantity};
use muster_diagnose::read_message;
use muster_fleet::rollout::set_of;
use muster_fleet::sets::contains;
use muster_runtime::Scope;
use serde_json::Value;

use super::findings::{Origin, report};
use super::{Page, fleet};
use crate::commands::addon::show::{Row, State as AddOn};
use crate::commands::operator;
use crate::commands::status::overview::{Observed, Overview};
use crate::commands::why::{Question, live};
use crate::console::html::{
    Tone, actions, badge, command, conditions, problem, prose, quoted, table, text, time,
};
use crate::console::hub::{Hub, Pair};
use crate::console::route::{Query, Route};
use crate::problem::Problem;
use crate::view::cluster::Cluster;
use crate::view::words::count;
use crate::view::work::{self, Detailed, State};

/// Of works, claims and resources.
const MOST_ROWS: usize = 500;

pub async fn page(hub: &Hub, name: &str) -> Result<Page, Problem> {
    let Some(both) = hub.clusters.get(&Key::global(name))? else {
        return Ok(Page::missing(&format!("cluster {name}"), Route::Fleet(Query::default())));
    };
    let (Pair(view, cluster), now) = (&*both, Timestamp::now());
    let (question, scope) =
        (Question { cluster: name, ..Question::default() }, Scope::all(work::RESOURCE).within(name));
    let (found, works) = tokio::join!(
        live::explain(&question, &hub.client, ""),
        hub.client.list::<Pair<Detailed, Value>>(&scope)
    );
    let addons: Vec<_> = hub.addons.within(name).iter().map(|it| Row::of(it)).collect();
    let own = hub.works.within(name).iter().map(|it| it.0.clone()).collect();
    let observed =
        Observed { server: String::new(), hub_running: None, clusters: vec![view.clone()], works: Some(own) };
    let overview = Overview::of(observed, now);
    let (tone, state) = fleet::state(
        &overview.clusters[0],
        !overview.problems.is_empty() || addons.iter().any(Row::is_failing),
    );
    let argument = quoted(name);
    let body = html! {
        h1 { (text(name)) (badge(tone, state)) }
        (facts(hub, view, cluster))
        @match &found {
            Ok(found) if found.findings.is_empty() && found.settling.is_empty() && view.trouble().is_none() => {},
            Ok(found) if !found.findings.is_empty() || view.trouble().is_none() => section { h2 { "Why" } (report(found, Origin::Hub, "Nothing is known to block it")) },
            _ => @if let Some(it) = view.trouble() { (problem(&Problem::failed(it.summary).next(it.remedy))) },
        }
        @match works {
            Ok(works) => { (works_section(&works, &argument, now)) (operators(&works)) },
            Err(error) => section { h2 { "Works" } (problem(&error.into())) },
        }
        @if !addons.is_empty() { (addons_section(&addons)) }
        @if let Some(release) = view.release() {
            section {
                h2 { "Release" }
                dl.facts {
                    div { dt { "Completed" } dd { (text(release.version.as_deref().unwrap_or("None"))) } }
                    @if let Some(target) = &release.target { div { dt { "Moving to" } dd { (badge(Tone::Busy, target)) } } }
                    div { dt { "Operators" } dd {
                        @if release.unhealthy_operators.is_empty() { (badge(Tone::Good, "Healthy")) }
                        @for operator in &release.unhealthy_operators { (badge(Tone::Bad, operator)) " " }
                    } }
                }
            }
        }
        section { h2 { "Conditions" } (conditions(&cluster.status.conditions)) }
        div.columns { (capacity(cluster)) (claims(cluster)) }
        (actions(&[
            if view.accepted() { ("Diagnose", format!("muster why --cluster {argument}")) } else { ("Accept", format!("muster accept {argument}")) },
            ("Deliver", format!("muster apply -f PATH --to {argument}")),
            ("Enable an add-on", format!("muster addon enable NAME --to {argument}")),
            ("Install an operator", format!("muster operator install PACKAGE -n NAMESPACE --to {argument}")),
            ("Remove from the fleet", format!("muster detach {argument}")),
        ]))
    };
    Ok(Page::live(name, body))
}

fn facts(hub: &Hub, view: &Cluster, cluster: &ManagedCluster) -> Markup {
    let (labels, sets) = (&cluster.metadata.labels, hub.sets.all());
    let filter = |name: &str, value: &str| html!(a.chip href=(Route::Fleet(Query::default().with(name, value))) { (text(value)) });
    html! {
        dl.facts {
            @if let Some(version) = view.version() { div { dt { "Kubernetes" } dd { (filter("version", version)) } } }
            div { dt { "Sets" } dd { @for set in sets.iter().filter(|set| contains(set, labels)) { (filter("set", &set.metadata.name)) } } }
            div { dt { "Known since" } dd { (time(cluster.metadata.creation_timestamp)) } }
            @if !cluster.spec.taints.is_empty() {
                div { dt { "Taints" } dd { @for it in &cluster.spec.taints { span.chip { (text(&format!("{}:{:?}", it.key, it.effect))) } } } }
            }
            div { dt { "Labels" } dd { @for (key, value) in labels.iter().take(MOST_ROWS) { (filter("label", &format!("{key}={value}"))) } } }
        }
    }
}

fn standing(work: &Detailed) -> (Tone, &'static str) {
    match work.state() {
        State::Failed(_) => (Tone::Bad, "Failed"),
        State::Unhealthy(_) => (Tone::Bad, "Unhealthy"),
        _ if work.drift().is_some() => (Tone::Bad, "Drifted"),
        State::Unseen | State::Unconfirmed => (Tone::Idle, "Pending"),
        State::Waiting(_) => (Tone::Idle, "Waiting"),
        State::Settling(_) => (Tone::Busy, "Settling"),
        State::Deleting(_) => (Tone::Busy, "Deleting"),
        State::Applied => (Tone::Good, "Applied"),
        State::Healthy => (Tone::Good, "Healthy"),
    }
}

/// A finding's chain and remedy are drawn above, so a table keeps to its summary.
pub fn gist(message: &str) -> Markup {
    prose(read_message(message).map_or(message, |(summary, ..)| summary))
}

/// Objects are shown by name. No manifest reaches a page, so no Secret's value does.
fn works_section(works: &[Pair<Detailed, Value>], cluster: &str, now: Timestamp) -> Markup {
    let mut works: Vec<_> = works.iter().collect();
    works.sort_by_key(|work| standing(&work.0).0);
    let rows = html! {
        @for Pair(work, whole) in works.iter().take(MOST_ROWS) {
            @let ((tone, state), objects) = (standing(work), work.objects().unwrap_or_default());
            tr {
                th scope="row" {
                    @match whole["metadata"]["labels"][REPLICA_SET].as_str().and_then(set_of) {
                        Some(set) => a href=(Route::Rollout(set.clone())) { (text(&set.to_string())) },
                        None => (text(&work.metadata.name)),
                    }
                }
                td { (badge(tone, state)) }
                td { details id={ "work-" (work.metadata.uid) } {
                    summary { (count(objects.len(), "object")) }
                    ul.plain { @for it in objects.iter().take(MOST_ROWS) { li { (text(&it.object.to_string())) " " span.quiet { (it.outcome.to_string()) } } } }
                } }
                td.wide { (gist(&work.note(now))) }
            }
        }
    };
    html! {
        section {
            h2 { "Works" span.quiet { (works.len()) } }
            @if works.is_empty() { p { "Nothing is delivered here yet. " (command(&format!("muster apply -f PATH --to {cluster}"))) } }
            @else { (table(&["Work or rollout", "State", "Objects", "Note"], rows)) }
            @if works.len() > MOST_ROWS { p { "The first " (MOST_ROWS) " are shown. " (command(&format!("muster get works --cluster {cluster}"))) } }
        }
    }
}

fn operators(works: &[Pair<Detailed, Value>]) -> Markup {
    let operators: Vec<_> = works.iter().flat_map(|work| operator::rows(&work.1)).collect();
    let tone = |state: &str| match state {
        "Ready" => Tone::Good,
        "Settling" => Tone::Busy,
        _ => Tone::Bad,
    };
    let rows = html! {
        @for it in &operators {
            tr {
                th scope="row" { (text(&it.package)) }
                td { (badge(tone(&it.state), &it.state)) }
                td { (text(it.version.as_deref().unwrap_or_default())) }
                td { (text(&it.namespace)) }
                td.wide { (gist(&it.message)) }
            }
        }
    };
    html!(@if !operators.is_empty() { section { h2 { "Operators" } (table(&["Package", "State", "Version", "Namespace", "Note"], rows)) } })
}

fn addons_section(addons: &[Row]) -> Markup {
    let tone = |state| match state {
        AddOn::Healthy => Tone::Good,
        AddOn::Waiting => Tone::Idle,
        AddOn::Settling | AddOn::Removing => Tone::Busy,
        AddOn::Failing => Tone::Bad,
        AddOn::Unknown => Tone::Unknown,
    };
    let rows = html! {
        @for it in addons {
            tr { th scope="row" { (text(&it.addon)) } td { (badge(tone(it.state), &format!("{:?}", it.state))) } td.wide { (gist(&it.message)) } }
        }
    };
    html!(section { h2 { "Add-ons" } (table(&["Add-on", "State", "Note"], rows)) })
}

fn capacity(cluster: &ManagedCluster) -> Markup {
    let (status, amount) = (&cluster.status, |it: &Quantity| text(&it.0));
    let rows = html! {
        @for (resource, total) in status.capacity.iter().take(MOST_ROWS) {
            tr { th scope="row" { (text(resource)) } td { (amount(total)) } td { (status.allocatable.get(resource).map(amount).unwrap_or_default()) } }
        }
    };
    html! {
        section {
            h2 { "Capacity" }
            @if status.capacity.is_empty() { p.quiet { "It reports no nodes." } } @else { (table(&["Resource", "Capacity", "For pods"], rows)) }
        }
    }
}

fn claims(cluster: &ManagedCluster) -> Markup {
    let claims = &cluster.status.cluster_claims;
    let rows = html!(@for it in claims.iter().take(MOST_ROWS) { tr { th scope="row" { (text(&it.name)) } td.wide { (text(&it.value)) } } });
    html! {
        section {
            h2 { "Claims" }
            @if claims.is_empty() { p.quiet { "It reports none." } } @else { (table(&["Claim", "Value"], rows)) }
        }
    }
}
