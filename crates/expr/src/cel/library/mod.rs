//! The functions and operators, and how a call finds its implementation.
//!
//! A call pays for walking its arguments and its result. A function whose work or result can exceed its arguments
//! pays the difference itself, beforehand.

mod formats;
mod lists;
mod measures;
mod network;
mod printf;
mod standard;
mod strings;
mod time;

pub(super) use network::Link;
pub(super) use time::seconds;

use super::meter::{Meter, Outcome, fault};
use super::value::Val;

/// Names before a dot that belong to a function's name.
pub(super) const NAMESPACES: [&str; 4] = ["format", "ip", "optional", "strings"];

/// Calls that take the same time whatever the size of a list or map.
const SHALLOW: [&str; 6] = ["size", "type", "dyn", "hasValue", "value", "hasConditions"];

/// The receiver of a method is its first argument. `None` means that these types are not the library's.
type Implementation = fn(&str, &[Val], &mut Meter) -> Outcome<Option<Val>>;

/// Signatures are written `name/arities`, with a leading dot for a method: `.split/12` takes one or two arguments.
const LIBRARIES: [(&str, Implementation); 7] = [
    (standard::SIGNATURES, standard::call),
    (strings::SIGNATURES, strings::call),
    (lists::SIGNATURES, lists::call),
    (measures::SIGNATURES, measures::call),
    (network::SIGNATURES, network::call),
    (time::SIGNATURES, time::call),
    (formats::SIGNATURES, formats::call),
];

#[derive(Debug)]
pub(super) struct Function {
    name: &'static str,
    implementations: Vec<Implementation>,
}

pub(super) fn find(name: &str, method: bool, arity: usize) -> Result<Function, String> {
    let mut function = Function { name: "", implementations: Vec::new() };
    let mut usage = None;
    for (signatures, implementation) in LIBRARIES {
        for (known, arities) in signatures.split_whitespace().filter_map(|entry| entry.rsplit_once('/')) {
            if known.trim_start_matches('.') != name {
                continue;
            }
            usage = Some((known, arities));
            if known.starts_with('.') == method && arities.bytes().any(|n| usize::from(n - b'0') == arity) {
                function.name = known.trim_start_matches('.');
                function.implementations.push(implementation);
            }
        }
    }
    match usage {
        _ if !function.implementations.is_empty() => Ok(function),
        None => Err(format!("unknown function `{name}`")),
        Some((known, arities)) => {
            let receiver = if known.starts_with('.') { "value" } else { "" };
            let counts = arities.chars().map(String::from).collect::<Vec<_>>().join(" or ");
            Err(format!("`{name}` is called as {receiver}{known}(...) with {counts} argument(s)"))
        }
    }
}

impl Function {
    pub fn call(&self, arguments: &[Val], meter: &mut Meter) -> Outcome {
        let shallow = SHALLOW.contains(&self.name);
        for argument in arguments {
            // Membership in a map is a lookup.
            let keyed = self.name == "@in" && matches!(arguments, [Val::Str(_), Val::Map(_)]);
            if matches!(argument, Val::Str(_)) || !(shallow || keyed) {
                meter.weigh(argument)?;
            }
        }
        for implementation in &self.implementations {
            if let Some(result) = implementation(self.name, arguments, meter)? {
                return if shallow { Ok(result) } else { meter.weigh(&result).map(|()| result) };
            }
        }
        let types: Vec<_> = arguments.iter().map(Val::type_name).collect();
        Err(fault(format!(
            "`{}` does not apply to ({})",
            self.name.trim_matches(['_', '@']),
            types.join(", ")
        )))
    }
}
