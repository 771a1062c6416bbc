//! The parts that pages are made of. Everything from a cluster or a file goes through [`text`] or [`prose`].

use jiff::Timestamp;
use maud::{Markup, Render, html};
use muster_api::{Conditions, Truth};
use muster_diagnose::redact;

use super::route::Route;
use crate::output::one_line;
use crate::problem::Problem;

/// Longer text is cut, so that one cluster cannot bloat a page about many.
const LONGEST_TEXT: usize = 4096;

/// How something stands, worst first. Each has its own shape and word beside its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Unknown,
    Busy,
    Idle,
    Good,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Unknown => "unknown",
            Self::Busy => "busy",
            Self::Idle => "idle",
            Self::Good => "good",
        }
    }
}

impl Render for Route {
    fn render(&self) -> Markup {
        html!((self.to_string()))
    }
}

/// With credentials masked, and characters that are invisible or turn the text around spelled out.
pub fn text(raw: &str) -> String {
    let mut text = one_line(&redact(raw));
    if text.len() > LONGEST_TEXT {
        text.truncate(text.floor_char_boundary(LONGEST_TEXT));
        text.push('…');
    }
    text
}

/// The same for sentences, in which backticks mark commands.
pub fn prose(raw: &str) -> Markup {
    let text = text(raw);
    let parts: Vec<_> =
        if text.matches('`').count().is_multiple_of(2) { text.split('`').collect() } else { vec![&text] };
    html! {
        @for (index, part) in parts.iter().enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn badge(tone: Tone, word: &str) -> Markup {
    html!(span class={ "badge " (tone.class()) } { (text(word)) })
}

/// A command line to copy. Names in it must have gone through [`quoted`].
pub fn command(line: &str) -> Markup {
    html!(span.command { code { (text(line)) } button.copy type="button" { "Copy" } })
}

pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| "NAME".into(), Into::into)
}

/// What to do next: a command, or sentences.
pub fn remedy(step: &str) -> Markup {
    if step.starts_with("muster ") { command(step) } else { prose(step) }
}

/// What can be done from a terminal, since nothing can be from here.
pub fn actions(commands: &[(&str, String)]) -> Markup {
    html! {
        section {
            h2 { "From a terminal" }
            dl.actions { @for (what, line) in commands { dt { (what) } dd { (command(line)) } } }
        }
    }
}

pub fn time(time: Option<Timestamp>) -> Markup {
    html!(@if let Some(time) = time { time datetime=(time.to_string()) { (time.strftime("%F %H:%M UTC").to_string()) } })
}

pub fn table(header: &[&str], rows: Markup) -> Markup {
    html! {
        div.table { table {
            thead { tr { @for title in header { th scope="col" { (title) } } } }
            tbody { (rows) }
        } }
    }
}

pub fn conditions(conditions: &Conditions) -> Markup {
    let rows = html! {
        @for it in conditions.iter().take(100) {
            tr {
                th scope="row" { (text(&it.type_)) }
                td { @if it.status == Truth::Unknown { (badge(Tone::Unknown, "Unknown")) } @else { (it.status.to_string()) } }
                td.wide { (prose(if it.message.is_empty() { &it.reason } else { &it.message })) }
                td { (time(Some(it.last_transition_time))) }
            }
        }
    };
    table(&["Condition", "Status", "Says", "Since"], rows)
}

/// Shares of a whole, side by side.
pub fn bar(shares: &[(Tone, usize)]) -> Markup {
    let total: usize = shares.iter().map(|(_, count)| count).sum();
    // One failure among thousands must still show.
    let widths = shares
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(tone, count)| (tone, (count * 1000 / total).max(8)));
    let (mut parts, mut end) = (Vec::new(), 0);
    for (tone, width) in widths {
        parts.push(html!(rect class=(tone.class()) x=(end) width=(width) height="1" {}));
        end += width;
    }
    html!(svg.bar viewBox={ "0 0 " (end.max(1)) " 1" } preserveAspectRatio="none" aria-hidden="true" { @for part in parts { (part) } })
}

/// For a place with nothing to show, which says what to do about that.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html!(div.empty { p.lead { (text(title)) } (advice) })
}

pub fn problem(problem: &Problem) -> Markup {
    html! {
        div.notice.bad role="alert" {
            p { (prose(&sentence(problem.cause()))) }
            @if let Some(step) = problem.step() { p { (remedy(step)) } }
        }
    }
}

/// Messages are worded to follow a name and a colon.
pub fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    let start = letters.next().into_iter().flat_map(char::to_uppercase);
    let stop = (!clause.ends_with(['.', '!', '?'])).then_some('.');
    start.chain(letters).chain(stop).collect()
}

#[test]
fn text_from_elsewhere_stays_text() {
    for (raw, shown) in [
        (
            "<img src=x onerror=\"a()\"> `<b>`",
            "&lt;img src=x onerror=&quot;a()&quot;&gt; <code>&lt;b&gt;</code>",
        ),
        ("one ` tick", "one ` tick"),
    ] {
        assert_eq!(prose(raw).into_string(), shown);
    }
    let shown = text("txt.\u{202e}exe \u{1b}[2J postgres://app:hunter22@db");
    assert!(!shown.contains(['\u{202e}', '\u{1b}']) && !shown.contains("hunter22"), "{shown}");
    assert!(text(&"é ".repeat(100_000)).len() <= LONGEST_TEXT + '…'.len_utf8());
}
