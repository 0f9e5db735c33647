//! The framing of one of ZooKeeper's logs, and telling its end from damage.

use std::path::Path;

use simd_adler32::adler32;
use zabra_wal::{DiskFile, FileCursor};

use super::input::{Input, MAX_FIELD_BYTES};
use super::txn::{self, Record};
use super::{FORMAT_VERSION, ReadError};
use crate::proto::{Reader, Zxid};

pub const LOG_MAGIC: [u8; 4] = *b"ZKLG";
/// The magic number, the version and a database id.
const HEADER_BYTES: usize = 16;
/// A checksum and a length.
const PREFIX_BYTES: usize = 12;
const END_OF_RECORD: u8 = 0x42;
/// How far past an unreadable place the next sound record is looked for, in zxids or in epochs.
const LIKELY_STEP: u32 = 1 << 20;

pub struct LogReader<F> {
    input: Input<FileCursor<F>>,
    size: u64,
    last: Zxid,
}

impl<F: DiskFile> LogReader<F> {
    /// `first` is the zxid in the file's name.
    pub fn open(file: F, first: Zxid) -> Result<Self, ReadError> {
        let mut log = Self::resume(file, 0, first)?;
        let header = log.input.peek(HEADER_BYTES)?;
        // A crash can leave a new file without its header.
        if header.len() >= HEADER_BYTES && header[..HEADER_BYTES] != [0; HEADER_BYTES] {
            if (log.input.value_at(0)?, log.input.value_at(4)?) != (LOG_MAGIC, FORMAT_VERSION) {
                return Err(log.input.damaged("it does not begin as a ZooKeeper log does"));
            }
            log.input.advance(HEADER_BYTES);
        }
        Ok(log)
    }

    /// Goes on from an earlier reader's [`offset`](Self::offset).
    pub(super) fn resume(file: F, offset: u64, last: Zxid) -> Result<Self, ReadError> {
        let (size, path) = (file.size()?, file.path());
        Ok(Self { input: Input::new(FileCursor { file, offset }, path, offset), size, last })
    }

    pub fn path(&self) -> &Path {
        &self.input.path
    }

    /// Where the records that have been read end.
    pub fn offset(&self) -> u64 {
        self.input.offset()
    }

    /// `None` where no whole record follows. Then call [`finish`](Self::finish).
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        let offset = self.offset();
        let Some((checksum, len)) = self.frame()? else { return Ok(None) };
        let frame = self.input.peek(PREFIX_BYTES + len + 1)?;
        if frame.get(PREFIX_BYTES + len) != Some(&END_OF_RECORD) {
            return Ok(None);
        }
        if u64::from(adler32(&&frame[PREFIX_BYTES..][..len])) != checksum {
            return Err(self.input.damaged("a record's checksum is wrong"));
        }
        let (frame, path) = self.input.advance_in(PREFIX_BYTES + len + 1);
        let record: Record = Reader::new(&frame[PREFIX_BYTES..][..len]).read().map_err(|_| {
            ReadError::Damaged { path: path.into(), offset, problem: "a record is malformed" }
        })?;
        self.last = record.stamp.zxid;
        Ok(Some(record))
    }

    /// Returns whether the file ends in part of a record, as a crash leaves it.
    ///
    /// ZooKeeper takes any unreadable length for the end, and drops what follows. Here a sound
    /// record further on shows that it is damage.
    pub fn finish(mut self) -> Result<bool, ReadError> {
        const PEEK_BYTES: usize = PREFIX_BYTES + txn::HEADER_BYTES;
        const ZEROS: [u8; 1024] = [0; 1024];
        let damage = self.input.damaged("a record is unreadable, and sound ones follow it");
        let mut is_torn = false;
        loop {
            let ahead = self.input.peek(ZEROS.len())?;
            if ahead.starts_with(&ZEROS) {
                self.input.advance(ZEROS.len() - PREFIX_BYTES);
            } else if ahead.len() < PEEK_BYTES {
                return Ok(is_torn || ahead.iter().any(|&byte| byte != 0));
            } else {
                is_torn |= ahead[0] != 0;
                if self.is_at_later_record()? {
                    return Err(damage);
                }
                self.input.advance(1);
            }
        }
    }

    /// The checksum and the length ahead, if the file has room for such a record.
    fn frame(&mut self) -> Result<Option<(u64, usize)>, ReadError> {
        let room = self.size.saturating_sub(self.offset() + PREFIX_BYTES as u64);
        let mut prefix = Reader::new(self.input.peek(PREFIX_BYTES)?);
        let (Ok(checksum), Ok(len)) = (prefix.read(), prefix.read::<u32>()) else {
            return Ok(None);
        };
        let fits = u64::from(len) < room && (1..=MAX_FIELD_BYTES).contains(&(len as usize));
        Ok(fits.then_some((checksum, len as usize)))
    }

    fn is_at_later_record(&mut self) -> Result<bool, ReadError> {
        let Some((checksum, len)) = self.frame()? else { return Ok(false) };
        let zxid: Zxid = self.input.value_at(PREFIX_BYTES + txn::ZXID_OFFSET)?;
        let steps = match zxid.epoch().checked_sub(self.last.epoch()) {
            Some(0) => zxid.counter().wrapping_sub(self.last.counter()),
            Some(epochs) => epochs.max(zxid.counter()),
            None => return Ok(false),
        };
        if checksum > u32::MAX.into() || steps > LIKELY_STEP || len < txn::HEADER_BYTES {
            return Ok(false);
        }
        let (mut end, file) = ([0], &self.input.source().file);
        file.read_at(self.offset() + (PREFIX_BYTES + len) as u64, &mut end)?;
        if end != [END_OF_RECORD] {
            return Ok(false);
        }
        let payload = self.input.peek(PREFIX_BYTES + len)?.get(PREFIX_BYTES..PREFIX_BYTES + len);
        Ok(payload.is_some_and(|payload| u64::from(adler32(&payload)) == checksum))
    }
}
