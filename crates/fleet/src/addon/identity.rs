//! Who an add-on is on the hub, and which requests for that identity are approved.

use muster_api::Key;
use muster_api::addon::template::{AddOnTemplateSpec, CredentialType, TemplateSigner};
use muster_api::addon::v1alpha1::{Registration, Subject};
use muster_api::csr::{CLIENT_SIGNER, Csr};

use crate::admission::guard::is_agent_of;
use crate::registration::subject::{Flaw, asked, cluster_group};

/// The group of one add-on on one cluster. `member` has the cluster as its namespace.
pub fn group(member: &Key) -> String {
    cluster_group(&format!("cluster:{}:addon:{}", member.namespace, member.name))
}

/// The identity of a template's agent.
pub fn standard(member: &Key) -> Subject {
    Subject {
        user: format!("{}:agent:{}-agent", group(member), member.name),
        groups: vec![group(member), cluster_group(&format!("addon:{}", member.name))],
        organization_units: Vec::new(),
    }
}

/// Fills in what a registration leaves open, as agents do.
pub fn completed(member: &Key, signer: &str, subject: Option<&Subject>) -> Subject {
    let mut subject = subject.cloned().unwrap_or_default();
    if subject.user.is_empty() {
        subject.user = format!("{}:agent:{}", group(member), member.name);
    }
    if subject.groups.is_empty() && signer == CLIENT_SIGNER {
        subject.groups = vec![group(member)];
    }
    subject
}

/// The account that an add-on has in place of a certificate.
pub fn account(member: &Key) -> Key {
    Key::new(&member.namespace, format!("{}-agent", member.name))
}

pub fn of_token(member: &Key) -> Subject {
    let Key { namespace, name } = account(member);
    Subject { user: Key::new(namespace, name).user(), ..Subject::default() }
}

pub fn host(addon: &str) -> String {
    format!("{addon}.addon.open-cluster-management.io")
}

pub fn secret_name(addon: &str, signer: &str) -> String {
    match signer {
        CLIENT_SIGNER => format!("{addon}-hub-kubeconfig"),
        other => format!("{addon}-{}-client-cert", other.replace('/', "-")),
    }
}

pub fn signer<'a>(template: &'a AddOnTemplateSpec, name: &str) -> Option<&'a TemplateSigner> {
    let custom = template.registration.iter().filter(|it| it.type_ == CredentialType::CustomSigner);
    custom.filter_map(|it| it.custom_signer.as_ref()).find(|it| it.signer_name == name)
}

/// The certificates that a template asks for, one for each signer.
pub fn registrations(template: &AddOnTemplateSpec, member: &Key) -> Result<Vec<Registration>, String> {
    let mut all: Vec<Registration> = Vec::new();
    for (index, entry) in template.registration.iter().enumerate() {
        let (signer_name, subject) = match (entry.type_, &entry.custom_signer) {
            (CredentialType::KubeClient, _) => (CLIENT_SIGNER.into(), standard(member)),
            (_, None) => {
                return Err(format!("registration[{index}] has type CustomSigner and no customSigner"));
            }
            // A template could otherwise choose any user and group of the hub.
            (_, Some(own)) if own.signer_name.starts_with("kubernetes.io/") => {
                return Err(format!(
                    "registration[{index}] names a signer of Kubernetes; use type KubeClient"
                ));
            }
            (_, Some(own)) => {
                let subject = own.subject.clone().unwrap_or_else(|| standard(member));
                (own.signer_name.clone(), completed(member, &own.signer_name, Some(&subject)))
            }
        };
        if all.iter().all(|it| it.signer_name != signer_name) {
            all.push(Registration { signer_name, subject: Some(subject) });
        }
    }
    Ok(all)
}

/// Whether a request comes from the member's cluster, and asks for exactly one of its registrations.
pub fn vet(csr: &Csr, member: &Key, registrations: &[Registration]) -> Result<(), Flaw> {
    if !is_agent_of(&member.namespace, &csr.spec.username, &csr.spec.groups) {
        return Err(Flaw::Requester(csr.spec.username.clone()));
    }
    let found = registrations.iter().find(|it| it.signer_name == csr.spec.signer_name);
    let subject =
        found.and_then(|it| it.subject.as_ref()).ok_or_else(|| Flaw::Signer(csr.spec.signer_name.clone()))?;
    let asked = asked(csr)?;
    let same = |one: &[String], other: &[String]| {
        one.iter().all(|it| other.contains(it)) && other.iter().all(|it| one.contains(it))
    };
    match asked {
        _ if asked.names != [subject.user.as_str()] => Err(Flaw::CommonName(asked.names)),
        _ if !same(&asked.groups, &subject.groups) => Err(Flaw::Groups(asked.groups)),
        _ if !same(&asked.units, &subject.organization_units) => Err(Flaw::Units(asked.units)),
        _ if asked.hosts.iter().any(|it| *it != host(&member.name)) => Err(Flaw::Hosts(asked.hosts)),
        _ => Ok(()),
    }
}
