//! Walks the frames of one segment, and judges the place where they stop.

use std::path::PathBuf;

use crate::format::{
    Cut, Frame, HEAD_BYTES, HEADER_BYTES, Manifest, PAYLOAD_OFFSET, payload_checksum, record_bytes,
};
use crate::segment::Segment;
use crate::{DamageKind, Disk, DiskFile, Error};

/// Small enough that a payload is still in the processor's cache when it is handed on.
const MAX_READ_AHEAD: u64 = 256 << 10;
const MIN_READ_AHEAD: u64 = 4 << 10;

/// One entry of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: u64,
    /// The key of the record before it, or the key that the log follows.
    pub previous: u64,
    pub payload: &'a [u8],
}

/// Writes after the last whole record, of which nothing says that they were flushed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    pub path: PathBuf,
    pub offset: u64,
}

pub enum Step {
    /// [`Scanner::record`] has it.
    Record,
    /// The segment is over and the log goes on in this one.
    Link(u64),
    /// No whole frame stands at the scanner's offset.
    Stop,
}

pub struct Scanner<F> {
    pub segment: Segment<F>,
    /// Where the next frame is expected.
    pub offset: u64,
    /// The highest durable mark passed.
    pub durable: u64,
    pub last_key: u64,
    /// Whether a seal or a start frame came after the last record.
    pub sealed: bool,
    /// Set by every read of the file.
    pub has_read: bool,
    /// The offset, previous key and payload length of the last record.
    found: (u64, u64, u64),
    cut: Option<Cut>,
    buffer: Vec<u8>,
    buffered: std::ops::Range<u64>,
    read_ahead: u64,
}

impl<F: DiskFile> Scanner<F> {
    pub fn open(
        disk: &impl Disk<File = F>,
        manifest: &Manifest,
        number: u64,
        follows: u64,
    ) -> Result<Self, Error> {
        let cut = manifest.cut.filter(|cut| cut.segment == number);
        Ok(Self { cut, ..Self::new(Segment::open(disk, manifest.salt, number)?, follows) })
    }

    pub fn new(segment: Segment<F>, follows: u64) -> Self {
        segment.file.prefetch(0..segment.header.bytes);
        Self {
            segment,
            offset: HEADER_BYTES,
            durable: HEADER_BYTES,
            last_key: follows,
            sealed: true,
            has_read: false,
            found: (0, 0, 0),
            cut: None,
            buffer: Vec::new(),
            buffered: 0..0,
            read_ahead: MIN_READ_AHEAD,
        }
    }

    pub fn number(&self) -> u64 {
        self.segment.header.number
    }

    /// Moves over the next record, or up to a link or the end.
    pub fn step(&mut self) -> Result<Step, Error> {
        loop {
            let offset = self.offset;
            if let Some(cut) = self.cut.filter(|cut| cut.offset == offset) {
                return Ok(Step::Link(cut.next));
            }
            let Some((frame, durable)) = self.whole_frame()? else {
                return Ok(Step::Stop);
            };
            self.durable = self.durable.max(durable);
            match (frame, offset == HEADER_BYTES) {
                (Frame::Start { follows, .. }, true) if follows == self.last_key => {}
                (Frame::Seal, false) => self.sealed = true,
                (Frame::Link { next }, false) if next > self.number() => {
                    return Ok(Step::Link(next));
                }
                (Frame::Record { key, previous, length }, false)
                    if previous == self.last_key && key > previous =>
                {
                    self.found = (offset, previous, length.into());
                    self.offset += record_bytes(length.into());
                    self.last_key = key;
                    self.sealed = false;
                    return Ok(Step::Record);
                }
                _ => return Err(self.segment.damage(DamageKind::Discontinuity, offset)),
            }
            self.offset += HEAD_BYTES;
        }
    }

    /// The record that the last step moved over, and its offset.
    pub fn record(&self) -> (Record<'_>, u64) {
        let (offset, previous, length) = self.found;
        let payload = self.buffered_at(offset + PAYLOAD_OFFSET, length);
        (Record { key: self.last_key, previous, payload }, offset)
    }

    /// Judges a stop: the clean end, a torn tail, or damage. `closed` says that the segment is
    /// known to have been flushed through its link.
    pub fn judge_stop(&mut self, closed: bool) -> Result<Option<TornTail>, Error> {
        let mut flushed = closed;
        let mut torn = false;
        let header = self.segment.header;
        let stop = self.offset;
        let mut offset = stop;
        while !flushed && offset + HEAD_BYTES <= header.bytes {
            let length = (header.bytes - offset).min(MAX_READ_AHEAD);
            for head in self.load(offset, length)?.as_chunks().0 {
                if let Some((_, durable)) = header.decode_head(offset, head) {
                    torn = true;
                    flushed |= durable > stop;
                }
                offset += HEAD_BYTES;
            }
        }
        // A live writer may have got here meanwhile. What it had flushed, it had finished first.
        self.forget();
        if self.whole_frame()?.is_some() {
            return Ok(None);
        }
        if flushed {
            return Err(self.segment.damage(DamageKind::Checksum, self.offset));
        }
        Ok(torn.then(|| TornTail { path: self.segment.file.path(), offset: self.offset }))
    }

    /// Drops what was read ahead, which a live writer may have overwritten since.
    pub fn forget(&mut self) {
        self.buffered = 0..0;
        self.read_ahead = MIN_READ_AHEAD;
    }

    fn whole_frame(&mut self) -> Result<Option<(Frame, u64)>, Error> {
        let (header, offset) = (self.segment.header, self.offset);
        let room = header.bytes.saturating_sub(offset);
        if room < HEAD_BYTES {
            return Ok(None);
        }
        let decoded = header.decode_head(offset, &self.load(offset, HEAD_BYTES)?.as_chunks().0[0]);
        if let Some((Frame::Record { length, .. }, _)) = decoded {
            if record_bytes(length.into()) > room {
                return Err(self.segment.damage(DamageKind::Discontinuity, offset));
            }
            let frame = self.load(offset, PAYLOAD_OFFSET + u64::from(length))?;
            let (head, rest) = frame.split_at(HEAD_BYTES as usize);
            let (checksum, payload) = rest.split_at(8);
            if payload_checksum(head, payload) != checksum {
                return Ok(None);
            }
        }
        Ok(decoded)
    }

    /// Bytes of the segment, read now unless they are buffered.
    fn load(&mut self, offset: u64, length: u64) -> Result<&[u8], Error> {
        if offset < self.buffered.start || offset + length > self.buffered.end {
            let mut kept = 0;
            if self.buffered.contains(&offset) {
                let from = (offset - self.buffered.start) as usize;
                kept = (self.buffered.end - offset) as usize;
                self.buffer.copy_within(from..from + kept, 0);
            }
            // The extra head saves a read between two large records.
            let wanted = (length + HEAD_BYTES).max(self.read_ahead);
            let wanted = wanted.min(self.segment.header.bytes - offset) as usize;
            self.read_ahead = (4 * self.read_ahead).min(MAX_READ_AHEAD);
            self.buffered = 0..0;
            self.has_read = true;
            if self.buffer.len() < wanted {
                self.buffer.resize(wanted, 0);
            }
            let file = &self.segment.file;
            if kept + file.read_at(offset + kept as u64, &mut self.buffer[kept..wanted])? < wanted {
                return Err(self.segment.wrong_length(file.size()?));
            }
            self.buffered = offset..offset + wanted as u64;
        }
        Ok(self.buffered_at(offset, length))
    }

    fn buffered_at(&self, offset: u64, length: u64) -> &[u8] {
        &self.buffer[(offset - self.buffered.start) as usize..][..length as usize]
    }
}
