//! The disk as the log sees it: one directory of files.

mod direct;
mod mapping;
mod memory;
mod os;
mod reclaim;

use std::io;
use std::path::PathBuf;

pub(crate) use direct::BLOCK_BYTES;
pub use direct::DirectWriter;
pub(crate) use mapping::LARGEST_CACHED;
pub use memory::MemDisk;
pub use os::{DirectoryLock, Flushing, OsDisk};
pub use reclaim::Reclaimer;

/// One directory. Clones share it. A change of names is durable only after [`Disk::sync`], and a
/// change to a file's contents only after [`DiskFile::sync`] or [`Mapping::flush`].
pub trait Disk: Clone + Send + 'static {
    type File: DiskFile;

    /// The directory, for messages.
    fn directory(&self) -> PathBuf;
    /// The names in the directory, sorted.
    fn list(&self) -> Result<Vec<String>, DiskError>;
    /// Makes an empty file for reading and writing, in place of any that has the name.
    fn create(&self, name: &str) -> Result<Self::File, DiskError>;
    /// Opens a file for reading.
    fn open(&self, name: &str) -> Result<Self::File, DiskError>;
    /// Opens an existing file for reading and writing.
    fn open_writable(&self, name: &str) -> Result<Self::File, DiskError>;
    /// Renames atomically, replacing `to`.
    fn rename(&self, from: &str, to: &str) -> Result<(), DiskError>;
    fn remove(&self, name: &str) -> Result<(), DiskError>;
    /// Makes every creation, renaming and removal so far durable.
    fn sync(&self) -> Result<(), DiskError>;

    /// The full path of a name, for messages.
    fn path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    /// Reads up to `limit` bytes from the start of a file; `None` if there is no such file.
    fn read_file(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>, DiskError> {
        let file = match self.open(name) {
            Err(error) if error.is_not_found() => return Ok(None),
            opened => opened?,
        };
        let mut bytes = vec![0; file.size()?.min(limit as u64) as usize];
        let count = file.read_at(0, &mut bytes)?;
        bytes.truncate(count);
        Ok(Some(bytes))
    }

    /// Replaces a file atomically and durably, by way of `NAME.tmp`.
    fn replace_file(&self, name: &str, bytes: &[u8]) -> Result<(), DiskError> {
        let temporary = format!("{name}.tmp");
        let file = self.create(&temporary)?;
        file.write_at(0, bytes)?;
        file.sync()?;
        self.rename(&temporary, name)?;
        self.sync()
    }
}

/// An open file. It stays usable when its name is changed or removed.
pub trait DiskFile: Send + Sized + 'static {
    type Mapping: Mapping;

    /// The path under which the file was opened.
    fn path(&self) -> PathBuf;
    fn size(&self) -> Result<u64, DiskError>;
    /// Fills `buffer`, falling short only at the end of the file, and returns the count.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize, DiskError>;
    /// Writes all of `bytes`, extending the file if need be.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), DiskError>;
    /// Extends an empty file with zeros, and reserves the room for overwriting them.
    fn allocate(&self, bytes: u64) -> Result<(), DiskError>;
    /// Makes the contents and the size durable. After a failure, a second success proves nothing.
    fn sync(&self) -> Result<(), DiskError>;
    /// Maps the whole of a writable file.
    fn map(self) -> Result<Self::Mapping, DiskError>;

    /// Like [`write_at`](Self::write_at), for a file that is or will be mapped. One large write
    /// would give the page cache large folios, each later flushed whole for one small store.
    fn write_small_at(&self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        const PIECE_BYTES: usize = 16 << 10;
        let mut pieces = (offset..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES));
        pieces.try_for_each(|(offset, piece)| self.write_at(offset, piece))
    }

    /// Like [`write_at`](Self::write_at), but past the page cache if the system can do that with
    /// this offset, length and address.
    fn write_uncached_at(&self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        self.write_at(offset, bytes)
    }

    /// Hints that this part of the file will soon be read or mapped.
    fn prefetch(&self, _range: std::ops::Range<u64>) {}

    /// Hints that a pass from front to back has just read this part. A long file then goes through
    /// a little of the page cache, and does not fill it.
    fn move_past(&self, _range: std::ops::Range<u64>) {}

    /// Reads or writes the file as a stream, from its start.
    fn cursor(self) -> FileCursor<Self> {
        FileCursor { file: self, offset: 0 }
    }
}

/// A file mapped for writing from front to back. Any sector may reach the disk at any time.
pub trait Mapping: Send + 'static {
    /// Copies `head` in, and `body` after it. They must lie within the mapping, and begin less than
    /// a sector after the last write ended.
    fn write(&mut self, offset: u64, head: &[u8], body: &[u8]) -> Result<(), DiskError>;
    /// Makes a range durable. After a failure, a second success proves nothing.
    fn flush(&mut self, range: std::ops::Range<u64>) -> Result<(), DiskError>;
}

/// A failed operation, with the file that it concerned.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {cause}")]
pub struct DiskError {
    pub action: &'static str,
    pub path: PathBuf,
    pub cause: io::Error,
}

impl DiskError {
    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }

    /// Whether room ran out before any flush, so that trying again later is sound.
    pub fn is_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.cause.kind(), StorageFull | QuotaExceeded) && self.action != "flush"
    }
}

impl From<DiskError> for io::Error {
    fn from(error: DiskError) -> Self {
        Self::new(error.cause.kind(), error)
    }
}

/// Adds the action and the path to an I/O error.
trait During<T> {
    fn during(self, action: &'static str, path: &std::path::Path) -> Result<T, DiskError>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &std::path::Path) -> Result<T, DiskError> {
        self.map_err(|cause| DiskError { action, path: path.to_owned(), cause })
    }
}

/// [`io::Read`] and [`io::Write`] over a [`DiskFile`], unbuffered. Its errors wrap a [`DiskError`].
pub struct FileCursor<F> {
    pub file: F,
    pub offset: u64,
}

impl<F: DiskFile> io::Read for FileCursor<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(self.offset, buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl<F: DiskFile> io::Write for FileCursor<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
