//! The certificate authorities that a hub tells its agents to trust it by, ahead of using them.

use std::collections::BTreeMap;

use muster_api::Condition;
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster::TRUST_LEARNED;
use x509_parser::pem::Pem;

use crate::sha256_hex;

/// The hub keeps this key equal to its cluster's own bundle.
pub const CLUSTER_KEY: &str = "cluster-ca.crt";
/// An administrator writes this one.
pub const EXTRA_KEY: &str = "extra-ca.crt";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bundle {
    /// DER certificates, sorted.
    pub certificates: Vec<Vec<u8>>,
    /// Changes with anything in the ConfigMap.
    pub revision: String,
}

impl Bundle {
    /// Reads every key that ends in `.crt`.
    pub fn read(data: &BTreeMap<String, String>) -> Self {
        let texts = data.iter().filter(|(key, _)| key.ends_with(".crt"));
        let mut certificates: Vec<_> = texts.flat_map(|(_, text)| certificates(text.as_bytes())).collect();
        certificates.sort();
        certificates.dedup();
        let mut revision = sha256_hex(serde_json::to_string(data).unwrap_or_default().as_bytes());
        revision.truncate(12);
        Self { certificates, revision }
    }
}

/// The well-formed certificates in PEM text. Anything else is skipped, so that a mistake on the hub
/// cannot leave its agents with a bundle that does not load.
pub fn certificates(pem: &[u8]) -> Vec<Vec<u8>> {
    let blocks = Pem::iter_from_buffer(pem).take(1000).flatten();
    blocks
        .filter(|block| block.label == "CERTIFICATE" && block.parse_x509().is_ok())
        .map(|block| block.contents)
        .collect()
}

pub fn learned(revision: &str) -> Condition {
    Condition::new(
        TRUST_LEARNED,
        true,
        "BundleStored",
        format!("The agent trusts the hub's bundle {revision}"),
    )
}

pub fn has_learned(cluster: &ManagedCluster, revision: &str) -> bool {
    cluster
        .status
        .conditions
        .get(TRUST_LEARNED)
        .is_some_and(|condition| condition.message.ends_with(revision))
}

#[test]
fn damaged_and_repeated_certificates_are_left_out() {
    let good = rcgen::generate_simple_self_signed(["hub".to_owned()]).unwrap();
    let damaged = "-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n";
    let mut data = BTreeMap::from([
        (CLUSTER_KEY.to_owned(), good.cert.pem()),
        (EXTRA_KEY.to_owned(), format!("{damaged}{}{}", good.signing_key.serialize_pem(), good.cert.pem())),
    ]);
    let before = Bundle::read(&data);
    assert_eq!(before.certificates, [good.cert.der().to_vec()]);
    data.insert("note".into(), "renew".into());
    assert_ne!(Bundle::read(&data).revision, before.revision);
}
