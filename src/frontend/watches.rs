//! One frontend's watches. They belong to connections, and go with them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::BitOr;

use hashbrown::HashTable;
use slab::Slab;

use crate::message::SocketId;
use crate::proto::{EventType, path};
use crate::state::OneShot;
use crate::tree::{IdMap, PathHasher};

/// About what a watch costs in the tables, beyond its path.
const WATCH_BYTES: usize = 128;

/// A set of the kinds of watch that one connection can have on one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const DATA: Self = Self(1);
    pub const CHILDREN: Self = Self(2);
    pub const PERSISTENT: Self = Self(4);
    pub const RECURSIVE: Self = Self(8);
    pub const ANY: Self = Self(15);
    const ONE_SHOT: Self = Self(Self::DATA.0 | Self::CHILDREN.0);

    fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.within(other).0 != 0
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The kinds that an event on their own path fires.
    fn fired_by(event: EventType) -> Self {
        match event {
            EventType::Created | EventType::DataChanged => {
                Self::DATA | Self::PERSISTENT | Self::RECURSIVE
            }
            EventType::Deleted => Self::ANY,
            EventType::ChildrenChanged => Self::CHILDREN | Self::PERSISTENT,
        }
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl From<OneShot> for Kinds {
    fn from(kind: OneShot) -> Self {
        match kind {
            OneShot::Data => Self::DATA,
            OneShot::Children => Self::CHILDREN,
        }
    }
}

struct Watched {
    path: Box<[u8]>,
    hash: u64,
    connections: u32,
}

/// A connection, in a form that has a least and a greatest value for ranges.
type Watcher = u64;
type PathId = u32;

fn watcher(connection: SocketId) -> Watcher {
    slotmap::Key::data(&connection).as_ffi()
}

fn connection(watcher: Watcher) -> SocketId {
    slotmap::KeyData::from_ffi(watcher).into()
}

pub(super) struct Watches {
    hasher: PathHasher,
    paths: Slab<Watched>,
    by_text: HashTable<PathId>,
    by_path: BTreeMap<(PathId, Watcher), Kinds>,
    by_watcher: BTreeSet<(Watcher, PathId)>,
    /// How many recursive watches have a path of each length. An event looks up only the
    /// ancestors of those lengths, so depth alone costs nothing.
    recursive_lengths: BTreeMap<usize, usize>,
    bytes: IdMap<SocketId, usize>,
    total_bytes: usize,
    count: usize,
}

impl Watches {
    pub fn new(hasher: PathHasher) -> Self {
        Self {
            hasher,
            paths: Slab::new(),
            by_text: HashTable::new(),
            by_path: BTreeMap::new(),
            by_watcher: BTreeSet::new(),
            recursive_lengths: BTreeMap::new(),
            bytes: IdMap::default(),
            total_bytes: 0,
            count: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Roughly the memory that the connection's watches take.
    pub fn bytes_of(&self, connection: SocketId) -> usize {
        self.bytes.get(&connection).copied().unwrap_or(0)
    }

    /// The connection that holds most, if all together hold more than `limit` bytes.
    pub fn greediest_beyond(&self, limit: usize) -> Option<SocketId> {
        let holders = (self.total_bytes > limit).then_some(&self.bytes)?;
        holders.iter().max_by_key(|(_, bytes)| **bytes).map(|(&connection, _)| connection)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SocketId, &[u8], Kinds)> {
        let entries = self.by_path.iter();
        entries.map(|(&(id, by), &kinds)| (connection(by), &*self.paths[id as usize].path, kinds))
    }

    fn find(&self, path: &[u8]) -> Option<PathId> {
        let hash = self.hasher.key(path).hash;
        self.by_text.find(hash, |&id| *self.paths[id as usize].path == *path).copied()
    }

    fn kinds(&self, id: PathId, by: Watcher) -> Kinds {
        self.by_path.get(&(id, by)).copied().unwrap_or(Kinds(0))
    }

    pub fn add(&mut self, connection: SocketId, path: &[u8], kinds: Kinds) {
        let id = self.find(path).unwrap_or_else(|| {
            let hash = self.hasher.key(path).hash;
            let id =
                self.paths.insert(Watched { path: path.into(), hash, connections: 0 }) as PathId;
            self.by_text.insert_unique(hash, id, |&other| self.paths[other as usize].hash);
            id
        });
        let old = self.kinds(id, watcher(connection));
        self.change(id, watcher(connection), old, old | kinds);
    }

    pub fn has(&self, connection: SocketId, path: &[u8], kinds: Kinds) -> bool {
        self.find(path).is_some_and(|id| self.kinds(id, watcher(connection)).intersects(kinds))
    }

    pub fn remove(&mut self, connection: SocketId, path: &[u8], kinds: Kinds) {
        if let Some(id) = self.find(path) {
            self.take(id, watcher(connection), kinds);
        }
    }

    /// Removes up to `limit` of a connection's watches, and returns whether that was all of them.
    pub fn forget(&mut self, connection: SocketId, limit: usize) -> bool {
        let by = watcher(connection);
        for _ in 0..limit {
            let Some(&(_, id)) = self.by_watcher.range((by, 0)..=(by, PathId::MAX)).next() else {
                return true;
            };
            self.take(id, by, Kinds::ANY);
        }
        false
    }

    /// Fills `hearers` with each connection that watches for the event, once, and uses up
    /// one-shot watches.
    pub fn fire(&mut self, event: EventType, path: &[u8], hearers: &mut Vec<SocketId>) {
        hearers.clear();
        let fired = Kinds::fired_by(event);
        if let Some(id) = self.find(path) {
            hearers.extend(self.watchers(id, fired));
            for &hearer in &*hearers {
                self.take(id, watcher(hearer), fired.within(Kinds::ONE_SHOT));
            }
        }
        if !fired.intersects(Kinds::RECURSIVE) {
            return;
        }
        let direct = hearers.len();
        for (&len, _) in self.recursive_lengths.range(1..path.len().max(1)) {
            let ancestor = &path[..len];
            if (ancestor == path::ROOT || path[len] == b'/')
                && let Some(id) = self.find(ancestor)
            {
                hearers.extend(self.watchers(id, Kinds::RECURSIVE));
            }
        }
        if hearers.len() > direct {
            hearers.sort_unstable();
            hearers.dedup();
        }
    }

    fn watchers(&self, id: PathId, wanted: Kinds) -> impl Iterator<Item = SocketId> {
        let entries = self.by_path.range((id, 0)..=(id, Watcher::MAX));
        entries
            .filter(move |(_, kinds)| kinds.intersects(wanted))
            .map(|(&(_, by), _)| connection(by))
    }

    fn take(&mut self, id: PathId, by: Watcher, kinds: Kinds) {
        let old = self.kinds(id, by);
        self.change(id, by, old, Kinds(old.0 & !kinds.0));
    }

    /// The one place where the tables change.
    fn change(&mut self, id: PathId, by: Watcher, old: Kinds, new: Kinds) {
        if old == new {
            return;
        }
        self.count = self.count + new.count() - old.count();
        let watched = &mut self.paths[id as usize];
        let len = watched.path.len();
        match (old.intersects(Kinds::RECURSIVE), new.intersects(Kinds::RECURSIVE)) {
            (false, true) => *self.recursive_lengths.entry(len).or_default() += 1,
            (true, false) if self.recursive_lengths[&len] == 1 => {
                self.recursive_lengths.remove(&len);
            }
            (true, false) => *self.recursive_lengths.entry(len).or_default() -= 1,
            _ => {}
        }
        let bytes = self.bytes.entry(connection(by)).or_default();
        if new.0 != 0 {
            if self.by_path.insert((id, by), new).is_none() {
                self.by_watcher.insert((by, id));
                watched.connections += 1;
                *bytes += WATCH_BYTES + len;
                self.total_bytes += WATCH_BYTES + len;
            }
            return;
        }
        self.by_path.remove(&(id, by));
        self.by_watcher.remove(&(by, id));
        *bytes -= WATCH_BYTES + len;
        self.total_bytes -= WATCH_BYTES + len;
        if *bytes == 0 {
            self.bytes.remove(&connection(by));
        }
        watched.connections -= 1;
        if watched.connections == 0 {
            let unwatched = self.paths.remove(id as usize);
            if let Ok(entry) = self.by_text.find_entry(unwatched.hash, |&other| other == id) {
                entry.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup() -> (Watches, [SocketId; 2]) {
        let mut ids = slotmap::SlotMap::with_key();
        (Watches::new(PathHasher::new([0; 16])), [ids.insert(()), ids.insert(())])
    }

    fn fire(watches: &mut Watches, event: EventType, path: &str) -> Vec<SocketId> {
        let mut hearers = Vec::new();
        watches.fire(event, path.as_bytes(), &mut hearers);
        hearers
    }

    #[test]
    fn a_connection_hears_once_and_its_one_shots_are_used_up() {
        let (mut watches, [a, b]) = setup();
        for _ in 0..3 {
            watches.add(a, b"/n", Kinds::DATA | Kinds::CHILDREN);
        }
        watches.add(b, b"/n", Kinds::CHILDREN);
        assert_eq!(watches.count(), 3);
        assert_eq!(fire(&mut watches, EventType::DataChanged, "/n"), [a]);
        assert_eq!(fire(&mut watches, EventType::DataChanged, "/n"), []);
        assert_eq!(fire(&mut watches, EventType::Deleted, "/n"), [a, b]);
        assert_eq!((watches.count(), watches.paths.len(), watches.bytes_of(a)), (0, 0, 0));
    }

    #[test]
    fn a_recursive_watch_covers_its_subtree_and_no_more() {
        let (mut watches, [a, b]) = setup();
        watches.add(a, b"/n", Kinds::RECURSIVE);
        watches.add(a, b"/n/x/y", Kinds::DATA);
        watches.add(b, b"/", Kinds::RECURSIVE);
        assert_eq!(fire(&mut watches, EventType::Created, "/n/x/y"), [a, b]);
        assert_eq!(fire(&mut watches, EventType::Deleted, "/n"), [a, b]);
        assert_eq!(fire(&mut watches, EventType::Created, "/nx"), [b]);
        assert_eq!(fire(&mut watches, EventType::DataChanged, "/"), [b]);
        assert_eq!(fire(&mut watches, EventType::ChildrenChanged, "/n"), []);

        assert!(watches.forget(a, 10) && watches.forget(b, 10));
        assert!(watches.paths.is_empty() && watches.recursive_lengths.is_empty());
    }
}
