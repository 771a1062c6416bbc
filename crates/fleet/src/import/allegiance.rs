//! Which hub a cluster belongs to, judged before anything is put on it or taken off.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::{Obstacle, bundle};

pub struct Allegiance {
    /// Those in its bootstrap kubeconfig.
    servers: Vec<String>,
    /// The name in its identity.
    pub joined_as: Option<String>,
    /// An import under the same name has been here, and its agent has no identity yet.
    pub unfinished: bool,
}

impl Allegiance {
    /// `bootstrap` is the cluster's bootstrap kubeconfig, or null.
    pub fn of(name: &str, bootstrap: &Value, joined_as: Option<String>) -> Self {
        let entries = bootstrap["clusters"].as_array().into_iter().flatten();
        let by_import =
            bootstrap["users"][0]["user"]["token"].as_str().is_some_and(|token| is_for(token, name));
        Self {
            servers: entries
                .filter_map(|entry| entry["cluster"]["server"].as_str().map(Into::into))
                .collect(),
            unfinished: by_import && joined_as.is_none(),
            joined_as,
        }
    }

    /// `in_use` says that some agent reports to this hub under the name.
    pub fn check(&self, name: &str, hub: &str, in_use: bool) -> Result<(), Obstacle> {
        let move_it = "Detach it there first, or import it with --force; its workloads keep running.";
        let (summary, remedy) = match (self.servers.first(), &self.joined_as) {
            (Some(other), _) if !self.unfinished && !self.servers.iter().any(|server| server == hub) => {
                (format!("The cluster already belongs to another hub, {}", without_login(other)), move_it)
            }
            (_, Some(other)) if other != name => {
                (format!("The cluster has already joined this hub as {other}"), move_it)
            }
            (_, None) if in_use => (
                format!("Another cluster has joined this hub as {name}"),
                "Choose another name. If this cluster replaces that one, import it with --force.",
            ),
            _ => return Ok(()),
        };
        Err(Obstacle::new("OwnershipConflict", summary, remedy))
    }
}

/// The address may have a password in it.
fn without_login(server: &str) -> &str {
    server.rsplit('@').next().unwrap_or_default()
}

/// Whether a token says that it is that of a cluster's bootstrap account.
fn is_for(token: &str, cluster: &str) -> bool {
    let payload = token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
    let claims: Value = payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    claims["sub"] == bundle::user(cluster)
}

#[test]
fn a_cluster_is_taken_only_if_it_is_free_or_already_this_one() {
    for (server, joined_as, unfinished, in_use, refusal) in [
        (None, None, false, false, ""),
        (None, None, false, true, "Another cluster"),
        (Some("hub"), Some("edge"), false, true, ""),
        (Some("hub"), Some("other"), false, false, "as other"),
        (Some("https://ann:pw@elsewhere"), Some("edge"), false, false, "another hub, elsewhere"),
        (Some("elsewhere"), None, false, false, "another hub"),
        (Some("mistyped"), None, true, false, ""),
    ] {
        let found = Allegiance {
            servers: Vec::from_iter(server.map(Into::into)),
            joined_as: joined_as.map(Into::into),
            unfinished,
        };
        let said =
            found.check("edge", "hub", in_use).err().map(|obstacle| obstacle.message).unwrap_or_default();
        assert!(
            said.contains(refusal) && said.is_empty() == refusal.is_empty(),
            "{server:?} {joined_as:?}: {said}"
        );
    }
}
