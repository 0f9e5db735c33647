//! Replays logs over a snapshot, and checks that the history has no gap and the right digests.

use std::path::{Path, PathBuf};

use zabra_wal::DiskFile;

use super::database::Database;
use super::forecast::{self, Mistake};
use super::snapshot::Snapshot;
use super::txn::Record;
use super::{LogReader, Options, ReadError};
use crate::proto::Zxid;

pub(super) struct Replay {
    pub database: Database,
    pub last: Zxid,
    pub transactions: u64,
    pub digests_checked: u64,
    /// The nodes whose lists the snapshot lacks. The log may yet give them theirs.
    pub lost_acls: Vec<Vec<u8>>,
    /// The snapshot, for complaints.
    origin: PathBuf,
    /// The last file that took the history further.
    previous: PathBuf,
    /// Up to here the snapshot may be ahead of the replay.
    pub horizon: Zxid,
    snapshot_digest: Option<(Zxid, u64)>,
    /// The replay began before any transaction, so each must find its nodes.
    is_whole: bool,
    trust: Trust,
    begun: Zxid,
    /// Where each epoch before the present one ended.
    epoch_ends: Vec<Zxid>,
    /// The latest transaction whose digest was found right.
    proven: Zxid,
}

/// What a wrong digest in the log means. A right one ends any doubt.
enum Trust {
    /// The data is wrong.
    Full,
    /// The tree may still be ahead of the replay, or ZooKeeper's forecasts may be off. If no right
    /// digest follows, the first wrong one stands.
    Doubted { first_mismatch: Option<ReadError> },
    /// ZooKeeper's forecasts are known to be off.
    Suspended,
}

impl Replay {
    pub fn from_nothing(directory: PathBuf, options: &Options) -> Self {
        Self::new(Database::fresh(options), directory, Zxid::ZERO)
    }

    /// `zxid` is in the snapshot's name.
    pub fn from_snapshot(snapshot: Snapshot, path: PathBuf, zxid: Zxid) -> Result<Self, ReadError> {
        let Snapshot { mut database, horizon, digest, lost_acls } = snapshot;
        database.add_system_nodes();
        let horizon = horizon.max(zxid);
        let snapshot_digest = digest.filter(|(at, _)| *at == horizon);
        // Only its digest says when the writing of a snapshot ended.
        let is_whole = horizon == Zxid::ZERO;
        let is_known = is_whole || snapshot_digest.is_some();
        let trust = if is_known { Trust::Full } else { Trust::Doubted { first_mismatch: None } };
        let begun = Self::new(database, path, zxid);
        let mut replay = Self { lost_acls, horizon, snapshot_digest, is_whole, trust, ..begun };
        replay.check_snapshot_digest()?;
        Ok(replay)
    }

    fn new(database: Database, origin: PathBuf, last: Zxid) -> Self {
        Self {
            database,
            last,
            transactions: 0,
            digests_checked: 0,
            lost_acls: Vec::new(),
            previous: origin.clone(),
            origin,
            horizon: last,
            snapshot_digest: None,
            is_whole: true,
            trust: Trust::Full,
            begun: last,
            epoch_ends: Vec::new(),
            proven: Zxid::ZERO,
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
        // An epoch begins at 1, or in 3.9 with an error at 0.
        if zxid != reached.next() && (zxid.epoch() == reached.epoch() || zxid.counter() > 1) {
            let previous = if is_continued { path } else { &self.previous }.into();
            return Err(ReadError::Gap { path: path.into(), found: zxid, previous, reached });
        }
        if self.database.apply(record).is_err() && self.is_whole {
            return Err(ReadError::Misfit { path: path.into(), zxid });
        }
        if zxid.epoch() != reached.epoch() {
            self.epoch_ends.push(reached);
        }
        self.last = zxid;
        self.transactions += 1;
        self.check_snapshot_digest()?;
        match record.digest {
            Some(recorded) if zxid >= self.horizon => self.check_digest(record, recorded, path),
            _ => Ok(()),
        }
    }

    fn check_digest(
        &mut self,
        record: &Record<'_>,
        recorded: u64,
        path: &Path,
    ) -> Result<(), ReadError> {
        if self.database.has_digest(recorded) {
            self.trust = Trust::Full;
            self.proven = record.stamp.zxid;
            self.digests_checked += 1;
            return Ok(());
        }
        let mismatch = || ReadError::Digest { path: path.into(), zxid: record.stamp.zxid };
        match (&mut self.trust, forecast::mistake(&self.database, record, recorded)) {
            (Trust::Suspended, _) | (_, Some(Mistake::Proven)) => self.trust = Trust::Suspended,
            (Trust::Doubted { first_mismatch }, _) => {
                first_mismatch.get_or_insert_with(mismatch);
            }
            (Trust::Full, Some(Mistake::Possible)) => {
                self.trust = Trust::Doubted { first_mismatch: Some(mismatch()) };
            }
            (Trust::Full, None) => return Err(mismatch()),
        }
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

    /// Whether the replay is sure to hold all that a snapshot named `zxid` did. A follower logs
    /// nothing of what its leader's snapshot brings, and between epochs that leaves no visible gap.
    pub fn covers(&self, zxid: Zxid, options: &Options) -> bool {
        let mut ends = self.epoch_ends.iter().chain([&self.last]);
        let was_replayed =
            zxid.counter() > 0 && ends.any(|end| end.epoch() == zxid.epoch() && *end >= zxid);
        zxid <= self.begun || was_replayed || options.check_digests && self.proven > zxid
    }

    /// Call after the last log.
    pub fn check_settled(&mut self) -> Result<(), ReadError> {
        match &mut self.trust {
            Trust::Doubted { first_mismatch } => first_mismatch.take().map_or(Ok(()), Err),
            Trust::Full | Trust::Suspended => Ok(()),
        }
    }
}
