//! Which bundle an extension should have next, and when an upgrade is done or has failed.

use std::time::Duration;

use muster_api::operator::extension::{ClusterExtensionSpec, UpgradePolicy};
use muster_catalog::graph::Installed;
use muster_catalog::range::Requested;
use muster_catalog::resolve::{self, Query, Source};
use muster_catalog::{Package, Subject};
use muster_fleet::sha256_hex;
use serde_json::json;

use super::record::Bundle;
use crate::catalogs::Offer;
use crate::health::Health;
use crate::images::Access;
use crate::trouble::{INVALID_CONFIGURATION, PAST_DEADLINE, Stage, Trouble, UNDONE};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub bundle: Bundle,
    pub access: Access,
    /// The versions that will follow it.
    pub later: Vec<String>,
    /// It is running already, and is only to be taken over.
    pub adopting: bool,
}

/// The messages that apply, for the package, the channels and the installed bundle.
pub type Deprecations = [Vec<String>; 3];

fn failed(cause: &str, message: impl ToString) -> Trouble {
    Trouble::new(cause, message).at(Stage::Resolving)
}

/// The selected catalogs. One that has no content fails them all, since it might have won.
pub fn sources<'a>(spec: &ClusterExtensionSpec, offers: &'a [Offer]) -> Result<Vec<Source<'a>>, Trouble> {
    let mut sources = Vec::new();
    for Offer { name, priority, labels, content, .. } in offers {
        if spec
            .source
            .catalog
            .selector
            .matches(labels)
            .map_err(|error| failed(INVALID_CONFIGURATION, format!("selector: {error}")))?
        {
            let content = content.as_ref().map_err(|why| match why {
                Some(why) => {
                    failed("CatalogUnavailable", format!("catalog {name} is not being served: {why}"))
                }
                None => failed(super::status::SETTLING, format!("catalog {name} is being unpacked")),
            })?;
            sources.push(Source { name, priority: *priority, catalog: &content.catalog });
        }
    }
    Ok(sources)
}

/// `installed` is what runs now. Unless `recorded`, somebody else installed it.
pub fn choose(
    spec: &ClusterExtensionSpec,
    offers: &[Offer],
    installed: Option<&Bundle>,
    recorded: bool,
) -> Result<Wanted, Trouble> {
    let filter = &spec.source.catalog;
    let range: Option<Requested> = Some(&filter.version)
        .filter(|text| !text.is_empty())
        .map(|text| text.parse())
        .transpose()
        .map_err(|error| failed("ResolutionFailed", error))?;
    if let Some(other) = installed.filter(|bundle| bundle.package != filter.package_name) {
        return Err(failed(
            INVALID_CONFIGURATION,
            format!(
                "the package {} is installed, and cannot be changed; make another extension",
                other.package
            ),
        ));
    }
    let from = installed.and_then(|bundle| {
        Some(Installed { name: bundle.name.clone(), version: bundle.version.parse().ok()? })
    });
    let certified = filter.upgrade_constraint_policy == UpgradePolicy::SelfCertified;
    let leaving = certified && range.iter().zip(&from).any(|(range, from)| !range.admits(&from.version));
    let to_adopt = installed.filter(|_| !recorded && !leaving);
    if let Some(bundle) = to_adopt.filter(|bundle| !bundle.image.is_empty()) {
        return Ok(Wanted { bundle: bundle.clone(), adopting: true, ..Wanted::default() });
    }

    let mut sources = sources(spec, offers)?;
    sources.sort_by_key(|source| std::cmp::Reverse(source.priority));
    let wanted = |source: &Source, bundle: &muster_catalog::Bundle| Wanted {
        bundle: Bundle {
            package: bundle.package.clone(),
            name: bundle.name.clone(),
            version: bundle.shown_version(),
            image: bundle.image.clone(),
            properties: bundle.properties(),
        },
        access: offers
            .iter()
            .find(|offer| offer.name == source.name)
            .map(|offer| offer.access.clone())
            .unwrap_or_default(),
        ..Wanted::default()
    };
    let listed = |source: &Source| {
        Some(wanted(source, source.catalog.packages.get(&filter.package_name)?.bundle(&to_adopt?.name)?))
    };
    if let Some(found) = sources.iter().find_map(listed) {
        return Ok(Wanted { adopting: true, ..found });
    }
    if let Some(bundle) = installed.filter(|bundle| {
        recorded && sources.is_empty() && ["", &bundle.version].contains(&filter.version.as_str())
    }) {
        return Ok(Wanted { bundle: bundle.clone(), ..Wanted::default() });
    }
    let query = Query {
        package: filter.package_name.clone(),
        channels: spec.channels(),
        range,
        from: from.filter(|_| !certified),
    };
    let choice = resolve::plan(&sources, &query).map_err(|refusal| failed("ResolutionFailed", refusal))?;
    Ok(Wanted {
        later: choice.later.iter().map(|hop| hop.shown_version()).collect(),
        ..wanted(&choice.source, choice.bundle)
    })
}

/// Differs whenever the rendered objects could.
pub fn stamp(spec: &ClusterExtensionSpec, bundle: &Bundle) -> String {
    sha256_hex(
        json!([bundle.name, bundle.image, spec.namespace, spec.inline_config()]).to_string().as_bytes(),
    )
}

/// From the catalog that has the wanted image, or else the first that has the package. `None` if none has.
pub fn deprecations(
    spec: &ClusterExtensionSpec,
    offers: &[Offer],
    wanted: Option<&Bundle>,
    installed: Option<&Bundle>,
) -> Option<Deprecations> {
    let sources = sources(spec, offers).ok()?;
    let holding = sources.iter().filter_map(|source| {
        Some((source.priority, source.catalog.packages.get(&spec.source.catalog.package_name)?))
    });
    let has_wanted = |package: &Package| {
        wanted.is_some_and(|wanted| package.bundle(&wanted.name).is_some_and(|own| own.image == wanted.image))
    };
    let (_, package) = holding.max_by_key(|(priority, package)| (has_wanted(package), *priority))?;
    let channels = spec.channels();
    let applies = |subject, name: &String| match subject {
        Subject::Channel => channels.is_empty() || channels.contains(name),
        Subject::Bundle => installed.is_some_and(|bundle| bundle.name == *name),
        _ => true,
    };
    Some([Subject::Package, Subject::Channel, Subject::Bundle].map(|subject| {
        let entries = package
            .deprecations()
            .iter()
            .filter(|entry| entry.subject == subject && applies(subject, &entry.name));
        entries.map(|entry| entry.message.clone()).collect()
    }))
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Commit,
    Wait,
    /// With the cause and what happened.
    Undo(&'static str, String),
}

/// A release that is being rolled out.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    /// There is a version to go back to.
    pub upgrade: bool,
    pub guarded: bool,
    /// Why an object was not applied, and whether trying again is pointless.
    pub failure: Option<(&'a str, bool)>,
    pub health: &'a Health,
    pub failing_too_long: bool,
    pub ready_long_enough: bool,
    pub running_for: Duration,
    pub deadline: Duration,
}

impl Trial<'_> {
    /// Where the old version was not working, there is nothing to protect, and being applied is enough.
    pub fn verdict(&self) -> Verdict {
        let late = self.running_for >= self.deadline;
        match (self.failure, self.health) {
            (Some((why, hopeless)), _) if self.upgrade && (hopeless || late) => {
                Verdict::Undo(UNDONE, why.into())
            }
            (Some(_), _) => Verdict::Wait,
            (None, _) if !self.guarded => Verdict::Commit,
            (None, Health::Ready) if self.ready_long_enough => Verdict::Commit,
            (None, Health::Failed(_, why)) if self.failing_too_long || late => {
                Verdict::Undo(UNDONE, why.clone())
            }
            (None, Health::Settling(why)) if late => {
                Verdict::Undo(PAST_DEADLINE, format!("after {} minutes, {why}", self.deadline.as_secs() / 60))
            }
            _ => Verdict::Wait,
        }
    }
}

#[test]
fn only_a_working_version_is_protected() {
    let (settling, failed) =
        (Health::Settling("slow".into()), Health::Failed("ContainerExits".into(), "crash".into()));
    let minutes = |count: u64| Duration::from_secs(60 * count);
    let trial = Trial {
        upgrade: true,
        guarded: true,
        failure: None,
        health: &settling,
        failing_too_long: false,
        ready_long_enough: true,
        running_for: minutes(1),
        deadline: minutes(10),
    };
    for (trial, expected) in [
        (trial, Verdict::Wait),
        (Trial { health: &Health::Ready, ready_long_enough: false, ..trial }, Verdict::Wait),
        (Trial { health: &Health::Ready, running_for: minutes(99), ..trial }, Verdict::Commit),
        (Trial { guarded: false, health: &failed, ..trial }, Verdict::Commit),
        (Trial { health: &failed, ..trial }, Verdict::Wait),
        (Trial { health: &failed, failing_too_long: true, ..trial }, Verdict::Undo(UNDONE, "crash".into())),
        (
            Trial { running_for: minutes(10), ..trial },
            Verdict::Undo(PAST_DEADLINE, "after 10 minutes, slow".into()),
        ),
        (Trial { failure: Some(("busy", false)), health: &Health::Ready, ..trial }, Verdict::Wait),
        (Trial { failure: Some(("no", true)), guarded: false, ..trial }, Verdict::Undo(UNDONE, "no".into())),
        (Trial { failure: Some(("no", true)), upgrade: false, guarded: false, ..trial }, Verdict::Wait),
    ] {
        assert_eq!(trial.verdict(), expected);
    }
}
