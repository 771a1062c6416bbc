//! Flattens layers into a folder that they can neither write outside of nor link out of.
//!
//! Every path is resolved as it would be inside a container, so the kernel is only given real folders under
//! the root. A symbolic link is stored as the way up to the root and then down, so that following it is safe
//! for whoever reads the tree later. Owners, special bits and devices are dropped.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use crate::error::tame;
use crate::{Failure, Limits};

/// The reader of archives holds an entry's long name and attributes in memory.
const LARGEST_HEADER: u64 = 1 << 20;
const DEEPEST: usize = 128;
const MOST_LINKS: usize = 40;
/// What an entry takes on disk at least.
const BLOCK: u64 = 4096;

pub(crate) struct Tree {
    root: PathBuf,
    limits: Limits,
    bytes: u64,
    entries: u64,
    /// What the current layer has written, which its own whiteouts do not hide.
    fresh: HashSet<PathBuf>,
}

impl Tree {
    pub fn new(root: PathBuf, limits: Limits) -> Self {
        Self { root, limits, bytes: 0, entries: 0, fresh: HashSet::new() }
    }

    /// An upper bound, since what was overwritten counts too.
    pub fn size(&self) -> u64 {
        self.bytes.saturating_add(self.entries * BLOCK)
    }

    /// Lays a tar archive over the tree. Its compression is told by its content, as media types are often wrong.
    pub fn apply(&mut self, layer: impl Read) -> Result<(), Failure> {
        self.fresh.clear();
        self.extract(layer).map_err(|error| match error.downcast::<Failure>() {
            Ok(failure) => failure,
            Err(cause) if is_the_disks_fault(&cause) => Failure::disk(&self.root)(cause),
            Err(cause) => Failure::Malformed(format!("a layer cannot be unpacked ({})", tame(cause))),
        })
    }

    fn extract(&mut self, layer: impl Read) -> io::Result<()> {
        let mut layer = BufReader::with_capacity(1 << 16, layer);
        let plain: Box<dyn Read> = match layer.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(layer)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::with_buffer(layer)?)
            }
            _ => Box::new(layer),
        };
        let allowance = Cell::new(LARGEST_HEADER);
        let mut archive = tar::Archive::new(Rationed {
            inner: BufReader::with_capacity(1 << 16, plain),
            allowance: &allowance,
        });
        for entry in archive.entries()? {
            let mut entry = entry?;
            // Headers beyond the usual count too, or a layer of nothing else could take hours.
            let headers = (LARGEST_HEADER - allowance.replace(u64::MAX)).saturating_sub(BLOCK);
            self.charge(entry.size().saturating_add(headers))?;
            self.place(&mut entry)?;
            io::copy(&mut entry, &mut io::sink())?;
            allowance.set(LARGEST_HEADER);
        }
        Ok(())
    }

    fn charge(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.entries += 1;
        if self.bytes > self.limits.unpacked {
            Err(too_large("its unpacked size, in bytes,", self.limits.unpacked))
        } else if self.entries > self.limits.entries {
            Err(too_large("the number of its files", self.limits.entries))
        } else {
            Ok(())
        }
    }

    fn place(&mut self, entry: &mut tar::Entry<'_, impl Read>) -> io::Result<()> {
        let (kind, named) = (entry.header().entry_type(), entry.path()?.into_owned());
        let Some(path) = self.locate(&named)?.filter(|_| kind != EntryType::XGlobalHeader) else {
            return Ok(());
        };
        let (parent, name) = (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default());
        self.make_dir(parent)?;
        match name.as_bytes().strip_prefix(b".wh.") {
            Some(b".wh..opq") => return self.hide(parent),
            Some(b"" | b"." | b"..") => return Err(refused(&named, "is a whiteout of no file")),
            Some(hidden) => return self.hide(&parent.join(OsStr::from_bytes(hidden))),
            None => {}
        }
        let target = self.root.join(&path);
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        let is_dir = kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/"));
        if !(is_dir && fs::symlink_metadata(&target).is_ok_and(|found| found.is_dir())) {
            remove(&target)?;
        }
        match kind {
            _ if is_dir => fs::create_dir_all(&target)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = if entry.header().mode().unwrap_or(0) & 0o111 == 0 { 0o644 } else { 0o755 };
                let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&target)?;
                if io::copy(entry, &mut file)? != entry.size() {
                    return Err(refused(&named, "is cut short"));
                }
            }
            EntryType::Symlink => symlink(confined(parent, &link), &target)?,
            EntryType::Link => {
                let original = self.locate(&link)?.unwrap_or_default();
                let full = self.root.join(&original);
                match fs::read_link(&full) {
                    // A second name at another depth would change where it leads.
                    Ok(text) => symlink(
                        confined(parent, &Path::new("/").join(original.with_file_name("")).join(text)),
                        &target,
                    )?,
                    Err(_) if full.is_file() => fs::hard_link(full, &target)?,
                    Err(_) => return Err(refused(&named, "links to a file that the image lacks")),
                }
            }
            _ => {}
        }
        self.fresh.insert(path);
        Ok(())
    }

    /// The entry's place under the root, with the links among its parents resolved. `None` is the root.
    fn locate(&self, named: &Path) -> io::Result<Option<PathBuf>> {
        if named.components().any(|part| part == Component::ParentDir) {
            return Err(refused(named, "leads out of the image"));
        }
        let mut path = from_root(named);
        let Some(name) = path.file_name().map(OsStr::to_owned) else { return Ok(None) };
        path.pop();
        'restart: for _ in 0..MOST_LINKS {
            if path.components().count() >= DEEPEST {
                return Err(too_large("the depth of its folders", DEEPEST as u64));
            }
            let (mut real, mut rest) = (PathBuf::new(), path.components());
            while let Some(part) = rest.next() {
                if let Ok(link) = fs::read_link(self.root.join(&real).join(part)) {
                    path = from_root(&real.join(link).join(rest.as_path()));
                    continue 'restart;
                }
                real.push(part);
            }
            return Ok(Some(real.join(name)));
        }
        Err(refused(named, "is behind a loop of links"))
    }

    /// Archives need not list folders, so those that are implied are counted here.
    fn make_dir(&mut self, dir: &Path) -> io::Result<()> {
        let missing: Vec<_> = dir.ancestors().take_while(|dir| !self.fresh.contains(*dir)).collect();
        for dir in missing.into_iter().rev() {
            let full = self.root.join(dir);
            if !full.is_dir() {
                self.charge(0)?;
                remove(&full)?;
                fs::create_dir(full)?;
            }
            self.fresh.insert(dir.to_owned());
        }
        Ok(())
    }

    /// Removes what the layers below put at or under the path.
    fn hide(&self, path: &Path) -> io::Result<()> {
        let full = self.root.join(path);
        if !self.fresh.contains(path) {
            return remove(&full);
        }
        if fs::symlink_metadata(&full).is_ok_and(|found| found.is_dir()) {
            fs::read_dir(full)?.try_for_each(|child| self.hide(&path.join(child?.file_name())))?;
        }
        Ok(())
    }
}

/// Without `/`, `.` or `..`. As in a container, the root is its own parent.
fn from_root(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut clean, part| {
        match part {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
        clean
    })
}

/// The text for a link in the real folder `parent`. All its `..` come first, where no link can bend them.
fn confined(parent: &Path, target: &Path) -> PathBuf {
    let target = from_root(&parent.join(target));
    let shared = parent.iter().zip(&target).take_while(|(a, b)| a == b).count();
    let way: PathBuf =
        parent.iter().skip(shared).map(|_| OsStr::new("..")).chain(target.iter().skip(shared)).collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn is_the_disks_fault(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), StorageFull | QuotaExceeded | PermissionDenied | ReadOnlyFilesystem)
}

fn refused(path: &Path, why: &str) -> io::Error {
    io::Error::other(Failure::Malformed(format!("in a layer, {} {why}", tame(path.display()))))
}

fn too_large(what: &'static str, limit: u64) -> io::Error {
    io::Error::other(Failure::TooLarge { what, limit })
}

struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| too_large("a file's header, in bytes,", LARGEST_HEADER))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests;
