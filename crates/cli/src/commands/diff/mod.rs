//! `muster diff`: what `muster apply` would change, judged from what the hub holds. It writes nothing.

pub mod compare;

use std::fmt::Write;

use muster_api::Key;
use muster_runtime::Client;
use serde::Serialize;
use serde_json::Value;

use self::compare::Difference;
use crate::delivery::destination::{Clusters, Destination};
use crate::delivery::manifest::manifests_of;
use crate::delivery::order::{Flags, Order};
use crate::delivery::parcel::Parcel;
use crate::delivery::{self, change, direct, parts, placed, sources};
use crate::global::Global;
use crate::output::one_line;
use crate::problem::Problem;
use crate::view::words::some_of;

/// Show what `muster apply` would change
#[derive(clap::Args)]
#[command(
    after_help = "Compares with the works on the hub, not with the objects on the clusters. Exits with 0 if \
nothing would change, 1 if something would, and 2 if that cannot be told.

Examples:
  muster diff -f examples/hello --to cluster1,cluster2
  kubectl kustomize overlays/prod | muster diff -f - --name shop --to env=prod"
)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
}

#[derive(Default, Serialize)]
struct Report {
    differences: Vec<Group>,
    /// The clusters, or the placement, on which nothing would change.
    unchanged: Vec<String>,
}

/// The clusters on which the same would change.
#[derive(Serialize)]
struct Group {
    clusters: Vec<String>,
    #[serde(flatten)]
    difference: Difference,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let order = args.flags.read(global)?;
    let client = global.client().await.map_err(Problem::into_usage)?;
    let found = match &order.destination {
        Destination::Clusters(to) => of_clusters(&client, &order, to).await,
        Destination::Placement(to) => of_placement(&client, &order, to).await,
    };
    // A script must be able to tell a difference from a comparison that failed.
    let report = Report::of(found.map_err(Problem::into_usage)?);
    global.print(&report, || report.text()).map_err(Problem::into_usage)?;
    if report.differences.is_empty() { Ok(()) } else { Err(Problem::silent()) }
}

/// `before` and `after` are a work or a replica set.
fn settings(before: Option<&Value>, after: &Value) -> Option<String> {
    let mut after = compare::settings(after);
    if before.is_none() {
        // Of a new one, only what was asked for is news.
        after.as_object_mut()?.remove("labels");
        after.as_object().filter(|left| !left.is_empty())?;
    }
    compare::unified(before.map(compare::settings).as_ref(), &after)
}

async fn of_clusters(
    client: &Client,
    order: &Order,
    to: &Clusters,
) -> Result<Vec<(String, Difference)>, Problem> {
    let plans = direct::plan(client, order, to, false).await?;
    delivery::conclude(direct::objections(&plans))?;
    let difference = |plan: &direct::Plan| {
        let (cluster, parts) = (&plan.key.namespace, &plan.layout.parts);
        let manifests: Vec<_> = parts.values().flat_map(Parcel::manifests).cloned().collect();
        let settings = parts.iter().find_map(|(number, part)| match plan.held.get(number) {
            Some(held) => settings(Some(held), &change::updated(part, held)?),
            None => settings(None, &change::created(part, cluster)).filter(|_| plan.held.is_empty()),
        });
        let objects =
            compare::objects(&parts::whole(&plan.held).unwrap_or_default(), &manifests, plan.untagged);
        (cluster.clone(), Difference { work: plan.key.name.clone(), settings, objects })
    };
    Ok(plans.iter().map(difference).collect())
}

async fn of_placement(
    client: &Client,
    order: &Order,
    to: &Key,
) -> Result<Vec<(String, Difference)>, Problem> {
    let mut found = Vec::new();
    for plan in placed::plan(client, order, to).await? {
        let settings = plan.parts.iter().find_map(|(number, part)| {
            let before = plan.sets.get(number);
            settings(before, &placed::wanted(part, to, &order.pace, before))
        });
        let mut held = parts::whole(&plan.held).unwrap_or_default();
        held["spec"]["workload"]["manifests"] =
            sources::resolved(client, &to.namespace, manifests_of(&held)).await?.into();
        let manifests = sources::resolved(client, &to.namespace, plan.parcel.manifests()).await?;
        let objects = compare::objects(&held, &manifests, false);
        found.push((placed::label(to), Difference { work: plan.parcel.name.clone(), settings, objects }));
    }
    Ok(found)
}

impl Report {
    fn of(found: Vec<(String, Difference)>) -> Self {
        let mut report =
            Self { unchanged: found.iter().map(|(cluster, _)| cluster.clone()).collect(), ..Self::default() };
        report.unchanged.dedup();
        for (cluster, difference) in
            found.into_iter().filter(|(_, d)| d.settings.is_some() || !d.objects.is_empty())
        {
            report.unchanged.retain(|other| *other != cluster);
            match report.differences.iter_mut().find(|group| group.difference == difference) {
                Some(group) => group.clusters.push(cluster),
                None => report.differences.push(Group { clusters: vec![cluster], difference }),
            }
        }
        report
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for Group { clusters, difference: Difference { work, settings, objects } } in &self.differences {
            let _ = writeln!(text, "=== work {work} on {}", some_of(clusters));
            let changes =
                objects.iter().map(|one| (format!("{} {}", one.change, one.object), one.diff.as_ref()));
            for (title, diff) in settings.iter().map(|diff| ("settings".into(), Some(diff))).chain(changes) {
                let _ = write!(text, "{}\n{}", one_line(&title), diff.map_or("", String::as_str));
            }
            text.push('\n');
        }
        if !self.unchanged.is_empty() {
            let _ = writeln!(text, "No difference on {}.", some_of(&self.unchanged));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_with_the_same_difference_are_shown_once() {
        let on = |cluster: &str, settings: Option<&str>| {
            (
                cluster.into(),
                Difference { work: "w".into(), settings: settings.map(Into::into), objects: vec![] },
            )
        };
        let report = Report::of(vec![
            on("a", Some("+x\n")),
            on("b", None),
            on("c", Some("+x\n")),
            on("d", Some("+y\n")),
        ]);
        assert_eq!(
            report.text(),
            "=== work w on a, c\nsettings\n+x\n\n=== work w on d\nsettings\n+y\n\nNo difference on b.\n"
        );
    }
}
