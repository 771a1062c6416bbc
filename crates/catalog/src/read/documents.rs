//! Streams the documents of one file: YAML, or JSON values that follow one another.
//!
//! The reader behind `-f` holds a whole file and refuses a repeated key. A catalog can be one file of
//! hundreds of megabytes, and its tools let the last of two keys win.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::{Malformed, Origin, outline};

/// The most that one document may take.
pub const BLOB_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Whole,
    /// What resolution does not read may be left out.
    Outline,
}

type Found<'a> = &'a mut dyn FnMut(&Origin, Value) -> Result<(), String>;

/// Calls `found` with each document that is not empty.
pub fn each_document(path: &Path, name: &str, detail: Detail, found: Found) -> Result<(), Malformed> {
    let mut file = Documents { path, at: Origin { file: name.into(), line: 1 }, found, delivered: false };
    let first = file.open()?.bytes().find(|byte| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace));
    if !matches!(first, Some(Ok(b'{'))) {
        return file.yaml(detail);
    }
    match file.json() {
        // YAML may start with a brace too.
        Err(fault) if !file.delivered => {
            file.yaml(detail).map_err(|other| if file.delivered { other } else { fault })
        }
        outcome => outcome,
    }
}

struct Documents<'a> {
    path: &'a Path,
    at: Origin,
    found: Found<'a>,
    delivered: bool,
}

impl Documents<'_> {
    fn open(&self) -> Result<impl BufRead + use<>, Malformed> {
        let file = File::open(self.path).map_err(|error| self.unreadable(error))?;
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        Ok(BufReader::with_capacity(1 << 16, text))
    }

    fn json(&mut self) -> Result<(), Malformed> {
        let (mut source, mut buffer, mut line) = (self.open()?, Vec::new(), 1);
        loop {
            self.check_size(buffer.len(), line)?;
            let wanted = READ_BYTES.max(buffer.len()) as u64;
            let read = source.by_ref().take(wanted).read_to_end(&mut buffer);
            let ended = read.map_err(|error| self.unreadable(error))? == 0;
            let (first_line, mut used) = (line, 0);
            let mut values = serde_json::Deserializer::from_slice(&buffer).into_iter::<Value>();
            while let Some(value) = values.next() {
                match value {
                    Ok(value) => {
                        let bytes = &buffer[used..values.byte_offset()];
                        let blank = bytes.len() - bytes.trim_ascii_start().len();
                        self.deliver(line + breaks(&bytes[..blank]), value)?;
                        (line, used) = (line + breaks(bytes), values.byte_offset());
                    }
                    Err(error) if error.is_eof() && !ended => break,
                    Err(error) => {
                        let message = error.to_string().replace("EOF", "the text ends");
                        let cause = message.split(" at line ").next().unwrap_or_default();
                        let message = format!("invalid JSON: {cause}; check the commas, quotes and brackets");
                        return Err(self.fault(first_line + error.line().saturating_sub(1), message));
                    }
                }
            }
            if ended {
                return Ok(());
            }
            buffer.drain(..used);
        }
    }

    /// A line that starts with `---` begins a document wherever it stands, so each is parsed alone.
    fn yaml(&mut self, detail: Detail) -> Result<(), Malformed> {
        let (mut source, mut buffer, mut first_line) = (self.open()?, Vec::new(), 1);
        for line in 1.. {
            let start = buffer.len();
            let read = source.by_ref().take(BLOB_BYTES as u64 + 1).read_until(b'\n', &mut buffer);
            let ended = read.map_err(|error| self.unreadable(error))? == 0;
            self.check_size(buffer.len(), first_line)?;
            // Files joined with `cat` keep their byte-order marks.
            if buffer[start..].starts_with("\u{feff}".as_bytes()) {
                buffer.drain(start..start + 3);
            }
            let rest = buffer[start..].strip_prefix(b"---");
            if ended || rest.is_some_and(|rest| rest.first().is_none_or(u8::is_ascii_whitespace)) {
                self.document(&buffer[..start], first_line, detail)?;
                buffer.drain(..start);
                first_line = line;
            }
            if ended {
                break;
            }
        }
        Ok(())
    }

    fn document(&mut self, bytes: &[u8], first_line: usize, detail: Detail) -> Result<(), Malformed> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = first_line + breaks(&bytes[..error.valid_up_to()]);
            self.fault(line, "this is not UTF-8 text; save it as UTF-8, or name the file in .indexignore")
        })?;
        let says_nothing = |line: &str| {
            line.trim_start_matches('-').trim().chars().next().is_none_or(|c| c == '#' || c == '%')
        };
        let Some(skipped) = text
            .split('\n')
            .flat_map(|line| line.trim_end().split('\r'))
            .position(|line| !says_nothing(line))
        else {
            return Ok(());
        };
        let values = match (detail == Detail::Outline).then(|| outline::of(text)).flatten() {
            Some(value) => vec![value],
            None => whole(text).map_err(|error| {
                let line = error.location().map_or(0, |at| (at.line() as usize).saturating_sub(1));
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                self.fault(
                    first_line + line,
                    format!("invalid YAML: {cause}; check the indentation and quotes"),
                )
            })?,
        };
        values
            .into_iter()
            .filter(|value| !value.is_null())
            .try_for_each(|value| self.deliver(first_line + skipped, value))
    }

    fn deliver(&mut self, line: usize, value: Value) -> Result<(), Malformed> {
        (self.at.line, self.delivered) = (line, true);
        (self.found)(&self.at, value).map_err(|message| self.fault(line, message))
    }

    fn check_size(&self, bytes: usize, line: usize) -> Result<(), Malformed> {
        if bytes <= BLOB_BYTES {
            return Ok(());
        }
        Err(self.fault(line, format!("this document is larger than {} MiB; split it", BLOB_BYTES >> 20)))
    }

    fn fault(&self, line: usize, message: impl ToString) -> Malformed {
        Malformed { file: self.at.file.to_string(), line: Some(line), message: message.to_string() }
    }

    fn unreadable(&self, error: io::Error) -> Malformed {
        Malformed::unreadable(&self.at.file, error)
    }
}

/// There may be several, as when a line of `...` ends one.
fn whole(text: &str) -> Result<Vec<Value>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, max_depth: 100 },
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

fn breaks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}
