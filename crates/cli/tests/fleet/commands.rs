//! `apply`, `get`, `status` and `delete`, and what they say about bad input.

use muster_api::builtin::CONFIG_MAP;
use muster_runtime::kubeconfig::Endpoint;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn every_example_is_delivered_shown_and_deleted() {
    let rig = Rig::joined().await;
    let name = &rig.name;
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let examples = examples.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    // Those are for the hub or for a registry, and the manual's tests run them.
    let examples: Vec<_> =
        examples.filter(|it| !["addon", "bundle", "catalog", "demo"].contains(&it.as_str())).collect();
    assert!(examples.contains(&"hello".into()));
    for example in &examples {
        // No pod can run here.
        let wait = if example == "web" { "--wait applied" } else { "" };
        muster(&rig.hub, &format!("apply -f examples/{example} --to {name} {wait}"))
            .await
            .says(0, &["applied"]);
    }
    rig.hub.until_state(WORK, &rig.at("web"), "Healthy", "False/NoNodes").await;
    rig.assert_quiet().await;
    let before = rig.hub.get(WORK, &rig.at("hello")).await;
    muster(&rig.hub, &format!("apply -f examples/hello --to {name}")).await.says(0, &["unchanged"]);
    assert_eq!(rig.hub.get(WORK, &rig.at("hello")).await, before);

    muster(&rig.hub, "status")
        .await
        .says(1, &["1 of 1", "the cluster has no nodes", &format!("{0}/{0}", examples.len())]);
    muster(&rig.hub, &format!("get work hello --cluster {name}")).await.says(0, &["ConfigMap hello/hello"]);
    assert_eq!(
        muster(&rig.hub, "get clusters -o json").await.ok().json()["items"][0]["metadata"]["name"],
        **name
    );
    for example in &examples {
        muster(&rig.hub, &format!("delete -f examples/{example} --from {name}")).await.ok();
    }
    assert!(rig.cluster.get(CONFIG_MAP, "hello/hello").await.is_null());

    let greeter = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/addon/greeter.yaml");
    for object in muster_diagnose::input::read_values(greeter.as_ref()).unwrap() {
        rig.hub.apply(&object).await;
    }
    muster(&rig.hub, &format!("addon enable greeter --to {name}")).await.ok();
    assert_eq!(muster(&rig.hub, "addon list -o json").await.ok().json()["addons"][0]["healthy"], 1);
    muster(&rig.hub, &format!("addon disable greeter --from {name}")).await.ok();
}

#[tokio::test]
async fn files_as_people_save_them_deliver_the_same_and_failures_have_a_cause() {
    let rig = crate::delivery::ready().await;
    let name = &rig.name;
    let apply = async |input: &str, to: &str| {
        let line = format!("apply -f - --name w --to {to} -n {name}");
        muster_with(&line, input, |command| command.env("KUBECONFIG", &rig.hub.kubeconfig)).await
    };
    let clean = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  k: |\n    one\n    two\n";
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "one\ntwo\n"}});
    apply(clean, name).await.says(0, &["created"]);
    assert_eq!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await["data"], object["data"]);
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("# note\n---\n---\n{clean}---\n# nothing\n"),
        format!("{object:#}"),
        json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string(),
    ] {
        apply(&variant, name).await.says(0, &["unchanged"]);
    }

    apply("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n data: 1\n", name).await.says(2, &[":5"]);
    apply(clean, &format!("{name}x")).await.says(1, &[&format!("Did you mean {name}")]);
    apply(&clean.replace("  name: a", "  name: a\n  namespace: nowhere"), name)
        .await
        .says(1, &["namespace \"nowhere\" does not exist"]);
    muster(&rig.hub, "status").await.says(1, &["nowhere"]);
    muster(&rig.cluster, "status").await.says(1, &["is not a hub"]);
}

#[tokio::test]
async fn commands_without_a_server_say_what_is_missing() {
    muster_with("status", "", |command| command).await.says(2, &["kubeconfig", "next:"]);
    muster_with("completions bash", "", |command| command).await.says(0, &["accept", "--kubeconfig"]);

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let endpoint = muster_runtime::kubeconfig::Endpoint {
        name: "c".into(),
        server: format!("https://{closed}"),
        ..Default::default()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, endpoint.kubeconfig("u", json!({"token": "t"}))).unwrap();
    for line in
        ["status", "init", "token", "accept a", "get works", "apply -f examples/hello --to a", "detach a"]
    {
        let outcome = muster_with(line, "", |command| command.env("KUBECONFIG", file.path())).await;
        outcome.says(1, &[&format!("cannot reach https://{closed}"), "refused", "next:"]);
    }
}

#[tokio::test]
async fn status_and_why_ask_several_hubs() {
    let rig = crate::delivery::ready().await;
    rig.submit("w", &[config_map("nowhere/a", json!({}))], json!({})).await;
    rig.hub.until_state(WORK, &rig.at("w"), "Healthy", "False").await;
    let files = [("east", &rig.hub), ("west", &rig.cluster)].map(|(name, api)| {
        let endpoint = Endpoint { name: name.into(), ..api.access.endpoint.clone() };
        rig.lab().write_private(name, endpoint.kubeconfig(name, api.access.user.clone())).unwrap()
    });
    let both = std::env::join_paths(files).unwrap();
    let run = async |line: &str| muster_with(line, "", |command| command.env("KUBECONFIG", &both)).await;

    let status = run("status --context east --context lost -o json").await.says(1, &["context lost"]).json();
    assert_eq!(
        (&status["clusters"][0]["hub"], &status["problems"][0]["work"]),
        (&json!("east"), &json!("w"))
    );
    assert!(status["hubs"][0]["running"] == true && status["hubs"][1]["error"].is_string(), "{status}");
    let line = format!("why --cluster {} --context west --context east", rig.name);
    run(&line).await.says(1, &["## Context west\n\nNot here", "namespace-missing"]);
    assert_eq!(run(&format!("{line} -o json")).await.json()["findings"][0]["hub"], "east");
    run("why --cluster absent --context west --context east").await.says(2, &["absent"]);
    run("get clusters --context west --context east").await.says(2, &["one context"]);
}
