//! File names and byte layouts, as `docs/log-format.md` gives them.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{DamageKind, Disk, DiskFile, Error};

/// The version of the format that this release writes and reads.
pub const FORMAT_VERSION: u64 = 1;
/// The largest payload of one record: 1 GiB and 64 MiB.
pub const MAX_PAYLOAD_BYTES: usize = (1 << 30) + (64 << 20);

pub const MANIFEST_NAME: &str = "wal.manifest";
/// The size of a file header, and so the offset of a segment's first frame.
pub const HEADER_BYTES: u64 = 96;
/// The size of a frame's head, and the alignment of frames.
pub const HEAD_BYTES: u64 = 32;
/// Where the payload starts in a record's frame, after the head and the payload's checksum.
pub const PAYLOAD_OFFSET: u64 = HEAD_BYTES + 8;
/// Kept free after the last record of a segment, for a seal and a link.
pub const RESERVED_BYTES: u64 = 2 * HEAD_BYTES;

const MANIFEST_MAGIC: u64 = u64::from_le_bytes(*b"ZabraMan");
const SEGMENT_MAGIC: u64 = u64::from_le_bytes(*b"ZabraSeg");
const START: u32 = u32::MAX;
const SEAL: u32 = u32::MAX - 1;
const LINK: u32 = u32::MAX - 2;

// A head never straddles two sectors, and every offset in a segment fits its 32-bit field.
const _: () = assert!(512 % HEAD_BYTES == 0 && HEADER_BYTES.is_multiple_of(HEAD_BYTES));
const _: () = assert!(MAX_PAYLOAD_BYTES < 1 << 31);

pub fn segment_name(number: u64) -> String {
    format!("wal-{number:016x}.seg")
}

pub fn segment_number(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("wal-")?.strip_suffix(".seg")?;
    // The bound leaves room to count on from any name.
    let number = u64::from_str_radix(digits, 16).ok().filter(|number| *number < 1 << 63)?;
    (segment_name(number) == name).then_some(number)
}

/// Whether a name in the directory is the log's. The log leaves all other files alone.
pub fn is_log_file(name: &str) -> bool {
    let name = name.strip_suffix(".tmp").unwrap_or(name);
    name == MANIFEST_NAME || segment_number(name).is_some()
}

fn to_bytes<const N: usize>(words: &[u64]) -> [u8; N] {
    let mut bytes = [0; N];
    for (chunk, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *chunk = word.to_le_bytes();
    }
    bytes
}

fn to_words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

type HeaderBytes = [u8; HEADER_BYTES as usize];
const HEADER_CHECKSUM_AT: usize = HEADER_BYTES as usize - 8;

fn encode_header(magic: u64, fields: &[u64]) -> HeaderBytes {
    let mut bytes: HeaderBytes = to_bytes(&[&[magic, FORMAT_VERSION], fields].concat());
    let (body, checksum) = bytes.split_at_mut(HEADER_CHECKSUM_AT);
    checksum.copy_from_slice(&xxh3_64(body).to_le_bytes());
    bytes
}

/// The checksum is tested before the version, so that a flipped bit never poses as a new format.
fn read_header<const N: usize>(file: &impl DiskFile, magic: u64) -> Result<[u64; N], Error> {
    let mut bytes: HeaderBytes = [0; _];
    let complete = file.read_at(0, &mut bytes)? == bytes.len();
    let (body, checksum) = bytes.split_at(HEADER_CHECKSUM_AT);
    let [found_magic, found] = to_words(body);
    if !complete || found_magic != magic || xxh3_64(body).to_le_bytes() != checksum {
        return Err(DamageKind::Header.at(file.path(), 0));
    }
    if found != FORMAT_VERSION {
        return Err(Error::UnknownVersion { path: file.path(), found });
    }
    Ok(to_words(&body[16..]))
}

/// Says which log the directory holds and where it starts. It changes only by being replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Manifest {
    pub salt: u64,
    pub first_segment: u64,
    /// The key before the first record.
    pub follows: u64,
    pub cut: Option<Cut>,
}

/// The latest truncation: whatever `segment` holds at `offset`, the log goes on in `next`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Cut {
    pub segment: u64,
    pub offset: u64,
    pub next: u64,
}

impl Manifest {
    pub fn read(disk: &impl Disk) -> Result<Option<Self>, Error> {
        Self::read_named(disk, MANIFEST_NAME)
    }

    pub fn read_named(disk: &impl Disk, name: &str) -> Result<Option<Self>, Error> {
        let file = match disk.open(name) {
            Err(error) if error.is_not_found() => return Ok(None),
            opened => opened?,
        };
        let [salt, first_segment, follows, segment, offset, next] =
            read_header(&file, MANIFEST_MAGIC)?;
        let cut = (next != 0).then_some(Cut { segment, offset, next });
        Ok(Some(Self { salt, first_segment, follows, cut }))
    }

    pub fn write(&self, disk: &impl Disk) -> Result<(), Error> {
        let Cut { segment, offset, next } = self.cut.unwrap_or_default();
        let fields = [self.salt, self.first_segment, self.follows, segment, offset, next];
        Ok(disk.replace_file(MANIFEST_NAME, &encode_header(MANIFEST_MAGIC, &fields))?)
    }
}

/// A segment's identity, durable before the file gets its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SegmentHeader {
    pub salt: u64,
    pub number: u64,
    pub bytes: u64,
}

impl SegmentHeader {
    pub fn read(file: &impl DiskFile) -> Result<Self, Error> {
        let [salt, number, bytes] = read_header(file, SEGMENT_MAGIC)?;
        Ok(Self { salt, number, bytes })
    }

    pub fn encode(&self) -> HeaderBytes {
        encode_header(SEGMENT_MAGIC, &[self.salt, self.number, self.bytes])
    }

    /// Ties a head to this log, this use of the file and this place in it.
    fn head_checksum(&self, offset: u64, [a, b, c]: [u64; 3]) -> u64 {
        xxh3_64_with_seed(&to_bytes::<40>(&[self.number, offset, a, b, c]), self.salt)
    }

    /// The head of a frame at `offset`, written when all before `durable` had been flushed.
    pub fn encode_head(&self, offset: u64, durable: u64, frame: Frame) -> Head {
        let (tag, first, second) = match frame {
            Frame::Record { key, previous, length } => (length, key, previous),
            Frame::Start { follows, previous_segment } => (START, follows, previous_segment),
            Frame::Seal => (SEAL, 0, 0),
            Frame::Link { next } => (LINK, next, 0),
        };
        let fields = [u64::from(tag) | durable << 32, first, second];
        let [a, b, c] = fields;
        to_bytes(&[self.head_checksum(offset, fields), a, b, c])
    }

    /// The frame and its durable mark, if this segment's writer put `head` at `offset`.
    pub fn decode_head(&self, offset: u64, head: &Head) -> Option<(Frame, u64)> {
        let [checksum, word, first, second] = to_words(head);
        let durable = word >> 32;
        // The range test spares a search through zeros or stale bytes nearly all of its hashing.
        if !(HEADER_BYTES..=offset).contains(&durable)
            || checksum != self.head_checksum(offset, [word, first, second])
        {
            return None;
        }
        let frame = match word as u32 {
            START => Frame::Start { follows: first, previous_segment: second },
            SEAL => Frame::Seal,
            LINK => Frame::Link { next: first },
            length => Frame::Record { key: first, previous: second, length },
        };
        Some((frame, durable))
    }
}

pub type Head = [u8; HEAD_BYTES as usize];

/// What a segment holds after its header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    /// Always first. Written only once the link to this segment is durable.
    Start {
        follows: u64,
        previous_segment: u64,
    },
    Record {
        key: u64,
        previous: u64,
        length: u32,
    },
    /// Carries nothing but its durable mark.
    Seal,
    /// Always last. Written only once segment `next` durably exists.
    Link {
        next: u64,
    },
}

/// The room that a record takes in a segment.
pub fn record_bytes(payload_bytes: u64) -> u64 {
    (PAYLOAD_OFFSET + payload_bytes).next_multiple_of(HEAD_BYTES)
}

/// Seeded by the head, so that a payload is valid under no other.
pub fn payload_checksum(head: &[u8], payload: &[u8]) -> [u8; 8] {
    let [seed] = to_words(head);
    xxh3_64_with_seed(payload, seed).to_le_bytes()
}
