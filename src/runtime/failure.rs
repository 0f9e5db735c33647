//! Why a server does not start or does not go on, and its exit status.

use std::io;
use std::path::PathBuf;

use super::driver::OpenError;
use super::tls::StoreError;
use crate::config::{ConfigError, Endpoint};
use crate::replica::Stop;
use crate::replica::storage::{StorageError, TakeoverError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(
        "quorum.secretFile {path:?}: {problem}; make one with `head -c 32 /dev/urandom | base64`, and copy it to every server"
    )]
    Secret { path: PathBuf, problem: String },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot open the audit log {0:?}: {1}; set audit.file to a file that can be written")]
    Audit(PathBuf, io::Error),
    #[cfg(feature = "kerberos")]
    #[error("cannot accept Kerberos logins: {0}; check keyTab and principal in the JAAS file")]
    Kerberos(String),
    #[error("{0:?} is in use by another server; stop that one, or give this one its own dataDir")]
    Locked(PathBuf),
    #[error(
        "{0:?} is missing, and datadir.autocreate is false; mount its disk, or create the directory"
    )]
    MissingDirectory(PathBuf),
    #[error(transparent)]
    Takeover(TakeoverError),
    #[error(
        "{0}; nothing was discarded. Restore the data directories from a backup, or run \
         `zabractl wal salvage DATA_DIR` to see what can be kept"
    )]
    Damage(StorageError),
    #[error(transparent)]
    Recovery(StorageError),
    #[error("{0}; stopping, since what was written may not be on the disk")]
    Storage(StorageError),
    #[error("cannot listen for clients on {0}: {1}; free the port, or change clientPort")]
    ClientPort(Endpoint, io::Error),
    #[error("cannot listen for clients on {0}: {1}; free the port, or change secureClientPort")]
    SecureClientPort(Endpoint, io::Error),
    #[error(
        "cannot listen for peers on {0}: {1}; free the port, or change this server's server.N line"
    )]
    PeerPort(Endpoint, io::Error),
    #[error("cannot listen for HTTP on {address}: {cause}; free the port, or change {keys}")]
    HttpPort { address: Endpoint, keys: &'static str, cause: io::Error },
    #[error(transparent)]
    Driver(#[from] OpenError),
    #[error("the operating system refused a resource: {0}")]
    Resources(#[from] io::Error),
    #[error(transparent)]
    Replica(#[from] Stop),
}

impl Failure {
    /// ZooKeeper's statuses, which supervisors may tell apart.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Config(_) | Self::Secret { .. } | Self::Store(_) | Self::Audit(..) => 2,
            #[cfg(feature = "kerberos")]
            Self::Kerberos(_) => 2,
            Self::Locked(_) | Self::MissingDirectory(_) | Self::Takeover(_) => 3,
            Self::Damage(_) | Self::Recovery(_) => 3,
            Self::PeerPort(..) => 14,
            _ => 1,
        }
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Recovery(error) | Self::Storage(error) if error.is_disk_full())
    }
}
