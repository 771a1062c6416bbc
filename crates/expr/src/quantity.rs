//! Resource quantities such as `1500m` and `32Gi`, with exact arithmetic and Kubernetes' canonical spelling.

use std::fmt;
use std::str::FromStr;

const NANOS: i128 = 1_000_000_000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quantity {
    nanos: i128,
    style: Style,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Style {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 500m or 16Gi, or is too large")]
pub struct InvalidQuantity(String);

impl Quantity {
    /// In billionths, the finest unit there is.
    pub fn nanos(self) -> i128 {
        self.nanos
    }

    pub fn times(self, count: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(count.into()), ..self }
    }

    pub(crate) fn from_nanos(nanos: i128) -> Self {
        Self { nanos, style: Style::Decimal }
    }
}

/// The sum is written in the style of the first term that is not zero.
impl std::ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        let style = if self.nanos == 0 { other.style } else { self.style };
        *self = Self { nanos: self.nanos.saturating_add(other.nanos), style };
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse(text).ok_or_else(|| InvalidQuantity(text.into()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|at| at as i32);
    let (style, doublings, exponent) = match (position(&DECIMAL), position(&BINARY)) {
        (Some(at), _) => (Style::Decimal, 0, 3 * (at - 3)),
        (_, Some(at)) => (Style::Binary, 10 * at, 0),
        _ => (Style::Exponent, 0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let scaled = digits.checked_mul(1 << doublings)?;
    let shift = exponent + 9 - i32::try_from(fraction.len()).ok()?;
    let nanos = match 10u128.checked_pow(shift.unsigned_abs()) {
        // What is too fine to hold is rounded up, so that a request for something never becomes one for nothing.
        power if shift < 0 => scaled.div_ceil(power.unwrap_or(u128::MAX)),
        power => scaled.checked_mul(power?)?,
    };
    let nanos = i128::try_from(nanos).ok()?;
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, style })
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduce = |mut value: i128, base: i128, steps: usize| {
            let mut step = 0;
            while value % base == 0 && step + 1 < steps {
                (value, step) = (value / base, step + 1);
            }
            (value, step)
        };
        let whole = self.nanos % NANOS == 0 && (self.nanos / NANOS).abs() >= 1024;
        match (self.style, reduce(self.nanos, 1000, DECIMAL.len())) {
            (_, (0, _)) => f.write_str("0"),
            (Style::Binary, _) if whole => {
                let (value, step) = reduce(self.nanos / NANOS, 1024, BINARY.len());
                write!(f, "{value}{}", BINARY[step])
            }
            (Style::Exponent, (value, step)) if step != 3 => write!(f, "{value}e{}", 3 * (step as i32 - 3)),
            (_, (value, step)) => write!(f, "{value}{}", DECIMAL[step]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact_and_canonical() {
        for (terms, sum) in [
            ("1500m 500m", "2"),
            ("0.1 0.2", "300m"),
            ("1.5Gi", "1536Mi"),
            ("16393412Ki 16393412Ki", "32786824Ki"),
            ("1Gi 1", "1073741825"),
            ("0 512Mi 512Mi", "1Gi"),
            ("110 890", "1k"),
            ("9007199254740993 2", "9007199254740995"),
            ("0.5Ki", "512"),
            ("12e6 1E6", "13e6"),
            ("1E", "1E"),
            ("1e-30", "1e-9"),
            ("+.5 -1.", "-500m"),
            ("1 -1", "0"),
        ] {
            let mut total = Quantity::default();
            terms.split(' ').for_each(|term| total += term.parse().unwrap());
            assert_eq!(total.to_string(), sum, "{terms}");
        }
    }

    #[test]
    fn anything_else_is_an_error() {
        for text in ["", ".", "Gi", "1GB", "1 Gi", "1.2.3", "--1", "1e", "1e99", "1K", "é", &"9".repeat(60)]
        {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
