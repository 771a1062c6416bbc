//! When an import has succeeded. What the hub has been told may come from an earlier agent, or from
//! another cluster of the same name, so the cluster itself must bear it out.

use jiff::Timestamp;
use serde_json::Value;

/// Whether the agent that is at work on a cluster is the one that was asked for. `deployment` is the
/// agent's and `lock` its Lease; either may be null.
pub fn is_at_work(deployment: &Value, lock: &Value, image: &str, now: Timestamp) -> bool {
    let (status, lock) = (&deployment["status"], &lock["spec"]);
    if status["readyReplicas"].as_u64() > Some(0) {
        return deployment["spec"]["template"]["spec"]["containers"][0]["image"] == image
            && status["observedGeneration"] == deployment["metadata"]["generation"]
            && status["replicas"] == status["updatedReplicas"];
    }
    // It may run as a process, or have yet to be probed.
    let renewed = lock["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let term = lock["leaseDurationSeconds"].as_i64().unwrap_or_default();
    lock["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty())
        && renewed.is_some_and(|renewed| now.duration_since(renewed).as_secs() < term)
}

#[test]
fn neither_an_old_pod_nor_a_dead_agent_counts() {
    use serde_json::json;

    let pods = |image: &str, observed: u32, all: u32, ready: u32| {
        json!({
            "metadata": {"generation": 2}, "spec": {"template": {"spec": {"containers": [{"image": image}]}}},
            "status": {"observedGeneration": observed, "replicas": all, "updatedReplicas": 1, "readyReplicas": ready},
        })
    };
    let lock = |holder: &str| json!({"spec": {"holderIdentity": holder, "renewTime": "1970-01-01T00:00:00.000000Z", "leaseDurationSeconds": 60}});
    for (deployment, lock, second, expected) in [
        (pods("new", 2, 1, 1), Value::Null, 0, true),
        (pods("old", 2, 1, 1), lock("a"), 0, false),
        (pods("new", 1, 1, 1), lock("a"), 0, false),
        (pods("new", 2, 2, 1), lock("a"), 0, false),
        (pods("new", 2, 1, 0), lock("a"), 59, true),
        (pods("new", 2, 1, 0), lock("a"), 60, false),
        (pods("new", 2, 1, 0), lock(""), 0, false),
        (Value::Null, Value::Null, 0, false),
    ] {
        let now = Timestamp::from_second(second).unwrap();
        assert_eq!(is_at_work(&deployment, &lock, "new", now), expected, "{deployment} {lock}");
    }
}
