//! Image references, read as container runtimes read them.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::{Digest, Error, Result};

pub(crate) const DOCKER_HUB: &str = "docker.io";
const LONGEST_NAME: usize = 255;

/// `registry/repository[:tag][@digest]`, in full: `busybox` is `docker.io/library/busybox:latest`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text).map_err(|why| Error::Name { text: printable(text), why })
    }

    fn read(text: &str) -> Result<Self, &'static str> {
        if text.is_empty() {
            return Err("it is empty");
        } else if text.contains("://") {
            return Err("it starts with a scheme");
        } else if text.contains(char::is_whitespace) {
            return Err("it holds a space or a line break");
        }
        let (rest, digest) = match text.split_once('@') {
            Some((_, after)) if after.contains('/') => return Err("credentials do not belong in it"),
            Some((rest, digest)) => (rest, Some(Digest::try_from(digest.to_owned())?)),
            None => (text, None),
        };
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, digest.is_none().then_some("latest")),
        };
        let (registry, repository) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        if !is_registry(registry) {
            Err("its registry is not a host name with an optional port")
        } else if repository.contains(|c: char| c.is_ascii_uppercase()) {
            Err("its repository has capital letters")
        } else if !repository.split('/').all(is_component) {
            Err("a repository is lower-case letters and digits, joined by `/`, `.`, `_` or `-`")
        } else if repository.len() > LONGEST_NAME || registry.len() > LONGEST_NAME {
            Err("its name is longer than 255 characters")
        } else if !tag.is_none_or(is_tag) {
            Err("a tag is 1 to 128 letters, digits, `_`, `.` or `-`, and does not start with the last two")
        } else {
            let registry = registry.to_ascii_lowercase();
            let official = registry == DOCKER_HUB && !repository.contains('/');
            let repository = if official { format!("library/{repository}") } else { repository.to_owned() };
            Ok(Self { registry, repository, tag: tag.map(str::to_owned), digest })
        }
    }

    /// The host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The registry and the repository.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// The same repository at exactly this digest.
    pub fn pinned(&self, digest: &Digest) -> Self {
        Self { tag: None, digest: Some(digest.clone()), ..self.clone() }
    }

    /// What to ask a registry for. Beside a digest, a tag is only a comment.
    pub(crate) fn version(&self) -> &str {
        self.digest.as_deref().or(self.tag()).unwrap_or_default()
    }

    /// How much of this reference a scope covers, if it does. A scope is a registry, a namespace, a
    /// repository, a whole reference or `*.domain`, and never ends in the middle of a component.
    pub(crate) fn covered_by(&self, scope: &str) -> Option<usize> {
        if let Some(domain) = scope.strip_prefix("*.") {
            let host = split_port(&self.registry).0;
            return host.strip_suffix(domain)?.ends_with('.').then_some(host.len());
        }
        let text = self.to_string();
        let next = text.strip_prefix(scope)?.chars().next();
        // After a bare host, a colon begins a port: that is another registry.
        let whole = matches!(next, None | Some('/' | '@')) || (next == Some(':') && scope.contains('/'));
        whole.then_some(scope.len())
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl std::str::FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

/// Orders scopes that cover one reference: the longest counts, and any name before a wildcard.
pub(crate) fn specificity(scope: &str) -> (bool, usize) {
    (!scope.starts_with('*'), scope.len())
}

pub(crate) fn split_port(registry: &str) -> (&str, Option<&str>) {
    let parts = registry.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    parts.map_or((registry, None), |(host, port)| (host, Some(port)))
}

pub(crate) fn is_loopback(host: &str) -> bool {
    matches!(host, "localhost" | "[::1]") || host.parse::<Ipv4Addr>().is_ok_and(|ip| ip.is_loopback())
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = split_port(registry);
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    is_host && port.is_none_or(|port| !port.starts_with('+') && port.parse::<u16>().is_ok())
}

fn is_component(component: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    component.starts_with(plain) && component.ends_with(plain) && component.split(plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// For quoting a malformed name, in which what stands before an `@` may be a password.
pub(crate) fn printable(text: &str) -> String {
    let shown = match text.rsplit_once('@') {
        Some((before, after)) if !after.starts_with("sha") || after.contains('/') || before.contains('@') => {
            format!("…@{after}")
        }
        _ => text.to_owned(),
    };
    shown.chars().take(300).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn short_names_are_completed() {
        let digest = Digest::of(b"");
        for (text, full) in [
            ("busybox", "docker.io/library/busybox:latest"),
            ("team/app:1.0", "docker.io/team/app:1.0"),
            ("index.docker.io/app", "docker.io/library/app:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("Reg.Example:5000/a/b__c--d.e:V_1", "reg.example:5000/a/b__c--d.e:V_1"),
            ("[::1]:5000/app", "[::1]:5000/app:latest"),
            (&format!("r.example/app@{digest}"), &format!("r.example/app@{digest}")),
            (&format!("r.example/app:1@{digest}"), &format!("r.example/app:1@{digest}")),
        ] {
            assert_eq!(Reference::parse(text).unwrap().to_string(), full);
        }
    }

    #[test]
    fn a_malformed_name_is_told_its_fault() {
        for (text, fault) in [
            ("", "empty"),
            ("https://r.example/app", "scheme"),
            ("app:1\n", "line break"),
            ("r.example/App", "capital"),
            ("r.example/a/../b", "joined by"),
            ("r.example/", "joined by"),
            ("r.example:99999/app", "port"),
            ("app:", "a tag"),
            ("app:1.0+build", "a tag"),
            ("app@sha256:abc", "64 lower-case"),
            (&"a".repeat(256), "255"),
            ("me:hunter2@r.example/app", "credentials"),
            ("https://me:hunter2@shared.example/app", "scheme"),
        ] {
            let error = Reference::parse(text).unwrap_err();
            assert_eq!(error.cause(), Some("image-name-invalid"));
            assert!(
                error.to_string().contains(fault) && !format!("{error:?}").contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn scopes_cover_whole_components() {
        let image = Reference::parse("eu.r.example:5000/team/app:1").unwrap();
        for (scope, covers) in [
            ("eu.r.example:5000", true),
            ("eu.r.example:5000/team", true),
            ("eu.r.example:5000/team/app", true),
            ("eu.r.example:5000/team/app:1", true),
            ("*.example", true),
            ("eu.r.example", false),
            ("eu.r.example:5000/tea", false),
            ("*.eu.r.example", false),
            ("*.ample", false),
            ("", false),
        ] {
            assert_eq!(image.covered_by(scope).is_some(), covers, "{scope}");
        }
    }

    proptest! {
        #[test]
        fn whatever_is_accepted_is_stable_and_safe_in_a_url(text in "[ab1A./:@_é?#%\\[\\]-]{0,12}|[a-c.]{1,4}/[a-c/._]{1,6}") {
            if let Ok(reference) = Reference::parse(&text) {
                prop_assert_eq!(&Reference::parse(&reference.to_string()).unwrap(), &reference);
                let path = format!("/{}/{}", reference.repository(), reference.version());
                let url = reqwest::Url::parse(&format!("https://host{path}")).unwrap();
                prop_assert_eq!(url.path(), path);
            }
        }
    }
}
