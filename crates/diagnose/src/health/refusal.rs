//! The cause behind an API server's refusal to store an object.

use crate::Cause::*;
use crate::Snapshot;
use crate::clue::{Origin, Scene};
use crate::graph::Graph;
use crate::rules::{self, Reading};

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

/// The causes that can stand behind a refusal, each with the next step for whoever delivers the object.
const REMEDIES: [(crate::Cause, &str); 11] = [
    (WebhookUnavailable, "Bring that webhook's service back, or remove its configuration"),
    (CertificateUntrusted, "Give the webhook's configuration the CA of its certificate"),
    (CredentialsExpired, "Renew the webhook's certificate"),
    (QuotaExceeded, "Raise the quota, or set requests and limits that are within it"),
    (PodSecurityDenied, "Tighten the pod's securityContext, or relax what the namespace enforces"),
    (ServiceAccountMissing, "Deliver that ServiceAccount too"),
    (NamespaceMissing, "It is applied once the namespace has gone and been made again"),
    (OwnershipConflict, "Drop those fields from the manifest, ignore them, or set force"),
    (RbacForbidden, "Grant those rights first"),
    (ApiServiceUnavailable, "Bring back the server behind that APIService"),
    (PortInUse, "Choose another nodePort, or leave it out"),
];
const SERVER_TROUBLE: [&str; 4] =
    ["etcdserver:", "Timeout:", "context deadline exceeded", "answered with HTTP status 5"];

/// `None` if the server itself was in trouble, which says nothing about the object.
pub fn refusal(message: &str) -> Option<Cause> {
    let (snapshot, source) = (Snapshot::default(), String::new());
    let graph = Graph::new(&snapshot);
    let known = match rules::read(&Scene::of(&graph, None).clue(Origin::Status, source, "", message, 0)) {
        Reading::Verdict(verdict) => REMEDIES.iter().find(|(cause, _)| *cause == verdict.cause),
        _ => None,
    };
    let invalid = || SERVER_TROUBLE.iter().all(|phrase| !message.contains(phrase)).then_some(Cause::INVALID);
    known.map(|(cause, remedy)| Cause { code: cause.reason(), remedy }).or_else(invalid)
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
