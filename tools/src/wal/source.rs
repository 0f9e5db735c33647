//! The batches of a log or a segment, read on through damage and a live server's changes.

use std::path::Path;

use anyhow::{Result, bail};
use zabra::proto::Zxid;
use zabra::replica::storage::{LOG_DIRECTORY, batch_of};
use zabra::replica::txns_of;
use zabra::zab::Batch;
use zabra_wal::{Disk, Error, OsDisk, Reader, Remains};

use crate::Verdict;
use crate::location::Location;

pub enum Item {
    Batch(Batch),
    /// Something for the operator to know at this point of the log.
    Notice(String),
}

enum Cursor {
    Closed,
    Sound(Box<Reader<OsDisk>>),
    PastDamage(Box<Remains<OsDisk>>),
}

pub struct Source {
    location: Location,
    cursor: Cursor,
    /// Segments that end before this zxid are not read.
    from: u64,
    /// The last key read.
    position: Option<u64>,
    /// A batch that waits behind a notice.
    held: Option<Batch>,
    /// The segment of the latest batch.
    pub file: String,
    pub verdict: Verdict,
}

impl Source {
    pub fn open(path: &Path, from: Zxid) -> Result<Self> {
        Ok(Self {
            location: Location::find(path, LOG_DIRECTORY)?,
            cursor: Cursor::Closed,
            from: from.0,
            position: None,
            held: None,
            file: String::new(),
            verdict: Verdict::Sound,
        })
    }

    pub fn is_one_segment(&self) -> bool {
        self.location.file.is_some()
    }

    /// `None` at the present end.
    pub fn next(&mut self) -> Result<Option<Item>> {
        let notice = match self.read() {
            Err(Error::Damage(damage)) => {
                self.verdict = Verdict::Damaged;
                let disk = self.location.disk.clone();
                self.cursor = Cursor::PastDamage(Box::new(match &self.location.file {
                    Some(name) => Remains::open_segment(disk, name)?,
                    None => Remains::open(disk, "")?,
                }));
                damage.to_string()
            }
            Err(Error::NotABoundary { key, floor }) => {
                (self.cursor, self.position) = (Cursor::Closed, Some(floor));
                format!(
                    "the server truncated its log: {floor:#x} stands, what followed up to {key:#x} does not"
                )
            }
            Err(Error::BeforeStart { key, follows }) => {
                (self.cursor, self.position) = (Cursor::Closed, Some(follows));
                format!(
                    "the server no longer has the log after {key:#x}; going on after {follows:#x}"
                )
            }
            Err(Error::NoLog { directory }) => bail!(
                "there is no log in {directory:?}; name the server's dataLogDir, or its dataDir if \
                 it has no other, or one segment"
            ),
            item => return Ok(item?),
        };
        Ok(Some(Item::Notice(notice)))
    }

    fn read(&mut self) -> Result<Option<Item>, Error> {
        if let Some(batch) = self.held.take() {
            return Ok(Some(Item::Batch(batch)));
        }
        loop {
            let entry = match &mut self.cursor {
                Cursor::Sound(reader) => reader.next()?,
                Cursor::PastDamage(remains) => remains.next()?,
                Cursor::Closed => {
                    self.cursor = Cursor::Sound(Box::new(self.open_reader()?));
                    continue;
                }
            };
            let Some(entry) = entry else { return Ok(None) };
            let record = entry.record;
            if self.position >= Some(record.key) {
                continue;
            }
            let before = self.position.replace(record.key);
            entry.file.clone_into(&mut self.file);
            let place =
                || format!("{:?} at offset {}", self.location.disk.path(entry.file), entry.offset);
            let batch = batch_of(record).ok().filter(|batch| txns_of(batch).all(|txn| txn.is_ok()));
            return Ok(Some(match (batch, before) {
                (Some(batch), Some(before)) if before != record.previous => {
                    let (previous, place) = (batch.previous, place());
                    self.held = Some(batch);
                    Item::Notice(format!(
                        "cannot read what follows {before:#x} through {previous}; going on in {place}"
                    ))
                }
                (Some(batch), _) => Item::Batch(batch),
                (None, _) => {
                    self.verdict = Verdict::Damaged;
                    Item::Notice(format!("the record in {} is malformed", place()))
                }
            }));
        }
    }

    fn open_reader(&self) -> Result<Reader<OsDisk>, Error> {
        let disk = self.location.disk.clone();
        if let Some(name) = &self.location.file {
            return Reader::open_segment(disk, name);
        }
        if let Some(key) = self.position {
            return Reader::open_after(disk, key);
        }
        let reader = Reader::open(disk.clone())?;
        match reader.segments()[1..].iter().rfind(|segment| segment.follows < self.from) {
            Some(segment) => Reader::open_after(disk, segment.follows),
            None => Ok(reader),
        }
    }
}
