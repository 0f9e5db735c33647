//! What can go wrong, by cause.

use std::path::PathBuf;

use crate::{DiskError, FORMAT_VERSION, MAX_PAYLOAD_BYTES};

/// A failure of the log or of a reader.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Damage(#[from] Damage),
    #[error(
        "{path:?} has log format {found} and this release reads format {FORMAT_VERSION}; \
         use the release that wrote it"
    )]
    UnknownVersion { path: PathBuf, found: u64 },
    #[error("there is no log in {directory:?}")]
    NoLog { directory: PathBuf },
    #[error("key {key:#x} is older than the log, which starts after {follows:#x}")]
    BeforeStart { key: u64, follows: u64 },
    /// `floor` is the greatest boundary below `key`: the last key, if `key` is past the end.
    #[error("the log has no record {key:#x}; the nearest key below it is {floor:#x}")]
    NotABoundary { key: u64, floor: u64 },
    #[error("{path:?} was recycled while it was being read")]
    Recycled { path: PathBuf },
    #[error("key {key:#x} is not above the log's last key, {last:#x}")]
    KeyOrder { key: u64, last: u64 },
    #[error("a record of {bytes} bytes is over the limit of {MAX_PAYLOAD_BYTES}")]
    TooLarge { bytes: usize },
    #[error("the log takes no more writes until it is opened again, because earlier: {cause}")]
    Failed { cause: String },
}

/// Data that had been flushed is gone or altered. Recovery changes no file when it finds this.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the log is damaged in {path:?} at offset {offset}: {kind}")]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    pub kind: DamageKind,
}

/// The ways in which a log can be damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DamageKind {
    #[error("the file is missing")]
    Missing,
    #[error("the file ends there, but was made with {expected} bytes")]
    WrongLength { expected: u64 },
    #[error("the file's header fails its checksum")]
    Header,
    #[error("the file belongs to another log, or was renamed")]
    Foreign,
    #[error("data that had been flushed fails its checksum")]
    Checksum,
    #[error("what stands there does not continue what came before")]
    Discontinuity,
}

impl DamageKind {
    pub(crate) fn at(self, path: PathBuf, offset: u64) -> Error {
        Damage { path, offset, kind: self }.into()
    }
}
