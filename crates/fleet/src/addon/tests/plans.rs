use std::collections::BTreeMap;

use muster_api::addon::GROUP;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{NOW, conditions, read, state};
use crate::addon::config::{self, Setting};
use crate::addon::plan::{self, Hold, Observed, Order, Orders, Plan, Route};
use crate::addon::{Member, Offer, member};
use crate::rollout::choice::{Group, Unusable};
use crate::rollout::pace::Pace;

fn named(resource: &str, name: &str) -> Value {
    json!({"group": GROUP, "resource": resource, "name": name})
}

fn offer(placements: Value) -> Offer {
    let sort =
        |resource, name| json!({"group": GROUP, "resource": resource, "defaultConfig": {"name": name}});
    let sorts = [sort("addontemplates", "t"), sort("addondeploymentconfigs", "__reserved_no_default__")];
    read(
        json!({"metadata": {"name": "a"}, "spec": {"supportedConfigs": sorts, "installStrategy": {"type": "Placements", "placements": placements}}}),
    )
}

/// Each letter is a cluster.
fn route(offer: &Offer, at: usize, clusters: &str) -> Route {
    let group =
        Group { index: 0, name: String::new(), clusters: clusters.chars().map(String::from).collect() };
    Ok((Pace::parse(&plan::placements(offer)[at].rollout_strategy).unwrap(), vec![group]))
}

fn member(cluster: &str, configs: Value) -> Member {
    read(
        json!({"metadata": {"namespace": cluster, "name": "a", "uid": cluster}, "spec": {"configs": configs}}),
    )
}

fn planned(offer: &Offer, routes: &[Route], members: &[Member], previous: &Orders, hash: &str) -> Plan {
    let members = &members.iter().map(|it| (it.metadata.namespace.as_str(), it)).collect();
    let hash_of = &|it: &Setting| (it.key.name != "absent").then(|| hash.to_owned());
    plan::plan(
        &Observed {
            offer,
            routes,
            members,
            previous,
            hash_of,
            obstacle: &|_| None,
            cycle: None,
            is_arriving: &|it| it == "r",
        },
        NOW,
    )
}

fn shown(orders: &Orders) -> Vec<String> {
    let one = |(cluster, order): (_, &Order)| match order {
        Order::Remove(_) => format!("{cluster} goes"),
        Order::Keep { hold: Some(Hold::Fault(cause, _)), .. } => format!("{cluster} {cause}"),
        Order::Keep { wanted, .. } => {
            format!("{cluster}{}", wanted.iter().fold(String::new(), |all, it| format!("{all} {}", it.key)))
        }
    };
    orders.iter().map(one).collect()
}

#[test]
fn a_members_configs_override_the_last_placements_which_override_the_defaults() {
    let configs = ["p1", "p2"].map(|it| named("addondeploymentconfigs", it));
    let offer = offer(
        json!([{"name": "p", "configs": configs}, {"name": "q", "configs": [named("addontemplates", "q")]}]),
    );
    let members = [
        member("c", json!([named("addondeploymentconfigs", "own")])),
        member("d", json!([named("addontemplates", "absent")])),
        member("e", json!([named("others", "x")])),
        member("z", json!([])),
    ];
    let plan =
        planned(&offer, &[route(&offer, 0, "abcde"), route(&offer, 1, "b")], &members, &Orders::new(), "1");
    assert_eq!(
        shown(&plan.orders),
        ["a p1 p2 t", "b q", "c own t", "d ConfigMissing", "e ConfigurationUnsupported", "z goes"]
    );
    assert!(!json!(plan.status).to_string().contains("reserved"));
}

#[test]
fn nothing_is_removed_while_a_placement_cannot_be_read() {
    let (offer, members) = (offer(json!([{"name": "p"}, {"name": "q"}])), [member("z", json!([]))]);
    let previous = Orders::from([("z".into(), Order::Remove("z".into()))]);
    let with = |why| planned(&offer, &[route(&offer, 0, "a"), Err(why)], &members, &previous, "1");
    assert_eq!(with(Unusable::Incomplete).orders, Orders::new());
    let plan = with(Unusable::Missing);
    assert_eq!(shown(&plan.orders), ["a t", "z PlacementUnsatisfied"]);
    assert_eq!(state(plan.status.install_progressions[1].conditions.first()), "False/Failed");
}

#[test]
fn no_member_falls_back_to_an_earlier_placement_or_goes_before_its_cluster_is_back() {
    let offer = offer(json!([{"name": "p"}, {"name": "q"}]));
    let mut members = ["a", "r", "s"].map(|it| member(it, json!([])));
    member::configure(
        &mut members[0].status,
        &[Setting::named(&read(named("addontemplates", "newer")))],
        None,
        NOW,
    );
    members.iter_mut().for_each(|it| it.metadata.owner_references.push(Default::default()));
    let with = |second| planned(&offer, &[route(&offer, 0, "a"), second], &members, &Orders::new(), "1");
    assert_eq!(shown(&with(Err(Unusable::Missing)).orders)[0], "a PlacementUnsatisfied");
    let plan = with(route(&offer, 1, ""));
    assert_eq!((shown(&plan.orders), plan.wake.is_some()), (vec!["a t".into(), "s goes".into()], true));
}

#[test]
fn a_silent_cluster_holds_its_slot_only_until_the_rollout_has_completed_once() {
    let pace = json!({"type": "Progressive", "progressive": {"maxConcurrency": 1}});
    let (mut offer, mut members) =
        (offer(json!([{"name": "p", "rolloutStrategy": pace}])), [member("a", json!([]))]);
    let status = &mut members[0].status;
    member::configure(
        status,
        &[Setting { hash: "1".into(), ..Setting::named(&read(named("addontemplates", "t"))) }],
        None,
        NOW,
    );
    status.config_references[0].last_applied_config = status.config_references[0].desired_config.clone();
    for (health, clusters, starts) in
        [("Unknown", "ab", false), ("True", "a", false), ("Unknown", "ab", true)]
    {
        members[0].status.conditions = read(conditions(&format!("Configured=True Healthy={health}")));
        let plan = planned(&offer, &[route(&offer, 0, clusters)], &members, &Orders::new(), "1");
        assert_eq!(matches!(plan.orders.get("b"), Some(Order::Keep { hold: None, .. })), starts);
        offer.status = plan.status;
    }
}

#[test]
fn only_annotations_that_were_copied_from_the_cluster_are_taken_off_again() {
    let [copied, own] = ["copied", "own"].map(|it| format!("{GROUP}/{it}"));
    let member = read(json!({"annotations": {&copied: "x", &own: "x", "muster.dev/mirrored": copied}}));
    let patch = member::adoption(&member, &offer(json!([])), Some(&Default::default())).unwrap();
    assert_eq!(patch["metadata"]["annotations"], json!({copied: null, "muster.dev/mirrored": null}));
}

#[test]
fn the_hash_is_of_the_json_that_go_writes() {
    let object = json!({"kind": "K", "apiVersion": "v", "metadata": {}, "status": {}, "data": {"b": 1, "a": "<&>\u{2028}é"}});
    assert_eq!(
        config::spec_hash(&object),
        crate::sha256_hex(r#"{"data":{"a":"\u003c\u0026\u003e\u2028é","b":1}}"#.as_bytes())
    );
}

#[test]
fn a_cycle_is_named_only_to_those_in_it() {
    let after = BTreeMap::from([("a", "b"), ("b", "cd"), ("c", "a"), ("e", "a"), ("f", "f")]);
    let cycle = |name| {
        format!(
            "{:?}",
            plan::cycle(name, |it| after.get(it).unwrap_or(&"").chars().map(String::from).collect())
        )
    };
    assert!(cycle("a").contains(": a > b > c > a.") && cycle("f").contains(": f > f."));
    assert_eq!([cycle("d"), cycle("e")], ["None"; 2]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Members take their orders up late and in any order, and clusters join meanwhile.
    #[test]
    fn a_rollout_never_has_more_clusters_changing_than_allowed(
        slots in 1..3_usize,
        events in prop::collection::vec((0..6_usize, 0..4_u8), 0..60),
    ) {
        let offer = offer(json!([{"name": "p", "rolloutStrategy": {"type": "Progressive", "progressive": {"maxConcurrency": slots}}}]));
        let mut members: Vec<_> = "abcdef".chars().map(|it| member(&it.to_string(), json!([]))).collect();
        let (mut orders, mut chosen) = (Orders::new(), String::from("def"));
        for (at, event) in events {
            orders = planned(&offer, &[route(&offer, 0, &chosen)], &members, &orders, "1").orders;
            let is_told = |it: &&Member| matches!(orders[&it.metadata.namespace], Order::Keep { hold: None, .. });
            let changing = members.iter().filter(is_told).filter(|it| !it.status.conditions.is_true("Healthy"));
            prop_assert!(changing.count() <= slots);

            let Member { metadata, status, .. } = &mut members[at];
            match (event, &orders[&metadata.namespace]) {
                (_, Order::Remove(_)) => chosen += &metadata.namespace,
                (0 | 1, Order::Keep { wanted, hold, .. }) => member::configure(status, wanted, hold.as_ref(), NOW),
                _ if status.config_references.is_empty() => {}
                _ => {
                    status.conditions = read(conditions("Configured=True Healthy=True"));
                    status.config_references.iter_mut().for_each(|it| it.last_applied_config = it.desired_config.clone());
                }
            }
        }
    }
}
