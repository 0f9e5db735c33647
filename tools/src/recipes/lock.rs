//! `zabractl lock`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use zabra_recipes::{Access, Lock, Session};

use super::job::Job;
use super::signals::Signals;
use super::{GAVE_UP, host_and_process, within};
use crate::connection::seconds;
use crate::warn;

/// The status when the command was stopped, whatever its own was.
const LOST: u8 = 76;

#[derive(clap::Args)]
pub struct Arguments {
    /// The lock; missing parents are created
    path: String,
    /// Keep out only exclusive holders
    #[arg(long)]
    shared: bool,
    /// Give up, with status 75, if another contender is in the way
    #[arg(long = "try", conflicts_with = "timeout")]
    try_once: bool,
    /// Give up, with status 75, after waiting this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Gets $ZABRA_FENCING_TOKEN. If the lock may be lost it is stopped, and the status is 76
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(arguments: &Arguments, mut session: Session, signals: &mut Signals) -> Result<u8> {
    let Arguments { path, shared, try_once, timeout, command } = arguments;
    let access = if *shared { Access::Shared } else { Access::Exclusive };
    let tries_once = *try_once || *timeout == Some(Duration::ZERO);
    let acquire = |session| async move {
        let lock = Lock::new(&session, path).with_owner(host_and_process());
        if tries_once {
            lock.try_acquire(access).await
        } else {
            lock.acquire(access).await.map(Some)
        }
    };
    let wait = async {
        if tries_once {
            acquire(session).await
        } else {
            within(*timeout, session.renewing(acquire)).await.unwrap_or(Ok(None))
        }
    };
    let Some(lease) = signals.unless_caught(wait).await? else {
        warn(format_args!("did not get the lock {path:?}; try again later"));
        return Ok(GAVE_UP);
    };
    let ending = Job::new(command).run_under(lease, signals).await?;
    let Some(loss) = ending.loss else { return Ok(ending.status) };
    warn(format_args!("stopped the command, as the lock {path:?} may be lost: {loss}"));
    Ok(LOST)
}
