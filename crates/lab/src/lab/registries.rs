//! Brings registries up.

use std::net::Ipv4Addr;

use super::Lab;
use crate::folder::{self, check_name};
use crate::{Registry, RegistrySpec, Result, registry};

impl Lab {
    /// Returns once it accepts connections. One that has run in this folder keeps its port and images.
    pub async fn start_registry(&self, spec: RegistrySpec) -> Result<Registry> {
        check_name(&spec.name)?;
        let name = registry::process_name(&spec.name);
        let port = self.reserve(&name)?;
        let dir = self.dir.join(folder::REGISTRIES).join(&spec.name);
        let (registry, command) = registry::prepare(&dir, &spec, port)?;
        if self.snapshot().process(&name).is_none() {
            self.launch(&name, command)?;
        }
        let listens = || async {
            tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))
                .await
                .map_err(|cause| cause.to_string())
        };
        self.wait_until(&name, listens).await.map(|_| registry)
    }
}
