//! Which objects of a cluster are an audit's. An operator leaves no signature on what it makes, and others
//! work on the cluster meanwhile, so only what is new and can be traced to the audit is taken to be.

use std::collections::{BTreeSet, HashSet};

use muster_api::builtin::{CLUSTER_ROLE, CRD};
use muster_catalog::text;
use serde_json::Value;

use super::census::Thing;
use crate::ground::MARK;
use crate::record::{self, Name, Record};

/// The starts of field managers' names that are Kubernetes', which adds to anyone's objects.
const PLATFORM: [&str; 4] = ["kube-", "kubelet", "openshift-", "clusterrole-aggregation-controller"];
/// Of those that are OLM's or muster's.
const INSTALLERS: [&str; 3] = ["muster", "olm", "catalog"];
/// And of those that anyone may be behind.
const TOOLS: [&str; 6] = ["kubectl", "oc", "helm", "curl", "Go-http-client", "unknown"];
const PROVISIONED: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Debug, Default)]
pub struct Traced<'a> {
    /// To be deleted.
    pub own: Vec<&'a Thing>,
    /// Kubernetes removes these once what they serve has gone. To delete one would leak its disk or address.
    pub following: Vec<&'a Thing>,
    /// The audit's, but not to be deleted, with the reason.
    pub kept: Vec<(&'a Thing, String)>,
    /// The operator may have made these, and so may someone else.
    pub suspects: Vec<&'a Thing>,
    /// Others' objects that the operator has made its own, which the garbage collector would take.
    pub adopted: Vec<&'a Thing>,
    /// Volumes that were not made for the audit, and that its claims have bound.
    pub borrowed: Vec<&'a Thing>,
}

struct Tracer<'a> {
    record: &'a Record,
    /// The namespaces of the other audits.
    others: &'a [String],
    /// Field managers that have written in this audit's namespaces, in another's, and on what is older.
    writers: [HashSet<&'a str>; 3],
    uids: HashSet<&'a str>,
    namespaces: HashSet<&'a str>,
    /// The names of the CRDs.
    kinds: HashSet<&'a str>,
    /// The ClusterRoles that its bindings name.
    roles: HashSet<&'a str>,
}

pub fn trace<'a>(record: &'a Record, others: &'a [String], things: &'a [Thing]) -> Traced<'a> {
    let writers = |among: &dyn Fn(&Thing) -> bool| {
        let these = things.iter().filter(|it| among(it));
        these.flat_map(|it| it.writers.iter().chain(&it.reporters)).map(String::as_str).collect()
    };
    let writers = [
        writers(&|it| it.meta.namespace.starts_with(&record.namespace)),
        writers(&|it| others.iter().any(|other| it.meta.namespace.starts_with(other))),
        writers(&|it| it.created() < record.since),
    ];
    let (uids, namespaces, kinds, roles) = Default::default();
    let mut tracer = Tracer { record, others, writers, uids, namespaces, kinds, roles };
    tracer.uids.extend(record.traced.iter().map(String::as_str));
    let (mut own, mut rest): (Vec<&Thing>, Vec<_>) =
        (Vec::new(), things.iter().filter(|it| !tracer.is_exempt(it)).collect());
    loop {
        let found: Vec<_> = rest.extract_if(.., |thing| tracer.owns(thing)).collect();
        if found.is_empty() {
            break;
        }
        found.iter().for_each(|thing| tracer.learn(thing));
        own.extend(found);
    }

    let mut traced = Traced::default();
    for thing in own {
        let stranger = rest
            .iter()
            .find(|it| thing.is(&CRD.group, &CRD.kind) && it.place.resource.to_string() == thing.meta.name);
        match stranger {
            Some(other) => {
                traced.kept.push((thing, format!("{} is not the audit's, and would go with it", other.place)))
            }
            None => traced.own.push(thing),
        }
    }
    for thing in rest {
        let is_new = thing.created() > record.since;
        let has_owner = thing.meta.owner_references.iter().any(|it| tracer.uids.contains(it.uid.as_str()));
        let claim = text(&thing.body["spec"]["claimRef"]["namespace"]);
        let is_bound = claim.starts_with(&record.namespace) || tracer.namespaces.contains(claim);
        let is_static = !thing.meta.annotations.contains_key(PROVISIONED);
        if thing.is("", "PersistentVolume") && is_bound && (!is_new || is_static) {
            traced.borrowed.push(thing);
        } else if is_new && is_served_by_kubernetes(thing) && (is_bound || tracer.is_pointed_at_by(thing)) {
            let retained = thing.body["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
            if retained { traced.suspects.push(thing) } else { traced.following.push(thing) }
        } else if is_new
            && (tracer.may_own(thing)
                || is_shared(thing) && (has_owner || mentions(thing, &record.namespace)))
        {
            traced.suspects.push(thing);
        }
        if has_owner && (!is_new || is_shared(thing)) {
            traced.adopted.push(thing);
        }
    }
    traced
}

fn is_served_by_kubernetes(thing: &Thing) -> bool {
    thing.is("", "PersistentVolume") || thing.is("networking.k8s.io", "IPAddress")
}

fn is_among(starts: &[&str], writer: &str) -> bool {
    starts.iter().any(|start| writer.starts_with(start))
}

/// Whether either of two programs may have created it, and the other only have added to it.
fn is_shared(thing: &Thing) -> bool {
    let mut writers = thing.writers.iter().filter(|it| !is_among(&PLATFORM, it));
    thing.writers.first().is_some_and(|first| {
        !is_among(&PLATFORM, first)
            && writers.any(|it| it != first && !(is_among(&INSTALLERS, it) && is_among(&INSTALLERS, first)))
    })
}

fn mentions(thing: &Thing, namespace: &str) -> bool {
    let notes =
        thing.meta.annotations.iter().filter(|(key, _)| !key.ends_with("/last-applied-configuration"));
    let words = thing.meta.labels.iter().chain(notes).flat_map(|(key, value)| [key, value]);
    words.chain([&thing.meta.name, &thing.meta.namespace]).any(|word| word.contains(namespace))
}

/// The values of all fields called `namespace`: of subjects, services, claims and the like.
fn pointers<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
    match value {
        Value::Object(fields) => {
            found.extend(fields.get("namespace").and_then(Value::as_str).filter(|name| !name.is_empty()));
            fields
                .iter()
                .filter(|(name, _)| *name != "metadata" && *name != "status")
                .for_each(|(_, inner)| pointers(inner, found));
        }
        Value::Array(items) => items.iter().for_each(|inner| pointers(inner, found)),
        _ => {}
    }
}

impl<'a> Tracer<'a> {
    fn is_exempt(&self, thing: &Thing) -> bool {
        let at_home = thing.meta.namespace.starts_with(&self.record.namespace);
        let anothers = thing.meta.label(MARK).is_some_and(|id| id != self.record.id)
            || self.others.iter().any(|other| mentions(thing, other));
        thing.is("", "Node") || thing.meta.label(record::LABEL).is_some() || anothers && !at_home
    }

    fn learn(&mut self, thing: &'a Thing) {
        self.uids.insert(&thing.meta.uid);
        self.namespaces.extend(thing.is("", "Namespace").then_some(thing.meta.name.as_str()));
        self.kinds.extend(thing.is(&CRD.group, &CRD.kind).then_some(thing.meta.name.as_str()));
        self.roles.extend(
            (thing.body["roleRef"]["kind"] == *CLUSTER_ROLE.kind)
                .then(|| text(&thing.body["roleRef"]["name"])),
        );
    }

    fn owns(&self, thing: &Thing) -> bool {
        let (record, meta) = (self.record, &thing.meta);
        if self.uids.contains(meta.uid.as_str()) || self.namespaces.contains(meta.namespace.as_str()) {
            return true;
        }
        let in_time = record.until.is_none_or(|until| thing.created() <= until);
        let made = meta.label(MARK) == Some(&record.id)
            || in_time && record.intents.contains(&Name::from(&thing.place));
        if thing.created() <= record.since || made {
            return made && thing.created() >= record.since;
        }
        // The operator can add a label or an owner to anyone's object, but not change its name.
        if is_shared(thing) && !is_served_by_kubernetes(thing) {
            return meta.name.contains(&record.namespace) || self.is_pointed_at_by(thing);
        }
        if !meta.owner_references.is_empty() {
            return meta.owner_references.iter().all(|it| self.uids.contains(it.uid.as_str()));
        }
        if is_served_by_kubernetes(thing) {
            // One that the operator made by hand has nothing behind it that a provisioner would release.
            return !meta.annotations.contains_key(PROVISIONED) && self.has_made(thing, false);
        }
        let of_its_kind = self.kinds.contains(thing.place.resource.to_string().as_str());
        mentions(thing, &record.namespace)
            || self.is_pointed_at_by(thing)
            || thing.is(&CLUSTER_ROLE.group, &CLUSTER_ROLE.kind)
                && self.roles.contains(meta.name.as_str())
                && self.may_own(thing)
            || self.has_made(thing, of_its_kind)
    }

    /// Whether it points into the audit's namespaces, and into no other.
    fn is_pointed_at_by(&self, thing: &Thing) -> bool {
        let mut found = BTreeSet::new();
        pointers(&thing.body, &mut found);
        !found.is_empty() && found.iter().all(|name| name.starts_with(&self.record.namespace))
    }

    /// Whether its first writer has written in the audit's namespaces, in another audit's, and on older objects.
    /// `None` if the operator cannot have made it.
    fn author(&self, thing: &'a Thing) -> Option<(&'a str, [bool; 3])> {
        let resource = &thing.place.resource;
        let allows = |[group, plural]: &[String; 2]| {
            (group == "*" || *group == resource.group) && (plural == "*" || *plural == resource.plural)
        };
        let author = thing.writers.first().map_or("unknown", String::as_str);
        (thing.meta.owner_references.is_empty()
            && self.record.rights.iter().any(allows)
            && !is_among(&PLATFORM, author)
            && !is_among(&INSTALLERS, author))
        .then(|| (author, self.writers.each_ref().map(|writers| writers.contains(author))))
    }

    /// The operator had the right, and its one author is a program that has worked only in this audit's
    /// namespaces. Many operators are called `manager`, so for their own kinds a shared name will do.
    fn has_made(&self, thing: &Thing, of_its_kind: bool) -> bool {
        let is_tool = |author: &str| {
            TOOLS.iter().any(|tool| author == *tool || author.starts_with(&format!("{tool}-")))
        };
        self.author(thing).is_some_and(|(author, [here, elsewhere, before])| {
            here && !is_shared(thing) && !is_tool(author) && (of_its_kind || !elsewhere && !before)
        })
    }

    fn may_own(&self, thing: &Thing) -> bool {
        self.author(thing).is_some_and(|(_, [here, elsewhere, before])| {
            here || !elsewhere && (!before || !thing.place.resource.namespaced)
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use muster_api::{Meta, OwnerReference, Resource};
    use muster_runtime::apply::Place;
    use serde_json::json;

    use super::*;

    const HOME: &str = "audit-shop-1a";
    const RBAC: &str = "rbac.authorization.k8s.io";

    /// `what` is `plural.group Kind namespace/name`. The record is of second 100. Spaces part the writers.
    fn thing(what: &str, second: i64, writer: &str) -> Thing {
        let [resource, kind, key] = what.split(' ').collect::<Vec<_>>()[..] else { panic!("{what}") };
        let ((plural, group), (namespace, name)) =
            (resource.split_once('.').unwrap(), key.split_once('/').unwrap());
        let [group, kind, plural] = [group, kind, plural].map(|it| it.to_owned().into());
        let resource =
            Resource { group, version: "v1".into(), kind, plural, namespaced: !namespace.is_empty() };
        let creation_timestamp = Timestamp::from_second(second).ok();
        let meta = Meta {
            name: name.into(),
            namespace: namespace.into(),
            uid: key.into(),
            creation_timestamp,
            ..Meta::default()
        };
        Thing {
            place: Place { resource: resource.into(), key: meta.key() },
            meta,
            writers: writer.split_whitespace().map(Into::into).collect(),
            reporters: Vec::new(),
            body: Value::Null,
        }
    }

    fn labelled(mut thing: Thing, key: &str, value: &str) -> Thing {
        thing.meta.labels.insert(key.into(), value.into());
        thing
    }

    fn owned(mut thing: Thing, uids: &[&str]) -> Thing {
        thing.meta.owner_references = uids
            .iter()
            .map(|uid| OwnerReference { uid: (*uid).into(), ..OwnerReference::default() })
            .collect();
        thing
    }

    fn role(name: &str, second: i64, writer: &str) -> Thing {
        thing(&format!("clusterroles.{RBAC} ClusterRole /{name}"), second, writer)
    }

    fn binding(second: i64, namespaces: &[&str]) -> Thing {
        let subjects: Vec<_> = namespaces.iter().map(|name| json!({"namespace": name})).collect();
        let body = json!({"subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "bound"}});
        Thing {
            body,
            ..thing(&format!("clusterrolebindings.{RBAC} ClusterRoleBinding /b"), second, "anyone")
        }
    }

    /// What becomes of the last of `more`, beside an audit with a CRD and an operator that may create roles.
    fn fate(more: &[Thing]) -> &'static str {
        let mut things = vec![
            labelled(thing(&format!("namespaces. Namespace /{HOME}"), 100, "muster"), MARK, "1a"),
            thing(&format!("leases. Lease {HOME}/lock"), 102, "shop"),
            thing(&format!("leases. Lease {HOME}/other"), 102, "manager"),
            thing(&format!("secrets. Secret {HOME}/by-hand"), 102, "kubectl-create"),
            thing("leases. Lease system/lock", 5, "manager"),
            thing("leases. Lease audit-cart-2b/lock", 102, "cart"),
            labelled(
                thing("crds.apiextensions.k8s.io CustomResourceDefinition /carts.a.b", 100, "muster"),
                MARK,
                "1a",
            ),
        ];
        things.extend_from_slice(more);
        let record = Record {
            id: "1a".into(),
            namespace: HOME.into(),
            since: Timestamp::from_second(100).unwrap(),
            until: Timestamp::from_second(200).ok(),
            intents: [Name::from(&role("planned", 0, "").place)].into(),
            traced: ["/traced".to_owned()].into(),
            rights: [[RBAC, "clusterroles"], ["a.b", "*"]].map(|right| right.map(String::from)).into(),
            ..Record::default()
        };
        let others = ["audit-cart-2b".to_owned()];
        let Traced { own, following, kept, suspects, adopted, borrowed } = trace(&record, &others, &things);
        let has = |list: &[&Thing]| list.iter().any(|it| std::ptr::eq(*it, things.last().unwrap()));
        let fates = [
            ("own", has(&own)),
            ("follows", has(&following)),
            ("borrowed", has(&borrowed)),
            ("adopted", has(&adopted)),
            ("keeps its CRD", !kept.is_empty()),
            ("suspect", has(&suspects)),
        ];
        fates.into_iter().find(|(_, holds)| *holds).map_or("left alone", |(fate, _)| fate)
    }

    #[test]
    fn only_what_is_new_and_can_be_traced_is_deleted() {
        let volume = |policy: &str, second, provisioned: bool| {
            let body =
                json!({"spec": {"claimRef": {"namespace": HOME}, "persistentVolumeReclaimPolicy": policy}});
            let mut volume = Thing { body, ..thing("persistentvolumes. PersistentVolume /v", second, "csi") };
            volume.meta.annotations.extend(provisioned.then(|| (PROVISIONED.into(), "csi".into())));
            volume
        };
        let reported = Thing { reporters: vec!["shop".into()], ..thing("carts.a.b Cart /c", 105, "") };
        let made = labelled(thing("namespaces. Namespace /made", 105, "x"), "for", HOME);
        for (case, (more, expected)) in [
            (vec![role("planned", 100, "catalog")], "own"),
            (vec![role("planned", 99, "catalog")], "left alone"),
            (vec![role("planned", 900, "catalog")], "left alone"),
            (vec![labelled(role("planned", 101, "muster"), MARK, "2b")], "left alone"),
            (vec![role("traced", 105, "kube-x")], "own"),
            (vec![role(&format!("{HOME}-viewer"), 105, "olm")], "own"),
            (vec![labelled(role("r", 105, "olm"), "olm.owner.namespace", HOME)], "own"),
            (vec![labelled(role("r", 100, "olm"), "olm.owner.namespace", HOME)], "left alone"),
            (vec![labelled(role("r", 5, "olm"), MARK, "1a")], "left alone"),
            (vec![owned(role("r", 105, "olm"), &["/carts.a.b"])], "own"),
            (vec![owned(role("r", 105, "shop"), &["/carts.a.b", "another"])], "left alone"),
            (vec![owned(role("r", 5, "x"), &["/carts.a.b"])], "adopted"),
            (vec![binding(105, &[HOME])], "own"),
            (vec![binding(105, &[HOME, "prod"])], "left alone"),
            (vec![binding(5, &[HOME])], "left alone"),
            (vec![binding(105, &[HOME]), role("bound", 105, "x")], "own"),
            (vec![binding(105, &[HOME]), role("bound", 5, "x")], "left alone"),
            (vec![role("r", 105, "shop")], "own"),
            (vec![role("r", 105, "manager")], "suspect"),
            (vec![role("r", 105, "kubectl-create")], "suspect"),
            (vec![role("r", 105, "cart")], "left alone"),
            (vec![thing("priorityclasses.k PriorityClass /p", 105, "shop")], "left alone"),
            (vec![made, thing("secrets. Secret made/s", 106, "x")], "own"),
            (vec![thing("carts.a.b Cart prod/c", 105, "manager")], "own"),
            (vec![thing("carts.a.b Cart prod/c", 105, "kube-x")], "keeps its CRD"),
            (vec![role("r", 105, "shop terraform")], "suspect"),
            (vec![role("r", 105, "shop muster-agent")], "suspect"),
            (vec![role("r", 105, "shop clusterrole-aggregation-controller")], "own"),
            (vec![labelled(role("r", 105, "terraform shop"), "for", HOME)], "suspect"),
            (vec![labelled(role("r", 105, "catalog olm"), "for", HOME)], "own"),
            (vec![owned(role("r", 105, "terraform shop"), &["/carts.a.b"])], "adopted"),
            (vec![thing("carts.a.b Cart prod/c", 105, "manager kubectl-create")], "keeps its CRD"),
            (vec![thing("carts.a.b Cart /c", 105, "kubectl-create")], "keeps its CRD"),
            (vec![reported], "keeps its CRD"),
            (vec![thing("carts.a.b Cart /c", 105, "shop")], "own"),
            (vec![volume("Delete", 105, true)], "follows"),
            (vec![volume("Retain", 105, true)], "suspect"),
            (vec![volume("Delete", 105, false)], "borrowed"),
            (vec![volume("Delete", 5, true)], "borrowed"),
            (vec![labelled(thing("nodes. Node /n", 105, "shop"), "for", HOME)], "left alone"),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(fate(&more), expected, "case {case}: {}", more[more.len() - 1].place);
        }
    }
}
