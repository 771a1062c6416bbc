//! Keeps two audits of one run from wanting the same cluster-wide name at once.

use std::collections::BTreeSet;

use tokio::sync::watch;

use crate::record::Name;

#[derive(Default)]
pub struct Claims(watch::Sender<BTreeSet<Name>>);

/// Lets go when dropped.
pub struct Held<'a> {
    claims: &'a Claims,
    names: BTreeSet<Name>,
}

impl Claims {
    pub fn is_free(&self, names: &BTreeSet<Name>) -> bool {
        self.0.borrow().is_disjoint(names)
    }

    /// All at once, so that no two can wait for each other.
    pub async fn take(&self, names: BTreeSet<Name>) -> Held<'_> {
        let mut changes = self.0.subscribe();
        while !self.is_free(&names) {
            // The sender outlives this call.
            let _ = changes.changed().await;
        }
        self.0.send_modify(|held| held.extend(names.iter().cloned()));
        Held { claims: self, names }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.claims.0.send_modify(|held| held.retain(|name| !self.names.contains(name)));
    }
}

#[test]
fn only_those_that_share_a_name_wait() {
    use futures::FutureExt;
    let names =
        |all: &[&str]| all.iter().map(|name| Name { name: (*name).into(), ..Name::default() }).collect();
    let claims = Claims::default();
    let first = claims.take(names(&["a", "b"])).now_or_never().unwrap();
    let mut second = Box::pin(claims.take(names(&["b", "c"])));
    assert!((&mut second).now_or_never().is_none() && claims.take(names(&["c"])).now_or_never().is_some());
    drop(first);
    assert!(second.now_or_never().is_some());
}
