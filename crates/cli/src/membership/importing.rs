//! The flags of `muster init` that say what the hub hands to the clusters that it imports.

use std::path::PathBuf;

use clap::ValueHint;
use muster_api::data::ConfigMap;
use muster_fleet::import::Settings;
use muster_hub::import::install;
use muster_runtime::kubeconfig::Endpoint;
use serde_json::Value;

use crate::commands::token::{advertised, https_url};
use crate::output::progress;
use crate::pods::image::reference;
use crate::pods::{PodArgs, read_text};
use crate::problem::Problem;

#[derive(clap::Args)]
#[command(next_help_heading = "Importing")]
pub struct Importing {
    /// The image for imported clusters [default: at first the hub's own]
    #[arg(long, value_name = "IMAGE", value_parser = reference)]
    agent_image: Option<String>,
    /// The hub's address as their pods reach it [default: at first the kubeconfig's]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
    /// The PEM authorities of that address [default: the kubeconfig's]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    ca_file: Option<PathBuf>,
    /// A registries.conf with the mirrors by which the hub checks that image
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    registries_conf: Option<PathBuf>,
    /// Let the hub import its own cluster, which makes its account an administrator
    #[arg(long)]
    allow_self_import: bool,
}

impl Importing {
    /// What no flag names stays as it is `stored`. None are made for a hub that has no image to hand out.
    pub fn objects(
        &self,
        pods: &PodArgs,
        stored: Option<&ConfigMap>,
        hub: &Endpoint,
    ) -> Result<Vec<Value>, Problem> {
        let mut settings = stored.and_then(|map| Settings::read(&map.data)).unwrap_or_default();
        if let Some(image) =
            self.agent_image.as_ref().or(pods.image.as_ref().filter(|_| settings.image.is_empty()))
        {
            (settings.image, settings.skip_check) = (image.clone(), pods.skip_image_check);
        }
        let names_hub = self.server.is_some() || self.ca_file.is_some();
        if settings.image.is_empty() {
            return match names_hub || self.registries_conf.is_some() || self.allow_self_import {
                true => {
                    Err(Problem::usage("the hub has no image to import clusters with")
                        .next("Add --agent-image."))
                }
                false => Ok(Vec::new()),
            };
        }
        if names_hub || settings.server.is_empty() {
            let server = self.server.clone().or(Some(settings.server).filter(|server| !server.is_empty()));
            let endpoint = advertised(hub.clone(), server, self.ca_file.as_deref())?;
            (settings.server, settings.ca) = (endpoint.server, String::from_utf8_lossy(&endpoint.ca).into());
        }
        if settings.server.is_empty() {
            progress(
                "Importing is left out, because neither a kubeconfig nor --server gives the hub's address.",
            );
            return Ok(Vec::new());
        }
        if let Some(path) = &self.registries_conf {
            settings.registries = read_text(path)?.replace("\r\n", "\n");
            let mut mirrors = muster_registry::Mirrors::default();
            mirrors
                .add_registries_conf(&path.to_string_lossy(), &settings.registries)
                .map_err(Problem::usage)?;
        }
        let mut objects = install::objects(&settings);
        objects.extend(self.allow_self_import.then(install::self_import).into_iter().flatten());
        Ok(objects)
    }
}
