//! Reads all of a server's files and lists what is wrong with them. It writes nothing.

use zabra_wal::{Disk, Error as LogError, Reader, TornTail};

use super::recovery::{apply_batch, batch_of};
use super::snapshots::{list_snapshots, load_snapshot, snapshot_name};
use super::{Disks, StorageError, promise_file};
use crate::proto::Zxid;
use crate::state::State;
use crate::tree::PathHasher;
use crate::zab::{Promise, Standing};

/// Stricter than a start, which reads only the newest sound snapshot and the log after it.
#[derive(Default)]
pub struct Audit {
    pub promise: Option<Promise>,
    /// The zxid and the node count of each sound snapshot, oldest first.
    pub snapshots: Vec<(Zxid, usize)>,
    /// The log, as far as it is sound.
    pub log: Option<LogSummary>,
    /// The state's zxid and node count after the replay, if nothing stopped it.
    pub replayed: Option<(Zxid, usize)>,
    pub damage: Vec<StorageError>,
}

pub struct LogSummary {
    pub follows: Zxid,
    pub last: Zxid,
    pub transactions: u64,
    pub torn_tail: Option<TornTail>,
}

impl Audit {
    /// Fails only for what is not damage, such as a file that may not be read.
    pub fn take<D: Disk>(disks: &Disks<D>, hasher: PathHasher) -> Result<Self, StorageError> {
        Ok(Self::take_with_state(disks, hasher)?.0)
    }

    /// With the state at the very end of the log, if that could be read.
    pub fn take_with_state<D: Disk>(
        disks: &Disks<D>,
        hasher: PathHasher,
    ) -> Result<(Self, Option<State>), StorageError> {
        let mut audit = Self::default();
        let promise = audit.note(promise_file::read(&disks.state))?;
        audit.promise = promise.flatten();
        // Opened first, so that a live server's purge cannot pass for a gap.
        let reader = Reader::open(disks.log.clone());
        let state = audit.load_snapshots(&disks.state, hasher)?;
        let reader = match reader {
            Err(LogError::NoLog { .. }) if matches!(promise, Some(None)) => {
                return Ok((audit, None));
            }
            Err(LogError::NoLog { directory }) => Err(StorageError::Lost { path: directory }),
            reader => reader.map_err(StorageError::from),
        };
        let read = reader.and_then(|reader| audit.read_log(reader, state, &disks.log));
        let state = audit.note(read)?;
        let has_records = audit.log.as_ref().is_some_and(|log| log.last > log.follows);
        if has_records && matches!(promise_file::read(&disks.state), Ok(None)) {
            audit.damage.push(StorageError::Lost { path: disks.state.path(promise_file::NAME) });
        }
        Ok((audit, state))
    }

    /// Whether an earlier start found damage, which no peer has repaired since.
    pub fn awaits_repair(&self) -> bool {
        self.promise.is_some_and(|promise| promise.standing == Standing::Damaged)
    }

    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && !self.awaits_repair()
    }

    fn note<T>(&mut self, result: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
        match result {
            Err(error) if error.is_damage() => {
                self.damage.push(error);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Returns the state in the newest sound one.
    fn load_snapshots(
        &mut self,
        disk: &impl Disk,
        hasher: PathHasher,
    ) -> Result<State, StorageError> {
        let mut newest = None;
        for zxid in list_snapshots(disk)? {
            let state = match load_snapshot(disk, &snapshot_name(zxid), hasher) {
                Err(StorageError::Disk(purged)) if purged.is_not_found() => None,
                loaded => self.note(loaded)?,
            };
            if let Some(state) = state {
                self.snapshots.insert(0, (zxid, state.tree().node_count()));
                newest.get_or_insert(state);
            }
        }
        Ok(newest.unwrap_or_else(|| State::new(hasher)))
    }

    fn read_log<D: Disk>(
        &mut self,
        mut reader: Reader<D>,
        mut state: State,
        disk: &D,
    ) -> Result<State, StorageError> {
        let (follows, reached) = (Zxid(reader.follows()), state.zxid());
        let is_connected = follows <= reached;
        if !is_connected {
            self.damage.push(StorageError::Gap { path: disk.directory(), follows, reached });
        }
        let log = self.log.insert(LogSummary {
            follows,
            last: follows,
            transactions: 0,
            torn_tail: None,
        });
        while let Some(entry) = reader.next()? {
            let batch = batch_of(entry.record)?;
            if batch.previous == state.zxid() {
                apply_batch(&mut state, &batch)?;
            }
            log.last = batch.last;
            log.transactions += batch.zxids().count() as u64;
        }
        log.torn_tail = reader.torn_tail().cloned();
        self.replayed = is_connected.then(|| (state.zxid(), state.tree().node_count()));
        Ok(state)
    }
}
