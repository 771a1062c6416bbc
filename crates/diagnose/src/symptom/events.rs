//! Which of an object's events still hold. Warnings stay for an hour after they have stopped being true.

use crate::cause::Stage;
use crate::snapshot::{Event, Fields, Object};
use crate::text::has_any;

/// Events of type Normal that say what is awaited or why something was killed.
const TELLING: [&str; 5] =
    ["BackOff", "FailedBinding", "ExternalProvisioning", "Killing", "NotTriggerScaleUp"];

/// Newest first. `events` are oldest first.
pub fn standing<'e>(object: &Object, events: &[&'e Event]) -> Vec<&'e Event> {
    let recent = &events[events.len().saturating_sub(200)..];
    let telling = |event: &Event| {
        event.warning || TELLING.contains(&event.reason.as_str()) && !event.message.starts_with("Stopping")
    };
    let holds = |(at, event): &(usize, &&Event)| telling(event) && !is_past(object, event, &recent[at + 1..]);
    recent.iter().enumerate().filter(holds).map(|(_, event)| *event).rev().collect()
}

fn is_past(object: &Object, event: &Event, later: &[&Event]) -> bool {
    let followed_by = |reasons: &[&str]| later.iter().any(|next| reasons.contains(&next.reason.as_str()));
    let stage = if object.is("Pod") { super::pod::stage(object) } else { Stage::Other };
    // The pod's state decides where it is known, and the order of events where it is not.
    let past = |during: &[Stage], reasons: &[&str]| match stage {
        Stage::Other => followed_by(reasons),
        stage => !during.contains(&stage),
    };
    let message = event.message.to_ascii_lowercase();
    match event.reason.as_str() {
        "FailedScheduling" | "NotTriggerScaleUp" => {
            past(&[Stage::Schedule], &["Scheduled", "Pulled", "Pulling", "Started"])
        }
        "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox" | "NetworkNotReady" => {
            past(&[Stage::Start], &["Pulling", "Pulled", "Created", "Started"])
                || followed_by(&["Failed"])
                || event.reason == "FailedAttachVolume" && followed_by(&["SuccessfulAttachVolume"])
        }
        "FailedCreate" => {
            let short = super::workload::lacks_pods(object);
            short == Some(false) || short.is_none() && followed_by(&["SuccessfulCreate"])
        }
        "ProvisioningFailed" | "ExternalProvisioning" | "FailedBinding" => {
            followed_by(&["ProvisioningSucceeded"])
        }
        _ if has_any(&message, &["pull image", "pulling image", "errimagepull", "imagepullbackoff"]) => {
            let image = re!(r#"image "([^"]+)""#).find(&event.message);
            let pulled = |next: &&Event| {
                next.reason == "Pulled" && image.is_none_or(|image| next.message.contains(image))
            };
            // The spec may since have been given another image, which fails in its own way.
            let whole = !object.partial && object.containers().next().is_some();
            let used = |image: &str| {
                object.containers().any(|container| {
                    container.text("image").ends_with(image) || image.ends_with(container.text("image"))
                })
            };
            stage != Stage::Other && stage != Stage::Pull
                || later.iter().any(pulled)
                || whole && image.is_some_and(|image| !used(image))
        }
        "Failed"
            if has_any(
                &message,
                &["error: configmap", "error: secret", "couldn't find key", "runasnonroot"],
            ) =>
        {
            past(&[Stage::Start], &["Started"])
        }
        _ => {
            object.partial
                && !object.is("Pod")
                && later.iter().any(|next| !next.warning && next.reason.contains("Succe"))
        }
    }
}
