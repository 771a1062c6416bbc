//! A release that is to be asked for, of one installer or of a fleet's.

use std::path::Path;

use muster_api::Kind;
use muster_api::names::annotation::CHECK;
use muster_api::names::label::MANAGED_BY;
use muster_api::operator::names::annotation::CHECK_IMAGES;
use muster_api::release::names::SINGLETON;
use muster_api::release::version::{ClusterVersion, Update};
use muster_catalog::Version;
use muster_catalog::release::Payload;
use muster_diagnose::{Cause, Finding};
use muster_installer::releases::upload::Upload;
use muster_installer::releases::vet;
use muster_preflight::Check;
use muster_runtime::Client;
use serde_json::{Value, json};

use super::{installed, known_edges};
use crate::delivery::parcel::MANAGER;
use crate::global::Global;
use crate::output::{one_line, progress};
use crate::problem::Problem;
use crate::source::{Source, is_image};
use crate::view::findings;

pub const STAYS: &str = "A request that is refused stays, and is granted once nothing speaks against it.";
pub const FORCE: &str =
    "Correct that. --no-check skips the check of its objects, and --force overrules every objection.";

/// What is to be asked of an installer.
pub struct Wish {
    pub update: Update,
    /// `None` if only the installer can read it.
    pub payload: Option<Payload>,
    pub upload: Option<Upload>,
    check: bool,
    check_images: bool,
}

impl Wish {
    pub async fn of(given: &str, force: bool, [check, check_images]: [bool; 2]) -> Result<Self, Problem> {
        let update = Update { force, ..Update::default() };
        let mut wish = Self { update, payload: None, upload: None, check, check_images };
        let is_local = Path::new(given).exists();
        if !is_local && given.parse::<Version>().is_ok() {
            wish.update.version = given.into();
            return Ok(wish);
        }
        let source = match is_local || !is_image(given) {
            true => Source::open(given).await?,
            false => match Source::pull(given).await {
                Err(error) if error.failure().is_none() || error.is_definite() => {
                    return Err(Problem::usage(error));
                }
                // The cluster may have credentials and mirrors that this machine lacks.
                Err(error) => {
                    progress(format_args!("note: only the installer will check it, as from here: {error}"));
                    wish.update.image = given.into();
                    return Ok(wish);
                }
                Ok(source) => source,
            },
        };
        let payload = source.release()?;
        wish.upload = source.pinned().is_none().then(|| Upload::of(&payload)).transpose()?;
        wish.update.image =
            source.pinned().or(wish.upload.as_ref().map(|it| it.image.clone())).unwrap_or_default();
        wish.update.version.clone_from(&payload.version);
        Ok(Self { payload: Some(payload), ..wish })
    }

    pub fn check_size(&self, limit: usize) -> Result<(), Problem> {
        let Some(Upload { bytes, .. }) = self.upload.as_ref().filter(|it| it.bytes > limit) else {
            return Ok(());
        };
        Err(Problem::usage(format!(
            "the release packs to {} KiB, and a folder may take {}",
            bytes >> 10,
            limit >> 10
        ))
        .next("Make it an image, with `muster release build --push`."))
    }

    /// Every field is given, so that nothing of an earlier wish stays, least of all its force.
    pub fn manifest(&self) -> Value {
        let Update { version, image, force, .. } = &self.update;
        let mut annotations = json!({CHECK: self.check.to_string()});
        // Otherwise the installer's own setting counts.
        if !self.check_images {
            annotations[CHECK_IMAGES] = "false".into();
        }
        json!({"apiVersion": ClusterVersion::RESOURCE.api_version(), "kind": ClusterVersion::RESOURCE.kind,
               "metadata": {"name": SINGLETON, "labels": {MANAGED_BY: MANAGER}, "annotations": annotations},
               "spec": {"clusterID": "", "desiredUpdate": {"version": version, "image": image, "force": force}}})
    }

    /// Refuses at once what the installer would refuse. That asks the registries and the update graph too.
    pub async fn check(
        &self,
        mut version: ClusterVersion,
        cluster: Option<&Client>,
        global: &Global,
    ) -> Result<(), Problem> {
        let Some(payload) =
            self.payload.as_ref().filter(|_| version.status.desired.image != self.update.image)
        else {
            return Ok(());
        };
        version.metadata.annotations.insert(CHECK.into(), self.check.to_string());
        let old = installed(cluster, &version).await;
        let mut report = vet(
            old.as_ref(),
            payload,
            &version,
            known_edges(&version),
            Check { cluster, ..Check::default() },
        )
        .await?;
        // It is not applied with these credentials.
        report.findings.retain(|it| it.cause != Cause::RbacForbidden);
        for finding in report.findings.extract_if(.., |it| self.update.force || !Finding::is_firm(it)) {
            progress(format_args!("warning: {}", one_line(&finding.summary)));
        }
        if report.findings.is_empty() {
            return Ok(());
        }
        report.not_seen.clear();
        global.print(&report, || findings::text(&report))?;
        Err(Problem::failed(format!("release {} is refused, and nothing was changed", payload.version))
            .next(FORCE))
    }
}
