//! Certificates, tokens and clocks.

use super::Area;
use crate::Cause::*;
use crate::cause::Depth;
use crate::clue::{Clue, Origin};
use crate::text::around;
use crate::verdict::Verdict;

pub const AREA: Area = Area { wording: &[clock, expired, untrusted, unauthorized], state: &[] };

/// The server that a message is about, as `webhook NAME at HOST`, `HOST` or nothing.
fn peer(clue: &Clue) -> String {
    let host = clue.find(re!(r"https?://([^\s/\x22]+)"));
    let webhook = clue.find(re!(r#"webhook "([^"]+)""#));
    if webhook.is_empty() { host.into() } else { format!("webhook {webhook}{}", around(" at ", host, "")) }
}

fn clock(clue: &Clue) -> Option<Verdict> {
    let early = clue.has(&["not yet valid"]) && clue.has(&[" is before "]);
    let stated = clue.any(&[
        "clockoutofsync",
        "clock of hub and agent is out of sync",
        "clock skew",
        "clock difference against peer",
        "clock drift",
        "token used before issued",
        "not valid yet",
        "issued in the future",
        "requesttimetooskewed",
        "signature not yet current",
        "clock is not synchron",
        "clock not synchron",
        "nodeclocknotsynchronising",
        "certificate is not yet valid",
    ]);
    stated.or_else(|| early.then(|| clue.any(&["not yet valid"])).flatten())?;
    let what = if early {
        "is given a certificate whose validity has not begun, so two clocks differ"
    } else {
        "has a clock that differs from its peer's"
    };
    let remedy = "Set the clocks on both sides, and keep them set with NTP or chrony. Leases, tokens and certificates are all judged by the time.";
    Some(clue.verdict(ClockSkew, what, remedy))
}

fn expired(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "certificate has expired",
        "certificate expired",
        "expired certificate",
        "certificate is expired",
        "cert_has_expired",
        "certificateexpired",
        "token has expired",
        "token is expired",
        "token expired",
        "expiredtoken",
        "bootstrap client certificate",
        "invalid peer certificate: expired",
    ])?;
    clue.any(&["expired"])?;
    let since = clue.find(re!(r"(?:is after|is expired:) (\d{4}-[\dT:-]+Z?)"));
    let thing = if clue.has(&["certificate", "cert_"]) { "certificate" } else { "token" };
    let what = format!(
        "is stopped by a {thing} that expired{}{}",
        around(" on ", since, ""),
        around(", talking to ", &peer(clue), "")
    );
    let remedy = format!(
        "Renew that {thing}, restart what holds the old one, and find why it was not renewed in time. If the date looks wrong, check the clocks."
    );
    Some(clue.verdict(CredentialsExpired, what, remedy).depth(Depth::Root))
}

fn untrusted(clue: &Clue) -> Option<Verdict> {
    let misnamed = [
        "certificate is valid for",
        "doesn't contain any ip sans",
        "not valid for any names",
        "legacy common name",
        "hostname mismatch",
        "not valid for name",
    ];
    let unsigned = [
        "unknown authority",
        "certificate_verify_failed",
        "certificate verify failed",
        "pkix path building failed",
        "signed certificate in certificate chain",
        "unable to get local issuer",
        "unknownissuer",
        "unable to verify the first certificate",
        "certificate is not trusted",
        "ssl certificate problem",
    ];
    let refused = ["remote error: tls: bad certificate", "remote error: tls: unknown certificate"];
    let server = Some(peer(clue))
        .filter(|_| clue.has(&["cert", "authority", "pkix", "issuer"]))
        .filter(|peer| !peer.is_empty())
        .unwrap_or("its server".into());
    if clue.any(&misnamed).is_some() {
        let remedy =
            "Use one of the names that the certificate lists, or issue it anew with this name among them.";
        return Some(clue.verdict(
            CertificateUntrusted,
            format!("does not trust the certificate of {server}: it is for other names"),
            remedy,
        ));
    }
    if clue.any(&unsigned).is_some() {
        let remedy = "Give the client the CA that signed that certificate: in its kubeconfig, its caBundle or its trust store. A proxy or load balancer in between may present its own.";
        return Some(clue.verdict(
            CertificateUntrusted,
            format!("does not trust the certificate of {server}: it is signed by an unknown authority"),
            remedy,
        ));
    }
    clue.any(&refused)?;
    let remedy = "Give its peers the CA that signed its certificate; for a webhook, that is the caBundle.";
    Some(
        clue.verdict(CertificateUntrusted, "has a certificate that its peer rejects", remedy)
            .depth(Depth::Effect)
            .likely(),
    )
}

/// An API server answers 401 for credentials that it no longer takes, and does not say why.
fn unauthorized(clue: &Clue) -> Option<Verdict> {
    let plain = clue.any(&[
        "client to provide credentials",
        "you must be logged in",
        "invalid bearer token",
        "hubkubeconfigunauthorized",
        "bootstrapsecretunauthorized",
        "token has been invalidated",
    ]);
    let bare =
        || re!(r#"(?:: |=|"|\()Unauthorized(?:$|["),.]| [a-z"]*[=:])"#).is_match(&clue.text).then_some(());
    plain.or_else(|| clue.any(&["unauthorized"]).and_then(|()| bare()))?;
    let remedy = "Give it fresh credentials: a new token or kubeconfig, from a ServiceAccount and not from a person's login. For an agent, renew the bootstrap secret and let it join again.";
    let verdict = clue.verdict(
        CredentialsExpired,
        "is answered with Unauthorized: its credentials have expired or been revoked",
        remedy,
    );
    Some(
        verdict
            .likely()
            .when(clue.origin == Origin::Log && plain.is_none() && clue.has(&["401"]), |verdict| {
                verdict.depth(Depth::Symptom)
            }),
    )
}
