//! The causes. A code is never renamed, since programs rely on it; `docs/causes.md` lists them all.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How far down a verdict reaches. Of two that explain the same trouble, the deeper one is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Unexplained,
    /// It only names what is seen: a container exits, a pull fails.
    Symptom,
    /// As deep as Kubernetes goes, though the program's own words may go deeper.
    Effect,
    /// Something that is relied on is absent, which often has a cause of its own.
    Link,
    /// A program's account of what stops it.
    Account,
    /// Nothing lies behind it.
    Root,
}

/// The part of a pod's life that a cause stops. It tells which pod a stray line can be about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Schedule,
    Pull,
    Start,
    Run,
    /// No pod need be unwell for it.
    Other,
}

macro_rules! causes {
    ($($name:ident $code:literal $depth:ident $stage:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Cause { $($name,)* }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn code(self) -> &'static str {
                match self { $(Self::$name => $code,)* }
            }

            /// The code in CamelCase, as the reason of a condition.
            pub fn reason(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            pub(crate) fn depth(self) -> Depth {
                match self { $(Self::$name => Depth::$depth,)* }
            }

            pub(crate) fn stage(self) -> Stage {
                match self { $(Self::$name => Stage::$stage,)* }
            }
        }
    };
}

causes! {
    ImageNotFound "image-not-found" Root Pull,
    ImageNameInvalid "image-name-invalid" Root Pull,
    ImagePullUnauthorized "image-pull-unauthorized" Root Pull,
    ImageWrongArchitecture "image-wrong-architecture" Root Run,
    RegistryUnreachable "registry-unreachable" Root Pull,
    RegistryTlsUntrusted "registry-tls-untrusted" Root Pull,
    RegistryRateLimited "registry-rate-limited" Root Pull,
    ImagePullFailed "image-pull-failed" Symptom Pull,

    NoNodes "no-nodes" Root Schedule,
    InsufficientResources "insufficient-resources" Root Schedule,
    UntoleratedTaint "untolerated-taint" Root Schedule,
    NodeSelectorMismatch "node-selector-mismatch" Root Schedule,
    PortInUse "port-in-use" Root Run,
    PortUnregistered "port-unregistered" Root Other,
    PortOutOfRange "port-out-of-range" Root Other,
    PortOwnedByAnother "port-owned-by-another" Root Other,
    PvcNotFound "pvc-not-found" Root Schedule,
    PvcUnbound "pvc-unbound" Account Schedule,
    VolumeUnavailable "volume-unavailable" Link Start,
    NodeNotReady "node-not-ready" Effect Other,

    QuotaExceeded "quota-exceeded" Root Other,
    PodSecurityDenied "pod-security-denied" Root Other,
    ServiceAccountMissing "service-account-missing" Root Other,
    NamespaceMissing "namespace-missing" Account Other,
    RbacForbidden "rbac-forbidden" Account Run,
    WebhookUnavailable "webhook-unavailable" Link Other,
    ManifestInvalid "manifest-invalid" Account Other,
    ApiNotServed "api-not-served" Account Run,
    ApiServiceUnavailable "api-service-unavailable" Link Other,

    ConfigMissing "config-missing" Root Start,
    CommandNotFound "command-not-found" Root Run,
    ContainerExits "container-exits" Symptom Run,
    OutOfMemory "out-of-memory" Root Run,
    ProbeFailing "probe-failing" Effect Run,
    JobFailed "job-failed" Symptom Run,
    DnsFailure "dns-failure" Account Run,
    PodNetworkFailure "pod-network-failure" Account Start,
    ServiceWithoutEndpoints "service-without-endpoints" Symptom Other,
    PeerUnreachable "peer-unreachable" Symptom Run,

    HubUnreachable "hub-unreachable" Account Run,
    CsrPending "csr-pending" Account Other,
    CredentialsExpired "credentials-expired" Account Run,
    CertificateUntrusted "certificate-untrusted" Account Run,
    ClockSkew "clock-skew" Root Other,
    ClusterUnavailable "cluster-unavailable" Link Other,
    PlacementUnsatisfied "placement-unsatisfied" Link Other,
    EvictionHeld "eviction-held" Link Other,
    ConfigurationUnsupported "configuration-unsupported" Root Other,
    DependencyMissing "dependency-missing" Root Other,
    DependencyCycle "dependency-cycle" Root Other,

    CatalogUnavailable "catalog-unavailable" Link Other,
    ResolutionFailed "resolution-failed" Link Other,
    OperatorGroupInvalid "operator-group-invalid" Root Other,
    ApprovalPending "approval-pending" Effect Other,
    ReleaseRefused "release-refused" Root Other,
    OperatorNotReady "operator-not-ready" Symptom Other,

    FinalizerBlocking "finalizer-blocking" Effect Other,
    DisruptionBudgetBlocking "disruption-budget-blocking" Account Other,
    OwnershipConflict "ownership-conflict" Account Other,
    WriteConflict "write-conflict" Effect Other,

    BundleUnsupported "bundle-unsupported" Root Other,
    CrdUpgradeUnsafe "crd-upgrade-unsafe" Root Other,
    ReportsFailure "reports-failure" Symptom Other,
    WaitTimedOut "wait-timed-out" Symptom Other,
    Interrupted "interrupted" Root Other,
    LeftBehind "left-behind" Effect Other,

    Unexplained "unexplained" Unexplained Other,
}

impl Cause {
    pub fn from_reason(reason: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|cause| cause.reason() == reason)
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

impl<'de> Deserialize<'de> for Cause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let code = String::deserialize(deserializer)?;
        Ok(Self::ALL.iter().copied().find(|cause| cause.code() == code).unwrap_or(Self::Unexplained))
    }
}

#[test]
fn a_reason_is_its_code_in_camel_case_and_each_code_is_documented() {
    let manual = include_str!("../../../docs/causes.md");
    for cause in Cause::ALL {
        let capitalised = |part: &str| part[..1].to_uppercase() + &part[1..];
        assert_eq!(cause.code().split('-').map(capitalised).collect::<String>(), cause.reason());
        assert!(manual.contains(&format!("| `{}` |", cause.code())), "{cause:?} is not in docs/causes.md");
    }
}
