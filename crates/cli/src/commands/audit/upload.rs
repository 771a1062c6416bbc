//! opcap's upload: the operators' results as one `report.json`, in a bucket.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use clap::builder::BoolishValueParser;
use jiff::Timestamp;
use muster_diagnose::input;
use serde_json::{Value, json};

use super::run::unwritable;
use super::s3::Store;
use super::{CATALOG_SOURCE, CATALOG_SOURCE_NAMESPACE, journal, opcap};
use crate::global::Global;
use crate::problem::Problem;

/// Send the results in operator_install_report.json to an S3-compatible store
#[derive(clap::Args)]
pub struct Args {
    /// It is made if it does not exist [default: the date, as YYYYMMDD]
    #[arg(long, env = "S3_BUCKET", value_name = "NAME")]
    bucket: Option<String>,
    /// The object's key [default: VERSION/hhmmss_report.json]
    #[arg(long, env = "S3_PATH", value_name = "KEY")]
    path: Option<String>,
    /// The store's address
    #[arg(long, env = "S3_ENDPOINT", value_name = "HOST[:PORT]")]
    endpoint: String,
    /// The ID of an access key
    #[arg(long, env = "S3_ACCESS_KEY_ID", value_name = "ID", hide_env_values = true)]
    accesskeyid: String,
    /// Its secret, which is better given in the environment
    #[arg(long, env = "S3_SECRET_ACCESS_KEY", value_name = "KEY", hide_env_values = true)]
    secretaccesskey: String,
    /// Use HTTPS
    #[arg(long, env = "S3_USESSL", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    usessl: Option<bool>,
    /// Show each request and its status
    #[arg(long, env = "TRACE", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    trace: Option<bool>,
    /// The region to sign for, until the store names another
    #[arg(long, env = "S3_REGION", value_name = "NAME", default_value = "us-east-1")]
    region: String,
    /// The cluster's version [default: that of the last run here, or else the cluster is asked]
    #[arg(long, value_name = "VERSION")]
    osversion: Option<String>,
    /// Where the report files are
    #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    report_dir: PathBuf,
}

fn results(path: &Path) -> Result<Vec<Value>, Problem> {
    let next = "Run `muster audit` first, or name its folder with --report-dir.";
    let text = input::read_text(path).map_err(|error| Problem::usage(error).next(next))?;
    let mut results = Vec::new();
    for line in serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Map<String, Value>>() {
        let mut line = line.map_err(|error| {
            Problem::usage(format!("{}: {error}", path.display())).next("Correct or remove that line.")
        })?;
        line.retain(|key, value| {
            ["message", "package", "channel", "installmode"].contains(&key.as_str()) && *value != ""
        });
        results.extend(line.contains_key("message").then_some(Value::Object(line)));
    }
    Ok(results)
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let credentials = (args.accesskeyid, args.secretaccesskey);
    let mut store = Store::new(
        &args.endpoint,
        args.usessl == Some(true),
        credentials,
        args.region,
        args.trace == Some(true),
    )?;
    let (audits, heading) =
        (results(&args.report_dir.join(opcap::OPERATORS))?, journal::last_heading(&args.report_dir));
    let version = match given(args.osversion).or(heading.as_ref().map(|it| it.os_version.clone())) {
        Some(version) => version,
        None => async { opcap::os_version(&global.client().await?).await }.await.map_err(|problem| {
            problem.next("Name a working cluster, or give its version with --osversion.")
        })?,
    };
    let (catalog, namespace) = heading
        .map_or((CATALOG_SOURCE.into(), CATALOG_SOURCE_NAMESPACE.into()), |it| {
            (it.catalog, it.catalog_namespace)
        });
    let report =
        json!({"catalog": catalog, "catalognamespace": namespace, "osversion": version, "audits": audits})
            .to_string();
    let (file, now) = (args.report_dir.join("report.json"), Timestamp::now());
    std::fs::write(&file, &report).map_err(|error| unwritable(&file, &error))?;

    let bucket = given(args.bucket).unwrap_or_else(|| now.strftime("%Y%m%d").to_string());
    let key = given(args.path).unwrap_or_else(|| format!("{version}/{}_report.json", now.strftime("%H%M%S")));
    store.put(&bucket, &key, &report).await?;
    let sent = json!({"bucket": bucket, "path": key, "audits": audits.len()});
    global.print(&sent, || {
        format!("Uploaded {} to {bucket}/{key}.", crate::view::words::count(audits.len(), "result"))
    })
}
