//! Containers that cannot start or do not last, and Jobs.

use super::Area;
use crate::Cause::*;
use crate::cause::Depth;
use crate::clue::{Clue, Origin, Scene};
use crate::snapshot::{Fields, Object, logs_command};
use crate::symptom::pod::last_exit;
use crate::text::{around, clip, log};
use crate::verdict::Verdict;

pub const AREA: Area =
    Area { wording: &[no_command, memory, job_ends, backs_off, panics], state: &[killed_for_memory, exits] };

fn no_command(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "executable file",
        "command not found",
        ": not found",
        "no command specified",
        "exec: \"",
        "exec /",
        "exec ./",
        "exec user process",
        "exec container process",
        "execve",
        "exec failed",
    ])?;
    let unstartable = re!(
        r#"(?i)exec: "([^"]+)": (?:executable file not found|stat |permission denied|is a directory)|executable file `?([^\s`]*)`? ?not found|exec (\.?/\S+?): (?:no such file|permission denied)|exec container process[^`]*`([^`]+)`: (?:no such|permission)|(?:^|\s|/)(?:ba|a|da|z)?sh: (?:\w+: )*(?:line \d+: )?(?:exec: )?(?:line \d+: )?([^\s:]+): (?:command )?not found|line \d+: (?:exec: )?([^\s:]+): (?:command )?not found|exec (\S+) failed: no such|()(?:exec user process caused:? "?(?:no such file|permission denied)|no command specified)"#
    );
    let command = unstartable.find(&clue.text)?;
    let scene = &clue.scene;
    // A script that carries on after a missing command dies of something else.
    let code = last_exit(scene.graph, scene.status()).and_then(|exit| exit.number("exitCode"));
    if clue.origin == Origin::Log
        && clue.has(&["sh:", "bash:", "ash:", "dash:", "line "])
        && code.is_some_and(|code| !matches!(code, 126 | 127))
    {
        return None;
    }
    Some(
        unstarted(scene, command)
            .quoting(&clue.excerpt(200))
            .because(&clue.source, clue.excerpt(800))
            .when(clue.origin != Origin::Status, Verdict::likely),
    )
}

fn unstarted(scene: &Scene, command: &str) -> Verdict {
    let command =
        if command.is_empty() { scene.spec().texts("command").next().unwrap_or_default() } else { command };
    let what = format!(
        "cannot start {}: its command{} is not in the image{}, or cannot be run",
        scene.container_name(),
        around(" ", &scene.graph.clean(command), ""),
        around(" ", scene.image(), "")
    );
    let remedy = "Correct `command`, or put the program in the image. If the file is there, its interpreter or a library is missing, or it lacks the execute bit.";
    Verdict::new(CommandNotFound, what, remedy)
}

fn memory(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "oomkilled",
        "oom-killed",
        "oom killed",
        "outofmemoryerror",
        "runtime: out of memory",
        "heap out of memory",
        "cgroup out of memory",
        "out of memory: kill",
        "oom-kill:",
        "system oom encountered",
        "fatal error: out of memory",
    ])?;
    clue.lacks(&["oomkilled\": false", "oomkilled: false", "onoutofmemoryerror"])?;
    Some(
        out_of_memory(&clue.scene)
            .quoting(&clue.excerpt(250))
            .because(&clue.source, clue.excerpt(600))
            .likely(),
    )
}

fn out_of_memory(scene: &Scene) -> Verdict {
    let limit = Some(scene.spec().shown("resources.limits.memory")).filter(|limit| !limit.is_empty());
    let limit = limit
        .or_else(|| scene.nearby(re!(r#"(?is)limits?\b.{0,80}?memory\W{1,8}(\d+[KMG]i?)"#)))
        .unwrap_or_default();
    let what = format!(
        "runs out of memory: {} is OOMKilled{}",
        scene.container_name(),
        around(" at its limit of ", &limit, "")
    );
    let remedy = match limit.as_str() {
        "" => "Give it a memory request and limit that fit what it uses, or find why it uses so much.".into(),
        _ => format!("Raise resources.limits.memory above {limit}, or find why it uses so much."),
    };
    Verdict::new(OutOfMemory, what, remedy)
}

/// The reason counts, not the exit code: when the kernel kills a child, the container exits as it likes.
fn killed_for_memory(scene: &Scene, pod: &Object) -> Option<Verdict> {
    let exit = last_exit(scene.graph, scene.status())?;
    let evidence = |verdict: Verdict| verdict.because(format!("status of {}", pod.id), ending(exit));
    if exit["reason"] == "OOMKilled" {
        return Some(evidence(out_of_memory(scene)));
    }
    let spec = scene.spec();
    let unprobed =
        !spec.has("livenessProbe") && !spec.has("startupProbe") && !pod.has("spec.activeDeadlineSeconds");
    (exit.number("exitCode") == Some(137)
        && exit["reason"] == "Error"
        && unprobed
        && spec.has("resources.limits.memory"))
    .then(|| evidence(out_of_memory(scene).likely().depth(Depth::Effect)))
}

fn ending(exit: &serde_json::Value) -> String {
    format!("terminated: {}{}", exit.text("reason"), around(", exit code ", &exit.shown("exitCode"), ""))
}

fn exits(scene: &Scene, pod: &Object) -> Option<Verdict> {
    let exit = last_exit(scene.graph, scene.status())?;
    let (code, source) = (exit.number("exitCode"), format!("status of {}", pod.id));
    let words = last_words(scene, pod).or_else(|| {
        let message = exit.text("message").lines().rfind(|line| !log::is_frame(line))?;
        Some((source.clone(), scene.graph.clean(&log::message(message))))
    });
    if matches!(code, Some(126 | 127)) && words.is_none() {
        return Some(unstarted(scene, "").likely().depth(Depth::Effect).because(source, ending(exit)));
    }
    let (name, logs) = (
        scene.container_name(),
        logs_command(&pod.id, scene.container, scene.status().has("lastState.terminated")),
    );
    let with = around(" with code ", &exit.shown("exitCode"), "");
    let job = pod.owner().filter(|(kind, _)| *kind == "Job").map(|(_, name)| name.to_owned());
    let job = job.or_else(|| {
        (pod.partial && scene.nearby(re!(r"BackoffLimitExceeded|specified backoff limit")).is_some())
            .then(|| job_name(scene))
    });
    let verdict = match (job, code) {
        (Some(job), _) => {
            let what = format!("fails its Job{}: {name} exits{with}", around(" ", &job, ""));
            let retrying = scene.graph.owner_of(pod).is_some_and(|job| {
                job.holds("Failed") != Some(true) && job.holds("FailureTarget") != Some(true)
            });
            Verdict::new(
                JobFailed,
                what,
                format!("Mend what its log reports (`{logs}`), then create the Job anew."),
            )
            .when(retrying && scene.graph.snapshot.live, Verdict::possible)
        }
        (None, Some(0)) => Verdict::new(
            ContainerExits,
            format!("keeps being restarted: {name} finishes with code 0, and is meant to keep running"),
            "Make the command stay in the foreground, or run it as a Job if it is meant to finish.",
        ),
        (None, _) => {
            let remedy = if words.is_some() {
                format!("Mend what the program reports; `{logs}` has the rest.")
            } else {
                format!("Its log will say why: `{logs}`.")
            };
            Verdict::new(ContainerExits, format!("crashes: {name} exits{with}"), remedy)
        }
    };
    let verdict = verdict
        .likely()
        .because(source, if exit.is_null() { "CrashLoopBackOff".into() } else { ending(exit) });
    Some(match words {
        Some((source, line)) => {
            verdict.depth(Depth::Effect).quoting(&clip(&line, 400)).because(source, clip(&line, 1200))
        }
        None => verdict,
    })
}

/// The last error in the log of the run that ended, or else its last line.
fn last_words(scene: &Scene, pod: &Object) -> Option<(String, String)> {
    let mut logs = scene.graph.logs(pod, scene.container);
    if scene.status().has("state.running") {
        logs.reverse();
    }
    // What is pasted under a pod's name may be any command's output.
    logs.sort_by_key(|said| said.pasted && !said.lines.iter().any(|(_, line)| log::is_error(line)));
    let said = logs.into_iter().find(|log| !log.lines.is_empty())?;
    let lines = || said.lines.iter().rev().map(|(_, line)| line).filter(|line| !log::is_frame(line));
    let fatal =
        lines().take(30).find(|line| line.starts_with("panic: ") || line.starts_with("fatal error: "));
    // A program that is called wrongly says how, and then lists all its options.
    let misuse = || {
        let mut above = lines().take(300).skip_while(|line| !re!(r"^\s*[Uu]sage(?: of |:)").is_match(line));
        above.nth(1).filter(|line| log::is_error(line))
    };
    let last_error = || lines().take(12).find(|line| log::is_error(line));
    let line = fatal.or_else(misuse).or_else(last_error).or_else(|| lines().next())?;
    Some((said.source.to_string(), scene.graph.clean(&log::message(line))))
}

/// The Job that a paste is about, from its row, from Helm's progress lines or from prose.
fn job_name(scene: &Scene) -> String {
    let unfinished = |job: &&Object| scene.graph.is_paste() && job.holds("Complete") != Some(true);
    let named = re!(
        r#"([a-z0-9][a-z0-9.-]*): Jobs active|\b[Jj]ob(?:\.batch)?[ /]["`]?(?:[a-z0-9-]+/)?([a-z0-9]+(?:[.-][a-z0-9]+)+)"#
    );
    let held = scene.graph.held("Job", scene.namespace()).find(unfinished).map(|job| job.id.name.clone());
    held.filter(|name| !name.is_empty()).or_else(|| scene.nearby(named)).unwrap_or_default()
}

fn job_ends(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "specified backoff limit",
        "backofflimitexceeded",
        "longer than specified deadline",
        "podfailurepolicy",
    ])?;
    let why =
        if clue.has(&["deadline"]) { "ran past its activeDeadlineSeconds" } else { "failed on every try" };
    let what = if clue.scene.object.is_some_and(|object| object.is("Job")) {
        format!("has failed: it {why}")
    } else {
        format!("depends on a Job{} that {why}", around(", ", &job_name(&clue.scene), ","))
    };
    let remedy = format!(
        "Read the log and the events of the Job's pods (`kubectl get pods{}`), then create the Job anew.",
        clue.scene.flag()
    );
    Some(clue.verdict(JobFailed, what, remedy))
}

fn backs_off(clue: &Clue) -> Option<Verdict> {
    clue.any(&["restarting failed container", "crashloopbackoff"])?;
    // Where the container's state is known, the rule that reads it says more.
    last_exit(clue.scene.graph, clue.scene.status()).is_none().then_some(())?;
    let container = clue.find(re!(r"failed container[= ]([a-z0-9][\w-]*)"));
    let pod = re!(r"pod[= ]([a-z0-9.-]+)_([a-z0-9-]+)\(")
        .groups(&clue.text)
        .map(|[name, namespace]| crate::Subject::new("Pod", namespace, name));
    let remedy = format!(
        "Its log will say why: `{}`.",
        logs_command(&pod.clone().unwrap_or(clue.scene.id()), container, true)
    );
    let what = format!("crashes: its container{} keeps exiting", around(" ", container, ""));
    Some(
        clue.verdict(ContainerExits, what, remedy)
            .likely()
            .unquoted()
            .naming(pod.filter(|pod| pod.name != clue.scene.id().name)),
    )
}

/// A pasted log that ends a program, with no pod to say so.
fn panics(clue: &Clue) -> Option<Verdict> {
    let fatal = clue.origin == Origin::Paste
        && (clue.lower.starts_with("panic: ")
            || clue.lower.starts_with("fatal error: ")
            || clue.lower.starts_with("exception in thread"));
    fatal.then(|| {
        clue.verdict(
            ContainerExits,
            "crashes",
            "The fault is in the program or its settings: see the lines that follow in its log.",
        )
        .likely()
    })
}
