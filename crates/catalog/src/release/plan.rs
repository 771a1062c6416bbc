//! Which manifests of a release are for one cluster, and the order in which they are applied.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::release::capability;
use muster_api::release::version::{ClusterVersionSpec, ClusterVersionStatus, Override};

use super::{Manifest, Payload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// No release has been completed yet. All components start together.
    Installing,
    /// Each level waits for the one before.
    Updating,
    /// Everything is kept as the release has it, and nothing waits for anything.
    Steady,
}

impl Mode {
    pub fn of(status: &ClusterVersionStatus) -> Self {
        match (status.completed(), status.under_way()) {
            (None, _) => Self::Installing,
            (_, Some(_)) => Self::Updating,
            (_, None) => Self::Steady,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Level<'a> {
    pub name: &'a str,
    pub components: Vec<Component<'a>>,
}

#[derive(Debug, PartialEq)]
pub struct Component<'a> {
    pub name: &'a str,
    /// In order, each with its place among the release's manifests.
    pub steps: Vec<(usize, &'a Manifest)>,
}

/// The capabilities that the spec asks for.
pub fn requested(spec: &ClusterVersionSpec) -> BTreeSet<String> {
    let asked = spec.capabilities.clone().unwrap_or_default();
    let baseline = capability::in_set(&asked.baseline_capability_set).map(str::to_owned);
    baseline.chain(asked.additional_enabled_capabilities).collect()
}

/// The capabilities that `new` asks of objects which are installed already, and so must stay managed.
pub fn implied(old: &Payload, new: &Payload, enabled: &BTreeSet<String>) -> BTreeSet<String> {
    let installed: BTreeSet<_> = old
        .manifests
        .iter()
        .filter(|it| it.is_enabled(enabled) && !it.is_deleted())
        .map(Manifest::id)
        .collect();
    let needed =
        new.manifests.iter().filter(|it| installed.contains(&it.id())).flat_map(Manifest::capabilities);
    needed.filter(|name| capability::KNOWN.iter().any(|(it, _)| it == name)).map(str::to_owned).collect()
}

fn is_overridden(manifest: &Manifest, overrides: &[Override]) -> bool {
    let id = manifest.id();
    overrides.iter().any(|it| {
        it.unmanaged
            && (&*it.group, &*it.kind, &*it.name) == (id.group, id.kind, id.name)
            && (id.namespace.is_empty() || it.namespace == id.namespace)
    })
}

pub fn levels<'a>(
    payload: &'a Payload,
    enabled: &BTreeSet<String>,
    overrides: &[Override],
) -> Vec<Level<'a>> {
    let mut sorted = BTreeMap::<&str, BTreeMap<&str, Vec<_>>>::new();
    for (index, manifest) in payload.manifests.iter().enumerate().filter(|(_, it)| it.is_enabled(enabled)) {
        let (level, component) = manifest.position();
        sorted.entry(level).or_default().entry(component).or_default().push((index, manifest));
    }
    let component = |(name, mut steps): (&'a str, Vec<(usize, &'a Manifest)>)| {
        // Nobody can vouch for the version of a workload that is left alone.
        let unmanaged = steps.iter().any(|(_, it)| it.is_workload() && is_overridden(it, overrides));
        steps.retain(|(_, it)| !is_overridden(it, overrides));
        let last_workload = steps.iter().rfind(|(_, it)| it.is_workload()).map(|(index, _)| *index);
        steps.retain(|(_, it)| !it.is_kept() || (!unmanaged && last_workload.is_some()));
        // An operator that is waited for ahead of its own Deployment would never arrive.
        steps.sort_by_key(|(index, it)| match last_workload {
            _ if it.is_kept() => (usize::MAX, true),
            Some(last) if it.is_operator() => (last.max(*index), true),
            _ => (*index, false),
        });
        (!steps.is_empty()).then_some(Component { name, steps })
    };
    let level = |(name, components): (_, BTreeMap<_, _>)| Level {
        name,
        components: components.into_iter().filter_map(component).collect(),
    };
    sorted.into_iter().map(level).filter(|level| !level.components.is_empty()).collect()
}

impl<'a> Level<'a> {
    pub fn steps(&self) -> impl Iterator<Item = &(usize, &'a Manifest)> {
        self.components.iter().flat_map(|component| &component.steps)
    }
}
