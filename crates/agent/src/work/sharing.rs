//! Works that deliver the same object. Where they set a field differently, the older one keeps it and
//! the other leaves the object alone, so they never take turns rewriting it.

use std::collections::HashMap;

use muster_api::work::ManifestWork;
use muster_api::{Key, OwnerReference};
use muster_fleet::apply::{Desired, Mode, Policy, disagreement};
use muster_fleet::digest;
use muster_fleet::work::policy::policy;
use muster_runtime::apply::Place;
use muster_runtime::seal::open_secret;

use super::Works;
use super::item::{Item, parse};

/// For each object, the works that keep it in line.
#[derive(Default)]
pub struct Claims {
    /// Objects are told apart by a digest, since their identity does not include the API version.
    by_object: HashMap<u64, Vec<Claim>>,
    by_work: HashMap<String, Vec<(u64, u64, usize)>>,
}

struct Claim {
    work: Box<str>,
    ordinal: usize,
    content: u64,
}

pub struct Conflict {
    pub other: String,
    pub field: String,
    /// The other work is the older.
    pub yields: bool,
}

fn identity(Place { resource, key }: &Place) -> u64 {
    digest(&(&resource.group, &resource.plural, key))
}

impl Works<'_> {
    /// Records what a work enforces, and wakes the works whose conflicts with it may have begun or ended.
    pub(super) fn claim(&self, name: &str, work: Option<(&ManifestWork, &[Item])>) {
        let enforced = |work, item: &Item| {
            let target = item.target.as_ref()?;
            let policy =
                policy(work, &OwnerReference::default(), &target.place.resource, &target.place.key).ok()?;
            matches!(policy.mode, Mode::Enforce { .. })
                .then(|| (identity(&target.place), digest(&target.desired.body), item.ordinal()))
        };
        let new: Vec<_> = work
            .map(|(work, items)| items.iter().filter_map(|item| enforced(work, item)).collect())
            .unwrap_or_default();
        let Claims { by_object, by_work } = &mut *self.claims.borrow_mut();
        let old = by_work.remove(name).unwrap_or_default();
        if old != new {
            for (entries, adding) in [(&old, false), (&new, true)] {
                for &(object, content, ordinal) in entries {
                    let claims = by_object.entry(object).or_insert_with(|| Vec::with_capacity(1));
                    claims.retain(|claim| &*claim.work != name);
                    claims
                        .iter()
                        .filter(|claim| claim.content != content)
                        .for_each(|claim| self.queue.add(claim.work.to_string()));
                    claims.extend(adding.then(|| Claim { work: name.into(), ordinal, content }));
                    if claims.is_empty() {
                        by_object.remove(&object);
                    }
                }
            }
        }
        if !new.is_empty() {
            by_work.insert(name.into(), new);
        }
    }

    /// The disagreement that matters most: one that this work loses, if there is any.
    pub(super) fn conflict(
        &self,
        work: &ManifestWork,
        place: &Place,
        policy: &Policy,
        desired: &Desired,
    ) -> Option<Conflict> {
        let claims = self.claims.borrow();
        let claims = claims
            .by_object
            .get(&identity(place))
            .filter(|claims| claims.len() > 1 && matches!(policy.mode, Mode::Enforce { .. }))?;
        let (content, age) = (digest(&desired.body), |work: &ManifestWork| {
            (work.metadata.creation_timestamp, work.metadata.name.clone())
        });
        let conflicts = claims
            .iter()
            .filter(|claim| claim.content != content && *claim.work != work.metadata.name)
            .filter_map(|claim| {
                let other = self.works.get(&Key::new(self.namespace, &*claim.work)).ok()??;
                let mut theirs = parse(other.spec.workload.manifests.get(claim.ordinal)?)
                    .ok()
                    .filter(|theirs| theirs.key.name == place.key.name)?;
                theirs.place(place.resource.namespaced);
                if let Some(key) =
                    self.key.get().filter(|_| muster_fleet::work::features::is_sealed(&theirs.body))
                {
                    open_secret(&mut theirs, self.namespace, key).ok()?;
                }
                let field = disagreement(&desired.body, &theirs.body)?;
                Some(Conflict { other: claim.work.to_string(), field, yields: age(&other) < age(work) })
            });
        conflicts.max_by_key(|conflict| (conflict.yields, conflict.other.clone()))
    }
}
