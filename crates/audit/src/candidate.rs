//! What is to be audited: a package's newest bundle in a channel, and the one that it follows.

use std::path::Path;

use muster_catalog::bundle::Contents;
use muster_catalog::range::Requested;
use muster_catalog::resolve::{Query, Source, resolve};
use muster_catalog::{Bundle, Catalog, Package, graph};
use muster_diagnose::{Cause, Finding, Subject};
use muster_registry::{Puller, Reference};

use crate::olm::Offer;
use crate::outcome::Stop;

/// Which bundle of a package.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    /// The package's default, if none.
    pub channel: Option<String>,
    pub range: Option<Requested>,
}

pub struct Candidate {
    pub(crate) package: String,
    pub(crate) channel: String,
    /// The bundle, and the one to upgrade from.
    pub(crate) versions: Result<(Version, Option<Version>), Stop>,
}

#[derive(Clone)]
pub(crate) enum Version {
    Listed(Box<Bundle>),
    Given(Box<Contents>),
    /// OLM has it. Only its name and its install modes are known.
    Offered(String, Vec<String>),
}

fn unresolved(package: &str, why: impl std::fmt::Display) -> Stop {
    let (subject, remedy) =
        (Subject::new("Package", "", package), "Check the package, channel and version against the catalog.");
    Stop::refused(Finding::new(
        Cause::ResolutionFailed,
        subject,
        format!("{package} cannot be audited: {why}."),
        remedy,
    ))
}

impl Candidate {
    pub fn from_catalog(catalog: &Catalog, package: &str, wish: &Wish) -> Self {
        let default = catalog.packages.get(package).map(|it| it.default_channel.clone());
        let channel = wish.channel.clone().or(default).unwrap_or_default();
        let channels = Vec::from_iter((!channel.is_empty()).then(|| channel.clone()));
        let query = Query { package: package.into(), channels, range: wish.range.clone(), from: None };
        let versions =
            resolve(&[Source { name: "the catalog", priority: 0, catalog }], &query).map(|choice| {
                let previous = previous(choice.package, &query.channels, choice.bundle);
                (Version::listed(choice.bundle), previous.map(Version::listed))
            });
        Self { package: package.into(), channel, versions: versions.map_err(|why| unresolved(package, why)) }
    }

    /// `contents` is the fault of a bundle that could not be read, whose `name` then stands for the package.
    pub fn from_bundle(name: &str, contents: Result<Contents, String>, previous: Option<Contents>) -> Self {
        let (package, channel) =
            contents.as_ref().map_or((name, ""), |it| (&it.package, &it.default_channel));
        let (package, channel) = (package.to_owned(), channel.to_owned());
        let versions =
            contents.map(|it| (Version::Given(it.into()), previous.map(|it| Version::Given(it.into()))));
        Self { package, channel, versions: versions.map_err(|fault| Stop::unsupported(name, fault)) }
    }

    pub fn from_offers(offers: &[Offer], package: &str, wish: &Wish) -> Self {
        let offer = offers.iter().find(|it| it.package == package);
        let channel = wish.channel.clone().or(offer.map(|it| it.default_channel.clone())).unwrap_or_default();
        let versions = match offer {
            Some(offer) => offer.versions(&channel).map_err(|why| unresolved(package, why)),
            None => Err(unresolved(package, "the CatalogSource does not offer it")),
        };
        Self { package: package.into(), channel, versions }
    }
}

/// The newest older bundle from which an edge leads to this one.
fn previous<'a>(package: &'a Package, channels: &[String], bundle: &Bundle) -> Option<&'a Bundle> {
    let channels = package.channels_among(channels);
    let leads_here = |older: &&Bundle| match (&older.version, &bundle.version) {
        (Ok(from), Ok(to)) if from < to => graph::successors(package, &channels, &older.name, from)
            .iter()
            .any(|next| next.name == bundle.name),
        _ => false,
    };
    package.ranked(package.bundles.iter().filter(leads_here)).first().copied()
}

impl Version {
    pub fn listed(bundle: &Bundle) -> Self {
        Self::Listed(bundle.clone().into())
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Listed(bundle) => &bundle.name,
            Self::Given(contents) => contents.name(),
            Self::Offered(name, _) => name,
        }
    }

    /// In the order in which the bundle lists them.
    pub async fn modes(&self, puller: &Puller) -> Result<Vec<String>, Stop> {
        match self {
            Self::Offered(_, modes) => Ok(modes.clone()),
            Self::Listed(bundle) if !bundle.install_modes.is_empty() => Ok(bundle.install_modes.clone()),
            _ => Ok(self.contents(puller).await?.modes().into_iter().map(Into::into).collect()),
        }
    }

    /// With the properties that the catalog adds to it.
    pub async fn contents(&self, puller: &Puller) -> Result<Contents, Stop> {
        let bundle = match self {
            Self::Given(contents) => return Ok(Contents::clone(contents)),
            Self::Listed(bundle) if !bundle.image.is_empty() => bundle,
            _ => return Err(Stop::unsupported(self.name(), "the catalog gives no image for it")),
        };
        let pull = async { puller.unpack(&Reference::parse(&bundle.image)?).await };
        let image = pull.await.map_err(|error: muster_registry::Error| {
            let cause = Cause::ALL.iter().find(|cause| Some(cause.code()) == error.cause());
            let summary = format!("The image of {} cannot be pulled: {error}.", bundle.name);
            let remedy =
                error.failure().map_or("Correct the bundle's image in the catalog", |it| it.remedy());
            let subject = Subject::new("Bundle", "", &bundle.name);
            Stop::failed(Finding::new(
                *cause.unwrap_or(&Cause::ImagePullFailed),
                subject,
                summary,
                format!("{remedy}."),
            ))
        })?;
        let name = bundle.name.clone();
        // Large CRDs take long enough to parse to hold up the other audits.
        let read = tokio::task::spawn_blocking(move || {
            let image = image;
            Contents::read(&image.dir, Path::new(&name))
        });
        let mut contents = read
            .await
            .map_err(|error| Stop::unsupported(&bundle.name, error))?
            .map_err(|fault| Stop::unsupported(&bundle.name, fault))?;
        if let Ok(own) = &mut contents.properties {
            let listed: Vec<_> = bundle.properties().into_iter().filter(|it| !own.contains(it)).collect();
            own.extend(listed);
        }
        Ok(contents)
    }
}

#[test]
fn the_default_channel_is_audited_and_upgraded_from_its_newest_predecessor() {
    use serde_json::json;
    let entries = json!([{"name": "a.1"}, {"name": "a.2", "replaces": "a.1"}, {"name": "a.3", "replaces": "a.1", "skips": ["a.2"]}]);
    let mut blobs = vec![
        json!({"schema": "olm.package", "name": "a", "defaultChannel": "stable"}),
        json!({"schema": "olm.channel", "package": "a", "name": "stable", "entries": entries}),
        json!({"schema": "olm.channel", "package": "a", "name": "fast", "entries": [{"name": "a.4"}]}),
    ];
    blobs.extend((1..=4).map(|n| {
        let identity =
            json!({"type": "olm.package", "value": {"packageName": "a", "version": format!("{n}.0.0")}});
        json!({"schema": "olm.bundle", "package": "a", "name": format!("a.{n}"), "properties": [identity]})
    }));
    let (mut catalog, origin) =
        (Catalog::default(), muster_catalog::read::Origin { file: "".into(), line: 1 });
    blobs.iter().for_each(|blob| catalog.add(&origin, blob).unwrap());
    for (package, channel, range, expected) in [
        ("a", None, "", "a.3 from a.2"),
        ("a", None, "2", "a.2 from a.1"),
        ("a", Some("fast"), "", "a.4 from "),
        ("b", None, "", "resolution-failed"),
    ] {
        let wish = Wish { channel: channel.map(Into::into), range: range.parse().ok() };
        let told = match Candidate::from_catalog(&catalog, package, &wish).versions {
            Ok((head, previous)) => {
                format!("{} from {}", head.name(), previous.as_ref().map_or("", Version::name))
            }
            Err(stop) => stop.findings[0].cause.code().into(),
        };
        assert_eq!(told, expected);
    }
}
