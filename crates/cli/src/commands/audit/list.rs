//! opcap's two listings.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use muster_api::Key;
use muster_audit::Offer;
use muster_catalog::bundle::Contents;
use muster_diagnose::input;
use muster_runtime::Client;
use serde_json::{Value, json};

use super::CATALOG_SOURCE;
use crate::delivery::manifest::text;
use crate::global::Global;
use crate::output::{progress, table};
use crate::problem::Problem;
use crate::source::Source;

const CERTIFIED: &str = "https://github.com/redhat-openshift-ecosystem/certified-operators.git";

#[derive(clap::Subcommand)]
pub enum Listing {
    /// List the packages of a CatalogSource on the cluster, or of a file-based catalog
    Packages {
        /// A CatalogSource of OLM v0 on the cluster
        #[arg(long, value_name = "NAME", default_value = CATALOG_SOURCE)]
        catalogsource: String,
        /// [default: any]
        #[arg(long, value_name = "NAME")]
        catalogsourcenamespace: Option<String>,
        /// A folder or an image, in place of a CatalogSource
        #[arg(long, value_name = "SOURCE", conflicts_with = "catalogsource")]
        catalog: Option<String>,
        /// Only these, with commas between
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        packages: Vec<String>,
    },
    /// List the bundles in a repository that is laid out as operators/PACKAGE/VERSION
    Bundles {
        /// A checkout of it
        #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        from_dir: Option<PathBuf>,
        /// Its Git URL
        #[arg(long, value_name = "URL", default_value = CERTIFIED, conflicts_with = "from_dir")]
        from_repo: String,
    },
}

pub async fn offers(client: &Client, source: &Key) -> Result<Vec<Offer>, Problem> {
    muster_audit::offers(client, source).await?.ok_or_else(|| {
        Problem::usage(format!(
            "this cluster has no package server of OLM v0, so it has no CatalogSource {}",
            source.name
        ))
        .next("Name a file-based catalog with --catalog SOURCE.")
    })
}

pub async fn run(listing: Listing, global: &Global) -> Result<(), Problem> {
    match listing {
        Listing::Packages { catalogsource, catalogsourcenamespace, catalog, packages } => {
            let mut rows: Vec<_> = match catalog {
                Some(given) => {
                    let row = |(name, it): (String, muster_catalog::Package)| json!({"package": name, "catalogSource": given, "catalogSourceNamespace": "", "defaultChannel": it.default_channel});
                    Source::open(&given).await?.catalog()?.packages.into_iter().map(row).collect()
                }
                None => {
                    let source = Key::new(catalogsourcenamespace.unwrap_or_default(), catalogsource);
                    offers(&global.client().await?, &source).await?.iter().map(|offer| json!(offer)).collect()
                }
            };
            rows.retain(|row| packages.is_empty() || packages.iter().any(|name| row["package"] == **name));
            let columns = [
                ("Package Name", "/package"),
                ("Catalog Source", "/catalogSource"),
                ("Catalog Source Namespace", "/catalogSourceNamespace"),
            ];
            print("packages", &rows, columns, global)
        }
        Listing::Bundles { from_dir, from_repo } => {
            let rows = match from_dir {
                Some(dir) => bundles(&dir)?,
                None => bundles(clone(&from_repo).await?.path())?,
            };
            let columns = [
                ("Package Name", "/package"),
                ("Starting CSV", "/csv"),
                ("Version", "/version"),
                ("Default Channel", "/defaultChannel"),
                ("OcpVersions", "/ocpVersions"),
            ];
            print("bundles", &rows, columns, global)
        }
    }
}

fn print<const N: usize>(
    key: &str,
    rows: &[Value],
    columns: [(&str, &str); N],
    global: &Global,
) -> Result<(), Problem> {
    let cells = rows.iter().map(|row| columns.map(|(_, pointer)| text(row, pointer).to_owned()));
    global.print(&json!({key: rows}), || table(&columns.map(|(title, _)| title), cells))
}

async fn clone(url: &str) -> Result<tempfile::TempDir, Problem> {
    let (dir, stop) = (
        tempfile::tempdir().map_err(Problem::failed)?,
        muster_runtime::shutdown::on_signal().map_err(Problem::failed)?,
    );
    progress("Cloning the repository");
    let mut git = tokio::process::Command::new("git");
    git.args(["clone", "--quiet", "--depth=1", "--", url]).arg(dir.path()).kill_on_drop(true);
    let next = "Check the URL and that git is installed, or give a checkout with --from-dir.";
    match stop.run_until_cancelled(git.output()).await.ok_or_else(|| Problem::failed("interrupted"))? {
        Ok(output) if output.status.success() => Ok(dir),
        Ok(output) => {
            Err(Problem::usage(muster_diagnose::redact(&String::from_utf8_lossy(&output.stderr))).next(next))
        }
        Err(error) => Err(Problem::usage(format!("cannot run git: {error}")).next(next)),
    }
}

fn entries(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths =
        std::fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// One bundle that cannot be read does not keep the thousands of others from being listed.
fn bundles(root: &Path) -> Result<Vec<Value>, Problem> {
    let operators = root.join("operators");
    let packages = entries(&operators).map_err(|error| {
        Problem::usage(format!("{}: {error}", operators.display()))
            .next("Name the folder that holds operators/.")
    })?;
    let folders = packages.iter().flat_map(|package| entries(package).unwrap_or_default());
    let read = |folder: PathBuf| {
        bundle(&folder).inspect_err(|why| progress(format!("warning: left out: {why}"))).ok()
    };
    Ok(folders.filter(|folder| folder.join("manifests").is_dir()).filter_map(read).collect())
}

fn bundle(folder: &Path) -> Result<Value, String> {
    let first =
        |path: &Path| input::read_values(path).map(|values| values.into_iter().next().unwrap_or_default());
    let annotations = first(&folder.join("metadata/annotations.yaml")).map_err(|error| error.to_string())?;
    let annotation = |key: &str| match &annotations["annotations"][key] {
        Value::Null => String::new(),
        value => value.as_str().map_or_else(|| value.to_string(), Into::into),
    };
    // Reading the CRDs too takes far longer, so it is left for a CSV that has an unusual file name.
    let files = entries(&folder.join("manifests")).unwrap_or_default();
    let usual = files.iter().find(|file| {
        file.file_name().is_some_and(|name| name.to_string_lossy().contains("clusterserviceversion"))
    });
    let csv = match usual.and_then(|file| first(file).ok()).filter(|it| it["kind"] == "ClusterServiceVersion")
    {
        Some(csv) => text(&csv, "/metadata/name").to_owned(),
        None => Contents::read(folder, folder).map_err(|fault| fault.to_string())?.name().into(),
    };
    Ok(json!({
        "package": annotation("operators.operatorframework.io.bundle.package.v1"), "csv": csv,
        "version": folder.file_name().unwrap_or_default().to_string_lossy(),
        "defaultChannel": annotation("operators.operatorframework.io.bundle.channel.default.v1"),
        "ocpVersions": annotation("com.redhat.openshift.versions"),
    }))
}
