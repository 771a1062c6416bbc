//! What a deployment configuration and a template's credentials change in its pods.

use muster_api::addon::template::{AddOnDeploymentConfigSpec, ImageMirror};
use muster_api::addon::v1alpha1::Registration;
use muster_api::csr::CLIENT_SIGNER;
use regex::Regex;
use serde_json::{Value, json};

use crate::addon::identity::secret_name;

pub const KUBECONFIG_FOLDER: &str = "/managed/hub-kubeconfig";
pub const PROXY_CA_KEY: &str = "ca-bundle.crt";
const PROXY_CA_FOLDER: &str = "/managed/proxy-ca";

pub struct Fittings<'a> {
    config: &'a AddOnDeploymentConfigSpec,
    /// For each of the configuration's resource requirements.
    containers: Vec<Regex>,
    environment: Vec<(String, String)>,
    /// Each with its folder.
    volumes: Vec<(Value, String)>,
}

pub fn proxy_ca_name(addon: &str) -> String {
    format!("{addon}-proxy-ca")
}

impl<'a> Fittings<'a> {
    pub fn new(
        addon: &str,
        config: &'a AddOnDeploymentConfigSpec,
        registrations: &[Registration],
        mut environment: Vec<(String, String)>,
    ) -> Result<Self, String> {
        let volume = |registration: &Registration| {
            let signer = registration.signer_name.replace('/', "-");
            let (name, folder) = match registration.signer_name == CLIENT_SIGNER {
                true => ("hub-kubeconfig".into(), KUBECONFIG_FOLDER.into()),
                false => (format!("cert-{}", signer.replace('.', "-")), format!("/managed/{signer}")),
            };
            (
                json!({"name": name, "secret": {"secretName": secret_name(addon, &registration.signer_name)}}),
                folder,
            )
        };
        let mut volumes: Vec<_> = registrations.iter().map(volume).collect();
        let proxy = &config.proxy_config;
        let proxies = [
            ("HTTP_PROXY", &proxy.http_proxy),
            ("HTTPS_PROXY", &proxy.https_proxy),
            ("NO_PROXY", &proxy.no_proxy),
        ];
        for (name, value) in proxies.into_iter().filter(|(_, value)| !value.is_empty()) {
            environment.extend([name.to_owned(), name.to_lowercase()].map(|name| (name, value.clone())));
        }
        if !proxy.ca_bundle.is_empty() {
            environment.push(("CA_BUNDLE_FILE_PATH".into(), format!("{PROXY_CA_FOLDER}/{PROXY_CA_KEY}")));
            volumes.push((
                json!({"name": "proxy-ca-bundle", "configMap": {"name": proxy_ca_name(addon)}}),
                PROXY_CA_FOLDER.into(),
            ));
        }
        let pattern = |id: &String| {
            let parts: Vec<_> =
                id.split(':').map(|part| format!("(?:{})", if part == "*" { ".+" } else { part })).collect();
            let usable = Regex::new(&format!("^{}$", parts.join(":"))).ok().filter(|_| parts.len() == 3);
            usable.ok_or_else(|| {
                format!("containerID {id:?} must have three parts, each a name, a * or a regular expression")
            })
        };
        let containers = config
            .resource_requirements
            .iter()
            .map(|it| pattern(&it.container_id))
            .collect::<Result<_, _>>()?;
        Ok(Self { config, containers, environment, volumes })
    }

    /// Every pod gets the mirrors, the nodes and the resources. Those of Deployments and DaemonSets, which are
    /// the add-on's agents, also get the credentials and the environment.
    pub fn fit(&self, object: &mut Value) {
        let [kind, name] = ["/kind", "/metadata/name"]
            .map(|it| object.pointer(it).and_then(Value::as_str).unwrap_or_default());
        let (path, is_agent) = match (object["apiVersion"].as_str().unwrap_or_default(), kind) {
            ("apps/v1", "Deployment" | "DaemonSet") => ("/spec/template/spec", true),
            ("apps/v1", "StatefulSet" | "ReplicaSet") | ("batch/v1", "Job") => ("/spec/template/spec", false),
            ("batch/v1", "CronJob") => ("/spec/jobTemplate/spec/template/spec", false),
            ("v1", "Pod") => ("/spec", false),
            _ => return,
        };
        let workload = format!("{}s:{name}", kind.to_lowercase());
        let Some(pod) = object.pointer_mut(path).filter(|it| it.is_object()) else { return };
        if let Some(Value::Object(placement)) = self.config.node_placement.as_ref().map(|it| json!(it)) {
            placement.into_iter().for_each(|(field, value)| pod[field] = value);
        }
        for list in ["initContainers", "containers"] {
            let containers = pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            for container in containers.filter(|it| it.is_object()) {
                if let Some(image) = container["image"].as_str() {
                    container["image"] = mirrored(image, &self.config.registries).into();
                }
                if list == "containers" {
                    self.fit_container(container, &workload, is_agent);
                }
            }
        }
        self.volumes
            .iter()
            .filter(|_| is_agent)
            .for_each(|(volume, _)| put(&mut pod["volumes"], volume.clone()));
    }

    fn fit_container(&self, container: &mut Value, workload: &str, is_agent: bool) {
        let id = format!("{workload}:{}", container["name"].as_str().unwrap_or_default());
        if let Some(at) = self.containers.iter().rposition(|it| it.is_match(&id)) {
            container["resources"] = json!(self.config.resource_requirements[at].resources);
        }
        if is_agent {
            for (name, value) in &self.environment {
                put(&mut container["env"], json!({"name": name, "value": value}));
            }
            for (volume, folder) in &self.volumes {
                put(&mut container["volumeMounts"], json!({"name": volume["name"], "mountPath": folder}));
            }
        }
    }
}

/// Adds an entry to a list, or replaces the one of its name: an apply refuses two.
fn put(list: &mut Value, entry: Value) {
    match list {
        Value::Array(entries) => match entries.iter_mut().find(|it| it["name"] == entry["name"]) {
            Some(same) => *same = entry,
            None => entries.push(entry),
        },
        other => *other = json!([entry]),
    }
}

pub fn mirrored(image: &str, mirrors: &[ImageMirror]) -> String {
    let moved = |ImageMirror { source, mirror }: &ImageMirror| {
        let (source, mirror) = (source.trim_end_matches('/'), mirror.trim_end_matches('/'));
        let rest = match source {
            "" => format!("/{}", image.rsplit('/').next()?),
            _ => image.strip_prefix(source)?.to_owned(),
        };
        Some(format!("{mirror}{rest}").trim_start_matches('/').to_owned())
    };
    mirrors.iter().rev().find_map(moved).unwrap_or_else(|| image.into())
}
