//! `"%s of %d".format([...])`, from CEL's string extensions.

use crate::cel::meter::{Meter, Outcome, fault};
use crate::cel::value::Val;

const MAX_PRECISION: usize = 100;

pub fn format(template: &str, values: &[Val], meter: &mut Meter) -> Outcome<String> {
    let (mut text, mut values) = (String::new(), values.iter());
    let mut rest = template;
    while let Some((before, clause)) = rest.split_once('%') {
        text += before;
        let tail = clause.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit());
        let precision = match &clause[..clause.len() - tail.len()] {
            "" => Some(6),
            given => given.strip_prefix('.').and_then(|digits| digits.parse().ok()),
        };
        let precision = precision.filter(|precision| *precision <= MAX_PRECISION);
        let precision =
            precision.ok_or_else(|| fault(format!("a precision runs from .0 to .{MAX_PRECISION}")))?;
        let verb = tail.chars().next().ok_or_else(|| fault("the format ends within a clause"))?;
        rest = &tail[verb.len_utf8()..];
        if verb == '%' {
            text.push('%');
            continue;
        }
        let value = values.next().ok_or_else(|| fault("the format has more clauses than values"))?;
        let refusal = || fault(format!("%{verb} cannot format a value of type {}", value.type_name()));
        let written = write(verb, precision, value, meter)?.ok_or_else(refusal)?;
        meter.spend_bytes(written.len())?;
        text += &written;
    }
    Ok(text + rest)
}

fn write(verb: char, precision: usize, value: &Val, meter: &mut Meter) -> Outcome<Option<String>> {
    let signed = |digits: fn(u128) -> String| {
        value
            .whole()
            .map(|number| format!("{}{}", if number < 0 { "-" } else { "" }, digits(number.unsigned_abs())))
    };
    let hex = |bytes: &[u8]| Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect());
    Ok(match (verb, value) {
        ('s', _) => Some(plain(value, meter)?),
        ('d', _) => value.number().and(value.spelling()),
        ('f', _) => value.number().map(|number| format!("{number:.precision$}")),
        ('e', _) => value.number().and_then(|number| {
            let text = format!("{number:.precision$e}");
            let (mantissa, exponent) = text.split_once('e')?;
            Some(format!("{mantissa}e{:+03}", exponent.parse::<i32>().ok()?))
        }),
        ('b', Val::Bool(truth)) => Some(u8::from(*truth).to_string()),
        ('b', _) => signed(|number| format!("{number:b}")),
        ('o', _) => signed(|number| format!("{number:o}")),
        ('x', Val::Str(text)) => hex(text.as_bytes()),
        ('x', Val::Bytes(bytes)) => hex(bytes),
        ('x', _) => signed(|number| format!("{number:x}")),
        ('X', _) => write('x', precision, value, meter)?.map(|text| text.to_ascii_uppercase()),
        _ => None,
    })
}

fn plain(value: &Val, meter: &mut Meter) -> Outcome<String> {
    let text = match value {
        Val::List(items) => {
            let items: Outcome<Vec<_>> = items.iter().map(|item| plain(item, meter)).collect();
            format!("[{}]", items?.join(", "))
        }
        Val::Map(entries) => {
            let entry =
                |(key, value)| Ok(format!("{}: {}", plain(&Val::from(key), meter)?, plain(value, meter)?));
            format!("{{{}}}", entries.iter().map(entry).collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Val::Optional(Some(inner)) => plain(inner, meter)?,
        other => other.spelling().unwrap_or_else(|| "null".into()),
    };
    meter.spend_bytes(text.len()).map(|()| text)
}
