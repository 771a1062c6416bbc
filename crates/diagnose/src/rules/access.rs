//! RBAC, ServiceAccounts and namespaces.

use super::Area;
use crate::Cause::*;
use crate::Subject;
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::finding::namespace_flag;
use crate::snapshot::{Fields, Object};
use crate::symptom::workload::lacks_pods;
use crate::text::{around, some_of, word};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area =
    Area { wording: &[account, namespace, forbidden, escalates, not_permitted], state: &[names_no_account] };

fn forbidden(clue: &Clue) -> Option<Verdict> {
    clue.any(&[" cannot "])?;
    clue.any(&["user "])?;
    let denial = re!(
        r#"(?i)user ["']?([^\s"']+)["']? cannot (\w+) (?:resource |path )?["']?([\w./*-]+)["']?(?: in API group ["']?([\w.-]*)["']?)?(?: in (?:the )?(?:namespace|project) ["']?([\w-]+))?"#
    );
    let [user, verb, resource, group, namespace] = denial.groups(&clue.text)?;
    if !clue.has(&["forbidden", "cannot get ", "cannot list ", " resource "]) || resource == "the" {
        return None;
    }
    let resource = format!("{resource}{}", around(".", group, ""));
    let scope =
        if namespace.is_empty() { " cluster-wide".into() } else { format!(" in namespace {namespace}") };
    let remedy = if user == "system:anonymous" {
        "It sends no credentials that the server knows. Give it a valid token or client certificate.".into()
    } else {
        format!(
            "Bind a {} that allows {verb} on {resource} to that identity. Check with `kubectl auth can-i {verb} {} --as {}{}`.",
            if namespace.is_empty() { "ClusterRole" } else { "Role" },
            word(&resource),
            word(user),
            namespace_flag(namespace)
        )
    };
    let verdict = clue.verdict(
        RbacForbidden,
        format!("is forbidden by RBAC: {user} may not {verb} {resource}{scope}"),
        remedy,
    );
    let object = clue.find(re!(r#"[\w.]+ "[^"]+" is forbidden"#));
    Some(verdict.fault(user).quoting(object))
}

fn escalates(clue: &Clue) -> Option<Verdict> {
    clue.any(&["not currently held", "attempt to grant extra privileges"])?;
    let user = clue.find(re!(r#"(?i)user[ =]+(?:&\{)?"?([\w:@.-]+)"#));
    let role = clue.find(re!(r#""([^"]+)" is forbidden"#));
    let resources =
        some_of(re!(r#"Resources:\[([^\]]*)\]"#).each(&clue.text).map(|[names]| names.replace('"', "")), 4);
    let what = format!(
        "is forbidden by RBAC: {user} may not grant rights that it lacks itself{}{}",
        around(" in ", role, ""),
        around(", on ", &resources, "")
    );
    Some(
        clue.verdict(
            RbacForbidden,
            what,
            "Give that identity those rights, or the verbs escalate and bind on roles.",
        )
        .fault(user),
    )
}

fn not_permitted(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "requires the following permissions",
        "pre-authorization failed",
        "cannot set blockownerdeletion",
        "cannot set an ownerref",
        "policy rule not satisfied",
        "not allowed to apply",
        "cannot update the hubacceptsclient",
        "is not allowed to",
        "unknown (get ",
        "attempting to grant",
        "forbidden: user ",
    ])?;
    clue.lacks(&["is not allowed to connect"])?;
    let verdict = clue.verdict(
        RbacForbidden,
        "is forbidden by RBAC: its identity lacks a permission that it needs",
        "Bind a role with that permission to the ServiceAccount or user that it acts as.",
    );
    Some(
        verdict
            .likely()
            .depth(Depth::Link)
            .when(clue.has(&["permissions", "ownerref", "hubaccepts", "managedclusterset"]), |verdict| {
                verdict.depth(Depth::Account)
            }),
    )
}

fn account(clue: &Clue) -> Option<Verdict> {
    clue.any(&["serviceaccount", "service account"])?;
    let absent = re!(
        r#"(?i)service ?accounts? ["']([\w.-]+)["']:? (?:SA )?(?:not found|does not exist)|service ?account ([\w-]+/[\w.-]+) (?:was )?not found|looking up service account (\S+?):.*not found"#
    );
    let name = absent.find(&clue.text)?.rsplit('/').next()?;
    let said =
        re!(r#"looking up service account ([\w-]+)/|not found in namespace "?([\w-]+)"#).find(&clue.text);
    let verdict =
        lacks_account(name, said.unwrap_or(clue.scene.namespace())).because(&clue.source, clue.excerpt(800));
    // A new namespace has no default account for its first moment.
    let young = clue
        .scene
        .object
        .is_some_and(|object| clue.scene.graph.is_recent(object.time("metadata.creationTimestamp"), 15));
    Some(verdict.when(name == "default" && young, Verdict::possible))
}

fn lacks_account(name: &str, namespace: &str) -> Verdict {
    let what = format!(
        "cannot run: its ServiceAccount {name} does not exist{}",
        around(" in namespace ", namespace, "")
    );
    let remedy = format!(
        "Create it (`kubectl create serviceaccount {}{}`), or correct the account's name.",
        word(name),
        namespace_flag(namespace)
    );
    Verdict::new(ServiceAccountMissing, what, remedy).fault(format!("{namespace}/{name}"))
}

fn names_no_account(scene: &Scene, workload: &Object) -> Option<Verdict> {
    lacks_pods(workload).filter(|lacks| *lacks)?;
    let name = workload.pod_spec().text("serviceAccountName");
    let absent =
        name != "default" && scene.graph.get("ServiceAccount", &workload.id.namespace, name).is_absent();
    absent.then(|| {
        lacks_account(name, &workload.id.namespace)
            .likely()
            .because(format!("template of {}", workload.id), format!("serviceAccountName: {name}"))
    })
}

fn namespace(clue: &Clue) -> Option<Verdict> {
    clue.any(&["namespace"])?;
    if let Some(name) = clue
        .has(&["being terminated"])
        .then(|| re!(r"in namespace ([\w-]+) because it is being terminated").find(&clue.text))
        .flatten()
    {
        let remedy = format!(
            "Wait until it has gone and create it again. If it stays, `muster why namespace/{name}` says what holds it."
        );
        let verdict = clue.verdict(
            NamespaceMissing,
            format!("cannot create anything in namespace {name}, which is being deleted"),
            remedy,
        );
        return Some(verdict.depth(Depth::Effect).fault(name).lead(Lead::Object(Subject::new(
            "Namespace",
            "",
            name,
        ))));
    }
    clue.any(&["not found", "does not exist"])?;
    let name = re!(r#"(?i)\bnamespaces ["']([\w-]+)["'] not found|(?:^|: |the )namespace ["']?([\w-]+)["']? (?:not found|does not exist)"#).find(&clue.text)?;
    let remedy = format!("Create it (`kubectl create namespace {name}`), or deliver it with the rest.");
    Some(
        clue.verdict(NamespaceMissing, format!("needs the namespace {name}, which does not exist"), remedy)
            .fault(name),
    )
}
