//! Operators, conversions and optionals, with Open Cluster Management's `hasConditions` and `parseJSON`.

use serde_json::Value;

use crate::cel::meter::{Meter, Outcome, fault};
use crate::cel::value::Val::{Bool, Bytes, Double, Duration, Int, List, Map, Null, Optional, Str, Uint};
use crate::cel::value::{Key, Val};
use crate::place::Comparison;

pub const SIGNATURES: &str = "_==_/2 _!=_/2 _<_/2 _<=_/2 _>_/2 _>=_/2 _+_/2 _-_/2 _*_/2 _/_/2 _%_/2 !_/1 -_/1 @in/2 \
    .size/0 size/1 type/1 dyn/1 int/1 uint/1 double/1 string/1 bytes/1 bool/1 \
    optional.of/1 optional.ofNonZeroValue/1 optional.none/0 optional.unwrap/1 .unwrapOpt/0 .hasValue/0 .value/0 \
    hasConditions/1 .parseJSON/0";

pub fn call(name: &str, arguments: &[Val], meter: &mut Meter) -> Outcome<Option<Val>> {
    Ok(Some(match (name, arguments) {
        ("_==_", [a, b]) => Bool(a == b),
        ("_!=_", [a, b]) => Bool(a != b),
        ("_<_" | "_<=_" | "_>_" | "_>=_", [a, b]) => {
            let order = a.order(b);
            let comparable = order.is_some() || a.number().and(b.number()).is_some();
            let comparison =
                Comparison::SYMBOLS.into_iter().find(|(symbol, _)| *symbol == name.trim_matches('_'));
            return Ok(comparison
                .filter(|_| comparable)
                .map(|(_, comparison)| Bool(comparison.accepts(order))));
        }
        ("_+_" | "_-_" | "_*_" | "_/_" | "_%_", [a, b]) => return arithmetic(name, a, b),
        ("!_", [Bool(truth)]) => Bool(!truth),
        ("-_", [Int(number)]) => Int(number.checked_neg().ok_or_else(|| fault("integer overflow"))?),
        ("-_", [Double(number)]) => Double(-number),
        ("@in", [item, List(items)]) => Bool(items.contains(item)),
        ("@in", [key, Map(entries)]) => Bool(key.key().is_ok_and(|key| entries.contains_key(&key))),
        ("size", [Str(text)]) => Val::count(text.chars().count()),
        ("size", [Bytes(bytes)]) => Val::count(bytes.len()),
        ("size", [List(items)]) => Val::count(items.len()),
        ("size", [Map(entries)]) => Val::count(entries.len()),
        ("type", [value]) => Val::Type(value.type_name()),
        ("dyn", [value]) => value.clone(),
        ("int" | "uint" | "double" | "string" | "bytes" | "bool", [value]) => convert(name, value)
            .ok_or_else(|| {
                let spelling = value.spelling().map(|text| format!(" {text:?}")).unwrap_or_default();
                fault(format!("{name}() cannot convert the {}{spelling}", value.type_name()))
            })?,
        ("optional.of", [value]) => Val::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Val::optional((!is_zero(value)).then(|| value.clone())),
        ("optional.none", []) => Optional(None),
        ("optional.unwrap" | "unwrapOpt", [List(items)]) => {
            let inner = items.iter().map(|item| if let Optional(inner) = item { Some(inner) } else { None });
            let Some(inner) = inner.collect::<Option<Vec<_>>>() else { return Ok(None) };
            List(inner.into_iter().filter_map(|inner| inner.as_deref().cloned()).collect())
        }
        ("hasValue", [Optional(inner)]) => Bool(inner.is_some()),
        ("value", [Optional(inner)]) => {
            inner.as_deref().cloned().ok_or_else(|| fault("the optional is empty"))?
        }
        ("hasConditions", [Map(status)]) => {
            Bool(matches!(status.get(&Key::Str("conditions".into())), Some(List(items)) if !items.is_empty()))
        }
        ("hasConditions", [_]) => Bool(false),
        ("parseJSON", [Str(text)]) => {
            meter.spend(text.len() / 2 + 32 * text.matches('{').count())?;
            let parsed = serde_json::from_str(text).map_err(|error| fault(format!("parseJSON: {error}")))?;
            (&with_doubles(parsed)).into()
        }
        _ => return Ok(None),
    }))
}

pub fn arithmetic(name: &str, a: &Val, b: &Val) -> Outcome<Option<Val>> {
    let whole = |a: i128, b: i128| match name {
        "_+_" => Ok(a + b),
        "_-_" => Ok(a - b),
        "_*_" => Ok(a.saturating_mul(b)),
        "_/_" => a.checked_div(b).ok_or_else(|| fault("division by zero")),
        _ => a.checked_rem(b).ok_or_else(|| fault("modulus by zero")),
    };
    let overflow = |_| fault("integer overflow");
    Ok(Some(match (name, a, b) {
        (_, &Int(a), &Int(b)) => Int(whole(a.into(), b.into())?.try_into().map_err(overflow)?),
        (_, &Uint(a), &Uint(b)) => Uint(whole(a.into(), b.into())?.try_into().map_err(overflow)?),
        ("_+_" | "_-_", &Duration(a), &Duration(b)) => {
            Duration(whole(a.into(), b.into())?.try_into().map_err(overflow)?)
        }
        ("_+_", Double(a), Double(b)) => Double(a + b),
        ("_-_", Double(a), Double(b)) => Double(a - b),
        ("_*_", Double(a), Double(b)) => Double(a * b),
        ("_/_", Double(a), Double(b)) => Double(a / b),
        ("_+_", Str(a), Str(b)) => [&**a, b].concat().into(),
        ("_+_", Bytes(a), Bytes(b)) => Bytes([&**a, b].concat().into()),
        ("_+_", List(a), List(b)) => List(a.iter().chain(b.iter()).cloned().collect()),
        _ => return Ok(None),
    }))
}

fn convert(name: &str, value: &Val) -> Option<Val> {
    let whole = || match value {
        Str(text) => text.parse().ok(),
        Double(number) => number.is_finite().then_some(*number as i128),
        Val::Time(time) => Some(time.as_second().into()),
        Duration(nanos) => Some((*nanos).into()),
        other => other.whole(),
    };
    Some(match (name, value) {
        ("int", _) => Int(whole()?.try_into().ok()?),
        ("uint", _) => Uint(whole()?.try_into().ok()?),
        ("double", Str(text)) => Double(text.parse().ok()?),
        ("double", _) => Double(value.number()?),
        ("string", _) => value.spelling()?.into(),
        ("bytes", Str(text)) => Bytes(text.as_bytes().into()),
        ("bytes", Bytes(_)) | ("bool", Bool(_)) => value.clone(),
        ("bool", Str(text)) => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Bool(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Bool(false),
            _ => return None,
        },
        _ => return None,
    })
}

fn is_zero(value: &Val) -> bool {
    match value {
        Null | Bool(false) | Duration(0) => true,
        Str(text) => text.is_empty(),
        Bytes(bytes) => bytes.is_empty(),
        List(items) => items.is_empty(),
        Map(entries) => entries.is_empty(),
        other => other.number() == Some(0.0),
    }
}

/// Go reads every JSON number as a double, and arithmetic written for it relies on that.
fn with_doubles(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(with_doubles).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, with_doubles(value))).collect()
        }
        other => other,
    }
}
