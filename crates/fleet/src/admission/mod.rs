//! Which writes to the hub are let through.
//!
//! The rules that protect something exist twice: [`guard`] decides them for a webhook, and [`policy`]
//! states them for the API server. The two share their names and messages, and must refuse the same
//! writes. The rules in [`shape`] only save someone from a mistake, so nothing may rely on them.

pub mod grantor;
pub mod guard;
pub mod labels;
pub mod policy;
pub mod registration;
pub mod rotation;
pub mod shape;

use muster_api::Key;
use muster_api::json::{items, text};
use muster_api::names::place;
use serde::Deserialize;
use serde_json::Value;

/// A write, as an AdmissionReview describes it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Write {
    pub uid: String,
    pub user_info: User,
    pub object: Value,
    /// Null for a creation.
    pub old_object: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: Value,
}

impl Write {
    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    pub fn creates(&self) -> bool {
        self.old_object.is_null()
    }

    /// Whether it turns a ManagedCluster's `hubAcceptsClient` on.
    pub fn accepts(&self) -> bool {
        self.object["spec"]["hubAcceptsClient"] == true && self.old_object["spec"]["hubAcceptsClient"] != true
    }

    pub fn is_by_hub(&self) -> bool {
        self.user_info.username == hub_user()
    }
}

/// It alone may replace a key: with the one that it has read on the cluster that it imports.
fn hub_user() -> String {
    Key::new(place::HUB_NAMESPACE, place::HUB_ACCOUNT).user()
}
