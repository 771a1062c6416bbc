//! Compares with upstream's own answers for real catalogs and bundles, which are kept beside the repository.

use std::fs;
use std::path::{Path, PathBuf};

use muster_catalog::bundle::{self, Certificates, Config, Contents, Options};
use muster_catalog::graph::Installed;
use muster_catalog::range::{Published, Requested};
use muster_catalog::read::{self, Detail};
use muster_catalog::requirement::Requirement;
use muster_catalog::resolve::{Query, Refusal, Source, resolve};
use muster_catalog::{Catalog, Version, crd, items, text, validate};
use serde_json::{Value, json};

fn shared(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/operators").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

fn folders(parent: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> = fs::read_dir(parent)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    found.sort();
    assert!(!found.is_empty(), "{} is empty", parent.display());
    found
}

fn values(path: &Path) -> Vec<Value> {
    muster_diagnose::input::read_values(path).unwrap()
}

fn catalog(name: &str) -> Catalog {
    let root = shared(&format!("catalogs/{name}/configs"));
    read::catalog(&root, &root, Detail::Outline).unwrap()
}

#[test]
fn version_ranges() {
    let table = values(&shared("version-ranges.json")).remove(0);
    let admitted = |admits: &dyn Fn(&Version) -> bool| -> Value {
        items(&table["versions"])
            .iter()
            .filter(|version| admits(&text(version).parse().unwrap()))
            .cloned()
            .collect()
    };
    for row in items(&table["ranges"]) {
        let range = text(&row["range"]);
        let requested = range
            .parse::<Requested>()
            .map_or(json!("invalid"), |range| admitted(&|version| range.admits(version)));
        let published = range
            .parse::<Published>()
            .map_or(json!("invalid"), |range| admitted(&|version| range.admits(version)));
        assert_eq!((&requested, &published), (&row["extension"], &row["skipRange"]), "{range}");
    }
}

fn check_resolution(sources: &[Source], case: &Value) {
    let (asked, expected) = (&case["query"], &case["answer"]);
    let refused_for = |cause: &str| assert!(text(&expected["refused"]).contains(cause), "{cause}: {case}");
    let Ok(range) = asked["version"].as_str().map(str::parse).transpose() else {
        return refused_for("is invalid");
    };
    let installed = asked.get("installed").filter(|_| asked["upgradeConstraintPolicy"] != "SelfCertified");
    let query = Query {
        package: text(&asked["package"]).into(),
        channels: items(&asked["channels"]).iter().map(|name| text(name).into()).collect(),
        range,
        from: installed.map(|from| Installed {
            name: text(&from["name"]).into(),
            version: text(&from["version"]).parse().unwrap(),
        }),
    };
    match resolve(sources, &query) {
        Ok(choice) if !Requirement::among(&choice.bundle.properties()).unwrap().is_empty() => {
            refused_for(&format!("{:?} has a dependency", choice.bundle.name));
        }
        Ok(choice) => {
            let ours = json!([choice.bundle.name, choice.bundle.shown_version(), choice.bundle.image]);
            assert_eq!(ours, json!([expected["bundle"], expected["version"], expected["image"]]), "{case}");
            assert_eq!(
                choice.package.deprecations().len(),
                items(&expected["packageDeprecationEntries"]).len(),
                "{case}"
            );
        }
        Err(Refusal::NoMatch(_)) => refused_for("no bundles found"),
        Err(Refusal::Ambiguous(_)) => refused_for("same priority"),
        Err(other) => panic!("{other}: {case}"),
    }
}

#[test]
fn resolutions() {
    let name = |folder: &PathBuf| folder.file_name().unwrap().to_string_lossy().into_owned();
    let catalogs: Vec<_> =
        folders(&shared("catalogs")).iter().map(name).map(|name| (catalog(&name), name)).collect();
    for (catalog, name) in &catalogs {
        assert_eq!(validate::problems(catalog), [], "{name}");
        for case in values(&shared(&format!("catalogs/{name}/resolutions.jsonl"))) {
            check_resolution(&[Source { name, priority: 0, catalog }], &case);
        }
    }
    for case in values(&shared("catalogs/cross-catalog-resolutions.jsonl")) {
        let source = |given: &Value| {
            let (catalog, name) = catalogs.iter().find(|(_, name)| given["name"] == *name).unwrap();
            Source { name, priority: given["priority"].as_i64().unwrap() as i32, catalog }
        };
        let available =
            items(&case["query"]["catalogs"]).iter().filter(|given| given["availabilityMode"] == "Available");
        check_resolution(&available.map(source).collect::<Vec<_>>(), &case);
    }
}

#[test]
fn the_quick_reading_gives_the_same_index() {
    for name in ["gatekeeper", "community-v4.16-embedded", "submariner", "rhtas"] {
        let root = shared(&format!("catalogs/{name}/configs"));
        let whole = read::catalog(&root, &root, Detail::Whole).unwrap();
        assert!(format!("{whole:?}") == format!("{:?}", catalog(name)), "{name}");
    }
}

fn render(
    contents: &Contents,
    watch: Option<&str>,
    certificates: Certificates,
) -> Result<Vec<Value>, bundle::Refusal> {
    let config = Config::parse(&json!({"watchNamespace": watch})).unwrap();
    bundle::render(contents, &Options { namespace: "operators".into(), config, certificates })
        .map(|done| done.objects)
}

/// An old CRD is converted, which is a deliberate difference.
fn identities(objects: &[Value]) -> Vec<[String; 4]> {
    let identity = |object: &Value| {
        let names = object.get("metadata").unwrap_or(object);
        [&object["apiVersion"], &object["kind"], &names["namespace"], &names["name"]]
            .map(|part| text(part).replace("apiextensions.k8s.io/v1beta1", "apiextensions.k8s.io/v1"))
    };
    let mut all: Vec<_> = objects.iter().map(identity).collect();
    all.sort();
    all
}

/// Without schemas, which the answers leave out, and without what Go's encoder adds.
fn essence(value: &Value) -> Value {
    match value {
        Value::Array(entries) => entries.iter().map(essence).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| !["status", "schema"].contains(&key.as_str()));
            let kept = kept.map(|(key, value)| (key.clone(), essence(value)));
            Value::Object(kept.filter(|(_, value)| !value.is_null() && *value != json!({})).collect())
        }
        other => other.clone(),
    }
}

#[test]
fn rendered_objects() {
    for folder in folders(&shared("bundles")).iter().flat_map(|package| folders(package)) {
        let (contents, name) = (Contents::read(&folder, &folder).unwrap(), folder.display());
        let ours = render(&contents, None, Certificates::CertManager).unwrap();
        assert!(ours.iter().any(|object| object["kind"] == "Deployment"), "{name}");
        if !folder.join("expected.yaml").exists() {
            continue;
        }
        assert_eq!(
            identities(&ours),
            identities(items(&values(&folder.join("expected-objects.json"))[0])),
            "{name}"
        );
        let ours: Vec<_> = ours.iter().map(essence).collect();
        for expected in values(&folder.join("expected.yaml")).iter().map(essence) {
            let same = |object: &&Value| {
                object["kind"] == expected["kind"]
                    && object["metadata"]["name"] == expected["metadata"]["name"]
            };
            let converted = expected["apiVersion"] == "apiextensions.k8s.io/v1beta1";
            assert!(
                converted || ours.contains(&expected),
                "{name}:\n{expected}\n{}",
                json!(ours.iter().find(same))
            );
        }
        let variants = values(&folder.join("expected-variants.json")).remove(0);
        for (variant, watch, certificates) in [
            ("standardInstall", Some(""), Certificates::CertManager),
            ("watchOwn", Some("operators"), Certificates::CertManager),
            ("watchOther", Some("watched"), Certificates::CertManager),
            ("serviceCA", None, Certificates::ServiceCa),
        ] {
            let Some(expected) = variants.get(variant) else { continue };
            let ours = render(&contents, watch, certificates).ok().map(|objects| identities(&objects));
            assert_eq!(ours, expected.as_array().map(|objects| identities(objects)), "{name}: {variant}");
        }
    }
}

#[test]
fn refused_bundles() {
    for (name, cause) in [
        ("conversion-with-other-modes", "the only install mode"),
        ("multi-namespace-only", "none of the install modes"),
        ("owned-api-service", "apiservicedefinitions"),
        ("owned-crd-missing", "things.example.com"),
        ("unsupported-kind", "Ingress"),
        ("webhook-on-all-groups", "forbidden rule"),
        ("webhook-unknown-deployment", "\"absent\""),
    ] {
        let folder = shared(&format!("edited-bundles/{name}"));
        let refusal =
            render(&Contents::read(&folder, &folder).unwrap(), None, Certificates::CertManager).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{name}: {refusal}");
    }
}

/// The same verdict, about the same fields.
#[test]
fn crd_upgrades() {
    let fields = |text: &str| -> std::collections::BTreeSet<String> {
        let path = |line: &str| Some(line[line.find("^.")?..].split(':').next()?.to_owned());
        text.lines().filter_map(path).collect()
    };
    for case in values(&shared("bundles/crd-upgrades.jsonl")) {
        let [old, new] = ["from", "to"].map(|side| {
            let folder = shared(&format!("bundles/{}", text(&case[side])));
            Contents::read(&folder, &folder).unwrap().crds
        });
        let problems = crd::upgrade_problems(&old, &new);
        assert_eq!(problems.is_empty(), case["answer"]["safe"] == true, "{}: {problems:?}", case["from"]);
        assert_eq!(
            fields(&problems.join("\n")),
            fields(text(&case["answer"]["refused"])),
            "{}",
            case["from"]
        );
    }
}
