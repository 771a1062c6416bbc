//! Approves the signing requests of templates' members, and signs those for a template's own authority.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use muster_api::Key;
use muster_api::addon::names::{MANAGER_ACCOUNT, label};
use muster_api::addon::template::TemplateSigner;
use muster_api::builtin::SECRET;
use muster_api::csr::{Csr, Progress};
use muster_api::data::Secret;
use muster_api::names::label::CLUSTER_NAME;
use muster_api::names::place::HUB_NAMESPACE;
use muster_fleet::addon::plan::Order;
use muster_fleet::addon::{config, identity};
use muster_fleet::registration::ration::LATER;
use muster_runtime::{Request, Result, certificate, jitter};
use serde::Deserialize;
use serde_json::json;

use super::install::manager;
use super::member::RETRY;
use super::{Controller, Task, Template};
use crate::approval::approve;

const LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// For clocks that are behind.
const BACKDATING: SignedDuration = SignedDuration::from_mins(5);

/// A request is kept only until it is signed or refused, with its member as `cluster/add-on`.
#[derive(Deserialize)]
#[serde(from = "Csr")]
pub struct Open(Option<Box<Details>>);

struct Details {
    csr: Csr,
    member: String,
    /// Its flaw has been logged.
    told: AtomicBool,
}

fn member_of(csr: &Csr) -> Key {
    let [cluster, addon] = [CLUSTER_NAME, label::NAME].map(|it| csr.metadata.label(it).unwrap_or_default());
    Key::new(cluster, addon)
}

impl From<Csr> for Open {
    fn from(mut csr: Csr) -> Self {
        csr.metadata.annotations.clear();
        let member = member_of(&csr).to_string();
        Self(
            matches!(csr.status.progress(), Progress::Pending | Progress::Approved)
                .then(|| Details { csr, member, told: false.into() }.into()),
        )
    }
}

impl Open {
    pub fn member(&self) -> Option<&str> {
        self.0.as_ref().map(|it| it.member.as_str())
    }

    pub fn signer(&self) -> &str {
        self.0.as_ref().map_or("", |it| &it.csr.spec.signer_name)
    }

    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("", |it| &it.csr.metadata.name)
    }
}

impl Controller<'_> {
    pub(super) async fn answer(&self, name: &str) -> Result<Option<Duration>> {
        let open = self.requests.get(&Key::global(name))?;
        let Some(Details { csr, told, .. }) = open.as_ref().and_then(|it| it.0.as_deref()) else {
            return Ok(None);
        };
        if csr.status.progress() == Progress::Pending && !self.rations.lock().draw_for(csr, Instant::now()) {
            return Ok(Some(jitter(LATER)));
        }
        let member = member_of(csr);
        let vet = |template: Template| {
            let registrations = identity::registrations(&template.object.spec, &member).unwrap_or_default();
            identity::vet(csr, &member, &registrations).map(|()| template)
        };
        let template = match self.templates_of(&member)?.into_iter().map(vet).reduce(Result::or) {
            Some(Ok(template)) => template,
            Some(Err(flaw)) if !told.swap(true, Ordering::Relaxed) => {
                let Key { namespace: cluster, name: addon } = member;
                tracing::warn!(
                    "signing request {name} for add-on {addon} on {cluster} stays pending: {flaw}"
                );
                return Ok(None);
            }
            _ => return Ok(None),
        };
        if csr.status.progress() == Progress::Pending {
            let message = "The cluster's agent asks for exactly what the add-on's template says";
            return approve(
                self.client,
                &self.request_kind,
                csr,
                "AutoApprovedByHubCSRApprovingController",
                message,
            )
            .await
            .map(|()| None);
        }
        let Some(signer) = identity::signer(&template.object.spec, &csr.spec.signer_name) else {
            return Ok(None);
        };
        let refusal = self.sign(csr, signer, &member).await?;
        let before = match &refusal {
            Some(why) => self.unsigned.lock().insert(member.clone(), why.clone()),
            None => self.unsigned.lock().remove(&member),
        };
        (before != refusal).then(|| self.wake(Task::Member(member)));
        Ok(refusal.map(|_| RETRY))
    }

    /// Those that a member may have certificates by. One that is held back still runs an earlier one. Where the
    /// hub has only the status to tell which, that must be a template of this add-on.
    fn templates_of(&self, key: &Key) -> Result<Vec<Template>> {
        let is_accepted = self
            .shared
            .clusters
            .get(&Key::global(&key.namespace))?
            .is_some_and(|it| it.spec.hub_accepts_client);
        let ordered = self.order(key)?.filter(|(offer, _)| is_accepted && config::is_templated(offer));
        let (Some(member), Some((_, Some(Order::Keep { wanted, hold, .. })))) =
            (self.members.get(key)?, ordered)
        else {
            return Ok(Vec::new());
        };
        let stated = self.template(&config::given(&member.status))?;
        let stated = stated.filter(|it| hold.is_some() && it.object.spec.addon_name == key.name);
        let running = self.delivered.lock().get(key).cloned().or(stated);
        Ok(running.into_iter().chain(self.template(&wanted)?).collect())
    }

    /// Returns why it cannot, if so. The authority is read anew each time, and never kept.
    async fn sign(&self, csr: &Csr, signer: &TemplateSigner, member: &Key) -> Result<Option<String>> {
        let namespace =
            Some(&*signer.signing_ca.namespace).filter(|it| !it.is_empty()).unwrap_or(HUB_NAMESPACE);
        let place = Key::new(namespace, &signer.signing_ca.name);
        let cannot = |why: &str| {
            Ok(Some(format!("The hub cannot sign as {} with Secret {place}: {why}", signer.signer_name)))
        };
        let secret = match self.client.acting_as(&manager()).get::<Secret>(SECRET, &place).await {
            Ok(Some(secret)) => secret,
            Ok(None) => return cannot("there is no such Secret"),
            Err(error) if error.code() == Some(403) => {
                return cannot(&format!(
                    "it may not read it. Give ServiceAccount {HUB_NAMESPACE}/{MANAGER_ACCOUNT} the right to get it"
                ));
            }
            Err(error) => return Err(error),
        };
        let [certificate, key] = ["tls.crt", "tls.key"].map(|it| secret.text(it).unwrap_or_default());
        let (request, now) =
            (BASE64_STANDARD.decode(&csr.spec.request).unwrap_or_default(), Timestamp::now());
        match certificate::issue(
            &request,
            &identity::host(&member.name),
            [&certificate, &key],
            [now - BACKDATING, now + LIFETIME],
        ) {
            Ok(issued) => {
                let patch =
                    csr.metadata.guard(json!({"status": {"certificate": BASE64_STANDARD.encode(issued)}}));
                self.requests
                    .write(&Request::merge(&self.request_kind, &csr.metadata.key(), &patch).status())
                    .await
                    .map(|_| None)
            }
            Err(why) => cannot(why),
        }
    }
}
