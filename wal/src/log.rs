//! The writer.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::format::{
    Cut, HEAD_BYTES, HEADER_BYTES, MANIFEST_NAME, Manifest, RESERVED_BYTES, SegmentHeader,
    record_bytes,
};
use crate::scanner::{Scanner, Step};
use crate::survey::{index_after, segment_numbers};
use crate::tail::Tail;
use crate::{
    DamageKind, Disk, Error, Housekeeper, MAX_PAYLOAD_BYTES, Options, Record, SegmentInfo,
    is_log_file,
};

/// The one writer of a directory's log. The caller keeps other writers out, for instance with
/// [`OsDisk::lock`](crate::OsDisk::lock).
///
/// A refused argument changes nothing. A failure of the disk latches: from then on every call
/// that writes returns [`Error::Failed`]. Dropping a log flushes nothing.
pub struct Log<D: Disk> {
    pub(crate) keeper: Housekeeper<D>,
    /// Oldest first, never empty.
    pub(crate) segments: Vec<SegmentInfo>,
    pub(crate) tail: Tail<D>,
    pub(crate) last_key: u64,
    /// Whether a frame after the last record says that it is durable.
    pub(crate) sealed: bool,
    pub(crate) failure: Option<String>,
}

impl<D: Disk> Log<D> {
    /// Makes an empty log whose first record will follow the key `after`. It atomically replaces
    /// any log in the directory, sound or not.
    pub fn create(disk: D, options: Options, after: u64) -> Result<Self, Error> {
        let old_first = match Manifest::read(&disk) {
            Ok(manifest) => manifest.map(|manifest| manifest.first_segment),
            Err(Error::Disk(error)) => return Err(error.into()),
            Err(_) => None,
        };
        let last_number = segment_numbers(&disk)?.pop().max(old_first).unwrap_or(0);
        // Even under an equal salt, the new segment cannot stand in for one that the old log lost.
        let salt = xxh3_64_with_seed(&last_number.to_le_bytes(), options.salt);
        let manifest = Manifest { salt, first_segment: last_number + 1, follows: after, cut: None };
        let keeper =
            Housekeeper::new(disk.clone(), options.within_limits(), manifest, false, last_number);
        let (first, tail) = Self::begin(&keeper, &[], after)?;
        keeper.outgrow(first.bytes);
        for name in disk.list()? {
            if is_log_file(&name) && name != MANIFEST_NAME && name != first.name() {
                disk.remove(&name)?;
            }
        }
        let segments = vec![first];
        Ok(Self { keeper, segments, tail, last_key: after, sealed: true, failure: None })
    }

    /// Adds a record, which is durable after the next [`Log::sync`]. Keys must rise.
    pub fn append(&mut self, key: u64, payload: &[u8]) -> Result<(), Error> {
        if key <= self.last_key {
            return Err(Error::KeyOrder { key, last: self.last_key });
        }
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(Error::TooLarge { bytes: payload.len() });
        }
        self.latching(|log| {
            if !log.tail.has_room(payload.len() as u64) {
                log.switch(payload.len() as u64)?;
            }
            log.tail.append(Record { key, previous: log.last_key, payload })?;
            log.last_key = key;
            log.sealed = false;
            Ok(())
        })
    }

    /// Makes everything appended so far durable, in one flush, or none if there is nothing new.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.latching(|log| log.tail.flush())
    }

    /// Syncs, and records that it did, so that damage to the newest records cannot pass for a
    /// torn tail. Call it when the log goes idle and before a shutdown; a repeat is free.
    pub fn seal(&mut self) -> Result<(), Error> {
        self.latching(|log| {
            if !log.sealed {
                log.tail.seal()?;
                log.sealed = true;
            }
            Ok(())
        })
    }

    /// Atomically drops the records above `key`, which must be the key of a record or the one
    /// that the log follows. What stays is durable on return.
    pub fn truncate_after(&mut self, key: u64) -> Result<(), Error> {
        if key == self.last_key {
            return self.sync();
        }
        if key < self.follows() {
            return Err(Error::BeforeStart { key, follows: self.follows() });
        }
        if key > self.last_key {
            return Err(Error::NotABoundary { key, floor: self.last_key });
        }
        let index = index_after(&self.segments, key);
        let (header, offset) = self.find_end_of(key, &self.segments[index])?;
        self.latching(|log| {
            log.tail.flush()?;
            log.tail = Tail::open(&log.keeper.disk, header, offset)?;
            log.last_key = key;
            let dropped = log.segments.split_off(index + 1);
            log.cut_at_tail()?;
            for segment in dropped {
                log.keeper.disk.remove(&segment.name())?;
            }
            Ok(())
        })
    }

    /// Atomically and durably drops every record. The next one will follow `key`, which may be
    /// any key.
    pub fn restart_after(&mut self, key: u64) -> Result<(), Error> {
        self.latching(|log| {
            let (first, tail) = Self::begin(&log.keeper, &log.segments, key)?;
            (log.segments, log.tail) = (vec![first], tail);
            (log.last_key, log.sealed) = (key, true);
            Ok(())
        })
    }

    /// Lets go of the segments that hold nothing above `key`, except the newest. This does no
    /// I/O: they leave the disk when the housekeeper next runs.
    pub fn release_through(&mut self, key: u64) {
        let first = index_after(&self.segments, key);
        self.keeper.stock().release(&self.segments[..first], &self.segments[first]);
        self.segments.drain(..first);
    }

    /// The key before the first record that the log still holds.
    pub fn follows(&self) -> u64 {
        self.segments[0].follows
    }

    /// The key of the last record appended, durable or not; [`Log::follows`] if there is none.
    pub fn last_key(&self) -> u64 {
        self.last_key
    }

    /// Whether [`Log::seal`] has nothing to do.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// The segments that hold the log, oldest first.
    pub fn segments(&self) -> &[SegmentInfo] {
        &self.segments
    }

    /// The size of all segment files, spares included.
    pub fn bytes_on_disk(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum::<u64>() + self.keeper.stock().bytes()
    }

    /// A handle for the log's background work.
    pub fn housekeeper(&self) -> Housekeeper<D> {
        self.keeper.clone()
    }

    /// Whether there is work for the housekeeper that it is not already doing.
    pub fn wants_housekeeping(&self) -> bool {
        self.keeper.is_wanted()
    }

    fn latching(&mut self, act: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        if let Some(cause) = &self.failure {
            return Err(Error::Failed { cause: cause.clone() });
        }
        act(self).inspect_err(|error| {
            self.failure = Some(error.to_string());
            self.keeper.stock().close();
        })
    }

    /// Starts the log afresh in place of the segments `old`. The manifest is the commit point.
    fn begin(
        keeper: &Housekeeper<D>,
        old: &[SegmentInfo],
        follows: u64,
    ) -> Result<(SegmentInfo, Tail<D>), Error> {
        let header = keeper.take(0)?;
        let first = SegmentInfo { number: header.number, follows, bytes: header.bytes };
        keeper.stock().release(old, &first);
        keeper.publish()?;
        let mut tail = Tail::open(&keeper.disk, header, HEADER_BYTES)?;
        tail.start(follows, 0)?;
        tail.flush()?;
        Ok((first, tail))
    }

    /// Moves on to a segment with room for a payload of this size.
    fn switch(&mut self, payload_bytes: u64) -> Result<(), Error> {
        let needed = HEADER_BYTES + HEAD_BYTES + record_bytes(payload_bytes) + RESERVED_BYTES;
        let next = self.keeper.take(needed)?;
        self.keeper.outgrow(next.bytes);
        self.continue_in(next)
    }

    /// Abandons all that stands at and after the tail's offset, before which all is durable.
    /// The log goes on under a new segment number, so the abandoned bytes can never be valid.
    pub(crate) fn cut_at_tail(&mut self) -> Result<(), Error> {
        let next = self.keeper.take(0)?;
        let (segment, offset) = (self.tail.header.number, self.tail.offset);
        self.keeper.stock().cut(Cut { segment, offset, next: next.number });
        self.keeper.publish()?;
        self.continue_in(next)?;
        self.sealed = true;
        self.tail.flush()
    }

    fn continue_in(&mut self, next: SegmentHeader) -> Result<(), Error> {
        let previous = self.tail.header.number;
        self.tail.link(next.number)?;
        self.tail = Tail::open(&self.keeper.disk, next, HEADER_BYTES)?;
        let follows = self.last_key;
        self.segments.push(SegmentInfo { number: next.number, follows, bytes: next.bytes });
        self.tail.start(follows, previous)
    }

    fn find_end_of(&self, key: u64, within: &SegmentInfo) -> Result<(SegmentHeader, u64), Error> {
        let manifest = self.keeper.stock().manifest();
        let mut scanner =
            Scanner::open(&self.keeper.disk, &manifest, within.number, within.follows)?;
        let mut end = HEADER_BYTES + HEAD_BYTES;
        while scanner.last_key < key {
            let floor = scanner.last_key;
            match scanner.step()? {
                Step::Record if scanner.last_key <= key => end = scanner.offset,
                Step::Record => return Err(Error::NotABoundary { key, floor }),
                Step::Link(_) | Step::Stop => {
                    return Err(scanner.segment.damage(DamageKind::Checksum, scanner.offset));
                }
            }
        }
        Ok((scanner.segment.header, end))
    }
}

impl<D: Disk> Drop for Log<D> {
    fn drop(&mut self) {
        self.keeper.stock().close();
    }
}
