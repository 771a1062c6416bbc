//! How long a broken workload takes from being delivered to having its cause on the hub. That includes
//! scheduling, pulling and starting it, so it is more than the time that the agent takes to notice.

use std::time::Instant;

use muster_api::Key;
use muster_runtime::Client;
use muster_runtime::kubeconfig::Access;
use serde_json::{Value, json};

use crate::Result;
use crate::timing::{repeat, row, until};
use crate::works::Works;

const ROUNDS: usize = 5;
const IMAGE: &str = "127.0.0.1:5000/busybox";

/// The hub is the one that `KUBECONFIG` names, of a fleet from `dev up --nodes`.
pub async fn measure(cluster: &str) -> Result {
    let hub = Client::new(&Access::load(None, None).await?)?;
    let works = Works::new(&hub, cluster);
    let secret = json!({"volumes": [{"name": "tls", "secret": {"secretName": "absent"}}]});
    let faults = [
        ("ImageNotFound", json!({}), json!({"image": format!("{IMAGE}:absent")})),
        ("NodeSelectorMismatch", json!({"nodeSelector": {"disk": "tape"}}), json!({})),
        ("ServiceAccountMissing", json!({"serviceAccountName": "absent"}), json!({})),
        ("ConfigMissing", secret, json!({"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]})),
        ("ContainerExits", json!({}), json!({"command": ["sh", "-c", "echo failed to start; exit 3"]})),
    ];
    let run = async {
        for (reason, pod, container) in &faults {
            let times = repeat(ROUNDS, async |round| {
                works.delete_all().await?;
                let name = format!("{}-{round}", reason.to_lowercase());
                let spec = json!({"workload": {"manifests": [deployment(&name, pod, container)]}});
                let (started, key) = (Instant::now(), Key::new(cluster, &name));
                hub.send(&works.create(&name, spec)).await?;
                until(&works.cache, |works| {
                    let work = works.get(&key).ok().flatten();
                    work.is_some_and(|it| {
                        it.status.conditions.get("Healthy").is_some_and(|c| c.reason == *reason)
                    })
                })
                .await?;
                Ok(started.elapsed())
            });
            row(&format!("From delivery to `{reason}` on the hub"), times.await?);
        }
        works.delete_all().await
    };
    works.cache.during(run).await
}

pub fn deployment(name: &str, pod: &Value, container: &Value) -> Value {
    let with = |mut base: Value, more: &Value| {
        more.as_object().into_iter().flatten().for_each(|(key, value)| base[key] = value.clone());
        base
    };
    let container = with(json!({"name": "main", "image": IMAGE, "command": ["sleep", "1000"]}), container);
    let pod = with(json!({"terminationGracePeriodSeconds": 1, "containers": [container]}), pod);
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "default", "name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
