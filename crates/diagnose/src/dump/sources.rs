//! Finds the files of a folder or an archive, and reads as much of each as is needed.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use walkdir::WalkDir;

use super::layout::{Role, role};
use super::{ARCHIVE_BYTES, DEPTH, ENTRIES, Error, FILE_BYTES, LOG_TAIL_BYTES, MIB, TEXT_BYTES};
use crate::text::sentence;

pub struct Member {
    pub name: String,
    pub role: Role,
    pub bytes: Vec<u8>,
    /// The user named it, so a fault in it is an error and not a note.
    pub named: bool,
}

/// Returns what had to be left out, and why.
pub fn each(
    path: &Path,
    name: &str,
    stdin: &mut dyn Read,
    found: &mut dyn FnMut(Member),
) -> Result<Vec<(String, String)>, Error> {
    let mut finder = Finder { name, found, skipped: Vec::new(), entries: 0, unpacked: 0 };
    if path.as_os_str() == "-" {
        finder.stream(stdin, None, 0)?;
    } else if path.is_dir() {
        finder.folder(path)?;
    } else {
        let file = File::open(path).map_err(|error| finder.unreadable(error))?;
        finder.stream(&mut &file, Some(&file).filter(|_| path.is_file()), 0)?;
    }
    Ok(finder.skipped)
}

struct Finder<'f> {
    name: &'f str,
    found: &'f mut dyn FnMut(Member),
    skipped: Vec<(String, String)>,
    entries: u64,
    unpacked: u64,
}

impl Finder<'_> {
    fn unreadable(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => Error::NotFound(self.name.into()),
            _ => Error::Unreadable(self.name.into(), error),
        }
    }

    fn too_large(&self, limit: String) -> Error {
        Error::TooLarge(self.name.into(), limit)
    }

    /// Counts an entry of `size` bytes, whether or not it is read.
    fn count(&mut self, path: &str, size: u64) -> Result<(), Error> {
        (self.entries, self.unpacked) = (self.entries + 1, self.unpacked.saturating_add(size));
        match path.matches('/').count() {
            _ if self.entries > ENTRIES => Err(self.too_large(format!("{ENTRIES} files"))),
            _ if self.unpacked > ARCHIVE_BYTES => {
                Err(self.too_large(format!("{} GiB when unpacked", ARCHIVE_BYTES >> 30)))
            }
            depth if depth >= DEPTH => Err(self.too_large(format!("{DEPTH} levels of folders"))),
            _ => Ok(()),
        }
    }

    /// `skip` passes over that many bytes of the content.
    fn take<R: Read>(
        &mut self,
        path: &str,
        role: Role,
        size: u64,
        mut content: R,
        skip: impl FnOnce(&mut R, u64) -> io::Result<()>,
    ) -> Result<io::Result<()>, Error> {
        let name = sentence(path.trim_start_matches("./"));
        let wanted = match role {
            Role::Objects { .. } if size > FILE_BYTES => {
                return Err(Error::TooLarge(name, format!("{} MiB in one file", FILE_BYTES / MIB)));
            }
            Role::Objects { .. } => size,
            Role::Log { .. } => LOG_TAIL_BYTES,
            Role::MarkedLogs(_) => 16 * LOG_TAIL_BYTES,
            Role::Text => TEXT_BYTES / 8,
        };
        let (excess, mut bytes) =
            (size.saturating_sub(wanted), Vec::with_capacity(size.min(wanted).min(MIB) as usize));
        let outcome = skip(&mut content, excess).and_then(|()| content.take(wanted).read_to_end(&mut bytes));
        if excess > 0 {
            // The first line has lost its start.
            bytes.drain(..bytes.iter().position(|byte| *byte == b'\n').unwrap_or(0));
        }
        if outcome.is_ok() {
            (self.found)(Member { name, role, bytes, named: false });
        }
        Ok(outcome.map(drop))
    }

    /// Links are not followed: one in a dump from elsewhere must not lead to this machine's files.
    fn folder(&mut self, root: &Path) -> Result<(), Error> {
        let mut notes = Vec::new();
        let mut is_dump = false;
        for entry in WalkDir::new(root).sort_by_file_name() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.depth() == 0 => return Err(self.unreadable(error.into())),
                Err(error) => {
                    self.skipped.push((
                        sentence(&error.path().unwrap_or(root).to_string_lossy()),
                        "it cannot be read".into(),
                    ));
                    continue;
                }
            };
            let path = entry.path().strip_prefix(root).unwrap_or(entry.path()).to_string_lossy().into_owned();
            self.count(&path, 0)?;
            is_dump |= path.ends_with("namespaces") || path.ends_with("nodes.json");
            match role(&path).filter(|_| entry.file_type().is_file()) {
                Some(Role::Text) => notes.push((entry, path)),
                Some(role) => self.open(entry.path(), &path, role)?,
                None => {}
            }
        }
        notes
            .iter()
            .filter(|_| !is_dump)
            .try_for_each(|(entry, path)| self.open(entry.path(), path, Role::Text))
    }

    fn open(&mut self, place: &Path, path: &str, role: Role) -> Result<(), Error> {
        let outcome = match File::open(place).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((size, file)) => self
                .take(path, role, size, file, |file, excess| file.seek(SeekFrom::Start(excess)).map(drop))?,
            Err(error) => Err(error),
        };
        self.skipped
            .extend(outcome.err().map(|error| (sentence(path), format!("it cannot be read: {error}"))));
        Ok(())
    }

    /// An archive is known by its first bytes, so one can be piped in.
    fn stream(&mut self, source: &mut dyn Read, file: Option<&File>, layers: usize) -> Result<(), Error> {
        let damaged = |this: &Self, error| {
            if layers > 0 { Error::Damaged(this.name.into()) } else { this.unreadable(error) }
        };
        let mut head = Vec::new();
        source.take(512).read_to_end(&mut head).map_err(|error| damaged(self, error))?;
        let mut whole = BufReader::with_capacity(1 << 17, head.as_slice().chain(source));
        if head.starts_with(b"\x1f\x8b") && layers < 2 {
            return self.stream(&mut MultiGzDecoder::new(whole), None, layers + 1);
        } else if head.get(257..262) == Some(b"ustar") {
            return self.tar(whole);
        }
        let zipped = head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06");
        if let Some(file) = file.filter(|_| zipped) {
            return self.zip(BufReader::new(file));
        }
        let mut bytes = Vec::new();
        if file.is_none_or(|file| file.metadata().is_ok_and(|known| known.len() <= FILE_BYTES)) {
            (&mut whole)
                .take(FILE_BYTES + 1)
                .read_to_end(&mut bytes)
                .map_err(|error| damaged(self, error))?;
        }
        if bytes.len() < head.len() || bytes.len() as u64 > FILE_BYTES {
            return Err(self.too_large(format!("{} MiB in one file", FILE_BYTES / MIB)));
        }
        if zipped {
            return self.zip(Cursor::new(bytes));
        }
        (self.found)(Member { name: self.name.into(), role: Role::Text, bytes, named: true });
        Ok(())
    }

    fn tar(&mut self, source: impl Read) -> Result<(), Error> {
        let mut archive = tar::Archive::new(source.take(2 * ARCHIVE_BYTES));
        for entry in archive.entries().map_err(|_| Error::Damaged(self.name.into()))? {
            let outcome = match entry {
                Ok(entry) => {
                    let (path, size) =
                        (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
                    self.count(&path, size)?;
                    match role(&path).filter(|_| entry.header().entry_type().is_file()) {
                        Some(role) => self.take(&path, role, size, entry, discard)?,
                        None => Ok(()),
                    }
                }
                Err(error) => Err(error),
            };
            if outcome.is_err() {
                self.skipped.push((
                    format!("the rest of {}", self.name),
                    "the archive is damaged or cut short".into(),
                ));
                break;
            }
        }
        Ok(())
    }

    fn zip(&mut self, source: impl Read + Seek) -> Result<(), Error> {
        let mut archive = zip::ZipArchive::new(source).map_err(|_| Error::Damaged(self.name.into()))?;
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index).map_err(|_| Error::Damaged(self.name.into()))?;
            let (path, size) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.size());
            self.count(&path, size)?;
            let Some(role) = role(&path) else { continue };
            let read = match archive.by_index(index) {
                Ok(file) if file.is_symlink() || file.is_dir() => true,
                Ok(file) => self.take(&path, role, size, file, discard)?.is_ok(),
                Err(_) => false,
            };
            self.skipped.extend((!read).then(|| {
                (sentence(&path), "it is damaged, encrypted or packed by an unknown method".into())
            }));
        }
        Ok(())
    }
}

fn discard(content: &mut impl Read, bytes: u64) -> io::Result<()> {
    io::copy(&mut content.take(bytes), &mut io::sink()).map(drop)
}
