//! The cause behind an API server's refusal to store an object.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cause {
    /// In CamelCase, as a condition's reason.
    pub code: &'static str,
    /// Empty where the message already says what to do.
    pub remedy: &'static str,
}

impl Cause {
    pub const INVALID: Self = Self { code: "ManifestInvalid", remedy: "Correct the manifest" };
}

/// Every phrase of an entry must be in the message.
const KNOWN: [(&[&str], &str, &str); 10] = [
    (
        &["failed calling webhook"],
        "WebhookUnavailable",
        "Bring that webhook's service back, or remove its configuration",
    ),
    (&["exceeded quota"], "QuotaExceeded", "Raise the quota, or ask for less"),
    (&["failed quota"], "QuotaExceeded", "Set the requests and limits that the quota counts"),
    (
        &["violates PodSecurity"],
        "PodSecurityDenied",
        "Tighten the pod's securityContext, or relax the namespace's level",
    ),
    (
        &["security context constraint"],
        "PodSecurityDenied",
        "Tighten the pod's securityContext, or grant its account an SCC",
    ),
    (&["serviceaccount \"", "not found"], "ServiceAccountMissing", "Deliver that ServiceAccount too"),
    (
        &["because it is being terminated"],
        "NamespaceMissing",
        "It is applied once the namespace has gone and been made again",
    ),
    (
        &["Apply failed with"],
        "OwnershipConflict",
        "Drop those fields from the manifest, ignore them, or set force",
    ),
    (&["not currently held"], "RbacForbidden", "Grant those rights first"),
    (
        &["unable to handle the request"],
        "ApiServiceUnavailable",
        "Bring back the server behind that APIService",
    ),
];
const SERVER_TROUBLE: [&str; 4] =
    ["etcdserver:", "Timeout:", "context deadline exceeded", "answered with HTTP status 5"];

/// `None` if the server itself was in trouble, which says nothing about the object.
pub fn refusal(message: &str) -> Option<Cause> {
    let known = KNOWN.iter().find(|(phrases, ..)| phrases.iter().all(|phrase| message.contains(phrase)));
    let invalid = || SERVER_TROUBLE.iter().all(|phrase| !message.contains(phrase)).then_some(Cause::INVALID);
    known.map(|&(_, code, remedy)| Cause { code, remedy }).or_else(invalid)
}

#[test]
fn refusals() {
    for (message, code) in [
        (
            r#"Internal error occurred: failed calling webhook "a.b": Post "https://x": context deadline exceeded"#,
            Some("WebhookUnavailable"),
        ),
        (
            r#"pods "a" is forbidden: error looking up service account x/y: serviceaccount "y" not found"#,
            Some("ServiceAccountMissing"),
        ),
        (".spec.replica: field not declared in schema", Some("ManifestInvalid")),
        ("etcdserver: request timed out", None),
    ] {
        assert_eq!(refusal(message).map(|cause| cause.code), code, "{message}");
    }
}
