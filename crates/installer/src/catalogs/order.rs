//! What a catalog asks for, whichever kind it is.

use std::time::Duration;

use jiff::SignedDuration;
use muster_api::operator::catalog::{Availability, ClusterCatalog};
use muster_api::operator::v1alpha1::Catalog;

use crate::images::Access;

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub reference: String,
    pub access: Access,
    pub poll: Option<Duration>,
    pub priority: i32,
    pub available: bool,
}

impl Order {
    pub fn of(ClusterCatalog { spec, .. }: &ClusterCatalog) -> Self {
        let minutes = spec.source.image.poll_interval_minutes.map(i64::unsigned_abs);
        Self {
            reference: spec.source.image.r#ref.clone(),
            access: Access::default(),
            poll: minutes.map(|minutes| Duration::from_secs(60 * minutes.clamp(1, 525_600))),
            priority: spec.priority,
            available: spec.availability_mode == Availability::Available,
        }
    }

    pub fn of_legacy(catalog: &Catalog) -> Self {
        let image = &catalog.spec.source.image;
        let interval = image.poll_interval.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
        Self {
            reference: image.r#ref.clone(),
            access: Access {
                pull_secret: image.pull_secret.clone(),
                insecure_for: image.insecure_skip_tls_verify.then(|| image.r#ref.clone()),
            },
            poll: interval.map(|interval| {
                interval.unsigned_abs().clamp(Duration::from_secs(1), Duration::from_secs(365 * 86_400))
            }),
            priority: 0,
            available: true,
        }
    }

    pub fn same_image(&self, other: &Self) -> bool {
        (&self.reference, &self.access) == (&other.reference, &other.access)
    }
}
