//! The kinds that commands take by name, as `KIND NAME` or `KIND/NAME`.

use muster_api::cluster_set::ManagedClusterSet;
use muster_api::placement::Placement;
use muster_api::{Kind as _, Resource};

use super::{cluster, rollout, words, work};
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cluster,
    Placement,
    Rollout,
    Set,
    Work,
}

/// Each kind with its short names. Its API names, and plurals, are understood as well.
const KINDS: [(Kind, &Resource, &[&str]); 5] = [
    (Kind::Cluster, cluster::RESOURCE, &["cluster", "mcl"]),
    (Kind::Placement, Placement::RESOURCE, &["placement"]),
    (Kind::Rollout, rollout::RESOURCE, &["rollout", "mwr"]),
    (Kind::Set, ManagedClusterSet::RESOURCE, &["set", "clusterset", "mclset"]),
    (Kind::Work, work::RESOURCE, &["work", "mw"]),
];

pub fn parse<'a>(first: &'a str, second: Option<&'a str>) -> Result<(Kind, Option<&'a str>), Problem> {
    let (word, name) = match (first.split_once('/'), second) {
        (Some((word, name)), None) => (word, Some(name)),
        (None, name) => (first, name),
        (Some(_), Some(_)) => {
            return Err(Problem::usage("the name is given twice").next("Write KIND NAME, or KIND/NAME."));
        }
    };
    if name.is_some_and(str::is_empty) {
        return Err(Problem::usage("the name is empty").next("Write KIND NAME, or KIND/NAME."));
    }
    let lower = word.to_lowercase();
    let singular = lower.strip_suffix('s').unwrap_or(&lower);
    let found = KINDS.iter().find(|(_, resource, short)| {
        short.contains(&singular)
            || resource.kind.eq_ignore_ascii_case(singular)
            || resource.to_string() == lower
    });
    found.map(|(kind, ..)| (*kind, name)).ok_or_else(|| {
        let known = words::some_of(KINDS.map(|(_, _, short)| format!("{}s", short[0])));
        Problem::usage(format!("{word:?} is not a kind that muster knows"))
            .next(format!("Name one of: {known}. For anything else, use kubectl."))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_go_by_their_usual_names() {
        for word in ["cluster", "clusters", "mcl", "ManagedCluster", "managedclusters"] {
            assert_eq!(parse(word, None), Ok((Kind::Cluster, None)), "{word}");
        }
        for word in ["work", "works", "manifestwork", "manifestworks.work.open-cluster-management.io"] {
            assert_eq!(parse(word, Some("shop")), Ok((Kind::Work, Some("shop"))), "{word}");
        }
        assert_eq!(parse("work/shop", None), Ok((Kind::Work, Some("shop"))));
        for (first, second) in [("pods", None), ("", None), ("work/", None), ("work/a", Some("b"))] {
            assert!(parse(first, second).is_err(), "{first}");
        }
    }
}
