//! Keeps one credential of an add-on in its Secret.
//!
//! A record on the Secret holds a hash of what was asked for and of what was stored. So another subject, another
//! hub or an edit all lead to a new credential, and a restart does not.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::addon::names::{annotation, label};
use muster_api::builtin::{CSR, NAMESPACE, SECRET};
use muster_api::condition::whole_seconds;
use muster_api::csr::{CLIENT_SIGNER, Progress};
use muster_api::data::Secret;
use muster_api::names::label::CLUSTER_NAME;
use muster_api::{Condition, Key, Meta, Object};
use muster_fleet::addon::duty::{Duty, Task};
use muster_fleet::addon::identity;
use muster_fleet::registration::subject::{USAGES, renewal_time};
use muster_runtime::certificate::{self, Name};
use muster_runtime::kubeconfig::Endpoint;
use muster_runtime::{Backoff, Cache, Client, Discovery, Error, Request, Result, Scope, account};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::AddOns;
use crate::identity::signing::{outcome, unusable};

const VERSION: u32 = 1;
const YEAR: u64 = 365 * 24 * 3600;
/// Until then, what has not come is only on its way.
const OVERDUE: Duration = Duration::from_secs(5);
/// The wall clock can jump, so no timer is trusted for longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// In base64.
type Data = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    hub: String,
    hash: String,
    issued: Timestamp,
    expires: Timestamp,
}

fn record(secret: &Meta) -> Option<Record> {
    serde_json::from_str(secret.annotation(annotation::RECORD)?).ok()
}

/// The hash of the hub that a Secret's credential is for.
pub fn hub_of(secret: &Meta) -> Option<String> {
    Some(record(secret)?.hub)
}

impl AddOns<'_> {
    pub(super) async fn keep_credential(&self, client: &Client, duty: &Duty) {
        let secrets = Cache::<Secret>::new(client, Scope::one(SECRET, &duty.place));
        let read = |secrets: &Cache<Secret>| secrets.get(&duty.place).ok().flatten();
        let (mut endpoint, spread) = (self.keeper.endpoint.subscribe(), fastrand::f64());
        let keep = async {
            if let Err(error) = secrets.first_answer().await {
                self.complain(duty, &error.to_string());
                secrets.ready().await;
            }
            let mut haste = Backoff::new(Duration::from_millis(50), Duration::from_secs(60));
            loop {
                let (mut hub, secret) = (endpoint.borrow_and_update().clone(), read(&secrets));
                self.link.settings.addon_server.iter().for_each(|server| hub.server.clone_from(server));
                let is_intact = |it: &Record| {
                    secret.as_ref().is_some_and(|secret| it.hash == self.hash(duty, &hub, &secret.data))
                };
                let record = secret.as_ref().and_then(|it| record(&it.metadata)).filter(is_intact);
                let left = record.as_ref().and_then(|it| {
                    Duration::try_from(
                        renewal_time(it.issued, it.expires, spread).duration_since(Timestamp::now()),
                    )
                    .ok()
                });
                let Some((record, left)) = record.zip(left) else {
                    if let Err(error) = Box::pin(self.renew(client, duty, &hub, &secrets)).await {
                        self.complain(duty, &error.to_string());
                    }
                    // Also after a success: it may be edited again at once, or look expired to a clock that is off.
                    haste.wait().await;
                    continue;
                };
                let reason = if matches!(duty.task, Task::Token(_)) {
                    "AddonTokenRefreshed"
                } else {
                    "ClientCertificateUpdated"
                };
                let message = format!("Secret {} is valid until {}", duty.place, record.expires);
                self.tell(
                    duty,
                    Condition::new(duty.task.condition().unwrap_or_default(), true, reason, message),
                );
                tokio::select! {
                    () = sleep(left.min(LONGEST_SLEEP)) => haste.reset(),
                    () = secrets.until(|it| (read(it) != secret).then_some(())) => {}
                    _ = endpoint.changed() => {}
                }
            }
        };
        secrets.during(keep).await
    }

    fn hash(&self, duty: &Duty, hub: &Endpoint, data: &Data) -> String {
        let asked = json!([duty.task, self.link.settings.cluster_name, hub.kubeconfig("", json!({})), data]);
        muster_fleet::sha256_hex(asked.to_string().as_bytes())
    }

    fn complain(&self, duty: &Duty, why: &str) {
        let reason = if matches!(duty.task, Task::Token(_)) {
            "TokenCreationFailed"
        } else {
            "ClientCertificateUpdateFailed"
        };
        let message = format!("Secret {} has no fresh credential: {why}", duty.place);
        self.tell(duty, Condition::new(duty.task.condition().unwrap_or_default(), false, reason, message));
    }

    async fn renew(
        &self,
        client: &Client,
        duty: &Duty,
        hub: &Endpoint,
        secrets: &Cache<Secret>,
    ) -> Result<()> {
        let holder =
            secrets.get(&duty.place)?.and_then(|it| it.metadata.label(CLUSTER_NAME).map(str::to_owned));
        if let Some(other) = holder.filter(|it| duty.hosted && *it != self.link.settings.cluster_name) {
            let cause = format!("cluster {other} has it. Give each cluster's add-on a namespace of its own");
            return Err(Error::Config { what: "that name".into(), cause });
        }
        let standing = RefCell::new(String::from("the hub has not answered"));
        let complain = async {
            sleep(OVERDUE).await;
            loop {
                self.complain(duty, &standing.borrow());
                sleep(Duration::from_secs(1)).await;
            }
        };
        let renew = async {
            // Its work usually brings the namespace a moment later.
            let place = Key::global(&duty.place.namespace);
            if !duty.hosted
                && client.get::<Object>(NAMESPACE, &place).await?.is_none_or(|it| it.metadata.is_deleting())
            {
                standing
                    .replace(format!("there is no namespace {place}. Put it among the add-on's manifests"));
                let namespaces = Cache::<Object>::new(client, Scope::one(NAMESPACE, &place));
                namespaces
                    .during(
                        namespaces.until(|it| it.get(&place).ok()?.filter(|it| !it.metadata.is_deleting())),
                    )
                    .await;
            }
            let (values, expires) = self.obtain(duty, hub, &standing).await?;
            self.store(duty, hub, secrets, values, expires).await
        };
        tokio::select! { stored = renew => stored, never = complain => never }
    }

    async fn obtain(
        &self,
        duty: &Duty,
        hub: &Endpoint,
        standing: &RefCell<String>,
    ) -> Result<(Vec<(&str, String)>, Timestamp)> {
        let (member, client) = (self.member_key(&duty.addon), self.link.hub);
        let context = json!({"user": "default-auth", "namespace": "configuration"});
        let kubeconfig = |user| ("kubeconfig", hub.kubeconfig_with("default-context", context, user));
        let Task::Certificate { signer, user, groups, units } = &duty.task else {
            let lifetime = Duration::from_secs(self.link.settings.addon_token_seconds.unwrap_or(YEAR));
            let token = account::token(client, &identity::account(&member), lifetime).await?;
            return Ok((
                vec![("token", token.token), kubeconfig(json!({"tokenFile": "token"}))],
                token.expires,
            ));
        };

        let (key, host) = (certificate::new_key().map_err(unusable)?, identity::host(&duty.addon));
        let request =
            certificate::request(Name { user, groups, units, host: Some(&host) }, &key).map_err(unusable)?;
        let labels = json!({CLUSTER_NAME: member.namespace, label::NAME: member.name});
        let csr = json!({
            "metadata": {"generateName": format!("addon-{}-{}-", member.namespace, member.name), "labels": labels},
            "spec": {"request": BASE64_STANDARD.encode(request), "signerName": signer, "usages": USAGES,
                     "expirationSeconds": self.link.settings.credential_seconds},
        });
        let resource = Discovery::new(client).served(CSR).await?;
        let name = client.ask::<Object>(&Request::create(&resource, "", &csr)).await?.metadata.name;
        let (chain, expires) = outcome(client, &resource, &name, |progress| {
            standing.replace(match progress {
                Progress::Pending => format!(
                    "signing request {name} is not approved. Check that the add-on's manager runs on the hub"
                ),
                Progress::Refused(why) => format!(
                    "signing request {name} was refused ({why}). Delete it on the hub to have another made"
                ),
                _ => format!("signing request {name} is approved, and signer {signer} has not signed it"),
            });
        })
        .await?;
        let mut values =
            vec![("tls.crt", chain), ("tls.key", certificate::key_text(&key).map_err(unusable)?)];
        values.extend(
            (signer == CLIENT_SIGNER)
                .then(|| kubeconfig(json!({"client-certificate": "tls.crt", "client-key": "tls.key"}))),
        );
        Ok((values, expires))
    }

    async fn store(
        &self,
        duty: &Duty,
        hub: &Endpoint,
        secrets: &Cache<Secret>,
        values: Vec<(&str, String)>,
        expires: Timestamp,
    ) -> Result<(), Error> {
        let cluster = &self.link.settings.cluster_name;
        let values = values.into_iter().chain([("cluster-name", cluster.clone())]);
        let data: Data = values.map(|(name, value)| (name.into(), BASE64_STANDARD.encode(value))).collect();
        let record = Record {
            version: VERSION,
            hub: self.link.author.hub_hash.clone(),
            hash: self.hash(duty, hub, &data),
            issued: whole_seconds(Timestamp::now()),
            expires,
        };
        let metadata = json!({
            "name": duty.place.name,
            "labels": {label::MADE: "true", label::NAME: duty.addon, CLUSTER_NAME: cluster},
            "annotations": {annotation::RECORD: json!(record).to_string()},
        });
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        let request = match secrets.get(&duty.place)? {
            None => Request::create(SECRET, &duty.place.namespace, &secret),
            Some(old) => {
                old.data
                    .keys()
                    .filter(|it| !data.contains_key(*it))
                    .for_each(|it| secret["data"][it] = json!(null));
                Request::merge(SECRET, &duty.place, &secret)
            }
        };
        secrets.write(&request).await?;
        tracing::info!(
            "add-on {}: stored credentials in Secret {}, valid until {expires}",
            duty.addon,
            duty.place
        );
        Ok(())
    }
}
