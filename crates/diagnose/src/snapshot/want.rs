//! What the diagnoser looks for. A collector fetches it; for a dump it becomes advice.

use crate::finding::namespace_flag;
use crate::text::{around, word};
use crate::{Gap, Subject, kinds};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Want {
    /// `kind` is a kind that [`kinds`] knows, or else a resource as kubectl takes it: `plural.group`.
    /// An empty namespace, name or selector does not narrow.
    Objects {
        kind: String,
        namespace: String,
        name: String,
        selector: String,
    },
    Events(Subject),
    /// The current log of a container, and the previous one if it has restarted.
    Log {
        pod: Subject,
        container: String,
        restarted: bool,
    },
    /// A Secret that a pod uses, so that its values can be masked in that pod's log.
    Masks(Subject),
}

impl Want {
    pub fn all(kind: &str, namespace: &str) -> Self {
        Self::some(kind, namespace, "", "")
    }

    pub fn some(kind: &str, namespace: &str, name: &str, selector: &str) -> Self {
        let [kind, namespace, name, selector] = [kind, namespace, name, selector].map(str::to_owned);
        Self::Objects { kind, namespace, name, selector }
    }

    /// The wider lists that would answer this too.
    pub(super) fn wider(&self) -> Vec<Self> {
        let (kind, namespace) = match self {
            Self::Objects { kind, namespace, .. } => (kind.as_str(), namespace),
            Self::Events(about) => ("Event", &about.namespace),
            Self::Masks(secret) => ("Secret", &secret.namespace),
            Self::Log { .. } => return Vec::new(),
        };
        vec![Self::all(kind, namespace), Self::all(kind, "")]
    }

    pub(crate) fn gap(&self, why: &str) -> Gap {
        let (what, command) = match self {
            Self::Objects { kind, namespace, name, .. } if name.is_empty() => {
                let known = kinds::named(kind);
                let plural = known.map_or(kind.as_str(), |kind| kind.plural);
                let everywhere = namespace.is_empty() && known.is_none_or(|kind| kind.namespaced);
                let place = if everywhere { " -A".into() } else { namespace_flag(namespace) };
                (
                    format!("{plural}{}", around(" in ", namespace, "")),
                    format!("kubectl get {}{place} -o yaml", word(plural)),
                )
            }
            Self::Objects { kind, namespace, name, .. } => {
                let object = Subject::new(kind, namespace, name);
                (object.to_string(), object.kubectl("describe"))
            }
            Self::Masks(secret) => (secret.to_string(), secret.kubectl("describe")),
            Self::Events(about) => (format!("the events of {about}"), about.kubectl("describe")),
            Self::Log { pod, container, restarted } => {
                (format!("the log of {pod}"), logs_command(pod, container, *restarted))
            }
        };
        Gap { what, why: why.into(), command }
    }
}

pub fn logs_command(pod: &Subject, container: &str, previous: bool) -> String {
    let container = if container.is_empty() { String::new() } else { format!(" -c {}", word(container)) };
    format!("kubectl logs {}{container}{}", pod.arguments(), if previous { " --previous" } else { "" })
}
