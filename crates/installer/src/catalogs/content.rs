//! One catalog, ready to be resolved against and served. The index is in memory and the blobs are on disk.

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use muster_catalog::read::{self, Detail, Malformed, field};
use muster_catalog::{Catalog, text};
use tempfile::NamedTempFile;

pub struct Content {
    pub catalog: Catalog,
    /// Every blob as JSON Lines. It is removed once nobody is reading this content.
    pub(super) file: NamedTempFile,
    pub(super) blobs: Vec<Blob>,
}

pub(super) struct Blob {
    /// Its schema, package and name.
    pub keys: [Box<str>; 3],
    pub bytes: Range<u64>,
}

impl Content {
    /// Reads the catalog under `root`, whose files are called `shown`/… in errors. This blocks.
    pub fn build(root: &Path, shown: &Path, scratch: &Path) -> Result<Self, Malformed> {
        let no_room =
            |error| format!("cannot store the catalog in {}: {error}; make room there", scratch.display());
        let unwritable = |error| Malformed::in_file(shown.display(), no_room(error));
        let file =
            tempfile::Builder::new().prefix("muster-catalog-").tempfile_in(scratch).map_err(unwritable)?;
        let (mut catalog, mut blobs, mut lines) =
            (Catalog::default(), Vec::<Blob>::new(), BufWriter::new(file.as_file()));
        read::each_blob(root, shown, Detail::Whole, |origin, blob| {
            catalog.add(origin, blob)?;
            let (line, start) = (format!("{blob}\n"), blobs.last().map_or(0, |last| last.bytes.end));
            let keys = ["schema", "package", "name"].map(|key| text(field(blob, key)).into());
            blobs.push(Blob { keys, bytes: start..start + line.len() as u64 });
            lines.write_all(line.as_bytes()).map_err(no_room)
        })?;
        lines.flush().map_err(unwritable)?;
        drop(lines);
        Ok(Self { catalog, file, blobs })
    }
}
