//! The parts of a ClusterServiceVersion that say what to install. Null stands for absent throughout.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub const ALL: &str = "AllNamespaces";
pub const OWN: &str = "OwnNamespace";
pub const SINGLE: &str = "SingleNamespace";

macro_rules! lenient {
    ($(pub struct $name:ident { $($(#[$attr:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attr])* #[serde(deserialize_with = "or_default")] pub $field: $type,)* }
    )*};
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(source: D) -> Result<T, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

lenient! {
    pub struct Csv {
        metadata: Metadata,
        spec: Spec,
    }
    pub struct Metadata {
        name: String,
        annotations: BTreeMap<String, Value>,
    }
    pub struct Spec {
        version: Value,
        install: Install,
        install_modes: Vec<Mode>,
        customresourcedefinitions: Apis,
        apiservicedefinitions: Apis,
        webhookdefinitions: Vec<Webhook>,
    }
    pub struct Install {
        spec: Strategy,
    }
    pub struct Strategy {
        deployments: Vec<Deployment>,
        permissions: Vec<Permission>,
        cluster_permissions: Vec<Permission>,
    }
    pub struct Deployment {
        name: String,
        label: BTreeMap<String, Value>,
        spec: Value,
    }
    pub struct Mode {
        r#type: String,
        supported: bool,
    }
    pub struct Apis {
        owned: Vec<Api>,
        required: Vec<Api>,
    }
    pub struct Api {
        name: String,
        group: String,
        version: String,
        kind: String,
    }
    pub struct Webhook {
        r#type: String,
        generate_name: String,
        deployment_name: String,
        container_port: i32,
        target_port: Value,
        webhook_path: Option<String>,
        rules: Vec<Value>,
        failure_policy: Value,
        match_policy: Value,
        object_selector: Value,
        side_effects: Value,
        timeout_seconds: Value,
        reinvocation_policy: Value,
        admission_review_versions: Value,
        #[serde(rename = "conversionCRDs")]
        conversion_crds: Vec<String>,
    }
    // These two are hashed into names, so the order of their fields and what is left out are fixed.
    pub struct Permission {
        service_account_name: String,
        rules: Option<Vec<Rule>>,
    }
    pub struct Rule {
        verbs: Option<Vec<Word>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        api_groups: Vec<Word>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        resources: Vec<Word>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        resource_names: Vec<Word>,
        #[serde(skip_serializing_if = "Vec::is_empty", rename = "nonResourceURLs")]
        non_resource_urls: Vec<Word>,
    }
}

/// An entry of a list of text, where a bare dash means the empty string.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Word(#[serde(deserialize_with = "or_default")] pub String);

impl Csv {
    pub fn modes(&self) -> Vec<&str> {
        self.spec
            .install_modes
            .iter()
            .filter(|mode| mode.supported)
            .map(|mode| mode.r#type.as_str())
            .collect()
    }

    pub fn supports(&self, mode: &str) -> bool {
        self.modes().contains(&mode)
    }

    pub fn deployments(&self) -> &[Deployment] {
        &self.spec.install.spec.deployments
    }
}

impl Webhook {
    pub fn converts(&self) -> bool {
        self.r#type == "ConversionWebhook"
    }

    pub fn port(&self) -> i32 {
        if self.container_port > 0 { self.container_port } else { 443 }
    }
}
