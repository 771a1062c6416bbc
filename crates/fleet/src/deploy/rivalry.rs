//! A cluster has one hub and one agent of its own, however many requests ask for one.

use jiff::Timestamp;

/// A ClusterManager or a Klusterlet. The default is a new one.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub name: String,
    pub created: Option<Timestamp>,
    /// Its role is for another cluster.
    pub hosted: bool,
    /// muster cannot do what it says now.
    pub refused: bool,
    /// It has the finalizer, from a deployer or from upstream's operator.
    pub begun: bool,
    /// A deployer has carried it out.
    pub applied: bool,
}

impl Claim {
    /// The other request that has the role: the one that has got furthest, or else the oldest.
    pub fn rival<'a>(&self, all: &'a [Self]) -> Option<&'a str> {
        let local = all.iter().filter(|it| !it.hosted);
        let first = local.min_by_key(|it| (!it.applied, it.refused, !it.begun, it.created, &it.name))?;
        (!self.hosted && first.name != self.name).then_some(&first.name)
    }

    /// Whether deleting it uninstalls the role. `direct` says that the role runs here without a request.
    pub fn owns_role(&self, all: &[Self], direct: bool) -> bool {
        self.rival(all).is_none() && (self.applied || !self.refused && !direct)
    }
}

#[test]
fn only_the_request_that_runs_the_role_takes_it_away() {
    let claim = |name: &str, second, traits: &str| Claim {
        name: name.into(),
        created: Timestamp::from_second(second).ok(),
        hosted: traits.contains("hosted"),
        refused: traits.contains("refused"),
        begun: traits.contains("begun"),
        applied: traits.contains("applied"),
    };
    for (older, newer, direct, owners) in [
        ("", "", false, "a"),
        ("", "begun", false, "b"),
        ("begun", "begun applied", false, "b"),
        ("begun applied refused", "begun", false, "a"),
        ("begun refused", "", false, "b"),
        ("begun refused", "begun refused hosted", false, ""),
        ("begun applied", "begun applied hosted", false, "ab"),
        ("begun", "", true, ""),
    ] {
        let all = [claim("a", 0, older), claim("b", 1, newer)];
        let found: String = all.iter().filter(|it| it.owns_role(&all, direct)).map(|it| &*it.name).collect();
        assert_eq!(found, owners, "{older}, {newer}");
    }
}
