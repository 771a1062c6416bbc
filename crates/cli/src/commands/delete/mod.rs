//! `muster delete`: works out what is meant, and hands it to the module for that kind.

mod placement;
mod work;

use std::path::PathBuf;

use clap::ValueHint;

use self::work::Wanted;
use crate::delivery;
use crate::delivery::destination::Destination;
use crate::delivery::wait::Patience;
use crate::global::Global;
use crate::problem::Problem;
use crate::view::kind::{self, Kind};

/// Delete a work or a rollout, and with it what it delivered
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster delete work hello --from cluster1
  muster delete -f examples/hello --from cluster1,cluster2
  muster delete rollout web -n shop")]
pub struct Args {
    /// `work` or `rollout`, or KIND/NAME
    #[arg(required_unless_present = "files", conflicts_with = "files")]
    kind: Option<String>,
    /// Its name
    name: Option<String>,
    /// Delete the work that `muster apply` makes of these manifests; repeats
    #[arg(short = 'f', long = "filename", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// With -f: the name that `muster apply` was given
    #[arg(long = "name", value_name = "NAME", conflicts_with = "kind")]
    applied_as: Option<String>,
    /// Cluster names with commas in between, a label selector, or placement/[NAMESPACE/]NAME; repeats
    #[arg(long, aliases = ["to", "cluster"], value_name = "WHERE")]
    from: Vec<String>,
    /// Succeed where there is no such work
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    patience: Patience,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let Some(word) = &args.kind else {
        let (from, namespace) = places(&args.from, global)?;
        let parcels = delivery::read(&args.files, args.applied_as.as_deref(), namespace)?;
        let wanted: Vec<_> =
            parcels.iter().map(|parcel| Wanted { name: &parcel.name, parcel: Some(parcel) }).collect();
        return delete(&wanted, &from, &args, global).await;
    };
    let (kind, Some(name)) = kind::parse(word, args.name.as_deref())? else {
        return Err(Problem::usage("the name is missing").next(format!("muster delete {word} NAME")));
    };
    match kind {
        Kind::Work => match places(&args.from, global)? {
            (from, Some(other)) if Destination::parse(&[other.into()]).ok().as_ref() != Some(&from) => {
                Err(Problem::usage("--from and -n name different clusters").next("Give only one of them."))
            }
            (from, _) => delete(&[Wanted { name, parcel: None }], &from, &args, global).await,
        },
        Kind::Placement => {
            Err(Problem::usage("muster does not delete placements").next("Use `kubectl delete placement`."))
        }
        Kind::Rollout if !args.from.is_empty() => {
            Err(Problem::usage("a rollout is deleted from all its clusters")
                .next("Leave out --from, and give its namespace with -n."))
        }
        Kind::Rollout => {
            let access = global.access().await?;
            let namespace = global.namespace.as_deref().unwrap_or(access.namespace());
            placement::delete(&[Wanted { name, parcel: None }], namespace, None, &args, global).await
        }
        Kind::Set => {
            Err(Problem::usage("muster does not delete sets").next("Use `kubectl delete managedclusterset`."))
        }
        Kind::Cluster => {
            Err(Problem::usage("a cluster is removed by detaching it").next(format!("muster detach {name}")))
        }
    }
}

pub async fn work_named(
    name: &str,
    from: &Destination,
    patience: Patience,
    global: &Global,
) -> Result<(), Problem> {
    let (files, applied_as) = (Vec::new(), None);
    let args = Args {
        kind: None,
        name: None,
        files,
        applied_as,
        from: Vec::new(),
        ignore_not_found: false,
        patience,
    };
    delete(&[Wanted { name, parcel: None }], from, &args, global).await
}

async fn delete(
    wanted: &[Wanted<'_>],
    from: &Destination,
    args: &Args,
    global: &Global,
) -> Result<(), Problem> {
    match from {
        Destination::Clusters(from) => work::delete(wanted, from, args, global).await,
        Destination::Placement(from) => {
            placement::delete(wanted, &from.namespace, Some(from), args, global).await
        }
    }
}

/// Where to delete, and `-n` unless it had to stand in for `--from`.
fn places<'a>(from: &[String], global: &'a Global) -> Result<(Destination, Option<&'a str>), Problem> {
    match (from, &global.namespace) {
        ([], None) => Err(Problem::usage("no cluster is named")
            .next("Add --from CLUSTER; `muster get works` shows where each work is.")),
        ([], Some(cluster)) => Ok((Destination::parse(std::slice::from_ref(cluster))?, None)),
        (from, namespace) => Ok((Destination::parse(from)?, namespace.as_deref())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_namespace_names_the_cluster_only_when_nothing_else_does() {
        let (from, global) =
            (["edge".to_owned()], Global { namespace: Some("shop".into()), ..Global::default() });
        assert_eq!(places(&from, &global), Ok((Destination::parse(&from).unwrap(), Some("shop"))));
        assert_eq!(places(&[], &global), Ok((Destination::parse(&["shop".into()]).unwrap(), None)));
        assert!(places(&[], &Global::default()).is_err());
    }
}
