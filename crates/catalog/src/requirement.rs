//! What a bundle needs beside it, and whether another bundle is that.

use std::fmt;
use std::sync::Arc;

use muster_expr::{Bindings, Cel};
use regex::Regex;
use serde_json::{Value, json};

use crate::index::{list, word};
use crate::range::Published;
use crate::read::field;
use crate::{Bundle, Version, text};

pub const PACKAGE: &str = "olm.package.required";
pub const API: &str = "olm.gvk.required";
pub const CONSTRAINT: &str = "olm.constraint";
pub const PROVIDED_API: &str = "olm.gvk";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Api {
    pub group: String,
    pub version: String,
    pub kind: String,
}

#[derive(Clone, Debug)]
pub struct Requirement {
    pub need: Need,
    /// The author's own words for when it is not met.
    pub message: String,
}

#[derive(Clone, Debug)]
pub enum Need {
    Package(String, Published),
    Api(Api),
    /// A bundle for whose `properties` this holds.
    Rule(String, Arc<Cel>),
    All(Vec<Requirement>),
    Any(Vec<Requirement>),
    None(Vec<Requirement>),
}

/// A bundle as others see it, whether it is installed or in a catalog.
#[derive(Clone, Debug)]
pub struct Provider {
    pub package: String,
    pub version: Version,
    /// Each as `{type, value}`.
    pub properties: Vec<Value>,
}

impl Provider {
    pub fn of(bundle: &Bundle) -> Option<Self> {
        Some(Self {
            package: bundle.package.clone(),
            version: bundle.version.clone().ok()?,
            properties: bundle.properties(),
        })
    }

    pub fn apis(&self) -> impl Iterator<Item = Api> {
        let provided = self.properties.iter().filter(|property| property["type"] == PROVIDED_API);
        provided.filter_map(|property| Api::parse(&property["value"]).ok())
    }
}

impl Api {
    pub(crate) fn parse(value: &Value) -> Result<Self, String> {
        Ok(Self {
            group: word(value, "group")?,
            version: word(value, "version")?,
            kind: word(value, "kind")?,
        })
    }
}

impl Requirement {
    /// The requirements among a bundle's properties.
    pub fn among(properties: &[Value]) -> Result<Vec<Self>, String> {
        let read = |property: &Value| {
            let (kind, value) = (text(&property["type"]), &property["value"]);
            let plain = |need| Self { need, message: String::new() };
            let read = match kind {
                PACKAGE => package(value).map(plain),
                API => Api::parse(value).map(Need::Api).map(plain),
                CONSTRAINT => constraint(value),
                _ => return None,
            };
            Some(read.map_err(|cause| format!("its {kind} property is malformed: {cause}")))
        };
        properties.iter().filter_map(read).collect()
    }

    /// Every API that is mentioned, at any depth.
    pub fn apis(&self) -> Vec<&Api> {
        match &self.need {
            Need::Api(api) => vec![api],
            Need::All(parts) | Need::Any(parts) | Need::None(parts) => {
                parts.iter().flat_map(Self::apis).collect()
            }
            Need::Package(..) | Need::Rule(..) => Vec::new(),
        }
    }

    /// Whether it holds where these bundles are installed and these APIs are served.
    pub fn holds(&self, present: &[&Provider], served: &[Api]) -> bool {
        let holds = |part: &Self| part.holds(present, served);
        match &self.need {
            Need::Package(name, range) => {
                present.iter().any(|other| other.package == *name && range.admits(&other.version))
            }
            Need::Api(api) => {
                served.contains(api) || present.iter().any(|other| other.apis().any(|own| own == *api))
            }
            Need::Rule(_, rule) => present.iter().any(|other| {
                rule.test(&Bindings::new(&[("properties", &json!(other.properties))])) == Ok(true)
            }),
            Need::All(parts) => parts.iter().all(holds),
            Need::Any(parts) => parts.iter().any(holds),
            Need::None(parts) => !parts.iter().any(holds),
        }
    }
}

fn package(value: &Value) -> Result<Need, String> {
    let (name, range) = (word(value, "packageName")?, word(value, "versionRange")?);
    let range = if range.is_empty() { ">=0.0.0-0" } else { &range };
    let name = if name.is_empty() { word(value, "name")? } else { name };
    Ok(Need::Package(name, range.parse().map_err(|error| format!("{error}"))?))
}

fn constraint(value: &Value) -> Result<Requirement, String> {
    let message = word(value, "failureMessage")?;
    let mut given =
        ["package", "gvk", "cel", "all", "any", "not"].into_iter().filter(|key| !field(value, key).is_null());
    let (Some(key), None) = (given.next(), given.next()) else {
        return Err("give exactly one of package, gvk, cel, all, any and not".into());
    };
    let body = field(value, key);
    let parts = || list(body, "constraints")?.iter().map(constraint).collect::<Result<Vec<_>, _>>();
    let need = match key {
        "package" => package(body)?,
        "gvk" => Need::Api(Api::parse(body)?),
        "cel" => rule(word(body, "rule")?)?,
        "all" => Need::All(parts()?),
        "any" => Need::Any(parts()?),
        _ => Need::None(parts()?),
    };
    Ok(Requirement { need, message })
}

fn rule(source: String) -> Result<Need, String> {
    // The one function that catalogs add to CEL is spelled with Kubernetes' own.
    let call = Regex::new(r"semver_compare\(([^(),]+),([^(),]+)\)").map_err(|error| error.to_string())?;
    let standard = call.replace_all(&source, "semver(string($1), true).compareTo(semver(string($2), true))");
    let compiled = Cel::compile(&standard, &["properties"]).map_err(|error| error.to_string())?;
    Ok(Need::Rule(source, Arc::new(compiled)))
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.group.is_empty() { "" } else { "/" };
        write!(f, "{} ({}{slash}{})", self.kind, self.group, self.version)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |parts: &[Self], word| parts.iter().map(Self::to_string).collect::<Vec<_>>().join(word);
        match &self.need {
            Need::Package(name, range) => write!(f, "package {name} {range}"),
            Need::Api(api) => write!(f, "the API {api}"),
            Need::Rule(source, _) => write!(f, "a bundle for which `{source}` holds"),
            Need::All(parts) => write!(f, "({})", joined(parts, " and ")),
            Need::Any(parts) => write!(f, "({})", joined(parts, " or ")),
            Need::None(parts) => write!(f, "the absence of {}", joined(parts, " and of ")),
        }
    }
}
