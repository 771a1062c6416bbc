//! Lines that alarm and do no harm.

use crate::clue::Clue;

/// An entry matches if any of its phrases is there.
type Table = [(&'static [&'static str], &'static str)];

/// These hold the words of a real failure, so they are set aside before any rule reads them.
const DISGUISED: &Table = &[
    (
        &[
            "falling back to",
            "falling back on",
            "fall back to",
            "(non-fatal)",
            "continuing without",
            "continuing anyway",
            "will continue without",
            ", ignoring",
            "ignoring error",
            "ignored)",
            ", skipping",
            "(optional)",
            "failing open",
        ],
        "The program says that it carries on without this.",
    ),
    (
        &["no relationship found between node"],
        "The node asked just before the API server had seen the pod placed there. It asks again.",
    ),
    (
        &["failed to sync configmap cache", "failed to sync secret cache", "\" not registered"],
        "The kubelet's cache was not ready yet. It tries again.",
    ),
    (
        &["try to find container", "try to find sandbox", "could not find container", "no such container"],
        "The kubelet asked about a container that had just been removed.",
    ),
    (&["status unknown for quota"], "The quota had not been counted yet. The request is retried."),
    (
        &["kubeapiwarninglogger", "warnings.go:", "warning: unknown field"],
        "A warning from the API server. The request itself succeeded.",
    ),
    (
        &[
            "unable to get configmap/extension-apiserver-authentication",
            "error looking up in-cluster authentication configuration",
            "unable to get control plane topology",
            "unable to get cluster infrastructure status",
        ],
        "A library looks for optional settings at start-up, and does without.",
    ),
    (
        &["got empty response for"],
        "That API is served and has no resources, which some clients log as an error.",
    ),
];

/// These count only where no rule finds a cause in the same line.
const HARMLESS: &Table = &[
    (
        &["client-side throttling", "throttling request took"],
        "The client paces its own requests. That slows discovery, and fails nothing.",
    ),
    (
        &[
            "failed to acquire lease",
            "lock is held by",
            "attempting to acquire leader lease",
            "leader election lost",
            "leaderelection lost",
            "stopped leading",
            "failed to renew lease",
            "not the leader",
        ],
        "Leader election at work: one replica acts, and the others wait their turn.",
    ),
    (
        &["already exists"],
        "Two attempts raced to create the same object. It exists, which is what both wanted.",
    ),
    (
        &[
            "too old resource version",
            "watch chan error",
            "watch ended with",
            "very short watch",
            "ended with: an error on the server",
            "required revision has been compacted",
        ],
        "A watch ended, as all do. The client lists again.",
    ),
    (&["tls handshake error"], "Something opened a connection and dropped it, usually a health check."),
    (&["is deprecated", "has been deprecated"], "A notice about a later version. It works today."),
    (&["would violate podsecurity"], "This is a warning only: the namespace does not enforce that level."),
    (
        &["using insecure, self-signed certificates"],
        "The program makes its own certificate for its health endpoint.",
    ),
    (
        &["neither --kubeconfig nor --master was specified"],
        "The program uses its ServiceAccount, as is usual in a pod.",
    ),
    (
        &["nameserver limits", "search line limits"],
        "The node lists more name servers than a pod can have. The first ones are used.",
    ),
    (&["context canceled"], "The caller stopped waiting, usually because it was shutting down."),
];

pub fn despite_its_words(clue: &Clue) -> Option<&'static str> {
    look_up(DISGUISED, clue).filter(|_| !clue.has(&["pull image", "would violate podsecurity"]))
}

pub fn harmless(clue: &Clue) -> Option<&'static str> {
    look_up(HARMLESS, clue)
}

fn look_up(table: &Table, clue: &Clue) -> Option<&'static str> {
    table.iter().find(|(phrases, _)| clue.has(phrases)).map(|(_, why)| *why)
}
