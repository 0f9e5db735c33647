//! The log thread's work: every change to the history on disk, in order, under group commit.

use zabra_wal::{Disk, Housekeeper, Log};

use super::snapshots::{incoming_name, list_snapshots, snapshot_name};
use super::{StorageError, promise_file};
use crate::proto::Zxid;
use crate::zab::LogOp;

#[derive(Debug)]
pub enum LogJob {
    Op(LogOp),
    /// No kept snapshot needs the log up to here.
    Release(Zxid),
}

/// After any error the server must stop: a failed flush cannot be retried.
pub struct LogWriter<D: Disk> {
    log: Log<D>,
    state_disk: D,
    operations: u64,
}

impl<D: Disk> LogWriter<D> {
    pub(super) fn new(log: Log<D>, state_disk: D) -> Self {
        Self { log, state_disk, operations: 0 }
    }

    pub fn write(&mut self, job: LogJob) -> Result<(), StorageError> {
        let operation = match job {
            LogJob::Op(operation) => operation,
            LogJob::Release(zxid) => {
                self.log.release_through(zxid.0);
                return Ok(());
            }
        };
        match operation {
            LogOp::Append(batch) => self.log.append(batch.last.0, batch.bytes())?,
            LogOp::TruncateAfter(zxid) => self.log.truncate_after(zxid.0)?,
            LogOp::Promise(promise) => {
                // A promise may declare the server sound, on the strength of what came before.
                self.log.sync()?;
                promise_file::write(&self.state_disk, promise)?;
            }
            // The renaming decides. If the server dies after it, recovery restarts the log.
            LogOp::Install { attempt, zxid } => {
                self.state_disk.rename(&incoming_name(attempt), &snapshot_name(zxid))?;
                self.state_disk.sync()?;
                self.log.restart_after(zxid.0)?;
                // An import that ran past the leader's history. While it is here, it decides.
                for later in list_snapshots(&self.state_disk)?.into_iter().filter(|&it| it > zxid) {
                    self.state_disk.remove(&snapshot_name(later))?;
                    self.state_disk.sync()?;
                }
            }
        }
        self.operations += 1;
        Ok(())
    }

    /// Makes all that was written durable, and returns how many operations that is in all.
    pub fn flush(&mut self) -> Result<u64, StorageError> {
        self.log.sync()?;
        Ok(self.operations)
    }

    /// Call when idle, so that damage to the newest records cannot pass for a torn tail.
    pub fn seal(&mut self) -> Result<(), StorageError> {
        Ok(self.log.seal()?)
    }

    pub fn is_sealed(&self) -> bool {
        self.log.is_sealed()
    }

    /// The log's slow work, if it has any, to be run on another thread.
    pub fn housekeeping(&self) -> Option<Housekeeper<D>> {
        self.log.wants_housekeeping().then(|| self.log.housekeeper())
    }
}
