//! The real disk.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::num::NonZeroU64;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use rustix::fs::{Advice, FallocateFlags, OFlags, fadvise, fallocate, fcntl_setfl};
use rustix::io::Errno;

use super::mapping::OsMapping;
use super::reclaim::{self, Reclaimer};
use super::{Disk, DiskError, DiskFile, During};

/// Linux cuts one request down to the device's read-ahead, which by default is this.
const PREFETCH_STEP: NonZeroU64 = NonZeroU64::new(128 << 10).unwrap();
/// A pass over a file drops it from the page cache in steps of this size.
const UNCACHING_STEP: u64 = 4 << 20;

/// A directory of the operating system. What it creates, only the owner can read.
#[derive(Clone, Debug)]
pub struct OsDisk {
    directory: Arc<Path>,
    flushing: Flushing,
    removed: Option<SyncSender<File>>,
}

/// Whether flushes reach the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flushing {
    Durable,
    /// Flushes do nothing. Data survives the process, but a power cut can lose or damage it.
    Skipped,
}

/// Keeps other writers out of a directory until it is dropped or the process ends.
#[derive(Debug)]
pub struct DirectoryLock {
    _directory: File,
}

impl OsDisk {
    /// Creates the directory and its parents, durably, where they are missing.
    pub fn new(directory: impl AsRef<Path>, flushing: Flushing) -> Result<Self, DiskError> {
        let given = directory.as_ref();
        let directory = std::path::absolute(given).during("find the directory", given)?;
        let missing = directory.ancestors().take_while(|path| !path.exists()).count();
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&directory);
        created.during("create the directory", &directory)?;
        for parent in directory.ancestors().skip(1).take(missing) {
            sync_directory(parent, flushing)?;
        }
        Ok(Self { directory: directory.into(), flushing, removed: None })
    }

    /// A directory as it stands; this touches nothing. For readers.
    pub fn existing(directory: impl AsRef<Path>) -> Self {
        Self { directory: directory.as_ref().into(), flushing: Flushing::Durable, removed: None }
    }

    /// From now on the room of removed files is freed by the result, which needs a thread to run on.
    pub fn reclaim_gradually(&mut self) -> Reclaimer {
        let (removed, reclaimer) = Reclaimer::new(Self { removed: None, ..self.clone() });
        self.removed = Some(removed);
        reclaimer
    }

    /// Takes the directory's advisory lock, or fails with [`io::ErrorKind::WouldBlock`].
    pub fn lock(&self) -> Result<DirectoryLock, DiskError> {
        let directory = File::open(&self.directory).during("lock", &self.directory)?;
        let locked = directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::new(
                io::ErrorKind::WouldBlock,
                "another process is using it; stop that process or choose another directory",
            ),
            TryLockError::Error(cause) => cause,
        });
        locked.during("lock", &self.directory)?;
        Ok(DirectoryLock { _directory: directory })
    }

    fn file(
        &self,
        action: &'static str,
        name: &str,
        options: &mut OpenOptions,
    ) -> Result<OsFile, DiskError> {
        let path = self.path(name);
        let file = options.read(true).open(&path).during(action, &path)?;
        Ok(OsFile { file: file.into(), path, flushing: self.flushing })
    }
}

fn sync_directory(path: &Path, flushing: Flushing) -> Result<(), DiskError> {
    if flushing == Flushing::Skipped {
        return Ok(());
    }
    File::open(path).and_then(|directory| directory.sync_all()).during("flush", path)
}

impl Disk for OsDisk {
    type File = OsFile;

    fn directory(&self) -> PathBuf {
        self.directory.to_path_buf()
    }

    fn list(&self) -> Result<Vec<String>, DiskError> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.directory).during("list", &self.directory)? {
            let name = entry.during("list", &self.directory)?.file_name();
            names.push(name.to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }

    fn create(&self, name: &str) -> Result<OsFile, DiskError> {
        // A new inode, since an old one would keep its permissions and its readers.
        match self.remove(name) {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        self.file("create", name, File::options().write(true).create_new(true).mode(0o600))
    }

    fn open(&self, name: &str) -> Result<OsFile, DiskError> {
        self.file("open", name, &mut File::options())
    }

    fn open_writable(&self, name: &str) -> Result<OsFile, DiskError> {
        self.file("open", name, File::options().write(true))
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), DiskError> {
        let from = self.path(from);
        fs::rename(&from, self.path(to)).during("rename", &from)
    }

    fn remove(&self, name: &str) -> Result<(), DiskError> {
        let path = self.path(name);
        let held = self.removed.as_ref().and_then(|queue| Some((queue, reclaim::hold(&path)?)));
        fs::remove_file(&path).during("remove", &path)?;
        if let Some((queue, file)) = held {
            // Closing it frees it at once, which is right if the reclaimer cannot keep up.
            let _ = queue.try_send(file);
        }
        Ok(())
    }

    fn sync(&self) -> Result<(), DiskError> {
        sync_directory(&self.directory, self.flushing)
    }
}

/// An open file of an [`OsDisk`].
#[derive(Clone, Debug)]
pub struct OsFile {
    pub(super) file: Arc<File>,
    pub(super) path: PathBuf,
    pub(super) flushing: Flushing,
}

impl DiskFile for OsFile {
    type Mapping = OsMapping;

    fn path(&self) -> PathBuf {
        self.path.clone()
    }

    fn size(&self) -> Result<u64, DiskError> {
        // Not `stat`: once asked for a file's times, Linux journals them at the very next write.
        (&*self.file).seek(SeekFrom::End(0)).during("measure", &self.path)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize, DiskError> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                count => filled += count.during("read", &self.path)?,
            }
        }
        Ok(filled)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        self.file.write_all_at(bytes, offset).during("write", &self.path)
    }

    fn write_uncached_at(&self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        if self.flushing == Flushing::Durable && fcntl_setfl(&self.file, OFlags::DIRECT).is_ok() {
            let written = self.write_at(offset, bytes);
            fcntl_setfl(&self.file, OFlags::empty())
                .map_err(Into::into)
                .during("write", &self.path)?;
            // A device or file system that wants other alignment says so only now.
            if !written
                .as_ref()
                .is_err_and(|error| error.cause.kind() == io::ErrorKind::InvalidInput)
            {
                return written;
            }
        }
        self.write_at(offset, bytes)
    }

    fn allocate(&self, bytes: u64) -> Result<(), DiskError> {
        match fallocate(&self.file, FallocateFlags::empty(), 0, bytes) {
            Err(Errno::OPNOTSUPP) => self.write_small_at(0, &vec![0; bytes as usize]),
            result => result.map_err(io::Error::from).during("write", &self.path),
        }
    }

    fn sync(&self) -> Result<(), DiskError> {
        match self.flushing {
            Flushing::Durable => self.file.sync_data().during("flush", &self.path),
            Flushing::Skipped => Ok(()),
        }
    }

    /// Pages asked for in this way are cached singly. The kernel's own read-ahead would cache
    /// them in large folios, each then flushed whole for one small record.
    fn prefetch(&self, range: std::ops::Range<u64>) {
        for offset in range.step_by(PREFETCH_STEP.get() as usize) {
            // Only a hint: an unreadable page shows when it is read.
            let _ = fadvise(&self.file, offset, Some(PREFETCH_STEP), Advice::WillNeed);
        }
    }

    fn move_past(&self, range: std::ops::Range<u64>) {
        if range.start / UNCACHING_STEP != range.end / UNCACHING_STEP {
            let _ = fadvise(&self.file, 0, NonZeroU64::new(range.end), Advice::DontNeed);
        }
    }

    fn map(self) -> Result<OsMapping, DiskError> {
        OsMapping::new(self)
    }
}
