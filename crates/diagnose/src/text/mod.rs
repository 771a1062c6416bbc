//! Working with what programs print: matching it, tidying it and taking the secrets out.

/// A [`Pattern`] that is compiled when it is first used. Rules look for a literal phrase before they
/// reach for one, so that a run compiles only the few that it needs.
macro_rules! re {
    ($pattern:literal) => {{
        static PATTERN: std::sync::LazyLock<$crate::text::Pattern> =
            std::sync::LazyLock::new(|| $crate::text::Pattern::new($pattern));
        &*PATTERN
    }};
}

pub mod log;
mod secrets;

use std::borrow::Cow;

use regex::bytes::{Captures, Regex, RegexBuilder};

pub use self::secrets::{is_secret_name, redact, redact_with};

/// A regular expression whose classes are ASCII, which compiles far faster than Unicode's.
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Self {
        Self(RegexBuilder::new(pattern).unicode(false).build().expect("a test compiles every pattern"))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }

    /// The first group that took part in the first match, or else the whole match.
    pub fn find<'t>(&self, text: &'t str) -> Option<&'t str> {
        let found = self.0.captures(text.as_bytes())?;
        text.get(found.iter().skip(1).flatten().next().or(found.get(0))?.range())
    }

    /// The groups of the first match. One that took no part is empty.
    pub fn groups<'t, const N: usize>(&self, text: &'t str) -> Option<[&'t str; N]> {
        self.each(text).next()
    }

    pub fn each<'t, const N: usize>(&self, text: &'t str) -> impl Iterator<Item = [&'t str; N]> {
        self.0.captures_iter(text.as_bytes()).map(|found| groups_of(text, &found))
    }

    pub fn spans(&self, text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.0.find_iter(text.as_bytes()).map(|found| found.range())
    }

    /// `with` may refer to groups as `${1}`.
    pub fn replace(&self, text: &str, with: &str) -> String {
        String::from_utf8_lossy(&self.0.replace_all(text.as_bytes(), with.as_bytes())).into_owned()
    }

    pub fn rewrite<const N: usize>(&self, text: &str, with: impl Fn([&str; N]) -> String) -> String {
        let rewritten = self.0.replace_all(text.as_bytes(), |found: &Captures| with(groups_of(text, found)));
        String::from_utf8_lossy(&rewritten).into_owned()
    }
}

fn groups_of<'t, const N: usize>(text: &'t str, found: &Captures) -> [&'t str; N] {
    std::array::from_fn(|at| found.get(at + 1).and_then(|group| text.get(group.range())).unwrap_or_default())
}

pub fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Takes out colour codes and other terminal sequences, and undoes what word processors do to text.
/// Line feeds and tabs stay.
pub fn plain(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
        return text.into();
    }
    let sequence = re!(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[()][0-9A-Z]|[0-~])");
    let text = sequence.replace(text, "").replace("\r\n", "\n");
    let tidy = |c: char| match c {
        '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
        '\n' | '\t' => Some(c),
        '\u{201c}' | '\u{201d}' | '\u{201e}' => Some('"'),
        '\u{2018}' | '\u{2019}' => Some('\''),
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' => None,
        _ if c.is_control() => None,
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    };
    text.chars().filter_map(tidy).collect::<String>().into()
}

/// One line, with single spaces and without the backslashes of a message quoted inside another.
pub fn sentence(text: &str) -> String {
    let mut text = plain(text);
    if text.contains('\\') {
        text = re!(r#"\\+(["'])|\\+[nt]"#)
            .rewrite(&text, |[quote]| if quote.is_empty() { " ".into() } else { quote.into() })
            .into();
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// At most `limit` bytes. It is the middle that goes, since errors end with their cause.
pub fn clip(text: &str, limit: usize) -> String {
    const GAP: &str = " … ";
    if text.len() <= limit {
        return text.into();
    }
    let room = limit.saturating_sub(GAP.len());
    let (head, tail) = (room / 2, text.len() - (room - room / 2));
    format!("{}{GAP}{}", &text[..text.floor_char_boundary(head)], &text[text.ceil_char_boundary(tail)..])
}

/// The first few of a list, without repeats: `a, b and 3 more`.
pub fn some_of<S: AsRef<str>>(items: impl IntoIterator<Item = S>, most: usize) -> String {
    let (mut seen, mut shown) = (std::collections::HashSet::new(), Vec::new());
    for item in items {
        let item = item.as_ref();
        if !item.is_empty() && seen.insert(item.to_owned()) && shown.len() < most {
            shown.push(item.to_owned());
        }
    }
    if seen.len() > shown.len() {
        shown.push(format!("{} more", seen.len() - shown.len()));
    }
    match shown.pop() {
        Some(last) if !shown.is_empty() => format!("{} and {last}", shown.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// `before`, the text and `after`, or nothing for an empty text.
pub fn around(before: &str, text: &str, after: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
}

/// One argument of a command that the reader may copy into a shell.
pub fn word(text: &str) -> Cow<'_, str> {
    shlex::try_quote(text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_in_the_crate_compiles() {
        let literal = Pattern::new(r##"re!\(\s*(?:r"([^"]*)"|r#"(.*?)"#)\s*\)"##);
        let mut count = 0;
        for file in walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")) {
            let source = std::fs::read_to_string(file.unwrap().path()).unwrap_or_default();
            for [bare, hashed] in literal.each(&source) {
                Pattern::new(&format!("{bare}{hashed}"));
                count += 1;
            }
        }
        assert!(count > 100, "only {count} patterns were found");
    }

    #[test]
    fn text_is_tidied() {
        assert_eq!(plain("\x1b[1;31ma\x1b[0m\x1b]0;title\x07\u{a0}“b”\r\n\u{202e}c\x07"), "a \"b\"\nc");
        assert_eq!(sentence(r#"x \\\"y\\\"\n  z"#), r#"x "y" z"#);
        assert_eq!(clip("ééééééééééé", 13), "éé … éé");
        assert_eq!(some_of(["a", "b", "a", "c", "d"], 2), "a, b and 2 more");
    }
}
