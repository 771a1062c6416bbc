//! Builds an image from files, in memory. The same files always give the same digest.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde_json::json;
use tar::EntryType;

use crate::manifest::{Descriptor, OCI_MANIFEST};
use crate::{Digest, Error, Platform, Result};

#[derive(Clone, Debug)]
pub struct Image {
    platform: Platform,
    below: Vec<Layer>,
    top: Layer,
    labels: BTreeMap<String, String>,
    entrypoint: Vec<String>,
    command: Vec<String>,
    user: Option<u32>,
    zstd: bool,
}

type Layer = BTreeMap<PathBuf, Item>;

#[derive(Clone, Debug)]
enum Item {
    File(Bytes, u32),
    Dir(u32),
    Link(PathBuf),
}

/// An image as a registry stores it.
pub(crate) struct Built {
    pub blobs: Vec<(Descriptor, Bytes)>,
    pub descriptor: Descriptor,
    pub manifest: Bytes,
}

impl Default for Image {
    fn default() -> Self {
        Self::new()
    }
}

impl Image {
    /// An empty image for this machine's platform.
    pub fn new() -> Self {
        let (below, top, labels, entrypoint, command, user, zstd) = Default::default();
        Self { platform: Platform::of_this_machine(), below, top, labels, entrypoint, command, user, zstd }
    }

    pub fn file(self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Self {
        self.with(path.as_ref(), Item::File(content.into().into(), 0o644))
    }

    /// An executable file.
    pub fn program(self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Self {
        self.with(path.as_ref(), Item::File(content.into().into(), 0o755))
    }

    pub fn link(self, path: impl AsRef<Path>, target: impl Into<PathBuf>) -> Self {
        self.with(path.as_ref(), Item::Link(target.into()))
    }

    /// A folder that every user may write to.
    pub fn scratch_dir(self, path: impl AsRef<Path>) -> Self {
        self.with(path.as_ref(), Item::Dir(0o1777))
    }

    /// Puts a file or a whole folder of this machine at `path`. Links within a folder stay links.
    pub fn copy(mut self, source: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<Self> {
        let (source, path) = (source.as_ref(), path.as_ref());
        let unreadable = |cause| Error::Source { path: source.to_owned(), cause };
        let found = fs::metadata(source).map_err(unreadable)?;
        if found.is_file() {
            let content = fs::read(source).map_err(unreadable)?;
            let executable = found.permissions().mode() & 0o111 != 0;
            return Ok(if executable { self.program(path, content) } else { self.file(path, content) });
        }
        for entry in fs::read_dir(source).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            self = match fs::read_link(entry.path()) {
                Ok(target) => self.link(path.join(entry.file_name()), target),
                Err(_) => self.copy(entry.path(), path.join(entry.file_name()))?,
            };
        }
        Ok(self.with(path, Item::Dir(0o755)))
    }

    /// What is added from here on goes into a new layer.
    pub fn layer(mut self) -> Self {
        self.below.push(std::mem::take(&mut self.top));
        self
    }

    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    pub fn entrypoint(self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { entrypoint: words.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn command(self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: words.into_iter().map(Into::into).collect(), ..self }
    }

    /// A number, because a kubelet cannot tell from a name that the user is not root.
    pub fn user(self, id: u32) -> Self {
        Self { user: Some(id), ..self }
    }

    pub fn platform(self, platform: Platform) -> Self {
        Self { platform, ..self }
    }

    /// Compresses layers with zstd in place of gzip.
    pub fn zstd(self) -> Self {
        Self { zstd: true, ..self }
    }

    fn with(mut self, path: &Path, item: Item) -> Self {
        let path: PathBuf = path.iter().filter(|&part| part != "/" && part != ".").collect();
        if path.file_name().is_some() {
            for parent in path.ancestors().skip(1).filter(|parent| parent.file_name().is_some()) {
                self.top.entry(parent.to_owned()).or_insert(Item::Dir(0o755));
            }
            self.top.insert(path, item);
        }
        self
    }

    pub(crate) fn build(&self) -> Result<Built> {
        let (mut blobs, mut diff_ids) = (Vec::new(), Vec::new());
        for layer in self.below.iter().chain([&self.top]) {
            let archive = archive(layer)?;
            let (suffix, content) =
                self.compress(&archive).map_err(|cause| Error::Source { path: "/".into(), cause })?;
            diff_ids.push(Digest::of(&archive));
            let media_type = format!("application/vnd.oci.image.layer.v1.tar+{suffix}");
            blobs.push((Descriptor::of(&media_type, &content), Bytes::from(content)));
        }
        let mut config = json!(self.platform);
        config["rootfs"] = json!({"type": "layers", "diff_ids": diff_ids});
        config["config"] = json!({
            "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"],
            "Entrypoint": self.entrypoint,
            "Cmd": self.command,
            "Labels": self.labels,
        });
        if let Some(id) = self.user {
            config["config"]["User"] = format!("{id}:{id}").into();
        }
        let config = Bytes::from(config.to_string());
        let described = Descriptor::of("application/vnd.oci.image.config.v1+json", &config);
        let layers: Vec<_> = blobs.iter().map(|(layer, _)| layer).collect();
        let manifest =
            json!({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": described, "layers": layers});
        let manifest = Bytes::from(manifest.to_string());
        blobs.push((described, config));
        let descriptor =
            Descriptor { platform: Some(self.platform.clone()), ..Descriptor::of(OCI_MANIFEST, &manifest) };
        Ok(Built { blobs, descriptor, manifest })
    }

    fn compress(&self, archive: &[u8]) -> io::Result<(&'static str, Vec<u8>)> {
        if self.zstd {
            return Ok(("zstd", zstd::encode_all(archive, 1)?));
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(archive)?;
        Ok(("gzip", encoder.finish()?))
    }
}

fn archive(layer: &Layer) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, item) in layer {
        let (kind, mode, content) = match item {
            Item::File(content, mode) => (EntryType::Regular, *mode, &content[..]),
            Item::Dir(mode) => (EntryType::Directory, *mode, &[][..]),
            Item::Link(_) => (EntryType::Symlink, 0o777, &[][..]),
        };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        match item {
            Item::Link(target) => archive.append_link(&mut header, path, target),
            _ => archive.append_data(&mut header, path, content),
        }
        .map_err(|cause| Error::Source { path: path.clone(), cause })?;
    }
    archive.into_inner().map_err(|cause| Error::Source { path: "/".into(), cause })
}
