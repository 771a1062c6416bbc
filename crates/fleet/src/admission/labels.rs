//! The labels that a cluster may give itself. Placements choose by label, so any other is for the hub's
//! administrator to give.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use muster_api::names::label::CLUSTER_SET;

const DEFAULT: &str =
    "cloud env environment purpose region site team tier topology.kubernetes.io/* vendor zone";
/// No pattern covers these.
pub(super) const RESERVED: [&str; 2] = ["local-cluster", CLUSTER_SET];
pub(super) const RESERVED_PREFIX: &str = "feature.open-cluster-management.io/";

/// A label key, or the start of some followed by `*`. It holds nothing that CEL would need escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(String);

#[derive(Clone, Debug, PartialEq)]
pub struct AllowList(BTreeSet<Pattern>);

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let stem = text.strip_suffix('*').unwrap_or(text);
        let plain = stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
        if !plain || !(1..=317).contains(&text.len()) {
            Err("give a label key, or the start of one followed by *")
        } else if is_reserved(text) {
            Err("the hub trusts this label, so no cluster may give it to itself")
        } else {
            Ok(Self(text.into()))
        }
    }
}

fn is_reserved(key: &str) -> bool {
    RESERVED.contains(&key) || key.starts_with(RESERVED_PREFIX)
}

impl AllowList {
    /// Reads what `Display` wrote. A word that is no pattern allows nothing.
    pub fn read(text: &str) -> Self {
        text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    }

    pub fn allows(&self, key: &str) -> bool {
        !is_reserved(key)
            && (self.keys().any(|allowed| allowed == key)
                || self.prefixes().any(|start| key.starts_with(start)))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|pattern| pattern.0.as_str()).filter(|pattern| !pattern.ends_with('*'))
    }

    pub(super) fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|pattern| pattern.0.strip_suffix('*'))
    }
}

impl Default for AllowList {
    fn default() -> Self {
        Self::read(DEFAULT)
    }
}

impl FromIterator<Pattern> for AllowList {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        Self(patterns.into_iter().collect())
    }
}

impl fmt::Display for AllowList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|pattern| pattern.0.as_str()).collect::<Vec<_>>().join(" "))
    }
}

#[test]
fn patterns_cover_keys_but_never_reserved_ones() {
    for (list, key, allowed) in [
        ("env", "env", true),
        ("env", "environment", false),
        ("a.io/*", "a.io/b", true),
        ("*", "anything", true),
        ("* local-* local-cluster", "local-cluster", false),
        ("*", CLUSTER_SET, false),
        ("feature.*", "feature.open-cluster-management.io/addon-x", false),
    ] {
        assert_eq!(AllowList::read(list).allows(key), allowed, "{list}: {key}");
    }
    for text in ["", "a'b", "a*b", "a b", "local-cluster", "feature.open-cluster-management.io/*"] {
        assert!(text.parse::<Pattern>().is_err(), "{text}");
    }
    assert_eq!(AllowList::default().to_string(), DEFAULT);
}
