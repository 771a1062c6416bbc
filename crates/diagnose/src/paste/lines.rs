//! Takes off what Markdown, mail and trackers put around a line.

use super::flattened;
use crate::text::log::{self, LINE_BYTES};

const TERMINAL_WIDTHS: std::ops::Range<usize> = 60..320;

pub struct Line {
    /// In the paste, from 1. The pieces of a flattened line share one.
    pub number: usize,
    pub text: String,
    /// It opens or closes a block of code, and has no text.
    pub is_fence: bool,
}

pub fn of(text: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    for (raw, number) in unfolded(text.lines().map(unmarked).zip(1..).collect()) {
        let fence = re!(
            r"(?:```+|~~~+)(?:[a-z]{1,12}(?:\s+|$))?|\{(?:code(?::\w+)?|noformat)\}|</?(?:pre|code|details|summary)>"
        );
        let (mut done, fenced) = (0, raw.contains(['`', '~', '{', '<']));
        for span in fenced
            .then(|| fence.spans(&raw))
            .into_iter()
            .flatten()
            .chain(std::iter::once(raw.len()..raw.len()))
        {
            let part = &raw[done..span.start];
            if !part.trim().is_empty() || done == 0 && span.is_empty() {
                let pieces =
                    flattened::split(&without_ticks(part)).into_iter().filter(|piece| !is_elision(piece));
                lines.extend(pieces.map(|text| Line { number, text: bounded(text), is_fence: false }));
            }
            if !span.is_empty() {
                lines.push(Line { number, text: String::new(), is_fence: true });
            }
            done = span.end;
        }
    }
    lines
}

fn unmarked(line: &str) -> String {
    let mut line = line.trim_end();
    while let Some(quoted) = line.trim_start().strip_prefix('>').filter(|rest| !rest.starts_with('-')) {
        line = quoted.strip_prefix(' ').unwrap_or(quoted);
    }
    // Lines that were each quoted as code, and then run together.
    let mut line =
        if line.matches("` ").count() > 3 { re!(r"`\s+`").replace(line, " ") } else { line.to_owned() };
    if line.contains("](http") {
        line = re!(r"\[([^\]\s]+)\]\(https?://[^)\s]*\)").replace(&line, "${1}");
    }
    if line.contains("&quot;") || line.contains("&lt;") || line.contains("&#39;") {
        line = [("&quot;", "\""), ("&#39;", "'"), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")]
            .iter()
            .fold(line, |line, (from, to)| line.replace(from, to));
    }
    line
}

/// Joins what a terminal broke at its right edge, perhaps within a word. The edge shows as a greatest length
/// that several lines have, each followed by one that starts nothing of its own.
fn unfolded(lines: Vec<(String, usize)>) -> Vec<(String, usize)> {
    let width = lines.iter().map(|(line, _)| line.len()).max().unwrap_or(0);
    let is_cut = |at: usize| {
        let (before, after) = (&lines[at - 1].0, &lines[at].0);
        let mut shapes = [before, after].map(|line| line.chars().filter(|c| !c.is_ascii_digit()).take(6));
        let [first, second] = &mut shapes;
        before.len() == width
            && !after.is_empty()
            && !after.contains("  ")
            && !first.eq(second)
            && !log::is_record(after)
            && !re!(r"^(?:[`~$#{]|NAME\s|[A-Z]\w*:?\s|[\w-]+: )").is_match(after)
    };
    let cuts: Vec<_> =
        (1..lines.len()).filter(|at| TERMINAL_WIDTHS.contains(&width) && is_cut(*at)).collect();
    if cuts.len() < 2 {
        return lines;
    }
    let mut joined: Vec<(String, usize)> = Vec::new();
    for (at, line) in lines.into_iter().enumerate() {
        match joined.last_mut() {
            Some((last, _)) if cuts.binary_search(&at).is_ok() => *last += &line.0,
            _ => joined.push(line),
        }
    }
    joined
}

/// A line that is quoted as code, or begins or ends such a quotation.
fn without_ticks(line: &str) -> String {
    let (margin, body) = line.split_at(line.len() - line.trim_start().len());
    let inner = body.strip_prefix('`').unwrap_or(body);
    let inner = inner.strip_suffix('`').filter(|rest| !rest.contains('`')).unwrap_or(inner);
    if inner.matches('`').count().is_multiple_of(2) { format!("{margin}{inner}") } else { line.into() }
}

fn is_elision(line: &str) -> bool {
    let bare = line
        .trim()
        .trim_start_matches(['#', ' '])
        .trim_matches(['[', ']', '<', '>', '(', ')', '.', '…', ' ', '-']);
    let marked = line.contains("...") || line.contains('…');
    marked && bare.is_empty()
        || ["snip", "snipped", "omitted", "truncated", "redacted"]
            .contains(&bare.to_ascii_lowercase().as_str())
}

/// A whole object on one line of JSON may be long. Anything else of that length is no message.
fn bounded(line: String) -> String {
    if line.len() <= 4 * LINE_BYTES || line.trim_start().starts_with('{') {
        line
    } else {
        crate::text::clip(&crate::redact(&line), 4 * LINE_BYTES)
    }
}
