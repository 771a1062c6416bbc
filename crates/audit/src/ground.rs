//! Where one audit takes place: its identity, its install mode and its namespaces.

use std::str::FromStr;

/// On everything that an audit creates, with its ID.
pub const MARK: &str = "muster.dev/audit";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Own,
    Single,
    Multi,
    All,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Own => "OwnNamespace",
            Self::Single => "SingleNamespace",
            Self::Multi => "MultiNamespace",
            Self::All => "AllNamespaces",
        }
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = [Self::Own, Self::Single, Self::Multi, Self::All];
        all.into_iter()
            .find(|mode| mode.name().eq_ignore_ascii_case(text))
            .ok_or("use OwnNamespace, SingleNamespace, MultiNamespace or AllNamespaces")
    }
}

#[derive(Clone, Debug)]
pub struct Ground {
    pub id: String,
    pub mode: Mode,
    /// Where the operator runs. Its name holds the ID, so only what came from this audit can mention it.
    pub namespace: String,
}

impl Ground {
    pub fn new(package: &str, mode: Mode) -> Self {
        let id = format!("{:08x}", fastrand::u32(..));
        let tame = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        // Short, because OLM joins it to the package's name in a label.
        let stem: String = package.chars().take(16).map(tame).collect();
        Self { namespace: format!("audit-{stem}-{id}"), id, mode }
    }

    /// None stands for all.
    pub fn watched(&self, mode: Mode) -> Vec<String> {
        let other = |number| format!("{}-targetns{number}", self.namespace);
        match mode {
            Mode::Own => vec![self.namespace.clone()],
            Mode::Single => vec![other(1)],
            Mode::Multi => vec![other(1), other(2)],
            Mode::All => Vec::new(),
        }
    }

    pub fn namespaces(&self) -> Vec<String> {
        let others = self.watched(self.mode).into_iter().filter(|name| *name != self.namespace);
        [self.namespace.clone()].into_iter().chain(others).collect()
    }

    /// One that the operator watches.
    pub fn for_operands(&self) -> String {
        self.watched(self.mode).into_iter().next().unwrap_or_else(|| self.namespace.clone())
    }
}

#[test]
fn any_package_gives_valid_namespaces() {
    for package in ["", "a.b", "Ünïcode/../x", &"p".repeat(300)] {
        let names = Ground::new(package, Mode::Multi).namespaces();
        let valid = |name: &String| {
            name.len() <= 63 && muster_catalog::bundle::is_dns_name(name) && !name.contains('.')
        };
        assert!(names.len() == 3 && names.iter().all(valid), "{names:?}");
    }
}
