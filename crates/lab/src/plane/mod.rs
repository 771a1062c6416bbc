//! One control plane: a kube-apiserver and a kube-controller-manager with credentials of their own.
//!
//! Planes share an etcd but trust nothing of each other's. A plane's authority and port never change once made,
//! because agents identify a hub by them.

pub(crate) mod commands;
pub(crate) mod credentials;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::AuditLog;
use crate::programs::Program;

const AUDIT_LOG: &str = "audit.log";

/// How to run a plane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlaneSpec {
    pub(crate) name: String,
    audited: bool,
    pub(crate) node: bool,
    kubernetes_1_18: bool,
    api_server_args: Vec<String>,
    controller_manager_args: Vec<String>,
}

impl PlaneSpec {
    /// `name` must be a DNS label.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Logs requests for [`Plane::audit_log`].
    pub fn audited(mut self) -> Self {
        self.audited = true;
        self
    }

    /// Adds a node that runs real pods. The lab needs [`crate::Lab::allow_nodes`], and a registry named
    /// [`crate::node::REGISTRY_NAME`] that holds [`crate::node::PAUSE_IMAGE`].
    pub fn with_node(mut self) -> Self {
        self.node = true;
        self
    }

    /// Runs exactly Kubernetes 1.18, whatever is installed.
    pub fn kubernetes_1_18(mut self) -> Self {
        self.kubernetes_1_18 = true;
        self
    }

    /// Comes after our own flags, so it overrides one that takes a single value.
    pub fn api_server_arg(mut self, arg: impl Into<String>) -> Self {
        self.api_server_args.push(arg.into());
        self
    }

    /// Comes after our own flags, so it overrides one that takes a single value.
    pub fn controller_manager_arg(mut self, arg: impl Into<String>) -> Self {
        self.controller_manager_args.push(arg.into());
        self
    }

    /// Its API server and its controller manager.
    pub(crate) fn programs(&self) -> [Program; 2] {
        if self.kubernetes_1_18 {
            [Program::ApiServer1_18, Program::ControllerManager1_18]
        } else {
            [Program::ApiServer, Program::ControllerManager]
        }
    }
}

/// How to reach a plane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plane {
    pub name: String,
    /// `https://127.0.0.1:PORT`
    pub server: String,
    /// The authority behind its serving certificate and the certificates it signs.
    pub ca_pem: String,
    /// The administrator's, with embedded credentials. Its context, cluster and user bear the plane's name.
    pub kubeconfig: PathBuf,
    pub(crate) dir: PathBuf,
}

impl Plane {
    /// A reader from the start of the log, which exists only for a plane that is [`PlaneSpec::audited`].
    pub fn audit_log(&self) -> AuditLog {
        AuditLog::new(self.dir.join(AUDIT_LOG))
    }
}

/// The name of a plane's API server process and of its port. The dot keeps it apart from callers' names.
pub(crate) fn api_server_name(plane: &str) -> String {
    format!("{plane}.apiserver")
}

pub(crate) fn scheduler_name(plane: &str) -> String {
    format!("{plane}.scheduler")
}

pub(crate) fn controller_manager_name(plane: &str) -> String {
    format!("{plane}.controller-manager")
}
