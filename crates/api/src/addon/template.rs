//! AddOnTemplate, an add-on that needs no manager of its own, and AddOnDeploymentConfig, the settings that
//! any add-on may take. Each has one schema in both versions.

use super::v1alpha1::Subject;
use super::{GROUP, SIGNER_NAME, names};
use crate::deploy::{NodePlacement, Resources};
use crate::model::{choice, model};
use crate::schema::keyed;
use crate::work::ManifestWorkSpec;
use crate::{Kind, Object, Resource};

pub type AddOnTemplate = Object<AddOnTemplateSpec>;
pub type AddOnDeploymentConfig = Object<AddOnDeploymentConfigSpec>;

impl Kind for AddOnTemplate {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1alpha1", "AddOnTemplate", "addontemplates");
}

impl Kind for AddOnDeploymentConfig {
    const RESOURCE: &'static Resource =
        &Resource::namespaced(GROUP, "v1alpha1", "AddOnDeploymentConfig", "addondeploymentconfigs");
}

model! {
    /// What an add-on runs on each cluster, and the credentials that it gets.
    pub struct AddOnTemplateSpec {
        /// The add-on that this is for.
        required addon_name: String,
        /// Its manifests, as in a ManifestWork. `{{NAME}}` in any text stands for a variable.
        required agent_spec: ManifestWorkSpec,
        /// Its credentials.
        optional registration: Vec<TemplateRegistration>,
    }

    /// One credential.
    pub struct TemplateRegistration {
        /// `KubeClient` for a kubeconfig of the hub, or `CustomSigner` for a certificate from your own authority.
        required type_: CredentialType,
        /// Settings for `KubeClient`.
        optional kube_client: Option<TemplateKubeClient>,
        /// Settings for `CustomSigner`.
        optional custom_signer: Option<TemplateSigner>,
    }

    /// An identity on the hub.
    pub struct TemplateKubeClient {
        /// The roles that it is bound to.
        optional hub_permissions: Vec<HubPermission>,
    }

    /// A role on the hub.
    pub struct HubPermission {
        /// `CurrentCluster` binds it in the cluster's namespace, and `SingleNamespace` in one that you name.
        required type_: PermissionType,
        /// Settings for `CurrentCluster`.
        optional current_cluster: Option<CurrentCluster>,
        /// Settings for `SingleNamespace`.
        optional single_namespace: Option<SingleNamespace>,
    }

    /// A role in each cluster's own namespace.
    pub struct CurrentCluster {
        /// The ClusterRole.
        required cluster_role_name: String,
    }

    /// A role in one namespace for all clusters.
    pub struct SingleNamespace {
        /// The namespace.
        required namespace: String,
        /// The Role or ClusterRole.
        #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
        required role_ref: RoleRef,
    }

    /// A role, as in a RoleBinding.
    pub struct RoleRef {
        /// `rbac.authorization.k8s.io`.
        required api_group: String,
        /// `Role` or `ClusterRole`.
        required kind: String,
        /// Its name.
        required name: String,
    }

    /// A certificate that the hub signs with an authority of yours.
    pub struct TemplateSigner {
        /// The signer's name, such as `example.com/proxy`.
        #[schemars(length(min = 5, max = 571), pattern(SIGNER_NAME))]
        required signer_name: String,
        /// The TLS Secret with the authority's certificate and key.
        #[serde(rename = "signingCA")]
        required signing_ca: SigningAuthority,
        /// Whom the certificate names. Absent means the add-on's own identity on that cluster.
        optional subject: Option<Subject>,
    }

    /// A Secret on the hub.
    pub struct SigningAuthority {
        /// Its name.
        required name: String,
        /// Its namespace. Empty means `open-cluster-management-hub`.
        optional namespace: String,
    }

    /// How an add-on is run on a cluster.
    pub struct AddOnDeploymentConfigSpec {
        /// The namespace that all its objects go to. Empty keeps those that its manifests name.
        #[schemars(length(max = 63), pattern("^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$"))]
        defaulted agent_install_namespace: String = names::DEFAULT_NAMESPACE.into(),
        /// Values for its variables.
        #[schemars(transform = keyed("name"))]
        optional customized_variables: Vec<Variable>,
        /// Which nodes its pods may run on.
        optional node_placement: Option<NodePlacement>,
        /// The proxy that its pods use.
        optional proxy_config: ProxyConfig,
        /// Where its images are pulled from instead. The last entry that fits an image applies.
        optional registries: Vec<ImageMirror>,
        /// Requests and limits of its containers. The last entry that fits a container applies.
        #[schemars(transform = keyed("containerID"))]
        optional resource_requirements: Vec<ContainerResources>,
    }

    /// A variable.
    pub struct Variable {
        /// Its name.
        #[schemars(length(max = 255), pattern("^[a-zA-Z_][_a-zA-Z0-9]*$"))]
        required name: String,
        /// Its value.
        #[schemars(length(max = 1024))]
        optional value: String,
    }

    /// A proxy.
    pub struct ProxyConfig {
        /// Its URL for HTTP.
        optional http_proxy: String,
        /// Its URL for HTTPS.
        optional https_proxy: String,
        /// The hosts to reach without it, with commas in between.
        optional no_proxy: String,
        /// Its PEM authorities, in base64.
        #[schemars(extend("format" = "byte"))]
        optional ca_bundle: String,
    }

    /// Another place for images.
    pub struct ImageMirror {
        /// What to put in place of `source`.
        required mirror: String,
        /// The start of the images' names. Empty stands for all before the last slash.
        optional source: String,
    }

    /// Requests and limits for some containers.
    pub struct ContainerResources {
        /// `RESOURCE:NAME:CONTAINER`, such as `deployments:proxy:*`.
        #[serde(rename = "containerID")]
        #[schemars(pattern(r"^(deployments|daemonsets|statefulsets|replicasets|jobs|cronjobs|pods|\*):.+:.+$"))]
        required container_id: String,
        /// As in a container.
        required resources: Resources,
    }
}

choice! {
    pub enum CredentialType { KubeClient, CustomSigner }
    pub enum PermissionType { CurrentCluster, SingleNamespace }
}
