//! Reads the manifests behind `-f`: files, directories, archives and standard input.
//!
//! A file means what it means to kubectl. Where kubectl would quietly drop something, such as the
//! first of two equal keys, this reader refuses instead. It returns every object or one error,
//! writes nothing, and does a bounded amount of work whatever it is given (see [`limits`]).

mod archive;
pub mod blocks;
mod error;
mod files;
mod json;
pub mod limits;
mod objects;
mod saved;
mod scalar;
mod text;
mod tree;
mod yaml;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use error::printable;
pub use error::{Error, Problem};
use limits::Budget;
pub(crate) use saved::each_saved;
use serde_json::Value;

/// One Kubernetes object. It has an `apiVersion`, a `kind` and a `metadata.name`, and is not a list.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub origin: Origin,
    pub object: Value,
}

/// Where an object starts. Shown as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// Safe to print. A member of an archive is `archive/member`, and standard input is `<stdin>`.
    pub file: Arc<str>,
    /// Counted from 1.
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Reads every object in `paths`, in order. The path `-` stands for `stdin`.
///
/// A path that is named is read whatever it is called. Inside a directory or an archive only
/// `.yaml`, `.yml` and `.json` files are, in the order of their names, and hidden entries are skipped.
pub fn read(paths: &[PathBuf], mut stdin: impl Read) -> Result<Vec<Document>, Error> {
    let mut reader = Reader::default();
    for path in paths {
        if is_stdin(path) {
            reader.named(&name_of(path), &mut stdin)?;
        } else if path.is_dir() {
            for file in files::manifests_under(path, &mut reader.budget)? {
                let name = name_of(&file);
                let bytes = reader.load(&name, files::open(&file)?)?;
                reader.parse(&name, &bytes)?;
            }
        } else {
            reader.named(&name_of(path), files::open(path)?)?;
        }
    }
    if reader.documents.is_empty() {
        let names: Vec<_> = paths.iter().map(|path| name_of(path)).collect();
        let names = if names.is_empty() { "-f".to_owned() } else { names.join(", ") };
        return Err(Problem::NoObjects.in_file(&names));
    }
    Ok(reader.documents)
}

/// Reads the documents of one YAML or JSON file of settings, which need not be Kubernetes objects.
pub fn read_values(path: &Path) -> Result<Vec<Value>, Error> {
    let (mut reader, name) = (Reader::default(), path.display().to_string());
    let bytes = reader.load(&name, files::open(path)?)?;
    values(&name, &bytes)
}

/// The same for a file that is held in memory.
pub fn values(name: &str, bytes: &[u8]) -> Result<Vec<Value>, Error> {
    let trees = text::parse(name, bytes, &mut Budget::default()).map_err(|fault| fault.in_file(name))?;
    Ok(trees.into_iter().map(|tree| tree.value).filter(|value| !value.is_null()).collect())
}

/// Reads one file of text.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let name = path.display().to_string();
    let bytes = Reader::default().load(&name, files::open(path)?)?;
    text::decode(&bytes).map(Into::into).map_err(|fault| fault.in_file(&name))
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn name_of(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

#[derive(Default)]
struct Reader {
    budget: Budget,
    documents: Vec<Document>,
}

impl Reader {
    /// Reads something that the user named, which may be an archive.
    fn named(&mut self, name: &str, source: impl Read) -> Result<(), Error> {
        let bytes = self.load(name, source)?;
        match archive::manifests_in(name, &bytes, &mut self.budget)? {
            Some(members) => {
                members.into_iter().try_for_each(|member| self.parse(&member.name, &member.bytes))
            }
            None => self.parse(name, &bytes),
        }
    }

    fn load(&mut self, name: &str, source: impl Read) -> Result<Vec<u8>, Error> {
        self.budget.read(source).map_err(|problem| problem.in_file(name))
    }

    fn parse(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let file: Arc<str> = printable(name).into();
        let mut found = |line, object| {
            self.documents.push(Document { origin: Origin { file: file.clone(), line }, object });
        };
        text::parse(name, bytes, &mut self.budget)
            .and_then(|trees| trees.into_iter().try_for_each(|tree| objects::collect(tree, &mut found)))
            .map_err(|fault| fault.in_file(name))
    }
}
