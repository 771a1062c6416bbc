//! The flags that say how a role's pods run.

use std::path::{Path, PathBuf};

use clap::{Parser, ValueHint};
use muster_diagnose::input;
use muster_fleet::deploy::Side;
use muster_fleet::deploy::workload::Pods;
use serde_json::{Value, json};

use super::Plan;
use super::image::reference;
use crate::commands::join::label;
use crate::problem::Problem;

/// What a Secret or a ConfigMap holds at most.
const FILE_LIMIT: u64 = 1 << 20;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Pods")]
pub struct PodArgs {
    /// Run it in pods of this image, as `muster image push` makes it [default: print how to run it]
    #[arg(long, value_name = "IMAGE", value_parser = reference)]
    pub image: Option<String>,
    /// Have a deployer run it, from a ClusterManager or a Klusterlet
    #[arg(long, requires = "image")]
    deployer: bool,
    /// Run the installer of operators too
    #[arg(long, requires = "image")]
    installer: bool,
    /// How many pods [default: 2 for a hub, 1 for an agent]
    #[arg(long, value_name = "N", requires = "image", conflicts_with = "deployer")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=9))]
    replicas: Option<u32>,
    /// A label that the pods' nodes must have; repeats
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',', requires = "image")]
    node_selector: Vec<(String, String)>,
    /// A taint that the pods put up with; repeats
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_parser = toleration, requires = "image")]
    toleration: Vec<Value>,
    /// A Docker config.json with the logins for the image
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "image")]
    pull_secret: Option<PathBuf>,
    /// A flag for `muster hub` or `muster agent` in the pods, as one word; repeats
    #[arg(long, value_name = "--NAME=VALUE", allow_hyphen_values = true)]
    #[arg(requires = "image", conflicts_with = "deployer")]
    flag: Vec<String>,
    /// The same for `muster installer`
    #[arg(long, value_name = "--NAME=VALUE", allow_hyphen_values = true, requires = "installer")]
    installer_flag: Vec<String>,
    /// Use the image although its registry says that it cannot work
    #[arg(long = "no-image-check")]
    pub skip_image_check: bool,
    /// Print the manifests of a first installation, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl PodArgs {
    /// Nothing changes but the image.
    pub fn only(image: &str, skip_image_check: bool) -> Self {
        Self { image: Some(image.into()), skip_image_check, ..Self::default() }
    }

    /// `None` if no pods are asked for.
    pub fn plan(&self, side: Side) -> Result<Option<Plan>, Problem> {
        let Some(image) = &self.image else { return Ok(None) };
        check_flags(side.word(), &self.flag)?;
        check_flags("installer", &self.installer_flag)?;
        let logins = self.pull_secret.as_deref().map(read_logins).transpose()?;
        let unless = |empty: bool, value: Value| if empty { Value::Null } else { value };
        let chosen = Pods {
            replicas: self.replicas,
            node_selector: unless(
                self.node_selector.is_empty(),
                self.node_selector.iter().cloned().collect(),
            ),
            tolerations: unless(self.toleration.is_empty(), json!(self.toleration)),
            pull_secret: logins.is_some(),
            flags: self.flag.clone(),
            ..Pods::running(image)
        };
        let installer = self.installer.then(|| self.installer_flag.clone());
        Ok(Some(Plan {
            side,
            chosen,
            logins,
            deployer: self.deployer,
            installer,
            check_image: !self.skip_image_check,
        }))
    }
}

/// A mistyped flag would otherwise show only as a pod that exits.
fn check_flags(role: &str, flags: &[String]) -> Result<(), Problem> {
    let refuse = |why: &str| {
        Problem::usage(format!("`muster {role}` would not start: {why}"))
            .next(format!("Write each flag as one word, --NAME=VALUE. `muster {role} --help` lists them."))
    };
    if let Some(stray) = flags.iter().find(|flag| !flag.starts_with("--")) {
        return Err(refuse(&format!("{stray:?} is not a flag")));
    }
    let line = ["muster", role].into_iter().chain(flags.iter().map(String::as_str));
    crate::Cli::try_parse_from(line).map(drop).map_err(|error| {
        refuse(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    })
}

fn toleration(text: &str) -> Result<Value, &'static str> {
    let (taint, effect) = text.split_once(':').map_or((text, None), |(taint, effect)| (taint, Some(effect)));
    let mut toleration = match taint.split_once('=') {
        Some((key, value)) => json!({"key": key, "operator": "Equal", "value": value}),
        None => json!({"key": taint, "operator": "Exists"}),
    };
    match effect {
        _ if toleration["key"] == "" => return Err("name the taint's key"),
        Some(effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute")) => {
            toleration["effect"] = effect.into()
        }
        Some(_) => return Err("the effect is NoSchedule, PreferNoSchedule or NoExecute"),
        None => {}
    }
    Ok(toleration)
}

/// Only `auths` is kept: a kubelet runs no credential helper.
fn read_logins(path: &Path) -> Result<String, Problem> {
    let unusable = |why: &dyn std::fmt::Display| {
        Problem::usage(format!("cannot use {}: {why}", path.display()))
            .next("Give the file that `podman login --authfile FILE` writes.")
    };
    let read = input::values("it", read_text(path)?.as_bytes()).map_err(|_| unusable(&"it is not JSON"))?;
    let auths = read.first().map_or(&Value::Null, |config| &config["auths"]);
    let has_login = |entry: &Value| {
        ["auth", "password"].iter().any(|field| entry[field].as_str().is_some_and(|text| !text.is_empty()))
    };
    if !auths.as_object().is_some_and(|auths| auths.values().any(has_login)) {
        return Err(unusable(&"it has no login under \"auths\""));
    }
    let logins = json!({"auths": auths}).to_string();
    let parsed = muster_registry::Credentials::default().add_docker_config("it", logins.as_bytes());
    parsed.map(|()| logins).map_err(|error| unusable(&error))
}

/// A small file that goes onto a cluster, in UTF-8 or with a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, Problem> {
    use std::io::Read;
    let unreadable = |why: &dyn std::fmt::Display| {
        Problem::usage(format!("cannot read {}: {why}", path.display())).next("Check the path.")
    };
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unreadable(&error))? as u64 > FILE_LIMIT {
        return Err(unreadable(&"it is larger than 1 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, _, true) => Err(unreadable(&"it is neither UTF-8 nor UTF-16 with a byte-order mark")),
        (text, ..) => Ok(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tolerations_are_written_as_taints_are() {
        assert_eq!(toleration("infra"), Ok(json!({"key": "infra", "operator": "Exists"})));
        assert_eq!(
            toleration("a.io/pool=infra:NoExecute"),
            Ok(json!({"key": "a.io/pool", "operator": "Equal", "value": "infra", "effect": "NoExecute"}))
        );
        assert!(["", "=x", "a:Never"].into_iter().all(|text| toleration(text).is_err()));
    }

    #[test]
    fn flags_for_the_pods_are_checked_here() {
        let check = |flag: &str| check_flags("hub", &[flag.into()]).map_err(|problem| problem.to_string());
        assert_eq!(check("--auto-approve=join-token"), Ok(()));
        for wrong in ["--auto-aprove=a", "--leader-lease=1s", "auto-approve"] {
            assert!(check(wrong).unwrap_err().contains("would not start"), "{wrong}");
        }
    }

    #[test]
    fn logins_are_read_however_they_were_saved_and_never_quoted() {
        let read = |bytes: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            read_logins(file.path()).map_err(|problem| problem.to_string())
        };
        let clean = r#"{"auths":{"r.example":{"auth":"dTpw"}}}"#;
        let wide: Vec<u8> =
            format!("\u{feff}{clean}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!((read(clean.as_bytes()).unwrap(), read(&wide).unwrap()), (clean.into(), clean.into()));
        for wrong in [r#"{"auths": {"r.example": {}}, "credsStore": "desktop"}"#, r#"{"auths": hunter2 ["#] {
            assert!(!read(wrong.as_bytes()).unwrap_err().contains("hunter2"));
        }
    }
}
