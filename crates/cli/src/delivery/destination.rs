//! Where a delivery goes: what `--to` and `--from` name, and the clusters that this stands for now.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{Key, Object};
use muster_fleet::registration::is_dns_label;
use muster_runtime::{Client, Scope};

use crate::problem::Problem;
use crate::view::words::some_of;
use crate::view::{cluster, lookup};

const FORMS: &str = "Give cluster names with commas in between, a label selector such as env=prod, \
                     or placement/NAME.";

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Clusters(Clusters),
    Placement(Key),
}

/// The clusters that are named, and those that any one of the selectors matches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clusters {
    pub names: BTreeSet<String>,
    pub selectors: Vec<String>,
}

impl Destination {
    pub fn parse(values: &[String]) -> Result<Self, Problem> {
        let mut clusters = Clusters::default();
        for value in values.iter().map(|value| value.trim()) {
            let placement = ["placement/", "placements/"].iter().find_map(|kind| value.strip_prefix(kind));
            match placement {
                Some(place) if values.len() == 1 && !place.contains(',') => return Self::placement(place),
                _ if value.split(',').any(|piece| piece.trim().starts_with("placement/")) => {
                    return Err(Problem::usage("a placement cannot be combined with other destinations")
                        .next("Give one placement, or else clusters and selectors."));
                }
                _ if value.contains(['=', '!', '(']) => clusters.selectors.push(value.into()),
                _ => clusters.names.extend(value.split(',').map(|name| name.trim().to_owned())),
            }
        }
        clusters.names.remove("");
        match clusters.names.iter().find(|name| !is_dns_label(name)) {
            Some(name) => Err(Problem::usage(format!(
                "{name:?} cannot be a cluster's name, which has at most 63 lower-case letters, digits and hyphens"
            ))
            .next(FORMS)),
            None if clusters == Clusters::default() => Err(Problem::usage("no cluster is named").next(FORMS)),
            None => Ok(Self::Clusters(clusters)),
        }
    }

    fn placement(place: &str) -> Result<Self, Problem> {
        let (namespace, name) = place.split_once('/').unwrap_or(("default", place));
        if !is_dns_label(namespace) || !name.split('.').all(is_dns_label) {
            return Err(Problem::usage(format!("{place:?} cannot be a placement")).next(
                "Write placement/NAME for one in the namespace default, or placement/NAMESPACE/NAME.",
            ));
        }
        Ok(Self::Placement(Key::new(namespace, name)))
    }
}

impl Clusters {
    /// Sorted, and each once. A selector that matches nothing is a mistake.
    pub async fn resolve(&self, client: &Client) -> Result<Vec<String>, Problem> {
        let all = || Scope::all(cluster::RESOURCE).metadata_only();
        let mut names = self.names.clone();
        for selector in &self.selectors {
            let found = client.list::<Object>(&all().labelled(selector)).await;
            let found = found.map_err(|error| match error.code() {
                Some(400) => Problem::usage(format!("the selector {selector:?} is not valid: {error}"))
                    .next("Write it as for kubectl, such as region=eu,tier!=edge or 'env in (test,prod)'."),
                _ => lookup::explain(client, cluster::RESOURCE, error),
            })?;
            if found.is_empty() {
                let problem = Problem::failed(format!("no cluster matches {selector}"));
                return Err(problem.next(labels_in_use(&lookup::list(client, &all()).await?)));
            }
            names.extend(found.into_iter().map(|cluster| cluster.metadata.name));
        }
        Ok(names.into_iter().collect())
    }
}

fn labels_in_use(clusters: &[Object]) -> String {
    const MOST: usize = 20;
    let mut labels = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (key, value) in clusters.iter().flat_map(|cluster| &cluster.metadata.labels) {
        labels.entry(key).or_default().insert(value);
    }
    if labels.is_empty() {
        return "No cluster has labels. `kubectl label managedcluster NAME KEY=VALUE` adds one.".into();
    }
    // People's own labels seldom have a prefix, and are the likelier to be meant.
    let mut labels: Vec<_> = labels.into_iter().collect();
    labels.sort_by_key(|(key, _)| key.contains('/'));
    let lines = labels.iter().take(MOST).map(|(key, values)| format!("\n{key}: {}", some_of(values)));
    let more =
        if labels.len() > MOST { format!("\nand {} more", labels.len() - MOST) } else { String::new() };
    format!("Select by the labels in use:{}{more}", lines.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(values: &[&str]) -> Result<Destination, Problem> {
        Destination::parse(&values.iter().map(|value| value.to_string()).collect::<Vec<_>>())
    }

    #[test]
    fn names_selectors_and_placements_are_told_apart() {
        let clusters = |names: &[&str], selectors: &[&str]| {
            Destination::Clusters(Clusters {
                names: names.iter().map(|name| name.to_string()).collect(),
                selectors: selectors.iter().map(|selector| selector.to_string()).collect(),
            })
        };
        for (values, expected) in [
            (&["b, a,", "b"][..], clusters(&["a", "b"], &[])),
            (&["region=eu,tier!=edge"], clusters(&[], &["region=eu,tier!=edge"])),
            (&["env in (a,b)", "c", "!gpu"], clusters(&["c"], &["env in (a,b)", "!gpu"])),
            (&["placement/prod"], Destination::Placement(Key::new("default", "prod"))),
            (&["placement/shop/prod.eu"], Destination::Placement(Key::new("shop", "prod.eu"))),
        ] {
            assert_eq!(parse(values), Ok(expected), "{values:?}");
        }
        for wrong in [
            &[""][..],
            &["a b"],
            &["../a"],
            &["Edge"],
            &["placement/"],
            &["placement/a/b/c"],
            &["placement/a", "b"],
            &["env=prod,placement/a"],
        ] {
            assert!(parse(wrong).is_err(), "{wrong:?}");
        }
    }
}
