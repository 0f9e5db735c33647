//! The framing of a snapshot file: a header, then compressed and checksummed blocks.

use xxhash_rust::xxh3::xxh3_64;

use super::SnapshotError;
use crate::proto::{Malformed, Reader};

const MAGIC: &[u8; 8] = b"ZABRASNP";
const VERSION: u32 = 1;

/// The magic number, the format version, and its complement, which tells damage from a newer format.
pub const HEADER: &[u8; 16] = b"ZABRASNP\0\0\0\x01\xff\xff\xff\xfe";

/// The checksum, then the packed and the plain length.
const BLOCK_HEADER_BYTES: usize = 16;
/// LZ4 cannot do better, so a block that claims to is refused before anything is allocated.
const MAX_RATIO: usize = 256;
/// After a block that shrinks by less than an eighth, this many are not compressed.
const SKIPPED_BLOCKS: u32 = 15;

/// Makes a block of each slice of records.
#[derive(Default)]
pub struct Packer {
    /// Only ever grows, so that it need not be cleared for each block.
    buffer: Vec<u8>,
    blocks_to_skip: u32,
}

impl Packer {
    pub fn pack(&mut self, slice: &[u8]) -> &[u8] {
        let room = BLOCK_HEADER_BYTES + lz4_flex::block::get_maximum_output_size(slice.len());
        self.buffer.resize(room.max(self.buffer.len()), 0);
        let (header, body) = self.buffer.split_at_mut(BLOCK_HEADER_BYTES);
        let packed_len = if self.blocks_to_skip > 0 {
            self.blocks_to_skip -= 1;
            store_into(slice, body)
        } else {
            let len = lz4_flex::block::compress_into(slice, body).expect("it has room for any");
            if len > slice.len() - slice.len() / 8 {
                self.blocks_to_skip = SKIPPED_BLOCKS;
            }
            len
        };
        header[8..12].copy_from_slice(&(packed_len as u32).to_be_bytes());
        header[12..].copy_from_slice(&(slice.len() as u32).to_be_bytes());
        let block = &mut self.buffer[..BLOCK_HEADER_BYTES + packed_len];
        let checksum = xxh3_64(&block[8..]);
        block[..8].copy_from_slice(&checksum.to_be_bytes());
        block
    }
}

/// Writes an LZ4 block that is one run of literals, and returns its length.
fn store_into(plain: &[u8], out: &mut [u8]) -> usize {
    out[0] = (plain.len().min(15) as u8) << 4;
    let mut start = 1;
    if let Some(rest) = plain.len().checked_sub(15) {
        start += rest / 255 + 1;
        out[1..start].fill(255);
        out[start - 1] = (rest % 255) as u8;
    }
    out[start..][..plain.len()].copy_from_slice(plain);
    start + plain.len()
}

/// Takes a file's bytes in pieces of any size, and gives back its slices.
#[derive(Default)]
pub struct Unpacker {
    pending: Vec<u8>,
    /// Where `pending` begins in the file.
    offset: u64,
    slice: Vec<u8>,
}

impl Unpacker {
    /// Calls `on_slice` for each block that `bytes` completes.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        mut on_slice: impl FnMut(&[u8]) -> Result<(), Malformed>,
    ) -> Result<(), SnapshotError> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(bytes);
        let mut rest = &pending[..];
        if self.offset == 0 {
            let Some(header) = rest.split_off(..HEADER.len()) else {
                self.pending = pending;
                return Ok(());
            };
            self.check_header(header)?;
            self.offset = HEADER.len() as u64;
        }
        while let Some(len) = self.unpack(rest)? {
            on_slice(&self.slice).map_err(|_| self.damaged("a record is malformed"))?;
            rest = &rest[len..];
            self.offset += len as u64;
        }
        pending.drain(..pending.len() - rest.len());
        self.pending = pending;
        Ok(())
    }

    /// Call at the end of the file.
    pub fn finish(&self) -> Result<(), SnapshotError> {
        if self.pending.is_empty() { Ok(()) } else { Err(self.damaged("it ends inside a block")) }
    }

    pub(crate) fn damaged(&self, problem: &'static str) -> SnapshotError {
        SnapshotError::Damaged { offset: self.offset, problem }
    }

    fn check_header(&self, header: &[u8]) -> Result<(), SnapshotError> {
        let mut reader = Reader::new(header);
        match (reader.read::<[u8; 8]>(), reader.read::<u32>(), reader.read::<u32>()) {
            (Ok(magic), Ok(version), Ok(check)) if &magic == MAGIC && check == !version => {
                if version == VERSION {
                    Ok(())
                } else {
                    Err(SnapshotError::UnknownVersion(version))
                }
            }
            _ => Err(self.damaged("it does not begin as a Zabra snapshot does")),
        }
    }

    /// Unpacks the block that `bytes` begins with, once it is whole, and returns its length.
    fn unpack(&mut self, bytes: &[u8]) -> Result<Option<usize>, SnapshotError> {
        let mut reader = Reader::new(bytes);
        let (Ok(checksum), Ok(packed_len), Ok(plain_len)) =
            (reader.read::<u64>(), reader.read::<u32>(), reader.read::<u32>())
        else {
            return Ok(None);
        };
        let Ok(packed) = reader.take(packed_len as usize) else { return Ok(None) };
        let (len, plain_len) = (BLOCK_HEADER_BYTES + packed.len(), plain_len as usize);
        if checksum != xxh3_64(&bytes[8..len]) || plain_len > packed.len() * MAX_RATIO {
            return Err(self.damaged("a block's checksum is wrong"));
        }
        self.slice.resize(plain_len, 0);
        match lz4_flex::block::decompress_into(packed, &mut self.slice) {
            Ok(unpacked) if unpacked == plain_len => Ok(Some(len)),
            _ => Err(self.damaged("a block cannot be decompressed")),
        }
    }
}
