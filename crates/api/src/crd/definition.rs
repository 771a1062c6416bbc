//! Assembles a CustomResourceDefinition from the schemas of a kind's types.

use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::schema::structural;
use crate::{Kind, Resource};

/// One served version of a kind.
#[derive(Clone)]
pub struct Version {
    name: &'static str,
    resource: &'static Resource,
    schema: Value,
    columns: Vec<Value>,
}

impl Version {
    pub fn of<K: Kind>(description: &str) -> Self {
        let schema = json!({
            "type": "object",
            "description": description,
            "properties": {
                "apiVersion": {"type": "string", "description": "The API group and version of this object."},
                "kind": {"type": "string", "description": "The kind of this object."},
                // The API server allows nothing else here, not even a description.
                "metadata": {"type": "object"},
            },
        });
        Self { name: &K::RESOURCE.version, resource: K::RESOURCE, schema, columns: Vec::new() }
    }

    /// This version, and the same under another name.
    pub fn and_as(self, name: &'static str) -> [Self; 2] {
        [self.clone(), Self { name, ..self }]
    }

    pub fn spec<Spec: JsonSchema>(mut self) -> Self {
        self.schema["properties"]["spec"] = structural::<Spec>();
        self
    }

    pub fn require_spec(mut self) -> Self {
        self.schema["required"] = json!(["spec"]);
        self
    }

    pub fn default_spec(mut self, spec: Value) -> Self {
        self.schema["properties"]["spec"]["default"] = spec;
        self
    }

    /// Adds the status and its subresource.
    pub fn status<Status: JsonSchema>(mut self) -> Self {
        self.schema["properties"]["status"] = structural::<Status>();
        self
    }

    pub fn column(mut self, name: &str, type_: &str, path: &str) -> Self {
        self.columns.push(json!({"name": name, "type": type_, "jsonPath": path}));
        self
    }

    /// A column that only `-o wide` shows.
    pub fn wide_column(mut self, name: &str, type_: &str, path: &str) -> Self {
        self.columns.push(json!({"name": name, "type": type_, "jsonPath": path, "priority": 1}));
        self
    }

    /// A column with one field, such as `status` or `reason`, of a condition.
    pub fn condition_column(self, name: &str, condition: &str, field: &str) -> Self {
        self.column(name, "string", &condition_path(condition, field))
    }

    fn into_json(self, storage: bool) -> Value {
        let Self { name, schema, columns, .. } = self.column("Age", "date", ".metadata.creationTimestamp");
        let mut version = json!({"name": name, "served": true, "storage": storage});
        if schema["properties"].get("status").is_some() {
            version["subresources"] = json!({"status": {}});
        }
        version["additionalPrinterColumns"] = columns.into();
        version["schema"]["openAPIV3Schema"] = schema;
        version
    }
}

pub fn condition_path(condition: &str, field: &str) -> String {
    format!(r#".status.conditions[?(@.type=="{condition}")].{field}"#)
}

/// The CRD of one kind. The first version is the one that is stored.
pub fn define<const N: usize>(short_names: &[&str], versions: [Version; N]) -> Value {
    const { assert!(N > 0) };
    let resource = versions[0].resource;
    let mut names = json!({
        "kind": resource.kind,
        "listKind": format!("{}List", resource.kind),
        "plural": resource.plural,
        "singular": resource.kind.to_lowercase(),
    });
    if !short_names.is_empty() {
        names["shortNames"] = short_names.into();
    }
    let versions: Vec<_> =
        versions.into_iter().enumerate().map(|(i, version)| version.into_json(i == 0)).collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": resource.to_string()},
        "spec": {
            "group": resource.group,
            "names": names,
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "versions": versions,
        },
    })
}
