//! Chooses the bundle to install, or says what would work instead.

use crate::graph::{self, Installed};
use crate::range::Requested;
use crate::{Bundle, Catalog, Package, listed};

/// A catalog that takes part.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a str,
    pub priority: i32,
    pub catalog: &'a Catalog,
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub package: String,
    /// None means all. The default channel plays no part.
    pub channels: Vec<String>,
    pub range: Option<Requested>,
    /// Set when the catalog's upgrade edges are to be followed from here.
    pub from: Option<Installed>,
}

#[derive(Clone)]
pub struct Choice<'a> {
    pub source: Source<'a>,
    pub package: &'a Package,
    pub bundle: &'a Bundle,
    /// The hops that are still to come after `bundle`.
    pub later: Vec<&'a Bundle>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NoMatch(String),
    /// Several catalogs of the same priority have a candidate.
    #[error("{0}")]
    Ambiguous(String),
    #[error("{0}")]
    Unusable(String),
}

/// The best bundle that is at most one hop away.
pub fn resolve<'a>(sources: &[Source<'a>], query: &Query) -> Result<Choice<'a>, Refusal> {
    let found = choose(sources, query, |package| Some(vec![*package.ranked(query.next(package)).first()?]))?;
    found.ok_or_else(|| Refusal::NoMatch(format!("{}; {}", query.not_found(), advice(sources, query))))
}

/// Like [`resolve`], but where nothing wanted is one hop away, the first hop towards the best that is further.
pub fn plan<'a>(sources: &[Source<'a>], query: &Query) -> Result<Choice<'a>, Refusal> {
    match resolve(sources, query) {
        Err(refusal @ Refusal::NoMatch(_)) => {
            choose(sources, query, |package| query.route(package))?.ok_or(refusal)
        }
        other => other,
    }
}

fn choose<'a>(
    sources: &[Source<'a>],
    query: &Query,
    hops: impl Fn(&'a Package) -> Option<Vec<&'a Bundle>>,
) -> Result<Option<Choice<'a>>, Refusal> {
    let candidate = |source: &Source<'a>| {
        let package = source.catalog.packages.get(&query.package)?;
        let mut later = hops(package)?;
        Some(Choice { source: *source, package, bundle: later.remove(0), later })
    };
    let merit = |choice: &Choice| {
        let end = choice.later.last().unwrap_or(&choice.bundle);
        (!choice.package.is_deprecated(end), choice.source.priority)
    };
    let mut candidates: Vec<_> = sources.iter().filter_map(candidate).collect();
    let best = candidates.iter().map(merit).max();
    candidates.retain(|choice| Some(merit(choice)) == best);
    if candidates.len() > 1 {
        return Err(Refusal::Ambiguous(format!(
            "package {:?} is in multiple catalogs with the same priority ({}); raise the priority of one, or select one",
            query.package,
            listed(candidates.iter().map(|choice| choice.source.name))
        )));
    }
    match candidates.pop() {
        Some(Choice { bundle: Bundle { name, origin, version: Err(cause), .. }, .. }) => {
            Err(Refusal::Unusable(format!("{origin}: bundle {name:?}: {cause}")))
        }
        choice => Ok(choice),
    }
}

impl Query {
    fn in_range(&self, bundle: &Bundle) -> bool {
        self.range
            .as_ref()
            .is_none_or(|range| bundle.version.as_ref().is_ok_and(|version| range.admits(version)))
    }

    fn in_channels<'a>(&self, package: &'a Package) -> Vec<&'a Bundle> {
        let channels = package.channels_among(&self.channels);
        let listed = |bundle: &&Bundle| {
            self.channels.is_empty() || channels.iter().any(|channel| channel.lists(&bundle.name))
        };
        package.bundles.iter().filter(listed).collect()
    }

    fn wanted<'a>(&self, package: &'a Package) -> Vec<&'a Bundle> {
        self.in_channels(package).into_iter().filter(|bundle| self.in_range(bundle)).collect()
    }

    fn next<'a>(&self, package: &'a Package) -> Vec<&'a Bundle> {
        let mut wanted = self.wanted(package);
        if let Some(Installed { name, version }) = &self.from {
            let next = graph::successors(package, &package.channels_among(&self.channels), name, version);
            wanted.retain(|bundle| {
                bundle.version.as_ref() == Ok(version) || next.iter().any(|hop| hop.name == bundle.name)
            });
        }
        wanted
    }

    fn route<'a>(&self, package: &'a Package) -> Option<Vec<&'a Bundle>> {
        let mut routes = graph::routes(package, &package.channels_among(&self.channels), self.from.as_ref()?);
        package.ranked(self.wanted(package)).iter().find_map(|end| routes.remove(end.name.as_str()))
    }

    /// Starts as upstream's message does, which people search for.
    fn not_found(&self) -> String {
        let range = self.range.iter().map(|range| format!(" matching version \"{range}\""));
        let channels =
            (!self.channels.is_empty()).then(|| format!(" in channels [{}]", self.channels.join(" ")));
        let from =
            self.from.iter().map(|from| format!(" that can follow the installed version {}", from.version));
        format!(
            "no bundles found for package {:?}{}",
            self.package,
            range.chain(channels).chain(from).collect::<String>()
        )
    }
}

fn advice(sources: &[Source], query: &Query) -> String {
    let mut holders: Vec<_> = sources
        .iter()
        .filter_map(|source| Some((source.priority, source.catalog.packages.get(&query.package)?)))
        .collect();
    holders.sort_by_key(|(priority, _)| std::cmp::Reverse(*priority));
    let mut lines: Vec<_> = holders.iter().map(|(_, package)| alternatives(package, query)).collect();
    lines.dedup();
    if !lines.is_empty() {
        return lines.join("; in another catalog, ");
    }
    let known = sources.iter().flat_map(|source| source.catalog.packages.keys());
    let alike = |name: &&String| {
        name.contains(&query.package) || strsim::damerau_levenshtein(name, &query.package) <= 2
    };
    match listed(known.filter(alike).collect::<std::collections::BTreeSet<_>>()) {
        _ if sources.is_empty() => "no catalog is available; add one, or loosen the selector".into(),
        near if near.is_empty() => {
            format!("it is not in {}; check the name", listed(sources.iter().map(|source| source.name)))
        }
        near => format!("did you mean {near}?"),
    }
}

fn alternatives(package: &Package, query: &Query) -> String {
    let versions =
        |bundles: Vec<&Bundle>| listed(package.ranked(bundles).iter().map(|bundle| bundle.shown_version()));
    let mut parts = Vec::new();
    if let Some(route) = query.route(package) {
        let hops: Vec<_> = route.iter().map(|bundle| bundle.shown_version()).collect();
        return format!("it is {} hops away: {}", hops.len(), hops.join(" → "));
    }
    let working = package.channels.iter().filter_map(|channel| {
        let there = Query { channels: vec![channel.name.clone()], ..query.clone() };
        let best =
            package.ranked(there.next(package)).first().copied().or_else(|| there.route(package)?.pop())?;
        Some(format!("{} ({})", channel.name, best.shown_version()))
    });
    match listed(working) {
        working if !working.is_empty() => parts.push(format!("channels that would work: {working}")),
        _ => parts.push(format!(
            "its channels are {}",
            listed(package.channels.iter().map(|channel| &channel.name))
        )),
    }
    let offered = query.in_channels(package);
    match &query.from {
        Some(from) if !offered.is_empty() => {
            let routes = graph::routes(package, &package.channels_among(&query.channels), from);
            parts.push(match versions(routes.values().filter_map(|hops| hops.last().copied()).collect()) {
                none if none.is_empty() => format!("no upgrade leads from {} there", from.version),
                reachable => format!("versions that can be reached: {reachable}"),
            });
            if !query.wanted(package).is_empty() {
                parts.push(
                    "the upgrade policy SelfCertified allows any jump or downgrade, at your own risk".into(),
                );
            }
        }
        None if !offered.is_empty() => parts.push(format!("versions that would work: {}", versions(offered))),
        _ => {}
    }
    parts.join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{catalog, chain, deprecate, line};

    fn query(channel: &str, range: &str, from: &str) -> Query {
        Query {
            package: "shop".into(),
            channels: channel.split_whitespace().map(String::from).collect(),
            range: range.parse().ok(),
            from: from.parse().ok().map(|version| Installed { name: format!("shop.v{from}"), version }),
        }
    }

    fn told(outcome: Result<Choice, Refusal>) -> String {
        let hops = |choice: Choice| {
            listed([choice.bundle].iter().chain(&choice.later).map(|hop| hop.shown_version()))
        };
        outcome.map_or_else(|refusal| refusal.to_string(), hops)
    }

    #[test]
    fn a_plan_walks_and_a_refusal_says_what_would_work() {
        let mut blobs = line("shop", &["1.0.0", "1.1.0", "1.2.0", "2.0.0"]);
        blobs.push(chain("shop", "old", &["1.0.0", "1.1.0"]));
        let sources = [Source { name: "main", priority: 0, catalog: &catalog(blobs) }];
        for (query, expected) in [
            (query("", "", ""), "2.0.0"),
            (query("old", "", ""), "1.1.0"),
            (query("", "", "1.0.0"), "1.1.0"),
            (query("", "1.0.x", "1.0.0"), "1.0.0"),
            (query("", "2.0.0", "1.0.0"), "1.1.0, 1.2.0, 2.0.0"),
        ] {
            assert_eq!(told(plan(&sources, &query)), expected, "{query:?}");
        }
        for (query, expected) in [
            (query("", "2.0.0", "1.0.0"), "3 hops away: 1.1.0 → 1.2.0 → 2.0.0"),
            (
                query("old", "2", ""),
                "channels that would work: stable (2.0.0); versions that would work: 1.1.0, 1.0.0",
            ),
            (query("fast", "", ""), "channels that would work: stable (2.0.0), old (1.1.0)"),
            (query("", "1.0.0", "1.2.0"), "can be reached: 2.0.0; the upgrade policy SelfCertified"),
            (Query { package: "shpo".into(), ..Query::default() }, "did you mean shop?"),
        ] {
            let message = told(resolve(&sources, &query));
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn priority_beats_version_and_deprecation_beats_priority() {
        let (old, new) = (catalog(line("shop", &["1.0.0"])), catalog(line("shop", &["2.0.0"])));
        let retired = catalog(line("shop", &["3.0.0"]).into_iter().chain([deprecate("shop", "shop.v3.0.0")]));
        for (catalogs, expected) in [
            ([(&old, 1), (&new, 0)], "1.0.0"),
            ([(&retired, 9), (&new, 0)], "2.0.0"),
            ([(&old, 0), (&old, 0)], "same priority"),
        ] {
            let sources = catalogs.map(|(catalog, priority)| Source { name: "c", priority, catalog });
            assert!(told(resolve(&sources, &query("", "", ""))).contains(expected), "{expected}");
        }
    }
}
