//! The `zabractl` command: its subcommands, and how a failure becomes a line and a status.

mod backup;
mod connection;
mod describe;
mod dev;
mod failure;
mod live;
mod location;
mod manual;
mod migrate;
mod output;
mod recipes;
mod restore;
mod shell;
mod snapshot;
mod wal;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use zabra::tree::PathHasher;

/// The operator's tool for Zabra.
#[derive(Parser)]
#[command(name = "zabractl", version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: connection::Connection,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Shell(shell::Command),
    #[command(flatten)]
    Recipe(recipes::Command),
    /// Show each member's role and progress; the exit status is 1 unless all is well
    Status(live::status::Arguments),
    /// Watch rates, latencies, the hottest paths and the busiest clients
    Top(live::top::Arguments),
    /// Move the leader
    #[command(subcommand)]
    Leader(LeaderCommand),
    /// List, add or remove the members of a running ensemble
    #[command(subcommand)]
    Ensemble(live::ensemble::Command),
    /// Run an ensemble on this machine, until Ctrl-C
    Dev(dev::Arguments),
    /// Copy a running ensemble's data into one verified file
    Backup(backup::Arguments),
    /// Make servers' data directories from a backup, or check a backup
    Restore(restore::Arguments),
    /// Check a move from ZooKeeper beforehand, or move back
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Read, check or salvage a server's transaction log
    #[command(subcommand)]
    Wal(WalCommand),
    /// Take or read a server's snapshots
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    #[command(flatten)]
    Manual(manual::Command),
}

#[derive(Subcommand)]
enum LeaderCommand {
    /// Make another server the leader while clients stay connected, and wait until it leads
    Transfer(live::leader::Arguments),
}

#[derive(Subcommand)]
enum WalCommand {
    /// Print one line for each transaction
    Dump(wal::dump::Arguments),
    /// Check the log, the snapshots and the epoch file, and that they fit together
    Verify(wal::verify::Arguments),
    /// Sum up the log by segment, operation, path and session
    Stats(wal::stats::Arguments),
    /// Give up what damage has cut off, so that the server starts again
    Salvage(wal::salvage::Arguments),
}

#[derive(Subcommand)]
enum SnapshotCommand {
    /// Print the sessions, then the nodes in path order
    Dump(snapshot::Arguments),
    /// Have each server in --server write a snapshot now
    Take,
}

/// What a command that ran to its end found. It has already named any damage.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Sound = 0,
    Damaged = 1,
}

/// The status of a command that could not do its work.
const FAILED: u8 = 2;

/// The servers of `dev` run in this binary, and must allocate as `zabra` does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(status) = zabra_launcher::serve_if_asked() {
        return status;
    }
    match Arguments::try_parse().map_err(|error| usage_error(&error)).and_then(run) {
        Ok(status) => ExitCode::from(status),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            warn(format_args!("{error:#}"));
            ExitCode::from(FAILED)
        }
    }
}

/// Returns the exit status.
fn run(Arguments { command, connection }: Arguments) -> anyhow::Result<u8> {
    let verdict = match command.unwrap_or(Command::Shell(shell::Command::Shell)) {
        Command::Shell(command) => return Ok(shell::run(&command, &connection)),
        Command::Manual(command) => return manual::run(&command, Arguments::command()).map(|()| 0),
        Command::Recipe(command) => return recipes::run(&command, &connection),
        Command::Status(arguments) => live::status::run(&arguments, &connection),
        Command::Top(arguments) => live::top::run(&arguments, &connection),
        Command::Leader(LeaderCommand::Transfer(arguments)) => {
            live::leader::transfer(&arguments, &connection)
        }
        Command::Ensemble(command) => live::ensemble::run(&command, &connection),
        Command::Snapshot(SnapshotCommand::Take) => live::take_snapshot::run(&connection),
        Command::Dev(arguments) => dev::run(&arguments),
        Command::Backup(arguments) => backup::run(&arguments, &connection),
        Command::Restore(arguments) => restore::run(&arguments),
        Command::Migrate(command) => migrate::run(&command),
        Command::Wal(WalCommand::Dump(arguments)) => wal::dump::run(&arguments),
        Command::Wal(WalCommand::Verify(arguments)) => wal::verify::run(&arguments),
        Command::Wal(WalCommand::Stats(arguments)) => wal::stats::run(&arguments),
        Command::Wal(WalCommand::Salvage(arguments)) => wal::salvage::run(&arguments),
        Command::Snapshot(SnapshotCommand::Dump(arguments)) => snapshot::run(&arguments),
    };
    verdict.map(|verdict| verdict as u8)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

/// Where clap has help to show instead, this exits.
fn usage_error(error: &clap::Error) -> anyhow::Error {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    usage_line(error)
}

/// Clap's cause and tips, on one line.
fn usage_line(error: &clap::Error) -> anyhow::Error {
    let text = error.to_string();
    let parts = text.trim_start_matches("error: ").split("\n\n");
    let parts =
        parts.take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let parts = parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ") + "; ");
    anyhow::anyhow!("{}see --help", parts.collect::<String>().replace(char::is_control, "?"))
}

fn warn(message: impl std::fmt::Display) {
    // With standard error closed there is nobody left to tell.
    writeln!(io::stderr(), "zabractl: {message}").ok();
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel has randomness");
    bytes
}

fn path_hasher() -> PathHasher {
    PathHasher::new(random())
}
