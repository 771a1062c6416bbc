//! The table of each kind.

use jiff::Timestamp;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::names::work::{APPLIED, AVAILABLE, HEALTHY};
use muster_api::placement::Placement;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Resource, Truth};
use muster_runtime::Client;
use serde::de::DeserializeOwned;

use crate::output::one_line;
use crate::problem::Problem;
use crate::view::cluster::{self, Cluster};
use crate::view::words::age;
use crate::view::work::{self, Detailed};
use crate::view::{Trouble, lookup, object, placement, rollout, set};

/// What the table shows of a kind.
pub trait Listed: DeserializeOwned {
    const RESOURCE: &Resource;
    const PLURAL: &str;
    const HEADER: &[&str];
    /// Whether its namespaces are named after clusters.
    const PER_CLUSTER: bool = true;

    fn row(&self, now: Timestamp) -> Vec<String>;

    /// What follows the table when objects were asked for by name.
    fn details(found: &[Self]) -> String;

    async fn missing(client: &Client, key: &Key) -> Problem;
}

pub fn explained(cluster: &str, trouble: &Trouble) -> String {
    format!("\n{cluster}: {}\n  next: {}\n", one_line(&trouble.summary), trouble.remedy)
}

impl Listed for Cluster {
    const RESOURCE: &Resource = cluster::RESOURCE;
    const PLURAL: &str = "clusters";
    const HEADER: &[&str] = &["NAME", "ACCEPTED", "JOINED", "AVAILABLE", "VERSION", "AGE"];

    fn row(&self, now: Timestamp) -> Vec<String> {
        vec![
            self.metadata.name.clone(),
            Truth::from(self.accepted()).to_string(),
            Truth::from(self.joined()).to_string(),
            self.available().to_string(),
            self.version().unwrap_or("-").into(),
            age(self.metadata.creation_timestamp, now),
        ]
    }

    fn details(found: &[Self]) -> String {
        found
            .iter()
            .filter_map(|cluster| Some(explained(&cluster.metadata.name, &cluster.trouble()?)))
            .collect()
    }

    async fn missing(client: &Client, key: &Key) -> Problem {
        lookup::no_cluster(client, &key.name).await
    }
}

impl Listed for Detailed {
    const RESOURCE: &Resource = work::RESOURCE;
    const PLURAL: &str = "works";
    const HEADER: &[&str] = &["CLUSTER", "NAME", "APPLIED", "AVAILABLE", "HEALTHY", "OBJECTS", "AGE", "NOTE"];

    fn row(&self, now: Timestamp) -> Vec<String> {
        let status = |kind| self.current(kind).map_or("-".into(), |condition| condition.status.to_string());
        vec![
            self.metadata.namespace.clone(),
            self.metadata.name.clone(),
            status(APPLIED),
            status(AVAILABLE),
            status(HEALTHY),
            self.objects().map_or("-".into(), |objects| match objects.iter().filter(|o| o.adopted).count() {
                0 => objects.len().to_string(),
                adopted => format!("{} ({adopted} adopted)", objects.len()),
            }),
            age(self.metadata.creation_timestamp, now),
            self.note(now),
        ]
    }

    fn details(found: &[Self]) -> String {
        let mut reports: Vec<_> =
            found.iter().filter_map(|work| Some((&work.metadata.namespace, work.objects()?))).collect();
        reports.sort_by_key(|(cluster, _)| *cluster);
        let rows: Vec<_> = reports
            .iter()
            .flat_map(|(cluster, objects)| objects.iter().map(|object| (vec![(*cluster).clone()], object)))
            .collect();
        let objects =
            if rows.is_empty() { String::new() } else { format!("\n{}", object::table(&["CLUSTER"], rows)) };
        let drifted = found.iter().filter_map(|work| Some((&work.metadata.namespace, work.drift()?)));
        objects + &drifted.map(|(cluster, drift)| explained(cluster, &drift)).collect::<String>()
    }

    async fn missing(client: &Client, key: &Key) -> Problem {
        lookup::no_work(client, key).await
    }
}

impl Listed for Placement {
    const RESOURCE: &Resource = <Self as muster_api::Kind>::RESOURCE;
    const PLURAL: &str = "placements";
    const HEADER: &[&str] = &["NAMESPACE", "NAME", "SATISFIED", "CLUSTERS", "AGE", "NOTE"];
    const PER_CLUSTER: bool = false;

    fn row(&self, now: Timestamp) -> Vec<String> {
        placement::row(self, now)
    }

    fn details(found: &[Self]) -> String {
        if let [one] = found { placement::groups(one) } else { String::new() }
    }

    async fn missing(_: &Client, key: &Key) -> Problem {
        Problem::failed(format!("the hub has no placement {key}")).next("`muster get placements` lists them.")
    }
}

impl Listed for ManifestWorkReplicaSet {
    const RESOURCE: &Resource = rollout::RESOURCE;
    const PLURAL: &str = "rollouts";
    const HEADER: &[&str] = &["NAMESPACE", "NAME", "REVISION", "UPDATED", "STATE", "AGE", "NOTE"];
    const PER_CLUSTER: bool = false;

    fn row(&self, now: Timestamp) -> Vec<String> {
        rollout::row(self, now)
    }

    fn details(_: &[Self]) -> String {
        String::new()
    }

    async fn missing(_: &Client, key: &Key) -> Problem {
        rollout::missing(key)
    }
}

impl Listed for ManagedClusterSet {
    const RESOURCE: &Resource = <Self as muster_api::Kind>::RESOURCE;
    const PLURAL: &str = "sets";
    const HEADER: &[&str] = &["NAME", "SELECTS", "NAMESPACES", "AGE", "STATUS"];

    fn row(&self, now: Timestamp) -> Vec<String> {
        set::row(self, now)
    }

    fn details(_: &[Self]) -> String {
        String::new()
    }

    async fn missing(_: &Client, key: &Key) -> Problem {
        Problem::failed(format!("the hub has no set {:?}", key.name)).next("`muster get sets` lists them.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples::{SILENT, at, cluster, work};

    #[test]
    fn rows_fill_their_headers() {
        let row = cluster("edge", true, &SILENT).row(at(300));
        assert_eq!(row, ["edge", "True", "True", "Unknown", "v1.34.1", "5m"]);
        assert_eq!(row.len(), Cluster::HEADER.len());

        let mut failed: Detailed = work("edge", &[(APPLIED, "False")]);
        assert_eq!(failed.row(at(9)), ["edge", "shop", "False", "-", "-", "0", "9s", "Applied is False"]);
        failed.metadata.generation = 2;
        assert_eq!(failed.row(at(9)), ["edge", "shop", "-", "-", "-", "-", "9s", "Waiting for the agent"]);
        assert_eq!(failed.row(at(9)).len(), Detailed::HEADER.len());
    }
}
