//! What can be wrong with input, worded as a cause and a next step.
//!
//! Input may be a Secret, so no message repeats a value from it. File names and keys do appear,
//! with anything that a terminal would act on escaped.

use std::{fmt, io};

use super::limits::{ALIAS_BYTES, DEPTH, ENTRIES, FILE_BYTES, MIB, TOTAL_BYTES, VALUES};

/// Shown as `file:line: cause; next step`.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    /// Safe to print.
    pub file: String,
    /// Absent when the problem is with the file as a whole.
    pub line: Option<usize>,
    pub problem: Problem,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.problem),
            None => write!(f, "{}: {}", self.file, self.problem),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    #[error("no such file or directory; check the path, or use - for standard input")]
    NotFound,
    #[error("cannot be read: {0}; check that it is a file or directory that you may read")]
    Unreadable(io::Error),
    #[error("the archive is damaged, cut short or not a tar or zip file; fetch or pack it again")]
    DamagedArchive,
    #[error("is encrypted, or compressed by a method other than deflate; unpack it and name the directory")]
    UnsupportedMember,
    #[error("is a link or other special entry, not a plain file; unpack the archive and name the directory")]
    SpecialMember,
    #[error(
        "no Kubernetes objects found; give YAML or JSON manifests \
         (in a directory or archive their names must end in .yaml, .yml or .json)"
    )]
    NoObjects,

    #[error("this is not UTF-8 text, or UTF-16 with a byte-order mark; save the file as UTF-8")]
    NotText,
    #[error("invalid YAML at column {column}: {cause}; {remedy}")]
    Yaml { column: usize, cause: String, remedy: &'static str },
    #[error("invalid JSON at column {column}: {cause}; check the commas, quotes and brackets up to there")]
    Json { column: usize, cause: String },
    #[error("the key {key} appears twice in one mapping; remove one, or put a line of --- between objects")]
    DuplicateKey { key: String },

    #[error("expected a Kubernetes object but found {found}; a manifest has apiVersion, kind and metadata")]
    NotAnObject { found: &'static str },
    #[error("the object has no {field}; add it, or leave this file out if it is not a manifest")]
    MissingField { field: &'static str },
    #[error("{field} must be {expected}, not {found}; {remedy}")]
    WrongType { field: String, expected: &'static str, found: &'static str, remedy: &'static str },
    #[error("{field} is not valid; {remedy}")]
    InvalidField { field: &'static str, remedy: &'static str },
    #[error(
        "the object has metadata.generateName but no name, so it could not be found again to update \
         or remove; set metadata.name instead"
    )]
    GeneratedName,
    #[error("this is a kustomization, not a manifest; pipe the output of `kubectl kustomize DIR` to -f -")]
    Kustomization,

    #[error("is larger than the limit of {} MiB for one file; split it or unpack it", FILE_BYTES / MIB)]
    FileTooLarge,
    #[error("the input exceeds the limit of {} MiB once unpacked; name fewer files", TOTAL_BYTES / MIB)]
    InputTooLarge,
    #[error("the input has more than {ENTRIES} files and directories; name only those with manifests")]
    TooManyEntries,
    #[error("the input has more than {VALUES} values; give fewer objects at a time")]
    TooManyValues,
    #[error("values are nested more than {DEPTH} deep; look for a missing bracket or runaway indentation")]
    TooDeep,
    #[error("anchors and aliases expand to more than {} MiB; nest fewer aliases", ALIAS_BYTES / MIB)]
    AliasesTooLarge,
}

impl Problem {
    pub(super) fn in_file(self, file: &str) -> Error {
        Error { file: printable(file), line: None, problem: self }
    }

    pub(super) fn at(self, line: usize) -> Fault {
        Fault { line, problem: self }
    }

    pub(super) fn from_io(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::NotFound } else { Self::Unreadable(error) }
    }

    pub(super) fn duplicate(key: &str) -> Self {
        Self::DuplicateKey { key: quoted_key(key) }
    }
}

/// A problem at a line of a file that the caller knows the name of.
#[derive(Debug)]
pub(super) struct Fault {
    pub line: usize,
    pub problem: Problem,
}

impl Fault {
    pub fn in_file(self, file: &str) -> Error {
        Error { line: Some(self.line), ..self.problem.in_file(file) }
    }
}

pub(super) fn quoted_key(key: &str) -> String {
    let shown = &key[..key.floor_char_boundary(80)];
    format!("\"{}{}\"", printable(shown), if shown.len() < key.len() { "…" } else { "" })
}

/// Escapes control characters, and those that break lines or reverse the direction of text.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
