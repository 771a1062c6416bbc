//! What can be said about one cluster without looking at the others or at any decision.

use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use muster_api::cluster::{ManagedCluster, Taint, TaintEffect};
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use muster_api::placement::{PlacementSpec, Toleration};
use muster_api::score::AddOnPlacementScore;
use muster_expr::{Bindings, Quantity};
use serde_json::json;

use super::Fields;
use super::rules::{Rules, Source};
use super::selector::{Miss, VARIABLE};
use crate::sets;

/// The sets that a placement may draw from.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    /// How many existing sets are bound to the namespace.
    pub(super) bound: usize,
    /// Those of them that the spec allows.
    pub sets: Vec<Arc<ManagedClusterSet>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Assessment {
    rejection: Option<Rejection>,
    /// Counts only against a cluster that is not chosen yet.
    if_new: Option<Rejection>,
    /// For each prioritizer, what the cluster reports.
    pub(super) inputs: Vec<Option<i128>>,
    /// For each spread constraint.
    pub(super) domains: Vec<Option<String>>,
    /// The first named group that takes it, or else their number.
    pub(super) group: usize,
    /// When this stops being true although nothing has changed.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rejection {
    /// The first unmet test of each predicate.
    Unmatched(Vec<Arc<str>>),
    Failed {
        place: Arc<str>,
        error: String,
    },
    Tainted {
        key: String,
        effect: TaintEffect,
        expired: Option<Timestamp>,
    },
    /// It lacks the key of the strict spread constraint with this index.
    NoDomain(usize),
}

impl Offer {
    /// `bindings` are those of the placement's namespace, and `find` looks a set up by name.
    pub fn new<E>(
        spec: &PlacementSpec,
        bindings: &[Arc<ManagedClusterSetBinding>],
        find: impl Fn(&str) -> Result<Option<Arc<ManagedClusterSet>>, E>,
    ) -> Result<Self, E> {
        let standing = bindings.iter().filter(|binding| !binding.metadata.is_deleting());
        let found = standing.filter_map(|binding| find(&binding.spec.cluster_set).transpose());
        let mut sets = found.collect::<Result<Vec<_>, E>>()?;
        let bound = sets.len();
        sets.retain(|set| spec.cluster_sets.is_empty() || spec.cluster_sets.contains(&set.metadata.name));
        Ok(Self { bound, sets })
    }

    pub fn includes(&self, cluster: &ManagedCluster) -> bool {
        !cluster.metadata.is_deleting()
            && self.sets.iter().any(|set| sets::contains(set, &cluster.metadata.labels))
    }
}

impl Assessment {
    pub(super) fn obstacle(&self, already_chosen: bool) -> Option<&Rejection> {
        self.rejection.as_ref().or(self.if_new.as_ref().filter(|_| !already_chosen))
    }

    fn ends(&mut self, time: Option<Timestamp>) {
        self.until = self.until.into_iter().chain(time).min();
    }
}

impl Rules {
    /// `scores` are those in the cluster's namespace.
    pub fn assess(
        &self,
        cluster: &ManagedCluster,
        scores: &[Arc<AddOnPlacementScore>],
        now: Timestamp,
    ) -> Assessment {
        let assessment = self.qualify(cluster, scores, now);
        assessment.unwrap_or_else(|rejection| Assessment { rejection: Some(rejection), ..Default::default() })
    }

    fn qualify(
        &self,
        cluster: &ManagedCluster,
        scores: &[Arc<AddOnPlacementScore>],
        now: Timestamp,
    ) -> Result<Assessment, Rejection> {
        let bindings = LazyCell::new(|| self.bindings(cluster, scores));
        self.meets_a_predicate(cluster, || &bindings)?;
        let mut assessment = Assessment::default();
        for taint in cluster.spec.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSelect) {
            match (self.tolerate(taint, now), taint.effect) {
                (Ok(until), _) => assessment.ends(until),
                (Err(rejection), TaintEffect::NoSelectIfNew) => assessment.if_new = Some(rejection),
                (Err(rejection), _) => return Err(rejection),
            }
        }
        for (at, constraint) in self.spread.iter().enumerate() {
            match constraint.fact.of(cluster) {
                None if constraint.strict => return Err(Rejection::NoDomain(at)),
                domain => assessment.domains.push(domain.map(String::from)),
            }
        }
        for prioritizer in &self.prioritizers {
            let input = match &prioritizer.source {
                Source::Steady | Source::Balance => None,
                Source::Allocatable(resource) => (cluster.status.allocatable.get(resource))
                    .and_then(|amount| amount.0.parse().ok())
                    .map(Quantity::nanos),
                Source::AddOn(wanted) => (scores
                    .iter()
                    .find(|report| report.metadata.name == wanted.resource_name))
                .filter(|report| report.status.valid_until.is_none_or(|end| now < end))
                .inspect(|report| assessment.ends(report.status.valid_until))
                .and_then(|report| report.status.scores.iter().find(|score| score.name == wanted.score_name))
                .map(|score| score.value.into()),
            };
            assessment.inputs.push(input);
        }
        let group =
            self.groups.iter().position(|(_, selector)| selector.miss(cluster, || &bindings).is_none());
        Ok(Assessment { group: group.unwrap_or(self.groups.len()), ..assessment })
    }

    fn bindings(&self, cluster: &ManagedCluster, scores: &[Arc<AddOnPlacementScore>]) -> Bindings {
        let mut fields = Fields::default();
        self.predicates.iter().for_each(|selector| fields |= selector.cel_reads);
        let mut bindings = Bindings::new(&[(VARIABLE, &fields.document(cluster))]);
        scores
            .iter()
            .for_each(|report| bindings.set_scores(&report.metadata.name, &json!(report.status.scores)));
        bindings
    }

    /// As with CEL's `||`, an error matters only if no other predicate holds.
    fn meets_a_predicate<'a>(
        &self,
        cluster: &ManagedCluster,
        bindings: impl Fn() -> &'a Bindings,
    ) -> Result<(), Rejection> {
        let (mut unmet, mut failure) = (Vec::new(), None);
        for selector in &self.predicates {
            match selector.miss(cluster, &bindings) {
                None => return Ok(()),
                Some(Miss::Unmet(test)) => unmet.push(test),
                Some(Miss::Failed { place, error }) => {
                    failure = failure.or(Some(Rejection::Failed { place, error }))
                }
            }
        }
        if self.predicates.is_empty() { Ok(()) } else { Err(failure.unwrap_or(Rejection::Unmatched(unmet))) }
    }

    /// Until when the most generous toleration lasts; `None` is for ever. A taint's time starts once it is dated.
    fn tolerate(&self, taint: &Taint, now: Timestamp) -> Result<Option<Timestamp>, Rejection> {
        let matches = |toleration: &&Toleration| {
            toleration.effect.is_none_or(|effect| effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        };
        let end = |toleration: &Toleration| {
            taint
                .time_added?
                .checked_add(SignedDuration::from_secs(toleration.toleration_seconds?.max(0)))
                .ok()
        };
        match self.tolerations.iter().filter(matches).map(end).max_by_key(|end| end.unwrap_or(Timestamp::MAX))
        {
            Some(until) if until.is_none_or(|until| now < until) => Ok(until),
            ended => Err(Rejection::Tainted {
                key: taint.key.clone(),
                effect: taint.effect,
                expired: ended.flatten(),
            }),
        }
    }
}

impl Rejection {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unmatched(_) => "unmatched",
            Self::Failed { .. } => "expression-failed",
            Self::Tainted { .. } => "tainted",
            Self::NoDomain(_) => "no-topology-key",
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmatched(tests) => write!(f, "does not meet {}", tests.join(" or ")),
            Self::Failed { place, error } => write!(f, "makes {place} fail: {error}"),
            Self::Tainted { key, effect, expired: None } => {
                write!(f, "has the taint {key} ({effect:?}), which is not tolerated")
            }
            Self::Tainted { key, effect, expired: Some(end) } => {
                write!(f, "has the taint {key} ({effect:?}), whose toleration ended at {end}")
            }
            Self::NoDomain(at) => {
                write!(f, "lacks the topologyKey of spec.spreadPolicy.spreadConstraints[{at}]")
            }
        }
    }
}
