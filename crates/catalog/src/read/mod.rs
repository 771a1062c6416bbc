//! Reads a file-based catalog, one blob at a time, so that memory follows the largest blob and not the
//! largest file. A read returns everything or one error that names the file and line.

mod documents;
mod outline;

use std::fmt;
use std::path::Path;

pub use documents::{BLOB_BYTES, Detail, each_document};
pub use muster_diagnose::input::Origin;
use serde_json::Value;

use crate::Catalog;

const IGNORE_FILE: &str = ".indexignore";

/// Shown as `file:line: cause; next step`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize)]
pub struct Malformed {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl Malformed {
    pub fn at(origin: &Origin, message: impl fmt::Display) -> Self {
        Self { file: origin.file.to_string(), line: Some(origin.line), message: message.to_string() }
    }

    pub fn in_file(file: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self { file: file.to_string(), line: None, message: message.to_string() }
    }

    pub(crate) fn unreadable(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::in_file(file, format!("cannot be read: {cause}; check the path and its permissions"))
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// Reads the catalog under `root`, whose files are called `shown`/… in errors.
pub fn catalog(root: &Path, shown: &Path, detail: Detail) -> Result<Catalog, Malformed> {
    let mut catalog = Catalog::default();
    each_blob(root, shown, detail, |origin, blob| catalog.add(origin, blob))?;
    Ok(catalog)
}

/// Calls `found` with every blob, in the order of the files' names.
pub fn each_blob(
    root: &Path,
    shown: &Path,
    detail: Detail,
    mut found: impl FnMut(&Origin, &Value) -> Result<(), String>,
) -> Result<(), Malformed> {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).add_custom_ignore_filename(IGNORE_FILE).sort_by_file_name(Ord::cmp);
    for entry in walk.build() {
        let entry = entry.map_err(|error| Malformed::unreadable(shown.display(), error))?;
        // Only plain files: opening a pipe would wait for ever.
        if entry.file_name() == IGNORE_FILE || !entry.path().is_file() {
            continue;
        }
        let inside = entry.path().strip_prefix(root).ok().filter(|inside| inside != &Path::new(""));
        let name = inside.map_or(shown.to_owned(), |inside| shown.join(inside));
        each_document(entry.path(), &name.display().to_string(), detail, &mut |origin, blob| match blob {
            Value::Object(_) => found(origin, &blob),
            _ => Err(format!(
                "expected a mapping with a schema; if this file is no part of the catalog, name it in {IGNORE_FILE}"
            )),
        })?;
    }
    Ok(())
}

/// A catalog's keys are matched without regard to case.
pub fn field<'a>(mapping: &'a Value, key: &str) -> &'a Value {
    let loose = || mapping.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
    mapping.get(key).or_else(|| Some(loose()?.1)).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const YAML: &str = "# shop\n---\nschema: olm.package\nname: shop\n---\n\nSchema: olm.bundle\nPackage: &p shop\nname: shop.v1\nproperties:\n- type: olm.package\n  value: {packageName: *p, version: 1.0.0}\n";
    const JSON: &str = "{\"schema\": \"olm.package\", \"name\": \"shop\"}\n{\n\"schema\": \"olm.bundle\", \"package\": \"shop\", \"name\": \"shop.v1\",\n\"properties\": [{\"type\": \"olm.package\", \"value\": {\"version\": \"1.0.0\"}}]}";

    fn read(files: &[(&str, &[u8])]) -> Result<Catalog, Malformed> {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        catalog(folder.path(), Path::new("configs"), Detail::Outline)
    }

    #[test]
    fn content_decides_the_format_however_the_file_was_saved() {
        for text in [YAML, JSON] {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.as_bytes(), windows.as_bytes(), &wide] {
                let catalog = read(&[("index.txt", bytes)]).unwrap();
                assert_eq!(catalog.packages["shop"].bundles[0].shown_version(), "1.0.0");
            }
        }
        assert_eq!(read(&[("a", YAML.replace('\n', "\r").replace("# shop", "").as_bytes())]).unwrap().packages["shop"].bundles.len(), 1);
        assert!(read(&[("a", b"{schema: olm.package, name: shop}")]).unwrap().packages.contains_key("shop"));
    }

    #[test]
    fn a_fault_names_its_file_and_line() {
        for (text, expected) in [
            (format!("{YAML}---\nschema: a\n  name: b\n"), "configs/a:15: invalid YAML"),
            (format!("{JSON}\n{{\"schema\": }}"), "configs/a:5: invalid JSON"),
            (format!("{JSON}\n{{\"schema\": "), "configs/a:5: invalid JSON"),
            (format!("{JSON}\n\n{{\"name\": \"x\"}}"), "configs/a:6: the blob has no schema"),
            (
                "---\nschema: olm.channel\npackage: shop\nname: 3.20\n".into(),
                "configs/a:2: name must be text",
            ),
            ("Read me".into(), "configs/a:1: expected a mapping"),
        ] {
            let message = read(&[("a", text.as_bytes())]).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn ignored_files_are_not_read() {
        let files: [(&str, &[u8]); 3] =
            [(".indexignore", b"*.md\n"), ("README.md", b"Read me"), (".hidden", YAML.as_bytes())];
        assert_eq!(read(&files).unwrap().packages.len(), 1);
    }

    #[test]
    fn blobs_that_straddle_a_read_are_whole() {
        let blob = |index| {
            format!(
                "{{\"schema\": \"olm.package\",\n\"name\": \"p{index}\", \"icon\": \"{}\"}}\n",
                "x".repeat(700_000)
            )
        };
        let catalog = read(&[("a", (0..5).map(blob).collect::<String>().as_bytes())]).unwrap();
        let lines: Vec<_> = catalog.packages.values().map(|package| package.declared[0].line).collect();
        assert_eq!(lines, [1, 3, 5, 7, 9]);
    }
}
