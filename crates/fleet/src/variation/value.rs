//! JSON in which some values stand for facts about a cluster.

use std::collections::BTreeMap;

use muster_api::cluster::ManagedCluster;
use serde_json::{Map, Value};

/// The longest text that `$concat` makes, in bytes.
const TEXT_LIMIT: usize = 1 << 18;

pub struct Facts<'a> {
    name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub claims: BTreeMap<String, String>,
}

impl<'a> Facts<'a> {
    pub fn of(cluster: &'a ManagedCluster) -> Self {
        let claims = cluster.status.cluster_claims.iter();
        Self {
            name: &cluster.metadata.name,
            labels: &cluster.metadata.labels,
            claims: claims.map(|claim| (claim.name.clone(), claim.value.clone())).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Template {
    Literal(Value),
    List(Vec<Template>),
    Object(Vec<(String, Template)>),
    Name,
    Lookup { table: Table, key: String, default: Option<Value>, type_: Type },
    Concat(Vec<Template>),
}

#[derive(Clone, Copy, Debug)]
pub enum Table {
    Labels,
    Claims,
}

#[derive(Clone, Copy, Debug)]
pub enum Type {
    String,
    Integer,
    Boolean,
}

impl Template {
    pub fn parse(value: Value) -> Result<Self, String> {
        match value {
            Value::Array(items) => Self::parse_all(items).map(Self::List),
            Value::Object(fields) => match fields.keys().find(|name| name.starts_with('$')).cloned() {
                Some(name) => Self::parse_reference(&name, fields),
                None => {
                    let fields = fields.into_iter().map(|(name, value)| Ok((name, Self::parse(value)?)));
                    fields.collect::<Result<_, _>>().map(Self::Object)
                }
            },
            scalar => Ok(Self::Literal(scalar)),
        }
    }

    fn parse_all(items: Vec<Value>) -> Result<Vec<Self>, String> {
        items.into_iter().map(Self::parse).collect()
    }

    fn parse_reference(name: &str, mut fields: Map<String, Value>) -> Result<Self, String> {
        let template = match (name, fields.remove(name).unwrap_or_default()) {
            ("$literal", value) => Self::Literal(value),
            ("$cluster", field) if field == "name" => Self::Name,
            ("$cluster", _) => return Err(r#"$cluster takes "name""#.into()),
            ("$concat", Value::Array(parts)) => Self::Concat(Self::parse_all(parts)?),
            ("$concat", _) => return Err("$concat takes a list".into()),
            ("$label" | "$claim", Value::String(key)) => Self::Lookup {
                table: if name == "$label" { Table::Labels } else { Table::Claims },
                key,
                default: fields.remove("default"),
                type_: match fields.remove("as").as_ref().map(Value::as_str) {
                    None | Some(Some("string")) => Type::String,
                    Some(Some("integer")) => Type::Integer,
                    Some(Some("boolean")) => Type::Boolean,
                    Some(_) => return Err(r#""as" takes "string", "integer" or "boolean""#.into()),
                },
            },
            ("$label" | "$claim", _) => return Err(format!("{name} takes a name")),
            _ => {
                return Err(format!(
                    "{name} is not $cluster, $label, $claim or $concat; wrap the object in $literal to keep it"
                ));
            }
        };
        match fields.keys().next() {
            Some(extra) => Err(format!("{name} has no setting {extra:?}")),
            None => Ok(template),
        }
    }

    pub fn fill(&self, facts: &Facts) -> Result<Value, String> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::List(items) => items.iter().map(|item| item.fill(facts)).collect(),
            Self::Object(fields) => {
                fields.iter().map(|(name, value)| Ok((name, value.fill(facts)?))).collect()
            }
            Self::Name => Ok(facts.name.into()),
            Self::Lookup { table, key, default, type_ } => {
                let (noun, found) = match table {
                    Table::Labels => ("label", facts.labels.get(key)),
                    Table::Claims => ("claim", facts.claims.get(key)),
                };
                let Some(text) = found else {
                    let missing = || format!("the cluster has no {noun} {key:?}; set it, or give a default");
                    return default.clone().ok_or_else(missing);
                };
                let not = |what| format!("the {noun} {key:?} is {text:?}, which is not {what}");
                match type_ {
                    Type::String => Ok(text.as_str().into()),
                    Type::Integer => text.parse::<i64>().map(Value::from).map_err(|_| not("an integer")),
                    Type::Boolean => text.parse::<bool>().map(Value::from).map_err(|_| not("true or false")),
                }
            }
            Self::Concat(parts) => {
                let mut joined = String::new();
                for part in parts {
                    match part.fill(facts)? {
                        Value::String(text) => joined += &text,
                        scalar @ (Value::Number(_) | Value::Bool(_)) => joined += &scalar.to_string(),
                        _ => return Err("$concat joins only strings, numbers and booleans".into()),
                    }
                    if joined.len() > TEXT_LIMIT {
                        return Err(format!("$concat makes more than {TEXT_LIMIT} bytes"));
                    }
                }
                Ok(joined.into())
            }
        }
    }
}
