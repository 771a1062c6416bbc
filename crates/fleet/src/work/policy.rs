//! What a work's settings mean for one of its objects.

use muster_api::names::annotation::{ADOPT, DRIFT};
use muster_api::work::{
    ManifestConfig, ManifestWork, ManifestWorkSpec, PropagationPolicy, ResourceIdentifier, ResourceMeta,
    StrategyType,
};
use muster_api::{Key, OwnerReference, Resource};

use crate::apply::{EXCLUSIVE_PREFIX, Ignored, Mode, Policy};
use crate::sha256_hex;

/// The API server's limit on a field manager's name.
const MANAGER_LIMIT: usize = 128;

/// What may be done with an object that exists and is not the work's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Adopt {
    Always,
    IfSame,
    Never,
}

/// The settings in a work's annotations. They limit what is written, so a value that is not understood
/// is an error and nothing is applied.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub adopt: Adopt,
    pub repair: bool,
}

impl Limits {
    pub fn of(work: &ManifestWork) -> Result<Self, String> {
        let adopt = match work.metadata.annotation(ADOPT) {
            None | Some("always") => Adopt::Always,
            Some("if-same") => Adopt::IfSame,
            Some("never") => Adopt::Never,
            Some(other) => {
                return Err(format!("annotation {ADOPT} is {other:?}; it must be always, if-same or never"));
            }
        };
        match work.metadata.annotation(DRIFT).unwrap_or("repair") {
            mode @ ("repair" | "report") => Ok(Self { adopt, repair: mode == "repair" }),
            other => Err(format!("annotation {DRIFT} is {other:?}; it must be repair or report")),
        }
    }
}

/// The first entry of `manifestConfigs` that matches the object and has the setting, with its index.
pub fn setting<'a, T: ?Sized>(
    spec: &'a ManifestWorkSpec,
    resource: &Resource,
    key: &Key,
    pick: impl Fn(&'a ManifestConfig) -> Option<&'a T>,
) -> Option<(usize, &'a T)> {
    let configs = spec.manifest_configs.iter().enumerate();
    let mut matching = configs.filter(|(_, config)| {
        selects(&config.resource_identifier, [&resource.group, &resource.plural, &key.namespace, &key.name])
    });
    matching.find_map(|(index, config)| Some((index, pick(config)?)))
}

/// An error is about `ignoreFields`, and names the place.
pub fn policy(
    work: &ManifestWork,
    owner: &OwnerReference,
    resource: &Resource,
    key: &Key,
) -> Result<Policy, String> {
    let mut ignored = Ignored::default();
    let mode = match setting(&work.spec, resource, key, |config| config.update_strategy.as_ref()) {
        Some((index, strategy)) if strategy.type_ == StrategyType::ServerSideApply => {
            let options = strategy.server_side_apply.clone().unwrap_or_default();
            let place = |why| format!("manifestConfigs[{index}].updateStrategy.serverSideApply.{why}");
            ignored = Ignored::parse(&options.ignore_fields).map_err(place)?;
            Mode::Enforce { manager: options.field_manager, force: options.force, exclusive: false }
        }
        Some((_, strategy)) if strategy.type_ == StrategyType::CreateOnly => Mode::CreateOnly,
        Some((_, strategy)) if strategy.type_ == StrategyType::ReadOnly => Mode::Observe,
        _ => Mode::Enforce { manager: manager(&work.metadata.name), force: true, exclusive: true },
    };
    Ok(Policy {
        owner: owner.clone(),
        owned: !orphans(&work.spec, resource, key),
        ignored,
        ..Policy::new(mode)
    })
}

/// Names an entry of `manifestConfigs` that matches no manifest, and so silently does nothing.
pub fn idle_config(spec: &ManifestWorkSpec, manifests: &[&ResourceMeta]) -> Option<String> {
    // Without its resource's name, there is no telling what a manifest would match.
    let matches = |id, meta: &&ResourceMeta| {
        meta.resource.is_empty() || selects(id, [&meta.group, &meta.resource, &meta.namespace, &meta.name])
    };
    let identifiers = spec.manifest_configs.iter().map(|config| &config.resource_identifier);
    let (index, id) =
        identifiers.enumerate().find(|(_, id)| !manifests.iter().any(|meta| matches(id, meta)))?;
    let ResourceIdentifier { group, resource, namespace, name } = id;
    Some(format!(
        "manifestConfigs[{index}] matches no manifest: it has group {group:?}, resource {resource:?} (a lower-case plural), \
         namespace {namespace:?} and name {name:?}"
    ))
}

/// Whether the object is to outlive its manifest.
pub fn orphans(spec: &ManifestWorkSpec, resource: &Resource, key: &Key) -> bool {
    spec.delete_option.as_ref().is_some_and(|option| match option.propagation_policy {
        PropagationPolicy::Foreground => false,
        PropagationPolicy::Orphan => true,
        PropagationPolicy::SelectivelyOrphan => {
            let mut rules =
                option.selectively_orphans.iter().flat_map(|selection| &selection.orphaning_rules);
            rules.any(|rule| {
                (&*rule.group, &*rule.resource) == (&resource.group, &resource.plural)
                    && rule.name == key.name
                    && rule.namespace == key.namespace
            })
        }
    })
}

/// Each work applies under its own name, so that works sharing an object do not remove each other's fields.
fn manager(work: &str) -> String {
    let name = format!("{EXCLUSIVE_PREFIX}{work}");
    if name.len() <= MANAGER_LIMIT {
        name
    } else {
        format!("{EXCLUSIVE_PREFIX}{}", sha256_hex(work.as_bytes()))
    }
}

fn selects(id: &ResourceIdentifier, [group, plural, namespace, name]: [&str; 4]) -> bool {
    id.group == group && id.resource == plural && glob(&id.namespace, namespace) && glob(&id.name, name)
}

/// `*` stands for any run of characters; nothing else is special.
pub(crate) fn glob(pattern: &str, text: &str) -> bool {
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

    fn policy_of(spec: Value) -> Result<Policy, String> {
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
    fn a_limit_that_is_not_understood_is_an_error() {
        for (name, value, valid) in
            [(ADOPT, "if-same", true), (ADOPT, "Never", false), (DRIFT, "report", true), (DRIFT, "", false)]
        {
            let mut work = ManifestWork::default();
            work.metadata.annotations.insert(name.into(), value.into());
            assert_eq!(Limits::of(&work).is_ok(), valid, "{name}={value}");
        }
    }
}
