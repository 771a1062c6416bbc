//! What makes a bundle impossible to install, all of it at once.

use std::collections::BTreeSet;

use super::csv::{ALL, OWN, SINGLE, Webhook};
use super::{Contents, is_dns_name, kinds, name_of};
use crate::{items, text};

pub fn faults(contents: &Contents) -> Vec<String> {
    let Contents { package, csv, crds, others, .. } = contents;
    let mut faults = Vec::new();
    if package.is_empty() {
        faults.push("the package name is empty; set it in metadata/annotations.yaml".into());
    }
    if !csv.spec.apiservicedefinitions.owned.is_empty() {
        faults.push("the bundle owns apiservicedefinitions, which are not supported".into());
    }
    if ![ALL, OWN, SINGLE].iter().any(|mode| csv.supports(mode)) {
        faults.push(format!("the bundle supports none of the install modes {ALL}, {OWN} and {SINGLE}"));
    }
    for object in others.iter().filter(|object| kinds::find(text(&object["kind"])).is_none()) {
        faults.push(format!(
            "unsupported resource {:?}: a bundle cannot hold the kind {}",
            name_of(object),
            text(&object["kind"])
        ));
    }
    faults.extend(repeats(crds.iter().map(name_of)).map(|name| format!("duplicate CRD {name:?}")));
    for owned in &csv.spec.customresourcedefinitions.owned {
        if !crds.iter().any(|crd| name_of(crd) == owned.name) {
            faults.push(format!("the owned CRD {:?} is not found in the bundle", owned.name));
        }
    }
    let deployments = || csv.deployments().iter().map(|deployment| deployment.name.as_str());
    faults.extend(repeats(deployments()).map(|name| format!("duplicate deployment {name:?}")));
    faults.extend(
        deployments()
            .filter(|name| !is_dns_name(name))
            .map(|name| format!("invalid deployment name {name:?}")),
    );

    let webhooks = &csv.spec.webhookdefinitions;
    let twice = repeats(webhooks.iter().map(|hook| (&hook.r#type, &hook.generate_name)));
    faults.extend(twice.map(|(kind, name)| format!("duplicate webhook {name:?} of type {kind}")));
    let converted = webhooks.iter().filter(|hook| hook.converts()).flat_map(|hook| &hook.conversion_crds);
    faults
        .extend(repeats(converted).map(|name| format!("several conversion webhooks claim the CRD {name:?}")));
    for hook in webhooks {
        let mut own = if hook.converts() { conversion(hook, contents) } else { admission(hook) };
        if !is_dns_name(&hook.generate_name) {
            own.push("has an invalid name".into());
        }
        if !deployments().any(|name| name == hook.deployment_name) {
            own.push(format!("names the deployment {:?}, which does not exist", hook.deployment_name));
        }
        let role = if hook.converts() { "conversion webhook" } else { "webhook" };
        faults.extend(own.iter().map(|fault| format!("{role} {:?} {fault}", hook.generate_name)));
    }
    faults.dedup();
    faults
}

fn repeats<T: Ord + Copy>(all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    all.filter(move |one| !seen.insert(*one))
}

fn conversion(hook: &Webhook, Contents { csv, crds, .. }: &Contents) -> Vec<String> {
    let mut faults = Vec::new();
    if csv.modes().iter().any(|mode| *mode != ALL) {
        faults.push(format!(
            "needs {ALL} to be the only install mode, but the bundle supports {}",
            csv.modes().join(", ")
        ));
    }
    for name in &hook.conversion_crds {
        if !csv.spec.customresourcedefinitions.owned.iter().any(|owned| owned.name == *name) {
            faults.push(format!("names the CRD {name:?}, which the bundle does not own"));
        }
        if crds.iter().any(|crd| name_of(crd) == name && crd["spec"]["preserveUnknownFields"] == true) {
            faults.push(format!("names the CRD {name:?}, which sets preserveUnknownFields"));
        }
    }
    faults
}

/// A webhook must not be able to block its own removal.
fn admission(hook: &Webhook) -> Vec<String> {
    let guards_webhooks = |resource: &&str| {
        let name = resource.to_lowercase();
        matches!(
            name.trim_end_matches('s'),
            "*" | "mutatingwebhookconfiguration" | "validatingwebhookconfiguration"
        )
    };
    let mut faults = Vec::new();
    for rule in &hook.rules {
        for group in items(&rule["apiGroups"]).iter().map(text) {
            match group {
                "*" | "olm.operatorframework.io" => {
                    faults.push(format!("has a forbidden rule on the API group {group:?}"))
                }
                "admissionregistration.k8s.io" => {
                    let resources = items(&rule["resources"]).iter().map(text).filter(guards_webhooks);
                    faults.extend(
                        resources.map(|resource| format!("has a forbidden rule on {resource:?} in {group}")),
                    );
                }
                _ => {}
            }
        }
    }
    faults
}
