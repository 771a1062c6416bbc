//! Images: whether they exist, and whether they run on the nodes that their pods may get.

use std::collections::BTreeSet;

use super::references::account;
use super::{MANIFEST, Outlook};
use crate::snapshot::{Fields, Object};
use crate::text::{redact, some_of};
use crate::verdict::Verdict;
use crate::{Cause, Subject, fit};

/// An image to ask its registry about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageUse {
    pub image: String,
    pub pull_secrets: Vec<Subject>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ImageAnswer {
    /// With each `os/architecture` that it is built for. None means any.
    Found(Vec<String>),
    /// A definite answer, with what is wrong and what to do.
    Unusable { cause: Cause, why: String, remedy: String },
    /// Why there is none. Nodes may have credentials, trust and mirrors that the checker lacks.
    NotChecked(String),
}

pub(super) fn check(outlook: &mut Outlook) -> Vec<ImageUse> {
    let (mut uses, mut unasked) = (BTreeSet::new(), Vec::new());
    for workload in outlook.proposal.workloads() {
        let (spec, namespace) = (workload.pod_spec(), &workload.id.namespace);
        let account = outlook.get("ServiceAccount", namespace, account(spec)).found();
        let named = spec
            .items("imagePullSecrets")
            .iter()
            .chain(account.into_iter().flat_map(|it| it.items("imagePullSecrets")));
        let pull_secrets: Vec<_> =
            named.map(|it| Subject::new("Secret", namespace, it.text("name"))).collect();
        let nodes: Vec<_> =
            outlook.graph.list("Node", "").filter(|node| fit::may_land(workload, node)).collect();
        for container in workload.containers().filter(|it| !it.text("image").is_empty()) {
            let (image, policy) = (container.text("image"), container.text("imagePullPolicy"));
            uses.insert(ImageUse { image: image.into(), pull_secrets: pull_secrets.clone() });
            let verdict = match outlook.answers.images.get(image) {
                Some(ImageAnswer::Unusable { cause: Cause::ImageNotFound, .. }) | None
                    if policy == "Never" =>
                {
                    None
                }
                Some(ImageAnswer::Unusable { cause, why, remedy }) => {
                    let cached = policy != "Always"
                        && !nodes.is_empty()
                        && nodes.iter().all(|node| has_pulled(node, image));
                    let verdict = Verdict::new(
                        *cause,
                        format!("cannot pull the image {}: {why}", redact(image)),
                        remedy,
                    );
                    Some(verdict.when(cached, Verdict::possible))
                }
                Some(ImageAnswer::Found(platforms)) => wrong_platform(workload, image, platforms, &nodes),
                Some(ImageAnswer::NotChecked(why)) => {
                    outlook.forecast.skip(format!("the image {image}"), format!("not checked: {why}"));
                    None
                }
                None => {
                    unasked.push(image);
                    None
                }
            };
            let evidence = format!("container {}, image: {}", container.text("name"), redact(image));
            verdict
                .into_iter()
                .for_each(|it| outlook.warn(workload, it.fault(image).because(MANIFEST, &evidence)));
        }
    }
    if !unasked.is_empty() {
        outlook
            .forecast
            .skip(format!("the images {}", some_of(unasked, 5)), "not checked: no registry was asked");
    }
    uses.into_iter().collect()
}

/// Nodes list images by their full names.
fn has_pulled(node: &Object, image: &str) -> bool {
    let mut names = node.items("status.images").iter().flat_map(|it| it.texts("names"));
    names.any(|name| name == image || name.ends_with(&format!("/{image}")))
}

fn platform(node: &Object) -> Option<String> {
    let part = |label, field| [node.label(label), node.text(field)].into_iter().find(|it| !it.is_empty());
    let system = part("kubernetes.io/os", "status.nodeInfo.operatingSystem").unwrap_or("linux");
    Some(format!("{system}/{}", part("kubernetes.io/arch", "status.nodeInfo.architecture")?))
}

fn wrong_platform(workload: &Object, image: &str, offered: &[String], nodes: &[&Object]) -> Option<Verdict> {
    let mut needed: BTreeSet<_> = nodes.iter().filter_map(|node| platform(node)).collect();
    if let Some(architecture) =
        workload.pod_spec()["nodeSelector"]["kubernetes.io/arch"].as_str().filter(|_| needed.is_empty())
    {
        let system = workload.pod_spec()["nodeSelector"]["kubernetes.io/os"].as_str().unwrap_or("linux");
        needed.insert(format!("{system}/{architecture}"));
    }
    let lacking: Vec<_> = needed.iter().filter(|it| !offered.is_empty() && !offered.contains(it)).collect();
    let partly = lacking.len() < needed.len();
    let what = format!(
        "cannot run the image {image}: it is built for {}, and {} are {}",
        some_of(offered, 6),
        if partly { "some of the nodes that it may get" } else { "its nodes" },
        some_of(&lacking, 3)
    );
    let remedy = "Use a tag that is built for those nodes too, or keep the pods off them with a nodeSelector on kubernetes.io/arch.";
    let verdict = Verdict::new(Cause::ImageWrongArchitecture, what, remedy);
    (!lacking.is_empty()).then(|| verdict.when(partly && !workload.is("DaemonSet"), Verdict::likely))
}
