//! A disk in memory that crashes, fails and fills up on request.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Disk, DiskError, DiskFile, During, Mapping};
use crate::housekeeper::lock;

const SECTOR: usize = 512;

/// A deterministic directory that tells what is cached from what is durable. Clones share it.
#[derive(Clone)]
pub struct MemDisk {
    directory: Arc<Path>,
    state: Arc<Mutex<State>>,
}

type Inode = Arc<Mutex<Contents>>;

#[derive(Default)]
struct State {
    names: BTreeMap<String, Inode>,
    durable_names: BTreeMap<String, Inode>,
    unsynced: Vec<NameChange>,
    /// Counts crashes, so that files opened before one stop working.
    boot: u64,
    operations: u64,
    flushes: u64,
    halt_at: Option<u64>,
    failing_flush: Option<u64>,
    full: bool,
}

/// A creation, a removal or, with both names, a renaming.
struct NameChange {
    from: Option<String>,
    to: Option<String>,
    inode: Inode,
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

impl MemDisk {
    /// An empty directory; `directory` appears only in messages.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        Self { directory: directory.as_ref().into(), state: Arc::default() }
    }

    /// Cuts the power and brings it back. `keep` is asked, in a fixed order, about each unsynced
    /// change of name, each unsynced file size and each unflushed 512-byte sector.
    pub fn crash(&self, keep: &mut dyn FnMut() -> bool) {
        self.kill();
        let state = &mut *lock(&self.state);
        for change in state.unsynced.drain(..) {
            if keep() {
                change.apply(&mut state.durable_names);
            }
        }
        state.names = state.durable_names.clone();
        for inode in state.names.values() {
            lock(inode).crash(keep);
        }
    }

    /// Ends the process but not the machine: open files stop working, the cache stays, and any
    /// pending halt or flush failure is forgotten.
    pub fn kill(&self) {
        let mut state = lock(&self.state);
        state.boot += 1;
        state.halt_at = None;
        state.failing_flush = None;
    }

    /// Loses every file, as a replaced disk does.
    pub fn wipe(&self) {
        let mut state = lock(&self.state);
        *state = State { boot: state.boot + 1, ..State::default() };
    }

    /// Lets `count` more changes or flushes through and fails the rest, until a crash or a kill.
    pub fn halt_after(&self, count: u64) {
        let mut state = lock(&self.state);
        state.halt_at = Some(state.operations + count);
    }

    /// Lets `count` more flushes through and fails one as Linux does: its sectors stay readable
    /// and count as clean, but are not on the disk.
    pub fn fail_flush_after(&self, count: u64) {
        let mut state = lock(&self.state);
        state.failing_flush = Some(state.flushes + count);
    }

    /// While the disk is full, no file can be created or grow.
    pub fn set_full(&self, full: bool) {
        lock(&self.state).full = full;
    }

    /// Flips a bit in the cache and on the disk. Panics if there is no such byte.
    pub fn flip_bit(&self, name: &str, offset: u64, bit: u8) {
        let state = lock(&self.state);
        let mut contents = lock(&state.names[name]);
        contents.cached[offset as usize] ^= 1 << bit;
        if let Some(byte) = contents.durable.get_mut(offset as usize) {
            *byte ^= 1 << bit;
        }
    }

    /// Cuts a file short in the cache and on the disk. Panics if there is no such file.
    pub fn shorten(&self, name: &str, size: u64) {
        let state = lock(&self.state);
        let mut contents = lock(&state.names[name]);
        contents.cached.truncate(size as usize);
        contents.durable.truncate(size as usize);
        contents.dirty_sectors.retain(|sector| sector * SECTOR < size as usize);
    }

    /// The number of changes and flushes so far.
    pub fn operations(&self) -> u64 {
        lock(&self.state).operations
    }

    /// The number of flushes so far, of files and of the directory.
    pub fn flushes(&self) -> u64 {
        lock(&self.state).flushes
    }

    fn file(&self, state: &State, name: &str) -> io::Result<MemFile> {
        let inode = state.inode(name)?;
        Ok(MemFile { state: self.state.clone(), boot: state.boot, inode, path: self.path(name) })
    }

    fn change_name(&self, from: &str, to: Option<&str>) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.begin_operation()?;
        let inode = state.inode(from)?;
        state.record(NameChange { from: Some(from.into()), to: to.map(String::from), inode });
        Ok(())
    }
}

impl State {
    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn begin_operation(&mut self) -> io::Result<()> {
        if self.halt_at == Some(self.operations) {
            return Err(io::Error::other("the simulated disk has halted"));
        }
        self.operations += 1;
        Ok(())
    }

    fn finish_flush(&mut self) -> io::Result<()> {
        self.flushes += 1;
        if self.failing_flush == Some(self.flushes - 1) {
            return Err(io::Error::other("simulated input/output error"));
        }
        Ok(())
    }

    fn check_room(&self) -> io::Result<()> {
        if self.full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn record(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if self.from.is_some() {
            names.retain(|_, inode| !Arc::ptr_eq(inode, &self.inode));
        }
        if let Some(to) = &self.to {
            names.insert(to.clone(), self.inode.clone());
        }
    }
}

impl Contents {
    fn write_back(&mut self, sector: usize) {
        let range = sector * SECTOR..self.durable.len().min((sector + 1) * SECTOR);
        if !range.is_empty() {
            self.durable[range.clone()].copy_from_slice(&self.cached[range]);
        }
    }

    fn crash(&mut self, keep: &mut dyn FnMut() -> bool) {
        if self.durable.len() != self.cached.len() && keep() {
            self.durable.resize(self.cached.len(), 0);
        }
        for sector in std::mem::take(&mut self.dirty_sectors) {
            if keep() {
                self.write_back(sector);
            }
        }
        self.cached.clone_from(&self.durable);
    }
}

impl Disk for MemDisk {
    type File = MemFile;

    fn directory(&self) -> PathBuf {
        self.directory.to_path_buf()
    }

    fn list(&self) -> Result<Vec<String>, DiskError> {
        Ok(lock(&self.state).names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> Result<MemFile, DiskError> {
        let mut state = lock(&self.state);
        let created = state.begin_operation().and(state.check_room()).and_then(|()| {
            state.record(NameChange { from: None, to: Some(name.into()), inode: Inode::default() });
            self.file(&state, name)
        });
        created.during("create", &self.path(name))
    }

    fn open(&self, name: &str) -> Result<MemFile, DiskError> {
        self.file(&lock(&self.state), name).during("open", &self.path(name))
    }

    fn open_writable(&self, name: &str) -> Result<MemFile, DiskError> {
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), DiskError> {
        self.change_name(from, Some(to)).during("rename", &self.path(from))
    }

    fn remove(&self, name: &str) -> Result<(), DiskError> {
        self.change_name(name, None).during("remove", &self.path(name))
    }

    fn sync(&self) -> Result<(), DiskError> {
        let mut state = lock(&self.state);
        let flushed = state.begin_operation().and_then(|()| state.finish_flush());
        flushed.during("flush", &self.directory)?;
        state.durable_names = state.names.clone();
        state.unsynced.clear();
        Ok(())
    }
}

/// An open or mapped file of a [`MemDisk`].
pub struct MemFile {
    state: Arc<Mutex<State>>,
    boot: u64,
    inode: Inode,
    path: PathBuf,
}

impl MemFile {
    fn state(&self, action: &'static str) -> Result<MutexGuard<'_, State>, DiskError> {
        let state = lock(&self.state);
        if state.boot != self.boot {
            return Err(io::Error::other("it was opened before a crash"))
                .during(action, &self.path);
        }
        Ok(state)
    }

    fn flush_sectors(&self, sectors: Range<usize>) -> Result<(), DiskError> {
        let mut state = self.state("flush")?;
        state.begin_operation().during("flush", &self.path)?;
        let contents = &mut *lock(&self.inode);
        let cleaned: Vec<usize> = contents.dirty_sectors.extract_if(sectors, |_| true).collect();
        state.finish_flush().during("flush", &self.path)?;
        contents.durable.resize(contents.cached.len(), 0);
        cleaned.into_iter().for_each(|sector| contents.write_back(sector));
        Ok(())
    }
}

impl DiskFile for MemFile {
    type Mapping = Self;

    fn path(&self) -> PathBuf {
        self.path.clone()
    }

    fn size(&self) -> Result<u64, DiskError> {
        let _alive = self.state("measure")?;
        Ok(lock(&self.inode).cached.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize, DiskError> {
        let _alive = self.state("read")?;
        let contents = lock(&self.inode);
        let rest = contents.cached.get(offset as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        let mut state = self.state("write")?;
        state.begin_operation().during("write", &self.path)?;
        let mut contents = lock(&self.inode);
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        if end > contents.cached.len() {
            state.check_room().during("write", &self.path)?;
            contents.cached.resize(end, 0);
        }
        contents.cached[start..end].copy_from_slice(bytes);
        if start < end {
            contents.dirty_sectors.extend(start / SECTOR..end.div_ceil(SECTOR));
        }
        Ok(())
    }

    fn allocate(&self, bytes: u64) -> Result<(), DiskError> {
        self.write_at(0, &vec![0; bytes as usize])
    }

    fn sync(&self) -> Result<(), DiskError> {
        self.flush_sectors(0..usize::MAX)
    }

    fn map(self) -> Result<Self, DiskError> {
        Ok(self)
    }
}

impl Mapping for MemFile {
    fn write(&mut self, offset: u64, head: &[u8], body: &[u8]) -> Result<(), DiskError> {
        if offset + (head.len() + body.len()) as u64 > self.size()? {
            return Err(io::ErrorKind::UnexpectedEof.into()).during("write", &self.path);
        }
        self.write_at(offset, head)?;
        if body.is_empty() { Ok(()) } else { self.write_at(offset + head.len() as u64, body) }
    }

    fn flush(&mut self, range: Range<u64>) -> Result<(), DiskError> {
        self.flush_sectors(range.start as usize / SECTOR..(range.end as usize).div_ceil(SECTOR))
    }
}
