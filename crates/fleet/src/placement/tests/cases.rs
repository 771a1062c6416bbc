//! The scheduler's rules, one by one.

use muster_api::Key;
use muster_api::names::placement::{EVALUATED, MISCONFIGURED, SATISFIED};

use super::*;

fn three() -> Hub {
    let mut hub = Hub::of(
        [("a", json!({"env": "prod"})), ("b", json!({"env": "dev"})), ("c", json!({}))]
            .map(|(n, l)| cluster(n, l)),
    );
    hub.clusters[0].status = decode(json!({"allocatable": {"cpu": "500m", "example.com/gpu": 8}}));
    hub.clusters[1].status =
        decode(json!({"allocatable": {"cpu": "2"}, "clusterClaims": [{"name": "zone", "value": "x"}]}));
    hub.clusters[2].status = decode(json!({"allocatable": {"cpu": "1"}}));
    hub.scores.push(decode(json!({
        "metadata": {"namespace": "c", "name": "load"},
        "status": {"scores": [{"name": "idle", "value": 70}], "validUntil": at(10)},
    })));
    hub
}

fn any_of(selectors: &[Value]) -> Value {
    json!({"predicates": selectors.iter().map(|s| json!({"requiredClusterSelector": s})).collect::<Value>()})
}

fn cel(source: &str) -> Value {
    json!({"celSelector": {"celExpressions": ["true", source]}})
}

fn only(coordinate: Value, weight: i32) -> Value {
    json!({"prioritizerPolicy": {"mode": "Exact", "configurations": [{"scoreCoordinate": coordinate, "weight": weight}]}})
}

fn said(round: &Round, kind: &str) -> String {
    round.status.conditions.get(kind).map(|c| format!("{}: {}", c.reason, c.message)).unwrap_or_default()
}

#[test]
fn predicates_are_alternatives_whose_parts_must_all_hold() {
    let prod = json!({"labelSelector": {"matchLabels": {"env": "prod"}}});
    let zoned = json!({"claimSelector": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}});
    let not_prod = json!({"labelSelector": {"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["prod"]}]}});
    for (selectors, chosen) in [
        (vec![], "abc"),
        (vec![prod.clone(), zoned.clone()], "ab"),
        (vec![json!({"labelSelector": prod["labelSelector"], "claimSelector": zoned["claimSelector"]})], ""),
        (vec![not_prod], "bc"),
        (
            vec![cel(
                "quantity(managedCluster.status.allocatable[?'example.com/gpu'].orValue('0')).asInteger() > 4",
            )],
            "a",
        ),
        (vec![cel("managedCluster.scores('load').exists(s, s.value > 50)"), prod], "ac"),
        (vec![cel("!has(managedCluster.metadata.labels) && [managedCluster][0].metadata.name == 'c'")], "c"),
    ] {
        assert_eq!(three().place(any_of(&selectors)).chosen.concat(), chosen, "{selectors:?}");
    }
}

#[test]
fn prioritizers_give_upstreams_scores() {
    let mut hub = three();
    let add_on = json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "idle"}});
    for (name, clusters) in [("q", "a b"), ("r", "a"), ("s", "a c"), ("s", "a")] {
        hub.usage.record(&Key::new("other", name), clusters.split(' '));
    }
    for (coordinate, weight, totals) in [
        (json!({"builtIn": "Steady"}), 1, [0, 0, 0]),
        (json!({"builtIn": "Steady"}), 2, [200, 200, 200]),
        (json!({"builtIn": "Balance"}), 1, [-100, 32, 100]),
        (json!({"builtIn": "ResourceAllocatableCPU"}), 1, [-100, 100, -33]),
        (json!({"builtIn": "ResourceAllocatableexample.com/gpu"}), -1, [-100, 0, 0]),
        (add_on.clone(), 3, [0, 0, 210]),
    ] {
        assert_eq!(hub.place(only(coordinate.clone(), weight)).totals, totals.map(Some), "{coordinate}");
    }
    hub.second = 10;
    assert_eq!(hub.place(only(add_on, 3)).totals, [Some(0); 3]);
    assert_eq!(hub.place(json!({"numberOfClusters": 2})).chosen, ["b", "c"]);
}

#[test]
fn taints_repel_unless_tolerated_and_tolerations_end() {
    let mut hub = three();
    assert_eq!(hub.place(json!({"numberOfClusters": 2})).chosen, ["a", "b"]);
    for (cluster, effect) in hub.clusters.iter_mut().zip(["NoSelect", "NoSelectIfNew", "NoSelectIfNew"]) {
        let advice = json!({"key": "advice", "effect": "PreferNoSelect"});
        cluster.spec.taints =
            decode(json!([{"key": "k", "value": "v", "effect": effect, "timeAdded": at(0)}, advice]));
    }
    for (second, toleration, chosen) in [
        (0, json!({"key": "k", "value": "other"}), "b"),
        (4, json!({"key": "k", "value": "v", "effect": "NoSelect", "tolerationSeconds": 5}), "ab"),
        (5, json!({"key": "k", "value": "v", "effect": "NoSelect", "tolerationSeconds": 5}), "b"),
        (5, json!({"operator": "Exists", "tolerationSeconds": i64::MAX}), "abc"),
    ] {
        hub.second = second;
        assert_eq!(hub.place(json!({"tolerations": [toleration]})).chosen.concat(), chosen, "{toleration}");
    }
}

#[test]
fn named_groups_come_first_and_decisions_hold_a_hundred() {
    let labels = |n| if n >= 248 { json!({"canary": ""}) } else { json!({}) };
    let mut hub = Hub::of((0..251).map(|n| cluster(&format!("c{n:03}"), labels(n))));
    let group = |name: &str, key: &str| json!({"groupName": name, "groupClusterSelector": {"labelSelector": {"matchLabels": {key: ""}}}});
    let groups = [group("none", "absent"), group("canary", "canary"), group("again", "canary")];
    let strategy = json!({"groupStrategy": {"decisionGroups": groups, "clustersPerDecisionGroup": "50%"}});
    let round = hub.place(json!({"decisionStrategy": strategy}));
    assert_eq!(round.pages.iter().map(|page| page.clusters.len()).collect::<Vec<_>>(), [3, 100, 26, 100, 22]);
    assert_eq!(
        json!(round.status.decision_groups),
        json!([
            {"decisionGroupIndex": 0, "decisionGroupName": "canary", "decisions": ["p-decision-1"], "clusterCount": 3},
            {"decisionGroupIndex": 1, "decisions": ["p-decision-2", "p-decision-3"], "clusterCount": 126},
            {"decisionGroupIndex": 2, "decisions": ["p-decision-4", "p-decision-5"], "clusterCount": 122},
        ])
    );
}

#[test]
fn spreading_takes_from_each_domain_in_turn() {
    let zones = [("a", "x"), ("b", "x"), ("c", "x"), ("d", "x"), ("e", "y")];
    for (wanted, skew, when, chosen) in [
        (2, 1, "ScheduleAnyway", "ae"),
        (2, 2, "ScheduleAnyway", "ab"),
        (5, 1, "ScheduleAnyway", "abcde"),
        (6, 1, "ScheduleAnyway", "0abcde"),
        (6, 1, "DoNotSchedule", "abe"),
    ] {
        let zoned = zones.map(|(name, zone)| cluster(name, json!({"zone": zone})));
        let constraint = json!({"topologyKey": "zone", "topologyKeyType": "Label", "maxSkew": skew, "whenUnsatisfiable": when});
        let spec = json!({"numberOfClusters": wanted, "spreadPolicy": {"spreadConstraints": [constraint]}});
        let round = Hub::of([cluster("0", json!({}))].into_iter().chain(zoned)).place(spec);
        assert_eq!(round.chosen.concat(), chosen, "{constraint}");
    }
}

#[test]
fn an_unsatisfied_placement_says_why() {
    let unmet = any_of(&[json!({"labelSelector": {"matchLabels": {"env": "test"}}})]);
    for (mut hub, spec, expected) in [
        (Hub { unbound: true, ..three() }, json!({}), "NoManagedClusterSetBindings"),
        (three(), json!({"clusterSets": ["eu"]}), "NoIntersection: None of spec.clusterSets (eu)"),
        (Hub::default(), json!({}), "AllManagedClusterSetsEmpty"),
        (three(), unmet, "NoManagedClusterMatched: No cluster qualifies; a does not meet spec.predicates[0]"),
        (three(), json!({"numberOfClusters": 4}), "NotAllDecisionsScheduled: 3 of 4"),
        (three(), any_of(&[cel("1")]), "NotAllDecisionsScheduled: 0 clusters are chosen; spec.predicates[0]"),
    ] {
        let round = hub.place(spec);
        assert!(said(&round, SATISFIED).starts_with(expected), "{round:?}");
        assert_eq!(round.pages.len(), 1);
    }
    let round = three().place(any_of(&[cel("managedCluster.metadata.labels.env == 'prod'")]));
    assert_eq!(
        said(&round, EVALUATED),
        "EvaluationFailed: spec.predicates[0].requiredClusterSelector.celSelector.celExpressions[1] fails on c, \
         which is left out: no such key: labels"
    );
}

#[test]
fn a_mistake_is_located_and_changes_nothing_while_the_set_stays_bound() {
    let operator = json!({"claimSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}});
    for (spec, place) in [
        (
            any_of(&[json!({}), cel("cluster.a")]),
            "[1].requiredClusterSelector.celSelector.celExpressions[1]: column 1",
        ),
        (any_of(&[operator]), "claimSelector: \"Is\""),
        (json!({"tolerations": [{"value": "v"}]}), "tolerations[0]: an empty key"),
        (
            json!({"tolerations": [{"operator": "Exists", "value": "v"}]}),
            "tolerations[0]: the operator Exists",
        ),
        (json!({"numberOfClusters": -1}), "numberOfClusters"),
        (json!({"prioritizerPolicy": {"mode": "Some"}}), "mode"),
        (only(json!({"builtIn": "ResourceAllocatableGPU"}), 1), "configurations[0]"),
        (only(json!({"type": "AddOn"}), 1), "needs addOn"),
        (
            json!({"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": -2}}}),
            "PerDecisionGroup",
        ),
    ] {
        let mut hub = three();
        let before = hub.place(json!({"numberOfClusters": 2}));
        let round = hub.place(spec.clone());
        assert!(said(&round, MISCONFIGURED).contains(place), "{round:?}");
        assert_eq!(round.pages, before.pages);
        hub.unbound = true;
        assert_eq!(hub.place(spec).chosen, [""; 0]);
    }
}

#[test]
fn a_placement_reads_only_the_fields_it_names() {
    let old = cluster("a", json!({}));
    let concerned = |spec: Value, status: Value| {
        let new = ManagedCluster { status: decode(status), ..old.clone() };
        let rules = Rules::compile(&decode(json!({"metadata": {}, "spec": spec})));
        rules.reads().overlap(Fields::changed(Some(&old), Some(&new)))
    };
    let (cpu, version) = (json!({"allocatable": {"cpu": 1}}), json!({"version": {"kubernetes": "v1"}}));
    let by_version = any_of(&[cel("managedCluster.status.version.kubernetes == 'v1'")]);
    assert!(!concerned(json!({}), cpu.clone()) && !concerned(by_version.clone(), cpu.clone()));
    assert!(
        concerned(by_version, version)
            && concerned(only(json!({"builtIn": "ResourceAllocatableCPU"}), 1), cpu)
    );
}

#[test]
fn sorting_by_score_puts_the_best_first_and_scores_alone_change_at_a_limited_rate() {
    let by_cpu = json!({"scoreCoordinate": {"builtIn": "ResourceAllocatableCPU"}, "weight": 1});
    let mut hub = Hub::default();
    for (second, sort_by, cpus, expected, updated) in [
        (0, "ClusterName", "1 3 2", "a b c", None),
        (1, "Score", "1 3 2", "b300 c200 a100", Some(1)),
        (2, "Score", "1 3 2", "b300 c200 a100", Some(1)),
        (30, "Score", "3 3 1", "b300 c200 a100", Some(1)),
        (31, "Score", "3 3 1", "a300 b300 c100", Some(31)),
        (32, "Score", "1 3", "b300 a100", Some(32)),
        (33, "ClusterName", "1 3", "a b", Some(32)),
    ] {
        let one = |(name, cpu)| {
            decode(json!({"metadata": {"name": name}, "status": {"allocatable": {"cpu": cpu}}}))
        };
        (hub.second, hub.clusters) = (second, ('a'..).zip(cpus.split(' ')).map(one).collect());
        let policy = json!({"configurations": [by_cpu]});
        let round =
            hub.place(json!({"sortBy": sort_by, "scoreRateLimit": "30s", "prioritizerPolicy": policy}));
        let entries = hub.decisions[0].status.decisions.iter();
        let shown: Vec<_> = entries
            .map(|entry| {
                format!("{}{}", entry.cluster_name, entry.score.map_or(String::new(), |s| s.to_string()))
            })
            .collect();
        assert_eq!((&*shown.join(" "), round.status.last_score_update_time), (expected, updated.map(at)));
    }
}
