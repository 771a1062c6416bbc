//! Finds the manifests in a directory.
//!
//! Symbolic links are followed, because a mounted ConfigMap consists of them. No directory is
//! entered twice, so a loop of links ends by itself.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::limits::{Budget, check_file_size};
use super::{Error, Problem};

pub fn has_extension(name: &str, extension: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, actual)| actual.eq_ignore_ascii_case(extension))
}

pub fn is_manifest(name: &str) -> bool {
    ["yaml", "yml", "json"].iter().any(|extension| has_extension(name, extension))
}

pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') && name != ".."
}

pub fn open(path: &Path) -> Result<File, Error> {
    let file = File::open(path).map_err(failed(path))?;
    let size = file.metadata().map_err(failed(path))?.len();
    check_file_size(size).map_err(|problem| problem.in_file(&path.to_string_lossy()))?;
    Ok(file)
}

/// The manifests at any depth, ordered by name within each directory.
pub fn manifests_under(root: &Path, budget: &mut Budget) -> Result<Vec<PathBuf>, Error> {
    let mut manifests = Vec::new();
    let mut entered = HashSet::new();
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let wanted = is_manifest(&path.to_string_lossy());
        match fs::metadata(&path) {
            Ok(found) if found.is_dir() => {
                let real = fs::canonicalize(&path).map_err(failed(&path))?;
                if entered.insert(real) {
                    pending.extend(visible_entries(&path, budget)?.into_iter().rev());
                }
            }
            // Only plain files: opening a pipe would wait for ever.
            Ok(found) if wanted && found.is_file() => manifests.push(path),
            // A broken link matters only if it is named like a manifest.
            Err(error) if wanted || !path.is_symlink() => return Err(failed(&path)(error)),
            _ => {}
        }
    }
    Ok(manifests)
}

fn visible_entries(directory: &Path, budget: &mut Budget) -> Result<Vec<PathBuf>, Error> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).map_err(failed(directory))? {
        let entry = entry.map_err(failed(directory))?;
        budget.spend_entry().map_err(|problem| problem.in_file(&directory.to_string_lossy()))?;
        if !is_hidden(&entry.file_name().to_string_lossy()) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Problem::from_io(error).in_file(&path.to_string_lossy())
}
