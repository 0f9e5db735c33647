//! Writes frames into one mapped segment.

use crate::format::{
    Frame, HEAD_BYTES, HEADER_BYTES, Head, PAYLOAD_OFFSET, RESERVED_BYTES, SegmentHeader,
    payload_checksum, record_bytes, segment_name,
};
use crate::segment::Segment;
use crate::{Disk, DiskFile, Error, Mapping, Record};

/// A direct write would evict cached bytes that are yet to be copied, and zero those after them.
const REWRITE_CHUNK: u64 = crate::disk::LARGEST_CACHED as u64;

pub struct Tail<D: Disk> {
    pub header: SegmentHeader,
    mapping: <D::File as DiskFile>::Mapping,
    /// Where the next frame goes.
    pub offset: u64,
    durable: u64,
}

impl<D: Disk> Tail<D> {
    /// Maps a segment in which all before `offset` is durable.
    pub fn open(disk: &D, header: SegmentHeader, offset: u64) -> Result<Self, Error> {
        let mapping = disk.open_writable(&segment_name(header.number))?.map()?;
        Ok(Self { header, mapping, offset, durable: offset })
    }

    /// Maps a segment and makes `unsure` durable. The bytes are written again first, because a
    /// failed flush leaves pages in the cache that look clean and are not on the disk.
    pub fn resume(
        disk: &D,
        segment: &Segment<D::File>,
        unsure: std::ops::Range<u64>,
    ) -> Result<Self, Error> {
        let mut tail = Self::open(disk, segment.header, unsure.start)?;
        while tail.offset < unsure.end {
            let mut bytes = vec![0; (unsure.end - tail.offset).min(REWRITE_CHUNK) as usize];
            if segment.file.read_at(tail.offset, &mut bytes)? < bytes.len() {
                return Err(segment.wrong_length(segment.file.size()?));
            }
            tail.mapping.write(tail.offset, &[], &bytes)?;
            tail.offset += bytes.len() as u64;
        }
        tail.flush()?;
        Ok(tail)
    }

    /// Writes the start frame of an unused segment.
    pub fn start(&mut self, follows: u64, previous_segment: u64) -> Result<(), Error> {
        assert_eq!(self.offset, HEADER_BYTES, "a start frame comes first");
        self.mark(Frame::Start { follows, previous_segment })
    }

    /// Ends the segment durably.
    pub fn link(&mut self, next: u64) -> Result<(), Error> {
        self.mark(Frame::Link { next })?;
        self.flush()
    }

    /// Records durably that all so far is durable.
    pub fn seal(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.mark(Frame::Seal)?;
        self.flush()
    }

    pub fn has_room(&self, payload_bytes: u64) -> bool {
        self.offset + record_bytes(payload_bytes) + RESERVED_BYTES <= self.header.bytes
    }

    pub fn append(&mut self, Record { key, previous, payload }: Record) -> Result<(), Error> {
        let head = self.head(Frame::Record { key, previous, length: payload.len() as u32 });
        let mut prefix = [0; PAYLOAD_OFFSET as usize];
        prefix[..head.len()].copy_from_slice(&head);
        prefix[head.len()..].copy_from_slice(&payload_checksum(&head, payload));
        self.mapping.write(self.offset, &prefix, payload)?;
        self.offset += record_bytes(payload.len() as u64);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        if self.durable < self.offset {
            self.mapping.flush(self.durable..self.offset)?;
            self.durable = self.offset;
        }
        Ok(())
    }

    fn mark(&mut self, frame: Frame) -> Result<(), Error> {
        self.mapping.write(self.offset, &self.head(frame), &[])?;
        self.offset += HEAD_BYTES;
        Ok(())
    }

    fn head(&self, frame: Frame) -> Head {
        self.header.encode_head(self.offset, self.durable, frame)
    }
}
