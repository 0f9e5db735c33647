//! Writes a file from front to back past the page cache, which large writes cost most of their
//! processor time.

use std::io;

use super::{DiskError, DiskFile};

/// A multiple of the alignment that nearly all devices ask for.
pub(crate) const BLOCK_BYTES: usize = 4096;
/// A flush of another file on the device may have to wait for this much.
const BUFFER_BYTES: usize = 512 << 10;
/// Bounds what the device's own cache, or a file system without direct writes, can pile up.
const UNFLUSHED_BYTES: u64 = 32 << 20;

/// Buffers what it is given. Nothing is sure to be in the file before [`finish`](Self::finish).
#[derive(Debug)]
pub struct DirectWriter<F> {
    file: F,
    /// Holds an aligned buffer, of which `filled` bytes stand for the file's from `start` on.
    storage: Vec<u8>,
    start: u64,
    filled: usize,
}

impl<F: DiskFile> DirectWriter<F> {
    /// For an empty file.
    pub fn new(file: F) -> Self {
        Self { file, storage: vec![0; BUFFER_BYTES + BLOCK_BYTES], start: 0, filled: 0 }
    }

    /// For overwriting a file of whole blocks from `offset` on.
    pub(super) fn resume(file: F, offset: u64) -> Result<Self, DiskError> {
        let filled = offset as usize % BLOCK_BYTES;
        let mut writer = Self { start: offset - filled as u64, filled, ..Self::new(file) };
        writer.file.read_at(writer.start, &mut aligned(&mut writer.storage)[..filled])?;
        Ok(writer)
    }

    pub fn file(&self) -> &F {
        &self.file
    }

    /// Where the next byte goes.
    fn offset(&self) -> u64 {
        self.start + self.filled as u64
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        let stretch = self.start / UNFLUSHED_BYTES;
        self.push(bytes)?;
        if self.start / UNFLUSHED_BYTES == stretch { Ok(()) } else { self.file.sync() }
    }

    /// Makes all durable, and returns the file's length.
    pub fn finish(mut self) -> Result<u64, DiskError> {
        self.file.write_at(self.start, &aligned(&mut self.storage)[..self.filled])?;
        self.file.sync()?;
        Ok(self.offset())
    }

    /// Any bytes between the last write and `offset` become zeros.
    pub(super) fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        let gap = offset.checked_sub(self.offset()).expect("writes go forward");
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
    pub(super) fn drain(&mut self) -> Result<(), DiskError> {
        let (buffer, end) = (aligned(&mut self.storage), self.filled.next_multiple_of(BLOCK_BYTES));
        buffer[self.filled..end].fill(0);
        self.file.write_uncached_at(self.start, &buffer[..end])?;
        let whole = self.filled - self.filled % BLOCK_BYTES;
        buffer.copy_within(whole..self.filled, 0);
        (self.start, self.filled) = (self.start + whole as u64, self.filled - whole);
        Ok(())
    }
}

/// Its errors wrap a [`DiskError`], and `flush` does nothing.
impl<F: DiskFile> io::Write for DirectWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn aligned(storage: &mut [u8]) -> &mut [u8] {
    let skipped = storage.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    &mut storage[skipped..][..BUFFER_BYTES]
}
