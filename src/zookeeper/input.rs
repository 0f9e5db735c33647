//! A window that slides over a file or a decompressor, so that records are parsed in place.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use simd_adler32::Adler32;
use zabra_wal::DiskError;

use super::ReadError;
use crate::proto::{Decode, Reader};

const WINDOW_BYTES: usize = 256 << 10;
/// The longest path, value or transaction. Memory is taken only as its bytes arrive.
pub(super) const MAX_FIELD_BYTES: usize = 1 << 30;
const PROGRESS_BYTES: u64 = 256 << 20;

pub(super) struct Input<R> {
    source: R,
    pub path: PathBuf,
    window: Vec<u8>,
    /// The unread part of the window.
    start: usize,
    end: usize,
    /// Where the window begins in the stream.
    base: u64,
    /// Covers all that came before the window.
    checksum: Adler32,
}

impl<R: Read> Input<R> {
    /// `source` is at `offset`.
    pub fn new(source: R, path: PathBuf, offset: u64) -> Self {
        let window = vec![0; WINDOW_BYTES];
        Self { source, path, window, start: 0, end: 0, base: offset, checksum: Adler32::new() }
    }

    pub fn source(&self) -> &R {
        &self.source
    }

    pub fn offset(&self) -> u64 {
        self.base + self.start as u64
    }

    /// The Adler-32 of all that has been taken.
    pub fn checksum(&self) -> u32 {
        let mut checksum = self.checksum.clone();
        checksum.write(&self.window[..self.start]);
        checksum.finish()
    }

    pub fn damaged(&self, problem: &'static str) -> ReadError {
        ReadError::Damaged { path: self.path.clone(), offset: self.offset(), problem }
    }

    /// At least `len` unread bytes, unless the stream ends first.
    #[inline]
    pub fn peek(&mut self, len: usize) -> Result<&[u8], ReadError> {
        if self.end - self.start < len {
            self.refill(len)?;
        }
        Ok(&self.window[self.start..self.end])
    }

    /// Moves past bytes that [`peek`](Self::peek) has shown, and returns them.
    #[inline]
    pub fn advance(&mut self, len: usize) -> &[u8] {
        self.advance_in(len).0
    }

    /// Like [`advance`](Self::advance), with the path for a complaint about those bytes.
    #[inline]
    pub fn advance_in(&mut self, len: usize) -> (&[u8], &Path) {
        self.start += len;
        (&self.window[self.start - len..self.start], &self.path)
    }

    /// The value that begins `skip` bytes ahead, and is as long as its type.
    #[inline]
    pub fn value_at<T: for<'a> Decode<'a>>(&mut self, skip: usize) -> Result<T, ReadError> {
        let ahead = self.peek(skip + size_of::<T>())?.get(skip..).unwrap_or_default();
        Reader::new(ahead).read().map_err(|_| self.damaged("it ends early"))
    }

    pub fn read<T: for<'a> Decode<'a>>(&mut self) -> Result<T, ReadError> {
        let value = self.value_at(0)?;
        self.advance(size_of::<T>());
        Ok(value)
    }

    /// How far ahead the string or buffer ends that begins `skip` bytes ahead.
    #[inline]
    pub fn end_of_field(&mut self, skip: usize) -> Result<usize, ReadError> {
        match self.value_at::<i32>(skip)? {
            -1 => Ok(skip + 4),
            len if len >= 0 && skip + len as usize <= MAX_FIELD_BYTES => {
                Ok(skip + 4 + len as usize)
            }
            _ => Err(self.damaged("a length is out of range")),
        }
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&[u8], ReadError> {
        if self.peek(len)?.len() < len {
            return Err(self.damaged("it ends early"));
        }
        Ok(self.advance(len))
    }

    #[cold]
    fn refill(&mut self, len: usize) -> Result<(), ReadError> {
        if self.offset() / PROGRESS_BYTES > self.base / PROGRESS_BYTES {
            tracing::info!("read {} MiB of {:?}", self.offset() >> 20, self.path);
        }
        self.checksum.write(&self.window[..self.start]);
        self.window.copy_within(self.start..self.end, 0);
        (self.base, self.end, self.start) = (self.offset(), self.end - self.start, 0);
        while self.end < len {
            if self.end == self.window.len() {
                self.window.resize(len.min(2 * self.end), 0);
            }
            match self.source.read(&mut self.window[self.end..]) {
                Ok(0) => break,
                Ok(count) => self.end += count,
                Err(error) => return Err(self.failure(error)),
            }
        }
        Ok(())
    }

    fn failure(&self, error: io::Error) -> ReadError {
        let damaged = |_| self.damaged("it cannot be decompressed");
        error.downcast::<DiskError>().map_or_else(damaged, ReadError::Disk)
    }
}
