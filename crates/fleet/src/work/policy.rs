//! What a work's settings mean for one of its objects.

use muster_api::work::{ManifestWork, ManifestWorkSpec, PropagationPolicy, ResourceIdentifier, StrategyType};
use muster_api::{Key, OwnerReference, Resource};

use crate::apply::{Mode, Policy};
use crate::sha256_hex;

/// The API server's limit on a field manager's name.
const MANAGER_LIMIT: usize = 128;

/// A setting that limits what may be written, and that this agent cannot honour. Applying without
/// it would do more than the author allowed, so nothing is applied.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this agent does not support {0}, and applies nothing that depends on it; remove the setting")]
pub struct Unsupported(&'static str);

pub fn policy(
    work: &ManifestWork,
    owner: &OwnerReference,
    resource: &Resource,
    key: &Key,
) -> Result<Policy, Unsupported> {
    if work.spec.executor.is_some() {
        return Err(Unsupported("spec.executor"));
    }
    let configs = work
        .spec
        .manifest_configs
        .iter()
        .filter(|config| selects(&config.resource_identifier, resource, key));
    let strategy = configs.filter_map(|config| config.update_strategy.as_ref()).next();
    let mode = match strategy
        .map(|strategy| (strategy.type_, strategy.server_side_apply.clone().unwrap_or_default()))
    {
        None | Some((StrategyType::Update, _)) => {
            Mode::Enforce { manager: manager(&work.metadata.name), force: true, exclusive: true }
        }
        Some((StrategyType::ServerSideApply, options)) if !options.ignore_fields.is_empty() => {
            return Err(Unsupported("ignoreFields"));
        }
        Some((StrategyType::ServerSideApply, options)) => {
            Mode::Enforce { manager: options.field_manager, force: options.force, exclusive: false }
        }
        Some((StrategyType::CreateOnly, _)) => Mode::CreateOnly,
        Some((StrategyType::ReadOnly, _)) => Mode::Observe,
    };
    Ok(Policy { mode, owner: owner.clone(), owned: !orphans(&work.spec, resource, key) })
}

/// Whether the object is to outlive its manifest.
pub fn orphans(spec: &ManifestWorkSpec, resource: &Resource, key: &Key) -> bool {
    spec.delete_option.as_ref().is_some_and(|option| match option.propagation_policy {
        PropagationPolicy::Foreground => false,
        PropagationPolicy::Orphan => true,
        PropagationPolicy::SelectivelyOrphan => {
            let mut rules =
                option.selectively_orphans.iter().flat_map(|selection| &selection.orphaning_rules);
            rules
                .any(|rule| is_of(rule, resource) && rule.name == key.name && rule.namespace == key.namespace)
        }
    })
}

/// Each work applies under its own name, so that works sharing an object do not remove each other's fields.
fn manager(work: &str) -> String {
    let name = format!("muster:{work}");
    if name.len() <= MANAGER_LIMIT { name } else { format!("muster:{}", sha256_hex(work.as_bytes())) }
}

fn is_of(identifier: &ResourceIdentifier, resource: &Resource) -> bool {
    identifier.group == resource.group && identifier.resource == resource.plural
}

fn selects(identifier: &ResourceIdentifier, resource: &Resource, key: &Key) -> bool {
    is_of(identifier, resource)
        && glob(&identifier.name, &key.name)
        && glob(&identifier.namespace, &key.namespace)
}

/// `*` stands for any run of characters; nothing else is special.
fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let rest = text.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use muster_api::builtin::CONFIG_MAP;
    use serde_json::{Value, json};

    use super::*;

    fn policy_of(spec: Value) -> Result<Policy, Unsupported> {
        let work =
            serde_json::from_str(&json!({"metadata": {"name": "w"}, "spec": spec}).to_string()).unwrap();
        policy(&work, &OwnerReference::default(), CONFIG_MAP, &Key::new("shop", "prices"))
    }

    fn named(name: &str) -> Value {
        json!({"resource": "configmaps", "namespace": "shop", "name": name})
    }

    #[test]
    fn wildcards() {
        for (pattern, text, expected) in [
            ("*", "", true),
            ("a*", "abc", true),
            ("*c", "abc", true),
            ("a*b*c", "a-b-b-c", true),
            ("a*a", "a", false),
            ("a.c", "abc", false),
            ("*b*b*", "abc", false),
            ("", "abc", false),
        ] {
            assert_eq!(glob(pattern, text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn the_first_matching_entry_that_has_a_strategy_wins() {
        let configs = json!([
            {"resourceIdentifier": named("other"), "updateStrategy": {"type": "ReadOnly"}},
            {"resourceIdentifier": named("prices")},
            {"resourceIdentifier": named("pri*"), "updateStrategy": {"type": "CreateOnly"}},
            {"resourceIdentifier": named("prices"), "updateStrategy": {"type": "ReadOnly"}},
        ]);
        assert_eq!(policy_of(json!({"manifestConfigs": configs})).unwrap().mode, Mode::CreateOnly);
        let default = Mode::Enforce { manager: "muster:w".into(), force: true, exclusive: true };
        assert_eq!(policy_of(json!({})).unwrap().mode, default);
        assert!(manager(&"w".repeat(200)).len() <= MANAGER_LIMIT);
    }

    #[test]
    fn orphaning_rules_match_exactly() {
        for (kind, rule, owned) in [
            ("Foreground", "prices", true),
            ("Orphan", "other", false),
            ("SelectivelyOrphan", "prices", false),
            ("SelectivelyOrphan", "*", true),
        ] {
            let option =
                json!({"propagationPolicy": kind, "selectivelyOrphans": {"orphaningRules": [named(rule)]}});
            assert_eq!(policy_of(json!({"deleteOption": option})).unwrap().owned, owned, "{kind} {rule}");
        }
    }

    #[test]
    fn a_limit_that_cannot_be_honoured_stops_the_apply() {
        assert_eq!(policy_of(json!({"executor": {}})).unwrap_err(), Unsupported("spec.executor"));
    }
}
