//! From the command line to audits, and from their results to reports.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use muster_api::Key;
use muster_audit::{
    Audit, Candidate, CatalogSource, Installer, Modes, Observer, Options, Outcome, Run, Stage, Wish,
    olm_is_running, recover,
};
use muster_catalog::Catalog;
use muster_diagnose::input;
use muster_preflight::{add_cluster_mirrors, add_local_registry};
use muster_registry::{Puller, Settings};
use muster_runtime::{Client, shutdown};
use serde_json::{Value, json};

use super::journal::{Heading, Journal};
use super::{CATALOG_SOURCE, Engine, Request, html, junit, list, opcap, text};
use crate::global::Global;
use crate::output::{one_line, progress};
use crate::problem::Problem;
use crate::source::{Source, is_image};
use crate::view::words::count;

pub async fn audits(request: &Request, talkative: bool, global: &Global) -> Result<(), Problem> {
    let options = options(request)?;
    let named: BTreeSet<_> =
        request.named.iter().chain(&request.packages).filter(|it| !it.is_empty()).cloned().collect();
    let source = match request {
        Request { catalogsource: Some(name), .. } => Some(name.as_str()),
        Request { catalog: None, bundle: None, .. } if named.is_empty() => {
            return Err(Problem::usage("nothing to audit")
                .next("Give --catalog SOURCE, --bundle SOURCE or --catalogsource NAME."));
        }
        Request { catalog: None, bundle: None, .. } => Some(CATALOG_SOURCE),
        _ => None,
    };
    let source = source.map(|name| Key::new(&request.catalogsourcenamespace, name));
    let range = request.version.as_deref().map(str::parse).transpose();
    let range = range.map_err(|error| Problem::usage(format!("invalid version range: {error}")))?;
    let wish = Wish { channel: request.channel.clone(), range };
    for path in [&request.junit, &request.html].into_iter().flatten() {
        // Found out now, and not after hours of audits.
        std::fs::OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)
            .map_err(|error| unwritable(path, &error).into_usage())?;
    }

    let client = global.client().await?;
    let os_version = opcap::os_version(&client).await.map_err(Problem::into_usage)?;
    let puller = puller(&client).await?;
    let catalog = match &request.catalog {
        Some(given) => Some(Source::open_with(given, &puller).await?.catalog()?),
        None => None,
    };
    let installer = installer(request, source.clone(), &client).await?;
    let candidates = match (&request.bundle, &catalog, &source) {
        (Some(bundle), ..) => vec![bundled(bundle, request, &puller).await?],
        (None, Some(catalog), _) => from_catalog(catalog, &named, &wish)?,
        (None, None, source) => {
            let offers = list::offers(&client, &source.clone().unwrap_or_default()).await?;
            let names = chosen(offers.iter().map(|it| it.package.clone()).collect(), &named)?;
            names.iter().map(|name| Candidate::from_offers(&offers, name, &wish)).collect()
        }
    };
    let unused = options
        .extras
        .keys()
        .filter(|name| catalog.as_ref().is_some_and(|it| !it.packages.contains_key(*name)));
    unused.for_each(|name| {
        progress(format!("warning: the extra objects in {name}/ are for no package of the catalog"))
    });

    let given = request.bundle.as_ref().or(request.catalog.as_ref());
    let heading = Heading {
        server: client.server(),
        catalog: given.cloned().or(source.as_ref().map(|it| it.name.clone())).unwrap_or_default(),
        catalog_namespace: source.map(|it| it.namespace).unwrap_or_default(),
        engine: if matches!(installer, Installer::Olm(_)) { "olm" } else { "muster" }.into(),
        plan: options.plan.clone(),
        os_version,
    };
    let journal = Journal::open(&request.report_dir, &heading, request.resume)?;
    if request.resume {
        for cleanup in recover(&client, options.cleanup).await? {
            progress(format!(
                "The earlier audit of {} in {}: {}",
                cleanup.package, cleanup.namespace, cleanup.result
            ));
        }
    }
    let (total, stop) = (candidates.len(), shutdown::on_signal().map_err(Problem::failed)?);
    let witness = Witness {
        journal,
        heading: &heading,
        dir: &request.report_dir,
        talkative,
        done: Cell::new(0),
        trouble: RefCell::new(None),
    };
    if talkative {
        progress(format!(
            "Auditing {} on {}, through {}",
            count(total, "package"),
            heading.server,
            heading.engine
        ));
    }
    let run = Run {
        client: &client,
        puller: &puller,
        installer,
        catalog: catalog.as_ref(),
        options: &options,
        observer: &witness,
        stop: &stop,
    };
    let announce = async {
        stop.cancelled().await;
        progress(
            "Interrupted; cleaning up. A second interrupt stops at once, and leaves that to `muster audit --cleanup`.",
        );
        std::future::pending().await
    };
    let audits =
        tokio::select! { audits = Box::pin(run.audit(candidates)) => audits, never = announce => never };

    global.print(&json!({"audits": audits}), || text::audits(&audits))?;
    let pages =
        [(&request.junit, junit::report as fn(&Heading, &[Audit]) -> String), (&request.html, html::report)];
    for (path, render) in pages {
        path.iter().try_for_each(|path| {
            std::fs::write(path, render(&heading, &audits)).map_err(|error| unwritable(path, &error))
        })?;
    }
    match witness.trouble.into_inner() {
        Some(problem) => Err(problem),
        None if stop.is_cancelled() => {
            Err(Problem::failed("interrupted").next("Add --resume to carry on from here."))
        }
        None if audits.iter().all(|it| it.result == Outcome::Passed) => Ok(()),
        None => Err(Problem::silent()),
    }
}

pub fn unwritable(path: &Path, error: &std::io::Error) -> Problem {
    Problem::failed(format!("cannot write {}: {error}", path.display()))
        .next("Choose another place; --report-dir names that of the journal and of opcap's files.")
}

fn options(request: &Request) -> Result<Options, Problem> {
    let modes = match request.install_mode {
        Some(mode) => Modes::Only(mode),
        None if request.all_installmodes == Some(true) => Modes::All,
        None => Modes::First,
    };
    let plan = request.plan();
    if request.bundle.is_some() && request.upgrade_from.is_none() && plan.contains(&Stage::OperatorUpgrade) {
        return Err(Problem::usage("a lone bundle has no previous version")
            .next("Name it with --upgrade-from SOURCE."));
    }
    Ok(Options {
        plan,
        modes,
        extras: request.extra_cr_directory.as_deref().map(extras).transpose()?.unwrap_or_default(),
        timeout: request.timeout,
        steady: request.steady,
        cleanup: request.cleanup_times(),
        parallel: request.parallel.into(),
        details: request.detailed_reports == Some(true),
    })
}

fn extras(dir: &Path) -> Result<BTreeMap<String, Vec<Value>>, Problem> {
    let unreadable = |error| {
        Problem::usage(format!("{}: {error}", dir.display()))
            .next("Name a folder that has a folder for each package.")
    };
    let mut extras = BTreeMap::new();
    for entry in std::fs::read_dir(dir).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if path.is_dir() && !name.starts_with('.') {
            let documents = match input::read(&[path], std::io::empty()) {
                Err(input::Error { problem: input::Problem::NoObjects, .. }) => Vec::new(),
                other => other.map_err(Problem::usage)?,
            };
            extras.insert(name, documents.into_iter().map(|it| it.object).collect());
        } else if path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
            && !name.starts_with('.')
        {
            return Err(Problem::usage(format!("{} is for no package", path.display()))
                .next("Move it into a folder that has the package's name."));
        }
    }
    Ok(extras)
}

/// With the user's own logins, and the mirrors that the cluster's nodes have.
async fn puller(client: &Client) -> Result<Puller, Problem> {
    let mut settings = Settings::of_user().map_err(Problem::usage)?;
    add_local_registry(client, &mut settings.mirrors).await;
    if let Err(error) = add_cluster_mirrors::<Box<dyn std::error::Error>>(client, &mut settings.mirrors).await
    {
        progress(format!("warning: the cluster's mirrors are not used: {error}"));
    }
    Ok(Puller::new(settings))
}

async fn installer(request: &Request, source: Option<Key>, client: &Client) -> Result<Installer, Problem> {
    let image = request
        .catalog
        .clone()
        .filter(|given| request.bundle.is_none() && is_image(given) && !Path::new(given).exists());
    match (request.engine, source, image) {
        (Engine::Muster, Some(_), _) => {
            Err(Problem::usage("only OLM can install from a CatalogSource")
                .next("Give its image as --catalog."))
        }
        (_, Some(source), _) => Ok(Installer::Olm(CatalogSource::Existing(source))),
        (Engine::Olm, None, None) => {
            Err(Problem::usage("OLM cannot install from a folder, or a lone bundle")
                .next("Give --catalogsource, or an image as --catalog."))
        }
        (Engine::Olm, None, Some(image)) => Ok(Installer::Olm(CatalogSource::Image(image))),
        (Engine::Auto, None, Some(image)) if olm_is_running(client).await? => {
            Ok(Installer::Olm(CatalogSource::Image(image)))
        }
        _ => Ok(Installer::Direct { served: muster_installer::served_apis(client).await? }),
    }
}

async fn bundled(given: &str, request: &Request, puller: &Puller) -> Result<Candidate, Problem> {
    let previous = match &request.upgrade_from {
        Some(given) => Some(Source::open_with(given, puller).await?.bundle()?.map_err(Problem::usage)?),
        None => None,
    };
    let contents = Source::open_with(given, puller).await?.bundle()?;
    Ok(Candidate::from_bundle(given, contents.map_err(|fault| fault.to_string()), previous))
}

fn from_catalog(catalog: &Catalog, named: &BTreeSet<String>, wish: &Wish) -> Result<Vec<Candidate>, Problem> {
    let names = chosen(catalog.packages.keys().cloned().collect(), named)?;
    Ok(names.iter().map(|name| Candidate::from_catalog(catalog, name, wish)).collect())
}

/// A name that the catalog lacks is refused in its own audit, and does not stop the others.
fn chosen(all: Vec<String>, named: &BTreeSet<String>) -> Result<Vec<String>, Problem> {
    match if named.is_empty() { all } else { named.iter().cloned().collect() } {
        none if none.is_empty() => Err(Problem::usage("the catalog offers no packages")
            .next("Check its name and namespace, and that it is ready.")),
        some => Ok(some),
    }
}

struct Witness<'a> {
    journal: Journal,
    heading: &'a Heading,
    dir: &'a Path,
    talkative: bool,
    done: Cell<usize>,
    /// A report that cannot be written does not stop the audits.
    trouble: RefCell<Option<Problem>>,
}

impl Observer for Witness<'_> {
    fn earlier(&self, audit: &Audit) -> Option<Audit> {
        let earlier = self.journal.earlier(audit)?;
        self.done.update(|done| done + 1);
        self.progress(audit, &format!("{} in the earlier run", text::result(&earlier)));
        Some(earlier)
    }

    fn progress(&self, audit: &Audit, doing: &str) {
        if self.talkative {
            progress(one_line(&format!("[{} done] {}: {doing}", self.done.get(), text::title(audit))));
        }
    }

    fn finished(&self, audit: &Audit) {
        self.done.update(|done| done + 1);
        let cause = audit.findings.first().map(|it| format!(": {}", it.summary)).unwrap_or_default();
        self.progress(audit, &format!("{} after {} s{cause}", text::result(audit), audit.seconds));
        if !audit.is_interrupted()
            && let Err(problem) =
                opcap::append(self.dir, self.heading, audit).and_then(|()| self.journal.add(audit))
        {
            self.trouble.borrow_mut().get_or_insert(problem);
        }
    }
}
