//! Decisions about a cluster's membership: who it is, what it is given, whether it is alive, and how it leaves.

pub mod approval;
pub mod census;
pub mod claims;
pub mod grants;
pub mod handover;
pub mod leaving;
pub mod liveness;
pub mod plan;
pub mod ration;
pub mod report;
pub mod subject;
pub mod trust;

/// Why a name cannot be a cluster's, if it cannot. The name is also that of a namespace on the hub,
/// which the cluster gets rights in and which is deleted when it leaves.
pub fn name_problem(name: &str) -> Option<&'static str> {
    if !is_dns_label(name) {
        Some(
            "it must be at most 63 lower-case letters, digits and hyphens, and start and end with a letter or digit",
        )
    } else if matches!(name, "default" | "kube-system" | "kube-public" | "kube-node-lease")
        || name.starts_with("open-cluster-management")
    {
        Some("the hub's namespace of that name has another purpose")
    } else if name == subject::SHARED_GROUP_SUFFIX {
        Some("every cluster's certificate has a group of that name")
    } else if matches!(name, "registration" | "work") {
        Some("a ClusterRole that all clusters share has that name")
    } else {
        None
    }
}

pub fn is_dns_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len())
        && name.bytes().all(allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

#[test]
fn names() {
    for name in ["a", "edge-7", "1", &"a".repeat(63)] {
        assert_eq!(name_problem(name), None, "{name}");
    }
    for name in
        ["", "Edge", "a.b", "-a", "a-", "a:b", &"a".repeat(64), "kube-system", "managed-clusters", "work"]
    {
        assert!(name_problem(name).is_some(), "{name}");
    }
}
