//! From the name of a kind to where the cluster serves it.

use std::sync::Arc;

use futures::{StreamExt, stream};
use muster_api::Resource;
use muster_api::builtin::EVENT;
use muster_diagnose::kinds;
use serde::Deserialize;

use super::{AT_ONCE, Collector};
use crate::{Request, Result};

/// A resource as discovery describes it.
pub(super) struct Served {
    pub resource: Resource,
    names: Vec<String>,
    pub has_status: bool,
    deletable: bool,
}

impl Collector {
    /// `kind` is as a `Want` gives it. `None` if the cluster does not serve it.
    pub(super) async fn resource(&self, kind: &str) -> Result<Option<Arc<Resource>>> {
        let (plural, group) = match kinds::named(kind) {
            _ if kind == "Event" => return Ok(Some(Arc::new(EVENT.clone()))),
            // These have had one version on every cluster that muster supports.
            Some(known) if matches!(known.group, "" | "apps") || known.name == "Job" => {
                let (group, kind, plural) = (known.group.into(), known.name.into(), known.plural.into());
                return Ok(Some(Arc::new(Resource {
                    group,
                    version: "v1".into(),
                    kind,
                    plural,
                    namespaced: known.namespaced,
                })));
            }
            Some(known) => (known.plural, known.group),
            None => kind.split_once('.').unwrap_or((kind, "")),
        };
        self.discovery.by_plural(group, "v1", plural).await
    }

    /// A kind as people type it: its name, plural or short name, perhaps with its group.
    pub async fn typed(&self, text: &str) -> Result<Option<Arc<Resource>>> {
        if let Some(known) = kinds::typed(text)
            && let Some(resource) = self.resource(known.name).await?
        {
            return Ok(Some(resource));
        }
        let text = text.to_lowercase();
        let (name, group) = text.split_once('.').unwrap_or((&text, ""));
        let served = self.served(|served| served.starts_with(group)).await?;
        Ok(served
            .into_iter()
            .find(|it| it.names.iter().any(|own| own == name))
            .map(|it| Arc::new(it.resource)))
    }

    /// What can be listed in the wanted groups, each resource in its best version. A group whose server is
    /// down is left out: its APIService says so.
    pub(super) async fn served(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Served>> {
        Ok(self.served_or_down(wanted).await?.0)
    }

    /// Every resource that can be listed and deleted, and the groups whose resources are not known.
    pub async fn deletable(&self) -> Result<(Vec<Resource>, Vec<String>)> {
        let (served, down) = self.served_or_down(|_| true).await?;
        Ok((served.into_iter().filter(|it| it.deletable).map(|it| it.resource).collect(), down))
    }

    async fn served_or_down(&self, wanted: impl Fn(&str) -> bool) -> Result<(Vec<Served>, Vec<String>)> {
        #[derive(Deserialize)]
        struct Groups {
            groups: Vec<Group>,
        }
        #[derive(Deserialize)]
        struct Group {
            name: String,
            versions: Vec<Version>,
        }
        #[derive(Deserialize)]
        struct Version {
            version: String,
        }
        let Groups { groups } = self.client.ask(&Request::path("/apis")).await?;
        let versions = groups
            .iter()
            .flat_map(|group| group.versions.iter().map(|it| (group.name.as_str(), it.version.as_str())));
        let versions: Vec<_> =
            std::iter::once(("", "v1")).chain(versions).filter(|(group, _)| wanted(group)).collect();
        let lists: Vec<_> = stream::iter(versions.clone())
            .map(|(group, version)| self.served_in(group, version))
            .buffered(AT_ONCE)
            .collect()
            .await;
        // A group that has gone since it was listed has nothing.
        let is_down = |list: &Result<_>| list.as_ref().is_err_and(|error| !error.is_not_found());
        let down = versions.iter().zip(&lists).filter(|(_, list)| is_down(list));
        let down = down.map(|((group, _), _)| (*group).to_owned()).collect();
        let mut served: Vec<Served> = Vec::new();
        for next in lists.into_iter().flatten().flatten() {
            if served.iter().all(|held| {
                (&held.resource.group, &held.resource.plural) != (&next.resource.group, &next.resource.plural)
            }) {
                served.push(next);
            }
        }
        Ok((served, down))
    }

    async fn served_in(&self, group: &str, version: &str) -> Result<Vec<Served>> {
        #[derive(Deserialize)]
        struct List {
            resources: Vec<Entry>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Entry {
            name: String,
            kind: String,
            namespaced: bool,
            verbs: Vec<String>,
            short_names: Vec<String>,
        }
        let List { resources } = self.client.ask(&Request::group_version(group, version)).await?;
        let served = |entry: &Entry| Served {
            resource: Resource {
                group: group.to_owned().into(),
                version: version.to_owned().into(),
                kind: entry.kind.clone().into(),
                plural: entry.name.clone().into(),
                namespaced: entry.namespaced,
            },
            names: [entry.name.clone(), entry.kind.to_lowercase()]
                .into_iter()
                .chain(entry.short_names.clone())
                .collect(),
            deletable: entry.verbs.iter().any(|verb| verb == "delete"),
            has_status: resources.iter().any(|other| other.name.strip_suffix("/status") == Some(&entry.name)),
        };
        Ok(resources
            .iter()
            .filter(|entry| entry.verbs.iter().any(|verb| verb == "list"))
            .map(served)
            .collect())
    }
}
