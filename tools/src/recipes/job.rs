//! Running the user's command in a process group that ends with it, and before its lease does.

use std::ffi::OsString;
use std::future::pending;
use std::io::ErrorKind;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, sleep_until, timeout};
use zabra_recipes::{Lease, Loss};

use super::guard::Guard;
use super::signals::{Caught, Signals, status_of};
use crate::warn;

/// From TERM to KILL, when someone else may hold the lease already.
const LAST_GRACE: Duration = Duration::from_millis(100);
/// After this, the node is left to go with the session.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Job(Command);

#[derive(Default)]
pub struct Ending {
    /// As a shell would report it.
    pub status: u8,
    /// Why the command was stopped, if it was.
    pub loss: Option<Loss>,
    /// Whether we were asked to end meanwhile.
    pub is_last: bool,
}

impl Job {
    /// `words` must not be empty.
    pub fn new(words: &[OsString]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Self(command)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    /// Runs the command for as long as `lease` is certain, and then releases that.
    pub async fn run_under(self, lease: Lease, signals: &mut Signals) -> Result<Ending> {
        let job = self.env("ZABRA_FENCING_TOKEN", &lease.token().to_string());
        let ending = job.supervise(Some(&lease), signals).await?;
        if ending.loss.is_none() {
            timeout(RELEASE_TIMEOUT, lease.release()).await.ok();
        }
        Ok(ending)
    }

    pub async fn run(self, signals: &mut Signals) -> Result<Ending> {
        self.supervise(None, signals).await
    }

    async fn supervise(mut self, lease: Option<&Lease>, signals: &mut Signals) -> Result<Ending> {
        let mut child_changed = signal(SignalKind::child())?;
        let guard = Guard::start().context("cannot start a process to guard the command")?;
        let mut ending = Ending::default();
        if let Some(deadline) = lease.and_then(Lease::deadline) {
            guard.set_deadline(deadline);
        }
        ending.loss = current_loss(lease).await;
        if ending.loss.is_some() {
            return Ok(ending);
        }
        let mut child = match self.0.process_group(guard.group().as_raw_pid()).spawn() {
            Ok(child) => child,
            Err(error) => {
                warn(format_args!("cannot run {:?}: {error}", self.0.get_program()));
                let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                return Ok(Ending { status, loss: None, is_last: true });
            }
        };

        let mut kill_at: Option<Instant> = None;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            tokio::select! {
                biased;
                loss = keep(lease, &guard), if ending.loss.is_none() => {
                    guard.signal(Signal::TERM);
                    guard.signal(Signal::CONT);
                    let deadline = lease.and_then(Lease::deadline);
                    kill_at = Some(deadline.unwrap_or(Instant::now() + LAST_GRACE));
                    ending.loss = Some(loss);
                }
                () = sleep_until(kill_at.unwrap_or_else(Instant::now).into()), if kill_at.is_some() => {
                    guard.signal(Signal::KILL);
                    // In case it has left the group.
                    child.kill()?;
                    kill_at = None;
                }
                signal = signals.next() => {
                    guard.signal(signal);
                    ending.is_last |= Caught::new(signal).is_some();
                }
                _ = child_changed.recv() => resume_if_stopped(&child, &guard),
            }
        };
        if status.signal() == Some(Signal::KILL.as_raw()) && ending.loss.is_none() {
            // The guard has acted if we were stopped for too long.
            ending.loss = guard.was_overdue().then_some(Loss::Unconfirmed);
        }
        ending.status = status.signal().map_or(status.code().unwrap_or(0) as u8, status_of);
        Ok(ending)
    }
}

async fn current_loss(lease: Option<&Lease>) -> Option<Loss> {
    lease?.run(async {}).await.err()
}

/// Keeps the guard's deadline in step with the lease's, until the lease may be lost.
async fn keep(lease: Option<&Lease>, guard: &Guard) -> Loss {
    let Some(lease) = lease else { return pending().await };
    loop {
        let deadline = lease.deadline().unwrap_or_else(|| Instant::now() + LAST_GRACE);
        guard.set_deadline(deadline);
        let pause = deadline.saturating_duration_since(Instant::now()) / 8;
        if let Err(loss) = lease.run(sleep(pause)).await {
            return loss;
        }
    }
}

/// The command gets the terminal when it first needs it. Ctrl-Z is undone, since no shell knows of
/// this group, and nothing would resume it.
fn resume_if_stopped(child: &Child, guard: &Guard) {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
    let status = waitid(WaitId::Pid(Pid::from_child(child)), options).ok().flatten();
    let resumes = match status.and_then(|it| Signal::from_named_raw(it.stopping_signal()?)) {
        Some(Signal::TTIN | Signal::TTOU) => guard.lend_terminal(),
        signal => signal == Some(Signal::TSTP),
    };
    if resumes {
        guard.signal(Signal::CONT);
    }
}
