//! Reading a log that may be in use.

use crate::format::{Manifest, SegmentHeader};
use crate::scanner::{Scanner, Step};
use crate::segment::Segment;
use crate::survey::{Survey, newest_started};
use crate::{Disk, DiskFile, Error, Record, SegmentInfo, TornTail};

/// Reads records in order. It takes no lock and writes nothing, and is safe beside a writer in
/// any thread or process. It sees records once they are appended, flushed or not.
///
/// When the log is truncated, restarted or released under it, it carries on after the last key
/// that it returned, or fails with [`Error::NotABoundary`] or [`Error::BeforeStart`]. It finds
/// out at its next read of the disk, so it first returns up to 256 KiB that it had read before.
pub struct Reader<D: Disk> {
    disk: D,
    /// `None` when reading a single file.
    manifest: Option<Manifest>,
    segments: Vec<SegmentInfo>,
    scanner: Scanner<D::File>,
    /// The last key returned, which a failed call leaves as it was.
    position: u64,
    /// How often in a row the end has been found in one place.
    stops: u64,
    torn_tail: Option<TornTail>,
}

/// A record and its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub record: Record<'a>,
    /// The name of the segment file.
    pub file: &'a str,
    pub offset: u64,
}

impl<D: Disk> Reader<D> {
    /// Opens the directory's log at its first record.
    pub fn open(disk: D) -> Result<Self, Error> {
        Self::open_at(disk, None)
    }

    /// Opens the directory's log after `key`: the key of a record, or the one that the log follows.
    /// Any other gives [`Error::BeforeStart`] or [`Error::NotABoundary`].
    pub fn open_after(disk: D, key: u64) -> Result<Self, Error> {
        Self::open_at(disk, Some(key))
    }

    /// Opens one segment file, under any name, without looking at the rest of the directory.
    pub fn open_segment(disk: D, name: &str) -> Result<Self, Error> {
        let segment = Segment::open_named(&disk, name.to_owned())?;
        let follows = segment.start()?.map_or(0, |(follows, _)| follows);
        let segments = vec![segment.info(follows)];
        Ok(Self::new(disk, None, segments, Scanner::new(segment, follows)))
    }

    /// The next record, or `None` at the present end; call again later for more.
    ///
    /// Telling the end from damage reads the rest of the segment. A poller pays for that at the
    /// first `None` in each place, and then at the second, fourth, eighth and so on.
    #[expect(clippy::should_implement_trait, reason = "an entry borrows from the reader")]
    pub fn next(&mut self) -> Result<Option<Entry<'_>>, Error> {
        loop {
            let advanced = self.advance();
            // Only what was read before the manifest is known not to have been overtaken.
            if self.scanner.has_read || advanced.is_err() {
                if self.is_overtaken()? {
                    *self = self.reopen()?;
                    continue;
                }
                self.scanner.has_read = false;
            }
            if !advanced? {
                return Ok(None);
            }
            let (record, offset) = self.scanner.record();
            self.position = record.key;
            return Ok(Some(Entry { record, file: &self.scanner.segment.name, offset }));
        }
    }

    /// The key before the log's first record, when the reader was opened.
    pub fn follows(&self) -> u64 {
        self.segments[0].follows
    }

    /// The key that the next record will follow.
    pub fn last_key(&self) -> u64 {
        self.position
    }

    /// The segments of the log when the reader was opened, and those it has entered since.
    pub fn segments(&self) -> &[SegmentInfo] {
        &self.segments
    }

    /// After a `None`: the unfinished writes at the end, which recovery would cut off unless a
    /// live writer completes them.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.torn_tail.as_ref()
    }

    fn new(
        disk: D,
        manifest: Option<Manifest>,
        segments: Vec<SegmentInfo>,
        scanner: Scanner<D::File>,
    ) -> Self {
        let position = scanner.last_key;
        Self { disk, manifest, segments, scanner, position, stops: 0, torn_tail: None }
    }

    fn open_at(disk: D, key: Option<u64>) -> Result<Self, Error> {
        loop {
            let manifest = Manifest::read(&disk)?;
            let opened = Self::open_under(&disk, manifest, key);
            // A writer replaces the manifest before it takes any file away.
            if opened.is_ok() || Manifest::read(&disk)? == manifest {
                return opened;
            }
        }
    }

    fn open_under(disk: &D, manifest: Option<Manifest>, key: Option<u64>) -> Result<Self, Error> {
        let survey = Survey::take(disk, manifest)?;
        let survey = survey.ok_or_else(|| Error::NoLog { directory: disk.directory() })?;
        let follows = survey.manifest.follows;
        let key = key.unwrap_or(follows);
        if key < follows {
            return Err(Error::BeforeStart { key, follows });
        }
        let scanner = survey.scanner(disk, key)?;
        let mut reader = Self::new(disk.clone(), manifest, survey.segments, scanner);
        while reader.position < key {
            if !reader.advance()? || reader.scanner.last_key > key {
                return Err(Error::NotABoundary { key, floor: reader.position });
            }
            reader.position = reader.scanner.last_key;
        }
        Ok(reader)
    }

    fn reopen(&self) -> Result<Self, Error> {
        match self.manifest {
            Some(_) => Self::open_after(self.disk.clone(), self.position),
            None => Err(Error::Recycled { path: self.scanner.segment.file.path() }),
        }
    }

    /// Whether the file being read may have left the log, wholly or in part.
    fn is_overtaken(&self) -> Result<bool, Error> {
        let Some(old) = self.manifest else {
            let segment = &self.scanner.segment;
            return Ok(SegmentHeader::read(&segment.file)? != segment.header);
        };
        Ok(Manifest::read(&self.disk)?.is_none_or(|new| {
            (new.salt, new.cut) != (old.salt, old.cut) || new.first_segment > self.scanner.number()
        }))
    }

    /// Moves the scanner over the next record, if there is one by now.
    fn advance(&mut self) -> Result<bool, Error> {
        if self.scanner.last_key != self.position {
            // An earlier call failed after the scanner had moved.
            return Ok(true);
        }
        let mut reread = false;
        loop {
            match self.scanner.step()? {
                Step::Record => {
                    (self.stops, self.torn_tail) = (0, None);
                    return Ok(true);
                }
                Step::Link(number) => {
                    let Some(manifest) = &self.manifest else { return Ok(false) };
                    self.scanner = Scanner::open(&self.disk, manifest, number, self.position)?;
                    if self.segments.last().is_some_and(|last| last.number < number) {
                        self.segments.push(self.scanner.segment.info(self.position));
                    }
                    (self.stops, self.torn_tail, reread) = (0, None, false);
                }
                Step::Stop if !reread => {
                    self.scanner.forget();
                    reread = true;
                }
                Step::Stop => {
                    if (self.stops + 1).is_power_of_two() {
                        let closed = self.is_closed()?;
                        self.torn_tail = self.scanner.judge_stop(closed)?;
                    }
                    self.stops += 1;
                    return Ok(false);
                }
            }
        }
    }

    /// Whether the writer is known to have flushed the segment being read, and left it.
    fn is_closed(&self) -> Result<bool, Error> {
        let Some(manifest) = self.manifest else { return Ok(false) };
        let newest = newest_started(&self.disk, Some(manifest.salt))?;
        Ok(newest.max(manifest.cut.map(|cut| cut.next)) > Some(self.scanner.number()))
    }
}
