//! The protective rules, as ValidatingAdmissionPolicies: [`guard`](super::guard) in CEL, in the same order.
//!
//! The allow-list is written into the policy, so there is no parameter object whose loss would change
//! the rules.

use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSetBinding;
use muster_api::names::annotation::{AGENT_KEY, AUTH, SECRET_FROM, VARIATIONS};
use muster_api::names::label::{CLUSTER_SET, MANAGED_BY};
use muster_api::names::place::{BOOTSTRAP_GROUP, CLUSTER_ACCOUNT, DEFAULT_SET};
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::work::ManifestWork;
use muster_api::{Kind, Resource};
use serde_json::{Value, json};

use super::guard::*;
use super::hub_user;
use super::labels::{AllowList, RESERVED, RESERVED_PREFIX};
use super::registration::writes_to;
use crate::registration::approval::bootstrap_user;

const NAME: &str = "object.metadata.name";

type Variables = Vec<(String, String)>;

/// Each policy and its binding. Those for clusters come last, so once they are in force, all are.
pub fn objects(allowed: &AllowList) -> Vec<Value> {
    [super::grantor::policies(), [works(), replica_sets(), bindings(), clusters(allowed)].concat()].concat()
}

fn works() -> [Value; 2] {
    let variables = both("Executor", |root| {
        let account = format!("{root}.spec.executor.subject.serviceAccount");
        let present = has(root, "spec.executor.subject.serviceAccount");
        format!("{present} ? 'system:serviceaccount:' + {account}['namespace'] + ':' + {account}.name : ''")
    });
    let when = "variables.newExecutor != '' && variables.newExecutor != variables.oldExecutor";
    let rule = needs(when, EXECUTE, "variables.newExecutor", ".namespace(request.namespace)");
    policy(ManifestWork::RESOURCE, variables, vec![rule])
}

fn replica_sets() -> [Value; 2] {
    let mut variables = [
        both("Spec", |root| field(root, "spec", "{}")),
        both("Variations", |root| {
            let all = format!("{root}.metadata.annotations");
            let present = has(root, "metadata.annotations");
            format!("{present} && '{VARIATIONS}' in {all} ? [{all}['{VARIATIONS}']] : []")
        }),
    ]
    .concat();
    let manifests = field("object", "spec.manifestWorkTemplate.workload.manifests", "[]");
    let sources = format!(
        "variables.newSpec == variables.oldSpec && variables.newVariations == variables.oldVariations ? [] : \
         ({manifests}).map(m, dyn(m)).filter(m, {} && '{SECRET_FROM}' in m.metadata.annotations)\
         .map(m, string(m.metadata.annotations['{SECRET_FROM}']))",
        has("m", "metadata.annotations")
    );
    variables.push(("sources".into(), sources));
    let too_many = format!("size(variables.sources) > {SOURCE_LIMIT}");
    // One expression can afford two access checks, so each source has its own.
    let checks = (0..SOURCE_LIMIT).map(|i| {
        let (when, name) = (format!("size(variables.sources) > {i}"), format!("variables.sources[{i}]"));
        needs(&when, DELIVER, &name, ".namespace(request.namespace)")
    });
    let rules = [refuse(&too_many, TOO_MANY_SOURCES, &SOURCE_LIMIT.to_string())].into_iter().chain(checks);
    policy(ManifestWorkReplicaSet::RESOURCE, variables, rules.collect())
}

fn bindings() -> [Value; 2] {
    let variables = both("Set", |root| field(root, "spec.clusterSet", "''"));
    let when = "oldObject == null || variables.newSet != variables.oldSet";
    let rules = ["variables.newSet", NAME].map(|name| needs(when, BIND, name, ""));
    policy(ManagedClusterSetBinding::RESOURCE, variables, rules.into())
}

fn clusters(allowed: &AllowList) -> [Value; 2] {
    let own = |fault: &str, message: &str, culprit: &str| {
        refuse(&format!("variables.restricted && ({fault})"), message, culprit)
    };
    let differ = |name: &str| format!("variables.new{name} != variables.old{name}");
    let key_changes = format!(
        "'{AGENT_KEY}' in variables.oldAnnotations && '{AGENT_KEY}' in variables.changedAnnotations && \
         request.userInfo.username != '{}'",
        hub_user()
    );
    let moves = differ("Set");
    let unlabels = "variables.newSetLabel == '' && variables.oldSetLabel != ''";
    let rules = vec![
        refuse(&key_changes, FIXED_KEY, NAME),
        own("variables.accepts", OWN_ACCEPTANCE, NAME),
        own(&format!("{moves} || {unlabels}"), OWN_SET, &format!("'{CLUSTER_SET}'")),
        own(&differ("Taints"), OWN_FIELD, "'spec.taints'"),
        own(&differ("Finalizers"), OWN_FIELD, "'metadata.finalizers'"),
        own(&differ("Owners"), OWN_FIELD, "'metadata.ownerReferences'"),
        own("size(variables.hubAnnotations) > 0", OWN_ANNOTATION, "variables.hubAnnotations[0]"),
        own("size(variables.hubLabels) > 0", OWN_LABEL, "variables.hubLabels[0]"),
        needs("variables.accepts", ACCEPT, NAME, ""),
        needs(&format!("oldObject == null || {moves}"), JOIN, "variables.newSet", ""),
        needs(&format!("oldObject != null && {moves}"), JOIN, "variables.oldSet", ""),
    ];
    policy(ManagedCluster::RESOURCE, [cluster_fields(), cluster_findings(allowed)].concat(), rules)
}

fn cluster_fields() -> Variables {
    let taint = "t.key + '=' + (has(t.value) ? t.value : '') + ':' + t.effect + '@' + \
                 (has(t.timeAdded) && t.timeAdded != null ? string(t.timeAdded) : '')";
    let mut variables = [
        both("Labels", |root| field(root, "metadata.labels", "{}")),
        both("Annotations", |root| field(root, "metadata.annotations", "{}")),
        both("Finalizers", |root| field(root, "metadata.finalizers", "[]")),
        both("Owners", |root| field(root, "metadata.ownerReferences", "[]")),
        both("Accepted", |root| field(root, "spec.hubAcceptsClient", "false")),
        both("Taints", |root| format!("({}).map(t, {taint})", field(root, "spec.taints", "[]"))),
    ]
    .concat();
    for age in ["new", "old"] {
        let (labels, label) = (format!("variables.{age}Labels"), format!("variables.{age}SetLabel"));
        variables.extend([
            (
                format!("{age}SetLabel"),
                format!("'{CLUSTER_SET}' in {labels} ? string({labels}['{CLUSTER_SET}']) : ''"),
            ),
            (format!("{age}Set"), format!("{label} == '' ? '{DEFAULT_SET}' : {label}")),
        ]);
    }
    variables
}

fn cluster_findings(allowed: &AllowList) -> Variables {
    let changed = |map: &str| {
        let (new, old) = (format!("variables.new{map}"), format!("variables.old{map}"));
        format!("{new}.filter(k, !(k in {old}) || {old}[k] != {new}[k]) + {old}.filter(k, !(k in {new}))")
    };
    let user = "request.userInfo.username";
    let member = format!(
        "{user} == 'system:serviceaccount:' + {NAME} + ':{CLUSTER_ACCOUNT}' || \
         {}.exists(p, p + {NAME} in variables.groups)",
        json!(MEMBER_GROUPS)
    );
    let restricted = format!(
        "variables.member || {user} == '{}' || '{BOOTSTRAP_GROUP}' in variables.groups",
        bootstrap_user()
    );
    let annotations = format!(
        "variables.changedAnnotations.filter(k, {} && !(oldObject == null && k in ['{AGENT_KEY}', '{AUTH}']) && \
         !(variables.member && k == '{AGENT_KEY}'))",
        covers(HUB_ANNOTATIONS, HUB_ANNOTATION_PREFIXES)
    );
    let labels = format!(
        "variables.changedLabels.filter(k, k != '{CLUSTER_SET}' && ({} || !{}))",
        covers(RESERVED, [RESERVED_PREFIX]),
        covers(allowed.keys(), allowed.prefixes())
    );
    let variables = [
        ("groups", "has(request.userInfo.groups) ? request.userInfo.groups : []".into()),
        ("member", member),
        ("restricted", restricted),
        ("accepts", "variables.newAccepted == true && variables.oldAccepted != true".into()),
        ("changedAnnotations", changed("Annotations")),
        ("changedLabels", changed("Labels")),
        ("hubAnnotations", annotations),
        ("hubLabels", labels),
    ];
    variables.map(|(name, expression)| (name.to_owned(), expression)).into()
}

/// Whether `k` is one of the keys, or starts with one of the prefixes.
fn covers<'a>(
    keys: impl IntoIterator<Item = &'a str>,
    prefixes: impl IntoIterator<Item = &'a str>,
) -> String {
    let starts: String = prefixes.into_iter().map(|prefix| format!(" || k.startsWith('{prefix}')")).collect();
    format!("(k in {}{starts})", Value::from_iter(keys))
}

/// The variables `newNAME` and `oldNAME`.
fn both(name: &str, of: impl Fn(&str) -> String) -> Variables {
    vec![(format!("new{name}"), of("object")), (format!("old{name}"), of("oldObject"))]
}

fn has(root: &str, path: &str) -> String {
    let ends = path.match_indices('.').map(|(at, _)| at).chain([path.len()]);
    ends.fold(format!("{root} != null"), |all, end| format!("{all} && has({root}.{})", &path[..end]))
}

pub(super) fn field(root: &str, path: &str, absent: &str) -> String {
    format!("{} ? {root}.{path} : dyn({absent})", has(root, path))
}

fn needs(when: &str, right: &Right, name: &str, scope: &str) -> Value {
    let Right { verb, group, resource, subresource, .. } = right;
    let granted = format!(
        "authorizer.group('{group}').resource('{resource}').subresource('{subresource}'){scope}\
         .name({name}).check('{verb}').allowed()"
    );
    refuse(&format!("({when}) && !{granted}"), &right.message(), name)
}

fn refuse(fault: &str, message: &str, culprit: &str) -> Value {
    let parts: Vec<_> = message.split("{}").map(|part| json!(part).to_string()).collect();
    let message = parts.join(&format!(" + string({culprit}) + "));
    json!({"expression": format!("!({fault})"), "messageExpression": message, "reason": "Forbidden"})
}

pub(super) fn policy(resource: &Resource, variables: Variables, validations: Vec<Value>) -> [Value; 2] {
    let name = format!("{}.admission.muster.dev", resource.plural);
    let object = |kind: &str, spec: Value| {
        let metadata = json!({"name": name, "labels": {MANAGED_BY: "muster"}});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let variables: Vec<_> =
        variables.iter().map(|(name, expression)| json!({"name": name, "expression": expression})).collect();
    // Defaults are spelled out: this is an atomic field, which would otherwise differ at every apply.
    let constraints = json!({
        "resourceRules": [writes_to(resource)], "matchPolicy": "Equivalent",
        "namespaceSelector": {}, "objectSelector": {},
    });
    let spec = json!({
        "failurePolicy": "Fail", "matchConstraints": constraints, "variables": variables, "validations": validations,
    });
    [
        object("ValidatingAdmissionPolicy", spec),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": name, "validationActions": ["Deny"]}),
        ),
    ]
}
