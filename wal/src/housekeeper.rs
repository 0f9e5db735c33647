//! The files that are not, or no longer, part of the log: making, recycling and deleting them.
//! Also owns the manifest, since a segment may go only once the manifest has let go of it.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::disk::BLOCK_BYTES;
use crate::format::{Cut, Manifest, SegmentHeader, segment_name};
use crate::{Disk, DiskError, DiskFile, Error, Options, SegmentInfo};

/// A flush of the log may have to wait for the device to take this much.
const FILL_STEP_BYTES: u64 = 128 << 10;
static ZEROS: [u8; FILL_STEP_BYTES as usize] = [0; _];

/// Does a log's slow work, on any thread. Call [`Housekeeper::run`] whenever
/// [`Log::wants_housekeeping`](crate::Log::wants_housekeeping) says so. It must have finished
/// before the directory is opened again, and does nothing once its log is dropped.
#[derive(Clone)]
pub struct Housekeeper<D> {
    pub(crate) disk: D,
    options: Options,
    salt: u64,
    shared: Arc<Shared>,
}

struct Shared {
    /// Never held across I/O.
    stock: Mutex<Stock>,
    /// What the disk holds. Held while it is replaced, and taken before `stock`.
    published: Mutex<Option<Manifest>>,
    /// Held while the prepared segment is written to or given away, and taken before `stock`.
    filling: Mutex<()>,
}

/// A segment file outside the log.
#[derive(Clone, Copy)]
pub(crate) struct Spare {
    pub number: u64,
    pub bytes: u64,
}

/// The part of the prepared segment that is not ready for small appends.
#[derive(Default)]
struct Unfilled {
    range: Range<u64>,
    /// It has been written before, but may not be in the page cache.
    is_recycled: bool,
}

pub(crate) struct Stock {
    /// What the manifest should say.
    manifest: Manifest,
    /// Let go of, but perhaps still in the manifest on the disk.
    released: Vec<Spare>,
    spares: Vec<Spare>,
    /// Ready for the writer, and numbered above every segment that it has taken.
    prepared: Option<SegmentHeader>,
    unfilled: Unfilled,
    last_taken: u64,
    last_number: u64,
    wanted_bytes: u64,
    running: bool,
    closed: bool,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a thread panicked while it held this lock")
}

impl<D: Disk> Housekeeper<D> {
    /// Frees released segments and prepares the next one. Returns at once if a clone is at it.
    ///
    /// A failure leaves the log sound. If it was a flush that failed, distrust the disk.
    pub fn run(&self) -> Result<(), Error> {
        if std::mem::replace(&mut self.stock().running, true) {
            return Ok(());
        }
        let result = self.do_chores();
        self.stock().running = false;
        result
    }

    /// Readies a little more of the prepared segment, and returns whether more should follow.
    ///
    /// Small appends flush fastest to cached blocks that have been written before. The caller
    /// paces this, so that it delays no flush for long. A writer too fast to wait does without.
    pub fn fill_step(&self) -> Result<bool, Error> {
        let filling = lock(&self.shared.filling);
        let mut stock = self.stock();
        let Stock { prepared: Some(prepared), closed: false, unfilled, .. } = &mut *stock else {
            return Ok(false);
        };
        let (name, is_recycled) = (segment_name(prepared.number), unfilled.is_recycled);
        let step =
            unfilled.range.start..unfilled.range.end.min(unfilled.range.start + FILL_STEP_BYTES);
        unfilled.range.start = step.end;
        drop(stock);
        if step.is_empty() {
            return Ok(false);
        }
        // Filling only saves time, so a lack of descriptors is no reason to fail.
        let Ok(file) = self.disk.open_writable(&name) else { return Ok(false) };
        if is_recycled {
            file.prefetch(step);
        } else {
            fill(&file, step)?;
            drop(filling);
            file.sync()?;
        }
        Ok(true)
    }

    fn do_chores(&self) -> Result<(), Error> {
        // One chore a turn, so that the next segment never waits behind a long run of removals.
        loop {
            let stock = self.stock();
            if !stock.has_chores(&self.options) {
                return Ok(());
            }
            if !stock.released.is_empty() {
                drop(stock);
                self.publish()?;
            } else if stock.prepared.is_none() {
                let bytes = stock.wanted_bytes;
                drop(stock);
                match self.prepare(bytes) {
                    Err(Error::Disk(error)) if error.is_full() && self.remove_surplus()? => {}
                    prepared => prepared?,
                }
            } else {
                drop(stock);
                self.remove_surplus()?;
            }
        }
    }

    fn prepare(&self, bytes: u64) -> Result<(), Error> {
        let (header, unfilled) = self.make(bytes)?;
        let mut stock = self.stock();
        if header.number > stock.last_taken {
            (stock.prepared, stock.unfilled) = (Some(header), unfilled);
        } else {
            stock.spares.push(header.into());
        }
        Ok(())
    }

    /// Deletes one spare that is not worth keeping, if there is one.
    fn remove_surplus(&self) -> Result<bool, Error> {
        let mut stock = self.stock();
        let Some(index) = stock.surplus(&self.options) else { return Ok(false) };
        let spare = stock.spares.swap_remove(index);
        drop(stock);
        self.disk.remove(&segment_name(spare.number))?;
        Ok(true)
    }

    /// `last_number` is the highest in use; `published` says whether `manifest` is on the disk.
    pub(crate) fn new(
        disk: D,
        options: Options,
        manifest: Manifest,
        published: bool,
        last_number: u64,
    ) -> Self {
        let stock = Mutex::new(Stock {
            manifest,
            released: Vec::new(),
            spares: Vec::new(),
            prepared: None,
            unfilled: Unfilled::default(),
            last_taken: 0,
            last_number,
            wanted_bytes: options.min_segment_bytes,
            running: false,
            closed: false,
        });
        let published = Mutex::new(published.then_some(manifest));
        let shared = Arc::new(Shared { stock, published, filling: Mutex::default() });
        Self { disk, options, salt: manifest.salt, shared }
    }

    pub(crate) fn stock(&self) -> MutexGuard<'_, Stock> {
        lock(&self.shared.stock)
    }

    pub(crate) fn is_wanted(&self) -> bool {
        let stock = self.stock();
        !stock.running && stock.has_chores(&self.options)
    }

    /// Has the segments from now on made larger than one of `bytes`.
    pub(crate) fn outgrow(&self, bytes: u64) {
        let mut stock = self.stock();
        stock.wanted_bytes = stock.wanted_bytes.max(self.options.grown(bytes));
    }

    /// An unused segment of at least `bytes` for the writer, made now if none is ready.
    pub(crate) fn take(&self, bytes: u64) -> Result<SegmentHeader, Error> {
        let _filling = lock(&self.shared.filling);
        let ready = self.stock().prepared.take_if(|prepared| prepared.bytes >= bytes);
        let header = match ready {
            Some(header) => header,
            None if bytes <= self.options.min_segment_bytes => {
                self.make(self.options.min_segment_bytes)?.0
            }
            None => self.make(bytes.next_multiple_of(BLOCK_BYTES as u64))?.0,
        };
        let mut stock = self.stock();
        stock.last_taken = header.number;
        let overtaken = stock.prepared.take_if(|prepared| prepared.number < header.number);
        stock.spares.extend(overtaken.map(Spare::from));
        Ok(header)
    }

    /// Brings the manifest on the disk up to date, which turns released segments into spares.
    pub(crate) fn publish(&self) -> Result<(), Error> {
        let mut published = lock(&self.shared.published);
        let manifest = self.stock().manifest;
        if *published != Some(manifest) {
            manifest.write(&self.disk)?;
            *published = Some(manifest);
        }
        let stock = &mut *self.stock();
        let free = stock.released.extract_if(.., |spare| spare.number < manifest.first_segment);
        stock.spares.extend(free);
        Ok(())
    }

    /// Makes a durable, unused segment of at least `bytes` under a number never used before.
    /// Returns it with the part that is left for [`fill_step`](Self::fill_step).
    fn make(&self, bytes: u64) -> Result<(SegmentHeader, Unfilled), Error> {
        let mut stock = self.stock();
        stock.last_number += 1;
        let mut header = SegmentHeader { salt: self.salt, number: stock.last_number, bytes };
        let usable = bytes..=self.options.max_segment_bytes;
        let index = stock.spares.iter().rposition(|spare| usable.contains(&spare.bytes));
        let spare = index.map(|index| stock.spares.remove(index));
        drop(stock);

        let name = segment_name(header.number);
        let source = spare.map_or_else(|| format!("{name}.tmp"), |it| segment_name(it.number));
        let filled = bytes.min(self.options.min_segment_bytes);
        let written = match spare {
            Some(spare) => {
                header.bytes = spare.bytes;
                self.disk.open_writable(&source).inspect(|file| file.prefetch(0..filled))
            }
            None => self.disk.create(&source).and_then(|file| {
                file.allocate(bytes)?;
                fill(&file, 0..filled)?;
                Ok(file)
            }),
        }
        .and_then(|file| file.write_at(0, &header.encode()).and_then(|()| file.sync()));
        if let Err(error) = written {
            // The first error is the one to report, and the next opening clears up what stays.
            let _ = self.disk.remove(&source);
            return Err(error.into());
        }
        self.disk.rename(&source, &name)?;
        self.disk.sync()?;
        Ok((header, Unfilled { range: filled..header.bytes, is_recycled: spare.is_some() }))
    }
}

fn fill(file: &impl DiskFile, range: Range<u64>) -> Result<(), DiskError> {
    range.clone().step_by(ZEROS.len()).try_for_each(|offset| {
        file.write_small_at(offset, &ZEROS[..FILL_STEP_BYTES.min(range.end - offset) as usize])
    })
}

impl Stock {
    fn has_chores(&self, options: &Options) -> bool {
        !self.closed
            && (self.prepared.is_none()
                || !self.released.is_empty()
                || self.surplus(options).is_some())
    }

    /// The index of a spare that is of the wrong size, or is one too many.
    fn surplus(&self, options: &Options) -> Option<usize> {
        let usable = self.wanted_bytes..=options.max_segment_bytes;
        let total: u64 = self.spares.iter().map(|spare| spare.bytes).sum();
        let unusable = self.spares.iter().position(|spare| !usable.contains(&spare.bytes));
        unusable.or((total > options.max_spare_bytes).then_some(0))
    }

    pub fn manifest(&self) -> Manifest {
        self.manifest
    }

    /// Has the log start at `first` and gives up `released`, from the next publication on.
    pub fn release(&mut self, released: &[SegmentInfo], first: &SegmentInfo) {
        self.manifest.first_segment = first.number;
        self.manifest.follows = first.follows;
        let spares = released.iter().map(|it| Spare { number: it.number, bytes: it.bytes });
        self.released.extend(spares);
    }

    /// Has the next publication commit a truncation.
    pub fn cut(&mut self, cut: Cut) {
        self.manifest.cut = Some(cut);
    }

    /// Takes in files that recovery found.
    pub fn adopt(&mut self, prepared: Option<SegmentHeader>, spares: Vec<Spare>) {
        self.prepared = prepared;
        self.spares = spares;
    }

    pub fn bytes(&self) -> u64 {
        let idle = self.released.iter().chain(&self.spares).map(|spare| spare.bytes);
        idle.chain(self.prepared.map(|prepared| prepared.bytes)).sum()
    }

    pub fn close(&mut self) {
        self.closed = true;
    }
}

impl From<SegmentHeader> for Spare {
    fn from(header: SegmentHeader) -> Self {
        Self { number: header.number, bytes: header.bytes }
    }
}
