//! Catalogs and extensions: the API of Operator Lifecycle Manager v1, and its shapes of June 2024.

pub mod catalog;
mod convert;
pub mod extension;
pub mod names;
mod outcome;
pub mod v1alpha1;

pub use convert::convert;
pub use outcome::{Outcome, outcome};

pub const GROUP: &str = "olm.operatorframework.io";

/// What the API takes as a range of versions. It is not quite regular, and must stay as it is.
fn version_range() -> String {
    let words = r"([0-9A-Za-z\-]+(\.[0-9A-Za-z\-]+)*)";
    let term = |[major, minor, patch]: [&str; 3]| {
        let number = r"0|[1-9]\d*|";
        let version = format!(
            r"v?({number}{major})(\.({number}{minor}))?(\.({number}{patch}))?(-{words})?(\+{words})?"
        );
        format!(r"(=||!=|>|<|>=|=>|<=|=<|~|~>|\^)\s*({version})\s*")
    };
    let (open, bracketed) = (r"x|X|\*", r"x|X|\*]");
    let (first, further) = (term([r"[x|X|\*]", bracketed, open]), term([bracketed, open, bracketed]));
    format!(r"^(\s*{first})((?:\s+|,\s*|\s*\|\|\s*){further})*$")
}

/// Adds a rule that the API server checks, after any earlier ones.
fn also(rule: impl Into<String>, message: &'static str) -> impl FnMut(&mut schemars::Schema) {
    let rule = serde_json::json!({"rule": rule.into(), "message": message});
    move |schema| {
        let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(serde_json::json!([]));
        rules.as_array_mut().into_iter().for_each(|rules| rules.push(rule.clone()));
    }
}

fn matching(pattern: &str, message: &'static str) -> impl FnMut(&mut schemars::Schema) + use<> {
    also(format!("self.matches({pattern:?})"), message)
}
