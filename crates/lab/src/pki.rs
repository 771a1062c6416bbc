//! Certificate authorities and the credentials they sign, all P-256.
//!
//! Certificates keep rcgen's validity of many centuries: they guard loopback ports only, and a folder that was
//! put aside for a year should still start.

use std::path::Path;

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{DigitalSignature, KeyCertSign};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Result;
use crate::files::write_private;

pub fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// Writes each credential as `<file>.key` and then `<file>.crt` in one folder.
pub struct Authority<'a> {
    dir: &'a Path,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl<'a> Authority<'a> {
    pub fn new(dir: &'a Path, name: &str) -> Result<Self> {
        let mut params = subject(name, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyCertSign);
        Ok(Self { dir, issuer: CertifiedIssuer::self_signed(params, new_key()?)? })
    }

    pub fn save(&self, file: &str) -> Result<()> {
        self.write(file, self.issuer.key(), &self.issuer.pem())
    }

    pub fn issue_server(&self, file: &str, hosts: &[&str]) -> Result<()> {
        let mut params = subject(file, hosts)?;
        // etcd dials itself with its serving certificate.
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        self.issue(file, params)
    }

    pub fn issue_client(&self, file: &str, user: &str, group: Option<&str>) -> Result<()> {
        let mut params = subject(user, &[])?;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.extended_key_usages = vec![ClientAuth];
        self.issue(file, params)
    }

    fn issue(&self, file: &str, mut params: CertificateParams) -> Result<()> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        self.write(file, &key, &params.signed_by(&key, &self.issuer)?.pem())
    }

    fn write(&self, file: &str, key: &KeyPair, certificate: &str) -> Result<()> {
        write_private(&self.dir.join(format!("{file}.key")), key.serialize_pem())?;
        write_private(&self.dir.join(format!("{file}.crt")), certificate)
    }
}

fn subject(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(|&host| host.to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![DigitalSignature];
    Ok(params)
}
