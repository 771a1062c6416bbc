//! `muster catalog list` and `show`.

use muster_catalog::requirement::Requirement;
use muster_catalog::{Bundle, Catalog, Channel, Package, Subject, graph, listed, text};
use serde_json::{Value, json};

use crate::global::Global;
use crate::output::{one_line, table};
use crate::problem::Problem;
use crate::view::words::near;

pub fn newest(package: &Package) -> Option<&Bundle> {
    package.ranked(&package.bundles).first().copied()
}

pub fn needs(bundle: &Bundle) -> Vec<String> {
    Requirement::among(&bundle.properties())
        .map_or_else(|cause| vec![cause], |all| all.iter().map(ToString::to_string).collect())
}

pub fn list(catalog: &Catalog, global: &Global) -> Result<(), Problem> {
    let summary = |package: &Package| {
        json!({
            "name": package.name,
            "displayName": newest(package).map(|bundle| &bundle.display_name),
            "latest": newest(package).map(Bundle::shown_version),
            "defaultChannel": package.default_channel,
            "channels": package.channels.iter().map(|channel| &channel.name).collect::<Vec<_>>(),
            "bundles": package.bundles.len(),
            "deprecated": package.deprecation(Subject::Package, ""),
        })
    };
    let packages: Vec<_> = catalog.packages.values().map(summary).collect();
    let row = |package: &Value| {
        let [name, latest, channel, title] =
            ["name", "latest", "defaultChannel", "displayName"].map(|key| text(&package[key]).to_owned());
        let title = if package["deprecated"].is_null() { title } else { format!("{title} (deprecated)") };
        [name, latest, channel, package["bundles"].to_string(), title]
    };
    global.print(&json!({"packages": packages}), || {
        table(&["PACKAGE", "LATEST", "DEFAULT CHANNEL", "BUNDLES", "TITLE"], packages.iter().map(row))
    })
}

pub fn show(
    catalog: &Catalog,
    name: Option<&str>,
    channels: &[String],
    global: &Global,
) -> Result<(), Problem> {
    let packages: Vec<_> =
        catalog.packages.values().filter(|package| name.is_none_or(|name| package.name == name)).collect();
    if let (Some(name), []) = (name, packages.as_slice()) {
        let known: Vec<_> = catalog.packages.keys().cloned().collect();
        return Err(Problem::failed(format!("the catalog has no package {name:?}")).next(
            match listed(near(name, &known)) {
                none if none.is_empty() => "See its packages with `muster catalog list`.".into(),
                alike => format!("Did you mean {alike}?"),
            },
        ));
    }
    let known = || packages.iter().flat_map(|package| &package.channels).map(|channel| &channel.name);
    if let Some(unknown) = channels.iter().find(|wanted| !known().any(|name| name == *wanted)) {
        return Err(Problem::failed(format!("there is no channel {unknown:?}"))
            .next(format!("Choose from {}.", listed(known()))));
    }
    let details: Vec<_> = packages.iter().map(|package| details(package, channels)).collect();
    global.print(&json!({"packages": details}), || {
        packages.iter().map(|package| drawing(package, channels)).collect::<Vec<_>>().join("\n")
    })
}

fn details(package: &Package, channels: &[String]) -> Value {
    let channel = |channel: &Channel| {
        let entries = channel.entries.iter().map(|entry| {
            let range =
                entry.skip_range.as_ref().and_then(|range| range.as_ref().ok()).map(ToString::to_string);
            let replaces = Some(&entry.replaces).filter(|name| !name.is_empty());
            json!({"name": entry.name, "replaces": replaces, "skips": entry.skips, "skipRange": range})
        });
        let head = graph::heads(channel).first().map(|head| &head.name);
        json!({"name": channel.name, "head": head, "entries": entries.collect::<Vec<_>>()})
    };
    let bundle = |bundle: &Bundle| {
        json!({"name": bundle.name, "version": bundle.shown_version(), "image": bundle.image,
               "installModes": bundle.install_modes, "requires": needs(bundle)})
    };
    json!({
        "name": package.name,
        "defaultChannel": package.default_channel,
        "channels": package.channels_among(channels).into_iter().map(channel).collect::<Vec<_>>(),
        "bundles": package.ranked(&package.bundles).into_iter().map(bundle).collect::<Vec<_>>(),
        "deprecations": package.deprecations(),
    })
}

fn drawing(package: &Package, channels: &[String]) -> String {
    let mut lines = vec![format!("Package {}", package.name)];
    let fact =
        |label: &str, value: &str| (!value.is_empty()).then(|| format!("  {label}: {}", one_line(value)));
    lines.extend(fact("Deprecated", package.deprecation(Subject::Package, "").unwrap_or_default()));
    if let Some(bundle) = newest(package) {
        lines.extend(fact("Latest", &bundle.shown_version()));
        lines.extend(fact("Install modes", &bundle.install_modes.join(", ")));
        lines.extend(fact("Needs", &needs(bundle).join(", ")));
    }
    for channel in package.channels_among(channels) {
        let default = if channel.name == package.default_channel { " (default)" } else { "" };
        lines.push(format!("\nChannel {}{default}", channel.name));
        lines.extend(fact(
            "Deprecated",
            package.deprecation(Subject::Channel, &channel.name).unwrap_or_default(),
        ));
        lines.extend(graph::draw(package, channel).lines().map(|line| format!("  {line}")));
    }
    lines.join("\n") + "\n"
}
