//! Finds the chain of segments from their first bytes alone.

use crate::format::{HEADER_BYTES, MANIFEST_NAME, Manifest, segment_name, segment_number};
use crate::scanner::Scanner;
use crate::segment::Segment;
use crate::{DamageKind, Disk, Error, SegmentInfo};

/// What a directory holds.
pub struct Survey {
    pub manifest: Manifest,
    /// Oldest first, never empty. The last may link to one more that has no start frame yet.
    pub segments: Vec<SegmentInfo>,
    /// Every segment with a lower number was flushed through its link.
    pub closed_below: u64,
}

impl Survey {
    /// Surveys the log that `manifest` describes; `None` if the directory holds no log.
    pub fn take(disk: &impl Disk, manifest: Option<Manifest>) -> Result<Option<Self>, Error> {
        let newest = newest_started(disk, manifest.map(|manifest| manifest.salt))?;
        let Some(manifest) = manifest else {
            return match newest {
                Some(_) => Err(DamageKind::Missing.at(disk.path(MANIFEST_NAME), 0)),
                None => Ok(None),
            };
        };
        let newest = newest.unwrap_or(0).max(manifest.first_segment);
        let (mut number, closed_below) = match manifest.cut {
            Some(cut) if cut.next > newest => (cut.segment, cut.next),
            _ => (newest, newest),
        };

        let mut segments = Vec::new();
        while number != manifest.first_segment {
            let segment = Segment::open(disk, manifest.salt, number)?;
            let Some((follows, previous)) = segment.start()? else {
                return Err(segment.damage(DamageKind::Checksum, HEADER_BYTES));
            };
            if !(manifest.first_segment..number).contains(&previous) {
                return Err(segment.damage(DamageKind::Discontinuity, HEADER_BYTES));
            }
            segments.push(segment.info(follows));
            number = previous;
        }
        segments.push(Segment::open(disk, manifest.salt, number)?.info(manifest.follows));
        segments.reverse();
        Ok(Some(Self { manifest, segments, closed_below }))
    }

    /// A scanner at the start of the segment that holds the first record above `key`.
    pub fn scanner<D: Disk>(&self, disk: &D, key: u64) -> Result<Scanner<D::File>, Error> {
        let segment = &self.segments[index_after(&self.segments, key)];
        Scanner::open(disk, &self.manifest, segment.number, segment.follows)
    }
}

/// The index of the segment in which the log continues after `key`.
pub fn index_after(segments: &[SegmentInfo], key: u64) -> usize {
    segments.partition_point(|segment| segment.follows <= key).saturating_sub(1)
}

/// The numbers of all segment files, live or not, in rising order.
pub fn segment_numbers(disk: &impl Disk) -> Result<Vec<u64>, Error> {
    Ok(disk.list()?.iter().filter_map(|name| segment_number(name)).collect())
}

/// The highest segment with a start frame, of the log with `salt` or else of any log.
///
/// Unsound files are passed over here: if one is part of the log, a link leads to it later.
pub fn newest_started(disk: &impl Disk, salt: Option<u64>) -> Result<Option<u64>, Error> {
    for number in segment_numbers(disk)?.into_iter().rev() {
        let opened = match salt {
            Some(salt) => Segment::open(disk, salt, number),
            None => Segment::open_named(disk, segment_name(number)),
        };
        match opened {
            Ok(segment) if segment.start()?.is_some() => return Ok(Some(number)),
            Ok(_) => {}
            Err(Error::Damage(_)) if salt.is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
