//! The revisions of a set: what it delivers, apart from where and how fast.
//!
//! More people may read a ControllerRevision than a set, so a stored revision holds no Secret's values.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::names::annotation::{
    ADOPT, AFTER, CHECK, DRIFT, OUTCOME, ROLLED_BACK, SECRET_FROM, VARIATIONS,
};
use muster_api::names::label::REPLICA_SET;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Kind, Meta, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{hash, label_of};

pub const RESOURCE: &Resource =
    &Resource::namespaced("apps", "v1", "ControllerRevision", "controllerrevisions");
/// How many revisions are kept, besides the last complete one.
pub const KEPT: usize = 10;
/// The values of the annotation [`OUTCOME`].
pub const COMPLETE: &str = "complete";
pub const HALTED: &str = "halted";

const ANNOTATIONS: [&str; 5] = [ADOPT, AFTER, CHECK, DRIFT, VARIATIONS];
const VALUES: [&str; 3] =
    ["/data", "/stringData", "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration"];
const WITHHELD: &str = "withheld";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub template: Value,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

/// A ControllerRevision. Plain `Record` leaves its content unread.
#[derive(Clone, Debug, Deserialize)]
pub struct Record<Data = muster_api::Unread> {
    pub metadata: Meta,
    pub revision: i64,
    pub data: Data,
}

/// The hub's note of a rollback, written together with the template that it went back to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollback {
    /// The hash of the revision that was restored.
    pub to: String,
    pub message: String,
}

impl Revision {
    pub fn of(set: &ManifestWorkReplicaSet) -> Result<Self, String> {
        let template = serde_json::to_value(&set.spec.manifest_work_template)
            .map_err(|error| format!("the template cannot be read: {error}"))?;
        let kept = set.metadata.annotations.iter().filter(|(name, _)| ANNOTATIONS.contains(&name.as_str()));
        Ok(Self { template, annotations: kept.map(|(name, value)| (name.clone(), value.clone())).collect() })
    }

    pub fn hash(&self) -> String {
        hash(&json!(self))
    }

    pub fn manifests(&self) -> &[Value] {
        self.template["workload"]["manifests"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The Secrets on the hub that it takes values from.
    pub fn sources(&self) -> BTreeSet<&str> {
        self.manifests().iter().filter_map(source).collect()
    }

    fn secrets(&mut self) -> impl Iterator<Item = &mut Value> {
        let manifests = self.template.pointer_mut("/workload/manifests").and_then(Value::as_array_mut);
        manifests.into_iter().flatten().filter(|manifest| is_secret(manifest))
    }

    /// The ControllerRevision that keeps it.
    pub fn record(mut self, set: &Meta, number: i64) -> Value {
        let (name, owner) = (record_key(set, &self.hash()).name, ManifestWorkReplicaSet::RESOURCE);
        for secret in self.secrets() {
            for path in VALUES {
                secret.pointer_mut(path).into_iter().for_each(|values| *values = WITHHELD.into());
            }
        }
        json!({
            "apiVersion": RESOURCE.api_version(), "kind": RESOURCE.kind, "revision": number, "data": self,
            "metadata": {"name": name, "labels": {REPLICA_SET: label_of(&set.key())}, "ownerReferences": [{
                "apiVersion": owner.api_version(), "kind": owner.kind, "name": set.name, "uid": set.uid,
                "controller": true,
            }]},
        })
    }

    /// Fills in what a record withheld, from the same Secrets in the present revision.
    pub fn completed_from(mut self, present: &Self) -> Result<Self, String> {
        for secret in self.secrets() {
            let twin =
                present.manifests().iter().find(|other| is_secret(other) && place(other) == place(secret));
            let key = place(secret);
            for path in VALUES {
                let Some(values) = secret.pointer_mut(path).filter(|values| **values == WITHHELD) else {
                    continue;
                };
                *values = twin.and_then(|twin| twin.pointer(path)).cloned().ok_or_else(|| {
                    format!("revisions keep no values, and the present template has none for Secret {key}")
                })?;
            }
        }
        Ok(self)
    }

    /// Makes this the revision of `set`, a whole object as the server sent it.
    pub fn restore(&self, set: &mut Value, note: Option<&Rollback>) {
        set["spec"]["manifestWorkTemplate"] = self.template.clone();
        let mut annotations = set["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        for name in ANNOTATIONS {
            annotations.remove(name);
            annotations.extend(self.annotations.get(name).map(|value| (name.into(), json!(value))));
        }
        annotations.remove(ROLLED_BACK);
        annotations.extend(note.map(|note| (ROLLED_BACK.into(), json!(note).to_string().into())));
        set["metadata"]["annotations"] = annotations.into();
    }
}

impl Rollback {
    /// The note, if the set is still at the revision that it tells of.
    pub fn of(set: &Meta, hash: &str) -> Option<Self> {
        serde_json::from_str(set.annotation(ROLLED_BACK)?).ok().filter(|note: &Self| note.to == hash)
    }
}

impl<Data> Record<Data> {
    pub fn set(&self) -> Option<&str> {
        self.metadata.label(REPLICA_SET)
    }

    pub fn belongs_to(&self, set: &Meta) -> bool {
        self.metadata.namespace == set.namespace
            && self.metadata.owner_references.iter().any(|owner| owner.uid == set.uid)
    }

    pub fn hash(&self) -> &str {
        self.metadata.name.rsplit('-').next().unwrap_or_default()
    }

    pub fn outcome(&self) -> Option<&str> {
        self.metadata.annotation(OUTCOME)
    }
}

/// The name holds part of the set's UID, so that it cannot clash with what a namesake left behind.
pub fn record_key(set: &Meta, hash: &str) -> Key {
    Key::new(&set.namespace, format!("{}-{}-{hash}", set.name, set.uid.get(..5).unwrap_or("0")))
}

/// The Secret that a manifest asks for the values of.
pub fn source(manifest: &Value) -> Option<&str> {
    manifest["metadata"]["annotations"][SECRET_FROM].as_str()
}

pub fn is_secret(manifest: &Value) -> bool {
    manifest["apiVersion"] == "v1" && manifest["kind"] == "Secret"
}

pub fn place(manifest: &Value) -> Key {
    let [namespace, name] =
        ["namespace", "name"].map(|part| manifest["metadata"][part].as_str().unwrap_or_default());
    Key::new(namespace, name)
}

#[test]
fn a_record_holds_no_secret_values_and_is_completed_from_the_present_template() {
    let with = |manifests| Revision {
        template: json!({"workload": {"manifests": manifests}}),
        annotations: BTreeMap::new(),
    };
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"a": "hunter2"}});
    let revision = with(json!([secret]));
    let record = revision.clone().record(&Meta::default(), 1);
    assert!(!record.to_string().contains("hunter2"));
    let stored = Record::<Revision>::deserialize(record).unwrap();
    assert_eq!(stored.hash(), revision.hash());
    assert_eq!(stored.data.clone().completed_from(&revision), Ok(revision));
    assert!(stored.data.completed_from(&with(json!([]))).unwrap_err().contains("Secret db"));
}
