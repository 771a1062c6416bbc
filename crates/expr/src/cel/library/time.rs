//! Timestamps and durations. No function tells the present time.

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::cel::meter::{Meter, Outcome, fault};
use crate::cel::value::Val::{self, Duration, Int, Str, Time};

pub const SIGNATURES: &str = "timestamp/1 duration/1 _+_/2 _-_/2 .getFullYear/01 .getMonth/01 .getDate/01 \
    .getDayOfMonth/01 .getDayOfWeek/01 .getDayOfYear/01 .getHours/01 .getMinutes/01 .getSeconds/01 \
    .getMilliseconds/01";

const SECOND: i64 = 1_000_000_000;

pub fn call(name: &str, arguments: &[Val], _: &mut Meter) -> Outcome<Option<Val>> {
    let moment =
        |time: Result<Timestamp, jiff::Error>| time.map(Time).map_err(|error| fault(error.to_string()));
    let span = |span: SignedDuration| {
        span.as_nanos().try_into().map(Duration).map_err(|_| fault("duration overflow"))
    };
    Ok(Some(match (name, arguments) {
        ("timestamp", [value @ Time(_)]) | ("duration", [value @ Duration(_)]) => value.clone(),
        ("timestamp", [Str(text)]) => {
            Time(text.parse().map_err(|_| fault(format!("{text:?} is not an RFC 3339 timestamp")))?)
        }
        ("timestamp", [Int(second)]) => moment(Timestamp::from_second(*second))?,
        ("duration", [Str(text)]) => Duration(
            duration(text).ok_or_else(|| fault(format!("{text:?} is not a duration such as 1h30m")))?,
        ),
        ("_+_", [Time(time), Duration(nanos)] | [Duration(nanos), Time(time)]) => {
            moment(time.checked_add(SignedDuration::from_nanos(*nanos)))?
        }
        ("_-_", [Time(time), Duration(nanos)]) => {
            moment(time.checked_sub(SignedDuration::from_nanos(*nanos)))?
        }
        ("_-_", [Time(a), Time(b)]) => span(a.duration_since(*b))?,
        ("getHours", [Duration(nanos)]) => Int(nanos / (3600 * SECOND)),
        ("getMinutes", [Duration(nanos)]) => Int(nanos / (60 * SECOND)),
        ("getSeconds", [Duration(nanos)]) => Int(nanos / SECOND),
        ("getMilliseconds", [Duration(nanos)]) => Int(nanos / 1_000_000),
        (_, [Time(time)]) => return Ok(part(name, *time, Offset::UTC)),
        (_, [Time(time), Str(zone)]) if name.starts_with("get") => {
            let refusal = || fault(format!("the time zone {zone:?} is not UTC or an offset such as +02:00"));
            return Ok(part(name, *time, offset(zone).ok_or_else(refusal)?));
        }
        _ => return Ok(None),
    }))
}

fn part(name: &str, time: Timestamp, offset: Offset) -> Option<Val> {
    let civil = offset.to_datetime(time);
    Some(Int(match name {
        "getFullYear" => civil.year().into(),
        "getMonth" => (civil.month() - 1).into(),
        "getDate" => civil.day().into(),
        "getDayOfMonth" => (civil.day() - 1).into(),
        "getDayOfWeek" => civil.weekday().to_sunday_zero_offset().into(),
        "getDayOfYear" => (civil.day_of_year() - 1).into(),
        "getHours" => civil.hour().into(),
        "getMinutes" => civil.minute().into(),
        "getSeconds" => civil.second().into(),
        "getMilliseconds" => civil.millisecond().into(),
        _ => return None,
    }))
}

fn offset(zone: &str) -> Option<Offset> {
    if zone == "UTC" {
        return Some(Offset::UTC);
    }
    let (hours, minutes) = zone.trim_start_matches(['+', '-']).split_once(':')?;
    let seconds = i32::from(hours.parse::<u8>().ok()?) * 3600 + i32::from(minutes.parse::<u8>().ok()?) * 60;
    Offset::from_seconds(if zone.starts_with('-') { -seconds } else { seconds }).ok()
}

/// Go's notation, which is a subset of jiff's apart from a bare zero.
fn duration(text: &str) -> Option<i64> {
    match text {
        "0" => Some(0),
        _ => text.parse::<SignedDuration>().ok()?.as_nanos().try_into().ok(),
    }
}

/// A duration as CEL spells it: `90s`, `0.5s`.
pub fn seconds(nanos: i64) -> String {
    format!("{}s", nanos as f64 / SECOND as f64)
}
