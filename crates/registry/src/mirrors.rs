//! Where an image is looked for: OpenShift's mirror sets and `registries.conf`, as one list of rules.
//!
//! Only the rule with the most specific scope applies. Its mirrors are tried in order, then the source.

use serde::Deserialize;
use serde_json::Value;

use crate::error::tame;
use crate::reference::{printable, specificity};
use crate::{Error, Reference, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mirrors {
    rules: Vec<Rule>,
}

/// A `[[registry]]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Rule {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror_by_digest_only: bool,
    mirror: Vec<Mirror>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mirror {
    location: String,
    #[serde(default)]
    insecure: bool,
    #[serde(default)]
    pull_from_mirror: Serves,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Serves {
    #[default]
    #[serde(alias = "")]
    All,
    DigestOnly,
    TagOnly,
}

/// One place to ask.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub reference: Reference,
    pub insecure: bool,
    pub blocked: bool,
}

impl Mirrors {
    /// Looks for everything under `source` at `mirror` first, by tag or by digest.
    pub fn add(&mut self, source: &str, mirror: &str) -> Result<()> {
        self.extend("a mirror", source, [mirror], Serves::All).map(drop)
    }

    /// Adds an ImageDigestMirrorSet, an ImageTagMirrorSet or an ImageContentSourcePolicy.
    pub fn add_mirror_set(&mut self, object: &Value) -> Result<()> {
        let kind = object["kind"].as_str().unwrap_or("the mirror set");
        let origin = tame(format!("{kind} {}", object["metadata"]["name"]));
        let lists = [
            ("imageDigestMirrors", Serves::DigestOnly),
            ("repositoryDigestMirrors", Serves::DigestOnly),
            ("imageTagMirrors", Serves::TagOnly),
        ];
        for (list, serves) in lists {
            for entry in object["spec"][list].as_array().into_iter().flatten() {
                let mirrors = entry["mirrors"].as_array().into_iter().flatten();
                let mirrors: Vec<_> = mirrors.map(|mirror| mirror.as_str().unwrap_or_default()).collect();
                // The policy means nothing without mirrors, and the rule would hide a wider one.
                if !mirrors.is_empty() {
                    let rule =
                        self.extend(&origin, entry["source"].as_str().unwrap_or_default(), mirrors, serves)?;
                    rule.blocked |= entry["mirrorSourcePolicy"] == "NeverContactSource";
                }
            }
        }
        Ok(())
    }

    /// Looks for what is named under `source` at `location`, and never at `source` itself.
    pub fn relocate(&mut self, origin: &str, source: &str, location: &str) -> Result<()> {
        let location = checked(origin, location, false)?;
        self.rule(origin, source).map(|rule| rule.location = location)
    }

    /// Adds a `registries.conf`, whose tables replace earlier ones of the same prefix. `origin` is for messages.
    pub fn add_registries_conf(&mut self, origin: &str, content: &str) -> Result<()> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct File {
            registry: Vec<Rule>,
            registries: Version1,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Version1 {
            insecure: List,
            block: List,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct List {
            registries: Vec<String>,
        }

        let File { registry, registries: Version1 { insecure, block } } =
            toml::from_str(content).map_err(|error| {
                let before = error.span().and_then(|span| content.get(..span.start)).unwrap_or_default();
                Error::settings(
                    origin,
                    format!("line {}: {}", before.matches('\n').count() + 1, tame(error.message())),
                )
            })?;
        for mut rule in registry {
            if rule.prefix.is_empty() {
                rule.prefix = std::mem::take(&mut rule.location);
            }
            rule.prefix = checked(origin, &rule.prefix, true)?;
            if !rule.location.is_empty() {
                rule.location = checked(origin, &rule.location, false)?;
            }
            for mirror in &mut rule.mirror {
                mirror.location = checked(origin, &mirror.location, false)?;
            }
            self.rules.retain(|earlier| earlier.prefix != rule.prefix);
            self.rules.push(rule);
        }
        for scope in insecure.registries {
            self.rule(origin, &scope)?.insecure = true;
        }
        for scope in block.registries {
            self.rule(origin, &scope)?.blocked = true;
        }
        Ok(())
    }

    fn extend<'a>(
        &mut self,
        origin: &str,
        source: &str,
        mirrors: impl IntoIterator<Item = &'a str>,
        serves: Serves,
    ) -> Result<&mut Rule> {
        let locations = mirrors.into_iter().map(|mirror| checked(origin, mirror, false));
        let locations = locations.collect::<Result<Vec<_>>>()?;
        let rule = self.rule(origin, source)?;
        let mirror = |location| Mirror { location, insecure: false, pull_from_mirror: serves };
        rule.mirror.extend(locations.into_iter().map(mirror));
        Ok(rule)
    }

    fn rule(&mut self, origin: &str, scope: &str) -> Result<&mut Rule> {
        let prefix = checked(origin, scope, true)?;
        let index = self.rules.iter().position(|rule| rule.prefix == prefix).unwrap_or_else(|| {
            self.rules.push(Rule { prefix, ..Rule::default() });
            self.rules.len() - 1
        });
        Ok(&mut self.rules[index])
    }

    /// In the order in which to try them, each once, and never none.
    pub(crate) fn sources(&self, image: &Reference) -> Result<Vec<Source>> {
        let Some((rule, covered)) = self.rule_for(image) else {
            return Ok(vec![Source { reference: image.clone(), insecure: false, blocked: false }]);
        };
        let moved = |location: &str| {
            Reference::parse(&format!("{location}{}", &image.to_string()[covered..])).map_err(|_| {
                Error::settings(format!("the mirror {location}"), format!("it gives {image} no valid name"))
            })
        };
        let by_digest = image.digest().is_some();
        let serves = |mirror: &&Mirror| match mirror.pull_from_mirror {
            Serves::All => by_digest || !rule.mirror_by_digest_only,
            Serves::DigestOnly => by_digest,
            Serves::TagOnly => !by_digest,
        };
        let mut sources = Vec::<Source>::new();
        let mut push = |source: Source| {
            if sources.iter().all(|known| known.reference != source.reference) {
                sources.push(source);
            }
        };
        for mirror in rule.mirror.iter().filter(serves) {
            push(Source { reference: moved(&mirror.location)?, insecure: mirror.insecure, blocked: false });
        }
        let reference = if rule.location.is_empty() { image.clone() } else { moved(&rule.location)? };
        push(Source { reference, insecure: rule.insecure, blocked: rule.blocked });
        Ok(sources)
    }

    /// The image's own place, where pushes go.
    pub(crate) fn destination(&self, image: &Reference) -> Source {
        let rule = self.rule_for(image).map(|(rule, _)| rule);
        let (insecure, blocked) = rule.map_or((false, false), |rule| (rule.insecure, rule.blocked));
        Source { reference: image.clone(), insecure, blocked }
    }

    fn rule_for(&self, image: &Reference) -> Option<(&Rule, usize)> {
        let covering = self.rules.iter().filter_map(|rule| Some((rule, image.covered_by(&rule.prefix)?)));
        covering.max_by_key(|(rule, _)| specificity(&rule.prefix))
    }
}

/// A scope or a location must begin with its registry, or it would be taken for a name on Docker Hub.
pub(crate) fn checked(origin: &str, scope: &str, wildcard: bool) -> Result<String> {
    let scope = scope.trim_end_matches('/');
    let (host, path) = scope.split_at(scope.find('/').unwrap_or(scope.len()));
    let host = host.to_ascii_lowercase();
    let plain = if wildcard && path.is_empty() { host.replacen("*.", "any.", 1) } else { host.clone() };
    let sample = Reference::parse(&format!("{plain}{}", if path.is_empty() { "/any" } else { path }));
    if sample.is_ok_and(|sample| sample.registry() == plain) {
        return Ok(host + path);
    }
    Err(Error::settings(origin, format!("{:?} is not HOST[:PORT][/PATH]", printable(scope))))
}

#[cfg(test)]
mod tests;
