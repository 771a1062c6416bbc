//! A real image registry on loopback. It needs neither root nor a node.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::files::{create_private_dir, write_private};
use crate::pki::Authority;
use crate::{Error, Result, programs};

/// Also the name of its Debian package. conda-forge has no registry.
pub(crate) const PROGRAM: &str = "docker-registry";
/// [`Registry::PASSWORD`] under bcrypt, the only form that the registry reads.
const PASSWORD_HASH: &str = "$2b$04$Xpq5m27Z856fDxFov4m/.Oq0BNq.S634duQEtLEatgzjX9uADg/iC";

/// How to run a registry.
#[derive(Clone, Debug)]
pub struct RegistrySpec {
    pub(crate) name: String,
    tls: bool,
    access: Access,
}

#[derive(Clone, Debug)]
enum Access {
    Open,
    Password,
    Token { realm: String, issuer_pem: String },
}

impl RegistrySpec {
    /// Plain HTTP, open to all. `name` must be a DNS label.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), tls: false, access: Access::Open }
    }

    /// HTTPS only, under an authority of its own: [`Registry::ca_pem`].
    pub fn with_tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Demands [`Registry::USER`] and [`Registry::PASSWORD`]. They are public, so this is only for tests.
    pub fn with_password(self) -> Self {
        Self { access: Access::Password, ..self }
    }

    /// Sends clients to `realm` for a token. Its signer must chain to `issuer_pem`, and its issuer and
    /// audience must be the registry's name.
    pub fn with_tokens(self, realm: impl Into<String>, issuer_pem: impl Into<String>) -> Self {
        Self { access: Access::Token { realm: realm.into(), issuer_pem: issuer_pem.into() }, ..self }
    }
}

/// How to reach a registry.
#[derive(Clone, Debug)]
pub struct Registry {
    /// `127.0.0.1:PORT`
    pub address: String,
    /// Present if it speaks TLS.
    pub ca_pem: Option<String>,
    /// Where it keeps its blobs.
    pub storage: PathBuf,
}

impl Registry {
    pub const USER: &str = "muster";
    pub const PASSWORD: &str = "open-sesame";
}

/// The name of a registry's process and of its port.
pub(crate) fn process_name(registry: &str) -> String {
    format!("{registry}.registry")
}

/// Writes the configuration into `dir`, where images from an earlier run are kept.
pub(crate) fn prepare(dir: &Path, spec: &RegistrySpec, port: u16) -> Result<(Registry, Command)> {
    let program = programs::find_installed(PROGRAM)
        .ok_or_else(|| Error::MissingPackages { programs: PROGRAM.into(), packages: PROGRAM.into() })?;
    create_private_dir(dir)?;
    let mut registry =
        Registry { address: format!("127.0.0.1:{port}"), ca_pem: None, storage: dir.join("data") };
    let mut configuration = json!({
        "version": "0.1",
        "log": {"level": "warn", "accesslog": {"disabled": true}},
        "storage": {"filesystem": {"rootdirectory": "data"}, "delete": {"enabled": true}},
        // Relative, because nodes know the registry by another port.
        "http": {"addr": registry.address, "relativeurls": true},
    });
    if spec.tls {
        if !dir.join("ca.crt").exists() {
            let authority = Authority::new(dir, "muster registry")?;
            authority.issue_server("server", &["127.0.0.1", "localhost"])?;
            authority.save("ca")?;
        }
        registry.ca_pem = Some(crate::files::read_text(&dir.join("ca.crt"))?);
        configuration["http"]["tls"] = json!({"certificate": "server.crt", "key": "server.key"});
    }
    match &spec.access {
        Access::Open => {}
        Access::Password => {
            write_private(&dir.join("htpasswd"), format!("{}:{PASSWORD_HASH}\n", Registry::USER))?;
            configuration["auth"] = json!({"htpasswd": {"realm": spec.name, "path": "htpasswd"}});
        }
        Access::Token { realm, issuer_pem } => {
            write_private(&dir.join("issuer.crt"), issuer_pem)?;
            configuration["auth"] = json!({"token": {
                "realm": realm, "service": spec.name, "issuer": spec.name, "rootcertbundle": "issuer.crt",
            }});
        }
    }
    write_private(&dir.join("config.json"), configuration.to_string())?;
    let mut command = Command::new(program);
    // It takes settings from variables that start with REGISTRY_.
    command.current_dir(dir).env_clear().args(["serve", "config.json"]);
    Ok((registry, command))
}
