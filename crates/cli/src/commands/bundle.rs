//! `muster bundle`: what an operator bundle would install, and whether an upgrade of its CRDs is safe.

use muster_catalog::bundle::{self, Certificates, Config, Options};
use muster_catalog::{crd, listed};
use serde_json::json;

use crate::global::Global;
use crate::output::{self, progress};
use crate::problem::Problem;
use crate::source::Source;

/// Render an operator bundle, or compare two
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster bundle render ./bundle -n operators
  muster bundle diff ./bundle-1.0 ./bundle-1.1")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the objects that install a bundle in the namespace given with -n
    Render {
        /// The bundle: a folder or an image
        source: String,
        /// The namespace that the operator looks after [default: all if it can, otherwise its own]
        #[arg(long, value_name = "NAME")]
        watch_namespace: Option<String>,
        /// Who issues its webhooks' certificates: builtin, cert-manager or service-ca
        #[arg(long, value_name = "ISSUER", default_value = "builtin")]
        certificates: Certificates,
    },
    /// Say whether NEW's CRDs are safe for objects that were stored under OLD's
    Diff {
        /// The bundle that is installed: a folder or an image
        old: String,
        /// The one to upgrade to
        new: String,
    },
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    match args.action {
        Action::Render { source, watch_namespace, certificates } => {
            let usable = |name: &String| name.len() <= 63 && bundle::is_dns_name(name) && !name.contains('.');
            let namespace = global.namespace.clone().filter(usable).ok_or_else(|| {
                Problem::usage("no valid namespace was given")
                    .next("Name the one to install in with -n, as in -n operators.")
            })?;
            let config =
                Config::parse(&json!({"watchNamespace": watch_namespace})).map_err(Problem::usage)?;
            render(&source, &Options { namespace, config, certificates }, global).await
        }
        Action::Diff { old, new } => diff(&old, &new, global).await,
    }
}

async fn render(source: &str, options: &Options, global: &Global) -> Result<(), Problem> {
    let contents = Source::open(source).await?.bundle()?.map_err(|fault| global.refuse(fault))?;
    let rendered = bundle::render(&contents, options).map_err(|refusal| global.refuse(refusal))?;
    if options.certificates == Certificates::Builtin && !rendered.endpoints.is_empty() {
        let secrets = listed(rendered.endpoints.iter().map(|endpoint| &endpoint.secret));
        progress(format!(
            "note: the installer issues the Secret {secrets}; to apply this yourself, choose --certificates"
        ));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": rendered.objects});
    global.print(&list, || output::yaml(&list).unwrap_or_else(|_| list.to_string()))
}

async fn diff(old: &str, new: &str, global: &Global) -> Result<(), Problem> {
    let read = async |source| Source::open(source).await?.bundle()?.map_err(Problem::usage);
    let problems = crd::upgrade_problems(&read(old).await?.crds, &read(new).await?.crds);
    global.print(&json!({"safe": problems.is_empty(), "problems": problems}), || {
        match problems.as_slice() {
            [] => "The CRD upgrade is safe.".into(),
            all => format!("The CRD upgrade is unsafe:\n  {}", all.join("\n  ")),
        }
    })?;
    if problems.is_empty() { Ok(()) } else { Err(Problem::silent()) }
}
