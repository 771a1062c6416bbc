//! Pulling with the cluster's credentials, authorities and mirrors, which are read afresh for each pull.

use std::convert::Infallible;

use muster_api::builtin::{CONFIG_MAP, SECRET};
use muster_api::data::ConfigMap;
use muster_api::operator::names::{NAMESPACE, REGISTRY_SETTINGS};
use muster_api::{Key, Object};
use muster_catalog::text;
use muster_preflight::add_cluster_mirrors;
use muster_registry::{Puller, Reference, Settings};
use muster_runtime::{Cache, Client, Scope};
use serde_json::Value;

use crate::trouble::{Stage, Trouble};
use crate::vault::NOT_A_RECORD;
use crate::{News, Options, announce, own};

pub struct Images<'a> {
    client: &'a Client,
    base: &'a Settings,
    watched: [Cache<Object>; 2],
}

/// What a v1alpha1 Catalog adds for itself and its bundles.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub pull_secret: String,
    /// An image whose registry's certificate is not checked.
    pub insecure_for: Option<String>,
}

fn secrets() -> Scope {
    Scope::all(SECRET).within(NAMESPACE).labelled(NOT_A_RECORD)
}

impl<'a> Images<'a> {
    pub fn new(client: &'a Client, options: &'a Options, changed: &News) -> Self {
        let watch = |scope: Scope| {
            let changed = changed.clone();
            Cache::new(client, scope.metadata_only()).on_change(move |_| announce(&changed))
        };
        Self {
            client,
            base: &options.registries,
            watched: [secrets(), Scope::one(CONFIG_MAP, &own(REGISTRY_SETTINGS))].map(watch),
        }
    }

    pub async fn watch_settings(&self) -> Infallible {
        self.watched[0].during(self.watched[1].run()).await
    }

    pub async fn puller(&self, access: &Access) -> Result<Puller, Trouble> {
        self.settings(access).await.map(Puller::new).map_err(|trouble| trouble.at(Stage::Unpacking))
    }

    pub async fn settings(&self, access: &Access) -> Result<Settings, Trouble> {
        let mut settings = self.base.clone();
        let mut found: Vec<Value> = self.client.list(&secrets()).await?;
        found.retain(|secret| text(&secret["type"]).starts_with("kubernetes.io/docker"));
        // The one that is named is tried first.
        found.sort_by_key(|secret| secret["metadata"]["name"] != access.pull_secret);
        if !access.pull_secret.is_empty()
            && found.first().is_none_or(|first| first["metadata"]["name"] != access.pull_secret)
        {
            let message = format!(
                "there is no pull secret {}; create it with `kubectl create secret docker-registry`",
                own(&access.pull_secret)
            );
            return Err(Trouble::new("ConfigMissing", message));
        }
        found.extend(self.client.get(SECRET, &Key::new("openshift-config", "pull-secret")).await?);
        for secret in &found {
            settings.credentials.add_secret(secret)?;
        }
        add_cluster_mirrors::<Trouble>(self.client, &mut settings.mirrors).await?;
        if let Some(map) = self.client.get(CONFIG_MAP, &own(REGISTRY_SETTINGS)).await? {
            configure(&mut settings, &map)?;
        }
        if let Some(image) = &access.insecure_for {
            settings.insecure.push(Reference::parse(image)?.registry().into());
        }
        Ok(settings)
    }
}

/// An unknown key is refused, since a misspelt `signers` would switch verification off.
fn configure(settings: &mut Settings, map: &ConfigMap) -> Result<(), Trouble> {
    for (key, value) in &map.data {
        let origin = format!("{key} in ConfigMap {}", own(REGISTRY_SETTINGS));
        let invalid =
            |why: &str| Trouble::new("RegistrySettingsInvalid", format!("cannot use {origin}: {why}"));
        match key.as_str() {
            "registries.conf" => settings.mirrors.add_registries_conf(&origin, value)?,
            "signers" => {
                for line in value
                    .trim_start_matches('\u{feff}')
                    .lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty() && !line.starts_with('#'))
                {
                    let named = line
                        .split_once([' ', '\t'])
                        .and_then(|(scope, name)| Some((scope, map.data.get(name.trim())?)));
                    let (scope, pem) = named.ok_or_else(|| {
                        invalid("write each line as SCOPE NAME.pub, with that key in the ConfigMap")
                    })?;
                    settings.signers.require(scope, pem.as_bytes())?;
                }
            }
            _ if key.ends_with(".crt") => settings.trust(&origin, value.as_bytes())?,
            _ if key.ends_with(".pub") && map.data.contains_key("signers") => {}
            _ => {
                return Err(invalid("the keys are NAME.crt, registries.conf, and signers with its NAME.pub"));
            }
        }
    }
    Ok(())
}

#[test]
fn settings_that_would_be_ignored_are_refused() {
    for (key, value, expected) in [
        ("signer", "example.com a.pub", "the keys are"),
        ("cosign.pub", "", "the keys are"),
        ("signers", "example.com a.pub", "write each line"),
        ("ca.crt", "words", "not a bundle"),
    ] {
        let map = ConfigMap { data: [(key.into(), value.into())].into(), ..ConfigMap::default() };
        let trouble = configure(&mut Settings::default(), &map).unwrap_err();
        assert!(
            trouble.cause == "RegistrySettingsInvalid" && trouble.message.contains(expected),
            "{trouble:?}"
        );
    }
}
