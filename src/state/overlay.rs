//! The leader's view of the future: applied state, plus what it has planned but not yet applied.
//!
//! An entry is always a node's latest planned form, so it stays right after it is applied, and
//! nothing has to be removed one by one. Entries go to the young of two generations; the old one
//! is emptied once all of it is applied, and the two swap.

use std::ops::Range;

use hashbrown::HashTable;

use super::{Session, State};
use crate::proto::{SessionId, Zxid};
use crate::tree::{IdMap, Lifetime, Node, PathKey, SharedAcl};

/// What planning needs to know of a node.
#[derive(Debug, Clone)]
pub(super) struct Outline {
    pub acl: SharedAcl,
    pub lifetime: Lifetime,
    pub mtime: i64,
    pub data_len: i32,
    pub version: i32,
    pub aversion: i32,
    pub children: i32,
    pub children_created: i32,
}

impl From<Node<'_>> for Outline {
    #[inline]
    fn from(node: Node<'_>) -> Self {
        let stat = node.stat();
        Self {
            acl: node.acl().clone(),
            lifetime: node.lifetime(),
            mtime: stat.mtime,
            data_len: stat.data_length,
            version: stat.version,
            aversion: stat.aversion,
            children: stat.num_children,
            children_created: node.children_created(),
        }
    }
}

struct Entry {
    hash: u64,
    path: Range<usize>,
    /// `None` if the node is deleted.
    node: Option<Outline>,
}

#[derive(Default)]
struct Generation {
    entries: Vec<Entry>,
    paths: Vec<u8>,
    by_path: HashTable<u32>,
    /// `None` for a session that is closed.
    sessions: IdMap<SessionId, Option<Session>>,
    /// Entries that were, at some point, each session's new ephemerals.
    ephemerals: IdMap<SessionId, Vec<u32>>,
    last_zxid: Zxid,
}

impl Generation {
    fn path(&self, index: u32) -> &[u8] {
        &self.paths[self.entries[index as usize].path.clone()]
    }

    #[inline]
    fn find(&self, key: PathKey<'_>) -> Option<u32> {
        self.by_path.find(key.hash, |&index| self.path(index) == key.path).copied()
    }

    #[inline]
    fn get(&self, key: PathKey<'_>) -> Option<&Option<Outline>> {
        self.find(key).map(|index| &self.entries[index as usize].node)
    }

    fn clear(&mut self) {
        // Clearing a table costs its capacity, so one burst must not leave it large for good.
        if self.by_path.capacity() > 4 * self.entries.len().max(1024) {
            *self = Self::default();
        }
        self.entries.clear();
        self.paths.clear();
        self.by_path.clear();
        self.sessions = IdMap::default();
        self.ephemerals = IdMap::default();
    }
}

#[derive(Default)]
pub(super) struct Overlay {
    young: Generation,
    old: Generation,
    /// While a multi is planned: each young entry that it changed, and what stood there before.
    undo: Option<Vec<(u32, Option<Outline>)>>,
}

impl Overlay {
    /// Call before planning the transaction `zxid`.
    #[inline]
    pub fn advance(&mut self, applied: Zxid, zxid: Zxid) {
        if self.old.last_zxid <= applied && self.young.last_zxid > self.old.last_zxid {
            self.old.clear();
            std::mem::swap(&mut self.young, &mut self.old);
        }
        self.young.last_zxid = zxid;
    }

    #[inline]
    pub fn node(&self, state: &State, key: PathKey<'_>) -> Option<Outline> {
        match self.young.get(key).or_else(|| self.old.get(key)) {
            Some(planned) => planned.clone(),
            None => state.tree.find_key(key).map(Outline::from),
        }
    }

    #[inline]
    pub fn put_node(&mut self, state: &State, key: PathKey<'_>, node: Option<Outline>) -> u32 {
        let index = self.young.find(key).unwrap_or_else(|| {
            let before = if self.undo.is_some() { self.node(state, key) } else { None };
            let Generation { entries, paths, by_path, .. } = &mut self.young;
            let index = entries.len() as u32;
            let path = paths.len()..paths.len() + key.path.len();
            paths.extend_from_slice(key.path);
            entries.push(Entry { hash: key.hash, path, node: before });
            by_path.insert_unique(key.hash, index, |&other| entries[other as usize].hash);
            index
        });
        let before = std::mem::replace(&mut self.young.entries[index as usize].node, node);
        if let Some(undo) = &mut self.undo {
            undo.push((index, before));
        }
        index
    }

    pub fn create_node(&mut self, state: &State, key: PathKey<'_>, node: Outline) {
        let lifetime = node.lifetime;
        let index = self.put_node(state, key, Some(node));
        if let Lifetime::Ephemeral(session) = lifetime {
            self.young.ephemerals.entry(session).or_default().push(index);
        }
    }

    /// Includes every path where the session may have an ephemeral, some of them twice.
    pub fn possible_ephemerals<'a>(
        &'a self,
        state: &'a State,
        session: SessionId,
    ) -> impl Iterator<Item = Vec<u8>> + 'a {
        let planned = [&self.old, &self.young].into_iter().flat_map(move |generation| {
            let indexes = generation.ephemerals.get(&session).into_iter().flatten();
            indexes.map(|&index| generation.path(index).to_vec())
        });
        state.tree.ephemerals(session).map(Node::path).chain(planned)
    }

    #[inline]
    pub fn session<'a>(&'a self, state: &'a State, id: SessionId) -> Option<&'a Session> {
        match self.young.sessions.get(&id).or_else(|| self.old.sessions.get(&id)) {
            Some(planned) => planned.as_ref(),
            None => state.sessions.get(id),
        }
    }

    pub fn put_session(&mut self, id: SessionId, session: Option<Session>) {
        self.young.sessions.insert(id, session);
    }

    pub fn begin_multi(&mut self) {
        self.undo = Some(Vec::new());
    }

    pub fn end_multi(&mut self, keep: bool) {
        let undo = self.undo.take().filter(|_| !keep).unwrap_or_default();
        for (index, before) in undo.into_iter().rev() {
            self.young.entries[index as usize].node = before;
        }
    }
}
