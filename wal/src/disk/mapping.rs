//! The write-only file mapping, and all of this crate's `unsafe`.
//!
//! No reference into the mapping is ever made, so nothing that another process does to the file
//! can break an assumption of the compiler's.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapRaw, UncheckedAdvice};

use super::os::{Flushing, OsFile};
use super::{DiskError, DiskFile, During, Mapping};

/// Pages are unmapped in steps of this size once the writer has passed them.
const RESIDENT_STEP: usize = 1 << 20;

/// Each page stored to costs a fault, and then a TLB shootdown when it is flushed. Beyond this
/// length a system call is cheaper; it reaches the same pages, so one flush covers both.
const LARGEST_STORE: usize = 4 << 10;

/// A mapped file of an [`OsDisk`](super::OsDisk).
#[derive(Debug)]
pub struct OsMapping {
    map: MmapRaw,
    file: OsFile,
    resident_from: usize,
    /// Of the writes since the last flush. After a long one, the short ones avoid the mapping too.
    longest_write: Option<usize>,
}

impl OsMapping {
    pub(super) fn new(file: OsFile) -> Result<Self, DiskError> {
        let map = MmapRaw::map_raw(&file.file).during("map", &file.path)?;
        // Reading ahead of a page that is not cached would make large folios.
        map.advise(Advice::Random).during("map", &file.path)?;
        Ok(Self { map, file, resident_from: 0, longest_write: None })
    }

    /// A store beyond the end of a shortened file raises `SIGBUS`, and a flush there succeeds.
    fn check_size(&self, action: &'static str) -> Result<(), DiskError> {
        if self.file.size()? >= self.map.len() as u64 {
            return Ok(());
        }
        Err(io::Error::other("the file was shortened while in use")).during(action, &self.file.path)
    }

    fn unmap_before(&mut self, offset: usize) -> Result<(), DiskError> {
        let (from, to) = (self.resident_from, offset - offset % RESIDENT_STEP);
        if from < to {
            // SAFETY: the range lies in the mapping, which is shared and backed by a file, so its
            // contents stay in the page cache, dirty or not; and nothing borrows from it.
            unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, from, to - from) }
                .during("unmap part of", &self.file.path)?;
            self.resident_from = to;
        }
        Ok(())
    }
}

impl Mapping for OsMapping {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        let offset = offset as usize;
        assert!(offset <= self.map.len() && bytes.len() <= self.map.len() - offset);
        if self.longest_write.is_none() {
            self.check_size("write")?;
        }
        self.longest_write = self.longest_write.max(Some(bytes.len()));
        if self.longest_write > Some(LARGEST_STORE) {
            self.file.write_small_at(offset as u64, bytes)?;
        } else {
            // SAFETY: the assertion keeps the target inside the mapping, which is writable, and
            // `bytes` cannot overlap it because the mapping lends no slices.
            unsafe { self.map.as_mut_ptr().add(offset).copy_from(bytes.as_ptr(), bytes.len()) };
        }
        self.unmap_before(offset + bytes.len())
    }

    fn flush(&mut self, range: Range<u64>) -> Result<(), DiskError> {
        if self.file.flushing == Flushing::Durable {
            let (offset, length) = (range.start as usize, (range.end - range.start) as usize);
            self.map.flush_range(offset, length).during("flush", &self.file.path)?;
        }
        self.longest_write = None;
        self.check_size("flush")
    }
}
