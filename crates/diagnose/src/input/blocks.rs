//! Empties unwanted values of block-style YAML by their indentation, at a fraction of the cost of parsing them.
//!
//! Only plain keys that start a line are seen, so quoted keys, flow style and the insides of text stay as they
//! are. Every line keeps its number.

use std::borrow::Cow;

pub struct Key<'a> {
    /// The keys above it, outermost first.
    pub path: &'a [&'a str],
    pub name: &'a str,
    /// What follows on its own line.
    pub value: &'a str,
    /// It is the first of an entry in a list.
    pub opens_entry: bool,
}

pub fn without(text: &str, mut unwanted: impl FnMut(&Key) -> bool) -> Cow<'_, str> {
    let (mut kept, mut copied) = (String::new(), 0);
    let (mut path, mut indents) = (Vec::new(), Vec::new());
    let mut at = 0;
    while let Some(line) = text[at..].split_inclusive('\n').next() {
        let start = at;
        at += line.len();
        let bare = line.trim_start_matches(' ');
        if bare.trim_ascii_end().is_empty() || bare.starts_with('#') {
            continue;
        }
        let entry = bare.strip_prefix("- ").map(|rest| rest.trim_start_matches(' '));
        let body = entry.unwrap_or(bare);
        let indent = line.len() - body.len();
        let depth = indents.partition_point(|above| *above < indent);
        path.truncate(depth);
        indents.truncate(depth);
        let Some((name, value)) = key_of(body) else {
            at += block(&text[at..], line.len() - bare.len(), false).0;
            continue;
        };
        if unwanted(&Key { path: &path, name, value, opens_entry: entry.is_some() }) {
            let (bytes, lines) = block(&text[at..], indent, value.is_empty());
            kept.push_str(&text[copied..=start + indent + name.len()]);
            kept.extend(std::iter::repeat_n('\n', lines + 1));
            at += bytes;
            copied = at;
        } else if value.is_empty() {
            path.push(name);
            indents.push(indent);
        } else {
            at += block(&text[at..], indent, false).0;
        }
    }
    if copied == 0 { text.into() } else { (kept + &text[copied..]).into() }
}

fn key_of(body: &str) -> Option<(&str, &str)> {
    let length = body.bytes().position(|byte| !byte.is_ascii_alphanumeric() && !b"./-_".contains(&byte))?;
    let value = body[length..].strip_prefix(':').filter(|_| length > 0)?;
    value
        .bytes()
        .next()
        .is_none_or(|byte| byte.is_ascii_whitespace())
        .then(|| (&body[..length], value.trim_ascii()))
}

/// The bytes and lines of `rest` that are deeper than `indent`. A list's dashes may stand right under its key.
fn block(rest: &str, indent: usize, may_be_list: bool) -> (usize, usize) {
    let belongs = |line: &&str| {
        let depth = line.bytes().take_while(|byte| *byte == b' ').count();
        let body = &line[depth..];
        depth > indent
            || body.trim_ascii().is_empty()
            || body.starts_with('#')
            || may_be_list && depth == indent && matches!(body.as_bytes(), [b'-', b' ' | b'\r' | b'\n', ..])
    };
    rest.split_inclusive('\n')
        .take_while(belongs)
        .fold((0, 0), |(bytes, lines), line| (bytes + line.len(), lines + 1))
}

#[test]
fn only_the_values_of_real_keys_go() {
    for (text, left) in [
        ("a:\n  x:\n  - b: 1\n\n    c: 2\n  d: 3\n", "a:\n  x:\n\n\n\n  d: 3\n"),
        ("a:\r\n- x: |\r\n    é\r\n- y: 1\r\n", "a:\r\n- x:\n\n- y: 1\r\n"),
        ("a:\n  x:\n  - 1\n# note\n  - 2\n---\nx: 1\n", "a:\n  x:\n\n\n\n---\nx: 1\n"),
        ("a:\n  x:", "a:\n  x:\n"),
    ] {
        assert_eq!(without(text, |key| key.path == ["a"] && key.name == "x"), left);
    }
    for text in
        ["a: |\n  x: 1\n", "a: \"one\n  x: two\"\n", "- |\n  x: 1\n", "'a': |\n  x: 1\n", "a: {\n  x: 1}\n"]
    {
        assert_eq!(without(text, |key| key.name == "x"), text);
    }
}
