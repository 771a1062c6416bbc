//! What a file in a dump is, going by its path.

use crate::{Subject, Want, kinds};

#[derive(Debug, PartialEq)]
pub enum Role {
    /// YAML or JSON. `lists` is what it holds all of, even if it turns out to be empty.
    Objects {
        lists: Option<Want>,
    },
    Log {
        pod: Subject,
        container: String,
        previous: bool,
    },
    /// The logs of a pod's containers, between markers.
    MarkedLogs(Subject),
    /// Notes beside a dump, or what was named on the command line: it has to be read to be known.
    Text,
}

/// `None` for a file that is of no use. `path` is relative to the folder or archive.
pub fn role(path: &str) -> Option<Role> {
    let parts: Vec<_> = path.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    let (file, folders) = parts.split_last()?;
    if parts.iter().any(|part| part.starts_with('.') && *part != ".." || *part == "__MACOSX") {
        return None;
    }
    let lower = file.to_ascii_lowercase();
    let (stem, extension) = lower.rsplit_once('.').unwrap_or((&lower, ""));
    let pod = |namespace, name| Subject::new("Pod", namespace, name);
    Some(match (folders, extension) {
        ([.., namespace, "pods", name, container, _, "logs"], "log")
            if matches!(stem, "current" | "previous") =>
        {
            Role::Log {
                pod: pod(namespace, name),
                container: (*container).into(),
                previous: stem == "previous",
            }
        }
        ([.., namespace, name], "txt") if stem == "logs" => Role::MarkedLogs(pod(namespace, name)),
        // Definitions are a third of a must-gather's YAML, and their state shows in whatever uses them.
        ([.., "apiextensions.k8s.io", "customresourcedefinitions"], _) => return None,
        (_, "yaml" | "yml" | "json") => {
            let kind = kinds::typed(stem)
                .filter(|kind| kind.plural == stem)
                .map(|kind| kind.name)
                .or((stem == "events").then_some("Event"));
            let lists = match folders {
                [.., "namespaces", namespace, _] => kind.map(|kind| Want::all(kind, namespace)),
                [.., "cluster-scoped-resources", _] => kind.map(|kind| Want::all(kind, "")),
                _ if kind == Some("Node") => Some(Want::all("Node", "")),
                [.., namespace] if extension == "json" => kind.map(|kind| Want::all(kind, namespace)),
                _ => None,
            };
            Role::Objects { lists }
        }
        // The gatherer's own log is about the gathering.
        ([] | [_], "txt" | "log" | "md" | "out") if !stem.contains("gather") && !stem.contains("inspect") => {
            Role::Text
        }
        _ => return None,
    })
}

#[test]
fn roles() {
    let pod = Subject::new("Pod", "shop", "api-1");
    let lists = |kind, namespace| Some(Role::Objects { lists: Some(Want::all(kind, namespace)) });
    for (path, expected) in [
        (
            "mg/img/namespaces/shop/pods/api-1/api/api/logs/previous.log",
            Some(Role::Log { pod: pod.clone(), container: "api".into(), previous: true }),
        ),
        ("dump/shop/api-1/logs.txt", Some(Role::MarkedLogs(pod))),
        ("namespaces/shop/core/configmaps.yaml", lists("ConfigMap", "shop")),
        (r"dump\shop\pods.json", lists("Pod", "shop")),
        ("nodes.json", lists("Node", "")),
        ("namespaces/shop/pods/api-1/api-1.yaml", Some(Role::Objects { lists: None })),
        ("notes.txt", Some(Role::Text)),
        ("mg/must-gather.log", None),
        ("mg/img/host_service_logs/masters/kubelet_service.log", None),
        ("__MACOSX/shop/._pods.json", None),
    ] {
        assert_eq!(role(path), expected, "{path}");
    }
}
