//! The hub's metrics, as a scraper sees them.

use muster_api::builtin::{CSR, NAMESPACE};
use muster_api::csr::{Csr, Progress};
use muster_api::names::place::METRICS_ROLE;
use muster_fleet::registration::subject::Certificate;
use muster_lab::programs::Program;
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::support::scraper::{Scraper, token_of};
use crate::support::*;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/prometheus/alerts.yaml");
const PROMETHEUS: &str = "muster-prometheus";
const STANDBY: &str = "muster-standby";

/// Has a real Prometheus scrape the hub, with the alert rules loaded, until each query has a result.
async fn until_prometheus_finds(rig: &Rig, token: &str, queries: &[&str]) {
    let (folder, port) = (tempfile::tempdir().unwrap(), rig.lab().port(PROMETHEUS).unwrap());
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [RULES],
        "scrape_configs": [{
            "job_name": "hub", "scheme": "https", "bearer_token": token, "tls_config": {"insecure_skip_verify": true},
            "static_configs": [{"targets": [format!("127.0.0.1:{}", rig.metrics_port(HUB))]}],
        }],
    });
    std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let mut command = std::process::Command::new(Program::Prometheus.find().await.unwrap());
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    command.arg("--config.file").arg(folder.path().join("prometheus.yml"));
    command.arg("--storage.tsdb.path").arg(folder.path().join("data"));
    rig.lab().spawn(PROMETHEUS, command).unwrap();

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let ask = async |path: &str, query: &str| {
        let url = format!("http://127.0.0.1:{port}/api/v1/{path}");
        let url = reqwest::Url::parse_with_params(&url, [("query", query)]).unwrap();
        let body = client.get(url).send().await.ok()?.bytes().await.ok()?;
        Some(serde_json::from_slice::<Value>(&body).ok()?["data"].take())
    };
    for query in queries {
        let found = async || ask("query", query).await.filter(|data| data["result"][0].is_object());
        eventually(query, async || found().await.ok_or_else(|| rig.log(PROMETHEUS))).await;
    }
    eventually("every rule to be evaluated", async || {
        let rules = ask("rules", "").await.unwrap()["groups"][0]["rules"].take();
        if rules.as_array().unwrap().iter().all(|rule| rule["health"] == "ok") { Ok(()) } else { Err(rules) }
    })
    .await;
    assert_eq!(ask("metadata", "").await.unwrap()["rest_client_requests_total"][0]["type"], "counter");
    rig.kill(PROMETHEUS).await;
}

#[tokio::test]
async fn a_scrape_describes_the_fleet_to_those_who_may_see_it() {
    let rig = Rig::joined().await;
    let (name, scraper) = (&rig.name, Scraper::of(&rig, HUB, None));
    let (token, stranger) = (token_of(&rig, "scraper", true).await, token_of(&rig, "stranger", false).await);
    assert_eq!(scraper.get("/healthz", None).await, (200, "ok\n".into()));
    for token in [None, Some(""), Some("not-a-token")] {
        assert_eq!(scraper.get("/metrics", token).await.0, 401, "{token:?}");
    }
    let (code, advice) = scraper.get("/metrics", Some(&stranger)).await;
    assert!(code == 403 && advice.contains(METRICS_ROLE), "{code} {advice}");

    let uid = async |api: &Api| api.get(NAMESPACE, "kube-system").await["metadata"]["uid"].clone();
    let (cluster_id, hub_id) = (uid(&rig.cluster).await, uid(&rig.hub).await);
    let version = &rig.until_available("True").await["status"]["version"]["kubernetes"];
    let requests: Vec<Csr> = rig.hub.client.list(&Scope::all(CSR)).await.unwrap();
    let Progress::Issued(pem) = requests[0].status.progress() else { panic!("{requests:?}") };
    let expires = Certificate::parse(&pem).unwrap().not_after.as_second();
    let expiry = format!(
        r#"muster_cluster_certificate_expiration_timestamp_seconds{{cluster_name="{name}"}} {expires}"#
    );
    let identity = format!(
        r#"a_managed_cluster{{cluster_name="{name}",cluster_id={cluster_id},type="Other",version={version},cluster_infrastructure_provider="Other",hub_id={hub_id}}} 1"#
    );
    scraper
        .until(
            &token,
            &[&identity, &expiry, "muster_hub_leader 1", r#"muster_clusters{state="available"} 1"#],
        )
        .await;

    // What a cluster claims is anyone's text.
    let odd = format!("{name}-odd");
    rig.hub.apply(&json!({"apiVersion": CLUSTER.api_version(), "kind": CLUSTER.kind, "metadata": {"name": odd}, "spec": {}})).await;
    rig.hub
        .patch_status(
            CLUSTER,
            &odd,
            json!({"clusterClaims": [{"name": "id.k8s.io", "value": "\"} 1\nforged 1\\"}]}),
        )
        .await;
    let escaped = format!(
        r#"a_managed_cluster{{cluster_name="{odd}",cluster_id="\"}} 1\nforged 1\\",type="",version="",cluster_infrastructure_provider="",hub_id={hub_id}}} 1"#
    );
    let pending = format!(r#"muster_cluster_state{{cluster_name="{odd}",state="pending"}} 1"#);
    let text = scraper.until(&token, &[&escaped, &pending, r#"workqueue_depth{name="cluster"} 0"#]).await;
    let waiting = format!(r#"ALERTS{{alertname="MusterClusterAwaitsAcceptance",cluster_name="{odd}"}}"#);
    let queries = [r#"a_managed_cluster{cluster_id="\"} 1\nforged 1\\"}"#, "absent(forged)", &waiting];
    until_prometheus_finds(&rig, &token, &queries).await;
    for series in [
        r#"workqueue_adds_total{name="cluster"}"#,
        r#"workqueue_retries_total{name="cluster"}"#,
        r#"workqueue_work_duration_seconds_count{name="cluster"}"#,
        r#"rest_client_requests_total{method="PATCH",code="200"}"#,
        r#"rest_client_requests_total{method="WATCH",code="200"}"#,
        r#"rest_client_request_duration_seconds_count{method="GET"}"#,
    ] {
        assert!(text.contains(series), "{series} in {text}");
    }

    rig.requests();
    for _ in 0..5 {
        assert_eq!(scraper.get("/metrics", Some(&token)).await.0, 200);
    }
    assert!(rig.requests().iter().filter(|request| request.resource == "tokenreviews").count() <= 1);

    // An agent that does not say when its certificate expires is known by its signing request.
    rig.kill(AGENT).await;
    rig.hub.patch_status(CLUSTER, name, json!({"conditions": Value::Null})).await;
    rig.hub.delete(CLUSTER, &odd).await;
    let lines = [&expiry, r#"muster_clusters{state="joining"} 1"#, r#"muster_clusters{state="pending"} 0"#];
    let text =
        scraper.until(&token, &[&lines[..], &[r#"muster_clusters{state="leaving"} 0"#]].concat()).await;
    assert!(!text.contains(&odd) && !rig.log(HUB).contains(&token));
}

#[tokio::test]
async fn a_standby_serves_a_given_certificate_and_describes_the_fleet_only_once_it_leads() {
    let rig = Rig::new().await;
    rig.start_hub("--leader-lease 5s").await;
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let files = [
        ("tls.crt", made.cert.pem()),
        ("tls.key", made.signing_key.serialize_pem()),
        ("other.key", rcgen::KeyPair::generate().unwrap().serialize_pem()),
    ];
    let folder = tempfile::tempdir().unwrap();
    let [cert, key, other] = files.map(|(name, pem)| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    });
    let (hub, taken) =
        (format!("hub --kubeconfig {}", rig.account(HUB)), format!("127.0.0.1:{}", rig.metrics_port(HUB)));
    let refused =
        async |flags: String| muster(&rig.hub, &format!("{hub} --metrics-address {taken} {flags}")).await;
    refused(String::new())
        .await
        .says(1, &[&format!("cannot listen on {taken}"), "choose another with --metrics-address"]);
    refused(format!("--metrics-cert {cert}")).await.says(2, &["--metrics-key"]);
    refused(format!("--metrics-cert {cert} --metrics-key {other}"))
        .await
        .says(2, &["the key is not this certificate's"]);
    refused(format!("--metrics-cert {key} --metrics-key {key}")).await.says(2, &["no PEM certificate"]);
    refused(format!("--metrics-cert {cert}.gone --metrics-key {key}"))
        .await
        .says(2, &["cannot read", "tls.crt.gone"]);

    rig.spawn(STANDBY, &format!("{hub} --metrics-cert {cert} --metrics-key {key}"));
    rig.lab().wait_ready(STANDBY).await.unwrap();
    let (scraper, token) =
        (Scraper::of(&rig, STANDBY, Some(&made.cert.pem())), token_of(&rig, "scraper", true).await);
    let text = scraper.until(&token, &["muster_hub_leader 0"]).await;
    assert!(!text.contains("muster_clusters"), "{text}");
    rig.kill(HUB).await;
    scraper.until(&token, &["muster_hub_leader 1", r#"muster_clusters{state="available"} 0"#]).await;
    rig.kill(STANDBY).await;
}
