//! AddOnPlacementScore: numbers about a cluster that an add-on reports for placements to rank by.

use jiff::Timestamp;

use crate::cluster::GROUP;
use crate::model::model;
use crate::schema::keyed;
use crate::{Conditions, Kind, Object, Resource, Unread};

pub type AddOnPlacementScore = Object<Unread, ScoreStatus>;

impl Kind for AddOnPlacementScore {
    const RESOURCE: &'static Resource =
        &Resource::namespaced(GROUP, "v1alpha1", "AddOnPlacementScore", "addonplacementscores");
}

model! {
    /// The scores, and how long they hold.
    pub struct ScoreStatus {
        /// Whatever the reporter has to say about its own work.
        optional conditions: Conditions,
        /// The scores, by name.
        #[schemars(transform = keyed("name"))]
        optional scores: Vec<Score>,
        /// After this time prioritizers count each score as 0. Absent means never.
        optional valid_until: Option<Timestamp>,
    }

    /// One score.
    pub struct Score {
        /// The name that a placement's `scoreName` refers to.
        required name: String,
        /// From -100 to 100. With a positive weight, higher is better.
        #[schemars(range(min = -100, max = 100))]
        required value: i32,
    }
}
