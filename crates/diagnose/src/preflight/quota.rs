//! Quotas and limit ranges, for all the pods of the input together. A dry run weighs only one at a time.

use super::Outlook;
use crate::Cause::QuotaExceeded;
use crate::fit::{self, Amounts};
use crate::ports::tenants::is_finished;
use crate::rules::exceeds;
use crate::snapshot::{Fields, Object};
use crate::text::some_of;
use crate::verdict::Verdict;

pub(super) fn check(outlook: &mut Outlook) {
    let mut namespaces: Vec<_> = outlook.proposal.workloads().map(|it| it.id.namespace.as_str()).collect();
    namespaces.sort_unstable();
    namespaces.dedup();
    for namespace in namespaces {
        let workloads: Vec<_> =
            outlook.proposal.workloads().filter(|it| it.id.namespace == namespace).collect();
        for range in outlook.list("LimitRange", namespace).0 {
            for workload in &workloads {
                out_of_range(outlook, workload, range).into_iter().for_each(|it| outlook.warn(workload, it));
            }
        }
        for quota in outlook.list("ResourceQuota", namespace).0 {
            match quota.has("spec.scopes") || quota.has("spec.scopeSelector") {
                true => outlook.forecast.skip(quota.id.to_string(), "quotas with scopes are not worked out"),
                false => weigh(outlook, quota, &workloads),
            }
        }
    }
}

/// What a container gets for `requests` or `limits` that it does not give.
pub(super) fn defaults(outlook: &Outlook, namespace: &str, section: &str) -> Amounts {
    let ranges = outlook.list("LimitRange", namespace).0;
    let limits =
        ranges.iter().flat_map(|range| range.items("spec.limits")).filter(|it| it["type"] == "Container");
    // The later of these takes precedence.
    let fields: &[&str] =
        if section == "limits" { &["max", "default"] } else { &["min", "max", "default", "defaultRequest"] };
    limits.flat_map(|limit| fields.iter().flat_map(|field| fit::read(&limit[field]))).collect()
}

fn out_of_range(outlook: &Outlook, workload: &Object, range: &Object) -> Option<Verdict> {
    let limits = range.items("spec.limits").iter().filter(|it| it["type"] == "Container");
    let bounds = limits.flat_map(|limit| {
        [("limits", "max"), ("requests", "max"), ("requests", "min")]
            .map(|(section, bound)| (section, bound, fit::read(&limit[bound])))
    });
    for (section, bound, edges) in bounds {
        let defaults = defaults(outlook, &workload.id.namespace, section);
        for container in workload.containers() {
            for (resource, amount) in fit::container_amounts(container, section, &defaults) {
                let Some(edge) = edges.get(&resource) else { continue };
                if if bound == "max" { amount.nanos() > edge.nanos() } else { amount.nanos() < edge.nanos() }
                {
                    let what = format!(
                        "is refused by {}: container {} has {section}.{resource} {amount}, and the {bound} is {edge}",
                        range.id,
                        container.text("name")
                    );
                    return Some(Verdict::new(
                        QuotaExceeded,
                        what,
                        "Keep its requests and limits within the range, or widen that.",
                    ));
                }
            }
        }
    }
    None
}

/// One pod's use, under each name that a quota may give it.
fn usage(pod: &Object, [requests, limits]: &[Amounts; 2]) -> Amounts {
    let mut usage = fit::read(&serde_json::json!({"pods": 1, "count/pods": 1}));
    for (name, amount) in fit::amounts(pod.pod_spec(), "requests", requests) {
        usage.extend([(format!("requests.{name}"), amount), (name, amount)]);
    }
    let limits = fit::amounts(pod.pod_spec(), "limits", limits);
    usage.extend(limits.into_iter().map(|(name, amount)| (format!("limits.{name}"), amount)));
    usage
}

fn weigh(outlook: &mut Outlook, quota: &Object, workloads: &[&Object]) {
    let (namespace, hard) = (&quota.id.namespace, fit::read(quota.at("spec.hard")));
    let fault = format!("{namespace}/{}", quota.id.name);
    // A limit range that could not be read may supply what a container leaves out.
    let sees_all = outlook.list("LimitRange", namespace).1;
    let defaults = ["requests", "limits"].map(|section| defaults(outlook, namespace, section));
    // Counted from the pods, since a new quota has no figures yet and the input's own pods are replaced.
    let mut used = Amounts::new();
    for pod in outlook.graph.list("Pod", namespace).filter(|pod| !is_finished(pod) && outlook.stays(pod)) {
        fit::add(&mut used, &usage(pod, &Default::default()), 1);
    }
    for workload in workloads {
        let unstated = |name: &&String| {
            let (section, resource) = name.split_once('.').unwrap_or(("requests", name));
            let defaults = &defaults[usize::from(section == "limits")];
            matches!(resource, "cpu" | "memory")
                && !workload.pod_spec().has("resources")
                && workload
                    .containers()
                    .any(|it| !fit::container_amounts(it, section, defaults).contains_key(resource))
        };
        let unstated = some_of(hard.keys().filter(unstated), 4);
        if !unstated.is_empty() && sees_all {
            let what = format!(
                "is refused by ResourceQuota {}: its containers must specify {unstated}",
                quota.id.name
            );
            let remedy = "Set those on every container, or add a LimitRange with defaults.";
            outlook.warn(workload, Verdict::new(QuotaExceeded, what, remedy));
        }
        let nodes = outlook
            .graph
            .held("Node", "")
            .filter(|node| workload.is("DaemonSet") && fit::may_land(workload, node));
        let (count, mut asked) = (fit::replicas(workload) * nodes.count().max(1) as i64, Amounts::new());
        fit::add(&mut asked, &usage(workload, &defaults), count);
        let over = hard.iter().filter_map(|(name, limit)| {
            let (more, held) = (
                asked.get(name).filter(|more| more.nanos() > 0)?,
                used.get(name).copied().unwrap_or_default(),
            );
            (held.nanos().saturating_add(more.nanos()) > limit.nanos()).then(|| {
                format!("{count} pods ask for {name}={more}, others use {held}, and the limit is {limit}")
            })
        });
        let figures = over.collect::<Vec<_>>().join("; ");
        let passing = workload.is("Job") || workload.is("CronJob");
        if !figures.is_empty() {
            let verdict =
                exceeds(&quota.id.name, namespace, &figures).fault(&fault).because(&quota.id, figures);
            outlook.warn(workload, verdict.when(passing, Verdict::likely));
        }
        // Jobs take turns.
        fit::add(&mut used, &asked, i64::from(!passing));
    }
}
