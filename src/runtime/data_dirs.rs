//! The data directories: making them, keeping a second server out, and recovering from them.

use std::io::ErrorKind;
use std::path::Path;

use zabra_wal::{DirectoryLock, Disk, DiskError, Flushing, OsDisk};

use super::failure::Failure;
use super::random;
use crate::config::Config;
use crate::replica::storage::{
    self, Disks, LOG_DIRECTORY, Opened, RecoveryOptions, STATE_DIRECTORY,
};
use crate::tree::PathHasher;

/// ZooKeeper's marker, with which an operator says that an empty directory is meant to be empty.
const INITIALIZE: &str = "initialize";
/// Enough for a log segment or two.
const NEEDED_ROOM_BYTES: u64 = 4 << 20;
const FETCH_BYTES: usize = 1 << 20;

pub(super) struct DataDirs {
    pub disks: Disks<OsDisk>,
    _locks: [DirectoryLock; 2],
}

impl From<DiskError> for Failure {
    fn from(error: DiskError) -> Self {
        Self::Recovery(error.into())
    }
}

impl DataDirs {
    pub fn lock(config: &Config) -> Result<Self, Failure> {
        let state_path = config.data_dir.join(STATE_DIRECTORY);
        if !state_path.exists() {
            refuse_zookeeper_data(&config.data_dir)?;
            refuse_zookeeper_data(&config.data_log_dir)?;
        }
        let flushing = if config.force_sync { Flushing::Durable } else { Flushing::Skipped };
        let open = |path: &Path| {
            let disk = OsDisk::new(path, flushing)?;
            match disk.lock() {
                Err(error) if error.cause.kind() == ErrorKind::WouldBlock => {
                    Err(Failure::Locked(path.to_owned()))
                }
                lock => Ok((disk, lock?)),
            }
        };
        let (state, state_lock) = open(&state_path)?;
        let (log, log_lock) = open(&config.data_log_dir.join(LOG_DIRECTORY))?;
        Ok(Self { disks: Disks { state, log }, _locks: [state_lock, log_lock] })
    }

    /// A file system that does not say how much room it has is taken to have enough.
    pub fn has_room(&self) -> bool {
        [&self.disks.state, &self.disks.log].into_iter().all(|disk| {
            let space = rustix::fs::statvfs(disk.directory()).ok().filter(|s| s.f_blocks > 0);
            space.is_none_or(|space| space.f_bavail * space.f_frsize >= NEEDED_ROOM_BYTES)
        })
    }

    pub fn recover(&self, config: &Config) -> Result<Opened<OsDisk>, Failure> {
        let marker = config.data_dir.join(INITIALIZE);
        let options = RecoveryOptions {
            hasher: PathHasher::new(random()),
            log: zabra_wal::Options::new(u64::from_ne_bytes(random())),
            retained_snapshots: config.retained_snapshots,
            fetch_bytes: FETCH_BYTES,
            can_repair: config.membership.is_quorum(|id| id != config.id),
            is_new: marker.exists(),
        };
        let opened = storage::recover(&self.disks, &options).map_err(|error| {
            if error.is_damage() { Failure::Damage(error) } else { Failure::Recovery(error) }
        })?;
        if options.is_new {
            OsDisk::existing(&config.data_dir).remove(INITIALIZE)?;
        }
        Ok(opened)
    }
}

fn refuse_zookeeper_data(directory: &Path) -> Result<(), Failure> {
    let theirs = directory.join("version-2");
    let names = match OsDisk::existing(&theirs).list() {
        Err(error)
            if matches!(error.cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
        {
            return Ok(());
        }
        names => names?,
    };
    if names.iter().any(|name| name.starts_with("snapshot.") || name.starts_with("log.")) {
        return Err(Failure::ZooKeeperData(theirs));
    }
    Ok(())
}
