//! Kubernetes' quantity and semver libraries, which share their comparisons.

use std::sync::Arc;

use semver::Version;

use crate::Quantity;
use crate::cel::meter::{Meter, Outcome, fault};
use crate::cel::value::Val::{self, Bool, Double, Int, Semver, Str};

pub const SIGNATURES: &str = "quantity/1 isQuantity/1 .sign/0 sign/1 .isInteger/0 .asInteger/0 \
    .asApproximateFloat/0 .add/1 .sub/1 .isGreaterThan/1 .isLessThan/1 .compareTo/1 \
    semver/12 isSemver/12 .major/0 .minor/0 .patch/0";

const NANOS: i128 = 1_000_000_000;

pub fn call(name: &str, arguments: &[Val], _: &mut Meter) -> Outcome<Option<Val>> {
    let part = |number: u64| i64::try_from(number).map(Int).map_err(|_| fault("integer overflow"));
    Ok(Some(match (name, arguments) {
        ("quantity", [Str(text)]) => {
            Val::Quantity(Arc::new(text.parse::<Quantity>().map_err(|error| fault(error.to_string()))?))
        }
        ("isQuantity", [Str(text)]) => Bool(text.parse::<Quantity>().is_ok()),
        ("sign", [Val::Quantity(amount)]) => Int(amount.nanos().signum() as i64),
        ("isInteger", [Val::Quantity(amount)]) => Bool(integer(amount).is_some()),
        ("asInteger", [Val::Quantity(amount)]) => {
            Int(integer(amount).ok_or_else(|| fault(format!("{amount} is not an integer of 64 bits")))?)
        }
        ("asApproximateFloat", [Val::Quantity(amount)]) => Double(amount.nanos() as f64 / NANOS as f64),
        ("add" | "sub", [Val::Quantity(amount), other]) => {
            let other = match other {
                Val::Quantity(other) => other.nanos(),
                Int(other) => i128::from(*other) * NANOS,
                _ => return Ok(None),
            };
            let sum = amount.nanos().checked_add(if name == "add" { other } else { -other });
            let sum = sum.filter(|sum| *sum != i128::MIN).ok_or_else(|| fault("quantity overflow"))?;
            Val::Quantity(Arc::new(Quantity::from_nanos(sum)))
        }
        ("isGreaterThan" | "isLessThan" | "compareTo", [a, b]) => {
            let order = match (a, b) {
                (Val::Quantity(a), Val::Quantity(b)) => a.nanos().cmp(&b.nanos()),
                (Semver(a), Semver(b)) => a.cmp_precedence(b),
                _ => return Ok(None),
            };
            match name {
                "isGreaterThan" => Bool(order.is_gt()),
                "isLessThan" => Bool(order.is_lt()),
                _ => Int(order as i64),
            }
        }
        ("semver" | "isSemver", [Str(text), lenient @ ..]) if matches!(lenient, [] | [Bool(_)]) => {
            let parsed =
                if lenient == [Bool(true)] { normalised(text).parse() } else { Version::parse(text) };
            match (name, parsed) {
                ("isSemver", parsed) => Bool(parsed.is_ok()),
                (_, Ok(version)) => Semver(Arc::new(version)),
                (_, Err(error)) => return Err(fault(format!("{text:?} is not a semantic version: {error}"))),
            }
        }
        ("major", [Semver(version)]) => part(version.major)?,
        ("minor", [Semver(version)]) => part(version.minor)?,
        ("patch", [Semver(version)]) => part(version.patch)?,
        _ => return Ok(None),
    }))
}

fn integer(amount: &Quantity) -> Option<i64> {
    (amount.nanos() % NANOS == 0).then(|| (amount.nanos() / NANOS).try_into().ok()).flatten()
}

/// Drops a leading `v` and leading zeros, and supplies a missing minor or patch number.
fn normalised(text: &str) -> String {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (core, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let number = |part: &str| part.parse::<u64>().map_or_else(|_| part.into(), |number| number.to_string());
    let mut parts: Vec<String> = core.splitn(3, '.').map(number).collect();
    if suffix.is_empty() {
        parts.resize(3, "0".into());
    }
    parts.join(".") + suffix
}
