//! Reads a backup, and makes a server's directories of it.

use std::path::PathBuf;

use bytes::Bytes;
use zabra_wal::{Disk, Log};

use super::backup::{HEADER, tag};
use super::snapshots::{load_with, read_whole, write_snapshot};
use super::{Disks, StorageError, promise_file};
use crate::proto::{Malformed, Reader, Zxid};
use crate::replica::txns_of;
use crate::snapshot::{self, Loader, SnapshotError, Unpacker};
use crate::state::State;
use crate::tree::PathHasher;
use crate::zab::{Batch, Promise, Standing};

/// The last transaction to keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    End,
    Zxid(Zxid),
    UnixMs(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0:?} is neither a backup nor a snapshot that this release of Zabra can read")]
    Unrecognised(PathBuf),
    #[error("cannot use the backup {path:?}: {cause}")]
    Damaged { path: PathBuf, cause: SnapshotError },
}

impl From<zabra_wal::DiskError> for RestoreError {
    fn from(error: zabra_wal::DiskError) -> Self {
        Self::Storage(error.into())
    }
}

/// A place in a backup's history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Point {
    pub zxid: Zxid,
    /// `None` for the place of a snapshot.
    pub unix_ms: Option<i64>,
}

/// A backup that has been read to its end and found sound.
pub struct Backup {
    /// As far as was asked for, but no earlier than [`Coverage::first`].
    pub state: State,
    pub coverage: Coverage,
}

/// What a backup can be restored to.
#[derive(Debug, Clone, Copy)]
pub struct Coverage {
    /// Where the state that was asked for is.
    pub reached: Point,
    /// The earliest place that can be restored.
    pub first: Zxid,
    /// The time of the first transaction after `first`, if there is one.
    pub first_unix_ms: Option<i64>,
    pub last: Zxid,
    /// When it was made; `None` for a bare snapshot.
    pub taken_unix_ms: Option<i64>,
}

impl Backup {
    /// A bare snapshot is a backup too.
    pub fn read(
        disk: &impl Disk,
        name: &str,
        hasher: PathHasher,
        until: Until,
    ) -> Result<Self, RestoreError> {
        Self::read_with(disk, name, &|| Loader::new(hasher), hasher, until)
    }

    /// Like [`read`](Self::read), in a fraction of the memory. Also returns the number of nodes.
    pub fn check(
        disk: &impl Disk,
        name: &str,
        hasher: PathHasher,
        until: Until,
    ) -> Result<(Coverage, usize), RestoreError> {
        let outline =
            Self::read_with(disk, name, &|| Loader::new(hasher).without_data(), hasher, until)?;
        Ok((outline.coverage, outline.state.tree().node_count()))
    }

    fn read_with(
        disk: &impl Disk,
        name: &str,
        new_loader: &dyn Fn() -> Loader,
        hasher: PathHasher,
        until: Until,
    ) -> Result<Self, RestoreError> {
        let path = disk.path(name);
        match disk.read_file(name, HEADER.len())? {
            Some(header) if header == HEADER => {}
            Some(header) if header != snapshot::HEADER => {
                return Err(RestoreError::Unrecognised(path));
            }
            _ => return Ok(Self::at(load_with(disk, name, new_loader())?)),
        }
        let damaged = |cause| RestoreError::Damaged { path: path.clone(), cause };
        let mut replay =
            Replay { backup: Self::at(State::new(hasher)), loader: None, until, is_past: false };
        let (mut unpacker, mut header) = (Unpacker::default(), snapshot::HEADER.as_slice());
        read_whole(&disk.open(name)?, |bytes| {
            // The unpacker knows only a snapshot's header, which takes the place of this one.
            let header = std::mem::take(&mut header);
            [header, &bytes[header.len().min(bytes.len())..]].into_iter().try_for_each(|bytes| {
                unpacker.feed(bytes, |records| replay.take(records, new_loader)).map_err(damaged)
            })
        })?;
        unpacker.finish().map_err(damaged)?;
        match replay.backup.coverage.taken_unix_ms {
            Some(_) => Ok(replay.backup),
            None => Err(damaged(unpacker.damaged("it ends early"))),
        }
    }

    fn at(state: State) -> Self {
        let zxid = state.zxid();
        let reached = Point { zxid, unix_ms: None };
        let coverage =
            Coverage { reached, first: zxid, first_unix_ms: None, last: zxid, taken_unix_ms: None };
        Self { state, coverage }
    }
}

struct Replay {
    backup: Backup,
    loader: Option<Loader>,
    until: Until,
    /// Times may step back, and the first that is too late decides.
    is_past: bool,
}

impl Replay {
    fn take(&mut self, records: &[u8], new_loader: &dyn Fn() -> Loader) -> Result<(), Malformed> {
        let mut reader = Reader::new(records);
        while !reader.is_empty() {
            let tag = reader.read::<u8>()?;
            if let Some(loader) = self.loader.take_if(|_| tag != tag::SNAPSHOT_PIECE) {
                self.backup = Backup::at(loader.finish().map_err(|_| Malformed)?);
            }
            match tag {
                _ if self.backup.coverage.taken_unix_ms.is_some() => return Err(Malformed),
                tag::SNAPSHOT_PIECE if self.backup.coverage.last == Zxid::ZERO => {
                    let loader = self.loader.get_or_insert_with(new_loader);
                    loader.feed(reader.read()?).map_err(|_| Malformed)?;
                }
                tag::BATCH => {
                    self.apply(&Batch::decode(Bytes::copy_from_slice(reader.read()?))?)?
                }
                tag::END if reader.read() == Ok(self.backup.coverage.last) => {
                    self.backup.coverage.taken_unix_ms = Some(reader.read()?);
                }
                _ => return Err(Malformed),
            }
        }
        Ok(())
    }

    fn apply(&mut self, batch: &Batch) -> Result<(), Malformed> {
        let Backup { state, coverage } = &mut self.backup;
        if std::mem::replace(&mut coverage.last, batch.last) != batch.previous {
            return Err(Malformed);
        }
        coverage.first_unix_ms.get_or_insert(batch.unix_ms);
        for txn in txns_of(batch) {
            let (stamp, txn) = txn?;
            self.is_past |= match self.until {
                Until::End => false,
                Until::Zxid(zxid) => stamp.zxid > zxid,
                Until::UnixMs(unix_ms) => stamp.unix_ms > unix_ms,
            };
            if !self.is_past {
                state.apply(stamp, &txn, &mut (), None).map_err(|_| Malformed)?;
                coverage.reached = Point { zxid: stamp.zxid, unix_ms: Some(stamp.unix_ms) };
            }
        }
        Ok(())
    }
}

/// Writes `state`, which [`State::into_origin`] made, into empty directories that are locked.
///
/// A server that finds an epoch file without a log takes itself for damaged. So with the epoch
/// first and the log last, it never votes or serves on part of a restore.
pub fn restore<D: Disk>(
    disks: &Disks<D>,
    state: &State,
    epoch: u32,
    options: zabra_wal::Options,
) -> Result<(), StorageError> {
    promise_file::write(&disks.state, Promise { epoch, standing: Standing::Blank })?;
    write_snapshot(&disks.state, state)?;
    Log::create(disks.log.clone(), options, state.zxid().0)?;
    Ok(())
}
