//! Start-up: the newest sound snapshot, plus as much of the log as is known to be committed.
//!
//! | Found | Decision |
//! |---|---|
//! | No files | Blank: a new server, or a wiped one |
//! | The newest snapshot is damaged, but an older one and the log cover it | Use those |
//! | The log does not pass through the snapshot | An install was cut short: finish it |
//! | Flushed data is gone or altered, in an ensemble | Set the log aside; vote again after repair |
//! | The same, with no peer to repair from | Refuse to start, and change nothing |

use std::collections::VecDeque;

use bytes::Bytes;
use zabra_wal::{Disk, Log, Record};

use super::snapshots::{UNFINISHED, list_snapshots, load_snapshot, snapshot_name};
use super::{Disks, FileWorker, LogWriter, StorageError, promise_file};
use crate::config::{Membership, ServerId};
use crate::proto::Zxid;
use crate::replica::txns::groups_of;
use crate::state::State;
use crate::tree::PathHasher;
use crate::zab::{Batch, Checkpoint, Promise, Recovered, Standing, membership_in};

/// Put before the names of files that are kept only for the operator.
pub(super) const SET_ASIDE: &str = "damaged-";

pub struct RecoveryOptions {
    pub hasher: PathHasher,
    pub log: zabra_wal::Options,
    pub retained_snapshots: usize,
    /// How much old history is read for a follower at a time.
    pub fetch_bytes: usize,
    /// Whether the other voters in the file are a quorum, from which lost data can be had again.
    pub can_repair: bool,
    /// With dynamic membership: this server's id, and the version in its file. The membership in
    /// the history then overrules `can_repair`, unless damage has left only an older one.
    pub dynamic: Option<(ServerId, u64)>,
    /// The operator vouches that a server that is empty, or merely imported, has lost nothing.
    pub is_new: bool,
}

pub struct Opened<D: Disk> {
    pub state: State,
    pub recovered: Recovered,
    /// What was replayed on top of the snapshot.
    pub replayed_bytes: u64,
    pub log_writer: LogWriter<D>,
    pub file_worker: FileWorker<D>,
}

/// The state as far as it has been rebuilt.
struct Replay {
    state: State,
    unapplied: VecDeque<Batch>,
    bytes: u64,
    /// Cleared if the log turns out not to pass through the snapshot.
    is_connected: bool,
}

pub fn recover<D: Disk>(
    disks: &Disks<D>,
    options: &RecoveryOptions,
) -> Result<Opened<D>, StorageError> {
    // The process may have died between a renaming and the directory's flush.
    disks.state.sync()?;
    let (state, mut damaged) = newest_snapshot(&disks.state, options.hasher)?;
    let mut replay = Replay::new(state);
    let stored = promise_file::read(&disks.state);
    let stored_promise = stored.as_ref().ok().copied().flatten();

    let opened = stored.and_then(|stored| {
        let log = replay.open_log(disks, options, stored.is_some(), &mut damaged)?;
        let standing = if options.is_new { Standing::Sound } else { Standing::Blank };
        let mut promise = stored.unwrap_or(Promise { epoch: replay.last().epoch(), standing });
        let is_bare_import = replay.state.is_imported() && replay.unapplied.is_empty();
        if options.is_new && is_bare_import && promise.standing == Standing::Blank {
            promise.standing = Standing::Sound;
            promise_file::write(&disks.state, promise)?;
        }
        Ok((log, promise))
    });
    let (log, promise) = match opened {
        Err(error) if error.is_damage() && replay.can_repair(options) => {
            tracing::error!("{error}; this server will not vote until its peers have repaired it");
            let epoch = stored_promise.map_or(replay.last().epoch(), |promise| promise.epoch);
            let promise = Promise { epoch, standing: Standing::Damaged };
            promise_file::write(&disks.state, promise)?;
            set_log_aside(&disks.log, stored_promise)?;
            replay = Replay::new(newest_snapshot(&disks.state, options.hasher)?.0);
            (Log::create(disks.log.clone(), options.log, replay.last().0)?, promise)
        }
        opened => opened?,
    };
    for (zxid, _) in damaged {
        let name = snapshot_name(zxid);
        disks.state.rename(&name, &format!("{SET_ASIDE}{name}"))?;
    }
    for name in disks.state.list()?.iter().filter(|name| name.ends_with(UNFINISHED)) {
        disks.state.remove(name)?;
    }

    let Replay { state, unapplied, bytes, .. } = replay;
    let applied = Checkpoint { zxid: state.zxid(), digest: state.digest() };
    Ok(Opened {
        state,
        recovered: Recovered { promise, applied, unapplied },
        replayed_bytes: bytes,
        log_writer: LogWriter::new(log, disks.state.clone()),
        file_worker: FileWorker::new(disks.clone(), options),
    })
}

/// Snapshots that could not be loaded, newest first.
type DamagedSnapshots = Vec<(Zxid, Option<StorageError>)>;

pub(super) fn newest_snapshot(
    disk: &impl Disk,
    hasher: PathHasher,
) -> Result<(State, DamagedSnapshots), StorageError> {
    let mut damaged = Vec::new();
    for zxid in list_snapshots(disk)? {
        match load_snapshot(disk, &snapshot_name(zxid), hasher) {
            Err(error) if error.is_damage() => {
                tracing::warn!("{error}");
                damaged.push((zxid, Some(error)));
            }
            loaded => return Ok((loaded?, damaged)),
        }
    }
    Ok((State::new(hasher), damaged))
}

/// Keeps the log of the latest incident, for the day when every server is damaged at once.
fn set_log_aside(disk: &impl Disk, before: Option<Promise>) -> Result<(), StorageError> {
    let names = disk.list()?;
    if before.is_none_or(|promise| promise.standing != Standing::Damaged) {
        for name in names.iter().filter(|name| name.starts_with(SET_ASIDE)) {
            disk.remove(name)?;
        }
    }
    let kept = disk.list()?;
    for name in names.iter().filter(|name| zabra_wal::is_log_file(name)) {
        let aside = format!("{SET_ASIDE}{name}");
        if !kept.contains(&aside) {
            disk.rename(name, &aside)?;
        }
    }
    Ok(disk.sync()?)
}

/// The batch that a record of the log holds.
pub fn batch_of(record: Record<'_>) -> Result<Batch, StorageError> {
    let batch = Batch::decode(Bytes::copy_from_slice(record.payload)).ok();
    batch
        .filter(|batch| (batch.previous.0, batch.last.0) == (record.previous, record.key))
        .ok_or(StorageError::Malformed(Zxid(record.key)))
}

/// After an error the state holds part of the batch, and is of no use.
pub(super) fn apply_batch(state: &mut State, batch: &Batch) -> Result<(), StorageError> {
    let mut groups = groups_of(batch);
    while let Some(group) = groups.next(state).map_err(|_| StorageError::Malformed(batch.last))? {
        group.iter().try_for_each(|(stamp, txn)| state.apply(*stamp, txn, &mut (), None))?;
    }
    Ok(())
}

impl Replay {
    fn new(state: State) -> Self {
        Self { state, unapplied: VecDeque::new(), bytes: 0, is_connected: true }
    }

    fn last(&self) -> Zxid {
        self.unapplied.back().map_or(self.state.zxid(), |batch| batch.last)
    }

    fn can_repair(&self, options: &RecoveryOptions) -> bool {
        let Some((own, file_version)) = options.dynamic else { return options.can_repair };
        let pending = self.unapplied.iter().filter_map(membership_in);
        let logged: Vec<Membership> = self.state.membership().into_iter().chain(pending).collect();
        if logged.last().is_none_or(|latest| latest.version < file_version) {
            return options.can_repair;
        }
        logged.iter().all(|membership| membership.is_quorum(|id| id != own))
    }

    fn open_log<D: Disk>(
        &mut self,
        disks: &Disks<D>,
        options: &RecoveryOptions,
        has_promise: bool,
        damaged: &mut DamagedSnapshots,
    ) -> Result<Log<D>, StorageError> {
        let start = self.state.zxid();
        let opened = Log::open(disks.log.clone(), options.log, start.0, |r| self.visit(r))?;
        let mut newest_damage = damaged.first_mut().and_then(|(_, error)| error.take());
        let Some((mut log, found)) = opened else {
            // The log is made before any promise is.
            let lost = has_promise.then(|| StorageError::Lost { path: disks.log.directory() });
            return match lost.or(newest_damage) {
                Some(error) => Err(error),
                None => Ok(Log::create(disks.log.clone(), options.log, start.0)?),
            };
        };
        let (follows, last) = (Zxid(found.follows), Zxid(found.last_key));
        if follows > start {
            let gap = || StorageError::Gap { path: disks.log.directory(), follows, reached: start };
            return Err(newest_damage.take().unwrap_or_else(gap));
        }
        // A promise is made before any record is.
        if !has_promise && last > follows {
            return Err(StorageError::Lost { path: disks.state.path(promise_file::NAME) });
        }
        if let Some(tail) = found.torn_tail {
            let (path, offset) = (tail.path, tail.offset);
            tracing::info!("cut unacknowledged writes from {path:?} at offset {offset}");
        }
        if last != self.last() {
            tracing::info!("finishing the installation of the snapshot at {start}");
            log.restart_after(start.0)?;
        }
        Ok(log)
    }

    /// The tree cannot undo, so a batch is applied only once a later one says that it committed.
    fn visit(&mut self, record: Record<'_>) -> Result<(), StorageError> {
        self.is_connected &= record.previous == self.last().0;
        if !self.is_connected {
            return Ok(());
        }
        let batch = batch_of(record)?;
        while let Some(earlier) = self.unapplied.pop_front_if(|b| b.last <= batch.committed) {
            apply_batch(&mut self.state, &earlier)?;
            self.bytes += earlier.bytes().len() as u64;
        }
        self.unapplied.push_back(batch);
        Ok(())
    }
}
