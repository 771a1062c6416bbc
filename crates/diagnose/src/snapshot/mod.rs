//! Everything that is known about one cluster at one time, and what is known not to have been collected.
//! Dumps, pastes and live clusters all fill this one type.

pub mod kinds;
mod object;
mod slim;
mod specs;
mod want;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

pub use self::object::{Fields, Object, quantity, truth};
pub use self::want::{Want, logs_command};
use crate::text::log::{LINE_BYTES, is_alarming, is_frame, unstamped};
use crate::text::{clip, redact};
use crate::{Gap, Subject};

/// Of a long log, this many lines at its end are kept, and this many alarming ones before them.
const LAST_LINES: usize = 8;
const ALARMING_LINES: usize = 40;
const LOG_BYTES: usize = 2 * LINE_BYTES;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) objects: BTreeMap<Subject, Object>,
    pub(crate) events: Vec<Event>,
    pub(crate) logs: Vec<Log>,
    pub(crate) listeners: Vec<Listener>,
    /// The pasted lines that were read as fields of objects, in case those were misread.
    pub(crate) fields: Log,
    /// All the text that was pasted, for rules that look for a detail near their clue.
    pub(crate) pasted: String,
    /// What was collected whole, so that what is not in it does not exist.
    covered: HashSet<Want>,
    pub(crate) refused: BTreeMap<Want, String>,
    pub(crate) gaps: BTreeSet<Gap>,
    /// Values of Secrets, held only to be masked.
    pub(crate) secrets: BTreeSet<String>,
    /// The newest time in the input, or for a live cluster the clock.
    pub(crate) now: Option<Timestamp>,
    pub(crate) live: bool,
    pub(crate) sifted: bool,
    /// Whether healthy objects keep their specs, which only a forecast needs.
    pub(crate) specs: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub about: Subject,
    pub uid: String,
    pub container: String,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub count: i64,
    /// In seconds, larger for later. Only events of one input compare.
    pub last: i64,
}

/// A container's log, or a passage of a paste.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// Empty if the paste does not say.
    pub about: Subject,
    pub container: String,
    pub previous: bool,
    pub pasted: bool,
    /// A person's words, which may quote an error or only guess at one.
    pub prose: bool,
    pub source: Arc<str>,
    /// With their line numbers in a paste.
    pub lines: Vec<(usize, String)>,
}

/// A program that holds a port, from `netstat`, `ss` or `lsof`.
#[derive(Clone, Debug)]
pub struct Listener {
    pub port: String,
    pub program: String,
    pub pid: String,
    pub line: String,
}

impl Snapshot {
    pub fn live(now: Timestamp) -> Self {
        Self { now: Some(now), live: true, ..Self::default() }
    }

    /// Objects that are added from now on keep what [`crate::preflight`] and [`crate::ports`] read.
    pub fn keep_specs(&mut self) {
        self.specs = true;
    }

    /// Notes that clusters and works which are in order were left out, so those that it has are no fair sample.
    pub fn sift(&mut self) {
        self.sifted = true;
    }

    /// An empty one that keeps what this one does.
    pub(crate) fn blank(&self) -> Self {
        Self { specs: self.specs, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
            && self.events.is_empty()
            && self.logs.is_empty()
            && self.fields.lines.is_empty()
    }

    /// Adds an object or an event. It must have its `kind`.
    pub fn add(&mut self, body: Value, source: &Arc<str>) {
        self.insert(body, source, false);
    }

    pub(crate) fn insert(&mut self, mut body: Value, source: &Arc<str>, partial: bool) {
        if !self.live {
            self.now = self.now.max(newest(&body));
        }
        let kind = kinds::qualified(body.text("kind"), body.text("apiVersion"));
        if kind == "Event" {
            self.events.push(Event::of(&body));
            return;
        }
        let id = Subject::new(&kind, body.text("metadata.namespace"), body.text("metadata.name"));
        let slim = if self.specs { specs::slim_keeping_specs } else { slim::slim };
        self.secrets.extend(slim(&kind, &mut body));
        self.put(Object { id, body, source: source.clone(), partial });
    }

    /// Of two copies the whole one stays, and of two whole ones the same one whichever came first.
    fn put(&mut self, object: Object) {
        let rank = |object: &Object| (object.partial, object.source.clone());
        if self.objects.get(&object.id).is_none_or(|held| rank(&object) <= rank(held)) {
            self.objects.insert(object.id.clone(), object);
        }
    }

    /// Keeps the end of a container's log, and the alarming lines before that.
    pub fn add_log(&mut self, pod: Subject, container: &str, previous: bool, text: &str, source: Arc<str>) {
        let without_keys = text.contains("PRIVATE KEY").then(|| redact(text));
        let (mut lines, mut bytes) = (Vec::new(), 0);
        for line in without_keys.as_deref().unwrap_or(text).lines().rev().map(unstamped) {
            if (lines.len() < LAST_LINES || is_alarming(line)) && !is_frame(line) {
                bytes += line.len().min(LINE_BYTES);
                // A credential that is cut in two can no longer be recognised, so it goes first.
                lines.push((
                    0,
                    if line.len() > LINE_BYTES { clip(&redact(line), LINE_BYTES) } else { line.into() },
                ));
            }
            if lines.len() >= LAST_LINES + ALARMING_LINES || bytes > LOG_BYTES {
                break;
            }
        }
        lines.reverse();
        self.logs.push(Log {
            about: pod,
            container: container.into(),
            previous,
            source,
            lines,
            ..Log::default()
        });
    }

    /// Notes that everything wanted here has been added.
    pub fn cover(&mut self, want: Want) {
        self.covered.insert(want);
    }

    /// Notes that this could not be collected, so that it is neither asked for again nor taken to be absent.
    pub fn refuse(&mut self, want: Want, why: String) {
        self.refused.insert(want, why);
    }

    /// Notes a part of the input that was left out.
    pub fn skip(&mut self, what: String, why: String) {
        self.gaps.insert(Gap { what, why, command: String::new() });
    }

    pub fn skipped(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter()
    }

    pub fn covers(&self, want: &Want) -> bool {
        self.covered.contains(want) || want.wider().iter().any(|wider| self.covered.contains(wider))
    }

    pub fn is_refused(&self, want: &Want) -> bool {
        self.refused.contains_key(want)
    }

    /// The objects of a kind, as people type it, and a name. An empty namespace or name means any.
    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Vec<Subject> {
        self.objects.keys().filter(|id| is_called(id, kind, namespace, name)).cloned().collect()
    }

    /// The works that deliver such an object, to one cluster or with an empty name to any.
    pub fn delivering(&self, cluster: &str, kind: &str, namespace: &str, name: &str) -> Vec<Subject> {
        let named = |it: &Value| {
            is_called(
                &Subject::new(it.text("kind"), it.text("metadata.namespace"), it.text("metadata.name")),
                kind,
                namespace,
                name,
            )
        };
        let works = self.objects.values().filter(|it| is_called(&it.id, "ManifestWork", cluster, ""));
        works
            .filter(|work| work.items("spec.workload.manifests").iter().any(named))
            .map(|work| work.id.clone())
            .collect()
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        other.objects.into_values().for_each(|object| self.put(object));
        self.events.extend(other.events);
        self.logs.extend(other.logs);
        self.listeners.extend(other.listeners);
        if !other.fields.lines.is_empty() {
            self.fields = other.fields;
        }
        self.pasted.push_str(&other.pasted);
        self.covered.extend(other.covered);
        self.gaps.extend(other.gaps);
        self.secrets.extend(other.secrets);
        self.now = self.now.max(other.now);
    }
}

fn is_called(id: &Subject, kind: &str, namespace: &str, name: &str) -> bool {
    let of_kind = || match kinds::typed(kind) {
        Some(known) => known.name == id.kind,
        None => {
            let (own, typed) = (id.kind.to_lowercase(), kind.to_lowercase());
            let typed = typed.split('.').next().unwrap_or_default();
            [own.clone(), format!("{own}s"), format!("{own}es"), format!("{}ies", own.trim_end_matches('y'))]
                .iter()
                .any(|form| form == typed)
        }
    };
    (name.is_empty() || id.name == name)
        && (namespace.is_empty() || id.namespace.is_empty() || id.namespace == namespace)
        && of_kind()
}

impl Event {
    /// Both API groups of events.
    pub(crate) fn of(body: &Value) -> Self {
        let about = if body.has("regarding") { &body["regarding"] } else { &body["involvedObject"] };
        let times = [
            "series.lastObservedTime",
            "lastTimestamp",
            "deprecatedLastTimestamp",
            "eventTime",
            "metadata.creationTimestamp",
        ];
        let kind = kinds::qualified(about.text("kind"), about.text("apiVersion"));
        let global = kinds::named(&kind).is_some_and(|kind| !kind.namespaced);
        Self {
            about: Subject::new(&kind, if global { "" } else { about.text("namespace") }, about.text("name")),
            uid: about.text("uid").into(),
            container: about.text("fieldPath").split(['{', '}']).nth(1).unwrap_or_default().into(),
            warning: body["type"] != "Normal",
            reason: body.text("reason").into(),
            message: format!("{}{}", body.text("message"), body.text("note")),
            count: ["series.count", "count", "deprecatedCount"]
                .iter()
                .find_map(|path| body.number(path))
                .unwrap_or(1),
            last: times.iter().find_map(|path| body.time(path)).map_or(0, Timestamp::as_second),
        }
    }
}

/// The last time at which something is recorded to have happened. Deadlines and expiries lie ahead, so
/// they are not looked at.
fn newest(body: &Value) -> Option<Timestamp> {
    let own = [
        "metadata.creationTimestamp",
        "lastTimestamp",
        "eventTime",
        "series.lastObservedTime",
        "spec.renewTime",
    ];
    let conditions = body.items("status.conditions").iter().flat_map(|condition| {
        ["lastTransitionTime", "lastHeartbeatTime", "lastUpdateTime"].map(|key| condition.time(key))
    });
    let containers = body.items("status.containerStatuses").iter().flat_map(|status| {
        ["state.running.startedAt", "state.terminated.finishedAt", "lastState.terminated.finishedAt"]
            .map(|path| status.time(path))
    });
    own.iter().map(|path| body.time(path)).chain(conditions).chain(containers).max().flatten()
}
