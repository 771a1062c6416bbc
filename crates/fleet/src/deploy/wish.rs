//! What a ClusterManager or a Klusterlet asks for, in muster's terms, or why that cannot be done.

use muster_api::deploy::{
    BootstrapType, ClusterManagerSpec, Driver, FeatureGate, GateMode, HubMode, KlusterletSpec, NodePlacement,
    ResourceChoice, ResourceClass, WorkDriver,
};
use muster_api::names::place;
use muster_api::{Condition, Key};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Side;
use super::workload::{Pods, Workload};

const AUTO_APPROVAL: &str = "ManagedClusterAutoApproval";
/// Upstream's gates for what muster always does.
const ALWAYS_ON: [&str; 12] = [
    "AddonManagement",
    "CleanUpCompletedManifestWork",
    "ClusterClaim",
    "ClusterProfile",
    "ClusterProperty",
    "DefaultClusterSet",
    "ExecutorValidatingCaches",
    "ManifestWorkReplicaSet",
    "MultipleHubs",
    "RawFeedbackJsonString",
    "ResourceCleanup",
    "V1beta1CSRAPICompatibility",
];
/// Upstream's gates for what muster never does.
const LACKING: [&str; 6] = [
    "CloudEventsDrivers",
    "ClusterImporter",
    "NetworkPolicies",
    "NilExecutorValidating",
    "PlacementDebugServer",
    "SIGPlacementDecision",
];
const UPSTREAM_IMAGES: [&str; 5] =
    ["registration", "registration-operator", "work", "placement", "addon-manager"];

#[derive(Debug)]
pub struct Wish {
    pub workload: Workload,
    /// For a hosted role: the Secret with an administrator's kubeconfig for its cluster.
    pub hosted: Option<Key>,
    pub pods: Pods,
    /// Deployments that ran this role before, and must not run beside it.
    pub superseded: Vec<Key>,
    pub gates: Condition,
    /// Why it cannot be carried out. What an earlier version of it started keeps running.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
}

fn refuse(reason: &'static str, message: impl Into<String>) -> Option<Refusal> {
    Some(Refusal { reason, message: message.into() })
}

/// `own_image` stands in where the request names none of muster's.
pub fn of(side: Side, name: &str, spec: &Value, own_image: &str) -> serde_json::Result<Wish> {
    Ok(match side {
        Side::Hub => of_cluster_manager(name, &Option::deserialize(spec)?.unwrap_or_default(), own_image),
        Side::Agent => of_klusterlet(name, &Option::deserialize(spec)?.unwrap_or_default(), own_image),
    })
}

fn of_cluster_manager(name: &str, spec: &ClusterManagerSpec, own_image: &str) -> Wish {
    let hosted = spec.deploy_option.mode == HubMode::Hosted;
    let namespace = if hosted { name } else { place::HUB_NAMESPACE };
    let at = |suffix: &str| Key::new(namespace, format!("{name}-{suffix}"));
    let registration = &spec.registration_configuration;
    let webhook = &spec.deploy_option.hosted.registration_webhook_configuration;

    let images = [
        &spec.registration_image_pull_spec,
        &spec.work_image_pull_spec,
        &spec.placement_image_pull_spec,
        &spec.add_on_manager_image_pull_spec,
    ];
    let mut pods = pods(&images, own_image, &spec.node_placement, &spec.resource_requirement);
    if registration
        .feature_gates
        .iter()
        .any(|gate| gate.feature == AUTO_APPROVAL && gate.mode == GateMode::Enable)
    {
        let by_driver =
            registration.registration_drivers.iter().flat_map(|it| &it.csr.auto_approved_identities);
        let users = registration.auto_approve_users.iter().chain(by_driver);
        pods.flags.extend(users.map(|user| format!("--auto-approve={user}")));
    }
    pods.flags.extend(hosted.then(|| format!("--webhook-url=https://{}:{}", webhook.address, webhook.port)));

    let refusal = match registration.registration_drivers.iter().find_map(|it| lacking(it.auth_type)) {
        None if spec.work_configuration.work_driver != WorkDriver::Kube => refuse(
            "DriverNotSupported",
            "muster delivers works only through the Kubernetes API; set workConfiguration.workDriver to kube",
        ),
        None if hosted && webhook.address.is_empty() => refuse(
            "WebhookAddressMissing",
            "Say how the hub cluster reaches the webhooks in deployOption.hosted.registrationWebhookConfiguration",
        ),
        found => found,
    };
    let others = [
        "placement-controller",
        "addon-manager-controller",
        "work-controller",
        "registration-webhook",
        "work-webhook",
        "addon-webhook",
        "grpc-server",
    ];
    Wish {
        workload: Workload::hub().at(at("registration-controller"), hosted),
        hosted: hosted.then(|| Key::new(namespace, "external-hub-kubeconfig")),
        pods,
        superseded: others.into_iter().map(at).chain((!hosted).then(|| Workload::hub().key)).collect(),
        gates: gates(&[
            &registration.feature_gates,
            &spec.work_configuration.feature_gates,
            &spec.placement_configuration.feature_gates,
            &spec.add_on_manager_configuration.feature_gates,
        ]),
        refusal,
    }
}

fn of_klusterlet(name: &str, spec: &KlusterletSpec, own_image: &str) -> Wish {
    let mode = spec.deploy_option.mode.as_str();
    let hosted = matches!(mode, "Hosted" | "SingletonHosted");
    let namespace = if hosted { name } else { place::AGENT_NAMESPACE };
    let at = |suffix: &str| Key::new(namespace, format!("{name}-{suffix}"));
    let (registration, work) = (&spec.registration_configuration, &spec.work_configuration);

    let images = [&spec.image_pull_spec, &spec.registration_image_pull_spec, &spec.work_image_pull_spec];
    let mut pods = pods(&images, own_image, &spec.node_placement, &spec.resource_requirement);
    pods.priority_class = unless_empty(json!(spec.priority_class_name));
    if let Some(alias) = &spec.hub_api_server_host_alias {
        pods.host_aliases = json!([{"ip": alias.ip, "hostnames": [alias.hostname]}]);
    }
    let grace = &work.applied_manifest_work_eviction_grace_period;
    pods.flags.extend((!grace.is_empty()).then(|| format!("--eviction-grace={grace}")));

    let refusal = if !hosted && !matches!(mode, "" | "Default" | "Singleton") {
        refuse(
            "ModeNotSupported",
            format!("{mode:?} is not a mode; use Default, Singleton, Hosted or SingletonHosted"),
        )
    } else if !matches!(spec.namespace.as_str(), "" | place::AGENT_NAMESPACE) {
        let own = place::AGENT_NAMESPACE;
        refuse(
            "NamespaceNotSupported",
            format!("muster's agent keeps its state in {own}; leave spec.namespace out"),
        )
    } else if bootstrap_secrets(spec).iter().skip(1).any(|name| name.starts_with(place::BOOTSTRAP_SECRET)) {
        let taken = place::BOOTSTRAP_SECRET;
        refuse(
            "SecretNameReserved",
            format!("The kubeconfigs are copied to Secrets named {taken}…; give them other names"),
        )
    } else {
        lacking(registration.registration_driver.auth_type)
    };
    let key = at("agent");
    let direct = Some(Workload::agent().key).filter(|direct| !hosted && *direct != key);
    Wish {
        workload: Workload::agent().at(key, hosted),
        hosted: hosted.then(|| Key::new(namespace, "external-managed-kubeconfig")),
        pods,
        superseded: [at("registration-agent"), at("work-agent")].into_iter().chain(direct).collect(),
        gates: gates(&[&registration.feature_gates, &work.feature_gates]),
        refusal,
    }
}

/// The Secrets of several hubs, if the Klusterlet names any.
pub fn bootstrap_secrets(spec: &KlusterletSpec) -> Vec<&str> {
    let bootstraps = &spec.registration_configuration.bootstrap_kube_configs;
    let named = bootstraps.local_secrets_config.kube_config_secrets.iter();
    named
        .filter(|_| bootstraps.type_ == BootstrapType::LocalSecrets)
        .map(|secret| secret.name.as_str())
        .collect()
}

fn lacking(driver: Driver) -> Option<Refusal> {
    let name = match driver {
        Driver::Csr => return None,
        Driver::AwsIrsa => "awsirsa",
        Driver::Grpc => "grpc",
    };
    refuse(
        "DriverNotSupported",
        format!(
            "muster has no {name} driver. Use csr; for a hub that cannot sign, such as EKS, `muster join --auth token`"
        ),
    )
}

fn pods(images: &[&String], own_image: &str, placement: &NodePlacement, resources: &ResourceChoice) -> Pods {
    let image =
        images.iter().map(|image| image.as_str()).find(|image| !image.is_empty() && !is_upstream(image));
    let given = &resources.resource_requirements;
    Pods {
        node_selector: unless_empty(json!(placement.node_selector)),
        tolerations: unless_empty(json!(placement.tolerations)),
        resources: match resources.type_ {
            ResourceClass::Default => Value::Null,
            ResourceClass::BestEffort => json!({}),
            ResourceClass::ResourceRequirement => {
                json!(muster_api::deploy::Resources { claims: Vec::new(), ..given.clone() })
            }
        },
        ..Pods::running(image.unwrap_or(own_image))
    }
}

fn unless_empty(value: Value) -> Value {
    if [json!({}), json!([]), json!("")].contains(&value) { Value::Null } else { value }
}

/// The schema's defaults name upstream's images, as does every request that its operator was given.
/// Mirrors keep the last part of the name, and Red Hat's builds add `-rhel9` to it.
fn is_upstream(image: &str) -> bool {
    let last = image.split('@').next().and_then(|name| name.rsplit('/').next()).unwrap_or_default();
    let name = last.split(':').next().and_then(|name| name.split("-rhel").next()).unwrap_or_default();
    UPSTREAM_IMAGES.contains(&name)
}

fn gates(lists: &[&Vec<FeatureGate>]) -> Condition {
    let problem = |FeatureGate { feature, mode }: &FeatureGate| match (feature.as_str(), mode) {
        (name, GateMode::Enable) if LACKING.contains(&name) => Some(format!("muster does not have {name}")),
        (name, _) if name == AUTO_APPROVAL || LACKING.contains(&name) => None,
        (name, GateMode::Enable) if ALWAYS_ON.contains(&name) => None,
        (name, GateMode::Disable) if ALWAYS_ON.contains(&name) => {
            Some(format!("{name} cannot be turned off"))
        }
        (name, _) => Some(format!("{name:?} is not a feature gate")),
    };
    let problems: Vec<_> = lists.iter().copied().flatten().filter_map(problem).collect();
    match problems.is_empty() {
        true => Condition::new(
            "ValidFeatureGates",
            true,
            "FeatureGatesAllValid",
            "Every feature gate has its effect",
        ),
        false => {
            let message = format!("These have no effect: {}", problems.join("; "));
            Condition::new("ValidFeatureGates", false, "InvalidFeatureGatesExisting", message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent(spec: Value) -> Wish {
        of_klusterlet("klusterlet", &serde_json::from_value(spec).unwrap(), "own:1")
    }

    fn hub(spec: Value) -> Wish {
        of_cluster_manager("cluster-manager", &serde_json::from_value(spec).unwrap(), "own:1")
    }

    #[test]
    fn upstreams_images_stand_for_the_deployers_own() {
        for (given, used) in [
            ("", "own:1"),
            ("quay.io/open-cluster-management/registration-operator:v1.0.0", "own:1"),
            ("mirror.example:5000/mce/registration-operator-rhel9@sha256:00", "own:1"),
            ("mirror.example:5000/work/muster:2", "mirror.example:5000/work/muster:2"),
        ] {
            assert_eq!(agent(json!({"imagePullSpec": given})).pods.image, used);
        }
        assert_eq!(hub(json!({})).pods.image, "own:1");
    }

    #[test]
    fn what_muster_cannot_do_is_refused() {
        let driver =
            |name: &str| json!({"registrationConfiguration": {"registrationDriver": {"authType": name}}});
        let drivers = json!({"registrationDrivers": [{"authType": "csr"}, {"authType": "grpc"}]});
        for (wish, reason) in [
            (agent(driver("csr")), None),
            (agent(driver("awsirsa")), Some("DriverNotSupported")),
            (agent(json!({"deployOption": {"mode": "Detached"}})), Some("ModeNotSupported")),
            (agent(json!({"namespace": "open-cluster-management-b"})), Some("NamespaceNotSupported")),
            (hub(json!({"registrationConfiguration": drivers})), Some("DriverNotSupported")),
            (hub(json!({"workConfiguration": {"workDriver": "mqtt"}})), Some("DriverNotSupported")),
            (hub(json!({"deployOption": {"mode": "Hosted"}})), Some("WebhookAddressMissing")),
        ] {
            assert_eq!(wish.refusal.map(|refusal| refusal.reason), reason);
        }
    }

    #[test]
    fn only_an_enabled_gate_approves_and_gates_without_effect_are_named() {
        let with = |feature: &str, mode: &str| {
            let gates = json!([{"feature": feature, "mode": mode}]);
            hub(json!({"registrationConfiguration": {"autoApproveUsers": ["ann"], "featureGates": gates}}))
        };
        assert_eq!(with(AUTO_APPROVAL, "Enable").pods.flags, ["--auto-approve=ann"]);
        assert!(with(AUTO_APPROVAL, "Disable").pods.flags.is_empty());
        for (feature, mode, valid) in [
            ("ClusterProfile", "Enable", true),
            ("ClusterProfile", "Disable", false),
            ("ClusterImporter", "Enable", false),
            ("ClusterImporter", "Disable", true),
            ("Typo", "Disable", false),
        ] {
            let gates = with(feature, mode).gates;
            assert_eq!((gates.status, gates.message.contains(feature)), (valid.into(), !valid));
        }
    }
}
