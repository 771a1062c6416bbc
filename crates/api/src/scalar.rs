//! Values that JSON may spell as either a number or a string.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};

/// A time that a managed cluster may write. The API server takes some that cannot be represented, such as the
/// last day of 9999, and one cluster must not make itself unreadable to the hub. They read as the start of 1970.
pub(crate) fn any_time<'de, D: Deserializer<'de>, T: From<Timestamp> + Default>(
    from: D,
) -> Result<T, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    Ok(text.map(|text| text.parse::<Timestamp>().unwrap_or_default().into()).unwrap_or_default())
}

/// An amount of a resource as Kubernetes writes it, such as `500m` or `16Gi`. Equality is by text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Quantity(pub String);

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity: an integer or a string such as \"16Gi\"")
    }

    fn visit_i64<E: de::Error>(self, amount: i64) -> Result<Quantity, E> {
        Ok(Quantity(amount.to_string()))
    }

    fn visit_u64<E: de::Error>(self, amount: u64) -> Result<Quantity, E> {
        Ok(Quantity(amount.to_string()))
    }

    fn visit_str<E: de::Error>(self, amount: &str) -> Result<Quantity, E> {
        Ok(Quantity(amount.to_owned()))
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$",
        })
    }
}

/// A count, or text such as the percentage `25%`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(String),
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl JsonSchema for IntOrString {
    fn schema_name() -> Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}
