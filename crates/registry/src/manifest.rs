//! OCI and Docker manifests, indexes and image configurations, and the choice of a platform.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::tame;
use crate::{Digest, Failure};

pub(crate) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    /// As Go and Kubernetes spell it: `amd64`, `arm64`.
    pub architecture: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

impl Platform {
    pub fn linux(architecture: &str) -> Self {
        Self { os: "linux".into(), architecture: architecture.into(), variant: None }
    }

    /// Linux, on this machine's processor.
    pub fn of_this_machine() -> Self {
        Self::linux(match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            "x86" => "386",
            other => other,
        })
    }

    /// Whether an image for `self` runs on `machine`. A variant counts only where both name one.
    pub fn runs_on(&self, machine: &Self) -> bool {
        self.os == machine.os
            && self.architecture == machine.architecture
            && self.variant.as_ref().zip(machine.variant.as_ref()).is_none_or(|(needed, has)| needed <= has)
    }

    /// Indexes list attestations as `unknown/unknown`.
    pub(crate) fn is_known(&self) -> bool {
        !matches!(&*self.architecture, "" | "unknown")
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variant = self.variant.as_ref().map(|variant| format!("/{variant}")).unwrap_or_default();
        f.write_str(&tame(format_args!("{}/{}{variant}", self.os, self.architecture)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

impl Descriptor {
    pub fn of(media_type: &str, content: &[u8]) -> Self {
        let (digest, size) = (Digest::of(content), content.len() as u64);
        Self { media_type: media_type.into(), digest, size, platform: None, annotations: None }
    }
}

#[derive(Debug)]
pub(crate) enum Manifest {
    Index(Vec<Descriptor>),
    Image { config: Box<Descriptor>, layers: Vec<Descriptor> },
}

impl Manifest {
    /// Goes by the fields, which the digest covers, and not by the content type, which it does not.
    pub fn parse(content: &[u8]) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            schema_version: u32,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Box<Descriptor>>,
            layers: Option<Vec<Descriptor>>,
        }

        let malformed = |why: &str| Err(Failure::Malformed(format!("its manifest {why}")));
        match decode("its manifest", content)? {
            Fields { schema_version: 1, .. } => malformed("has Docker's schema 1, which is obsolete"),
            Fields { manifests: Some(images), config: None, layers: None, .. } => Ok(Self::Index(images)),
            Fields { manifests: None, config: Some(config), layers, .. } => {
                Ok(Self::Image { config, layers: layers.unwrap_or_default() })
            }
            _ => malformed("is not plainly an image or an index"),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    config: Option<Runtime>,
}

#[derive(Debug, Deserialize)]
struct Runtime {
    #[serde(rename = "Labels")]
    labels: Option<BTreeMap<String, String>>,
}

impl Config {
    pub fn labels(&self) -> BTreeMap<String, String> {
        self.config.as_ref().and_then(|config| config.labels.clone()).unwrap_or_default()
    }
}

/// The parser's own message could quote whatever the server sent.
pub(crate) fn decode<T: DeserializeOwned>(what: &str, content: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(content).map_err(|error| {
        let fault = if error.is_data() { "has a missing or wrong field" } else { "is not JSON" };
        Failure::Malformed(format!("{what} {fault}, at line {} column {}", error.line(), error.column()))
    })
}

/// The exact platform, else the first that runs there, else the first that names none.
pub(crate) fn choose<'a>(images: &'a [Descriptor], wanted: &Platform) -> Result<&'a Descriptor, Failure> {
    let rank = |image: &Descriptor| match &image.platform {
        Some(platform) if platform == wanted => Some(0),
        Some(platform) => platform.runs_on(wanted).then_some(1),
        None => Some(2),
    };
    let ranked = images.iter().filter_map(|image| Some((rank(image)?, image)));
    ranked
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, image)| image)
        .ok_or_else(|| Failure::WrongArchitecture { wanted: wanted.clone(), offered: platforms(images) })
}

pub(crate) fn platforms(images: &[Descriptor]) -> Vec<Platform> {
    images.iter().filter_map(|image| image.platform.clone()).filter(Platform::is_known).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn platform(text: &str) -> Platform {
        let mut parts = text.split('/').map(str::to_owned);
        Platform { os: parts.next().unwrap(), architecture: parts.next().unwrap(), variant: parts.next() }
    }

    #[test]
    fn the_closest_platform_is_chosen() {
        let offered = [
            "unknown/unknown",
            "windows/amd64",
            "linux/amd64/v3",
            "linux/amd64",
            "linux/arm/v7",
            "linux/arm64/v8",
        ];
        let images =
            offered.map(|text| Descriptor { platform: Some(platform(text)), ..Descriptor::of("", b"") });
        for (wanted, expected) in [
            ("linux/amd64", Some("linux/amd64")),
            ("linux/arm64", Some("linux/arm64/v8")),
            ("linux/arm/v8", Some("linux/arm/v7")),
            ("linux/arm/v6", None),
            ("linux/s390x", None),
        ] {
            match choose(&images, &platform(wanted)) {
                Ok(image) => assert_eq!(image.platform, expected.map(platform)),
                Err(failure) => assert!(expected.is_none() && !failure.to_string().contains("unknown")),
            }
        }
    }

    #[test]
    fn doubtful_manifests_are_refused() {
        let blob = Descriptor::of("", b"");
        for (manifest, message) in [
            (json!({"schemaVersion": 1, "fsLayers": []}), "schema 1"),
            (json!({"schemaVersion": 2}), "not plainly"),
            (json!({"schemaVersion": 2, "manifests": [], "config": blob}), "not plainly"),
            (json!({"schemaVersion": 2, "config": {"digest": "sha256:../../x", "size": 1}}), "wrong field"),
        ] {
            let failure = Manifest::parse(manifest.to_string().as_bytes()).unwrap_err().to_string();
            assert!(failure.contains(message), "{failure}");
        }
        assert!(Manifest::parse(b"<html>").unwrap_err().to_string().contains("not JSON"));
    }
}
