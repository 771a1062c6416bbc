//! The pace at which a change reaches the clusters of a placement.
//!
//! Every strategy repeats the same three limits, because upstream's JSON has them inline.

use crate::IntOrString;
use crate::model::{choice, model};

const COUNT_OR_PERCENT: &str = "^((100|[0-9]{1,2})%|[0-9]+)$";
/// Looser than it looks, since each anchor binds to one alternative. Kept so that the same objects are valid.
const DEADLINE: &str = "^(([0-9])+[h|m|s])|None$";

/// Declares strategies, each with its own fields and the shared limits.
macro_rules! strategy {
    ($($(#[$($attr:tt)*])* pub struct $name:ident { $($fields:tt)* })*) => {
        model! {$(
            $(#[$($attr)*])*
            pub struct $name {
                $($fields)*
                /// How long a cluster must stay successful before the rollout moves on, such as `5m`.
                defaulted min_success_time: String = "0".into(),
                /// How long a cluster may take before it counts as timed out, such as `10m`.
                /// `None` waits for ever.
                #[schemars(pattern(DEADLINE))]
                defaulted progress_deadline: String = "None".into(),
                /// How many clusters may fail or time out before the rollout stops: a number or a percentage.
                #[schemars(extend("pattern" = COUNT_OR_PERCENT))]
                defaulted max_failures: IntOrString = IntOrString::Int(0),
            }
        )*}
    };
}

strategy! {
    /// Changes every cluster at once.
    pub struct RolloutAll {}

    /// Changes a few clusters at a time.
    pub struct RolloutProgressive {
        /// Groups that go first, and in which no cluster may fail.
        optional mandatory_decision_groups: Vec<MandatoryGroup>,
        /// How many clusters may be changing at once: a number or a percentage.
        #[schemars(extend("pattern" = COUNT_OR_PERCENT))]
        optional max_concurrency: Option<IntOrString>,
    }

    /// Changes one decision group at a time.
    pub struct RolloutPerGroup {
        /// Groups that go first, and in which no cluster may fail.
        optional mandatory_decision_groups: Vec<MandatoryGroup>,
    }
}

model! {
    /// The pace of a change.
    pub struct RolloutStrategy {
        /// `All` at once, `Progressive` for a few clusters at a time, or `ProgressivePerGroup` for one
        /// decision group at a time.
        defaulted type_: RolloutType = RolloutType::All,
        /// Settings for `All`.
        optional all: Option<RolloutAll>,
        /// Settings for `Progressive`.
        optional progressive: Option<RolloutProgressive>,
        /// Settings for `ProgressivePerGroup`.
        optional progressive_per_group: Option<RolloutPerGroup>,
    }

    /// One of a placement's decision groups.
    pub struct MandatoryGroup {
        /// The group's name.
        optional group_name: String,
        /// The group's index, used when no name is given.
        optional group_index: Option<i32>,
    }
}

choice! {
    pub enum RolloutType { All, Progressive, ProgressivePerGroup }
}
