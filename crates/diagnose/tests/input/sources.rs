//! Files, directories and archives.

use std::fs;
use std::io::{Cursor, Write, empty};
use std::path::Path;

use flate2::write::GzEncoder;
use muster_diagnose::input::limits::{FILE_BYTES, TOTAL_BYTES};
use muster_diagnose::input::{self, Problem};
use tar::{EntryType, Header};
use zip::write::SimpleFileOptions;

use crate::{HEAD, piped};

const TREE: [(&str, &str); 9] = [
    ("z.YAML", HEAD),
    ("a.yml", HEAD),
    ("a/deep/b.Json", r#"{"apiVersion": "v1", "kind": "X", "metadata": {"name": "b"}}"#),
    ("dir.yaml/c.yaml", HEAD),
    ("empty.yaml", ""),
    ("README.md", "not: [a manifest"),
    (".hidden.yaml", "not: [a manifest"),
    (".git/config.yaml", "not: [a manifest"),
    ("__MACOSX/._a.yml", "\0"),
];
const READ: [&str; 4] = ["a/deep/b.Json:1", "a.yml:1", "dir.yaml/c.yaml:1", "z.YAML:1"];

fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

pub fn tar() -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    builder.append(&header("./dir.yaml", EntryType::Directory, 0), empty()).unwrap();
    for (name, text) in TREE {
        let header = header(&format!("./{name}"), EntryType::Regular, text.len() as u64);
        builder.append(&header, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(separator: &str) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in TREE {
        writer.start_file(name.replace('/', separator), SimpleFileOptions::default()).unwrap();
        writer.write_all(text.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn unpacked() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in TREE {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn origins_below(path: &Path) -> Vec<String> {
    let prefix = format!("{}/", path.display());
    let documents = input::read(&[path.into()], empty()).unwrap();
    documents.iter().map(|found| found.origin.to_string().strip_prefix(&prefix).unwrap().into()).collect()
}

#[test]
fn a_directory_and_its_archives_give_the_same_files_in_the_same_order() {
    let root = unpacked();
    for (name, bytes) in
        [("m.tar", tar()), ("m.tgz", gzip(&tar())), ("m.zip", zip("/")), ("w.zip", zip("\\"))]
    {
        assert_eq!(piped(&bytes).unwrap().len(), READ.len());
        let path = root.path().join(name);
        fs::write(&path, bytes).unwrap();
        assert_eq!(origins_below(&path), READ, "{name}");
    }
    assert_eq!(origins_below(root.path()), READ);
}

#[test]
fn named_paths_are_read_in_the_order_given_whatever_they_are_called() {
    let root = unpacked();
    let (last, first) = (root.path().join(".notes.txt"), root.path().join("z.YAML"));
    fs::write(&last, HEAD).unwrap();
    let documents = input::read(&[first.clone(), "-".into(), last.clone()], HEAD.as_bytes()).unwrap();
    let files: Vec<_> = documents.iter().map(|found| Path::new(&*found.origin.file)).collect();
    assert_eq!(files, [&first, Path::new("<stdin>"), &last]);
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_never_in_circles() {
    use std::os::unix::fs::symlink;
    let root = unpacked();
    symlink("..", root.path().join("a/up")).unwrap();
    symlink("self", root.path().join("self")).unwrap();
    symlink("a.yml", root.path().join("zz.yaml")).unwrap();
    assert_eq!(origins_below(root.path()), [&READ[..], &["zz.yaml:1"]].concat());

    symlink("gone", root.path().join("broken.yaml")).unwrap();
    let message = input::read(&[root.path().into()], empty()).unwrap_err().to_string();
    assert!(message.contains("broken.yaml: no such file"), "{message}");
}

#[test]
fn a_missing_path_is_named_without_its_control_characters() {
    let message = input::read(&["gone\n\u{1b}.yaml".into()], empty()).unwrap_err().to_string();
    assert!(message.starts_with(r"gone\n\u{1b}.yaml: no such file or directory; "), "{message}");
}

#[test]
fn a_json_file_is_not_given_a_second_chance_as_yaml() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("a.json");
    fs::write(
        &path,
        "{\"apiVersion\": \"v1\", \"kind\": \"X\", \"metadata\": {\"name\": \"a\"},\n\"v\": tru}",
    )
    .unwrap();
    let error = input::read(&[path], empty()).unwrap_err();
    assert!(matches!((error.line, error.problem), (Some(2), Problem::Json { .. })));
}

#[test]
fn unsound_archives_are_refused() {
    let only_header = |name, kind, size| header(name, kind, size).as_bytes().to_vec();
    let mut bad_checksum = gzip(&tar());
    let checksum = bad_checksum.len() - 8;
    bad_checksum[checksum] ^= 1;
    for (bytes, expected) in [
        (tar()[..1024 + 20].to_vec(), "<stdin>: the archive is damaged"),
        (gzip(&tar())[..100].to_vec(), "<stdin>: the archive is damaged"),
        (bad_checksum, "<stdin>: the archive is damaged"),
        (gzip(HEAD.as_bytes()), "<stdin>: the archive is damaged"),
        (zip("/")[..200].to_vec(), "<stdin>: the archive is damaged"),
        (only_header("a.yaml", EntryType::Symlink, 0), "<stdin>/a.yaml: is a link"),
        (
            only_header("a.yaml", EntryType::Regular, FILE_BYTES + 1),
            "<stdin>/a.yaml: is larger than the limit",
        ),
        (
            gzip(&only_header("a.bin", EntryType::Regular, TOTAL_BYTES)),
            "<stdin>: the input exceeds the limit",
        ),
    ] {
        let message = piped(bytes).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}
