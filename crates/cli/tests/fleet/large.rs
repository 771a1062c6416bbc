//! A fleet that is large enough to be read by its outline.

use futures::StreamExt;
use muster_api::names::cluster::{ACCEPTED, AVAILABLE, CLOCK_SYNCED, EVICTION_HELD, JOINED};
use muster_api::release::names::claim;
use muster_runtime::outline::LARGE;
use muster_runtime::{Request, account};
use serde_json::{Value, json};

use crate::installing::kubeconfig_of;
use crate::support::*;

fn conditions(usual: [&str; 3], odd: Option<(&str, &str)>) -> Value {
    let mut all = std::collections::BTreeMap::from(usual.map(|kind| (kind, "True")));
    all.extend(odd);
    let one = |(kind, status)| {
        json!({"type": kind, "status": status, "reason": "So", "message": "It is so", "observedGeneration": 1,
               "lastTransitionTime": "2020-01-01T00:00:00Z"})
    };
    all.into_iter().map(one).collect()
}

/// The first few clusters and works each have one thing amiss. No hub runs, and the works share a namespace.
async fn add(hub: &Api, number: usize) {
    let (name, odd_cluster, odd_work) = (
        format!("c{number:03}"),
        [(AVAILABLE, "Unknown"), (CLOCK_SYNCED, "False"), (EVICTION_HELD, "True")].get(number).copied(),
        [("Applied", "False"), ("Available", "False"), ("Healthy", "False"), ("Drifted", "True")]
            .get(number)
            .copied(),
    );
    let create = async |resource: &muster_api::Resource, namespace, spec: Value| {
        let object = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": name}, "spec": spec});
        hub.client.send(&Request::create(resource, namespace, &object)).await.unwrap();
    };
    create(CLUSTER, "", json!({"hubAcceptsClient": number != 3})).await;
    let claims = [(claim::VERSION, "1.0.0"), (claim::TARGET, "1.1.0")]
        .map(|(name, value)| json!({"name": name, "value": value}));
    let status = json!({"conditions": conditions([ACCEPTED, JOINED, AVAILABLE], odd_cluster), "version": {"kubernetes": "v1.34.3"},
                        "clusterClaims": claims[..if number == 4 { 2 } else { number % 2 }]});
    hub.patch_status(CLUSTER, &name, status).await;
    create(WORK, "c100", json!({})).await;
    let status = json!({"conditions": conditions(["Applied", "Available", "Healthy"], odd_work)});
    hub.patch_status(WORK, &format!("c100/{name}"), status).await;
}

#[tokio::test]
async fn status_and_why_say_the_same_of_a_large_fleet_and_read_only_what_is_amiss() {
    let rig = Rig::custom(|plane| plane).await;
    let hub = &rig.hub;
    hub.apply(&namespace("c100")).await;
    futures::stream::iter(0..LARGE + 10).for_each_concurrent(8, |number| add(hub, number)).await;
    hub.patch(WORK, "c100/c004", json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}})).await;
    // The audit log leaves administrators out.
    let reader = account::subject(&muster_api::Key::new("default", "default"));
    hub.apply(&account::binding("reader", &muster_api::Key::global("cluster-admin"), &[reader])).await;
    let reader = Api::open(kubeconfig_of(&rig, hub, "default/default").await.as_ref()).await;
    // The work that was edited has to have waited too long in both runs.
    tokio::time::sleep(std::time::Duration::from_secs(15)).await;

    let ask = async || {
        rig.requests();
        let (status, why) =
            (muster(&reader, "status -o json").await.json(), muster(&reader, "why -o json").await.json());
        let findings =
            why["findings"].as_array().unwrap().iter().map(|it| json!([it["cause"], it["affected"]]));
        let requests = rig
            .requests()
            .into_iter()
            .filter(|it| ["managedclusters", "manifestworks"].contains(&&*it.resource));
        let lists = requests.filter(|it| it.verb == "list" && !it.uri.contains("includeObject=None")).count();
        (status, findings.collect::<Vec<_>>(), lists)
    };
    let (status, findings, lists) = ask().await;
    assert_eq!((status["problems"].as_array().unwrap().len(), lists), (10, 0), "{:#}", status["problems"]);
    assert!(findings.len() >= 4, "{findings:?}");

    // Upstream's CRDs lack the columns.
    for resource in [CLUSTER, WORK] {
        let mut versions =
            hub.get(muster_api::builtin::CRD, &resource.to_string()).await["spec"]["versions"].take();
        versions[0]["additionalPrinterColumns"] = json!([]);
        hub.patch(muster_api::builtin::CRD, &resource.to_string(), json!({"spec": {"versions": versions}}))
            .await;
    }
    let whole =
        eventually("whole lists", async || Some(ask().await).filter(|(.., lists)| *lists >= 4).ok_or(()))
            .await;
    assert_eq!((whole.0, whole.1), (status, findings));
}
