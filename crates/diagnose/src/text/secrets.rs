//! Takes credentials out of text. Everything that a finding quotes has been through here.

use std::collections::BTreeSet;

use super::has_any;

const MASK: &str = "[redacted]";

/// Whether a variable, flag or key of this name holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last = name.rsplit(['-', '_', '.', '/']).next().unwrap_or_default();
    let joined = name.replace(['-', '_', '.'], "");
    let endings = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
        "accountkey",
        "signingkey",
        "encryptionkey",
        "licensekey",
        "masterkey",
        "clientkey",
        "keydata",
        "credential",
        "credentials",
        "signature",
        "cookie",
        "dockerconfigjson",
        "keybase",
    ];
    matches!(last, "pwd" | "pass" | "auth" | "sig" | "pat") || endings.iter().any(|end| joined.ends_with(end))
}

/// Masks what looks like a credential: by its shape, or by the name that it is given.
pub fn redact(text: &str) -> String {
    let (lower, mut text) = (text.to_ascii_lowercase(), text.to_owned());
    if lower.contains("private key") {
        text = re!(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\z)")
            .replace(&text, MASK);
    }
    if text.contains('@') {
        text = re!(r"(://[^\s/:@]*:)([^\s@]+(?:@[^\s@/]+)*)@").rewrite(&text, |[user, rest]| {
            // A port and a path come before the digest of an image.
            format!("{user}{}@", if re!(r"^\d+/").is_match(rest) { rest } else { MASK })
        });
        text = re!(r"(://)[\w-]{20,}@").replace(&text, "${1}[redacted]@");
        text = re!(r"(\w:)[^\s:@]+(@(?:tcp|unix)\()").replace(&text, "${1}[redacted]${2}");
    }
    if has_any(&lower, &["bearer ", "basic ", "authorization"]) {
        text =
            re!(r#"(?i)(authorization["']?\s*[:=]\s*["'\[]*(?:bearer|basic|token|negotiate)\s+)[\w.~+/=-]+"#)
                .replace(&text, "${1}[redacted]");
        text = re!(r"(?i)\b(bearer|basic) ([\w.~+/=-]{8,})").rewrite(&text, |[scheme, value]| {
            format!("{scheme} {}", if is_word(value) { value } else { MASK })
        });
    }
    if has_any(
        &text,
        &[
            "eyJ", "sha256~", "AKIA", "ASIA", "AIza", "gh", "github_", "glpat", "xox", "sk-", "sk_", "LS0t",
            "hvs.",
        ],
    ) {
        let known = re!(
            r"\b(?:eyJ[\w-]{8,}(?:\.[\w-]*)*=*|sha256~[\w-]{8,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}|gh[pousr]_\w{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}|sk-(?:\w+-)?[A-Za-z0-9]{20,}[\w-]*|sk_(?:live|test)_\w{8,}|LS0t[\w+/]{16,}=*|hvs\.[\w-]{16,})"
        );
        text = known.replace(&text, MASK);
    }
    if has_any(
        &lower,
        &["pass", "pwd", "secret", "token", "key", "auth", "sig", "credential", "cookie", "pat", "docker"],
    ) {
        text = mask_named(&text);
    }
    text
}

/// The same, and masks these values wherever they stand.
pub fn redact_with(text: &str, values: &BTreeSet<String>) -> String {
    let mut present: Vec<_> = values.iter().filter(|value| text.contains(value.as_str())).collect();
    // A value may hold another, whose mask would leave the rest of it standing.
    present.sort_by_key(|value| std::cmp::Reverse(value.len()));
    redact(&present.into_iter().fold(text.to_owned(), |text, value| text.replace(value, MASK)))
}

/// `name=value`, `name: value`, `"name": "value"`, `--name value` and `password value`.
fn mask_named(text: &str) -> String {
    let name =
        re!(r#"(?i)[\w.-]*(?:pass|pwd|secret|token|key|auth|sig|credential|cookie|pat|dockerconfig)[\w.-]*"#);
    let assigned = re!(r#"^(\\*["']?\s?(?:=>|[:=])\s*| is | )(\\*"[^"]*"|'[^']*'|[^\s"'&]+)"#);
    let (mut masked, mut done) = (String::new(), 0);
    for span in name.spans(text) {
        let (Some(name), Some(rest)) = (text.get(span.clone()), text.get(span.end..)) else { continue };
        if span.start < done || !is_secret_name(name) {
            continue;
        }
        let Some([joint, value]) = assigned.groups(rest) else { continue };
        let value = if value.starts_with(['"', '\'']) {
            value
        } else {
            value.trim_end_matches([',', ';', ')', '}', ':', '.'])
        };
        if !value.is_empty() && !value.contains(MASK) && is_value(name, joint, value) {
            masked.extend([&text[done..span.end], joint, MASK]);
            done = span.end + joint.len() + value.len();
        }
    }
    masked + &text[done..]
}

/// Error messages chain their parts with colons and name Secrets in quotes, and neither is a value.
fn is_value(name: &str, joint: &str, value: &str) -> bool {
    let (lower, bare) = (name.to_ascii_lowercase(), value.trim_matches(['"', '\'', '\\']));
    let password = has_any(&lower, &["passw", "passph", "pwd"]);
    let names_an_object = lower == "secret"
        || lower.ends_with("-secret") && !lower.contains("client")
        || lower.ends_with("pullsecret");
    let is_name = bare.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'/'));
    let starts_error = [
        "unauthorized",
        "failed",
        "unexpected",
        "invalid",
        "error",
        "unable",
        "cannot",
        "no",
        "not",
        "yes",
        "missing",
        "the",
    ]
    .contains(&bare.to_ascii_lowercase().as_str());
    match joint.trim() {
        _ if bare.is_empty() || starts_error => false,
        // The kubelet writes `volume "api-token" : secret "api-token" not found`.
        _ if joint.contains("\" :") && bare == value => false,
        "" if name.starts_with('-') => !value.starts_with('-') && !names_an_object,
        "" | "is" => {
            !names_an_object
                && (password && bare != value
                    || !is_word(bare)
                        && !bare.contains('/')
                        && (password || bare.len() >= 12 && !lower.contains('-')))
        }
        _ if names_an_object && is_name && (bare.contains(['-', '/']) || is_word(bare)) => false,
        ":" => password || !is_word(bare) || name.contains('_') || bare.len() > 15,
        _ => true,
    }
}

/// Letters alone, in the case of ordinary writing.
fn is_word(text: &str) -> bool {
    text.len() < 20 && text.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked() {
        for (text, secret) in [
            ("dial postgres://app:s3cr@t!@db:5432/shop failed", "s3cr"),
            ("dial postgres://app:s3cr@t!@db:5432/shop failed", "t!"),
            ("open app:hunter2@tcp(db:3306)/shop", "hunter2"),
            ("Authorization: Bearer abcdefgh", "abcdefgh"),
            ("sent Basic dXNlcjpwYXNz to it", "dXNlcjpwYXNz"),
            ("got eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln back", "c2ln"),
            ("oc login --token=sha256~Zm9vYmFyYmF6", "Zm9v"),
            ("clusteradm join --hub-token abcdef.0123456789abcdef --wait", "0123456789"),
            ("DB_PASSWORD=swordfish exported", "swordfish"),
            ("password: swordfish", "swordfish"),
            ("login failed with password 'open sesame'", "sesame"),
            ("the password is Tr0ub4dor", "Tr0ub4dor"),
            ("using token 9f8e7d6c5b4a39281706", "9f8e7d"),
            (r#"{"apiKey":"plainword","user":"x"}"#, "plainword"),
            (r#"body {\"client_secret\":\"plainword\"}"#, "plainword"),
            ("GET https://s3.test/a?X-Amz-Signature=00ff00ff&x=1", "00ff00ff"),
            ("AWS_SECRET_ACCESS_KEY: wJalrXUtnFEMI/K7MDENG", "wJalr"),
            ("secret=hunter2", "hunter2"),
            ("-----BEGIN EC PRIVATE KEY-----\nMHcCAQEE\n-----END EC PRIVATE KEY-----", "MHcCAQEE"),
            ("-----BEGIN PRIVATE KEY----- MIIEvQIB", "MIIEvQIB"),
        ] {
            let masked = redact(text);
            assert!(!masked.contains(secret) && masked.contains(MASK), "{masked}");
            assert_eq!(redact(&masked), masked);
        }
    }

    #[test]
    fn messages_about_credentials_stay_whole() {
        for text in [
            r#"secret "db-password" not found"#,
            r#"secrets "hub-kubeconfig-secret" not found"#,
            r#"volume "api-token" : secret "api-token" not found"#,
            "couldn't find key password in Secret shop/db-1",
            "couldn't find key api-token in Secret shop/db-1",
            "unable to retrieve auth token: invalid username/password: unauthorized: Please login",
            "failed to fetch anonymous token: unexpected status: 401",
            "password authentication failed for user shop",
            "no basic auth credentials",
            "invalid bearer token, token expired",
            r#"secret="shop/web-tls""#,
            "pull registry.test:5000/a@sha256:00ff",
            "https://registry.test:5000/v2/a@sha256:00ff",
        ] {
            assert_eq!(redact(text), text);
        }
    }

    #[test]
    fn known_values_are_masked_anywhere() {
        let values = ["tangerine".to_owned(), "tangerine-dream".to_owned()].into();
        assert_eq!(redact_with("tried tangerine-dream twice", &values), "tried [redacted] twice");
    }
}
