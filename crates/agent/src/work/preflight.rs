//! The check that a work can ask for. While a change would fail, none of it is applied and nothing is
//! pruned, so what is running stays.

use jiff::Timestamp;
use muster_api::Condition;
use muster_api::names::annotation::CHECK;
use muster_api::names::work::{APPLIED, HEALTHY};
use muster_api::work::{ManifestWork, ManifestWorkStatus, StrategyType};
use muster_diagnose::{Cause, Finding};
use muster_fleet::work::policy::setting;
use muster_preflight::{Check, Proposal};
use muster_runtime::Result;
use muster_runtime::apply::{Place, Target};

use super::item::{Item, parse};
use super::{Memory, Works};

/// The reason of `Applied` while a change is held back.
const HELD: &str = "PreflightFailed";

pub struct Objection {
    cause: Cause,
    message: String,
}

impl Objection {
    pub fn status(&self, work: &ManifestWork) -> ManifestWorkStatus {
        let mut status = work.status.clone();
        let held = format!("Nothing of this change is applied, as {CHECK} asks. {}", self.message);
        for condition in [
            Condition::new(APPLIED, false, HELD, held),
            Condition::new(HEALTHY, false, self.cause.reason(), &self.message),
        ] {
            status.conditions.set(condition.at_generation(work.metadata.generation), Timestamp::now());
        }
        status
    }
}

impl Works<'_> {
    pub(super) async fn preflight(
        &self,
        work: &ManifestWork,
        items: &[Item],
        memory: &mut Memory,
    ) -> Result<Option<Objection>> {
        let applied = work.status.conditions.get(APPLIED);
        let begun = applied
            .is_some_and(|it| it.observed_generation == Some(work.metadata.generation) && it.reason != HELD);
        match work.metadata.annotation(CHECK) {
            None | Some("false") => return Ok(None),
            _ if begun || memory.checked => return Ok(None),
            Some("true") => {}
            Some(other) => {
                let message = format!("Annotation {CHECK} is {other:?}; it must be true or false");
                return Ok(Some(Objection { cause: Cause::ManifestInvalid, message }));
            }
        }
        let registries = Some(muster_registry::Settings::of_user().unwrap_or_default());
        let report = Check { cluster: Some(self.cluster), registries, ..Check::default() }
            .run(&proposal(work, items))
            .await?;
        for gap in &report.not_seen {
            tracing::debug!("work {}: {}: {}", work.metadata.name, gap.what, gap.why);
        }
        let firm = report.findings.into_iter().find(Finding::is_firm);
        memory.checked = firm.is_none();
        Ok(firm.map(|finding| Objection { cause: finding.cause, message: finding.message() }))
    }
}

/// What the work would write, with sealed values opened.
fn proposal(work: &ManifestWork, items: &[Item]) -> Proposal {
    let mut proposal = Proposal::new("default");
    for (item, manifest) in items.iter().zip(&work.spec.workload.manifests) {
        let origin = format!("manifest {}", item.ordinal());
        let Some(Target { place: Place { resource, key }, desired }) = &item.target else {
            parse(manifest).into_iter().for_each(|desired| proposal.add(&origin, desired.body));
            continue;
        };
        match setting(&work.spec, resource, key, |config| config.update_strategy.as_ref())
            .map(|(_, it)| it.type_)
        {
            Some(StrategyType::ReadOnly) => {}
            // One that exists already stays as it is, whatever its manifest says.
            Some(StrategyType::CreateOnly) => proposal.promise(&resource.kind, &key.namespace, &key.name),
            _ => proposal.add(&origin, desired.body.clone()),
        }
    }
    proposal
}
