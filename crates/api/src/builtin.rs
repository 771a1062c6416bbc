//! The Kubernetes resources that muster itself reads and writes.

use crate::Resource;

pub const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";

pub const NAMESPACE: &Resource = &Resource::cluster_scoped("", "v1", "Namespace", "namespaces");
pub const NODE: &Resource = &Resource::cluster_scoped("", "v1", "Node", "nodes");
pub const CONFIG_MAP: &Resource = &Resource::namespaced("", "v1", "ConfigMap", "configmaps");
pub const SECRET: &Resource = &Resource::namespaced("", "v1", "Secret", "secrets");
pub const SERVICE_ACCOUNT: &Resource = &Resource::namespaced("", "v1", "ServiceAccount", "serviceaccounts");
pub const LEASE: &Resource = &Resource::namespaced("coordination.k8s.io", "v1", "Lease", "leases");
pub const CLUSTER_ROLE: &Resource = &Resource::cluster_scoped(RBAC, "v1", "ClusterRole", "clusterroles");
pub const CLUSTER_ROLE_BINDING: &Resource =
    &Resource::cluster_scoped(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings");
pub const ROLE: &Resource = &Resource::namespaced(RBAC, "v1", "Role", "roles");
pub const ROLE_BINDING: &Resource = &Resource::namespaced(RBAC, "v1", "RoleBinding", "rolebindings");
pub const CSR: &Resource = &Resource::cluster_scoped(
    "certificates.k8s.io",
    "v1",
    "CertificateSigningRequest",
    "certificatesigningrequests",
);
pub const CRD: &Resource = &Resource::cluster_scoped(
    "apiextensions.k8s.io",
    "v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
);
pub const ADMISSION_POLICY: &Resource =
    &Resource::cluster_scoped(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const MUTATING_WEBHOOKS: &Resource = &Resource::cluster_scoped(
    ADMISSION,
    "v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
);
pub const VALIDATING_WEBHOOKS: &Resource = &Resource::cluster_scoped(
    ADMISSION,
    "v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);
pub const SELF_ACCESS_REVIEW: &Resource = &Resource::cluster_scoped(
    "authorization.k8s.io",
    "v1",
    "SelfSubjectAccessReview",
    "selfsubjectaccessreviews",
);
pub const DEPLOYMENT: &Resource = &Resource::namespaced("apps", "v1", "Deployment", "deployments");
pub const REPLICA_SET: &Resource = &Resource::namespaced("apps", "v1", "ReplicaSet", "replicasets");
pub const EVENT: &Resource = &Resource::namespaced("", "v1", "Event", "events");
pub const POD: &Resource = &Resource::namespaced("", "v1", "Pod", "pods");
pub const ACCESS_REVIEW: &Resource =
    &Resource::cluster_scoped("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews");
pub const TOKEN_REVIEW: &Resource =
    &Resource::cluster_scoped("authentication.k8s.io", "v1", "TokenReview", "tokenreviews");
