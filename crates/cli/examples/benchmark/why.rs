//! `muster why -f` on pasted text, and on a generated must-gather of 1 GB with 10,000 pods.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Result, process};

const NAMESPACES: usize = 100;
const PODS_IN_EACH: usize = 100;
const BYTES: usize = 1_000_000_000;
const TIME: &str = "2030-01-02T03:04:05Z";

pub fn measure() -> Result {
    let muster = process::muster()?;
    let scratch = tempfile::tempdir()?;

    let mut medians = Vec::new();
    for case in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../diagnose/tests/diagnosis/cases"))?
    {
        let case = case?.path();
        if case.extension().is_some_and(|extension| extension == "txt") {
            let mut times = (0..5).map(|_| Ok(run(&muster, &case)?.0)).collect::<Result<Vec<_>>>()?;
            times.sort();
            medians.push(times[2]);
        }
    }
    medians.sort();
    let (middle, slowest) = (medians[medians.len() / 2], medians[medians.len() - 1]);
    println!("| A paste | {middle:.0?} (median of {} cases); the slowest {slowest:.0?} |", medians.len());

    let (folder, archive) = (scratch.path().join("must-gather"), scratch.path().join("must-gather.tar.gz"));
    generate(&folder)?;
    if !Command::new("tar")
        .arg("-C")
        .arg(scratch.path())
        .arg("-czf")
        .arg(&archive)
        .arg("must-gather")
        .status()?
        .success()
    {
        return Err("tar failed".into());
    }
    for (form, path) in [("a folder", &folder), ("a tar.gz", &archive)] {
        let (time, memory, report) = run(&muster, path)?;
        let affected = report["findings"][0]["affected"].as_array().map_or(0, Vec::len);
        if report["findings"][0]["cause"] != "port-in-use" || affected != NAMESPACES {
            return Err(format!("the planted cause was not found in {form}").into());
        }
        println!("| A must-gather of 1 GB with 10,000 pods, as {form} | {time:.1?}; {memory:.0} MiB |");
    }
    Ok(())
}

/// Wall time, peak memory and the report.
fn run(muster: &Path, input: &Path) -> Result<(Duration, f64, Value)> {
    let output = tempfile::NamedTempFile::new()?;
    let started = Instant::now();
    let mut child = Command::new(muster)
        .args(["why", "-o", "json", "-f"])
        .arg(input)
        .stdin(Stdio::null())
        .stdout(output.reopen()?)
        .spawn()?;
    let mut peak = 0.0;
    while child.try_wait()?.is_none() {
        peak = process::peak_memory(child.id()).unwrap_or(peak);
        std::thread::sleep((started.elapsed() / 100).min(Duration::from_millis(10)));
    }
    Ok((started.elapsed(), peak, serde_json::from_slice(&fs::read(output.path())?)?))
}

/// As in a real one, each pod is there twice, and logs make up the rest. One pod in each namespace is broken.
fn generate(root: &Path) -> Result {
    let write = |path: PathBuf, text: &str| {
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, text).map(|()| text.len())
    };
    let mut random = fastrand::Rng::with_seed(1);
    for space in 0..NAMESPACES {
        let namespace = format!("team-{space}");
        let folder = root.join("image/namespaces").join(&namespace);
        let pods: Vec<_> = (0..PODS_IN_EACH).map(|number| pod(&namespace, number)).collect();
        let events: Vec<_> = pods.iter().map(|pod| json!({
            "kind": "Event", "metadata": pod["metadata"]["ownerReferences"][0], "type": "Warning", "reason": "Unhealthy", "count": 1, "lastTimestamp": TIME,
            "involvedObject": {"kind": "Pod", "namespace": namespace, "name": pod["metadata"]["name"]}, "message": "Readiness probe failed: connection refused",
        })).collect();
        let mut written = write(
            folder.join("core/pods.yaml"),
            &serde_saphyr::to_string(&json!({"items": pods, "kind": "PodList"}))?,
        )?;
        written += write(
            folder.join("core/events.yaml"),
            &serde_saphyr::to_string(&json!({"items": events, "kind": "EventList"}))?,
        )?;
        for (number, pod) in pods.iter().enumerate() {
            written += write(
                folder.join(format!("pods/app-{number}/app-{number}.yaml")),
                &serde_saphyr::to_string(pod)?,
            )?;
        }
        for number in 0..PODS_IN_EACH {
            let mut log = String::new();
            while log.len() < (BYTES / NAMESPACES - written) / PODS_IN_EACH {
                let (level, text) =
                    if random.u8(..20) == 0 { ('E', "sync failed, and is retried") } else { ('I', "synced") };
                log += &format!(
                    "{level}0102 03:04:05.{:06}       1 controller.go:{}] {text} key=\"{namespace}/{:x}\"\n",
                    random.u32(..999_999),
                    random.u8(..),
                    random.u64(..)
                );
            }
            log += if number == 0 { "listen tcp :8443: bind: address already in use\n" } else { "" };
            write(folder.join(format!("pods/app-{number}/main/main/logs/current.log")), &log)?;
        }
    }
    Ok(())
}

/// About 9 kB of YAML, as a pod of an OpenShift operator is.
fn pod(namespace: &str, number: usize) -> Value {
    let well = number > 0;
    let image = format!("registry.test/platform/app@sha256:{number:064x}");
    let variables: Vec<_> = (0..12).map(|index| json!({"name": format!("SETTING_{index}"), "value": format!("https://service-{index}.{namespace}.svc")})).collect();
    let mounts: Vec<_> = (0..5).map(|index| json!({"name": format!("volume-{index}"), "mountPath": format!("/etc/app/{index}"), "readOnly": true})).collect();
    let volumes: Vec<_> = (0..5).map(|index| json!({"name": format!("volume-{index}"), "configMap": {"name": format!("settings-{index}"), "defaultMode": 420}})).collect();
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8443, "scheme": "HTTPS"}, "periodSeconds": 10, "failureThreshold": 3, "timeoutSeconds": 1});
    let owned: serde_json::Map<_, _> = (0..40)
        .map(|index| {
            (format!("k:{{\"name\":\"FIELD_{index}\"}}"), json!({".": {}, "f:name": {}, "f:value": {}}))
        })
        .collect();
    let conditions = ["Initialized", "PodScheduled", "ContainersReady", "Ready"].map(|kind| {
        json!({"type": kind, "status": if well || !kind.ends_with("Ready") { "True" } else { "False" }, "lastProbeTime": null, "lastTransitionTime": TIME})
    });
    let state = if well {
        json!({"running": {"startedAt": TIME}})
    } else {
        json!({"waiting": {"reason": "CrashLoopBackOff"}})
    };
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "namespace": namespace, "name": format!("app-{number}"), "uid": format!("{namespace}-{number}"), "creationTimestamp": TIME,
            "labels": {"app": "app", "team": namespace, "tier": "backend"}, "annotations": {"example.com/networks": "x".repeat(600)},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "app", "controller": true}],
            "managedFields": [{"manager": "kubelet", "operation": "Update", "time": TIME, "fieldsV1": owned}],
        },
        "spec": {
            "nodeName": format!("node-{number}"), "serviceAccountName": "app", "volumes": volumes,
            "containers": [{
                "name": "main", "image": image, "env": variables, "volumeMounts": mounts, "livenessProbe": probe, "readinessProbe": probe,
                "ports": [{"containerPort": 8443, "protocol": "TCP"}], "resources": {"requests": {"cpu": "10m", "memory": "50Mi"}},
            }],
        },
        "status": {
            "phase": "Running", "podIP": format!("10.0.0.{number}"), "conditions": conditions,
            "containerStatuses": [{"name": "main", "image": image, "imageID": image, "ready": well, "restartCount": usize::from(!well), "state": state}],
        },
    })
}
