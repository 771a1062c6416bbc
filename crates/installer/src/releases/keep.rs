//! ClusterOperators: making them ahead of their components, waiting for them, and writing the status of
//! those whose components have no code to do that.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::release::names::OPERATOR_VERSION;
use muster_api::release::names::annotation::KEEP_STATUS;
use muster_api::release::names::condition::{AVAILABLE, DEGRADED, PROGRESSING, UPGRADEABLE};
use muster_api::release::operator::{ClusterOperator, ClusterOperatorStatus, OperandVersion, RelatedObject};
use muster_api::release::{self, StatusCondition};
use muster_api::{Key, Kind};
use muster_catalog::release::Manifest;
use muster_catalog::release::gate::{self, Effect};
use muster_catalog::release::plan::{Component, Level, Mode};
use muster_runtime::apply::Place;
use muster_runtime::{Request, Result};
use serde::Deserialize;
use serde_json::json;

use super::hold::Hold;
use super::standing::Standing;
use super::walk::Walk;
use crate::health::Health;

fn declared(manifest: &Manifest) -> ClusterOperatorStatus {
    ClusterOperatorStatus::deserialize(&manifest.object["status"]).unwrap_or_default()
}

/// Those of the manifest, or if it has none the component's workloads.
fn related(manifest: &Manifest, component: &Component) -> Vec<RelatedObject> {
    let mut related = declared(manifest).related_objects;
    if related.is_empty() {
        let workloads = component.steps.iter().filter(|(_, it)| it.is_workload()).map(|(_, it)| it.id());
        related.extend(workloads.map(|id| RelatedObject {
            group: id.group.into(),
            resource: id.kind.to_lowercase() + "s",
            namespace: if id.namespace.is_empty() { "default" } else { id.namespace }.into(),
            name: id.name.into(),
        }));
    }
    related
}

impl Walk<'_> {
    fn operator(&self, manifest: &Manifest) -> Result<Arc<ClusterOperator>> {
        Ok(self.all.operators.get(&Key::global(manifest.id().name))?.unwrap_or_default())
    }

    async fn write(&self, operator: &ClusterOperator, status: &ClusterOperatorStatus) -> Result<()> {
        if *status != operator.status && !operator.metadata.uid.is_empty() {
            self.all.operators.write(&Request::amend(operator, json!({"status": status})).status()).await?;
        }
        Ok(())
    }

    /// So that a component which never starts still has a place from which its objects can be found.
    pub async fn precreate(&self, manifest: &Manifest, component: &Component<'_>) -> Result<()> {
        let mut operator = self.operator(manifest)?;
        if operator.metadata.uid.is_empty() {
            let (resource, meta) = (ClusterOperator::RESOURCE, &manifest.object["metadata"]);
            let object = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "spec": {},
                "metadata": {"name": meta["name"], "labels": meta["labels"], "annotations": meta["annotations"]}});
            operator = self.all.operators.write(&Request::create(resource, "", &object)).await?;
        }
        // It tells later releases whose status this is.
        if manifest.is_kept() != (operator.metadata.annotation(KEEP_STATUS) == Some("true")) {
            let patch =
                json!({"metadata": {"annotations": {KEEP_STATUS: manifest.is_kept().then_some("true")}}});
            operator = self.all.operators.write(&Request::amend(&*operator, patch)).await?;
        }
        if operator.status != ClusterOperatorStatus::default() {
            return Ok(());
        }
        let related_objects = related(manifest, component);
        self.write(&operator, &ClusterOperatorStatus { related_objects, ..Default::default() }).await
    }

    /// For an operator that writes its own status.
    pub async fn await_operator(
        &self,
        index: usize,
        manifest: &Manifest,
        component: &Component<'_>,
    ) -> Result<Option<Hold>> {
        let (operator, expected, id) = (self.operator(manifest)?, declared(manifest).versions, manifest.id());
        let judge = |waited| gate::judge(id.name, &expected, &operator.status, self.mode, waited);
        let Some(waited) = judge(Duration::ZERO).map(|_| self.waited(index)) else { return Ok(None) };
        let Some(found) = judge(waited) else { return Ok(None) };
        found.worsens.into_iter().for_each(|limit| self.wake_in(limit.saturating_sub(waited)));
        let mut hold = Hold::new(id, found.what, found.reason, found.effect);
        if found.reason == gate::NO_VERSIONS {
            return Ok(Some(Hold { lasting: true, ..hold }));
        }
        let place =
            Place { resource: ClusterOperator::RESOURCE.clone().into(), key: operator.metadata.key() };
        // Its spec never changes, so each release makes it a new question.
        let object = json!({"metadata": {"uid": operator.metadata.uid, "generation": self.accepted.record.hash},
                            "status": {"relatedObjects": operator.status.related_objects}});
        let below = self.diagnose(&place, &object, &Health::Settling(String::new()));
        let own = self.standing(component, false).await?.cause;
        hold.cause = below.filter(|(_, message)| !self.is_yet_to_change(manifest, message)).or(own);
        hold.lasting = self.outlasts(waited, found.admitted);
        if hold.lasting && hold.cause.is_none() {
            hold.what += ". No fault was found in its related objects, so read the operator's own log";
        }
        Ok(Some(hold))
    }

    /// Whether a finding is about a workload of a later level, which this very update may be about to mend.
    fn is_yet_to_change(&self, waiting: &Manifest, message: &str) -> bool {
        let later =
            self.levels.iter().filter(|level| level.name > waiting.position().0).flat_map(Level::steps);
        let mut workloads = later.filter(|(_, it)| it.is_workload());
        self.mode == Mode::Updating && workloads.any(|(_, it)| message.contains(&format!("{} ", it.id())))
    }

    /// For a component whose level has not come yet. It keeps its version, but its health may change.
    pub async fn observe(&self, component: &Component<'_>) -> Result<()> {
        for &(index, manifest) in component.steps.iter().filter(|(_, it)| it.is_kept()) {
            if !self.operator(manifest)?.status.conditions.is_empty() {
                self.keep(index, manifest, component, false).await?;
            }
        }
        Ok(())
    }

    /// Writes the status from the component's workloads. `applied` says that those are this release's.
    pub async fn keep(
        &self,
        index: usize,
        manifest: &Manifest,
        component: &Component<'_>,
        applied: bool,
    ) -> Result<Option<Hold>> {
        let (operator, steady) = (self.operator(manifest)?, self.mode == Mode::Steady);
        let mut expected = declared(manifest).versions;
        if expected.iter().all(|it| it.name != OPERATOR_VERSION) {
            let version = self.accepted.payload.version.clone();
            expected.insert(0, OperandVersion { name: OPERATOR_VERSION.into(), version });
        }
        let behind = operator.status.versions != expected;
        let standing = self.standing(component, applied && (behind || !steady)).await?;
        let mut status =
            kept(&operator.status, &standing, (applied && behind).then_some(&expected), Timestamp::now());
        status.related_objects = related(manifest, component);
        let was_degraded = operator.status.condition(DEGRADED).is_some_and(|it| it.is(true));
        if !(was_degraded
            && standing.cause.is_none()
            && standing.unsettled.is_some()
            && self.is_undiagnosed())
        {
            self.write(&operator, &status).await?;
        }

        let Standing { unsettled, cause, .. } = standing;
        if !applied || (unsettled.is_none() && cause.is_none()) {
            return Ok(None);
        }
        let down = !status.condition(AVAILABLE).is_some_and(|it| it.is(true));
        let (reason, state) = match &cause {
            _ if down => (gate::NOT_AVAILABLE, "is not available"),
            Some(_) => (gate::IS_DEGRADED, "is degraded"),
            None => (gate::UPDATING, "is rolling out"),
        };
        let effect = match steady {
            true if down => Effect::Fails,
            true => Effect::Reported,
            false => Effect::Waits,
        };
        let why = unsettled.filter(|_| cause.is_none()).map(|why| format!(": {why}")).unwrap_or_default();
        let lasting = self.outlasts(self.waited(index), false);
        let hold =
            Hold { cause, lasting, ..Hold::new(manifest.id(), format!("{state}{why}"), reason, effect) };
        Ok(Some(self.timed(index, hold)))
    }
}

/// `moving` holds the versions that it is being moved to, if it is.
fn kept(
    old: &ClusterOperatorStatus,
    Standing { available, unsettled, cause }: &Standing,
    moving: Option<&Vec<OperandVersion>>,
    now: Timestamp,
) -> ClusterOperatorStatus {
    const FINE: &str = "AsExpected";
    let (mut status, busy) = (old.clone(), unsettled.as_deref().unwrap_or_default());
    if let Some(versions) = moving.filter(|_| unsettled.is_none() && cause.is_none()) {
        status.versions.clone_from(versions);
    }
    // A workload that stops its pods before it starts others has not broken.
    let replacing =
        moving.is_some() && cause.is_none() && old.condition(AVAILABLE).is_some_and(|it| it.is(true));
    let conditions = [
        match cause {
            _ if *available || replacing => (AVAILABLE, true, FINE, ""),
            Some((reason, message)) => (AVAILABLE, false, reason.as_str(), message.as_str()),
            None => (AVAILABLE, false, "NoPodAvailable", busy),
        },
        (PROGRESSING, unsettled.is_some(), if unsettled.is_some() { "RollingOut" } else { FINE }, busy),
        cause
            .as_ref()
            .map_or((DEGRADED, false, FINE, ""), |(reason, message)| (DEGRADED, true, reason, message)),
    ];
    for (kind, holds, reason, message) in conditions {
        release::set(&mut status.conditions, StatusCondition::new(kind, holds, reason, message), now);
    }
    // An administrator may set this one to hold updates back.
    if old.condition(UPGRADEABLE).is_none() {
        release::set(&mut status.conditions, StatusCondition::new(UPGRADEABLE, true, FINE, ""), now);
    }
    status
}

#[test]
fn a_kept_operator_has_its_new_version_only_once_all_is_well() {
    let versions =
        |version: &str| vec![OperandVersion { name: OPERATOR_VERSION.into(), version: version.into() }];
    let (now, well) = (Timestamp::UNIX_EPOCH, Standing { available: true, ..Standing::default() });
    let old = kept(&ClusterOperatorStatus::default(), &well, Some(&versions("1")), now);
    let (busy, cause) = (|| Some("busy".to_owned()), || Some(("PortInUse".to_owned(), "8080".to_owned())));
    for (available, unsettled, cause, moving, expected) in [
        (true, None, None, true, "2 True False False"),
        (true, None, None, false, "1 True False False"),
        (false, busy(), None, true, "1 True True False"),
        (false, busy(), None, false, "1 False True False"),
        (false, busy(), cause(), true, "1 False True True"),
        (true, None, cause(), true, "1 True False True"),
    ] {
        let new =
            kept(&old, &Standing { available, unsettled, cause }, moving.then_some(&versions("2")), now);
        let states =
            [AVAILABLE, PROGRESSING, DEGRADED].map(|kind| new.condition(kind).unwrap().status.as_str());
        assert_eq!(format!("{} {}", new.versions[0].version, states.join(" ")), expected);
    }
}
