//! The commands that put the recipes in a script's reach.

mod elect;
mod group;
mod guard;
mod job;
mod lock;
mod signals;
mod watch;

use std::time::Duration;

use anyhow::Result;
use zabra_recipes::{Barrier, Session};

use crate::connection::{Connection, seconds};
use crate::warn;
use signals::Signals;

/// The status when the lock is busy or the wait is over: `EX_TEMPFAIL`.
const GAVE_UP: u8 = 75;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    Lock(lock::Arguments),
    /// Run a command while leading an election, or show who leads
    Elect(elect::Arguments),
    /// Join a group, or list its members
    #[command(subcommand)]
    Group(group::Command),
    /// Follow a subtree, and print each change or run a command on it
    Watch(watch::Arguments),
    /// Wait until enough others are waiting too
    Barrier(BarrierArguments),
    #[command(name = guard::COMMAND, hide = true)]
    Guard,
}

#[derive(clap::Args)]
pub struct BarrierArguments {
    /// The barrier, which stays open once it has opened
    path: String,
    /// How many must be waiting, this one included
    #[arg(long, value_name = "COUNT")]
    parties: std::num::NonZeroUsize,
    /// Give up after this long, with status 75
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

/// Returns the exit status.
pub fn run(command: &Command, connection: &Connection) -> Result<u8> {
    let work = async |session| {
        let signals = &mut Signals::catch()?;
        match command {
            Command::Lock(arguments) => lock::run(arguments, session, signals).await,
            Command::Elect(arguments) => elect::run(arguments, session, signals).await,
            Command::Group(command) => group::run(command, session, signals).await,
            Command::Watch(arguments) => watch::run(arguments, session, signals).await,
            Command::Barrier(arguments) => signals.unless_caught(meet(arguments, session)).await,
            Command::Guard => unreachable!("a guard has no session"),
        }
    };
    let result =
        if matches!(command, Command::Guard) { guard::run() } else { connection.run(work) };
    result.or_else(|error| error.downcast::<signals::Caught>().map(signals::Caught::status))
}

async fn meet(arguments: &BarrierArguments, mut session: Session) -> Result<u8> {
    let BarrierArguments { path, parties, timeout } = arguments;
    let arrive = |session| async move { Barrier::new(&session, path).arrive(parties.get()).await };
    match within(*timeout, session.renewing(arrive)).await.transpose()? {
        Some(()) => Ok(0),
        None => {
            warn(format_args!("{path:?} did not open in time"));
            Ok(GAVE_UP)
        }
    }
}

async fn within<T>(timeout: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match timeout {
        Some(timeout) => tokio::time::timeout(timeout, work).await.ok(),
        None => Some(work.await),
    }
}

/// Tells an operator whose a node is.
fn host_and_process() -> String {
    format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
