//! ClusterOperators that the installer kept for a component which the release no longer has.

use jiff::Timestamp;
use muster_api::release::names::OPERATOR_VERSION;
use muster_api::release::names::annotation::KEEP_STATUS;
use muster_api::release::names::condition::{AVAILABLE, DEGRADED, PROGRESSING};
use muster_api::release::operator::{ClusterOperator, ClusterOperatorStatus, OperandVersion};
use muster_api::release::{self, StatusCondition};
use muster_catalog::release::{Manifest, Payload};
use muster_runtime::{Request, Result};
use serde_json::json;

use super::Releases;

impl Releases<'_> {
    /// Nothing may delete them unasked, and their last word must not stand for ever.
    pub(super) async fn retire_dropped(&self, release: &Payload) -> Result<()> {
        for operator in self.operators.all().iter().filter(|it| is_dropped(it, release)) {
            let status = retired(&operator.status, Timestamp::now());
            if status != operator.status {
                let mut patch = json!({"status": status});
                patch["status"]["relatedObjects"] = json!(null);
                self.operators.write(&Request::amend(&**operator, patch).status()).await?;
            }
        }
        Ok(())
    }
}

fn is_dropped(operator: &ClusterOperator, release: &Payload) -> bool {
    let is_its = |it: &Manifest| it.is_operator() && it.id().name == operator.metadata.name;
    operator.metadata.annotation(KEEP_STATUS) == Some("true") && !release.manifests.iter().any(is_its)
}

fn retired(old: &ClusterOperatorStatus, now: Timestamp) -> ClusterOperatorStatus {
    let mut status = ClusterOperatorStatus { related_objects: Vec::new(), ..old.clone() };
    let message =
        "The release no longer has this component, so it is not watched. This object may be deleted";
    for (kind, holds) in [(AVAILABLE, true), (PROGRESSING, false), (DEGRADED, false)] {
        release::set(&mut status.conditions, StatusCondition::new(kind, holds, "NotInRelease", message), now);
    }
    if status.version_of(OPERATOR_VERSION).is_none() {
        status.versions = vec![OperandVersion { name: OPERATOR_VERSION.into(), version: "none".into() }];
    }
    status
}

#[test]
fn a_retired_operator_has_no_ailment_and_is_written_once() {
    let now = Timestamp::UNIX_EPOCH;
    let broken = [(AVAILABLE, false), (DEGRADED, true)]
        .map(|(kind, it)| StatusCondition::new(kind, it, "PortInUse", ""));
    let status = retired(&ClusterOperatorStatus { conditions: broken.into(), ..Default::default() }, now);
    assert_eq!((status.ailment(), &retired(&status, Timestamp::MAX)), (None, &status));
}
