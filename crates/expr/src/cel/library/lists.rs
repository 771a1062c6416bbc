//! Kubernetes' list library, with the optional library's `first` and `last`.

use std::cmp::Ordering;

use super::standard::arithmetic;
use crate::cel::meter::{Meter, Outcome, fault};
use crate::cel::value::Val;

pub const SIGNATURES: &str = ".isSorted/0 .sum/0 .min/0 .max/0 .indexOf/1 .lastIndexOf/1 .first/0 .last/0";

pub fn call(name: &str, arguments: &[Val], _: &mut Meter) -> Outcome<Option<Val>> {
    let [Val::List(items), rest @ ..] = arguments else { return Ok(None) };
    let position = |found: Option<usize>| found.map_or(Val::Int(-1), Val::count);
    Ok(Some(match (name, rest) {
        ("isSorted", []) => {
            let mut pairs = items.windows(2);
            pairs
                .try_fold(true, |sorted, pair| order(&pair[0], &pair[1]).map(|o| sorted && o.is_le()))?
                .into()
        }
        ("sum", []) => match items.split_first() {
            None => Val::Int(0),
            Some((first, _)) if first.number().is_none() && !matches!(first, Val::Duration(_)) => {
                return Ok(None);
            }
            Some((first, others)) => others.iter().try_fold(first.clone(), |sum, item| {
                arithmetic("_+_", &sum, item)?.ok_or_else(|| fault("sum() needs items of one type"))
            })?,
        },
        ("min" | "max", []) => {
            let better = if name == "min" { Ordering::Less } else { Ordering::Greater };
            let mut best = items.first().ok_or_else(|| fault(format!("{name}() of an empty list")))?;
            for item in items.iter() {
                if order(item, best)? == better {
                    best = item;
                }
            }
            best.clone()
        }
        ("indexOf", [wanted]) => position(items.iter().position(|item| item == wanted)),
        ("lastIndexOf", [wanted]) => position(items.iter().rposition(|item| item == wanted)),
        ("first", []) => Val::optional(items.first().cloned()),
        ("last", []) => Val::optional(items.last().cloned()),
        _ => return Ok(None),
    }))
}

fn order(a: &Val, b: &Val) -> Outcome<Ordering> {
    a.order(b).ok_or_else(|| fault(format!("cannot order a {} and a {}", a.type_name(), b.type_name())))
}
