//! Releases whose operators are played by the test. The parts share one control plane, in this order.

use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_api::builtin::{CLUSTER_ROLE, CONFIG_MAP, CRD, SECRET};
use muster_api::release::operator::ClusterOperator;
use muster_api::release::version::ClusterVersion;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Kind, Resource};
use muster_lab::programs::Program;
use muster_registry::Image;
use muster_runtime::Scope;
use serde_json::{Value, json};

use super::shop::DEPLOYMENT;
use super::stage::{INSTALLER, Stage};
use crate::support::crash::{Victim, while_killing};
use crate::support::*;

const VERSION: &Resource = ClusterVersion::RESOURCE;
const OPERATOR: &Resource = ClusterOperator::RESOURCE;
const JOB: &Resource = &Resource::namespaced("batch", "v1", "Job", "jobs");
/// Each has a ConfigMap with the release's version, and then a ClusterOperator.
const COMPONENTS: [(&str, &str); 4] = [("10", "base"), ("20", "api"), ("20", "web"), ("30", "top")];

struct Platform {
    stage: Stage,
    dir: tempfile::TempDir,
}

impl std::ops::Deref for Platform {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.stage
    }
}

fn marked(name: &str, annotation: &str, value: &str) -> Value {
    let mut map = config_map(&format!("platform/{name}"), json!({"version": "0.0.1-snapshot"}));
    map["metadata"]["annotations"] = json!({annotation: value});
    map
}

/// Its pods cannot be made, since their ServiceAccount does not exist.
fn stuck(kind: &Resource, namespace: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"serviceAccountName": "absent", "containers": [{"name": "main", "image": "127.0.0.1:1/none"}]});
    json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"namespace": namespace, "name": name},
           "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
}

fn write(path: PathBuf, objects: &[Value]) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, json!(objects).to_string()).unwrap();
}

fn message<'a>(object: &'a Value, kind: &str) -> &'a str {
    text(&condition(object, kind)["message"])
}

impl Platform {
    /// Returns its folder and its image.
    async fn build(&self, version: &str, extras: &[Value], flags: &str) -> (String, String) {
        let (source, out) =
            (self.dir.path().join(format!("source-{version}")), self.dir.path().join(version));
        write(source.join("10_base/00.json"), &[namespace("platform")]);
        for (level, name) in COMPONENTS {
            let operator = json!({"apiVersion": OPERATOR.api_version(), "kind": OPERATOR.kind, "metadata": {"name": name},
                                  "status": {"versions": [{"name": "operator", "version": "0.0.1-snapshot"}]}});
            write(source.join(format!("{level}_{name}/50.json")), &[marked(name, "a", "b"), operator]);
        }
        write(source.join("30_top/10.json"), extras);
        let image = format!("{}/platform:{version}", self.stage.registry.address);
        let line = format!(
            "release build {} --version {version} --out {} --push {image}",
            source.display(),
            out.display()
        );
        let built = muster(self, &format!("{line} {flags} -o json")).await.ok().json();
        (out.display().to_string(), text(&built["image"]).into())
    }

    async fn report(&self, name: &str, version: &str, more: &[(&str, &str)]) {
        let mut all = std::collections::BTreeMap::from([("Available", "True"), ("Degraded", "False")]);
        all.extend(more.iter().copied());
        let one = |(kind, status)| json!({"type": kind, "status": status, "message": "so it is", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let versions =
            Vec::from_iter((!version.is_empty()).then(|| json!({"name": "operator", "version": version})));
        self.patch_status(
            OPERATOR,
            name,
            json!({"conditions": Vec::from_iter(all.into_iter().map(one)), "versions": versions}),
        )
        .await;
    }

    async fn version_of(&self, map: &str) -> String {
        text(&self.get(CONFIG_MAP, &format!("platform/{map}")).await["data"]["version"]).into()
    }

    async fn versions(&self) -> String {
        let mut all = Vec::new();
        for (_, name) in COMPONENTS {
            all.push(self.version_of(name).await);
        }
        all.join(" ")
    }

    /// Each operator reports the version in its ConfigMap, for as long as `work` takes. No level may have
    /// started before those below it were done.
    async fn obeying<T>(&self, work: impl Future<Output = T>) -> T {
        let obey = async {
            loop {
                for (level, name) in COMPONENTS.into_iter().rev() {
                    let wanted = self.version_of(name).await;
                    if self.get(OPERATOR, name).await["status"]["versions"][0]["version"] != wanted {
                        for (_, below) in COMPONENTS.iter().filter(|(other, _)| *other < level) {
                            assert_eq!(
                                self.get(OPERATOR, below).await["status"]["versions"][0]["version"],
                                wanted
                            );
                        }
                        self.report(name, &wanted, &[]).await;
                    }
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! { done = work => done, never = obey => never }
    }

    async fn until_told(&self, kind: &str, wanted: &str, words: &str) -> Value {
        self.until(VERSION, "version", |it| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && state(it, kind).starts_with(wanted)
                && message(it, kind).contains(words)
        })
        .await
    }

    async fn set(&self, spec: Value) {
        self.patch(VERSION, "version", json!({"spec": spec})).await;
    }

    async fn apply_release(&self, line: &str) -> Outcome {
        self.obeying(muster(self, &format!("release apply {line} --timeout 90s"))).await
    }

    async fn cosign(&self, line: &str) {
        let mut command = tokio::process::Command::new(Program::Cosign.find().await.unwrap());
        command.args(line.split_whitespace()).current_dir(self.dir.path()).env_clear();
        command.env("HOME", self.dir.path()).env("COSIGN_PASSWORD", "");
        // The registry refuses to be a proxy, so nothing can reach Sigstore's public services.
        command.envs(
            ["HTTP_PROXY", "HTTPS_PROXY"]
                .map(|name| (name, format!("http://{}", self.stage.registry.address))),
        );
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "cosign {line}: {output:?}");
    }
}

#[tokio::test]
async fn a_cluster_is_moved_from_release_to_release() {
    let platform = Platform { stage: Stage::with_hub().await, dir: tempfile::tempdir().unwrap() };
    platform.stage.start("--upgrade-grace 1s").await;
    Box::pin(an_installation_starts_everything_and_names_a_missing_version(&platform)).await;
    Box::pin(an_update_goes_level_by_level(&platform)).await;
    Box::pin(what_is_not_allowed_changes_nothing(&platform)).await;
    Box::pin(an_update_survives_a_crash_after_any_write(&platform)).await;
    Box::pin(a_request_that_is_taken_back_is_not_applied(&platform)).await;
    Box::pin(a_crd_and_a_job_are_waited_for_and_the_job_runs_once(&platform)).await;
    Box::pin(the_check_knows_the_port_registry_and_implied_capabilities(&platform)).await;
    Box::pin(a_fleet_stops_at_its_first_failing_cluster(&platform)).await;
    Box::pin(a_placement_gets_a_rollout(&platform)).await;
    Box::pin(openshift_is_only_observed(&platform)).await;
}

async fn an_installation_starts_everything_and_names_a_missing_version(platform: &Platform) {
    let extras = [
        marked("once", "release.openshift.io/create-only", "true"),
        marked("console", "capability.openshift.io/name", "Console"),
        marked("doomed", "a", "b"),
        marked("forgotten", "a", "b"),
    ];
    let (_, image) = platform.build("1.0.0", &extras, "").await;
    let spec = json!({"clusterID": "", "desiredUpdate": {"image": image}, "capabilities": {"baselineCapabilitySet": "None"}});
    platform.apply(&json!({"apiVersion": VERSION.api_version(), "kind": VERSION.kind, "metadata": {"name": "version"}, "spec": spec})).await;
    platform
        .until_told("Failing", "True/ClusterOperatorNotAvailable", "ClusterOperator top has not reported")
        .await;
    platform.until(CONFIG_MAP, "platform/web", Value::is_object).await;
    platform.apply(&stuck(DEPLOYMENT, "platform", "lost")).await;
    let related =
        json!([{"group": "apps", "resource": "deployments", "namespace": "platform", "name": "lost"}]);
    platform.patch_status(OPERATOR, "top", json!({"relatedObjects": related})).await;
    platform.until_told("Healthy", "False/ServiceAccountMissing", "ClusterOperator top").await;
    platform.delete(DEPLOYMENT, "platform/lost").await;
    platform.patch_status(OPERATOR, "top", json!({"relatedObjects": null})).await;
    for (_, name) in COMPONENTS {
        platform.report(name, if name == "web" { "" } else { "1.0.0" }, &[]).await;
    }
    let done = platform.until_told("Available", "True", "1.0.0").await;
    assert_eq!(state(&done, "Failing"), "True/ClusterOperatorUpdating");
    assert!(message(&done, "Progressing").contains("ClusterOperator web reports no version"), "{done}");
    platform.until_told("Healthy", "False/OperatorNotReady", "read the operator's own log").await;
    muster(platform, "release status").await.says(1, &["State:   Failing", "reports no version"]);
    platform.report("web", "1.0.0", &[]).await;
    platform.until_told("Healthy", "True", "").await;

    assert_eq!(platform.version_of("console").await, "");
    platform.set(json!({"capabilities": {"additionalEnabledCapabilities": ["Console"]}})).await;
    platform.until(CONFIG_MAP, "platform/console", Value::is_object).await;
    platform
        .until(VERSION, "version", |it| it["status"]["capabilities"]["enabledCapabilities"][0] == "Console")
        .await;
    platform.set(json!({"capabilities": {"additionalEnabledCapabilities": null}})).await;
    platform.until_told("ImplicitlyEnabledCapabilities", "True", "Console").await;

    let spared =
        json!({"group": "", "kind": "ConfigMap", "namespace": "platform", "name": "base", "unmanaged": true});
    platform.set(json!({"overrides": [spared]})).await;
    platform.until_told("Upgradeable", "False/ClusterVersionOverridesSet", "ConfigMap base").await;
    for name in ["once", "base", "top"] {
        platform.patch(CONFIG_MAP, &format!("platform/{name}"), json!({"data": {"version": "edited"}})).await;
    }
    platform.until(CONFIG_MAP, "platform/top", |it| it["data"]["version"] == "1.0.0").await;
    assert_eq!([platform.version_of("once").await, platform.version_of("base").await], ["edited"; 2]);
    platform.set(json!({"overrides": null})).await;
    platform.until(CONFIG_MAP, "platform/base", |it| it["data"]["version"] == "1.0.0").await;
}

async fn an_update_goes_level_by_level(platform: &Platform) {
    let record = format!(
        "muster-installer/release-{}",
        text(&platform.get(VERSION, "version").await["metadata"]["uid"])
    );
    // A record from a newer muster is left alone, and one that is lost is made again.
    platform.patch(SECRET, &record, json!({"stringData": {"content": r#"{"version": 2}"#}})).await;
    platform.stage.rig.kill(INSTALLER).await;
    platform.stage.start("--upgrade-grace 1s").await;
    platform.until_told("Failing", "True", "from a newer muster").await;
    platform.delete(SECRET, &record).await;
    assert!(platform.until_told("Healthy", "True", "").await["status"]["history"][1].is_null());

    let extras = [
        marked("once", "release.openshift.io/create-only", "true"),
        marked("doomed", "release.openshift.io/delete", "true"),
    ];
    let (folder, _) = platform.build("1.1.0", &extras, "--previous 1.0.0").await;
    let told = [
        "changed ConfigMap platform/api",
        "deleted ConfigMap platform/doomed",
        "abandoned ConfigMap platform/forgotten",
    ];
    muster(platform, &format!("release diff {folder}")).await.says(1, &told);
    muster(platform, &format!("check -f {folder}")).await.ok();
    muster(platform, &format!("release apply {folder} --no-wait")).await.ok();
    platform.until_told("Progressing", "True", "base reports version 1.0.0, and should be at 1.1.0").await;
    assert_eq!(platform.versions().await, "1.1.0 1.0.0 1.0.0 1.0.0");

    platform.report("base", "1.1.0", &[]).await;
    platform.report("api", "1.1.0", &[("Degraded", "True")]).await;
    platform.until(CONFIG_MAP, "platform/web", |it| it["data"]["version"] == "1.1.0").await;
    platform.report("web", "1.1.0", &[]).await;
    platform.until_told("Failing", "False/ClusterOperatorDegraded", "api is degraded (so it is)").await;
    assert_eq!(platform.versions().await, "1.1.0 1.1.0 1.1.0 1.0.0");
    let status = muster(platform, "release status -o json").await.ok().json();
    assert_eq!(
        [0, 1, 2].map(|level| text(&status["levels"][level]["state"])),
        ["Done", "Working", "Pending"]
    );

    platform.report("api", "1.1.0", &[]).await;
    platform.apply_release(&folder).await.says(0, &["Version: 1.1.0", "State:   Completed"]);
    let left = [
        platform.version_of("once").await,
        platform.version_of("doomed").await,
        platform.version_of("forgotten").await,
    ];
    assert_eq!(left, ["edited", "", "1.0.0"]);
    muster(platform, &format!("release diff {folder}")).await.ok();
}

async fn what_is_not_allowed_changes_nothing(platform: &Platform) {
    let (older, _) = platform.build("1.0.9", &[], "").await;
    let (far, _) = platform.build("1.3.0", &[], "--previous 1.2.0").await;
    let (folder, next) = platform.build("1.2.0", &[], "").await;
    let mut invalid = marked("bad", "a", "b");
    invalid["dta"] = json!({});
    let (invalid, _) = platform.build("1.1.1", &[invalid], "").await;
    let damaged =
        platform.stage.push("platform:damaged", &Image::new().file("release-manifests/a.yaml", "")).await;
    let before = platform.get(VERSION, "version").await;
    for (source, code, words) in [
        (&older, 1, "downgrade from 1.1.0"),
        (&far, 1, "no edge leads from 1.1.0 to 1.3.0"),
        (&invalid, 1, "dta"),
        (&damaged, 2, "release-metadata: this file is missing"),
    ] {
        platform.apply_release(source).await.says(code, &[words]);
    }
    assert_eq!(
        platform.get(VERSION, "version").await["metadata"]["generation"],
        before["metadata"]["generation"]
    );

    // The installer refuses the same, whoever asks.
    let ask =
        async |image: &str| platform.set(json!({"desiredUpdate": {"version": "", "image": image}})).await;
    platform.report("api", "1.1.0", &[("Upgradeable", "False")]).await;
    for (image, step, words) in [
        (&damaged, "False/LoadPayload", "release-metadata: this file is missing"),
        (&next.replace("platform", "absent"), "False/RetrievePayload", "image-not-found"),
        (&next, "False/PreconditionChecks", "api is not upgradeable"),
    ] {
        ask(image).await;
        assert!(
            state(&platform.until_told("ReleaseAccepted", step, words).await, "Healthy").starts_with("False")
        );
    }
    platform.set(json!({"desiredUpdate": {"version": "latest"}})).await;
    platform.until_told("Invalid", "True", "write three numbers").await;
    platform.set(json!({"desiredUpdate": null})).await;
    platform.report("api", "1.1.0", &[]).await;

    let nodes = [("1.1.0", "a"), ("1.2.0", &next), ("1.3.0", "c")]
        .map(|(it, image)| json!({"version": it, "payload": image}));
    let graph = json!({"nodes": nodes, "edges": [[0, 1]]}).to_string();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    platform.set(json!({"upstream": format!("http://{}/graph", listener.local_addr().unwrap()), "channel": "stable"})).await;
    let routes = axum::Router::new().route("/graph", axum::routing::get(async move || graph.clone()));
    let server = tokio::spawn(axum::serve(listener, routes).into_future());
    let offered = platform.until_told("RetrievedUpdates", "True", "").await;
    assert_eq!(offered["status"]["availableUpdates"], json!([{"version": "1.2.0", "image": next}]));
    platform.apply_release(&far).await.says(1, &["no edge from 1.1.0 to 1.3.0; it offers 1.2.0"]);

    platform.cosign("generate-key-pair").await;
    let key = std::fs::read_to_string(platform.dir.path().join("cosign.pub")).unwrap();
    platform
        .apply(&config_map("muster-installer/registries", json!({"signers": "* ours.pub", "ours.pub": key})))
        .await;
    platform.apply_release("1.2.0").await.says(1, &["a signature is required"]);
    platform.apply_release(&folder).await.says(1, &["a folder has none"]);
    let after = platform.until_told("Healthy", "True", "").await;
    assert_eq!(
        (&after["status"]["history"], &after["spec"]["desiredUpdate"]),
        (&before["status"]["history"], &Value::Null)
    );
    assert_eq!(platform.versions().await, "1.1.0 1.1.0 1.1.0 1.1.0");

    let nobody = json!({"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"});
    std::fs::write(platform.dir.path().join("nobody.json"), nobody.to_string()).unwrap();
    let offline = "--yes --use-signing-config=false --tlog-upload=false --trusted-root=nobody.json";
    platform.cosign(&format!("sign {offline} --key cosign.key {next}")).await;
    platform.apply_release("1.2.0").await.ok();
    platform.apply_release(&format!("{far} --force")).await.ok();
    let history = &muster(platform, "release history -o json").await.ok().json()["history"];
    let risks = text(&history[0]["acceptedRisks"]);
    assert!(risks.contains("a folder has none") && risks.contains("no edge from 1.2.0"), "{history}");
    assert_eq!([&history[0]["verified"], &history[1]["verified"]], [false, true]);
    platform.delete(CONFIG_MAP, "muster-installer/registries").await;
    platform.set(json!({"upstream": null})).await;
    server.abort();
}

async fn an_update_survives_a_crash_after_any_write(platform: &Platform) {
    let (Stage { rig, .. }, (_, image)) = (&platform.stage, platform.build("1.4.0", &[], "").await);
    let installer = Victim { process: INSTALLER, wrote: &|_| true, start: &|| platform.stage.spawn("") };
    rig.writes();
    let [kills] =
        while_killing(rig, [installer], async { drop(platform.apply_release(&image).await.ok()) }).await;
    assert!(kills >= 6, "it was killed {kills} times");
    rig.assert_quiet().await;
    let history = platform.get(VERSION, "version").await["status"]["history"].take();
    let entry = |it: &Value| format!("{} {}", text(&it["version"]), text(&it["state"]));
    assert_eq!(
        Vec::from_iter(history.as_array().unwrap().iter().take(2).map(entry)),
        ["1.4.0 Completed", "1.3.0 Completed"]
    );
    let stored = platform.list(Scope::all(SECRET).within("muster-installer")).await;
    assert_eq!(stored.iter().filter(|it| text(&it["metadata"]["name"]).starts_with("release-")).count(), 2);
}

async fn a_request_that_is_taken_back_is_not_applied(platform: &Platform) {
    const ROLE: &str = "muster:installer:releases";
    let (_, image) = platform.build("1.4.1", &[], "").await;
    let uid = platform.get(VERSION, "version").await["metadata"]["uid"].take();
    let record = format!("muster-installer/release-{}", text(&uid));
    let (role, saved) = (platform.get(CLUSTER_ROLE, ROLE).await, platform.get(SECRET, &record).await);
    // This holds the installer between saving a release and entering it in the history.
    let mut rules = role["rules"].clone();
    rules[0]["resources"] = json!(["clusterversions"]);
    platform.patch(CLUSTER_ROLE, ROLE, json!({"rules": rules})).await;
    platform.set(json!({"desiredUpdate": {"version": "", "image": image}})).await;
    platform.until(SECRET, &record, |it| it["data"] != saved["data"]).await;
    platform.set(json!({"desiredUpdate": null})).await;
    platform.patch(CLUSTER_ROLE, ROLE, json!({"rules": role["rules"]})).await;
    let after = platform.until_told("Healthy", "", "").await;
    assert_eq!(after["status"]["history"][0]["version"], "1.4.0");
}

async fn a_crd_and_a_job_are_waited_for_and_the_job_runs_once(platform: &Platform) {
    let definition = |plural: &str| {
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        json!({"apiVersion": CRD.api_version(), "kind": CRD.kind, "metadata": {"name": format!("{plural}.a.example.com")},
               "spec": {"group": "a.example.com", "scope": "Cluster", "names": {"kind": "Cart", "plural": plural}, "versions": [version]}})
    };
    platform.apply(&definition("rivals")).await;
    platform.until_state(CRD, "rivals.a.example.com", "Established", "True").await;
    let mut job = stuck(JOB, "platform", "migrate");
    job["spec"] = json!({"managedBy": "example.com/test", "ttlSecondsAfterFinished": 600, "template": job["spec"]["template"]});
    let pod = &mut job["spec"]["template"]["spec"];
    pod["restartPolicy"] = "Never".into();
    pod["containers"][0]["image"] = platform.stage.push("migrate:1", &Image::new()).await.into();
    let (_, image) =
        platform.build("1.4.2", &[definition("carts"), job, marked("plain", "a", "b")], "").await;
    let dropped = json!({"name": "dropped", "annotations": {"muster.dev/keep-status": "true"}});
    platform.apply(&json!({"apiVersion": OPERATOR.api_version(), "kind": OPERATOR.kind, "metadata": dropped, "spec": {}})).await;

    // With no installer to answer the second request, the refusal of the first must not be taken for that.
    let annotations = json!({"muster.dev/check-images": "false"});
    let wish = json!({"version": "1.4.2", "image": image, "force": false});
    platform
        .patch(
            VERSION,
            "version",
            json!({"metadata": {"annotations": annotations}, "spec": {"desiredUpdate": wish}}),
        )
        .await;
    platform.until_told("ReleaseAccepted", "False/PreconditionChecks", "absent").await;
    platform.stage.rig.kill(INSTALLER).await;
    muster(platform, &format!("release apply {image} --no-check --timeout 1s"))
        .await
        .says(1, &["no installer has taken it up"]);
    platform.stage.start("").await;

    let waiting = platform.until_told("Progressing", "True", "carts.a.example.com is not served yet");
    platform.obeying(waiting).await;
    assert!(platform.get(JOB, "platform/migrate").await.is_null());
    platform.delete(CRD, "rivals.a.example.com").await;
    platform.until_told("Progressing", "True", "Job platform/migrate has not finished").await;
    assert!(platform.get(JOB, "platform/migrate").await["spec"]["ttlSecondsAfterFinished"].is_null());
    let (time, done) = ("2020-01-01T00:00:00Z", ["SuccessCriteriaMet", "Complete"]);
    let conditions = done.map(|kind| json!({"type": kind, "status": "True"}));
    let status = json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions});
    platform.patch_status(JOB, "platform/migrate", status).await;
    platform.until(JOB, "platform/migrate", |it| it["spec"]["ttlSecondsAfterFinished"] == 600).await;
    platform.stage.rig.kill(INSTALLER).await;
    platform.delete(JOB, "platform/migrate").await;
    platform.until_gone(JOB, "platform/migrate").await;
    platform.stage.start("").await;
    platform.obeying(platform.until_told("Healthy", "True", "1.4.2")).await;
    assert!(platform.get(JOB, "platform/migrate").await.is_null());
    platform.until_state(OPERATOR, "dropped", "Available", "True/NotInRelease").await;
}

async fn the_check_knows_the_port_registry_and_implied_capabilities(platform: &Platform) {
    let mut installed = marked("plain", "capability.openshift.io/name", "Insights");
    installed["dta"] = json!({});
    let mut listener = stuck(DEPLOYMENT, "platform", "listener");
    let container = json!({"name": "main", "image": platform.stage.push("listener:1", &Image::new()).await, "args": ["--listen=:9100"]});
    listener["spec"]["template"]["spec"] = json!({"hostNetwork": true, "containers": [container]});
    let (folder, _) = platform.build("1.4.3", &[installed, listener], "").await;
    let registry = "### TCP\n| Port | Process |\n|-|-|\n| 9001 | other |\n";
    std::fs::write(format!("{folder}/release-manifests/host-port-registry.md"), registry).unwrap();
    platform
        .apply_release(&folder)
        .await
        .says(1, &["dta", "9100/TCP, which is not in the registry", "nothing was changed"]);
}

async fn a_fleet_stops_at_its_first_failing_cluster(platform: &Platform) {
    let rig = &platform.stage.rig;
    rig.start_hub("").await;
    rig.enrol("").await;
    platform.apply(&json!({"apiVersion": CLUSTER.api_version(), "kind": CLUSTER.kind, "metadata": {"name": "next"}, "spec": {"hubAcceptsClient": true}})).await;
    platform.until_state(CLUSTER, "next", "HubAcceptedManagedCluster", "True").await;
    let id = platform.get(VERSION, "version").await["spec"]["clusterID"].take();
    let older = platform.dir.path().join("1.0.9");
    let stopped =
        platform.apply_release(&format!("{} --to {},next -o json", older.display(), rig.name)).await;
    assert_eq!(
        stopped.says(1, &["downgrade from 1.4.2"]).json()["clusters"][1],
        json!({"cluster": "next", "state": "untouched"})
    );
    assert!(platform.get(WORK, "next/release").await.is_null());

    let (folder, _) = platform.build("1.5.0", &[], "").await;
    platform.apply_release(&format!("{folder} --to {}", rig.name)).await.ok();
    platform.until_state(CLUSTER, &rig.name, "ReleaseHealthy", "True").await;
    muster(platform, &format!("release status --to {}", rig.name)).await.says(0, &["1.5.0"]);
    platform.apply_release(&folder).await.says(1, &["delivered by the work release"]);
    muster(platform, &format!("delete work release --from {}", rig.name)).await.ok();
    let kept = platform.get(VERSION, "version").await;
    assert!(kept["spec"]["clusterID"] == id && id != "", "{kept}");
    assert!(
        !platform.get(CLUSTER, &rig.name).await["status"]["clusterClaims"].to_string().contains("OpenShift")
    );
}

async fn a_placement_gets_a_rollout(platform: &Platform) {
    let rig = &platform.stage.rig;
    platform.patch(CLUSTER, &rig.name, json!({"metadata": {"labels": {"tier": "prod"}}})).await;
    let prod = json!({"requiredClusterSelector": {"labelSelector": {"matchLabels": {"tier": "prod"}}}});
    for (version, kind, name, spec) in [
        ("v1beta2", "ManagedClusterSetBinding", "global", json!({"clusterSet": "global"})),
        ("v1beta1", "Placement", "prod", json!({"predicates": [prod]})),
    ] {
        let (version, metadata) =
            (format!("{}/{version}", CLUSTER.group), json!({"namespace": "ops", "name": name}));
        platform
            .apply(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
            .await;
    }
    let (_, image) = platform.build("1.6.0", &[], "").await;
    platform.apply_release(&format!("{image} --to placement/ops/prod")).await.ok();
    assert_eq!(platform.versions().await, "1.6.0 1.6.0 1.6.0 1.6.0");
    let set = platform.get(ManifestWorkReplicaSet::RESOURCE, "ops/release").await;
    assert_eq!(set["spec"]["placementRefs"][0]["rolloutStrategy"]["type"], "Progressive");
    platform.delete(ManifestWorkReplicaSet::RESOURCE, "ops/release").await;
    platform.until_gone(ManifestWorkReplicaSet::RESOURCE, "ops/release").await;
}

async fn openshift_is_only_observed(platform: &Platform) {
    let rig = &platform.stage.rig;
    let folder: &Path = &platform.dir.path().join("1.5.0");
    // Either sign is enough: first OpenShift's operator, and then a history that muster did not write.
    platform.apply(&namespace("openshift-cluster-version")).await;
    let mut operator = stuck(DEPLOYMENT, "openshift-cluster-version", "cluster-version-operator");
    operator["spec"]["replicas"] = 0.into();
    platform.apply(&operator).await;
    muster(platform, &format!("release apply {}", folder.display())).await.says(1, &["only observes"]);
    platform.patch(CONFIG_MAP, "platform/api", json!({"data": {"version": "edited"}})).await;
    muster(platform, "release history").await.ok();
    let entry = json!({"state": "Completed", "version": "4.10.0", "image": "a", "verified": true,
                       "startedTime": "2020-01-01T00:00:00Z", "completionTime": "2020-01-01T01:00:00Z"});
    platform.patch_status(VERSION, "version", json!({"history": [entry], "conditions": []})).await;
    platform.apply(&stuck(DEPLOYMENT, "platform", "web")).await;
    platform
        .patch_status(
            OPERATOR,
            "web",
            json!({"relatedObjects": [{"group": "", "resource": "namespaces", "name": "platform"}]}),
        )
        .await;
    platform.report("web", "", &[]).await;
    platform.delete(DEPLOYMENT, "openshift-cluster-version/cluster-version-operator").await;
    platform.patch(CONFIG_MAP, "platform/top", json!({"data": {"version": "edited"}})).await;

    platform.until_state(CLUSTER, &rig.name, "ReleaseHealthy", "False/ServiceAccountMissing").await;
    let fleet =
        muster(platform, "status -o json").await.says(1, &["ClusterOperator web reports no version"]).json();
    assert_eq!(
        fleet["clusters"][0]["release"],
        json!({"version": "4.10.0", "target": null, "unhealthyOperators": ["web"]})
    );
    for line in ["release status", "why clusterversion/version", &format!("why --cluster {}", rig.name)] {
        muster(platform, line).await.says(1, &["absent", "ClusterOperator web"]);
    }
    muster(platform, &format!("release apply {}", folder.display())).await.says(1, &["only observes"]);
    assert_eq!([platform.version_of("api").await, platform.version_of("top").await], ["edited"; 2]);
    assert!(condition(&platform.get(VERSION, "version").await, "Healthy").is_null());
}
