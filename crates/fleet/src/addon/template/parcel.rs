//! Sorts rendered objects into works: by the cluster that they are for, and hooks apart.
//!
//! An add-on has one work on a cluster. Were it split by size, an object could move from one work to another,
//! and be deleted on the way.

use std::collections::BTreeSet;

use muster_api::addon::names::{DEFAULT_NAMESPACE, PRE_DELETE, annotation, label};
use muster_api::json::text;
use muster_api::names::annotation::{ADOPT, CHECK, DRIFT};
use muster_api::names::place::AGENT_NAMESPACE;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind, Meta, Resource};
use serde_json::{Value, json};

use crate::addon::config::{self, Setting};
use crate::addon::work::{RECORD_VERSION, Record, deploy_name, placed};
use crate::admission::shape::MANIFEST_LIMIT;
use crate::work::policy::glob;

/// What one cluster gets.
pub struct Parcel {
    pub cluster: String,
    pub spec: Value,
    /// The spec of the work that runs before the removal, or null.
    pub hooks: Value,
}

pub(super) fn pack(
    template: &Value,
    objects: Vec<Value>,
    own: &str,
    host: Option<&str>,
) -> Result<Vec<Parcel>, String> {
    let host = host.filter(|it| *it != own);
    let mut sorted = [(own, Vec::new()), (host.unwrap_or(own), Vec::new())];
    for object in objects {
        match (host, location(&object)) {
            (None, _) | (_, "" | "managed") => sorted[0].1.push(object),
            (_, "hosting") => sorted[1].1.push(object),
            (_, "none") => {}
            (_, other) => {
                return Err(format!("{} is {other:?}; write managed, hosting or none", annotation::LOCATION));
            }
        }
    }
    let mut parcels = Vec::new();
    for (cluster, objects) in sorted.into_iter().filter(|(_, objects)| !objects.is_empty()) {
        let size: usize = objects.iter().map(|it| it.to_string().len()).sum();
        if size > MANIFEST_LIMIT {
            return Err(format!(
                "its manifests have {size} bytes, and a work holds {MANIFEST_LIMIT}. Deliver its largest CRDs with `muster apply`"
            ));
        }
        let (hooks, objects): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_hook);
        if objects.is_empty() {
            return Err(format!("it has nothing but hooks for cluster {cluster}"));
        }
        let hooks = if hooks.is_empty() { Value::Null } else { spec(template, hooks) };
        parcels.push(Parcel { cluster: cluster.into(), spec: spec(template, objects), hooks });
    }
    if parcels.is_empty() { Err("it has no manifests".into()) } else { Ok(parcels) }
}

/// An annotation, or the label that older add-ons use for it.
fn mark<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    ["annotations", "labels"].iter().find_map(|map| object["metadata"][map][name].as_str())
}

pub(super) fn location(object: &Value) -> &str {
    mark(object, annotation::LOCATION).unwrap_or_default()
}

fn is_hook(object: &Value) -> bool {
    (object["kind"] == "Job" || object["kind"] == "Pod") && mark(object, PRE_DELETE).is_some()
}

/// The hub cannot ask the cluster for a kind's plural, so it is taken from the add-on's own CRD, or else guessed.
fn identifier(object: &Value, all: &[Value]) -> Value {
    let (group, kind) = (Resource::split_api_version(text(&object["apiVersion"])).0, text(&object["kind"]));
    let defined =
        all.iter().map(|it| &it["spec"]).find(|it| it["group"] == group && it["names"]["kind"] == kind);
    let word = kind.to_lowercase();
    let resource = match (defined, word.strip_suffix('y').filter(|it| !it.ends_with(['a', 'e', 'o', 'u']))) {
        (Some(crd), _) => text(&crd["names"]["plural"]).into(),
        (_, Some(stem)) => format!("{stem}ies"),
        _ if word == "endpoints" => word,
        _ => format!("{word}{}", if word.ends_with(['s', 'x']) { "es" } else { "s" }),
    };
    let meta = &object["metadata"];
    json!({"group": group, "resource": resource, "namespace": text(&meta["namespace"]), "name": meta["name"]})
}

fn spec(template: &Value, objects: Vec<Value>) -> Value {
    let ids: Vec<_> = objects.iter().map(|it| identifier(it, &objects)).collect();
    let fits = |config: &Value, id: &Value| {
        ["group", "namespace", "name"]
            .iter()
            .all(|it| glob(text(&config["resourceIdentifier"][it]), text(&id[it])))
    };
    let configs = template["manifestConfigs"].as_array().into_iter().flatten();
    let mut configs: Vec<_> =
        configs.filter(|config| ids.iter().any(|id| fits(config, id))).cloned().collect();
    let probed = objects.iter().zip(&ids).filter(|(object, _)| super::is_agent(object) || is_hook(object));
    for (_, id) in probed {
        // An agent takes the first entry that fits, so this one must have all that the object would have got.
        let first = configs
            .iter()
            .position(|it| fits(it, id) && it["resourceIdentifier"]["resource"] == id["resource"]);
        let mut config = first.map_or_else(|| json!({}), |at| configs[at].clone());
        let mut rules = config["feedbackRules"].as_array().cloned().unwrap_or_default();
        if rules.iter().all(|it| it["type"] != "WellKnownStatus") {
            rules.push(json!({"type": "WellKnownStatus"}));
        }
        let is_exact = ["namespace", "name"].iter().all(|it| config["resourceIdentifier"][it] == id[it]);
        (config["resourceIdentifier"], config["feedbackRules"]) = (id.clone(), rules.into());
        match first {
            Some(at) if is_exact => configs[at] = config,
            _ => configs.insert(first.unwrap_or(configs.len()), config),
        }
    }

    let mut spec = json!({"manifestConfigs": configs});
    let option = &template["deleteOption"];
    // A template's own namespace may have been moved onto one that others live in.
    let is_shared = |it: &Value| {
        it["kind"] == "Namespace"
            && [DEFAULT_NAMESPACE, AGENT_NAMESPACE].contains(&text(&it["metadata"]["name"]))
    };
    let marked = objects
        .iter()
        .zip(&ids)
        .filter(|(it, _)| is_shared(it) || !it["metadata"]["annotations"][annotation::ORPHAN].is_null());
    let listed = option["selectivelyOrphans"]["orphaningRules"].as_array().into_iter().flatten();
    let spared: Vec<_> = marked.map(|(_, id)| id).chain(listed).collect();
    if option["propagationPolicy"] == "Orphan" && !objects.iter().any(is_hook) {
        spec["deleteOption"] = json!({"propagationPolicy": "Orphan"});
    } else if !spared.is_empty() {
        spec["deleteOption"] = json!({"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": spared}});
    }
    template.get("executor").into_iter().for_each(|executor| spec["executor"] = executor.clone());
    spec["workload"] = json!({"manifests": objects});
    spec
}

/// A member's work at this place.
pub fn work(member: &Key, place: &Key, spec: &Value) -> Value {
    let mut labels = json!({label::NAME: member.name, label::MADE: "true"});
    if place.namespace != member.namespace {
        labels[label::NAMESPACE] = member.namespace.as_str().into();
    }
    let (kind, metadata) =
        (ManifestWork::RESOURCE, json!({"namespace": place.namespace, "name": place.name, "labels": labels}));
    json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": metadata, "spec": spec})
}

impl Parcel {
    pub fn place(&self, member: &Key) -> Key {
        Key::new(&self.cluster, format!("{}-0", placed(deploy_name(&member.name), member, &self.cluster)))
    }

    /// The work, and the record to put on it once its generation is known.
    pub fn work(
        &self,
        member: &Key,
        template: &Meta,
        settings: &[Setting],
        undefined: &BTreeSet<String>,
    ) -> (Value, Record) {
        let mut work = work(member, &self.place(member), &self.spec);
        let passed = [ADOPT, CHECK, DRIFT]
            .into_iter()
            .filter_map(|name| Some((name, template.annotation(name)?.to_owned())));
        let hashes = (annotation::CONFIG_HASHES, json!(config::hashes(settings)).to_string());
        work["metadata"]["annotations"] = passed.chain([hashes]).collect();
        let record = Record {
            version: RECORD_VERSION,
            content: crate::rollout::hash(&json!([work, self.hooks, undefined])),
            generation: 0,
            undefined: undefined.iter().cloned().collect(),
            hooks: self.hooks.clone(),
        };
        (work, record)
    }
}
