//! The diagnoser's findings, each drawn as its chain.

use maud::{Markup, html};
use muster_api::Key;
use muster_diagnose::{Finding, Report, Subject};

use crate::console::html::{Tone, badge, command, prose, remedy, text};
use crate::console::route::{Query, Route};
use crate::view::findings::{affected, confidence};

const MOST_FINDINGS: usize = 50;

/// Whether the objects are on the console's hub, and so have pages.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Hub,
    Elsewhere,
}

/// `fine` is said if there is no finding.
pub fn report(report: &Report, origin: Origin, fine: &str) -> Markup {
    html! {
        @if report.findings.is_empty() { p.verdict { (badge(if report.settling.is_empty() { Tone::Good } else { Tone::Busy }, fine)) } }
        @for it in report.findings.iter().take(MOST_FINDINGS) {
            article.finding {
                header { (badge(Tone::Bad, it.cause.code())) span.quiet { (confidence(it.confidence)) } }
                p.lead { (prose(&it.summary)) }
                @if let Some(affected) = affected(it) { p.quiet { "Affected: " (text(&affected)) } }
                (details(it, origin))
            }
        }
        @if let more @ 1.. = report.findings.len().saturating_sub(MOST_FINDINGS) {
            p { (more) " more are not shown. " code { "muster why" } " lists all." }
        }
        @if !report.settling.is_empty() {
            h3 { "Still settling" }
            ul { @for line in report.settling.iter().take(MOST_FINDINGS) { li { (prose(line)) } } }
        }
        @if !report.noise.is_empty() {
            h3 { "Harmless" }
            @for noise in &report.noise { figure.evidence { pre { (text(&noise.text)) } figcaption { (prose(&noise.why)) } } }
        }
        @if !report.not_seen.is_empty() {
            h3 { "Not seen" }
            ul { @for gap in &report.not_seen {
                li { (text(&gap.what)) ": " (text(&gap.why)) @if !gap.command.is_empty() { " " (command(&gap.command)) } }
            } }
        }
    }
}

/// The chain, the evidence and the remedy.
pub fn details(finding: &Finding, origin: Origin) -> Markup {
    html! {
        @if finding.chain.iter().any(|step| !step.name.is_empty()) {
            ol.chain aria-label="From what was asked about to what is at fault" {
                @for step in &finding.chain {
                    li.fault[*step == finding.subject] {
                        span.kind { (text(&step.kind)) @if is_on_cluster(step) { " on " (text(&step.cluster)) } }
                        @let name = text(&Key::new(&step.namespace, &step.name).to_string());
                        @match page_of(step).filter(|_| origin == Origin::Hub) {
                            Some(route) => a href=(route) { (name) },
                            None => span { (name) },
                        }
                    }
                }
            }
        }
        @for evidence in &finding.evidence {
            // An agent's verdict is its own evidence, and has just been said.
            @let is_repeat = finding.summary.split(". ").next().is_some_and(|start| evidence.text.starts_with(start));
            details.evidence open[!is_repeat] {
                summary { "Evidence: " (text(&evidence.source.replace("<stdin>:", "line ").replace("<stdin>", "the input"))) }
                pre { (text(&evidence.text)) }
            }
        }
        (next(&finding.remedy))
    }
}

pub fn next(step: &str) -> Markup {
    html!(p.next { strong { "Next" } span { (remedy(step)) } })
}

fn is_on_cluster(step: &Subject) -> bool {
    !step.cluster.is_empty() && page_of(step).is_none()
}

pub fn page_of(step: &Subject) -> Option<Route> {
    let key = Key::new(&step.namespace, &step.name);
    match step.kind.as_str() {
        "ManagedCluster" => Some(Route::Cluster(key.name)),
        "ManifestWork" | "ManagedClusterAddOn" => Some(Route::Cluster(key.namespace)),
        "ManifestWorkReplicaSet" => Some(Route::Rollout(key)),
        "Placement" => Some(Route::Placement(key, Query::default())),
        _ => None,
    }
}
