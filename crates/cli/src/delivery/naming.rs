//! What a work may be called, and what it is called when nobody says.
//!
//! The name is how a later `apply` or `delete` finds the work, so these rules must not change.

use std::path::Path;

/// An object's name holds 253 characters, and the agent puts 65 before the work's in that of its record.
pub const LONGEST: usize = 253 - 65;
const EXTENSIONS: [&str; 7] = [".tar.gz", ".tgz", ".tar", ".zip", ".yaml", ".yml", ".json"];

/// Why a name cannot be a work's, if it cannot.
pub fn problem(name: &str) -> Option<String> {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = |part: &str| {
        part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-')
    };
    if !name.split('.').all(valid) {
        Some("it must be lower-case letters and digits, with hyphens or dots between them".into())
    } else if name.len() > LONGEST {
        Some(format!(
            "it has {} characters, and the agent can record a work of at most {LONGEST}",
            name.len()
        ))
    } else {
        None
    }
}

/// The name for a file or folder. A pipe, such as `<(helm template …)`, has none worth taking.
pub fn from_path(path: &Path) -> Option<String> {
    if path.starts_with("/dev/fd") || path.starts_with("/proc") || path == Path::new("/dev/stdin") {
        return None;
    }
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    from_text(EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension)).unwrap_or(&name))
}

pub fn from_text(text: &str) -> Option<String> {
    let lower = text.to_ascii_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-");
    name.truncate(LONGEST);
    Some(name.trim_end_matches('-').to_owned()).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_give_valid_names() {
        let long = format!("{}-b.yaml", "a".repeat(LONGEST - 1));
        for (path, expected) in [
            ("examples/hello", Some("hello")),
            ("examples/hello/", Some("hello")),
            ("a/My App_v1.2.YAML", Some("my-app-v1-2")),
            ("shop.tar.gz", Some("shop")),
            (".hidden.yml", Some("hidden")),
            (&long, Some(&long[..LONGEST - 1])),
            ("配置.yaml", None),
            ("/dev/fd/63", None),
            ("/dev/stdin", None),
            ("/", None),
        ] {
            let name = from_path(Path::new(path));
            assert_eq!(name.as_deref(), expected, "{path}");
            assert_eq!(name.and_then(|name| problem(&name)), None, "{path}");
        }
    }

    #[test]
    fn given_names_are_checked() {
        for name in ["a", "shop.v2", &"a".repeat(LONGEST)] {
            assert_eq!(problem(name), None, "{name}");
        }
        for name in ["", "Shop", "a_b", "-a", "a..b", "a/b", &"a".repeat(LONGEST + 1)] {
            assert!(problem(name).is_some(), "{name}");
        }
    }
}
