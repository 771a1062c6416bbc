//! Asks the cluster, before anything changes, whether it would take an extension's objects.

use futures::future::{join_all, try_join_all};
use muster_api::builtin::{CRD, NAMESPACE, SERVICE_ACCOUNT};
use muster_api::names::annotation::ADOPT;
use muster_api::operator::names::label::{OWNER_KIND, OWNER_NAME};
use muster_api::{Key, Meta, Object, Resource};
use muster_catalog::bundle::name_of;
use muster_catalog::{crd, items, listed};
use muster_fleet::apply::{Desired, is_owned};
use muster_runtime::apply::{Failure, Lack, Target};
use muster_runtime::{Request, account};
use serde_json::{Value, json};

use super::rights::{self, Held};
use super::wishes::Wishes;
use super::{MANAGER, Round};
use crate::trouble::Trouble;

const RULES_REVIEW: &Resource = &Resource::cluster_scoped(
    "authorization.k8s.io",
    "v1",
    "SelfSubjectRulesReview",
    "selfsubjectrulesreviews",
);

impl Round<'_> {
    /// The namespace and the account.
    pub async fn check_ground(&self, wishes: &Wishes) -> Result<(), Trouble> {
        let (client, spec) = (self.all.client, &self.extension.spec);
        let namespace = &spec.namespace;
        if client.get::<Object>(NAMESPACE, &Key::global(namespace)).await?.is_none() {
            if !wishes.create_namespace {
                let message = format!("namespace {namespace:?} does not exist; create it");
                return Err(
                    Trouble::new("NamespaceMissing", message).lacking(Lack::Namespace(namespace.clone()))
                );
            }
            self.actor.client.send(&Request::create(NAMESPACE, "", &account::namespace(namespace))).await?;
        }
        match spec.account().map(|name| Key::new(namespace, name)) {
            Some(key) if client.get::<Object>(SERVICE_ACCOUNT, &key).await?.is_none() => Err(Trouble::new(
                "ServiceAccountMissing",
                format!("ServiceAccount {key} does not exist; create it, or leave serviceAccount out"),
            )),
            _ => Ok(()),
        }
    }

    pub async fn preflight(&self, objects: &mut [Value]) -> Result<(), Trouble> {
        let targets = self.targets(objects).await?;
        let found = try_join_all(targets.iter().map(|target| self.all.engine.fetch(&target.place))).await?;
        let existing =
            || targets.iter().zip(&found).filter_map(|(target, live)| Some((target, live.as_ref()?)));
        if self.extension.spec.checks_crds() {
            let old: Vec<_> = existing()
                .filter(|(target, _)| *target.place.resource == *CRD)
                .map(|(_, live)| live.value())
                .collect();
            let new: Vec<_> = objects.iter().filter(|object| object["kind"] == *CRD.kind).cloned().collect();
            let problems = crd::upgrade_problems(&old, &new);
            if !problems.is_empty() {
                let remedy =
                    "choose another version, or set install.preflight.crdUpgradeSafety.enforcement to None";
                return Err(Trouble::new(
                    "CrdUpgradeUnsafe",
                    format!("the CRD upgrade is unsafe; {remedy}: {}", problems.join("; ")),
                ));
            }
        }
        let taken: Vec<_> = existing()
            .filter_map(|(target, live)| Some(format!("{} {}", target.place, self.claim(&live.meta())?)))
            .collect();
        if !taken.is_empty() {
            let remedy = format!(
                "remove what is in the way; the annotation {ADOPT}=always takes over what no extension owns"
            );
            return Err(Trouble::new("OwnershipConflict", format!("{}; {remedy}", listed(taken))));
        }
        self.check_rights(&targets).await?;
        match self.rehearse(&targets).await {
            Err(trouble) if trouble.message.contains("field not declared in schema") => {
                for target in
                    targets.iter().filter(|target| trouble.message.contains(&format!("{}: ", target.place)))
                {
                    self.shed_unknown_fields(target, objects).await;
                }
                self.rehearse(&self.targets(objects).await?).await
            }
            outcome => outcome,
        }
    }

    async fn shed_unknown_fields(&self, target: &Target, objects: &mut [Value]) {
        let Target { place, desired } = target;
        let same = |object: &&mut Value| {
            ["apiVersion", "kind"].iter().all(|key| object[key] == desired.body[key])
                && name_of(object) == place.key.name
        };
        self.actor.engine.shed_unknown_fields(target, objects.iter_mut().filter(same)).await;
    }

    /// Without those whose kind the bundle itself brings.
    async fn targets(&self, objects: &[Value]) -> Result<Vec<Target>, Trouble> {
        let (mut targets, mut unknown) = (Vec::new(), std::collections::BTreeSet::new());
        for object in objects {
            let desired =
                Desired::parse(object.clone()).map_err(|cause| Trouble::new("ManifestInvalid", cause))?;
            let brought = objects.iter().any(|crd| {
                crd["spec"]["group"] == desired.group && crd["spec"]["names"]["kind"] == desired.kind
            });
            let kind = format!("{} ({})", desired.kind, muster_catalog::text(&object["apiVersion"]));
            match self.all.engine.resolve(desired).await {
                Ok(target) => targets.push(target),
                Err(Failure::Lacks { .. }) => unknown.extend((!brought).then_some(kind)),
                Err(failure) => return Err(Trouble::of_apply(kind, &failure)),
            }
        }
        if unknown.is_empty() {
            return Ok(targets);
        }
        let message = format!(
            "the bundle holds kinds that the cluster does not serve: {}; install their CRDs first",
            listed(unknown)
        );
        Err(Trouble::new("ApiNotServed", message).lacking(Lack::Kind))
    }

    /// Why an existing object is not this extension's to change. What a removed extension left is anyone's.
    fn claim(&self, meta: &Meta) -> Option<String> {
        let labelled = meta.label(OWNER_NAME).filter(|_| meta.label(OWNER_KIND) == Some("ClusterExtension"));
        match labelled {
            _ if is_owned(meta, &self.owner) || labelled == Some(&self.owner.name) => None,
            Some(other) if matches!(self.all.cache.get(&Key::global(other)), Ok(None)) => None,
            Some(other) => Some(format!("belongs to the extension {other}")),
            None if self.extension.metadata.annotation(ADOPT) == Some("always") => None,
            None => Some("exists already".into()),
        }
    }

    async fn check_rights(&self, targets: &[Target]) -> Result<(), Trouble> {
        let Some(account) = &self.actor.account else { return Ok(()) };
        let mut held: Held =
            targets.iter().map(|target| (target.place.key.namespace.clone(), Vec::new())).collect();
        for (namespace, rules) in &mut held {
            // A review must name a namespace, and one that cannot exist shows the cluster-wide rules alone.
            let review = json!({"spec": {"namespace": if namespace.is_empty() { "-" } else { namespace }}});
            let answer: Value = self.actor.client.ask(&Request::create(RULES_REVIEW, "", &review)).await?;
            *rules =
                [items(&answer["status"]["resourceRules"]), items(&answer["status"]["nonResourceRules"])]
                    .concat();
            // Another authorizer may allow more than it can list. Then only a rehearsal can tell.
            if answer["status"]["incomplete"] == true && self.rehearse(targets).await.is_ok() {
                return Ok(());
            }
        }
        match rights::missing(targets, &held) {
            none if none.is_empty() => Ok(()),
            lines => Err(Trouble::new(
                "RbacForbidden",
                format!("ServiceAccount {account} lacks these permissions; grant them: {}", lines.join("; ")),
            )),
        }
    }

    async fn rehearse(&self, targets: &[Target]) -> Result<(), Trouble> {
        let refusal = async |Target { place, desired }: &Target| {
            let request = Request::apply(&place.resource, &place.key, &desired.body, MANAGER, true).dry_run();
            let error = self.actor.client.send(&request).await.err()?;
            match error.refusal() {
                Some(refusal) if refusal.code == 404 && refusal.details.kind == "namespaces" => {
                    let message = format!("namespace {:?} does not exist; create it", place.key.namespace);
                    Some(
                        Trouble::new("NamespaceMissing", message)
                            .lacking(Lack::Namespace(place.key.namespace.clone())),
                    )
                }
                // A binding's role is not there yet.
                _ if error.is_not_found() => None,
                _ => Some(Failure::from_error(error))
                    .filter(|failure| !matches!(failure, Failure::Passing(_)))
                    .map(|failure| {
                        let trouble = Trouble::of_apply(place, &failure);
                        Trouble { message: desired.redact(&trouble.message), ..trouble }
                    }),
            }
        };
        let mut troubles = Vec::new();
        for batch in targets.chunks(4) {
            troubles.extend(join_all(batch.iter().map(refusal)).await.into_iter().flatten());
        }
        let mut messages: Vec<_> = troubles.iter().map(|trouble| trouble.message.clone()).collect();
        messages.dedup();
        troubles
            .into_iter()
            .next()
            .map_or(Ok(()), |first| Err(Trouble { message: messages.join("; "), ..first }))
    }
}
