//! The last good content of each catalog, on disk as `UID.DIGEST.jsonl`.

use std::fs;
use std::path::{Path, PathBuf};

use muster_api::operator::names::label::CONFIGS;
use muster_fleet::sha256_hex;
use muster_registry::Unpacked;
use tokio::task::spawn_blocking;

use super::content::Content;
use crate::trouble::Trouble;

pub struct Store(pub PathBuf);

impl Store {
    fn file(&self, uid: &str, image: &str) -> PathBuf {
        self.0.join(format!("{uid}.{:.32}.jsonl", sha256_hex(image.as_bytes())))
    }

    pub async fn recall(self, uid: &str, image: &str) -> Option<Content> {
        let file = self.file(uid, image);
        spawn_blocking(move || Content::build(&file, &file, &self.0).ok()).await.ok().flatten()
    }

    /// Reads a catalog's image, and stores its content in place of any earlier.
    pub async fn keep(self, uid: &str, name: &str, image: Unpacked) -> Result<Content, Trouble> {
        let (file, uid, name) = (self.file(uid, name), uid.to_owned(), name.to_owned());
        let read = move || {
            let (root, shown) = configs(&image).map_err(|cause| format!("{name} {cause}"))?;
            let content = Content::build(&root, &shown, &self.0).map_err(|fault| fault.to_string())?;
            self.forget(&uid);
            if let Err(error) =
                content.file.as_file().sync_data().and_then(|()| fs::hard_link(content.file.path(), &file))
            {
                tracing::warn!("cannot keep {}, so a restart must pull it again: {error}", file.display());
            }
            Ok(content)
        };
        let outcome = spawn_blocking(read).await.unwrap_or_else(|error| Err(error.to_string()));
        outcome.map_err(|message: String| Trouble::new("CatalogInvalid", message))
    }

    pub fn forget(&self, uid: &str) {
        self.remove(|name| name.split('.').next() == Some(uid));
    }

    /// Removes what belongs to no catalog, such as what a process that was killed left half written.
    pub fn sweep(&self, exists: impl Fn(&str) -> bool) {
        self.remove(|name| !name.split_once('.').is_some_and(|(uid, _)| exists(uid)));
    }

    fn remove(&self, unwanted: impl Fn(&str) -> bool) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if unwanted(&entry.file_name().to_string_lossy()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// Where an image keeps its catalog: on this machine, and in the image.
pub fn configs(image: &Unpacked) -> Result<(PathBuf, PathBuf), String> {
    let named = image.labels.get(CONFIGS).ok_or(format!(
        "is not a catalog: it lacks the label {CONFIGS}; add it, naming the content's folder"
    ))?;
    let real = |path: &Path| path.canonicalize().ok();
    let inside = real(&image.dir.join(named.trim_start_matches('/')))
        .filter(|found| real(&image.dir).is_some_and(|root| found.starts_with(root)));
    Ok((
        inside
            .ok_or(format!("has no folder {named:?}, which its label {CONFIGS} names; correct the label"))?,
        named.into(),
    ))
}
