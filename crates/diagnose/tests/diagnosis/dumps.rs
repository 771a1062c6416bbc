//! Layouts, archives, and dumps that are damaged or hostile.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use muster_diagnose::{Report, dump};
use serde_json::{Value, json};

use crate::scoring::{explain, explain_text};

const LOG: &str = "starting\nlisten tcp :9000: bind: address already in use\n";

fn pod() -> Value {
    let status = json!({"name": "main", "ready": false, "restartCount": 4, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 1}}});
    json!({
        "metadata": {"namespace": "shop", "name": "api-0", "uid": "1", "managedFields": [{"manager": "kubelet"}]},
        "spec": {"nodeName": "a", "containers": [{"name": "main"}]},
        "status": {"phase": "Running", "containerStatuses": [status]},
    })
}

fn whole_pod() -> Value {
    let mut pod = pod();
    pod["kind"] = json!("Pod");
    pod
}

fn must_gather() -> Vec<(String, String)> {
    let yaml = |value: &Value| serde_saphyr::to_string(value).unwrap();
    let files = [
        ("core/pods.yaml", yaml(&json!({"items": [whole_pod()], "kind": "PodList"}))),
        ("core/events.yaml", "items: null\nkind: EventList\n".into()),
        ("pods/api-0/api-0.yaml", yaml(&whole_pod())),
        ("pods/api-0/main/main/logs/current.log", format!("{}{LOG}", "all is well\n".repeat(20_000))),
        ("pods/api-0/main/main/logs/previous.log", String::new()),
    ];
    files.into_iter().map(|(path, text)| (format!("gather/image/namespaces/shop/{path}"), text)).collect()
}

fn marked(log: &str) -> String {
    format!(
        "==== START logs for container main of pod shop/api-0 ====\n{log}==== END logs for container main of pod shop/api-0 ====\n"
    )
}

fn in_folder(files: &[(String, String)]) -> Result<Report, dump::Error> {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    dump::read(&[folder.path().into()], std::io::empty()).map(|snapshot| explain(&snapshot))
}

fn piped(bytes: &[u8]) -> Result<Report, dump::Error> {
    dump::read(&["-".into()], bytes).map(|snapshot| explain(&snapshot))
}

fn tar(files: &[(String, String)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        builder.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zip(files: &[(String, String)]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (path, text) in files {
        writer.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(text.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn causes(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.cause.code()).collect()
}

#[test]
fn a_must_gather_reads_the_same_as_a_folder_and_in_each_archive() {
    let files = must_gather();
    let report = in_folder(&files).unwrap();
    assert_eq!((causes(&report), report.findings[0].affected.len()), (vec!["port-in-use"], 1));
    for archive in [tar(&files), gzip(&tar(&files)), zip(&files)] {
        assert_eq!(piped(&archive).unwrap(), report);
    }
}

#[test]
fn cluster_info_is_read_as_a_folder_and_as_one_stream() {
    let pods = format!("{:#}\n", json!({"kind": "PodList", "items": [pod()]}));
    let folder =
        in_folder(&[("shop/pods.json".into(), pods.clone()), ("shop/api-0/logs.txt".into(), marked(LOG))])
            .unwrap();
    let stream = explain_text(&format!(
        "{}\n{pods}{}{}\n",
        json!({"kind": "NodeList", "items": null}),
        marked(LOG),
        json!({"kind": "EventList", "items": []})
    ));
    assert_eq!((causes(&folder), causes(&stream)), (vec!["port-in-use"], vec!["port-in-use"]));
}

#[test]
fn what_is_damaged_is_left_out_and_named() {
    let mut files = must_gather();
    files.push(("gather/image/namespaces/shop/core/services.yaml".into(), "items:\n- kind: [\n".into()));
    files.push(("gather/image/namespaces/shop/core/zz.json".into(), "[".repeat(100_000)));
    let report = in_folder(&files).unwrap();
    assert_eq!(causes(&report), ["port-in-use"]);
    assert!(
        report.not_seen.len() == 2 && report.not_seen[0].what.ends_with("services.yaml"),
        "{:?}",
        report.not_seen
    );

    let archive = gzip(&tar(&files));
    let cut = piped(&archive[..archive.len() - 200]).unwrap();
    assert!(
        !cut.findings.is_empty() && cut.not_seen.iter().any(|gap| gap.why.contains("cut short")),
        "{cut:?}"
    );
}

#[test]
fn what_was_not_collected_is_not_taken_to_be_absent() {
    let mut pod = whole_pod();
    pod["spec"]["volumes"] = json!([{"name": "settings", "configMap": {"name": "limits"}}]);
    pod["status"] = json!({"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}]});
    let pods = ("namespaces/shop/core/pods.yaml".to_owned(), json!({"items": [pod]}).to_string());
    let maps = |text: &str| ("namespaces/shop/core/configmaps.yaml".to_owned(), text.to_owned());

    let unknown = in_folder(std::slice::from_ref(&pods)).unwrap();
    assert_eq!(
        (causes(&unknown), unknown.not_seen[0].command.as_str()),
        (vec!["unexplained"], "kubectl describe pod api-0 -n shop")
    );
    assert_eq!(causes(&in_folder(&[pods.clone(), maps("items: null\n")]).unwrap()), ["config-missing"]);
    let cut_short = "items:\n- {kind: ConfigMap, metadata: {namespace: shop, name: a}}\n- {kind: Conf";
    assert_eq!(causes(&in_folder(&[pods, maps(cut_short)]).unwrap()), ["unexplained"]);
}

#[test]
fn a_value_of_a_secret_in_the_dump_is_masked_in_the_logs() {
    let secret = json!({"kind": "Secret", "metadata": {"namespace": "shop", "name": "db"}, "data": {"phrase": "Y29ycmVjdC1ob3JzZQ=="}});
    let report =
        explain_text(&format!("{secret}\n{}\n{}", whole_pod(), marked("error: correct-horse was refused\n")));
    assert!(report.findings[0].summary.contains("error: [redacted] was refused"), "{report:?}");
}

#[test]
fn links_and_paths_in_a_dump_lead_nowhere() {
    let (outside, folder) =
        (tempfile::TempDir::with_prefix("outside").unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(outside.path().join("pods.yaml"), whole_pod().to_string()).unwrap();
    std::os::unix::fs::symlink(outside.path(), folder.path().join("elsewhere")).unwrap();
    assert!(matches!(dump::read(&[folder.path().into()], std::io::empty()), Err(dump::Error::Empty(..))));

    let target = outside.path().join("written.yaml");
    let report = piped(&zip(&[(format!("../../..{}", target.display()), whole_pod().to_string())])).unwrap();
    assert!(causes(&report) == ["container-exits"] && !Path::exists(&target));
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(dump::FILE_BYTES + 1).unwrap();
    let mut header = tar::Header::new_gnu();
    header.set_path("zeros.log").unwrap();
    header.set_size(dump::ARCHIVE_BYTES + 1);
    header.set_cksum();
    let deep = [("a/".repeat(dump::DEPTH) + "pods.yaml", String::new())];
    for (outcome, words) in [
        (dump::read(&[huge.path().into()], std::io::empty()).map(|snapshot| explain(&snapshot)), "512 MiB"),
        (piped(header.as_bytes()), "32 GiB"),
        (piped(&tar(&deep)), "64 levels"),
        (piped(format!("a: {}", "[".repeat(500)).as_bytes()), "100"),
        (piped(b"\0\x01binary"), "not text"),
        (piped(b"\x1f\x8bnot gzip"), "damaged"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_list_that_is_cut_between_two_lines_shows_nothing_to_be_absent() {
    let pod = "kind: Pod\nmetadata: {namespace: shop, name: api-0, uid: '1'}\nspec: {volumes: [{persistentVolumeClaim: {claimName: b}}]}\nstatus: {phase: Pending}\n";
    let claims =
        "apiVersion: v1\nitems:\n- kind: PersistentVolumeClaim\n  metadata: {namespace: shop, name: a}\n";
    for (ending, cause, notes) in [("kind: List\n", "pvc-not-found", 0), ("", "unexplained", 1)] {
        let files = [
            ("pods/api-0/api-0.yaml", pod.to_owned()),
            ("core/persistentvolumeclaims.yaml", format!("{claims}{ending}")),
        ];
        let report = in_folder(&files.map(|(path, text)| (format!("namespaces/shop/{path}"), text))).unwrap();
        assert_eq!(report.findings[0].cause.code(), cause);
        assert_eq!(report.not_seen.iter().filter(|gap| gap.why.contains("cut short")).count(), notes);
    }
}

#[test]
fn an_object_that_is_not_valid_yaml_does_not_pass_for_read_in_full() {
    let report = explain_text("apiVersion: v1\nkind: Pod\nmetadata:\n\tname: a\n  namespace: b\n");
    assert!(report.not_seen.iter().any(|gap| gap.why.contains("line 4 is not valid YAML")), "{report:?}");
}
