//! CEL, with the libraries that Kubernetes and Open Cluster Management add.
//!
//! The `cel` crate parses and expands macros. Its evaluator cannot be metered, so the tree is evaluated here:
//! every step, every value built and every value walked is paid for from one budget, before the work where the
//! work could be large. Time, memory and stack are therefore bounded whatever the expression. Types are checked
//! at run time only.

mod compile;
mod eval;
mod library;
mod meter;
mod reads;
mod source;
mod value;

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use compile::Node;
use meter::Meter;
use value::Val;

/// A compiled expression.
#[derive(Debug)]
pub struct Cel {
    root: Node,
    variables: Vec<String>,
    reads_scores: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CelError {
    /// Line and column, from 1. Errors at run time have none.
    pub position: Option<(usize, usize)>,
    pub message: String,
}

/// Values converted once, for any number of evaluations.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    variables: BTreeMap<String, Val>,
    scores: BTreeMap<String, Val>,
}

impl Bindings {
    pub fn new(variables: &[(&str, &Value)]) -> Self {
        let mut bindings = Self::default();
        variables.iter().for_each(|(name, value)| bindings.set(name, value));
        bindings
    }

    pub fn set(&mut self, name: &str, value: &Value) {
        self.variables.insert(name.into(), value.into());
    }

    /// What `managedCluster.scores(resource)` yields: a list of `{name, value}`.
    pub fn set_scores(&mut self, resource: &str, scores: &Value) {
        self.scores.insert(resource.into(), scores.into());
    }
}

impl Cel {
    /// Refuses bad syntax, a variable that is not among `variables`, an unknown function, a wrong number of
    /// arguments and a malformed literal regular expression.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, CelError> {
        compile::compile(source, variables)
    }

    pub fn eval(&self, variables: &[(&str, &Value)]) -> Result<Value, CelError> {
        self.eval_with(&Bindings::new(variables))
    }

    pub fn eval_with(&self, bindings: &Bindings) -> Result<Value, CelError> {
        let mut meter = Meter::default();
        let result = eval::evaluate(self, bindings, &mut meter).and_then(|value| value.to_json());
        result.map_err(|fault| CelError { position: None, message: fault.to_string() })
    }

    /// Evaluates an expression that must yield true or false.
    pub fn test(&self, bindings: &Bindings) -> Result<bool, CelError> {
        let result = eval::evaluate(self, bindings, &mut Meter::default()).and_then(|value| value.truth());
        result.map_err(|fault| CelError { position: None, message: fault.to_string() })
    }

    /// The paths of keys under a variable that the result can depend on. An empty path is the whole variable.
    pub fn reads(&self, variable: &str) -> Vec<Vec<String>> {
        let mut paths = Vec::new();
        if let Some(slot) = self.variables.iter().rposition(|name| name == variable) {
            reads::collect(&self.root, slot, &mut paths);
        }
        paths
    }

    /// Whether the result can depend on [`Bindings::set_scores`].
    pub fn reads_scores(&self) -> bool {
        self.reads_scores
    }
}

impl CelError {
    /// Whether the evaluation was cut off by the cost limit, and did not fail on the data.
    pub fn is_too_costly(&self) -> bool {
        self.message == meter::Fault::Exhausted.to_string()
    }
}

impl fmt::Display for CelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some((1, column)) => write!(f, "column {column}: {}", self.message),
            Some((line, column)) => write!(f, "line {line}, column {column}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for CelError {}
