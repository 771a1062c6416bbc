//! A lab's folder: its layout, its state file and its lock.
//!
//! | Path | Holds |
//! |---|---|
//! | `muster-dev.json` | the state: planes, ports, process records and cgroups |
//! | `<plane>.kubeconfig` | the administrator's kubeconfig |
//! | `etcd/`, `planes/<plane>/` | data, credentials and audit logs |
//! | `planes/<plane>/node/`, `registries/<name>/` | a node's files, and images |
//! | `logs/<process>.log` | each process's output |
//! | `private/` | the caller's own files |
//!
//! The state file is what makes a folder ours: it is written first and removed last. It is replaced atomically and
//! only under the lock, so it can be read without the lock.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{self, DirLock};
use crate::plane::api_server_name;
use crate::process::Process;
use crate::{Error, Plane, PlaneSpec, Result, node, registry};

/// Format 2 added nodes. An older muster would leave their cgroups behind.
const FORMAT: u64 = 2;
const STATE: &str = "muster-dev.json";
pub const ETCD: &str = "etcd";
pub const LOGS: &str = "logs";
pub const PLANES: &str = "planes";
pub const PRIVATE: &str = "private";
pub const REGISTRIES: &str = "registries";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    format: u64,
    /// Whether we made the folder itself, and so may remove it.
    made_folder: bool,
    /// In the order they were first started.
    pub planes: Vec<PlaneSpec>,
    pub ports: BTreeMap<String, u16>,
    pub processes: BTreeMap<String, Process>,
    /// By plane: those that may exist.
    #[serde(default)]
    pub cgroups: BTreeMap<String, Vec<PathBuf>>,
}

/// What a lab's folder records at one moment. Whether a process runs is checked when it is asked for.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) dir: PathBuf,
    pub(crate) state: State,
}

impl Snapshot {
    /// Takes no lock, so it works while another command is busy in the folder.
    pub fn read(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = resolve(dir.as_ref())?;
        let state = read_state(&dir)?.ok_or_else(|| Error::NoFleet { dir: dir.clone() })?;
        Ok(Self { dir, state })
    }

    /// Absolute, with links resolved.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where the caller's own files are.
    pub fn private_dir(&self) -> PathBuf {
        self.dir.join(PRIVATE)
    }

    /// Running or not, in the order they were first started.
    pub fn planes(&self) -> Result<Vec<Plane>> {
        self.state.planes.iter().map(|spec| self.plane(&spec.name)).collect()
    }

    pub fn plane(&self, name: &str) -> Result<Plane> {
        self.spec(name)?;
        let port = self.port(&api_server_name(name)).ok_or_else(|| Error::DamagedState {
            path: self.dir.join(STATE),
            cause: format!("it has no port for {name}"),
        })?;
        let dir = self.dir.join(PLANES).join(name);
        Ok(Plane {
            name: name.to_owned(),
            server: format!("https://127.0.0.1:{port}"),
            ca_pem: files::read_text(&dir.join("ca.crt"))?,
            kubeconfig: self.kubeconfig(name),
            dir,
        })
    }

    /// The process of that name, if it is running.
    pub fn process(&self, name: &str) -> Option<Process> {
        self.state.processes.get(name).filter(|process| process.is_running()).cloned()
    }

    /// The plane's API server, if it is running.
    pub fn api_server(&self, plane: &str) -> Option<Process> {
        self.process(&api_server_name(plane))
    }

    /// Whether the plane has a node, running or not.
    pub fn has_node(&self, plane: &str) -> bool {
        self.spec(plane).is_ok_and(|spec| spec.node)
    }

    /// The process that holds the plane's node, if it is running.
    pub fn node(&self, plane: &str) -> Option<Process> {
        self.process(&node::keeper_name(plane))
    }

    /// The address of a registry that has run in this folder, and its process if it is running.
    pub fn registry(&self, name: &str) -> Option<(String, Option<Process>)> {
        let name = registry::process_name(name);
        self.port(&name).map(|port| (format!("127.0.0.1:{port}"), self.process(&name)))
    }

    /// Every running process, by name.
    pub fn running(&self) -> Vec<(String, Process)> {
        self.state.processes.clone().into_iter().filter(|(_, process)| process.is_running()).collect()
    }

    pub fn port(&self, name: &str) -> Option<u16> {
        self.state.ports.get(name).copied()
    }

    pub fn log(&self, process: &str) -> PathBuf {
        self.dir.join(LOGS).join(format!("{process}.log"))
    }

    pub(crate) fn spec(&self, name: &str) -> Result<&PlaneSpec> {
        self.state.planes.iter().find(|spec| spec.name == name).ok_or_else(|| {
            let known: Vec<_> = self.state.planes.iter().map(|spec| spec.name.as_str()).collect();
            Error::UnknownPlane { name: name.to_owned(), known: known.join(", ") }
        })
    }

    fn kubeconfig(&self, plane: &str) -> PathBuf {
        self.dir.join(format!("{plane}.kubeconfig"))
    }
}

/// A folder whose lock we hold.
#[derive(Debug)]
pub struct Folder {
    pub current: Snapshot,
    _lock: DirLock,
}

impl Folder {
    /// Takes a new or empty folder, or one of ours in which nothing runs.
    pub fn create(dir: &Path) -> Result<Self> {
        let made_folder = !dir.exists();
        files::create_private_dir(dir)?;
        let dir = resolve(dir)?;
        let lock = lock(&dir)?;
        let state = match read_state(&dir)? {
            Some(state) => state,
            None if is_empty(&dir)? => State { made_folder, ..State::default() },
            None => return Err(Error::Foreign { dir }),
        };
        let mut folder = Self { current: Snapshot { dir: dir.clone(), state }, _lock: lock };
        let running: Vec<_> = folder.current.running().into_iter().map(|(name, _)| name).collect();
        if !running.is_empty() {
            return Err(Error::AlreadyRunning { dir, running: running.join(", ") });
        }
        fs::set_permissions(&dir, Permissions::from_mode(0o700)).map_err(Error::file("restrict", &dir))?;
        folder.update(|state| state.processes.clear())?;
        files::create_private_dir(&dir.join(PRIVATE))?;
        Ok(folder)
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let lock = lock(&resolve(dir)?)?;
        Ok(Self { current: Snapshot::read(dir)?, _lock: lock })
    }

    pub fn update(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        let Snapshot { dir, state } = &mut self.current;
        change(state);
        state.format = FORMAT;
        files::write_private(&dir.join(STATE), format!("{:#}\n", serde_json::json!(state)))
    }

    /// Removes what we made and nothing else. The processes must have been stopped.
    pub fn purge(&self) -> Result<()> {
        let Snapshot { dir, state } = &self.current;
        for tree in [ETCD, PLANES, LOGS, PRIVATE, REGISTRIES] {
            files::remove(&dir.join(tree))?;
        }
        for file in
            state.planes.iter().map(|spec| self.current.kubeconfig(&spec.name)).chain([dir.join(STATE)])
        {
            files::remove(&files::draft_of(&file))?;
            files::remove(&file)?;
        }
        if state.made_folder && is_empty(dir)? {
            fs::remove_dir(dir).map_err(Error::file("remove", dir))?;
        }
        Ok(())
    }
}

/// Names become file names, etcd prefixes and YAML, so they must be DNS labels.
pub fn check_name(name: &str) -> Result<()> {
    let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if plain && (1..=63).contains(&name.len()) && name.trim_matches('-') == name {
        return Ok(());
    }
    Err(Error::BadName { name: name.to_owned() })
}

fn resolve(dir: &Path) -> Result<PathBuf> {
    dir.canonicalize().map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::NoFleet { dir: dir.to_owned() },
        _ => Error::file("open", dir)(cause),
    })
}

fn lock(dir: &Path) -> Result<DirLock> {
    DirLock::try_acquire(dir)?.ok_or_else(|| Error::Locked { dir: dir.to_owned() })
}

/// The draft left by a first write that was killed does not count.
fn is_empty(dir: &Path) -> Result<bool> {
    let draft = files::draft_of(&dir.join(STATE));
    let mut entries = fs::read_dir(dir).map_err(Error::file("read", dir))?;
    Ok(entries.all(|entry| entry.is_ok_and(|entry| entry.path() == draft)))
}

fn read_state(dir: &Path) -> Result<Option<State>> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }

    let path = dir.join(STATE);
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(Error::file("read", &path))?,
    };
    let damaged = |cause| Error::DamagedState { path: path.clone(), cause };
    let Header { format } = serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string()))?;
    if format > FORMAT {
        return Err(Error::NewerFormat { path, found: format, known: FORMAT });
    }
    let state: State = serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string()))?;
    match state.planes.iter().find(|spec| check_name(&spec.name).is_err()) {
        Some(spec) => Err(damaged(format!("{:?} is not a valid name", spec.name))),
        None => Ok(Some(state)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_command_at_a_time_but_status_always() {
        let dir = tempfile::tempdir().unwrap();
        assert!(matches!(Folder::open(dir.path()), Err(Error::NoFleet { .. })));
        let first = Folder::create(dir.path()).unwrap();
        assert!(matches!(Folder::create(dir.path()), Err(Error::Locked { .. })));
        assert!(matches!(Folder::open(dir.path()), Err(Error::Locked { .. })));
        assert_eq!(Snapshot::read(dir.path()).unwrap().planes().unwrap(), []);
        drop(first);
        Folder::open(dir.path()).unwrap();
    }

    #[test]
    fn folders_that_we_cannot_vouch_for_are_refused_and_left_alone() {
        let escaping =
            r#"{"format":1,"madeFolder":true,"planes":[{"name":"../a"}],"ports":{},"processes":{}}"#;
        for (file, content, message) in [
            ("notes.txt", "mine", "is not empty"),
            (STATE, r#"{"format": 3, "planes": 7}"#, "newer muster"),
            (STATE, r#"{"form"#, "is damaged"),
            (STATE, escaping, "not a valid name"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join(file), content).unwrap();
            let error = Folder::create(dir.path()).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
            assert_eq!(fs::read_to_string(dir.path().join(file)).unwrap(), content);
        }
    }

    #[test]
    fn a_folder_of_the_first_format_is_taken_over() {
        let dir = tempfile::tempdir().unwrap();
        let old =
            r#"{"format":1,"madeFolder":true,"planes":[{"name":"a"}],"ports":{"a.b":7},"processes":{}}"#;
        fs::write(dir.path().join(STATE), old).unwrap();
        let now = Folder::create(dir.path()).unwrap().current;
        assert_eq!((now.state.format, now.port("a.b"), now.has_node("a")), (FORMAT, Some(7), false));
    }

    #[test]
    fn purge_spares_what_others_made() {
        let theirs = tempfile::tempdir().unwrap();
        Folder::create(theirs.path()).unwrap().purge().unwrap();
        assert!(is_empty(theirs.path()).unwrap());

        let ours = theirs.path().join("fleet");
        let folder = Folder::create(&ours).unwrap();
        fs::write(ours.join("mine.kubeconfig"), "").unwrap();
        folder.purge().unwrap();
        let left: Vec<_> = fs::read_dir(&ours).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["mine.kubeconfig"]);
    }

    #[test]
    fn names_are_dns_labels() {
        assert!(check_name("agent-cluster10").is_ok());
        for name in ["", "Hub", "a.b", "a/b", "-a", "a-", &"a".repeat(64)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
