//! Decisions about importing: what a cluster is handed, which credentials may be used to hand it over,
//! and in which order agents are upgraded.

pub mod allegiance;
pub mod arrival;
pub mod bundle;
pub mod credentials;
pub mod stages;

use std::collections::BTreeMap;

use muster_api::cluster::ManagedCluster;
use muster_api::names::place;
use muster_api::{Condition, Key, Meta};
use serde_json::{Value, json};

use crate::deploy::workload::Pods;
use crate::manifests::manifest;

/// The condition types.
pub const SUCCEEDED: &str = muster_api::names::cluster::IMPORTED;
pub const UP_TO_DATE: &str = "AgentUpToDate";
pub const WAITING: &str = "ManagedClusterWaitForImporting";
pub const IMPORTING: &str = "ManagedClusterImporting";
pub const FAILED: &str = "ManagedClusterImportFailed";

pub const FINALIZERS: [&str; 2] = [
    "managedcluster-import-controller.open-cluster-management.io/cleanup",
    "managedcluster-import-controller.open-cluster-management.io/manifestwork-cleanup",
];
pub const WORKS_LABEL: &str = "import.open-cluster-management.io/klusterlet-works";

/// In a cluster's namespace: the credentials to import it with. It may have the other two.
pub const CREDENTIALS: &str = "auto-import-secret";
pub const KEEP: &str =
    "managedcluster-import-controller.open-cluster-management.io/keeping-auto-import-secret";
pub const BOOTSTRAP_ONLY: &str = "cluster.open-cluster-management.io/restore-auto-import-secret";
/// On the credentials: `true` takes the cluster from the hub that it belongs to.
pub const TAKE_OVER: &str = "muster.dev/take-over";

/// On a cluster: its own image. On its klusterlet work: the image in it. Credentials may bring this and the next.
pub const IMAGE: &str = "muster.dev/agent-image";
/// On a cluster: `true` hands it its image whatever the registry says.
pub const SKIP_CHECK: &str = "muster.dev/skip-image-check";
pub const IMMEDIATE: &str = "import.open-cluster-management.io/immediate-import";
pub const CREATED_VIA: &str = "open-cluster-management/created-via";
pub const DISABLE: &str = "import.open-cluster-management.io/disable-auto-import";

/// Whether the hub has taken on importing this cluster.
pub fn is_imported(cluster: &Meta) -> bool {
    FINALIZERS.iter().any(|finalizer| cluster.has_finalizer(finalizer))
}

/// Whether a cluster, or its credentials, ask for an import although there has been one.
pub fn is_immediate(meta: &Meta) -> bool {
    meta.annotation(IMMEDIATE) == Some("")
}

/// Whether credentials are only for pointing an agent at this hub.
pub fn restores(credentials: &Meta) -> bool {
    credentials.label(BOOTSTRAP_ONLY) == Some("true")
}

/// Whether the request of a cluster's bootstrap account is approved.
pub fn admits(cluster: &ManagedCluster) -> bool {
    is_imported(&cluster.metadata) && !cluster.metadata.is_deleting() && cluster.spec.hub_accepts_client
}

/// The cluster as it is to be if an import with these credentials goes ahead. What is special about an
/// import travels with them, so that one which is refused changes nothing. An empty value removes.
pub fn as_asked(cluster: &Meta, credentials: Option<&Meta>) -> Meta {
    let mut asked = cluster.clone();
    for name in [IMAGE, SKIP_CHECK] {
        match credentials.filter(|it| is_immediate(it)).and_then(|it| it.annotation(name)) {
            Some("") => drop(asked.annotations.remove(name)),
            Some(value) => drop(asked.annotations.insert(name.into(), value.into())),
            None => {}
        }
    }
    asked
}

/// Whether the cluster has an agent from the hub, which is upgraded with the rest.
pub fn follows_hub(cluster: &ManagedCluster) -> bool {
    let meta = &cluster.metadata;
    is_imported(meta)
        && !meta.is_deleting()
        && cluster.status.conditions.is_true(SUCCEEDED)
        && Terms::of(meta).is_ok_and(|terms| terms.pods.image.is_empty() && !terms.disabled)
}

/// The hub's ConfigMap `import-controller-config`.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Settings {
    pub image: String,
    /// The hub as clusters reach it, and its PEM authorities.
    pub server: String,
    pub ca: String,
    /// A `registries.conf` for checking images.
    pub registries: String,
    pub skip_check: bool,
    /// Whether credentials are used on a cluster that has been imported already.
    pub sync: bool,
}

impl Settings {
    pub const IMAGE_KEY: &str = "agentImage";
    pub const SKIP_CHECK_KEY: &str = "skipImageCheck";

    pub fn key() -> Key {
        Key::new(place::HUB_NAMESPACE, "import-controller-config")
    }

    /// `None` for a hub that has not been told what to hand out.
    pub fn read(data: &BTreeMap<String, String>) -> Option<Self> {
        let text = |key: &str| data.get(key).map_or("", |text| text.trim()).to_owned();
        let settings = Self {
            image: text(Self::IMAGE_KEY),
            server: text("server"),
            ca: data.get("ca.crt").cloned().unwrap_or_default(),
            registries: text("registries.conf"),
            skip_check: text(Self::SKIP_CHECK_KEY) == "true",
            sync: text("autoImportStrategy") == "ImportAndSync",
        };
        (!settings.image.is_empty() && !settings.server.is_empty()).then_some(settings)
    }

    /// The strategy is left to whoever edits the ConfigMap.
    pub fn object(&self) -> Value {
        let data = json!({
            Self::IMAGE_KEY: self.image, "server": self.server, "ca.crt": self.ca,
            "registries.conf": self.registries, Self::SKIP_CHECK_KEY: self.skip_check.to_string(),
        });
        manifest("v1", "ConfigMap", &Self::key(), json!({"data": data}))
    }
}

/// Why an import cannot go on. `cause` is one of the diagnoser's, in CamelCase.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub cause: &'static str,
    pub message: String,
}

impl Obstacle {
    pub fn new(cause: &'static str, summary: impl AsRef<str>, remedy: &str) -> Self {
        Self { cause, message: format!("{}. Next: {remedy}", summary.as_ref().trim_end_matches('.')) }
    }

    /// The reason is upstream's, so the cause leads the message, where `muster why` reads it.
    pub fn condition(&self) -> Condition {
        Condition::new(SUCCEEDED, false, FAILED, format!("{}: {}", self.cause, self.message))
    }
}

impl From<Obstacle> for Condition {
    fn from(obstacle: Obstacle) -> Self {
        obstacle.condition()
    }
}

/// What a cluster's annotations ask of its import.
#[derive(Debug, Default, PartialEq)]
pub struct Terms {
    /// The image is empty unless the cluster has its own.
    pub pods: Pods,
    /// The hub neither applies anything nor lets its works do so.
    pub disabled: bool,
    pub immediate: bool,
    pub skip_check: bool,
}

impl Terms {
    pub fn of(cluster: &Meta) -> Result<Self, Obstacle> {
        let limited: [(&str, &[&str]); 4] = [
            ("import.open-cluster-management.io/klusterlet-deploy-mode", &["default", "singleton"]),
            ("import.open-cluster-management.io/klusterlet-namespace", &[place::AGENT_NAMESPACE]),
            ("import.open-cluster-management.io/hosting-cluster-name", &[]),
            ("agent.open-cluster-management.io/klusterlet-config", &[]),
        ];
        for (name, allowed) in limited {
            let given = cluster.annotation(name).unwrap_or_default();
            if !given.is_empty() && !allowed.contains(&given.to_lowercase().as_str()) {
                let summary = format!("muster cannot import with the annotation {name}={given}");
                return Err(Obstacle::new(
                    "ManifestInvalid",
                    summary,
                    "Remove it, or install the agent with a Klusterlet of your own.",
                ));
            }
        }
        let parsed = |name: &str, fits: fn(&Value) -> bool| match cluster.annotation(name) {
            None => Ok(Value::Null),
            Some(text) => serde_json::from_str(text).ok().filter(fits).ok_or_else(|| {
                Obstacle::new(
                    "ManifestInvalid",
                    format!("The annotation {name} cannot be read"),
                    "Write it in JSON, as in a pod.",
                )
            }),
        };
        let pods = Pods {
            node_selector: parsed("open-cluster-management/nodeSelector", Value::is_object)?,
            tolerations: parsed("open-cluster-management/tolerations", Value::is_array)?,
            ..Pods::running(cluster.annotation(IMAGE).unwrap_or_default().trim())
        };
        Ok(Self {
            pods,
            disabled: cluster.annotation(DISABLE).is_some(),
            immediate: is_immediate(cluster),
            skip_check: cluster.annotation(SKIP_CHECK) == Some("true"),
        })
    }
}

/// The rest of an `AgentUpToDate` condition's message, if that is about this image.
pub fn about_image<'a>(condition: &'a Condition, image: &str) -> Option<&'a str> {
    condition.message.strip_prefix(image)?.strip_prefix(": ")
}

pub fn waiting(message: impl Into<String>) -> Condition {
    Condition::new(SUCCEEDED, false, WAITING, message)
}

pub fn importing(message: impl Into<String>) -> Condition {
    Condition::new(SUCCEEDED, false, IMPORTING, message)
}

pub fn imported() -> Condition {
    Condition::new(SUCCEEDED, true, "ManagedClusterImported", "The agent is installed and has joined")
}

pub fn detaching(forced: bool) -> Condition {
    match forced {
        true => {
            Condition::new(SUCCEEDED, false, "ManagedClusterForceDetaching", "The agent is not waited for")
        }
        false => Condition::new(
            SUCCEEDED,
            false,
            "ManagedClusterDetaching",
            "The agent is removing its works, then itself",
        ),
    }
}

#[test]
fn annotations_that_cannot_be_honoured_stop_the_import() {
    let terms = |name: &str, value: &str| {
        Terms::of(&Meta { annotations: [(name.into(), value.into())].into(), ..Meta::default() })
    };
    let mode = "import.open-cluster-management.io/klusterlet-deploy-mode";
    assert_eq!(terms(mode, "Singleton"), Ok(Terms::default()));
    assert!(terms(mode, "Hosted").unwrap_err().message.contains("Hosted"));
    assert!(terms("open-cluster-management/tolerations", "{}").is_err());
    assert_eq!(
        terms("open-cluster-management/nodeSelector", r#"{"a":"b"}"#).unwrap().pods.node_selector["a"],
        "b"
    );
    assert!(terms(IMMEDIATE, "").unwrap().immediate && !terms(IMMEDIATE, "Completed").unwrap().immediate);
}

#[test]
fn only_credentials_that_are_yet_to_be_used_bring_terms() {
    let marked = |marks: &[(&str, &str)]| Meta {
        annotations: marks.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect(),
        ..Meta::default()
    };
    let cluster = marked(&[(IMAGE, "old"), (SKIP_CHECK, "true")]);
    let asked = |state| {
        let credentials = marked(&[(IMMEDIATE, state), (IMAGE, "new"), (SKIP_CHECK, ""), (DISABLE, "")]);
        as_asked(&cluster, Some(&credentials))
    };
    assert_eq!(asked(""), marked(&[(IMAGE, "new")]));
    assert_eq!(asked("Completed"), cluster);
    assert_eq!(as_asked(&cluster, Some(&marked(&[(IMMEDIATE, "")]))), cluster);
}

#[test]
fn a_bootstrap_account_is_admitted_only_to_an_accepted_cluster_that_stays() {
    let mut cluster = ManagedCluster::default();
    cluster.spec.hub_accepts_client = true;
    assert!(!admits(&cluster));
    cluster.metadata.finalizers = FINALIZERS.map(Into::into).into();
    assert!(admits(&cluster));
    cluster.spec.hub_accepts_client = false;
    assert!(!admits(&cluster));
    (cluster.spec.hub_accepts_client, cluster.metadata.deletion_timestamp) = (true, Some(Default::default()));
    assert!(!admits(&cluster));
}
