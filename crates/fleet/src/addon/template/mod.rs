//! Turns a template and its deployment configurations into one cluster's works.

mod parcel;
mod pods;
mod variables;

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::addon::names::DEFAULT_NAMESPACE;
use muster_api::addon::names::annotation::{FIXED_NAMESPACE, REGISTRIES};
use muster_api::addon::names::condition::VARIABLES;
use muster_api::addon::template::{AddOnDeploymentConfigSpec, AddOnTemplate};
use muster_api::addon::v1alpha1::Registration;
use muster_api::addon::{ConfigType, HealthCheck, HealthCheckMode};
use muster_api::csr::CLIENT_SIGNER;
use muster_api::{Condition, Key, Meta};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::parcel::{Parcel, work};
#[cfg(test)]
pub(super) use self::pods::mirrored;
use self::pods::{Fittings, KUBECONFIG_FOLDER, PROXY_CA_KEY, proxy_ca_name};
use self::variables::Variables;
use super::config::{DEPLOYMENT_CONFIG, TEMPLATE};
use super::work::Work;
use super::{MemberStatus, grants, hosting_cluster, identity};

pub struct Rendered {
    /// Where its credentials go.
    pub namespace: String,
    pub registrations: Vec<Registration>,
    /// One for the cluster itself and one for its hosting cluster, where there is anything for them.
    pub parcels: Vec<Parcel>,
    pub undefined: BTreeSet<String>,
}

/// Of several configurations, the later ones win.
pub fn render(
    template: &AddOnTemplate,
    configs: &[&AddOnDeploymentConfigSpec],
    member: &Meta,
    cluster: &Meta,
) -> Result<Rendered, String> {
    let config = merged(configs, cluster)?;
    let registrations = identity::registrations(&template.spec, &member.key())?;
    let movable = template.metadata.annotation(FIXED_NAMESPACE) != Some("true");
    let moved_to = Some(config.agent_install_namespace.as_str()).filter(|it| movable && !it.is_empty());
    let spec = json!(template.spec.agent_spec);
    let namespace = moved_to.or_else(|| home(&spec)).unwrap_or(DEFAULT_NAMESPACE).to_owned();

    let mut variables = Variables::default();
    variables.values.insert("HUB_KUBECONFIG".into(), format!("{KUBECONFIG_FOLDER}/kubeconfig"));
    variables.values.extend(config.customized_variables.iter().map(|it| (it.name.clone(), it.value.clone())));
    variables.values.insert("CLUSTER_NAME".into(), cluster.name.clone());
    variables.values.insert("INSTALL_NAMESPACE".into(), namespace.clone());
    let names = ["HUB_KUBECONFIG", "CLUSTER_NAME", "INSTALL_NAMESPACE"]
        .into_iter()
        .skip(registrations.is_empty().into());
    let environment = names.map(|name| (name.to_owned(), variables.values[name].clone())).collect();
    let fittings = Fittings::new(&member.name, &config, &registrations, environment)?;

    let mut spec = variables.fill(spec)?;
    let mut objects: Vec<Value> = Vec::new();
    for mut object in spec["workload"]["manifests"].as_array().into_iter().flatten().cloned() {
        fittings.fit(&mut object);
        moved_to.into_iter().for_each(|namespace| relocate(&mut object, namespace));
        // Several namespaces may have become one.
        if object["kind"] != "Namespace"
            || !objects
                .iter()
                .any(|it| it["kind"] == "Namespace" && it["metadata"]["name"] == object["metadata"]["name"])
        {
            objects.push(object);
        }
    }
    if !config.proxy_config.ca_bundle.is_empty() {
        let bundle = BASE64_STANDARD
            .decode(&config.proxy_config.ca_bundle)
            .map_err(|_| "proxyConfig.caBundle is not base64")?;
        // It goes wherever the pods do.
        let location = objects.iter().find(|it| is_agent(it)).map(parcel::location);
        let annotations = location
            .filter(|it| !it.is_empty())
            .map(|it| json!({muster_api::addon::names::annotation::LOCATION: it}));
        let metadata = json!({"namespace": namespace, "name": proxy_ca_name(&member.name), "annotations": annotations.unwrap_or(json!({}))});
        let data = json!({PROXY_CA_KEY: String::from_utf8_lossy(&bundle)});
        objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
    }
    for config in spec.get_mut("manifestConfigs").and_then(Value::as_array_mut).into_iter().flatten() {
        let place = config["resourceIdentifier"].get_mut("namespace");
        place.zip(moved_to).into_iter().for_each(|(place, namespace)| *place = namespace.into());
    }
    let parcels = parcel::pack(&spec, objects, &cluster.name, hosting_cluster(member))?;
    Ok(Rendered { namespace, registrations, parcels, undefined: variables.undefined })
}

fn merged(
    configs: &[&AddOnDeploymentConfigSpec],
    cluster: &Meta,
) -> Result<AddOnDeploymentConfigSpec, String> {
    let mut all = json!({"agentInstallNamespace": ""});
    for config in configs {
        let fields = json!(config).as_object().cloned().into_iter().flatten();
        fields.filter(|(_, value)| value != "").for_each(|(name, value)| all[name] = value);
    }
    let mut all = AddOnDeploymentConfigSpec::deserialize(all).map_err(|error| error.to_string())?;
    all.customized_variables = configs.iter().flat_map(|it| it.customized_variables.clone()).collect();
    if let Some(text) =
        cluster.annotation(REGISTRIES).filter(|it| all.registries.is_empty() && !it.is_empty())
    {
        let read = serde_json::from_str::<AddOnDeploymentConfigSpec>(text);
        all.registries = read
            .map_err(|error| format!("the cluster's annotation {REGISTRIES} cannot be read: {error}"))?
            .registries;
    }
    Ok(all)
}

fn is_agent(object: &Value) -> bool {
    object["apiVersion"] == "apps/v1" && (object["kind"] == "Deployment" || object["kind"] == "DaemonSet")
}

/// The namespace of the first Deployment, or else of the first DaemonSet.
fn home(spec: &Value) -> Option<&str> {
    let agents = spec["workload"]["manifests"].as_array()?.iter().filter(|it| is_agent(it));
    agents.min_by_key(|it| it["kind"] != "Deployment")?["metadata"]["namespace"].as_str()
}

fn relocate(object: &mut Value, namespace: &str) {
    let field = if object["kind"] == "Namespace" { "/metadata/name" } else { "/metadata/namespace" };
    object.pointer_mut(field).into_iter().for_each(|place| *place = namespace.into());
    if object["kind"] == "RoleBinding" || object["kind"] == "ClusterRoleBinding" {
        let subjects = object.get_mut("subjects").and_then(Value::as_array_mut).into_iter().flatten();
        subjects
            .filter(|it| it["kind"] == "ServiceAccount")
            .for_each(|it| it["namespace"] = namespace.into());
    }
}

/// What every template's member has in its status, even before there is anything to render.
pub fn declare(status: &mut MemberStatus) {
    let sort = |it: &muster_api::Resource| ConfigType {
        group: it.group.to_string(),
        resource: it.plural.to_string(),
    };
    status.supported_configs = [DEPLOYMENT_CONFIG, TEMPLATE].map(sort).into();
    status.health_check = Some(HealthCheck { mode: HealthCheckMode::Customized });
}

impl Rendered {
    /// Templates rely on a variable without a value standing for nothing. So that is only reported, unless it
    /// would change what is running: then the value has more likely been lost.
    pub fn check_variables(
        &self,
        status: &mut MemberStatus,
        works: &[&Work],
        now: Timestamp,
    ) -> Result<(), String> {
        let remedy = "Set customizedVariables in an AddOnDeploymentConfig";
        let list = |names: Vec<&String>| {
            names.iter().map(|it| format!("{{{{{it}}}}}")).collect::<Vec<_>>().join(", ")
        };
        if self.undefined.is_empty() {
            status.conditions.remove(VARIABLES);
            return Ok(());
        }
        let message = format!("There is no value for {}. {remedy}", list(self.undefined.iter().collect()));
        status.conditions.set(Condition::new(VARIABLES, false, "UndefinedVariable", message), now);
        let is_new = |name: &&String| {
            works.iter().filter_map(|it| it.record.as_ref()).any(|it| !it.undefined.contains(name))
        };
        match self.undefined.iter().filter(is_new).collect::<Vec<_>>() {
            none if none.is_empty() => Ok(()),
            new => Err(format!(
                "there is no value for {}, so what is running stays as it is. {remedy}",
                list(new)
            )),
        }
    }

    pub fn register(&self, status: &mut MemberStatus, member: &Key) {
        status.namespace.clone_from(&self.namespace);
        status.registrations.clone_from(&self.registrations);
        if grants::uses_tokens(status) {
            let clients = status.registrations.iter_mut().filter(|it| it.signer_name == CLIENT_SIGNER);
            clients.for_each(|it| it.subject = Some(identity::of_token(member)));
        }
    }
}
