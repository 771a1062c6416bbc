use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use muster_api::release::operator::{ClusterOperator, ClusterOperatorStatus, OperandVersion};
use muster_api::release::version::{ClusterVersionSpec, ClusterVersionStatus};
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::admission::{Edges, objections, upgradeable};
use super::gate::Effect::{Fails, Reported, Slow, Waits};
use super::gate::{IS_DEGRADED, NO_VERSIONS, NOT_AVAILABLE, UPDATING, judge};
use super::graph::Graph;
use super::plan::Mode::{Installing, Steady, Updating};
use super::*;

fn manifest(file: &str, kind: &str, name: &str, annotations: Value) -> Manifest {
    let version = match kind {
        "ClusterOperator" => "config.openshift.io/v1",
        "Deployment" => "apps/v1",
        _ => "v1",
    };
    let object =
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": annotations}});
    Manifest { file: file.into(), line: 1, object }
}

fn release(version: &str, manifests: Vec<Manifest>) -> Payload {
    Payload { version: version.into(), manifests, ..Payload::default() }
}

fn order(payload: &Payload, enabled: &[&str], overrides: Value) -> String {
    let (enabled, overrides): (_, Vec<_>) =
        (enabled.iter().map(|it| it.to_string()).collect(), from_value(overrides).unwrap());
    let component =
        |it: &plan::Component| it.steps.iter().map(|(_, it)| it.id().name).collect::<Vec<_>>().join(" ");
    let level = |it: &plan::Level| {
        format!("{}: {}", it.name, Vec::from_iter(it.components.iter().map(component)).join(" | "))
    };
    plan::levels(payload, &enabled, &overrides).iter().map(level).collect::<Vec<_>>().join("; ")
}

fn folder<Text: AsRef<[u8]>>(files: impl IntoIterator<Item = (String, Text)>) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        fs::create_dir_all(root.path().join(&path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), text).unwrap();
    }
    root
}

#[test]
fn the_gating_table() {
    let expected: Vec<OperandVersion> = from_value(json!([{"name": "operator", "version": "2"}])).unwrap();
    let reports = |available: &str, degraded: &str, version: &str| -> ClusterOperatorStatus {
        let conditions = [("Available", available), ("Degraded", degraded), ("Progressing", "True")];
        let conditions = conditions.iter().filter(|(_, it)| !it.is_empty());
        let conditions: Vec<_> = conditions.map(|(kind, it)| json!({"type": kind, "status": it})).collect();
        from_value(json!({"conditions": conditions, "versions": [{"name": "operator", "version": version}]}))
            .unwrap()
    };
    let verdict = |name, expected: &[_], status: &_, mode, minutes: u64| {
        judge(name, expected, status, mode, Duration::from_secs(60 * minutes))
            .map(|it| (it.reason, it.effect))
    };
    for (status, reason, effects) in [
        (reports("", "", ""), NOT_AVAILABLE, [Fails; 5]),
        (reports("Unknown", "True", "2"), NOT_AVAILABLE, [Fails; 5]),
        (reports("True", "True", "1"), IS_DEGRADED, [Reported, Waits, Waits, Fails, Fails]),
        (reports("True", "", "2"), IS_DEGRADED, [Reported, Waits, Waits, Fails, Fails]),
        (reports("True", "False", "1"), UPDATING, [Reported, Waits, Slow, Slow, Fails]),
        (reports("True", "False", ""), UPDATING, [Reported, Waits, Slow, Slow, Fails]),
    ] {
        let columns = [(Installing, 99), (Updating, 29), (Updating, 39), (Updating, 40), (Steady, 0)];
        let found = columns.map(|(mode, minutes)| verdict("dns", &expected, &status, mode, minutes));
        assert_eq!(found, effects.map(|effect| Some((reason, effect))), "{status:?}");
    }
    let (done, behind) = (reports("True", "False", "2"), reports("True", "False", "1"));
    for mode in [Installing, Updating, Steady] {
        assert_eq!(verdict("dns", &expected, &done, mode, 0), None);
        assert_eq!(verdict("dns", &[], &done, mode, 0), Some((NO_VERSIONS, Fails)));
    }
    let slow =
        [89, 90].map(|minutes| verdict("machine-config", &expected, &behind, Updating, minutes).unwrap().1);
    assert_eq!(slow, [Waits, Slow]);
}

#[test]
fn levels_hold_components_and_an_operator_follows_its_workloads() {
    let plain = |file, kind, name| manifest(file, kind, name, json!({}));
    let payload = release(
        "1.0.0",
        vec![
            plain("0000_10_dns_00.yaml", "ClusterOperator", "early"),
            plain("0000_10_dns_01.yaml", "Deployment", "dns"),
            plain("0000_10_dns_02.yaml", "ConfigMap", "after"),
            manifest("0000_10_web-ui_00.yaml", "ClusterOperator", "kept", json!({KEEP_STATUS: "true"})),
            plain("0000_10_web-ui_01.yaml", "Deployment", "web"),
            plain("0000_10_web-ui_02.yaml", "ConfigMap", "page"),
            manifest("0000_20_extra_00.yaml", "ConfigMap", "both", json!({CAPABILITY: "Console+Build"})),
            plain("0000_x_odd.yaml", "ConfigMap", "odd"),
        ],
    );
    assert_eq!(order(&payload, &["Console"], json!([])), "10: dns early after | web page kept; Last: odd");
    let spare = |name, unmanaged| json!({"group": "apps", "kind": "Deployment", "name": name, "unmanaged": unmanaged});
    assert_eq!(
        order(&payload, &["Console", "Build"], json!([spare("web", true), spare("dns", false)])),
        "10: dns early after | page; 20: both; Last: odd"
    );
}

#[test]
fn what_is_installed_stays_managed_when_it_comes_to_need_a_capability() {
    let map = |name, needs: &str| manifest("a.yaml", "ConfigMap", name, json!({CAPABILITY: needs}));
    let old = release("1.0.0", vec![map("on", ""), map("off", "Insights")]);
    let new =
        release("1.1.0", vec![map("on", "Console+Unheard"), map("off", "Build"), map("new", "Storage")]);
    assert_eq!(plan::implied(&old, &new, &BTreeSet::new()), BTreeSet::from(["Console".to_owned()]));
}

#[test]
fn what_speaks_against_an_update() {
    let nodes = ["1.0.0", "1.0.1", "1.1.0", "1.2.0", "1.3.0"].map(|it| json!({"version": it, "payload": it}));
    let risky = json!([{"edges": [{"from": "1.0.0", "to": "1.3.0"}], "risks": [{"name": "EatsData"}]}]);
    let graph = json!({"nodes": nodes, "edges": [[0, 1], [0, 2], [2, 3], [0, 4]], "conditionalEdges": risky});
    let graph = Graph::parse(graph.to_string().as_bytes()).unwrap();
    let held: ClusterOperator = from_value(json!({"metadata": {"name": "db"},
        "status": {"conditions": [{"type": "Upgradeable", "status": "False", "message": "migrate first"}]}}))
    .unwrap();
    for (history, to, blocked, edges, expected) in [
        ("", "1.0.0", true, Edges::Unavailable("down"), ""),
        ("1.0.0", "0.9.0", false, Edges::OfRelease, "downgrade from 1.0.0"),
        ("1.1.0? 1.0.0", "1.0.1", false, Edges::OfRelease, "downgrade from 1.1.0"),
        ("1.1.0? 1.0.0", "1.1.0", false, Edges::Unavailable("down"), ""),
        ("1.0.0", "1.0.1", true, Edges::Of(&graph), ""),
        ("1.0.0", "1.1.0", true, Edges::Of(&graph), "db is not upgradeable (migrate first)"),
        ("1.0.0", "1.2.0", false, Edges::Of(&graph), "no edge from 1.0.0 to 1.2.0; it offers 1.1.0, 1.0.1"),
        ("1.1.0? 1.0.0", "1.2.0", false, Edges::Of(&graph), ""),
        ("1.0.0", "1.3.0", false, Edges::Of(&graph), "known risks: EatsData"),
        ("1.0.0", "1.1.0", false, Edges::Unavailable("down"), "not known: down"),
        ("1.0.0", "1.2.0", false, Edges::OfRelease, "may follow only 1.1.0"),
        ("1.1.0 1.0.0", "1.2.0", false, Edges::OfRelease, ""),
        ("1.0.0", "1.2.0", false, Edges::NotAsked, ""),
    ] {
        let entry = |it: &str| json!({"version": it.trim_end_matches('?'), "state": if it.ends_with('?') { "Partial" } else { "Completed" }});
        let status: ClusterVersionStatus =
            from_value(json!({"history": Vec::from_iter(history.split_whitespace().map(entry))})).unwrap();
        let new = Payload { previous: vec!["1.1.0".into()], ..release(to, vec![]) };
        let may = upgradeable(&ClusterVersionSpec::default(), blocked.then_some(&held));
        let found = objections(&new, "", &status, &may, edges).join("; ");
        assert!(
            found.contains(expected) && found.is_empty() == expected.is_empty(),
            "{history} to {to}: {found}"
        );
    }
    for broken in ["<html>", "{}", r#"{"nodes": [], "edges": [[0, 1]]}"#] {
        assert!(Graph::parse(broken.as_bytes()).is_err(), "{broken}");
    }
}

#[test]
fn a_version_keeps_its_content_once_there_is_an_order_to_keep() {
    let [first, second] =
        ["a", "b"].map(|name| release("1.1.0", vec![manifest("a.yaml", "ConfigMap", name, json!({}))]));
    for (state, new, refused) in
        [("Completed", &first, false), ("Completed", &second, true), ("Partial", &second, false)]
    {
        let status = json!({"desired": {"version": "1.1.0"}, "versionHash": first.digest(),
                            "history": [{"version": "1.1.0", "state": state}]});
        let found = objections(new, "", &from_value(status).unwrap(), &Default::default(), Edges::OfRelease);
        assert_eq!(found.concat().contains("other manifests"), refused, "{state}: {found:?}");
    }
}

const WEB: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web, since: 0.0.1-snapshot, 'on': 'no', mode: '0755', at: '1:30'}}
spec: {template: {spec: {containers: [{name: web, image: web, args: [--helper=example.com/helper:1]}]}}}
";

#[test]
fn a_built_release_is_pinned_and_reads_back() {
    let images = json!({"spec": {"tags": [{"name": "aide", "from": {"name": "example.com/helper:1"}}]}});
    let source = folder([
        ("5_web/app.yaml".into(), WEB.into()),
        ("5_web/image-references".into(), images.to_string()),
    ]);
    let mut payload = Payload::gather(source.path(), "1.2.0").unwrap();
    payload.add_operators().unwrap();
    payload.pin(&payload.used_images().into_iter().map(|it| (it.clone(), format!("{it}@pinned"))).collect());
    let built =
        folder(payload.files().unwrap().into_iter().map(|(name, text)| (format!("{FOLDER}/{name}"), text)));
    let read = Payload::read(built.path(), "built").unwrap();
    let objects = |it: &Payload| Vec::from_iter(it.manifests.iter().map(|it| it.object.clone()));
    assert_eq!((objects(&read), read.outline()), (objects(&payload), "05 (web)".into()));
    let [web, operator] = &read.manifests[..] else { panic!("{read:?}") };
    assert!(operator.is_kept() && web.object["metadata"]["labels"]["since"] == "1.2.0");
    assert_eq!(
        web.object["spec"]["template"]["spec"]["containers"][0],
        json!({"name": "web", "image": "web@pinned", "args": ["--helper=example.com/helper:1@pinned"]})
    );
    assert_eq!(Vec::from_iter(read.images.keys()), ["aide", "web"]);
}

#[test]
fn a_damaged_release_names_the_file() {
    let sound =
        release("1.0.0", vec![manifest("0000_10_a_map.yaml", "ConfigMap", "a", json!({}))]).files().unwrap();
    let other = |kind, annotations| Some(manifest("", kind, "a", annotations).object.to_string());
    for (file, text, expected) in [
        (METADATA, None, "x/release-manifests/release-metadata: this file is missing"),
        (METADATA, Some("{\"kind\": ".into()), "x/release-manifests/release-metadata:1"),
        (METADATA, Some(sound[METADATA].replace("1.0.0", "one")), "\"one\" is not a version"),
        (METADATA, Some(sound[METADATA].replace("1.0.0", "1.0.1")), "an ImageStream called 1.0.1"),
        (IMAGES, Some("[]".into()), "one JSON object"),
        ("0000_10_a_map.yaml", None, "has no manifests"),
        ("b.yaml", Some("kind: A\n  b: c\n".into()), "x/release-manifests/b.yaml:2"),
        ("b.yaml", other("ConfigMap", json!({})), "b.yaml:1: ConfigMap a is in 0000_10_a_map.yaml:2 too"),
        ("b.yaml", other("Secret", json!({DELETE: "yes"})), "neither \"true\" nor \"false\""),
        ("b.yaml", other("ClusterOperator", json!({KEEP_STATUS: "true"})), "has no Deployment"),
        ("b.yaml", Some(String::new()), "b.yaml: it is empty"),
        ("more/b.yaml", other("Secret", json!({})), "no manifests in subfolders"),
        (PORT_REGISTRY, Some("words".into()), "host-port-registry.md: it has no table"),
    ] {
        let mut files: BTreeMap<_, _> = sound.clone().into_iter().filter(|(name, _)| name != file).collect();
        files.extend(text.map(|text| (file.into(), text)));
        let root = folder(files.into_iter().map(|(name, text)| (format!("{FOLDER}/{name}"), text)));
        let message = Payload::read(root.path(), "x").unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn variants_for_other_profiles_and_feature_sets_are_left_out() {
    for (annotations, included) in [
        (json!({}), true),
        (json!({"include.release.openshift.io/self-managed-high-availability": "true"}), true),
        (json!({"include.release.openshift.io/ibm-cloud-managed": "true"}), false),
        (json!({"release.openshift.io/feature-set": "TechPreviewNoUpgrade"}), false),
        (json!({"release.openshift.io/feature-set": "OKD,Default"}), true),
        (json!({"release.openshift.io/feature-gate": "New"}), false),
        (json!({"release.openshift.io/feature-gate": "-New"}), true),
    ] {
        assert_eq!(
            read::is_included(&manifest("", "Secret", "a", annotations.clone())),
            included,
            "{annotations}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_plan_has_each_manifest_once_and_keeps_the_order_of_files(
        files in prop::collection::btree_map("0000_[0-3][05]_[a-c](-d)?_[a-z]{2}", 0..3usize, 1..30),
    ) {
        let kinds = ["ConfigMap", "Deployment", "ClusterOperator"];
        let payload = release("1.0.0", files.iter().map(|(file, kind)| manifest(file, kinds[*kind], file, json!({}))).collect());
        let levels = plan::levels(&payload, &BTreeSet::new(), &[]);
        let mut all: Vec<_> = levels.iter().flat_map(plan::Level::steps).map(|(index, _)| *index).collect();
        all.sort();
        prop_assert_eq!(all, Vec::from_iter(0..files.len()));
        prop_assert!(levels.is_sorted_by(|a, b| a.name < b.name));
        for steps in levels.iter().flat_map(|level| &level.components).map(|it| &it.steps) {
            prop_assert!(steps.iter().filter(|(_, it)| !it.is_operator()).is_sorted_by_key(|(index, _)| index));
            prop_assert!(!steps.iter().skip_while(|(_, it)| !it.is_operator()).any(|(_, it)| it.is_workload()));
        }
    }
}
