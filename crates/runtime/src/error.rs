//! Why a request failed, and what a person can do about it.

use serde::Deserialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(Box<Refusal>),
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("cannot use {what}: {cause}")]
    Config { what: String, cause: String },
    #[error("cannot read {what}: {cause}")]
    Undecodable { what: String, cause: String },
    #[error("{0:?} is not a valid name: it must not be empty, \".\" or \"..\", or contain \"/\" or \"%\"")]
    BadName(String),
    #[error("not writing, because the leader lease could not be renewed")]
    Fenced,
}

/// An API server's answer other than success.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    #[serde(skip)]
    pub server: String,
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Details,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    /// Despite its name, the plural of the resource concerned.
    pub kind: String,
    pub name: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.code, self.message.as_str()) {
            (401, _) => write!(f, "{} does not accept the credentials (401 Unauthorized)", self.server),
            (code, "") => write!(f, "{} answered with HTTP status {code}", self.server),
            (_, message) => f.write_str(message),
        }
    }
}

impl Error {
    pub fn config(what: impl ToString, cause: &(dyn std::error::Error + 'static)) -> Self {
        Self::Config { what: what.to_string(), cause: innermost(cause) }
    }

    pub(crate) fn refused(server: &str, code: u16, body: &[u8]) -> Self {
        let status: Refusal = serde_json::from_slice(body).unwrap_or_default();
        Self::Refused(Box::new(Refusal { server: server.to_owned(), code, ..status }))
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object exists already, or changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The credentials are unknown, or lack the right.
    pub fn is_denied(&self) -> bool {
        matches!(self.code(), Some(401 | 403))
    }

    /// Whether this says nothing about the request itself, only about getting it through.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Fenced) || matches!(self.code(), Some(401 | 429))
    }

    pub fn next_step(&self) -> Option<&'static str> {
        Some(match self {
            Self::Unreachable { cause, .. } if cause.contains("certificate") => {
                "Check that the kubeconfig's certificate authority and server name belong to this cluster."
            }
            Self::Unreachable { .. } => {
                "Check that the API server is running, and that the kubeconfig or --context names the right one."
            }
            Self::Config { .. } => {
                "Name a working kubeconfig with --kubeconfig or KUBECONFIG, and a context in it."
            }
            Self::Refused(refusal) => match refusal.code {
                401 => "The token or certificate is wrong or has expired; get new credentials.",
                403 => "Use credentials that have this right, or ask the cluster's administrator for it.",
                429 | 500.. => "The API server is in trouble; look at its log, then try again.",
                _ => return None,
            },
            _ => return None,
        })
    }
}

/// Transport errors wrap their cause in layers that say nothing ("client error (Connect)").
pub(crate) fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |e| e.source()).last().unwrap_or(error);
    // A parser's further lines quote its input, which may be a credential.
    let text = last.to_string();
    let line = text.lines().next().unwrap_or_default();
    // The TLS library ends some messages with a link to its own manual.
    line.split_once(": https://docs.rs/").map_or(line, |(cause, _)| cause).to_owned()
}
