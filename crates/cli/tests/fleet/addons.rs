//! Add-ons on a joined cluster: credentials, health, faults and removal.

pub mod fleets;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::addon::GROUP;
use muster_api::builtin::{CONFIG_MAP, CSR, LEASE, ROLE, ROLE_BINDING, SECRET, SERVICE_ACCOUNT};
use muster_api::lease::micro_time;
use muster_runtime::Scope;
use muster_runtime::certificate::{self, Name};
use serde_json::{Value, json};

use crate::support::addon::{MEMBER, client, object, offer, role, template};
use crate::support::{
    AGENT, Api, CLUSTER, HUB, Rig, WORK, condition, config_map, eventually, muster, namespace, text,
};

const HOME: &str = "open-cluster-management-agent-addon";

async fn until_told(rig: &Rig, addon: &str, kind: &str, wanted: &str, words: &str) -> Value {
    rig.hub.until_state(MEMBER, &rig.at(addon), kind, wanted).await;
    rig.hub.until(MEMBER, &rig.at(addon), |it| text(&condition(it, kind)["message"]).contains(words)).await
}

fn decoded(secret: &Value, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap()).unwrap()
}

/// The hub as a pod would reach it with this Secret mounted.
async fn as_mounted(secret: &Value) -> (Api, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    for key in secret["data"].as_object().unwrap().keys() {
        std::fs::write(dir.path().join(key), decoded(secret, key)).unwrap();
    }
    (Api::open(&dir.path().join("kubeconfig")).await, dir)
}

async fn may_list(api: &Api, resource: &muster_api::Resource, namespace: &str) -> bool {
    api.client.list::<Value>(&Scope::all(resource).within(namespace)).await.is_ok()
}

async fn leftovers(rig: &Rig) -> Vec<Value> {
    let mut all = Vec::new();
    let selector = format!("muster.dev/addon,open-cluster-management.io/cluster-name={}", rig.name);
    for (api, resource) in
        [(&rig.hub, ROLE_BINDING), (&rig.hub, ROLE), (&rig.hub, SERVICE_ACCOUNT), (&rig.cluster, SECRET)]
    {
        all.extend(api.list(Scope::all(resource).labelled(&selector).metadata_only()).await);
    }
    [all, rig.hub.list(Scope::all(WORK).within(&rig.name).metadata_only()).await].concat()
}

#[tokio::test]
async fn a_template_registers_survives_its_faults_and_leaves_nothing() {
    let rig = Rig::joined().await;
    let (hub, name) = (&rig.hub, &rig.name);
    let enable = async || muster(hub, &format!("addon enable notes --to {name}")).await;
    enable().await.says(1, &["offers no add-on notes"]);
    hub.apply(&offer("notes")).await;
    enable().await.says(1, &["There is no AddOnTemplate notes"]);

    let signer = json!({"signerName": "example.com/notes", "signingCA": {"namespace": name, "name": "authority"},
                        "subject": {"user": "u", "groups": ["a", "b", "c"], "organizationUnit": ["o"]}});
    let credentials =
        json!([client("notes-maps"), client("notes-pods"), {"type": "CustomSigner", "customSigner": signer}]);
    let notes = config_map(&format!("{HOME}/notes"), json!({"of": "{{CLUSTER_NAME}}", "word": "{{WORD}}"}));
    for object in [
        role("notes-maps", "configmaps"),
        role("notes-pods", "pods"),
        template("notes", &[notes], credentials),
    ] {
        hub.apply(&object).await;
    }
    until_told(&rig, "notes", "VariablesDefined", "False", "{{WORD}}").await;
    grants(&rig).await;
    enable().await.says(0, &["healthy"]);
    hub.until(CLUSTER, name, |it| {
        it["metadata"]["labels"]["feature.open-cluster-management.io/addon-notes"] == "available"
    })
    .await;

    let (mounted, _dir) =
        as_mounted(&rig.cluster.get(SECRET, &format!("{HOME}/notes-hub-kubeconfig")).await).await;
    assert!(may_list(&mounted, CONFIG_MAP, name).await);
    assert!(!may_list(&mounted, CONFIG_MAP, "default").await && !may_list(&mounted, SECRET, name).await);
    forgery(&rig).await;
    faults(&rig).await;

    // Neither process finds anything to do when it starts again.
    rig.assert_quiet().await;
    tokio::join!(rig.kill(HUB), rig.kill(AGENT));
    rig.start_hub("").await;
    rig.spawn_agent("");
    rig.lab().wait_ready(AGENT).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let writes = rig.writes();
    let kinds = ["managedclusteraddons", "manifestworks", "rolebindings", "certificatesigningrequests"];
    assert!(writes.iter().all(|it| !kinds.contains(&it.resource.as_str())), "{writes:#?}");

    muster(hub, &format!("addon disable notes --from {name}")).await.says(0, &["is removed"]);
    eventually("nothing to be left", async || leftovers(&rig).await.pop().map_or(Ok(()), Err)).await;
    assert!(rig.cluster.get(CONFIG_MAP, &format!("{HOME}/notes")).await.is_null());
    hub.until(CLUSTER, name, |it| !it["metadata"]["labels"].to_string().contains("addon-notes")).await;
    eventually("its rights to end", async || {
        if may_list(&mounted, CONFIG_MAP, name).await { Err(()) } else { Ok(()) }
    })
    .await;
}

/// The hub says what it may not do, and goes on once it may.
async fn grants(rig: &Rig) {
    let allow = async |role: &str| {
        let manager = json!({"kind": "ServiceAccount", "namespace": "open-cluster-management-hub", "name": "addon-manager-controller-sa"});
        let binding = json!({"apiVersion": ROLE_BINDING.api_version(), "kind": "RoleBinding", "metadata": {"namespace": rig.name, "name": role},
                             "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [manager]});
        rig.hub.apply(&binding).await
    };
    until_told(
        rig,
        "notes",
        "Healthy",
        "False/RbacForbidden",
        "kubectl create clusterrolebinding muster-notes-pods",
    )
    .await;
    allow("notes-pods").await;
    until_told(rig, "notes", "RegistrationApplied", "False", "may not read it").await;
    let key = rcgen::KeyPair::generate().unwrap();
    let authority = rcgen::CertificateParams::default().self_signed(&key).unwrap();
    let data = json!({"tls.crt": authority.pem(), "tls.key": key.serialize_pem()});
    rig.hub.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": rig.name, "name": "authority"}, "stringData": data})).await;
    rig.hub.apply(&role("notes-secrets", "secrets")).await;
    allow("notes-secrets").await;
    until_told(rig, "notes", "Healthy", "True", "").await;

    let place = format!("{HOME}/notes-example.com-notes-client-cert");
    let first = rig.cluster.get(SECRET, &place).await;
    assert_eq!(decoded(&first, "cluster-name"), rig.name);
    rig.cluster.patch(SECRET, &place, json!({"data": {"tls.crt": null}})).await;
    rig.cluster
        .until(SECRET, &place, |it| it["data"]["tls.crt"].is_string() && it["data"] != first["data"])
        .await;
}

/// Even the cluster's own agent gets no more than the template says.
async fn forgery(rig: &Rig) {
    let identity = rig.cluster.get(SECRET, "open-cluster-management-agent/hub-kubeconfig-secret").await;
    let (agent, _dir) = as_mounted(&identity).await;
    let own = muster_fleet::addon::identity::standard(&muster_api::Key::new(&rig.name, "notes"));
    let groups = &[own.groups, vec!["admins".into()]].concat();
    let request = certificate::request(
        Name { user: &own.user, groups, ..Name::default() },
        &certificate::new_key().unwrap(),
    );
    let labels = json!({"open-cluster-management.io/cluster-name": rig.name, "open-cluster-management.io/addon-name": "notes"});
    let spec = json!({"request": BASE64_STANDARD.encode(request.unwrap()), "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]});
    let csr = json!({"metadata": {"name": "forged", "labels": labels}, "spec": spec});
    agent.client.send(&muster_runtime::Request::create(CSR, "", &csr)).await.unwrap();
    rig.until_logged(HUB, "stays pending: it asks for the groups").await;
    assert_eq!(rig.hub.get(CSR, "forged").await["status"], json!({}));
}

/// Each is named, and what runs stays as it is.
async fn faults(rig: &Rig) {
    const HOSTILE: &str = "a\", \"injected\": \"{{CLUSTER_NAME}}";
    let (hub, notes) = (&rig.hub, format!("{HOME}/notes"));
    let configure = async |resource: &str, name: &str| {
        let config = json!({"group": GROUP, "resource": resource, "namespace": rig.name, "name": name});
        hub.patch(MEMBER, &rig.at("notes"), json!({"spec": {"configs": [config]}})).await
    };
    for (name, variables) in [("full", json!([{"name": "WORD", "value": HOSTILE}])), ("empty", json!([]))] {
        hub.apply(&object("AddOnDeploymentConfig", &rig.at(name), json!({"customizedVariables": variables})))
            .await;
    }
    configure("addondeploymentconfigs", "full").await;
    let running = rig
        .cluster
        .until(CONFIG_MAP, &notes, |it| it["data"] == json!({"of": rig.name, "word": HOSTILE}))
        .await;
    for (resource, name, cause, words) in [
        ("addondeploymentconfigs", "absent", "ConfigMissing", "There is no AddOnDeploymentConfig"),
        ("addondeploymentconfigs", "empty", "ManifestInvalid", "no value for {{WORD}}"),
        ("widgets", "full", "ConfigurationUnsupported", "widgets.addon"),
    ] {
        configure(resource, name).await;
        until_told(rig, "notes", "Healthy", &format!("False/{cause}"), words).await;
        muster(hub, "addon status").await.says(1, &[cause, words]);
        let secret = format!("{HOME}/notes-hub-kubeconfig");
        if name == "absent" {
            rig.cluster.delete(SECRET, &secret).await;
            rig.cluster.until(SECRET, &secret, Value::is_object).await;
        }
        muster(hub, &format!("why managedclusteraddon/notes --cluster {}", rig.name)).await.says(1, &[words]);
    }
    configure("addondeploymentconfigs", "full").await;
    let member = until_told(rig, "notes", "Healthy", "True", "").await;
    let reference = &member["status"]["configReferences"][0];
    assert_eq!(
        (&reference["lastAppliedConfig"], rig.cluster.get(CONFIG_MAP, &notes).await),
        (&reference["desiredConfig"], running)
    );
}

/// The hub's own cluster stands for the hosting one.
#[tokio::test]
async fn a_hosted_add_on_has_its_pods_and_credentials_on_the_hosting_cluster() {
    let rig = Rig::joined().await;
    let (hub, place, host) = (&rig.hub, rig.at("far"), format!("{}-host", rig.name));
    let mut there = config_map(&rig.at("there"), json!({}));
    there["metadata"]["annotations"] = json!({format!("{GROUP}/hosted-manifest-location"): "hosting"});
    let mut member = object(
        &MEMBER.kind,
        &place,
        json!({"configs": [{"group": GROUP, "resource": "addondeploymentconfigs", "namespace": rig.name, "name": "far"}]}),
    );
    member["metadata"]["annotations"] = json!({format!("{GROUP}/hosting-cluster-name"): host});
    let config = object("AddOnDeploymentConfig", &place, json!({"agentInstallNamespace": rig.name}));
    for object in [
        template("far", &[namespace("far"), there], json!([{"type": "KubeClient"}])),
        config,
        offer("far"),
        member,
    ] {
        hub.apply(&object).await;
    }
    hub.until_state(MEMBER, &place, "HostingClusterValidity", "False").await;
    fleets::admit(hub, &host).await;
    until_told(&rig, "far", "Healthy", "False", "--hosting-kubeconfig").await;
    rig.kill(AGENT).await;
    rig.spawn_agent(&format!("--hosting-kubeconfig {}", hub.kubeconfig.display()));
    hub.until(SECRET, &rig.at("far-hub-kubeconfig"), Value::is_object).await;
    let work = format!("{host}/addon-far-deploy-hosting-{}-0", rig.name);
    assert_eq!(hub.get(WORK, &work).await["spec"]["workload"]["manifests"][0]["metadata"]["name"], "there");
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("there")).await.is_null());

    hub.delete(MEMBER, &place).await;
    for (resource, place) in [(MEMBER, place), (WORK, work), (SECRET, rig.at("far-hub-kubeconfig"))] {
        hub.until_gone(resource, &place).await;
    }
}

#[tokio::test]
async fn an_add_on_with_its_own_manager_gets_tokens_and_is_judged_by_its_lease() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    rig.enrol("--addon-auth token").await;
    let (hub, place) = (&rig.hub, rig.at("own"));
    rig.cluster.apply(&namespace(&rig.name)).await;
    hub.apply(&object(&MEMBER.kind, &place, json!({"installNamespace": rig.name}))).await;
    hub.until_state(MEMBER, &place, "Available", "Unknown/ManagedClusterAddOnLeaseNotFound").await;
    let renewed = |seconds| json!({"renewTime": micro_time(jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds))});
    let lease = json!({"apiVersion": LEASE.api_version(), "kind": "Lease", "metadata": {"namespace": rig.name, "name": "own"}, "spec": renewed(0)});
    rig.cluster.apply(&lease).await;
    hub.until_state(MEMBER, &place, "Available", "True/ManagedClusterAddOnLeaseUpdated").await;
    rig.cluster.patch(LEASE, &place, json!({"spec": renewed(298)})).await;
    hub.until_state(MEMBER, &place, "Available", "False/ManagedClusterAddOnLeaseUpdateStopped").await;

    hub.patch_status(
        MEMBER,
        &place,
        json!({"registrations": [{"signerName": "kubernetes.io/kube-apiserver-client"}]}),
    )
    .await;
    let member = hub.until_state(MEMBER, &place, "TokenRefreshed", "True").await;
    let user = format!("system:serviceaccount:{}:own-agent", rig.name);
    assert_eq!(member["status"]["registrations"][0]["subject"]["user"], user);
    // A token is good only for the account that it was made for.
    let (secret, first) =
        (rig.at("own-hub-kubeconfig"), rig.cluster.get(SECRET, &rig.at("own-hub-kubeconfig")).await);
    hub.delete(SERVICE_ACCOUNT, &rig.at("own-agent")).await;
    let second = rig.cluster.until(SECRET, &secret, |it| it["data"]["token"] != first["data"]["token"]).await;
    let refusal = as_mounted(&second).await.0.client.list::<Value>(&Scope::all(SECRET)).await.unwrap_err();
    assert!(refusal.to_string().contains(&user), "{refusal}");

    // An account that is someone else's is not taken over.
    let foreign = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": rig.name, "name": "taken-agent"}});
    hub.apply(&foreign).await;
    hub.apply(&object(&MEMBER.kind, &rig.at("taken"), json!({}))).await;
    hub.patch_status(MEMBER, &rig.at("taken"), json!({"registrations": member["status"]["registrations"]}))
        .await;
    hub.until_state(MEMBER, &rig.at("taken"), "TokenInfrastructureReady", "False").await;
    assert!(hub.get(ROLE, &rig.at("taken-token-role")).await.is_null());

    // Its Secret goes even if the agent is down at the time.
    rig.kill(AGENT).await;
    hub.delete(MEMBER, &place).await;
    rig.spawn_agent("");
    eventually("nothing to be left", async || leftovers(&rig).await.pop().map_or(Ok(()), Err)).await;
}
