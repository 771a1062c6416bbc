//! `muster image push`: builds the image of this very binary and uploads it, without a container engine.

use std::path::{Path, PathBuf};
use std::process::Command;

use muster_registry::{Image, Puller, Reference, Settings};
use muster_runtime::kubeconfig::pem_bundle;
use serde_json::json;

use crate::global::Global;
use crate::output::progress;
use crate::pods::image::VERSION_LABEL;
use crate::problem::Problem;
use crate::source::is_image;

/// These three are the Containerfile's too.
const PROGRAM: &str = "/usr/local/bin/muster";
const AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
const USER: u32 = 65532;

/// Make muster's own container image
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster image push registry.example.com/muster:0.1.0")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Build an image of this binary and this machine's certificate authorities, and upload it
    Push {
        /// REGISTRY/REPOSITORY:TAG; the logins are those of Podman and Docker
        #[arg(value_name = "IMAGE")]
        image: String,
        /// Compress with zstd, which is faster but needs containerd 1.5 or CRI-O
        #[arg(long)]
        zstd: bool,
    },
}

pub async fn run(
    Args { action: Action::Push { image, zstd } }: Args,
    global: &Global,
) -> Result<(), Problem> {
    let reference = Reference::parse(&image).map_err(Problem::usage)?;
    if !is_image(&image) || reference.digest().is_some() {
        return Err(Problem::usage(format!("{image} does not say where to push"))
            .next("Write REGISTRY/REPOSITORY:TAG in full, without a digest."));
    }
    if !cfg!(target_os = "linux") {
        return Err(
            Problem::failed("this binary is not for Linux").next("Push the image from a Linux build.")
        );
    }
    let (puller, built) = (Puller::new(Settings::of_user().map_err(Problem::usage)?), build()?);
    progress(format_args!("Pushing {reference}"));
    let digest =
        puller.push(&reference, &if zstd { built.zstd() } else { built }).await.map_err(Problem::failed)?;
    let pinned = format!("{}@{digest}", reference.name());
    global.print(&json!({"image": pinned, "digest": digest.as_str(), "static": IS_STATIC}), || pinned.clone())
}

const IS_STATIC: bool = cfg!(target_feature = "crt-static");

fn build() -> Result<Image, Problem> {
    let program = std::env::current_exe().map_err(Problem::failed)?;
    let authorities: Vec<_> =
        rustls_native_certs::load_native_certs().certs.iter().map(|der| der.to_vec()).collect();
    if authorities.is_empty() {
        progress("This machine has no certificate authorities, so the pods will trust no registry.");
    }
    let mut image = Image::new().file(AUTHORITIES, pem_bundle(&authorities));
    for library in if IS_STATIC { Vec::new() } else { libraries(&program)? } {
        image = image.copy(&library, &library).map_err(Problem::failed)?;
    }
    let image = image.layer().copy(&program, PROGRAM).map_err(Problem::failed)?;
    Ok(image.entrypoint([PROGRAM]).user(USER).label(VERSION_LABEL, env!("CARGO_PKG_VERSION")))
}

/// What a binary that is not static loads, the loader included.
fn libraries(program: &Path) -> Result<Vec<PathBuf>, Problem> {
    let listed = Command::new("ldd").arg(program).output().ok().filter(|output| output.status.success());
    let listed = listed.ok_or_else(|| {
        Problem::failed("this binary is not static, and `ldd` cannot say which libraries it needs")
            .next("Push the image from the static binary that deploy/release makes.")
    })?;
    let listed = String::from_utf8_lossy(&listed.stdout);
    Ok(listed.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

#[test]
fn the_containerfile_makes_the_same_image() {
    let file = include_str!("../../../../deploy/Containerfile");
    for line in [
        format!("ENTRYPOINT [\"{PROGRAM}\"]"),
        format!("USER {USER}:{USER}"),
        format!(" {AUTHORITIES}\n"),
        format!("LABEL {VERSION_LABEL}={}", env!("CARGO_PKG_VERSION")),
    ] {
        assert!(file.contains(&line), "{line}");
    }
}
