//! `apply`, `diff` and `delete` beyond one work for one cluster: selectors, variations, Secrets, parts,
//! health and placements.

use muster_api::Resource;
use muster_api::builtin::{CONFIG_MAP, SECRET};
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::delivery::{deployment, map, ready};
use crate::support::*;

/// Runs `muster LINE` on these objects, under the name `w` unless the line gives one.
async fn run(rig: &Rig, line: &str, objects: &[Value]) -> Outcome {
    let line = format!("{line} -f - {}", if line.contains("--name") { "" } else { "--name w" });
    muster_with(&line, &json!(objects).to_string(), |command| command.env("KUBECONFIG", &rig.hub.kubeconfig))
        .await
}

async fn work_names(rig: &Rig) -> Vec<String> {
    let works = rig.hub.list(Scope::all(WORK).within(&rig.name)).await;
    works.iter().map(|work| text(&work["metadata"]["name"]).into()).collect()
}

fn secret(rig: &Rig, password: &str) -> Value {
    let metadata = json!({"namespace": rig.name, "name": "db"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": password, "user": "me"}})
}

#[track_caller]
fn assert_hidden(shown: &impl std::fmt::Debug) {
    let shown = format!("{shown:?}");
    assert!(!shown.contains("hunter") && !shown.contains("aHVudGVy"), "{shown}");
}

fn variations(rig: &Rig) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    let entry = "target: {kind: ConfigMap, name: a}\n  merge: {data: {k: {$label: region}}}";
    std::fs::write(
        &file,
        format!("version: 1\nvariations:\n- clusters: {{matchLabels: {{site: {}}}}}\n  {entry}\n", rig.name),
    )
    .unwrap();
    file
}

async fn label(rig: &Rig) {
    rig.hub
        .patch(CLUSTER, &rig.name, json!({"metadata": {"labels": {"site": rig.name, "region": "eu"}}}))
        .await;
}

#[tokio::test]
async fn a_selector_delivers_varied_manifests_and_sealed_secrets_which_diff_previews() {
    let rig = ready().await;
    label(&rig).await;
    let file = variations(&rig);
    let to = format!("--to region=eu,tier!=edge --variations {}", file.path().display());
    let (apply, diff) = (format!("apply {to}"), format!("diff {to}"));
    let first = [map(&rig, "a", "plain"), map(&rig, "b", "old"), secret(&rig, "hunter2")];

    run(&rig, "apply --to region=us", &first).await.says(1, &["no cluster matches region=us", "region: eu"]);
    run(&rig, "apply --to region=(", &first).await.says(2, &["is not valid"]);
    assert_hidden(&run(&rig, &format!("{apply} --dry-run"), &first).await.says(0, &["k: eu", "(hidden)"]));
    assert_hidden(&run(&rig, &diff, &first).await.says(1, &["added Secret", "+  k: eu"]));
    assert!(work_names(&rig).await.is_empty());

    run(&rig, &apply, &first).await.says(0, &["work w created", "work w healthy", "ready"]);
    assert_eq!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await["data"]["k"], "eu");
    assert_eq!(rig.cluster.get(SECRET, &rig.at("db")).await["data"]["password"], "aHVudGVyMg==");
    assert_hidden(&rig.hub.get(WORK, &rig.at("w")).await);
    run(&rig, &apply, &first).await.says(0, &["work w unchanged"]);
    run(&rig, &diff, &first).await.says(0, &["No difference"]);

    let second = [map(&rig, "a", "plain"), secret(&rig, "hunter3")];
    let preview = run(&rig, &format!("{diff} --drift report -o json"), &second).await.says(1, &[]);
    assert_hidden(&preview);
    let found = &preview.json()["differences"][0];
    assert_eq!([&found["objects"][0]["change"], &found["objects"][1]["change"]], ["changed", "pruned"]);
    assert_eq!(text(&found["objects"][0]["diff"]).matches("changed").count(), 1, "{found}");
    assert!(text(&found["settings"]).contains("muster.dev/drift: report"), "{found}");
    run(&rig, &apply, &second).await.says(0, &["updated", "pruned"]);
    assert_eq!(rig.cluster.get(SECRET, &rig.at("db")).await["data"]["password"], "aHVudGVyMw==");

    run(&rig, &apply, &second[1..]).await.says(1, &[&file.path().display().to_string(), "variations[0]"]);
    run(&rig, "diff --to nowhere", &second).await.says(2, &["no cluster"]);
    run(&rig, "delete --from region=eu", &second).await.says(0, &["work w deleted"]);
    assert!(rig.cluster.get(SECRET, &rig.at("db")).await.is_null());

    // As upstream's agent leaves it.
    rig.kill(AGENT).await;
    let mut conditions = rig.hub.get(CLUSTER, &rig.name).await["status"]["conditions"].take();
    conditions.as_array_mut().unwrap().retain(|condition| condition["type"] != "AgentFeatures");
    rig.hub.patch_status(CLUSTER, &rig.name, json!({"conditions": conditions})).await;
    for (flags, missing) in [
        ("", "--plain-secrets"),
        ("--adopt never", "adoption-limit"),
        ("--plain-secrets --wait healthy", "report health"),
    ] {
        run(&rig, &format!("{apply} {flags}"), &second).await.says(1, &["Nothing was applied", missing]);
    }
    assert!(work_names(&rig).await.is_empty());
    run(&rig, &format!("{apply} --plain-secrets --no-wait"), &second).await.says(0, &["created"]);
}

#[tokio::test]
async fn large_input_is_split_and_an_object_that_moves_is_never_recreated() {
    let rig = ready().await;
    let apply = format!("apply --to {} --adopt never", rig.name);
    let sized = |name, kilobytes: usize| map(&rig, name, &"x".repeat(kilobytes * 1000));
    let mut extra = sized("b", 200);
    extra["data"]["extra"] = "1".into();
    run(&rig, &apply, &[sized("a", 200), extra]).await.ok();
    let uid = rig.cluster.get(CONFIG_MAP, &rig.at("b")).await["metadata"]["uid"].take();

    let grown = [sized("a", 300), sized("b", 300), sized("c", 300)];
    run(&rig, &apply, &grown).await.says(0, &["moving objects to work w.part-2"]);
    assert_eq!(work_names(&rig).await, ["w", "w.part-2", "w.part-3"]);
    let moved = rig.cluster.get(CONFIG_MAP, &rig.at("b")).await;
    assert_eq!((&moved["metadata"]["uid"], text(&moved["data"]["k"]).len()), (&uid, 300_000));
    assert_eq!(moved["data"].get("extra"), None);
    let again = run(&rig, &format!("{apply} -o json"), &grown).await.ok().json();
    assert_eq!([0, 1, 2].map(|part| text(&again["deliveries"][part]["change"])), ["unchanged"; 3]);

    run(&rig, &apply, &grown[1..]).await.says(0, &["work w removed"]);
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await.is_null());
    assert_eq!(rig.cluster.get(CONFIG_MAP, &rig.at("b")).await["metadata"]["uid"], uid);
    run(&rig, &format!("apply --to {} --name later --after w", rig.name), &[sized("d", 0)]).await.ok();
    run(&rig, &apply, &[sized("a", 513)]).await.says(2, &["ConfigMap", "<stdin>:1", "no work can carry it"]);

    for name in ["w", "later"] {
        muster(&rig.hub, &format!("delete work {name} --from {}", rig.name)).await.ok();
    }
    assert!(work_names(&rig).await.is_empty() && rig.cluster.get(CONFIG_MAP, &rig.at("b")).await.is_null());
}

#[tokio::test]
async fn what_is_broken_unready_adopted_or_drifted_is_said() {
    let rig = ready().await;
    let apply = |flags: &str| format!("apply --to {} {flags}", rig.name);
    let app = [deployment(&rig, "app", json!({}))];
    run(&rig, &apply("--wait applied"), &app).await.says(0, &["settling"]);
    run(&rig, &apply("--timeout 1s"), &app)
        .await
        .says(1, &["is not ready", &rig.at("app"), "--wait applied"]);
    muster(&rig.hub, "status").await.says(0, &["1 not ready yet"]);

    let kept = [map(&rig, "a", "mine")];
    rig.cluster.apply(&kept[0]).await;
    run(&rig, &apply("--name kept --after w --timeout 3s"), &kept).await.says(1, &["Waiting for work w"]);
    run(&rig, &apply("--name kept --drift report"), &kept).await.says(0, &["applied, adopted"]);
    rig.cluster.patch(CONFIG_MAP, &rig.at("a"), json!({"data": {"k": "theirs"}})).await;
    rig.hub.until_state(WORK, &rig.at("kept"), "Drifted", "True").await;
    muster(&rig.hub, "status").await.says(1, &["work kept has drifted", "--drift repair"]);
    muster(&rig.hub, "get works").await.says(0, &["HEALTHY", "1 (1 adopted)"]);

    let rival =
        run(&rig, &apply("--name rival -o json"), &[map(&rig, "a", "other")]).await.says(1, &["kept"]);
    assert_eq!(rival.json()["deliveries"][0]["objects"][0]["health"], "unhealthy");
    for name in ["rival", "kept", "w"] {
        muster(&rig.hub, &format!("delete work {name} --from {}", rig.name)).await.ok();
    }
}

#[tokio::test]
async fn a_placement_gets_a_replica_set_whose_secrets_stand_beside_it() {
    const GROUP: &str = "cluster.open-cluster-management.io";
    const SET: &Resource = &Resource::namespaced(
        "work.open-cluster-management.io",
        "v1alpha1",
        "ManifestWorkReplicaSet",
        "manifestworkreplicasets",
    );
    const PLACEMENT: &Resource = &Resource::namespaced(GROUP, "v1beta1", "Placement", "placements");
    const BINDING: &Resource =
        &Resource::namespaced(GROUP, "v1beta2", "ManagedClusterSetBinding", "managedclustersetbindings");
    let rig = ready().await;
    label(&rig).await;
    let (team, file) = (format!("{}-team", rig.name), variations(&rig));
    rig.hub.apply(&namespace(&team)).await;
    for (resource, name, spec) in
        [(BINDING, "global", json!({"clusterSet": "global"})), (PLACEMENT, "all", json!({}))]
    {
        let metadata = json!({"namespace": team, "name": name});
        rig.hub.apply(&json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata, "spec": spec})).await;
    }
    let to = format!("--to placement/{team}/all --variations {}", file.path().display());
    let with = |password| [map(&rig, "a", "plain"), secret(&rig, password)];
    let sources = async || rig.hub.list(Scope::all(SECRET).within(&team)).await;

    run(&rig, "apply --to placement/all", &with("hunter2"))
        .await
        .says(1, &[&format!("placement/{team}/all")]);
    run(&rig, &format!("apply {to} --max-concurrency 1 --auto-rollback"), &with("hunter2"))
        .await
        .says(0, &["created", &rig.name]);
    assert_eq!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await["data"]["k"], "eu");
    assert_eq!(rig.cluster.get(SECRET, &rig.at("db")).await["data"]["password"], "aHVudGVyMg==");
    let set = rig.hub.get(SET, &format!("{team}/w")).await;
    assert_hidden(&(&set, rig.hub.list(Scope::all(WORK)).await));
    assert_eq!(set["spec"]["placementRefs"][0]["rolloutStrategy"]["type"], "Progressive");
    assert_eq!(sources().await[0]["metadata"]["ownerReferences"][0]["uid"], set["metadata"]["uid"]);

    run(&rig, &format!("apply {to}"), &with("hunter2")).await.says(0, &["unchanged"]);
    run(&rig, &format!("diff {to}"), &with("hunter2")).await.says(0, &["No difference"]);
    assert_hidden(&run(&rig, &format!("diff {to}"), &with("hunter3")).await.says(1, &["(hidden, changed)"]));
    run(&rig, &format!("apply {to} --wait applied"), &with("hunter3")).await.says(0, &["updated"]);
    assert_eq!(rig.cluster.get(SECRET, &rig.at("db")).await["data"]["password"], "aHVudGVyMw==");
    assert_eq!(sources().await.len(), 2);

    // An object that outgrows its set moves to another, which keeps the pace, and is not recreated.
    let apply = format!("apply --to placement/{team}/all --name big --adopt never");
    let sized = |kilobytes: usize| ["x", "y"].map(|name| map(&rig, name, &"x".repeat(kilobytes * 1000)));
    run(&rig, &format!("{apply} --max-concurrency 1"), &sized(200)).await.ok();
    let uid = rig.cluster.get(CONFIG_MAP, &rig.at("y")).await["metadata"]["uid"].take();
    run(&rig, &apply, &sized(260)).await.says(0, &["big.part-2 to take them over"]);
    let moved = rig.cluster.get(CONFIG_MAP, &rig.at("y")).await;
    assert_eq!((&moved["metadata"]["uid"], text(&moved["data"]["k"]).len()), (&uid, 260_000));
    let part = rig.hub.get(SET, &format!("{team}/big.part-2")).await;
    assert_eq!(part["spec"]["placementRefs"][0]["rolloutStrategy"]["type"], "Progressive");
    let delete = format!("delete rollout big -n {team}");
    muster(&rig.hub, &delete).await.says(0, &["big.part-2 deleted", "big deleted"]);
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("y")).await.is_null());
    muster(&rig.hub, &delete).await.says(1, &["big"]);

    muster(&rig.hub, &format!("delete work w --from placement/{team}/other"))
        .await
        .says(1, &["the placement all"]);
    muster(&rig.hub, &format!("delete work w --from placement/{team}/all")).await.says(0, &["deleted"]);
    assert!(work_names(&rig).await.is_empty() && sources().await.is_empty());
    rig.hub.delete(PLACEMENT, &format!("{team}/all")).await;
    rig.hub.delete(BINDING, &format!("{team}/global")).await;
}

#[tokio::test]
async fn helm_hooks_and_bad_flags_are_dealt_with_before_any_server() {
    let chart = "---\n# Source: shop/templates/a.yaml\napiVersion: v1\nkind: Secret\nmetadata:\n  name: a\nstringData:\n  k: hunter2\n\
                 ---\napiVersion: v1\nkind: Pod\nmetadata:\n  name: probe\n  annotations:\n    \"helm.sh/hook\": test\n";
    let apply = async |flags: &str| {
        muster_with(&format!("apply -f - --dry-run {flags}"), chart, |command| command).await
    };
    for to in ["--to a", "--to placement/p"] {
        let shown = apply(to).await.says(0, &["Pod probe is a Helm hook (test), and is left out"]);
        assert!(shown.stdout.contains("kind: Secret") && !shown.stdout.contains("probe"), "{shown:?}");
        assert_hidden(&shown);
    }
    let unfilled = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&unfilled, "- target:\n    name:\n  merge: {}\n").unwrap();
    let flags = format!("--to a --variations {}", unfilled.path().display());
    apply(&flags).await.says(2, &["variations[0]: target.name has no value"]);
    apply("--to a --soak 1m").await.says(2, &["placement/NAME"]);
    apply("--to a --after a").await.says(2, &["cannot wait for itself"]);
    apply("--to a --variations examples/hello/hello.yaml").await.says(2, &["examples/hello/hello.yaml: "]);
}
