//! `muster release build`: a folder of manifests as a release, with every image pinned by digest.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use futures::{StreamExt, TryStreamExt, stream};
use muster_catalog::Version;
use muster_catalog::release::{FOLDER, METADATA, Payload, is_release};
use muster_diagnose::input;
use muster_registry::{Check, Image, Puller, Reference};
use serde_json::json;

use crate::commands::installer::Mirrors;
use crate::delivery::AT_ONCE;
use crate::global::Global;
use crate::problem::Problem;
use crate::source::is_image;
use crate::view::words::count;

/// OpenShift's tools know a release's image by this.
const LABEL: &str = "io.openshift.release";

/// Make a release from a folder of manifests, with images pinned by digest
#[derive(clap::Args)]
#[command(
    after_help = "A file called 0000_LEVEL_COMPONENT_NAME.yaml keeps its name. Any other belongs to the \
component that its folder is called after: 10_dns/ is the component dns at level 10, and dns/ the same at level 50. \
0.0.1-snapshot is replaced by the version wherever it stands."
)]
#[command(group(clap::ArgGroup::new("result").required(true).multiple(true)))]
pub struct Args {
    /// The manifests, in a folder for each component
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
    /// The release's version, as in 1.2.0
    #[arg(long)]
    version: Version,
    /// Write it to this folder, which must be new, empty, or an earlier release
    #[arg(long, value_name = "DIR", group = "result", value_hint = ValueHint::DirPath)]
    out: Option<PathBuf>,
    /// Push it as this image
    #[arg(long, value_name = "IMAGE", group = "result")]
    push: Option<String>,
    /// A version that may be updated to this one; repeats [default: any]
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    previous: Vec<Version>,
    /// Give each component that has workloads and no ClusterOperator one that the installer keeps
    #[arg(long)]
    add_operators: bool,
    /// The host-port registry to hold it against [default: host-port-registry.md in the folder]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    registry: Option<PathBuf>,
    /// Leave the images as they are written, and ask no registry
    #[arg(long)]
    no_pin: bool,
    #[command(flatten)]
    mirrors: Mirrors,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    if is_release(&args.folder) {
        return Err(Problem::usage(format!("{} is or holds a release already", args.folder.display()))
            .next("Name the folder of the manifests that it is made from."));
    }
    let pushed = args.push.as_deref().map(destination).transpose()?;
    args.out.as_deref().map(|out| check_place(out, &args.folder)).transpose()?;
    let mut payload = Payload::gather(&args.folder, &args.version.to_string()).map_err(Problem::usage)?;
    payload.previous = args.previous.iter().map(Version::to_string).collect();
    if let Some(path) = &args.registry {
        payload.port_registry = Some(input::read_text(path).map_err(Problem::usage)?);
    }
    if args.add_operators {
        payload.add_operators().map_err(Problem::usage)?;
    }
    payload.verify().map_err(Problem::usage)?;
    let puller = Puller::new(args.mirrors.settings()?);
    if !args.no_pin {
        let each = stream::iter(payload.used_images()).map(|image| pin(&puller, image));
        payload.pin(&each.buffered(AT_ONCE).try_collect().await?);
    }
    let files = payload.files().map_err(Problem::failed)?;

    let mut image = None;
    if let Some(reference) = pushed {
        let empty = Image::new().label(LABEL, &payload.version);
        let whole =
            files.iter().fold(empty, |image, (name, text)| image.file(format!("{FOLDER}/{name}"), &**text));
        let digest = puller.push(&reference, &whole).await.map_err(Problem::failed)?;
        image = Some(reference.pinned(&digest).to_string());
    }
    if let Some(out) = &args.out {
        write(out, &files).map_err(|error| {
            Problem::failed(format!("cannot write {}: {error}", out.display()))
                .next("Choose another place with --out.")
        })?;
    }
    let result = json!({"version": payload.version, "image": image, "folder": args.out,
                        "manifests": payload.manifests.len(), "images": payload.images});
    global.print(&result, || {
        let places = image.iter().cloned().chain(args.out.iter().map(|out| out.display().to_string()));
        format!(
            "Release {} has {} and {}, at the levels {}.\n{}",
            payload.version,
            count(payload.manifests.len(), "manifest"),
            count(payload.images.len(), "named image"),
            payload.outline(),
            places.map(|place| format!("It is at {place}\n")).collect::<String>()
        )
    })
}

fn destination(image: &str) -> Result<Reference, Problem> {
    let reference = Reference::parse(image).map_err(Problem::usage)?;
    if !is_image(image) || reference.digest().is_some() {
        return Err(
            Problem::usage(format!("cannot push to {image}")).next("Write REGISTRY/REPOSITORY:TAG in full.")
        );
    }
    Ok(reference)
}

/// One that has a digest is taken at its word.
async fn pin(puller: &Puller, image: String) -> Result<(String, String), Problem> {
    let reference = Reference::parse(&image).map_err(Problem::usage)?;
    if reference.digest().is_some() {
        return Ok((image.clone(), image));
    }
    match puller.check(&image, &[]).await {
        Check::Found { digest, .. } => Ok((image, reference.pinned(&digest).to_string())),
        Check::Unusable(error) | Check::NotChecked(error) => Err(Problem::failed(error).next(
            "Every image is pinned by digest, so it must be there now. --no-pin leaves them as they are.",
        )),
    }
}

fn check_place(out: &Path, source: &Path) -> Result<(), Problem> {
    let whole =
        |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.into());
    let occupied = fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some());
    let why = if whole(out).starts_with(whole(source)) {
        "is within the folder of manifests, where the next build would read it"
    } else if occupied && !out.join(FOLDER).join(METADATA).is_file() {
        "holds something that is not a release"
    } else {
        return Ok(());
    };
    Err(Problem::usage(format!("{} {why}", out.display())).next("Choose another place with --out."))
}

/// An earlier release there is replaced whole, so that none of its files stays behind.
fn write(out: &Path, files: &BTreeMap<String, String>) -> std::io::Result<()> {
    fs::create_dir_all(out)?;
    let scratch = tempfile::tempdir_in(out)?;
    let (new, place) = (scratch.path().join("new"), out.join(FOLDER));
    fs::create_dir(&new)?;
    files.iter().try_for_each(|(name, text)| fs::write(new.join(name), text))?;
    if place.exists() {
        fs::rename(&place, scratch.path().join("old"))?;
    }
    fs::rename(new, place)
}
