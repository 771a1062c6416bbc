//! The order in which a deleted cluster's objects go.

use muster_api::names::cluster::DELETING;
use muster_api::{Condition, Meta};

const PRIORITY: &str = "open-cluster-management.io/cleanup-priority";
pub const RETAIN_NAMESPACE: &str = "open-cluster-management.io/retain-namespace";
const NAMED: usize = 5;

/// The objects of one kind to delete now: those of the lowest priority that is left.
pub fn next_batch(objects: &[Meta]) -> Vec<&Meta> {
    let lowest = objects.iter().map(priority).min();
    objects.iter().filter(|meta| Some(priority(meta)) == lowest && !meta.is_deleting()).collect()
}

fn priority(meta: &Meta) -> u8 {
    meta.annotation(PRIORITY)
        .and_then(|text| text.parse().ok())
        .filter(|priority| *priority <= 100)
        .unwrap_or(0)
}

/// Names what is in the way, those that are being deleted first.
pub fn waiting(resource: &str, objects: &[Meta], agent_available: bool) -> Condition {
    let mut objects: Vec<_> = objects.iter().collect();
    objects.sort_by_key(|meta| (priority(meta), &meta.name));
    let describe = |meta: &&Meta| match &meta.finalizers[..] {
        [] => meta.name.clone(),
        finalizers => format!("{} (finalizer {})", meta.name, finalizers.join(", ")),
    };
    let names = muster_api::words::some_of(objects.iter().map(describe), NAMED);
    let hint = if agent_available {
        ""
    } else {
        ". The cluster is not available, so its agent cannot remove them; `muster detach --force` leaves them behind"
    };
    let message = format!("Waiting for {} {resource}: {names}{hint}", objects.len());
    Condition::new(DELETING, false, "ResourceRemaining", message)
}

pub fn undoing_import() -> Condition {
    Condition::new(DELETING, false, "ResourceRemaining", "Removing what the import made")
}

pub fn failing(why: &str) -> Condition {
    Condition::new(DELETING, false, "DeletingError", why)
}

pub fn emptied() -> Condition {
    Condition::new(DELETING, true, "NoResource", "Nothing of the cluster is left on the hub")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str, priority: &str, deleting: bool) -> Meta {
        Meta {
            name: name.into(),
            annotations: [(PRIORITY.into(), priority.into())].into(),
            deletion_timestamp: deleting.then_some(jiff::Timestamp::UNIX_EPOCH),
            finalizers: deleting.then(|| "example.com/hold".into()).into_iter().collect(),
            ..Meta::default()
        }
    }

    #[test]
    fn a_batch_waits_until_the_one_before_is_gone() {
        let batch = |objects: &[Meta]| next_batch(objects).iter().map(|meta| &*meta.name).collect::<String>();
        let invalid = [
            object("a", "x", false),
            object("b", "101", false),
            object("c", "-1", false),
            object("d", "1", false),
        ];
        assert_eq!(batch(&invalid), "abc");
        assert_eq!(batch(&[object("a", "100", false), object("b", "9", false)]), "b");
        assert_eq!(batch(&[object("a", "100", false), object("b", "9", true)]), "");
    }

    #[test]
    fn the_condition_names_what_is_in_the_way() {
        let message =
            waiting("manifestworks", &[object("a", "100", false), object("b", "0", true)], true).message;
        assert_eq!(message, "Waiting for 2 manifestworks: b (finalizer example.com/hold), a");
    }
}
