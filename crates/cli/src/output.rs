//! Everything that reaches the terminal: results on standard output, progress on standard error.
//!
//! Text may come from a cluster or a file, so characters that a terminal would act on are escaped
//! here. A reader that goes away, as `| head` does, changes neither the work nor the exit status.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{ColumnConstraint, Table, Width, presets};
use serde::Serialize;
use serde_json::{Value, json};

use crate::global::Global;
use crate::problem::Problem;

/// A column is not wrapped into fewer characters than this.
const NARROWEST: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Yaml,
    /// For a step whose result is not the command's.
    #[value(skip)]
    Silent,
}

impl Global {
    /// Prints a result: `value` as JSON or YAML, or else what `text` makes of it for a person.
    pub fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<(), Problem> {
        let mut shown = match self.output {
            Format::Table => printable(&text()),
            Format::Json => json(value)?,
            Format::Yaml => yaml(value)?,
            Format::Silent => String::new(),
        };
        if !shown.is_empty() && !shown.ends_with('\n') {
            shown.push('\n');
        }
        verbatim(shown.as_bytes())
    }

    /// A refusal is a result for a program, and an error for a person.
    pub fn refuse(&self, cause: impl Display) -> Problem {
        let printed = self.print(&serde_json::json!({"refused": cause.to_string()}), String::new);
        printed.err().unwrap_or_else(|| Problem::failed(cause))
    }
}

/// Writes to standard output as it is. Only for text that muster made itself.
pub fn verbatim(bytes: &[u8]) -> Result<(), Problem> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Problem::failed(format!("cannot write the result: {error}"))
                .next("Check where standard output goes, and that there is room."))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error.
pub fn progress(line: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr().lock(), "{}", printable(&line.to_string()));
}

/// The columns of the terminal that results go to. A file or a pipe has no limit.
fn width() -> Option<u16> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0).filter(|_| !cfg!(test))
}

/// A table without borders, as kubectl prints them. Each row stays on one line, but for its last cell in a
/// terminal that is too narrow.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> String {
    table_within(width(), header, rows)
}

fn table_within(
    width: Option<u16>,
    header: &[&str],
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().copied());
    for row in rows {
        table.add_row(row.into_iter().map(|cell| one_line(&cell)).collect::<Vec<_>>());
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3)).set_constraint(ColumnConstraint::ContentWidth);
    }
    // Names and paths are never broken, so that they can be copied.
    let last = table.column_count().saturating_sub(1);
    let words = table
        .column_cells_iter(last)
        .flatten()
        .flat_map(|cell| cell.content().split(' ').map(str::len).max());
    let least = words.max().unwrap_or(0).clamp(NARROWEST, u16::MAX.into()) as u16;
    let widths = table.column_max_content_widths();
    if let Some((width, column)) = width.zip(table.column_mut(last)) {
        let room = width.saturating_sub(
            widths[..last].iter().fold(0, |sum: u16, it| sum.saturating_add(*it).saturating_add(3)),
        );
        column
            .set_padding((0, 0))
            .set_constraint(ColumnConstraint::UpperBoundary(Width::Fixed(room.max(least))));
    }
    table.trim_fmt() + "\n"
}

/// A paragraph that follows `lead`, and in a terminal goes on beneath itself. Commands in it are not broken.
pub fn paragraph(lead: &str, text: &str) -> String {
    paragraph_within(width(), lead, text)
}

fn paragraph_within(width: Option<u16>, lead: &str, text: &str) -> String {
    const JOINT: &str = "\u{0}";
    let Some(width) = width.filter(|_| !text.starts_with("muster ")) else {
        return format!("{lead}{}", one_line(text));
    };
    let line = one_line(text);
    let joined = line
        .split('`')
        .enumerate()
        .map(|(index, part)| part.replace(' ', if index % 2 == 1 { JOINT } else { " " }));
    let hanging = " ".repeat(lead.chars().count());
    let options = textwrap::Options::new(width.into()).initial_indent(lead).subsequent_indent(&hanging);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&joined.collect::<Vec<_>>().join("`"), options).replace(JOINT, " ")
}

/// Makes text from elsewhere safe to show inside a line of ours.
pub fn one_line(text: &str) -> String {
    printable(&text.trim_end().replace("\r\n", " ").replace(['\n', '\t'], " "))
}

pub fn list_of(items: Vec<Value>) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = Value::Array(items);
    list
}

pub fn yaml(value: &impl Serialize) -> Result<String, Problem> {
    serde_saphyr::to_string(value).map_err(unprintable)
}

fn json(value: &impl Serialize) -> Result<String, Problem> {
    // What is left to escape can only be inside a string, where this form means the same.
    let text = serde_json::to_string_pretty(value).map_err(unprintable)?;
    Ok(escape(&text, |c| format!("\\u{:04x}", u32::from(c))))
}

fn unprintable(error: impl Display) -> Problem {
    Problem::failed(format!("cannot print the result: {error}")).next("Choose another format with -o.")
}

fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// Replaces control characters, and those that reverse the direction of text. Line feeds stay.
fn escape(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && c != '\n') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.push_str(&replacement(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_aligned_and_keep_each_row_on_one_line() {
        let rows = [["cluster1", "two\nlines"], ["c", "\u{1b}[2J"]].map(|row| row.map(String::from));
        assert_eq!(
            table(&["NAME", "NOTE"], rows),
            "NAME       NOTE\ncluster1   two lines\nc          \\u{1b}[2J\n"
        );
    }

    #[test]
    fn a_narrow_terminal_wraps_prose_and_breaks_no_name_or_command() {
        let rows = [
            ["cluster1", "it is waiting for the agent to report"],
            ["c", "/a/path/that/is/longer/than/the/room"],
        ];
        let table = |rows: &[[&str; 2]]| {
            table_within(Some(32), &["NAME", "NOTE"], rows.iter().map(|row| row.map(String::from)))
        };
        assert_eq!(
            table(&rows[..1]),
            "NAME       NOTE\ncluster1   it is waiting for the\n           agent to report\n"
        );
        assert!(table(&rows).contains(rows[1][1]));
        assert_eq!(
            paragraph_within(Some(24), "  Next  ", "Run `muster accept edge-7` on the well-known hub."),
            "  Next  Run\n        `muster accept edge-7`\n        on the\n        well-known hub."
        );
    }

    #[test]
    fn json_is_safe_to_show_and_means_the_same() {
        let text = "a\u{1b}b\u{7f}c\u{9b}d\u{202e}é\n";
        let shown = json(&text).unwrap();
        assert_eq!(shown, printable(&shown));
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }
}
