//! Downloads a pinned package into a file without a name, which no way of ending can leave behind.
//!
//! The file is handed on only when its size and SHA-256 match the pin.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use reqwest::{Client, StatusCode, Url};
use ring::digest;

use super::pins::Package;
use crate::{Error, Result, http};

const ATTEMPTS: u32 = 3;

/// Packages are fetched side by side, and their bars share the terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A line on standard error that does not tear the bars.
pub fn say(line: &str) {
    if cfg!(test) {
        // The test harness captures only this macro, which is unfit elsewhere: it panics on a closed pipe.
        return eprintln!("{line}");
    }
    let _ = BARS.suspend(|| writeln!(io::stderr(), "{line}"));
}

#[derive(Debug)]
pub struct Source {
    /// The channel's `linux-64` folder.
    pub url: Url,
    pub stall_limit: Duration,
    pub retry_pause: Duration,
}

enum Failure {
    Transient(String),
    Refused(StatusCode),
    Disk(io::Error),
}

impl Source {
    pub fn new(channel: &str) -> Result<Self> {
        let channel = Channel::from_str(channel, &ChannelConfig::default_with_root_dir(PathBuf::from("/")))
            .map_err(|error| Error::Channel { cause: error.to_string() })?;
        if !matches!(channel.base_url.url().scheme(), "http" | "https") {
            return Err(Error::Channel { cause: "it does not name a web server".into() });
        }
        let url = channel.platform_url(Subdir::Linux64);
        Ok(Self { url, stall_limit: Duration::from_secs(30), retry_pause: Duration::from_secs(1) })
    }

    /// The verified package, rewound, on the same disk as `dir`.
    pub async fn download(&self, package: &Package<'_>, dir: &Path) -> Result<File> {
        let failed = |cause| Error::Download {
            package: package.file.to_owned(),
            // Only the origin: the rest of a mirror's URL may hold a password or a token.
            server: self.url.origin().ascii_serialization(),
            programs: package.programs.join(" and "),
            cause,
        };
        let url = self.url.join(package.file).map_err(|error| failed(error.to_string()))?;
        let client = self.client().map_err(|error| failed(http::describe(error)))?;
        let mut attempt = 1;
        loop {
            match self.attempt(&client, &url, package, dir).await {
                Ok(file) => return Ok(file),
                Err(Failure::Disk(cause)) => return Err(Error::file("download into", dir)(cause)),
                Err(Failure::Refused(status)) => return Err(failed(format!("the server answers {status}"))),
                Err(Failure::Transient(cause)) if attempt == ATTEMPTS => return Err(failed(cause)),
                Err(Failure::Transient(cause)) => say(&format!("Retrying {}: {cause}", package.name())),
            }
            tokio::time::sleep(self.retry_pause * attempt).await;
            attempt += 1;
        }
    }

    fn client(&self) -> reqwest::Result<Client> {
        let builder = http::builder().connect_timeout(Duration::from_secs(15)).read_timeout(self.stall_limit);
        // A proxy's loopback is not ours.
        let local = matches!(self.url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if local { builder.no_proxy() } else { builder }.build()
    }

    async fn attempt(
        &self,
        client: &Client,
        url: &Url,
        package: &Package<'_>,
        dir: &Path,
    ) -> Result<File, Failure> {
        let bar = progress_bar(package);
        let request = client.get(url.clone()).send();
        let mut response = request.await.map_err(|error| Failure::Transient(http::describe(error)))?;
        let status = response.status();
        if status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
        {
            return Err(Failure::Transient(format!("the server answers {status}")));
        } else if !status.is_success() {
            return Err(Failure::Refused(status));
        }

        let mut file = tempfile::tempfile_in(dir).map_err(Failure::Disk)?;
        let mut hash = digest::Context::new(&digest::SHA256);
        let (mut received, size) = (0, package.size);
        let cut = |how, received| {
            Failure::Transient(format!("the download {how} after {received} of {size} bytes"))
        };
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| cut(if error.is_timeout() { "stalled" } else { "was cut off" }, received))?
        {
            received += chunk.len() as u64;
            if received > size {
                return Err(Failure::Transient(format!(
                    "the download is larger than the expected {size} bytes"
                )));
            }
            hash.update(&chunk);
            file.write_all(&chunk).map_err(Failure::Disk)?;
            bar.set_position(received);
        }
        if received < size {
            return Err(cut("ended", received));
        }
        let (found, expected) = (hex::encode(hash.finish()), package.sha256);
        if found != expected {
            let cause = format!("the download is damaged: its SHA-256 checksum is {found}, not {expected}");
            return Err(Failure::Transient(cause));
        }
        file.rewind().map_err(Failure::Disk)?;
        Ok(file)
    }
}

fn progress_bar(package: &Package<'_>) -> ProgressBar {
    let title = format!("Fetching {}", package.name());
    if !io::stderr().is_terminal() || BARS.is_hidden() {
        say(&format!("{title} ({} MiB)", package.size.div_ceil(1 << 20)));
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg:45} {wide_bar} {bytes:>10}/{total_bytes}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(package.size).with_style(style).with_message(title);
    let bar = BARS.add(bar.with_finish(ProgressFinish::AndClear));
    bar.tick();
    bar
}
