//! Opens the hub for joining, once a dry run has shown that a joining cluster cannot accept itself.
//!
//! Bootstrap identities have no rights until then, so a refusal of theirs would prove nothing. The dry
//! run is made as a stand-in that is in their group, and has the right to create a ManagedCluster.

use std::time::{Duration, Instant};

use muster_api::builtin::{CLUSTER_ROLE_BINDING, CONFIG_MAP};
use muster_api::cluster::ManagedCluster;
use muster_api::names::place;
use muster_api::{Key, Kind, Object};
use muster_fleet::admission::guard::SELF_ACCEPTANCE;
use muster_fleet::admission::registration::{Enforcer, Hook};
use muster_runtime::account::{self, group, subject};
use muster_runtime::{Backoff, Client, Error, Request, Result};
use serde_json::{Value, json};

use super::install::Settings;
use crate::install::bootstrap_account;

pub(super) const STAND_IN: &str = place::ADMISSION_STAND_IN;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn key() -> Key {
    Key::global(place::BOOTSTRAP_ROLE)
}

/// What gives bootstrap identities their rights.
pub(crate) fn binding() -> Value {
    account::binding(
        place::BOOTSTRAP_ROLE,
        &key(),
        &[subject(&bootstrap_account()), group(place::BOOTSTRAP_GROUP)],
    )
}

/// Whether this is a muster hub that has not opened yet. Credentials that may not look are told no.
pub async fn is_closed(client: &Client) -> bool {
    matches!(client.get::<Object>(CLUSTER_ROLE_BINDING, &key()).await, Ok(None))
        && matches!(client.get::<Object>(CONFIG_MAP, &Settings::key()).await, Ok(Some(_)))
}

/// Waits until this enforcer is seen to refuse a cluster that accepts itself.
pub(crate) async fn prove(client: &Client, enforcer: Enforcer) -> Result<()> {
    let ask = async |accepted: bool| {
        let resource = ManagedCluster::RESOURCE;
        let cluster = json!({
            "apiVersion": resource.api_version(), "kind": resource.kind,
            "metadata": {"generateName": "muster-proof-"}, "spec": {"hubAcceptsClient": accepted},
        });
        let request = Request::create(resource, "", &cluster).dry_run();
        client.send(&request.impersonating(STAND_IN, &[place::BOOTSTRAP_GROUP])).await
    };
    let author =
        if enforcer == Enforcer::Policies { "ValidatingAdmissionPolicy" } else { Hook::Guard.name() };
    let (started, mut backoff) =
        (Instant::now(), Backoff::new(Duration::from_millis(25), Duration::from_millis(250)));
    loop {
        let cause = match ask(true).await {
            Ok(_) => "a dry run shows that a joining cluster could accept itself".to_owned(),
            Err(error) if error.is_outage() => return Err(error),
            Err(error) if [SELF_ACCEPTANCE, author].iter().all(|words| error.to_string().contains(words)) => {
                return Ok(());
            }
            Err(error) => format!("the dry run that tests them failed: {error}"),
        };
        if started.elapsed() > PATIENCE {
            return Err(Error::Config { what: "the admission rules".into(), cause });
        }
        backoff.wait().await;
    }
}
