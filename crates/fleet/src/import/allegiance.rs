//! Which hub a cluster belongs to, judged before anything is put on it or taken off.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::Obstacle;
use crate::registration::trust::certificates;

pub struct Allegiance {
    /// Those in its bootstrap kubeconfig.
    servers: Vec<String>,
    /// This hub made that kubeconfig, for an import under the name in question.
    handed: bool,
    /// The name in its identity.
    joined_as: Option<String>,
    /// The identity is from the hub that the bootstrap kubeconfig leads to.
    joined_there: bool,
}

impl Allegiance {
    /// `bootstrap` and `identity` are the cluster's two kubeconfigs, or null. `account` is the UID of this
    /// hub's bootstrap account for the name: every hub calls that account the same.
    pub fn of(account: Option<&str>, bootstrap: &Value, identity: &Value, joined_as: Option<String>) -> Self {
        let entries = bootstrap["clusters"].as_array().into_iter().flatten();
        let holder = bootstrap["users"][0]["user"]["token"].as_str().and_then(account_of);
        let [given, used] = [bootstrap, identity].map(|kubeconfig| &kubeconfig["clusters"][0]["cluster"]);
        let [named, trusted] = [given, used].map(|hub| {
            let encoded = hub["certificate-authority-data"].as_str().unwrap_or_default();
            certificates(&BASE64_STANDARD.decode(encoded).unwrap_or_default())
        });
        Self {
            servers: entries
                .filter_map(|entry| entry["cluster"]["server"].as_str().map(Into::into))
                .collect(),
            handed: account.is_some() && holder.as_deref() == account,
            joined_as,
            joined_there: given["server"] == used["server"] && named.iter().all(|it| trusted.contains(it)),
        }
    }

    /// `in_use` says that some agent reports to this hub under the name.
    pub fn check(&self, name: &str, hub: &str, in_use: bool) -> Result<(), Obstacle> {
        let move_it = "Detach it there first, or import it with --force; its workloads keep running.";
        let (summary, remedy) = match (self.servers.first(), &self.joined_as) {
            (Some(other), _) if !self.handed && !self.servers.iter().any(|server| server == hub) => {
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

    /// Whether all there is of an agent comes from an import under this name that never finished. One that
    /// was there before keeps its identity until it gets the next. `reported` says that the hub has heard from one.
    pub fn is_unfinished(&self, name: &str, reported: bool) -> bool {
        self.handed
            && self.joined_as.as_ref().is_none_or(|joined| joined == name && self.joined_there && !reported)
    }
}

/// The address may have a password in it.
fn without_login(server: &str) -> &str {
    server.rsplit('@').next().unwrap_or_default()
}

/// The UID of the ServiceAccount that a token says it is for.
fn account_of(token: &str) -> Option<String> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    claims["kubernetes.io"]["serviceaccount"]["uid"].as_str().map(Into::into)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The bootstrap kubeconfig's server and account, and the identity's server and name.
    fn found(bootstrap: Option<(&str, &str)>, identity: Option<(&str, &str)>) -> Allegiance {
        let kubeconfig = |(server, account): (&str, &str)| {
            let claims = json!({"kubernetes.io": {"serviceaccount": {"uid": account}}});
            let token = format!("h.{}.s", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
            json!({"clusters": [{"cluster": {"server": server}}], "users": [{"user": {"token": token}}]})
        };
        let [given, used] = [bootstrap, identity].map(|it| it.map(kubeconfig).unwrap_or_default());
        Allegiance::of(Some("ours"), &given, &used, identity.map(|(_, name)| name.into()))
    }

    #[test]
    fn a_cluster_is_taken_only_if_it_is_free_or_already_this_one() {
        for (bootstrap, identity, in_use, refusal) in [
            (None, None, false, ""),
            (None, None, true, "Another cluster"),
            (Some(("hub", "joiner")), Some(("hub", "edge")), true, ""),
            (Some(("hub", "joiner")), Some(("hub", "other")), false, "as other"),
            (Some(("https://ann:pw@far", "theirs")), Some(("far", "edge")), false, "another hub, far"),
            (Some(("far", "theirs")), None, false, "another hub"),
            (Some(("mistyped", "ours")), None, false, ""),
            (Some(("moved", "ours")), Some(("moved", "edge")), true, ""),
        ] {
            let outcome = found(bootstrap, identity).check("edge", "hub", in_use);
            let said = outcome.err().map(|obstacle| obstacle.message).unwrap_or_default();
            assert!(
                said.contains(refusal) && said.is_empty() == refusal.is_empty(),
                "{bootstrap:?} {identity:?}: {said}"
            );
        }
    }

    #[test]
    fn only_what_this_hubs_import_began_is_taken_back() {
        for (account, identity, reported, expected) in [
            ("ours", None, false, true),
            ("ours", None, true, true),
            ("ours", Some(("hub", "edge")), false, true),
            ("ours", Some(("hub", "edge")), true, false),
            ("ours", Some(("far", "edge")), false, false),
            ("ours", Some(("hub", "other")), false, false),
            ("theirs", None, false, false),
        ] {
            let unfinished = found(Some(("hub", account)), identity).is_unfinished("edge", reported);
            assert_eq!(unfinished, expected, "{account} {identity:?} {reported}");
        }
        assert!(!Allegiance::of(None, &Value::Null, &Value::Null, None).is_unfinished("edge", false));
    }
}
