//! Audits of operators that really run. Each test has packages of its own, and looks only for their traces.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use muster_api::Resource;
use muster_api::builtin::{CLUSTER_ROLE, CRD, NAMESPACE, POD};
use muster_lab::node::REGISTRY;
use muster_runtime::Scope;
use muster_runtime::collect::Collector;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::fleet::*;
use crate::operators::tls_image;
use crate::shop::{self, Bundle};
use crate::support::*;

const VOLUME: &Resource = &Resource::cluster_scoped("", "v1", "PersistentVolume", "persistentvolumes");
const IDLE: &str = "sleep 1000";
/// Makes things that no manifest names, and calls its Cart ready. It never takes its finalizer off.
const OPERATOR: &str = r#"busybox --install -s /bin; cd /var/run/secrets/kubernetes.io/serviceaccount
call() {
  printf '%s %s HTTP/1.0\r\nUser-Agent: %s\r\nAuthorization: Bearer %s\r\nContent-Type: application/%s\r\nContent-Length: %s\r\n\r\n%s' \
    $1 $2 $NAME "$(cat token)" $3 ${#4} "$4" | openssl s_client -quiet -connect $KUBERNETES_SERVICE_HOST:443 2>/dev/null | head -1
}
echo "$NAME $VERSION starts with password=hunter2hunter2"
call POST /apis/rbac.authorization.k8s.io/v1/clusterroles json '{"metadata":{"name":"'$NAME'-at-run-time","finalizers":["example.com/held"]}}'
call POST /api/v1/namespaces/default/configmaps json '{"metadata":{"name":"'$NAME'-at-run-time"},"data":{"a":"b"}}'
until call PATCH /apis/$NAME.example.com/v1/namespaces/${WATCHED%%,*}/carts/example merge-patch+json \
  '{"metadata":{"finalizers":["example.com/held"]},"status":{"phase":"Ready"}}' | grep 200; do sleep 1; done
sleep 1000"#;

/// With one example, whose CRD promises a status if the operator is to give one.
fn bundle(package: &str, version: &str, image: &str, script: &str) -> Bundle {
    let mut bundle = Bundle::new(package, version, image);
    let container = &mut bundle.pod()["containers"][0];
    container["command"] = json!(["sh", "-c", script]);
    let watched = json!({"fieldRef": {"fieldPath": "metadata.annotations['olm.targetNamespaces']"}});
    container["env"].as_array_mut().unwrap().extend([
        json!({"name": "NAME", "value": package}),
        json!({"name": "WATCHED", "valueFrom": watched}),
    ]);
    bundle.csv["metadata"]["annotations"]["alm-examples"] =
        json!([shop::cart(package, "elsewhere", "example")]).to_string().into();
    if script == OPERATOR {
        promise_status(&mut bundle);
        let rules =
            json!([{"apiGroups": ["*"], "resources": ["clusterroles", "configmaps"], "verbs": ["create"]}]);
        let strategy = &mut bundle.csv["spec"]["install"]["spec"];
        strategy["clusterPermissions"] = json!([{"serviceAccountName": package, "rules": rules}]);
        strategy["permissions"][0]["rules"][0]["verbs"] = json!(["patch"]);
    }
    bundle
}

fn schema(bundle: &mut Bundle) -> &mut Value {
    &mut bundle.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
}

fn promise_status(bundle: &mut Bundle) {
    schema(bundle)["status"] = json!({"type": "object", "properties": {"phase": {"type": "string"}}});
}

struct Bench {
    scene: Scene,
    dir: tempfile::TempDir,
    catalog: String,
}

impl Bench {
    async fn new(scene: Scene, bundles: &[Bundle]) -> Self {
        for bundle in bundles {
            scene.push(&bundle.place(), &bundle.image()).await;
        }
        let catalog =
            scene.push(&format!("{}-catalog:1", scene.name), &shop::catalog_image(REGISTRY, bundles)).await;
        Self { scene, dir: tempfile::tempdir().unwrap(), catalog }
    }

    fn line(&self, flags: &str) -> String {
        format!("audit --catalog {} --steady 1s --finalizer-grace 1s -o json {flags}", self.catalog)
    }

    async fn audit(&self, flags: &str) -> Outcome {
        muster_with(&self.line(flags), "", |it| self.settle(it)).await
    }

    fn settle<'c>(&self, command: &'c mut tokio::process::Command) -> &'c mut tokio::process::Command {
        command
            .env("KUBECONFIG", &self.scene.cluster.kubeconfig)
            .env("XDG_CACHE_HOME", self.dir.path())
            .current_dir(self.dir.path())
    }

    /// Sends the signal once standard error has had so many lines with these words, and waits for the end.
    async fn signal(
        &self,
        flags: &str,
        (words, times): (&[&str], usize),
        signal: Signal,
    ) -> std::process::Output {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_muster"));
        self.settle(&mut command)
            .args(self.line(flags).split_whitespace())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let (mut lines, mut said) =
            (BufReader::new(child.stderr.take().unwrap()).lines(), Vec::<String>::new());
        while said.iter().filter(|line| words.iter().any(|word| line.contains(word))).count() < times {
            said.push(
                lines
                    .next_line()
                    .await
                    .unwrap()
                    .unwrap_or_else(|| panic!("it never said {words:?}: {said:#?}")),
            );
        }
        kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
        child.wait_with_output().await.unwrap()
    }

    /// Every object of any kind that has the word anywhere in it.
    async fn traces(&self, word: &str) -> Vec<String> {
        let (client, mut found) = (&self.scene.cluster.client, Vec::new());
        let (resources, _) = Collector::new(client).deletable().await.unwrap();
        for resource in resources.iter().filter(|it| !["Event", "Node"].contains(&&*it.kind)) {
            // Another test's CRD may go meanwhile.
            let objects: Vec<Value> = client
                .list(&Scope::all(resource))
                .await
                .or_else(|it| if resource.group.ends_with("example.com") { Ok(Vec::new()) } else { Err(it) })
                .unwrap();
            let telling = objects.iter().filter(|it| it.to_string().contains(word));
            found.extend(telling.map(|it| format!("{} {}", resource.kind, text(&it["metadata"]["name"]))));
        }
        found
    }

    fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.path().join(name)).unwrap()
    }
}

/// Each audit as `package mode result cause`.
fn results(outcome: &Outcome) -> Vec<String> {
    let line = |it: &Value| {
        [&it["package"], &it["installMode"], &it["result"], &it["findings"][0]["cause"]]
            .map(text)
            .join(" ")
            .trim()
            .to_owned()
    };
    outcome.json()["audits"].as_array().unwrap().iter().map(line).collect()
}

fn write(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

/// Passes connections on to the server, and drops them all when it is dropped itself.
async fn relay(listener: &TcpListener, server: &str) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        let (mut near, _) = listener.accept().await.unwrap();
        let mut far = TcpStream::connect(server).await.unwrap();
        connections.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
    }
}

#[tokio::test]
async fn a_missing_claim_is_named_a_sound_operator_passes_and_neither_leaves_a_trace() {
    let scene = Scene::new("trial").await;
    let image = scene.push("operator:1", &tls_image()).await;
    let mut claiming = bundle("trial-claim", "1.0.0", BUSYBOX, IDLE);
    claiming.pod()["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "meta-backup"}}]);
    let sound = ["1.0.0", "1.1.0"].map(|version| {
        let mut sound = bundle("trial-sound", version, &image, OPERATOR);
        sound.csv["spec"]["installModes"] = json!([{"type": "MultiNamespace", "supported": true}, {"type": "OwnNamespace", "supported": true}]);
        sound.pod()["misplaced"] = true.into();
        sound
    });
    let bench = Bench::new(
        scene,
        &[&[claiming, bundle("trial-crash", "1.0.0", BUSYBOX, "echo fatal: no licence; exit 3")][..], &sound]
            .concat(),
    )
    .await;
    write(
        &bench.dir.path().join("extra/trial-sound/settings.yaml"),
        &config_map("other/settings", json!({})).to_string(),
    );
    let (size, modes) = (json!({"storage": "1Mi"}), ["ReadWriteOnce"]);
    let volume = json!({"capacity": size, "accessModes": modes, "storageClassName": "lent", "persistentVolumeReclaimPolicy": "Delete",
                        "csi": {"driver": "none.example.com", "volumeHandle": "lent"}});
    let claim = json!({"resources": {"requests": size}, "accessModes": modes, "storageClassName": "lent"});
    let [volume, claim] = [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)].map(
        |(kind, spec)| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "lent"}, "spec": spec}),
    );
    bench.scene.cluster.apply(&volume).await;
    write(&bench.dir.path().join("extra/trial-sound/claim.yaml"), &claim.to_string());

    let flags = "--upgrade --extra-cr-directory extra --detailed-reports --junit junit.xml --html page.html";
    let outcome = bench.audit(flags).await.says(1, &["meta-backup", "no licence", "which was taken off"]);
    let expected = [
        "trial-claim OwnNamespace failed pvc-not-found",
        "trial-crash OwnNamespace failed container-exits",
        "trial-sound MultiNamespace passed",
    ];
    assert_eq!(results(&outcome), expected, "{outcome:#?}");
    assert_eq!(bench.traces("trial-").await, ["PersistentVolume lent"]);
    assert_eq!(
        bench.scene.cluster.get(VOLUME, "lent").await["spec"]["persistentVolumeReclaimPolicy"],
        "Retain"
    );
    bench.scene.cluster.delete(VOLUME, "lent").await;
    let sound = &outcome.json()["audits"][2];
    assert!(sound["leftBehind"].to_string().contains("reclaim policy back to Delete"), "{sound}");
    assert_eq!(
        sound["operands"].as_array().unwrap().iter().map(|it| text(&it["result"])).collect::<Vec<_>>(),
        ["ready"; 3]
    );
    assert!(sound["steps"][2]["details"]["logs"].to_string().contains("trial-sound 1.1.0 starts"), "{sound}");

    for (file, words) in [
        ("operator_install_report.json", r#""message":"Failed","package":"trial-claim""#),
        (
            "operand_install_report.json",
            r#""Operand Kind":"Cart","Operand Name":"example","message":"created""#,
        ),
        ("operator_detailed_report_all.json", "PodLog: trial-sound 1.0.0 starts"),
        ("junit.xml", r#"<failure type="pvc-not-found""#),
        ("page.html", "meta-backup"),
    ] {
        assert!(
            bench.file(file).contains(words) && !bench.file(file).contains("hunter2"),
            "{}",
            bench.file(file)
        );
    }
    let resumed = bench.audit(&format!("{flags} --resume")).await.says(1, &["passed in the earlier run"]);
    assert_eq!(
        (resumed.json(), bench.file("operator_install_report.json").lines().count()),
        (outcome.json(), 3)
    );
}

#[tokio::test]
async fn an_audit_that_is_killed_at_any_step_is_cleaned_up() {
    const WRITES: &[&str] = &["method=POST", "method=PATCH"];
    let scene = Scene::new("killed").await;
    // A pod's status may show any name that its image has, so this one must not look like a trace.
    let image = scene.push("operator:2", &tls_image()).await;
    let steps: [&[&str]; 4] = [&["creating operands"], &["upgrading"], &["cleaning up"], &["method=DELETE"]];
    // From the record to the last object of the bundle, and then each later step.
    let moments: Vec<_> =
        (1..=12).map(|count| (WRITES, count)).chain(steps.map(|words| (words, 1))).collect();
    let versions = |at: usize| {
        let (image, script) = if at == 14 { (image.as_str(), OPERATOR) } else { (BUSYBOX, IDLE) };
        let versions = if moments[at].0 == ["upgrading"] { &["1.0.0", "1.1.0"][..] } else { &["1.0.0"] };
        versions.iter().map(move |version| bundle(&format!("killed-{at}"), version, image, script))
    };
    let bench = Bench::new(scene, &(0..moments.len()).flat_map(versions).collect::<Vec<_>>()).await;
    let kill = async |(at, moment)| {
        bench.signal(&format!("killed-{at} --upgrade --log-level debug"), moment, Signal::KILL).await
    };
    for batch in moments.iter().copied().enumerate().collect::<Vec<_>>().chunks(4) {
        futures::future::join_all(batch.iter().copied().map(kill)).await;
    }
    assert!(bench.traces("killed-").await.contains(&"ClusterRole killed-14-at-run-time".into()));

    let outcome = muster(&bench.scene.cluster, "audit --cleanup --finalizer-grace 1s -o json").await.ok();
    let cleaned = |it: &&Value| text(&it["package"]).starts_with("killed-") && it["result"] == "cleaned";
    assert_eq!(
        outcome.json()["cleanups"].as_array().unwrap().iter().filter(cleaned).count(),
        moments.len(),
        "{outcome:#?}"
    );
    assert_eq!(bench.traces("killed-").await, [""; 0]);
}

#[tokio::test]
async fn what_is_not_the_audits_stays_through_a_refusal_a_timeout_and_an_interrupt() {
    let (scene, idle) =
        (Scene::new("beside").await, |package, version| bundle(package, version, BUSYBOX, IDLE));
    let role = json!({"apiVersion": CLUSTER_ROLE.api_version(), "kind": "ClusterRole", "metadata": {"name": "beside-reader"}, "rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]});
    let (taken, mut silent, mut narrower) =
        (idle("beside-taken", "1.0.0"), idle("beside-silent", "1.0.0"), idle("beside-unsafe", "2.0.0"));
    promise_status(&mut silent);
    silent.files.push(("manifests/role.json", role.to_string()));
    schema(&mut narrower)["spec"]["properties"] = json!({});
    scene.cluster.apply(&taken.crd).await;
    let before = (
        scene.cluster.until_state(CRD, "carts.beside-taken.example.com", "Established", "True").await,
        scene.cluster.apply(&role).await,
    );
    let bench = Bench::new(scene, &[taken, silent, idle("beside-unsafe", "1.0.0"), narrower]).await;
    let cluster = &bench.scene.cluster;

    let waiting = (&["has no status from its operator"][..], 1);
    let meanwhile = async {
        cluster.until(CRD, "carts.beside-silent.example.com", Value::is_object).await;
        cluster.apply(&namespace("beside-newcomer")).await
    };
    let (interrupted, others, _) = tokio::join!(
        bench.signal("beside-silent", waiting, Signal::INT),
        bench.audit("beside-taken beside-unsafe beside-none --upgrade"),
        meanwhile
    );
    let report: Value = serde_json::from_slice(&interrupted.stdout).unwrap();
    assert_eq!(
        (interrupted.status.code(), text(&report["audits"][0]["findings"][0]["cause"])),
        (Some(1), "interrupted")
    );
    let expected = [
        "beside-none  refused resolution-failed",
        "beside-taken OwnNamespace refused ownership-conflict",
        "beside-unsafe OwnNamespace failed crd-upgrade-unsafe",
    ];
    assert_eq!(results(&others), expected, "{others:#?}");
    // The server is away for a second of the wait, which must not end it.
    let (listener, url) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), cluster.client.server());
    let server = url.trim_start_matches("https://").trim_end_matches('/');
    let direct = std::fs::read_to_string(&cluster.kubeconfig).unwrap();
    assert!(direct.contains(server), "{server}");
    write(
        &bench.dir.path().join("relayed"),
        &direct.replace(server, &listener.local_addr().unwrap().to_string()),
    );
    let outage = async {
        let begun = eventually("the audit's pod", async || {
            cluster.list(Scope::all(POD).labelled("app=beside-silent")).await.pop().ok_or("none")
        });
        tokio::select! { () = relay(&listener, server) => {}, _ = begun => {} }
        let refuse = async { while listener.accept().await.is_ok() {} };
        let _ = tokio::time::timeout(Duration::from_secs(1), refuse).await;
        relay(&listener, server).await;
    };
    let late = tokio::select! {
        late = bench.audit("beside-silent --timeout 4s --kubeconfig relayed") => late,
        () = outage => unreachable!(),
    };
    // Whether it is the pod or the operand that is late depends on the machine.
    let late = late.says(1, &["still waiting: ", " audit-beside-silent-"]);
    assert_eq!(results(&late), ["beside-silent OwnNamespace failed wait-timed-out"]);

    let after = (
        cluster.get(CRD, "carts.beside-taken.example.com").await,
        cluster.get(CLUSTER_ROLE, "beside-reader").await,
    );
    assert!(
        before == after && cluster.get(NAMESPACE, "beside-newcomer").await["status"]["phase"] == "Active"
    );
    for word in ["beside-silent", "beside-unsafe", "audit-beside"] {
        assert_eq!(bench.traces(word).await, [""; 0]);
    }
}
