//! ClusterProfile: a cluster as the vendor-neutral multicluster inventory API describes it.

use jiff::Timestamp;
use serde_json::Value;

use crate::cluster::ClusterVersion;
use crate::model::model;
use crate::schema::{rule, unkeyed};
use crate::{Conditions, Kind, Object, Resource};

pub type ClusterProfile = Object<ClusterProfileSpec, ClusterProfileStatus>;

impl Kind for ClusterProfile {
    const RESOURCE: &'static Resource =
        &Resource::namespaced("multicluster.x-k8s.io", "v1alpha1", "ClusterProfile", "clusterprofiles");
}

model! {
    /// Whose cluster this is.
    pub struct ClusterProfileSpec {
        /// A name for people.
        optional display_name: String,
        /// The system that keeps this profile up to date. It cannot be changed.
        #[schemars(transform = rule("self == oldSelf", "clusterManager cannot be changed"))]
        required cluster_manager: ProfileManager,
    }

    /// A system that manages clusters.
    pub struct ProfileManager {
        /// Its name. The hub's is `open-cluster-management`.
        required name: String,
    }

    /// What the manager knows about the cluster.
    pub struct ClusterProfileStatus {
        /// Whether the cluster has joined and its control plane is healthy.
        #[schemars(transform = unkeyed)]
        optional conditions: Conditions,
        /// The software that the cluster runs.
        optional version: ClusterVersion,
        /// Facts about the cluster, taken from its claims.
        optional properties: Vec<Property>,
        /// Ways to reach the cluster.
        optional access_providers: Vec<AccessProvider>,
        /// The older name of `accessProviders`.
        optional credential_providers: Vec<AccessProvider>,
    }

    /// One fact about a cluster.
    pub struct Property {
        /// What the fact is about.
        #[schemars(length(min = 1, max = 253))]
        required name: String,
        /// What it states.
        #[schemars(length(min = 1, max = 1024))]
        required value: String,
        /// When it was last read from the cluster.
        optional last_observed_time: Option<Timestamp>,
    }

    /// One way to reach a cluster.
    pub struct AccessProvider {
        /// The provider that a client must ask for credentials.
        required name: String,
        /// Where to connect.
        optional cluster: Option<Endpoint>,
    }

    /// An API server, written as in a kubeconfig.
    pub struct Endpoint {
        /// The server's URL.
        required server: String,
        /// The name to expect in its certificate, if not the URL's host.
        #[serde(rename = "tls-server-name")]
        optional tls_server_name: String,
        /// Accepts any certificate, so that anyone on the path can pose as the server.
        #[serde(rename = "insecure-skip-tls-verify")]
        optional insecure_skip_tls_verify: bool,
        /// The path of a file with the certificates that verify the server.
        #[serde(rename = "certificate-authority")]
        optional certificate_authority: String,
        /// Those certificates themselves, as PEM in base64. Takes precedence over the file.
        #[schemars(extend("format" = "byte"))]
        #[serde(rename = "certificate-authority-data")]
        optional certificate_authority_data: String,
        /// A proxy to connect through.
        #[serde(rename = "proxy-url")]
        optional proxy_url: String,
        /// Asks for uncompressed responses.
        #[serde(rename = "disable-compression")]
        optional disable_compression: bool,
        /// Settings for particular clients or providers.
        optional extensions: Vec<Extension>,
    }

    /// Settings that only some clients understand.
    pub struct Extension {
        /// Whom they are for.
        required name: String,
        /// The settings, in any shape.
        #[schemars(extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
        required extension: Value,
    }
}
