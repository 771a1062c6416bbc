//! What a ManifestWork delivers, as whom, and what happens when it is withdrawn.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ManifestConfig;
use crate::model::{choice, model};
use crate::schema::DNS_SUBDOMAIN;

model! {
    /// The objects to deliver and how to treat them.
    pub struct ManifestWorkSpec {
        /// The objects to deliver.
        optional workload: Workload,
        /// What becomes of an object when its manifest, or the whole work, is removed.
        /// By default it is deleted.
        optional delete_option: Option<DeleteOption>,
        /// How particular objects are updated and reported on. For each setting, the first matching
        /// entry that gives it wins.
        optional manifest_configs: Vec<ManifestConfig>,
        /// Limits the work to what one identity on the managed cluster may do. Without it the
        /// agent's own rights apply.
        optional executor: Option<Executor>,
    }

    /// The objects to deliver.
    pub struct Workload {
        /// Whole Kubernetes objects, each with an apiVersion, a kind and a name.
        optional manifests: Vec<Manifest>,
    }

    /// What becomes of objects that are no longer wanted.
    pub struct DeleteOption {
        /// `Foreground` deletes them and keeps the work until they are gone. `Orphan` leaves them all
        /// on the cluster. `SelectivelyOrphan` leaves those named in `selectivelyOrphans`.
        defaulted propagation_policy: PropagationPolicy = PropagationPolicy::Foreground,
        /// The objects to leave under `SelectivelyOrphan`.
        optional selectively_orphans: Option<SelectivelyOrphans>,
        /// Deletes the work this many seconds after its condition `Complete` turns True.
        optional ttl_seconds_after_finished: Option<i64>,
    }

    /// The objects to leave behind.
    pub struct SelectivelyOrphans {
        /// One entry per object, matched exactly: `*` is no wildcard here.
        optional orphaning_rules: Vec<ResourceIdentifier>,
    }

    /// Names an object on the managed cluster.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct ResourceIdentifier {
        /// The API group, such as `apps`. Empty for the core group.
        optional group: String,
        /// The resource in lowercase plural, such as `deployments`.
        required resource: String,
        /// The object's namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// The object's name.
        required name: String,
    }

    /// The identity whose rights bound a work.
    pub struct Executor {
        /// Who it is.
        optional subject: Option<ExecutorSubject>,
    }

    /// An identity on the managed cluster.
    pub struct ExecutorSubject {
        /// The sort of identity. `ServiceAccount` is the only one.
        required type_: SubjectType,
        /// The account.
        optional service_account: Option<ExecutorServiceAccount>,
    }

    /// A ServiceAccount on the managed cluster.
    pub struct ExecutorServiceAccount {
        /// The account's namespace.
        #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
        required namespace: String,
        /// The account's name.
        #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
        required name: String,
    }
}

choice! {
    pub enum PropagationPolicy { Foreground, Orphan, SelectivelyOrphan }
    pub enum SubjectType { ServiceAccount }
}

/// One object to deliver, kept as JSON text because that is several times smaller than a parsed tree.
/// Equality is by text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Manifest(pub Box<RawValue>);

impl PartialEq for Manifest {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for Manifest {}

impl JsonSchema for Manifest {
    fn schema_name() -> Cow<'static, str> {
        "Manifest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A whole Kubernetes object.",
            "type": "object",
            "x-kubernetes-embedded-resource": true,
            "x-kubernetes-preserve-unknown-fields": true,
        })
    }
}
