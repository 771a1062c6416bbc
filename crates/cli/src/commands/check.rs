//! `muster check`: what would go wrong if some manifests, a work, a bundle or a release were applied.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use muster_api::Key;
use muster_catalog::bundle::{self, Certificates, Config, Contents};
use muster_catalog::release::Payload;
use muster_diagnose::input::{self, Document};
use muster_diagnose::preflight::carried;
use muster_preflight::{Check, Proposal};
use muster_registry::Settings;
use muster_runtime::Client;
use serde_json::{Value, json};

use super::ports::read_registry;
use crate::delivery::helm;
use crate::delivery::manifest::text;
use crate::global::Global;
use crate::problem::Problem;
use crate::source::{Source, is_image};
use crate::view::findings;

/// Say what would go wrong if these manifests were applied
#[derive(clap::Args)]
#[command(
    after_help = "Nothing is changed. Exits with 1 when there is a finding, and with 2 when the input or \
the cluster cannot be read.

Examples:
  muster check -f shop/ -n shop
  muster check -f work.yaml --context edge-7
  muster check -f ./bundle -n operators
  helm template ./chart | muster check -f - --offline"
)]
pub struct Args {
    /// Manifests or works (a file, folder or archive, or - for standard input), a bundle or a release; repeats
    #[arg(short, long = "filename", value_name = "PATH", required = true, value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// Ask no cluster and no registry, and say what that leaves out
    #[arg(long)]
    offline: bool,
    /// The Kubernetes that the manifests are for, such as 1.24 [default: a current one]
    #[arg(long, value_name = "VERSION", requires = "offline", value_parser = minor_version)]
    kubernetes_version: Option<u32>,
    /// Hold host ports against this registry, in OpenShift's Markdown format
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    registry: Option<PathBuf>,
    #[command(flatten)]
    images: ImageCheck,
}

#[derive(clap::Args)]
pub struct ImageCheck {
    /// Do not ask registries whether the images exist
    #[arg(long, env = "MUSTER_NO_IMAGE_CHECK", value_parser = clap::builder::FalseyValueParser::new())]
    no_image_check: bool,
}

impl ImageCheck {
    pub fn settings(&self) -> Result<Option<Settings>, Problem> {
        (!self.no_image_check).then(Settings::of_user).transpose().map_err(Problem::usage)
    }
}

/// The N of `v1.N.2`.
pub fn minor_version(version: &str) -> Result<u32, &'static str> {
    let rest = version.trim_start_matches('v').strip_prefix("1.").unwrap_or_default();
    rest.split(['.', '+', '-']).next().unwrap_or_default().parse().map_err(|_| "write it as 1.30 or v1.30.2")
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let access = if args.offline { None } else { Some(global.access().await.map_err(needs_cluster)?) };
    let namespace =
        global.namespace.as_deref().or(access.as_ref().map(|it| it.namespace())).unwrap_or("default");
    let release = release_among(&args.files, args.offline).await?;
    let files = if release.is_some() { &[][..] } else { &args.files };
    let input = Input::read(files, namespace, args.offline, global).await?;
    let cluster = access.as_ref().map(Client::new).transpose()?;
    let applier = cluster.as_ref().zip(input.executor.as_ref()).map(|(client, user)| client.acting_as(user));
    let check = Check {
        cluster: cluster.as_ref(),
        applier: applier.as_ref(),
        registries: if args.offline { None } else { args.images.settings()? },
        port_registry: args.registry.as_deref().map(read_registry).transpose()?,
        minor_version: args.kubernetes_version,
    };
    let report = match release {
        Some(release) => super::release::forecast(&release, check).await,
        None => check.run(&input.proposal).await.map_err(Problem::from),
    };
    let report = report.map_err(needs_cluster)?;
    global
        .print(&report, || findings::forecast(&report, "Nothing would go wrong, as far as was checked."))?;
    if report.findings.is_empty() { Ok(()) } else { Err(Problem::silent()) }
}

/// A release is the whole of a change, so it is checked alone.
async fn release_among(paths: &[PathBuf], offline: bool) -> Result<Option<Payload>, Problem> {
    for path in paths {
        let shown = path.to_string_lossy();
        if !path.is_dir() && (offline || path.exists() || !is_image(&shown)) {
            continue;
        }
        let source = Source::open(&shown).await?;
        if source.is_release() && paths.len() > 1 {
            return Err(Problem::usage(format!("{shown} is a release")).next("Check it by itself."));
        } else if source.is_release() {
            return source.release().map(Some);
        }
    }
    Ok(None)
}

fn needs_cluster(problem: Problem) -> Problem {
    problem
        .into_usage()
        .next("Name a working cluster with --kubeconfig or --context, or check without one: --offline.")
}

struct Input {
    proposal: Proposal,
    /// Whose rights count, if the input is one work that has an executor.
    executor: Option<String>,
}

impl Input {
    async fn read(
        paths: &[PathBuf],
        namespace: &str,
        offline: bool,
        global: &Global,
    ) -> Result<Self, Problem> {
        let is_bundle = |path: &Path| match path.exists() {
            true => path.join("metadata/annotations.yaml").is_file() && path.join("manifests").is_dir(),
            false => !offline && is_image(&path.to_string_lossy()),
        };
        let (bundles, files): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| is_bundle(path));
        let mut input = Self { proposal: Proposal::new(namespace), executor: None };
        for path in bundles {
            let shown = path.to_string_lossy();
            let contents = Source::open(&shown).await?.bundle()?.map_err(Problem::usage)?;
            input.add_bundle(&shown, &contents, namespace).map_err(|refusal| global.refuse(refusal))?;
        }
        if !files.is_empty() {
            let documents =
                helm::sift(input::read(&files, std::io::stdin().lock()).map_err(Problem::usage)?).0;
            if let [only] = &documents[..] {
                input.executor = executor(&only.object);
            }
            documents.into_iter().for_each(|document| input.add(document));
        }
        Ok(input)
    }

    fn add(&mut self, Document { origin, object }: Document) {
        let Some(manifests) = carried(&object) else { return self.proposal.add(&origin.to_string(), object) };
        for manifest in manifests.into_iter().filter(|it| it["metadata"].is_object()) {
            let mut manifest = manifest.clone();
            // As the agent does, whatever -n says.
            if text(&manifest, "/metadata/namespace").is_empty() {
                manifest["metadata"]["namespace"] = "default".into();
            }
            self.proposal.add(&origin.to_string(), manifest);
        }
    }

    /// As the installer would install it, with the namespace and the certificates that it makes.
    fn add_bundle(
        &mut self,
        origin: &str,
        contents: &Contents,
        namespace: &str,
    ) -> Result<(), bundle::Refusal> {
        let options = |watched: Option<String>| bundle::Options {
            namespace: namespace.into(),
            config: Config::parse(&json!({"watchNamespace": watched})).unwrap_or_default(),
            certificates: Certificates::Builtin,
        };
        // One that can watch only another namespace is given one.
        let other = format!("{namespace}-watched");
        let rendered = bundle::render(contents, &options(None)).or_else(|refusal| {
            self.proposal.promise("Namespace", "", &other);
            bundle::render(contents, &options(Some(other))).map_err(|_| refusal)
        })?;
        rendered.endpoints.iter().for_each(|it| self.proposal.promise("Secret", namespace, &it.secret));
        self.proposal.promise("Namespace", "", namespace);
        bundle::applicable(rendered.objects).into_iter().for_each(|object| self.proposal.add(origin, object));
        Ok(())
    }
}

fn executor(work: &Value) -> Option<String> {
    let account =
        work.pointer("/spec/executor/subject/serviceAccount").filter(|_| carried(work).is_some())?;
    Some(Key::new(text(account, "/namespace"), text(account, "/name")).user())
}
