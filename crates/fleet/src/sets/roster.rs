//! Each set's members, kept current one change at a time.
//!
//! A change to a cluster costs one test per set. Only a new or changed selector looks at every cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSet;

use super::contains;

#[derive(Default)]
pub struct Roster(BTreeMap<String, Entry>);

struct Entry {
    set: Arc<ManagedClusterSet>,
    members: BTreeSet<String>,
}

impl Roster {
    /// Takes in a cluster's labels, or with `None` its departure. Returns the sets that it entered or left.
    pub fn place(&mut self, cluster: &str, labels: Option<&BTreeMap<String, String>>) -> Vec<String> {
        let moved = |(name, entry): (&String, &mut Entry)| {
            let changed = if labels.is_some_and(|labels| contains(&entry.set, labels)) {
                entry.members.insert(cluster.to_owned())
            } else {
                entry.members.remove(cluster)
            };
            changed.then(|| name.clone())
        };
        self.0.iter_mut().filter_map(moved).collect()
    }

    /// Takes in a set. Returns the clusters that entered or left it, or that it now asks other things of.
    pub fn define(
        &mut self,
        set: Arc<ManagedClusterSet>,
        clusters: impl FnOnce() -> Vec<Arc<ManagedCluster>>,
    ) -> Vec<String> {
        let name = set.metadata.name.clone();
        let (before, members) = self.0.remove(&name).map(|entry| (entry.set, entry.members)).unzip();
        let before = before.as_ref().map(|set| &set.spec);
        let asks_the_same = before.is_none_or(|spec| spec.managed_namespaces == set.spec.managed_namespaces);
        let (mut members, mut affected) = (members.unwrap_or_default(), BTreeSet::new());
        if before.is_none_or(|spec| spec.cluster_selector != set.spec.cluster_selector) {
            let selected = clusters().into_iter().filter(|cluster| contains(&set, &cluster.metadata.labels));
            let selected: BTreeSet<_> = selected.map(|cluster| cluster.metadata.name.clone()).collect();
            affected = &members ^ &selected;
            members = selected;
        }
        if !asks_the_same {
            affected.extend(members.iter().cloned());
        }
        self.0.insert(name, Entry { set, members });
        affected.into_iter().collect()
    }

    /// Forgets a set, and returns its members.
    pub fn remove(&mut self, set: &str) -> Vec<String> {
        self.0.remove(set).into_iter().flat_map(|entry| entry.members).collect()
    }

    pub fn members(&self, set: &str) -> impl Iterator<Item = &String> {
        self.0.get(set).into_iter().flat_map(|entry| &entry.members)
    }

    pub fn count(&self, set: &str) -> usize {
        self.0.get(set).map_or(0, |entry| entry.members.len())
    }

    /// The sets that a cluster is in, by name.
    pub fn sets_of(&self, cluster: &str) -> Vec<Arc<ManagedClusterSet>> {
        self.0
            .values()
            .filter(|entry| entry.members.contains(cluster))
            .map(|entry| entry.set.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{from_value, json};

    use super::super::tests::{selecting, set};
    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each step changes or removes one cluster or one set.
        #[test]
        fn it_agrees_with_a_full_scan_and_reports_whom_a_set_affects(
            steps in prop::collection::vec((any::<bool>(), "[a-c]", prop::option::of(("[xy]", "[mn]"))), 0..40),
        ) {
            let mut roster = Roster::default();
            let mut clusters = BTreeMap::<String, Arc<ManagedCluster>>::new();
            let mut sets = BTreeMap::<String, Arc<ManagedClusterSet>>::new();
            for (is_cluster, name, content) in steps {
                let given = |roster: &Roster, cluster: &str| -> Vec<_> {
                    let sets = roster.sets_of(cluster);
                    sets.iter().map(|set| (set.metadata.name.clone(), set.spec.managed_namespaces.clone())).collect()
                };
                let before: Vec<_> = clusters.keys().map(|cluster| given(&roster, cluster)).collect();
                let affected = match (is_cluster, content) {
                    (true, Some((zone, _))) => {
                        let cluster = json!({"metadata": {"name": name, "labels": {"zone": zone}}});
                        clusters.insert(name.clone(), from_value(cluster).unwrap());
                        roster.place(&name, Some(&clusters[&name].metadata.labels))
                    }
                    (true, None) => {
                        clusters.remove(&name);
                        roster.place(&name, None)
                    }
                    (false, Some((zone, namespace))) => {
                        let mut spec = selecting(json!({"matchLabels": {"zone": zone}}));
                        spec["managedNamespaces"] = json!([{"name": namespace}]);
                        sets.insert(name.clone(), set(&name, spec).into());
                        roster.define(sets[&name].clone(), || clusters.values().cloned().collect())
                    }
                    (false, None) => {
                        sets.remove(&name);
                        roster.remove(&name)
                    }
                };
                if !is_cluster {
                    let changed = clusters.keys().zip(before).filter(|(cluster, before)| given(&roster, cluster) != *before);
                    prop_assert_eq!(affected, changed.map(|(cluster, _)| cluster.clone()).collect::<Vec<_>>());
                }
                for (name, set) in &sets {
                    let scanned = clusters.iter().filter(|(_, cluster)| contains(set, &cluster.metadata.labels));
                    prop_assert!(roster.members(name).eq(scanned.map(|(name, _)| name)));
                }
            }
        }
    }
}
