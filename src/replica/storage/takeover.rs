//! When a start imports ZooKeeper's files, and how the import becomes this server's own files.
//!
//! | Ours | ZooKeeper's | Decision |
//! |---|---|---|
//! | None, or those of an unfinished import | Some | Import |
//! | None, but a receipt | Some | The server was wiped: import, but as a blank server |
//! | Some, and a receipt | No further than the receipt says | Start from ours |
//! | Some | Further, or there is no receipt | Refuse: there are two histories |
//!
//! The receipt lies beside `state/`, so that it outlasts an operator who empties that.

use std::path::PathBuf;

use zabra_wal::{Disk, DiskError, Log};

use super::snapshots::{UNFINISHED, snapshot_zxid, write_snapshot};
use super::{Disks, FileWorker, LogWriter, Opened, RecoveryOptions, StorageError, promise_file};
use crate::proto::Zxid;
use crate::zab::{Checkpoint, Promise, Recovered, Standing};
use crate::zookeeper::{Directory, Loaded, Position, ReadError};

/// In `dataDir`: how far ZooKeeper's files reached when they were imported.
pub const RECEIPT: &str = "imported-from-zookeeper";
/// In `state/`, for as long as the files there are not whole. It holds [`FIRST`] or nothing.
const UNDER_WAY: &str = "importing";
/// No server has run on an earlier import.
const FIRST: &[u8] = b"first";

#[derive(Debug, thiserror::Error)]
pub enum TakeoverError {
    #[error(
        "cannot import ZooKeeper's data: {0}. Its files are untouched. Repair them from a copy, \
         or on one member of an ensemble move version-2 away, so that the others fill it"
    )]
    Unreadable(#[from] ReadError),
    #[error(
        "ZooKeeper's files have moved on since they were imported at {imported}: see {path:?}. \
         {}", remedies(.ours)
    )]
    MovedOn { path: PathBuf, imported: Zxid, ours: [PathBuf; 2] },
    #[error(
        "{path:?} holds ZooKeeper's data, and there is no record that it was imported here. {}",
        remedies(.ours)
    )]
    Unrelated { path: PathBuf, ours: [PathBuf; 2] },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

fn remedies([state, log]: &[PathBuf; 2]) -> String {
    format!(
        "To keep Zabra's data, move ZooKeeper's version-2 directories away. To import ZooKeeper's \
         in its place, move {state:?} and {log:?} away, on every server"
    )
}

impl From<DiskError> for TakeoverError {
    fn from(error: DiskError) -> Self {
        Self::Storage(error.into())
    }
}

/// What a start has to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Course {
    /// Nothing is to be imported.
    Recover,
    Import,
    /// This server may have acknowledged writes since the first import, and has lost them.
    ImportAgain,
}

pub struct Takeover<'a, D> {
    /// `dataDir` itself.
    pub home: D,
    pub ours: &'a Disks<D>,
    pub theirs: Directory<D>,
}

impl<D: Disk> Takeover<'_, D> {
    /// Changes nothing, and needs no directory to exist.
    pub fn course(&self) -> Result<Course, TakeoverError> {
        if self.theirs.is_empty() {
            return Ok(Course::Recover);
        }
        if let Some(mark) = self.ours.state.read_file(UNDER_WAY, FIRST.len())? {
            return Ok(if mark == FIRST { Course::Import } else { Course::ImportAgain });
        }
        let receipt = self.home.read_file(RECEIPT, 4096)?;
        if self.own_files()?.is_empty() {
            return Ok(if receipt.is_some() { Course::ImportAgain } else { Course::Import });
        }
        let ours = [self.ours.state.directory(), self.ours.log.directory()];
        let Some(position) = receipt.as_deref().and_then(parse_receipt) else {
            return Err(TakeoverError::Unrelated { path: self.theirs.path(), ours });
        };
        match self.theirs.moved_on(position)? {
            Some(path) => Err(TakeoverError::MovedOn { path, imported: position.zxid, ours }),
            None => Ok(Course::Recover),
        }
    }

    /// Removes what an interrupted import left, though ZooKeeper's files have gone since.
    pub fn abandon_unfinished(&self) -> Result<(), DiskError> {
        if self.ours.state.read_file(UNDER_WAY, 0)?.is_some() {
            self.remove_own_files()?;
            self.ours.state.remove(UNDER_WAY)?;
            self.ours.state.sync()?;
        }
        Ok(())
    }

    /// Makes `loaded` this server's data. After a crash at any point, the course is the same.
    pub fn install(
        &self,
        loaded: Loaded,
        course: Course,
        options: &RecoveryOptions,
    ) -> Result<Opened<D>, StorageError> {
        let (Loaded { state, accepted_epoch, position, .. }, disks) = (loaded, self.ours);
        let is_first = course == Course::Import || options.is_new;
        disks.state.replace_file(UNDER_WAY, if is_first { FIRST } else { b"" })?;
        self.remove_own_files()?;
        for name in disks.state.list()?.iter().filter(|name| name.ends_with(UNFINISHED)) {
            disks.state.remove(name)?;
        }
        write_snapshot(&disks.state, &state)?;
        let log = Log::create(disks.log.clone(), options.log, state.zxid().0)?;
        let standing = if is_first { Standing::Sound } else { Standing::Blank };
        let promise = Promise { epoch: accepted_epoch, standing };
        promise_file::write(&disks.state, promise)?;
        self.home.replace_file(RECEIPT, receipt_text(position).as_bytes())?;
        disks.state.remove(UNDER_WAY)?;
        disks.state.sync()?;

        let applied = Checkpoint { zxid: state.zxid(), digest: state.digest() };
        Ok(Opened {
            state,
            recovered: Recovered { promise, applied, unapplied: [].into() },
            replayed_bytes: 0,
            log_writer: LogWriter::new(log, disks.state.clone()),
            file_worker: FileWorker::new(disks.clone(), options),
        })
    }

    fn own_files(&self) -> Result<Vec<(&D, String)>, DiskError> {
        let is_ours = |name: &str| {
            name == promise_file::NAME
                || snapshot_zxid(name).is_some()
                || zabra_wal::is_log_file(name)
        };
        let mut files = Vec::new();
        for disk in [&self.ours.state, &self.ours.log] {
            match disk.list() {
                Err(error) if error.is_not_found() => {}
                names => files.extend(names?.into_iter().filter(|n| is_ours(n)).map(|n| (disk, n))),
            }
        }
        Ok(files)
    }

    fn remove_own_files(&self) -> Result<(), DiskError> {
        self.own_files()?.iter().try_for_each(|(disk, name)| disk.remove(name))?;
        self.ours.log.sync()?;
        self.ours.state.sync()
    }
}

fn receipt_text(Position { zxid, log, offset }: Position) -> String {
    format!("zxid={:x}\nlog={:x}\noffset={offset:x}\n", zxid.0, log.0)
}

fn parse_receipt(bytes: &[u8]) -> Option<Position> {
    let mut lines = str::from_utf8(bytes).ok()?.split_whitespace();
    let mut field = |key| u64::from_str_radix(lines.next()?.strip_prefix(key)?, 16).ok();
    let (zxid, log) = (Zxid(field("zxid=")?), Zxid(field("log=")?));
    Some(Position { zxid, log, offset: field("offset=")?.min(i64::MAX as u64 / 2) })
}
