use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::Digest;

/// Names, with `!` for blocked and `~` for insecure. An image that ends in `@` is asked for by digest.
fn route(mirrors: &Mirrors, image: &str) -> String {
    let digest = if image.ends_with('@') { Digest::of(b"").to_string() } else { String::new() };
    let sources = mirrors.sources(&Reference::parse(&format!("{image}{digest}")).unwrap()).unwrap();
    let show = |Source { reference, insecure, blocked }| {
        format!(
            "{}{}{}",
            "!".repeat(usize::from(blocked)),
            "~".repeat(usize::from(insecure)),
            reference.name()
        )
    };
    sources.into_iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn mirror_sets_apply_by_kind_and_by_the_longest_source() {
    let mut mirrors = Mirrors::default();
    for spec in [
        json!({"imageDigestMirrors": [
            {"source": "r.example", "mirrors": ["a.example/all", "b.example"]},
            {"source": "r.example/ops", "mirrors": ["a.example/ops"], "mirrorSourcePolicy": "NeverContactSource"},
            {"source": "r.example/idle", "mirrorSourcePolicy": "NeverContactSource"},
            {"source": "*.wild.example", "mirrors": ["w.example"]},
        ]}),
        json!({"repositoryDigestMirrors": [{"source": "r.example", "mirrors": ["b.example", "c.example"]}]}),
        json!({"imageTagMirrors": [{"source": "r.example", "mirrors": ["t.example"]}]}),
    ] {
        mirrors.add_mirror_set(&json!({"spec": spec})).unwrap();
    }
    for (image, expected) in [
        ("r.example/app@", "a.example/all/app b.example/app c.example/app r.example/app"),
        ("r.example/app:1", "t.example/app r.example/app"),
        ("r.example/ops/app@", "a.example/ops/app !r.example/ops/app"),
        ("r.example/ops/app:1", "!r.example/ops/app"),
        ("r.example/opsy:1", "t.example/opsy r.example/opsy"),
        ("r.example/idle:1", "t.example/idle r.example/idle"),
        ("eu.wild.example/app@", "w.example/app eu.wild.example/app"),
        ("other.example/app@", "other.example/app"),
    ] {
        assert_eq!(route(&mirrors, image), expected);
    }
}

#[test]
fn registries_conf_redirects_mirrors_and_blocks() {
    let mut mirrors = Mirrors::default();
    let conf = r#"
        unqualified-search-registries = ["docker.io"]
        [[registry]]
        prefix = "old.example/a"
        location = "new.example/b"
        insecure = true
        [[registry.mirror]]
        location = "m.example/c"
        pull-from-mirror = "tag-only"
        [[registry]]
        location = "docker.io"
        mirror-by-digest-only = true
        mirror = [{ location = "hub.example:5000", insecure = true }]
        [[registry]]
        location = "later.example"
        blocked = true
    "#;
    mirrors.add_registries_conf("main", conf).unwrap();
    mirrors.add_registries_conf("drop-in", "[[registry]]\nlocation = 'later.example'").unwrap();
    mirrors.add_registries_conf("version 1", "[registries.block]\nregistries = ['no.example']").unwrap();
    for (image, expected) in [
        ("old.example/a/app:1", "m.example/c/app ~new.example/b/app"),
        ("old.example/a/app@", "~new.example/b/app"),
        ("busybox", "docker.io/library/busybox"),
        ("busybox@", "~hub.example:5000/library/busybox docker.io/library/busybox"),
        ("later.example/app", "later.example/app"),
        ("no.example/app", "!no.example/app"),
    ] {
        assert_eq!(route(&mirrors, image), expected);
    }
}

#[test]
fn bad_rules_are_refused_with_their_place() {
    for (conf, message) in [
        ("[[registry]]\nlocation = 'a.example'\ninsecure = 'yes'", "line 3"),
        ("[[registry]]\nblocked = true", "is not HOST"),
        ("[[registry]]\nlocation = 'https://a.example'", "is not HOST"),
        ("[[registry]]\nlocation = 'a.example'\nmirror = [{location = 'nohost/path'}]", "nohost/path"),
        ("[[registry]]\nlocation = 'a.example'\nmirror = [{location = '*.b.example'}]", "is not HOST"),
    ] {
        let error = Mirrors::default().add_registries_conf("my.conf", conf).unwrap_err().to_string();
        assert!(error.contains("my.conf") && error.contains(message), "{error}");
    }
}

proptest! {
    #[test]
    fn a_mirror_never_changes_what_is_asked_for(
        rules in prop::collection::vec(("r\\.example(/[ab]){0,2}", "[mn]\\.example(/[ab]){0,2}"), 0..6),
        image in "r\\.example(/[ab]{1,2}){3}:[ab]",
    ) {
        let (mut mirrors, image) = (Mirrors::default(), Reference::parse(&image).unwrap());
        rules.iter().for_each(|(source, mirror)| mirrors.add(source, mirror).unwrap());
        let sources = mirrors.sources(&image).unwrap();
        prop_assert_eq!(&sources.last().unwrap().reference, &image);
        prop_assert!(sources.iter().all(|source| source.reference.version() == image.version()));
    }
}
