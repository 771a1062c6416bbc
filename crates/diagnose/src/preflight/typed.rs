//! Kubernetes' own kinds against their generated types. A type tells a deserializer which fields it has,
//! so reading a manifest through one that takes note finds every field that does not belong.

use std::cell::RefCell;
use std::fmt;

use k8s_openapi::Resource;
use k8s_openapi::api::{
    admissionregistration, apps, autoscaling, batch, core, networking, policy, rbac, scheduling, storage,
};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::Value;

use super::fields::{Misfit, below};
use crate::snapshot::quantity;

/// What Kubernetes has added since 1.33, whose types these are.
const NEWER: &[(&str, &[&str])] = &[
    ("PodSpec", &["hostnameOverride", "workloadRef", "schedulingGroup", "evictionResponders"]),
    ("Container", &["restartPolicyRules"]),
    ("EnvVarSource", &["fileKeyRef"]),
    ("JobSpec", &["scheduling"]),
    ("HTTPGetAction", &["protocol"]),
    ("GRPCAction", &["mode"]),
    ("VolumeMount", &["bindMountOptions"]),
    ("VolumeProjection", &["podCertificate"]),
    ("EmptyDirVolumeSource", &["mode"]),
    ("SecretVolumeSource", &["defaultUser"]),
    ("ConfigMapVolumeSource", &["defaultUser"]),
    ("DownwardAPIVolumeSource", &["defaultUser"]),
    ("ProjectedVolumeSource", &["defaultUser"]),
    ("KeyToPath", &["user"]),
    ("DownwardAPIVolumeFile", &["user"]),
    ("ServiceAccountTokenProjection", &["user"]),
    ("ClusterTrustBundleProjection", &["user"]),
];
/// A server ignores the first, and the agent turns the second into `data`.
const NOT_READ: [&str; 2] = ["status", "sealedData"];

struct Known {
    api_version: &'static str,
    kind: &'static str,
    read: fn(Reader) -> Result<(), Fault>,
}

const fn known<T: Resource + DeserializeOwned>() -> Known {
    Known { api_version: T::API_VERSION, kind: T::KIND, read: |reader| T::deserialize(reader).map(drop) }
}

const KINDS: &[Known] = &[
    known::<core::v1::ConfigMap>(),
    known::<core::v1::LimitRange>(),
    known::<core::v1::Namespace>(),
    known::<core::v1::PersistentVolumeClaim>(),
    known::<core::v1::Pod>(),
    known::<core::v1::ResourceQuota>(),
    known::<core::v1::Secret>(),
    known::<core::v1::Service>(),
    known::<core::v1::ServiceAccount>(),
    known::<apps::v1::DaemonSet>(),
    known::<apps::v1::Deployment>(),
    known::<apps::v1::ReplicaSet>(),
    known::<apps::v1::StatefulSet>(),
    known::<batch::v1::CronJob>(),
    known::<batch::v1::Job>(),
    known::<autoscaling::v2::HorizontalPodAutoscaler>(),
    known::<networking::v1::Ingress>(),
    known::<networking::v1::NetworkPolicy>(),
    known::<policy::v1::PodDisruptionBudget>(),
    known::<rbac::v1::ClusterRole>(),
    known::<rbac::v1::ClusterRoleBinding>(),
    known::<rbac::v1::Role>(),
    known::<rbac::v1::RoleBinding>(),
    known::<scheduling::v1::PriorityClass>(),
    known::<storage::v1::StorageClass>(),
    known::<admissionregistration::v1::MutatingWebhookConfiguration>(),
    known::<admissionregistration::v1::ValidatingWebhookConfiguration>(),
];

/// The `apiVersion` of one of Kubernetes' own kinds.
pub fn home_of(kind: &str) -> Option<&'static str> {
    KINDS.iter().find(|known| known.kind == kind).map(|known| known.api_version)
}

/// `None` for a kind that has no type here. Reading ends at the first value of the wrong type.
pub fn faults(object: &Value) -> Option<Vec<Misfit>> {
    let known =
        KINDS.iter().find(|it| object["kind"] == it.kind && object["apiVersion"] == it.api_version)?;
    let found = RefCell::default();
    // Whatever made it fail has been noted.
    let _ = (known.read)(Reader { path: String::new(), value: object, found: &found });
    Some(found.into_inner())
}

/// What a value should have been, or `None` once that has been noted.
#[derive(Debug, thiserror::Error)]
#[error("{0:?}")]
struct Fault(Option<String>);

impl de::Error for Fault {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(Some("in the form that this field has, such as base64 or a time".into()))
    }

    fn invalid_type(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        let expected = expected.to_string();
        Self(Some(match expected.as_str() {
            "i32" | "i64" => "a whole number".into(),
            "a sequence" => "a list".into(),
            "IntOrString" => "a whole number or a name".into(),
            name if name == "a map" || name.starts_with(char::is_uppercase) => "a mapping".into(),
            _ => expected,
        }))
    }

    fn invalid_value(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

#[derive(Clone)]
struct Reader<'a> {
    path: String,
    value: &'a Value,
    found: &'a RefCell<Vec<Misfit>>,
}

/// These are not generic, so that they are compiled once and not for each of some hundred types.
impl<'a> Reader<'a> {
    fn fields(&self) -> MapDeserializer<'a, std::vec::IntoIter<(&'a str, Self)>, Fault> {
        let fields = self.value.as_object().into_iter().flatten();
        let read = fields.filter(|(name, value)| {
            !(value.is_null() || self.path.is_empty() && NOT_READ.contains(&name.as_str()))
        });
        let read = read.map(|(name, value)| {
            (name.as_str(), Self { path: below(&self.path, name), value, found: self.found })
        });
        MapDeserializer::new(read.collect::<Vec<_>>().into_iter())
    }

    fn items(&self) -> SeqDeserializer<std::vec::IntoIter<Self>, Fault> {
        let items =
            self.value.as_array().into_iter().flatten().enumerate().filter(|(_, value)| !value.is_null());
        let items = items.map(|(index, value)| Self {
            path: format!("{}[{index}]", self.path),
            value,
            found: self.found,
        });
        SeqDeserializer::new(items.collect::<Vec<_>>().into_iter())
    }

    fn note_unknown(&self, type_name: &str, fields: &[&str]) {
        let newer = NEWER.iter().find(|(name, _)| *name == type_name).map_or(&[][..], |(_, fields)| fields);
        let root = if self.path.is_empty() { &NOT_READ[..] } else { &[] };
        for name in self.value.as_object().into_iter().flat_map(|fields| fields.keys()) {
            if ![fields, newer, root].iter().any(|known| known.contains(&name.as_str())) {
                self.found.borrow_mut().push(Misfit::unknown(&self.path, name, fields.iter().copied()));
            }
        }
    }

    fn note(&self, Fault(expected): Fault) -> Fault {
        self.found
            .borrow_mut()
            .extend(expected.map(|expected| Misfit::wrong_type(&self.path, self.value, &expected)));
        Fault(None)
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        let read = match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match number.as_f64().filter(|number| number.fract() != 0.0) {
                Some(fraction) => visitor.visit_f64(fraction),
                None => {
                    visitor.visit_i64(number.as_i64().unwrap_or(number.as_f64().unwrap_or_default() as i64))
                }
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(_) => visitor.visit_seq(self.items()),
            Value::Object(_) => visitor.visit_map(self.fields()),
        };
        read.map_err(|fault| self.note(fault))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if !self.value.is_object() {
            return Err(self.note(Fault(Some("a mapping".into()))));
        }
        self.note_unknown(name, fields);
        visitor.visit_map(self.fields()).map_err(|fault| self.note(fault))
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match name {
            // A server takes a number here too.
            "Quantity" if quantity(self.value).is_some() => {
                visitor.visit_newtype_struct("0".into_deserializer())
            }
            "Quantity" => Err(self.note(Fault(Some("a quantity such as 2, 500m or 16Gi".into())))),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map enum identifier
    }
}

impl<'a> IntoDeserializer<'a, Fault> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
