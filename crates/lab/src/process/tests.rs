use std::time::Duration;

use serde_json::json;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn shell(script: &str, dir: &Path, lifetime: Lifetime<'_>) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    spawn("shell", command, &dir.join("log"), lifetime).unwrap()
}

async fn logged(dir: &Path, text: &str) {
    let appears = async {
        while !log_tail(&dir.join("log")).contains(text) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, appears).await.unwrap();
}

#[tokio::test]
async fn stop_asks_first_and_then_insists() {
    let dir = tempfile::tempdir().unwrap();
    let script = "trap 'echo bye >&2; exit' TERM; echo up; while :; do sleep 0.05; done";
    let polite = shell(script, dir.path(), Lifetime::Tied);
    logged(dir.path(), "up").await;
    polite.stop(PATIENCE).await.unwrap();
    assert_eq!(log_tail(&dir.path().join("log")), "  up\n  bye");

    let deaf = shell("trap '' TERM; echo deaf; exec sleep 600", dir.path(), Lifetime::Tied);
    logged(dir.path(), "deaf").await;
    deaf.stop(Duration::from_millis(50)).await.unwrap();
    assert!(!deaf.is_running());
}

#[tokio::test]
async fn a_record_of_another_run_is_never_signalled() {
    let dir = tempfile::tempdir().unwrap();
    let process = shell("exec sleep 600", dir.path(), Lifetime::Tied);
    for field in ["startTime", "bootId"] {
        let mut stored = json!(process);
        stored[field] = json!("other");
        let stale: Process = serde_json::from_value(stored).unwrap();
        assert!(!stale.is_running());
        stale.kill().await.unwrap();
    }
    assert!(process.is_running());
    serde_json::from_value::<Process>(json!(process)).unwrap().kill().await.unwrap();
    assert!(!process.is_running());
}

#[tokio::test]
async fn a_guard_kills_unless_released() {
    let dir = tempfile::tempdir().unwrap();
    let (dropped, released) = (Guard::new().unwrap(), Guard::new().unwrap());
    let doomed = shell("exec sleep 600", dir.path(), Lifetime::Guarded(&dropped));
    let spared = shell("exec sleep 600", dir.path(), Lifetime::Guarded(&released));
    released.release();
    drop(dropped);
    let running = (doomed.is_running(), spared.is_running());
    spared.kill().await.unwrap();
    assert_eq!(running, (false, true));
}

#[test]
fn a_missing_program_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let command = Command::new(dir.path().join("absent"));
    let error = spawn("hub", command, &dir.path().join("log"), Lifetime::Tied).unwrap_err().to_string();
    assert!(error.contains("cannot start hub") && error.contains("absent"), "{error}");
}

/// Runs itself again as the starter, which reports its children and its temporary lab and waits to be killed.
#[tokio::test]
async fn only_detached_processes_outlive_a_killed_starter() {
    const ROLE: &str = "MUSTER_LAB_TEST_STARTER";
    if let Some(dir) = std::env::var_os(ROLE).map(PathBuf::from) {
        let sleeper = |lifetime| shell("exec sleep 600", &dir, lifetime);
        let tied = std::thread::scope(|scope| scope.spawn(|| sleeper(Lifetime::Tied)).join().unwrap());
        let lab = crate::Lab::temporary().unwrap();
        let mut command = Command::new("sleep");
        command.arg("600");
        let guarded = lab.spawn("sleeper", command).unwrap();
        let report = json!([tied, guarded, sleeper(Lifetime::Detached), lab.dir()]);
        files::write_private(&dir.join("report"), report.to_string()).unwrap();
        std::future::pending::<()>().await;
    }

    async fn until(condition: impl Fn() -> bool) {
        let holds = async {
            while !condition() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(PATIENCE, holds).await.unwrap();
    }

    let dir = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("only_detached_processes_outlive_a_killed_starter").env(ROLE, dir.path());
    let starter = spawn("starter", command, &dir.path().join("starter.log"), Lifetime::Tied).unwrap();
    let report = dir.path().join("report");
    until(|| report.exists()).await;
    let (tied, guarded, detached, lab_dir): (Process, Process, Process, PathBuf) =
        serde_json::from_str(&files::read_text(&report).unwrap()).unwrap();
    assert!(tied.is_running() && guarded.is_running());

    starter.kill().await.unwrap();
    until(|| !tied.is_running() && !guarded.is_running() && !lab_dir.exists()).await;
    assert!(detached.is_running());
    detached.kill().await.unwrap();
}
