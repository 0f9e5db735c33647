//! Backup files: a snapshot and the committed log after it. `docs/backup.md` gives the layout.

use std::collections::VecDeque;

use zabra_wal::{Disk, DiskFile, Error as LogError, Reader as LogReader};

use super::recovery::batch_of;
use super::snapshots::{Draft, list_snapshots, read_whole, snapshot_name};
use super::{Disks, StorageError, promise_file};
use crate::proto::{Put, Zxid};
use crate::zab::{Batch, Standing};

/// Laid out like a snapshot's header, and followed by the same kind of blocks.
pub(super) const HEADER: &[u8; 16] = b"ZABRABAK\0\0\0\x01\xff\xff\xff\xfe";
/// A block ends with the record that takes it past this.
const BLOCK_BYTES: usize = 256 * 1024;
/// Each attempt is spoilt only by another purge or truncation.
const ATTEMPTS: usize = 10;

pub(super) mod tag {
    pub const SNAPSHOT_PIECE: u8 = 1;
    pub const BATCH: u8 = 2;
    pub const END: u8 = 3;
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("this server is damaged and waits for repair; back up another one")]
    AwaitsRepair,
    #[error("this server has committed nothing yet; check the directory, or back up another one")]
    Empty,
    #[error("this server's files keep changing faster than they can be read; try again")]
    Overtaken,
}

/// What went into a backup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Copied {
    pub last: Zxid,
    /// Transactions at the end of the log that were left out, as not known to be committed.
    pub left_out: usize,
}

/// Copies a server's history into the file `name`, from the oldest snapshot that the log continues.
/// The server may be running. `committed` is any zxid that is known to be so.
pub fn back_up<D: Disk>(
    disks: &Disks<D>,
    committed: Zxid,
    unix_ms: i64,
    (disk, name): (&impl Disk, &str),
) -> Result<Copied, BackupError> {
    if promise_file::read(&disks.state)?.is_some_and(|p| p.standing == Standing::Damaged) {
        return Err(BackupError::AwaitsRepair);
    }
    for attempt in 0..ATTEMPTS {
        let snapshots = list_snapshots(&disks.state)?;
        let newest = snapshots.first().copied().unwrap_or_default();
        // The oldest history is the first to be purged, so each attempt begins later.
        let oldest_first = snapshots.iter().chain([&Zxid::ZERO]).rev();
        let base = oldest_first.copied().nth(attempt).unwrap_or(newest);
        let mut writer = Writer::new(disk.create(name).map_err(StorageError::from)?)?;
        match writer.copy(disks, base, newest, committed) {
            Ok(Copied { last: Zxid::ZERO, .. }) => return Err(BackupError::Empty),
            Ok(copied) if copied.last >= newest => {
                writer.finish(copied.last, unix_ms)?;
                return Ok(copied);
            }
            Err(error) if !is_overtaken(&error) => return Err(error.into()),
            _ => {}
        }
    }
    Err(BackupError::Overtaken)
}

fn is_overtaken(error: &StorageError) -> bool {
    match error {
        StorageError::Log(LogError::BeforeStart { .. } | LogError::NotABoundary { .. }) => true,
        StorageError::Disk(error) => error.is_not_found(),
        _ => false,
    }
}

struct Writer<F> {
    draft: Draft<F>,
    records: Vec<u8>,
}

impl<F: DiskFile> Writer<F> {
    fn new(file: F) -> Result<Self, StorageError> {
        Ok(Self { draft: Draft::new(file, HEADER)?, records: Vec::new() })
    }

    fn copy<D: Disk>(
        &mut self,
        disks: &Disks<D>,
        base: Zxid,
        newest: Zxid,
        committed: Zxid,
    ) -> Result<Copied, StorageError> {
        let reader = match LogReader::open_after(disks.log.clone(), base.0) {
            // The log is about to be restarted after a snapshot from the leader.
            Err(LogError::NotABoundary { .. }) if base == newest => None,
            reader => Some(reader?),
        };
        if base != Zxid::ZERO {
            // The open file outlives a purge.
            let file = disks.state.open(&snapshot_name(base))?;
            read_whole(&file, |piece| self.put(tag::SNAPSHOT_PIECE, piece))?;
        }
        let mut last = base;
        let Some(mut reader) = reader else { return Ok(Copied { last, left_out: 0 }) };
        let mut uncertain = VecDeque::<Batch>::new();
        // A busy log has no end, so the copy stops in the segment after the one now being written.
        let segments = reader.segments().len();
        while reader.segments().len() <= segments
            && let Some(entry) = reader.next()?
        {
            let batch = batch_of(entry.record)?;
            // Only equality shows that this log is the history in which that zxid committed.
            let is_vouched = batch.last == newest || batch.last == committed;
            let through = if is_vouched { batch.last } else { batch.committed };
            uncertain.push_back(batch);
            while let Some(batch) = uncertain.pop_front_if(|batch| batch.last <= through) {
                self.put(tag::BATCH, batch.bytes())?;
                last = batch.last;
            }
        }
        Ok(Copied { last, left_out: uncertain.iter().flat_map(Batch::zxids).count() })
    }

    fn put(&mut self, tag: u8, bytes: &[u8]) -> Result<(), StorageError> {
        self.records.put_u8(tag);
        self.records.put_bytes(bytes);
        if self.records.len() >= BLOCK_BYTES {
            self.draft.append(&self.records)?;
            self.records.clear();
        }
        Ok(())
    }

    fn finish(mut self, last: Zxid, unix_ms: i64) -> Result<(), StorageError> {
        self.records.put_u8(tag::END);
        self.records.put_u64(last.0);
        self.records.put_i64(unix_ms);
        self.draft.append(&self.records)?;
        self.draft.finish()?;
        Ok(())
    }
}
