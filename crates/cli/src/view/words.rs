//! Ages, counts and lists as people read them.

use jiff::Timestamp;

/// The time since `then` in its largest sensible unit, as kubectl shows it.
pub fn age(then: Option<Timestamp>, now: Timestamp) -> String {
    match then.map(|then| now.duration_since(then).as_secs().max(0)) {
        None => "-".into(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86_400),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    muster_api::words::some_of(names, 5)
}

/// The known names that `wanted` may be a slip for, closest first.
pub fn near<'a>(wanted: &str, known: &'a [String]) -> Vec<&'a str> {
    let wanted = wanted.to_lowercase();
    let mut close: Vec<_> = known
        .iter()
        .map(|name| (strsim::damerau_levenshtein(&wanted, name), name.as_str()))
        .filter(|(distance, name)| *distance <= (wanted.len() / 3).max(1) || name.contains(&wanted))
        .collect();
    close.sort_unstable();
    close.into_iter().take(3).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples::at;

    #[test]
    fn ages() {
        for (seconds, shown) in [(-5, "0s"), (119, "119s"), (120, "2m"), (7200, "2h"), (172_800, "2d")] {
            assert_eq!(age(Some(at(0)), at(seconds)), shown);
        }
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(some_of(1..=5), "1, 2, 3, 4, 5");
        assert_eq!(some_of(1..=7), "1, 2, 3, 4, 5 and 2 more");
    }

    #[test]
    fn near_names_come_closest_first() {
        let known = ["cluster1", "cluster2", "edge-paris-7"].map(String::from);
        for (wanted, expected) in [
            ("clutser2", &["cluster2", "cluster1"][..]),
            ("Cluster1", &["cluster1", "cluster2"]),
            ("paris", &["edge-paris-7"]),
            ("prod", &[]),
        ] {
            assert_eq!(near(wanted, &known), expected, "{wanted}");
        }
    }
}
