//! What a YAML scalar means to kubectl.
//!
//! That is YAML 1.1 with Go's number syntax: `yes` and `off` are booleans, `0644` is octal and
//! `1_000` is a number, but dates and `12:30` stay strings. An error is a cause and a remedy.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

pub type Refusal = (&'static str, &'static str);

const QUOTE_IT: &str = "put it in quotes if it is meant as text";

/// An unquoted scalar without a tag.
pub fn plain(text: &str) -> Result<Value, Refusal> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if is_not_finite(text) => return Err(("Kubernetes cannot store infinity or NaN", QUOTE_IT)),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| fraction(&digits)).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

/// A scalar with a tag. `core` is the name of a standard one, such as `int` for `!!int`.
pub fn tagged(text: &str, core: Option<&str>) -> Result<Value, Refusal> {
    let value = match core {
        Some("null") => Some(plain(text)?).filter(Value::is_null),
        Some("bool") => Some(plain(text)?).filter(Value::is_boolean),
        Some("int") => Some(plain(text)?).filter(|value| value.is_i64() || value.is_u64()),
        Some("float") => Some(plain(text)?).filter(Value::is_number),
        Some("binary") => {
            let bytes = STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
            bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map(Value::from)
        }
        _ => Some(text.into()),
    };
    value.ok_or(("the value does not fit its !! tag", "correct the value or remove the tag"))
}

/// kubectl sends `2.0` as `2`, so it is accepted where an integer is needed.
pub fn number(value: f64) -> Value {
    let whole = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
    if whole { (value as i64).into() } else { value.into() }
}

fn is_not_finite(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(unsigned(text), ".inf" | ".Inf" | ".INF")
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn integer(text: &str) -> Option<Value> {
    let magnitude = unsigned(text);
    let (radix, digits) = match magnitude.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &magnitude[2..]),
        [b'0', b'o' | b'O', ..] => (8, &magnitude[2..]),
        [b'0', b'b' | b'B', ..] => (2, &magnitude[2..]),
        [b'0', ..] => (8, magnitude),
        _ => (10, magnitude),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        0i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

/// Rust also parses `inf` and `nan`, and overflows to infinity. All of those are text to kubectl.
fn fraction(text: &str) -> Option<Value> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).map(number)
}
