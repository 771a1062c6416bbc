//! Operator catalogs: those named on the command line, and the ClusterCatalogs of the kubeconfig's cluster.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use maud::{Markup, html};
use muster_api::Kind;
use muster_api::operator::catalog::ClusterCatalog;
use muster_catalog::{Catalog, Package, Subject};
use muster_runtime::Scope;

use super::{Page, graph};
use crate::commands::catalog::browse::{needs, newest};
use crate::console::html::{Tone, actions, badge, command, empty, problem, prose, quoted, table, text};
use crate::console::hub::Hub;
use crate::console::route::Route;
use crate::problem::Problem;
use crate::source::Source;
use crate::view::words::count;

pub struct Shelf {
    /// The name and the source of each that was given.
    given: Vec<(String, String)>,
    /// By source. A ClusterCatalog's image is pulled when it is first opened.
    loaded: RefCell<HashMap<String, Rc<Catalog>>>,
}

impl Shelf {
    pub fn new(catalogs: Vec<(String, Catalog)>) -> Self {
        let mut given = Vec::<(String, String)>::new();
        for (number, (source, _)) in catalogs.iter().enumerate() {
            let last = source.rsplit('/').find(|part| !["", ".", ".."].contains(part)).unwrap_or("catalog");
            let taken = given.iter().any(|(name, _)| name == last);
            given.push((if taken { format!("{last}-{number}") } else { last.into() }, source.clone()));
        }
        Self {
            given,
            loaded: RefCell::new(catalogs.into_iter().map(|(source, it)| (source, it.into())).collect()),
        }
    }

    pub async fn list(&self, hub: Option<&Hub>) -> Page {
        let served = served(hub).await;
        let sources: Vec<_> = self.given.iter().chain(served.iter().flatten()).collect();
        let rows = html! {
            @for (name, source) in &sources {
                tr { th scope="row" { a href=(Route::Catalog(name.clone())) { (text(name)) } } td.wide { (text(source)) } }
            }
        };
        let advice = html!(p { "Start the console with a folder or an image: " (command("muster console --catalog SOURCE")) });
        let body = html! {
            h1 { "Catalogs" }
            @if let Err(why) = &served { (problem(why)) }
            @if sources.is_empty() { (empty("There is no catalog to show.", advice)) }
            @else { (table(&["Catalog", "Source"], rows)) }
        };
        Page::still("Catalogs", body)
    }

    pub async fn page(&self, hub: Option<&Hub>, name: &str, package: Option<&str>) -> Result<Page, Problem> {
        let mut sources = if self.given.iter().any(|(it, _)| it == name) {
            self.given.clone()
        } else {
            served(hub).await?
        };
        sources.retain(|(it, _)| it == name);
        let Some((_, source)) = sources.first() else {
            return Ok(Page::missing(&format!("catalog {name}"), Route::Catalogs));
        };
        if !self.loaded.borrow().contains_key(source) {
            let catalog = Source::pull(source).await.map_err(Problem::failed)?.catalog()?;
            self.loaded.borrow_mut().insert(source.clone(), catalog.into());
        }
        let catalog = self.loaded.borrow()[source].clone();
        Ok(match package.map(|package| (package, catalog.packages.get(package))) {
            None => Page::still(name, packages(name, source, &catalog)),
            Some((title, Some(package))) => Page::still(title, channels(name, source, package)),
            Some((title, None)) => Page::missing(&format!("package {title}"), Route::Catalog(name.into())),
        })
    }
}

/// The name and the image of each ClusterCatalog.
async fn served(hub: Option<&Hub>) -> Result<Vec<(String, String)>, Problem> {
    let Some(hub) = hub else { return Ok(Vec::new()) };
    match hub.client.list::<ClusterCatalog>(&Scope::all(ClusterCatalog::RESOURCE)).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        all => Ok(all?.into_iter().map(|it| (it.metadata.name, it.spec.source.image.r#ref)).collect()),
    }
}

fn packages(name: &str, source: &str, catalog: &Catalog) -> Markup {
    let rows = html! {
        @for package in catalog.packages.values() {
            tr {
                th scope="row" { a href=(Route::Package(name.into(), package.name.clone())) { (text(&package.name)) } }
                td { @if let Some(it) = newest(package) { (text(&it.shown_version())) } }
                td { (text(&package.default_channel)) }
                td { (package.bundles.len()) }
                td.wide {
                    @if let Some(it) = newest(package) { (text(&it.display_name)) " " }
                    @if package.deprecation(Subject::Package, "").is_some() { (badge(Tone::Unknown, "Deprecated")) }
                }
            }
        }
    };
    html! {
        h1 { (text(name)) span.quiet { (count(catalog.packages.len(), "package")) } }
        (table(&["Package", "Latest", "Default channel", "Bundles", "Title"], rows))
        (actions(&[("Check it", format!("muster catalog validate {}", quoted(source)))]))
    }
}

fn channels(name: &str, source: &str, package: &Package) -> Markup {
    let notice = |subject, name| html!(@if let Some(why) = package.deprecation(subject, name) { div.notice.unknown { p { "Deprecated: " (prose(why)) } } });
    let mut channels: Vec<_> = package.channels.iter().collect();
    channels.sort_by_key(|channel| channel.name != package.default_channel);
    let arguments = format!("{} --catalog {}", quoted(&package.name), quoted(source));
    html! {
        h1 { (text(&package.name)) span.quiet { "in " a href=(Route::Catalog(name.into())) { (text(name)) } } }
        @if let Some(bundle) = newest(package) {
            dl.facts {
                div { dt { "Latest" } dd { (text(&bundle.shown_version())) } }
                @for (title, all) in [("Install modes", bundle.install_modes.clone()), ("Needs", needs(bundle))] {
                    @if !all.is_empty() { div { dt { (title) } dd { @for it in all { span.chip { (text(&it)) } } } } }
                }
            }
        }
        (notice(Subject::Package, ""))
        (graph::legend())
        div.columns {
            @for channel in channels {
                section.channel {
                    h2 { (text(&channel.name)) @if channel.name == package.default_channel { span.quiet { "default channel" } } }
                    (notice(Subject::Channel, &channel.name))
                    (graph::picture(package, channel))
                }
            }
        }
        (actions(&[
            ("What would be installed", format!("muster catalog resolve {arguments}")),
            ("Try it, and leave nothing", format!("muster audit {arguments}")),
        ]))
    }
}
