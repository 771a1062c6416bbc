//! `muster catalog resolve`: the bundle that a ClusterExtension would get next, and what must come with it.

use std::path::Path;

use muster_catalog::graph::Installed;
use muster_catalog::requirement::{Provider, Requirement};
use muster_catalog::resolve::{self, Choice, Query};
use muster_catalog::solve::{Cluster, solve};
use muster_catalog::{Subject, Version, listed, text};
use serde_json::{Value, json};

use crate::global::Global;
use crate::output::{one_line, progress};
use crate::problem::Problem;
use crate::source::Source;

/// Say which bundle would be installed next, and what it needs
#[derive(clap::Args)]
pub struct Args {
    /// The package, as its catalog names it
    package: String,
    /// A catalog to choose from; repeats. The higher priority wins [default priority: 0]
    #[arg(long, value_name = "SOURCE[=PRIORITY]", required = true)]
    catalog: Vec<String>,
    /// Only from this channel; repeats
    #[arg(long, value_name = "NAME")]
    channel: Vec<String>,
    /// Only these versions, as in 1.2.x or ">=1.2, <2"
    #[arg(long, value_name = "RANGE")]
    version: Option<String>,
    /// The bundle that is installed now
    #[arg(long, value_name = "BUNDLE", requires = "installed_version")]
    installed: Option<String>,
    /// Its version
    #[arg(long, value_name = "VERSION", requires = "installed")]
    installed_version: Option<Version>,
    /// Ignore the catalog's upgrade edges, so that any jump or downgrade is allowed
    #[arg(long)]
    self_certified: bool,
    /// Refuse a bundle that has dependencies
    #[arg(long)]
    no_dependencies: bool,
}

fn with_priority(given: &str) -> Result<(&str, i32), Problem> {
    let Some((source, priority)) = given.rsplit_once('=').filter(|_| !Path::new(given).exists()) else {
        return Ok((given, 0));
    };
    let unusable = || {
        Problem::usage(format!("{priority:?} is not a priority"))
            .next("Give a whole number, as in ./configs=10.")
    };
    Ok((source, priority.parse().map_err(|_| unusable())?))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let range = args.version.as_deref().filter(|range| !range.is_empty()).map(str::parse).transpose();
    let installed = args.installed.zip(args.installed_version).filter(|_| !args.self_certified);
    let query = Query {
        package: args.package,
        channels: args.channel,
        range: range.map_err(|error| global.refuse(format!("invalid version range: {error}")))?,
        from: installed.map(|(name, version)| Installed { name, version }),
    };
    let mut catalogs = Vec::new();
    for given in &args.catalog {
        let (name, priority) = with_priority(given)?;
        catalogs.push((name, priority, Source::open(name).await?.catalog()?));
    }
    let sources: Vec<_> = catalogs
        .iter()
        .map(|(name, priority, catalog)| resolve::Source { name, priority: *priority, catalog })
        .collect();
    let choice = resolve::resolve(&sources, &query).map_err(|refusal| global.refuse(refusal))?;
    let requires = requires(&choice, &sources, args.no_dependencies).map_err(|cause| global.refuse(cause))?;

    let Choice { package, bundle, source, .. } = choice;
    let channels = package.channels_among(&query.channels);
    let applies = |entry: &&muster_catalog::Deprecation| match entry.subject {
        Subject::Channel => {
            channels.iter().any(|channel| channel.name == entry.name && !query.channels.is_empty())
        }
        subject => subject == Subject::Package || entry.name == bundle.name,
    };
    let deprecations: Vec<_> = package.deprecations().iter().filter(applies).collect();
    deprecations.iter().for_each(|entry| progress(format!("deprecated: {}", one_line(&entry.message))));
    let answer = json!({"bundle": bundle.name, "version": bundle.shown_version(), "image": bundle.image,
                        "catalog": source.name, "requires": requires, "deprecations": deprecations});
    global.print(&answer, || {
        let line = |need: &Value| match need["bundle"].as_str() {
            Some(bundle) => format!("Needs:    {bundle}, because {}\n", text(&need["reason"])),
            None => format!("Needs:    the API {}: {}\n", text(&need["api"]), text(&need["reason"])),
        };
        let needs: String = requires.iter().map(line).collect();
        format!(
            "Bundle:   {}\nVersion:  {}\nImage:    {}\n{needs}",
            bundle.name,
            bundle.shown_version(),
            bundle.image
        )
    })
}

fn requires(choice: &Choice, sources: &[resolve::Source], forbidden: bool) -> Result<Vec<Value>, String> {
    let name = &choice.bundle.name;
    let root = Provider::of(choice.bundle).ok_or_else(|| format!("bundle {name:?} has no version"))?;
    let needs = Requirement::among(&root.properties)
        .map_err(|cause| format!("{}: {name}: {cause}", choice.bundle.origin))?;
    if forbidden && !needs.is_empty() {
        return Err(format!(
            "bundle {name:?} has a dependency, which --no-dependencies forbids: {}",
            listed(needs)
        ));
    }
    let solution = solve(&root, sources, &Cluster { unseen: true, ..Cluster::default() })?;
    let bundles = solution.additions.iter().map(|added| {
        json!({"package": added.bundle.package, "bundle": added.bundle.name, "version": added.bundle.shown_version(),
               "image": added.bundle.image, "catalog": added.catalog, "reason": added.reason})
    });
    let reason = "no catalog here provides it, so the cluster must";
    Ok(bundles
        .chain(solution.assumed.iter().map(|api| json!({"api": api.to_string(), "reason": reason})))
        .collect())
}
