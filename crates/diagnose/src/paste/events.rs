//! Rows of events, as `describe`, `get events` and `events` print them.

use crate::snapshot::Event;
use crate::{Subject, kinds};

pub fn is_row(line: &str) -> bool {
    (line.contains("Normal") || line.contains("Warning")) && parts(line).is_some()
}

/// What stands before the type, the type, the reason and the rest.
fn parts(line: &str) -> Option<[&str; 4]> {
    re!(r"^\s*((?:[a-z][\w-]*\s+)?(?:\d|<unknown>|<invalid>).{0,160}?\s)?(Normal|Warning)\s+([A-Z][A-Za-z0-9]+)\s+(\S.*)$").groups(line)
}

/// `about` is empty unless the row names its object. Its kind may be known from who reported it.
pub fn read(line: &str) -> Option<Event> {
    let [before, kind, reason, rest] = parts(line)?;
    let timed =
        re!(r"^((?:\d+[smhdy])+|<\w+>)(?:\s+\(x\d+ over [^)]*\))?\s+(?:([a-z][\w./-]*(?:, [\w.-]+)?)\s+)?");
    let named = re!(r"^([A-Za-z.]+)/([\w.:-]+)\s+");
    let mut event = Event { warning: kind == "Warning", reason: reason.into(), ..Event::default() };
    let (age, taken) = match (timed.groups(rest), named.groups(rest)) {
        (Some([age, from]), _) => {
            event.about.kind = reporter(from).into();
            (age, timed.spans(rest).next())
        }
        (_, Some([kind, name])) => {
            let namespace = re!(r"^([a-z][\w-]*)\s").find(before).unwrap_or_default();
            event.about = Subject::new(kinds::typed(kind).map_or(kind, |kind| kind.name), namespace, name);
            (before, named.spans(rest).next())
        }
        _ => (before, None),
    };
    event.message = rest[taken.map_or(0, |span| span.end)..].into();
    // Rows of `get events` do not say how often.
    event.count = re!(r"\(x(\d{1,7}) over")
        .find(line)
        .and_then(|count| count.parse().ok())
        .unwrap_or(i64::from(before.is_empty()));
    event.last = -seconds(re!(r"(?:^|\s)((?:\d+[smhdy])+)(?:\s|$)").find(age).unwrap_or_default());
    Some(event)
}

/// Of an age such as `3m20s`.
pub fn seconds(age: &str) -> i64 {
    let unit = |unit| {
        [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)]
            .iter()
            .find(|(name, _)| *name == unit)
            .map_or(31_536_000, |(_, length)| *length)
    };
    re!(r"(\d{1,6})([smhdy])")
        .each(age)
        .take(4)
        .map(|[count, name]| count.parse::<i64>().unwrap_or(0) * unit(name))
        .sum()
}

fn reporter(from: &str) -> &'static str {
    match from.split(',').next().unwrap_or_default() {
        "kubelet" | "default-scheduler" | "multus" | "attachdetach-controller" | "cluster-autoscaler" => {
            "Pod"
        }
        "persistentvolume-controller" => "PersistentVolumeClaim",
        other => other.strip_suffix("-controller").and_then(kinds::typed).map_or("", |kind| kind.name),
    }
}

#[test]
fn rows() {
    for (line, about, count, last, message) in [
        (
            "  Warning  Failed  2m1s (x4 over 9m)  kubelet, node-1  Error: it broke",
            "Pod",
            4,
            -121,
            "Error: it broke",
        ),
        ("Warning FailedScheduling <unknown> 0/1 nodes are available", "", 1, 0, "0/1 nodes are available"),
        (
            "shop  62s  Warning  FailedCreate  replicaset/api-5d  Error creating",
            "ReplicaSet shop/api-5d",
            0,
            -62,
            "Error creating",
        ),
    ] {
        let event = read(line).unwrap();
        assert_eq!(
            (event.about.to_string().as_str(), event.count, event.last, event.message.as_str()),
            (about, count, last, message)
        );
    }
}
