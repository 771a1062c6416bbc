//! What opcap's users do besides auditing: listing bundles, and uploading results to a real store.

use std::path::Path;
use std::process::Command;

use muster_lab::Lab;
use muster_lab::programs::Program;
use serde_json::{Value, json};

use crate::shop::Bundle;
use crate::support::*;

const SECRET: &str = "open/sesame+1";

#[tokio::test]
async fn results_reach_a_bucket_that_is_made_for_them() {
    let (lab, dir) = (Lab::temporary().unwrap(), tempfile::tempdir().unwrap());
    let address = format!("127.0.0.1:{}", lab.port("store").unwrap());
    let mut server = Command::new(Program::Minio.find().await.unwrap());
    server
        .args(["server", "--quiet", "--address", &address])
        .arg(dir.path().join("data"))
        .env_clear()
        .env("HOME", dir.path());
    server.envs([
        ("MINIO_ROOT_USER", "muster"),
        ("MINIO_ROOT_PASSWORD", SECRET),
        ("MINIO_SITE_REGION", "eu-north-1"),
    ]);
    // It would otherwise ask its maker for news, and open a second port.
    server.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
    lab.spawn("store", server).unwrap();

    let upload = async |flags: &str| {
        let line =
            format!("audit upload --accesskeyid=muster --usessl=false --osversion 4.20.1 -o json {flags}");
        muster_with(&line, "", |it| {
            it.current_dir(dir.path()).env("S3_ENDPOINT", &address).env("S3_SECRET_ACCESS_KEY", SECRET)
        })
        .await
    };
    upload("").await.says(2, &["operator_install_report.json", "Run `muster audit` first"]);
    let lines = ["Succeeded", "Failed", "timeout"]
        .map(|message| json!({"level": "info", "message": message, "package": "shop"}).to_string());
    std::fs::write(
        dir.path().join("operator_install_report.json"),
        format!("\u{feff}{}", lines.join("\r\n")),
    )
    .unwrap();
    let sent = eventually("the store", async || {
        Some(upload("").await).filter(|it| it.code == Some(0)).ok_or("it is starting")
    })
    .await
    .json();
    assert!(text(&sent["bucket"]).len() == 8 && text(&sent["path"]).starts_with("4.20.1/"), "{sent}");

    let traced =
        upload("--bucket reports --path a+b/é=1.json --trace").await.says(0, &["PUT http://", "200 OK"]);
    assert!(!traced.stderr.contains(SECRET));
    // The store keeps a small object inside its own record of it.
    let stored = std::fs::read(dir.path().join("data/reports/a+b/é=1.json/xl.meta")).unwrap();
    let report = std::fs::read_to_string(dir.path().join("report.json")).unwrap();
    assert!(String::from_utf8_lossy(&stored).contains(&report));
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        (&report["audits"][1], &report["osversion"]),
        (&json!({"message": "Failed", "package": "shop"}), &json!("4.20.1"))
    );
    upload("--secretaccesskey wrong").await.says(1, &["SignatureDoesNotMatch", "Check --accesskeyid"]);
}

#[tokio::test]
async fn bundles_are_listed_from_a_folder_and_from_a_repository() {
    let dir = tempfile::tempdir().unwrap();
    let write = |path: &Path, text: &str| {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    Bundle::new("shop", "1.0.0", "")
        .contents()
        .for_each(|(path, text)| write(&dir.path().join("operators/shop/1.0.0").join(path), &text));
    write(&dir.path().join("operators/torn/0.1.0/manifests/csv.yaml"), "{");
    for line in ["init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"] {
        assert!(
            Command::new("git").args(line.split(' ')).current_dir(dir.path()).status().unwrap().success()
        );
    }
    for source in ["--from-dir ", "--from-repo file://"] {
        let line = format!("audit list bundles {source}{}", dir.path().display());
        muster_with(&line, "", |it| it).await.says(0, &["Starting CSV", "shop.v1.0.0", "left out: ", "torn"]);
    }
}
