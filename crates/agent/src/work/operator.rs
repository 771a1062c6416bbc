//! The readiness of a delivered catalog or extension, which the installer has judged already.

use muster_api::operator::{GROUP, Outcome, outcome};
use muster_api::{Conditions, Resource};
use muster_diagnose::health::{Cause, Readiness};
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
