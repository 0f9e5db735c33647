//! Snapshot files: their names, and reading and writing them.

use zabra_wal::{DirectWriter, Disk, DiskError, DiskFile};

use super::StorageError;
use crate::proto::Zxid;
use crate::snapshot::{self, Capture, Loader, Packer, SnapshotError, Unpacker};
use crate::state::State;
use crate::tree::PathHasher;

/// Marks a file that is not whole yet. A start removes them.
pub(super) const UNFINISHED: &str = ".tmp";
pub(super) const DRAFT_NAME: &str = "snapshot.tmp";
const READ_BYTES: usize = 256 * 1024;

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
    load_with(disk, name, Loader::new(hasher))
}

pub(super) fn load_with(
    disk: &impl Disk,
    name: &str,
    mut loader: Loader,
) -> Result<State, StorageError> {
    let file = disk.open(name)?;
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
        file.move_past(offset..offset + len as u64);
    }
    Ok(())
}

/// Writes all of `state` as a snapshot, while no server runs on the directory.
pub(super) fn write_snapshot(disk: &impl Disk, state: &State) -> Result<(), StorageError> {
    let mut draft = Draft::new(disk.create(DRAFT_NAME)?, snapshot::HEADER)?;
    let mut capture = Capture::begin(state);
    while let Some(slice) = capture.next_slice(state) {
        draft.append(&slice)?;
    }
    draft.finish()?;
    disk.rename(DRAFT_NAME, &snapshot_name(state.zxid()))?;
    Ok(disk.sync()?)
}

/// A snapshot or a backup that is being written.
pub(super) struct Draft<F> {
    writer: DirectWriter<F>,
    packer: Packer,
}

impl<F: DiskFile> Draft<F> {
    pub fn new(file: F, header: &[u8]) -> Result<Self, DiskError> {
        let mut writer = DirectWriter::new(file);
        writer.append(header)?;
        Ok(Self { writer, packer: Packer::default() })
    }

    pub fn append(&mut self, slice: &[u8]) -> Result<(), DiskError> {
        self.writer.append(self.packer.pack(slice))
    }

    /// Makes it durable, and returns its length.
    pub fn finish(self) -> Result<u64, DiskError> {
        self.writer.finish()
    }
}
