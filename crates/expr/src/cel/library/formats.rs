//! Kubernetes' format library: `format.dns1123Label().validate(text)` is empty, or holds what is wrong.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Link;
use crate::cel::meter::{Meter, Outcome};
use crate::cel::value::Val::{self, Format, Str};

pub const SIGNATURES: &str = "format.named/1 .validate/1 format.dns1123Label/0 format.dns1123Subdomain/0 \
    format.dns1035Label/0 format.qualifiedName/0 format.dns1123LabelPrefix/0 format.dns1123SubdomainPrefix/0 \
    format.dns1035LabelPrefix/0 format.labelValue/0 format.uri/0 format.uuid/0 format.byte/0 format.date/0 \
    format.datetime/0";

pub fn call(name: &str, arguments: &[Val], meter: &mut Meter) -> Outcome<Option<Val>> {
    Ok(match (name, arguments) {
        ("format.named", [Str(name)]) => Some(Val::optional(named(name))),
        ("validate", [Format(format), Str(text)]) => {
            meter.spend(text.len())?;
            let complaint =
                unmet(format, text).map(|rule| Val::List([format!("must be {rule}").into()].into()));
            Some(Val::optional(complaint))
        }
        (_, []) => name.strip_prefix("format.").and_then(named),
        _ => None,
    })
}

fn named(name: &str) -> Option<Val> {
    let mut names =
        SIGNATURES.split(' ').filter_map(|entry| entry.strip_prefix("format.")?.strip_suffix("/0"));
    names.find(|known| *known == name).map(Format)
}

fn unmet(format: &str, text: &str) -> Option<&'static str> {
    if let Some(format) = format.strip_suffix("Prefix") {
        // Something will be appended, so the text may end in a dash.
        let completed = text.strip_suffix('-').filter(|stem| !stem.is_empty()).map(|stem| format!("{stem}a"));
        return unmet(format, completed.as_deref().unwrap_or(text));
    }
    let (met, rule) = match format {
        "dns1123Label" => (
            text.len() <= 63 && is_label(text),
            "at most 63 lower-case letters, digits and dashes, with no dash at either end",
        ),
        "dns1035Label" => (
            text.len() <= 63 && is_label(text) && text.starts_with(char::is_alphabetic),
            "at most 63 lower-case letters, digits and dashes, starting with a letter and not ending in a dash",
        ),
        "dns1123Subdomain" => {
            (is_subdomain(text), "DNS labels joined by dots, at most 253 characters in all")
        }
        "qualifiedName" => (
            text.split_once('/')
                .map_or(is_name(text), |(prefix, name)| is_subdomain(prefix) && is_name(name)),
            "a name of at most 63 letters, digits, '-', '_' and '.', optionally after a DNS subdomain and '/'",
        ),
        "labelValue" => (
            text.is_empty() || is_name(text),
            "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at either end",
        ),
        "uri" => (Link::parse(text).is_some(), "an absolute URL or path"),
        "uuid" => (is_uuid(text), "a UUID"),
        "byte" => (BASE64_STANDARD.decode(text).is_ok(), "base64"),
        "date" => {
            (text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(), "a date such as 2030-01-31")
        }
        _ => (text.parse::<jiff::Timestamp>().is_ok(), "an RFC 3339 timestamp"),
    };
    (!met).then_some(rule)
}

fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_uuid(text: &str) -> bool {
    let grouped =
        text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) || (text.len() == 32 && !text.contains('-'));
    grouped && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
