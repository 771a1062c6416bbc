//! What an operator's webhooks need: Services, registrations, and a source of certificates.

use serde_json::{Value, json};

use super::csv::Webhook;
use super::names::join;
use super::{Setting, name_of, object};
use crate::text;

const CERT_MANAGER: &str = "cert-manager.io/v1";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Certificates {
    /// The installer issues them, so nothing is rendered for them.
    #[default]
    Builtin,
    CertManager,
    ServiceCa,
}

impl std::str::FromStr for Certificates {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        match text {
            "builtin" => Ok(Self::Builtin),
            "cert-manager" => Ok(Self::CertManager),
            "service-ca" => Ok(Self::ServiceCa),
            _ => Err("use builtin, cert-manager or service-ca"),
        }
    }
}

/// The Service in front of one deployment's webhooks, and the Secret with its certificate.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Endpoint {
    pub namespace: String,
    pub service: String,
    pub secret: String,
}

impl Endpoint {
    pub(super) fn of(deployment: &str, namespace: &str) -> Self {
        let service = join(&deployment.replace('.', "-"), "service");
        Self { namespace: namespace.into(), secret: join(&service, "cert"), service }
    }

    pub fn hosts(&self) -> [String; 3] {
        ["", ".svc", ".svc.cluster.local"]
            .map(|domain| format!("{}.{}{domain}", self.service, self.namespace))
    }

    /// Has whatever calls this Service trust `bundle`, which is PEM in base 64.
    pub fn trust(&self, object: &mut Value, bundle: &str) {
        let path = match text(&object["kind"]) {
            "CustomResourceDefinition" => "/spec/conversion/webhook/clientConfig",
            _ => "/webhooks/0/clientConfig",
        };
        let calls = |config: &&mut Value| {
            config["service"]["name"] == self.service && config["service"]["namespace"] == self.namespace
        };
        if let Some(config) = object.pointer_mut(path).filter(calls) {
            config["caBundle"] = bundle.into();
        }
    }

    fn client_config(&self, hook: &Webhook, path: Option<&str>) -> Value {
        json!({"service": without_nulls(json!({"namespace": self.namespace, "name": self.service, "path": path, "port": hook.port()}))})
    }

    fn ask_for_trust(&self, object: &mut Value, certificates: Certificates) {
        let (key, value) = match certificates {
            Certificates::Builtin => return,
            Certificates::CertManager => {
                ("cert-manager.io/inject-ca-from", format!("{}/{}", self.namespace, self.secret))
            }
            Certificates::ServiceCa => ("service.beta.openshift.io/inject-cabundle", "true".into()),
        };
        object["metadata"]["annotations"][key] = value.into();
    }

    fn cert_manager_objects(&self) -> [Value; 2] {
        let (issuer, namespace) = (join(&self.secret, "selfsigned-issuer"), Some(self.namespace.as_str()));
        let certificate = json!({"spec": {
            "secretName": self.secret, "commonName": self.hosts()[0], "dnsNames": self.hosts(), "usages": ["server auth"],
            "issuerRef": {"name": issuer}, "duration": "17520h0m0s", "renewBefore": "24h0m0s",
        }});
        [
            object(CERT_MANAGER, "Issuer", namespace, &issuer, json!({"spec": {"selfSigned": {}}})),
            object(CERT_MANAGER, "Certificate", namespace, &self.secret, certificate),
        ]
    }
}

fn hooks_of<'a>(setting: &'a Setting, deployment: &'a str) -> impl Iterator<Item = &'a Webhook> {
    setting.csv.spec.webhookdefinitions.iter().filter(move |hook| hook.deployment_name == deployment)
}

pub fn endpoints(setting: &Setting) -> Vec<Endpoint> {
    let serving = setting
        .csv
        .deployments()
        .iter()
        .filter(|deployment| hooks_of(setting, &deployment.name).next().is_some());
    serving.map(|deployment| Endpoint::of(&deployment.name, setting.namespace)).collect()
}

pub fn objects(setting: &Setting) -> Vec<Value> {
    let mut objects = Vec::new();
    for deployment in setting.csv.deployments() {
        let mut ports: Vec<_> = hooks_of(setting, &deployment.name).map(service_port).collect();
        if ports.is_empty() {
            continue;
        }
        ports.sort_by_key(|port| (port["port"].as_i64(), port["targetPort"].as_i64(), port.to_string()));
        ports.dedup();
        let endpoint = Endpoint::of(&deployment.name, setting.namespace);
        let spec =
            without_nulls(json!({"ports": ports, "selector": deployment.spec["selector"]["matchLabels"]}));
        let mut service =
            object("v1", "Service", Some(setting.namespace), &endpoint.service, json!({"spec": spec}));
        match setting.certificates {
            Certificates::Builtin => {}
            Certificates::CertManager => objects.extend(endpoint.cert_manager_objects()),
            Certificates::ServiceCa => {
                service["metadata"]["annotations"] =
                    json!({"service.beta.openshift.io/serving-cert-secret-name": endpoint.secret});
            }
        }
        objects.push(service);
        objects.extend(
            hooks_of(setting, &deployment.name).filter_map(|hook| registration(hook, &endpoint, setting)),
        );
    }
    objects
}

fn service_port(hook: &Webhook) -> Value {
    let target = if hook.target_port.is_null() { hook.port().into() } else { hook.target_port.clone() };
    json!({"name": hook.port().to_string(), "port": hook.port(), "targetPort": target})
}

fn registration(hook: &Webhook, endpoint: &Endpoint, setting: &Setting) -> Option<Value> {
    let role = hook
        .r#type
        .strip_suffix("AdmissionWebhook")
        .filter(|role| ["Validating", "Mutating"].contains(role))?;
    let name = &hook.generate_name;
    let only = |namespaces| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]});
    let webhook = without_nulls(json!({
        "name": name,
        "clientConfig": endpoint.client_config(hook, hook.webhook_path.as_deref()),
        "rules": Some(&hook.rules).filter(|rules| !rules.is_empty()),
        "namespaceSelector": Some(setting.watched).filter(|names| !names.is_empty()).map(only),
        "objectSelector": hook.object_selector,
        "failurePolicy": hook.failure_policy,
        "matchPolicy": hook.match_policy,
        "sideEffects": hook.side_effects,
        "timeoutSeconds": hook.timeout_seconds,
        "admissionReviewVersions": hook.admission_review_versions,
        "reinvocationPolicy": (role == "Mutating").then_some(&hook.reinvocation_policy),
    }));
    // The kind is cluster-scoped, but upstream writes the namespace, and a server ignores it.
    let (kind, namespace) = (format!("{role}WebhookConfiguration"), Some(setting.namespace));
    let mut registration =
        object("admissionregistration.k8s.io/v1", &kind, namespace, name, json!({"webhooks": [webhook]}));
    endpoint.ask_for_trust(&mut registration, setting.certificates);
    Some(registration)
}

pub fn with_conversion(crd: &Value, setting: &Setting) -> Value {
    let converts =
        |hook: &&Webhook| hook.converts() && hook.conversion_crds.iter().any(|name| name == name_of(crd));
    let mut converted = crd.clone();
    if let Some(hook) = setting.csv.spec.webhookdefinitions.iter().find(converts) {
        let endpoint = Endpoint::of(&hook.deployment_name, setting.namespace);
        converted["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {
            "clientConfig": endpoint.client_config(hook, Some(hook.webhook_path.as_deref().unwrap_or("/"))),
            "conversionReviewVersions": hook.admission_review_versions,
        }});
        endpoint.ask_for_trust(&mut converted, setting.certificates);
    }
    converted
}

fn without_nulls(mut mapping: Value) -> Value {
    if let Some(fields) = mapping.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    mapping
}
