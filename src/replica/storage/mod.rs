//! A server's files: recovering from them, and the two workers that write and read them.
//!
//! The workers block, so the runtime gives each a thread. A simulator calls them directly.

mod audit;
mod backup;
mod catch_up;
mod files;
mod log_writer;
mod promise_file;
mod recovery;
mod restore;
mod salvage;
mod snapshots;
mod takeover;

use std::path::PathBuf;

pub use audit::{Audit, LogSummary};
pub use backup::{BackupError, Copied, back_up};
pub use files::{FileJob, FileResult, FileWorker};
pub use log_writer::{LogJob, LogWriter};
pub use recovery::{Opened, RecoveryOptions, batch_of, recover};
pub use restore::{Backup, Coverage, Point, RestoreError, Until, restore};
pub use salvage::{Loss, Salvage};
pub use snapshots::{load_snapshot, snapshot_name, snapshot_zxid};
pub use takeover::{Course, RECEIPT, Takeover, TakeoverError};
use zabra_wal::DiskError;

use crate::proto::Zxid;
use crate::snapshot::SnapshotError;
use crate::state::Diverged;

/// Under `dataDir`: the accepted epoch and the snapshots.
pub const STATE_DIRECTORY: &str = "state";
/// Under `dataLogDir`: the log.
pub const LOG_DIRECTORY: &str = "wal";

#[derive(Clone)]
pub struct Disks<D> {
    pub state: D,
    pub log: D,
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Log(#[from] zabra_wal::Error),
    #[error("cannot use the snapshot {path:?}: {cause}")]
    Snapshot { path: PathBuf, cause: SnapshotError },
    #[error("{path:?} is missing or damaged")]
    Lost { path: PathBuf },
    #[error("{path:?} has format version {found}, which needs a newer release of Zabra")]
    UnknownVersion { path: PathBuf, found: u32 },
    #[error(
        "the log in {path:?} starts after {follows}, but no usable snapshot reaches past {reached}"
    )]
    Gap { path: PathBuf, follows: Zxid, reached: Zxid },
    #[error("the log's record {0} is malformed")]
    Malformed(Zxid),
    #[error(transparent)]
    Diverged(#[from] Diverged),
}

impl StorageError {
    /// Whether data is gone or altered, as opposed to out of reach or from a newer release.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Log(error) => matches!(error, zabra_wal::Error::Damage(_)),
            Self::Snapshot { cause, .. } => matches!(cause, SnapshotError::Damaged { .. }),
            Self::Lost { .. } | Self::Gap { .. } | Self::Malformed(_) | Self::Diverged(_) => true,
            Self::Disk(_) | Self::UnknownVersion { .. } => false,
        }
    }

    /// Whether the disk ran out of room, with nothing lost.
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Disk(error) | Self::Log(zabra_wal::Error::Disk(error)) if error.is_full())
    }
}
