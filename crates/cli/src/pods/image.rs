//! Asks the registry about muster's image before a cluster is told to run it.

use std::time::Duration;

use muster_api::Object;
use muster_api::builtin::NODE;
use muster_registry::{Check, Puller, Reference, Settings};
use muster_runtime::{Client, Scope};

use crate::output::progress;
use crate::problem::Problem;

pub const VERSION_LABEL: &str = "org.opencontainers.image.version";
/// A registry that only the nodes can reach must not hold the installation up.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn reference(text: &str) -> Result<String, String> {
    Reference::parse(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}

/// Only a definite answer is a problem. `same_version` is for a role whose CRDs and rights come from this binary.
pub async fn check(
    cluster: &Client,
    image: &str,
    logins: Option<&str>,
    same_version: bool,
) -> Result<(), Problem> {
    let mut settings = Settings::of_user().map_err(Problem::usage)?;
    if let Some(logins) = logins {
        settings.credentials.add_docker_config("--pull-secret", logins.as_bytes()).map_err(Problem::usage)?;
    }
    let refuse = |why: String, remedy: &str| {
        Problem::failed(why)
            .next(format!("{remedy} Nothing was changed; --no-image-check goes ahead regardless."))
    };
    let puller = Puller::new(settings);
    let platforms = match tokio::time::timeout(PATIENCE, puller.check(image, &[])).await {
        Ok(Check::Found { platforms, .. }) => platforms,
        Ok(Check::Unusable(error)) => {
            return Err(refuse(error.to_string(), "Push it with `muster image push`."));
        }
        Ok(Check::NotChecked(error)) => return unchecked(&error),
        Err(_) => return unchecked(&"its registry does not answer"),
    };

    let nodes = cluster.list::<Object>(&Scope::all(NODE).metadata_only()).await?;
    let processors: Vec<_> =
        nodes.iter().filter_map(|node| node.metadata.label("kubernetes.io/arch")).collect();
    if let (Some(built), Some(processor)) = (platforms.first(), processors.first())
        && !platforms.iter().any(|platform| processors.contains(&platform.architecture.as_str()))
    {
        let why =
            format!("{image} is built for {}, and the cluster's nodes are {processor}", built.architecture);
        return Err(refuse(why, "Push the image from a muster that was built for them."));
    }

    let resolved = puller.resolve(&Reference::parse(image).map_err(Problem::usage)?).await.ok();
    let own = env!("CARGO_PKG_VERSION");
    match resolved.as_ref().and_then(|resolved| resolved.labels.get(VERSION_LABEL)) {
        Some(version) if same_version && version != own => Err(refuse(
            format!("{image} is version {version}, but this muster installs the CRDs and rights of {own}"),
            "Run this with the muster of that version.",
        )),
        _ => Ok(()),
    }
}

fn unchecked(why: &dyn std::fmt::Display) -> Result<(), Problem> {
    progress(format_args!("The image is not checked: {why}"));
    Ok(())
}
