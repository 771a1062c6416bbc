//! The diagnoser on pasted text or a dump, and on the kubeconfig's own cluster.

use axum::body::Bytes;
use axum::http::StatusCode;
use maud::{Markup, html};
use muster_diagnose::{Focus, diagnose, dump};

use super::Page;
use super::findings::{Origin, report};
use crate::commands::why::{Question, live};
use crate::console::html::{actions, problem, text};
use crate::console::hub::Hub;
use crate::problem::Problem;

const FINE: &str = "Nothing is wrong in what was read";

pub fn form() -> Page {
    let body = html! {
        h1 { "Explain" }
        p.quiet {
            "Paste " code { "kubectl describe" } " output, events, YAML or a log, or choose a must-gather or other dump. "
            "No cluster is needed, and nothing is stored or leaves this machine."
        }
        form #explain {
            label for="pasted" .unseen { "Text to explain" }
            textarea #pasted rows="12" spellcheck="false" placeholder="$ kubectl describe pod api-0" {}
            div.controls {
                button.primary type="submit" { "Explain" }
                span.quiet { kbd { "Ctrl" } " " kbd { "Enter" } }
                label { "or a file " input #dump type="file"; }
            }
            noscript { p { "This needs JavaScript. Without it, use the command below." } }
        }
        section #answer aria-live="polite" {}
        (actions(&[("Explain a file or a folder", "muster why -f PATH".into())]))
    };
    Page::still("Explain", body)
}

pub async fn answer(input: Result<Bytes, Problem>) -> (StatusCode, Markup) {
    let explain = move || {
        let unreadable =
            |error: dump::Error| Problem::usage(error.to_string().trim_start_matches("<stdin>: "));
        let snapshot = dump::read(&["-".into()], &*input?).map_err(unreadable)?;
        Ok(report(&diagnose(&snapshot, &Focus::Everything).report, Origin::Elsewhere, FINE))
    };
    // A large dump takes seconds, in which other pages stay live.
    match tokio::task::spawn_blocking(explain).await.unwrap_or_else(|error| Err(Problem::failed(error))) {
        Ok(shown) => (StatusCode::OK, shown),
        Err(why) => (StatusCode::UNPROCESSABLE_ENTITY, problem(&why)),
    }
}

pub async fn cluster(hub: &Hub) -> Result<Page, Problem> {
    let found = live::explain(&Question::default(), &hub.client, &hub.namespace).await?;
    let body = html! {
        h1 { "Why" }
        p.quiet { "Everything on " (text(&hub.name)) ", as it stood when this page was loaded. Reload it to look again." }
        section { (report(&found, Origin::Hub, FINE)) }
        (actions(&[("The same", "muster why".into())]))
    };
    Ok(Page::still("Why", body))
}
