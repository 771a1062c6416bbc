//! Unpacked images, one folder each, of which the least recently used go when there are too many bytes.
//!
//! A folder gets its name by a rename once it is complete, and loses it by one before it is removed, so a
//! named folder is always whole. Whoever uses or fills a folder holds a shared lock on it, which also works
//! between processes and ends with them.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use crate::Failure;

/// A new layout takes a new name.
const LAYOUT: &str = "v1";
const DRAFT: &str = "draft-";
const ROOT: &str = "root";
const SIZE: &str = "size";
/// Far longer than it takes to lock a new draft.
const DRAFT_GRACE: Duration = Duration::from_secs(60);

pub(crate) struct Cache {
    dir: PathBuf,
    limit: u64,
}

/// Keeps an image in the cache.
#[derive(Debug)]
pub(crate) struct Hold {
    dir: PathBuf,
    lock: File,
}

/// Removed when dropped, unless it is kept.
pub(crate) struct Draft {
    dir: TempDir,
    hold: Hold,
}

impl Hold {
    fn take(dir: &Path) -> io::Result<Self> {
        let lock = File::open(dir)?;
        lock.lock_shared()?;
        // It may have been evicted between the opening and the lock.
        if lock.metadata()?.ino() != fs::metadata(dir)?.ino() {
            return Err(io::ErrorKind::NotFound.into());
        }
        // A cache that cannot be written to can still be read.
        let _ = lock.set_modified(SystemTime::now());
        Ok(Self { dir: dir.to_owned(), lock })
    }

    pub fn root(&self) -> PathBuf {
        self.dir.join(ROOT)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has forked shares the lock until its `exec`.
        let _ = self.lock.unlock();
    }
}

impl Draft {
    pub fn root(&self) -> PathBuf {
        self.hold.root()
    }
}

impl Cache {
    pub fn new(dir: &Path, limit: u64) -> Self {
        Self { dir: dir.join(LAYOUT), limit }
    }

    pub fn find(&self, key: &str) -> Option<Hold> {
        Hold::take(&self.dir.join(key)).ok()
    }

    pub fn draft(&self) -> Result<Draft, Failure> {
        let make = || {
            // Images may be private.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
            let dir = TempDir::with_prefix_in(DRAFT, &self.dir)?;
            fs::create_dir(dir.path().join(ROOT))?;
            Ok(Draft { hold: Hold::take(dir.path())?, dir })
        };
        make().map_err(Failure::disk(&self.dir))
    }

    pub fn keep(&self, Draft { mut dir, mut hold }: Draft, key: &str, size: u64) -> Result<Hold, Failure> {
        hold.dir = self.dir.join(key);
        let named =
            fs::write(dir.path().join(SIZE), size.to_string()).and_then(|()| fs::rename(&dir, &hold.dir));
        if let Err(cause) = named {
            // Another pull of the same image may have finished first.
            return self.find(key).ok_or_else(|| Failure::disk(&self.dir)(cause));
        }
        dir.disable_cleanup(true);
        self.trim();
        Ok(hold)
    }

    /// What cannot be removed now is tried again after the next pull.
    fn trim(&self) {
        let mut images = Vec::new();
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let Ok(used) = entry.metadata().and_then(|found| found.modified()) else { continue };
            if !entry.file_name().as_encoded_bytes().starts_with(DRAFT.as_bytes()) {
                let size =
                    fs::read_to_string(entry.path().join(SIZE)).ok().and_then(|text| text.parse().ok());
                images.push((used, size.unwrap_or(0), entry.path()));
            } else if used.elapsed().is_ok_and(|age| age > DRAFT_GRACE) {
                let _ = self.evict(&entry.path());
            }
        }
        images.sort();
        let mut total = images.iter().fold(0, |sum: u64, (_, size, _)| sum.saturating_add(*size));
        for (_, size, path) in images {
            if total > self.limit && self.evict(&path).is_ok() {
                total = total.saturating_sub(size);
            }
        }
    }

    fn evict(&self, dir: &Path) -> io::Result<()> {
        let lock = File::open(dir)?;
        lock.try_lock()?;
        let bin = TempDir::with_prefix_in(DRAFT, &self.dir)?;
        fs::rename(dir, bin.path().join(ROOT))?;
        lock.unlock()?;
        bin.close()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(cache: &Cache) -> Vec<String> {
        let entries = fs::read_dir(&cache.dir).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn the_least_recently_used_go_first_and_never_one_in_use() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(dir.path(), 30);
        let add = |key, age| {
            let hold = cache.keep(cache.draft().unwrap(), key, 10).unwrap();
            hold.lock.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
            hold
        };
        let oldest = add("a", 40);
        drop((add("b", 30), add("c", 20), cache.find("b")));
        add("d", 10);
        assert_eq!(names(&cache), ["a", "b", "d"]);
        drop(oldest);
        add("e", 0);
        assert_eq!(names(&cache), ["b", "d", "e"]);
    }

    #[test]
    fn drafts_do_not_stay_and_the_first_of_two_equal_pulls_counts() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(dir.path(), 100);
        let (first, second, slow) = (cache.draft().unwrap(), cache.draft().unwrap(), cache.draft().unwrap());
        let abandoned = cache.draft().unwrap().dir.keep();
        for old in [&abandoned, slow.dir.path()] {
            File::open(old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        fs::write(first.root().join("file"), "").unwrap();
        cache.keep(first, "a", 1).unwrap();
        assert!(cache.keep(second, "a", 1).unwrap().root().join("file").exists());
        assert!(slow.root().exists());
        drop(slow);
        assert_eq!(names(&cache), ["a"]);
    }
}
