//! The threads that wait for the disk: for the log, its segments, snapshots and removed files.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crossbeam::queue::ArrayQueue;
use zabra_wal::{Housekeeper, OsDisk};

use super::courtesy::Courtesy;
use super::failure::Failure;
use super::mailbox::{Letter, Mailbox};
use super::server::Ending;
use super::spawn;
use crate::histogram::Histogram;
use crate::replica::storage::{FileJob, FileWorker, LogJob, LogWriter, StorageError};

/// When it is full, the replica keeps its jobs until the next flush has finished.
const QUEUED_LOG_JOBS: usize = 4096;
const SEAL_AFTER: Duration = Duration::from_millis(100);
const SLOW_FLUSH: Duration = Duration::from_secs(1);
/// Between steps of filling the next segment, which then takes a second.
const FILL_PAUSE: Duration = Duration::from_millis(8);
/// Between steps of freeing a removed file, which then goes at up to a GiB a second.
const RECLAIM_PAUSE: Duration = Duration::from_millis(1);
const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

struct LogQueue {
    jobs: ArrayQueue<LogJob>,
    flushed: AtomicU64,
    is_closing: AtomicBool,
    flush_latency: Mutex<Histogram>,
}

/// The replica's end of the log thread.
#[derive(Clone)]
pub(super) struct LogHandle {
    queue: Arc<LogQueue>,
    thread: Thread,
}

impl LogHandle {
    /// Takes as many of `jobs` as there is room for.
    pub fn submit(&self, jobs: &mut Vec<LogJob>) {
        let room = self.queue.jobs.capacity() - self.queue.jobs.len();
        if room > 0 && !jobs.is_empty() {
            for job in jobs.drain(..room.min(jobs.len())) {
                self.queue.jobs.push(job).expect("this is the only sender");
            }
            self.thread.unpark();
        }
    }

    pub fn flushed(&self) -> u64 {
        self.queue.flushed.load(Acquire)
    }

    pub fn flush_latency(&self) -> Histogram {
        self.queue.flush_latency.lock().expect("a panic stops the server").clone()
    }

    /// Has the thread flush what it was given, seal the log, and end.
    pub fn close(&self) {
        self.queue.is_closing.store(true, Release);
        self.thread.unpark();
    }
}

pub(super) fn start_log(
    writer: LogWriter<OsDisk>,
    replica: Mailbox,
    ending: Ending,
) -> Result<(LogHandle, JoinHandle<()>), Failure> {
    let queue = Arc::new(LogQueue {
        jobs: ArrayQueue::new(QUEUED_LOG_JOBS),
        flushed: AtomicU64::new(0),
        is_closing: AtomicBool::new(false),
        flush_latency: Mutex::default(),
    });
    let housekeeping = start_housekeeper(ending.clone())?;
    let shared = queue.clone();
    let thread = spawn("zabra-log", move || {
        if let Err(error) = write_log(writer, &shared, &replica, &housekeeping) {
            ending.fail(Failure::Storage(error));
        }
    })?;
    Ok((LogHandle { queue, thread: thread.thread().clone() }, thread))
}

/// Group commit has no timer: each flush covers whatever arrived during the one before.
fn write_log(
    mut writer: LogWriter<OsDisk>,
    queue: &LogQueue,
    replica: &Mailbox,
    housekeeping: &flume::Sender<Housekeeper<OsDisk>>,
) -> Result<(), StorageError> {
    let (mut last_flush, mut courtesy) = (Instant::now(), Courtesy::default());
    loop {
        if let Some(housekeeper) = writer.housekeeping() {
            housekeeping.try_send(housekeeper).ok();
        }
        let is_closing = queue.is_closing.load(Acquire);
        if !queue.jobs.is_empty() {
            courtesy.give_way();
            let (started, waiting) = (Instant::now(), queue.jobs.len());
            std::iter::from_fn(|| queue.jobs.pop())
                .take(waiting)
                .try_for_each(|job| writer.write(job))?;
            queue.flushed.store(writer.flush()?, Release);
            replica.doorbell.ring();
            last_flush = Instant::now();
            let took = last_flush - started;
            queue.flush_latency.lock().expect("a panic stops the server").record(took, 1);
            if took > SLOW_FLUSH {
                tracing::warn!("a flush of the log took {took:.1?}");
            }
        } else if is_closing {
            return writer.seal();
        } else if writer.is_sealed() {
            thread::park();
        } else if let Some(rest) = SEAL_AFTER.checked_sub(last_flush.elapsed()) {
            thread::park_timeout(rest);
        } else {
            writer.seal()?;
        }
    }
}

fn start_housekeeper(ending: Ending) -> Result<flume::Sender<Housekeeper<OsDisk>>, Failure> {
    let (sender, orders) = flume::bounded::<Housekeeper<OsDisk>>(1);
    spawn("zabra-segments", move || {
        let keep_house = |housekeeper: Housekeeper<OsDisk>| {
            housekeeper.run()?;
            while housekeeper.fill_step()? {
                if orders.recv_timeout(FILL_PAUSE).is_ok() {
                    housekeeper.run()?;
                }
            }
            Ok::<_, StorageError>(())
        };
        for housekeeper in &orders {
            match keep_house(housekeeper) {
                Ok(()) => {}
                Err(error) if error.is_disk_full() => {
                    tracing::warn!(
                        "{error}; this server will stop serving when its log needs the room"
                    );
                    thread::sleep(FULL_DISK_RETRY);
                }
                Err(error) => ending.fail(Failure::Storage(error)),
            }
        }
    })?;
    Ok(sender)
}

pub(super) fn start_reclaimer(disk: &mut OsDisk, ending: Ending) -> Result<(), Failure> {
    let reclaimer = disk.reclaim_gradually();
    spawn("zabra-reclaim", move || {
        if let Err(error) = reclaimer.run(|| thread::sleep(RECLAIM_PAUSE)) {
            ending.fail(Failure::Storage(error.into()));
        }
    })
    .map(drop)
}

/// The queue needs no bound of its own: the replica has only a few jobs of each kind under way.
pub(super) fn start_files(
    mut worker: FileWorker<OsDisk>,
    replica: Mailbox,
) -> Result<flume::Sender<FileJob>, Failure> {
    let (sender, jobs) = flume::unbounded();
    spawn("zabra-files", move || {
        jobs.iter()
            .filter_map(|job| worker.run(job))
            .for_each(|done| replica.post(Letter::File(done)));
    })?;
    Ok(sender)
}
