//! Bundles in the registry+v1 format, and the objects that install one.
//!
//! Generated names and hashes are upstream's to the letter, so that an operator which it installed is
//! taken over in place.

mod check;
mod config;
mod contents;
mod csv;
mod deployment;
mod kinds;
mod names;
mod rbac;
mod webhooks;

#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use self::config::Config;
pub use self::contents::Contents;
pub use self::kinds::{KINDS, applicable};
pub use self::names::is_dns_name;
pub use self::webhooks::{Certificates, Endpoint};
use crate::{items, text};

#[derive(Clone, Debug)]
pub struct Options {
    pub namespace: String,
    pub config: Config,
    pub certificates: Certificates,
}

#[derive(Clone, Debug)]
pub struct Rendered {
    /// As upstream, a shipped object and a generated one may share a name; see [`applicable`].
    pub objects: Vec<Value>,
    /// The Services that need a certificate.
    pub endpoints: Vec<Endpoint>,
}

/// Why a bundle cannot be installed as asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{}", .0.join("; "))]
    Unsupported(Vec<String>),
    /// Other options would work.
    #[error("{0}")]
    Misconfigured(String),
}

/// What the generators share.
struct Setting<'a> {
    csv: &'a csv::Csv,
    namespace: &'a str,
    /// None stands for every namespace.
    watched: &'a [String],
    certificates: Certificates,
}

pub fn render(contents: &Contents, options: &Options) -> Result<Rendered, Refusal> {
    let watched = watched(&contents.csv, &options.namespace, options.config.watch_namespace.as_deref());
    // The bundle's own faults come before those of the options.
    let names = Vec::from_iter(watched.clone().ok().flatten().map(String::from));
    render_watching(contents, options, &names)
        .and_then(|rendered| watched.map(|_| rendered).map_err(Refusal::Misconfigured))
}

/// For any number of namespaces, of which none means all. Whether the bundle supports that is not asked.
pub fn render_watching(
    contents: &Contents,
    options: &Options,
    watched: &[String],
) -> Result<Rendered, Refusal> {
    let faults = check::faults(contents);
    if !faults.is_empty() {
        return Err(Refusal::Unsupported(faults));
    }
    let Options { namespace, config, certificates } = options;
    let setting = Setting { csv: &contents.csv, namespace, watched, certificates: *certificates };

    let mut objects: Vec<_> =
        contents.crds.iter().map(|crd| webhooks::with_conversion(crd, &setting)).collect();
    objects.extend(contents.others.iter().map(|object| kinds::placed(object, namespace)));
    objects.extend(rbac::objects(&setting));
    for spec in setting.csv.deployments() {
        let mut object =
            deployment::object(spec, &setting).map_err(|cause| Refusal::Unsupported(vec![cause]))?;
        config.apply(&mut object);
        objects.push(object);
    }
    objects.extend(webhooks::objects(&setting));
    Ok(Rendered { objects, endpoints: webhooks::endpoints(&setting) })
}

/// Unless told, every namespace if the operator can, and otherwise its own.
fn watched<'a>(csv: &csv::Csv, own: &'a str, asked: Option<&'a str>) -> Result<Option<&'a str>, String> {
    let (watched, mode) = match asked {
        None if csv.supports(csv::ALL) => (None, csv::ALL),
        Some("") => (None, csv::ALL),
        None => (Some(own), csv::OWN),
        Some(name) => (Some(name), if name == own { csv::OWN } else { csv::SINGLE }),
    };
    if csv.supports(mode) {
        return Ok(watched);
    }
    let ways = [
        (csv::ALL, "give no watch namespace".to_owned()),
        (csv::OWN, format!("watch {own}")),
        (csv::SINGLE, format!("give a watch namespace other than {own}")),
    ];
    let ways: Vec<_> = ways.into_iter().filter(|(mode, _)| csv.supports(mode)).map(|(_, way)| way).collect();
    Err(format!(
        "the bundle does not support the install mode {mode}, only {}; {}",
        csv.modes().join(", "),
        ways.join(", or ")
    ))
}

fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, body: Value) -> Value {
    let mut object = body;
    (object["apiVersion"], object["kind"], object["metadata"]) =
        (api_version.into(), kind.into(), json!({"name": name}));
    if let Some(namespace) = namespace {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The images that these objects run, in order and without repeats.
pub fn images(objects: &[Value]) -> Vec<&str> {
    let pods = objects
        .iter()
        .filter(|object| object["kind"] == "Deployment")
        .map(|object| &object["spec"]["template"]["spec"]);
    let containers =
        pods.flat_map(|pod| items(&pod["initContainers"]).iter().chain(items(&pod["containers"])));
    let images: std::collections::BTreeSet<_> =
        containers.map(|container| text(&container["image"])).collect();
    images.into_iter().collect()
}
