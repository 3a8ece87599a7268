//! The command line: one file for each command.

mod backfill;
mod collector_config;
mod connect;
mod diff;
mod dismiss;
mod dlq;
mod dry_run;
mod eval;
mod explain;
mod finding;
mod generate;
mod import;
mod init;
mod input;
mod operator;
mod output;
mod problems;
mod release;
mod run;
mod runtime;
mod stop;
mod test;
mod validate;
mod verify;
mod wait;
mod watched;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use finding::Finding;

use crate::stderr::remark;

/// Keeps Redis in step with a database.
#[derive(Parser)]
#[command(name = "rdi", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs the Kubernetes controllers
    Operator(operator::Args),
    /// Runs a pipeline
    Run(run::Args),
    /// Checks pipelines and jobs
    Validate(validate::Args),
    /// Prints the Redis commands that a job makes of rows or Debezium events
    DryRun(dry_run::Args),
    /// Runs the cases in tests/*.yaml beside the jobs, with no server
    Test(test::Args),
    /// Prints manifests for the tables of a database
    Init(init::Args),
    /// Evaluates an expression on each JSON line of stdin
    Eval(eval::Args),
    /// Prints the manifests for an RDI folder
    Import(import::Args),
    /// Asks for tables to be read again, while changes keep flowing
    Backfill(backfill::Args),
    /// Compares Redis with what the jobs make of the database now
    Verify(verify::Args),
    /// Says which rows make a key, or what became of a row, and compares just that
    Explain(explain::Args),
    /// Shows what applying these manifests would do to Redis, and writes nothing
    Diff(diff::Args),
    /// Waits until all that is committed is in Redis
    Wait(wait::Args),
    /// Lists, shows, replays or removes rejected records
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// Clears the warnings that keys may be stale or lost, and checks nothing
    Dismiss(dismiss::Args),
    /// Removes a stopped pipeline's own keys, slots and publications
    Release(release::Args),
    /// Prints application.properties for a Debezium Server that you run yourself
    CollectorConfig(collector_config::Args),
    /// Copies this program, so that a container of another image can run it
    #[command(hide = true)]
    CopyTo { file: std::path::PathBuf },
    /// Prints the CustomResourceDefinitions
    Crds,
    /// Prints a JSON Schema for editors
    Schema { file: generate::FileKind },
    /// Prints a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn copy_to(file: &std::path::Path) -> anyhow::Result<Finding> {
    std::fs::copy(std::env::current_exe()?, file)?;
    Ok(Finding::Fine)
}

pub fn main() -> ExitCode {
    crate::tls::given_roots::install_default_provider();
    let result = match Cli::parse().command {
        Command::Operator(args) => operator::run(args),
        Command::Run(args) => run::run(&args),
        Command::Validate(args) => validate::run(&args),
        Command::DryRun(args) => dry_run::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Import(args) => import::run(&args),
        Command::Backfill(args) => backfill::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Explain(args) => explain::run(args),
        Command::Diff(args) => diff::run(&args),
        Command::Wait(args) => wait::run(&args),
        Command::Test(args) => test::run(&args),
        Command::Init(args) => init::run(&args),
        Command::Dlq(command) => dlq::run(&command),
        Command::Dismiss(args) => dismiss::run(&args),
        Command::Release(args) => release::run(&args),
        Command::CollectorConfig(args) => collector_config::run(&args),
        Command::CopyTo { file } => copy_to(&file),
        Command::Crds => generate::crds(),
        Command::Schema { file } => generate::schema(file),
        Command::Completions { shell } => generate::completions(shell, Cli::command()),
    };
    match result {
        Ok(Finding::Fine) => ExitCode::SUCCESS,
        Ok(Finding::Wrong) => ExitCode::from(1),
        Err(error) => {
            // Whoever closed the pipe, such as `head`, has seen enough.
            if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
                remark(format!("error: {error:#}"));
            }
            ExitCode::from(2)
        }
    }
}
