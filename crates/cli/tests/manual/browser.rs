//! Headless Chromium, driven through ChromeDriver.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::support::{eventually, text};

pub const ENTER: &str = "\u{e007}";
pub const RIGHT: &str = "\u{e014}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: Child,
    client: reqwest::Client,
    session: String,
    profile: tempfile::TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={port}")).stdout(Stdio::null()).process_group(0);
        let mut this = Self {
            driver: driver.spawn().expect("this test needs chromedriver on the PATH"),
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
            profile: tempfile::tempdir().unwrap(),
        };
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1280,900";
        let mut flags: Vec<_> = flags.split(' ').map(String::from).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", this.profile.path().display()));
        flags.extend(geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        eventually("ChromeDriver", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await).await;
        let started = this.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        this.session += &format!("/{}", text(&started["sessionId"]));
        this
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let answer =
            self.client.post(format!("{}{path}", self.session)).body(body.to_string()).send().await.unwrap();
        let (status, answer) = (answer.status(), answer.text().await.unwrap());
        assert!(status.is_success(), "{path} {body}: {answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    pub async fn value(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    async fn element(&self, selector: &str) -> String {
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).await;
        format!("/element/{}", text(found.as_object().unwrap().values().next().unwrap()))
    }

    pub async fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    /// Types into an element, or for a file input chooses that file.
    pub async fn fill(&self, selector: &str, content: &str) {
        self.post(&format!("{}/value", self.element(selector).await), json!({"text": content})).await;
    }

    /// Wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Value>()}]}),
        )
        .await;
    }

    /// Waits until the text of the elements that match has all these words, or with a `!` before one lacks it.
    pub async fn shows(&self, selector: &str, words: &[&str]) {
        let read = format!(
            "[...document.querySelectorAll({})].map((it) => it.textContent).join(' ')",
            json!(selector)
        );
        eventually(&format!("{words:?} in {selector}"), async || {
            let shown = text(&self.value(&read).await).to_owned();
            let holds = |word: &&str| {
                word.strip_prefix('!').map_or(shown.contains(word), |word| !shown.contains(word))
            };
            if words.iter().all(holds) { Ok(()) } else { Err(shown) }
        })
        .await;
    }

    /// What the browser has complained of since the last call: script errors, and breaches of the page's policy.
    pub async fn complaints(&self) -> Vec<Value> {
        let mut log = self.post("/se/log", json!({"type": "browser"})).await.as_array().unwrap().clone();
        log.retain(|entry| entry["source"] != "network");
        log
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
