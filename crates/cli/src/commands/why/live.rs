//! Finds what the user asked about on a cluster. From there the diagnoser leads.

use muster_api::Key;
use muster_diagnose::{Focus, Report, Want, kinds};
use muster_runtime::collect::{Collection, Collector};
use muster_runtime::{Client, Scope};

use super::Question;
use crate::output;
use crate::problem::Problem;

/// `own` is the namespace of the kubeconfig's context.
pub async fn explain(question: &Question<'_>, client: &Client, own: &str) -> Result<Report, Problem> {
    let collector = Collector::new(client);
    let collection = collector.begin();
    let known = kinds::typed(question.kind).map_or("", |kind| kind.name);
    let focus = match (question.kind, question.cluster) {
        ("", "") => survey(&collection, question.namespace, own).await?,
        _ if known == "Namespace" && question.cluster.is_empty() => {
            survey(&collection, question.name, "").await?
        }
        _ if question.kind.is_empty() || known == "ManagedCluster" => {
            let name = if question.kind.is_empty() { question.cluster } else { question.name };
            let held = ["ManifestWork", "ManagedClusterAddOn"].map(|kind| Want::all(kind, name));
            collection
                .fetch(held.into_iter().chain([Want::some("ManagedCluster", "", name, "")]).collect())
                .await?;
            find(
                &collection,
                &Question { kind: "", cluster: name, ..*question },
                Want::all("ManagedCluster", ""),
            )
            .await?
        }
        _ => object(&collector, &collection, question, own).await?,
    };
    Ok(collection.explain(&focus).await?)
}

/// Someone whose rights end at a namespace gets that of their context.
async fn survey(collection: &Collection<'_>, namespace: &str, own: &str) -> Result<Focus, Problem> {
    let mut seen = collection.survey(namespace).await?;
    if namespace.is_empty() && collection.look(|snapshot| snapshot.is_refused(&Want::all("Pod", ""))) {
        output::progress(format!(
            "These credentials may not list pods everywhere, so pods are read in namespace {own} only. Choose another with -n."
        ));
        seen |= collection.survey(own).await?;
    }
    if !seen {
        return Err(Problem::failed("these credentials may not list anything there")
            .next("Name a namespace that you may read with -n, or use other credentials."));
    }
    let absent = |snapshot: &muster_diagnose::Snapshot| {
        snapshot.covers(&Want::some("Namespace", "", namespace, ""))
            && snapshot.find("Namespace", "", namespace).is_empty()
    };
    match namespace {
        "" => Ok(Focus::Everything),
        _ if collection.look(absent) => {
            Err(Problem::failed(format!("the cluster has no namespace {namespace:?}"))
                .next("`kubectl get namespaces` lists them.")
                .absence())
        }
        _ => Ok(Focus::Namespace(namespace.into())),
    }
}

/// Without -n it is looked for in the context's namespace, then in all, and then among what a hub delivers.
async fn object(
    collector: &Collector,
    collection: &Collection<'_>,
    question: &Question<'_>,
    own: &str,
) -> Result<Focus, Problem> {
    let Question { kind, name, namespace, cluster } = *question;
    let resource = collector.typed(kind).await?;
    let of_hub = |group: &str| group.ends_with("open-cluster-management.io");
    if let Some(resource) = resource.as_ref().filter(|resource| cluster.is_empty() || of_hub(&resource.group))
    {
        let per_cluster = matches!(&*resource.kind, "ManifestWork" | "ManagedClusterAddOn");
        let given = if per_cluster && !cluster.is_empty() { cluster } else { namespace };
        let first = if given.is_empty() && !per_cluster { own } else { given };
        let mut found = match per_cluster && first.is_empty() {
            true => Vec::new(),
            false => Vec::from_iter(collection.get(resource, &Key::new(first, name)).await?),
        };
        if found.is_empty() && given.is_empty() && resource.namespaced {
            found = collection.list(&Scope::one(resource, &Key::new("", name))).await.unwrap_or_default();
        }
        if !found.is_empty() {
            return Ok(Focus::Objects(found));
        }
    }
    collection.fetch(vec![Want::all("ManifestWork", cluster)]).await?;
    if resource.is_none()
        && collection.look(|snapshot| snapshot.delivering(cluster, kind, namespace, name).is_empty())
    {
        return Err(Problem::failed(format!("the cluster has no kind {kind:?}"))
            .next("`kubectl api-resources` lists its kinds.")
            .absence());
    }
    let namesakes = kinds::typed(kind)
        .filter(|known| known.name != "Secret" && cluster.is_empty())
        .map_or("ManifestWork", |known| known.name);
    find(collection, question, Want::all(namesakes, if cluster.is_empty() { namespace } else { cluster }))
        .await
}

/// `others` is listed only if the name is wrong, to suggest a better one.
async fn find(collection: &Collection<'_>, question: &Question<'_>, others: Want) -> Result<Focus, Problem> {
    let place = if question.cluster.is_empty() { "the cluster" } else { "the hub" };
    if let Ok(focus) = collection.look(|snapshot| question.focus(snapshot, place)) {
        return Ok(focus);
    }
    collection.fetch(vec![others.clone()]).await?;
    collection.look(|snapshot| match question.focus(snapshot, place) {
        Err(_) if question.kind.is_empty() && snapshot.is_refused(&others) => Err(Problem::failed(format!(
            "these credentials may not read the cluster {:?} or its works",
            question.cluster
        ))
        .next("Use credentials that may.")),
        outcome => outcome,
    })
}
