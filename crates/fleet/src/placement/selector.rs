//! Label, claim and CEL selectors as one list of tests, each of which knows where it was written.

use std::sync::Arc;

use muster_api::LabelSelector;
use muster_api::cluster::ManagedCluster;
use muster_api::placement::ClaimSelector;
use muster_api::selector::Requirement;
use muster_expr::{Bindings, Cel};

use super::Fields;

pub(super) const VARIABLE: &str = "managedCluster";

#[derive(Debug, Default)]
pub(super) struct Selector {
    /// Each with its description. CEL comes last, since it costs most.
    tests: Vec<(Test, Arc<str>)>,
    pub reads: Fields,
    pub cel_reads: Fields,
    pub reads_scores: bool,
}

#[derive(Debug)]
enum Test {
    Key { fact: Fact, values: Vec<String>, negated: bool },
    Cel(Cel),
}

/// Something that a cluster may have a value for.
#[derive(Debug)]
pub(super) enum Fact {
    Label(String),
    Claim(String),
}

pub(super) enum Miss {
    Unmet(Arc<str>),
    Failed { place: Arc<str>, error: String },
}

impl Fact {
    pub fn of<'a>(&self, cluster: &'a ManagedCluster) -> Option<&'a str> {
        match self {
            Self::Label(key) => cluster.metadata.label(key),
            Self::Claim(name) => cluster
                .status
                .cluster_claims
                .iter()
                .rfind(|claim| claim.name == *name)
                .map(|claim| &*claim.value),
        }
    }

    pub fn field(&self) -> Fields {
        Fields::along(&match self {
            Self::Label(_) => ["metadata", "labels"],
            Self::Claim(_) => ["status", "clusterClaims"],
        })
    }
}

impl Selector {
    /// `place` is the selector's path in the spec, for messages.
    pub fn compile(
        place: &str,
        labels: Option<&LabelSelector>,
        claims: Option<&ClaimSelector>,
        expressions: &[String],
    ) -> Result<Self, String> {
        let mut selector = Self::default();
        for (key, value) in labels.iter().flat_map(|labels| &labels.match_labels) {
            let requirement =
                Requirement { key: key.clone(), operator: "In".into(), values: vec![value.clone()] };
            selector.require(&format!("{place}.labelSelector"), Fact::Label, &requirement)?;
        }
        for requirement in labels.iter().flat_map(|labels| &labels.match_expressions) {
            selector.require(&format!("{place}.labelSelector"), Fact::Label, requirement)?;
        }
        for requirement in claims.iter().flat_map(|claims| &claims.match_expressions) {
            selector.require(&format!("{place}.claimSelector"), Fact::Claim, requirement)?;
        }
        for (at, source) in expressions.iter().enumerate() {
            let place = format!("{place}.celSelector.celExpressions[{at}]");
            let cel = Cel::compile(source, &[VARIABLE]).map_err(|error| format!("{place}: {error}"))?;
            cel.reads(VARIABLE).iter().for_each(|path| selector.cel_reads |= Fields::along(path));
            selector.reads |= selector.cel_reads;
            selector.reads_scores |= cel.reads_scores();
            selector.tests.push((Test::Cel(cel), place.into()));
        }
        Ok(selector)
    }

    fn require(
        &mut self,
        place: &str,
        fact: fn(String) -> Fact,
        requirement: &Requirement,
    ) -> Result<(), String> {
        // Only `NotIn` and `DoesNotExist` hold where there are no labels.
        let negated =
            requirement.matches(&Default::default()).map_err(|invalid| format!("{place}: {invalid}"))?;
        let Requirement { key, operator, values } = requirement;
        let description =
            format!("{place} ({key} {})", format!("{operator} {}", values.join(",")).trim_end());
        let fact = fact(key.clone());
        self.reads |= fact.field();
        self.tests.push((Test::Key { fact, values: values.clone(), negated }, description.into()));
        Ok(())
    }

    pub fn uses_cel(&self) -> bool {
        self.tests.iter().any(|(test, _)| matches!(test, Test::Cel(_)))
    }

    /// The first test that the cluster does not pass. `bindings` is called only if CEL is reached.
    pub fn miss<'a>(&self, cluster: &ManagedCluster, bindings: impl Fn() -> &'a Bindings) -> Option<Miss> {
        self.tests.iter().find_map(|(test, description)| {
            let passed = match test {
                Test::Key { fact, values, negated } => {
                    let listed = |actual| values.is_empty() || values.iter().any(|value| value == actual);
                    Ok(fact.of(cluster).is_some_and(listed) != *negated)
                }
                Test::Cel(cel) => cel.test(bindings()),
            };
            match passed {
                Ok(passed) => (!passed).then(|| Miss::Unmet(description.clone())),
                Err(error) => Some(Miss::Failed { place: description.clone(), error: error.message }),
            }
        })
    }
}
