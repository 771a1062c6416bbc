//! Running the binary as a user does.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Api;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command line, split at spaces, against a server.
pub async fn muster(api: &Api, line: &str) -> Outcome {
    muster_with(line, "", |command| command.env("KUBECONFIG", &api.kubeconfig)).await
}

/// The same with standard input, and anything else about the process. It runs in the repository's root.
pub async fn muster_with(
    line: &str,
    input: &str,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> Outcome {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
    command.args(line.split_whitespace()).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    command
        .env("XDG_DATA_HOME", home.path())
        .env("KUBECONFIG", home.path().join("none"))
        // Most images in these tests are made up, and no registry out there must be asked about them.
        .env("MUSTER_NO_IMAGE_CHECK", "true")
        .env_remove("MUSTER_DEV_DIR");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = prepare(&mut command).spawn().unwrap();
    // A command that refuses its arguments never reads it.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = child.wait_with_output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code(), stdout, stderr }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Checks the exit status, and that each of the words was printed somewhere.
    #[track_caller]
    pub fn says(self, code: i32, words: &[&str]) -> Self {
        let missing =
            words.iter().find(|word| !self.stdout.contains(**word) && !self.stderr.contains(**word));
        assert!(self.code == Some(code) && missing.is_none(), "wanted {code} and {missing:?}: {self:#?}");
        self
    }
}
