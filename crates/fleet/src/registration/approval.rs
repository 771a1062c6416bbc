//! Which signing requests are approved, and on whose word.

use std::collections::BTreeSet;

use muster_api::Key;
use muster_api::csr::{Csr, Progress};
use muster_api::names::{label, place};

use super::subject::{Flaw, Subject, requested};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// An agent renewing its own certificate: approve if it still has the right to.
    Renewal(Subject),
    /// A first request, from a user whom the hub was told to trust.
    Trusted(Subject),
    /// A first request, from the account that the hub made to import this very cluster.
    Imported(Subject),
    /// A person decides, or has decided.
    Leave,
    Flawed(Flaw),
}

/// What the hub does with a request by itself.
pub fn judge(csr: &Csr, trusted_users: &[String]) -> Verdict {
    if !is_pending(csr) {
        return Verdict::Leave;
    }
    match requested(csr) {
        Err(flaw) => Verdict::Flawed(flaw),
        Ok(subject) if csr.spec.username == subject.common_name() => Verdict::Renewal(subject),
        Ok(subject) if csr.spec.username == crate::import::bundle::user(&subject.cluster) => {
            Verdict::Imported(subject)
        }
        Ok(subject) if trusted_users.contains(&csr.spec.username) => Verdict::Trusted(subject),
        Ok(_) => Verdict::Leave,
    }
}

pub fn bootstrap_user() -> String {
    Key::new(place::BOOTSTRAP_NAMESPACE, place::BOOTSTRAP_ACCOUNT).user()
}

/// What accepting a cluster would approve.
#[derive(Debug, Default, PartialEq)]
pub struct Selection<'a> {
    pub approve: Vec<(&'a Csr, Subject)>,
    /// Pending requests that are passed over, with the reason.
    pub ignored: Vec<(&'a Csr, String)>,
}

/// More than one agent asks to be the cluster. Join tokens are shared, so one may be an impostor.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("more than one agent asks to be this cluster: {}", .0.join(", "))]
pub struct Rivals(pub Vec<String>);

/// Picks from one cluster's requests those that joined with a join token. `agent` narrows the choice.
/// While an agent is running as the cluster, a request would replace it, so it must be named.
pub fn select<'a>(requests: &[&'a Csr], agent: Option<&str>, running: bool) -> Result<Selection<'a>, Rivals> {
    let mut selection = Selection::default();
    for csr in requests.iter().copied().filter(|csr| is_pending(csr)) {
        let joining = csr.spec.username == bootstrap_user()
            || csr.spec.groups.iter().any(|g| g == place::BOOTSTRAP_GROUP);
        let reason = match requested(csr) {
            Err(flaw) => flaw.to_string(),
            Ok(subject) if agent == Some(&subject.agent) || (agent.is_none() && joining && !running) => {
                selection.approve.push((csr, subject));
                continue;
            }
            Ok(subject) if csr.spec.username == subject.common_name() => continue,
            Ok(subject) if agent.is_some() => format!("it is from agent {}", subject.agent),
            Ok(subject) if joining => {
                format!("agent {} would replace the one that is running", subject.agent)
            }
            Ok(subject) => {
                format!("agent {} asked as {}, not with a join token", subject.agent, csr.spec.username)
            }
        };
        selection.ignored.push((csr, reason));
    }
    // An agent has one request open at a time, so two are two keys even under one name.
    let keys: BTreeSet<_> = selection.approve.iter().map(|(csr, _)| &csr.spec.request).collect();
    if keys.len() > 1 {
        let names = selection
            .approve
            .iter()
            .map(|(csr, subject)| format!("{} (request {})", subject.agent, csr.metadata.name));
        return Err(Rivals(names.collect()));
    }
    Ok(selection)
}

fn is_pending(csr: &Csr) -> bool {
    csr.status.progress() == Progress::Pending && csr.metadata.label(label::ADDON_NAME).is_none()
}

#[cfg(test)]
mod tests {
    use muster_api::csr::CsrCondition;

    use super::super::subject::tests::csr;
    use super::*;

    fn asked(agent: &str, user: &str) -> Csr {
        let mut csr = csr(&format!("cluster1:{agent}"), &["cluster1"]);
        csr.spec.username = user.into();
        csr
    }

    #[test]
    fn the_hub_approves_only_renewals_and_trusted_users() {
        let subject = Subject { cluster: "cluster1".into(), agent: "a".into() };
        let verdict = |user: &str| judge(&asked("a", user), &["robot".into()]);
        assert_eq!(verdict(&subject.common_name()), Verdict::Renewal(subject.clone()));
        assert_eq!(verdict("robot"), Verdict::Trusted(subject));
        for user in [
            &bootstrap_user(),
            "system:open-cluster-management:cluster1:b",
            "system:open-cluster-management:cluster10:a",
        ] {
            assert_eq!(verdict(user), Verdict::Leave, "{user}");
        }
        let mut denied = asked("a", "robot");
        denied.status.conditions.push(CsrCondition { type_: "Denied".into(), message: String::new() });
        assert_eq!(judge(&denied, &["robot".into()]), Verdict::Leave);
    }

    #[test]
    fn an_imports_account_gets_a_certificate_for_its_own_cluster_and_nothing_more() {
        let (own, other) =
            (crate::import::bundle::user("cluster1"), crate::import::bundle::user("cluster10"));
        assert!(matches!(judge(&asked("a", &own), &[]), Verdict::Imported(_)));
        assert_eq!(judge(&asked("a", &other), &[]), Verdict::Leave);
        let mut foreign_signer = asked("a", &own);
        foreign_signer.spec.signer_name = "kubernetes.io/kubelet-serving".into();
        for mut request in [
            csr("cluster10:a", &["cluster1"]),
            csr("cluster1:a", &["cluster10"]),
            csr("cluster1:a", &["cluster1", "cluster10"]),
            foreign_signer,
        ] {
            request.spec.username = own.clone();
            assert!(matches!(judge(&request, &[]), Verdict::Flawed(_)));
        }
    }

    #[test]
    fn accepting_approves_one_agent_and_never_guesses() {
        let (a, b, stranger) =
            (asked("a", &bootstrap_user()), asked("b", &bootstrap_user()), asked("c", "someone"));
        let approved = |requests: &[&Csr], agent, running| {
            select(requests, agent, running)
                .map(|s| s.approve.iter().map(|(_, s)| s.agent.clone()).collect::<String>())
                .ok()
        };
        assert_eq!(approved(&[&a, &stranger], None, false).unwrap(), "a");
        assert_eq!(approved(&[&a, &b], None, false), None);
        assert_eq!(approved(&[&a, &asked("a", &bootstrap_user())], Some("a"), false), None);
        assert_eq!(approved(&[&a, &b], Some("b"), false).unwrap(), "b");
        assert_eq!(approved(&[&a], None, true).unwrap(), "");
        assert_eq!(approved(&[&a], Some("a"), true).unwrap(), "a");
    }
}
