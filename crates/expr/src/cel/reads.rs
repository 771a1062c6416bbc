//! Which fields of a variable an expression can see, so that a caller need supply and watch only those.

use super::compile::{Loop, Node};
use super::value::Val;

/// Adds the longest chain of literal keys under each use of the variable in `slot`.
pub(super) fn collect(node: &Node, slot: usize, paths: &mut Vec<Vec<String>>) {
    if let Some(path) = path(node, slot) {
        return paths.push(path);
    }
    let parts: Vec<&Node> = match node {
        Node::Constant(_) | Node::Variable(_) => Vec::new(),
        Node::Member { of, key, .. } => vec![of, key],
        Node::Has(inner, _) | Node::Scores(inner) => vec![inner],
        Node::List(items) => items.iter().map(|(item, _)| item).collect(),
        Node::Map(entries) => entries.iter().flat_map(|(key, value, _)| [key, value]).collect(),
        Node::Logic { terms, .. } | Node::Call(_, terms) => terms.iter().collect(),
        Node::Choice(parts) => parts.iter().collect(),
        Node::Fallback { terms, .. } | Node::Then { terms, .. } => terms.iter().collect(),
        Node::Loop(range, kind) => match &**kind {
            Loop::Quantify { test, .. } | Loop::ExistsOne(test) => vec![range, test],
            Loop::Collect { test, item } => test.iter().chain([&**range, item]).collect(),
        },
    };
    parts.into_iter().for_each(|part| collect(part, slot, paths));
}

fn path(node: &Node, slot: usize) -> Option<Vec<String>> {
    let (of, key) = match node {
        Node::Variable(used) => return (*used == slot).then(Vec::new),
        Node::Has(of, key) => (of, key),
        Node::Member { of, key, .. } => match &**key {
            Node::Constant(key) => (of, key),
            _ => return None,
        },
        _ => return None,
    };
    let Val::Str(key) = key else { return None };
    let mut path = path(of, slot)?;
    path.push(key.to_string());
    Some(path)
}
