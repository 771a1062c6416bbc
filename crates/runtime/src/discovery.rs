//! Which resources a server has. One group version is fetched at a time, when first needed, and again
//! whenever it lacks what is asked for. `None` means that the server said so; a failure is an error.

use std::collections::HashMap;
use std::sync::Arc;

use muster_api::Resource;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{Client, Error, Request, Result};

type Served = Arc<tokio::sync::Mutex<Vec<Arc<Resource>>>>;

pub struct Discovery {
    client: Client,
    versions: Mutex<HashMap<(String, String), Served>>,
}

impl Discovery {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), versions: Mutex::default() }
    }

    pub async fn by_kind(&self, group: &str, version: &str, kind: &str) -> Result<Option<Arc<Resource>>> {
        self.find(group, version, |resource| resource.kind == kind).await
    }

    /// Prefers `version`, but takes any other: objects outlive the version they were written in.
    pub async fn by_plural(&self, group: &str, version: &str, plural: &str) -> Result<Option<Arc<Resource>>> {
        let matches = |resource: &Resource| resource.plural == plural;
        if let Some(found) = self.find(group, version, matches).await? {
            return Ok(Some(found));
        }
        for other in self.versions_of(group).await?.iter().filter(|other| *other != version) {
            if let Some(found) = self.find(group, other, matches).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The versions that the server has of a group, best first.
    pub async fn versions_of(&self, group: &str) -> Result<Vec<String>> {
        #[derive(Default, Deserialize)]
        struct Group {
            versions: Vec<GroupVersion>,
        }
        #[derive(Deserialize)]
        struct GroupVersion {
            version: String,
        }
        if group.is_empty() {
            return Ok(vec!["v1".into()]);
        }
        let found: Group = self.fetch(&Request::path("/apis").join(group)).await?;
        Ok(found.versions.into_iter().map(|entry| entry.version).collect())
    }

    /// The best version that the server has of a resource whose versions have the same fields.
    pub async fn served(&self, resource: &Resource) -> Result<Arc<Resource>> {
        let found = self.by_plural(&resource.group, &resource.version, &resource.plural).await?;
        found.ok_or_else(|| Error::Config {
            what: self.client.server(),
            cause: format!("it does not serve {resource}"),
        })
    }

    /// For when the server has denied having a resource that it once listed.
    pub fn forget(&self, group: &str, version: &str) {
        self.versions.lock().remove(&(group.into(), version.into()));
    }

    async fn find(
        &self,
        group: &str,
        version: &str,
        wanted: impl Fn(&Resource) -> bool,
    ) -> Result<Option<Arc<Resource>>> {
        #[derive(Default, Deserialize)]
        struct List {
            resources: Option<Vec<Entry>>,
        }
        #[derive(Deserialize)]
        struct Entry {
            name: String,
            kind: String,
            namespaced: bool,
        }

        let served = self.versions.lock().entry((group.into(), version.into())).or_default().clone();
        // Held across the request, so that a burst of lookups makes one.
        let mut served = served.lock().await;
        if !served.iter().any(|resource| wanted(resource)) {
            let list: List = self.fetch(&Request::group_version(group, version)).await?;
            let whole = list.resources.into_iter().flatten().filter(|entry| !entry.name.contains('/'));
            let resource = |Entry { name, kind, namespaced }| {
                let (group, version) = (group.to_owned().into(), version.to_owned().into());
                Arc::new(Resource { group, version, kind: kind.into(), plural: name.into(), namespaced })
            };
            *served = whole.map(resource).collect();
        }
        Ok(served.iter().find(|resource| wanted(resource)).cloned())
    }

    async fn fetch<T: Default + serde::de::DeserializeOwned>(&self, request: &Request) -> Result<T> {
        match self.client.ask(request).await {
            Err(error) if error.is_not_found() => Ok(T::default()),
            other => other,
        }
    }
}
