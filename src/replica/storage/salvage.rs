//! Makes a damaged directory one that a server starts from, at the price of what cannot be reached.
//!
//! The history that is kept goes into a snapshot before any of the log is moved. So after a crash
//! at any point, a server either refuses to start or has all of it, and a second salvage keeps the
//! same history.

use zabra_wal::{Disk, Log, Remains};

use super::recovery::{SET_ASIDE, apply_batch, batch_of, newest_snapshot};
use super::snapshots::{list_snapshots, snapshot_name, snapshot_zxid, write_snapshot};
use super::{Audit, Disks, StorageError, promise_file};
use crate::proto::Zxid;
use crate::state::State;
use crate::tree::PathHasher;
use crate::zab::{Promise, Standing};

/// A plan. Nothing is written until it is carried out.
pub struct Salvage {
    /// The newest sound snapshot, and every transaction that follows it without a break.
    pub kept: State,
    /// The time of the last kept transaction, if the log still has it.
    pub kept_unix_ms: Option<i64>,
    pub loss: Loss,
    /// Above every epoch of which the files have a trace.
    pub epoch: u32,
    promise: Option<Promise>,
    sound_snapshots: Vec<Zxid>,
}

/// What is known of the history after the kept part. The damage may hide more.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// How many transactions can be read but not applied.
    pub readable: u64,
    /// The first and the last of them, with their times.
    pub span: Option<[(Zxid, i64); 2]>,
    /// The highest zxid that a record or a damaged snapshot's name shows, if it is not kept.
    pub highest: Option<Zxid>,
}

impl Salvage {
    pub fn plan<D: Disk>(
        disks: &Disks<D>,
        audit: &Audit,
        hasher: PathHasher,
    ) -> Result<Self, StorageError> {
        // A log that a start has set aside is history only until the server is repaired.
        let logs: &[&str] = if audit.awaits_repair() { &["", SET_ASIDE] } else { &[""] };
        let mut unusable = Vec::new();
        let kept = loop {
            let mut state = newest_snapshot(&disks.state, hasher)?.0;
            match replay(&disks.log, logs, &unusable, &mut state)? {
                Some(key) => unusable.push(key),
                None => break state,
            }
        };
        let mut plan = Self {
            kept,
            kept_unix_ms: None,
            loss: Loss::default(),
            epoch: 0,
            promise: audit.promise,
            sound_snapshots: audit.snapshots.iter().map(|(zxid, _)| *zxid).collect(),
        };
        for prefix in logs {
            plan.count_loss(Remains::open(disks.log.clone(), prefix)?)?;
        }
        let names = disks.state.list()?;
        let named = names.iter().filter_map(|name| {
            logs.iter().find_map(|prefix| snapshot_zxid(name.strip_prefix(prefix)?))
        });
        let highest = named
            .chain(plan.loss.highest)
            .chain(audit.log.as_ref().map(|log| log.last))
            .fold(plan.kept.zxid(), Zxid::max);
        plan.loss.highest = (highest > plan.kept.zxid()).then_some(highest);
        let promised = audit.promise.map_or(0, |promise| promise.epoch);
        plan.epoch = highest.epoch().max(promised).saturating_add(1);
        Ok(plan)
    }

    /// Put before the names of the files that are replaced. No server removes such files.
    pub fn prefix(&self) -> String {
        format!("salvaged-{}-", self.epoch)
    }

    /// The caller holds the locks of both directories, and has since before the audit.
    pub fn carry_out<D: Disk>(
        &self,
        disks: &Disks<D>,
        options: zabra_wal::Options,
    ) -> Result<(), StorageError> {
        let aside = |name: &str| format!("{}{name}", self.prefix());
        if let Some(bytes) = disks.state.read_file(promise_file::NAME, 4096)? {
            disks.state.replace_file(&aside(promise_file::NAME), &bytes)?;
        }
        // The epoch goes first, since the files that show it are about to be moved.
        let standing = self.promise.map_or(Standing::Sound, |promise| promise.standing);
        promise_file::write(&disks.state, Promise { epoch: self.epoch, standing })?;

        for zxid in list_snapshots(&disks.state)? {
            if !self.sound_snapshots.contains(&zxid) {
                disks.state.rename(&snapshot_name(zxid), &aside(&snapshot_name(zxid)))?;
            }
        }
        disks.state.sync()?;
        let zxid = self.kept.zxid();
        if zxid != Zxid::ZERO && !self.sound_snapshots.contains(&zxid) {
            write_snapshot(&disks.state, &self.kept)?;
        }

        for name in disks.log.list()?.iter().filter(|name| zabra_wal::is_log_file(name)) {
            disks.log.rename(name, &aside(name))?;
        }
        disks.log.sync()?;
        Log::create(disks.log.clone(), options, zxid.0)?;
        promise_file::write(&disks.state, Promise { epoch: self.epoch, standing: Standing::Sound })
    }

    fn count_loss(&mut self, mut remains: Remains<impl Disk>) -> Result<(), StorageError> {
        let Self { kept, kept_unix_ms, loss, .. } = self;
        while let Some(entry) = remains.next()? {
            let key = Zxid(entry.record.key);
            if key == kept.zxid() {
                *kept_unix_ms = batch_of(entry.record).ok().map(|batch| batch.unix_ms);
            }
            // Two logs may hold the same record.
            if key <= loss.highest.unwrap_or(kept.zxid()) {
                continue;
            }
            loss.highest = Some(key);
            if let Ok(batch) = batch_of(entry.record) {
                loss.readable += batch.zxids().count() as u64;
                loss.span.get_or_insert([(batch.first, batch.unix_ms); 2])[1] =
                    (key, batch.unix_ms);
            }
        }
        Ok(())
    }
}

/// Applies each record that continues the state. Returns the key of one that spoilt it instead.
fn replay(
    disk: &impl Disk,
    logs: &[&str],
    unusable: &[u64],
    state: &mut State,
) -> Result<Option<u64>, StorageError> {
    loop {
        let before = state.zxid();
        for prefix in logs {
            let mut remains = Remains::open(disk.clone(), prefix)?;
            while let Some(entry) = remains.next()? {
                let record = entry.record;
                if record.previous == state.zxid().0
                    && !unusable.contains(&record.key)
                    && batch_of(record).and_then(|batch| apply_batch(state, &batch)).is_err()
                {
                    return Ok(Some(record.key));
                }
            }
        }
        // Either of two logs may continue the other.
        if logs.len() == 1 || state.zxid() == before {
            return Ok(None);
        }
    }
}
