//! The manifest reader, through its public function.

mod documents;
mod properties;
mod refusals;
mod sources;

use muster_diagnose::input::{self, Document, Error};
use serde_json::Value;

/// The start of a valid object, three lines long.
const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

fn piped(bytes: impl AsRef<[u8]>) -> Result<Vec<Document>, Error> {
    input::read(&["-".into()], bytes.as_ref())
}

#[track_caller]
fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    match piped(&bytes) {
        Ok(documents) => documents.into_iter().map(|document| document.object).collect(),
        Err(error) => panic!("{error}\nin:\n{}", String::from_utf8_lossy(bytes.as_ref())),
    }
}
