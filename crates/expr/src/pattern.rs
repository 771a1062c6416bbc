//! Regular expressions with Go's meaning and a price.
//!
//! A search takes time in proportion to the text times the compiled pattern, so a pattern is compiled under
//! growing size limits and priced by the first one it fits. Prices are in the units of CEL's budget.

use regex::{Regex, RegexBuilder};

const MAX_LENGTH: usize = 1024;
const SMALLEST: usize = 8 << 10;
const WEIGHTS: [usize; 3] = [1, 8, 64];

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub regex: Regex,
    weight: usize,
}

impl Pattern {
    /// The pattern or what is wrong with it, and the price of finding out.
    pub fn compile(source: &str) -> (Result<Self, String>, usize) {
        if source.len() > MAX_LENGTH {
            return (Err(format!("a regular expression may be at most {MAX_LENGTH} bytes long")), 1);
        }
        let translated = with_ascii_classes(source);
        // Unicode classes and case folding are slow to expand, whatever they compile to.
        let slow = ["(?", r"\p", r"\P"].iter().any(|mark| source.contains(mark));
        let mut price = 0;
        for weight in WEIGHTS {
            price += weight * 500 + source.len() * if slow { 200 } else { 10 };
            let mut builder = RegexBuilder::new(&translated);
            builder.size_limit(weight * SMALLEST).dfa_size_limit(weight * SMALLEST).nest_limit(32);
            match builder.build() {
                Ok(regex) => return (Ok(Self { regex, weight }), price),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    let text = error.to_string();
                    let reason = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    return (Err(format!("{source:?} is not a regular expression: {reason}")), price);
                }
            }
        }
        (Err(format!("the regular expression {source:?} is too large")), price)
    }

    pub fn price_of_search(&self, text: &str) -> usize {
        (text.len() + 1).saturating_mul(self.weight)
    }
}

/// In Go `\d`, `\w`, `\s` and `\b` know only ASCII.
fn with_ascii_classes(source: &str) -> String {
    let mut translated = String::new();
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            translated.push(c);
            continue;
        }
        match chars.next() {
            Some('d') => translated.push_str("[0-9]"),
            Some('D') => translated.push_str("[^0-9]"),
            Some('w') => translated.push_str("[[:word:]]"),
            Some('W') => translated.push_str("[[:^word:]]"),
            Some('s') => translated.push_str(r"[\t\n\f\r ]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some(c @ ('<' | '>')) => translated.push(c),
            other => translated.extend(['\\'].into_iter().chain(other)),
        }
    }
    translated
}
