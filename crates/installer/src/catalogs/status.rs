//! A catalog's status, in either shape.

use jiff::Timestamp;
use muster_api::Condition;
use muster_api::Truth::{False, True, Unknown};
use muster_api::operator::catalog::{
    Availability, ClusterCatalog, ClusterCatalogStatus, ResolvedImage, ResolvedSource, Urls,
};
use muster_api::operator::names::condition::{HEALTHY, PROGRESSING, SERVING, UNPACKED};
use muster_api::operator::v1alpha1::{self, Catalog, CatalogStatus};
use muster_registry::Reference;

use crate::trouble::Trouble;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub served: Option<Served>,
    /// Why the last refresh failed.
    pub trouble: Option<Trouble>,
    pub unpacking: bool,
    pub polled: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    /// By digest.
    pub image: String,
    pub since: Timestamp,
}

impl Served {
    pub fn of(ClusterCatalog { status, .. }: &ClusterCatalog) -> Option<Self> {
        Some(Self {
            image: status.resolved_source.as_ref()?.image.r#ref.clone(),
            since: status.last_unpacked?,
        })
    }

    pub fn of_legacy(catalog: &Catalog) -> Option<Self> {
        let image = &catalog.status.resolved_source.as_ref()?.image;
        Some(Self { image: image.resolved_ref.clone(), since: image.last_poll_attempt? })
    }

    pub fn is_from(&self, reference: &str) -> bool {
        let repository = |text: &str| Reference::parse(text).ok().map(|image| image.name());
        repository(&self.image) == repository(reference)
    }
}

pub fn of(catalog: &ClusterCatalog, standing: &Standing, base: &str, now: Timestamp) -> ClusterCatalogStatus {
    let switched_off = catalog.spec.availability_mode == Availability::Unavailable;
    let serving = match &standing.served {
        Some(_) => (True, "Available", "The catalog is being served"),
        None if switched_off => (False, "UserSpecifiedUnavailable", "availabilityMode is Unavailable"),
        None => (False, "Unavailable", "The catalog has not been unpacked"),
    };
    let pulling = format!("Unpacking {}", catalog.spec.source.image.r#ref);
    let (progress, healthy) = match &standing.trouble {
        Some(Trouble { cause, message, .. }) => {
            // What a digest names never changes, so only another reference can help.
            let pinned = catalog.spec.source.image.r#ref.contains('@');
            let hopeless = cause == "ImageNameInvalid" || (pinned && cause == "CatalogInvalid");
            let (going, reason) = if hopeless { (False, "Blocked") } else { (True, "Retrying") };
            ((going, reason, message.as_str()), (False, cause.as_str(), message.as_str()))
        }
        None if standing.unpacking => {
            ((True, "Retrying", pulling.as_str()), (Unknown, "Settling", pulling.as_str()))
        }
        None => ((True, "Succeeded", "The catalog is as asked"), (True, "Ready", "The catalog is as asked")),
    };
    let mut conditions = catalog.status.conditions.clone();
    for (kind, (status, reason, message)) in [(PROGRESSING, progress), (SERVING, serving), (HEALTHY, healthy)]
    {
        conditions.set(
            Condition::new(kind, status, reason, message).at_generation(catalog.metadata.generation),
            now,
        );
    }
    let served = standing.served.as_ref();
    ClusterCatalogStatus {
        conditions,
        resolved_source: served.map(|served| ResolvedSource {
            image: ResolvedImage { r#ref: served.image.clone() },
            ..Default::default()
        }),
        urls: served.map(|_| Urls { base: base.into() }),
        last_unpacked: served.map(|served| served.since),
    }
}

pub fn of_legacy(catalog: &Catalog, standing: &Standing, base: &str, now: Timestamp) -> CatalogStatus {
    let (phase, reason, message) = match (&standing.trouble, &standing.served) {
        (Some(trouble), _) => ("Failing", "UnpackFailed", trouble.message.clone()),
        (None, Some(served)) if !standing.unpacking => {
            ("Unpacked", "UnpackSuccessful", format!("Unpacked {}", served.image))
        }
        _ => ("Unpacking", "Unpacking", format!("Unpacking {}", catalog.spec.source.image.r#ref)),
    };
    let (mut conditions, generation) = (catalog.status.conditions.clone(), catalog.metadata.generation);
    conditions
        .set(Condition::new(UNPACKED, phase == "Unpacked", reason, message).at_generation(generation), now);
    let source = |served: &Served| v1alpha1::ResolvedSource {
        image: v1alpha1::ResolvedImage {
            r#ref: catalog.spec.source.image.r#ref.clone(),
            resolved_ref: served.image.clone(),
            last_poll_attempt: standing.polled.or(Some(served.since)),
        },
        ..Default::default()
    };
    CatalogStatus {
        conditions,
        phase: phase.into(),
        content_url: standing.served.iter().map(|_| format!("{base}/api/v1/all")).collect(),
        observed_generation: generation,
        resolved_source: standing.served.as_ref().map(source),
    }
}
