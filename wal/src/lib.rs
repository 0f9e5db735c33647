//! A group-committed, memory-mapped, checksummed write-ahead log.
//!
//! A [`Record`] is an opaque payload under a rising `u64` key. One [`Log`] writes, a
//! [`Housekeeper`] does its slow work, and any number of [`Reader`]s follow it. Nothing here reads
//! a clock, starts a thread or draws randomness, and all I/O goes through [`Disk`], so a simulator
//! can run the same code on a [`MemDisk`]. `docs/log-format.md` describes the files.
//!
//! ```
//! use zabra_wal::{Error, Log, MemDisk, Options};
//!
//! let disk = MemDisk::new("data");
//! let options = Options::new(0x5eed);
//! let mut log = Log::create(disk.clone(), options, 0)?;
//! log.append(1, b"kept")?;
//! log.sync()?;
//! log.append(2, b"lost")?;
//! disk.crash(&mut || false);
//!
//! let mut keys = Vec::new();
//! Log::open(disk, options, 0, |record| {
//!     keys.push(record.key);
//!     Ok::<(), Error>(())
//! })?;
//! assert_eq!(keys, [1]);
//! # Ok::<(), Error>(())
//! ```

mod disk;
mod error;
mod format;
mod housekeeper;
mod log;
mod options;
mod reader;
mod recovery;
mod remains;
mod scanner;
mod segment;
mod survey;
mod tail;

pub use disk::{
    DirectWriter, DirectoryLock, Disk, DiskError, DiskFile, FileCursor, Flushing, Mapping, MemDisk,
    OsDisk, Reclaimer,
};
pub use error::{Damage, DamageKind, Error};
pub use format::{FORMAT_VERSION, MAX_PAYLOAD_BYTES, is_log_file};
pub use housekeeper::Housekeeper;
pub use log::Log;
pub use options::Options;
pub use reader::{Entry, Reader};
pub use recovery::Recovery;
pub use remains::Remains;
pub use scanner::{Record, TornTail};
pub use segment::SegmentInfo;
