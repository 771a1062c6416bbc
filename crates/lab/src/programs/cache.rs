//! Keeps fetched programs, in one folder per package.
//!
//! A folder is trusted only if its receipt, written last, lists every program with the size it has now. Only the
//! holder of the folder's lock changes it, and unpacks into a scratch folder that a [`Guard`] removes even after
//! a kill.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rattler_package_streaming::{read::stream_tar_bz2, seek::stream_conda_content};

use super::download::{Source, say};
use super::is_executable;
use super::pins::Package;
use crate::files::{self, DirLock};
use crate::process::Guard;
use crate::{Error, Result};

const RECEIPT: &str = "sizes.json";

type Sizes = BTreeMap<String, u64>;

/// The folder under `cache` that holds the package's programs, after fetching them if need be.
pub async fn ensure(cache: &Path, package: &Package<'_>, source: &Source) -> Result<PathBuf> {
    let dir = cache.join(package.name());
    if is_intact(&dir, package) {
        return Ok(dir);
    }
    files::create_private_dir(&dir)?;
    let _lock = wait_for_lock(&dir, package).await?;
    if !is_intact(&dir, package) {
        for entry in fs::read_dir(&dir).map_err(Error::file("read", &dir))?.flatten() {
            files::remove(&entry.path())?;
        }
        let archive = source.download(package, &dir).await?;
        say(&format!("Unpacking {}", package.name()));
        install(archive, package, &dir).await?;
    }
    Ok(dir)
}

fn is_intact(dir: &Path, package: &Package<'_>) -> bool {
    let receipt = fs::read(dir.join(RECEIPT)).unwrap_or_default();
    let sizes: Sizes = serde_json::from_slice(&receipt).unwrap_or_default();
    package.programs.iter().all(|&program| {
        let path = dir.join(program);
        is_executable(&path)
            && fs::metadata(&path).is_ok_and(|found| sizes.get(program) == Some(&found.len()))
    })
}

async fn wait_for_lock(dir: &Path, package: &Package<'_>) -> Result<DirLock> {
    let mut announced = false;
    loop {
        if let Some(lock) = DirLock::try_acquire(dir)? {
            return Ok(lock);
        }
        if !std::mem::replace(&mut announced, true) {
            say(&format!("Waiting for another fetch of {}", package.name()));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn install(archive: File, package: &Package<'_>, dir: &Path) -> Result<()> {
    // A fresh name each time, because the watchdog of a killed fetch may still be removing the last one.
    let scratch = dir.join(format!("unpacking-{:016x}", fastrand::u64(..)));
    let _guard = Guard::removing(&scratch)?;
    files::create_private_dir(&scratch)?;

    let (target, programs, is_conda) = (scratch.clone(), package.programs, package.file.ends_with(".conda"));
    let unpack = move || {
        let archive = BufReader::new(archive);
        if is_conda {
            extract(stream_conda_content(archive).map_err(io::Error::other)?, programs, &target)
        } else {
            extract(stream_tar_bz2(archive), programs, &target)
        }
    };
    let sizes = (tokio::task::spawn_blocking(unpack).await.map_err(io::Error::other).flatten())
        .map_err(|cause| Error::Unpack { package: package.file.to_owned(), dir: dir.to_owned(), cause })?;

    files::write_private(&scratch.join(RECEIPT), serde_json::json!(sizes).to_string())?;
    for name in programs.iter().chain([&RECEIPT]) {
        let path = dir.join(name);
        fs::rename(scratch.join(name), &path).map_err(Error::file("write", &path))?;
    }
    Ok(())
}

/// Paths in the archive are only compared, never written to.
fn extract(mut archive: tar::Archive<impl Read>, programs: &[&str], target: &Path) -> io::Result<Sizes> {
    let mut sizes = Sizes::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let wanted = programs
            .iter()
            .find(|program| ["bin", "lib/cni"].iter().any(|dir| path == Path::new(dir).join(program)));
        let Some(&program) = wanted.filter(|_| entry.header().entry_type().is_file()) else { continue };
        let file = OpenOptions::new().write(true).create_new(true).mode(0o755).open(target.join(program))?;
        let mut writer = BufWriter::with_capacity(1 << 20, file);
        sizes.insert(program.to_owned(), io::copy(&mut entry, &mut writer)?);
        writer.into_inner()?.sync_data()?;
        if sizes.len() == programs.len() {
            return Ok(sizes);
        }
    }
    let missing: Vec<_> = programs.iter().copied().filter(|&program| !sizes.contains_key(program)).collect();
    Err(io::Error::other(format!("it lacks {}", missing.join(" and "))))
}
