//! Reads what `muster why -f` is given: a must-gather, an inspection or a `cluster-info dump`, as a folder
//! or an archive; any YAML or JSON; and, failing those, pasted text.
//!
//! Nothing is written to disk. A file that is damaged is left out with a note, since a dump is often
//! taken from a cluster that is falling over.

mod file;
mod layout;
mod sources;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;

use self::sources::Member;
use crate::Snapshot;
use crate::snapshot::{Fields, Object};

const MIB: u64 = 1 << 20;
/// One file of objects, or one stream of `cluster-info dump`.
pub const FILE_BYTES: u64 = 512 * MIB;
/// Text that is not YAML or JSON.
pub const TEXT_BYTES: u64 = 32 * MIB;
/// Everything that an archive unpacks to.
pub const ARCHIVE_BYTES: u64 = 32 << 30;
pub const ENTRIES: u64 = 2_000_000;
/// Folders within folders.
pub const DEPTH: usize = 64;
/// Only this much of the end of a container's log is read.
pub const LOG_TAIL_BYTES: u64 = 64 << 10;

/// Shown as `input: cause; next step`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}: no such file or directory; check the path, or use - for standard input")]
    NotFound(String),
    #[error("{0}: cannot be read: {1}; check that it is a file or directory that you may read")]
    Unreadable(String, std::io::Error),
    #[error("{0}: the archive is damaged, or is not a tar or zip file; fetch or pack it again")]
    Damaged(String),
    #[error("{0}: this is not text, nor a tar, gzip or zip archive; unpack it, or save it as UTF-8")]
    NotText(String),
    #[error(
        "{0}: it has more than {1}, which is the limit; give the part that matters, such as one namespace"
    )]
    TooLarge(String, String),
    #[error(
        "{0}: nothing in it could be read{1}; give a dump, the output of `kubectl get` or `describe`, or a log"
    )]
    Empty(String, String),
    #[error(
        "{0}: its objects have no status, so there is nothing to explain; give what `kubectl get -o yaml` prints for them"
    )]
    NoStatus(String),
    #[error(transparent)]
    Limit(#[from] crate::input::Error),
}

/// The path `-` stands for `stdin`.
pub fn read(paths: &[PathBuf], stdin: impl Read) -> Result<Snapshot, Error> {
    let snapshot = read_into(Snapshot::default(), paths, stdin)?;
    if is_only_manifests(&snapshot) {
        let names: Vec<_> = paths.iter().map(|path| name_of(path)).collect();
        return Err(Error::NoStatus(names.join(", ")));
    }
    Ok(snapshot)
}

/// Also takes manifests, which have no status.
pub fn read_into(mut snapshot: Snapshot, paths: &[PathBuf], mut stdin: impl Read) -> Result<Snapshot, Error> {
    for path in paths {
        let name = name_of(path);
        let read = read_one(&snapshot, |found| sources::each(path, &name, &mut stdin, found))?;
        if read.is_empty() {
            let damage =
                read.skipped().next().map_or(String::new(), |gap| format!(" ({}: {})", gap.what, gap.why));
            return Err(Error::Empty(name, damage));
        }
        snapshot.absorb(read);
    }
    Ok(snapshot)
}

fn name_of(path: &Path) -> String {
    if path == "-" { "<stdin>".into() } else { crate::text::sentence(&path.to_string_lossy()) }
}

/// What was never on a cluster would pass for healthy.
fn is_only_manifests(snapshot: &Snapshot) -> bool {
    let is_manifest = |object: &Object| object.has("spec") || !object.partial;
    let has_lived = |object: &Object| {
        object.entries("status").next().is_some() || object.has("metadata.uid") || object.is_deleting()
    };
    let objects = || snapshot.objects.values();
    snapshot.events.is_empty()
        && snapshot.logs.is_empty()
        && objects().any(is_manifest)
        && !objects().any(has_lived)
}

/// One thread finds and unpacks the files while others parse them.
fn read_one(
    like: &Snapshot,
    find: impl FnOnce(&mut dyn FnMut(Member)) -> Result<Vec<(String, String)>, Error>,
) -> Result<Snapshot, Error> {
    let (sender, receiver) = sync_channel::<Member>(2);
    let receiver = Mutex::new(receiver);
    let next = || receiver.lock().ok()?.recv().ok();
    let parse = || {
        let (mut snapshot, mut outcome) = (like.blank(), Ok(()));
        while let Some(member) = next() {
            outcome = outcome.and_then(|()| file::read(member, &mut snapshot));
        }
        outcome.map(|()| snapshot)
    };
    std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
        let parsers: Vec<_> = (0..count).map(|_| scope.spawn(parse)).collect();
        let skipped = find(&mut |member| drop(sender.send(member)));
        drop(sender);
        let mut snapshot = Snapshot::default();
        for parser in parsers {
            snapshot.absorb(parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        snapshot.logs.sort_by(|a, b| a.source.cmp(&b.source));
        skipped?.into_iter().for_each(|(what, why)| snapshot.skip(what, why));
        Ok(snapshot)
    })
}
