//! The console of the README's fleet.

use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::NAMESPACE;
use muster_api::names::cluster::{ACCEPTED, AVAILABLE, JOINED};
use muster_api::release::names::claim;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::browser::{Browser, ENTER, RIGHT, TAB};
use crate::reader::Reader;
use crate::support::*;

const HOSTILE: &str = r#""'></td><img src=x onerror=alert(1)><script>alert(2)</script>"#;
const SECRET: &str = "correct-horse-battery";

struct Visit<'a> {
    reader: &'a Reader,
    browser: Browser,
    hub: Api,
    /// As `dev up` prints it, and without its path and token.
    url: String,
    site: String,
}

pub async fn visit(reader: &Reader) {
    let status: Value = serde_json::from_str(&reader.run("muster dev status -o json").await).unwrap();
    let (url, hub) = (text(&status["console"]).to_owned(), Api::open(&reader.kubeconfig("hub")).await);
    let site = url.split_once("/?").unwrap().0.into();
    let this = Visit { reader, browser: Browser::start().await, hub, url, site };
    this.strangers().await;
    this.pages().await;
    this.keys().await;
    this.hostile_cluster().await;
    this.outages().await;
    this.without_a_cluster().await;
    assert_eq!(this.browser.complaints().await, [Value::Null; 0]);
}

impl Visit<'_> {
    async fn open(&self, path: &str, words: &[&str]) {
        self.browser.open(&format!("{}{path}", self.site)).await;
        self.browser.shows("#page", words).await;
    }

    async fn strangers(&self) {
        let (client, token) =
            (reqwest::Client::builder().no_proxy().build().unwrap(), self.url.split_once('?').unwrap().1);
        for (method, path, host, status) in [
            (Method::GET, "/".into(), "localhost", 401),
            (Method::POST, "/explain?token=0000000000000000".into(), "localhost", 401),
            (Method::GET, format!("/?{token}"), "rebound.example", 403),
            (Method::DELETE, format!("/clusters/cluster1?{token}"), "localhost", 405),
            (Method::GET, format!("/clusters/..%2F..%2Fsecrets?{token}"), "localhost", 404),
            (Method::GET, format!("/clusters/cluster1?{token}"), "localhost", 200),
        ] {
            let answer = client
                .request(method, format!("{}{path}", self.site))
                .header("host", host)
                .send()
                .await
                .unwrap();
            assert_eq!(answer.status(), status, "{path}");
            assert!(
                answer.headers()["content-security-policy"]
                    .to_str()
                    .unwrap()
                    .starts_with("default-src 'none'")
            );
            assert_eq!(answer.text().await.unwrap().contains("cluster1"), status == 200, "{path}");
        }
        self.open("/", &["has not been let in", "muster dev status"]).await;
        self.reader.run("! grep -r token= ~/.local/share/muster/dev/logs/console.log | grep -v =TOKEN").await;
        self.reader
            .run("muster console --address 0.0.0.0:0 2>&1 | grep loopback; [ ${PIPESTATUS[*]:0:1} = 2 ]")
            .await;
    }

    async fn pages(&self) {
        let browser = &self.browser;
        browser.open(&self.url).await;
        assert_eq!(browser.value("location.search").await, "");
        browser
            .shows("#troubles", &["pod-security-denied", "service-account-missing", "api-not-served"])
            .await;
        browser.shows(".chain", &["ManifestWork", "Deployment on cluster1", "ReplicaSet on cluster1"]).await;
        browser.shows(".grid .bad", &["cluster1", "Failing", "!cluster2"]).await;
        self.open("/?label=env%3Dprod&set=default&version=v1.34.3", &["1 of 2"]).await;
        self.open("/?set=absent", &["No cluster matches", "Clear the filters"]).await;
        self.open(
            "/clusters/cluster1",
            &["kubectl create serviceaccount reporter", "demo/shop", "id.k8s.io", "muster detach cluster1"],
        )
        .await;
        self.open("/rollouts", &["demo/payments", "Halted", "demo/shop", "Complete"]).await;
        self.open(
            "/rollouts/demo/payments",
            &["Group 0 canary", "1 failed", "Pending", "History", "muster rollout undo payments -n demo"],
        )
        .await;
        self.open("/placements", &["demo/europe", "Satisfied"]).await;
        self.open("/placements/demo/europe", &["chooses 1 of 2", "region In eu"]).await;
        self.open("/why", &["ManifestWorkReplicaSet", "api-not-served"]).await;
        self.open("/catalogs", &["sample"]).await;
        browser.click("th a").await;
        browser.click("th a").await;
        browser.shows("svg text", &["2.0.0 · head", "1.1.1 · deprecated"]).await;
        assert_eq!(browser.value("document.querySelectorAll('.channel svg > path').length").await, 7);
        assert_eq!(
            browser
                .value("performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin))")
                .await,
            json!([])
        );

        let ground = async || browser.value("getComputedStyle(document.body).backgroundColor").await;
        let light = ground().await;
        browser.click("#theme").await;
        self.open("/nowhere", &["There is no page"]).await;
        assert_ne!(ground().await, light);
    }

    async fn keys(&self) {
        let browser = &self.browser;
        self.open("/", &["cluster2"]).await;
        browser.press("/PROD").await;
        browser.shows(".grid", &["cluster2", "!cluster1"]).await;
        assert_eq!(browser.value("location.search").await, "?q=PROD");
        self.open("/", &["cluster2"]).await;
        browser.press(&format!("/{}{RIGHT}{ENTER}", TAB.repeat(5))).await;
        browser.shows("h1", &["cluster2", "Healthy"]).await;
    }

    /// It appears and goes while a page is open, and says whatever it can in markup.
    async fn hostile_cluster(&self) {
        let (browser, hub) = (&self.browser, &self.hub);
        self.open("/", &["cluster2"]).await;
        browser.click("#troubles summary").await;
        browser.fill("#label", "!absent").await;
        hub.apply(&json!({"apiVersion": CLUSTER.api_version(), "kind": CLUSTER.kind, "metadata": {"name": "evil"}, "spec": {"hubAcceptsClient": true}})).await;
        browser.shows(".grid .idle", &["evil", "Not joined"]).await;
        assert_eq!(
            browser
                .value("[document.activeElement.value, document.querySelectorAll('.finding[open]').length]")
                .await,
            json!(["!absent", 1])
        );

        hub.until_state(CLUSTER, "evil", ACCEPTED, "True").await;
        let said = |kind: &str, status: &str, reason: &str, message: &str| json!({"type": kind, "status": status, "reason": reason, "message": message, "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let claims =
            [HOSTILE, claim::VERSION, claim::UNHEALTHY].map(|name| json!({"name": name, "value": HOSTILE}));
        let conditions = [ACCEPTED, JOINED, AVAILABLE].map(|kind| said(kind, "True", "So", HOSTILE));
        let status = json!({"conditions": conditions, "version": {"kubernetes": HOSTILE}, "capacity": {HOSTILE: "1"}, "clusterClaims": claims});
        hub.patch_status(CLUSTER, "evil", status).await;
        let manifests = json!([
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": SECRET}, "data": {"b": BASE64_STANDARD.encode(SECRET)}},
            {"apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterExtension", "metadata": {"name": "x"}, "spec": {"source": {"catalog": {"packageName": HOSTILE}}}},
        ]);
        let metadata = json!({"namespace": "evil", "name": "w"});
        hub.apply(&json!({"apiVersion": WORK.api_version(), "kind": WORK.kind, "metadata": metadata, "spec": {"workload": {"manifests": manifests}}})).await;
        let told =
            format!("It logged {HOSTILE} password={SECRET} Chain: Pod shop/<b>p</b>. Next: Run `{HOSTILE}`");
        hub.patch_status(
            WORK,
            "evil/w",
            json!({"conditions": [said("Healthy", "False", "ContainerExits", &told)]}),
        )
        .await;
        hub.apply(&addon::object("ManagedClusterAddOn", "evil/notes", json!({}))).await;

        let is_only_text = async |words: &[&str]| {
            browser.shows("#page", &[&[HOSTILE], words].concat()).await;
            assert_eq!(
                browser.value("document.querySelectorAll('#page :is(img, script, b)').length").await,
                0
            );
            let source = browser.value("document.documentElement.outerHTML").await;
            assert!(
                ![SECRET, &BASE64_STANDARD.encode(SECRET)].iter().any(|it| text(&source).contains(it)),
                "{source}"
            );
        };
        is_only_text(&["container-exits", "shop/<b>p</b>"]).await;
        let escaped = percent_encoding::utf8_percent_encode(HOSTILE, percent_encoding::NON_ALPHANUMERIC);
        for (path, words) in [
            (format!("/?q={escaped}&set={escaped}&cause={escaped}"), &[][..]),
            (format!("/clusters/{escaped}"), &["There is no cluster"]),
            ("/clusters/evil".into(), &["Operators", "Add-ons", "notes", "Release", "Capacity"]),
        ] {
            self.open(&path, &[]).await;
            is_only_text(words).await;
        }
        self.reader.run("muster detach evil --force").await;
        browser.shows("#page", &["There is no cluster evil"]).await;
        hub.until_gone(NAMESPACE, "evil").await;

        self.open("/explain", &[]).await;
        let log = format!(
            "api-0  0/1  CrashLoopBackOff  5  9m\n$ kubectl logs api-0\nfatal: {HOSTILE} password={SECRET}"
        );
        browser.fill("#pasted", &log).await;
        browser.click("button.primary").await;
        is_only_text(&["container-exits"]).await;
    }

    async fn outages(&self) {
        let browser = &self.browser;
        self.open("/", &["cluster2"]).await;
        self.reader.run("muster dev stop console").await;
        browser.shows("#offline:not([hidden])", &["does not answer", "muster console"]).await;
        self.reader.run("muster dev stop hub && muster dev start console").await;
        browser
            .shows(
                "#offline:not([hidden]), #page",
                &["hub-not-running", "muster dev start hub", "!does not answer"],
            )
            .await;
        self.reader.run("muster dev start hub").await;
        browser.shows("#page", &["!hub-not-running"]).await;
    }

    async fn without_a_cluster(&self) {
        let mut console =
            tokio::process::Command::from(self.reader.shell("KUBECONFIG=absent exec muster console"));
        let mut console = console.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(console.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        let browser = &self.browser;
        browser.open(line.rsplit(' ').next().unwrap()).await;
        browser.shows("#page", &["No fleet to show", "--kubeconfig", "muster dev up --demo"]).await;
        browser.click("#page a[href='/explain']").await;
        browser.click("button.primary").await;
        browser.shows("#answer", &["Nothing in it could be read"]).await;
        let dump = crate::reader::root().join("crates/diagnose/tests/diagnosis/cases/flag-unknown.dump");
        browser.fill("#dump", dump.canonicalize().unwrap().to_str().unwrap()).await;
        browser.shows("#answer .chain", &["Pod"]).await;
    }
}
