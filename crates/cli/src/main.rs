//! The `muster` binary: parses the command line, runs one command, and turns its outcome into an
//! exit status.

mod commands;
mod console;
mod delivery;
mod global;
mod hubs;
#[cfg(test)]
mod manual;
mod membership;
mod metrics;
mod output;
mod pods;
mod problem;
mod role;
mod source;
mod view;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::global::Global;
use crate::problem::Problem;

/// Run a fleet of Kubernetes clusters from one hub
#[derive(Parser)]
#[command(name = "muster", version, max_term_width = 100)]
#[command(
    after_help = "Exit status: 0 fine, 1 findings or a failed outcome, 2 wrong usage or unreadable input."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// Each command's help is the documentation of its `Args`.
#[derive(Subcommand)]
enum Command {
    Dev(commands::dev::Args),
    Init(commands::init::Args),
    Token(commands::token::Args),
    Join(commands::join::Args),
    Accept(commands::accept::Args),
    Import(commands::import::Args),
    Detach(commands::detach::Args),
    Status(commands::status::Args),
    Get(commands::get::Args),
    Why(commands::why::Args),
    Check(commands::check::Args),
    Ports(commands::ports::Args),
    Console(commands::console::Args),
    Apply(commands::apply::Args),
    Rollout(commands::rollout::Args),
    Diff(commands::diff::Args),
    Delete(commands::delete::Args),
    Operator(commands::operator::Args),
    Addon(commands::addon::Args),
    Audit(Box<commands::audit::Args>),
    Catalog(commands::catalog::Args),
    Bundle(commands::bundle::Args),
    Release(commands::release::Args),
    Image(commands::image::Args),
    Chart(commands::chart::Args),
    Upgrade(commands::upgrade::Args),
    Uninstall(commands::uninstall::Args),
    Backup(commands::backup::BackupArgs),
    Restore(commands::backup::RestoreArgs),
    Hub(commands::hub::Args),
    Agent(commands::agent::Args),
    Installer(commands::installer::Args),
    Deployer(commands::deployer::Args),
    Completions(commands::completions::Args),
}

async fn dispatch(command: Command, global: &Global) -> Result<(), Problem> {
    match command {
        Command::Dev(args) => commands::dev::run(args, global).await,
        Command::Init(args) => commands::init::run(args, global).await,
        Command::Token(args) => commands::token::run(args, global).await,
        Command::Join(args) => commands::join::run(args, global).await,
        Command::Accept(args) => commands::accept::run(args, global).await,
        Command::Import(args) => commands::import::run(args, global).await,
        Command::Detach(args) => commands::detach::run(args, global).await,
        Command::Status(args) => commands::status::run(args, global).await,
        Command::Get(args) => commands::get::run(args, global).await,
        Command::Why(args) => commands::why::run(args, global).await,
        Command::Check(args) => commands::check::run(args, global).await,
        Command::Ports(args) => commands::ports::run(args, global).await,
        Command::Console(args) => commands::console::run(args, global).await,
        Command::Apply(args) => commands::apply::run(args, global).await,
        Command::Rollout(args) => commands::rollout::run(args, global).await,
        Command::Diff(args) => commands::diff::run(args, global).await,
        Command::Delete(args) => commands::delete::run(args, global).await,
        Command::Operator(args) => commands::operator::run(args, global).await,
        Command::Addon(args) => commands::addon::run(args, global).await,
        Command::Audit(args) => commands::audit::run(*args, global).await,
        Command::Catalog(args) => commands::catalog::run(args, global).await,
        Command::Bundle(args) => commands::bundle::run(args, global).await,
        Command::Release(args) => commands::release::run(args, global).await,
        Command::Image(args) => commands::image::run(args, global).await,
        Command::Chart(args) => commands::chart::run(&args, global),
        Command::Upgrade(args) => commands::upgrade::run(args, global).await,
        Command::Uninstall(args) => commands::uninstall::run(args, global).await,
        Command::Backup(args) => commands::backup::backup(args, global).await,
        Command::Restore(args) => commands::backup::restore(args, global).await,
        Command::Hub(args) => commands::hub::run(args, global).await,
        Command::Agent(args) => commands::agent::run(args, global).await,
        Command::Installer(args) => commands::installer::run(args, global).await,
        Command::Deployer(args) => commands::deployer::run(args, global).await,
        Command::Completions(args) => commands::completions::run(args, global).await,
    }
}

fn main() -> ExitCode {
    muster_runtime::https::install_provider();
    match run(Cli::parse_from(arguments())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => problem.report(),
    }
}

/// Linked or copied as `kubectl-why`, the binary is that one command, which makes it a kubectl plugin.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments
        .first()
        .is_some_and(|program| Path::new(program).file_stem().is_some_and(|name| name == "kubectl-why"))
    {
        arguments.splice(..1, ["kubectl".into(), "why".into()]);
    }
    arguments
}

fn run(Cli { command, global }: Cli) -> Result<(), Problem> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime =
        builder.enable_all().on_thread_park(muster_runtime::waking::let_answers_gather).build().map_err(
            |error| {
                Problem::failed(format!("cannot start: {error}"))
                    .next("Check the limit on open files (`ulimit -n`).")
            },
        )?;
    let outcome = runtime.block_on(dispatch(command, &global));
    // A name lookup that hangs on a blocking thread must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::Format;

    #[test]
    fn global_flags_go_before_or_after_the_command() {
        for line in
            ["muster -o json -n shop completions zsh", "muster completions zsh -ojson --namespace=shop"]
        {
            let global = Cli::try_parse_from(line.split(' ')).unwrap().global;
            assert_eq!((global.output, global.namespace.as_deref()), (Format::Json, Some("shop")), "{line}");
        }
    }
}
