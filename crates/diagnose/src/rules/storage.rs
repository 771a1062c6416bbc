//! Claims and volumes.

use super::Area;
use crate::Cause::*;
use crate::Subject;
use crate::cause::{Depth, Stage};
use crate::clue::{Clue, Scene};
use crate::snapshot::{Fields, Object};
use crate::symptom::pod::stage;
use crate::text::{around, some_of};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area = Area {
    wording: &[claim_missing, volume_lost, not_provisioned, waits_for_claim, not_mounted],
    state: &[names_no_claim, pending_claim],
};

fn claim_missing(clue: &Clue) -> Option<Verdict> {
    clue.any(&["persistentvolumeclaim"])?;
    let [claim, state] =
        re!(r#"(?i)persistentvolumeclaims? ["']*([\w.-]+)["']* (not found|is being deleted)"#)
            .groups(&clue.text)?;
    let verdict =
        lacks_claim(&clue.scene, claim, if state == "not found" { "does not exist" } else { state });
    Some(verdict.because(&clue.source, clue.excerpt(600)).naming(clue.named_pod()))
}

fn lacks_claim(scene: &Scene, claim: &str, state: &str) -> Verdict {
    let remedy = format!(
        "Create the PersistentVolumeClaim {claim}{}, or correct the volume's claimName.",
        around(" in namespace ", scene.namespace(), "")
    );
    let verdict = Verdict::new(
        PvcNotFound,
        format!("cannot be scheduled: its PersistentVolumeClaim {claim} {state}"),
        remedy,
    );
    verdict.fault(format!("{}/{claim}", scene.namespace()))
}

fn volume_lost(clue: &Clue) -> Option<Verdict> {
    clue.any(&["bound to non-existent p", "has lost its persistentvolume", "claimlost"])?;
    let volume = clue.find(re!(r#"non-existent persistentvolume "([^"]+)""#));
    let what = format!(
        "has no storage: the PersistentVolume{} that the claim was bound to is gone",
        around(" ", volume, "")
    );
    let remedy = "Restore the PersistentVolume if its data is still there. Otherwise delete the claim and make it anew.";
    Some(clue.verdict(PvcUnbound, what, remedy).depth(Depth::Root).naming(clue.named_pod()))
}

fn claims(pod: &Object) -> impl Iterator<Item = &str> {
    pod.items("spec.volumes")
        .iter()
        .map(|volume| volume.text("persistentVolumeClaim.claimName"))
        .filter(|claim| !claim.is_empty())
}

fn names_no_claim(scene: &Scene, pod: &Object) -> Option<Verdict> {
    let claim = claims(pod)
        .filter(|_| stage(pod) == Stage::Schedule)
        .find(|claim| scene.graph.get("PersistentVolumeClaim", &pod.id.namespace, claim).is_absent())?;
    Some(
        lacks_claim(scene, claim, "does not exist")
            .likely()
            .because(format!("spec of {}", pod.id), format!("claimName: {claim}")),
    )
}

fn not_provisioned(clue: &Clue) -> Option<Verdict> {
    let missing = re!(r#"(?i)storageclass(?:es)?(?:\.storage\.k8s\.io)? ["']([\w.-]+)["'] not found"#);
    clue.any(&[
        "storageclass",
        "provisioningfailed",
        "no persistent volumes available",
        "waiting for a volume to be created",
        "failed to provision volume",
        "volumemismatch",
        "no volume plugin matched",
    ])?;
    let scene = &clue.scene;
    let claim = scene.object.filter(|object| object.is("PersistentVolumeClaim"));
    let class = claim.map_or("", |claim| claim.text("spec.storageClassName"));
    let verdict = if let Some(class) = missing.find(&clue.text) {
        no_class(scene, class)
    } else if clue.has(&["no persistent volumes available"]) {
        let remedy = "Give the claim a storageClassName, mark a StorageClass as the default, or create a PersistentVolume that fits it.";
        Verdict::new(
            PvcUnbound,
            "gets no volume: it names no storage class, and no PersistentVolume fits it",
            remedy,
        )
        .depth(Depth::Root)
    } else if clue.has(&["waiting for a volume to be created"]) {
        let provisioner = clue.find(re!(r#"provisioner ["']([\w./-]+)["']"#));
        let what = format!(
            "gets no volume: the provisioner{}{} has not made one",
            around(" ", provisioner, ""),
            around(" of StorageClass ", class, "")
        );
        let young =
            claim.is_some_and(|claim| scene.graph.is_recent(claim.time("metadata.creationTimestamp"), 120));
        Verdict::new(
            PvcUnbound,
            what,
            "Check that this provisioner is installed and running, and read its log.",
        )
        .depth(Depth::Link)
        .likely()
        .when(young, Verdict::possible)
    } else {
        clue.any(&[
            "provisioningfailed",
            "failed to provision volume",
            "volumemismatch",
            "no volume plugin matched",
        ])?;
        let what = format!("gets no volume: provisioning{} fails", around(" with StorageClass ", class, ""));
        Verdict::new(
            PvcUnbound,
            what,
            "Remove the obstacle that the provisioner reports, or use another StorageClass.",
        )
        .depth(Depth::Root)
    };
    Some(verdict.quoting(&clue.excerpt(300)).because(&clue.source, clue.excerpt(800)))
}

fn no_class(scene: &Scene, class: &str) -> Verdict {
    let known = some_of(scene.graph.list("StorageClass", "").map(|class| &class.id.name), 4);
    let remedy = format!(
        "Create the StorageClass {class}, or make the claim anew with one that exists{}.",
        around(" (", &known, ")")
    );
    Verdict::new(PvcUnbound, format!("gets no volume: its StorageClass {class} does not exist"), remedy)
        .depth(Depth::Root)
        .fault(class)
}

fn pending_claim(scene: &Scene, claim: &Object) -> Option<Verdict> {
    if !claim.is("PersistentVolumeClaim") || claim.is_deleting() || !claim.has("status.phase") {
        return None;
    }
    let (class, phase) = (claim.text("spec.storageClassName"), claim.text("status.phase"));
    let verdict = if scene.graph.get("StorageClass", "", class).is_absent() {
        no_class(scene, class).likely()
    } else {
        let what =
            format!("is {phase}: it is not bound to a volume{}", around(" of StorageClass ", class, ""));
        let young = scene.graph.is_recent(claim.time("metadata.creationTimestamp"), 120);
        let remedy = format!(
            "See what its provisioner says with `{}`, or create a PersistentVolume that fits it.",
            claim.id.kubectl("describe")
        );
        Verdict::new(PvcUnbound, what, remedy).depth(Depth::Effect).likely().when(young, Verdict::possible)
    };
    Some(verdict.because(format!("status of {}", claim.id), format!("{phase}, storageClassName: {class:?}")))
}

fn waits_for_claim(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "unbound immediate persistentvolumeclaim",
        "unbound persistentvolumeclaim",
        "persistent volumes to bind",
        "persistentvolumeclaim is not bound",
        "binding volumes:",
    ])?;
    let scene = &clue.scene;
    let names = some_of(scene.pod().into_iter().flat_map(claims), 3);
    let what = format!(
        "cannot be scheduled: its PersistentVolumeClaim{} is not bound to a volume",
        around(" ", &names, "")
    );
    let remedy = format!(
        "See why with `kubectl describe pvc{}`: the StorageClass or its provisioner is missing, or no PersistentVolume fits.",
        scene.flag()
    );
    let young =
        scene.pod().is_some_and(|pod| scene.graph.is_recent(pod.time("metadata.creationTimestamp"), 120));
    let lead = match scene.pod().and_then(|pod| claims(pod).next()) {
        Some(claim) => Lead::Object(Subject::new("PersistentVolumeClaim", scene.namespace(), claim)),
        None => Lead::Any("PersistentVolumeClaim"),
    };
    Some(
        clue.verdict(PvcUnbound, what, remedy)
            .depth(Depth::Link)
            .lead(lead)
            .naming(clue.named_pod())
            .when(young, Verdict::possible),
    )
}

fn not_mounted(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "multi-attach error",
        "attachvolume.attach failed",
        "mountvolume.mountdevice failed",
        "mountvolume.setup failed",
        "mountvolume.waitforattach failed",
        "unable to attach or mount volumes",
        "unable to mount volumes",
    ])?;
    let volume = clue.find(re!(r#"volume "([^"]+)"|unmounted volumes=\[([^\]]*)\]"#));
    let remedy = "Check the volume's source and its driver on that node. A volume that another node holds is free once the pod there has gone.";
    let verdict = clue.verdict(
        VolumeUnavailable,
        format!("cannot mount its volume{}", around(" ", volume, "")),
        remedy,
    );
    let young = clue
        .scene
        .pod()
        .is_some_and(|pod| clue.scene.graph.is_recent(pod.time("metadata.creationTimestamp"), 120));
    Some(
        verdict
            .likely()
            .when(young, Verdict::possible)
            .when(clue.has(&["timed out waiting"]), |verdict| verdict.depth(Depth::Symptom)),
    )
}
