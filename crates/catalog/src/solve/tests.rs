use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::Catalog;
use crate::requirement::{API, CONSTRAINT, PACKAGE};
use crate::sample::{bundle, catalog};

type Property = (&'static str, Value);

fn needs(package: &str, range: &str) -> Property {
    (PACKAGE, json!({"packageName": package, "versionRange": range}))
}

fn api(role: &'static str, kind: &str) -> Property {
    (role, json!({"group": "example.com", "version": "v1", "kind": kind}))
}

fn provider(package: &str, version: &str, properties: &[Property]) -> Provider {
    Provider::of(&catalog([bundle(package, version, properties)]).packages[package].bundles[0]).unwrap()
}

fn told(catalog: &Catalog, cluster: &Cluster, properties: &[Property]) -> String {
    let sources = [Source { name: "main", priority: 0, catalog }];
    solve(&provider("app", "1.0.0", properties), &sources, cluster).map_or_else(
        |cause| cause,
        |found| format!("[{}]", listed(found.additions.iter().map(|added| &added.bundle.name))),
    )
}

fn shelf() -> Catalog {
    catalog([
        bundle("db", "1.0.0", &[api(PROVIDED_API, "Table")]),
        bundle("db", "2.0.0", &[api(PROVIDED_API, "Table"), ("certified", json!(true))]),
        bundle("queue", "1.0.0", &[needs("db", "<2.0.0")]),
        bundle("mail", "1.0.0", &[api(API, "Relay")]),
    ])
}

#[test]
fn the_best_set_is_found_or_the_conflict_is_told() {
    let either = json!({"any": {"constraints": [{"package": needs("gone", "1.0.0").1}, {"gvk": api(API, "Table").1}]}});
    let rule = |rule: &str| (CONSTRAINT, json!({"failureMessage": "Be certified", "cel": {"rule": rule}}));
    let without = (CONSTRAINT, json!({"not": {"constraints": [{"package": needs("db", "2.0.0").1}]}}));
    for (properties, expected) in [
        (vec![], "[]"),
        (vec![api(API, "Table")], "[db.v2.0.0]"),
        (vec![needs("queue", "1.x")], "[db.v1.0.0, queue.v1.0.0]"),
        (vec![needs("db", ">=1.0.0"), needs("queue", "1.x")], "[queue.v1.0.0, db.v1.0.0]"),
        (vec![(CONSTRAINT, either)], "[db.v2.0.0]"),
        (vec![without, api(API, "Table")], "[db.v1.0.0]"),
        (vec![rule("properties.exists(p, p.type == 'certified')")], "[db.v2.0.0]"),
        (
            vec![rule(
                "properties.exists(p, p.type == 'olm.package' && semver_compare(p.value.version, '1.5') > 0)",
            )],
            "[db.v2.0.0]",
        ),
        (vec![rule("false")], "(its author says: Be certified)"),
        (vec![needs("db", "3.x")], "app 1.0.0 needs package db 3.x, but the catalogs have only 2.0.0, 1.0.0"),
        (
            vec![needs("mail", "1.x")],
            "app 1.0.0 needs mail 1.0.0, which needs the API Relay (example.com/v1), but neither",
        ),
        (
            vec![needs("db", "2.x"), needs("queue", "1.x")],
            "which needs package db <2.0.0, but app 1.0.0 needs package db 2.x, and no one version suits both",
        ),
        (vec![(CONSTRAINT, json!({}))], "olm.constraint property is malformed"),
    ] {
        let message = told(&shelf(), &Cluster::default(), &properties);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn what_the_cluster_has_is_used_and_never_changed() {
    let with = |installed| Cluster { installed: vec![installed], ..Cluster::default() };
    let serving = Cluster { served: vec![Api::parse(&api(API, "Relay").1).unwrap()], ..Cluster::default() };
    for (cluster, property, expected) in [
        (with(provider("db", "1.0.0", &[])), needs("db", ">=1.0.0"), "[]"),
        (with(provider("db", "2.0.0", &[])), needs("queue", "1.x"), "but db 2.0.0 is installed"),
        (
            with(provider("web", "1.0.0", &[needs("app", "<1.0.0")])),
            needs("db", "1.x"),
            "the installed web 1.0.0 needs package app",
        ),
        (serving, needs("mail", "1.x"), "[mail.v1.0.0]"),
        (Cluster { unseen: true, ..Cluster::default() }, needs("mail", "1.x"), "[mail.v1.0.0]"),
    ] {
        let message = told(&shelf(), &cluster, &[property]);
        assert!(message.contains(expected), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 128, ..ProptestConfig::default() })]

    /// Three packages of two versions each, so all 27 selections can be tried.
    #[test]
    fn a_solution_is_found_exactly_when_one_exists(
        wants in prop::collection::vec(prop::collection::vec((0..3usize, 0..3usize), 0..3), 7)
    ) {
        let properties = |index: usize| -> Vec<_> {
            wants[index].iter().map(|(package, range)| needs(&format!("p{package}"), ["1.x", "2.x", ">=1.0.0"][*range])).collect()
        };
        let all = catalog((0..6).map(|index| bundle(&format!("p{}", index / 2), &format!("{}.0.0", 1 + index % 2), &properties(index))));
        let root = provider("app", "1.0.0", &properties(6));
        let sound = |bundles: Vec<&Bundle>| {
            let set: Vec<_> = bundles.into_iter().filter_map(Provider::of).chain([root.clone()]).collect();
            let present: Vec<_> = set.iter().collect();
            set.iter().flat_map(|one| Requirement::among(&one.properties).unwrap()).all(|need| need.holds(&present, &[]))
        };
        let exists = (0..27usize).any(|code| {
            sound(all.packages.values().zip([1, 3, 9]).filter_map(|(package, place)| package.bundles.get(code / place % 3)).collect())
        });
        let found = solve(&root, &[Source { name: "main", priority: 0, catalog: &all }], &Cluster::default());
        prop_assert_eq!(found.is_ok(), exists);
        prop_assert!(found.map_or(true, |found| sound(found.additions.iter().map(|added| added.bundle).collect())));
    }
}
