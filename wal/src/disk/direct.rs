//! Writes a file from front to back past the page cache, which large appends cost most of their
//! processor time.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use rustix::fs::{OFlags, fcntl_setfl};

use super::os::OsFile;
use super::{DiskError, DiskFile, During};

/// A multiple of the alignment that nearly all devices ask for.
const BLOCK_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 512 << 10;

#[derive(Debug)]
pub(super) struct DirectWriter {
    file: OsFile,
    /// Holds an aligned buffer, of which `filled` bytes stand for the file's from `start` on.
    storage: Vec<u8>,
    start: u64,
    filled: usize,
}

impl DirectWriter {
    /// For writes from `offset` on. `None` if the file cannot be written in this way.
    pub fn open(cached: &OsFile, offset: u64) -> Result<Option<Self>, DiskError> {
        let flags = OFlags::DIRECT.bits().cast_signed();
        let opened = File::options().write(true).custom_flags(flags).open(&cached.path);
        let (Ok(file), 0) = (opened, cached.size()? % BLOCK_BYTES as u64) else { return Ok(None) };
        let file = OsFile { file, path: cached.path.clone(), flushing: cached.flushing };
        let filled = offset as usize % BLOCK_BYTES;
        let (storage, start) = (vec![0; BUFFER_BYTES + BLOCK_BYTES], offset - filled as u64);
        let mut writer = Self { file, storage, start, filled };
        cached.read_at(start, &mut aligned(&mut writer.storage)[..filled])?;
        Ok(Some(writer))
    }

    /// Any bytes between the last write and `offset` become zeros.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        let gap = offset.checked_sub(self.start + self.filled as u64).expect("writes go forward");
        self.push(&[0; BLOCK_BYTES][..gap as usize])?;
        self.push(bytes)
    }

    fn push(&mut self, mut bytes: &[u8]) -> Result<(), DiskError> {
        while !bytes.is_empty() {
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(BUFFER_BYTES - self.filled));
            aligned(&mut self.storage)[self.filled..][..piece.len()].copy_from_slice(piece);
            self.filled += piece.len();
            if self.filled == BUFFER_BYTES {
                self.drain()?;
            }
        }
        Ok(())
    }

    /// Hands all to the device. A block that is not full stays, to be written again with more.
    pub fn drain(&mut self) -> Result<(), DiskError> {
        let (buffer, end) = (aligned(&mut self.storage), self.filled.next_multiple_of(BLOCK_BYTES));
        buffer[self.filled..end].fill(0);
        let OsFile { file, path, .. } = &self.file;
        let write = || file.write_all_at(&buffer[..end], self.start);
        match write() {
            // This device or file system wants larger blocks, and says so only now.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                fcntl_setfl(file, OFlags::empty()).map_err(Into::into).and_then(|()| write())
            }
            written => written,
        }
        .during("write", path)?;
        let whole = self.filled - self.filled % BLOCK_BYTES;
        buffer.copy_within(whole..self.filled, 0);
        (self.start, self.filled) = (self.start + whole as u64, self.filled - whole);
        Ok(())
    }
}

fn aligned(storage: &mut [u8]) -> &mut [u8] {
    let skipped = storage.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    &mut storage[skipped..][..BUFFER_BYTES]
}
