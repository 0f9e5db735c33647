//! Reads old history from the leader's disk, for followers that have fallen off the ring.

use std::collections::BTreeMap;

use bytes::Bytes;
use zabra_wal::{Disk, DiskFile, Error as LogError, Reader};

use super::snapshots::{list_snapshots, snapshot_name, verify};
use super::{Disks, StorageError};
use crate::config::ServerId;
use crate::proto::Zxid;
use crate::zab::{Batch, Chunk, Fetch, Fetched, Source};

enum Cursor<D: Disk> {
    Log(Box<Reader<D>>),
    /// The open file outlives a purge.
    Snapshot {
        zxid: Zxid,
        file: D::File,
        offset: u64,
    },
}

pub(super) struct CatchUp<D: Disk> {
    disks: Disks<D>,
    fetch_bytes: usize,
    /// With the ticket of each: a reader from an earlier spell may hold records truncated since.
    cursors: BTreeMap<ServerId, (u64, Cursor<D>)>,
}

impl<D: Disk> CatchUp<D> {
    pub fn new(disks: Disks<D>, fetch_bytes: usize) -> Self {
        Self { disks, fetch_bytes, cursors: BTreeMap::new() }
    }

    pub fn fetch(&mut self, fetch: Fetch) -> Fetched {
        let Fetch { follower, ticket, source } = fetch;
        let cursor = self.cursors.remove(&follower).filter(|(own, _)| *own == ticket);
        let result = match (source, cursor.map(|(_, cursor)| cursor)) {
            (Source::RestOfSnapshot, Some(Cursor::Snapshot { zxid, file, offset })) => {
                self.read_snapshot(fetch, zxid, file, offset)
            }
            (Source::RestOfSnapshot, _) => Ok(Fetched::Failed),
            (Source::Snapshot, _) => self.start_snapshot(fetch, Zxid::ZERO),
            (Source::Log { after, through }, cursor) => {
                match self.read_log(fetch, cursor, after, through) {
                    Err(StorageError::Log(LogError::NotABoundary { floor, .. }))
                        if floor < through.0 =>
                    {
                        Ok(Fetched::NoSuchZxid)
                    }
                    Err(error) => {
                        tracing::info!("server {follower} needs a snapshot: {error}");
                        self.start_snapshot(fetch, after)
                    }
                    batches => batches,
                }
            }
        };
        result.unwrap_or_else(|error| {
            tracing::warn!("cannot bring server {follower} up to date yet: {error}");
            Fetched::Failed
        })
    }

    fn read_log(
        &mut self,
        fetch: Fetch,
        cursor: Option<Cursor<D>>,
        after: Zxid,
        through: Zxid,
    ) -> Result<Fetched, StorageError> {
        let mut reader = match cursor {
            Some(Cursor::Log(reader)) if reader.last_key() == after.0 => reader,
            _ => Box::new(Reader::open_after(self.disks.log.clone(), after.0)?),
        };
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while reader.last_key() < through.0 && bytes < self.fetch_bytes {
            let missing = || StorageError::Lost { path: self.disks.log.directory() };
            let record = reader.next()?.ok_or_else(missing)?.record;
            bytes += record.payload.len();
            let batch = Batch::decode(Bytes::copy_from_slice(record.payload));
            batches.push(batch.map_err(|_| StorageError::Malformed(Zxid(record.key)))?);
        }
        self.cursors.insert(fetch.follower, (fetch.ticket, Cursor::Log(reader)));
        Ok(Fetched::Batches(batches))
    }

    fn start_snapshot(&mut self, fetch: Fetch, after: Zxid) -> Result<Fetched, StorageError> {
        let newest = list_snapshots(&self.disks.state)?.first().copied();
        let Some(zxid) = newest.filter(|&zxid| zxid > after) else { return Ok(Fetched::Failed) };
        let file = self.disks.state.open(&snapshot_name(zxid))?;
        verify(&file)?;
        self.read_snapshot(fetch, zxid, file, 0)
    }

    fn read_snapshot(
        &mut self,
        fetch: Fetch,
        zxid: Zxid,
        file: D::File,
        offset: u64,
    ) -> Result<Fetched, StorageError> {
        let mut bytes = vec![0; self.fetch_bytes];
        let len = file.read_at(offset, &mut bytes)?;
        bytes.truncate(len);
        file.move_past(offset..offset + len as u64);
        let is_last = len < self.fetch_bytes;
        if !is_last {
            let offset = offset + len as u64;
            self.cursors
                .insert(fetch.follower, (fetch.ticket, Cursor::Snapshot { zxid, file, offset }));
        }
        Ok(Fetched::Chunk(Chunk { zxid, offset, is_last, bytes: bytes.into() }))
    }
}
