//! Flags as manifests, and as patches of them.

use muster_api::Kind;
use muster_api::operator::catalog::ClusterCatalog;
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::annotation::{CHECK_IMAGES, CREATE_NAMESPACE, DEPENDENCIES, RETRY};
use muster_api::operator::names::label::CATALOG_NAME;
use muster_catalog::bundle::is_dns_name;
use muster_catalog::range::Requested;
use muster_fleet::registration::is_dns_label;
use muster_fleet::variation::merge;
use muster_registry::Reference;
use serde_json::{Value, json};

use crate::problem::Problem;
use crate::source::is_image;

const POLL_MINUTES: u32 = 10;

#[derive(clap::Args)]
pub struct Choice {
    /// Only these versions, as in 1.2.3, 1.2.x or ">=1.2, <2" [default: the newest]
    #[arg(long, value_name = "RANGE")]
    version: Option<Requested>,
    /// Only from this channel; repeats
    #[arg(long, value_name = "NAME")]
    channel: Vec<String>,
    /// Ignore the catalog's upgrade edges, so that any jump or downgrade is allowed
    #[arg(long)]
    self_certified: bool,
    /// Install what it needs and the cluster lacks
    #[arg(long)]
    with_dependencies: bool,
    /// Do not ask the registry whether the operator's own images exist
    #[arg(long)]
    no_image_check: bool,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Install {
    /// The package, as its catalog names it
    package: String,
    /// The extension's name [default: the package's]
    #[arg(long)]
    name: Option<String>,
    /// Only from this ClusterCatalog, or from this image, for which one is made
    #[arg(long, value_name = "NAME|IMAGE")]
    catalog: Option<String>,
    /// The namespace that the operator looks after [default: all if it can, otherwise its own]
    #[arg(long, value_name = "NAME")]
    watch_namespace: Option<String>,
    /// Install with the rights of this account in the namespace
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    #[command(flatten)]
    choice: Choice,
}

impl Choice {
    /// A merge patch. A version or a policy that is not given is cleared; the rest stays as it is.
    fn patch(&self) -> Result<Value, Problem> {
        if let Some(name) = self.channel.iter().find(|name| !is_dns_name(name)) {
            return Err(Problem::usage(format!("a ClusterExtension cannot name the channel {name:?}")).next(
                "The API takes only lower-case letters, digits, - and . there; choose by --version instead.",
            ));
        }
        let policy = if self.self_certified { "SelfCertified" } else { "CatalogProvided" };
        let mut catalog = json!({"version": self.version.as_ref().map(ToString::to_string), "upgradeConstraintPolicy": policy});
        if !self.channel.is_empty() {
            catalog["channels"] = json!(self.channel);
        }
        let notes =
            [(self.with_dependencies, DEPENDENCIES, "install"), (self.no_image_check, CHECK_IMAGES, "false")];
        let annotations: Value =
            notes.into_iter().filter(|(given, ..)| *given).map(|(_, key, value)| (key, value)).collect();
        Ok(json!({"metadata": {"annotations": annotations}, "spec": {"source": {"catalog": catalog}}}))
    }

    /// Asking again for an upgrade that was undone has it tried again.
    pub fn upgrade(&self) -> Result<Value, Problem> {
        let mut patch = self.patch()?;
        patch["metadata"]["annotations"][RETRY] = jiff::Timestamp::now().to_string().into();
        Ok(patch)
    }
}

impl Install {
    /// The extension comes last.
    pub fn manifests(&self, namespace: Option<&str>) -> Result<Vec<Value>, Problem> {
        let name = self.name.clone().unwrap_or_else(|| self.package.replace('.', "-"));
        let namespace = namespace.unwrap_or(&name);
        if let Some(word) = [&name, namespace].into_iter().find(|word| !is_dns_label(word)) {
            return Err(Problem::usage(format!("{word:?} cannot name an extension or a namespace"))
                .next("Use at most 63 lower-case letters, digits and hyphens."));
        }
        let mut extension = manifest::<ClusterExtension>(
            &name,
            json!({
                "namespace": namespace,
                "serviceAccount": self.service_account.as_ref().map(|name| json!({"name": name})),
                "config": self.watch_namespace.as_ref().map(|name| json!({"configType": "Inline", "inline": {"watchNamespace": name}})),
                "source": {"sourceType": "Catalog", "catalog": {"packageName": self.package}},
            }),
        );
        extension["metadata"]["annotations"][CREATE_NAMESPACE] = "true".into();
        merge(&mut extension, self.choice.patch()?);
        let mut manifests = Vec::new();
        if let Some(given) = &self.catalog {
            manifests.extend(is_image(given).then(|| catalog(given)).transpose()?);
            let name = manifests.first().map_or(given.as_str(), muster_catalog::bundle::name_of);
            if !is_dns_name(name) {
                return Err(Problem::usage(format!(
                    "{given:?} is neither a ClusterCatalog's name nor an image"
                ))
                .next("Write an image as REGISTRY/REPOSITORY:TAG."));
            }
            extension["spec"]["source"]["catalog"]["selector"] = json!({"matchLabels": {CATALOG_NAME: name}});
        }
        manifests.push(extension);
        Ok(manifests)
    }
}

fn manifest<K: Kind>(name: &str, spec: Value) -> Value {
    let mut manifest = json!({"apiVersion": K::RESOURCE.api_version(), "kind": K::RESOURCE.kind, "metadata": {"name": name}});
    merge(&mut manifest, json!({"spec": spec}));
    manifest
}

/// Named after the whole reference, so that the same image is shared and another is never replaced.
fn catalog(image: &str) -> Result<Value, Problem> {
    let reference = Reference::parse(image).map_err(Problem::usage)?;
    let stem = reference.repository().rsplit('/').next().unwrap_or_default().replace(['.', '_'], "-");
    let name = format!("{stem:.50}-{:.6}", muster_fleet::sha256_hex(image.as_bytes()));
    let poll = reference.digest().is_none().then_some(POLL_MINUTES);
    Ok(manifest::<ClusterCatalog>(
        &name,
        json!({"source": {"type": "Image", "image": {"ref": image, "pollIntervalMinutes": poll}}}),
    ))
}
