//! Opening a log after a stop of any kind: read and judge first, and only then write.

use crate::format::{HEADER_BYTES, MANIFEST_NAME, Manifest, segment_number};
use crate::scanner::{Scanner, Step};
use crate::segment::Segment;
use crate::survey::{Survey, index_after, segment_numbers};
use crate::tail::Tail;
use crate::{
    Disk, DiskFile, Error, Housekeeper, Log, Options, Record, SegmentInfo, TornTail, is_log_file,
};

/// What [`Log::open`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovery {
    /// The key before the log's first record. If it is above `after`, the records between the two
    /// had been released and were not visited.
    pub follows: u64,
    /// The key of the last record, or `follows`. It may be below `after`.
    pub last_key: u64,
    /// Where unflushed writes were cut off, if any were.
    pub torn_tail: Option<TornTail>,
}

/// Where a replay ended.
struct End<F> {
    last: Scanner<F>,
    /// The segment before the last, standing at its link, if the replay passed through it.
    before: Option<Scanner<F>>,
    torn_tail: Option<TornTail>,
}

impl<D: Disk> Log<D> {
    /// Recovers the directory's log, and passes each record above the key `after` to `visit`.
    /// Returns `None` if there is no log. All that was visited is durable on return.
    ///
    /// On [`Error::Damage`], [`Error::UnknownVersion`] or an error from `visit`, no file has been
    /// changed, though some records may have been visited.
    pub fn open<E: From<Error>>(
        disk: D,
        options: Options,
        after: u64,
        visit: impl FnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<Option<(Self, Recovery)>, E> {
        let Some(mut survey) = Survey::take(&disk, Manifest::read(&disk)?)? else {
            return Ok(None);
        };
        let end = replay(&disk, &mut survey, after, visit)?;
        let log = Self::resume(disk, options.within_limits(), survey, &end)?;
        let (follows, last_key) = (log.follows(), log.last_key());
        Ok(Some((log, Recovery { follows, last_key, torn_tail: end.torn_tail })))
    }

    fn resume(
        disk: D,
        options: Options,
        survey: Survey,
        end: &End<D::File>,
    ) -> Result<Self, Error> {
        let Survey { manifest, segments, .. } = survey;
        let End { last, before, torn_tail } = end;
        // The process may have died between a renaming and the directory's flush.
        disk.sync()?;

        let mut tail = Tail::resume(&disk, &last.segment, last.durable..last.offset)?;
        if last.offset == HEADER_BYTES {
            if let Some(before) = before {
                let mut linking =
                    Tail::resume(&disk, &before.segment, before.durable..before.offset)?;
                linking.link(last.number())?;
            }
            tail.start(last.last_key, before.as_ref().map_or(0, Scanner::number))?;
            tail.flush()?;
        }

        let last_number = segment_numbers(&disk)?.pop().unwrap_or(0);
        let keeper = Housekeeper::new(disk, options, manifest, true, last_number);
        keeper.outgrow(tail.header.bytes);
        take_stock(&keeper, &manifest, &segments)?;
        let (last_key, sealed) = (last.last_key, last.sealed);
        let mut log = Self { keeper, segments, tail, last_key, sealed, failure: None };
        match torn_tail {
            Some(_) => log.cut_at_tail()?,
            None => log.seal()?,
        }
        Ok(log)
    }
}

/// Visits the records above `after`, and completes the survey's list of segments.
fn replay<D: Disk, E: From<Error>>(
    disk: &D,
    survey: &mut Survey,
    after: u64,
    mut visit: impl FnMut(Record<'_>) -> Result<(), E>,
) -> Result<End<D::File>, E> {
    let mut last = survey.scanner(disk, after)?;
    let mut before = None;
    survey.segments.truncate(index_after(&survey.segments, after) + 1);
    loop {
        match last.step()? {
            Step::Record if last.last_key > after => visit(last.record().0)?,
            Step::Record => {}
            Step::Link(number) => {
                let next = Scanner::open(disk, &survey.manifest, number, last.last_key)?;
                survey.segments.push(next.segment.info(last.last_key));
                before = Some(std::mem::replace(&mut last, next));
            }
            Step::Stop => {
                let torn_tail = last.judge_stop(last.number() < survey.closed_below)?;
                return Ok(End { last, before, torn_tail });
            }
        }
    }
}

/// Sorts the files outside the log into the prepared segment, spares and rubbish.
fn take_stock<D: Disk>(
    keeper: &Housekeeper<D>,
    manifest: &Manifest,
    live: &[SegmentInfo],
) -> Result<(), Error> {
    let disk = &keeper.disk;
    let newest = live.last().map_or(0, |segment| segment.number);
    let (mut prepared, mut spares) = (None, Vec::new());
    for name in disk.list()?.iter().filter(|name| is_log_file(name) && *name != MANIFEST_NAME) {
        let Some(number) = segment_number(name) else {
            disk.remove(name)?;
            continue;
        };
        if live.binary_search_by_key(&number, |segment| segment.number).is_ok() {
            continue;
        }
        match Segment::open(disk, manifest.salt, number) {
            Ok(segment) if number > newest && prepared.is_none() => {
                segment.file.prefetch(0..segment.header.bytes);
                prepared = Some(segment.header);
            }
            Ok(segment) => spares.push(segment.header.into()),
            Err(Error::Damage(_)) => disk.remove(name)?,
            Err(error) => return Err(error),
        }
    }
    keeper.stock().adopt(prepared, spares);
    Ok(())
}
