//! The objects that are about to be applied, and what they bring about between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::snapshot::kinds::{self, WORKLOADS};
use crate::snapshot::{Fields, Object};
use crate::{Subject, fit};

/// Annotations of a Service for which OpenShift makes a Secret.
const SERVING_SECRET: [&str; 2] = [
    "service.beta.openshift.io/serving-cert-secret-name",
    "service.alpha.openshift.io/serving-cert-secret-name",
];

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub(super) objects: Vec<Object>,
    places: BTreeMap<Subject, usize>,
    /// What a controller makes once these objects are there.
    promised: BTreeSet<Subject>,
    namespace: String,
}

impl Proposal {
    /// `namespace` is for objects that name none.
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// `origin` says where it came from, as evidence. Of two objects with one name, the later counts.
    pub fn add(&mut self, origin: &str, body: Value) {
        let kind = kinds::qualified(body.text("kind"), body.text("apiVersion"));
        let namespace = match kinds::named(&kind) {
            Some(known) if !known.namespaced => "",
            Some(_) => self.namespace_of(&body),
            None => body.text("metadata.namespace"),
        };
        let id = Subject::new(&kind, namespace, body.text("metadata.name"));
        for (kind, name) in products(&body) {
            self.promised.insert(Subject::new(kind, self.namespace_of(&body), name));
        }
        let object = Object { id: id.clone(), body, source: Arc::from(origin), partial: false };
        match *self.places.entry(id).or_insert(self.objects.len()) {
            place if place < self.objects.len() => self.objects[place] = object,
            _ => self.objects.push(object),
        }
    }

    /// Notes that whoever applies this also makes such an object.
    pub fn promise(&mut self, kind: &str, namespace: &str, name: &str) {
        self.promised.insert(Subject::new(kind, namespace, name));
    }

    pub fn namespace_of<'a>(&'a self, body: &'a Value) -> &'a str {
        Some(body.text("metadata.namespace")).filter(|name| !name.is_empty()).unwrap_or(&self.namespace)
    }

    pub fn manifests(&self) -> impl Iterator<Item = (&Subject, &Value)> {
        self.objects.iter().map(|object| (&object.id, &object.body))
    }

    pub fn manifest(&self, id: &Subject) -> Option<&Value> {
        self.get(id).map(|object| &object.body)
    }

    pub(super) fn get(&self, id: &Subject) -> Option<&Object> {
        self.places.get(id).map(|place| &self.objects[*place])
    }

    pub(super) fn promises(&self, id: &Subject) -> bool {
        self.promised.contains(id)
    }

    pub(super) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.is(kind))
    }

    /// What runs pods. A workload that is scaled to nothing cannot fail.
    pub(super) fn workloads(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|it| makes_pods(it) && fit::replicas(it) > 0)
    }

    /// The served version of a CRD among these that defines the object.
    pub(super) fn definition(&self, body: &Value) -> Option<(&Object, Option<&Value>)> {
        let (group, version) = body.text("apiVersion").split_once('/')?;
        let defines =
            |crd: &&Object| crd.text("spec.group") == group && *crd.at("spec.names.kind") == body["kind"];
        let crd = self.of_kind("CustomResourceDefinition").find(defines)?;
        Some((
            crd,
            crd.items("spec.versions").iter().find(|it| it["name"] == version && it["served"] != false),
        ))
    }

    /// For each workload, a pod such as its controller would make, to put before a server's admission.
    pub fn sample_pods(&self) -> impl Iterator<Item = (&Subject, Value)> {
        let sample = |workload: &Object| {
            let (template, mut spec) = (fit::template(workload), workload.pod_spec().clone());
            let claims = workload.items("spec.volumeClaimTemplates").iter().map(|it| it.at("metadata.name"));
            let claims: Vec<_> = claims
                .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
                .collect();
            let own = spec
                .items("volumes")
                .iter()
                .filter(|it| claims.iter().all(|claim| claim["name"] != it["name"]));
            spec["volumes"] = own.chain(&claims).cloned().collect();
            // These may not exist yet, and are looked for elsewhere.
            for field in ["serviceAccountName", "serviceAccount", "priorityClassName", "runtimeClassName"] {
                spec.as_object_mut().map(|spec| spec.remove(field));
            }
            let metadata = json!({"generateName": "muster-check-", "labels": template.at("metadata.labels"), "annotations": template.at("metadata.annotations")});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        };
        self.workloads().filter(|it| !it.is("Pod") && is_whole(it)).map(move |it| (&it.id, sample(it)))
    }
}

pub(super) fn makes_pods(object: &Object) -> bool {
    (object.is("Pod") || WORKLOADS.contains(&object.id.kind.as_str())) && object.pod_spec().is_object()
}

/// A manifest for a server-side apply may hold only the few fields that it is to own.
pub(super) fn is_whole(workload: &Object) -> bool {
    workload.has("spec.selector")
        || ["Pod", "Job", "CronJob", "ReplicationController"].iter().any(|kind| workload.is(kind))
}

/// The Secrets and ConfigMaps that well-known controllers make for an object, as kind and name.
fn products(body: &Value) -> Vec<(&'static str, &str)> {
    let own = body.text("metadata.name");
    let or_own = |path| Some(body.text(path)).filter(|name| !name.is_empty()).unwrap_or(own);
    match body.text("kind") {
        "Service" => SERVING_SECRET
            .iter()
            .filter_map(|key| Some(("Secret", body.at("metadata.annotations")[key].as_str()?)))
            .collect(),
        "Certificate" => vec![("Secret", body.text("spec.secretName"))],
        "ExternalSecret" => vec![("Secret", or_own("spec.target.name"))],
        "SealedSecret" => vec![("Secret", or_own("spec.template.metadata.name"))],
        "VaultStaticSecret" | "VaultDynamicSecret" => vec![("Secret", body.text("spec.destination.name"))],
        "SecretProviderClass" => {
            body.items("spec.secretObjects").iter().map(|it| ("Secret", it.text("secretName"))).collect()
        }
        "ObjectBucketClaim" => vec![("Secret", own), ("ConfigMap", own)],
        _ => Vec::new(),
    }
}

/// The manifests that a work, or a template of works, applies. `None` for any other object.
pub fn carried(object: &Value) -> Option<Vec<&Value>> {
    let spec = match object.text("kind") {
        _ if !object.text("apiVersion").contains(".open-cluster-management.io/") => return None,
        "ManifestWork" => object.at("spec"),
        "ManifestWorkReplicaSet" => object.at("spec.manifestWorkTemplate"),
        _ => return None,
    };
    let only_read = |manifest: &Value| {
        spec.items("manifestConfigs").iter().any(|config| {
            let (id, kind) = (&config["resourceIdentifier"], manifest.text("kind").to_lowercase());
            config.text("updateStrategy.type") == "ReadOnly"
                && ["name", "namespace"]
                    .iter()
                    .all(|field| id.text(field) == manifest["metadata"].text(field))
                && id.text("resource").starts_with(kind.trim_end_matches('y'))
        })
    };
    Some(spec.items("workload.manifests").iter().filter(|manifest| !only_read(manifest)).collect())
}
