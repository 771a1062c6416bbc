//! Files that only their owner can read, replaced atomically, and locks on folders.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::file("create", path))
}

pub fn append_private(path: &Path) -> Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path).map_err(Error::file("open", path))
}

/// Where [`write_private`] prepares `path`. The name is fixed, so the next write clears up after a killed one.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

/// Readers see the old content or the new, never a part. Writers of one path must take turns.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let draft = draft_of(path);
    let write = || {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(content.as_ref())?;
        file.sync_data()?;
        fs::rename(&draft, path)
    };
    write().map_err(Error::file("write", path))
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(Error::file("read", path))
}

/// Removes a file or a tree, if it is there, without following links.
pub fn remove(path: &Path) -> Result<()> {
    let removed = fs::symlink_metadata(path)
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    match removed {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::file("remove", path)(cause)),
        _ => Ok(()),
    }
}

/// An exclusive lock on a folder itself: it needs no file, ends with its process and is closed on `exec`.
#[derive(Debug)]
pub struct DirLock(File);

impl DirLock {
    /// `None` while somebody else holds the lock.
    pub fn try_acquire(dir: &Path) -> Result<Option<Self>> {
        let file = File::open(dir).map_err(Error::file("open", dir))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::file("lock", dir)(cause)),
        }
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has forked shares the lock until its `exec`.
        let _ = self.0.unlock();
    }
}

/// `--flag=DIR/FILE` for each pair, for a folder whose path need not be UTF-8.
pub fn path_flags(dir: &Path, flags: &[(&str, &str)]) -> Vec<OsString> {
    let join = |(flag, file): &(&str, &str)| {
        let mut argument = OsString::from(format!("--{flag}="));
        argument.push(dir.join(file));
        argument
    };
    flags.iter().map(join).collect()
}
