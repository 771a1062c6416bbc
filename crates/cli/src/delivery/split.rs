//! Shares objects out among the numbered parts of a delivery that one work cannot hold.
//!
//! An object stays in the part that has it for as long as it fits there. One that must move goes to a
//! part that does not exist yet, which can therefore take it over unchanged before anything else is
//! written. The agent only disowns an object that another work has, so a move never deletes.

use std::collections::{BTreeMap, BTreeSet};

/// What the hub admits as the manifests of one work, in bytes of JSON.
pub const SIZE_LIMIT: usize = 512_000;
/// How far a part is filled with arrivals, so that its objects can grow without moving.
const FILL: usize = SIZE_LIMIT / 5 * 4;

#[derive(Clone, Debug, Default)]
pub struct Item {
    /// At most [`SIZE_LIMIT`].
    pub size: usize,
    /// Lower for what others depend on.
    pub rank: u8,
    /// The parts that have it now. There are several after a move that was cut short.
    pub holders: BTreeSet<usize>,
    /// Its size as they have it.
    pub held_size: usize,
    /// The agent has not applied it, so could not take it over either.
    pub unapplied: bool,
}

/// The part of each item, counted from 1. `existing` are the parts that the hub has.
pub fn assign(items: &[Item], existing: &BTreeSet<usize>) -> Vec<usize> {
    let mut order: Vec<_> = (0..items.len()).collect();
    order.sort_by_key(|&index| (!(items[index].unapplied), items[index].rank));
    let (mut parts, mut loads) = (vec![None; items.len()], BTreeMap::<usize, usize>::new());
    for &index in &order {
        let Item { size, holders, .. } = &items[index];
        parts[index] =
            holders.iter().copied().find(|part| loads.get(part).unwrap_or(&0) + size <= SIZE_LIMIT);
        if let Some(part) = parts[index] {
            *loads.entry(part).or_default() += size;
        }
    }

    let fits_one = items.iter().map(|item| item.size).sum::<usize>() <= SIZE_LIMIT;
    let fill = if fits_one { SIZE_LIMIT } else { FILL };
    order.sort_by_key(|&index| (items[index].rank, index));
    for index in order {
        let Item { size, holders, held_size, .. } = &items[index];
        if parts[index].is_some() {
            continue;
        }
        // One that moves is written in its old form first.
        let size = *size.max(held_size);
        let open = |part: &usize| holders.is_empty() || !existing.contains(part);
        let part = (1..).filter(open).find(|part| loads.get(part).is_none_or(|load| load + size <= fill));
        parts[index] = part;
        *loads.entry(part.unwrap_or(1)).or_default() += size;
    }
    parts.into_iter().map(|part| part.unwrap_or(1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Kilobytes, rank, and the parts that have it.
    type Short<'a> = (usize, u8, &'a [usize]);

    fn items(short: &[Short]) -> Vec<Item> {
        let item = |&(size, rank, holders): &Short| Item {
            size: size * 1000,
            rank,
            holders: holders.iter().copied().collect(),
            ..Item::default()
        };
        short.iter().map(item).collect()
    }

    fn assigned(items: &[Item]) -> Vec<usize> {
        assign(items, &items.iter().flat_map(|item| item.holders.clone()).collect())
    }

    #[test]
    fn objects_stay_where_they_are_unless_they_do_not_fit() {
        let cases: [(&str, &[Short], &[usize]); 8] = [
            ("one work is filled to the limit", &[(500, 4, &[]), (12, 4, &[])], &[1, 1]),
            ("dependencies go first", &[(300, 8, &[]), (300, 4, &[]), (300, 1, &[])], &[3, 2, 1]),
            ("parts keep room to grow", &[(250, 4, &[]), (250, 4, &[]), (100, 4, &[])], &[1, 2, 1]),
            ("a large object has a part to itself", &[(512, 4, &[]), (1, 4, &[])], &[1, 2]),
            ("nothing moves to make room for a new one", &[(300, 1, &[]), (300, 8, &[1])], &[2, 1]),
            ("nothing moves to close up", &[(1, 4, &[3]), (1, 4, &[1])], &[3, 1]),
            ("a move goes to a new part", &[(300, 4, &[1]), (300, 4, &[1]), (1, 4, &[2])], &[1, 3, 2]),
            ("a move that was cut short is resumed", &[(300, 4, &[1]), (300, 4, &[1, 2])], &[1, 2]),
        ];
        for (what, short, expected) in cases {
            let mut items = items(short);
            assert_eq!(assigned(&items), expected, "{what}");
            items.iter_mut().zip(expected).for_each(|(item, part)| item.holders = [*part].into());
            assert_eq!(assigned(&items), expected, "{what}, again");
        }
    }

    #[test]
    fn what_moves_is_applied_and_fits_in_its_old_form_too() {
        let mut two = items(&[(300, 4, &[1]), (300, 4, &[1])]);
        two[1].unapplied = true;
        assert_eq!(assigned(&two), [2, 1]);

        let mut four = items(&[(510, 4, &[1]), (10, 4, &[1]), (510, 4, &[2]), (10, 4, &[2])]);
        (four[1].held_size, four[3].held_size) = (400_000, 400_000);
        assert_eq!(assigned(&four), [1, 3, 2, 4]);
    }
}
