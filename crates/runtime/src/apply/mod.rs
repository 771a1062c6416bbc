//! The apply engine: brings objects to what their manifests say, and takes them away again.
//!
//! The decisions are in [`muster_fleet::apply`]. This module observes and acts, one object at a time,
//! and turns a server's refusal into a cause that a person can act on.

mod arrivals;
mod converge;
mod failure;
mod install;
mod rehearse;
mod remove;
mod schema;
mod tracker;

use std::sync::Arc;

use muster_api::{Key, OwnerReference, Resource};
use muster_fleet::apply::{Desired, Live, Removal, bequeath, removal};
use serde_json::json;

pub use self::arrivals::Arrivals;
pub use self::converge::Converged;
pub use self::failure::{Failure, Lack};
pub use self::install::{InstallError, Installed, install};
pub use self::remove::{delete, key_of, remove, resource_of, stop};
pub use self::schema::{Field, Schemas};
pub use self::tracker::{Tracker, Writing};
use crate::client::DeleteAnswer;
use crate::{Client, Discovery, Error, Reply, Request, Result};

/// Where one object is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub resource: Arc<Resource>,
    pub key: Key,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.key)
    }
}

/// A manifest whose kind the server knows.
pub struct Target {
    pub place: Place,
    pub desired: Desired,
}

pub struct Engine {
    client: Client,
    pub discovery: Discovery,
}

impl Engine {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), discovery: Discovery::new(client) }
    }

    pub async fn resolve(&self, mut desired: Desired) -> Result<Target, Failure> {
        let found = self.discovery.by_kind(&desired.group, &desired.version, &desired.kind).await;
        let resource = found.map_err(Failure::from_error)?.ok_or_else(|| Failure::unknown_kind(&desired))?;
        desired.place(resource.namespaced);
        Ok(Target { place: Place { resource, key: desired.key.clone() }, desired })
    }

    pub async fn fetch(&self, place: &Place) -> Result<Option<Arc<Live>>> {
        match self.client.send(&Request::get(&place.resource, &place.key)).await {
            Err(error) if self.says_absent(place, &error) => Ok(None),
            other => Ok(Some(live(&other?)?)),
        }
    }

    /// Lets go of an object. Returns it, with the finalizers that hold it, while its deletion is under way.
    pub async fn remove(
        &self,
        place: &Place,
        found: &Arc<Live>,
        (uid, owner): (&str, &OwnerReference),
        orphan: bool,
    ) -> Result<Option<(Arc<Live>, Vec<String>)>> {
        let Place { resource, key } = place;
        let request = match removal(found, uid, owner, orphan) {
            Removal::Leave => return Ok(None),
            Removal::Wait(finalizers) => return Ok(Some((found.clone(), finalizers))),
            Removal::Disown(mut patch) => {
                let whole = if orphan { None } else { self.client.get(resource, key).await? };
                if let Some(managers) = whole.and_then(|whole| bequeath(&whole, &owner.uid)) {
                    patch["metadata"]["managedFields"] = managers;
                }
                Request::merge(resource, key, &patch)
            }
            // With the version, so that an owner who has only just joined is not overlooked.
            Removal::Delete => Request::delete_if(
                resource,
                key,
                json!({"uid": found.uid, "resourceVersion": found.resource_version}),
            ),
        };
        match self.client.send(&request).await {
            Ok(reply) if reply.decode::<DeleteAnswer>()?.is_pending() => {
                let left = live(&reply)?;
                let finalizers = left.meta().finalizers;
                Ok(Some((left, finalizers)))
            }
            Err(error) if !self.says_absent(place, &error) => Err(error),
            _ => Ok(None),
        }
    }

    /// A 404 that names no object is about the path: this version of the kind is no longer served,
    /// and the object may well live on under another.
    fn says_absent(&self, place: &Place, error: &Error) -> bool {
        let about_path =
            error.refusal().is_some_and(|refusal| refusal.code == 404 && refusal.details.name.is_empty());
        if about_path {
            self.discovery.forget(&place.resource.group, &place.resource.version);
        }
        error.is_not_found() && !about_path
    }

    fn explain(&self, target: &Target, error: Error) -> Failure {
        if error.is_not_found() && !self.says_absent(&target.place, &error) {
            return Failure::unknown_kind(&target.desired);
        }
        Failure::of_write(target, error)
    }
}

fn live(reply: &Reply) -> Result<Arc<Live>> {
    let parsed = Live::parse(reply.text());
    parsed
        .map(Arc::new)
        .map_err(|error| Error::Undecodable { what: "an applied object".into(), cause: error.to_string() })
}
