//! `muster backup` and `muster restore`: what a hub was asked for, to a file and onto a new hub.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::ValueHint;
use muster_api::builtin::{NAMESPACE, ROLE_BINDING, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::names::cluster::AVAILABLE;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Kind, Object, Resource, crd};
use muster_fleet::backup::{self, Backup, VERSION};
use muster_runtime::apply::{key_of, resource_of};
use muster_runtime::{Client, Discovery, Request, Scope};
use serde_json::{Value, json};

use crate::delivery::sources::ROLE;
use crate::global::Global;
use crate::output::table;
use crate::problem::Problem;
use crate::view::lookup;
use crate::view::words::some_of;

/// Save the hub's clusters, sets, placements, works and rollouts, with the Secrets that those deliver
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster backup hub.backup")]
pub struct BackupArgs {
    /// The file to write, readable by its owner only. An earlier backup there is replaced
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: PathBuf,
}

/// Put a backup onto a new hub
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster init --context new-hub --image $IMAGE
  muster restore --context new-hub hub.backup")]
pub struct RestoreArgs {
    /// From `muster backup`
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// Restore although the hub has available clusters, which then get works that were deleted since
    #[arg(long)]
    force: bool,
}

pub async fn backup(BackupArgs { file }: BackupArgs, global: &Global) -> Result<(), Problem> {
    if file.metadata().is_ok_and(|found| found.len() > 0 || !found.is_file()) {
        read(&file).map_err(|_| {
            Problem::usage(format!("{} exists, and is not a backup", file.display())).next("Name a new file.")
        })?;
    }
    let backup = Backup::of(collect(&global.client().await?).await?);
    let write = || {
        let whole = std::path::absolute(&file)?;
        let mut out = BufWriter::new(tempfile::NamedTempFile::new_in(whole.parent().unwrap_or(&whole))?);
        serde_json::to_writer(&mut out, &backup)?;
        out.write_all(b"\n")?;
        let written = out.into_inner()?;
        written.as_file().sync_all()?;
        written.persist(&file).map(drop).map_err(std::io::Error::from)
    };
    write().map_err(|error| {
        Problem::failed(format!("cannot write {}: {error}", file.display())).next("Choose another place.")
    })?;
    let mut kinds = BTreeMap::<_, usize>::new();
    backup.objects.iter().for_each(|object| *kinds.entry(kind_of(object)).or_default() += 1);
    global.print(&json!({"file": file, "objects": kinds}), || {
        table(&["KIND", "SAVED"], kinds.iter().map(|(kind, count)| [kind.to_string(), count.to_string()]))
    })
}

fn kind_of(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

/// Any read that fails ends it: a backup with a gap would be worse than none.
async fn collect(hub: &Client) -> Result<Vec<Value>, Problem> {
    let typed = |resource: &Resource, mut object: Value| {
        (object["apiVersion"], object["kind"]) = (resource.api_version().into(), json!(resource.kind));
        object
    };
    let mut objects = Vec::new();
    for resource in crd::hub().iter().map(crd::stored) {
        let listed = lookup::list::<Value>(hub, &Scope::all(&resource)).await?;
        objects
            .extend(listed.into_iter().map(|it| typed(&resource, it)).filter(|it| !backup::is_derived(it)));
    }

    let (mut secrets, mut homes) = (BTreeSet::new(), BTreeSet::new());
    for set in objects.iter().filter(|object| object["kind"] == *ManifestWorkReplicaSet::RESOURCE.kind) {
        secrets.extend(backup::sources(set).map(|name| Key::new(key_of(set).namespace, name)));
    }
    homes.extend(secrets.iter().map(|key| key.namespace.clone()));
    let mut roles = BTreeSet::new();
    for home in &homes {
        for binding in hub.list::<Value>(&Scope::all(ROLE_BINDING).within(home)).await? {
            if backup::is_grant(&binding) {
                let role =
                    binding["roleRef"]["name"].as_str().filter(|_| binding["roleRef"]["kind"] == *ROLE.kind);
                roles.extend(role.map(|name| Key::new(home, name)));
                objects.push(typed(ROLE_BINDING, binding));
            }
        }
    }
    let mut namespaces: BTreeSet<_> =
        objects.iter().map(|object| Key::global(key_of(object).namespace)).collect();
    namespaces.remove(&Key::global(""));
    for (resource, keys) in [(SECRET, secrets), (ROLE, roles), (NAMESPACE, namespaces)] {
        for key in &keys {
            objects.extend(hub.get::<Value>(resource, key).await?.map(|object| typed(resource, object)));
        }
    }
    Ok(objects)
}

fn read(path: &Path) -> Result<Backup, Problem> {
    let unusable = |why: &str| {
        Problem::usage(format!("cannot restore {}: {why}", path.display()))
            .next("Give a file from `muster backup`, exactly as that wrote it.")
    };
    let file = std::fs::File::open(path).map_err(|error| unusable(&error.to_string()))?;
    // The parser's own words may quote a Secret.
    match serde_json::from_reader::<_, Backup>(BufReader::new(file)) {
        Ok(backup) if backup.muster_backup > VERSION => Err(unusable("it was written by a newer muster")),
        Ok(backup) => Ok(backup),
        Err(error) if error.is_io() => Err(unusable(&error.to_string())),
        Err(error) if error.is_eof() => Err(unusable("it is cut short")),
        Err(error) => {
            Err(unusable(&format!("it is not a backup in plain UTF-8 JSON, from line {} on", error.line())))
        }
    }
}

pub async fn restore(args: RestoreArgs, global: &Global) -> Result<(), Problem> {
    let (backup, hub) = (read(&args.file)?, &global.client().await?);
    let clusters = lookup::list::<ManagedCluster>(hub, &Scope::all(ManagedCluster::RESOURCE)).await?;
    let live = some_of(
        clusters.iter().filter(|it| it.status.conditions.is_true(AVAILABLE)).map(|it| &it.metadata.name),
    );
    if !live.is_empty() && !args.force {
        return Err(Problem::failed(format!("{} is a hub in use, by {live}", hub.server())).next(
            "Check --kubeconfig and --context. --force adds what it lacks, and changes nothing that it has.",
        ));
    }

    let (discovery, mut uids) = (Discovery::new(hub), HashMap::new());
    let (mut created, mut kept, mut refused) = (0, 0, Vec::new());
    for object in backup.objects {
        let (old, name) = (
            object["metadata"]["uid"].as_str().map(str::to_owned),
            format!("{} {}", kind_of(&object), key_of(&object)),
        );
        let Some(resource) = resource_of(&discovery, &object).await? else {
            refused.push(format!("{name}: the hub does not serve its kind"));
            continue;
        };
        match put(hub, &resource, &backup::restored(object, &uids), live.is_empty()).await {
            Ok((uid, is_new)) => {
                *if is_new { &mut created } else { &mut kept } += 1;
                uids.extend(old.map(|old| (old, uid)));
            }
            Err(error) if error.is_outage() => return Err(error.into()),
            Err(error) => refused.push(format!("{name}: {error}")),
        }
    }
    global.print(&json!({"created": created, "kept": kept, "refused": refused}), || {
        format!(
            "{created} objects are restored, and {kept} were there already.\n\n\
             Now bring each cluster over, with `muster import --force` or `muster join --force`."
        )
    })?;
    match refused.is_empty() {
        true => Ok(()),
        false => Err(Problem::failed(format!("the hub refuses these:\n{}", refused.join("\n")))
            .next("Correct that and run this again, before any cluster joins.")),
    }
}

/// Returns the object's UID, and whether it is new. A hub makes two sets itself, so a `fresh` one takes theirs.
async fn put(
    hub: &Client,
    resource: &Resource,
    object: &Value,
    fresh: bool,
) -> muster_runtime::Result<(String, bool)> {
    let key = key_of(object);
    match hub.ask::<Object>(&Request::create(resource, &key.namespace, object)).await {
        Err(error) if error.is_conflict() => {
            let request = match fresh && resource.kind == ManagedClusterSet::RESOURCE.kind {
                true => Request::merge(resource, &key, object),
                false => Request::get(resource, &key),
            };
            Ok((hub.ask::<Object>(&request).await?.metadata.uid, false))
        }
        created => Ok((created?.metadata.uid, true)),
    }
}
