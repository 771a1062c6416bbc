//! Reads YAML or JSON that a cluster has written, one object at a time.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::yaml::{self, Sink};
use super::{Error, Problem};

/// Hands over the items of lists, with their list's kind where that is known by then, and returns what is
/// left: single documents, and the lists without their items. Items before a fault are handed over too.
pub fn each_saved(name: &str, text: &str, sink: Sink) -> Result<Vec<Value>, Error> {
    #[derive(Deserialize)]
    struct List<'t> {
        #[serde(default)]
        kind: String,
        #[serde(borrow)]
        items: Vec<&'t RawValue>,
    }
    if !text
        .trim_start()
        .strip_prefix(['{', '['])
        .is_some_and(|rest| rest.trim_start().starts_with(['"', '{']))
    {
        return yaml::stream(text, sink).map_err(|fault| fault.in_file(name));
    }
    let faulty = |error: serde_json::Error| {
        let cause = if error.is_eof() { "it is cut short" } else { "it is malformed, or nested too deeply" };
        Problem::Json { column: error.column(), cause: cause.into() }.at(error.line()).in_file(name)
    };
    let mut rest = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document.map_err(faulty)?.get();
        match serde_json::from_str::<List>(document).ok().filter(|_| document.starts_with('{')) {
            Some(List { kind, items }) => {
                for item in items {
                    sink(serde_json::from_str(item.get()).map_err(faulty)?, &kind);
                }
                rest.push(serde_json::json!({"kind": kind, "items": []}));
            }
            None => rest.push(serde_json::from_str(document).map_err(faulty)?),
        }
    }
    Ok(rest)
}
