//! The write-only file mapping.
//!
//! No reference into the mapping is ever made, so nothing that another process does to the file
//! can break an assumption of the compiler's.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapRaw, UncheckedAdvice};

use super::direct::{BLOCK_BYTES, DirectWriter};
use super::os::{Flushing, OsFile};
use super::{DiskError, DiskFile, During, Mapping};

/// Pages are unmapped in steps of this size once the writer has passed them.
const RESIDENT_STEP: usize = 1 << 20;

/// Each page stored to costs a fault, and then a TLB shootdown when it is flushed. Beyond this
/// length a system call is cheaper; it reaches the same pages, so one flush covers both.
const LARGEST_STORE: usize = 4 << 10;
/// From the first record longer than this, the rest of the file is written past the page cache,
/// unless flushes are skipped. A log of shorter ones stays cached, and so replays sooner.
pub(crate) const LARGEST_CACHED: usize = 160 << 10;

/// A mapped file of an [`OsDisk`](super::OsDisk).
#[derive(Debug)]
pub struct OsMapping {
    map: MmapRaw,
    file: OsFile,
    resident_from: usize,
    written_since_flush: bool,
    /// Once set, it takes every write, so that no cached page is dirtied behind it.
    direct: Option<DirectWriter<OsFile>>,
}

impl OsMapping {
    pub(super) fn new(file: OsFile) -> Result<Self, DiskError> {
        let map = MmapRaw::map_raw(&*file.file).during("map", &file.path)?;
        // Reading ahead of a page that is not cached would make large folios.
        map.advise(Advice::Random).during("map", &file.path)?;
        Ok(Self { map, file, resident_from: 0, written_since_flush: false, direct: None })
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
    fn write(&mut self, offset: u64, head: &[u8], body: &[u8]) -> Result<(), DiskError> {
        let end = offset as usize + head.len() + body.len();
        assert!(offset as usize <= end && end <= self.map.len());
        if !std::mem::replace(&mut self.written_since_flush, true) {
            self.check_size("write")?;
        }
        if body.len() > LARGEST_CACHED
            && self.direct.is_none()
            && self.file.flushing == Flushing::Durable
            && self.map.len().is_multiple_of(BLOCK_BYTES)
        {
            self.direct = Some(DirectWriter::resume(self.file.clone(), offset)?);
        }
        for (offset, bytes) in [(offset, head), (offset + head.len() as u64, body)] {
            match &mut self.direct {
                Some(direct) => direct.write_at(offset, bytes)?,
                None if body.len() > LARGEST_STORE => self.file.write_small_at(offset, bytes)?,
                // SAFETY: the assertion keeps the target inside the mapping, which is writable,
                // and `bytes` cannot overlap it because the mapping lends no slices.
                None => unsafe {
                    self.map
                        .as_mut_ptr()
                        .add(offset as usize)
                        .copy_from(bytes.as_ptr(), bytes.len());
                },
            }
        }
        self.unmap_before(end)
    }

    fn flush(&mut self, range: Range<u64>) -> Result<(), DiskError> {
        if let Some(direct) = &mut self.direct {
            direct.drain()?;
        }
        if self.file.flushing == Flushing::Durable {
            let (offset, length) = (range.start as usize, (range.end - range.start) as usize);
            self.map.flush_range(offset, length).during("flush", &self.file.path)?;
        }
        self.written_since_flush = false;
        self.check_size("flush")
    }
}
