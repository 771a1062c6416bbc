//! The checks that a catalog's author should pass. A cluster runs none of them.

use std::collections::BTreeSet;

use crate::index::IDENTITY;
use crate::read::{Malformed, Origin, field};
use crate::requirement::Requirement;
use crate::{Catalog, Channel, Package, Subject, graph, listed, text};

/// Every problem, in the order of files and lines.
pub fn problems(catalog: &Catalog) -> Vec<Malformed> {
    let mut found = Vec::new();
    for package in catalog.packages.values() {
        let mut check = Check { package, found: &mut found };
        check.package();
        check.bundles();
        package.channels.iter().for_each(|channel| check.channel(channel));
        check.deprecations();
    }
    found.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    found
}

struct Check<'a> {
    package: &'a Package,
    found: &'a mut Vec<Malformed>,
}

impl Check<'_> {
    fn report(&mut self, origin: &Origin, message: impl std::fmt::Display) {
        self.found.push(Malformed::at(origin, format!("package {:?}: {message}", self.package.name)));
    }

    fn package(&mut self) {
        let Package { name, declared, default_channel, channels, bundles, notices } = self.package;
        let Some((origin, repeats)) = declared.split_first() else {
            let others = channels
                .iter()
                .map(|channel| &channel.origin)
                .chain(bundles.iter().map(|bundle| &bundle.origin));
            if let Some(origin) = others.chain(notices.iter().map(|(origin, _)| origin)).next() {
                self.report(origin, "it has no olm.package blob; add one, or correct `package` here");
            }
            return;
        };
        repeats
            .iter()
            .for_each(|repeat| self.report(repeat, format!("duplicate package, also at {origin}; keep one")));
        if name.len() > 63 || !crate::bundle::is_dns_name(name) || name.contains('.') {
            self.report(
                origin,
                "the name is not a DNS label; use up to 63 lower-case letters, digits and hyphens",
            );
        }
        if !channels.iter().any(|channel| channel.name == *default_channel) {
            let known = listed(channels.iter().map(|channel| &channel.name));
            self.report(
                origin,
                format!(
                    "the default channel {default_channel:?} does not exist; add it, or choose from [{known}]"
                ),
            );
        }
        let mut names = BTreeSet::new();
        for Channel { name, origin, .. } in channels {
            if name.is_empty() {
                self.report(origin, "a channel has no name; give it one");
            } else if !names.insert(name) {
                self.report(origin, format!("duplicate channel {name:?}; join the two"));
            }
        }
    }

    fn bundles(&mut self) {
        let (package, mut names, mut versions) = (self.package, BTreeSet::new(), BTreeSet::new());
        for bundle in &package.bundles {
            let mut report =
                |message: &str| self.report(&bundle.origin, format!("bundle {:?}: {message}", bundle.name));
            if !names.insert(&bundle.name) {
                report("duplicate bundle; keep one");
                continue;
            }
            let identities: Vec<_> = bundle.values_of(IDENTITY).collect();
            match (&bundle.version, identities.as_slice()) {
                (Err(cause), _) => report(cause),
                (Ok(_), [identity]) if text(field(identity, "packageName")) != package.name => {
                    report("its olm.package property names another package; make them agree");
                }
                (Ok(version), [identity]) => {
                    if !versions.insert((version.to_string(), field(identity, "release").to_string())) {
                        report(&format!("duplicate version {version}; give each bundle its own"));
                    }
                }
                _ => report("it has several olm.package properties; keep one"),
            }
            if bundle.image.is_empty() && !bundle.embedded {
                report("it has no image; add one");
            }
            if !package.channels.iter().any(|channel| channel.lists(&bundle.name)) {
                report("it is in no channel; list it in one, or remove it");
            }
            if let Err(cause) = Requirement::among(&bundle.properties()) {
                report(&cause);
            }
        }
    }

    fn channel(&mut self, channel: &Channel) {
        let package = self.package;
        let mut report =
            |message: String| self.report(&channel.origin, format!("channel {:?}: {message}", channel.name));
        let mut names = BTreeSet::new();
        for entry in &channel.entries {
            let name = &entry.name;
            if !names.insert(name) {
                report(format!("duplicate entry {name:?}; keep one"));
            }
            if package.bundle(name).is_none() {
                report(format!(
                    "the entry {name:?} has no bundle; add its olm.bundle blob, or remove the entry"
                ));
            }
            if let Some(Err(cause)) = &entry.skip_range {
                report(format!("the skipRange of {name:?}: {cause}"));
            }
        }
        let head = match graph::heads(channel).as_slice() {
            _ if names.is_empty() => return report("it has no entries; list a bundle, or remove it".into()),
            _ if names.len() < channel.entries.len() => return,
            [] => return report("it has no head, because its entries form a cycle; remove one edge".into()),
            [head] => *head,
            heads => {
                let heads = listed(heads.iter().map(|head| &head.name));
                return report(format!(
                    "it has multiple heads ({heads}); let the newest replace or skip the others"
                ));
            }
        };
        let (mut chain, mut next) = (Vec::new(), Some(head));
        while let Some(entry) = next {
            if chain.contains(&&entry.name) {
                return report(format!("`replaces` forms a cycle through {:?}; remove one edge", entry.name));
            }
            chain.push(&entry.name);
            next = channel.entries.iter().find(|older| older.name == entry.replaces);
        }
        let skipped: BTreeSet<_> = channel.entries.iter().flat_map(|entry| &entry.skips).collect();
        names.retain(|name| !chain.contains(name) && !skipped.contains(name));
        if !names.is_empty() {
            report(format!(
                "stranded entries ({}); put them on the head's chain of `replaces`, or skip them",
                listed(names)
            ));
        }
    }

    fn deprecations(&mut self) {
        let package = self.package;
        for (index, (origin, entries)) in package.notices.iter().enumerate() {
            if index > 0 {
                self.report(origin, "duplicate olm.deprecations blob; only the first counts, so join them");
            }
            let mut seen = BTreeSet::new();
            for entry in entries {
                let name = &entry.name;
                let fault = match entry.subject {
                    Subject::Unknown => {
                        "refers to no known schema; use olm.package, olm.channel or olm.bundle"
                    }
                    Subject::Package if !name.is_empty() => {
                        "refers to the package, so it takes no name; remove that"
                    }
                    Subject::Bundle if package.bundle(name).is_none() => "names no bundle; correct the name",
                    Subject::Channel if !package.channels.iter().any(|channel| channel.name == *name) => {
                        "names no channel; correct the name"
                    }
                    _ if entry.message.is_empty() => "has no message; add one",
                    subject if !seen.insert((subject, name)) => "is a duplicate; keep one",
                    _ => continue,
                };
                self.report(origin, format!("the deprecation of {name:?} {fault}"));
            }
        }
    }
}

#[test]
fn each_fault_is_found_at_its_blob() {
    use serde_json::{Value, json};

    use crate::sample::{bundle, catalog, deprecate, line};

    type Edit = fn(&mut Vec<Value>);
    let sound = || line("a", &["1.0.0", "2.0.0", "3.0.0"]);
    assert_eq!(problems(&catalog(sound())), []);
    let cases: [(Edit, usize, &str); 14] = [
        (|blobs| blobs.push(blobs[0].clone()), 6, "duplicate package"),
        (|blobs| blobs.push(blobs[1].clone()), 6, "duplicate channel"),
        (|blobs| blobs.push(blobs[2].clone()), 6, "duplicate bundle"),
        (|blobs| drop(blobs.remove(0)), 1, "no olm.package blob"),
        (|blobs| drop(blobs.remove(2)), 2, "has no bundle"),
        (|blobs| blobs[0]["defaultChannel"] = json!("fast"), 1, "does not exist"),
        (|blobs| blobs[3]["properties"] = json!([]), 4, "no olm.package property"),
        (|blobs| blobs[3]["properties"][0]["value"]["version"] = json!("1.0.0"), 4, "duplicate version"),
        (|blobs| blobs.push(bundle("a", "4.0.0", &[])), 6, "in no channel"),
        (|blobs| blobs[1]["entries"][2]["replaces"] = json!("gone"), 2, "multiple heads"),
        (|blobs| blobs[1]["entries"][0]["replaces"] = json!("a.v2.0.0"), 2, "cycle"),
        (
            |blobs| blobs[1]["entries"][2] = json!({"name": "a.v3.0.0", "skips": ["a.v2.0.0"]}),
            2,
            "stranded entries (a.v1.0.0)",
        ),
        (|blobs| blobs[1]["entries"][2]["skipRange"] = json!("<3"), 2, "not a version range"),
        (|blobs| blobs.push(deprecate("a", "gone")), 6, "names no bundle"),
    ];
    for (edit, line, expected) in cases {
        let mut blobs = sound();
        edit(&mut blobs);
        let found = problems(&catalog(blobs));
        assert!(
            matches!(&found[..], [one] if one.line == Some(line) && one.message.contains(expected)),
            "{expected}: {found:?}"
        );
    }
}
