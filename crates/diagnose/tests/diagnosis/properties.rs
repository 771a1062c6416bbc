//! What holds for any input. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer fuzzing run of these.

use std::sync::LazyLock;

use muster_diagnose::{Report, dump, paste};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::scoring::explain;

static INPUTS: LazyLock<Vec<String>> =
    LazyLock::new(|| crate::cases::all().into_iter().map(|(.., input)| input).collect());

/// What readers cut at, and what breaks those that count bytes.
const SHARDS: &[&str] = &[
    "\n",
    "\n\n",
    " ",
    ": ",
    "- ",
    "\"",
    "'",
    "\\",
    "{",
    "}",
    "[",
    "]",
    "```",
    "`",
    "...",
    "é",
    "漢",
    "🙂",
    "❯ ",
    "İ",
    "\u{1b}[",
    "\r",
    "\t",
    "\u{202e}",
    "/",
    "99999999999999999999",
    "-9223372036854775808",
    "0/0",
    "NAME ",
    "Events:",
    "Name: x\n",
    "Warning Failed ",
    "$ kubectl logs ",
    "status: 7\n",
    "metadata: x\n",
    "kind: Pod\n",
    "conditions: [1, null]\n",
    "spec: []\n",
    "items:\n- 1\n",
    "ownerReferences: [{kind: Pod, name: x}]\n",
    "&a ",
    "*a",
    "null",
    "---\n",
];

fn config() -> ProptestConfig {
    let chosen = ProptestConfig::default();
    let rng_seed = if chosen.rng_seed == RngSeed::Random { RngSeed::Fixed(5) } else { chosen.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, max_shrink_iters: 200, ..chosen }
}

/// A case with parts cut out, swapped for shards, or taken from another case.
fn mangled() -> impl Strategy<Value = String> {
    let edit = (
        any::<Index>(),
        0..120usize,
        select(SHARDS),
        prop::option::weighted(0.3, (any::<Index>(), any::<Index>())),
    );
    (any::<Index>(), prop::collection::vec(edit, 0..12), any::<u8>()).prop_map(|(case, edits, form)| {
        let mut text = case.get(&INPUTS).clone();
        for (at, length, shard, graft) in edits {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            let end = text.floor_char_boundary(start + length.saturating_sub(80));
            let graft = graft.map(|(case, from)| {
                let other = case.get(&INPUTS);
                let from = other.floor_char_boundary(from.index(other.len()));
                &other[from..other.floor_char_boundary(from + 4 * length)]
            });
            text.replace_range(start..end, graft.unwrap_or(shard));
        }
        if form % 4 == 0 { text.replace('\n', " ") } else { text }
    })
}

fn words(report: &Report) -> String {
    let mut found = String::new();
    let mut pending = vec![serde_json::to_value(report).unwrap()];
    while let Some(value) = pending.pop() {
        match value {
            serde_json::Value::String(text) => found += &text,
            serde_json::Value::Array(items) => pending.extend(items),
            serde_json::Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    found
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_text_gives_a_bounded_printable_report_and_the_same_one_each_time(text in mangled()) {
        let report = explain(&paste::read("paste", &text));
        prop_assert_eq!(&report, &explain(&paste::read("paste", &text)));
        let whole = dump::read(&["-".into()], text.as_bytes()).map(|snapshot| explain(&snapshot));
        for report in whole.into_iter().chain([report]) {
            let is_special = |c: char| c.is_control() || c == '\u{202e}';
            prop_assert!(!words(&report).contains(is_special));
            for finding in &report.findings {
                prop_assert!((1..=600).contains(&finding.summary.len()) && (1..=600).contains(&finding.remedy.len()));
                prop_assert!(finding.message().len() <= 1024);
            }
        }
    }

    #[test]
    fn a_credential_at_the_end_of_any_line_never_shows(
        case in any::<Index>(),
        value in "[A-Z][a-z]{3}[0-9]{3}[A-Za-z0-9]{9,20}",
        form in select(&["password={}", "token: {}", "Authorization: Bearer {}", "postgres://app:{}@db/shop", "--api-key {}"][..]),
    ) {
        let credential = form.replace("{}", &value);
        let text: String = case.get(&INPUTS).lines().map(|line| format!("{line} {credential}\n")).collect();
        let read = dump::read(&["-".into()], text.as_bytes());
        let shown = read.map_or_else(|error| error.to_string(), |snapshot| words(&explain(&snapshot)));
        prop_assert!(!shown.contains(&value), "{shown}");
    }
}
