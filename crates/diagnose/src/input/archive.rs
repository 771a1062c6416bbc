//! Takes the manifests out of a tar, gzipped tar or zip archive, in memory.
//!
//! An archive is recognised by its first bytes, so one can be piped in, and it yields what its
//! unpacked directory would. The libraries' own errors are not passed on: they quote the input.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;
use zip::ZipArchive;
use zip::result::ZipError;

use super::files::{is_hidden, is_manifest};
use super::limits::{Budget, check_file_size};
use super::{Error, Problem};

pub struct Member {
    /// The archive's name, then the path within it.
    pub name: String,
    pub bytes: Vec<u8>,
}

/// The manifests in the order of their paths, or `None` if this is not an archive.
pub fn manifests_in(name: &str, bytes: &[u8], budget: &mut Budget) -> Result<Option<Vec<Member>>, Error> {
    let mut unpacker = Unpacker { archive: name, budget, members: BTreeMap::new() };
    if bytes.starts_with(b"\x1f\x8b") {
        unpacker.tar(MultiGzDecoder::new(bytes))?;
    } else if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06") {
        unpacker.zip(bytes)?;
    } else if matches!(bytes.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")) {
        unpacker.tar(bytes)?;
    } else {
        return Ok(None);
    }
    Ok(Some(unpacker.members.into_values().collect()))
}

struct Unpacker<'a> {
    archive: &'a str,
    budget: &'a mut Budget,
    /// By path component. As when unpacking, a later entry replaces an earlier one.
    members: BTreeMap<Vec<String>, Member>,
}

impl Unpacker<'_> {
    fn tar(&mut self, source: impl Read) -> Result<(), Error> {
        // Headers and skipped members are unpacked too, so the whole stream counts.
        let before = self.budget.bytes_left();
        let mut stream = source.take(before + 1);
        let outcome = self.tar_entries(&mut stream, before);
        let counted = before - self.budget.bytes_left();
        let unpacked = before + 1 - stream.limit();
        self.budget.spend_bytes(unpacked.saturating_sub(counted)).map_err(|p| p.in_file(self.archive))?;
        outcome
    }

    fn tar_entries(&mut self, stream: &mut impl Read, allowance: u64) -> Result<(), Error> {
        let archive = self.archive;
        let damaged = |_| Problem::DamagedArchive.in_file(archive);
        for entry in tar::Archive::new(&mut *stream).entries().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            if entry.raw_file_position().saturating_add(entry.size()) > allowance {
                return Err(Problem::InputTooLarge.in_file(archive));
            }
            let kind = entry.header().entry_type();
            if let Some(path) = self.select(&entry.path_bytes())?.filter(|_| !kind.is_dir()) {
                let size = entry.size();
                self.add(path, size, kind.is_file().then_some(entry).ok_or(Problem::SpecialMember))?;
            }
        }
        // gzip's checksum comes after the end of the tar.
        io::copy(stream, &mut io::sink()).map(drop).map_err(damaged)
    }

    fn zip(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let archive = self.archive;
        let damaged = |_| Problem::DamagedArchive.in_file(archive);
        let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(damaged)?;
            let Some(path) = self.select(entry.name_raw())?.filter(|_| !entry.is_dir()) else { continue };
            let size = entry.size();
            let content = match zip.by_index(index) {
                Ok(file) if file.is_symlink() => Err(Problem::SpecialMember),
                Ok(file) => Ok(file),
                Err(ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_)) => {
                    Err(Problem::UnsupportedMember)
                }
                Err(_) => Err(Problem::DamagedArchive),
            };
            self.add(path, size, content)?;
        }
        Ok(())
    }

    /// Counts an entry, and returns the components of its path if it is a visible manifest.
    fn select(&mut self, path: &[u8]) -> Result<Option<Vec<String>>, Error> {
        self.budget.spend_entry().map_err(|problem| problem.in_file(self.archive))?;
        let path = String::from_utf8_lossy(path);
        // Windows PowerShell separates the paths in a zip with backslashes.
        let parts = || path.split(['/', '\\']).filter(|part| !matches!(*part, "" | "."));
        // No file system holds a longer path, and splitting one would multiply its size.
        if path.len() > 4096 {
            return Err(Problem::DamagedArchive.in_file(self.archive));
        }
        Ok((is_manifest(&path) && !parts().any(is_hidden)).then(|| parts().map(str::to_owned).collect()))
    }

    fn add(
        &mut self,
        path: Vec<String>,
        size: u64,
        content: Result<impl Read, Problem>,
    ) -> Result<(), Error> {
        let name = format!("{}/{}", self.archive, path.join("/"));
        let bytes = match check_file_size(size).and(content).and_then(|content| self.budget.read(content)) {
            Ok(bytes) if bytes.len() as u64 == size => bytes,
            Ok(_) | Err(Problem::Unreadable(_)) => return Err(Problem::DamagedArchive.in_file(self.archive)),
            Err(problem) => return Err(problem.in_file(&name)),
        };
        self.members.insert(path, Member { name, bytes });
        Ok(())
    }
}
