//! Replays logs over a snapshot, and checks that the history has no gap and the right digests.

use std::path::{Path, PathBuf};

use zabra_wal::DiskFile;

use super::database::Database;
use super::snapshot::Snapshot;
use super::txn::Record;
use super::{LogReader, Options, ReadError};
use crate::proto::Zxid;

pub(super) struct Replay {
    pub database: Database,
    pub last: Zxid,
    pub transactions: u64,
    pub digests_checked: u64,
    /// The snapshot, for complaints.
    origin: PathBuf,
    /// The last file that took the history further.
    previous: PathBuf,
    /// Up to here the snapshot may be ahead of the replay.
    pub horizon: Zxid,
    snapshot_digest: Option<(Zxid, u64)>,
    fit: Fit,
}

/// What is known of how the tree fits the transactions past the horizon.
enum Fit {
    /// The replay began before any transaction, so each must find its nodes.
    Whole,
    /// Every digest must be right.
    Exact,
    /// The snapshot does not say when its writing ended. The first right digest will.
    Unknown { first_mismatch: Option<ReadError> },
}

impl Replay {
    pub fn from_nothing(directory: PathBuf, options: &Options) -> Self {
        Self::new(Database::fresh(options), directory, Zxid::ZERO, Fit::Whole)
    }

    /// `zxid` is in the snapshot's name.
    pub fn from_snapshot(snapshot: Snapshot, path: PathBuf, zxid: Zxid) -> Result<Self, ReadError> {
        let Snapshot { mut database, horizon, digest, .. } = snapshot;
        database.add_system_nodes();
        let horizon = horizon.max(zxid);
        let snapshot_digest = digest.filter(|(at, _)| *at == horizon);
        let fit = match snapshot_digest {
            _ if horizon == Zxid::ZERO => Fit::Whole,
            Some(_) => Fit::Exact,
            None => Fit::Unknown { first_mismatch: None },
        };
        let mut replay = Self { horizon, snapshot_digest, ..Self::new(database, path, zxid, fit) };
        replay.check_snapshot_digest()?;
        Ok(replay)
    }

    fn new(database: Database, origin: PathBuf, last: Zxid, fit: Fit) -> Self {
        Self {
            database,
            last,
            transactions: 0,
            digests_checked: 0,
            previous: origin.clone(),
            origin,
            horizon: last,
            snapshot_digest: None,
            fit,
        }
    }

    /// Applies what the log holds beyond the history so far.
    pub fn read(&mut self, log: &mut LogReader<impl DiskFile>) -> Result<(), ReadError> {
        let (path, before) = (log.path().to_owned(), self.last);
        while let Some(record) = log.next_record()? {
            // A follower may log a transaction twice, and 3.9 an error under the last one's zxid.
            if record.stamp.zxid > self.last {
                self.apply(&record, &path, self.last > before)?;
            }
        }
        if self.last > before {
            self.previous = path;
        }
        Ok(())
    }

    fn apply(
        &mut self,
        record: &Record<'_>,
        path: &Path,
        is_continued: bool,
    ) -> Result<(), ReadError> {
        let (reached, zxid) = (self.last, record.stamp.zxid);
        if zxid != reached.next() && (zxid.epoch() == reached.epoch() || zxid.counter() != 1) {
            let previous = if is_continued { path } else { &self.previous }.into();
            return Err(ReadError::Gap { path: path.into(), found: zxid, previous, reached });
        }
        if self.database.apply(record).is_err() && matches!(self.fit, Fit::Whole) {
            return Err(ReadError::Misfit { path: path.into(), zxid });
        }
        self.last = zxid;
        self.transactions += 1;
        self.check_snapshot_digest()?;
        let Some(recorded) = record.digest.filter(|_| zxid >= self.horizon) else { return Ok(()) };
        let mismatch = || ReadError::Digest { path: path.into(), zxid };
        match (self.database.has_digest(recorded), &mut self.fit) {
            (false, Fit::Unknown { first_mismatch }) => {
                first_mismatch.get_or_insert_with(mismatch);
                return Ok(());
            }
            (false, _) => return Err(mismatch()),
            (true, Fit::Unknown { .. }) => self.fit = Fit::Exact,
            (true, _) => {}
        }
        self.digests_checked += 1;
        Ok(())
    }

    fn check_snapshot_digest(&mut self) -> Result<(), ReadError> {
        if let Some((zxid, recorded)) = self.snapshot_digest.take_if(|(at, _)| *at == self.last) {
            if !self.database.has_digest(recorded) {
                return Err(ReadError::Digest { path: self.origin.clone(), zxid });
            }
            self.digests_checked += 1;
        }
        Ok(())
    }

    /// Call after the last log.
    pub fn check_settled(&mut self) -> Result<(), ReadError> {
        match &mut self.fit {
            Fit::Unknown { first_mismatch } => first_mismatch.take().map_or(Ok(()), Err),
            Fit::Whole | Fit::Exact => Ok(()),
        }
    }
}
