//! The metered walk over a compiled expression. Its recursion is as deep as the tree, which `source` limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::compile::{Loop, Node};
use super::meter::{Fault, Meter, Outcome, fault};
use super::value::Val;
use super::{Bindings, Cel};

pub(super) fn evaluate(program: &Cel, bindings: &Bindings, meter: &mut Meter) -> Outcome {
    let stack = program.variables.iter().map(|name| bindings.variables.get(name).cloned()).collect();
    Walk { program, bindings, meter, stack }.value(&program.root)
}

struct Walk<'a> {
    program: &'a Cel,
    bindings: &'a Bindings,
    meter: &'a mut Meter,
    stack: Vec<Option<Val>>,
}

impl Walk<'_> {
    fn value(&mut self, node: &Node) -> Outcome {
        self.meter.spend(1)?;
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Variable(slot) => self.stack[*slot].clone().ok_or_else(|| {
                fault(format!("the variable `{}` has no value here", self.program.variables[*slot]))
            }),
            Node::Member { of, key, optional } => self.member(of, key, *optional),
            Node::Has(of, key) => Ok(lookup(&self.value(of)?, key)?.is_some().into()),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Logic { decisive, terms } => decide(*decisive, terms.iter().map(|term| self.value(term))),
            Node::Choice(parts) => {
                let chosen = if self.value(&parts[0])?.truth()? { 1 } else { 2 };
                self.value(&parts[chosen])
            }
            Node::Fallback { terms, unwrap } => match self.unwrapped(&terms[0])? {
                Some(value) if *unwrap => Ok(value),
                None => self.value(&terms[1]),
                some => Ok(Val::optional(some)),
            },
            Node::Then { terms, wrap } => self.then(terms, *wrap),
            Node::Loop(range, kind) => self.iterate(range, kind),
            Node::Scores(resource) => self.scores(resource),
            Node::Call(function, arguments) => {
                let arguments: Outcome<Vec<_>> = arguments.iter().map(|node| self.value(node)).collect();
                function.call(&arguments?, self.meter)
            }
        }
    }

    fn with(&mut self, variable: &Val, node: &Node) -> Outcome {
        self.stack.push(Some(variable.clone()));
        let value = self.value(node);
        self.stack.pop();
        value
    }

    fn built(&mut self, value: Val) -> Outcome {
        self.meter.weigh(&value).map(|()| value)
    }

    fn unwrapped(&mut self, node: &Node) -> Outcome<Option<Val>> {
        match self.value(node)? {
            Val::Optional(inner) => Ok(inner.as_deref().cloned()),
            other => Err(fault(format!("expected an optional, found a value of type {}", other.type_name()))),
        }
    }

    fn entry(&mut self, node: &Node, optional: bool) -> Outcome<Option<Val>> {
        if optional { self.unwrapped(node) } else { self.value(node).map(Some) }
    }

    fn member(&mut self, of: &Node, key: &Node, optional: bool) -> Outcome {
        let (of, key) = (self.value(of)?, self.value(key)?);
        self.meter.weigh(&key)?;
        let found = lookup(&of, &key)?;
        if optional || matches!(of, Val::Optional(_)) {
            return Ok(Val::optional(found));
        }
        let missing = if matches!(of, Val::List(_)) { "index out of range" } else { "no such key" };
        found.ok_or_else(|| fault(format!("{missing}: {}", key.spelling().unwrap_or_default())))
    }

    fn list(&mut self, items: &[(Node, bool)]) -> Outcome {
        let items = items.iter().filter_map(|(item, optional)| self.entry(item, *optional).transpose());
        let list = Val::List(items.collect::<Outcome<_>>()?);
        self.built(list)
    }

    fn map(&mut self, entries: &[(Node, Node, bool)]) -> Outcome {
        let mut map = BTreeMap::new();
        for (key, value, optional) in entries {
            let key = self.value(key)?;
            self.meter.weigh(&key)?;
            if let Some(value) = self.entry(value, *optional)?
                && map.insert(key.key()?, value).is_some()
            {
                return Err(fault(format!("repeated key: {}", key.spelling().unwrap_or_default())));
            }
        }
        // A tree node has room for eleven entries, however few it holds.
        self.meter.spend(16)?;
        self.built(Val::Map(Arc::new(map)))
    }

    fn then(&mut self, [of, body]: &[Node; 2], wrap: bool) -> Outcome {
        let Some(value) = self.unwrapped(of)? else { return Ok(Val::Optional(None)) };
        let value = self.with(&value, body)?;
        if wrap { self.built(Val::optional(Some(value))) } else { Ok(value) }
    }

    fn iterate(&mut self, range: &Node, kind: &Loop) -> Outcome {
        let items = match self.value(range)? {
            Val::List(items) => items,
            Val::Map(entries) => {
                self.meter.spend(entries.len())?;
                entries.keys().map(Val::from).collect()
            }
            other => return Err(fault(format!("cannot loop over a value of type {}", other.type_name()))),
        };
        match kind {
            Loop::Quantify { decisive, test } => {
                decide(*decisive, items.iter().map(|item| self.with(item, test)))
            }
            Loop::ExistsOne(test) => {
                let passed = items.iter().map(|item| Ok(usize::from(self.with(item, test)?.truth()?)));
                Ok((passed.sum::<Outcome<usize>>()? == 1).into())
            }
            Loop::Collect { test, item: body } => {
                let mut collected = Vec::new();
                for item in items.iter() {
                    if test.as_ref().map_or(Ok(true), |test| self.with(item, test)?.truth())? {
                        collected.push(self.with(item, body)?);
                    }
                }
                self.built(Val::List(collected.into()))
            }
        }
    }

    fn scores(&mut self, resource: &Node) -> Outcome {
        let resource = self.value(resource)?;
        self.meter.weigh(&resource)?;
        let Val::Str(resource) = resource else { return Err(fault("scores() takes a string")) };
        let scores = self.bindings.scores.get(&*resource).cloned();
        scores.ok_or_else(|| fault(format!("the cluster has no AddOnPlacementScore named {resource:?}")))
    }
}

/// A decisive term settles the answer even if another one failed.
fn decide(decisive: bool, terms: impl Iterator<Item = Outcome>) -> Outcome {
    let mut failure = None;
    for term in terms {
        match term.and_then(|value| value.truth()) {
            Ok(truth) if truth == decisive => return Ok(decisive.into()),
            Ok(_) => {}
            Err(Fault::Exhausted) => return Err(Fault::Exhausted),
            Err(fault) => failure = failure.or(Some(fault)),
        }
    }
    failure.map_or(Ok((!decisive).into()), Err)
}

fn lookup(of: &Val, key: &Val) -> Outcome<Option<Val>> {
    match (of, key) {
        (Val::Map(entries), _) => Ok(entries.get(&key.key()?).cloned()),
        (Val::List(items), Val::Int(_) | Val::Uint(_)) => {
            Ok(key.whole().and_then(|index| items.get(usize::try_from(index).ok()?)).cloned())
        }
        (Val::Optional(None), _) => Ok(None),
        (Val::Optional(Some(inner)), _) => lookup(inner, key),
        (_, Val::Str(name)) => {
            let name: String = name.chars().take(64).collect();
            Err(fault(format!("a value of type {} has no field {name}", of.type_name())))
        }
        _ => Err(fault(format!("a {} cannot be indexed by a {}", of.type_name(), key.type_name()))),
    }
}
