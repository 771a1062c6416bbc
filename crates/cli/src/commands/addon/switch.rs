//! Turns an add-on on or off: for named clusters by its members, and for a placement in its install strategy.

use std::collections::BTreeSet;
use std::time::Instant;

use muster_api::addon::{InstallPlacement, InstallStrategy, InstallType};
use muster_api::names::annotation::FORCE_DETACH;
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::{Key, Kind};
use muster_fleet::addon::{Member, Offer, plan};
use muster_fleet::rollout::choice::read_labelled;
use muster_runtime::{Client, Request, Scope, apply};
use serde_json::json;

use super::members;
use super::show::{self, Row, State};
use crate::delivery::destination::Destination;
use crate::delivery::wait::Patience;
use crate::global::Global;
use crate::pods::watch::{self, follow, relayed};
use crate::problem::Problem;
use crate::view::lookup;
use crate::view::words::some_of;

fn is(entry: &InstallPlacement, key: &Key) -> bool {
    entry.namespace == key.namespace && entry.name == key.name
}

async fn chosen(hub: &Client, placement: &Key) -> Result<BTreeSet<String>, Problem> {
    let decisions =
        lookup::list(hub, &Scope::all(PlacementDecision::RESOURCE).within(&placement.namespace)).await?;
    Ok(read_labelled(&placement.name, &decisions).into_iter().flat_map(|it| it.clusters).collect())
}

/// The clusters that the offer's placements choose, other than `except`.
async fn placed(hub: &Client, offer: &Offer, except: Option<&Key>) -> Result<BTreeSet<String>, Problem> {
    let mut all = BTreeSet::new();
    for entry in plan::placements(offer).iter().filter(|it| except.is_none_or(|key| !is(it, key))) {
        all.extend(chosen(hub, &Key::new(&entry.namespace, &entry.name)).await?);
    }
    Ok(all)
}

fn by_placement(offer: &Offer) -> bool {
    muster_fleet::addon::is_managed(offer) && offer.spec.install_strategy.type_ == InstallType::Placements
}

async fn set_placements(
    hub: &Client,
    offer: &Offer,
    type_: InstallType,
    placements: Vec<InstallPlacement>,
) -> Result<(), Problem> {
    let mut strategy = json!(InstallStrategy { type_, placements: Vec::new() });
    strategy["placements"] = json!(placements);
    Ok(hub.send(&Request::amend(offer, json!({"spec": {"installStrategy": strategy}}))).await.map(drop)?)
}

pub async fn enable(
    hub: &Client,
    offer: &Offer,
    to: &Destination,
    patience: &Patience,
    global: &Global,
) -> Result<(), Problem> {
    let name = &offer.metadata.name;
    let clusters = match to {
        Destination::Clusters(clusters) => enable_on(hub, offer, clusters.resolve(hub).await?).await?,
        Destination::Placement(key) => enable_by(hub, offer, key).await?,
    };
    let look = async || {
        let rows = rows(hub, name, &clusters).await?;
        let absent = clusters.iter().find(|it| rows.iter().all(|row| row.cluster != **it));
        Ok(
            match (
                rows.iter().find(|it| it.is_stuck()),
                rows.iter().find(|it| it.state != State::Healthy),
                absent,
            ) {
                (Some(row), ..) => {
                    watch::State::Failing(relayed(&format!("{name} fails on {}", row.cluster), &row.message))
                }
                (_, Some(row), _) => watch::State::Waiting(format!("{}: {}", row.cluster, row.message)),
                (.., Some(cluster)) => {
                    watch::State::Waiting(format!("the hub has not installed it on {cluster}"))
                }
                _ => watch::State::Done,
            },
        )
    };
    let next = format!("It stays enabled. `muster addon status {name}` looks again.");
    let outcome =
        if patience.no_wait { Ok(()) } else { follow((Instant::now(), patience.timeout), &next, look).await };
    show::print(&rows(hub, name, &clusters).await?, global)?;
    outcome
}

async fn enable_on(hub: &Client, offer: &Offer, clusters: Vec<String>) -> Result<BTreeSet<String>, Problem> {
    let (name, clusters) = (&offer.metadata.name, BTreeSet::from_iter(clusters));
    let outside = &clusters - &placed(hub, offer, None).await?;
    if by_placement(offer) && !outside.is_empty() {
        return Err(Problem::failed(format!(
            "{name} is installed by placement, so the hub would remove it from {} again",
            some_of(&outside)
        ))
        .next("Make one of its placements choose them, or add another with --to placement/NAMESPACE/NAME."));
    }
    let kind = Member::RESOURCE;
    let member =
        json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}, "spec": {}});
    for cluster in &clusters {
        match hub.send(&Request::create(kind, cluster, &member)).await {
            Err(error) if error.is_not_found() => {
                return Err(Problem::failed(format!("cluster {cluster} has no namespace on the hub"))
                    .next(format!("Run `muster accept {cluster}` first.")));
            }
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(clusters)
}

async fn enable_by(hub: &Client, offer: &Offer, key: &Key) -> Result<BTreeSet<String>, Problem> {
    let name = &offer.metadata.name;
    if !muster_fleet::addon::is_managed(offer) {
        return Err(Problem::failed(format!(
            "{name} installs itself, so the hub follows no placement for it"
        ))
        .next("Name its clusters instead."));
    }
    if lookup::find::<Placement>(hub, Placement::RESOURCE, key).await?.is_none() {
        return Err(
            Problem::failed(format!("there is no placement {key}")).next("See `muster get placements`.")
        );
    }
    let clusters = chosen(hub, key).await?;
    let present = members(hub, Some(name), None).await?.into_iter().map(|it| it.metadata.namespace);
    let losing: Vec<_> = present.filter(|it| !by_placement(offer) && !clusters.contains(it)).collect();
    if !losing.is_empty() {
        return Err(Problem::failed(format!(
            "following placement {key} would remove {name} from {}",
            some_of(&losing)
        ))
        .next("Make the placement choose them, or disable the add-on there first."));
    }
    let mut placements = plan::placements(offer).to_vec();
    if !placements.iter().any(|it| is(it, key)) {
        placements.push(InstallPlacement {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            ..Default::default()
        });
        set_placements(hub, offer, InstallType::Placements, placements).await?;
    }
    Ok(clusters)
}

pub async fn disable(
    hub: &Client,
    name: &str,
    from: &Destination,
    force: bool,
    patience: &Patience,
    global: &Global,
) -> Result<(), Problem> {
    let present = members(hub, Some(name), None).await?;
    let offer = match lookup::find::<Offer>(hub, Offer::RESOURCE, &Key::global(name)).await? {
        None if !present.is_empty() || name == super::installer::NAME => Offer::default(),
        _ => super::offer(hub, name).await?,
    };
    let mut by_hub = false;
    let clusters = match from {
        Destination::Clusters(clusters) => {
            let clusters = BTreeSet::from_iter(clusters.resolve(hub).await?);
            let staying = &clusters & &placed(hub, &offer, None).await?;
            if !staying.is_empty() {
                return Err(Problem::failed(format!(
                    "a placement of {name} chooses {}, so the hub would install it there again",
                    some_of(&staying)
                ))
                .next("Change the placement, or take it off with --from placement/NAMESPACE/NAME."));
            }
            clusters
        }
        Destination::Placement(key) => {
            let others: Vec<_> = plan::placements(&offer).iter().filter(|it| !is(it, key)).cloned().collect();
            if others.len() == plan::placements(&offer).len() {
                return Err(Problem::failed(format!("{name} does not follow placement {key}"))
                    .next("See `muster addon list`."));
            }
            let (staying, own) = (placed(hub, &offer, Some(key)).await?, chosen(hub, key).await?);
            let is_last = others.is_empty();
            set_placements(
                hub,
                &offer,
                if is_last { InstallType::Manual } else { InstallType::Placements },
                others,
            )
            .await?;
            let all = present.iter().map(|it| it.metadata.namespace.clone());
            // While there are other placements, only the hub knows when their choice can be relied on.
            by_hub = !is_last;
            all.filter(|it| is_last || own.contains(it) && !staying.contains(it)).collect()
        }
    };
    for key in present.iter().map(|it| it.metadata.key()).filter(|it| clusters.contains(&it.namespace)) {
        let mark = Request::merge(
            Member::RESOURCE,
            &key,
            &json!({"metadata": {"annotations": {FORCE_DETACH: "true"}}}),
        );
        match if force { hub.send(&mark).await.map(drop) } else { Ok(()) } {
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ if by_hub => {}
            _ => apply::delete(hub, Member::RESOURCE, &key).await?,
        }
    }
    let look = async || {
        let rows = rows(hub, name, &clusters).await?;
        Ok(match (rows.iter().find(|it| it.state == State::Removing && it.is_stuck()), rows.first()) {
            (Some(row), _) => watch::State::Failing(Problem::failed(format!(
                "{name} is still on {}. {}",
                row.cluster, row.message
            ))),
            (_, Some(row)) => watch::State::Waiting(format!("{}: {}", row.cluster, row.message)),
            _ => watch::State::Done,
        })
    };
    if !patience.no_wait {
        follow(
            (Instant::now(), patience.timeout),
            &format!("`muster addon status {name}` looks again."),
            look,
        )
        .await?;
    }
    global.print(
        &json!({"name": name, "clusters": clusters, "removed": !patience.no_wait}),
        || match clusters.is_empty() {
            true => format!("{name} was on no such cluster."),
            false => format!(
                "{name} is {} from {}.",
                if patience.no_wait { "being removed" } else { "removed" },
                some_of(&clusters)
            ),
        },
    )
}

async fn rows(hub: &Client, name: &str, clusters: &BTreeSet<String>) -> Result<Vec<Row>, Problem> {
    let only = clusters.first().filter(|_| clusters.len() == 1).map(String::as_str);
    let members = members(hub, Some(name), only).await?;
    Ok(members.iter().filter(|it| clusters.contains(&it.metadata.namespace)).map(Row::of).collect())
}
