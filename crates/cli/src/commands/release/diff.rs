//! `muster release diff`: what one release changes in another, object by object.

use std::collections::BTreeMap;
use std::fmt::Write;

use muster_catalog::release::{Manifest, Payload};
use muster_installer::releases::accepted;
use serde::Serialize;
use serde_json::{Value, json};

use super::cluster_version;
use crate::commands::diff::compare::between;
use crate::delivery::secrets;
use crate::global::Global;
use crate::output::one_line;
use crate::problem::Problem;
use crate::source::Source;

#[derive(Debug, Serialize)]
struct Change<'a> {
    level: &'a str,
    component: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    /// `added`, `changed`, `deleted`, or `abandoned` for what stays on the cluster and is no longer kept up.
    change: &'static str,
    diff: Option<String>,
    #[serde(skip)]
    title: String,
}

impl<'a> Change<'a> {
    fn new(manifest: &'a Manifest, change: &'static str, diff: Option<String>) -> Self {
        let ((level, component), id) = (manifest.position(), manifest.id());
        let title = one_line(&format!("{change} {id} ({component})"));
        Self { level, component, kind: id.kind, namespace: id.namespace, name: id.name, change, diff, title }
    }
}

/// A Secret that cannot be brought into the usual form is compared by its metadata alone.
fn comparable(manifest: &Manifest) -> Value {
    let mut object = manifest.object.clone();
    secrets::normalise(&mut object)
        .map_or_else(|_| json!({"metadata": manifest.object["metadata"]}), |()| object)
}

fn changes<'a>(old: &'a Payload, new: &'a Payload) -> Vec<Change<'a>> {
    let mut before: BTreeMap<_, _> = old.manifests.iter().map(|it| (it.id(), it)).collect();
    let mut found = Vec::new();
    for manifest in &new.manifests {
        let earlier = before.remove(&manifest.id());
        if manifest.is_deleted() {
            found.extend(
                (!earlier.is_some_and(Manifest::is_deleted)).then(|| Change::new(manifest, "deleted", None)),
            );
            continue;
        }
        let earlier = earlier.filter(|it| !it.is_deleted()).map(comparable);
        let change = if earlier.is_some() { "changed" } else { "added" };
        let diff = between(earlier.as_ref(), &comparable(manifest), false);
        found.extend(diff.map(|diff| Change::new(manifest, change, Some(diff))));
    }
    found.extend(
        before.into_values().filter(|it| !it.is_deleted()).map(|it| Change::new(it, "abandoned", None)),
    );
    found.sort_by_key(|change| (change.level, change.component));
    found
}

async fn on_cluster(global: &Global) -> Result<Payload, Problem> {
    let client = global.client().await?;
    let Some(version) = cluster_version(&client).await?.filter(|it| !it.status.history.is_empty()) else {
        return Ok(Payload::default());
    };
    match accepted(&client, &version).await? {
        Some(payload) => Ok(payload),
        None => Source::pull(&version.status.desired.image).await.map_err(Problem::usage)?.release(),
    }
}

pub async fn run(source: &str, newer: Option<&str>, global: &Global) -> Result<(), Problem> {
    let first = Source::open(source).await?.release()?;
    let (old, new) = match newer {
        Some(newer) => (first, Source::open(newer).await?.release()?),
        // A script must be able to tell a difference from a comparison that failed.
        None => (on_cluster(global).await.map_err(Problem::into_usage)?, first),
    };
    let (changes, from) = (changes(&old, &new), Some(&old.version).filter(|it| !it.is_empty()));
    global.print(&json!({"from": from, "to": new.version, "changes": changes}), || {
        let mut text = format!("From {} to {}", from.map_or("no release", |it| it), new.version);
        text += if changes.is_empty() { ", no object changes.\n" } else { ":\n" };
        for level in changes.chunk_by(|a, b| a.level == b.level) {
            let _ = writeln!(text, "\n=== level {}", level[0].level);
            for Change { title, diff, .. } in level {
                let _ = write!(text, "{title}\n{}", diff.as_deref().unwrap_or_default());
            }
        }
        if changes.iter().any(|it| it.change == "abandoned") {
            text += "\nWhat is abandoned stays on the cluster. To delete it, keep it with release.openshift.io/delete: \"true\".\n";
        }
        text
    })?;
    if changes.is_empty() { Ok(()) } else { Err(Problem::silent()) }
}

#[test]
fn each_kind_of_change_is_told_and_no_secret() {
    let release = |objects: &[(&str, &str, bool)]| {
        let manifest = |(name, value, deleted): &(&str, &str, bool)| {
            let metadata =
                json!({"name": name, "annotations": {"release.openshift.io/delete": deleted.to_string()}});
            let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": value}});
            Manifest { file: "0000_10_a_b.yaml".into(), line: 1, object }
        };
        Payload { manifests: objects.iter().map(manifest).collect(), ..Payload::default() }
    };
    let old = release(&[
        ("same", "x", false),
        ("edited", "hunter1", false),
        ("left", "x", false),
        ("gone", "x", false),
    ]);
    let new = release(&[
        ("same", "x", false),
        ("edited", "hunter2", false),
        ("new", "x", false),
        ("gone", "x", true),
    ]);
    let found = changes(&old, &new);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.name, it.change))),
        [("edited", "changed"), ("new", "added"), ("gone", "deleted"), ("left", "abandoned")]
    );
    assert!(!["hunter", "aHVudGVy"].iter().any(|secret| format!("{found:?}").contains(secret)));
}
