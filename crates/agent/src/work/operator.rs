//! The readiness of a delivered catalog, extension or release, which the installer has judged already.

use muster_api::operator::{GROUP, Outcome, outcome};
use muster_api::release::names::condition::HEALTHY;
use muster_api::release::version::ClusterVersion;
use muster_api::{Conditions, Kind, Resource};
use muster_diagnose::health::{Cause, Readiness};
use muster_fleet::work::status::Health;
use serde::Deserialize;
use serde_json::Value;

/// The installer's causes that a work passes on as they are, beside the diagnoser's.
const CAUSES: &str = "ImageUnsigned CatalogInvalid DependencyMissing DependencyUnsatisfied BundleInvalid \
    BundleUnsupported InvalidConfiguration CrdUpgradeUnsafe UpgradeFailed ProgressDeadlineExceeded";

pub fn readiness(resource: &Resource, object: &Value) -> Option<Readiness> {
    if resource.group != GROUP || !["ClusterCatalog", "ClusterExtension"].contains(&&*resource.kind) {
        return None;
    }
    let conditions = Conditions::deserialize(&object["status"]["conditions"]).unwrap_or_default();
    Some(match outcome(&conditions, object["metadata"]["generation"].as_i64()?) {
        None => Readiness::Settling(
            "has not been judged since it changed; check that an installer runs on the cluster".into(),
        ),
        Some(Outcome::Ready) => Readiness::Ready,
        Some(Outcome::Underway(message) | Outcome::Applied(None, message)) => {
            Readiness::Settling(format!("is not ready: {message}"))
        }
        Some(Outcome::Stuck(cause, message) | Outcome::Applied(Some(cause), message)) => {
            let diagnosed = muster_diagnose::Cause::from_reason(cause).map(muster_diagnose::Cause::reason);
            let code = diagnosed.or(CAUSES.split(' ').find(|known| *known == cause)).unwrap_or("NotReady");
            Readiness::Failed(Cause { code, remedy: "" }, format!("is failing: {message}"))
        }
    })
}

/// The diagnoser is not asked again: it would blame a correction for what that has yet to reach.
pub fn release_health(resource: &Resource, object: &Value) -> Option<Health> {
    let version =
        (resource == ClusterVersion::RESOURCE).then(|| ClusterVersion::deserialize(object).ok())??;
    let status = &version.status;
    if version.is_foreign() || version.spec.desired_update.is_none() {
        return None;
    }
    Some(match status.condition(HEALTHY).filter(|_| version.is_answered()) {
        None => Health::Settling(
            "The release has not been taken up; check that an installer runs on the cluster".into(),
        ),
        Some(health) if health.is(true) => Health::Ready,
        Some(health) if health.is(false) => {
            let cause =
                muster_diagnose::Cause::from_reason(&health.reason).map(muster_diagnose::Cause::reason);
            Health::Failed(cause.unwrap_or("NotReady"), health.message.clone())
        }
        Some(health) => Health::Settling(health.message.clone()),
    })
}
