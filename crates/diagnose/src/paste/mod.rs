//! Reads text as people put it into bug reports: commands and their output, pieces of YAML, logs and
//! prose, with elisions, without indentation, or all on one line.
//!
//! What has the shape of an object becomes a partial one. The rest is kept as passages of lines, for the
//! rules of wording. Nothing here can fail: text that is not understood is simply a passage.

mod command;
mod events;
mod fields;
mod flattened;
mod fragment;
mod lines;
mod outline;
mod pieces;
mod rows;
mod sockets;

use std::sync::Arc;

pub use self::fragment::kind_by_shape;
use self::lines::Line;
use self::pieces::Pieces;
use self::rows::Header;
use crate::snapshot::Log;
use crate::text::{log, plain, redact};
use crate::{Snapshot, Subject};

/// A message that was wrapped goes on for at most this many lines.
const WRAPPED_LINES: usize = 12;
const BRACED_LINES: usize = 200;

pub fn read(name: &str, text: &str) -> Snapshot {
    read_into(Snapshot::default(), name, text)
}

pub(crate) fn read_into(mut snapshot: Snapshot, name: &str, text: &str) -> Snapshot {
    let text = plain(text);
    let text = if text.contains("PRIVATE KEY") { redact(&text).into() } else { text };
    let lines = lines::of(&text);
    let mut reader = Reader { source: name.into(), ..Reader::default() };
    let mut at = 0;
    while at < lines.len() {
        at += reader.step(&lines[at..]);
    }
    reader.end_passage();
    reader.pieces.assemble(&mut snapshot, &reader.source);
    snapshot.listeners = sockets::listeners(&text);
    snapshot.logs = reader.passages;
    snapshot.fields = Log { pasted: true, source: reader.source, lines: reader.fields, ..Log::default() };
    snapshot.now = None;
    snapshot.pasted = lines.iter().flat_map(|line| [line.text.as_str(), "\n"]).collect();
    snapshot
}

#[derive(Default)]
struct Reader {
    source: Arc<str>,
    pieces: Pieces,
    passages: Vec<Log>,
    passage: Log,
    fields: Vec<(usize, String)>,
    /// What the last command asked for, and whether any of its output has come.
    asked: command::Asked,
    answered: bool,
    header: Option<Header>,
}

impl Reader {
    /// Reads what starts at the first line, and returns how many lines that took.
    fn step(&mut self, lines: &[Line]) -> usize {
        let line = &lines[0];
        let text = line.text.trim();
        if line.is_fence {
            self.divide(self.answered);
            return 1;
        } else if text.is_empty() {
            self.end_table();
            return 1;
        } else if let Some(asked) = command::read(text) {
            self.divide(true);
            self.asked = asked;
            // Its output may have been run into the same line.
            if text.len() > 100 && log::is_error(text) {
                self.say(line.number, text.into());
            }
            return 1;
        } else if let Some(header) = Header::read(&line.text, &self.asked) {
            self.divide(self.asked.is_log);
            (self.header, self.answered) = (Some(header), true);
            return 1;
        }
        if let Some(row) =
            rows::read(&line.text, self.header.as_ref(), &self.asked).filter(|_| !events::is_row(text))
        {
            self.answered = true;
            self.pieces.add_row(row.object);
            if row.rest.is_none() && log::is_error(text) {
                self.fields.push((line.number, text.into()));
            }
            row.rest.into_iter().for_each(|rest| self.say(line.number, rest));
            return 1;
        }
        self.end_table();
        // A program may log anything, YAML included.
        let length =
            if self.asked.is_log && !fields::starts_object(text) { 0 } else { fields::extent(lines) };
        if length > 0 {
            self.end_passage();
            self.asked =
                Some(std::mem::take(&mut self.asked)).filter(|asked| !asked.is_log).unwrap_or_default();
            let worded = |line: &&Line| log::is_alarming(&line.text) && !events::is_row(&line.text);
            self.fields.extend(lines[..length].iter().filter(worded).map(|it| (it.number, it.text.clone())));
            let stray = self.pieces.add_block(&lines[..length], &self.asked.about);
            self.answered = true;
            stray.into_iter().for_each(|(number, text)| self.say(number, text));
            return length;
        }
        let length = braced(lines).unwrap_or_else(|| wrapped(lines));
        self.say(
            line.number,
            lines[..length].iter().map(|line| line.text.trim()).collect::<Vec<_>>().join(" "),
        );
        length
    }

    fn say(&mut self, number: usize, text: String) {
        let prose = is_prose(&text);
        let introduces =
            !log::is_record(&text) && text.ends_with(':') && !log::is_error(&text) && !self.asked.is_log;
        if prose != self.passage.prose || introduces {
            self.divide(self.answered && (prose || introduces));
        }
        if self.passage.lines.is_empty() {
            let about = if prose || self.asked.about.name.is_empty() {
                Subject::default()
            } else {
                self.asked.about.clone()
            };
            let (container, source) = (self.asked.container.clone(), self.source.clone());
            self.passage = Log {
                about,
                container,
                previous: self.asked.previous,
                pasted: true,
                prose,
                source,
                lines: Vec::new(),
            };
        }
        self.answered |= !prose && !introduces;
        self.passage.lines.push((number, text));
    }

    /// Ends the passage and the table, and perhaps the reach of the last command.
    fn divide(&mut self, forget: bool) {
        self.end_passage();
        self.header = None;
        if forget {
            (self.asked, self.answered) = Default::default();
        }
    }

    /// A table is all that its command printed, but for more tables of the same namespace.
    fn end_table(&mut self) {
        if self.header.take().is_some_and(|header| !header.is_of_events()) {
            self.asked.about = Subject::new("", &self.asked.about.namespace, "");
        }
    }

    fn end_passage(&mut self) {
        let passage = std::mem::take(&mut self.passage);
        if !passage.lines.is_empty() {
            self.pieces.mention(&passage.about);
            self.passages.push(passage);
        }
    }
}

/// Programs do not speak in the first person, nor ask questions.
fn is_prose(text: &str) -> bool {
    !log::is_record(text)
        && re!(r"(?:^|[ (])(?:I|I'm|I've|[Ww]e|[Mm]y|[Oo]ur|[Mm]aybe|[Aa]ny idea) |\w\?(?: |$)")
            .is_match(text)
        && !re!(r#"rpc error|x509: |dial tcp|is forbidden: |": \w+ "#).is_match(text)
}

/// How many lines an error takes that prints a structure, one field on each.
fn braced(lines: &[Line]) -> Option<usize> {
    let first = lines[0].text.as_str();
    let is_open = first.matches('{').count() > first.matches('}').count();
    (is_open && log::is_error(first) && !log::is_frame(first)).then_some(())?;
    let mut open = 0;
    let closes = |line: &Line| {
        open += line.text.matches('{').count() as isize - line.text.matches('}').count() as isize;
        open <= 0
    };
    let goes_on =
        |line: &&Line| !line.is_fence && (std::ptr::eq(*line, &lines[0]) || !log::is_record(&line.text));
    lines.iter().take(BRACED_LINES).take_while(goes_on).position(closes).map(|last| last + 1)
}

/// How many lines the message that starts here takes.
fn wrapped(lines: &[Line]) -> usize {
    let continues = |pair: &[Line]| {
        let (before, after) = (pair[0].text.trim(), pair[1].text.trim());
        let is_first = std::ptr::eq(&pair[0], &lines[0]);
        let first_word = |text: &str| text.split_whitespace().next().map(str::to_owned);
        let cut = before.len() >= 50 && !before.ends_with(['.', '!', '?', '}']) && !before.ends_with(':')
            || before.ends_with([',', '=', '\\'])
            || before.ends_with(':') && (before.len() >= 50 && log::is_error(before) || !is_first)
            || after.starts_with('"') && log::is_error(before) && before.ends_with(char::is_alphanumeric);
        let starts_anew = after.is_empty()
            || pair[1].is_fence
            || pair[1].number == pair[0].number
            || first_word(before) == first_word(after)
            || after.starts_with(|c: char| c.is_ascii_uppercase()) && !before.ends_with([':', ',', '='])
            || log::is_record(after)
            || log::is_written(after)
            || log::is_frame(after)
            || log::is_frame(before)
            || is_prose(before)
            || is_prose(after)
            || command::read(after).is_some()
            || fields::extent(&pair[1..]) > 0
            || rows::is_pod(after)
            || after.starts_with("NAME");
        cut && !starts_anew && log::is_alarming(&lines[0].text)
    };
    1 + lines.windows(2).take(WRAPPED_LINES).take_while(|pair| continues(pair)).count()
}
