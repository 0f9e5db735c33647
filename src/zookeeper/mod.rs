//! ZooKeeper's own files, as its releases 3.4 to 3.9 write them: reading them, and writing them.
//!
//! A [`Directory`] loads the newest sound snapshot and replays the logs over it, as ZooKeeper
//! would, but refuses where ZooKeeper would serve part of the data. [`write_directory`] is the way
//! back. When either happens is decided elsewhere; `docs/migration.md` is the operator's view.

mod database;
mod digest;
mod directory;
mod export;
mod forecast;
mod input;
mod log;
mod owner;
mod replay;
mod snappy;
mod snapshot;
mod txn;

use std::path::PathBuf;

pub use directory::{Directory, Loaded, Position, log_zxid, snapshot_zxid};
pub use export::write_directory;
pub use log::{LOG_MAGIC, LogReader};
pub use owner::password_of;
pub use snapshot::{SNAPSHOT_MAGIC, read_snapshot};
pub use txn::Record;
use zabra_wal::DiskError;

use crate::config::Config;
use crate::proto::Zxid;
use crate::tree::PathHasher;

/// Under `dataDir` and `dataLogDir`: all of ZooKeeper's snapshots, logs and epochs.
pub const DIRECTORY: &str = "version-2";
/// The version in the header of every snapshot and log.
const FORMAT_VERSION: i32 = 2;

/// ZooKeeper's settings that decide how its files are read.
#[derive(Clone, Copy)]
pub struct Options {
    pub hasher: PathHasher,
    /// `snapshot.trust.empty`: logs without a snapshot begin at the empty tree.
    pub trust_empty_snapshot: bool,
    /// `digest.enabled`.
    pub check_digests: bool,
    /// `emulate353TTLNodes`.
    pub emulate_353_ttl: bool,
    /// For a member of an ensemble, which writes `/zookeeper/config` anew from its own file.
    pub config_version: Option<Zxid>,
}

impl Options {
    pub fn new(config: &Config, hasher: PathHasher) -> Self {
        Self {
            hasher,
            trust_empty_snapshot: config.trust_empty_snapshot,
            check_digests: config.check_zookeeper_digests,
            emulate_353_ttl: config.emulate_353_ttl,
            config_version: (!config.standalone).then_some(Zxid(config.membership.version)),
        }
    }
}

/// Why ZooKeeper's files do not yield its data.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{path:?} is damaged at offset {offset}: {problem}")]
    Damaged { path: PathBuf, offset: u64, problem: &'static str },
    #[error(
        "{path:?} goes on at {found}, but the history before it ends at {reached}, in \
         {previous:?}: that is cut short, or log.{:x} is missing",
        .reached.next().0
    )]
    Gap { path: PathBuf, found: Zxid, previous: PathBuf, reached: Zxid },
    #[error(
        "{path:?} shows that the history reached {needed}, but the logs in {logs:?} end at \
         {reached}; check dataLogDir"
    )]
    ShortLog { path: PathBuf, needed: Zxid, logs: PathBuf, reached: Zxid },
    #[error(
        "the digest in {path:?} at {zxid} is not that of the tree, so the data is altered or \
         incomplete; -Ddigest.enabled=false takes it as ZooKeeper would serve it"
    )]
    Digest { path: PathBuf, zxid: Zxid },
    #[error(
        "{0:?} has no snapshot to begin from; check dataDir, or if ZooKeeper 3.4 never took one, \
         set snapshot.trust.empty=true"
    )]
    NoSnapshot(PathBuf),
    #[error("{path:?} at {zxid} changes a node that no earlier file creates")]
    Misfit { path: PathBuf, zxid: Zxid },
    #[error("{0:?} is in the wrong directory; check dataDir and dataLogDir")]
    Misplaced(PathBuf),
    #[error("the ephemeral node {node:?} in {path:?} has children; delete them in ZooKeeper")]
    EphemeralParent { path: PathBuf, node: String },
}
