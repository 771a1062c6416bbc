//! The flags that say what to deliver, where and how, which `apply` and `diff` share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use muster_api::names::annotation::{ADOPT, AFTER, CHECK, DRIFT};
use muster_diagnose::input;
use muster_fleet::variation::Variations;
use serde_json::{Value, json};

use super::destination::Destination;
use super::naming;
use super::pace::Pace;
use super::parcel::Parcel;
use crate::global::Global;
use crate::problem::Problem;

#[derive(clap::Args)]
pub struct Flags {
    /// A file, folder or archive of manifests, or - for standard input; repeats
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// Cluster names with commas in between, a label selector, or placement/[NAMESPACE/]NAME; repeats
    #[arg(long, value_name = "WHERE", required = true)]
    to: Vec<String>,
    /// The work's name [default: that of the first file or folder]
    #[arg(long)]
    name: Option<String>,
    /// When to take over an object that exists already [default: always]
    #[arg(long, value_name = "WHEN", value_parser = ["always", "if-same", "never"])]
    adopt: Option<String>,
    /// What the agent does when someone changes an object [default: repair]
    #[arg(long, value_name = "WHAT", value_parser = ["repair", "report"])]
    drift: Option<String>,
    /// Apply only once this other delivery is healthy on the same cluster; repeats
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    after: Vec<String>,
    /// Have each agent run `muster check` on its cluster, and apply nothing while that finds a fault
    #[arg(long)]
    agent_check: bool,
    /// Patches that make the manifests differ between clusters, as YAML or JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    variations: Option<PathBuf>,
    /// Send the values of Secrets in clear text where they cannot be sealed
    #[arg(long)]
    plain_secrets: bool,
    #[command(flatten)]
    pace: Pace,
}

/// The flags, read and checked as far as that needs no server.
pub struct Order {
    pub destination: Destination,
    pub parcels: Vec<Parcel>,
    pub variations: Option<VariationsFile>,
    pub plain_secrets: bool,
    pub pace: Pace,
}

pub struct VariationsFile {
    pub name: String,
    /// As the hub reads them from a replica set.
    pub json: String,
    pub parsed: Variations,
}

impl Flags {
    pub fn read(self, global: &Global) -> Result<Order, Problem> {
        let destination = Destination::parse(&self.to)?;
        self.pace.check(matches!(destination, Destination::Placement(_)))?;
        let variations = self.variations.as_deref().map(VariationsFile::read).transpose()?;
        let mut parcels = super::read(&self.files, self.name.as_deref(), global.namespace.as_deref())?;

        let after: BTreeSet<_> = self.after.iter().map(|name| name.trim()).collect();
        for name in &after {
            let own = parcels.iter().any(|parcel| parcel.name == *name);
            if let Some(why) = naming::problem(name).or(own.then(|| "a work cannot wait for itself".into())) {
                return Err(Problem::usage(format!("--after {name:?} cannot be met: {why}"))
                    .next("Name another delivery, as `muster get works` shows it."));
            }
        }
        let after = (!after.is_empty()).then(|| Vec::from_iter(after).join(","));
        for (key, value) in [
            (ADOPT, self.adopt),
            (DRIFT, self.drift),
            (AFTER, after),
            (CHECK, self.agent_check.then(|| "true".into())),
        ] {
            for parcel in parcels.iter_mut().filter(|_| value.is_some()) {
                parcel.annotate(key, value.as_deref());
            }
        }
        Ok(Order { destination, parcels, variations, plain_secrets: self.plain_secrets, pace: self.pace })
    }
}

impl VariationsFile {
    fn read(path: &Path) -> Result<Self, Problem> {
        let name = path.display().to_string();
        let wrong = |why: String| {
            Problem::usage(format!("{name}: {why}"))
                .next("Give `version: 1` and a list of `variations`, each with a `target` and a `merge` or a `patch`.")
        };
        let document = match <[Value; 1]>::try_from(input::read_values(path).map_err(Problem::usage)?) {
            Ok([entries @ Value::Array(_)]) => json!({"version": 1, "variations": entries}),
            Ok([document]) => document,
            Err(all) => return Err(wrong(format!("it has {} documents, and must have one", all.len()))),
        };
        // A field that is left out matches anything, which one that is merely unfilled cannot mean.
        for (index, entry) in document["variations"].as_array().into_iter().flatten().enumerate() {
            let mut fields = entry["target"].as_object().into_iter().flatten();
            if let Some((field, _)) = fields.find(|(_, value)| value.is_null()) {
                return Err(wrong(format!("variations[{index}]: target.{field} has no value")));
            }
        }
        let json = document.to_string();
        let parsed = Variations::parse(&json).map_err(|error| wrong(error.to_string()))?;
        Ok(Self { name, json, parsed })
    }
}
