//! Puts the line breaks back into output that a form or a mail has run together.

use std::collections::BTreeSet;

use super::fields;

/// Shorter lines hold one thing.
const SUSPECT_BYTES: usize = 70;

pub fn split(line: &str) -> Vec<String> {
    if line.len() < SUSPECT_BYTES || !is_flattened(line) {
        return vec![line.into()];
    }
    let mut pieces = Vec::new();
    let mut rest = line;
    // JSON is whole as it stands, whatever its strings hold.
    while let Some((before, json, after)) = next_json(rest) {
        pieces.extend(at_starts(before));
        pieces.push(json.to_owned());
        rest = after;
    }
    pieces.extend(at_starts(rest));
    pieces
}

/// Where a log record, an event, a command or a table starts. The group is what starts there.
fn starts(text: &str) -> impl Iterator<Item = usize> {
    let start = re!(
        r#"\s>?(?:[IWEF]\d{4} \d\d:\d\d|\d{4}/\d\d/\d\d \d\d:\d\d:\d\d |\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?\s+\[?(?i:debug|info|warn|warning|error|fatal)\b|time="\d|level=(?:info|error|warning|fatal) msg=|(?:ERROR|INFO|FATAL|WARNING) [A-Za-z]|(?:\d+[smhd]\w*\s+)(?:Normal|Warning)\s+[A-Z]\w+\s+[\w.]+/|(?:Normal|Warning)\s+[A-Z]\w+\s+(?:\d+[smhd]|<)|(?:NAMESPACE\s+)?(?:NAME|LAST SEEN)\s+[A-Z]{3}|(?:\[[^\]]{1,60}\][$#]|[\w@:~./-]*[$#%]|❯)\s+(?:kubectl|oc|k|clusteradm|muster|helm|podman|docker|crictl|netstat|ss|ps|chroot|journalctl|cat|date|exit|sudo)\b|(?:kubectl|oc) (?:-\S+ \S+ )*(?:get|describe|logs) |[a-z.]+/[\w.-]+ (?:created|configured|drained)\b|Error from server|panic: )"#
    );
    start.spans(text).map(|span| span.start + 1)
}

fn is_flattened(line: &str) -> bool {
    let body = line.trim_start();
    let is_header = !body.contains(|c: char| c.is_ascii_lowercase());
    if is_header || body.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok() {
        return false;
    }
    // A record's own level follows its time.
    let own = if crate::text::log::is_record(line) { 48 } else { 0 };
    let keys: BTreeSet<_> = fields::keys_in(body).map(|span| &body[span]).collect();
    starts(body).any(|at| at > own)
        || keys.len() >= if body.starts_with("Name:") { 3 } else { 4 }
        || body.matches("{\"level\"").count() > 1
        || re!(r#"\{\s+"\w+":|^(?:status|metadata|Status|Events):\s+[\w-]+:?\s"#).is_match(body)
        || body.starts_with("NAME")
}

fn next_json(text: &str) -> Option<(&str, &str, &str)> {
    let opening = re!(r#"(?:^|\s)\{(?:\s+"|"(?:level|ts|time|apiVersion|kind|msg)")"#);
    opening.spans(text).take(200).find_map(|span| {
        let start = span.start + text[span].find('{')?;
        let mut values =
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<serde::de::IgnoredAny>();
        values.next()?.ok()?;
        let end = start + values.byte_offset();
        (!text[..start].trim_end_matches([' ', '|']).ends_with("configuration:"))
            .then(|| (&text[..start], &text[start..end], &text[end..]))
    })
}

fn cut(text: &str, places: impl Iterator<Item = usize>) -> Vec<&str> {
    let mut done = 0;
    let mut pieces: Vec<_> = places.map(|at| &text[std::mem::replace(&mut done, at)..at]).collect();
    pieces.push(&text[done..]);
    pieces
        .into_iter()
        .map(|piece| piece.trim().trim_start_matches('>').trim_end_matches(" >").trim_matches('`'))
        .filter(|piece| !piece.is_empty())
        .collect()
}

fn at_starts(text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    for piece in cut(text, starts(text)) {
        let is_message = crate::text::log::is_record(piece) || super::events::is_row(piece);
        // After a message, only the start of an object ends it.
        let object = re!(
            r"\s(?:Name:\s+\S+\s+Namespace:|apiVersion: \S+\s+(?:kind|items):|(?:status:\s+)?conditions:\s+- |Events:\s+Type)"
        );
        let first = object.spans(piece).next().map_or(piece.len(), |span| span.start);
        let (message, rest) = piece.split_at(if is_message { first } else { 0 });
        pieces.extend(Some(message.to_owned()).filter(|message| !message.is_empty()));
        for part in cut(rest, field_starts(rest).into_iter()) {
            let command = re!(r#"^(?:.{0,70}?(?:[$#%]|❯)\s+)?(?:kubectl|oc|k)(?:\s+(?:(?:get|describe)\s+[\w./-]+|-\S+|[a-z0-9][\w./,=:@-]*|\|[^|]{1,40}?\d+)){1,12}\s+"#).find(part);
            let (command, output) = part.split_at(command.map_or(0, command_end));
            pieces.extend(Some(command.to_owned()).filter(|command| !command.is_empty()));
            pieces.extend(
                if output.starts_with("NAME") { table(output) } else { vec![output] }
                    .into_iter()
                    .filter(|it| !it.is_empty())
                    .map(str::to_owned),
            );
        }
    }
    pieces
}

/// A command's last argument is followed by output that may start with small letters too. Its flags and
/// at most three other words are taken to be its own.
fn command_end(command: &str) -> usize {
    let program = re!(r"(?:^|\s)(?:kubectl|oc|k)\s").spans(command).next().map_or(0, |span| span.end);
    let (mut words, mut end, mut is_value) = (0, program, false);
    for word in command[program..].split_inclusive(' ') {
        let bare = word.trim();
        if !bare.is_empty() {
            words += usize::from(!is_value && !bare.starts_with(['-', '|']));
            if words > if command.contains(" logs ") { 2 } else { 3 } && !command[..end].contains('|') {
                break;
            }
            is_value = matches!(
                bare,
                "-n" | "-c"
                    | "-o"
                    | "-l"
                    | "--namespace"
                    | "--context"
                    | "--kubeconfig"
                    | "--tail"
                    | "--container"
            );
        }
        end += word.len();
    }
    end
}

fn field_starts(text: &str) -> Vec<usize> {
    let keys: Vec<_> = fields::keys_in(text).collect();
    if keys.iter().map(|span| &text[span.clone()]).collect::<BTreeSet<_>>().len() < 2 {
        return Vec::new();
    }
    let dashed = |at: usize| {
        text[..at]
            .trim_end()
            .strip_suffix('-')
            .filter(|before| before.is_empty() || before.ends_with(' '))
            .map_or(at, str::len)
    };
    let containers = re!(r"\s[a-z][\w-]*:\s+(?:Container ID|Image):").spans(text).map(|span| span.start + 1);
    let mut places: Vec<_> = keys.iter().map(|span| dashed(span.start)).chain(containers).collect();
    places.sort_unstable();
    places
}

/// A row ends with its last column, which is nearly always an age.
fn table(text: &str) -> Vec<&str> {
    let header = re!(r"^(?:[A-Z][A-Z()/_-]+\s+)+").find(text).map_or(text.len(), str::len);
    let end = match text[..header].trim_end() {
        it if it.ends_with("CONDITION") => re!(r"\s(?:Pending|Approved(?:,\w+)?|Denied)\s"),
        it if it.ends_with("PHASE") => {
            re!(r"\s(?:Succeeded|Failed|Pending|Installing|InstallReady|Replacing)\s")
        }
        it if it.ends_with("GATES") => re!(r"<none>\s+<none>\s"),
        it if it.ends_with("VERSION") => re!(r"\sv\d\S+\s"),
        _ => re!(r"\s\d+[smhdy](?:\d+[smhd])?\s"),
    };
    let ends = end
        .spans(&text[header..])
        .map(|span| header + span.end)
        .filter(|at| !text[*at..].starts_with("ago)"));
    let has_message = text[..header].contains("MESSAGE") || text[..header].trim_end().ends_with("STATUS");
    let ends = ends.filter(|at| {
        !has_message || text[*at..].trim_start().starts_with(|c: char| c.is_ascii_lowercase() || c == '>')
    });
    cut(text, std::iter::once(header).chain(ends))
}
