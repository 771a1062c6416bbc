//! The keys, certificates and kubeconfigs of a plane.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{AUDIT_LOG, Plane, PlaneSpec};
use crate::files::{append_private, create_private_dir, read_text, write_private};
use crate::pki::{Authority, new_key};
use crate::{Result, audit};

const HOSTS: &[&str] = &[
    "127.0.0.1",
    "localhost",
    "10.96.0.1",
    // Where pods on any node reach it.
    "10.99.0.1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

/// Makes the plane's keys and certificates, unless it has them.
pub fn issue(dir: &Path, name: &str) -> Result<()> {
    // Written last, so it stands for the whole set.
    if dir.join("ca.crt").exists() {
        return Ok(());
    }
    create_private_dir(dir)?;
    let tokens = new_key()?;
    write_private(&dir.join("service-account.key"), tokens.serialize_pem())?;
    write_private(&dir.join("service-account.pub"), tokens.public_key_pem())?;

    let front_proxy = Authority::new(dir, "muster front proxy")?;
    front_proxy.issue_client("front-proxy", "front-proxy-client", None)?;
    front_proxy.save("front-proxy-ca")?;

    let authority = Authority::new(dir, name)?;
    authority.issue_server("apiserver", HOSTS)?;
    authority.issue_client("admin", "admin", Some("system:masters"))?;
    // One identity for all its controllers spares it a ServiceAccount and a token for each at start-up.
    authority.issue_client("controller-manager", "system:kube-controller-manager", Some("system:masters"))?;
    authority.save("ca")
}

/// Writes the files that follow from the credentials and the spec, which also restores any that were deleted.
pub fn write_configuration(plane: &Plane, spec: &PlaneSpec) -> Result<()> {
    if spec.audited {
        write_private(&plane.dir.join("audit-policy.yaml"), audit::POLICY)?;
        // Old API servers would create it readable by all.
        append_private(&plane.dir.join(AUDIT_LOG))?;
    }
    write_private(
        &plane.dir.join("controller-manager.kubeconfig"),
        kubeconfig(plane, "controller-manager")?,
    )?;
    write_private(&plane.kubeconfig, kubeconfig(plane, "admin")?)
}

fn kubeconfig(plane: &Plane, identity: &str) -> Result<String> {
    let embed = |file: String| read_text(&plane.dir.join(file)).map(|pem| BASE64_STANDARD.encode(pem));
    let (certificate, key) = (embed(format!("{identity}.crt"))?, embed(format!("{identity}.key"))?);
    let (name, server, authority) = (&plane.name, &plane.server, BASE64_STANDARD.encode(&plane.ca_pem));
    Ok(format!(
        r#"apiVersion: v1
kind: Config
current-context: "{name}"
contexts:
- name: "{name}"
  context:
    cluster: "{name}"
    user: "{name}"
clusters:
- name: "{name}"
  cluster:
    server: {server}
    certificate-authority-data: {authority}
users:
- name: "{name}"
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"#
    ))
}
