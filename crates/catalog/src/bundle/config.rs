//! A user's settings for a bundle: `watchNamespace` and `deploymentConfig`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, EnvFromSource, EnvVar, ResourceRequirements, Toleration, Volume, VolumeMount,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::deployment::tidy;
use super::is_dns_name;
use crate::items;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The empty name is every namespace.
    pub watch_namespace: Option<String>,
    deployment: Value,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Inline {
    watch_namespace: Option<String>,
    deployment_config: Option<Overrides>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Overrides {
    env: Vec<EnvVar>,
    env_from: Vec<EnvFromSource>,
    volumes: Vec<Volume>,
    volume_mounts: Vec<VolumeMount>,
    tolerations: Vec<Toleration>,
    resources: Option<ResourceRequirements>,
    node_selector: Option<BTreeMap<String, String>>,
    affinity: Option<Affinity>,
    annotations: BTreeMap<String, String>,
}

impl Config {
    /// An unknown key is an error at any depth. Values may be secret, so no message repeats one.
    pub fn parse(inline: &Value) -> Result<Self, String> {
        let typed: Option<Inline> = serde_path_to_error::deserialize(inline).map_err(|error| {
            let cause = error.inner().to_string();
            match cause.rsplit_once(", expected ").filter(|_| !cause.starts_with("unknown field")) {
                Some((_, expected)) => format!("invalid configuration: {} must be {expected}", error.path()),
                None => format!("invalid configuration: {cause}"),
            }
        })?;
        let typed = typed.unwrap_or_default();
        let mut known = json!(typed);
        if let Some(path) = dropped(inline, &known) {
            return Err(format!("invalid configuration: unknown field {}; correct or remove it", &path[1..]));
        }
        let label =
            |name: &String| name.is_empty() || (name.len() <= 63 && is_dns_name(name) && !name.contains('.'));
        if !typed.watch_namespace.iter().all(label) {
            return Err("invalid configuration: watchNamespace must be the name of one namespace".into());
        }
        tidy(&mut known);
        Ok(Self { watch_namespace: typed.watch_namespace, deployment: known["deploymentConfig"].take() })
    }

    pub(super) fn apply(&self, deployment: &mut Value) {
        let config = &self.deployment;
        for (key, value) in config["annotations"].as_object().into_iter().flatten() {
            let fill = |metadata: &mut Value| {
                if metadata["annotations"][key].is_null() {
                    metadata["annotations"][key] = value.clone();
                }
            };
            fill(&mut deployment["metadata"]);
            fill(&mut deployment["spec"]["template"]["metadata"]);
        }
        let pod = &mut deployment["spec"]["template"]["spec"];
        let (by_name, whole): (Same, Same) = (|a, b| a["name"] == b["name"], |a, b| a == b);
        merge(pod, config, "volumes", by_name);
        merge(pod, config, "tolerations", whole);
        replace(pod, config, "nodeSelector");
        if let Some(sections) = config["affinity"].as_object() {
            set_affinity(pod, sections);
        }
        for container in pod.get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten() {
            merge(container, config, "env", by_name);
            merge(container, config, "volumeMounts", by_name);
            merge(container, config, "envFrom", whole);
            replace(container, config, "resources");
        }
    }
}

/// The path of the first key that did not survive decoding.
fn dropped(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Array(entries) => entries
            .iter()
            .enumerate()
            .find_map(|(index, entry)| Some(format!("[{index}]{}", dropped(entry, &kept[index])?))),
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(key, value)| {
                let rest = kept.get(key).map_or(Some(String::new()), |kept| dropped(value, kept))?;
                Some(format!(".{key}{rest}"))
            })
        }
        _ => None,
    }
}

type Same = fn(&Value, &Value) -> bool;

fn merge(target: &mut Value, config: &Value, key: &str, same: Same) {
    for entry in items(&config[key]) {
        let mut entries = items(&target[key]).to_vec();
        match entries.iter_mut().rfind(|old| same(old, entry)) {
            Some(old) => *old = entry.clone(),
            None => entries.push(entry.clone()),
        }
        target[key] = entries.into();
    }
}

fn replace(target: &mut Value, config: &Value, key: &str) {
    if !config[key].is_null() {
        target[key] = config[key].clone();
    }
}

/// An empty section removes the author's, and no section at all removes them all.
fn set_affinity(pod: &mut Value, sections: &Map<String, Value>) {
    fn says_something(value: &Value) -> bool {
        value.as_object().is_none_or(|fields| fields.values().any(says_something))
    }
    let mut affinity =
        pod["affinity"].as_object().filter(|_| !sections.is_empty()).cloned().unwrap_or_default();
    affinity.extend(sections.clone());
    affinity.retain(|_, section| says_something(section));
    if let Some(pod) = pod.as_object_mut() {
        pod.remove("affinity");
        pod.extend((!affinity.is_empty()).then(|| ("affinity".into(), affinity.into())));
    }
}
