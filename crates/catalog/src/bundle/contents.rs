//! Reads a bundle's folder.

use std::fs;
use std::path::Path;

use muster_diagnose::Snapshot;
use muster_diagnose::input::{self, Problem};
use muster_diagnose::preflight::{Answers, Proposal, predict};
use serde_json::{Value, json};

use super::csv::{Api, Csv};
use super::names::go_json;
use crate::read::{Detail, Malformed, each_document, field};
use crate::requirement::{API, PACKAGE, PROVIDED_API};
use crate::{crd, items, text};

const PACKAGE_KEY: &str = "operators.operatorframework.io.bundle.package.v1";
const CHANNEL_KEY: &str = "operators.operatorframework.io.bundle.channel.default.v1";
const PROPERTIES_KEY: &str = "olm.properties";

#[derive(Clone, Debug)]
pub struct Contents {
    pub package: String,
    pub default_channel: String,
    pub(super) csv: Csv,
    /// In `apiextensions.k8s.io/v1`, whatever they were written in.
    pub crds: Vec<Value>,
    pub(super) others: Vec<Value>,
    /// The file of each of the others.
    files: Vec<String>,
    /// The APIs that it provides and all that it requires, as a catalog lists them. Rendering does not
    /// read these, so a fault in them is kept for whoever does.
    pub properties: Result<Vec<Value>, Malformed>,
}

struct Folder<'a> {
    root: &'a Path,
    shown: &'a Path,
}

impl Contents {
    /// Files are called `shown`/… in errors.
    pub fn read(root: &Path, shown: &Path) -> Result<Self, Malformed> {
        let folder = Folder { root, shown };
        let annotations = folder.values("metadata/annotations.yaml")?.into_iter().next().unwrap_or_default();
        let (mut csv, mut crds, mut others, mut files) = (None, Vec::new(), Vec::new(), Vec::new());
        for file in folder.manifests()? {
            for object in folder.objects(&file)? {
                match text(&object["kind"]) {
                    "ClusterServiceVersion" => {
                        let decoded = serde_path_to_error::deserialize::<_, Csv>(object);
                        csv = Some((
                            decoded.map_err(|error| {
                                folder.fault(&file, format!("{error}; correct that field"))
                            })?,
                            file.clone(),
                        ));
                    }
                    "CustomResourceDefinition" => {
                        crds.push(crd::current(&object).map_err(|cause| folder.fault(&file, cause))?)
                    }
                    _ => {
                        others.push(object);
                        files.push(shown.join(&file).display().to_string());
                    }
                }
            }
        }
        let (mut csv, file) =
            csv.ok_or_else(|| folder.fault("manifests", "there is no ClusterServiceVersion; add one"))?;

        let own = csv
            .metadata
            .annotations
            .get(PROPERTIES_KEY)
            .map_or(Ok(Vec::new()), |json| serde_json::from_str(text(json)));
        let mut properties: Vec<Value> = own.map_err(|error| {
            folder.fault(
                &file,
                format!("the annotation {PROPERTIES_KEY} is not a JSON list ({error}); correct it"),
            )
        })?;
        if let Some(extra) = folder.optional("metadata/properties.yaml")? {
            properties.extend(items(field(&extra, "properties")).iter().cloned());
            let tidy: Vec<_> =
                properties.iter().map(|one| json!({"type": one["type"], "value": one["value"]})).collect();
            let annotation = go_json(&Some(tidy).filter(|list| !list.is_empty()));
            csv.metadata.annotations.insert(PROPERTIES_KEY.into(), annotation.into());
        }
        let properties = folder.dependencies().map(|listed| [properties, listed, apis(&csv)].concat());
        let [package, default_channel] =
            [PACKAGE_KEY, CHANNEL_KEY].map(|key| text(&field(&annotations, "annotations")[key]).into());
        Ok(Self { package, default_channel, csv, crds, others, files, properties })
    }

    /// This and the rest are its CSV's.
    pub fn name(&self) -> &str {
        &self.csv.metadata.name
    }

    pub fn version(&self) -> &str {
        text(&self.csv.spec.version)
    }

    /// Those that it supports.
    pub fn modes(&self) -> Vec<&str> {
        self.csv.modes()
    }

    pub fn annotation(&self, key: &str) -> &str {
        self.csv.metadata.annotations.get(key).map_or("", text)
    }

    /// An object of one of the bundle's own kinds that its CRD would refuse. No dry run can show that, since
    /// the server does not know the kind until half of the bundle is applied.
    pub fn misfit(&self) -> Option<Malformed> {
        self.others.iter().zip(&self.files).find_map(|(object, file)| {
            let (group, _) = text(&object["apiVersion"]).split_once('/')?;
            let defines = |crd: &&Value| {
                crd["spec"]["group"] == group && crd["spec"]["names"]["kind"] == object["kind"]
            };
            let (definition, mut object) = (self.crds.iter().find(defines)?, object.clone());
            crd::prune(&mut object, definition);
            let mut proposal = Proposal::new("default");
            [definition.clone(), object].into_iter().for_each(|it| proposal.add(file, it));
            let findings = predict(&proposal, &Snapshot::default(), &Answers::default()).report.findings;
            let found =
                findings.iter().find(|it| it.is_firm() && it.subject.kind != "CustomResourceDefinition")?;
            Some(Malformed::in_file(file, format!("{} {}", found.summary, found.remedy)))
        })
    }
}

fn apis(csv: &Csv) -> Vec<Value> {
    let property = |role: &str, api: &Api| {
        let group =
            if api.group.is_empty() { api.name.split_once('.').unwrap_or_default().1 } else { &api.group };
        json!({"type": role, "value": {"group": group, "version": api.version, "kind": api.kind}})
    };
    let sets = [&csv.spec.customresourcedefinitions, &csv.spec.apiservicedefinitions];
    let owned = sets.iter().flat_map(|set| &set.owned).map(|api| property(PROVIDED_API, api));
    owned.chain(sets.iter().flat_map(|set| &set.required).map(|api| property(API, api))).collect()
}

impl Folder<'_> {
    fn fault(&self, file: &str, message: impl std::fmt::Display) -> Malformed {
        Malformed::in_file(self.shown.join(file).display(), message)
    }

    fn manifests(&self) -> Result<Vec<String>, Malformed> {
        let unreadable = |error| Malformed::unreadable(self.shown.join("manifests").display(), error);
        let mut files = Vec::new();
        for entry in fs::read_dir(self.root.join("manifests")).map_err(unreadable)? {
            let file = format!("manifests/{}", entry.map_err(unreadable)?.file_name().to_string_lossy());
            if !self.root.join(&file).is_file() {
                return Err(self.fault(
                    &file,
                    "subdirectories and special files are not allowed here; keep manifests/ flat",
                ));
            }
            files.push(file);
        }
        files.sort();
        Ok(files)
    }

    fn values(&self, file: &str) -> Result<Vec<Value>, Malformed> {
        let path = self.root.join(file);
        match input::read_values(&path) {
            Ok(values) => Ok(values),
            // Published bundles have repeated keys, and their tools let the last one win.
            Err(input::Error { problem: Problem::DuplicateKey { .. }, .. }) => {
                let (mut values, name) = (Vec::new(), self.shown.join(file).display().to_string());
                each_document(&path, &name, Detail::Whole, &mut |_, value| {
                    values.push(value);
                    Ok(())
                })?;
                Ok(values)
            }
            Err(input::Error { problem: Problem::NotFound, .. }) => {
                Err(self.fault(file, "no such file; a bundle has it, beside the folder manifests/"))
            }
            Err(error) => Err(Malformed { line: error.line, ..self.fault(file, error.problem) }),
        }
    }

    fn optional(&self, file: &str) -> Result<Option<Value>, Malformed> {
        if self.root.join(file).is_file() { Ok(self.values(file)?.into_iter().next()) } else { Ok(None) }
    }

    /// With lists opened.
    fn objects(&self, file: &str) -> Result<Vec<Value>, Malformed> {
        let (mut pending, mut objects) = (self.values(file)?, Vec::new());
        pending.reverse();
        while let Some(mut object) = pending.pop() {
            if text(&object["kind"]).ends_with("List") && object.get("items").is_some() {
                pending.extend(items(&object["items"].take()).iter().rev().cloned());
            } else if text(&object["kind"]).is_empty() || super::name_of(&object).is_empty() {
                return Err(self.fault(
                    file,
                    "an object has no kind or no metadata.name; add it, or move this file out",
                ));
            } else {
                objects.push(object);
            }
        }
        Ok(objects)
    }

    fn dependencies(&self) -> Result<Vec<Value>, Malformed> {
        let listed = self.optional("metadata/dependencies.yaml")?.unwrap_or_default();
        let property = |dependency: &Value| {
            let value = &dependency["value"];
            match text(&dependency["type"]) {
                "olm.package" => {
                    json!({"type": PACKAGE, "value": {"packageName": value["packageName"], "versionRange": value["version"]}})
                }
                PROVIDED_API => json!({"type": API, "value": value}),
                other => json!({"type": other, "value": value}),
            }
        };
        Ok(items(field(&listed, "dependencies")).iter().map(property).collect())
    }
}
