use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Certificate, Client};
use serde_json::{Value, json};

use super::*;
use crate::{Plane, PlaneSpec};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn admin(plane: &Plane) -> Client {
    http::authenticated(&plane.dir, "admin").unwrap()
}

fn anonymous(ca_pem: &str) -> Client {
    http::loopback(Some(Certificate::from_pem(ca_pem.as_bytes()).unwrap())).build().unwrap()
}

async fn get(plane: &Plane, path: &str) -> Result<String, String> {
    http::get(&admin(plane), &format!("{}{path}", plane.server)).await
}

async fn create(plane: &Plane, path: &str, object: Value) -> Value {
    let request =
        admin(plane).post(format!("{}{path}", plane.server)).header("content-type", "application/json");
    let response = request.body(object.to_string()).send().await.unwrap();
    let (status, body) = (response.status(), response.text().await.unwrap());
    assert!(status.is_success(), "{body}");
    serde_json::from_str(&body).unwrap()
}

fn assert_private(path: &Path) {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    for entry in fs::read_dir(path).into_iter().flatten() {
        assert_private(&entry.unwrap().path());
    }
}

/// A ServiceAccount's token is accepted, RBAC refuses it, and the audit log shows that request alone.
async fn assert_tokens_are_audited(lab: &Lab, plane: &Plane) {
    let path = "/api/v1/namespaces/default/serviceaccounts/default/token";
    let issued = create(plane, path, json!({"spec": {}})).await;
    let request = anonymous(&plane.ca_pem).get(format!("{}{CONFIG_MAPS}/kept", plane.server));
    let response = request.bearer_auth(issued["status"]["token"].as_str().unwrap()).send().await.unwrap();
    assert_eq!(response.status(), 403);

    let logged = || async {
        Some(plane.audit_log().read().unwrap()).filter(|all| !all.is_empty()).ok_or("no request".to_owned())
    };
    let requests = lab.wait_until(&format!("{}.apiserver", plane.name), logged).await.unwrap();
    let seen: Vec<_> =
        requests.iter().map(|r| (&*r.user, &*r.verb, &*r.resource, &*r.name, r.code)).collect();
    assert_eq!(seen, [("system:serviceaccount:default:default", "get", "configmaps", "kept", 403)]);
}

/// An approved request gets its certificate.
async fn assert_certificates_are_signed(lab: &Lab, plane: &Plane, version: &str) {
    let request =
        rcgen::CertificateParams::default().serialize_request(&crate::pki::new_key().unwrap()).unwrap();
    let spec = json!({
        "request": BASE64_STANDARD.encode(request.pem().unwrap()),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["client auth"],
    });
    let path = format!("/apis/certificates.k8s.io/{version}/certificatesigningrequests");
    let mut request = create(plane, &path, json!({"metadata": {"name": "a"}, "spec": spec})).await;
    request["status"] = json!({"conditions": [{"type": "Approved", "status": "True"}]});
    let approval = admin(plane)
        .put(format!("{}{path}/a/approval", plane.server))
        .header("content-type", "application/json")
        .body(request.to_string());
    assert_eq!(approval.send().await.unwrap().status(), 200);
    let signed = || async {
        let request = get(plane, &format!("{path}/a")).await?;
        if request.contains(r#""certificate":""#) { Ok(()) } else { Err(request) }
    };
    lab.wait_until(&format!("{}.controller-manager", plane.name), signed).await.unwrap();
}

#[tokio::test]
async fn a_folder_keeps_its_data_and_identity_between_commands() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("my fleet, it's");
    let lab = Lab::create(&dir).unwrap();
    let hub = lab.start([PlaneSpec::new("hub").audited()]).await.unwrap().remove(0);
    create(&hub, CONFIG_MAPS, json!({"metadata": {"name": "kept"}})).await;
    assert_tokens_are_audited(&lab, &hub).await;
    assert_certificates_are_signed(&lab, &hub, "v1").await;
    assert_private(&dir);

    let stranger = anonymous(&files::read_text(&dir.join("etcd/ca.crt")).unwrap());
    for name in [etcd::SERVER, etcd::PEER] {
        let url = format!("{}/version", etcd::url(lab.reserve(name).unwrap()));
        assert!(stranger.get(url).send().await.is_err(), "{name} answers without a client certificate");
    }

    lab.shutdown().await.unwrap();
    assert_eq!(lab.snapshot().running(), []);
    drop(lab);

    let lab = Lab::create(&dir).unwrap();
    let port = lab.reserve("hub.apiserver").unwrap();
    let squatter = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let error = lab.start([PlaneSpec::new("hub")]).await.unwrap_err().to_string();
    assert!(error.contains(&format!("port {port} ")) && error.contains("--purge"), "{error}");
    drop(squatter);

    assert_eq!(lab.start([PlaneSpec::new("hub")]).await.unwrap(), std::slice::from_ref(&hub));
    get(&hub, &format!("{CONFIG_MAPS}/kept")).await.unwrap();
    lab.purge().await.unwrap();
    assert!(!dir.exists());
}

#[tokio::test]
async fn planes_are_added_restarted_and_dropped_independently() {
    let lab = Lab::temporary().unwrap();
    let broken = PlaneSpec::new("broken").api_server_arg("--no-such-flag");
    let error = lab.start([broken]).await.unwrap_err().to_string();
    assert!(error.contains("broken.apiserver exited") && error.contains("--no-such-flag"), "{error}");

    let planes = lab.start(["one", "one2"].map(PlaneSpec::new)).await.unwrap();
    let (one, other) = (&planes[0], &planes[1]);
    let kept = format!("{CONFIG_MAPS}/kept");
    create(one, CONFIG_MAPS, json!({"metadata": {"name": "kept"}})).await;
    assert_ne!(one.ca_pem, other.ca_pem);

    lab.stop_api_server("one").await.unwrap();
    assert!(get(one, &kept).await.is_err());
    assert!(get(other, &kept).await.unwrap_err().contains("404"));
    lab.start_api_server("one").await.unwrap();
    get(one, &kept).await.unwrap();

    let snapshot = lab.snapshot();
    assert_eq!(snapshot.running().len(), 5);
    drop(lab);
    assert_eq!(snapshot.running(), []);
    assert!(!snapshot.dir().exists());
}

#[tokio::test]
async fn a_released_process_is_found_and_stopped_by_later_commands() {
    let sleeper = || {
        let mut command = Command::new("sleep");
        command.arg("60");
        command
    };
    let dir = tempfile::tempdir().unwrap();
    let lab = Lab::create(dir.path()).unwrap();
    let port = lab.port("hub").unwrap();
    let process = lab.spawn("hub", sleeper()).unwrap();
    assert!(matches!(lab.spawn("hub", sleeper()), Err(Error::ProcessRunning { .. })));
    lab.release();

    assert_eq!(Snapshot::read(dir.path()).unwrap().process("hub"), Some(process));
    assert!(matches!(Lab::create(dir.path()), Err(Error::AlreadyRunning { .. })));
    drop(Lab::open(dir.path()).unwrap());
    let lab = Lab::open(dir.path()).unwrap();
    assert_eq!(lab.port("hub").unwrap(), port);
    assert!(lab.stop("hub").await.unwrap());
    assert!(!lab.kill("hub").await.unwrap());
    assert!(matches!(lab.wait_ready("hub").await, Err(Error::Exited { .. })));
}

#[tokio::test]
async fn a_lab_can_be_driven_from_a_spawned_task() {
    let task = tokio::spawn(async {
        let lab = Lab::temporary()?;
        let started = lab.start([PlaneSpec::new("Not a label")]).await;
        lab.purge().await.and(started)
    });
    assert!(matches!(task.await.unwrap(), Err(Error::BadName { .. })));
}
