//! A Placement's spec, checked and compiled. The first mistake found is reported by its path in the spec.

use jiff::SignedDuration;
use muster_api::names::annotation::SCHEDULING_DISABLE;
use muster_api::placement::{
    AddOnScore, GroupStrategy, Placement, PlacementSpec, PrioritizerPolicy, ScoreCoordinate, ScoreType,
    SortBy, Toleration, TopologyKeyType, WhenUnsatisfiable,
};
use muster_api::{IntOrString, Key};

use super::Fields;
use super::selector::{Fact, Selector};

/// Each expression has a cost limit of its own, so their number needs one too.
const MAX_EXPRESSIONS: usize = 64;
/// The name becomes a label value on the decisions.
pub(super) const MAX_NAME: usize = 63;

#[derive(Debug, Default)]
pub struct Rules {
    pub(super) key: Key,
    /// Why the placement is misconfigured. Its other rules are then empty.
    pub fault: Option<String>,
    pub(super) wanted: Option<usize>,
    pub(super) predicates: Vec<Selector>,
    pub(super) tolerations: Vec<Toleration>,
    /// Those with a weight other than 0.
    pub(super) prioritizers: Vec<Prioritizer>,
    pub(super) spread: Vec<Constraint>,
    pub(super) groups: Vec<(String, Selector)>,
    pub(super) group_size: Option<GroupSize>,
    /// With `sortBy: Score`, the least time between updates of the scores alone.
    pub(super) score_interval: Option<SignedDuration>,
    reads: Fields,
}

#[derive(Debug)]
pub(super) struct Prioritizer {
    pub name: String,
    pub source: Source,
    pub weight: i64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    Steady,
    Balance,
    Allocatable(String),
    AddOn(AddOnScore),
}

#[derive(Debug)]
pub(super) struct Constraint {
    pub fact: Fact,
    pub max_skew: usize,
    pub strict: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum GroupSize {
    Clusters(usize),
    Percent(usize),
}

/// Whether something else schedules this placement, so that the hub must leave it and its decisions alone.
pub fn is_suspended(placement: &Placement) -> bool {
    placement.metadata.annotation(SCHEDULING_DISABLE) == Some("true")
}

impl Rules {
    pub fn compile(placement: &Placement) -> Self {
        let key = placement.metadata.key();
        let checked = match key.name.len() {
            ..=MAX_NAME => Self::of_spec(&placement.spec),
            _ => Err(format!("metadata.name: it labels the decisions, so it may have {MAX_NAME} characters")),
        };
        let mut rules = checked.unwrap_or_else(|fault| Self { fault: Some(fault), ..Self::default() });
        for path in [["metadata", "labels"], ["metadata", "deletionTimestamp"], ["spec", "taints"]] {
            rules.reads |= Fields::along(&path);
        }
        Self { key, ..rules }
    }

    /// The fields of a cluster that its assessment depends on.
    pub fn reads(&self) -> Fields {
        self.reads
    }

    /// Whether an assessment can depend on the AddOnPlacementScore of this name, or with `None`, on any.
    pub fn reads_score(&self, name: Option<&str>) -> bool {
        let named = |score: &AddOnScore| name.is_none_or(|name| name == score.resource_name);
        self.predicates.iter().any(|selector| selector.reads_scores)
            || self.prioritizers.iter().any(|p| matches!(&p.source, Source::AddOn(score) if named(score)))
    }

    pub fn uses_cel(&self) -> bool {
        self.predicates.iter().any(Selector::uses_cel)
    }

    fn of_spec(spec: &PlacementSpec) -> Result<Self, String> {
        let wanted = spec.number_of_clusters.map(usize::try_from).transpose();
        let mut rules = Self {
            wanted: wanted.map_err(|_| "spec.numberOfClusters: it must not be negative")?,
            predicates: predicates(spec)?,
            tolerations: tolerations(&spec.tolerations)?,
            prioritizers: prioritizers(&spec.prioritizer_policy.clone().unwrap_or_default())?,
            score_interval: (spec.sort_by == SortBy::Score).then(|| score_interval(spec)).transpose()?,
            ..Self::default()
        };
        for constraint in spec.spread_policy.iter().flat_map(|policy| &policy.spread_constraints) {
            let fact = match constraint.topology_key_type {
                TopologyKeyType::Label => Fact::Label(constraint.topology_key.clone()),
                TopologyKeyType::Claim => Fact::Claim(constraint.topology_key.clone()),
            };
            rules.reads |= fact.field();
            let strict = constraint.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule;
            rules.spread.push(Constraint { fact, max_skew: constraint.max_skew.max(1) as usize, strict });
        }
        if let Some(strategy) = spec.decision_strategy.as_ref().and_then(|s| s.group_strategy.as_ref()) {
            (rules.groups, rules.group_size) = (groups(strategy)?, Some(group_size(strategy)?));
        }
        for selector in rules.predicates.iter().chain(rules.groups.iter().map(|(_, selector)| selector)) {
            rules.reads |= selector.reads;
        }
        if rules.prioritizers.iter().any(|prioritizer| matches!(prioritizer.source, Source::Allocatable(_))) {
            rules.reads |= Fields::along(&["status", "allocatable"]);
        }
        Ok(rules)
    }
}

fn score_interval(spec: &PlacementSpec) -> Result<SignedDuration, &'static str> {
    spec.score_rate_limit.parse().map_err(|_| "spec.scoreRateLimit: give a time such as 30s, 1m or 2h")
}

fn predicates(spec: &PlacementSpec) -> Result<Vec<Selector>, String> {
    let mut expressions = 0;
    let compiled = spec.predicates.iter().enumerate().map(|(at, predicate)| {
        let Some(selector) = &predicate.required_cluster_selector else { return Ok(Selector::default()) };
        let place = format!("spec.predicates[{at}].requiredClusterSelector");
        let cel = selector.cel_selector.as_ref().map_or(&[][..], |cel| &cel.cel_expressions);
        expressions += cel.len();
        if expressions > MAX_EXPRESSIONS {
            return Err(format!("{place}: a placement may have {MAX_EXPRESSIONS} CEL expressions in all"));
        }
        Selector::compile(&place, selector.label_selector.as_ref(), selector.claim_selector.as_ref(), cel)
    });
    compiled.collect()
}

fn tolerations(tolerations: &[Toleration]) -> Result<Vec<Toleration>, String> {
    for (at, Toleration { key, operator, value, .. }) in tolerations.iter().enumerate() {
        let fault = match operator.as_str() {
            "Exists" if !value.is_empty() => "the operator Exists takes no value",
            "Equal" | "" if key.is_empty() => "an empty key needs the operator Exists",
            "Exists" | "Equal" | "" => continue,
            _ => "the operator must be Equal or Exists",
        };
        return Err(format!("spec.tolerations[{at}]: {fault}"));
    }
    Ok(tolerations.to_vec())
}

fn prioritizers(policy: &PrioritizerPolicy) -> Result<Vec<Prioritizer>, String> {
    let usual = |name: &str, source| Prioritizer { name: name.into(), source, weight: 1 };
    let mut all = match policy.mode.as_str() {
        "Additive" | "" => vec![usual("Steady", Source::Steady), usual("Balance", Source::Balance)],
        "Exact" => Vec::new(),
        other => return Err(format!("spec.prioritizerPolicy.mode: {other:?} is not Additive or Exact")),
    };
    for (at, configured) in policy.configurations.iter().enumerate() {
        let (name, source) = source(&configured.score_coordinate).map_err(|fault| {
            format!("spec.prioritizerPolicy.configurations[{at}].scoreCoordinate: {fault}")
        })?;
        all.retain(|earlier| earlier.source != source);
        all.push(Prioritizer { name, source, weight: configured.weight.into() });
    }
    all.retain(|prioritizer| prioritizer.weight != 0);
    Ok(all)
}

fn source(coordinate: &ScoreCoordinate) -> Result<(String, Source), String> {
    if coordinate.type_ == ScoreType::AddOn {
        let score = coordinate.add_on.clone().ok_or("the type AddOn needs addOn")?;
        return Ok((format!("AddOn/{}/{}", score.resource_name, score.score_name), Source::AddOn(score)));
    }
    let name = coordinate.built_in.as_str();
    let source = match (name, name.strip_prefix("ResourceAllocatable")) {
        ("Steady", _) => Source::Steady,
        ("Balance", _) => Source::Balance,
        (_, Some("CPU")) => Source::Allocatable("cpu".into()),
        (_, Some("Memory")) => Source::Allocatable("memory".into()),
        // Resource names start in lower case, so `ResourceAllocatableGPU` is a mistake that would score nothing.
        (_, Some(resource))
            if resource.starts_with(|c: char| c.is_ascii_lowercase() || c.is_ascii_digit()) =>
        {
            Source::Allocatable(resource.into())
        }
        _ => {
            return Err(format!(
                "builtIn {name:?} is not Steady, Balance, ResourceAllocatableCPU, ResourceAllocatableMemory, or \
                 ResourceAllocatable and a resource's name, as in ResourceAllocatablenvidia.com/gpu"
            ));
        }
    };
    Ok((name.into(), source))
}

fn groups(strategy: &GroupStrategy) -> Result<Vec<(String, Selector)>, String> {
    let compiled = strategy.decision_groups.iter().enumerate().map(|(at, group)| {
        let place = format!("spec.decisionStrategy.groupStrategy.decisionGroups[{at}].groupClusterSelector");
        let selector = &group.group_cluster_selector;
        Selector::compile(&place, selector.label_selector.as_ref(), selector.claim_selector.as_ref(), &[])
            .map(|selector| (group.group_name.clone(), selector))
    });
    compiled.collect()
}

fn group_size(strategy: &GroupStrategy) -> Result<GroupSize, String> {
    let size = match &strategy.clusters_per_decision_group {
        // Go clients send 0 for a size that they did not set.
        IntOrString::Int(0) => Some(GroupSize::Percent(100)),
        IntOrString::Int(count) => usize::try_from(*count).ok().map(GroupSize::Clusters),
        IntOrString::String(text) => match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|p| (1..=100).contains(p)).map(GroupSize::Percent),
            None => text.parse().ok().filter(|count| *count > 0).map(GroupSize::Clusters),
        },
    };
    let place = "spec.decisionStrategy.groupStrategy.clustersPerDecisionGroup";
    size.ok_or_else(|| format!("{place}: it must be a positive number, or a percentage from 1% to 100%"))
}
