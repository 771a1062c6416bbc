use proptest::prelude::*;

use super::*;

/// Entries are `dir/`, `file=content`, `link->target`, `hard=>target` or `device!`, written unchecked.
fn layer(entries: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for entry in entries.split_whitespace() {
        let forms = [
            ("->", EntryType::Symlink),
            ("=>", EntryType::Link),
            ("=", EntryType::Regular),
            ("!", EntryType::Char),
        ];
        let form = forms.iter().find_map(|&(mark, kind)| Some((entry.split_once(mark)?, kind)));
        let ((name, value), kind) = form.unwrap_or(((entry, ""), EntryType::Directory));
        let (content, link) = if kind.is_file() { (value, "") } else { ("", value) };
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o4000);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn walk(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let below = |path: &Path| if path.is_dir() && !path.is_symlink() { walk(path) } else { Vec::new() };
    paths.into_iter().flat_map(|path| [vec![path.clone()], below(&path)].concat()).collect()
}

/// The tree in the notation of [`layer`].
fn flatten(layers: &[Vec<u8>], limits: Limits) -> Result<String, String> {
    let root = tempfile::tempdir().unwrap();
    let mut tree = Tree::new(root.path().into(), limits);
    layers.iter().try_for_each(|layer| tree.apply(&layer[..])).map_err(|failure| failure.to_string())?;
    let show = |path: PathBuf| {
        let name = path.strip_prefix(&root).unwrap().display();
        match fs::read_link(&path) {
            Ok(link) => format!("{name}->{}", link.display()),
            Err(_) if path.is_dir() => format!("{name}/"),
            Err(_) => format!("{name}={}", fs::read_to_string(&path).unwrap()),
        }
    };
    Ok(walk(root.path()).into_iter().map(show).collect::<Vec<_>>().join(" "))
}

#[test]
fn layers_stack_as_in_a_container() {
    for (layers, expected) in [
        ("./ /a/b=1 ./c=2 | c=3", "a/ a/b=1 c=3"),
        ("a/b=1 c=1 | a/ .wh.c=", "a/ a/b=1"),
        ("a/b=1 | .wh.a= .wh.absent=", ""),
        ("a=1 | a=2 .wh.a=", "a=2"),
        ("a/old=1 a/b/old=1 | a/b/new=2 a/.wh..wh..opq= a/late=2", "a/ a/b/ a/b/new=2 a/late=2"),
        ("a=1 | .wh..wh..opq= b=2", "b=2"),
        ("a/b=1 c=1 | a=2 c/d=2", "a=2 c/ c/d=2"),
        ("a=1 b=>a | a=2", "a=2 b=1"),
        ("usr/lib/ lib->/usr/lib | lib/x=1", "lib->usr/lib usr/ usr/lib/ usr/lib/x=1"),
        ("a=1 b->a | b=2", "a=1 b=2"),
        ("a/up->../../../etc a/up/x=1", "a/ a/up->../etc etc/ etc/x=1"),
        ("a/b/l->../../x l=>a/b/l", "a/ a/b/ a/b/l->../../x l->x"),
        ("null! here->.", "here->."),
    ] {
        let stack: Vec<_> = layers.split('|').map(layer).collect();
        assert_eq!(flatten(&stack, Limits::default()).as_deref(), Ok(expected), "{layers}");
    }
}

#[test]
fn gzip_and_zstd_are_told_by_their_content() {
    let mut gzip = Vec::new();
    flate2::read::GzEncoder::new(&layer("a=1")[..], Default::default()).read_to_end(&mut gzip).unwrap();
    let zstd = zstd::encode_all(&layer("b=2")[..], 1).unwrap();
    assert_eq!(flatten(&[gzip, zstd], Limits::default()).unwrap(), "a=1 b=2");
}

#[test]
fn damaged_or_oversized_layers_are_refused() {
    let limits = Limits { unpacked: 10, entries: 4, ..Limits::default() };
    let mut long_name = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    long_name.append_data(&mut header, "a".repeat(2 << 20), io::empty()).unwrap();
    for (layer, message) in [
        (layer("../a=1"), "leads out"),
        (layer("a=>../b"), "leads out"),
        (layer("a=>/etc/hostname"), "lacks"),
        (layer("a/.wh...="), "whiteout of no file"),
        (layer("a->b b->a a/c=1"), "loop"),
        (layer("a=123456 b=123456"), "size, in bytes, is over the limit of 10"),
        (layer("a/b/c/d/e=1"), "files is over the limit of 4"),
        (layer("a=123456")[..515].to_vec(), "cut short"),
        (long_name.into_inner().unwrap(), "header"),
        (vec![0x1f, 0x8b, 1, 2, 3], "cannot be unpacked"),
        (vec![b'x'; 600], "cannot be unpacked"),
    ] {
        let error = flatten(&[layer], limits).unwrap_err();
        assert!(error.contains(message), "{message}: {error}");
    }
}

proptest! {
    #[test]
    fn nothing_is_written_or_linked_outside_the_root(
        layers in prop::collection::vec(
            "(([ab]/){0,2}([ab](=x|/|[-=]>/?((\\.\\.|\\.|a|b)/){0,3}(\\.\\.|a|b))|\\.wh\\.([ab]|\\.wh\\.\\.opq)=) ){1,6}",
            1..4,
        ),
    ) {
        // Deep enough that every way up ends within the scratch folder.
        let scratch = tempfile::tempdir().unwrap();
        let outside = scratch.path().canonicalize().unwrap().join("1/2/3/4/5/6/7/8");
        let root = outside.join("root");
        fs::create_dir_all(&root).unwrap();
        fs::write(outside.join("a"), "mine").unwrap();
        let others = || -> Vec<_> { walk(scratch.path()).into_iter().filter(|path| !path.iter().any(|p| p == "root")).collect() };
        let before = others();

        let mut tree = Tree::new(root.clone(), Limits::default());
        for entries in &layers {
            // A refusal is as good as a safe outcome.
            let _ = tree.apply(&layer(entries)[..]);
        }
        prop_assert_eq!(others(), before);
        prop_assert_eq!(fs::read_to_string(outside.join("a")).unwrap(), "mine");
        for path in walk(&root) {
            prop_assert!(path.canonicalize().ok().is_none_or(|real| real.starts_with(&root)), "{path:?}");
        }
    }
}
