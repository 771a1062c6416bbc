//! Which page an address shows, and the frame around all of them.

pub mod catalog;
mod cluster;
pub mod explain;
mod findings;
mod fleet;
mod graph;
mod grid;
mod placement;
mod rollout;
mod troubles;

use axum::http::StatusCode;
use maud::{DOCTYPE, Markup, html};
use muster_runtime::Error;

use super::Console;
use super::html::{command, empty, problem, sentence, text};
use super::hub::Hub;
use super::route::{Query, Route};
use crate::problem::Problem;

pub struct Page {
    pub status: StatusCode,
    title: String,
    body: Markup,
    /// Whether an open copy of it follows the hub.
    live: bool,
}

impl Page {
    fn live(title: &str, body: Markup) -> Self {
        Self { status: StatusCode::OK, title: text(title), body, live: true }
    }

    fn still(title: &str, body: Markup) -> Self {
        Self { live: false, ..Self::live(title, body) }
    }

    /// It stays live, and so shows the thing once that exists.
    fn missing(what: &str, back: Route) -> Self {
        let advice = html!(p { "It may have been removed. " a href=(back) { "See what there is" } "." });
        let body = html!(h1 { "Not found" } (empty(&format!("There is no {what}."), advice)));
        Self { status: StatusCode::NOT_FOUND, ..Self::live("Not found", body) }
    }

    pub fn digest(&self) -> String {
        format!("{:x}", muster_fleet::digest(&self.body.0))
    }

    pub fn whole(&self, route: &Route, hub: Option<&str>) -> Markup {
        let menu = [
            ("Fleet", Route::Fleet(Query::default())),
            ("Rollouts", Route::Rollouts),
            ("Placements", Route::Placements),
            ("Catalogs", Route::Catalogs),
            ("Explain", Route::Explain),
        ];
        let body = html! {
            a.skip href="#page" { "Skip to the page" }
            header.top {
                a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "muster" }
                nav aria-label="Main" {
                    @for (name, entry) in menu {
                        a href=(entry) aria-current=[(entry == route.section()).then_some("page")] { (name) }
                    }
                }
                @if let Some(hub) = hub { span.context title="The kubeconfig's cluster" { (text(hub)) } }
                button #theme type="button" { "Theme" }
            }
            div #offline .notice.bad role="alert" hidden {
                p { "The console does not answer, so this page is no longer current." }
                p { "Start " code { "muster console" } " again, and open the address that it prints." }
            }
            main #page tabindex="-1" data-shown=[self.live.then(|| self.digest())] { (self.body) }
        };
        document(&self.title, body)
    }
}

fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · muster" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" {}
            }
            body { (body) }
        }
    }
}

pub fn locked() -> Markup {
    let advice = html! {
        p { "Open the address that " code { "muster console" } " printed, with its token. For a local fleet, this shows it:" }
        p { (command("muster dev status")) }
    };
    document("Locked", html!(main #page { (empty("This browser has not been let in.", advice)) }))
}

impl Console {
    pub(super) async fn render(&self, route: &Route) -> Page {
        let hub = self.hub.as_ref();
        let page = match (route, hub) {
            (Route::Unknown, _) => Ok(Page::missing("page at this address", Route::Fleet(Query::default()))),
            (Route::Explain, _) => Ok(explain::form()),
            (Route::Catalogs, _) => Ok(self.shelf.list(hub.ok()).await),
            (Route::Catalog(name), _) => self.shelf.page(hub.ok(), name, None).await,
            (Route::Package(name, package), _) => self.shelf.page(hub.ok(), name, Some(package)).await,
            (_, Err(why)) => Ok(without_hub(why, false)),
            (Route::Why, Ok(hub)) => explain::cluster(hub).await,
            (_, Ok(hub)) => return Box::pin(of_hub(hub, route)).await,
        };
        page.unwrap_or_else(|why| Page { live: false, ..failed(&why) })
    }
}

async fn of_hub(hub: &Hub, route: &Route) -> Page {
    if !hub.is_loaded().await {
        let advice = html!(p { "A large fleet takes some seconds. If this stays, check that " (text(&hub.client.server())) " can be reached." });
        return Page::live("Loading", html!(div role="status" { (empty("Reading the fleet…", advice)) }));
    }
    match hub.clusters.failure() {
        Some(error) if error.is_not_found() => {
            let why = Problem::failed(format!("{} is not a hub", hub.name)).next(
                "Start the console with the hub's `--context`, or make this cluster one with `muster init`.",
            );
            return without_hub(&why, true);
        }
        Some(error) if hub.clusters.is_empty() => {
            return without_hub(&error.clone().into(), error.code() == Some(403));
        }
        // These ask the server for more than is kept, and would only wait for it in vain.
        Some(_) if matches!(route, Route::Cluster(_) | Route::Rollout(_) | Route::Placement(..)) => {
            return Page {
                status: StatusCode::BAD_GATEWAY,
                ..Page::live("No hub", staleness(hub.failures()))
            };
        }
        _ => {}
    }
    let page = match route {
        Route::Cluster(name) => cluster::page(hub, name).await,
        Route::Rollouts => Ok(rollout::list(hub)),
        Route::Rollout(key) => rollout::page(hub, key).await,
        Route::Placements => Ok(placement::list(hub)),
        Route::Placement(key, query) => placement::page(hub, key, query).await,
        Route::Fleet(query) => Ok(fleet::page(hub, query).await),
        _ => Ok(fleet::page(hub, &Query::default()).await),
    };
    match page {
        Ok(page) => Page { body: html!((staleness(hub.failures()))(page.body)), ..page },
        Err(why) => failed(&why),
    }
}

/// A page says so when it shows less than there is, or what once was.
fn staleness(failures: Vec<(&str, Error)>) -> Markup {
    let (refused, lost): (Vec<_>, Vec<_>) =
        failures.into_iter().partition(|(_, error)| matches!(error.code(), Some(403 | 404)));
    let refused: Vec<_> = refused.iter().map(|(kind, _)| *kind).collect();
    html! {
        @if let Some((_, error)) = lost.first() {
            div.notice.bad role="alert" {
                p { "The hub cannot be read, so nothing here is current. " (text(&sentence(&error.to_string()))) }
                p { (error.next_step().unwrap_or_default()) " The console keeps trying." }
            }
        }
        @if !refused.is_empty() {
            div.notice.unknown {
                p { "Not shown: " (refused.join(", ")) ". The hub lacks them, or these credentials may not list them everywhere." }
            }
        }
    }
}

fn failed(why: &Problem) -> Page {
    Page {
        status: StatusCode::BAD_GATEWAY,
        ..Page::live("Cannot be shown", html!(h1 { "This cannot be shown" } (problem(why))))
    }
}

fn without_hub(why: &Problem, has_cluster: bool) -> Page {
    let body = html! {
        h1 { "No fleet to show" }
        (problem(why))
        section {
            h2 { "Without a hub" }
            ul {
                @if has_cluster { li { a href=(Route::Why) { "See what is wrong on this cluster" } } }
                li { a href=(Route::Explain) { "Explain pasted text or a dump" } }
                li { "Start a local fleet, which has a console of its own: " (command("muster dev up --demo")) }
            }
        }
    };
    Page::live("No fleet", body)
}
