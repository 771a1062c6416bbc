//! A host-port registry, in the Markdown form that OpenShift keeps its own in.

use std::ops::RangeInclusive;

use crate::text::plain;

/// Unless the document says otherwise.
pub const GENERAL_USE: RangeInclusive<u16> = 9000..=9999;

#[derive(Clone, Debug)]
pub struct Registry {
    pub(super) entries: Vec<Entry>,
    /// Where ports that other nodes reach must lie.
    pub(super) open: Vec<RangeInclusive<u16>>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub ports: RangeInclusive<u16>,
    pub table: Table,
    pub process: String,
    pub team: String,
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Table {
    Tcp,
    Udp,
    Loopback,
    Retired,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RegistryError {
    #[error("line {0}: {1:?} is not a port or a range of ports; write it as 9100 or 9200-9219")]
    Port(usize, String),
    #[error("it has no table with the columns Port and Process; give a host-port registry in Markdown")]
    NoTable,
}

impl Registry {
    pub fn parse(text: &str) -> Result<Self, RegistryError> {
        let text = plain(text).replace(['\u{2013}', '\u{2014}'], "-");
        let (mut entries, mut table, mut any) = (Vec::new(), Table::Tcp, false);
        let mut columns: Option<Vec<String>> = None;
        for (line, row) in (1..).zip(text.lines().map(str::trim)) {
            let cells: Vec<_> = row
                .trim_start_matches('|')
                .split('|')
                .map(|cell| cell.trim_matches([' ', '\t', '`', '*']))
                .collect();
            let names: Vec<_> = cells.iter().map(|cell| cell.to_lowercase()).collect();
            if row.starts_with('#') {
                (table, columns) = (Table::under(&row.to_lowercase()), None);
            } else if ["port", "process"].iter().all(|wanted| names.iter().any(|name| name == wanted)) {
                (columns, any) = (Some(names), true);
            } else if cells.len() < 2 {
                columns.take_if(|_| !row.is_empty());
            } else if let Some(columns) =
                columns.as_ref().filter(|_| !row.chars().all(|c| "|-: \t".contains(c)))
            {
                let cell = |name| {
                    columns
                        .iter()
                        .zip(&cells)
                        .find(|(column, _)| *column == name)
                        .map_or("", |(_, cell)| cell)
                };
                for part in cell("port").split(',') {
                    let ports = range(part).ok_or_else(|| RegistryError::Port(line, cell("port").into()))?;
                    entries.push(Entry {
                        ports,
                        table,
                        process: cell("process").into(),
                        team: cell("owning team").into(),
                        line,
                    });
                }
            }
        }
        let stated = re!(r"(?i)\bports (\d+ ?- ?\d+) are (?:available|open|reserved)");
        let mut open: Vec<_> = stated.each(&text).filter_map(|[ports]| range(ports)).collect();
        if open.is_empty() {
            open.push(GENERAL_USE);
        }
        any.then_some(Self { entries, open }).ok_or(RegistryError::NoTable)
    }

    pub(super) fn at(&self, port: u16) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.ports.contains(&port))
    }

    pub(super) fn is_open(&self, port: u16) -> bool {
        self.open.iter().any(|range| range.contains(&port))
    }
}

impl Table {
    fn under(heading: &str) -> Self {
        let known = [
            ("previous", Self::Retired),
            ("retired", Self::Retired),
            ("local", Self::Loopback),
            ("loopback", Self::Loopback),
            ("udp", Self::Udp),
        ];
        known.into_iter().find(|(word, _)| heading.contains(word)).map_or(Self::Tcp, |(_, table)| table)
    }
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

impl Entry {
    pub fn holds(&self, protocol: &str) -> bool {
        match self.table {
            Table::Tcp | Table::Loopback => protocol == "TCP",
            Table::Udp => protocol == "UDP",
            Table::Retired => false,
        }
    }

    /// A process is described in free words, so this is a judgement: `names` has all of a hyphenated
    /// name that the description starts with, or most of its words.
    pub fn describes(&self, names: &str) -> bool {
        let names = words(names);
        let known = |word: &&String| {
            names.iter().any(|name| name == *word || word.len() > 2 && name.starts_with(*word))
        };
        let all_known = |term: &str| words(term).iter().all(|word| known(&word));
        let filler = ["various", "driver", "drivers", "internal"];
        let terms: Vec<_> = self
            .process
            .split_whitespace()
            .filter(|term| words(term).iter().any(|word| !filler.contains(&word.as_str())))
            .collect();
        terms.first().is_some_and(|first| first.contains('-') && all_known(first))
            || 2 * terms.iter().filter(|term| all_known(term)).count() > terms.len()
    }
}
