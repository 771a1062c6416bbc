//! The Deployment of each role. Every pod meets the restricted Pod Security Standard.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::Key;
use muster_api::names::{label, place};
use muster_api::operator::names as installer;
use serde_json::{Value, json};

use super::{PULL_SECRET, Side};
use crate::manifests::manifest;

/// A hosted role's way to its cluster: a Secret beside its pods, and where they find it.
pub const ACCESS_SECRET: &str = "muster-access";
pub const ACCESS_FOLDER: &str = "/var/run/muster";
pub const HUB_SERVICE: &str = "muster-hub";

const HEALTH_PORT: u16 = 8000;
const METRICS_PORT: u16 = 8443;
const HTTPS_PORT: u16 = 9443;
const CACHE: &str = "/cache";
/// A new pod must last this long before an old one is given up for it.
const PROVING_SECONDS: u32 = 5;

/// What the person who installs may choose. A null is left to the role.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pods {
    pub image: String,
    pub replicas: Option<u32>,
    pub node_selector: Value,
    pub tolerations: Value,
    pub resources: Value,
    pub priority_class: Value,
    pub host_aliases: Value,
    pub pull_secret: bool,
    /// Further flags, each as one word. They replace the role's own of the same name.
    pub flags: Vec<String>,
}

impl Pods {
    pub fn running(image: &str) -> Self {
        Self { image: image.into(), ..Self::default() }
    }

    /// The choices in a Deployment that [`Workload::objects`] made.
    pub fn of(deployment: &Value) -> Self {
        let pod = &deployment["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let words = container["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Self {
            image: container["image"].as_str().unwrap_or_default().into(),
            replicas: deployment["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()),
            node_selector: pod["nodeSelector"].clone(),
            tolerations: pod["tolerations"].clone(),
            resources: container["resources"].clone(),
            priority_class: pod["priorityClassName"].clone(),
            host_aliases: pod["hostAliases"].clone(),
            pull_secret: pod["imagePullSecrets"].get(0).is_some(),
            flags: words.skip(1).map(str::to_owned).collect(),
        }
    }

    /// These choices, with those that `newer` makes in their place.
    pub fn with(self, newer: &Self) -> Self {
        let or = |newer: &Value, older: Value| if newer.is_null() { older } else { newer.clone() };
        Self {
            image: newer.image.clone(),
            replicas: newer.replicas.or(self.replicas),
            node_selector: or(&newer.node_selector, self.node_selector),
            tolerations: or(&newer.tolerations, self.tolerations),
            resources: or(&newer.resources, self.resources),
            priority_class: or(&newer.priority_class, self.priority_class),
            host_aliases: or(&newer.host_aliases, self.host_aliases),
            pull_secret: newer.pull_secret || self.pull_secret,
            flags: if newer.flags.is_empty() { self.flags } else { newer.flags.clone() },
        }
    }
}

/// A name, the Service's port and the pod's.
type Port = (&'static str, u16, u16);

/// One role's Deployment, apart from those choices.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub key: Key,
    role: &'static str,
    container: &'static str,
    /// `None` for a hosted role, which has no rights where it runs.
    account: Option<&'static str>,
    flags: Vec<String>,
    replicas: u32,
    memory: &'static str,
    /// Its Service's name and ports.
    service: Option<(&'static str, &'static [Port])>,
    caches: bool,
}

impl Workload {
    fn new(role: &'static str, key: Key, account: &'static str) -> Self {
        Self {
            key,
            role,
            container: role,
            account: Some(account),
            flags: vec![format!("--health-address=0.0.0.0:{HEALTH_PORT}")],
            replicas: 1,
            memory: "32Mi",
            service: None,
            caches: false,
        }
    }

    fn with_flags(mut self, flags: impl IntoIterator<Item = String>) -> Self {
        self.flags.extend(flags);
        self
    }

    pub fn hub() -> Self {
        let own = Self::new("hub", Key::new(place::HUB_NAMESPACE, "muster-hub"), place::HUB_ACCOUNT);
        let ports = &[("webhooks", 443, HTTPS_PORT), ("metrics", METRICS_PORT, METRICS_PORT)];
        Self { replicas: 2, service: Some((HUB_SERVICE, ports)), ..own }.with_flags([
            format!("--metrics-address=0.0.0.0:{METRICS_PORT}"),
            format!("--webhook-address=0.0.0.0:{HTTPS_PORT}"),
            format!("--webhook-url=https://{HUB_SERVICE}.{}.svc", place::HUB_NAMESPACE),
        ])
    }

    pub fn agent() -> Self {
        Self::new("agent", Key::new(place::AGENT_NAMESPACE, "klusterlet-agent"), place::AGENT_ACCOUNT)
    }

    pub fn installer() -> Self {
        let (namespace, name) = (installer::NAMESPACE, installer::ACCOUNT);
        let own = Self::new("installer", Key::new(namespace, name), name);
        Self { memory: "64Mi", caches: true, service: Some((name, &[("https", 443, HTTPS_PORT)])), ..own }
            .with_flags([
                format!("--address=0.0.0.0:{HTTPS_PORT}"),
                format!("--url=https://{name}.{namespace}.svc"),
                format!("--cache-dir={CACHE}"),
            ])
    }

    /// It has the names of upstream's operator, by which `clusteradm` finds it.
    pub fn deployer(side: Side, namespace: &str) -> Self {
        let own = Self::new("deployer", Key::new(namespace, side.name()), side.name());
        Self { container: side.pick("registration-operator", "klusterlet"), ..own }
            .with_flags([format!("--for={}", side.word())])
    }

    /// The same role at another place. A hosted one acts on the cluster in [`ACCESS_SECRET`].
    pub fn at(self, key: Key, hosted: bool) -> Self {
        let account = self.account.filter(|_| !hosted);
        Self { key, account, ..self }
            .with_flags(hosted.then(|| format!("--kubeconfig={ACCESS_FOLDER}/kubeconfig")))
    }

    /// The Deployment, then what else the role has.
    pub fn objects(&self, pods: &Pods) -> Vec<Value> {
        let selector = json!({"app": self.key.name});
        let labels = json!({"app": self.key.name, label::MANAGED_BY: "muster"});
        let replicas = pods.replicas.unwrap_or(self.replicas);
        let spec = json!({
            "replicas": replicas,
            "selector": {"matchLabels": selector},
            // So that a bad image leaves every old pod running.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "minReadySeconds": PROVING_SECONDS,
            "revisionHistoryLimit": 2,
            "template": {"metadata": {"labels": labels}, "spec": self.pod(pods, &selector)},
        });
        let mut objects = vec![manifest("apps/v1", "Deployment", &self.key, json!({"spec": spec}))];
        if let Some((name, ports)) = self.service {
            let port = |(name, port, target): &Port| json!({"name": name, "port": port, "targetPort": target, "protocol": "TCP"});
            let spec = json!({"selector": selector, "ports": ports.iter().map(port).collect::<Value>()});
            objects.push(manifest(
                "v1",
                "Service",
                &Key::new(&self.key.namespace, name),
                json!({"spec": spec}),
            ));
        }
        objects
    }

    fn pod(&self, pods: &Pods, selector: &Value) -> Value {
        let mut container = self.container(pods);
        // No user ID, because OpenShift assigns its own. The image has one for other clusters.
        let mut pod =
            json!({"securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}});
        let mut volumes = Vec::new();
        match self.account {
            Some(account) => pod["serviceAccountName"] = account.into(),
            None => {
                pod["automountServiceAccountToken"] = false.into();
                volumes.push((
                    json!({"name": "access", "secret": {"secretName": ACCESS_SECRET}}),
                    ACCESS_FOLDER,
                ));
            }
        }
        if self.caches {
            volumes.push((json!({"name": "cache", "emptyDir": {}}), CACHE));
        }
        if !volumes.is_empty() {
            container["volumeMounts"] = volumes
                .iter()
                .map(|(volume, path)| json!({"name": volume["name"], "mountPath": path}))
                .collect();
            pod["volumes"] = volumes.into_iter().map(|(volume, _)| volume).collect();
        }
        if self.replicas > 1 {
            let term =
                json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": selector}});
            pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"weight": 100, "podAffinityTerm": term}]);
        }
        if pods.pull_secret {
            pod["imagePullSecrets"] = json!([{"name": PULL_SECRET}]);
        }
        let chosen = [
            ("nodeSelector", &pods.node_selector),
            ("tolerations", &pods.tolerations),
            ("priorityClassName", &pods.priority_class),
            ("hostAliases", &pods.host_aliases),
        ];
        for (field, value) in chosen.into_iter().filter(|(_, value)| !value.is_null()) {
            pod[field] = value.clone();
        }
        pod["containers"] = json!([container]);
        pod
    }

    fn container(&self, pods: &Pods) -> Value {
        let name_of = |flag: &str| flag.split('=').next().map(str::to_owned);
        let own = self.flags.iter().filter(|own| pods.flags.iter().all(|flag| name_of(flag) != name_of(own)));
        let words = [self.role].into_iter().chain(own.chain(&pods.flags).map(String::as_str));
        let resources = match &pods.resources {
            Value::Null => json!({"requests": {"cpu": "10m", "memory": self.memory}}),
            chosen => chosen.clone(),
        };
        let probe = |path: &str, period: u32, failures: u32| {
            let request = json!({"path": path, "port": HEALTH_PORT, "scheme": "HTTP"});
            json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        let mut container = json!({
            "name": self.container,
            "image": pods.image,
            "args": words.collect::<Value>(),
            "resources": resources,
            "livenessProbe": probe("/healthz", 20, 6),
            "readinessProbe": probe("/readyz", 2, 5),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
        });
        if self.role == "deployer" {
            container["env"] = json!([
                {"name": "MUSTER_IMAGE", "value": pods.image},
                {"name": "MUSTER_HOME", "value": self.key.namespace},
            ]);
        }
        container
    }
}

/// `logins` is the text of a Docker `config.json`.
pub fn pull_secret(namespace: &str, logins: &str) -> Value {
    let content = json!({"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": BASE64_STANDARD.encode(logins)}});
    manifest("v1", "Secret", &Key::new(namespace, PULL_SECRET), content)
}

/// Whether this Deployment runs muster, and not upstream's programs. Helm overwrites the Deployment's own label.
pub fn is_ours(deployment: &Value) -> bool {
    deployment["spec"]["template"]["metadata"]["labels"][label::MANAGED_BY] == "muster"
}

#[test]
fn an_upgrade_that_reads_the_choices_back_changes_only_the_image() {
    let chosen = Pods {
        replicas: Some(3),
        node_selector: json!({"pool": "infra"}),
        pull_secret: true,
        flags: vec![
            "--auto-approve=a".into(),
            "--auto-approve=b".into(),
            "--health-address=[::]:8000".into(),
        ],
        ..Pods::running("example.com/muster:1")
    };
    for workload in
        [Workload::hub(), Workload::agent(), Workload::installer(), Workload::deployer(Side::Hub, "a")]
    {
        let before = workload.objects(&chosen);
        let after = workload.objects(&Pods::of(&before[0]).with(&Pods::running("example.com/muster:2")));
        let before = json!(before).to_string();
        assert_eq!(json!(after).to_string(), before.replace("muster:1", "muster:2"));
        assert_eq!(before.matches("--health-address").count(), 1);
    }
}
