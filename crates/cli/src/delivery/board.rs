//! Progress per cluster, on standard error: a live line each on a terminal, and plain lines elsewhere.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::output;

/// More live lines than this would not fit on a screen.
const MOST_LINES: usize = 20;

pub struct Board {
    lines: BTreeMap<String, ProgressBar>,
    last: RefCell<BTreeMap<String, String>>,
}

impl Board {
    pub fn new<'a>(clusters: impl IntoIterator<Item = &'a str>) -> Self {
        let mut lines: BTreeMap<_, _> =
            clusters.into_iter().map(|name| (name.to_owned(), ProgressBar::hidden())).collect();
        let all = MultiProgress::new();
        if !io::stderr().is_terminal() || all.is_hidden() || lines.len() > MOST_LINES {
            lines.clear();
        }
        let style = ProgressStyle::with_template("{spinner} {prefix}: {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        for (name, line) in &mut lines {
            *line = all.add(ProgressBar::new_spinner().with_style(style.clone()).with_prefix(name.clone()));
            line.enable_steady_tick(Duration::from_millis(100));
        }
        Self { lines, last: RefCell::default() }
    }

    /// Something that happened. It stays on the screen.
    pub fn event(&self, cluster: &str, text: &str) {
        let say = || output::progress(format!("{cluster}: {}", output::one_line(text)));
        self.lines.get(cluster).map_or_else(say, |line| line.suspend(say));
    }

    /// What the cluster is waiting for. Without a terminal that is worth a line only once it has lasted.
    pub fn waiting(&self, cluster: &str, text: &str, lasted: bool) {
        if let Some(line) = self.lines.get(cluster) {
            line.set_message(output::one_line(text));
        } else if lasted
            && self.last.borrow_mut().insert(cluster.into(), text.into()).is_none_or(|last| last != text)
        {
            self.event(cluster, &format!("waiting: {text}"));
        }
    }

    pub fn done(&self, cluster: &str) {
        self.lines.get(cluster).map(ProgressBar::finish_and_clear);
    }
}
