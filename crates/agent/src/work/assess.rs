//! What a work reports about one object: feedback, conditions made by rule, and health.

use std::sync::Arc;

use muster_api::Truth;
use muster_api::names::work::HEALTHY;
use muster_diagnose::health::{Cause, Readiness, readiness};
use muster_fleet::apply::{Live, comes_last};
use muster_fleet::work::feedback::Feedback;
use muster_fleet::work::policy::setting;
use muster_fleet::work::rules;
use muster_fleet::work::status::{Drift, Health};
use muster_runtime::apply::{Field, Place};
use muster_runtime::collect::Opinion;

use super::Works;
use super::item::Item;
use super::object::Round;

const MISCONFIGURED: Cause = Cause { code: "ManifestInvalid", remedy: "" };
const MISSING: Cause = Cause { code: "ObjectMissing", remedy: "Restore it, or let the work repair drift" };

impl Works<'_> {
    /// A health that the item has already is a failure to apply it, and stands.
    pub(super) async fn assess(
        &self,
        round: &Round<'_>,
        place @ Place { resource, key }: &Place,
        live: Option<&Arc<Live>>,
        item: &mut Item,
    ) {
        let spec = &round.work.spec;
        let asked = setting(spec, resource, key, |config| {
            Some(&config.feedback_rules[..]).filter(|rules| !rules.is_empty())
        });
        let ruled = setting(spec, resource, key, |config| {
            Some(&config.condition_rules[..]).filter(|rules| !rules.is_empty())
        });
        let Some(live) = live else {
            // A finished object may be cleared away. What it ended with stays on record, or it would run again.
            if ruled.is_some() && round.previous.is_complete(&item.outcome.meta) {
                return;
            }
            (item.outcome.feedback, item.outcome.rule_made) =
                (Some(Feedback { asked: asked.is_some(), ..Feedback::default() }), Some(Vec::new()));
            if item.outcome.health.is_none() {
                item.unhealthy(
                    matches!(item.outcome.drift, Drift::Reported(_)).then_some(MISSING),
                    "does not exist",
                );
            }
            return;
        };

        let mut object = live.value();
        if let Some(fields) = object.as_object_mut() {
            // Lists of built-in kinds leave these out.
            fields.extend([
                ("apiVersion".into(), resource.api_version().into()),
                ("kind".into(), resource.kind.as_ref().into()),
            ]);
            if item.sealed {
                fields.remove("data");
            }
        }
        let ((asked_at, asked), (ruled_at, ruled)) = (asked.unwrap_or_default(), ruled.unwrap_or_default());
        let (mut feedback, judged) =
            (Feedback::read(asked, resource, &object), rules::evaluate(ruled, resource, &object));
        for (place, way) in std::mem::take(&mut feedback.unmatched) {
            if let Field::Lacking(name) = self.schemas.field(resource, &way).await {
                feedback.errors.push(format!("{place}: a {} has no field {name:?} there", resource.kind));
            }
        }
        let error = feedback
            .errors
            .first()
            .map(|why| (asked_at, why))
            .or(judged.errors.first().map(|why| (ruled_at, why)));
        let error =
            error.map(|(index, why)| format!("cannot be reported on: manifestConfigs[{index}].{why}"));
        (item.outcome.feedback, item.outcome.rule_made) = (Some(feedback), Some(judged.conditions));
        if item.outcome.health.is_some() {
            return;
        }

        if let Some(health) = super::operator::release_health(resource, &object) {
            return item.outcome.health = Some(health);
        }
        let by_installer = super::operator::readiness(resource, &object);
        let readiness = by_installer.unwrap_or_else(|| readiness(&resource.group, &resource.kind, &object));
        let opinion =
            self.inquiry.consult(&round.work.metadata.name, place, &object, readiness == Readiness::Ready);
        item.suspect = (opinion != Opinion::Closed).then(|| place.clone());
        let was_failing = || {
            let health =
                round.previous.get(&item.outcome.meta).and_then(|entry| entry.conditions.get(HEALTHY));
            health.is_some_and(|it| {
                it.status == Truth::False && it.observed_generation == Some(round.work.metadata.generation)
            })
        };
        match opinion {
            Opinion::Found(reason, message) => {
                return item.outcome.health = Some(Health::Failed(reason, message));
            }
            // What the status says stands until the diagnoser has had its say, as after a restart.
            Opinion::Pending if was_failing() => return,
            _ => {}
        }

        match (readiness, error) {
            (Readiness::Failed(cause, what), _) => item.unhealthy(Some(cause), &what),
            (_, Some(error)) => item.unhealthy(Some(MISCONFIGURED), &error),
            (Readiness::Settling(what), _) => item.unhealthy(None, &what),
            (Readiness::Ready, _) => {
                // A custom kind that has conditions is not ready just because nobody has written any yet.
                let custom = comes_last(&resource.group, &resource.kind) && resource.group.contains('.');
                let silent = custom && object["status"].as_object().is_none_or(|status| status.is_empty());
                if silent
                    && self.schemas.field(resource, &["status".into(), "conditions".into()]).await
                        == Field::Declared
                {
                    item.unhealthy(None, "has no status yet; check that its controller is running");
                } else {
                    item.outcome.health = Some(Health::Ready);
                }
            }
        }
    }
}
