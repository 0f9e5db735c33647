//! The background thread's work: writing, receiving and purging snapshots, and catch-up reads.

use zabra_wal::{DirectWriter, Disk};

use super::catch_up::CatchUp;
use super::snapshots::{DRAFT_NAME, Draft, incoming_name, list_snapshots, snapshot_name, unusable};
use super::{Disks, RecoveryOptions, StorageError};
use crate::proto::Zxid;
use crate::snapshot::{self, Loader};
use crate::state::State;
use crate::tree::PathHasher;
use crate::zab::{Chunk, Fetch, Fetched};

pub enum FileJob {
    /// The next slice of the snapshot under way, or the first of a new one.
    WriteSlice(Vec<u8>),
    /// Names the snapshot that is written, and purges old ones.
    Publish(Zxid),
    AbandonSnapshot,
    Fetch(Fetch),
    Store {
        attempt: u64,
        chunk: Chunk,
    },
    /// Removes a received snapshot that came too late.
    Discard {
        attempt: u64,
    },
    /// Freeing a large state takes too long for an event loop.
    Free(Box<State>),
}

pub enum FileResult {
    SliceWritten,
    /// The log is no longer needed through this zxid; `None` if the snapshot failed.
    Published(Option<Zxid>),
    Fetched(Fetch, Fetched),
    ChunkStored {
        attempt: u64,
    },
    SnapshotStored {
        attempt: u64,
        state: Box<State>,
    },
    StoreFailed {
        attempt: u64,
    },
}

struct Incoming<F> {
    attempt: u64,
    writer: DirectWriter<F>,
    loader: Loader,
}

/// No failure here loses anything, so each is logged and its job is tried again later.
pub struct FileWorker<D: Disk> {
    disk: D,
    hasher: PathHasher,
    retained_snapshots: usize,
    draft: Option<Result<Draft<D::File>, StorageError>>,
    incoming: Option<Incoming<D::File>>,
    catch_up: CatchUp<D>,
}

impl<D: Disk> FileWorker<D> {
    pub(super) fn new(disks: Disks<D>, options: &RecoveryOptions) -> Self {
        Self {
            disk: disks.state.clone(),
            hasher: options.hasher,
            retained_snapshots: options.retained_snapshots,
            draft: None,
            incoming: None,
            catch_up: CatchUp::new(disks, options.fetch_bytes),
        }
    }

    pub fn run(&mut self, job: FileJob) -> Option<FileResult> {
        match job {
            FileJob::WriteSlice(slice) => {
                self.draft = Some(self.write_slice(&slice));
                Some(FileResult::SliceWritten)
            }
            FileJob::Publish(zxid) => {
                let released = self.publish(zxid).inspect_err(|error| {
                    tracing::warn!("cannot take a snapshot, so the log keeps growing: {error}");
                    self.remove(DRAFT_NAME);
                });
                Some(FileResult::Published(released.ok()))
            }
            FileJob::AbandonSnapshot => {
                self.draft = None;
                self.remove(DRAFT_NAME);
                None
            }
            FileJob::Fetch(fetch) => Some(FileResult::Fetched(fetch, self.catch_up.fetch(fetch))),
            FileJob::Store { attempt, chunk } => {
                Some(self.store(attempt, &chunk).unwrap_or_else(|error| {
                    tracing::warn!("cannot store the leader's snapshot: {error}");
                    self.remove(&incoming_name(attempt));
                    FileResult::StoreFailed { attempt }
                }))
            }
            FileJob::Discard { attempt } => {
                self.incoming.take_if(|incoming| incoming.attempt == attempt);
                self.remove(&incoming_name(attempt));
                None
            }
            FileJob::Free(state) => {
                drop(state);
                None
            }
        }
    }

    fn write_slice(&mut self, slice: &[u8]) -> Result<Draft<D::File>, StorageError> {
        let mut draft = self
            .draft
            .take()
            .unwrap_or_else(|| Ok(Draft::new(self.disk.create(DRAFT_NAME)?, snapshot::HEADER)?))?;
        draft.append(slice)?;
        Ok(draft)
    }

    fn publish(&mut self, zxid: Zxid) -> Result<Zxid, StorageError> {
        let len = self.draft.take().expect("a snapshot has at least one slice")?.finish()?;
        self.disk.rename(DRAFT_NAME, &snapshot_name(zxid))?;
        self.disk.sync()?;
        tracing::debug!("took a snapshot of {len} bytes at {zxid}");

        // Counting from the one just written, a sound snapshot is always among those kept.
        let mut snapshots = list_snapshots(&self.disk)?;
        snapshots.retain(|&other| other <= zxid);
        for &old in snapshots.iter().skip(self.retained_snapshots) {
            self.remove(&snapshot_name(old));
        }
        Ok(snapshots.get(self.retained_snapshots - 1).copied().unwrap_or(Zxid::ZERO))
    }

    fn store(&mut self, attempt: u64, chunk: &Chunk) -> Result<FileResult, StorageError> {
        let name = incoming_name(attempt);
        let mut incoming = match self.incoming.take() {
            Some(incoming) if incoming.attempt == attempt && chunk.offset > 0 => incoming,
            abandoned => {
                if let Some(abandoned) = abandoned {
                    self.remove(&incoming_name(abandoned.attempt));
                }
                let writer = DirectWriter::new(self.disk.create(&name)?);
                Incoming { attempt, writer, loader: Loader::new(self.hasher) }
            }
        };
        let Incoming { writer, loader, .. } = &mut incoming;
        loader.feed(&chunk.bytes).map_err(|cause| unusable(writer.file(), cause))?;
        writer.append(&chunk.bytes)?;
        if !chunk.is_last {
            self.incoming = Some(incoming);
            return Ok(FileResult::ChunkStored { attempt });
        }
        let Incoming { writer, loader, .. } = incoming;
        let state = loader.finish().map_err(|cause| unusable(writer.file(), cause))?;
        writer.finish()?;
        Ok(FileResult::SnapshotStored { attempt, state: Box::new(state) })
    }

    fn remove(&self, name: &str) {
        if let Err(error) = self.disk.remove(name)
            && !error.is_not_found()
        {
            tracing::warn!("{error}");
        }
    }
}
