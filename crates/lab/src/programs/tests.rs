use std::fs::{self, Permissions};
use std::io::Cursor;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rattler_conda_types::compression_level::CompressionLevel::Lowest;
use rattler_package_streaming::write::{write_conda_package, write_tar_bz2_package};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::download::Source;
use super::pins::Package;
use super::*;

#[derive(Clone, Copy, Debug)]
enum Answer {
    Whole,
    Status(u16),
    Flipped,
    Short,
    Long,
    CutOff,
    Stalled,
}

/// A channel on loopback with one tiny package, and an empty cache.
struct Mirror {
    file: &'static str,
    sha256: String,
    size: u64,
    source: Source,
    requests: Arc<AtomicUsize>,
    cache: TempDir,
}

impl Mirror {
    /// Gives the answers in turn, and then repeats the last.
    async fn new(file: &'static str, answers: &[Answer]) -> Self {
        let body = archive(file);
        let sha256 = hex::encode(ring::digest::digest(&ring::digest::SHA256, &body));
        let size = body.len() as u64;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut source =
            Source::new(&format!("http://me:secret@{}/forge", listener.local_addr().unwrap())).unwrap();
        source.retry_pause = Duration::ZERO;
        let requests = Arc::new(AtomicUsize::new(0));
        tokio::spawn(serve(listener, file, body, answers.to_vec(), requests.clone()));
        Self { file, sha256, size, source, requests, cache: tempfile::tempdir().unwrap() }
    }

    async fn fetch(&self, programs: &'static [&'static str]) -> Result<PathBuf> {
        let package = Package { file: self.file, sha256: &self.sha256, size: self.size, programs };
        cache::ensure(self.cache.path(), &package, &self.source).await
    }

    fn cached(&self) -> Vec<String> {
        let entries = fs::read_dir(self.cache.path().join("tiny")).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn archive(file: &str) -> Vec<u8> {
    let root = tempfile::tempdir().unwrap();
    let paths = ["bin/etcd", "bin/unwanted", "info/about"].map(|name| {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, name).unwrap();
        path
    });
    let mut bytes = Cursor::new(Vec::new());
    if file.ends_with(".conda") {
        write_conda_package(&mut bytes, root.path(), &paths, Lowest, Some(1), "tiny", None, None).unwrap();
    } else {
        write_tar_bz2_package(&mut bytes, root.path(), &paths, Lowest, None, None).unwrap();
    }
    bytes.into_inner()
}

async fn serve(
    listener: TcpListener,
    file: &str,
    body: Vec<u8>,
    answers: Vec<Answer>,
    count: Arc<AtomicUsize>,
) {
    let mut stalled = Vec::new();
    loop {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        assert!(head.starts_with(&format!("GET /forge/linux-64/{file} ")), "{head}");
        let answer = answers[count.fetch_add(1, SeqCst).min(answers.len() - 1)];
        let (status, length, sent) = match answer {
            Answer::Whole => (200, body.len(), body.clone()),
            Answer::Status(code) => (code, 0, Vec::new()),
            Answer::Flipped => (200, body.len(), body.iter().map(|byte| !byte).collect()),
            Answer::Short => (200, 10, body[..10].to_vec()),
            Answer::Long => (200, body.len() * 2, body.repeat(2)),
            Answer::CutOff | Answer::Stalled => (200, body.len(), body[..10].to_vec()),
        };
        let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
        stream.write_all(&[head.as_bytes(), &sent].concat()).await.unwrap();
        if matches!(answer, Answer::Stalled) {
            stalled.push(stream);
        }
    }
}

#[tokio::test]
async fn concurrent_fetches_download_once_and_keep_only_what_is_needed() {
    for file in ["tiny.conda", "tiny.tar.bz2"] {
        let mirror = Mirror::new(file, &[Answer::Whole]).await;
        let (first, second) = tokio::try_join!(mirror.fetch(&["etcd"]), mirror.fetch(&["etcd"])).unwrap();
        assert_eq!(first, second);
        assert_eq!(fs::read_to_string(first.join("etcd")).unwrap(), "bin/etcd");
        assert_eq!(mirror.cached(), ["etcd", "sizes.json"]);
        assert_eq!(mirror.requests.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_bad_download_is_explained_and_leaves_nothing() {
    for (answer, cause, requests) in [
        (Answer::Status(404), "404 Not Found", 1),
        (Answer::Status(503), "503 Service Unavailable", 3),
        (Answer::Flipped, "is damaged", 3),
        (Answer::Short, "ended after 10 of", 3),
        (Answer::Long, "larger than the expected", 3),
        (Answer::CutOff, "was cut off after", 3),
        (Answer::Stalled, "stalled after", 3),
    ] {
        let mut mirror = Mirror::new("tiny.conda", &[answer]).await;
        if matches!(answer, Answer::Stalled) {
            mirror.source.stall_limit = Duration::from_secs(1);
        }
        let error = mirror.fetch(&["etcd"]).await.unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("KUBEBUILDER_ASSETS"), "{error}");
        assert!(!error.contains("secret"), "{error}");
        assert_eq!((mirror.cached(), mirror.requests.load(SeqCst)), (vec![], requests), "{answer:?}");
    }
}

#[tokio::test]
async fn a_package_without_its_program_leaves_nothing() {
    let mirror = Mirror::new("tiny.tar.bz2", &[Answer::Whole]).await;
    let error = mirror.fetch(&["etcd", "kubectl"]).await.unwrap_err().to_string();
    assert!(error.contains("lacks kubectl"), "{error}");
    assert_eq!(mirror.cached(), [""; 0]);
}

#[tokio::test]
async fn passing_faults_and_a_damaged_cache_are_repaired() {
    let mirror = Mirror::new("tiny.conda", &[Answer::CutOff, Answer::Status(429), Answer::Whole]).await;
    let dir = mirror.fetch(&["etcd"]).await.unwrap();
    let harms: [fn(&Path) -> std::io::Result<()>; 4] = [
        |dir| fs::write(dir.join("etcd"), "bin"),
        |dir| fs::remove_file(dir.join("etcd")),
        |dir| fs::set_permissions(dir.join("etcd"), Permissions::from_mode(0o600)),
        |dir| fs::write(dir.join("sizes.json"), "{").and_then(|()| fs::create_dir(dir.join("unpacking-0"))),
    ];
    for (round, harm) in harms.into_iter().enumerate() {
        harm(&dir).unwrap();
        mirror.fetch(&["etcd"]).await.unwrap();
        assert_eq!(mirror.requests.load(SeqCst), 4 + round);
        assert_eq!(fs::read_to_string(dir.join("etcd")).unwrap(), "bin/etcd");
        assert_eq!(mirror.cached(), ["etcd", "sizes.json"]);
    }
}

#[test]
fn a_channel_is_a_name_or_a_web_address() {
    assert_eq!(Source::new("conda-forge").unwrap().url.path(), "/conda-forge/linux-64/");
    for channel in ["./folder", "ftp://localhost/forge", "http://"] {
        assert!(matches!(Source::new(channel), Err(Error::Channel { .. })), "{channel}");
    }
}

#[test]
fn each_program_is_sought_in_the_assets_and_then_on_the_path() {
    let (assets, path) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let put = |dir: &TempDir, name, mode| {
        let file = dir.path().join(name);
        fs::write(&file, "").and_then(|()| fs::set_permissions(&file, Permissions::from_mode(mode))).unwrap();
        Some(file)
    };
    let search = |program: Program| program.search(Some(assets.path().into()), Some(path.path().into()));
    put(&path, "kube-apiserver", 0o755);
    put(&assets, "etcd", 0o644);
    assert_eq!(put(&assets, "kube-apiserver", 0o755), search(Program::ApiServer));
    assert_eq!(put(&path, "kube-controller-manager", 0o755), search(Program::ControllerManager));
    assert_eq!(search(Program::Etcd), None);
    assert_eq!(search(Program::ApiServer1_18), None);
}
