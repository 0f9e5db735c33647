//! The file that holds the accepted epoch.

use xxhash_rust::xxh3::xxh3_64;
use zabra_wal::Disk;

use super::StorageError;
use crate::proto::{Put, Reader};
use crate::zab::Promise;

pub(super) const NAME: &str = "epoch";
const MAGIC: [u8; 8] = *b"ZABRAEPO";
const VERSION: u32 = 1;

pub(super) fn write(disk: &impl Disk, promise: Promise) -> Result<(), StorageError> {
    let mut bytes = MAGIC.to_vec();
    bytes.put_u32(VERSION);
    promise.encode(&mut bytes);
    bytes.put_u64(xxh3_64(&bytes));
    Ok(disk.replace_file(NAME, &bytes)?)
}

pub(super) fn read(disk: &impl Disk) -> Result<Option<Promise>, StorageError> {
    let Some(bytes) = disk.read_file(NAME, 4096)? else { return Ok(None) };
    let lost = || StorageError::Lost { path: disk.path(NAME) };
    let (body, checksum) = bytes.split_last_chunk().ok_or_else(lost)?;
    let mut reader = Reader::new(body);
    if xxh3_64(body) != u64::from_be_bytes(*checksum) || reader.read() != Ok(MAGIC) {
        return Err(lost());
    }
    match reader.read().map_err(|_| lost())? {
        VERSION => Ok(Some(reader.read().map_err(|_| lost())?)),
        found => Err(StorageError::UnknownVersion { path: disk.path(NAME), found }),
    }
}
