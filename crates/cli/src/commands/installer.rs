//! `muster installer`: runs the controllers for catalogs, operators and releases, or prepares a cluster for them.

use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_catalog::bundle::Certificates;
use muster_fleet::admission::registration::Address;
use muster_installer::Options;
use muster_installer::install::{self, installer_account};
use muster_registry::Settings;
use muster_runtime::account;
use muster_runtime::health::listen;
use muster_runtime::kubeconfig::Access;
use serde_json::json;

use super::hub::{authority_lifetime, direct};
use crate::delivery::wait::duration;
use crate::global::Global;
use crate::membership::{check_replaceable, quoted, role_kubeconfig, save_kubeconfig, tally};
use crate::output::progress;
use crate::problem::Problem;
use crate::role::{Role, RoleArgs, busy};

const LEADER_LEASE: Duration = Duration::from_secs(30);

/// Run the installer of catalogs, operators and releases
#[derive(clap::Args)]
#[command(
    after_help = "Started with an administrator's rights, it sets itself up and then uses its own account.

Example:
  muster installer init --write-kubeconfig installer.kubeconfig
  muster installer --kubeconfig installer.kubeconfig"
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Where to serve catalogs and the conversion webhook; with port 0 a free one is chosen
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    address: SocketAddr,
    /// How the API server reaches that; a host NAME.NAMESPACE.svc means a Service [default: the address]
    #[arg(long, value_name = "URL")]
    url: Option<Address>,
    /// Where to keep images and catalogs [default: in your cache folder]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    cache_dir: Option<PathBuf>,
    /// How much of unpacked images to keep there
    #[arg(long, value_name = "MIB", default_value_t = 4096)]
    cache_size: u32,
    #[command(flatten)]
    mirrors: Mirrors,
    /// Who issues the certificates of operators' webhooks: builtin, cert-manager or service-ca
    #[arg(long, value_name = "ISSUER", default_value = "builtin")]
    certificates: Certificates,
    /// How long a built-in certificate lasts; it is renewed when a third is left
    #[arg(long, value_name = "TIME", default_value = "17520h", value_parser = authority_lifetime)]
    certificate_lifetime: Duration,
    /// Do not ask registries about operators' own images, unless an extension says so
    #[arg(long)]
    no_image_check: bool,
    /// How long a new version may be failing before the old one is put back
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    upgrade_grace: Duration,
    #[command(flatten)]
    role: RoleArgs,
}

#[derive(clap::Args)]
pub struct Mirrors {
    /// Look for the images under SOURCE at MIRROR first; repeats
    #[arg(long, value_name = "SOURCE=MIRROR")]
    mirror: Vec<String>,
}

impl Mirrors {
    /// The user's own settings, with these added.
    pub fn settings(&self) -> Result<Settings, Problem> {
        let mut settings = Settings::of_user().map_err(Problem::usage)?;
        for pair in &self.mirror {
            let (source, mirror) = pair.split_once('=').ok_or_else(|| {
                Problem::usage(format!("{pair:?} is not a mirror")).next("Write SOURCE=MIRROR.")
            })?;
            settings.mirrors.add(source, mirror).map_err(Problem::usage)?;
        }
        Ok(settings)
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install or update the CRDs, the installer's account and its rights
    Init {
        /// Where to write the kubeconfig that the installer runs with [default: in your data folder]
        #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
        write_kubeconfig: Option<PathBuf>,
        /// Add the CRDs of releases even beside OLM v0, which then takes the cluster for OpenShift
        #[arg(long)]
        releases: bool,
    },
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    if let Some(Action::Init { write_kubeconfig, releases }) = &args.action {
        return init(write_kubeconfig.as_deref(), *releases, global).await;
    }
    let (access, mut registries) = (global.access().await?, args.mirrors.settings()?);
    registries.limits.cache = u64::from(args.cache_size) << 20;
    registries.cache = args.cache_dir.map_or(registries.cache, |dir| dir.join("images"));
    let server = muster_fleet::sha256_hex(access.endpoint.server.as_bytes());
    let store = registries.cache.with_file_name("catalogs").join(&server[..16]);
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&store).map_err(|error| {
        Problem::failed(format!("cannot make {}: {error}", store.display()))
            .next("Choose another place with --cache-dir.")
    })?;
    let listener = listen(args.address).await.map_err(|error| busy(error, "--address"))?;
    let bound = listener.local_addr().map_err(Problem::failed)?;
    let options = Options {
        lease_duration: args.role.leader_lease.unwrap_or(LEADER_LEASE),
        address: args.url.unwrap_or_else(|| direct(bound)),
        registries,
        store,
        certificates: args.certificates,
        certificate_lifetime: args.certificate_lifetime,
        check_images: !args.no_image_check,
        upgrade_grace: args.upgrade_grace,
    };

    let own = set_up_if_administrator(&access).await?;
    let right = json!({"group": muster_api::operator::GROUP, "resource": "clusterextensions", "subresource": "status", "verb": "patch"});
    let role = Role { name: "installer", installer: "installer init", account: installer_account(), right };
    role.run_as(own.as_ref().unwrap_or(&access), &args.role, async |client, health, stop| {
        muster_installer::run(client, &options, listener, health, stop).await;
        Ok(())
    })
    .await
}

/// Returns the installer's own credentials.
async fn set_up_if_administrator(access: &Access) -> Result<Option<Access>, Problem> {
    let client = muster_runtime::Client::new(access)?;
    if !account::may(&client, json!({"group": "*", "resource": "*", "verb": "*"})).await.unwrap_or(false) {
        return Ok(None);
    }
    let installed = install::install(&client).await?;
    progress(format_args!(
        "Set up the installer ({}); going on as {}",
        tally(&installed),
        installer_account()
    ));
    let (text, _) = role_kubeconfig(&client, &access.endpoint, &installer_account()).await?;
    Ok(Some(Access::parse(&text, "the installer's kubeconfig").await?))
}

async fn init(chosen: Option<&Path>, releases: bool, global: &Global) -> Result<(), Problem> {
    check_replaceable(chosen, &installer_account())?;
    let access = global.access().await?;
    let client = muster_runtime::Client::new(&access)?;
    let mut installed = install::install(&client).await?;
    if releases {
        installed.extend(install::allow_releases(&client).await?);
    }
    let (text, expires) = role_kubeconfig(&client, &access.endpoint, &installer_account()).await?;
    let (path, server) =
        (save_kubeconfig(chosen, "installer", &access.endpoint, &text)?, &access.endpoint.server);
    global.print(&json!({"server": server, "objects": installed, "kubeconfig": path, "expires": expires}), || {
        format!(
            "{server} can take operators ({}).\n\nRun the installer under its own account (valid until {expires}):\n  muster installer --kubeconfig {}\n",
            tally(&installed),
            quoted(&path)
        )
    })
}

impl From<install::Error> for Problem {
    fn from(error: install::Error) -> Self {
        match error {
            install::Error::Install(error) => error.into(),
            upstream => Self::failed(upstream).next(
                "Scale its Deployments to zero first. Its operators keep running, and are then adopted.",
            ),
        }
    }
}
