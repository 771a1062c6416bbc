//! Who an object belongs to, and so who may delete it.

use muster_api::{Meta, OwnerReference};
use serde_json::{Value, json};

use super::{Live, Mode, Policy};

/// The merge patch, if one is needed, that adds or removes the owner reference.
pub fn owner_patch(policy: &Policy, live: &Live) -> Option<Value> {
    let meta = live.meta();
    if policy.mode == Mode::Observe || live.deleting || is_owned(&meta, &policy.owner) == policy.owned {
        return None;
    }
    let mut owners = other_owners(&meta, &policy.owner);
    owners.extend(policy.owned.then_some(&policy.owner));
    Some(meta.guard(json!({"metadata": {"ownerReferences": owners}})))
}

/// The other owners that an apply has to repeat: one of them may have been applied under the same
/// manager's name, and would be removed by being left out.
pub fn co_owners(policy: &Policy, live: &Live) -> Vec<OwnerReference> {
    if !matches!(policy.mode, Mode::Enforce { exclusive: false, .. }) {
        return Vec::new();
    }
    let mut owners = live.meta().owner_references;
    owners.retain(|other| other.kind == policy.owner.kind && other.uid != policy.owner.uid);
    owners
}

#[derive(Debug, PartialEq)]
pub enum Removal {
    /// It is not ours, or not the object that we made.
    Leave,
    /// Take our reference off with this merge patch.
    Disown(Value),
    Delete,
    /// It is being deleted, and these finalizers hold it.
    Wait(Vec<String>),
}

/// What to do with an object that its owner no longer wants. `uid` is empty if it was never recorded.
pub fn removal(live: &Live, uid: &str, owner: &OwnerReference, orphan: bool) -> Removal {
    let meta = live.meta();
    let others = other_owners(&meta, owner);
    if !is_owned(&meta, owner) || !(uid.is_empty() || uid == meta.uid) {
        Removal::Leave
    } else if live.deleting {
        Removal::Wait(meta.finalizers)
    } else if orphan || others.iter().any(|other| other.kind == owner.kind) {
        Removal::Disown(meta.guard(json!({"metadata": {"ownerReferences": others}})))
    } else {
        Removal::Delete
    }
}

pub fn is_owned(meta: &Meta, owner: &OwnerReference) -> bool {
    meta.owner_references.iter().any(|reference| reference.uid == owner.uid)
}

fn other_owners<'a>(meta: &'a Meta, owner: &OwnerReference) -> Vec<&'a OwnerReference> {
    meta.owner_references.iter().filter(|reference| reference.uid != owner.uid).collect()
}

#[cfg(test)]
mod tests {
    use super::super::live::live;
    use super::*;

    fn owner(kind: &str, uid: &str) -> OwnerReference {
        OwnerReference { kind: kind.into(), uid: uid.into(), ..Default::default() }
    }

    fn guarded(mut metadata: Value) -> Value {
        (metadata["uid"], metadata["resourceVersion"]) = ("u".into(), "7".into());
        json!({"metadata": metadata})
    }

    #[test]
    fn only_what_is_ours_alone_is_deleted() {
        let (us, peer, parent) =
            (owner("Record", "us"), owner("Record", "peer"), owner("Deployment", "parent"));
        let disown = |left: Value| Removal::Disown(guarded(json!({"ownerReferences": left})));
        for (owners, uid, orphan, expected) in [
            (json!([us]), "u", false, Removal::Delete),
            (json!([us]), "", false, Removal::Delete),
            (json!([us, parent]), "u", false, Removal::Delete),
            (json!([us]), "earlier", false, Removal::Leave),
            (json!([]), "u", false, Removal::Leave),
            (json!([peer]), "", false, Removal::Leave),
            (json!([us, peer]), "u", false, disown(json!([peer]))),
            (json!([us]), "u", true, disown(json!([]))),
        ] {
            assert_eq!(
                removal(&live(guarded(json!({"ownerReferences": owners}))), uid, &us, orphan),
                expected,
                "{owners}"
            );
        }
        let held = json!({"ownerReferences": [us], "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["f"]});
        assert_eq!(removal(&live(guarded(held)), "u", &us, false), Removal::Wait(vec!["f".into()]));
    }

    #[test]
    fn a_shared_manager_repeats_its_peers_and_no_other_owner() {
        let (us, peer) = (owner("Record", "us"), owner("Record", "peer"));
        let found = live(guarded(json!({"ownerReferences": [us, peer, owner("Deployment", "parent")]})));
        for (exclusive, expected) in [(false, vec![peer]), (true, vec![])] {
            let mode = Mode::Enforce { manager: "m".into(), force: true, exclusive };
            assert_eq!(co_owners(&Policy { owner: us.clone(), ..Policy::new(mode) }, &found), expected);
        }
    }

    #[test]
    fn owners_are_patched_only_where_they_differ() {
        let (us, peer) = (owner("Record", "us"), owner("Record", "peer"));
        for (mode, owned, found, expected) in [
            (Mode::CreateOnly, true, json!([us]), None),
            (Mode::CreateOnly, true, json!([peer]), Some(json!([peer, us]))),
            (Mode::CreateOnly, false, json!([us, peer]), Some(json!([peer]))),
            (Mode::Observe, true, json!([]), None),
        ] {
            let with = |owners| guarded(json!({"ownerReferences": owners}));
            assert_eq!(
                owner_patch(&Policy { owner: us.clone(), owned, ..Policy::new(mode) }, &live(with(found))),
                expected.map(with)
            );
        }
    }
}
