//! Taking an audit away: count everything, trace what is the audit's, delete that, and count again until
//! nothing of it is found. It starts from the record alone, so it is the same after a kill.

mod census;
mod remove;
mod trace;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_api::builtin::CRD;
use muster_catalog::listed;
use muster_diagnose::{Cause, Finding};
use muster_runtime::{Backoff, Client, Result};
use serde::Serialize;

use self::census::{Gap, Thing};
use self::remove::Remover;
use self::trace::{Traced, trace};
use crate::CleanupTimes;
use crate::outcome::Leftover;
use crate::record::{HEARTBEAT, Ledger, Stored};

#[derive(Default)]
pub struct Cleaned {
    pub left: Vec<Leftover>,
    pub notes: Vec<String>,
    /// Where something of the audit's may be, and the last census could not look.
    unseen: Vec<Gap>,
}

impl Cleaned {
    fn is_verified(&self) -> bool {
        self.unseen.is_empty() && self.finding().is_none()
    }

    pub fn finding(&self) -> Option<Finding> {
        let certain: Vec<_> = self.left.iter().filter(|it| it.certain).collect();
        let summary = format!(
            "The cleanup left {}.",
            listed(certain.iter().map(|it| format!("{} ({})", it.subject(), it.why)))
        );
        let remedy = "Remove what holds them, then run `muster audit --cleanup`.";
        Some(Finding::new(Cause::LeftBehind, certain.first()?.subject(), summary, remedy))
    }
}

fn leftover(thing: &Thing, why: impl Into<String>, certain: bool) -> Leftover {
    let (kind, key) = (thing.place.resource.kind.to_string(), thing.place.key.clone());
    Leftover { kind, namespace: key.namespace, name: key.name, why: why.into(), certain }
}

fn lent(volume: &Thing) -> Leftover {
    let policy = volume.body["metadata"]["annotations"][remove::POLICY].as_str();
    let why = format!(
        "it is not the audit's, but a claim of the audit's bound it, and the operator may have written to it. \
         To offer it again, remove its spec.claimRef{}",
        policy.map(|it| format!(", and then set its reclaim policy back to {it}")).unwrap_or_default()
    );
    leftover(volume, why, false)
}

/// The record goes last, and stays if anything else does or may.
pub async fn clean(client: &Client, ledger: &Ledger, times: CleanupTimes) -> Cleaned {
    let deadline = Instant::now() + times.timeout;
    let remover = Remover {
        client,
        times,
        since: Instant::now(),
        notes: Default::default(),
        refusals: Default::default(),
    };
    let (mut cleaned, mut first) = (Cleaned::default(), true);
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    let mut ending = loop {
        let last = !first && Instant::now() >= deadline;
        match round(&remover, ledger, &mut cleaned, first, last).await {
            Ok(false) if !last => first = false,
            Err(error) if Instant::now() < deadline && !error.is_denied() => {}
            other => break other.map(drop),
        }
        backoff.wait().await;
    };
    if ending.is_ok() && cleaned.is_verified() {
        ending = ledger.close().await;
    }
    if ending.is_err() || !cleaned.is_verified() {
        // If this fails too, the record is taken over once its heartbeat has stopped.
        let _ = ledger.give_up().await;
        let why = match ending {
            Err(error) => format!("the audit's record; the cleanup was cut short: {error}"),
            Ok(()) if cleaned.unseen.is_empty() => "the audit's record".into(),
            Ok(()) => format!(
                "the audit's record; more may be left in {}, which cannot be read",
                listed(&cleaned.unseen)
            ),
        };
        let key = ledger.key().clone();
        cleaned.left.push(Leftover {
            kind: "ConfigMap".into(),
            namespace: key.namespace,
            name: key.name,
            why,
            certain: true,
        });
    }
    cleaned.notes.extend(remover.notes.into_inner());
    cleaned
}

/// Notes what is there, and unless it is the `last`, sets about removing it. Returns whether nothing more can be done.
async fn round(
    remover: &Remover<'_>,
    ledger: &Ledger,
    cleaned: &mut Cleaned,
    first: bool,
    last: bool,
) -> Result<bool> {
    let client = remover.client;
    let census = census::take(client, &ledger.record()).await?;
    let rights = census::rights(client, &ledger.record(), &census.things).await?;
    ledger.amend(|record| record.rights.extend(rights)).await?;
    let record = ledger.record();
    let others = Stored::all(client).await?.into_iter().filter_map(|it| it.record.ok());
    let others: Vec<_> = others.filter(|it| it.id != record.id).map(|it| it.namespace).collect();
    let Traced { own, following, kept, suspects, adopted, borrowed } =
        trace(&record, &others, &census.things);

    let held = |thing: &&Thing| {
        let why = match remover.refusals.lock().get(&thing.meta.uid) {
            Some(refusal) => format!("it cannot be deleted: {refusal}"),
            None if !thing.meta.finalizers.is_empty() => {
                format!("it is held by {}", thing.meta.finalizers.join(", "))
            }
            None if thing.is("", "Namespace") => {
                format!("it is still terminating; `muster why namespace/{}` says why", thing.meta.name)
            }
            None if thing.is(&CRD.group, &CRD.kind)
                && census.gaps.iter().any(|it| it.hides(&thing.meta.name)) =>
            {
                "its objects cannot be listed, and may not all be the audit's".into()
            }
            None => "it had not gone in time".into(),
        };
        leftover(thing, why, true)
    };
    let doubt = "it appeared during the audit and may be the operator's, but nothing shows that it is";
    cleaned.left = (own.iter().chain(&following).map(held))
        .chain(kept.iter().map(|(thing, why)| leftover(thing, why, true)))
        .chain(suspects.iter().map(|thing| leftover(thing, doubt, false)))
        .chain(borrowed.iter().copied().map(lent))
        .collect();
    cleaned.notes = Vec::from_iter(
        (!census.gaps.is_empty()).then(|| format!("The cleanup could not look at {}.", listed(&census.gaps))),
    );
    cleaned.unseen = census.gaps.iter().filter(|gap| gap.matters_to(&record)).cloned().collect();
    if last || own.is_empty() && following.is_empty() {
        return Ok(cleaned.unseen.is_empty());
    }

    // What is in a namespace of the audit's is found again by that.
    let outside = own.iter().filter(|it| !it.meta.namespace.starts_with(&record.namespace));
    ledger.amend(|record| record.traced.extend(outside.map(|it| it.meta.uid.clone()))).await?;
    for thing in adopted {
        remover.disown(thing, &own).await?;
    }
    for volume in borrowed {
        remover.spare(volume).await?;
    }
    let is_operand = |thing: &Thing| {
        let definition = thing.place.resource.to_string();
        own.iter()
            .chain(kept.iter().map(|(it, _)| it))
            .any(|it| it.place.resource.kind == "CustomResourceDefinition" && it.meta.name == definition)
    };
    let operands: Vec<_> = own.iter().copied().filter(|it| is_operand(it)).collect();
    if first && !operands.is_empty() && remover.has_operator(&record.namespace).await? {
        remover.withdraw(&operands).await?;
        // The operator may have made more meanwhile, and a webhook of its own may have refused.
        remover.refusals.lock().clear();
        return Ok(false);
    }
    if let Some(empty) = only_namespaces(&own, &census.gaps, remover.since.elapsed()) {
        remover.finalize(empty).await?;
    }
    remover.remove(&own, is_operand, &census.gaps).await?;
    remover.until_gone(&following, remover.times.grace).await.map(|_| false)
}

/// One API that is down keeps every namespace of a cluster from being deleted. Those of metrics store nothing,
/// so if no other is down, a namespace that has stayed though it is empty can be let go.
fn only_namespaces<'t>(
    own: &'t [&'t Thing],
    gaps: &BTreeSet<Gap>,
    waited: Duration,
) -> Option<&'t [&'t Thing]> {
    let stays = |thing: &&Thing| thing.is("", "Namespace") && thing.meta.is_deleting();
    let harmless = !gaps.is_empty() && gaps.iter().all(Gap::stores_nothing);
    (harmless && own.iter().all(stays) && waited > remove::PIECE).then_some(own)
}

/// What became of one record that was found in the cluster.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    pub record: String,
    pub package: String,
    pub namespace: String,
    /// `cleaned`, `incomplete`, `running` or `unreadable`.
    pub result: &'static str,
    pub left_behind: Vec<Leftover>,
    pub notes: Vec<String>,
}

/// Cleans up after every audit whose process has ended. One on this machine is known to have; one elsewhere
/// has if its heartbeat has stopped.
pub async fn recover(client: &Client, times: CleanupTimes) -> Result<Vec<Recovery>> {
    let stored = Stored::all(client).await?;
    join_all(stored.iter().map(|stored| Box::pin(recover_one(client, stored, times))))
        .await
        .into_iter()
        .collect()
}

async fn recover_one(client: &Client, stored: &Stored, times: CleanupTimes) -> Result<Recovery> {
    let (package, namespace) =
        stored.record.as_ref().map(|it| (it.package.clone(), it.namespace.clone())).unwrap_or_default();
    let recovery = |result, Cleaned { left, notes, .. }| Recovery {
        record: stored.meta.key().to_string(),
        package,
        namespace,
        result,
        left_behind: left,
        notes,
    };
    if let Err(error) = &stored.record {
        return Ok(recovery("unreadable", Cleaned { notes: vec![error.to_string()], ..Cleaned::default() }));
    }
    let silence = Instant::now() + 4 * HEARTBEAT;
    while !stored.is_given_up() && Instant::now() < silence {
        tokio::time::sleep(HEARTBEAT / 8).await;
        let now = Stored::all(client).await?;
        if !now.iter().any(|it| {
            (&it.meta.uid, &it.meta.resource_version) == (&stored.meta.uid, &stored.meta.resource_version)
        }) {
            return Ok(recovery("running", Cleaned::default()));
        }
    }
    let ledger = match Ledger::take_over(client, stored).await {
        Err(error) if error.is_conflict() || error.is_not_found() => {
            return Ok(recovery("running", Cleaned::default()));
        }
        other => other?,
    };
    let cleaned = ledger.during(clean(client, &ledger, times)).await;
    Ok(recovery(if cleaned.finding().is_none() { "cleaned" } else { "incomplete" }, cleaned))
}

#[test]
fn a_census_with_a_gap_verifies_nothing() {
    let unseen = vec![Gap { group: "a.b".into(), plural: None }];
    assert!(Cleaned::default().is_verified() && !Cleaned { unseen, ..Cleaned::default() }.is_verified());
}
