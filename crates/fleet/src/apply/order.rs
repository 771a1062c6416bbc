//! The order in which kinds are applied: what others need comes first, and what could block others last.

const LAST: u8 = 8;

/// Lower goes first. A custom kind that borrows a built-in kind's name is still custom.
pub fn rank(group: &str, kind: &str) -> u8 {
    match (group, kind) {
        ("", "Namespace" | "PersistentVolume")
        | ("apiextensions.k8s.io", "CustomResourceDefinition")
        | ("scheduling.k8s.io", "PriorityClass")
        | ("storage.k8s.io", "StorageClass")
        | ("policy", "PodSecurityPolicy") => 1,
        ("rbac.authorization.k8s.io", _) => 2,
        ("", "ServiceAccount" | "ResourceQuota" | "LimitRange")
        | ("networking.k8s.io", "NetworkPolicy")
        | ("policy", "PodDisruptionBudget") => 3,
        ("", "Secret" | "ConfigMap" | "PersistentVolumeClaim") => 4,
        ("", "Service") => 5,
        ("", "Pod" | "ReplicationController") | ("apps" | "batch" | "autoscaling", _) => 6,
        ("apiregistration.k8s.io" | "admissionregistration.k8s.io", _) => 7,
        _ => LAST,
    }
}

/// Whether the kind has no place of its own in the order. All custom kinds are such, and a few built-in ones.
pub fn comes_last(group: &str, kind: &str) -> bool {
    rank(group, kind) == LAST
}

#[test]
fn dependencies_come_first_and_custom_kinds_last() {
    let order = [
        ("", "Namespace"),
        ("rbac.authorization.k8s.io", "RoleBinding"),
        ("", "ServiceAccount"),
        ("", "Secret"),
        ("", "Service"),
        ("apps", "Deployment"),
        ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
        ("serving.knative.dev", "Service"),
    ];
    assert_eq!(order.map(|(group, kind)| rank(group, kind)), [1, 2, 3, 4, 5, 6, 7, 8]);
}
