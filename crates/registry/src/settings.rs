//! Everything that decides how images are pulled.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use etcetera::BaseStrategy;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::{Credentials, Error, Mirrors, Platform, Result, Signers};

/// The default reads no file: it is anonymous, and trusts the system's authorities.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub credentials: Credentials,
    pub mirrors: Mirrors,
    pub signers: Signers,
    /// Trusted beside the system's; see [`Settings::trust`].
    pub authorities: Vec<CertificateDer<'static>>,
    /// Registries, or scopes within them, whose certificates are not checked and that may speak plain HTTP.
    pub insecure: Vec<String>,
    /// Which image to take from an index.
    pub platform: Platform,
    /// Where images are unpacked. Processes may share it.
    pub cache: PathBuf,
    pub limits: Limits,
    /// How long a registry may stay silent.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Bytes in one image's layers, as stored.
    pub download: u64,
    /// Bytes in one image's layers, decompressed.
    pub unpacked: u64,
    /// Files, folders and links in one image's layers.
    pub entries: u64,
    /// Bytes of unpacked images to keep. Those in use stay, whatever their size.
    pub cache: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { download: 4 << 30, unpacked: 8 << 30, entries: 500_000, cache: 4 << 30 }
    }
}

impl Default for Settings {
    fn default() -> Self {
        let cache =
            etcetera::choose_base_strategy().map_or_else(|_| env::temp_dir(), |home| home.cache_dir());
        Self {
            credentials: Credentials::default(),
            mirrors: Mirrors::default(),
            signers: Signers::default(),
            authorities: Vec::new(),
            insecure: Vec::new(),
            platform: Platform::of_this_machine(),
            cache: cache.join("muster/images"),
            limits: Limits::default(),
            timeout: Duration::from_secs(15),
        }
    }
}

impl Settings {
    /// For a command line: the logins, mirrors and authorities that Podman and Docker would use here.
    pub fn of_user() -> Result<Self> {
        Self::read(Path::new("/etc"), |name| {
            env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
        })
    }

    fn read(etc: &Path, variable: impl Fn(&str) -> Option<PathBuf>) -> Result<Self> {
        let mut settings = Self::default();
        let under = |name: &str, path: &str| variable(name).map(|dir| dir.join(path));
        let own = under("XDG_CONFIG_HOME", "containers").or(under("HOME", ".config/containers"));
        let own = |name: &str| own.as_ref().map(|dir| dir.join(name));

        let docker = under("DOCKER_CONFIG", "config.json").or(under("HOME", ".docker/config.json"));
        let logins = [
            variable("REGISTRY_AUTH_FILE"),
            under("XDG_RUNTIME_DIR", "containers/auth.json"),
            own("auth.json"),
            docker,
        ];
        for path in logins.into_iter().flatten() {
            if let Some(content) = read(&path)? {
                settings.credentials.add_own_config(&path.to_string_lossy(), content.as_bytes())?;
            }
        }

        let chosen =
            variable("CONTAINERS_REGISTRIES_CONF").or(own("registries.conf").filter(|file| file.exists()));
        let system = chosen.is_none().then(|| etc.join("containers/registries.conf.d"));
        let drop_ins =
            [system, own("registries.conf.d")].into_iter().flatten().flat_map(|dir| list(&dir, "conf"));
        for path in [chosen.unwrap_or(etc.join("containers/registries.conf"))].into_iter().chain(drop_ins) {
            if let Some(content) = read(&path)? {
                settings.mirrors.add_registries_conf(&path.to_string_lossy(), &content)?;
            }
        }

        let roots = [own("certs.d"), Some(etc.join("containers/certs.d")), Some(etc.join("docker/certs.d"))];
        let hosts = roots.into_iter().flatten().flat_map(fs::read_dir).flatten().flatten();
        for path in hosts.flat_map(|host| list(&host.path(), "crt")) {
            if let Some(content) = read(&path)? {
                settings.trust(&path.to_string_lossy(), content.as_bytes())?;
            }
        }
        Ok(settings)
    }

    /// Trusts the certificate authorities in a PEM bundle. `origin` is for messages.
    pub fn trust(&mut self, origin: &str, pem: &[u8]) -> Result<()> {
        let usable = |found: &CertificateDer<'_>| rustls::RootCertStore::empty().add(found.clone()).is_ok();
        match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() && found.iter().all(usable) => {
                self.authorities.extend(found);
                Ok(())
            }
            _ => Err(Error::settings(origin, "it is not a bundle of PEM certificates")),
        }
    }
}

/// A file that is absent, or somebody else's, is not one of this user's settings.
fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            Ok(None)
        }
        read => read.map(Some).map_err(|cause| Error::settings(path.display(), cause)),
    }
}

fn list(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_files_are_found_and_a_damaged_one_is_named() {
        let root = tempfile::tempdir().unwrap();
        let put = |path: &str, content: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), content).unwrap();
        };
        let read =
            || Settings::read(&root.path().join("etc"), |name| (name == "HOME").then(|| root.path().into()));
        assert_eq!(read().unwrap(), Settings::default());

        put(".docker/config.json", r#"{"auths": {"r.example": {"auth": "dTpw"}}}"#);
        put("etc/containers/registries.conf", "[[registry]]\nlocation = 'r.example'\nblocked = true");
        let mirrored = "[[registry]]\nlocation = 'r.example'\nmirror = [{location = 'm.example'}]";
        put(".config/containers/registries.conf.d/1.conf", mirrored);
        let mut expected = Settings::default();
        expected.credentials.add("r.example", "u", "p");
        expected.mirrors.add("r.example", "m.example").unwrap();
        assert_eq!(read().unwrap(), expected);

        put(
            "etc/docker/certs.d/r.example/ca.crt",
            "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
        );
        assert!(read().unwrap_err().to_string().contains("r.example/ca.crt"));
    }
}
