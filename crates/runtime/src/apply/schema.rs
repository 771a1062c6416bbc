//! Whether a kind has a field. Schemas are large, so only the answers are kept.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::builtin::CRD;
use muster_api::{Key, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Client, Request, Result};

/// A CRD can be upgraded at any time.
const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Declared,
    /// The schema allows anything there, or cannot be read.
    Possible,
    /// With the first name on the way that the schema does not have.
    Lacking(String),
}

type Question = (Arc<Resource>, Vec<String>);

pub struct Schemas {
    client: Client,
    answers: Mutex<HashMap<Question, (Instant, Field)>>,
}

impl Schemas {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), answers: Mutex::default() }
    }

    pub async fn field(&self, resource: &Arc<Resource>, way: &[String]) -> Field {
        let question = (resource.clone(), way.to_vec());
        if let Some((_, answer)) =
            self.answers.lock().get(&question).filter(|(at, _)| at.elapsed() < LIFETIME)
        {
            return answer.clone();
        }
        let answer = self.look_up(resource, way).await.unwrap_or(Field::Possible);
        let mut answers = self.answers.lock();
        answers.retain(|_, (at, _)| at.elapsed() < LIFETIME);
        answers.insert(question, (Instant::now(), answer.clone()));
        answer
    }

    async fn look_up(&self, resource: &Resource, way: &[String]) -> Result<Field> {
        #[derive(Deserialize)]
        struct Document<'a> {
            #[serde(borrow)]
            components: Components<'a>,
        }
        #[derive(Deserialize)]
        struct Components<'a> {
            #[serde(borrow)]
            schemas: HashMap<String, &'a RawValue>,
        }

        // Only a group with a dot can have CRDs.
        if resource.group.contains('.')
            && let Some(crd) = self.client.get::<Value>(CRD, &Key::global(resource.to_string())).await?
        {
            let version = crd["spec"]["versions"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|entry| entry["name"] == *resource.version);
            return Ok(version.map_or(Field::Possible, |entry| {
                follow(entry["schema"]["openAPIV3Schema"].clone(), way, |_| None)
            }));
        }
        let root = if resource.group.is_empty() {
            Request::path("/openapi/v3/api")
        } else {
            Request::path("/openapi/v3/apis").join(&resource.group)
        };
        let reply = self.client.send(&root.join(&resource.version)).await?;
        let schemas = reply.decode::<Document>()?.components.schemas;
        let named = |name: &str| serde_json::from_str::<Value>(schemas.get(name)?.get()).ok();
        let is_kind =
            |schema: &Value| schema["x-kubernetes-group-version-kind"][0]["group"] == *resource.group;
        let suffix = format!(".{}.{}", resource.version, resource.kind);
        let kind = schemas
            .keys()
            .filter(|name| name.ends_with(&suffix))
            .filter_map(|name| named(name))
            .find(is_kind);
        Ok(kind.map_or(Field::Possible, |schema| follow(schema, way, named)))
    }
}

fn follow(mut schema: Value, way: &[String], named: impl Fn(&str) -> Option<Value>) -> Field {
    for name in way {
        if let Some(reference) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
            schema = reference.rsplit('/').next().and_then(&named).unwrap_or_default();
        }
        schema = match schema["properties"].get(name) {
            Some(field) => field.clone(),
            None if !schema["properties"].is_object()
                || schema["x-kubernetes-preserve-unknown-fields"] == true =>
            {
                return Field::Possible;
            }
            None if ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => return Field::Possible,
            None => return Field::Lacking(name.clone()),
        };
    }
    Field::Declared
}
