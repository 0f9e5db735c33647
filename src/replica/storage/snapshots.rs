//! Snapshot files: their names, and reading and writing them.

use zabra_wal::{Disk, DiskError, DiskFile};

use super::StorageError;
use crate::proto::Zxid;
use crate::snapshot::{Loader, SnapshotError, Unpacker};
use crate::state::State;
use crate::tree::PathHasher;

/// Marks a file that is not whole yet. A start removes them.
pub(super) const UNFINISHED: &str = ".tmp";
const READ_BYTES: usize = 256 * 1024;
/// Flushing as it goes keeps a large file from holding up the log's flushes at its end.
const FLUSH_EVERY_BYTES: u64 = 512 << 10;

pub fn snapshot_name(zxid: Zxid) -> String {
    format!("snapshot-{:016x}.snap", zxid.0)
}

pub(super) fn incoming_name(attempt: u64) -> String {
    format!("incoming-{attempt}{UNFINISHED}")
}

/// The zxid in a snapshot's file name.
pub fn snapshot_zxid(name: &str) -> Option<Zxid> {
    let digits = name.strip_prefix("snapshot-")?.strip_suffix(".snap")?;
    let zxid = Zxid(u64::from_str_radix(digits, 16).ok()?);
    (snapshot_name(zxid) == name).then_some(zxid)
}

/// Newest first.
pub(super) fn list_snapshots(disk: &impl Disk) -> Result<Vec<Zxid>, StorageError> {
    Ok(disk.list()?.iter().rev().filter_map(|name| snapshot_zxid(name)).collect())
}

/// Loads the snapshot file `name`, and checks its checksums and its digest.
pub fn load_snapshot(
    disk: &impl Disk,
    name: &str,
    hasher: PathHasher,
) -> Result<State, StorageError> {
    let (file, mut loader) = (disk.open(name)?, Loader::new(hasher));
    read_whole(&file, |bytes| loader.feed(bytes).map_err(|cause| unusable(&file, cause)))?;
    let state = loader.finish().map_err(|cause| unusable(&file, cause))?;
    if snapshot_zxid(name).is_some_and(|named| named != state.zxid()) {
        let problem = "its name does not match its zxid";
        return Err(unusable(&file, SnapshotError::Damaged { offset: 0, problem }));
    }
    Ok(state)
}

/// Checks a file's checksums, without the memory that loading it takes.
pub(super) fn verify(file: &impl DiskFile) -> Result<(), StorageError> {
    let mut unpacker = Unpacker::default();
    read_whole(file, |bytes| {
        unpacker.feed(bytes, |_| Ok(())).map_err(|cause| unusable(file, cause))
    })?;
    unpacker.finish().map_err(|cause| unusable(file, cause))
}

pub(super) fn unusable(file: &impl DiskFile, cause: SnapshotError) -> StorageError {
    StorageError::Snapshot { path: file.path(), cause }
}

pub(super) fn read_whole<E: From<DiskError>>(
    file: &impl DiskFile,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let size = file.size()?;
    let mut buffer = vec![0; READ_BYTES.min(size as usize)];
    for offset in (0..size).step_by(READ_BYTES) {
        let len = file.read_at(offset, &mut buffer)?;
        take(&buffer[..len])?;
    }
    Ok(())
}

/// A snapshot file that is being written.
pub(super) struct Draft<F> {
    pub file: F,
    pub len: u64,
    flushed: u64,
}

impl<F: DiskFile> Draft<F> {
    pub fn new(file: F) -> Self {
        Self { file, len: 0, flushed: 0 }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), StorageError> {
        self.file.write_at(self.len, bytes)?;
        self.len += bytes.len() as u64;
        if self.len - self.flushed >= FLUSH_EVERY_BYTES {
            self.file.sync()?;
            self.flushed = self.len;
        }
        Ok(())
    }
}
