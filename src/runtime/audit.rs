//! The thread that writes the audit log, and follows its file through rotation.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::failure::Failure;
use super::{Clock, spawn};
use crate::audit::{ServerEvent, Trail};
use crate::config::{AuditTarget, Config};

/// Lets lines gather, so that a busy server makes few writes.
const PAUSE: Duration = Duration::from_millis(1);
const RETRY: Duration = Duration::from_millis(200);
/// How long a stop waits for the last lines.
const PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it records how the server ended, and waits for the lines to be written.
pub(super) struct AuditLog {
    pub trail: Arc<Trail>,
    ending: ServerEvent,
    /// `false` wakes the thread, and `true` ends it.
    signals: flume::Sender<bool>,
    thread: JoinHandle<()>,
}

impl AuditLog {
    /// `None` if auditing is off.
    pub fn open(config: &Config) -> Result<Option<Self>, Failure> {
        let mut sink = match &config.auth.audit {
            None => return Ok(None),
            Some(AuditTarget::StandardError) => Sink::StandardError,
            Some(AuditTarget::File(path)) => {
                let file = append_to(path).map_err(|cause| Failure::Audit(path.clone(), cause))?;
                Sink::File(path.clone(), file)
            }
        };
        let user = config.auth.principal().map_or_else(system_user, String::from);
        let (signals, signalled) = flume::unbounded();
        let waker = signals.clone();
        let trail = Arc::new(Trail::new(user, move || waker.send(false).unwrap_or_default()));
        let lines = trail.clone();
        let thread = spawn("zabra-audit", move || {
            while signalled.recv() == Ok(false) {
                sink.drain(&lines);
                thread::sleep(PAUSE);
            }
            sink.drain(&lines);
        })?;
        Ok(Some(Self { trail, ending: ServerEvent::FailedToStart, signals, thread }))
    }

    pub fn record_start(&mut self) {
        self.trail.record_server(unix_ms(), ServerEvent::Started);
        self.ending = ServerEvent::Stopping;
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        self.trail.record_server(unix_ms(), self.ending);
        self.signals.send(true).ok();
        let deadline = Instant::now() + PATIENCE;
        while !self.thread.is_finished() {
            if Instant::now() > deadline {
                return tracing::error!("the audit log's last lines could not be written");
            }
            thread::sleep(PAUSE);
        }
    }
}

/// Containers often set no `USER`, and may have no name for theirs at all.
fn system_user() -> String {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let listed = || {
        let users = fs::read_to_string("/etc/passwd").ok()?;
        let own = users.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
        own.split(':').next().map(String::from)
    };
    std::env::var("USER").ok().or_else(listed).unwrap_or(uid)
}

fn unix_ms() -> i64 {
    Clock(Instant::now()).now().unix_ms
}

fn append_to(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::options().create(true).append(true).mode(0o640).open(path)
}

enum Sink {
    StandardError,
    File(PathBuf, File),
}

impl Sink {
    /// Keeps trying until the lines that wait now are written.
    fn drain(&mut self, trail: &Trail) {
        let (text, lost) = trail.take(unix_ms());
        if lost > 0 {
            tracing::error!("the audit log has lost {lost} lines, as it could not keep up");
        }
        let (mut rest, mut has_failed) = (&text[..], false);
        while !rest.is_empty() {
            match self.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    if !std::mem::replace(&mut has_failed, true) {
                        tracing::error!("cannot write the audit log: {error}; its lines wait");
                    }
                    thread::sleep(RETRY);
                }
            }
        }
        if has_failed {
            tracing::info!("the audit log is being written again");
        }
    }

    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let Self::File(path, file) = self else { return io::stderr().write(text) };
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        if fs::metadata(&path).map(identity).ok() != Some(identity(file.metadata()?)) {
            *file = append_to(path)?;
        }
        file.write(text)
    }
}
