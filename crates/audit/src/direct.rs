//! Installing with muster's own engine, which needs nothing on the cluster: the bundle is rendered as the
//! installer renders it, and applied with the user's credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use muster_api::builtin::CRD;
use muster_catalog::bundle::{self, Contents};
use muster_catalog::requirement::{Api, Provider};
use muster_catalog::resolve::Source;
use muster_catalog::solve::{Cluster, solve};
use muster_catalog::{crd, listed, text};
use muster_diagnose::{Cause, Finding, Subject};
use muster_fleet::apply::{Desired, covers, rank};
use muster_installer::Issued;
use muster_runtime::Request;
use muster_runtime::apply::{Engine, Failure, Place};
use serde_json::{Value, json};

use crate::Run;
use crate::candidate::Version;
use crate::ground::{Ground, MARK, Mode};
use crate::outcome::{Stop, subject, unapplied};
use crate::record::Name;
use crate::trial::{Trial, in_the_way};

const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// One version of the operator, with its dependencies.
struct Release {
    contents: Contents,
    /// In the order in which to apply them, each with its place.
    objects: Vec<(Place, Desired)>,
}

pub struct Direct {
    /// The one to start with, and perhaps one to upgrade to.
    releases: Vec<Release>,
    installed: usize,
    /// The cluster-wide objects of them all.
    pub names: BTreeSet<Name>,
}

impl Direct {
    /// Changes nothing.
    pub async fn prepare(
        run: &Run<'_>,
        served: &[Api],
        ground: &Ground,
        versions: &[&Version],
        notes: &mut Vec<String>,
    ) -> Result<Self, Stop> {
        let (engine, mut certificates, mut releases) = (Engine::new(run.client), BTreeMap::new(), Vec::new());
        for version in versions {
            let contents = version.contents(run.puller).await?;
            let mut manifests = Vec::new();
            for needed in dependencies(run, served, &contents, notes)? {
                manifests.extend(render(&needed.contents(run.puller).await?, ground, &mut certificates)?);
            }
            manifests.extend(render(&contents, ground, &mut certificates)?);
            let objects = placed(&engine, contents.name(), manifests, &ground.namespace).await?;
            releases.push(Release { contents, objects });
        }
        let places = releases.iter().flat_map(|release| &release.objects).map(|(place, _)| place);
        let names = places.filter(|place| !place.resource.namespaced).map(Name::from).collect();
        Ok(Self { releases, installed: 0, names })
    }

    pub fn examples(&self) -> &str {
        self.releases[self.installed].contents.annotation("alm-examples")
    }

    pub async fn install(&self, trial: &Trial<'_>) -> Result<(), Stop> {
        let release = &self.releases[0];
        trial.tell(&format!("installing {}", release.contents.name()));
        let objects = release.without_borrowed(trial).await?;
        trial.make_namespaces().await?;
        release.apply(trial, objects, &[]).await
    }

    pub async fn upgrade(&mut self, trial: &Trial<'_>) -> Result<(), Stop> {
        let [old, new] = &self.releases[..] else { return Ok(()) };
        let name = new.contents.name();
        trial.tell(&format!("upgrading to {name}"));
        let problems = crd::upgrade_problems(&old.contents.crds, &new.contents.crds);
        if !problems.is_empty() {
            let summary = format!(
                "The CRDs of {name} are not safe for what {} stored: {}.",
                old.contents.name(),
                problems.join("; ")
            );
            let remedy =
                "Keep the old fields and bounds, or add a version. `muster bundle diff` lists every problem.";
            return Err(Stop::failed(Finding::new(
                Cause::CrdUpgradeUnsafe,
                Subject::new("Bundle", "", name),
                summary,
                remedy,
            )));
        }
        new.apply(trial, new.without_borrowed(trial).await?, &old.objects).await?;
        self.installed = 1;
        Ok(())
    }
}

impl Release {
    /// Many bundles ship the same role. One that is there already, just as the bundle has it, is used as it
    /// is. A CRD never is, since the operator would act on other people's objects.
    async fn without_borrowed(&self, trial: &Trial<'_>) -> Result<Vec<&(Place, Desired)>, Stop> {
        let (mut wanted, mut taken): (Vec<_>, _) = (self.objects.iter().collect(), Vec::new());
        for (place, live) in trial.vacant(self.objects.iter().map(|(place, _)| place)).await? {
            let audit = live.meta().label(MARK).map(str::to_owned);
            let serves = |(own, desired): &&(Place, Desired)| {
                let mut body = desired.body.clone();
                body["metadata"] = json!({});
                own == place && covers(&body, &live.value())
            };
            if *place.resource != *CRD && audit.is_none() && !live.deleting && wanted.iter().any(serves) {
                wanted.retain(|(own, _)| own != place);
                trial.note(format!("{} was there already, and was used as it is.", subject(place)));
            } else {
                taken.push((subject(place), audit));
            }
        }
        if taken.is_empty() { Ok(wanted) } else { Err(in_the_way(taken)) }
    }

    async fn apply(
        &self,
        trial: &Trial<'_>,
        objects: Vec<&(Place, Desired)>,
        old: &[(Place, Desired)],
    ) -> Result<(), Stop> {
        let has = |objects: &[(Place, Desired)], place: &Place| {
            objects.iter().any(|(own, _)| Name::from(own) == Name::from(place))
        };
        let mut awaited = Vec::new();
        for (place, desired) in objects {
            if place.resource.group == "apps" {
                trial.let_the_second_pass().await;
            }
            // Whatever is in the audit's namespaces is its own. Outside them, only a plain create is sure to
            // overwrite nothing.
            let update = place.resource.namespaced || has(old, place);
            trial.put(trial.marked(desired.clone(), &place.key.namespace), update).await?;
            awaited.extend((*place.resource == *CRD).then(|| place.clone()));
        }
        // As OLM does, and so that an operator which still needs one of them shows it.
        for (place, _) in
            old.iter().filter(|(place, _)| !has(&self.objects, place) && *place.resource != *CRD)
        {
            let prune = async || {
                let found = trial.engine.fetch(place).await?;
                if let Some(live) = found.filter(|it| it.meta().label(MARK) == Some(&trial.ground.id)) {
                    trial.run.client.send(&Request::delete(&place.resource, &place.key, &live.uid)).await?;
                }
                Ok(())
            };
            trial.insist(prune).await?;
        }
        trial.until_ready(async || trial.unready(&awaited).await).await
    }
}

/// The bundles to install beside it. One whose APIs the cluster has is taken to be installed.
fn dependencies(
    run: &Run<'_>,
    served: &[Api],
    contents: &Contents,
    notes: &mut Vec<String>,
) -> Result<Vec<Version>, Stop> {
    let name = contents.name();
    let properties = contents.properties.clone().map_err(|fault| Stop::unsupported(name, fault))?;
    let version = contents
        .version()
        .parse()
        .or_else(|_| "0.0.0".parse())
        .map_err(|why: String| Stop::unsupported(name, why))?;
    let sources =
        Vec::from_iter(run.catalog.map(|catalog| Source { name: "the catalog", priority: 0, catalog }));
    let cluster = Cluster { served: served.to_vec(), ..Cluster::default() };
    let solution =
        solve(&Provider { package: contents.package.clone(), version, properties }, &sources, &cluster)
            .map_err(|why| {
                let remedy = "Install what it needs on the cluster first, or give a --catalog that has it.";
                let summary = format!("A dependency of {name} cannot be met: {why}.");
                Stop::refused(Finding::new(
                    Cause::ResolutionFailed,
                    Subject::new("Bundle", "", name),
                    summary,
                    remedy,
                ))
            })?;
    let mut needed = Vec::new();
    for added in solution.additions {
        let apis: Vec<_> = Provider::of(added.bundle).iter().flat_map(Provider::apis).collect();
        let note = if !apis.is_empty() && apis.iter().all(|api| served.contains(api)) {
            format!(
                "The cluster serves the APIs of {}, so that is taken to be installed.",
                added.bundle.package
            )
        } else {
            needed.push(Version::listed(added.bundle));
            format!("{} is installed with it, because {}.", added.bundle.name, added.reason)
        };
        notes.extend((!notes.contains(&note)).then_some(note));
    }
    Ok(needed)
}

/// A dependency that lacks the audit's mode gets the nearest that it has.
fn render(
    contents: &Contents,
    ground: &Ground,
    certificates: &mut BTreeMap<String, Issued>,
) -> Result<Vec<Value>, Stop> {
    let mode =
        [ground.mode, Mode::All, Mode::Own].into_iter().find(|mode| contents.modes().contains(&mode.name()));
    let mode = mode.ok_or_else(|| {
        Stop::unsupported(contents.name(), format!("it does not support {}", ground.mode.name()))
    })?;
    let options = bundle::Options {
        namespace: ground.namespace.clone(),
        config: Default::default(),
        certificates: Default::default(),
    };
    let rendered = bundle::render_watching(contents, &options, &ground.watched(mode))
        .map_err(|why| Stop::unsupported(contents.name(), why))?;
    let mut objects = bundle::applicable(rendered.objects);
    for endpoint in rendered.endpoints {
        // An upgrade keeps the certificate, which the old pods still serve.
        let issued = match certificates.remove(&endpoint.secret) {
            Some(issued) => issued,
            None => Issued::current(
                None,
                &endpoint.hosts().each_ref().map(String::as_str),
                CERTIFICATE_LIFETIME,
                Timestamp::now(),
            )?,
        };
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": {"name": endpoint.secret}});
        issued.write(&mut secret);
        let authorities = BASE64_STANDARD.encode(&issued.authorities);
        objects.iter_mut().for_each(|object| endpoint.trust(object, &authorities));
        objects.push(secret);
        certificates.insert(endpoint.secret, issued);
    }
    Ok(objects)
}

/// Finds where each goes. A kind that a CRD among them defines is not served yet, and is read from that.
async fn placed(
    engine: &Engine,
    bundle: &str,
    manifests: Vec<Value>,
    namespace: &str,
) -> Result<Vec<(Place, Desired)>, Stop> {
    let (mut objects, mut unserved) = (Vec::<(Place, Desired)>::new(), BTreeSet::new());
    for manifest in &manifests {
        let mut desired =
            Desired::parse(manifest.clone()).map_err(|fault| Stop::unsupported(bundle, fault))?;
        // A shipped object may name any namespace, and only the audit's own may be written to.
        if !desired.key.namespace.starts_with(namespace) {
            desired.key.namespace = namespace.into();
        }
        // Kubernetes fills these in.
        desired
            .body
            .as_object_mut()
            .filter(|it| it.contains_key("aggregationRule"))
            .map(|it| it.remove("rules"));
        let defines = |crd: &&Value| {
            crd["spec"]["group"] == desired.group && crd["spec"]["names"]["kind"] == desired.kind
        };
        let resource = match (manifests.iter().find(defines), engine.resolve(desired.clone()).await) {
            (Some(crd), _) => {
                let [group, version, kind, plural] =
                    [&desired.group, &desired.version, &desired.kind, text(&crd["spec"]["names"]["plural"])]
                        .map(|it| it.to_owned().into());
                muster_api::Resource {
                    group,
                    version,
                    kind,
                    plural,
                    namespaced: crd["spec"]["scope"] == "Namespaced",
                }
                .into()
            }
            (None, Ok(target)) => target.place.resource,
            (None, Err(Failure::Lacks { .. })) => {
                unserved.insert(format!("{} ({})", desired.kind, text(&manifest["apiVersion"])));
                continue;
            }
            (None, Err(failure)) => {
                return Err(Stop::failed(unapplied(
                    Subject::new(&desired.kind, "", &desired.key.name),
                    &failure,
                )));
            }
        };
        desired.place(resource.namespaced);
        let place = Place { resource, key: desired.key.clone() };
        // Of a role that the bundle and a dependency both ship, the bundle's counts.
        objects.retain(|(other, _)| Name::from(other) != Name::from(&place));
        objects.push((place, desired));
    }
    if !unserved.is_empty() {
        let summary = format!("{bundle} holds kinds that the cluster does not serve: {}.", listed(unserved));
        let finding = Finding::new(
            Cause::ApiNotServed,
            Subject::new("Bundle", "", bundle),
            summary,
            "Install their CRDs first.",
        );
        return Err(Stop::refused(finding));
    }
    objects.sort_by_key(|(_, desired)| rank(&desired.group, &desired.kind));
    Ok(objects)
}
