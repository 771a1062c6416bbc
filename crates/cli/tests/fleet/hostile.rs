//! What can be done with a cluster's credentials, or with the hub's, beyond their purpose.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::Kind;
use muster_api::builtin::CSR;
use muster_api::csr::CLIENT_SIGNER;
use muster_api::names::label::CLUSTER_NAME;
use muster_api::placement::Placement;
use muster_fleet::admission::grantor;
use muster_fleet::registration::grants::{Part, Standing, rule};
use muster_fleet::registration::ration::BURST;
use muster_fleet::registration::subject::{Subject, USAGES, cluster_group, shared_group};
use muster_runtime::certificate::{self, Name};
use muster_runtime::{Request, Scope};
use serde_json::{Value, json};

use crate::addons::fleets::admit;
use crate::identity::stored;
use crate::support::*;

fn signing_request(subject: &Subject) -> Request {
    let (user, groups) = (&subject.common_name(), &[cluster_group(&subject.cluster), shared_group()]);
    let request =
        certificate::request(Name { user, groups, ..Name::default() }, &certificate::new_key().unwrap());
    let metadata = json!({"generateName": "asked-", "labels": {CLUSTER_NAME: subject.cluster}});
    let spec = json!({"request": BASE64_STANDARD.encode(request.unwrap()), "signerName": CLIENT_SIGNER, "usages": USAGES});
    Request::create(CSR, "", &json!({"metadata": metadata, "spec": spec}))
}

#[tokio::test]
async fn the_hub_can_give_out_only_a_clusters_rights() {
    let rig = Rig::new().await;
    let hub = Api::open(rig.account(HUB).as_ref()).await.client;
    let name = Part::Role.key(&rig.name);
    let standing = Standing { name: &rig.name, accepted: true, by_token: false };
    let changed = |part: Part, field: &str, value: Value| {
        let mut object = part.object(standing);
        muster_fleet::variation::merge(&mut object, json!({field: value}));
        Request::create(part.resource(), "", &object).dry_run()
    };
    let rules = |rule: Value| changed(Part::Role, "rules", json!([rule]));
    let own = rule("cluster.open-cluster-management.io", &["managedclusters"], &["get"]);
    for (request, allowed) in [
        (rules(own), true),
        (changed(Part::RoleBinding, "roleRef", json!({"name": name.name})), true),
        (rules(rule("", &["secrets"], &["get"])), false),
        (rules(rule("cluster.open-cluster-management.io", &["managedclusters", "*"], &["get"])), false),
        (rules(rule("cluster.open-cluster-management.io", &["managedclusters"], &["get", "delete"])), false),
        (rules(json!({"nonResourceURLs": ["*"], "verbs": ["get"]})), false),
        (changed(Part::Role, "aggregationRule", json!({"clusterRoleSelectors": [{}]})), false),
        (changed(Part::Role, "metadata", json!({"name": "another"})), false),
        (changed(Part::RoleBinding, "roleRef", json!({"name": "cluster-admin"})), false),
    ] {
        let refusal =
            hub.acting_as(&grantor::user()).send(&request).await.err().map(|error| error.to_string());
        assert_eq!(
            refusal.as_ref().map(|it| it.contains("only a cluster's rights")),
            (!allowed).then_some(true),
            "{refusal:?} {request:?}"
        );
    }
    assert_eq!(
        hub.send(&rules(rule("", &["secrets"], &["delete"]))).await.err().and_then(|it| it.code()),
        Some(403)
    );
}

#[tokio::test]
async fn a_flood_of_requests_and_an_outlandish_status_hold_up_nobody_else() {
    let rig = Rig::joined().await;
    let (hub, name, other) = (&rig.hub, &rig.name, format!("{}-other", rig.name));
    let identity = stored(&rig).await;
    rig.kill(AGENT).await;
    let [certificate, key] = ["tls.crt", "tls.key"].map(|it| BASE64_STANDARD.encode(&identity[it]));
    let hostile = hub.as_user(json!({"client-certificate-data": certificate, "client-key-data": key})).await;
    admit(hub, &other).await;
    hub.until_state(CLUSTER, &other, "HubAcceptedManagedCluster", "True").await;

    // A hub that starts finds them all waiting, the other cluster's among them.
    rig.kill(HUB).await;
    let flood = signing_request(&Subject { cluster: name.clone(), agent: identity["agent-name"].clone() });
    for _ in 0..5 * BURST {
        hostile.client.send(&flood).await.unwrap();
    }
    let subject = Subject { cluster: other.clone(), agent: "a".into() };
    let groups = [cluster_group(&other), shared_group(), "system:authenticated".into()];
    let renewal = signing_request(&subject)
        .impersonating(&subject.common_name(), &groups.each_ref().map(String::as_str));
    let renewal: Value = hub.client.ask(&renewal).await.unwrap();
    let started = std::time::Instant::now();
    rig.start_hub("").await;
    hub.until(CSR, text(&renewal["metadata"]["name"]), |it| it["status"]["certificate"].is_string()).await;
    rig.until_quiet().await;
    let all = hub.list(Scope::all(CSR).labelled(format!("{CLUSTER_NAME}={name}"))).await;
    let approved = all.iter().filter(|it| condition(it, "Approved").is_object()).count() as u64;
    // One is from its joining.
    let allowed = u64::from(BURST) + 2 + started.elapsed().as_secs();
    assert!((BURST.into()..=allowed).contains(&approved), "{approved} of {} are approved", all.len());

    let mut conditions = hub.get(CLUSTER, name).await["status"]["conditions"].take();
    let odd = json!({"type": "Odd", "status": "True", "reason": "Odd", "message": "", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    conditions.as_array_mut().unwrap().push(odd);
    let claims: Value =
        (0..1000).map(|number| json!({"name": format!("c{number}"), "value": "x".repeat(1000)})).collect();
    hostile.patch_status(CLUSTER, name, json!({"conditions": conditions, "clusterClaims": claims})).await;
    for object in addon::everywhere(name) {
        hub.apply(&object).await;
    }
    hub.until(Placement::RESOURCE, &rig.at("all"), |it| it["status"]["numberOfSelectedClusters"] == 2).await;
    assert_eq!(muster(hub, "status -o json").await.json()["clusters"].as_array().unwrap().len(), 2);
    hub.sweep(Scope::all(CSR)).await;
    hub.delete(muster_api::builtin::NAMESPACE, name).await;
}
