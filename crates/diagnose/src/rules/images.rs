//! Images: pulls, in the words of containerd, CRI-O, Docker and the tools built on them, and platforms.

mod phrases;

use self::phrases::{ANSWERS, PULLING};
use super::Area;
use crate::Cause::{self, *};
use crate::clue::{Clue, Origin, Scene};
use crate::snapshot::{Fields, Object};
use crate::text::{around, clip, has_any, some_of, word};
use crate::verdict::Verdict;

pub const AREA: Area = Area { wording: &[pull, foreign_binary], state: &[unpulled] };

pub fn pull(clue: &Clue) -> Option<Verdict> {
    clue.any(PULLING)?;
    clue.lacks(&["image pull secrets ("])?;
    let image = image_in(clue);
    let (answer, mirror) = deciding_answer(&clue.text, &image);
    let cause = classify(answer, &image).or_else(|| classify(&clue.lower, &image));
    let host = match (mirror, image.as_str()) {
        ("", "") => clue.find(re!(r"https?://([\w.:-]+)/v2/")),
        ("", image) | (image, _) => registry_of(image),
    };
    let (registry, it) =
        (if host.is_empty() { "its registry".into() } else { host.to_owned() }, word(&image));
    let check =
        if image.is_empty() { String::new() } else { format!(" Check with `skopeo inspect docker://{it}`.") };
    let (why, remedy) = match cause {
        Some(ImageNameInvalid) => (
            "the name is not a valid, complete image reference".into(),
            "Correct the name: registry/repository:tag, in lower case, with no spaces or unfilled variables.".into(),
        ),
        Some(ImageWrongArchitecture) => (
            "it is not built for the node's platform".into(),
            "Publish the image for the node's architecture, or keep the pod to nodes that it is built for with kubernetes.io/arch.".into(),
        ),
        Some(RegistryRateLimited) => (
            format!("{registry} is limiting the rate of pulls"),
            "Pull with an account that has a higher limit, or from a mirror. Until then it passes only by waiting.".into(),
        ),
        Some(RegistryTlsUntrusted) => (
            format!("the TLS of {registry} is not trusted"),
            format!("Give the container runtime the CA of {registry}, or give the registry a valid certificate for that name. One that speaks plain HTTP must be listed as insecure."),
        ),
        Some(ImageNotFound) if !mirror.is_empty() => (
            format!("the mirror {} does not have it, and the source failed too", mirror.split('@').next().unwrap_or(mirror)),
            format!("Copy that image into the mirror {host}, keeping its digest (`skopeo copy --all --preserve-digests`)."),
        ),
        Some(ImageNotFound) if clue.has(&["never"]) && clue.has(&["policy", "errimageneverpull"]) => (
            "the node does not have it, and its pull policy is Never".into(),
            "Load the image onto the node, or change imagePullPolicy.".into(),
        ),
        Some(ImageNotFound) => (
            format!("{registry} has no such {}", if image.contains('@') { "digest" } else { "tag or repository" }),
            format!("Push that image, or name one that exists.{check}"),
        ),
        Some(ImagePullUnauthorized) => match missing_pull_secret(&clue.scene) {
            Some(secret) => return Some(lacks_pull_secret(clue, &secret, &image, &registry)),
            None => (
                format!("{registry} refuses it without valid credentials"),
                format!("Give the pod or its ServiceAccount a pull secret that is valid for {registry}. Some registries answer the same for a repository that does not exist, so check the name too."),
            ),
        },
        Some(RegistryUnreachable) => (
            format!("{registry} cannot be reached"),
            format!("Check that {registry} is up and spelled right, then the node's DNS, proxy and firewall on the way to it."),
        ),
        Some(_) => ("the node's disk is full".into(), "Free space on the node, or give it a larger disk.".into()),
        None => (
            "the registry's answer is not in what was read".into(),
            format!("Find the `Failed to pull image` event with `kubectl describe pod`, or pull it by hand.{check}"),
        ),
    };
    let cause = cause.unwrap_or(ImagePullFailed);
    let what = format!(
        "cannot pull {}: {why}",
        if image.is_empty() { "its image".into() } else { format!("image {image}") }
    );
    let whole_registry = matches!(cause, RegistryUnreachable | RegistryTlsUntrusted | RegistryRateLimited);
    let verdict = clue
        .verdict(cause, what, remedy)
        .fault(if whole_registry { host } else { &image })
        .naming(clue.named_pod());
    let ambiguous = !mirror.is_empty() || cause == ImagePullUnauthorized && clue.has(&["does not exist"]);
    Some(
        verdict
            .quoting(&gist(answer, &image, cause))
            .when(ambiguous, Verdict::likely)
            .when(cause == ImagePullFailed, Verdict::likely),
    )
}

/// The image's name is taken out first, since it may hold any word.
fn classify(answer: &str, image: &str) -> Option<Cause> {
    let answer =
        if image.len() > 3 { answer.replace(image, " ") } else { answer.into() }.to_ascii_lowercase();
    ANSWERS.iter().find(|(_, phrases)| has_any(&answer, phrases)).map(|(cause, _)| *cause)
}

/// Where mirrors were tried, the first error is the mirror's and the last the source's. A cluster that has
/// a mirror is meant to pull from it, so that error decides, and the mirror's reference is returned too.
fn deciding_answer<'t>(text: &'t str, image: &str) -> (&'t str, &'t str) {
    let mirrors = re!(r"(?i)mirrors also failed: \[(\S+?): (.*)\]\): (.*)");
    let Some([mirror, tried, source]) = text.contains("irrors also").then(|| mirrors.groups(text)).flatten()
    else {
        return (text, "");
    };
    let first = tried.split("] [").next().unwrap_or(tried);
    match (classify(first, image), classify(source, image)) {
        (None, _) | (Some(RegistryUnreachable), Some(ImageNotFound)) => (source, ""),
        _ => (first, mirror),
    }
}

fn image_in(clue: &Clue) -> String {
    let named = re!(
        r#"(?i)(?:image|image tag|image name|reference|ref)[ =:]+["']([^"']+)["']|docker://([^\s"]+?):?(?:\s|$|")|(?:pull|pulling|manifest for|access denied for)(?: image)? ([\w.-]+[/:][\w./:@-]*\w)"#
    );
    let from_scene = || {
        let of_catalog = clue.scene.object.map_or("", |catalog| catalog.text("spec.source.image.ref"));
        [clue.scene.image(), of_catalog].into_iter().find(|image| !image.is_empty()).map(str::to_owned)
    };
    let by_parts = || {
        let [tag, repository] = re!(r"reading manifest (\S+) in (\S+?):(?: |$)").groups(&clue.text)?;
        Some(format!("{repository}{}{tag}", if tag.contains(':') { '@' } else { ':' }))
    };
    let by_address = || {
        let [host, repository, tag] =
            re!(r"https?://([\w.:-]+)/v2/(\S+?)/manifests/([\w.:-]*\w)").groups(&clue.text)?;
        Some(format!("{host}/{repository}{}{tag}", if tag.contains(':') { '@' } else { ':' }))
    };
    let own = named.find(&clue.text).map(str::to_owned);
    let found =
        own.or_else(by_parts).or_else(from_scene).or_else(by_address).or_else(|| clue.scene.nearby(named));
    clip(&found.unwrap_or_default(), 250)
}

fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ if image.is_empty() => "",
        _ => "docker.io",
    }
}

/// The answer, without the layers of wrapping that each repeat the image.
fn gist(answer: &str, image: &str, cause: Cause) -> String {
    let wrapping = re!(
        r#"(?i)^.*(?:(?:unpack image|resolve reference|pull image|pulling image|image tag|image name) "[^"]*"|initializing source \S+?|desc =|ErrImagePull):? "#
    );
    let gist = &answer[wrapping.find(answer).map_or(0, str::len)..];
    let gist =
        re!(r"(sha256:[0-9a-f]{12})[0-9a-f]{52}").replace(gist.strip_prefix(image).unwrap_or(gist), "${1}…");
    if cause == ImagePullFailed && gist.len() == answer.len() && answer.len() < 40 + image.len() {
        return String::new();
    }
    gist.trim_start_matches([':', ' ']).into()
}

fn missing_pull_secret(scene: &Scene) -> Option<String> {
    let reported = scene.nearby(re!(
        r#"(?i)image pull secrets \(([^)]+)\)|unable to retrieve pull secret (?:[\w-]+/)?([\w.-]+)"#
    ));
    reported.or_else(|| {
        let names = scene.pod()?.items("spec.imagePullSecrets").iter().map(|secret| secret.text("name"));
        let missing =
            some_of(names.filter(|name| scene.graph.get("Secret", scene.namespace(), name).is_absent()), 3);
        Some(missing).filter(|missing| !missing.is_empty())
    })
}

fn lacks_pull_secret(clue: &Clue, secret: &str, image: &str, registry: &str) -> Verdict {
    let what = format!(
        "cannot pull image {image}: its pull secret {secret} does not exist, and {registry} wants credentials"
    );
    let remedy = format!(
        "Create it in the pod's own namespace, with `kubectl create secret docker-registry {}{}` and the registry's credentials.",
        word(secret),
        clue.scene.flag()
    );
    clue.verdict(ConfigMissing, what, remedy).unquoted().fault(format!("{}/{secret}", clue.scene.namespace()))
}

fn foreign_binary(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "exec format error",
        "cannot execute binary file",
        "cpu does not support x86-64-v",
        "does not match the detected host platform",
    ])?;
    let scene = &clue.scene;
    let image = Some(scene.image().to_owned()).filter(|image| !image.is_empty());
    let image = image
        .or_else(|| scene.nearby(re!(r#"(?i)\bimage"?:? +"?([\w.:-]+/[\w./:@-]*\w|[\w.-]+:[\w.-]+)"#)))
        .unwrap_or_default();
    let node = scene.pod().and_then(|pod| scene.graph.get("Node", "", pod.text("spec.nodeName")).found());
    let architecture = node.map(|node| node.text("status.nodeInfo.architecture").to_owned());
    let architecture = architecture
        .or_else(|| scene.nearby(re!(r"\b(arm64|aarch64|s390x|ppc64le|armv7l?)\b")))
        .unwrap_or_default();
    let what = format!(
        "cannot run {}: its image{} is built for another processor than the node's{}",
        scene.container_name(),
        around(" ", &image, ""),
        around(" (", &architecture, ")")
    );
    let remedy = "Build the image for the node's architecture, or keep the pod to nodes that it suits with kubernetes.io/arch. A script without a #! line fails the same way.";
    Some(clue.verdict(ImageWrongArchitecture, what, remedy).fault(image).likely())
}

/// The waiting reason alone, as a table shows it or as it stands once the events have expired.
fn unpulled(scene: &Scene, pod: &Object) -> Option<Verdict> {
    let reason = scene.status().text("state.waiting.reason");
    if !pod.is("Pod") || !reason.contains("Image") {
        return None;
    }
    let verdict =
        pull(&scene.clue(Origin::Status, format!("status of {}", pod.id), reason, reason, 0))?.unquoted();
    match missing_pull_secret(scene).filter(|_| verdict.cause == ImagePullFailed) {
        Some(secret) => {
            let clue = scene.clue(
                Origin::Status,
                format!("spec of {}", pod.id),
                "",
                &format!("imagePullSecrets: {secret}"),
                0,
            );
            Some(
                lacks_pull_secret(&clue, &secret, scene.image(), "its registry perhaps")
                    .likely()
                    .depth(crate::cause::Depth::Effect),
            )
        }
        None => Some(verdict.likely()),
    }
}
