//! Liveness, readiness and startup probes.

use serde_json::Value;

use super::Area;
use crate::Cause::ProbeFailing;
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::snapshot::{Fields, Object};
use crate::symptom::pod::{last_exit, lifetime};
use crate::text::around;
use crate::verdict::Verdict;

pub const AREA: Area = Area { wording: &[], state: &[by_timing] };

pub fn failed(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "liveness probe failed",
        "readiness probe failed",
        "startup probe failed",
        "probe errored",
        "failed liveness probe",
        "failed startup probe",
        "\"probe failed\"",
    ])?;
    let scene = clue.scene;
    let kind = ["liveness", "startup", "readiness"].into_iter().find(|kind| clue.has(&[kind]))?;
    let verdict = fails(&scene, kind).quoting(&clue.excerpt(300)).because(&clue.source, clue.excerpt(800));
    let killing = clue.has(&["will be restarted"]);
    Some(match last_exit(scene.graph, scene.status()) {
        // A container that dies by itself fails its probes on the way.
        Some(exit) => {
            let killed = scene.nearby(re!(r"failed (?:liveness|startup) probe")).is_some()
                || matches!(exit.number("exitCode"), Some(137 | 143));
            let lasted = lifetime(exit).is_none_or(|seconds| seconds >= 2);
            let decisive = kind != "readiness" && lasted && (killed || clue.count >= 3 || clue.count == 0);
            verdict
                .when(!decisive, |verdict| verdict.depth(Depth::Unexplained))
                .when(killing, Verdict::likely)
        }
        None => verdict.when(killing, Verdict::likely).when(is_warming_up(&scene, kind), Verdict::possible),
    })
}

fn probe<'a>(scene: &Scene<'_, 'a>, kind: &str) -> &'a Value {
    &scene.spec()[format!("{kind}Probe")]
}

/// In seconds from the container's start: when a probe that never passes has failed often enough to count.
fn deadline(probe: &Value) -> i64 {
    probe.number("initialDelaySeconds").unwrap_or(0)
        + probe.number("periodSeconds").unwrap_or(10) * probe.number("failureThreshold").unwrap_or(3)
}

/// Programs take a while to start, and fail their probes meanwhile.
fn is_warming_up(scene: &Scene, kind: &str) -> bool {
    let startup = Some(probe(scene, "startup")).filter(|probe| !probe.is_null()).map_or(0, deadline);
    let patience = (2 * deadline(probe(scene, kind))).max(startup).max(10);
    scene.graph.is_recent(scene.status().time("state.running.startedAt"), patience)
}

fn fails(scene: &Scene, kind: &str) -> Verdict {
    let probe = probe(scene, kind);
    let target = if probe.has("httpGet") {
        format!("GET {} on port {}", probe.text("httpGet.path"), probe.shown("httpGet.port"))
    } else if probe.has("exec") {
        scene
            .graph
            .clean(&crate::text::clip(&probe.texts("exec.command").collect::<Vec<_>>().join(" "), 2000))
    } else {
        around("port ", &(probe.shown("tcpSocket.port") + &probe.shown("grpc.port")), "")
    };
    let effect =
        if kind == "readiness" { "so it gets no traffic" } else { "so the kubelet keeps restarting it" };
    let what = format!(
        "fails the {kind} probe of {}{}, {effect}",
        scene.container_name(),
        around(" (", &crate::text::clip(&target, 120), ")")
    );
    let remedy = "Point the probe at a path and port that the program serves. If it is slow to start, add a startupProbe; if it is the program that is unwell, read its log.";
    Verdict::new(ProbeFailing, what, remedy)
}

/// Once the events have expired, a probe shows only in how the container fares.
fn by_timing(scene: &Scene, pod: &Object) -> Option<Verdict> {
    let (status, source) = (scene.status(), format!("status of {}", pod.id));
    let has = |kind: &&str| !probe(scene, kind).is_null();
    match last_exit(scene.graph, status) {
        Some(exit) => {
            let ran = lifetime(exit).filter(|_| exit["reason"] != "OOMKilled")?;
            // The kill follows the last failure, and the exit follows within the grace period.
            let grace = if exit.number("exitCode") == Some(137) {
                pod.number("spec.terminationGracePeriodSeconds").unwrap_or(30)
            } else {
                0
            };
            let fits = |kind: &&str| {
                let (limit, period) =
                    (deadline(probe(scene, kind)), probe(scene, kind).number("periodSeconds").unwrap_or(10));
                ran >= (limit - period).max(2) && ran <= limit + period + grace + 2
            };
            let kind = ["startup", "liveness"]
                .into_iter()
                .filter(has)
                .find(fits)
                .filter(|_| exit.number("exitCode") != Some(1))?;
            Some(fails(scene, kind).likely().because(
                source,
                format!("each run ends after about {ran} s, when the probe has failed often enough"),
            ))
        }
        None if status.has("state.running") && status["ready"] == false => {
            let kind = ["readiness", "startup"].into_iter().find(has)?;
            Some(
                fails(scene, kind)
                    .likely()
                    .when(is_warming_up(scene, kind), Verdict::possible)
                    .because(source, "running, and not ready"),
            )
        }
        None => None,
    }
}
