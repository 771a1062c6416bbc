//! What holds for every fleet and spec.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

/// For each cluster its zone, its rack and whether it is tainted.
fn fleet() -> impl Strategy<Value = Vec<ManagedCluster>> {
    let one = |(n, (zone, rack, tainted)): (usize, (u8, u8, bool))| {
        let mut cluster =
            cluster(&format!("c{n:02}"), json!({"zone": zone.to_string(), "rack": rack.to_string()}));
        cluster.spec.taints = Vec::from_iter(tainted.then(Default::default));
        cluster
    };
    vec((0..3u8, 0..4u8, prop::bool::weighted(0.2)), 0..24)
        .prop_map(move |all| all.into_iter().enumerate().map(one).collect())
}

/// Each of 300 clusters goes to one of four pages or, for 4 and beyond a page's 100, to none.
fn layout() -> impl Strategy<Value = Vec<Page>> {
    (vec(0..5usize, 0..300), 1..5usize).prop_map(|(homes, pages)| {
        let page = |at| Page {
            name: format!("p-decision-{}", at + 1),
            clusters: (0..homes.len()).filter(|n| homes[*n] == at).take(100).map(|n| n.to_string()).collect(),
            ..Page::default()
        };
        (0..pages).map(page).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::seeded() })]

    #[test]
    fn a_schedule_keeps_its_limits_and_is_its_own_fixed_point(
        clusters in fleet(),
        wanted in prop::option::of(0..24usize),
        constraints in vec((1..3usize, any::<bool>()), 0..3),
        size in 1..8usize,
    ) {
        let terms = constraints.iter().zip(["zone", "rack"]).map(|((skew, strict), key)| json!({
            "topologyKey": key, "topologyKeyType": "Label", "maxSkew": skew,
            "whenUnsatisfiable": if *strict { "DoNotSchedule" } else { "ScheduleAnyway" },
        }));
        let spec = json!({
            "numberOfClusters": wanted,
            "spreadPolicy": {"spreadConstraints": terms.collect::<Value>()},
            "decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": size}},
        });
        let mut hub = Hub::of(clusters.clone());
        let round = hub.place(spec.clone());
        prop_assert_eq!(&round, &Hub::of(clusters.clone()).place(spec.clone()));
        prop_assert_eq!(&round.pages, &hub.place(spec).pages);

        let fit: Vec<_> = clusters.iter().filter(|cluster| cluster.spec.taints.is_empty()).collect();
        let chosen: Vec<_> = fit.iter().filter(|cluster| round.chosen.contains(&cluster.metadata.name)).collect();
        let most = wanted.unwrap_or(usize::MAX).min(fit.len());
        prop_assert_eq!(chosen.len(), round.chosen.len());
        prop_assert!(chosen.len() == most || (chosen.len() < most && constraints.iter().any(|(_, strict)| *strict)));
        for ((skew, _), key) in constraints.iter().zip(["zone", "rack"]).filter(|((_, strict), _)| *strict) {
            let peers = |of: &&ManagedCluster| chosen.iter().filter(|c| c.metadata.label(key) == of.metadata.label(key)).count();
            let counts = || fit.iter().map(peers);
            prop_assert!(counts().max().unwrap_or(0) - counts().min().unwrap_or(0) <= *skew);
        }
        prop_assert!(round.pages.iter().flat_map(|page| &page.clusters).eq(&round.chosen));
        prop_assert!(round.pages.iter().all(|page| page.clusters.len() <= size));
    }

    #[test]
    fn a_cluster_that_stays_is_listed_after_every_write_and_any_crash(old in layout(), new in layout(), crash in 0..6usize) {
        let everyone = |pages: &[Page]| pages.iter().flat_map(|page| page.clusters.clone()).collect::<BTreeSet<_>>();
        let staying = &everyone(&old) & &everyone(&new);
        let mut stored = old;
        for allowed in [crash, usize::MAX] {
            let current: Vec<_> = stored.iter().map(decision).collect();
            for write in transition("p", &current, &new).into_iter().take(allowed) {
                let (Write::Put(Page { name, .. }) | Write::Delete(name)) = &write;
                stored.retain(|page| page.name != *name);
                if let Write::Put(page) = write {
                    prop_assert!(page.clusters.len() <= 100);
                    stored.push(page);
                }
                prop_assert!(staying.is_subset(&everyone(&stored)));
            }
        }
        stored.sort_by(|a, b| a.name.cmp(&b.name));
        prop_assert_eq!(stored, new);
    }
}
