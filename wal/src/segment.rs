//! Opening a segment file and checking that it is the one expected.

use crate::format::{Frame, HEADER_BYTES, Head, SegmentHeader, segment_name};
use crate::{DamageKind, Disk, DiskFile, Error};

/// One segment of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentInfo {
    /// Rises along the log, with gaps.
    pub number: u64,
    /// The key before the segment's first record.
    pub follows: u64,
    /// The size of the file, used or not.
    pub bytes: u64,
}

impl SegmentInfo {
    /// The name of the file.
    pub fn name(&self) -> String {
        segment_name(self.number)
    }
}

/// A segment open for reading, with a sound header and its full length.
pub struct Segment<F> {
    pub file: F,
    pub name: String,
    pub header: SegmentHeader,
}

impl<F: DiskFile> Segment<F> {
    /// Opens a segment that the log with `salt` must have.
    pub fn open(disk: &impl Disk<File = F>, salt: u64, number: u64) -> Result<Self, Error> {
        let segment = match Self::open_named(disk, segment_name(number)) {
            Err(Error::Disk(error)) if error.is_not_found() => {
                return Err(DamageKind::Missing.at(error.path, 0));
            }
            opened => opened?,
        };
        if (segment.header.salt, segment.header.number) != (salt, number) {
            return Err(segment.damage(DamageKind::Foreign, 0));
        }
        Ok(segment)
    }

    /// Opens a segment of any log.
    pub fn open_named(disk: &impl Disk<File = F>, name: String) -> Result<Self, Error> {
        let file = disk.open(&name)?;
        let segment = Self { header: SegmentHeader::read(&file)?, file, name };
        match segment.file.size()? {
            size if size == segment.header.bytes => Ok(segment),
            size => Err(segment.wrong_length(size)),
        }
    }

    /// The key that the segment follows and the segment before it, if its start frame is there.
    pub fn start(&self) -> Result<Option<(u64, u64)>, Error> {
        let mut head = Head::default();
        self.file.read_at(HEADER_BYTES, &mut head)?;
        Ok(match self.header.decode_head(HEADER_BYTES, &head) {
            Some((Frame::Start { follows, previous_segment }, _)) => {
                Some((follows, previous_segment))
            }
            _ => None,
        })
    }

    pub fn info(&self, follows: u64) -> SegmentInfo {
        SegmentInfo { number: self.header.number, follows, bytes: self.header.bytes }
    }

    pub fn damage(&self, kind: DamageKind, offset: u64) -> Error {
        kind.at(self.file.path(), offset)
    }

    pub fn wrong_length(&self, size: u64) -> Error {
        self.damage(DamageKind::WrongLength { expected: self.header.bytes }, size)
    }
}
