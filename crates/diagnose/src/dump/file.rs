//! Puts one file into a snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::layout::Role;
use super::sources::Member;
use super::{Error, MIB, TEXT_BYTES};
use crate::input::{Problem, each_saved};
use crate::snapshot::Fields;
use crate::{Snapshot, Subject, Want, kinds, paste};

const LOG_START: &str = "==== START logs for container ";
const LOG_END: &str = "==== END logs for container ";

pub fn read(Member { name, role, bytes, named }: Member, snapshot: &mut Snapshot) -> Result<(), Error> {
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let source: Arc<str> = name.as_str().into();
    match role {
        Role::Log { pod, container, previous } => snapshot.add_log(pod, &container, previous, &text, source),
        Role::MarkedLogs(pod) => {
            let unmarked = marked_logs(&text, &source, snapshot).concat();
            if !unmarked.trim().is_empty() {
                snapshot.add_log(pod, "", false, &unmarked, source);
            }
        }
        Role::Objects { lists } => match objects(&text, &source, snapshot) {
            Ok(read) => lists.into_iter().filter(|_| read.listed).for_each(|want| snapshot.cover(want)),
            Err(error) => snapshot.skip(
                name,
                format!(
                    "it is damaged{}",
                    error.line.map_or(String::new(), |line| format!(" at line {line}"))
                ),
            ),
        },
        Role::Text if text.contains('\0') && named => return Err(Error::NotText(name)),
        Role::Text => {
            // Whole objects are taken as a dump. Anything else has been through a person's hands.
            let mut whole = snapshot.blank();
            let parts = marked_logs(&text, &source, &mut whole);
            let outcome: Result<Vec<_>, _> =
                parts.iter().map(|part| objects(part, &source, &mut whole)).collect();
            let large = text.len() as u64 > TEXT_BYTES;
            match outcome {
                Err(error)
                    if matches!(
                        error.problem,
                        Problem::TooDeep | Problem::TooManyValues | Problem::AliasesTooLarge
                    ) =>
                {
                    return Err(error.into());
                }
                Ok(read) if read.iter().all(|read| !read.other) && !whole.is_empty() => {
                    snapshot.absorb(whole)
                }
                Err(error) if (large || parts.len() > 1) && !whole.is_empty() => {
                    snapshot.absorb(whole);
                    snapshot.skip(
                        format!("the rest of {name}"),
                        format!(
                            "it is damaged{}",
                            error.line.map_or(String::new(), |line| format!(" at line {line}"))
                        ),
                    );
                }
                _ if large => return Err(Error::TooLarge(name, format!("{} MiB of text", TEXT_BYTES / MIB))),
                outcome => {
                    snapshot.absorb(paste::read_into(snapshot.blank(), &name, &text));
                    let broken_at = outcome.err().and_then(|error| error.line);
                    if let Some(line) = broken_at.filter(|_| text.starts_with("apiVersion:")) {
                        let why =
                            format!("line {line} is not valid YAML, so it was read loosely, as a paste");
                        snapshot.skip(format!("whatever in {name} depends on its exact form"), why);
                    }
                }
            }
        }
    }
    Ok(())
}

/// Takes out the logs that `kubectl cluster-info dump` has marked, and returns the text between them.
fn marked_logs<'t>(text: &'t str, source: &Arc<str>, snapshot: &mut Snapshot) -> Vec<&'t str> {
    let mut pieces = text.split(LOG_START);
    let mut between: Vec<_> = pieces.next().into_iter().collect();
    for piece in pieces {
        let (header, rest) = piece.split_once('\n').unwrap_or((piece, ""));
        let (log, after) = rest.split_once(LOG_END).unwrap_or((rest, ""));
        // A log that could not be fetched is replaced by the reason for that.
        if let Some([container, namespace, name]) = re!(r"^(\S+) of pod ([^\s/]+)/(\S+)")
            .groups(header)
            .filter(|_| !log.starts_with("Request log error"))
        {
            snapshot.add_log(Subject::new("Pod", namespace, name), container, false, log, source.clone());
        }
        between
            .extend(after.split_once('\n').map(|(_, after)| after).filter(|after| !after.trim().is_empty()));
    }
    between
}

#[derive(Default)]
struct Read {
    listed: bool,
    /// It has a document that is no whole object.
    other: bool,
}

fn objects(text: &str, source: &Arc<str>, snapshot: &mut Snapshot) -> Result<Read, crate::input::Error> {
    let (mut read, mut listed) = (Read::default(), BTreeSet::new());
    let mut add = |mut object: Value, list_kind: Option<&str>| {
        if object.is_object() && !object.has("kind") {
            let typed = list_kind.and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
            object["kind"] = typed.unwrap_or(paste::kind_by_shape(&object)).into();
        }
        if object.text("kind").is_empty() || object.text("metadata.name").is_empty() {
            return object.is_null();
        }
        if list_kind.is_some() {
            let kind = kinds::qualified(object.text("kind"), object.text("apiVersion"));
            listed.insert((kind, object.text("metadata.namespace").to_owned()));
        }
        snapshot.add(object, source);
        true
    };
    let rest = each_saved(source, text, &mut |item, kind| read.other |= !add(item, Some(kind)))?;
    let mut is_cut = false;
    for document in rest {
        match document {
            Value::Array(items) => items.into_iter().for_each(|item| read.other |= !add(item, None)),
            list if list.get("items").is_some() && !list.has("metadata.name") => {
                // A list's kind is written after its items, and YAML that is cut between two lines still parses.
                is_cut |= list.has("apiVersion") && !list.has("kind");
                read.listed = true;
            }
            object => read.other |= !add(object, None),
        }
    }
    // Only a list that was read to its end shows that something is absent.
    if is_cut {
        snapshot.skip(format!("the rest of {source}"), "its list is cut short".into());
        return Ok(Read { listed: false, ..read });
    }
    listed.into_iter().for_each(|(kind, namespace)| snapshot.cover(Want::all(&kind, &namespace)));
    Ok(read)
}
