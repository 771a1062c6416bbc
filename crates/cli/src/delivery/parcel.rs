//! From the objects that were read to the works that carry them, with every check that needs no server.

use std::collections::BTreeMap;
use std::path::Path;

use muster_api::names::label::{MANAGED_BY, PART_OF};
use muster_api::work::GROUP;
use muster_diagnose::input::Document;
use muster_fleet::registration::is_dns_label;
use muster_fleet::work::parts;
use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::{Scopes, manifests_of, stored_size, text, tidy};
use super::split::SIZE_LIMIT;
use super::{naming, secrets};
use crate::problem::Problem;
use crate::view::Trouble;
use crate::view::object::Identity;
use crate::view::work::RESOURCE;

pub const MANAGER: &str = "muster";

#[derive(Default)]
pub struct Options<'a> {
    /// The first path, unless it is standard input.
    pub source: Option<&'a Path>,
    pub name: Option<&'a str>,
    /// For objects that have none.
    pub namespace: Option<&'a str>,
}

/// A work that is not yet addressed to a cluster.
#[derive(Clone, Debug)]
pub struct Parcel {
    pub name: String,
    /// Nobody chose the name, so a work that has it already may be something else altogether.
    pub derived: bool,
    /// In the order of the manifests.
    pub objects: Vec<Identity>,
    work: Value,
}

impl Parcel {
    pub fn addressed_to(&self, cluster: &str) -> Value {
        let mut work = self.work.clone();
        work["metadata"]["namespace"] = cluster.into();
        work
    }

    pub fn manifests(&self) -> &[Value] {
        manifests_of(&self.work)
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        Deserialize::deserialize(&self.work["metadata"]["annotations"]).unwrap_or_default()
    }

    /// `None` removes it.
    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.work["metadata"]["annotations"][key] = value.into();
        } else if let Some(Value::Object(all)) = self.work.pointer_mut("/metadata/annotations") {
            all.remove(key);
        }
    }

    /// The same work with other manifests.
    pub fn holding(&self, manifests: Vec<Value>) -> Self {
        let scopes = Scopes::among(self.manifests().iter().chain(&manifests));
        let objects = manifests.iter().map(|manifest| scopes.identify(manifest)).collect();
        let mut work = self.work.clone();
        work["spec"]["workload"]["manifests"] = manifests.into();
        Self { name: self.name.clone(), derived: self.derived, objects, work }
    }

    /// One of the works that share its manifests, counted from 1.
    pub fn part(&self, number: usize, manifests: Vec<Value>) -> Result<Self, Trouble> {
        let mut part = self.holding(manifests);
        if number == 1 {
            return Ok(part);
        }
        // The agent holds each of these against the work's own manifests, so they cannot be shared out.
        if !self.work["spec"]["manifestConfigs"].is_null() {
            let summary = format!("work {} needs several parts, and has manifestConfigs", self.name);
            return Err(Trouble::new("work-too-large", summary, "Divide it into several ManifestWorks."));
        }
        part.name = parts::name(&self.name, number);
        if let Some(why) = naming::problem(&part.name) {
            let summary = format!("{} cannot be the name of a part: {why}", part.name);
            return Err(Trouble::new("work-too-large", summary, "Choose a shorter name with --name."));
        }
        part.work["metadata"]["name"] = part.name.as_str().into();
        part.work["metadata"]["labels"][PART_OF] = parts::label(&self.name).into();
        Ok(part)
    }

    /// `origin` says where the manifest at a position came from.
    fn checked(
        name: String,
        derived: bool,
        mut work: Value,
        origin: impl Fn(usize) -> String,
    ) -> Result<Self, Problem> {
        if let Some(why) = naming::problem(&name) {
            return Err(Problem::usage(format!("{name:?} cannot be a work's name: {why}"))
                .next("Choose another with --name."));
        }
        work["metadata"]["name"] = name.as_str().into();
        for field in ["labels", "annotations"] {
            if Option::<BTreeMap<String, String>>::deserialize(&work["metadata"][field]).is_err() {
                return Err(Problem::usage(format!("the {field} of work {name} must map names to strings"))
                    .next("Put numbers, true and false in quotes."));
            }
        }
        let manifests = work.pointer_mut("/spec/workload/manifests").and_then(Value::as_array_mut);
        for (position, manifest) in manifests.into_iter().flatten().enumerate() {
            secrets::normalise(manifest)
                .map_err(|why| Problem::usage(format!("{}: {why}", origin(position))))?;
        }
        let manifests = manifests_of(&work);
        let scopes = Scopes::among(manifests);
        let objects: Vec<_> = manifests.iter().map(|manifest| scopes.identify(manifest)).collect();

        let mut seen = BTreeMap::new();
        for (position, object) in objects.iter().enumerate() {
            if let Some(first) = seen.insert(object, position) {
                let cause =
                    format!("{object} is given twice, at {} and at {}", origin(first), origin(position));
                return Err(Problem::usage(cause).next("Remove one of the two, or give it another name."));
            }
        }
        if let Some((position, size)) =
            manifests.iter().map(stored_size).enumerate().find(|(_, n)| *n > SIZE_LIMIT)
        {
            let (object, origin) = (&objects[position], origin(position));
            let cause = format!("{object} at {origin} takes {size} bytes, and a work holds {SIZE_LIMIT}");
            return Err(Problem::usage(cause).next("Make that object smaller: no work can carry it."));
        }
        Ok(Self { name, derived, objects, work })
    }
}

/// One work for ordinary objects, or else each ManifestWork as it is, sorted by name.
pub fn pack(documents: Vec<Document>, options: &Options) -> Result<Vec<Parcel>, Problem> {
    let is_work = |document: &Document| {
        document.object["kind"] == *RESOURCE.kind
            && text(&document.object, "/apiVersion").split('/').next() == Some(GROUP)
    };
    let (works, others): (Vec<_>, Vec<_>) = documents.into_iter().partition(is_work);
    match (works.first(), others.first()) {
        (None, _) => Ok(vec![wrap(others, options)?]),
        (Some(_), None) => pass_on(works, options),
        (Some(work), Some(other)) => Err(Problem::usage(format!(
            "the input mixes a ManifestWork ({}) with other objects ({})",
            work.origin, other.origin
        ))
        .next("Apply them separately: a ManifestWork is delivered as it is, and other objects are put into one.")),
    }
}

fn wrap(documents: Vec<Document>, options: &Options) -> Result<Parcel, Problem> {
    if let Some(namespace) = options.namespace.filter(|namespace| !is_dns_label(namespace)) {
        return Err(Problem::usage(format!("{namespace:?} cannot be a namespace's name"))
            .next("Give -n at most 63 lower-case letters, digits and hyphens."));
    }
    let (origins, mut manifests): (Vec<_>, Vec<_>) =
        documents.into_iter().map(|d| (d.origin, d.object)).unzip();
    let scopes = Scopes::among(&manifests);
    for manifest in &mut manifests {
        tidy(manifest);
        if let Some(namespace) = options.namespace
            && text(manifest, "/metadata/namespace").is_empty()
            && !scopes.identify(manifest).namespace.is_empty()
        {
            manifest["metadata"]["namespace"] = namespace.into();
        }
    }
    let derived = || {
        let of_first_object = || naming::from_text(text(manifests.first()?, "/metadata/name"));
        options.source.and_then(naming::from_path).or_else(of_first_object)
    };
    let name = options.name.map(str::to_owned).or_else(derived).ok_or_else(|| {
        Problem::usage("no name for the work can be made from this input").next("Give one with --name.")
    })?;
    let work = json!({
        "apiVersion": RESOURCE.api_version(),
        "kind": RESOURCE.kind,
        "metadata": {"labels": {MANAGED_BY: MANAGER}},
        "spec": {"workload": {"manifests": manifests}},
    });
    Parcel::checked(name, options.name.is_none(), work, |position| origins[position].to_string())
}

fn pass_on(documents: Vec<Document>, options: &Options) -> Result<Vec<Parcel>, Problem> {
    if options.namespace.is_some() {
        return Err(Problem::usage("-n does not go with a ManifestWork, which is delivered as it is")
            .next("Leave -n out, and set the namespaces in the work's manifests."));
    }
    if options.name.is_some() && documents.len() > 1 {
        return Err(Problem::usage(format!("--name cannot name {} ManifestWorks", documents.len()))
            .next("Leave it out: each keeps its own name."));
    }
    let mut parcels = BTreeMap::new();
    for document in documents {
        let origin = document.origin.clone();
        let parcel = given(document, options.name)?;
        if let Some((first, Parcel { name, .. })) =
            parcels.insert(parcel.name.clone(), (origin.clone(), parcel))
        {
            return Err(Problem::usage(format!(
                "ManifestWork {name} is given twice, at {first} and at {origin}"
            ))
            .next("Remove one of the two: each goes to every cluster named, whatever its namespace says."));
        }
    }
    Ok(parcels.into_values().map(|(_, parcel)| parcel).collect())
}

fn given(Document { origin, mut object }: Document, name: Option<&str>) -> Result<Parcel, Problem> {
    let wrong = |what: String, next: &str| Err(Problem::usage(format!("{origin}: {what}")).next(next));
    if object["apiVersion"] != RESOURCE.api_version() {
        return wrong(
            "a ManifestWork has no such version".into(),
            &format!("Use {}.", RESOURCE.api_version()),
        );
    }
    let manifests = object.pointer_mut("/spec/workload/manifests").and_then(Value::as_array_mut);
    let Some(manifests) = manifests.filter(|manifests| !manifests.is_empty()) else {
        return wrong("the ManifestWork has no manifests".into(), "List them under spec.workload.manifests.");
    };
    for (position, manifest) in manifests.iter_mut().enumerate() {
        for field in ["apiVersion", "kind", "metadata.name"] {
            if text(manifest, &format!("/{}", field.replace('.', "/"))).is_empty() {
                return wrong(
                    format!("spec.workload.manifests[{position}] has no {field}"),
                    "Add it, as a string.",
                );
            }
        }
        tidy(manifest);
    }
    // An export's status, finalizers and owners belong to the work that it was taken from.
    tidy(&mut object);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| !matches!(field.as_str(), "finalizers" | "ownerReferences"));
    }
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    let name = name.unwrap_or(text(&object, "/metadata/name")).to_owned();
    Parcel::checked(name, false, object, |position| format!("{origin} (manifest {position})"))
}

#[cfg(test)]
pub mod tests {
    use muster_diagnose::input::Origin;

    use super::*;

    /// An object from `Kind name` or `Kind namespace/name`.
    pub fn object(short: &str) -> Value {
        let (kind, place) = short.split_once(' ').unwrap();
        let (namespace, name) = place.split_once('/').unwrap_or(("", place));
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}})
    }

    pub fn work(name: &str, manifests: &[Value]) -> Value {
        json!({"apiVersion": RESOURCE.api_version(), "kind": "ManifestWork", "metadata": {"name": name},
               "spec": {"workload": {"manifests": manifests}}})
    }

    pub fn packed(objects: &[Value], options: &Options) -> Result<Vec<Parcel>, Problem> {
        let document = |(index, object): (usize, &Value)| Document {
            origin: Origin { file: "in.yaml".into(), line: index + 1 },
            object: object.clone(),
        };
        pack(objects.iter().enumerate().map(document).collect(), options)
    }

    #[test]
    fn objects_are_wrapped_and_given_the_namespace_where_one_belongs() {
        let mut exported = object("ConfigMap a");
        exported["metadata"] = json!({"name": "a", "uid": "1", "labels": {}, "creationTimestamp": null});
        let options = Options { source: Some(Path::new("x/Shop.yaml")), name: None, namespace: Some("shop") };
        let parcels =
            packed(&[object("Namespace shop"), exported, object("ConfigMap own/b")], &options).unwrap();
        assert_eq!(
            parcels[0].addressed_to("edge"),
            json!({
                "apiVersion": "work.open-cluster-management.io/v1",
                "kind": "ManifestWork",
                "metadata": {"name": "shop", "namespace": "edge", "labels": {MANAGED_BY: "muster"}},
                "spec": {"workload": {"manifests": [
                    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}},
                    object("ConfigMap shop/a"),
                    object("ConfigMap own/b"),
                ]}},
            })
        );
    }

    #[test]
    fn the_name_is_the_given_one_or_the_path_or_the_first_object() {
        for (name, source, expected) in [
            (Some("mine"), Some("shop.yaml"), ("mine", false)),
            (None, Some("shop.yaml"), ("shop", true)),
            (None, None, ("system-viewer", true)),
        ] {
            let options = Options { source: source.map(Path::new), name, namespace: None };
            let parcel = packed(&[object("Role system:viewer")], &options).unwrap().remove(0);
            assert_eq!((parcel.name.as_str(), parcel.derived), expected);
        }
    }

    #[test]
    fn an_exported_work_is_passed_on_with_its_settings() {
        let mut expected = work("shop", &[object("Secret a/b")]);
        expected["spec"]["deleteOption"] = json!({"propagationPolicy": "Orphan"});
        let mut exported = expected.clone();
        exported["metadata"] = json!({"name": "shop", "namespace": "old", "uid": "1", "finalizers": ["x"]});
        exported["status"] = json!({"conditions": []});
        expected["metadata"]["namespace"] = "edge".into();
        assert_eq!(packed(&[exported], &Options::default()).unwrap()[0].addressed_to("edge"), expected);
    }

    #[test]
    fn what_the_hub_would_refuse_is_refused_first() {
        let sized = |name: &str, text: String| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "x": text});
        let a = || object("Pod a");
        for (objects, expected) in [
            (
                vec![a(), object("Pod default/a")],
                "Pod default/a is given twice, at in.yaml:1 and at in.yaml:2",
            ),
            (vec![object("Namespace a"), object("Namespace x/a")], "Namespace a is given twice"),
            (vec![a(), sized("b", "x".repeat(512_000))], "Secret default/b at in.yaml:2 takes"),
            (vec![sized("a", "<".repeat(100_000))], "no work can carry it"),
            (vec![a(), work("w", &[a()])], "mixes a ManifestWork (in.yaml:2) with other objects (in.yaml:1)"),
            (vec![work("w", &[])], "in.yaml:1: the ManifestWork has no manifests"),
            (vec![work("w", &[a(), json!(7)])], "manifests[1] has no apiVersion"),
            (vec![work("w", &[a(), a()])], "at in.yaml:1 (manifest 0) and at in.yaml:1 (manifest 1)"),
            (vec![work("w", &[a()]), work("w", &[a()])], "ManifestWork w is given twice"),
            (vec![work(&"w".repeat(189), &[a()])], "at most 188"),
            (vec![object("Role ::")], "--name"),
        ] {
            let message = packed(&objects, &Options::default()).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
