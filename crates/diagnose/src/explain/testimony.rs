//! Everything that one object says about itself, put to the rules.

use serde_json::Value;

use super::hearing::{RETRIED, as_noise, hear};
use crate::cause::{Depth, Stage};
use crate::clue::{Clue, Origin, Scene};
use crate::graph::Graph;
use crate::rules::{self, Reading};
use crate::snapshot::{Fields, Object, kinds};
use crate::symptom::pod::{ailing, last_exit, stage};
use crate::symptom::{Symptom, events, heading, troubles};
use crate::verdict::Verdict;
use crate::{Cause, Noise, Subject, Want};

/// The newest events of different wording are enough.
const EVENTS: usize = 16;

pub struct Testimony<'n> {
    /// The deepest and surest first.
    pub verdicts: Vec<Verdict>,
    /// The source and text of the first message that no rule knew.
    unread: Option<(String, String)>,
    noisy: bool,
    noise: &'n mut Vec<Noise>,
}

impl<'n> Testimony<'n> {
    pub fn of<'a>(graph: &Graph<'a>, object: &'a Object, noise: &'n mut Vec<Noise>) -> Self {
        let scene = Scene::of(graph, Some(object));
        let mut this = Self { verdicts: Vec::new(), unread: None, noisy: false, noise };
        if this.relayed(scene, object) {
            return this;
        }
        this.states(scene, object);
        this.events(scene, object);
        this.conditions(scene, object);
        if object.is("Pod") {
            this.logs(scene, object);
        }
        this.verdicts.extend(rules::inspect(&scene, object));
        this.verdicts
            .retain(|verdict| verdict.depth > Depth::Unexplained || verdict.cause == Cause::Unexplained);
        this
    }

    pub fn sort(&mut self) {
        self.verdicts.sort_by_key(|it| {
            std::cmp::Reverse((it.confidence > crate::Confidence::Possible, it.depth, it.confidence))
        });
    }

    /// What to say when no rule has anything.
    pub fn unexplained(&self, object: &Object, symptom: &Symptom) -> Verdict {
        let next = if object.id.name.is_empty() {
            "Add its events, and the log of the controller that manages it.".into()
        } else if kinds::WORKLOADS.contains(&object.id.kind.as_str()) || object.is("Pod") {
            format!(
                "Look at its events with `{}`, and check that the scheduler and the controller manager are running.",
                object.id.kubectl("describe")
            )
        } else {
            format!(
                "Look at `{}`, and at the log of the controller that manages it.",
                object.id.kubectl("describe")
            )
        };
        let verdict = Verdict::new(
            Cause::Unexplained,
            format!("{}, and nothing that was read explains why", symptom.what),
            next,
        )
        .possible();
        match &self.unread {
            Some((source, text)) => verdict.quoting(text).because(source, text),
            None => verdict.because(format!("status of {}", object.id), &symptom.what),
        }
    }

    /// Whether all that it has said is harmless.
    pub fn is_noise(&self) -> bool {
        self.noisy && self.verdicts.is_empty() && self.unread.is_none()
    }

    fn set_aside(&mut self, noise: Noise) {
        self.noisy = true;
        self.noise.push(noise);
    }

    fn put(&mut self, clue: &Clue, named: Option<Subject>) {
        match rules::read(clue) {
            Reading::Verdict(verdict)
                if verdict.cause == Cause::WriteConflict && (1..5).contains(&clue.count) =>
            {
                self.set_aside(as_noise(&verdict, RETRIED));
            }
            Reading::Verdict(mut verdict) => {
                // People search for the reason, and the message does not repeat it.
                let telling = clue.reason.len() > "Unhealthy".len() && !clue.reason.contains(' ');
                if telling && !verdict.quote.is_empty() && !verdict.quote.contains(&clue.reason) {
                    verdict.quote = format!("{}: {}", clue.reason, verdict.quote);
                }
                self.verdicts.push(verdict.when(named.is_some(), |verdict| verdict.naming(named)))
            }
            Reading::Noise(why) => self.set_aside(Noise { text: clue.excerpt(300), why: why.into() }),
            Reading::Nothing if clue.text.contains(' ') => {
                self.unread.get_or_insert_with(|| (clue.source.clone(), clue.excerpt(400)));
            }
            Reading::Nothing => {}
        }
    }

    /// An agent has diagnosed this work where its objects are, and knows more than can be read here.
    fn relayed(&mut self, scene: Scene, object: &Object) -> bool {
        let (own, of_manifests): (Vec<_>, Vec<_>) =
            troubles(object).into_iter().partition(|(holder, _)| !holder.has("resourceMeta"));
        for conditions in [of_manifests, own] {
            let read = |(holder, condition)| rules::relayed(&scene, condition, manifest_of(holder));
            self.verdicts.extend(conditions.into_iter().filter(|_| !object.is_deleting()).filter_map(read));
            if !self.verdicts.is_empty() {
                return true;
            }
        }
        false
    }

    fn states<'a>(&mut self, scene: Scene<'_, 'a>, object: &'a Object) {
        let source = || format!("status of {}", object.id);
        for status in ailing(scene.graph, object) {
            let exit = last_exit(scene.graph, status).unwrap_or(&Value::Null);
            for state in [status.at("state.waiting"), exit] {
                // The message of an ordinary exit is the end of the container's log.
                let origin = if state["reason"] == "Error" { Origin::Log } else { Origin::Status };
                if state.has("message") {
                    self.put(
                        &scene.within(status.text("name")).clue(
                            origin,
                            source(),
                            state.text("reason"),
                            state.text("message"),
                            0,
                        ),
                        None,
                    );
                }
            }
        }
        let status = object.at("status");
        let requirements = status.items("requirementStatus").iter().filter(|it| it["status"] != "Present");
        for holder in
            [status, status.at("operationState"), status.at("health")].into_iter().chain(requirements)
        {
            for key in ["message", "error", "lastError", "errorMessage", "failureMessage"]
                .into_iter()
                .filter(|key| !holder.text(key).is_empty())
            {
                let about = crate::text::around(
                    "",
                    &format!("{} {}", holder.text("kind"), holder.text("name")).trim().replace('\n', ""),
                    ": ",
                );
                let named = (holder["kind"] == "CustomResourceDefinition")
                    .then(|| Subject::new("CustomResourceDefinition", "", holder.text("name")));
                self.put(
                    &scene.clue(
                        Origin::Status,
                        source(),
                        holder.text("reason"),
                        &format!("{about}{}", holder.text(key)),
                        0,
                    ),
                    named,
                );
            }
        }
    }

    fn events<'a>(&mut self, scene: Scene<'_, 'a>, object: &'a Object) {
        // The kinds of fleets and operators keep all that matters in their conditions, and may be thousands.
        let known = kinds::named(&object.id.kind);
        let eventful = known.is_none_or(|kind| !kind.group.contains('.'));
        let all = if eventful { scene.graph.events(object) } else { scene.graph.held_events(object) };
        let mut seen = Vec::new();
        for event in events::standing(object, &all) {
            let wording = (&event.reason, event.message.len() / 8, event.message.get(..12));
            if seen.len() < EVENTS && !seen.contains(&wording) {
                seen.push(wording);
                let source =
                    format!("event {} of {}", event.reason, object.id).trim_end_matches(" of ").to_owned();
                // A table of events does not say how often, but a fight leaves many rows.
                let rows = || all.iter().filter(|other| other.reason == event.reason).count() as i64;
                let uncounted = event.count == 0 && event.message.contains("has been modified");
                self.put(
                    &scene.within(&event.container).clue(
                        Origin::Status,
                        source,
                        &event.reason,
                        &event.message,
                        if uncounted { rows() } else { event.count },
                    ),
                    None,
                );
            }
        }
    }

    fn conditions(&mut self, scene: Scene, object: &Object) {
        let mut found = troubles(object);
        found.sort_by_key(|(holder, _)| !holder.has("resourceMeta"));
        for (holder, condition) in found {
            let message = condition.text("message");
            if object.is("Pod") && message.starts_with("containers with") {
                continue;
            }
            let source = format!("condition {} of {}", heading(condition), object.id)
                .trim_end_matches(" of ")
                .to_owned();
            // Operators join the messages of their parts, one on each line.
            let joined = message.lines().all(|line| line.len() > 40 && line.starts_with(char::is_uppercase));
            for part in
                if joined && !message.is_empty() { message.lines().take(40).collect() } else { vec![message] }
            {
                self.put(
                    &scene.clue(Origin::Status, source.clone(), condition.text("reason"), part, 0),
                    manifest_of(holder),
                );
            }
        }
    }

    fn logs<'a>(&mut self, scene: Scene<'_, 'a>, pod: &'a Object) {
        let ran = |status: &&Value| status.has("state.running") || last_exit(scene.graph, status).is_some();
        let mut containers: Vec<_> =
            ailing(scene.graph, pod).into_iter().filter(ran).map(|status| status.text("name")).collect();
        containers.iter().for_each(|container| want_log(scene.graph, pod, container));
        if pod.partial && stage(pod) != Stage::Schedule {
            containers = vec![""];
        }
        for said in containers.into_iter().flat_map(|container| scene.graph.logs(pod, container)) {
            let scene = scene.within(&said.container);
            let running = last_exit(scene.graph, scene.status()).is_none();
            for heard in hear(scene, said, self.noise) {
                // A line from long before the end, said once, is not what the container died of.
                let current = said.pasted
                    || heard.from_end < 8 && !(heard.recovered && heard.from_end > 2)
                    || heard.count >= 3 && !heard.recovered;
                let starting = running
                    && heard.count < 3
                    && scene.graph.is_recent(scene.status().time("state.running.startedAt"), 60);
                if current {
                    self.verdicts.push(heard.verdict.when(starting, Verdict::possible));
                }
            }
        }
    }
}

pub fn want_log(graph: &Graph, pod: &Object, container: &str) {
    if graph.logs(pod, container).is_empty() {
        let restarted = pod
            .container_statuses()
            .any(|status| status["name"] == container && status.number("restartCount") > Some(0));
        graph.want(Want::Log { pod: pod.id.clone(), container: container.into(), restarted });
    }
    for (_, name, _) in rules::references(pod).into_iter().filter(|(kind, ..)| *kind == "Secret") {
        graph.want(Want::Masks(Subject::new("Secret", &pod.id.namespace, name)));
    }
}

fn manifest_of(holder: &Value) -> Option<Subject> {
    let meta = holder.get("resourceMeta")?;
    Some(Subject::new(meta.text("kind"), meta.text("namespace"), meta.text("name")))
        .filter(|it| !it.name.is_empty())
}
