//! CEL's values, their equality and order, and their conversion from and to JSON. Cloning one is cheap.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

use super::library::{Link, seconds};
use super::meter::{Outcome, fault};
use crate::Quantity;
use crate::pattern::Pattern;

#[derive(Clone, Debug)]
pub(super) enum Val {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Arc<str>),
    Bytes(Arc<[u8]>),
    List(Arc<[Val]>),
    Map(Arc<BTreeMap<Key, Val>>),
    Optional(Option<Arc<Val>>),
    Type(&'static str),
    Time(Timestamp),
    /// In nanoseconds.
    Duration(i64),
    Quantity(Arc<Quantity>),
    Url(Arc<Link>),
    Ip(IpAddr),
    Cidr(IpNet),
    Semver(Arc<semver::Version>),
    Format(&'static str),
    /// A literal regular expression, compiled with the program.
    Pattern(Arc<Pattern>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Bool(bool),
    /// Signed or not: `1` and `1u` are one key.
    Number(i128),
    Str(Arc<str>),
}

impl Val {
    pub fn optional(value: Option<Val>) -> Self {
        Self::Optional(value.map(Arc::new))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count as i64)
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) | Self::Pattern(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Time(_) => "timestamp",
            Self::Duration(_) => "duration",
            Self::Quantity(_) => "quantity",
            Self::Url(_) => "URL",
            Self::Ip(_) => "IP",
            Self::Cidr(_) => "CIDR",
            Self::Semver(_) => "semver",
            Self::Format(_) => "format",
        }
    }

    pub fn truth(&self) -> Outcome<bool> {
        match self {
            Self::Bool(truth) => Ok(*truth),
            other => {
                Err(fault(format!("expected true or false, found a value of type {}", other.type_name())))
            }
        }
    }

    pub fn key(&self) -> Outcome<Key> {
        match self {
            Self::Bool(truth) => Ok(Key::Bool(*truth)),
            Self::Str(text) => Ok(Key::Str(text.clone())),
            Self::Double(number) if number.fract() == 0.0 => Ok(Key::Number(*number as i128)),
            other => (other.whole().map(Key::Number))
                .ok_or_else(|| fault(format!("a value of type {} cannot be a key", other.type_name()))),
        }
    }

    pub fn whole(&self) -> Option<i128> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Double(number) => Some(*number),
            other => other.whole().map(|number| number as f64),
        }
    }

    /// Numbers compare across their three types.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Str(a), Self::Str(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Time(a), Self::Time(b)) => Some(a.cmp(b)),
            (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            (Self::Double(_), _) | (_, Self::Double(_)) => self.number()?.partial_cmp(&other.number()?),
            _ => Some(self.whole()?.cmp(&other.whole()?)),
        }
    }

    /// What `string()` gives, for the types that have a spelling.
    pub fn spelling(&self) -> Option<String> {
        Some(match self {
            Self::Bool(truth) => truth.to_string(),
            Self::Int(number) => number.to_string(),
            Self::Uint(number) => number.to_string(),
            Self::Double(number) => number.to_string(),
            Self::Str(text) => text.to_string(),
            Self::Bytes(bytes) => String::from_utf8(bytes.to_vec()).ok()?,
            Self::Type(name) | Self::Format(name) => (*name).into(),
            Self::Time(time) => time.to_string(),
            Self::Duration(nanos) => seconds(*nanos),
            Self::Quantity(quantity) => quantity.to_string(),
            Self::Url(url) => url.text.clone(),
            Self::Ip(address) => address.to_string(),
            Self::Cidr(network) => network.to_string(),
            Self::Semver(version) => version.to_string(),
            Self::Null | Self::List(_) | Self::Map(_) | Self::Optional(_) | Self::Pattern(_) => return None,
        })
    }

    pub fn to_json(&self) -> Outcome<Value> {
        Ok(match self {
            Self::Bool(truth) => (*truth).into(),
            Self::Int(number) => (*number).into(),
            Self::Uint(number) => (*number).into(),
            Self::Double(number) if number.is_finite() => (*number).into(),
            Self::Double(number) => {
                return Err(fault(format!("the result holds {number}, which JSON cannot")));
            }
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            Self::List(items) => items.iter().map(Self::to_json).collect::<Outcome<_>>()?,
            Self::Map(entries) => {
                let name = |key: &Key| Self::from(key).spelling().unwrap_or_default();
                entries
                    .iter()
                    .map(|(key, value)| Ok((name(key), value.to_json()?)))
                    .collect::<Outcome<_>>()?
            }
            Self::Optional(Some(inner)) => inner.to_json()?,
            other => other.spelling().into(),
        })
    }
}

impl PartialEq for Val {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            (Self::Optional(a), Self::Optional(b)) => a == b,
            (Self::Type(a), Self::Type(b)) | (Self::Format(a), Self::Format(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a.nanos() == b.nanos(),
            (Self::Url(a), Self::Url(b)) => a.text == b.text,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b).is_eq(),
            _ => self.order(other) == Some(Ordering::Equal),
        }
    }
}

impl From<&Value> for Val {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(truth) => Self::Bool(*truth),
            Value::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(number), _) => Self::Int(number),
                (_, Some(number)) => Self::Uint(number),
                _ => Self::Double(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Object(fields) => {
                let entries =
                    fields.iter().map(|(name, value)| (Key::Str(name.as_str().into()), value.into()));
                Self::Map(Arc::new(entries.collect()))
            }
        }
    }
}

impl From<&Key> for Val {
    fn from(key: &Key) -> Self {
        match key {
            Key::Bool(truth) => Self::Bool(*truth),
            Key::Number(number) => i64::try_from(*number).map_or(Self::Uint(*number as u64), Self::Int),
            Key::Str(text) => Self::Str(text.clone()),
        }
    }
}

impl From<&str> for Val {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<String> for Val {
    fn from(text: String) -> Self {
        Self::Str(text.into())
    }
}

impl From<bool> for Val {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}
