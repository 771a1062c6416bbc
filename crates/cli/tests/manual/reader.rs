//! Someone with a new home folder and a checkout, who types what a page shows.
//!
//! Blocks marked `sh` are run, and each command must succeed unless its comment says `exits with 1`. In blocks marked
//! `console`, what follows a command must be in its output, but for what `…` stands for. A block marked `sh yours`
//! needs the reader's own clusters or files, and is only checked against the command line, by a unit test.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use muster_lab::programs::Program;

/// The binary under test stands for the one that Cargo would build, and these tests are already root's.
const SHELL: &str = r#"set -o pipefail
cargo() { if [ "$1" = run ]; then shift 3; muster "$@"; else [ "$*" = "test --workspace" ]; fi; }
sudo() { "$@"; }
"#;

pub struct Reader {
    home: tempfile::TempDir,
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

impl Reader {
    pub async fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let programs = home.path().join("target/release");
        std::fs::create_dir_all(&programs).unwrap();
        symlink(env!("CARGO_BIN_EXE_muster"), programs.join("muster")).unwrap();
        symlink(Program::Kubectl.find().await.unwrap(), programs.join("kubectl")).unwrap();
        symlink(Program::Helm.find().await.unwrap(), programs.join("helm")).unwrap();
        let copied = Command::new("cp").arg("-r").arg(root().join("examples")).arg(home.path()).status();
        assert!(copied.unwrap().success());
        Self { home }
    }

    pub fn kubeconfig(&self, name: &str) -> PathBuf {
        self.home.path().join(format!(".local/share/muster/dev/{name}.kubeconfig"))
    }

    /// As after the README: muster is on the PATH, and the kubeconfig is the hub's.
    pub fn shell(&self, script: &str) -> Command {
        let (home, mut command) = (self.home.path(), Command::new("bash"));
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map_or(std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
        command.arg("-c").arg(format!("{SHELL}{script}")).current_dir(home);
        command.env("PATH", format!("{}/target/release:{}", home.display(), std::env::var("PATH").unwrap()));
        command.env("HOME", home).env("XDG_CACHE_HOME", cache).env("KUBECONFIG", self.kubeconfig("hub"));
        command.env_remove("XDG_DATA_HOME").env_remove("MUSTER_DEV_DIR");
        command
    }

    /// Returns what it printed.
    pub async fn run(&self, script: &str) -> String {
        let output = tokio::process::Command::from(self.shell(&format!("exec 2>&1\n{script}")))
            .output()
            .await
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{printed}");
        printed
    }

    /// Returns how many commands the page had.
    pub async fn follow(&self, page: &str) -> usize {
        let text = std::fs::read_to_string(root().join(page)).unwrap().replace("\\\n", "");
        let (mut commands, mut shown) = (Vec::new(), Vec::new());
        for (kind, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
            for line in block.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with('#'))
            {
                match (kind, line.strip_prefix("$ ")) {
                    ("sh", _) => commands.push(line),
                    ("console", Some(command)) => commands.push(command),
                    ("console", None) => shown.extend(line.split('…').map(str::trim)),
                    _ => {}
                }
            }
        }
        let step = |command: &&str| {
            let (status, quoted) =
                (u8::from(command.contains("exits with 1")), shlex::try_quote(command).unwrap());
            format!(
                "echo $ {quoted}\n{command}\n[ $? = {status} ] || {{ echo {page} wants status {status}; exit 1; }}\n"
            )
        };
        let printed = self.run(&commands.iter().map(step).collect::<String>()).await;
        println!("{printed}");
        assert_eq!(
            shown.iter().find(|line| !printed.contains(**line)),
            None,
            "{page} shows what was not printed"
        );
        commands.len()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.shell("muster dev down --purge; muster dev down --purge --dir fleet").status();
    }
}
