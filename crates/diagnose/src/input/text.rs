//! Decodes a file and decides whether it is JSON or YAML.

use std::borrow::Cow;

use super::error::Fault;
use super::files::has_extension;
use super::limits::Budget;
use super::tree::Tree;
use super::{Problem, json, yaml};

/// The documents of one file.
pub fn parse(name: &str, bytes: &[u8], budget: &mut Budget) -> Result<Vec<Tree>, Fault> {
    let text = decode(bytes)?;
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml::parse(&text, budget);
    }
    // JSON goes first, because objects that follow one another without `---` are not YAML.
    let unspent = *budget;
    match json::parse(&text, budget) {
        Err(fault) if !has_extension(name, "json") && may_be_yaml(&text, &fault) => {
            *budget = unspent;
            let quotes_keys = text.trim_start_matches(['{', '[', ' ', '\t', '\r', '\n']).starts_with('"');
            // Whichever parser got further knows better what the author meant.
            yaml::parse(&text, budget).map_err(|other| {
                let got_further = other.line > fault.line && text.contains("\n---");
                if quotes_keys && !got_further { fault } else { other }
            })
        }
        outcome => outcome,
    }
}

pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let bad = if malformed { text.find(['\0', char::REPLACEMENT_CHARACTER]) } else { text.find('\0') };
    if let Some(offset) = bad {
        return Err(Problem::NotText.at(1 + text[..offset].matches('\n').count()));
    }
    // Files joined with `cat` keep their byte-order marks.
    Ok(if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n").into() } else { text })
}

/// YAML would read a `//` comment in JSON as the start of the next key, without complaint.
fn may_be_yaml(text: &str, fault: &Fault) -> bool {
    let Problem::Json { column, .. } = fault.problem else { return false };
    let line = text.lines().nth(fault.line.saturating_sub(1)).unwrap_or_default();
    !line.get(column.saturating_sub(1)..).is_some_and(|rest| rest.starts_with("//") || rest.starts_with("/*"))
}
