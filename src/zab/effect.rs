//! What ZAB asks of the world, and the answers that come back.

use super::{Batch, Chunk, Message, Promise};
use crate::config::ServerId;
use crate::proto::Zxid;

#[derive(Debug)]
pub enum Effect {
    Send(ServerId, Message),
    Log(LogOp),
    /// Read old history for a follower, and answer with [`Zab::on_fetched`](super::Zab::on_fetched).
    Fetch(Fetch),
    /// Store part of the leader's snapshot. Answer the last part with
    /// [`Zab::install`](super::Zab::install), and others with
    /// [`Zab::on_chunk_stored`](super::Zab::on_chunk_stored).
    Store {
        attempt: u64,
        chunk: Chunk,
    },
    Stop(Fault),
}

/// A change to what is on disk. They take effect in order, and are counted by
/// [`Zab::on_durable`](super::Zab::on_durable) once they would survive a power cut.
#[derive(Debug, Clone)]
pub enum LogOp {
    Append(Batch),
    /// TRUNC: drops proposals that were never committed.
    TruncateAfter(Zxid),
    Promise(Promise),
    /// SNAP: the snapshot that `attempt` stored replaces the whole history.
    Install {
        attempt: u64,
        zxid: Zxid,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fetch {
    pub follower: ServerId,
    /// Tells this fetch from those for the follower's earlier attempts.
    pub ticket: u64,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Some batches of this range; or, if the log does not reach back that far, the start of a
    /// snapshot.
    Log { after: Zxid, through: Zxid },
    /// The start of the newest snapshot, however old.
    Snapshot,
    /// The next part of the snapshot that was started.
    RestOfSnapshot,
}

#[derive(Debug)]
pub enum Fetched {
    Batches(Vec<Batch>),
    Chunk(Chunk),
    /// The log has no batch that ends at `after`.
    NoSuchZxid,
    /// Nothing could be read for now.
    Failed,
}

/// Why this server must not go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error(
        "this server has committed {committed}, which is not in the history of leader {leader}. \
         Its data belongs to another ensemble, or the others have lost theirs. To discard it, \
         empty its data directories"
    )]
    ForeignHistory { leader: ServerId, committed: Zxid },
    #[error(
        "this server was restored from a backup, and leader {leader} has other data. Restore \
         every server from the same backup to the same point, or empty this one's data \
         directories so that it takes the leader's data"
    )]
    RestoredAlone { leader: ServerId },
    #[error(
        "this server's data differs from that of leader {leader} at {zxid}. Keep a copy of its \
         data directories, then empty them so that it takes the leader's data"
    )]
    DigestMismatch { leader: ServerId, zxid: Zxid },
}
