//! Rows of `kubectl get`, as the objects that they summarise.

use serde_json::{Value, json};

use super::command::Asked;
use super::events::seconds;
use crate::kinds;

/// Columns that hold the status of the condition of the same name.
const CONDITIONS: [&str; 13] = [
    "Available",
    "Progressing",
    "Degraded",
    "Ready",
    "Applied",
    "Healthy",
    "Installed",
    "Serving",
    "Synced",
    "Succeeded",
    "Joined",
    "Accepted",
    "Found",
];
/// A kind is known by columns that it alone has. The first entry that fits counts.
const SIGNATURES: [(&str, &[&str]); 19] = [
    ("Pod", &["READY", "RESTARTS"]),
    ("DaemonSet", &["DESIRED", "UP-TO-DATE", "NODE"]),
    ("Deployment", &["READY", "UP-TO-DATE"]),
    ("ReplicaSet", &["DESIRED", "CURRENT", "READY"]),
    ("Job", &["COMPLETIONS"]),
    ("Node", &["STATUS", "ROLES"]),
    ("PersistentVolumeClaim", &["STATUS", "VOLUME", "CAPACITY"]),
    ("CertificateSigningRequest", &["REQUESTOR"]),
    ("ManagedCluster", &["HUB", "ACCEPTED"]),
    ("ClusterOperator", &["VERSION", "PROGRESSING", "DEGRADED"]),
    ("ClusterVersion", &["VERSION", "PROGRESSING", "SINCE"]),
    ("ManagedClusterAddOn", &["AVAILABLE", "DEGRADED"]),
    ("ClusterServiceVersion", &["DISPLAY", "PHASE"]),
    ("APIService", &["SERVICE", "AVAILABLE"]),
    ("PodDisruptionBudget", &["DISRUPTIONS"]),
    ("Endpoints", &["ENDPOINTS"]),
    ("Service", &["CLUSTER-IP"]),
    ("StorageClass", &["PROVISIONER"]),
    ("Subscription", &["PACKAGE", "SOURCE"]),
];

pub struct Header {
    kind: String,
    /// Each word, with where it starts.
    words: Vec<(usize, String)>,
}

pub struct Row {
    pub object: Value,
    /// A message at its end that belongs to no condition.
    pub rest: Option<String>,
}

fn words(line: &str) -> impl Iterator<Item = (usize, &str)> {
    line.split_whitespace().map(move |word| (word.as_ptr() as usize - line.as_ptr() as usize, word))
}

impl Header {
    pub fn read(line: &str, asked: &Asked) -> Option<Self> {
        let first = line.split_whitespace().next()?;
        if !matches!(first, "NAME" | "NAMESPACE" | "LAST") || line.contains(|c: char| c.is_lowercase()) {
            return None;
        }
        let words: Vec<_> = words(line).map(|(at, word)| (at, word.to_owned())).collect();
        let has = |column: &&str| words.iter().any(|(_, word)| word == column);
        let signed = SIGNATURES.iter().find(|(_, columns)| columns.iter().all(has)).map(|(kind, _)| *kind);
        let plain = (words.len() == 3 && has(&"STATUS")).then_some("Namespace");
        let kind =
            Some(asked.about.kind.as_str()).filter(|kind| kinds::named(kind).is_some() && signed.is_none());
        Some(Self {
            kind: kind
                .or(signed)
                .or(Some(asked.about.kind.as_str()).filter(|kind| !kind.is_empty()))
                .or(plain)
                .unwrap_or_default()
                .into(),
            words,
        })
    }

    pub fn is_of_events(&self) -> bool {
        self.words.iter().any(|(_, word)| word == "SEEN")
    }
}

pub fn is_pod(line: &str) -> bool {
    line.contains('/')
        && re!(r"^\s*(?:[a-z0-9][\w-]*\s+)?[a-z0-9][\w./-]*\s+\d+/\d+\s+[A-Z][\w:/]+\s+\d+\b").is_match(line)
}

pub fn read(line: &str, header: Option<&Header>, asked: &Asked) -> Option<Row> {
    let cells: Vec<_> = words(line).take(400).collect();
    let aged = |(_, word): &(usize, &str)| re!(r"^(?:\d+[smhdy])+$").is_match(word);
    let (kind, namespaced) = match header {
        _ if is_pod(line) => (
            "Pod",
            !cells[1].1.starts_with(|c: char| c.is_ascii_digit())
                || cells[2].1.starts_with(|c: char| c.is_ascii_digit()),
        ),
        Some(header)
            if line.trim().contains("  ") || cells.iter().any(aged) || header.words.len() >= cells.len() =>
        {
            // With `-A`, the column is there and blank for a kind that has no namespaces.
            let scoped = kinds::named(&header.kind).is_none_or(|kind| kind.namespaced);
            let blank = header.words.get(1).is_some_and(|(at, _)| Some(*at) == cells.first().map(|it| it.0));
            (header.kind.as_str(), header.words[0].1 == "NAMESPACE" && scoped && !blank)
        }
        // The header is the first thing that `grep` takes away.
        None if !asked.is_log
            && asked.about.name.is_empty()
            && !asked.about.kind.is_empty()
            && cells.iter().any(aged)
            && line.trim().contains("  ") =>
        {
            (asked.about.kind.as_str(), asked.all_namespaces)
        }
        _ => return None,
    };
    let (namespace, cells) = if namespaced {
        (cells.first()?.1, cells.get(1..)?)
    } else {
        (asked.about.namespace.as_str(), &cells[..])
    };
    let ((_, name), cells) = cells.split_first().filter(|((_, name), cells)| {
        re!(r"^[a-z0-9][\w.:/-]*\w$|^\w$").is_match(name) && !cells.is_empty()
    })?;
    let (kind, name) = name
        .split_once('/')
        .map_or((kind, *name), |(kind, name)| (kinds::typed(kind).map_or(kind, |kind| kind.name), name));
    let cell = |at: usize| cells.get(at).map_or("", |(_, word)| *word);
    let count = |text: &str| text.parse::<i64>().unwrap_or(0);
    let (ready, wanted) =
        cell(0).split_once('/').map_or((0, 0), |(ready, wanted)| (count(ready), count(wanted)));
    let last_age = cells.iter().position(aged);
    let mut rest = last_age
        .and_then(|at| cells.get(at + 1))
        .map(|(at, _)| &line[*at..])
        .filter(|rest| rest.split_whitespace().count() > 3 && !rest.contains("<none>"));
    let condition = |kind: &str, holds: bool, reason: &str| json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason});

    let mut object = match kind {
        "Pod" => pod(
            cell(1),
            ready == wanted,
            count(cell(2)),
            last_age.map_or(i64::MAX, |at| seconds(cell(at))),
            last_age.map_or("", |at| cell(at + 1)),
            last_age.map_or("", |at| cell(at + 2)),
        ),
        "Deployment" | "StatefulSet" => {
            json!({"spec": {"replicas": wanted}, "status": {"replicas": wanted, "updatedReplicas": wanted, "readyReplicas": ready, "availableReplicas": ready}})
        }
        "ReplicaSet" => {
            json!({"spec": {"replicas": count(cell(0))}, "status": {"replicas": count(cell(1)), "availableReplicas": count(cell(2))}})
        }
        "DaemonSet" => {
            json!({"status": {"desiredNumberScheduled": count(cell(0)), "updatedNumberScheduled": count(cell(0)), "numberAvailable": count(cell(2))}})
        }
        "Job" if cell(0) == "Failed" => json!({"status": {"conditions": [condition("Failed", true, "")]}}),
        "Job" if cell(0) == "Complete" || wanted > 0 && ready == wanted => {
            json!({"status": {"conditions": [condition("Complete", true, "")]}})
        }
        "Node" => {
            json!({"spec": {"unschedulable": cell(0).contains("SchedulingDisabled")}, "status": {"conditions": [condition("Ready", cell(0).starts_with("Ready"), "")]}})
        }
        "Namespace" | "PersistentVolumeClaim" if cell(0) == "Terminating" => {
            json!({"metadata": {"deletionTimestamp": "unknown"}})
        }
        "Namespace" => json!({"status": {"phase": cell(0)}}),
        "PersistentVolumeClaim" => {
            let class = cells[..last_age.unwrap_or(cells.len())]
                .iter()
                .skip(1)
                .rfind(|(_, word)| word.starts_with(char::is_lowercase));
            json!({"spec": {"storageClassName": class.map_or("", |(_, word)| word)}, "status": {"phase": cell(0)}})
        }
        "CertificateSigningRequest" => {
            let signed = usize::from(cell(1).contains('/'));
            let answers =
                if line.contains("Pending") { json!([]) } else { json!([condition("Approved", true, "")]) };
            rest = None;
            json!({"spec": {"signerName": if signed == 1 { cell(1) } else { "" }, "username": cell(1 + signed)}, "status": {"conditions": answers}})
        }
        "ManagedCluster" => {
            let flags: Vec<_> = cells
                .iter()
                .filter(|(_, word)| matches!(*word, "True" | "False" | "Unknown"))
                .map(|(_, word)| *word)
                .collect();
            let kinds: &[_] = if flags.len() > 1 {
                &["ManagedClusterJoined", "ManagedClusterConditionAvailable"]
            } else {
                &["ManagedClusterConditionAvailable"]
            };
            let conditions: Vec<_> = kinds
                .iter()
                .zip(flags)
                .map(|(kind, status)| json!({"type": kind, "status": status}))
                .collect();
            json!({"spec": {"hubAcceptsClient": cell(0) == "true"}, "status": {"conditions": conditions}})
        }
        "ClusterServiceVersion" => {
            json!({"status": {"phase": re!(r"\s(Succeeded|Failed|Pending|Installing|InstallReady|Replacing|Deleting)\s*$").find(line)}})
        }
        "APIService" => {
            let (namespace, name) = cell(0).split_once('/').unwrap_or_default();
            json!({"spec": {"service": {"namespace": namespace, "name": name}}, "status": {"conditions": [condition("Available", cell(1) == "True", re!(r"\((\w+)\)").find(line).unwrap_or_default())]}})
        }
        "PodDisruptionBudget" => json!({"status": {"disruptionsAllowed": cell(2)}}),
        "Endpoints" => {
            json!({"subsets": if cell(0).contains(':') { json!([{"addresses": []}]) } else { json!([]) }})
        }
        "Service" => json!({"spec": {"type": cell(0), "clusterIP": cell(1)}}),
        _ => {
            let mut conditions = flags(kind, header, cells);
            if let Some(bad) = conditions.iter_mut().find(|it| crate::symptom::is_bad(it)) {
                bad["message"] = rest.take().into();
            }
            let versions = if matches!(cell(0), "True" | "False" | "Unknown") {
                json!([])
            } else {
                json!([{"name": "operator"}])
            };
            json!({"status": {"conditions": conditions, "versions": versions}})
        }
    };
    object["kind"] = kind.into();
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] =
        if kinds::named(kind).is_some_and(|kind| !kind.namespaced) { "" } else { namespace }.into();
    Some(Row { object, rest: rest.map(str::to_owned) })
}

/// Cells may be blank, so a status belongs to the column that it stands under, if the spacing has survived.
fn flags(kind: &str, header: Option<&Header>, cells: &[(usize, &str)]) -> Vec<Value> {
    let named = |word: &str| CONDITIONS.into_iter().find(|name| name.eq_ignore_ascii_case(word));
    let columns: Vec<_> = match header {
        Some(header) => header.words.iter().filter_map(|(at, word)| Some((*at, named(word)?))).collect(),
        None if kind == "ClusterOperator" => CONDITIONS[..3].iter().map(|name| (usize::MAX, *name)).collect(),
        None => vec![(usize::MAX, "Available")],
    };
    let statuses: Vec<_> =
        cells.iter().filter(|(_, word)| matches!(*word, "True" | "False" | "Unknown")).collect();
    let aligned = header.is_some_and(|header| {
        statuses.iter().all(|(at, _)| header.words.iter().any(|(start, _)| start == at))
    });
    let condition = |(index, (at, status)): (usize, &&(usize, &str))| {
        let in_order =
            || columns.get(index).filter(|_| statuses.len() <= columns.len() || kind.starts_with("Cluster"));
        let (_, kind) = if aligned { columns.iter().find(|(start, _)| start == at) } else { in_order() }?;
        Some(json!({"type": kind, "status": status}))
    };
    statuses.iter().enumerate().filter_map(condition).collect()
}

fn pod(status: &str, ready: bool, restarts: i64, age: i64, address: &str, node: &str) -> Value {
    let (list, state) = status
        .strip_prefix("Init:")
        .map_or(("containerStatuses", status), |state| ("initContainerStatuses", state));
    let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
    let starting = matches!(state, "Pending" | "ContainerCreating" | "PodInitializing")
        || state.contains('/')
        || state == "Running" && !ready;
    let (phase, state) = match state {
        // Its events may yet show that it is stuck.
        _ if starting && age < 45 && restarts == 0 => return json!({}),
        "Terminating" => return json!({"metadata": {"deletionTimestamp": "unknown"}}),
        "Pending" | "SchedulingGated" => return json!({"status": {"phase": "Pending"}}),
        "Completed" | "Succeeded" if restarts < 2 => return json!({"status": {"phase": "Succeeded"}}),
        "Evicted"
        | "Unknown"
        | "UnexpectedAdmissionError"
        | "ContainerStatusUnknown"
        | "NodeAffinity"
        | "NodePorts" => {
            return json!({"status": {"phase": "Failed", "reason": state}});
        }
        "Running" | "NotReady" => ("Running", json!({"running": {}})),
        "Completed" => ("Running", waiting("CrashLoopBackOff")),
        "Error" | "OOMKilled" | "StartError" | "ContainerCannotRun" => {
            (if restarts > 0 { "Running" } else { "Failed" }, json!({"terminated": {"reason": state}}))
        }
        "CrashLoopBackOff" => ("Running", waiting(state)),
        _ if state.contains('/') => ("Pending", waiting("PodInitializing")),
        _ => ("Pending", waiting(state)),
    };
    let wide = address.parse::<std::net::IpAddr>().is_ok();
    let conditions = json!([{"type": "Ready", "status": ready && phase == "Running"}]);
    json!({
        "spec": {"nodeName": wide.then_some(node)},
        "status": {"phase": phase, "podIP": wide.then_some(address), "conditions": conditions, list: [{"ready": ready, "restartCount": restarts, "state": state}]},
    })
}
