//! Reads a log as a whole. One line proves little: it counts whether it is repeated, whether the log ends
//! with it, and whether anything worked afterwards.

use std::collections::HashMap;

use crate::clue::{Origin, Scene};
use crate::rules::{self, Reading};
use crate::snapshot::Log;
use crate::text::{clip, log};
use crate::verdict::Verdict;
use crate::{Cause, Noise};

/// A log that differs on every line is read no further back than this many distinct alarming lines.
const DISTINCT_LINES: usize = 5000;
/// So many write conflicts are a fight, and fewer are retries.
const SUSTAINED: usize = 3;
pub const RETRIED: &str =
    "A write met a newer version and is retried, which is how Kubernetes is meant to work.";

pub struct Heard {
    pub verdict: Verdict,
    pub count: usize,
    /// How many lines follow its last one.
    pub from_end: usize,
    /// A later line says that something has worked.
    pub recovered: bool,
}

pub fn hear(scene: Scene, said: &Log, noise: &mut Vec<Noise>) -> Vec<Heard> {
    let mut heard: Vec<Heard> = Vec::new();
    // For each shape of line, its place in `heard`.
    let mut known: HashMap<String, Option<usize>> = HashMap::new();
    let mut worked = false;
    let lines = said.lines.iter().rev().filter(|(_, line)| !log::is_frame(line));
    for (from_end, (number, line)) in lines.enumerate() {
        if !said.pasted && !log::is_alarming(line) || known.len() >= DISTINCT_LINES {
            worked = worked || log::is_success(line);
            continue;
        }
        let shape: String = line.chars().filter(|c| !c.is_ascii_digit()).collect();
        let place = *known.entry(shape).or_insert_with(|| {
            let (origin, source) = match said.pasted {
                true => (Origin::Paste, format!("{}:{number}", said.source)),
                false => (Origin::Log, said.source.to_string()),
            };
            // The place in the source tells a client library's warning from an error.
            let hint = if line.contains("warnings.go:") { "warnings.go:" } else { "" };
            let clue = scene.clue(origin, source, hint, &log::message(line), 0);
            let verdict = match rules::read(&clue) {
                Reading::Verdict(verdict) => *verdict,
                Reading::Noise(why) => {
                    noise.push(Noise { text: clue.excerpt(300), why: why.into() });
                    return None;
                }
                Reading::Nothing => return None,
            };
            // A line that names nothing is the rest of a message that does.
            let same = |held: &Heard| {
                let faults = [&held.verdict.fault, &verdict.fault];
                held.verdict.cause == verdict.cause
                    && (faults[0] == faults[1] || faults.contains(&&String::new()))
            };
            let place = heard.iter().position(same);
            match place {
                Some(place) => heard[place].verdict.merge(verdict),
                None => heard.push(Heard { verdict, count: 0, from_end, recovered: worked }),
            }
            place.or(Some(heard.len() - 1))
        });
        match place {
            Some(place) => heard[place].count += 1,
            None => worked = worked || log::is_success(line),
        }
    }
    let conflicts: usize =
        heard.iter().filter(|it| it.verdict.cause == Cause::WriteConflict).map(|it| it.count).sum();
    heard.retain(|it| {
        let retried = it.verdict.cause == Cause::WriteConflict
            && (conflicts < SUSTAINED || it.recovered && conflicts < 2 * SUSTAINED);
        if retried {
            noise.push(as_noise(&it.verdict, RETRIED));
        }
        !retried
    });
    heard
}

pub fn as_noise(verdict: &Verdict, why: &str) -> Noise {
    Noise {
        text: clip(verdict.evidence.first().map_or(&verdict.what, |evidence| &evidence.text), 300),
        why: why.into(),
    }
}
