//! Reads a release from its folder, all of it or nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use muster_api::release::names::annotation::{CREATE_ONLY, DELETE, KEEP_STATUS};
use muster_api::release::operator::ClusterOperatorStatus;
use muster_diagnose::input::{self, Document};
use muster_diagnose::ports::Registry;
use serde::Deserialize;
use serde_json::Value;

use super::{FOLDER, IMAGES, METADATA, METADATA_KIND, Manifest, PORT_REGISTRY, Payload};
use crate::bundle::is_dns_name;
use crate::{Version, items, text};

const PROFILES: &str = "include.release.openshift.io/";
const OUR_PROFILE: &str = "include.release.openshift.io/self-managed-high-availability";

/// Shown as `file:line: cause; next step`.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub(super) String);

impl From<input::Error> for Damage {
    fn from(error: input::Error) -> Self {
        Self(error.to_string())
    }
}

pub(super) fn damage(place: impl std::fmt::Display, why: impl std::fmt::Display) -> Damage {
    Damage(format!("{place}: {why}"))
}

pub fn is_release(root: &Path) -> bool {
    root.join(FOLDER).is_dir() || root.join(METADATA).is_file()
}

impl Payload {
    /// `root` holds `release-manifests`, or is that folder. Messages call it `shown`.
    pub fn read(root: &Path, shown: &str) -> Result<Self, Damage> {
        let real = root.display().to_string();
        read(root).map_err(|Damage(message)| match message.strip_prefix(real.trim_end_matches('/')) {
            Some(rest) => Damage(format!("{}{rest}", shown.trim_end_matches('/'))),
            None => Damage(message),
        })
    }

    /// What would make it impossible to apply, on any cluster.
    pub fn verify(&self) -> Result<(), Damage> {
        self.version.parse::<Version>().map_err(|why| damage(METADATA, why))?;
        let mut seen = BTreeMap::new();
        for manifest in &self.manifests {
            let fault = |why: String| damage(manifest.origin(), format_args!("{} {why}", manifest.id()));
            if let Some(first) = seen.insert(manifest.id(), manifest) {
                return Err(fault(format!("is in {} too; remove one of the two", first.origin())));
            }
            for key in [DELETE, CREATE_ONLY, KEEP_STATUS] {
                if !matches!(manifest.annotation(key), None | Some("true" | "false")) {
                    return Err(fault(format!(
                        "has {key} set to neither \"true\" nor \"false\"; correct it"
                    )));
                }
            }
            if manifest.is_operator() && !is_dns_name(manifest.id().name) {
                return Err(fault(
                    "cannot be called that; use lower-case letters, digits and hyphens".into(),
                ));
            }
            let status = &manifest.object["status"];
            if manifest.is_operator()
                && !status.is_null()
                && ClusterOperatorStatus::deserialize(status).is_err()
            {
                return Err(fault(
                    "has a malformed status; list versions by name and version, in quotes".into(),
                ));
            }
            let beside = |other: &Manifest| other.is_workload() && other.position() == manifest.position();
            if manifest.is_kept() && !self.manifests.iter().any(beside) {
                let (level, component) = manifest.position();
                return Err(fault(format!(
                    "has {KEEP_STATUS}, but its component has no Deployment, DaemonSet or StatefulSet; \
                     put one in a file called 0000_{level}_{component}_…"
                )));
            }
        }
        let registry = self.port_registry.as_deref().map(Registry::parse).transpose();
        registry.map(drop).map_err(|why| damage(PORT_REGISTRY, why))
    }
}

fn read(root: &Path) -> Result<Payload, Damage> {
    if !is_release(root) {
        let why =
            format!("this is no release, as it has no folder {FOLDER}; `muster release build` makes one");
        return Err(damage(root.display(), why));
    }
    let folder = Some(root.join(FOLDER)).filter(|folder| folder.is_dir()).unwrap_or(root.into());
    // OpenShift keeps these among the manifests.
    let beside =
        |name: &str| [&folder, root].map(|dir| dir.join(name)).into_iter().find(|file| file.exists());
    let document = |name: &str| {
        let absent = || damage(folder.join(name).display(), "this file is missing; build the release again");
        let path = beside(name).ok_or_else(absent)?;
        match <[Value; 1]>::try_from(input::read_values(&path)?) {
            Ok([value]) if value.is_object() => Ok((path, value)),
            _ => Err(damage(path.display(), "it must hold one JSON object; build the release again")),
        }
    };
    let (path, metadata) = document(METADATA)?;
    if metadata["kind"] != METADATA_KIND {
        return Err(damage(path.display(), format_args!("its kind must be {METADATA_KIND}")));
    }
    let version = text(&metadata["version"]).to_owned();
    version.parse::<Version>().map_err(|why| damage(path.display(), why))?;
    let previous: Option<Vec<String>> = Deserialize::deserialize(&metadata["previous"])
        .map_err(|_| damage(path.display(), "previous must be a list of versions, in quotes"))?;

    let (path, stream) = document(IMAGES)?;
    if stream["kind"] != "ImageStream" || stream["metadata"]["name"] != version {
        let why =
            format!("it must be an ImageStream called {version}, as in {METADATA}; build the release again");
        return Err(damage(path.display(), why));
    }
    let mut manifests = manifests(&files(&folder)?)?;
    manifests.retain(is_included);
    if manifests.is_empty() {
        return Err(damage(folder.display(), "it has no manifests; their names end in .yaml, .yml or .json"));
    }
    let payload = Payload {
        version,
        previous: previous.unwrap_or_default(),
        url: text(&metadata["metadata"]["url"]).into(),
        images: named_images(&stream),
        manifests,
        port_registry: beside(PORT_REGISTRY).map(|path| input::read_text(&path)).transpose()?,
    };
    payload.verify().map(|()| payload)
}

pub(super) fn named_images(stream: &Value) -> BTreeMap<String, String> {
    let tags = items(&stream["spec"]["tags"]).iter();
    tags.map(|tag| (text(&tag["name"]).to_owned(), text(&tag["from"]["name"]).to_owned())).collect()
}

/// Sorted, and without hidden ones.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>, Damage> {
    let listed = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|error| {
        damage(folder.display(), format_args!("cannot be listed: {error}; name a folder"))
    })?;
    paths.retain(|path| !name_of(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn is_manifest(path: &Path) -> bool {
    let known =
        |ending: &std::ffi::OsStr| ["yaml", "yml", "json"].iter().any(|it| ending.eq_ignore_ascii_case(it));
    path.extension().is_some_and(known) && !path.is_dir()
}

/// A subfolder is refused, since leaving its manifests out would go unnoticed.
fn files(folder: &Path) -> Result<Vec<PathBuf>, Damage> {
    let mut paths = entries(folder)?;
    for inner in paths.iter().filter(|path| path.is_dir()) {
        if entries(inner)?.iter().any(|path| is_manifest(path)) {
            let why = "a release has no manifests in subfolders; `muster release build` flattens them";
            return Err(damage(inner.display(), why));
        }
    }
    paths.retain(|path| is_manifest(path));
    match paths.iter().find(|path| fs::metadata(path).is_ok_and(|file| file.len() == 0)) {
        Some(empty) => {
            Err(damage(empty.display(), "it is empty, as after a copy that failed; restore or remove it"))
        }
        None => Ok(paths),
    }
}

/// Each with the whole path of its file.
pub(super) fn documents(files: &[PathBuf]) -> Result<Vec<Document>, Damage> {
    match input::read(files, std::io::empty()) {
        Err(input::Error { problem: input::Problem::NoObjects, .. }) => Ok(Vec::new()),
        other => Ok(other?),
    }
}

fn manifests(files: &[PathBuf]) -> Result<Vec<Manifest>, Damage> {
    let manifest = |Document { origin, object }| Manifest {
        file: name_of(Path::new(&*origin.file)),
        line: origin.line,
        object,
    };
    Ok(documents(files)?.into_iter().map(manifest).collect())
}

/// OpenShift's releases hold variants for other profiles, feature sets and gates. One that names none is
/// for every cluster.
pub(super) fn is_included(manifest: &Manifest) -> bool {
    let mut keys =
        manifest.object["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
    let listed = |key| manifest.annotation(key).map(|list| list.split(',').map(str::trim));
    (manifest.is_marked(OUR_PROFILE) || !keys.any(|key| key.starts_with(PROFILES)))
        && listed("release.openshift.io/feature-set").is_none_or(|mut sets| sets.any(|set| set == "Default"))
        && listed("release.openshift.io/feature-gate")
            .is_none_or(|mut gates| gates.all(|gate| gate.is_empty() || gate.starts_with('-')))
}
