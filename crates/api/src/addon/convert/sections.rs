//! Where the two versions differ, and how each difference is translated.
//!
//! A translation gives what upstream's would, and may lose information: the caller notices and
//! carries it. Values of an unexpected shape pass through.

use serde_json::{Map, Value};

use super::{INSTALL_NAMESPACE_ANNOTATION, NO_DEFAULT_CONFIG, Version};

const KUBE_CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

pub type Fields = Map<String, Value>;
/// The path of a mapping, and the name of a field in it.
pub type Place = (&'static [&'static str], &'static str);

pub const ANNOTATIONS: &[&str] = &["metadata", "annotations"];
const SPEC: &[&str] = &["spec"];
const STATUS: &[&str] = &["status"];

/// Fields that are translated together.
pub struct Section {
    /// Its key in the annotation, and so part of that format.
    pub name: &'static str,
    alpha: Side,
    beta: Side,
}

/// A section in one version.
pub struct Side {
    pub places: &'static [Place],
    /// Translates the fields found at those places, by name, into the other version's.
    pub to_other: fn(Fields) -> Fields,
}

impl Section {
    pub fn side(&self, version: Version) -> &Side {
        match version {
            Version::Alpha => &self.alpha,
            Version::Beta => &self.beta,
        }
    }

    const fn only_in_alpha(name: &'static str, places: &'static [Place]) -> Self {
        Self {
            name,
            alpha: Side { places, to_other: |_| Fields::new() },
            beta: Side { places: &[], to_other: |_| Fields::new() },
        }
    }
}

/// The sections of a ClusterManagementAddOn.
pub const OFFER: &[Section] = &[
    Section::only_in_alpha("addOnConfiguration", &[(SPEC, "addOnConfiguration")]),
    Section {
        name: "configs",
        alpha: Side { places: &[(SPEC, "supportedConfigs")], to_other: configs_to_beta },
        beta: Side { places: &[(SPEC, "defaultConfigs")], to_other: configs_to_alpha },
    },
    Section {
        name: "defaultConfigReferences",
        alpha: Side {
            places: &[(STATUS, "defaultconfigReferences")],
            to_other: |fields| renamed(fields, "defaultconfigReferences", "defaultConfigReferences"),
        },
        beta: Side {
            places: &[(STATUS, "defaultConfigReferences")],
            to_other: |fields| renamed(fields, "defaultConfigReferences", "defaultconfigReferences"),
        },
    },
];

/// The sections of a ManagedClusterAddOn.
pub const INSTALLATION: &[Section] = &[
    Section::only_in_alpha("addOnConfiguration", &[(STATUS, "addOnConfiguration")]),
    Section {
        name: "installNamespace",
        alpha: Side {
            places: &[(SPEC, "installNamespace"), (ANNOTATIONS, INSTALL_NAMESPACE_ANNOTATION)],
            to_other: |fields| renamed(fields, "installNamespace", INSTALL_NAMESPACE_ANNOTATION),
        },
        beta: Side { places: &[(ANNOTATIONS, INSTALL_NAMESPACE_ANNOTATION)], to_other: namespace_to_alpha },
    },
    Section {
        name: "configReferences",
        alpha: Side { places: &[(STATUS, "configReferences")], to_other: references_to_beta },
        beta: Side { places: &[(STATUS, "configReferences")], to_other: references_to_alpha },
    },
    Section {
        name: "registrations",
        alpha: Side {
            places: &[(STATUS, "registrations"), (STATUS, "kubeClientDriver")],
            to_other: registrations_to_beta,
        },
        beta: Side { places: &[(STATUS, "registrations")], to_other: registrations_to_alpha },
    },
];

fn configs_to_beta(mut fields: Fields) -> Fields {
    for config in entries(&mut fields, "supportedConfigs") {
        let mut default = take_mapping(config, "defaultConfig");
        default.entry("name").or_insert(NO_DEFAULT_CONFIG.into());
        config.extend(extract(&mut default, ["name", "namespace"]));
    }
    renamed(fields, "supportedConfigs", "defaultConfigs")
}

fn configs_to_alpha(mut fields: Fields) -> Fields {
    for config in entries(&mut fields, "defaultConfigs") {
        let default = extract(config, ["name", "namespace"]);
        if default.get("name").is_some_and(|name| name != NO_DEFAULT_CONFIG) {
            config.insert("defaultConfig".into(), default.into());
        }
    }
    renamed(fields, "defaultConfigs", "supportedConfigs")
}

/// An empty annotation asks for no namespace, and the field may not be empty.
fn namespace_to_alpha(mut fields: Fields) -> Fields {
    fields.retain(|_, namespace| namespace != "");
    renamed(fields, INSTALL_NAMESPACE_ANNOTATION, "installNamespace")
}

fn references_to_beta(mut fields: Fields) -> Fields {
    for reference in entries(&mut fields, "configReferences") {
        extract(reference, ["name", "namespace"]);
    }
    fields
}

fn references_to_alpha(mut fields: Fields) -> Fields {
    for reference in entries(&mut fields, "configReferences") {
        if let Some(Value::Object(mut desired)) = reference.get("desiredConfig").cloned() {
            reference.extend(extract(&mut desired, ["name", "namespace"]));
        }
    }
    fields
}

fn registrations_to_beta(mut fields: Fields) -> Fields {
    let driver = fields.remove("kubeClientDriver");
    for registration in entries(&mut fields, "registrations") {
        let mut settings = extract(registration, ["signerName", "subject"]);
        let is_kube_client = settings.get("signerName").is_some_and(|name| name == KUBE_CLIENT_SIGNER);
        if let Some(Value::Object(subject)) = settings.get_mut("subject")
            && let Some(units) = subject.remove("organizationUnit")
            && !is_kube_client
        {
            subject.insert("organizationUnits".into(), units);
        }
        if is_kube_client {
            settings.remove("signerName");
            settings.extend(driver.clone().map(|driver| ("driver".into(), driver)));
        }
        let type_ = if is_kube_client { "kubeClient" } else { "customSigner" };
        registration.insert("type".into(), type_.into());
        registration.insert(type_.into(), settings.into());
    }
    fields
}

fn registrations_to_alpha(mut fields: Fields) -> Fields {
    let mut driver = None;
    for registration in entries(&mut fields, "registrations") {
        let mut kube_client = take_mapping(registration, "kubeClient");
        let mut custom = take_mapping(registration, "customSigner");
        if registration.remove("type").is_some_and(|type_| type_ == "kubeClient") {
            driver = driver.or(kube_client.remove("driver"));
            registration.insert("signerName".into(), KUBE_CLIENT_SIGNER.into());
            registration.extend(kube_client.remove_entry("subject"));
        } else {
            if let Some(Value::Object(subject)) = custom.get_mut("subject") {
                *subject = renamed(std::mem::take(subject), "organizationUnits", "organizationUnit");
            }
            registration.extend(extract(&mut custom, ["signerName", "subject"]));
        }
    }
    fields.extend(driver.map(|driver| ("kubeClientDriver".into(), driver)));
    fields
}

fn entries<'f>(fields: &'f mut Fields, list: &str) -> impl Iterator<Item = &'f mut Fields> {
    fields.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

fn renamed(mut fields: Fields, from: &str, to: &str) -> Fields {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.into(), value);
    }
    fields
}

fn extract(fields: &mut Fields, names: [&str; 2]) -> Fields {
    names.into_iter().filter_map(|name| fields.remove_entry(name)).collect()
}

fn take_mapping(fields: &mut Fields, name: &str) -> Fields {
    if let Some(Value::Object(mapping)) = fields.remove(name) { mapping } else { Fields::new() }
}
