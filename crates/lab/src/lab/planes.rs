//! Brings control planes up: etcd, then each API server, then its controller manager and node.
//!
//! Every step skips what is running already, so a start can be repeated after a failure.

use std::path::Path;

use futures::future::try_join_all;
use reqwest::Client;

use super::{KUBERNETES_GRACE, Lab};
use crate::folder::{self, check_name};
use crate::plane::commands::{self, Versioned};
use crate::plane::{api_server_name, controller_manager_name, credentials};
use crate::programs::Program;
use crate::{Plane, PlaneSpec, Result, etcd, http};

/// Nothing runs as this account, so it can be deleted to see whether the controller manager brings it back.
const CANARY: &str = "/api/v1/namespaces/kube-node-lease/serviceaccounts/default";

impl Lab {
    /// Starts the planes side by side, and returns them in the same order once they are ready.
    ///
    /// Missing programs are fetched. A plane that has run in this folder keeps its data, credentials and port. More
    /// planes can be added by calling this again.
    pub async fn start(&self, specs: impl IntoIterator<Item = PlaneSpec>) -> Result<Vec<Plane>> {
        let specs: Vec<_> = specs.into_iter().collect();
        specs.iter().try_for_each(|spec| check_name(&spec.name))?;
        let (etcd, programs) = tokio::try_join!(Program::Etcd.find(), find_programs(&specs))?;
        let planes = {
            let _setup = self.setup.lock().await;
            let planes = specs.iter().map(|spec| self.prepare(spec)).collect::<Result<Vec<_>>>()?;
            self.run_etcd(&etcd).await?;
            planes
        };
        try_join_all((0..specs.len()).map(|i| self.run_plane(&planes[i], &specs[i], &programs[i]))).await?;
        Ok(planes)
    }

    /// Stops only the plane's API server, as an outage would.
    pub async fn stop_api_server(&self, plane: &str) -> Result<()> {
        let snapshot = self.snapshot();
        snapshot.spec(plane)?;
        match snapshot.api_server(plane) {
            Some(process) => process.stop(KUBERNETES_GRACE).await,
            None => Ok(()),
        }
    }

    /// Brings the plane's API server back, on the same port and with the same options.
    pub async fn start_api_server(&self, plane: &str) -> Result<()> {
        let spec = self.snapshot().spec(plane)?.clone();
        self.start([spec]).await.map(drop)
    }

    /// A plane is recorded only once it has a port and credentials, so that every recorded plane can be described.
    fn prepare(&self, spec: &PlaneSpec) -> Result<Plane> {
        self.reserve(&api_server_name(&spec.name))?;
        credentials::issue(&self.dir.join(folder::PLANES).join(&spec.name), &spec.name)?;
        self.folder.lock().update(|state| {
            match state.planes.iter_mut().find(|known| known.name == spec.name) {
                Some(known) => known.clone_from(spec),
                None => state.planes.push(spec.clone()),
            }
        })?;
        let plane = self.snapshot().plane(&spec.name)?;
        credentials::write_configuration(&plane, spec)?;
        Ok(plane)
    }

    async fn run_etcd(&self, program: &Path) -> Result<()> {
        let dir = self.dir.join(folder::ETCD);
        let (port, peer_port) = (self.reserve(etcd::SERVER)?, self.reserve(etcd::PEER)?);
        if self.snapshot().process(etcd::SERVER).is_none() {
            etcd::prepare(&dir)?;
            self.check_port(etcd::PEER, peer_port)?;
            self.launch(etcd::SERVER, etcd::command(program, &dir, port, peer_port, self.fsync))?;
        }
        let (client, health) = (http::authenticated(&dir, "client")?, format!("{}/health", etcd::url(port)));
        self.wait_until(etcd::SERVER, || http::get(&client, &health)).await.map(drop)
    }

    async fn run_plane(&self, plane: &Plane, spec: &PlaneSpec, programs: &[Versioned; 2]) -> Result<()> {
        let [api_server, controller_manager] = programs;
        let client = http::authenticated(&plane.dir, "admin")?;

        if spec.node {
            self.run_network(plane).await?;
        }
        let name = api_server_name(&plane.name);
        if self.snapshot().process(&name).is_none() {
            let (port, etcd_port) = (self.reserve(&name)?, self.reserve(etcd::SERVER)?);
            let etcd_dir = self.dir.join(folder::ETCD);
            let command = commands::api_server(api_server, plane, spec, port, &etcd_dir, etcd_port);
            self.launch_for(spec, &name, command)?;
        }
        let readyz = format!("{}/readyz", plane.server);
        self.wait_until(&name, || http::get(&client, &readyz)).await?;

        let manager = controller_manager_name(&plane.name);
        if self.snapshot().process(&manager).is_none() {
            // On a later start the work of the last run is still there, and would prove nothing about this one.
            self.wait_until(&name, || delete_canary(&client, &plane.server)).await?;
            self.launch_for(spec, &manager, commands::controller_manager(controller_manager, plane, spec))?;
        }
        let controllers = self.wait_until(&manager, || controllers_work(&client, &plane.server));
        if !spec.node {
            return controllers.await;
        }
        tokio::try_join!(controllers, self.run_node(plane, spec, &client)).map(drop)
    }
}

/// The programs for each spec, looked up once per version.
async fn find_programs(specs: &[PlaneSpec]) -> Result<Vec<[Versioned; 2]>> {
    let mut found: Vec<[Versioned; 2]> = Vec::new();
    for spec in specs {
        let [api_server, controller_manager] = spec.programs();
        let same = specs.iter().position(|other| other.programs() == spec.programs());
        let programs = match same.and_then(|index| found.get(index)) {
            Some(programs) => programs.clone(),
            // One after the other, because both come in one package.
            None => [Versioned::find(api_server).await?, Versioned::find(controller_manager).await?],
        };
        found.push(programs);
    }
    Ok(found)
}

async fn delete_canary(client: &Client, server: &str) -> Result<(), String> {
    match client.delete(format!("{server}{CANARY}")).send().await.map_err(http::describe)?.status() {
        status if status.is_success() || status == reqwest::StatusCode::NOT_FOUND => Ok(()),
        status => Err(format!("it answers a deletion with {status}")),
    }
}

async fn controllers_work(client: &Client, server: &str) -> Result<(), String> {
    for account in [CANARY, "/api/v1/namespaces/default/serviceaccounts/default"] {
        http::get(client, &format!("{server}{account}")).await?;
    }
    // `admin` gathers from `edit`, which gathers from `view`: the right to read pods arrives last.
    let admin =
        http::get(client, &format!("{server}/apis/rbac.authorization.k8s.io/v1/clusterroles/admin")).await?;
    if admin.contains(r#""pods/log""#) {
        Ok(())
    } else {
        Err("the ClusterRole admin is not aggregated yet".into())
    }
}
