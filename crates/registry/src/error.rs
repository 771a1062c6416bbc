//! What can go wrong. A message names the image, every place that was tried, and the next step.
//!
//! Of what a registry says only the status and the error code are repeated, since the rest may echo a credential.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Platform, Reference};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{text:?} is not an image reference: {why}. Write it as REGISTRY/REPOSITORY:TAG or …@sha256:DIGEST"
    )]
    Name { text: String, why: &'static str },
    #[error("cannot use {what}: {why}. Correct it, or take it out of the settings")]
    Settings { what: String, why: String },
    /// The attempts are in the order in which they were made: mirrors first.
    #[error("cannot pull {image}{}", describe(image, attempts))]
    Pull { image: Box<Reference>, attempts: Vec<Attempt> },
    #[error("cannot push {image}: {failure}. {}", failure.remedy())]
    Push { image: Box<Reference>, failure: Failure },
    #[error("cannot put {path} into an image: {cause}. Check that path")]
    Source { path: PathBuf, cause: io::Error },
}

#[derive(Debug)]
pub struct Attempt {
    pub source: Reference,
    pub failure: Failure,
}

/// Why one source did not deliver.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the registry does not have {what}")]
    NotFound { what: String },
    #[error("the registry {}", if *offered { "refuses the credentials" } else { "wants credentials, and none match it" })]
    Unauthorized { offered: bool },
    #[error("it is built for {}, not for {wanted}", list(offered))]
    WrongArchitecture { wanted: Platform, offered: Vec<Platform> },
    #[error("{host} cannot be reached ({why})")]
    Unreachable { host: String, why: String },
    #[error("the certificate of {host} is not trusted ({why})")]
    Untrusted { host: String, why: String },
    #[error("the registry limits requests{}", retry_after.map(|wait| format!(" for another {} s", wait.as_secs())).unwrap_or_default())]
    RateLimited { retry_after: Option<Duration> },
    #[error("the mirror settings forbid contacting this registry")]
    Blocked,
    #[error("{what} does not match its digest or size")]
    Corrupt { what: String },
    /// The registry or the image does not follow the specifications.
    #[error("{0}")]
    Malformed(String),
    #[error("{what} is over the limit of {limit}")]
    TooLarge { what: &'static str, limit: u64 },
    #[error("{0}")]
    Unsigned(String),
    #[error("{path} cannot be written ({cause})")]
    Disk { path: PathBuf, cause: io::Error },
}

impl Error {
    /// The diagnoser's code for this, where it has one.
    pub fn cause(&self) -> Option<&'static str> {
        match self {
            Self::Name { .. } => Some("image-name-invalid"),
            _ => self.failure()?.cause(),
        }
    }

    /// Of all attempts, the failure that says most.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Pull { attempts, .. } => telling(attempts),
            Self::Push { failure, .. } => Some(failure),
            _ => None,
        }
    }

    /// Whether other credentials, trust or routes could not change the answer.
    pub fn is_definite(&self) -> bool {
        let Self::Pull { attempts, .. } = self else { return matches!(self, Self::Name { .. }) };
        let mut failures = attempts.iter().map(|attempt| &attempt.failure);
        match self.failure() {
            Some(Failure::NotFound { .. }) => {
                failures.all(|failure| matches!(failure, Failure::NotFound { .. } | Failure::Blocked))
            }
            other => matches!(other, Some(Failure::WrongArchitecture { .. })),
        }
    }

    pub(crate) fn settings(what: impl std::fmt::Display, why: impl std::fmt::Display) -> Self {
        Self::Settings { what: what.to_string(), why: why.to_string() }
    }
}

impl Failure {
    pub fn cause(&self) -> Option<&'static str> {
        Some(match self {
            Self::NotFound { .. } => "image-not-found",
            Self::Unauthorized { .. } => "image-pull-unauthorized",
            Self::WrongArchitecture { .. } => "image-wrong-architecture",
            Self::Unreachable { .. } | Self::Blocked => "registry-unreachable",
            Self::Untrusted { .. } => "registry-tls-untrusted",
            Self::RateLimited { .. } => "registry-rate-limited",
            _ => return None,
        })
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NotFound { .. } => "Check the name and the tag or digest, or push or mirror the image",
            Self::Unauthorized { offered: true } => {
                "Renew the pull secret or log in again, and check the name: private and missing images look alike"
            }
            Self::Unauthorized { offered: false } => {
                "Add a pull secret or log in, and check the name: private and missing images look alike"
            }
            Self::WrongArchitecture { .. } => "Use a tag that is built for this architecture, or build one",
            Self::Unreachable { .. } => {
                "Check the registry's address, the network and HTTPS_PROXY, or add a mirror"
            }
            Self::Untrusted { .. } => {
                "Add the registry's certificate authority, or have its certificate reissued"
            }
            Self::RateLimited { .. } => "Wait, log in to get a higher limit, or add a mirror",
            Self::Blocked => "Add a mirror that holds the image, or allow the source",
            Self::Corrupt { .. } => "Push or mirror the image again, and check any proxy in between",
            Self::Malformed(_) => "Check that this names a container image, and build and push it again",
            Self::TooLarge { .. } => "Check that this is the right image, and make it smaller",
            Self::Unsigned(_) => "Sign the image with a trusted key, and mirror its signature with it",
            Self::Disk { .. } => "Free some space there, or choose a cache folder that can be written",
        }
    }

    /// Whether asking another source would be pointless.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::WrongArchitecture { .. } | Self::TooLarge { .. } | Self::Disk { .. })
    }

    pub(crate) fn disk(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Disk { path: path.to_owned(), cause }
    }
}

/// What concerns the image says most, then a registry that may have it but will not give it. Silence says
/// least: where mirrors are in use, the source is often meant to be out of reach.
fn telling(attempts: &[Attempt]) -> Option<&Failure> {
    attempts.iter().map(|attempt| &attempt.failure).min_by_key(|failure| match failure {
        _ if failure.is_final() => 0,
        Failure::Unsigned(_) | Failure::Corrupt { .. } => 1,
        Failure::Unauthorized { .. } | Failure::Untrusted { .. } | Failure::RateLimited { .. } => 2,
        Failure::NotFound { .. } => 3,
        Failure::Blocked => 5,
        _ => 4,
    })
}

fn describe(image: &Reference, attempts: &[Attempt]) -> String {
    let mut text = String::new();
    for (index, Attempt { source, failure }) in attempts.iter().enumerate() {
        text += if index == 0 { ": " } else { "; " };
        let _ = match (source == image, attempts.len()) {
            (true, 1) => write!(text, "{failure}"),
            (true, _) => write!(text, "at the source, {failure}"),
            (false, _) => write!(text, "at the mirror {}, {failure}", source.name()),
        };
    }
    format!("{text}. {}", telling(attempts).unwrap_or(&Failure::Blocked).remedy())
}

fn list(platforms: &[Platform]) -> String {
    let names: Vec<_> = platforms.iter().take(12).map(Platform::to_string).collect();
    if names.is_empty() { "no platform".into() } else { names.join(", ") }
}

/// Text from an image or a registry, made fit for a terminal and a condition.
pub(crate) fn tame(text: impl std::fmt::Display) -> String {
    text.to_string().chars().map(|c| if c.is_control() { '?' } else { c }).take(200).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_the_attempt_that_says_most() {
        let missing = || Failure::NotFound { what: "that tag".into() };
        let silent = || Failure::Unreachable { host: "h".into(), why: "timed out".into() };
        for (mirror, source, cause, definite) in [
            (missing(), missing(), "image-not-found", true),
            (missing(), Failure::Blocked, "image-not-found", true),
            (missing(), silent(), "image-not-found", false),
            (silent(), Failure::Blocked, "registry-unreachable", false),
            (Failure::Unauthorized { offered: true }, missing(), "image-pull-unauthorized", false),
            (missing(), Failure::RateLimited { retry_after: None }, "registry-rate-limited", false),
        ] {
            let [near, far] =
                ["m.example/app:1", "r.example/app:1"].map(|text| Reference::parse(text).unwrap());
            let attempts = vec![
                Attempt { source: near, failure: mirror },
                Attempt { source: far.clone(), failure: source },
            ];
            let error = Error::Pull { image: far.into(), attempts };
            assert_eq!((error.cause(), error.is_definite()), (Some(cause), definite), "{error}");
            let message = error.to_string();
            assert!(message.starts_with("cannot pull r.example/app:1: at the mirror m.example/app, "));
            assert!(message.ends_with(error.failure().unwrap().remedy()));
        }
    }
}
