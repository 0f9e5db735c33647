//! The threads beside the loops, as in `runtime::workers` and `runtime::peers`.

use std::collections::VecDeque;
use std::time::Duration;

use zabra::proto::Zxid;
use zabra::replica::Dial;
use zabra::replica::storage::{
    FileJob, FileResult, FileWorker, LogJob, LogWriter, StorageError, load_snapshot, snapshot_zxid,
};
use zabra::zab::{Fetched, LogOp};
use zabra_wal::{Disk, Housekeeper, MemDisk};

use super::process::Process;
use crate::world::agenda::{Thread, Time, ms};
use crate::world::network::{Socket, Unreachable};
use crate::world::shape::{QUORUM_TIMEOUT, id_of};
use crate::world::{Env, Seen};

const SEAL_AFTER: Duration = ms(100);
const FULL_DISK_RETRY: Duration = ms(1000);
const SHORTEST_REDIAL: Duration = ms(5);
const LONGEST_REDIAL: Duration = ms(100);

pub struct LogThread {
    pub writer: LogWriter<MemDisk>,
    jobs: Vec<LogJob>,
    /// While a flush is under way: the batches and the number of promises that it covers.
    flushing: Option<(Vec<Zxid>, usize)>,
    last_flush: Time,
    housekeeper: Option<Housekeeper<MemDisk>>,
    pub flushed: u64,
    pub unflushed_promises: usize,
}

impl LogThread {
    pub fn new(writer: LogWriter<MemDisk>) -> Self {
        Self {
            writer,
            jobs: Vec::new(),
            flushing: None,
            last_flush: Time::ZERO,
            housekeeper: None,
            flushed: 0,
            unflushed_promises: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.flushing.is_some() || !self.jobs.is_empty()
    }
}

pub struct FileThread {
    worker: FileWorker<MemDisk>,
    jobs: VecDeque<FileJob>,
    disk: MemDisk,
    /// A fault may have hit a snapshot while it was being written.
    pub may_be_spoiled: bool,
    slices: usize,
    pub results: Vec<FileResult>,
}

impl FileThread {
    pub fn new(worker: FileWorker<MemDisk>, disk: MemDisk) -> Self {
        Self {
            worker,
            disk,
            may_be_spoiled: false,
            jobs: VecDeque::new(),
            slices: 0,
            results: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Dialer {
    is_wanted: bool,
    not_before: Time,
    pause: Duration,
    pub connected: Vec<Socket>,
}

impl Process {
    /// Returns whether the replica has just installed a snapshot.
    pub fn hand_out_work(&mut self, env: &mut Env) -> bool {
        let (mut is_installed, epoch) = (false, self.replica.zab().promise().epoch);
        if !self.replica.work.log.is_empty() && !self.log.is_busy() {
            self.ring(Thread::Log, env);
        }
        for job in self.replica.work.log.drain(..) {
            match &job {
                LogJob::Op(LogOp::Append(batch)) => env.oracle.on_logged(self.number, epoch, batch),
                LogJob::Op(LogOp::TruncateAfter(_)) => env.coverage.count(Seen::Truncation),
                LogJob::Op(LogOp::Promise(_)) => self.log.unflushed_promises += 1,
                LogJob::Op(LogOp::Install { .. }) => {
                    env.coverage.count(Seen::SnapshotInstalled);
                    is_installed = true;
                }
                LogJob::Release(_) => {}
            }
            self.log.jobs.push(job);
        }
        if self.replica.zab().leader() == Some(id_of(self.number)) {
            env.oracle.on_leading(self.number, epoch);
        }
        if !self.replica.work.files.is_empty() && self.files.jobs.is_empty() {
            self.wait_for_disk(Thread::Files, env);
        }
        self.files.jobs.extend(self.replica.work.files.drain(..));
        // An operator gives a removed server a file that names it before starting it again.
        if let Some(membership) = self.replica.work.membership.take()
            && env.shape.writes_files
            && membership.members.contains_key(&id_of(self.number))
        {
            env.shape.files.insert(self.number, (*membership).clone());
        }
        for Dial { peer, endpoints } in std::mem::take(&mut self.replica.work.dial) {
            let dialer = &mut self.dialers[peer.0 as usize];
            (dialer.is_wanted, dialer.pause) = (endpoints.is_some(), SHORTEST_REDIAL);
            self.ring(Thread::Dialer, env);
        }
        is_installed
    }

    fn wait_for_disk(&self, thread: Thread, env: &mut Env) {
        env.agenda.wake_in(self.actor(thread), env.dice.delay(env.shape.disk));
    }

    /// Time passes between the writes and their flush, so that a crash can fall there.
    pub fn write_log(&mut self, env: &mut Env) -> Result<(), StorageError> {
        if let Some((batches, promises)) = self.log.flushing.take() {
            self.log.flushed = self.log.writer.flush()?;
            self.log.last_flush = env.agenda.now;
            self.log.unflushed_promises -= promises;
            batches.into_iter().for_each(|last| env.oracle.on_flushed(self.number, last));
            self.ring(Thread::Loop(0), env);
        }
        if self.log.housekeeper.is_none()
            && let Some(housekeeper) = self.log.writer.housekeeping()
        {
            self.log.housekeeper = Some(housekeeper);
            self.wait_for_disk(Thread::Housekeeper, env);
        }
        if !self.log.jobs.is_empty() {
            let (batches, promises) = self.log.flushing.insert(Default::default());
            for job in self.log.jobs.drain(..) {
                match &job {
                    LogJob::Op(LogOp::Append(batch)) => batches.push(batch.last),
                    LogJob::Op(LogOp::Promise(_)) => *promises += 1,
                    _ => {}
                }
                self.log.writer.write(job)?;
            }
            self.wait_for_disk(Thread::Log, env);
        } else if env.agenda.now >= self.log.last_flush + SEAL_AFTER {
            self.log.writer.seal()?;
        } else if !self.is_sealed() {
            env.agenda.wake_at(self.actor(Thread::Log), self.log.last_flush + SEAL_AFTER);
        }
        Ok(())
    }

    pub fn keep_house(&mut self, env: &mut Env) -> Result<(), StorageError> {
        let Some(housekeeper) = self.log.housekeeper.take() else { return Ok(()) };
        match housekeeper.run().map_err(StorageError::from) {
            Err(error) if error.is_disk_full() => {
                self.log.housekeeper = Some(housekeeper);
                env.agenda.wake_in(self.actor(Thread::Housekeeper), FULL_DISK_RETRY);
                Ok(())
            }
            result => result,
        }
    }

    pub fn run_file_job(&mut self, env: &mut Env) {
        let Some(job) = self.files.jobs.pop_front() else { return };
        let published = if let FileJob::Publish(zxid) = job { Some(zxid) } else { None };
        if let Some(result) = self.files.worker.run(job) {
            match result {
                FileResult::SliceWritten => self.files.slices += 1,
                FileResult::Published(released) => {
                    let seen = released.map_or(Seen::SnapshotFailed, |_| Seen::SnapshotTaken);
                    env.coverage.count(seen);
                    if std::mem::take(&mut self.files.slices) > 1 && released.is_some() {
                        env.coverage.count(Seen::SnapshotInSlices);
                        self.check_snapshot(published.expect("that was the job"), env);
                    }
                }
                FileResult::Fetched(_, Fetched::Batches(_)) => {
                    env.coverage.count(Seen::CatchUpFromDisk);
                }
                _ => {}
            }
            self.files.results.push(result);
            self.ring(Thread::Loop(0), env);
        }
        if !self.files.jobs.is_empty() {
            self.wait_for_disk(Thread::Files, env);
        }
    }

    /// Writes may have overtaken the scan, and few snapshots live to be loaded by a recovery.
    fn check_snapshot(&self, zxid: Zxid, env: &mut Env) {
        let names = self.files.disk.list().expect("a list cannot fail");
        let name = names.iter().find(|name| snapshot_zxid(name) == Some(zxid));
        let hasher = *self.exchange.read().tree().hasher();
        match load_snapshot(&self.files.disk, name.expect("it was published"), hasher) {
            Ok(state) => env.compare_contents(self.number, &state),
            Err(error) if self.files.may_be_spoiled => tracing::info!("{error}"),
            Err(error) => panic!("bad snapshot: server {} says: {error}", self.number),
        }
    }

    pub fn dial(&mut self, env: &mut Env) {
        let (me, first_loop) = (self.actor(Thread::Dialer), self.actor(Thread::Loop(0)));
        let now = env.agenda.now;
        for (peer, dialer) in self.dialers.iter_mut().enumerate() {
            if dialer.is_wanted && now >= dialer.not_before {
                let wait = match env.connect(first_loop, peer) {
                    Ok(socket) => {
                        dialer.is_wanted = false;
                        dialer.connected.push(socket);
                        env.ring(first_loop);
                        LONGEST_REDIAL
                    }
                    Err(Unreachable::Refused) => dialer.pause,
                    Err(Unreachable::NoAnswer) => QUORUM_TIMEOUT + dialer.pause,
                };
                dialer.not_before = now + wait;
                dialer.pause = LONGEST_REDIAL.min(2 * dialer.pause);
            }
            if dialer.is_wanted {
                env.agenda.wake_at(me, dialer.not_before);
            }
        }
    }
}
