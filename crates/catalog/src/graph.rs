//! Upgrade edges: which bundle may follow which, the way to one that is several hops off, and a drawing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Write;

use crate::{Bundle, Channel, Entry, Package, Version};

/// The bundle that runs now. The catalog need not list it any more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    pub name: String,
    pub version: Version,
}

impl Entry {
    fn follows(&self, name: &str, version: &Version) -> bool {
        self.replaces == name
            || self.skips.iter().any(|skipped| skipped == name)
            || matches!(&self.skip_range, Some(Ok(range)) if range.admits(version))
    }
}

/// The bundles one hop from this one. As upstream, the direction of the hop is not checked.
pub fn successors<'a>(
    package: &'a Package,
    channels: &[&Channel],
    name: &str,
    version: &Version,
) -> Vec<&'a Bundle> {
    let entries = channels.iter().flat_map(|channel| &channel.entries);
    let names: BTreeSet<_> =
        entries.filter(|entry| entry.follows(name, version)).map(|entry| &entry.name).collect();
    package.bundles.iter().filter(|bundle| names.contains(&bundle.name)).collect()
}

/// For every newer bundle that can be reached, the fewest hops that lead to it, itself last. Hops only go
/// up. Among ways of one length, that through the better bundles is taken.
pub fn routes<'a>(
    package: &'a Package,
    channels: &[&Channel],
    from: &Installed,
) -> BTreeMap<&'a str, Vec<&'a Bundle>> {
    let mut routes = BTreeMap::new();
    let mut pending = VecDeque::from([(from.name.as_str(), &from.version, Vec::new())]);
    while let Some((name, version, hops)) = pending.pop_front() {
        for next in package.ranked(successors(package, channels, name, version)) {
            if let Ok(newer) = &next.version
                && newer > version
                && !routes.contains_key(next.name.as_str())
            {
                let hops = [hops.as_slice(), &[next]].concat();
                routes.insert(next.name.as_str(), hops.clone());
                pending.push_back((&next.name, newer, hops));
            }
        }
    }
    routes
}

/// The entries that no other replaces or skips. A sound channel has one.
pub fn heads(channel: &Channel) -> Vec<&Entry> {
    let older: BTreeSet<_> =
        channel.entries.iter().flat_map(|entry| entry.skips.iter().chain([&entry.replaces])).collect();
    channel.entries.iter().filter(|entry| !older.contains(&entry.name)).collect()
}

/// The channel from its head down. The line is `replaces`; what an entry skips branches off it.
pub fn draw(package: &Package, channel: &Channel) -> String {
    let label = |name: &str| match package.bundle(name) {
        Some(bundle) if package.is_deprecated(bundle) => format!("{}  deprecated", bundle.shown_version()),
        Some(bundle) => bundle.shown_version(),
        None => format!("{name}  not in the catalog"),
    };
    let (mut drawing, mut drawn) = (String::new(), BTreeSet::new());
    let version = |entry: &Entry| package.bundle(&entry.name).and_then(|bundle| bundle.version.as_ref().ok());
    let mut rest: Vec<_> = channel.entries.iter().collect();
    rest.sort_by_key(|entry| std::cmp::Reverse(version(entry)));
    for start in heads(channel).into_iter().chain(rest) {
        let mut next = Some(start).filter(|start| !drawn.contains(&start.name));
        while let Some(entry) = next {
            drawn.insert(&entry.name);
            let range = entry.skip_range.as_ref().and_then(|range| range.as_ref().ok());
            let also = range.map(|range| format!("  ← {range}")).unwrap_or_default();
            let _ = writeln!(drawing, "● {}{also}", label(&entry.name));
            let skips = entry.skips.iter().filter(|name| **name != entry.replaces);
            let mut skips = skips.peekable();
            while let Some(skipped) = skips.next() {
                let fork = if skips.peek().is_none() && entry.replaces.is_empty() { '└' } else { '├' };
                let _ = writeln!(drawing, "{fork}─○ {}  skipped", label(skipped));
                // One that has edges of its own is drawn again with them.
                let leads_on = |other: &Entry| other.name == *skipped && !other.replaces.is_empty();
                if !channel.entries.iter().any(leads_on) {
                    drawn.insert(skipped);
                }
            }
            next = channel
                .entries
                .iter()
                .find(|older| older.name == entry.replaces && !drawn.contains(&older.name));
            let _ = match next {
                Some(_) => writeln!(drawing, "│"),
                None if entry.replaces.is_empty() => Ok(()),
                None => writeln!(drawing, "└─○ {}", label(&entry.replaces)),
            };
        }
    }
    drawing
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::sample::{bundle, catalog, deprecate, line};

    #[test]
    fn a_channel_is_drawn_from_its_head() {
        let mut blobs = line("a", &["1.0.0", "1.1.0", "2.0.0"]);
        blobs[1]["entries"][2]["skips"] = json!(["a.v1.1.1"]);
        blobs[1]["entries"][2]["skipRange"] = json!("<2.0.0");
        blobs[1]["entries"][0]["replaces"] = json!("a.v0.9.0");
        blobs.extend([bundle("a", "1.1.1", &[]), deprecate("a", "a.v1.0.0")]);
        let package = &catalog(blobs).packages["a"];
        assert_eq!(
            draw(package, &package.channels[0]),
            "● 2.0.0  ← <2.0.0\n├─○ 1.1.1  skipped\n│\n● 1.1.0\n│\n● 1.0.0  deprecated\n└─○ a.v0.9.0  not in the catalog\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn routes_follow_edges_upwards_and_are_shortest(edges in prop::collection::vec((0..8usize, 0..8usize), 8)) {
            let versions: Vec<_> = (0..8).map(|minor| format!("1.{minor}.0")).collect();
            let mut blobs = line("a", &versions.iter().map(String::as_str).collect::<Vec<_>>());
            for (index, (replaces, skips)) in edges.iter().enumerate() {
                blobs[1]["entries"][index]["replaces"] = json!(format!("a.v1.{replaces}.0"));
                blobs[1]["entries"][index]["skips"] = json!([format!("a.v1.{skips}.0")]);
            }
            let package = &catalog(blobs).packages["a"];
            let from = Installed { name: "a.v1.0.0".into(), version: "1.0.0".parse().unwrap() };
            let routes = routes(package, &package.channels_among(&[]), &from);

            let mut fewest = vec![Some(0)];
            for (index, (replaces, skips)) in edges.iter().enumerate().skip(1) {
                fewest.push([replaces, skips].iter().filter_map(|older| *fewest.get(**older)?).min().map(|hops| hops + 1));
                prop_assert_eq!(routes.get(format!("a.v1.{index}.0").as_str()).map(Vec::len), fewest[index]);
            }
            let drawing = draw(package, &package.channels[0]);
            prop_assert!(versions.iter().all(|version| drawing.contains(version)));
        }
    }
}
