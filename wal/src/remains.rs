//! Reading whatever a damaged log still holds.

use crate::format::{
    Cut, Frame, HEAD_BYTES, HEADER_BYTES, MANIFEST_NAME, Manifest, SegmentHeader, segment_number,
};
use crate::scanner::{Scanner, Step};
use crate::segment::Segment;
use crate::{Disk, DiskFile, Entry, Error};

const SEARCH_BYTES: usize = 64 << 10;

/// Yields every record that passes its checksums, in the order of the files, and steps over all
/// else in silence. A record need not follow the one before it, so the caller compares keys.
/// It writes nothing. To learn whether and where a log is damaged, use a [`Reader`](crate::Reader).
pub struct Remains<D: Disk> {
    disk: D,
    salt: u64,
    cut: Option<Cut>,
    /// Numbers and names, newest first.
    unread: Vec<(u64, String)>,
    scanner: Option<Scanner<D::File>>,
}

impl<D: Disk> Remains<D> {
    /// Opens the log whose files have `prefix` before their usual names.
    pub fn open(disk: D, prefix: &str) -> Result<Self, Error> {
        let numbered = |name: String| Some((segment_number(name.strip_prefix(prefix)?)?, name));
        let mut unread: Vec<_> = disk.list()?.into_iter().rev().filter_map(numbered).collect();
        let manifest = Manifest::read_named(&disk, &format!("{prefix}{MANIFEST_NAME}"));
        let manifest = unless_damaged(manifest)?.flatten();
        unread.retain(|(number, _)| manifest.is_none_or(|m| *number >= m.first_segment));
        let mut salt = manifest.map(|manifest| manifest.salt);
        for (_, name) in &unread {
            if salt.is_none() {
                salt = unless_damaged(SegmentHeader::read(&disk.open(name)?))?.map(|h| h.salt);
            }
        }
        let (salt, cut) = (salt.unwrap_or(0), manifest.and_then(|manifest| manifest.cut));
        Ok(Self { disk, salt, cut, unread, scanner: None })
    }

    /// Opens one segment file, under any name. With a bad header it yields nothing.
    pub fn open_segment(disk: D, name: &str) -> Result<Self, Error> {
        let header = unless_damaged(SegmentHeader::read(&disk.open(name)?))?;
        let unread = header.iter().map(|header| (header.number, name.to_owned())).collect();
        Ok(Self { disk, salt: header.map_or(0, |h| h.salt), cut: None, unread, scanner: None })
    }

    /// The next sound record, or `None` at the end.
    #[expect(clippy::should_implement_trait, reason = "an entry borrows from the reader")]
    pub fn next(&mut self) -> Result<Option<Entry<'_>>, Error> {
        self.advance()?;
        Ok(self.scanner.as_ref().map(|scanner| {
            let (record, offset) = scanner.record();
            Entry { record, file: &scanner.segment.name, offset }
        }))
    }

    /// Leaves a scanner only if it has just moved over a record.
    fn advance(&mut self) -> Result<(), Error> {
        loop {
            let Some(scanner) = &mut self.scanner else {
                let Some((number, name)) = self.unread.pop() else { return Ok(()) };
                self.scanner = self.enter(number, name)?;
                continue;
            };
            let cut = self.cut.filter(|cut| cut.segment == scanner.number());
            let step = unless_damaged(scanner.step())?;
            let next = match (step, cut) {
                (_, Some(cut)) if scanner.offset > cut.offset => cut.next,
                (Some(Step::Record), _) => return Ok(()),
                (Some(Step::Link(next)), _) => next,
                _ if find_frame(scanner)? => continue,
                (_, cut) => cut.map_or(0, |cut| cut.next),
            };
            // The segments that a link passes over were cut off.
            self.unread.retain(|(number, _)| *number >= next);
            self.scanner = None;
        }
    }

    /// The header is not read: all that it says is known from elsewhere, even if it is damaged.
    fn enter(&self, number: u64, name: String) -> Result<Option<Scanner<D::File>>, Error> {
        let file = match self.disk.open(&name) {
            Err(error) if error.is_not_found() => return Ok(None),
            opened => opened?,
        };
        let header = SegmentHeader { salt: self.salt, number, bytes: file.size()? };
        let segment = Segment { file, name, header };
        let follows = segment.start()?.map_or(0, |(follows, _)| follows);
        Ok((header.bytes > HEADER_BYTES).then(|| Scanner::new(segment, follows)))
    }
}

/// Moves the scanner to the next record or link that has a valid head, if there is one.
fn find_frame(scanner: &mut Scanner<impl DiskFile>) -> Result<bool, Error> {
    let mut buffer = vec![0; SEARCH_BYTES];
    loop {
        let count = scanner.segment.file.read_at(scanner.offset + HEAD_BYTES, &mut buffer)?;
        for head in buffer[..count].as_chunks().0 {
            scanner.offset += HEAD_BYTES;
            match scanner.segment.header.decode_head(scanner.offset, head) {
                Some((Frame::Record { previous, .. }, _)) => scanner.last_key = previous,
                Some((Frame::Link { .. }, _)) => {}
                _ => continue,
            }
            return Ok(true);
        }
        if count < SEARCH_BYTES {
            return Ok(false);
        }
    }
}

fn unless_damaged<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Damage(_)) => Ok(None),
        result => result.map(Some),
    }
}
