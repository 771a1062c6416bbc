//! `muster completions`: the script that teaches a shell muster's commands and flags.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::global::Global;
use crate::problem::Problem;
use crate::{Cli, output};

/// Print a shell completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(muster completions bash)
  muster completions fish > ~/.config/fish/completions/muster.fish")]
pub struct Args {
    /// The shell to complete in
    shell: Shell,
}

pub async fn run(args: Args, _: &Global) -> Result<(), Problem> {
    // The generator panics when it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "muster", &mut script);
    output::verbatim(&script)
}
