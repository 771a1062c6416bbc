//! Makes a release from a folder of manifests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use muster_api::release::capability::KNOWN;
use muster_api::release::names::annotation::{CAPABILITY, KEEP_STATUS};
use muster_api::release::{GROUP, names};
use muster_diagnose::input::{self, Document};
use serde_json::{Value, json};

use super::read::{damage, documents, entries, is_included, is_manifest, name_of, named_images};
use super::{Damage, IMAGES, METADATA, METADATA_KIND, Manifest, PORT_REGISTRY, Payload, position};
use crate::{items, listed, text};

/// What OpenShift's components write where the release's version belongs.
pub const PLACEHOLDER: &str = "0.0.1-snapshot";
/// Where OpenShift puts a component that names no level.
const USUAL_LEVEL: &str = "50";

impl Payload {
    /// A file that is called `0000_LEVEL_COMPONENT_REST` keeps its name. Any other belongs to the component
    /// that its folder is called after, as `COMPONENT` or `LEVEL_COMPONENT`.
    pub fn gather(folder: &Path, version: &str) -> Result<Self, Damage> {
        let whole = folder.canonicalize().unwrap_or(folder.into());
        let mut places = vec![(folder.to_owned(), name_of(&whole))];
        places.extend(
            entries(folder)?.into_iter().filter(|it| it.is_dir()).map(|it| (it.clone(), name_of(&it))),
        );
        let (mut payload, mut sources) =
            (Self { version: version.into(), ..Self::default() }, BTreeMap::new());
        for (index, (place, component)) in places.iter().enumerate() {
            for path in entries(place)? {
                if index > 0 && path.is_dir() {
                    return Err(damage(
                        path.display(),
                        "it is too deep; keep each component's files in one folder",
                    ));
                } else if name_of(&path) == IMAGES {
                    payload.images.extend(input::read_values(&path)?.iter().flat_map(named_images));
                } else if is_manifest(&path)
                    && let Some(other) = sources.insert(file_name(component, &name_of(&path)), path.clone())
                {
                    let why = format!("it would get the same name as {}; rename one", other.display());
                    return Err(damage(path.display(), why));
                }
            }
        }
        for (file, path) in sources {
            let manifest =
                |Document { origin, object }| Manifest { file: file.clone(), line: origin.line, object };
            payload.manifests.extend(documents(&[path])?.into_iter().map(manifest).filter(is_included));
        }
        if payload.manifests.is_empty() {
            return Err(damage(
                folder.display(),
                "it has no manifests; their names end in .yaml, .yml or .json",
            ));
        }
        for manifest in &mut payload.manifests {
            each_text(&mut manifest.object, &|text| {
                text.contains(PLACEHOLDER).then(|| text.replace(PLACEHOLDER, version))
            });
            if let Some(unknown) = manifest.capabilities().find(|name| KNOWN.iter().all(|(it, _)| it != name))
            {
                let known = KNOWN.map(|(name, _)| name).join(", ");
                return Err(damage(
                    manifest.origin(),
                    format_args!("there is no capability {unknown:?}; use {known}"),
                ));
            }
        }
        payload.images.values_mut().for_each(|image| *image = image.replace(PLACEHOLDER, version));
        let registry: PathBuf = folder.join(PORT_REGISTRY);
        payload.port_registry = registry.exists().then(|| input::read_text(&registry)).transpose()?;
        Ok(payload)
    }

    /// Gives each component that has workloads and no ClusterOperator one that the installer keeps.
    pub fn add_operators(&mut self) -> Result<(), Damage> {
        let mut added = BTreeMap::<String, Manifest>::new();
        for workload in self.manifests.iter().filter(|it| it.is_workload()) {
            let (level, component) = workload.position();
            if self.manifests.iter().any(|it| it.is_operator() && it.position() == (level, component)) {
                continue;
            }
            let mut annotations = json!({KEEP_STATUS: "true"});
            workload
                .annotation(CAPABILITY)
                .into_iter()
                .for_each(|names| annotations[CAPABILITY] = names.into());
            let object = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ClusterOperator", "spec": {},
                "metadata": {"name": component.to_lowercase(), "annotations": annotations},
                "status": {"versions": [{"name": names::OPERATOR_VERSION, "version": self.version}]}});
            let file = format!("0000_{level}_{component}_zz_clusteroperator.yaml");
            let first =
                added.entry(component.into()).or_insert(Manifest { file: file.clone(), line: 1, object });
            if first.file != file {
                let why =
                    format!("the component {component} has workloads at two levels; rename one of the two");
                return Err(damage(workload.origin(), why));
            }
        }
        self.manifests.extend(added.into_values());
        self.manifests.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(())
    }

    /// Those that its containers run, and those that it names for its operators to run.
    pub fn used_images(&self) -> BTreeSet<String> {
        let mut found: BTreeSet<_> = self.images.values().cloned().collect();
        self.manifests.iter().filter(|it| !it.is_deleted()).for_each(|it| containers(&it.object, &mut found));
        found.remove("");
        found
    }

    /// Replaces each image wherever it is a whole value, or the value of a `--flag=`.
    pub fn pin(&mut self, pinned: &BTreeMap<String, String>) {
        let in_flag = |text: &str| {
            let (flag, image) = text.split_once('=').filter(|(flag, _)| flag.starts_with('-'))?;
            Some(format!("{flag}={}", pinned.get(image)?))
        };
        for manifest in &mut self.manifests {
            pin_containers(&mut manifest.object, pinned);
            // A bare name, such as `redis`, is also that of the workload and of its labels.
            let anywhere = |text: &str| pinned.get(text).cloned().or_else(|| in_flag(text));
            each_text(&mut manifest.object, &|text| {
                text.contains(['/', ':']).then(|| anywhere(text)).flatten()
            });
        }
        for (given, image) in pinned {
            let mut named = self.images.values_mut().filter(|it| *it == given).peekable();
            if named.peek().is_some() {
                named.for_each(|it| it.clone_from(image));
                continue;
            }
            let stem =
                given.rsplit('/').next().and_then(|last| last.split([':', '@']).next()).unwrap_or("image");
            let mut names =
                (1..).map(|count| if count == 1 { stem.into() } else { format!("{stem}-{count}") });
            let free = names.find(|name| !self.images.contains_key(name)).unwrap_or_default();
            self.images.insert(free, image.clone());
        }
    }

    /// The content of its folder `release-manifests`, by file name.
    pub fn files(&self) -> Result<BTreeMap<String, String>, Damage> {
        let tag = |(name, image)| json!({"name": name, "from": {"kind": "DockerImage", "name": image}});
        let stream = json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream",
            "metadata": {"name": self.version}, "spec": {"tags": self.images.iter().map(tag).collect::<Vec<_>>()}});
        let mut metadata = json!({"kind": METADATA_KIND, "version": self.version, "previous": self.previous});
        if !self.url.is_empty() {
            metadata["metadata"]["url"] = self.url.as_str().into();
        }
        let mut files: BTreeMap<String, String> = [(IMAGES, stream), (METADATA, metadata)]
            .map(|(name, it)| (name.into(), format!("{it:#}\n")))
            .into();
        files.extend(self.port_registry.clone().map(|text| (PORT_REGISTRY.into(), text)));
        for Manifest { file, object, .. } in &self.manifests {
            let text = match file.to_lowercase().ends_with(".json") {
                true => format!("{object:#}\n"),
                false => {
                    format!("---\n{}", serde_saphyr::to_string(object).map_err(|why| damage(file, why))?)
                }
            };
            files.entry(file.clone()).or_default().push_str(&text);
        }
        Ok(files)
    }

    /// Such as `10 (dns), 20 (api, web)`.
    pub fn outline(&self) -> String {
        let mut levels = BTreeMap::<_, BTreeSet<_>>::new();
        for (level, component) in self.manifests.iter().map(Manifest::position) {
            levels.entry(level).or_default().insert(component);
        }
        listed(levels.into_iter().map(|(level, components)| format!("{level} ({})", listed(components))))
    }
}

fn file_name(folder: &str, file: &str) -> String {
    if position(file).is_some() {
        return file.into();
    }
    let is_level =
        |(level, _): &(&str, &str)| !level.is_empty() && level.bytes().all(|it| it.is_ascii_digit());
    let (level, component) = folder.split_once(['_', '-']).filter(is_level).unwrap_or((USUAL_LEVEL, folder));
    let words: Vec<_> =
        component.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    // Levels are sorted as text.
    format!("0000_{level:0>2}_{}_{file}", if words.is_empty() { "main".into() } else { words.join("-") })
}

fn each_text(value: &mut Value, change: &impl Fn(&str) -> Option<String>) {
    match value {
        Value::String(text) => change(text).into_iter().for_each(|new| *text = new),
        Value::Array(entries) => entries.iter_mut().for_each(|entry| each_text(entry, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_text(field, change)),
        _ => {}
    }
}

const CONTAINERS: [&str; 2] = ["containers", "initContainers"];

/// At any depth, since a custom resource may hold a pod's template too.
fn containers(value: &Value, found: &mut BTreeSet<String>) {
    items(value).iter().for_each(|entry| containers(entry, found));
    for (key, field) in value.as_object().into_iter().flatten() {
        match CONTAINERS.contains(&key.as_str()) {
            true => found.extend(items(field).iter().map(|container| text(&container["image"]).to_owned())),
            false => containers(field, found),
        }
    }
}

fn pin_containers(value: &mut Value, pinned: &BTreeMap<String, String>) {
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(|entry| pin_containers(entry, pinned)),
        Value::Object(fields) => {
            for (key, field) in fields {
                let Some(listed) = field.as_array_mut().filter(|_| CONTAINERS.contains(&key.as_str())) else {
                    pin_containers(field, pinned);
                    continue;
                };
                for image in listed.iter_mut().filter_map(|container| container.get_mut("image")) {
                    pinned.get(text(image)).into_iter().for_each(|new| *image = new.as_str().into());
                }
            }
        }
        _ => {}
    }
}
