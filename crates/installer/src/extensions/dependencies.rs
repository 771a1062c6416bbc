//! A bundle's dependencies on a cluster: met by what is there, or installed as extensions of their own.

use futures::future::join_all;
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::annotation::{CHECK_IMAGES, DEPENDENCIES, REQUIRED_BY};
use muster_api::operator::names::condition::PROGRESSING;
use muster_api::operator::names::label::CATALOG_NAME;
use muster_api::{Kind, Resource};
use muster_catalog::requirement::{Api, Requirement};
use muster_catalog::solve::{Addition, Cluster, solve};
use muster_catalog::{items, listed, text};
use muster_runtime::apply::Lack;
use muster_runtime::{Client, Request, Result};
use serde_json::{Value, json};

use super::record::{self, Bundle};
use super::wishes::{Dependencies, Wishes};
use super::{Round, choice};
use crate::catalogs::Offer;
use crate::trouble::{Stage, Trouble};

fn unmet(cause: &str, message: String) -> Trouble {
    Trouble::new(cause, message).at(Stage::Resolving).lacking(Lack::Kind)
}

impl Round<'_> {
    pub async fn meet_dependencies(
        &self,
        bundle: &Bundle,
        wishes: &Wishes,
        offers: &[Offer],
    ) -> Result<(), Trouble> {
        let Some(root) = bundle.provider() else { return Ok(()) };
        let neighbours = record::neighbours(self.all.client, &self.owner.uid).await?;
        let installed: Vec<_> = neighbours
            .iter()
            .filter(|other| other.package != bundle.package)
            .filter_map(Bundle::provider)
            .collect();
        let needs_apis = installed
            .iter()
            .chain([&root])
            .any(|one| Requirement::among(&one.properties).is_ok_and(|needs| !needs.is_empty()));
        let served = if needs_apis { served(self.all.client).await? } else { Vec::new() };
        let sources = choice::sources(&self.extension.spec, offers).unwrap_or_default();
        let solution =
            solve(&root, &sources, &Cluster { installed, served, unseen: false }).map_err(|cause| {
                unmet("DependencyUnsatisfied", format!("a dependency cannot be met: {cause}"))
            })?;
        if solution.additions.is_empty() {
            return Ok(());
        }

        let (extensions, mut lines) = (self.all.cache.all(), Vec::new());
        for added in &solution.additions {
            let (package, version) = (&added.bundle.package, added.bundle.shown_version());
            lines.push(match extensions.iter().find(|other| other.spec.source.catalog.package_name == *package) {
                Some(other) => {
                    // Two that wait for each other would otherwise quote each other without end.
                    let news = other.status.conditions.get(PROGRESSING).and_then(|found| found.message.split(WAITING).next());
                    format!("the extension {} is not installed yet: {}", other.metadata.name, news.unwrap_or_default())
                }
                None if wishes.dependencies == Dependencies::Install => {
                    self.all.client.send(&Request::create(ClusterExtension::RESOURCE, "", &self.extension_for(added))).await?;
                    format!("{package} {version} is being installed")
                }
                None => {
                    let reasons = listed(solution.additions.iter().map(|added| format!("{} ({})", added.bundle.name, added.reason)));
                    return Err(unmet("DependencyMissing", format!("a dependency is not installed: {reasons}; install it, or allow that with the annotation {DEPENDENCIES}=install")));
                }
            });
        }
        Err(unmet(super::status::SETTLING, format!("{WAITING}: {}", lines.join("; "))))
    }

    /// At exactly the version that was solved for, and with no more rights than the extension that needs it.
    /// Its bundle may declare needs that the catalog left out, so it may install those in turn.
    fn extension_for(&self, added: &Addition) -> Value {
        let (meta, spec, resource) =
            (&self.extension.metadata, &self.extension.spec, ClusterExtension::RESOURCE);
        let mut annotations = json!({REQUIRED_BY: meta.name, DEPENDENCIES: "install"});
        meta.annotation(CHECK_IMAGES).into_iter().for_each(|value| annotations[CHECK_IMAGES] = value.into());
        let catalog = json!({"packageName": added.bundle.package, "version": added.bundle.shown_version(),
                             "selector": {"matchLabels": {CATALOG_NAME: added.catalog}}});
        json!({"apiVersion": resource.api_version(), "kind": resource.kind,
               "metadata": {"name": added.bundle.package, "annotations": annotations},
               "spec": {"namespace": spec.namespace, "serviceAccount": spec.service_account, "source": {"sourceType": "Catalog", "catalog": catalog}}})
    }
}

const WAITING: &str = "waiting for its dependencies";

/// Every kind that the cluster serves. A group whose server is down serves none.
pub async fn served(client: &Client) -> Result<Vec<Api>> {
    let groups: Value = client.ask(&Request::path("/apis")).await?;
    let versions = items(&groups["groups"])
        .iter()
        .flat_map(|group| items(&group["versions"]))
        .map(|version| text(&version["groupVersion"]));
    let kinds = async |api_version: &str| {
        let (group, version) = Resource::split_api_version(api_version);
        let root = if group.is_empty() { Request::path("/api") } else { Request::path("/apis").join(group) };
        let list: Value = client.ask(&root.join(version)).await.unwrap_or_default();
        let api = |resource: &Value| Api {
            group: group.into(),
            version: version.into(),
            kind: text(&resource["kind"]).into(),
        };
        items(&list["resources"]).iter().map(api).collect::<Vec<_>>()
    };
    Ok(join_all(versions.chain(["v1"]).map(kinds)).await.concat())
}
