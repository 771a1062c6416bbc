//! Certificate signing requests. `v1` and `v1beta1` agree in every field read here.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::Object;

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

pub type Csr = Object<CsrSpec, CsrStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CsrSpec {
    /// A PEM request, in base64.
    pub request: String,
    pub signer_name: String,
    pub usages: Vec<String>,
    /// The requester, filled in by the API server.
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: std::collections::BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CsrStatus {
    pub conditions: Vec<CsrCondition>,
    /// A PEM chain, in base64.
    pub certificate: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CsrCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Pending,
    /// Approved, and waiting for the signer.
    Approved,
    /// With the PEM certificate.
    Issued(Vec<u8>),
    /// Denied by an approver or failed by the signer, with their words.
    Refused(String),
}

impl CsrStatus {
    pub fn progress(&self) -> Progress {
        if let Some(refusal) = self.conditions.iter().find(|c| matches!(&*c.type_, "Denied" | "Failed")) {
            return Progress::Refused(format!("{}: {}", refusal.type_, refusal.message));
        }
        match BASE64_STANDARD.decode(&self.certificate) {
            Ok(pem) if !pem.is_empty() => Progress::Issued(pem),
            _ if self.conditions.iter().any(|c| c.type_ == "Approved") => Progress::Approved,
            _ => Progress::Pending,
        }
    }
}
