//! What a cluster says about itself: claims that muster works out, and those that its users make.

use std::collections::BTreeMap;

use muster_api::cluster::ClaimValue;
use muster_api::release::names::claim;

pub const ID: &str = "id.k8s.io";
pub const KUBE_VERSION: &str = "kubeversion.open-cluster-management.io";
pub const PLATFORM: &str = "platform.open-cluster-management.io";
pub const PRODUCT: &str = "product.open-cluster-management.io";
pub const OPENSHIFT_VERSION: &str = "version.openshift.io";
pub const MICROSHIFT_VERSION: &str = "version.microshift.io";
/// On a ClusterClaim or ClusterProperty that must not leave its cluster.
pub const SPOKE_ONLY: &str = "open-cluster-management.io/spoke-only";
pub const DEFAULT_LIMIT: usize = 20;

/// Labels that a distribution puts on its nodes.
pub const TELLING_LABELS: [(&str, &str); 3] = [
    ("eks.amazonaws.com/nodegroup", "EKS"),
    ("cloud.google.com/gke-nodepool", "GKE"),
    ("kubernetes.azure.com/cluster", "AKS"),
];
const TELLING_VERSIONS: [(&str, &str); 4] =
    [("-eks-", "EKS"), ("-gke.", "GKE"), ("+k3s", "K3s"), ("+rke2", "RKE2")];
/// By the scheme of a node's provider ID, or by OpenShift's platform type in lower case.
const PLATFORMS: [(&str, &str); 11] = [
    ("aws", "AWS"),
    ("gce", "GCP"),
    ("gcp", "GCP"),
    ("azure", "Azure"),
    ("ibm", "IBM"),
    ("ibmcloud", "IBM"),
    ("openstack", "OpenStack"),
    ("vsphere", "VSphere"),
    ("nutanix", "Nutanix"),
    ("baremetal", "BareMetal"),
    ("baremetalhost", "BareMetal"),
];

/// What was read from the cluster. An empty text means that the cluster does not have the thing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub kube_version: String,
    pub kube_system_uid: String,
    /// `Some` if the MicroShift version ConfigMap exists.
    pub microshift_version: Option<String>,
    pub has_openshift_api: bool,
    pub openshift_id: String,
    pub openshift_version: String,
    pub openshift_platform: String,
}

impl Facts {
    /// What tells the cluster from every other.
    pub fn id(&self) -> &str {
        if self.openshift_id.is_empty() { &self.kube_system_uid } else { &self.openshift_id }
    }
}

/// What one node says about where it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeHints {
    /// The scheme of its provider ID.
    pub provider: Box<str>,
    /// The product that one of its labels stands for.
    pub product: Option<&'static str>,
}

pub fn built_in(facts: &Facts, nodes: &[&NodeHints]) -> BTreeMap<String, String> {
    let by_version =
        TELLING_VERSIONS.iter().find(|(mark, _)| facts.kube_version.contains(mark)).map(|(_, name)| *name);
    // MicroShift serves some of OpenShift's APIs and has no ClusterVersion, just like OpenShift 3.
    let (product, product_version) = match &facts.microshift_version {
        Some(version) => ("MicroShift", Some((MICROSHIFT_VERSION, version.as_str()))),
        None if !facts.openshift_id.is_empty() => {
            ("OpenShift", Some((OPENSHIFT_VERSION, &*facts.openshift_version)))
        }
        None if facts.has_openshift_api => ("OpenShift", Some((OPENSHIFT_VERSION, "3"))),
        None => {
            let kind = nodes.iter().any(|node| &*node.provider == "kind").then_some("Kind");
            (
                by_version.or_else(|| nodes.iter().find_map(|node| node.product)).or(kind).unwrap_or("Other"),
                None,
            )
        }
    };
    let lower = facts.openshift_platform.to_lowercase();
    let mut providers = std::iter::once(&*lower).chain(nodes.iter().map(|node| &*node.provider));
    let by_provider = providers.find_map(|provider| PLATFORMS.iter().find(|(scheme, _)| *scheme == provider));
    let platform = by_provider.map(|(_, name)| *name).unwrap_or(match product {
        "EKS" => "AWS",
        "GKE" => "GCP",
        "AKS" => "Azure",
        _ => "Other",
    });
    let claims =
        [(ID, facts.id()), (KUBE_VERSION, &facts.kube_version), (PLATFORM, platform), (PRODUCT, product)];
    claims
        .into_iter()
        .chain(product_version)
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// The list for the hub: reserved names first, then at most `limit` others, each part sorted. `made`
/// overrides built-in claims, and later entries override earlier ones. Also returns the names left out.
pub fn published(
    built_in: BTreeMap<String, String>,
    made: impl IntoIterator<Item = (String, String)>,
    limit: usize,
    reserved_suffixes: &[String],
) -> (Vec<ClaimValue>, Vec<String>) {
    let is_reserved = |name: &str| {
        [ID, KUBE_VERSION, PLATFORM, PRODUCT, OPENSHIFT_VERSION, MICROSHIFT_VERSION].contains(&name)
            || [claim::VERSION, claim::TARGET, claim::UNHEALTHY].contains(&name)
            || reserved_suffixes.iter().any(|suffix| name.ends_with(suffix))
    };
    // One value that the hub's schema refuses would block the cluster's whole status.
    let (made, oversized): (Vec<_>, Vec<_>) =
        made.into_iter().partition(|(_, value)| value.chars().count() <= 1024);
    let all: BTreeMap<_, _> =
        built_in.into_iter().chain(made).filter(|(_, value)| !value.is_empty()).collect();
    let claims = all.into_iter().map(|(name, value)| ClaimValue { name, value });
    let (mut list, mut others): (Vec<_>, Vec<_>) = claims.partition(|claim| is_reserved(&claim.name));
    let excess = others.split_off(limit.min(others.len()));
    list.extend(others);
    (
        list,
        oversized
            .into_iter()
            .map(|(name, _)| name)
            .chain(excess.into_iter().map(|claim| claim.name))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_and_platforms() {
        let version = |text: &str| Facts { kube_version: text.into(), ..Facts::default() };
        let openshift = Facts { has_openshift_api: true, ..Facts::default() };
        let four = Facts {
            openshift_id: "id".into(),
            openshift_version: "4.17.1".into(),
            openshift_platform: "BareMetal".into(),
            ..openshift.clone()
        };
        let micro = Facts { microshift_version: Some("4.16.0".into()), ..openshift.clone() };
        for (facts, provider, label, expected) in [
            (version("v1.30.4-eks-a737599"), "", None, "AWS EKS"),
            (version("v1.30.5-gke.1014001"), "gce", None, "GCP GKE"),
            (version("v1.30.3"), "azure", Some("AKS"), "Azure AKS"),
            (version("v1.30.3"), "azure", None, "Azure Other"),
            (version("v1.31.1+k3s1"), "k3s", None, "Other K3s"),
            (version("v1.31.1+k3s1"), "aws", None, "AWS K3s"),
            (version("v1.31.0"), "kind", None, "Other Kind"),
            (four, "", None, "BareMetal OpenShift version.openshift.io=4.17.1"),
            (openshift, "aws", None, "AWS OpenShift version.openshift.io=3"),
            (micro, "", None, "Other MicroShift version.microshift.io=4.16.0"),
        ] {
            let claims = built_in(&facts, &[&NodeHints { provider: provider.into(), product: label }]);
            let versions = claims
                .iter()
                .filter(|(name, _)| name.starts_with("version."))
                .map(|(n, v)| format!(" {n}={v}"));
            assert_eq!(
                format!("{} {}{}", claims[PLATFORM], claims[PRODUCT], versions.collect::<String>()),
                expected
            );
        }
    }

    #[test]
    fn reserved_names_come_first_and_do_not_count() {
        let pairs = |list: &[(&str, &str)]| {
            list.iter().map(|(n, v)| (n.to_string(), v.to_string())).collect::<Vec<_>>()
        };
        let long = "x".repeat(1025);
        let made = pairs(&[
            ("c", "1"),
            ("b", "1"),
            ("a", "claim"),
            ("a", "property"),
            (PRODUCT, "Mine"),
            ("z.corp", "1"),
            ("big", &long),
        ]);
        let (list, left_out) = published(
            pairs(&[(PRODUCT, "Other"), (ID, "")]).into_iter().collect(),
            made,
            2,
            &[".corp".into()],
        );
        let list: Vec<_> = list.into_iter().map(|claim| (claim.name, claim.value)).collect();
        assert_eq!(list, pairs(&[(PRODUCT, "Mine"), ("z.corp", "1"), ("a", "property"), ("b", "1")]));
        assert_eq!(left_out, ["big", "c"]);
    }
}
