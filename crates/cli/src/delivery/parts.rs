//! The works, or replica sets, that carry one delivery: what the hub has of them, and what it should have.
//!
//! The first part has the delivery's name, and the others `NAME.part-2` and so on. Any may be absent.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::names::label::{PART_OF, REPLICA_SET};
use muster_api::names::work::APPLIED;
use muster_api::work::ResourceStatus;
use muster_api::{Key, Resource};
use muster_fleet::apply::rank;
use muster_fleet::work::parts;
use muster_runtime::{Client, Scope};
use serde::Deserialize;
use serde_json::{Value, json};

use super::change;
use super::manifest::{manifests_of, stored_size, text};
use super::parcel::Parcel;
use super::split::{self, Item, SIZE_LIMIT};
use crate::problem::Problem;
use crate::view::object::Identity;
use crate::view::{Trouble, lookup};

/// What the hub has, by the number of the part.
pub type Held = BTreeMap<usize, Value>;

pub async fn held(client: &Client, resource: &Resource, key: &Key) -> Result<Held, Problem> {
    let labels = format!("{PART_OF}={},!{REPLICA_SET}", parts::label(&key.name));
    let others = Scope::all(resource).within(&key.namespace).labelled(labels);
    let (first, others) = tokio::join!(lookup::find(client, resource, key), client.list::<Value>(&others));
    let mut held = Held::from_iter(first?.map(|first| (1, first)));
    for other in others.map_err(|error| lookup::explain(client, resource, error))? {
        held.extend(parts::number(&key.name, text(&other, "/metadata/name")).map(|number| (number, other)));
    }
    Ok(held)
}

/// All the parts as if they were one work, with the settings of the first.
pub fn whole(held: &Held) -> Option<Value> {
    let mut whole = held.values().next()?.clone();
    let reports = held.values().filter_map(|part| part["status"]["resourceStatus"]["manifests"].as_array());
    whole["status"] = json!({"resourceStatus": {"manifests": reports.flatten().collect::<Vec<_>>()}});
    whole["spec"]["workload"] =
        json!({"manifests": held.values().flat_map(manifests_of).collect::<Vec<_>>()});
    Some(whole)
}

/// The positions of the manifests that the agent last reported as applied.
pub fn applied(status: &ResourceStatus) -> BTreeSet<usize> {
    let applied = status.manifests.iter().filter(|entry| entry.conditions.is_true(APPLIED));
    applied.filter_map(|entry| entry.resource_meta.ordinal.try_into().ok()).collect()
}

#[derive(Debug, Default)]
pub struct Layout {
    pub parts: BTreeMap<usize, Parcel>,
    /// The parts that keep an object which another is about to lose.
    pub handovers: BTreeMap<usize, Handover>,
}

/// What a part must have applied before the others are written.
#[derive(Debug, Default)]
pub struct Handover {
    /// For a part that does not exist yet: the objects that move to it, as the hub has them now.
    pub arrivals: Vec<Value>,
    /// Where the objects are among the part's manifests.
    pub positions: BTreeSet<usize>,
    /// Some arrival is not known to be the delivery's own, so a limit on adoption stays in force.
    pub doubtful: bool,
}

/// Where a part has an object, and whether it is applied there.
struct Place {
    position: usize,
    applied: bool,
}

/// Lays out `manifests`, which are those of `parcel` as this destination gets them.
pub fn lay_out(parcel: &Parcel, manifests: &[Value], held: &Held) -> Result<Layout, Trouble> {
    let scopes = change::scopes(&whole(held).unwrap_or_default(), manifests);
    let mut places = BTreeMap::<Identity, BTreeMap<usize, Place>>::new();
    for (number, part) in held {
        let applied =
            applied(&ResourceStatus::deserialize(&part["status"]["resourceStatus"]).unwrap_or_default());
        for (position, manifest) in manifests_of(part).iter().enumerate() {
            let place = Place { position, applied: applied.contains(&position) };
            places.entry(scopes.identify(manifest)).or_default().insert(*number, place);
        }
    }
    let as_held = |places: &BTreeMap<usize, Place>| {
        places.first_key_value().map(|(number, place)| &manifests_of(&held[number])[place.position])
    };

    let (mut items, mut found, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for manifest in manifests {
        let (object, size) = (scopes.identify(manifest), stored_size(manifest));
        if size > SIZE_LIMIT {
            let summary = format!("{object} takes {size} bytes as it is sent, and a work holds {SIZE_LIMIT}");
            return Err(Trouble::new(
                "object-too-large",
                summary,
                "Make that object smaller: no work can carry it.",
            ));
        }
        let places = places.remove(&object).unwrap_or_default();
        items.push(Item {
            size,
            rank: rank(&object.group, &object.kind),
            holders: places.keys().copied().collect(),
            held_size: as_held(&places).map_or(0, stored_size),
            unapplied: !places.values().any(|place| place.applied),
        });
        found.push(places);
        if let Some(object) = seen.replace(object) {
            let remedy = "Remove one of the two, or change the variation that makes them one.";
            return Err(Trouble::new("object-repeated", format!("{object} would be given twice"), remedy));
        }
    }

    let numbers = split::assign(&items, &held.keys().copied().collect());
    let (mut contents, mut layout) = (BTreeMap::<usize, Vec<Value>>::new(), Layout::default());
    for (((manifest, number), places), item) in manifests.iter().zip(numbers).zip(&found).zip(&items) {
        contents.entry(number).or_default().push(manifest.clone());
        if places.keys().any(|holder| *holder != number) {
            let handover = layout.handovers.entry(number).or_default();
            handover
                .positions
                .insert(places.get(&number).map_or(handover.arrivals.len(), |kept| kept.position));
            handover.arrivals.extend(as_held(places).filter(|_| !places.contains_key(&number)).cloned());
            handover.doubtful |= item.unapplied;
        }
    }
    for (number, manifests) in contents {
        layout.parts.insert(number, parcel.part(number, manifests)?);
    }
    Ok(layout)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::parcel::Options;
    use crate::delivery::parcel::tests::{object, packed, work};

    fn sized(name: &str, kilobytes: usize) -> Value {
        let mut map = object(&format!("ConfigMap n/{name}"));
        map["data"] = json!({"k": "x".repeat(kilobytes * 1000)});
        map
    }

    fn laid_out(manifests: &[Value], held: &[&[Value]]) -> Result<Layout, Trouble> {
        let parcel = packed(&[sized("shop", 0)], &Options::default()).unwrap().remove(0);
        lay_out(&parcel, manifests, &(1..).zip(held.iter().map(|part| work("any", part))).collect())
    }

    #[test]
    fn an_object_arrives_in_its_new_part_as_the_old_one_has_it() {
        let (old, new) = ([sized("a", 200), sized("b", 200)], [sized("a", 300), sized("b", 300)]);
        let layout = laid_out(&new, &[&old]).unwrap();
        assert_eq!(layout.parts.values().map(|part| &part.name).collect::<Vec<_>>(), ["shop", "shop.part-2"]);
        assert!(layout.parts[&2].manifests() == &new[1..] && layout.handovers[&2].arrivals == old[1..]);

        let resumed = laid_out(&new, &[&old, &old[1..]]).unwrap().handovers;
        assert!(resumed[&2].arrivals.is_empty() && resumed[&2].positions == [0].into());
        assert!(laid_out(&new, &[&new[..1], &new[1..]]).unwrap().handovers.is_empty());
    }

    #[test]
    fn what_variations_or_sealing_made_undeliverable_is_refused() {
        assert_eq!(laid_out(&[sized("a", 513)], &[]).unwrap_err().cause, "object-too-large");
        assert_eq!(laid_out(&[sized("a", 1), sized("a", 2)], &[]).unwrap_err().cause, "object-repeated");
    }
}
