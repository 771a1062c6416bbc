//! Who a cluster's certificate says that it is.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::csr::{CLIENT_SIGNER, Csr};
use muster_api::names::label;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};
use x509_parser::x509::AttributeTypeAndValue;

const PREFIX: &str = "system:open-cluster-management:";
pub(super) const SHARED_GROUP_SUFFIX: &str = "managed-clusters";
pub const USAGES: [&str; 3] = ["digital signature", "key encipherment", "client auth"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub cluster: String,
    pub agent: String,
}

pub fn cluster_group(cluster: &str) -> String {
    format!("{PREFIX}{cluster}")
}

pub fn shared_group() -> String {
    cluster_group(SHARED_GROUP_SUFFIX)
}

impl Subject {
    pub fn common_name(&self) -> String {
        format!("{PREFIX}{}:{}", self.cluster, self.agent)
    }

    pub fn from_common_name(name: &str) -> Option<Self> {
        let (cluster, agent) = name.strip_prefix(PREFIX)?.split_once(':')?;
        let valid = !cluster.is_empty() && !agent.is_empty() && !agent.contains(':');
        valid.then(|| Self { cluster: cluster.into(), agent: agent.into() })
    }
}

/// Why a signing request must not be approved.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("it has no cluster-name label")]
    Unlabelled,
    #[error("it is for signer {0:?}")]
    Signer(String),
    #[error("it asks for the usage {0:?}")]
    Usage(String),
    #[error("it is not a correctly signed PEM certificate request")]
    Unreadable,
    #[error("it asks for the groups {0:?}")]
    Groups(Vec<String>),
    #[error("it asks for the name {0:?}")]
    CommonName(Vec<String>),
    #[error("it asks for the units {0:?}")]
    Units(Vec<String>),
    #[error("it asks for the hosts {0:?}")]
    Hosts(Vec<String>),
    #[error("it comes from {0:?}, which is not the cluster's agent")]
    Requester(String),
}

/// The subject of a request that asks for the labelled cluster's identity and for nothing else.
pub fn requested(csr: &Csr) -> Result<Subject, Flaw> {
    let cluster =
        csr.metadata.label(label::CLUSTER_NAME).filter(|name| !name.is_empty()).ok_or(Flaw::Unlabelled)?;
    if csr.spec.signer_name != CLIENT_SIGNER {
        return Err(Flaw::Signer(csr.spec.signer_name.clone()));
    }
    let Asked { names, groups, .. } = asked(csr)?;
    let shared = shared_group();
    if !groups.iter().filter(|group| **group != shared).eq([&cluster_group(cluster)]) {
        return Err(Flaw::Groups(groups));
    }
    let subject = match &names[..] {
        [name] => Subject::from_common_name(name).filter(|subject| subject.cluster == cluster),
        _ => None,
    };
    subject.ok_or(Flaw::CommonName(names))
}

/// What a signing request asks for.
#[derive(Debug, Default)]
pub struct Asked {
    /// Every CN, O and OU.
    pub names: Vec<String>,
    pub groups: Vec<String>,
    pub units: Vec<String>,
    /// The alternative names. Those that are not DNS names have their kind in front.
    pub hosts: Vec<String>,
}

pub fn asked(csr: &Csr) -> Result<Asked, Flaw> {
    match csr.spec.usages.iter().find(|usage| !USAGES.contains(&usage.as_str())) {
        Some(usage) => Err(Flaw::Usage(usage.clone())),
        None => read_request(&csr.spec.request).ok_or(Flaw::Unreadable),
    }
}

/// A value in an encoding that we cannot read makes the whole request unreadable, because the signer might
/// read it.
fn read_request(encoded: &str) -> Option<Asked> {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents)
        .ok()
        .filter(|_| pem.label == "CERTIFICATE REQUEST")?;
    request.verify_signature().ok()?;
    let subject = &request.certification_request_info.subject;
    let text = |attribute: &AttributeTypeAndValue| attribute.as_str().ok().map(str::to_owned);
    let mut hosts = Vec::new();
    for extension in request.requested_extensions().into_iter().flatten() {
        match extension {
            ParsedExtension::SubjectAlternativeName(names) => {
                hosts.extend(names.general_names.iter().map(|name| match name {
                    GeneralName::DNSName(host) => (*host).to_owned(),
                    other => other.to_string(),
                }));
            }
            ParsedExtension::ParseError { .. } => return None,
            _ => {}
        }
    }
    Some(Asked {
        names: subject.iter_common_name().map(text).collect::<Option<_>>()?,
        groups: subject.iter_organization().map(text).collect::<Option<_>>()?,
        units: subject.iter_organizational_unit().map(text).collect::<Option<_>>()?,
        hosts,
    })
}

/// The first certificate of a PEM chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub subject: Option<Subject>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn parse(pem: &[u8]) -> Option<Self> {
        let (_, pem) = parse_x509_pem(pem).ok()?;
        let certificate = pem.parse_x509().ok()?;
        let name = certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        Some(Self {
            subject: name.and_then(Subject::from_common_name),
            not_before: Timestamp::from_second(certificate.validity().not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}

/// When to replace a credential: with 20 to 25% of its life left. `spread`, from 0 to 1, keeps a fleet
/// that joined together from renewing together.
pub fn renewal_time(issued: Timestamp, expires: Timestamp, spread: f64) -> Timestamp {
    let life = Duration::try_from(expires.duration_since(issued)).unwrap_or_default();
    expires.checked_sub(life.mul_f64(0.2 + 0.05 * spread)).unwrap_or(issued)
}

#[cfg(test)]
pub(crate) mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    /// A request labelled for `cluster1`. Names without a colon-separated prefix of their own get ours.
    pub fn csr(name: &str, groups: &[&str]) -> Csr {
        let full = |part: &str| {
            if part.starts_with("system:") { part.to_owned() } else { format!("{PREFIX}{part}") }
        };
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, full(name));
        for (group, kind) in
            groups.iter().zip([DnType::OrganizationName, DnType::CustomDnType(vec![2, 5, 4, 10])])
        {
            params.distinguished_name.push(kind, full(group));
        }
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let mut csr = Csr::default();
        csr.metadata.labels.insert(label::CLUSTER_NAME.into(), "cluster1".into());
        csr.spec.request = BASE64_STANDARD.encode(pem);
        csr.spec.signer_name = CLIENT_SIGNER.into();
        csr
    }

    #[test]
    fn a_request_may_name_its_own_cluster_and_nothing_else() {
        let cases: [(&str, &[&str], bool); 12] = [
            ("cluster1:a", &["cluster1", "managed-clusters"], true),
            ("cluster1:a", &["cluster1"], true),
            ("cluster1:a", &["managed-clusters"], false),
            ("cluster1:a", &[], false),
            ("cluster1:a", &["cluster10"], false),
            ("cluster1:a", &["cluster1", "cluster2"], false),
            ("cluster1:a", &["cluster1", "system:masters"], false),
            ("cluster10:a", &["cluster1"], false),
            ("cluster1", &["cluster1"], false),
            ("cluster1:", &["cluster1"], false),
            ("cluster1:a:b", &["cluster1"], false),
            ("system:kube-controller-manager", &["cluster1"], false),
        ];
        for (name, groups, valid) in cases {
            assert_eq!(requested(&csr(name, groups)).is_ok(), valid, "{name} in {groups:?}");
        }
    }

    #[test]
    fn the_envelope_is_checked_too() {
        let with = |change: fn(&mut Csr)| {
            let mut csr = csr("cluster1:a", &["cluster1"]);
            change(&mut csr);
            requested(&csr).unwrap_err()
        };
        assert_eq!(with(|csr| csr.metadata.labels.clear()), Flaw::Unlabelled);
        assert_eq!(with(|csr| csr.spec.signer_name = "x".into()), Flaw::Signer("x".into()));
        assert_eq!(with(|csr| csr.spec.usages.push("cert sign".into())), Flaw::Usage("cert sign".into()));
        assert_eq!(with(|csr| csr.spec.request.truncate(80)), Flaw::Unreadable);
    }

    #[test]
    fn renewal_falls_in_the_last_quarter() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!([0.0, 1.0].map(|spread| renewal_time(at(0), at(1000), spread)), [at(800), at(750)]);
    }
}
