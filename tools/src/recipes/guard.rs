//! A process that leads a command's process group, and kills the group when `zabractl` cannot.
//!
//! It reads deadlines from a socket. When one passes, because `zabractl` is stopped, or the socket
//! closes, because `zabractl` is done or dead, it kills the group and so itself. The kernel's
//! parent-death signal would reach only the command, not the command's children.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{self, Pid, Signal};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use rustix::time::{ClockId, clock_gettime};

use super::signals::FORWARDED;

pub const COMMAND: &str = "guard-process-group";
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it kills the group.
pub struct Guard {
    process: Child,
    socket: UnixStream,
}

impl Guard {
    pub fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // This name still works after an upgrade has replaced the file.
        let process = Command::new("/proc/self/exe")
            .arg0("zabractl")
            .arg(COMMAND)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let mut guard = Self { process, socket };
        // Until it says so, a signal to the group would end it.
        guard.socket.read_exact(&mut [0])?;
        guard.socket.set_nonblocking(true)?;
        Ok(guard)
    }

    /// No other group can get this id, since the guard is reaped last.
    pub fn group(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub fn signal(&self, signal: Signal) {
        process::kill_process_group(self.group(), signal).ok();
    }

    pub fn set_deadline(&self, deadline: Instant) {
        // In this order a pause makes the deadline earlier, not later.
        let deadline = uptime() + deadline.saturating_duration_since(Instant::now());
        // A guard that is gone or stopped only leaves the work to us.
        (&self.socket).write_all(&(deadline.as_millis() as u64).to_ne_bytes()).ok();
    }

    /// Whether it killed the group because a deadline passed.
    pub fn was_overdue(&self) -> bool {
        (&self.socket).read_exact(&mut [0]).is_ok()
    }

    /// Returns whether the terminal was ours to give.
    pub fn lend_terminal(&self) -> bool {
        pass_terminal(self.group()).unwrap_or(false)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // It gets a moment to return the terminal.
        self.socket.shutdown(std::net::Shutdown::Write).ok();
        self.socket.set_nonblocking(false).ok();
        self.socket.set_read_timeout(Some(EXIT_TIMEOUT)).ok();
        self.socket.read_exact(&mut [0]).ok();
        self.signal(Signal::KILL);
        self.process.wait().ok();
    }
}

pub fn run() -> Result<u8> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let is_guard = socket.peer_addr().is_ok() && process::getpgrp() == process::getpid();
    ensure!(is_guard, "{COMMAND} is for zabractl's own use");
    // A group outside this PID namespace has the id 0, which rustix takes to be impossible.
    let parent_group = Pid::from_raw(nix::unistd::getpgid(Some(nix::unistd::getppid()))?.as_raw());
    for signal in FORWARDED.into_iter().chain([Signal::TSTP, Signal::TTIN, Signal::TTOU]) {
        signal_hook::flag::register(signal.as_raw(), Arc::default())?;
    }
    socket.write_all(&[0])?;

    let mut deadline: Option<Duration> = None;
    loop {
        // A timeout of zero would mean none.
        let left = deadline.map(|it| it.saturating_sub(uptime()).max(Duration::from_micros(1)));
        let mut message = [0; 8];
        match socket.set_read_timeout(left).and_then(|()| socket.read(&mut message)) {
            Ok(8) => deadline = Some(Duration::from_millis(u64::from_ne_bytes(message))),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(_) => break,
            Err(_) => {
                socket.write_all(&[0]).ok();
                break;
            }
        }
    }
    if let Some(group) = parent_group {
        pass_terminal(group).ok();
    }
    process::kill_current_process_group(Signal::KILL)?;
    Ok(0)
}

/// Moves `group` to the foreground, if this process is in the foreground now.
fn pass_terminal(group: Pid) -> io::Result<bool> {
    let terminal = File::open("/dev/tty")?;
    Ok(tcgetpgrp(&terminal)? == process::getpgrp() && tcsetpgrp(&terminal, group).is_ok())
}

/// Unlike an `Instant`, this means the same to another process.
fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
