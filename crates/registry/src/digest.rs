//! Content digests.

use std::fmt;
use std::ops::Deref;

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

/// `sha256:…` or `sha512:…`, well formed, and so safe in a URL or a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// The SHA-256 digest.
    pub fn of(content: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(ring::digest::digest(&SHA256, content))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// With a hyphen for the colon, as tags and file names need it.
    pub(crate) fn hyphenated(&self) -> String {
        self.0.replace(':', "-")
    }

    pub(crate) fn hasher(&self) -> Context {
        Context::new(self.algorithm())
    }

    pub(crate) fn is_result_of(&self, hasher: Context) -> bool {
        self.0.split_once(':').is_some_and(|(_, expected)| expected == hex::encode(hasher.finish()))
    }

    pub(crate) fn matches(&self, content: &[u8]) -> bool {
        let mut hasher = self.hasher();
        hasher.update(content);
        self.is_result_of(hasher)
    }

    fn algorithm(&self) -> &'static Algorithm {
        if self.0.starts_with("sha512:") { &SHA512 } else { &SHA256 }
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = |digits: &str| digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':').map(|(algorithm, digits)| (algorithm, digits.len(), is_hex(digits))) {
            Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(Self(text)),
            _ => Err("a digest is `sha256:` and 64 lower-case hexadecimal digits, or `sha512:` and 128"),
        }
    }
}

impl Deref for Digest {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
