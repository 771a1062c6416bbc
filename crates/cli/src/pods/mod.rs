//! Running a role in pods, for `init`, `join` and `upgrade`.
//!
//! A role's Deployment is either applied from here or left to a deployer. A cluster that has a
//! ClusterManager or a Klusterlet always gets the deployer, in place of upstream's operator if need be.

mod args;
pub mod found;
pub mod image;
pub mod watch;

use std::time::Duration;

use muster_api::{Key, Resource};
use muster_fleet::apply::rank;
use muster_fleet::deploy::workload::{Pods, Workload, is_ours, pull_secret};
use muster_fleet::deploy::{Side, deployer};
use muster_fleet::manifests::namespace;
use muster_runtime::apply::{self, Installed};
use muster_runtime::{Client, Request};
use serde_json::{Value, json};

pub use self::args::{PodArgs, read_text};
pub use self::found::Found;
use self::watch::Watch;
use crate::global::Global;
use crate::output::{progress, yaml};
use crate::problem::Problem;

/// What was asked for. Whatever it leaves open stays as it is on the cluster.
pub struct Plan {
    side: Side,
    chosen: Pods,
    /// The text of a Docker `config.json`.
    logins: Option<String>,
    deployer: bool,
    /// The installer's flags, if it is wanted.
    installer: Option<Vec<String>>,
    check_image: bool,
}

impl Plan {
    pub fn image(&self) -> &str {
        &self.chosen.image
    }

    pub fn uses_deployer(&self, found: &Found) -> bool {
        self.deployer || found.request.is_some() || found.deployer.is_some()
    }

    /// Comes before any other change.
    pub async fn prepare(&self, client: &Client, found: &Found) -> Result<(), Problem> {
        let by_deployer = self.uses_deployer(found);
        if by_deployer && (self.chosen.replicas.is_some() || !self.chosen.flags.is_empty()) {
            let kind = &self.side.resource().kind;
            return Err(Problem::usage(format!("a deployer takes its orders from the {kind}"))
                .next(format!("Leave out --replicas and --flag, and edit the {kind}.")));
        }
        if self.check_image {
            image::check(client, self.image(), self.logins.as_deref(), !by_deployer).await?;
        }
        // It would put back whatever is changed from here on.
        if let Some(operator) = found.deployer.as_ref().filter(|found| !is_ours(found)) {
            let key = apply::key_of(operator);
            progress(format_args!("Replacing Open Cluster Management's operator, Deployment {key}"));
            apply::stop(client, &key).await?;
        }
        Ok(())
    }

    /// Everything for the pods, but not the role's own CRDs, account and rights. `spec` is what a new
    /// request says besides its pods; without it none is made.
    pub fn manifests(&self, found: &Found, spec: Option<Value>) -> Vec<Value> {
        let mut objects = Vec::new();
        let mut pods_in = |home: &str, live: &Option<Value>, chosen: &Pods| {
            objects.extend(self.logins.as_deref().map(|logins| pull_secret(home, logins)));
            live.as_ref().filter(|live| is_ours(live)).map(Pods::of).unwrap_or_default().with(chosen)
        };
        let mut made = Vec::new();
        if self.uses_deployer(found) {
            let home = found.home();
            made.extend([self.side.crd(), namespace(&home)]);
            made.extend(deployer::objects(self.side, &home, &pods_in(&home, &found.deployer, &self.chosen)));
            let new = spec.filter(|_| found.request.is_none());
            made.extend(new.map(|spec| deployer::request(self.side, &self.chosen, spec)));
        } else {
            let role = self.side.workload();
            made.extend(role.objects(&pods_in(&role.key.namespace, &found.role, &self.chosen)));
        }
        if self.runs_installer(found) {
            let installer = Workload::installer();
            let flags = self.installer.clone().unwrap_or_default();
            let chosen = Pods { replicas: None, flags, ..self.chosen.clone() };
            made.extend(installer.objects(&pods_in(&installer.key.namespace, &found.installer, &chosen)));
        }
        [objects, made].concat()
    }

    /// The same for a cluster that has nothing yet, with the role's `foundation` unless a deployer makes that.
    pub fn everything(&self, foundation: Vec<Value>, spec: Value) -> Vec<Value> {
        let nothing = Found::default();
        let mut objects = if self.deployer { Vec::new() } else { foundation };
        if self.runs_installer(&nothing) {
            objects.extend(muster_installer::install::manifests(&Value::Null));
        }
        objects.extend(self.manifests(&nothing, Some(spec)));
        objects
    }

    fn runs_installer(&self, found: &Found) -> bool {
        self.installer.is_some() || found.installer.is_some()
    }

    /// Applies [`Self::manifests`], and waits until the pods are ready or it is clear why they are not.
    pub async fn deploy(
        &self,
        client: &Client,
        found: &Found,
        spec: Option<Value>,
        limit: Duration,
    ) -> Result<Vec<Installed>, Problem> {
        let mut installed = Vec::new();
        if self.runs_installer(found) {
            installed.extend(muster_installer::install::install(client).await?);
        }
        let has_request = found.request.is_some() || spec.is_some();
        installed.extend(apply::install(client, self.manifests(found, spec)).await?);
        if found.request.is_some() {
            let mut spec = deployer::request(self.side, &self.chosen, json!({}))["spec"].take();
            spec.as_object_mut().map(|spec| spec.remove("deployOption"));
            amend_request(client, self.side, spec).await?;
        }

        let watch = Watch::new(client, self.image(), limit);
        if !self.uses_deployer(found) {
            watch.deployment(&self.side.workload().key).await?;
        } else {
            watch.deployment(&Workload::deployer(self.side, &found.home()).key).await?;
            if has_request {
                watch.request(self.side).await?;
            }
        }
        if self.runs_installer(found) {
            watch.deployment(&Workload::installer().key).await?;
        }
        Ok(installed)
    }
}

/// Changes these fields of the ClusterManager's or the Klusterlet's spec, which is otherwise its owner's.
pub async fn amend_request(client: &Client, side: Side, spec: Value) -> Result<(), Problem> {
    client.send(&Request::merge(side.resource(), &Key::global(side.name()), &json!({"spec": spec}))).await?;
    Ok(())
}

/// The result of a dry run: YAML documents in the order of applying, or with `-o` a List.
pub fn print(global: &Global, mut objects: Vec<Value>) -> Result<(), Problem> {
    let identity = |object: &Value| {
        let text = |field: &str| object[field].as_str().unwrap_or_default().to_owned();
        (
            rank(Resource::split_api_version(&text("apiVersion")).0, &text("kind")),
            text("kind"),
            apply::key_of(object),
        )
    };
    objects.sort_by_cached_key(identity);
    objects.dedup_by_key(|object| identity(object));
    let documents = objects.iter().map(|object| Ok(format!("---\n{}", yaml(object)?)));
    let text = documents.collect::<Result<String, Problem>>()?;
    global.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), || text)
}
