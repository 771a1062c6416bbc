//! The flags that every command takes, and the connection that they describe.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::ValueHint;
use muster_runtime::Client;
use muster_runtime::kubeconfig::Access;

use crate::output::Format;
use crate::problem::Problem;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Global options", next_display_order = 100)]
pub struct Global {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub kubeconfig: Option<PathBuf>,
    /// The context in the kubeconfig; status and why take several [default: its current one]
    #[arg(long = "context", global = true, value_name = "NAME")]
    pub contexts: Vec<String>,
    /// The namespace, for commands that take one
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The format of results
    #[arg(short, long, global = true, value_name = "FORMAT", value_enum, default_value_t)]
    pub output: Format,
}

impl Global {
    /// In the order given. A wrapper script and its user may well name the same one.
    pub fn distinct_contexts(&self) -> Vec<&String> {
        let mut seen = HashSet::new();
        self.contexts.iter().filter(|context| seen.insert(*context)).collect()
    }

    pub async fn access(&self) -> Result<Access, Problem> {
        if self.distinct_contexts().len() > 1 {
            return Err(Problem::usage("this command works on one context at a time")
                .next("Give --context once. Only `muster status` and `muster why` take several."));
        }
        Ok(Access::load(self.kubeconfig.as_deref(), self.contexts.first().map(String::as_str)).await?)
    }

    pub async fn client(&self) -> Result<Client, Problem> {
        Ok(Client::new(&self.access().await?)?)
    }
}
