//! CEL's string functions, its string extensions and Kubernetes' regex library. Positions count characters.

use crate::cel::meter::{Meter, Outcome, fault};
use crate::cel::value::Val::{self, Bool, Int, List, Str};
use crate::pattern::Pattern;

pub const SIGNATURES: &str = ".contains/1 .startsWith/1 .endsWith/1 .matches/1 matches/2 .find/1 .findAll/12 \
    .charAt/1 .indexOf/12 .lastIndexOf/12 .lowerAscii/0 .upperAscii/0 .replace/23 .split/12 .substring/12 \
    .trim/0 .reverse/0 .join/01 .format/1 strings.quote/1";

pub fn call(name: &str, arguments: &[Val], meter: &mut Meter) -> Outcome<Option<Val>> {
    let (text, rest): (&str, _) = match arguments {
        [Str(text), rest @ ..] => (text, rest),
        [List(items)] if name == "join" => return join(items, "", meter),
        [List(items), Str(separator)] if name == "join" => return join(items, separator, meter),
        _ => return Ok(None),
    };
    Ok(Some(match (name, rest) {
        ("contains", [Str(part)]) => Bool(text.contains(&**part)),
        ("startsWith", [Str(part)]) => Bool(text.starts_with(&**part)),
        ("endsWith", [Str(part)]) => Bool(text.ends_with(&**part)),
        ("matches" | "find" | "findAll", [pattern, limit @ ..]) if matches!(limit, [] | [Int(_)]) => {
            match pattern {
                Val::Pattern(pattern) => search(name, pattern, text, most(limit), meter)?,
                Str(source) => search(name, &meter.pattern(source)?, text, most(limit), meter)?,
                _ => return Ok(None),
            }
        }
        ("charAt", [Int(at)]) => text[offset(text, *at)?..].chars().take(1).collect::<String>().into(),
        ("indexOf", [Str(part)]) => position(text, text.find(&**part)),
        ("indexOf", [Str(part), Int(from)]) => {
            let from = offset(text, *from)?;
            position(text, text[from..].find(&**part).map(|at| from + at))
        }
        ("lastIndexOf", [Str(part)]) => position(text, text.rfind(&**part)),
        ("lastIndexOf", [Str(part), Int(from)]) => {
            let end = text.floor_char_boundary(offset(text, *from)? + part.len());
            position(text, text[..end].rfind(&**part))
        }
        ("lowerAscii", []) => text.to_ascii_lowercase().into(),
        ("upperAscii", []) => text.to_ascii_uppercase().into(),
        ("replace", [Str(old), Str(new), limit @ ..]) if matches!(limit, [] | [Int(_)]) => {
            let count = text.matches(&**old).take(most(limit)).count();
            meter.spend_bytes(count.saturating_mul(new.len() + 4))?;
            text.replacen(&**old, new, count).into()
        }
        ("split", [Str(separator), limit @ ..]) if matches!(limit, [] | [Int(_)]) => {
            meter.spend(text.matches(&**separator).take(most(limit)).count())?;
            split(text, separator, most(limit))
        }
        ("substring", [Int(start)]) => text[offset(text, *start)?..].into(),
        ("substring", [Int(start), Int(end)]) => {
            let part = text.get(offset(text, *start)?..offset(text, *end)?);
            part.ok_or_else(|| fault(format!("substring({start}, {end}) ends before it starts")))?.into()
        }
        ("trim", []) => text.trim().into(),
        ("reverse", []) => text.chars().rev().collect::<String>().into(),
        ("format", [List(values)]) => super::printf::format(text, values, meter)?.into(),
        ("strings.quote", []) => quote(text).into(),
        _ => return Ok(None),
    }))
}

/// A missing or negative limit means none.
fn most(limit: &[Val]) -> usize {
    limit.first().and_then(|limit| usize::try_from(limit.whole()?).ok()).unwrap_or(usize::MAX)
}

fn offset(text: &str, index: i64) -> Outcome<usize> {
    let mut offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let found = usize::try_from(index).ok().and_then(|index| offsets.nth(index));
    found.ok_or_else(|| fault(format!("index out of range: {index}")))
}

fn position(text: &str, offset: Option<usize>) -> Val {
    offset.map_or(Int(-1), |at| Val::count(text[..at].chars().count()))
}

fn search(name: &str, pattern: &Pattern, text: &str, most: usize, meter: &mut Meter) -> Outcome {
    meter.spend(pattern.price_of_search(text))?;
    match name {
        "matches" => Ok(Bool(pattern.regex.is_match(text))),
        "find" => Ok(pattern.regex.find(text).map_or("", |found| found.as_str()).into()),
        _ => {
            // Each further search may read to the end again.
            let all = pattern.regex.find_iter(text).take(most).map(|found| {
                meter.spend(pattern.price_of_search(&text[found.end()..])).map(|()| found.as_str().into())
            });
            all.collect::<Outcome<_>>().map(List)
        }
    }
}

fn split(text: &str, separator: &str, most: usize) -> Val {
    if !separator.is_empty() {
        return List(text.splitn(most, separator).map(Val::from).collect());
    }
    let letters = text.char_indices().take(most).enumerate().map(|(count, (at, letter))| {
        if count + 1 == most { &text[at..] } else { &text[at..at + letter.len_utf8()] }
    });
    List(letters.map(Val::from).collect())
}

fn join(items: &[Val], separator: &str, meter: &mut Meter) -> Outcome<Option<Val>> {
    meter.spend_bytes(items.len().saturating_mul(separator.len()))?;
    let parts = items.iter().map(|item| if let Str(text) = item { Some(&**text) } else { None });
    Ok(parts.collect::<Option<Vec<_>>>().map(|parts| parts.join(separator).into()))
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(at) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[at])]),
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
