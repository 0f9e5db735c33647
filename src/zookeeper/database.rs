//! ZooKeeper's tree and sessions while they are rebuilt, with its digest kept up to date.
//!
//! A snapshot is fuzzy: it may already hold part of the transactions that are replayed over it.
//! So a change that does not fit is passed over, and a parent's counters never go down.

use super::Options;
use super::digest::{Contents, Digest};
use super::owner::{owner_of, password_of};
use super::txn::{Body, Record, Step, split};
use crate::config::ServerId;
use crate::proto::{Acl, SessionId, Zxid, path};
use crate::state::{Change, Session, Sessions, Stamp, State};
use crate::tree::{IdMap, Lifetime, Node, NodeId, NodeImage, Tree, TreeBuilder};

pub(super) struct Database {
    tree: Tree,
    /// Timeouts in milliseconds.
    pub sessions: IdMap<SessionId, i32>,
    digest: Option<Digest>,
    /// The owners that are not spelt as today's ZooKeeper would: TTL nodes of 3.5.3.
    old_owners: IdMap<NodeId, u64>,
}

/// A node to change, or the parent of one to create, is missing.
pub(super) struct Misfit;

impl Database {
    pub fn new(root: NodeImage<'_>, options: &Options) -> Self {
        let mut builder = TreeBuilder::new(options.hasher);
        builder.add_root(root);
        let mut database = Self {
            tree: builder.finish().expect("a root is a tree"),
            sessions: IdMap::default(),
            digest: options.check_digests.then(Digest::default),
            old_owners: IdMap::default(),
        };
        database.tally(&database.contents(path::ROOT, NodeId::ROOT), NodeId::ROOT, Digest::add);
        database
    }

    /// What ZooKeeper has before any transaction.
    pub fn fresh(options: &Options) -> Self {
        let mut database = Self::new(NodeImage::new(b"", Zxid::ZERO, 0), options);
        database.add_system_nodes();
        database
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// True as well if digests are not kept.
    pub fn has_digest(&self, recorded: u64) -> bool {
        self.digest.as_ref().is_none_or(|digest| digest.matches(recorded))
    }

    /// Whether that would be the digest if the node at `path` had another owner.
    pub fn would_have_digest(&self, path: &[u8], owner: u64, recorded: u64) -> bool {
        self.digest.clone().zip(self.tree.find(path)).is_some_and(|(mut digest, node)| {
            let (contents, image) = (Contents::new(path, node.data()), node.image());
            digest.subtract(&contents, &image, owner_of(image.lifetime));
            digest.add(&contents, &image, owner);
            digest.matches(recorded)
        })
    }

    /// Adds a node and leaves its parent's counters alone. Returns false if the path is taken.
    pub fn graft(&mut self, path: &[u8], parent: NodeId, image: NodeImage<'_>, owner: u64) -> bool {
        let key = self.tree.hasher().key(path);
        if self.tree.find_key(key).is_some() {
            return false;
        }
        let id = self.tree.graft(key, parent, image);
        if let Some(digest) = &mut self.digest {
            digest.add(&Contents::new(path, image.data), &image, owner);
            if owner != owner_of(image.lifetime) {
                self.old_owners.insert(id, owner);
            }
        }
        true
    }

    /// ZooKeeper 3.4 has no `/zookeeper/config`.
    pub fn add_system_nodes(&mut self) {
        let fresh = Tree::new(*self.tree.hasher());
        for path in [path::SYSTEM, path::QUOTA, path::CONFIG] {
            let parent = split(path).ok().and_then(|(parent, _)| self.tree.find(parent));
            if let (Some(parent), Some(node)) = (parent, fresh.find(path)) {
                self.graft(path, parent.id(), node.image(), 0);
            }
        }
    }

    pub fn apply(&mut self, record: &Record<'_>) -> Result<(), Misfit> {
        let Record { stamp, session, .. } = *record;
        match &record.body {
            Body::Step(step) | Body::Reconfig(step) => return self.step(stamp, step),
            Body::Multi(steps) => {
                let misfits = steps.iter().filter_map(|step| self.step(stamp, step).err());
                return misfits.last().map_or(Ok(()), Err);
            }
            &Body::OpenSession { timeout_ms } => drop(self.sessions.insert(session, timeout_ms)),
            Body::CloseSession { ephemerals } => {
                self.sessions.remove(&session);
                ephemerals.iter().for_each(|path| self.delete(path, stamp.zxid));
                if session != SessionId::NONE {
                    let unlisted: Vec<_> = self.tree.ephemerals(session).map(Node::path).collect();
                    unlisted.iter().for_each(|path| self.delete(path, stamp.zxid));
                }
            }
            Body::FailedMulti { .. } | Body::Failed(_) => {}
        }
        Ok(())
    }

    fn step(&mut self, Stamp { zxid, unix_ms }: Stamp, step: &Step<'_>) -> Result<(), Misfit> {
        match step.change {
            Change::Create { path, data, acl, lifetime, .. } => {
                let (parent_path, name) = split(path).map_err(|_| Misfit)?;
                let parent = self.tree.find(parent_path).ok_or(Misfit)?;
                let (parent, created) = (parent.id(), parent.children_created());
                let image =
                    NodeImage { data, acl, lifetime, ..NodeImage::new(name, zxid, unix_ms) };
                let is_new = self.graft(path, parent, image, owner_of(lifetime));
                if !is_new && self.is_mistaken_for_ttl(path, &image) {
                    self.delete(path, zxid);
                    self.graft(path, parent, image, owner_of(lifetime));
                }
                if !is_new {
                    // The snapshot's table of lists may be older than the node.
                    self.set_acl(path, acl, None)?;
                }
                let count = step.children_created.unwrap_or(created.wrapping_add(is_new.into()));
                if count > created {
                    self.restat(parent_path, parent, |tree| tree.set_counters(parent, count, zxid));
                }
            }
            Change::Delete { path } => self.delete(path, zxid),
            Change::SetData { path, data, version } => {
                let id = self.tree.find(path).ok_or(Misfit)?.id();
                self.tally(&self.contents(path, id), id, Digest::subtract);
                self.tree.set_data(id, data, version, zxid, unix_ms);
                self.tally(&self.contents(path, id), id, Digest::add);
            }
            Change::SetAcl { path, acl, aversion } => self.set_acl(path, acl, Some(aversion))?,
            Change::Check { .. } => {}
        }
        Ok(())
    }

    /// The snapshot's table of sessions may be older than an ephemeral, whose owner it then lacks.
    fn is_mistaken_for_ttl(&self, path: &[u8], created: &NodeImage<'_>) -> bool {
        matches!(created.lifetime, Lifetime::Ephemeral(_))
            && self.tree.find(path).is_some_and(|node| {
                node.stat().czxid == created.czxid
                    && matches!(node.lifetime(), Lifetime::Ttl { .. })
            })
    }

    fn set_acl(&mut self, path: &[u8], acl: Acl<'_>, aversion: Option<i32>) -> Result<(), Misfit> {
        let node = self.tree.find(path).ok_or(Misfit)?;
        let (id, aversion) = (node.id(), aversion.unwrap_or(node.stat().aversion));
        self.restat(path, id, |tree| tree.set_acl(id, acl, aversion));
        Ok(())
    }

    fn delete(&mut self, path: &[u8], zxid: Zxid) {
        let Ok((parent_path, _)) = split(path) else { return };
        let Some(parent) = self.tree.find(parent_path) else { return };
        let (parent, created, pzxid) =
            (parent.id(), parent.children_created(), parent.stat().pzxid.max(zxid));
        let key = self.tree.hasher().key(path);
        let Some(id) = self.tree.find_key(key).map(Node::id) else {
            return self
                .restat(parent_path, parent, |tree| tree.set_counters(parent, created, pzxid));
        };
        self.remove_descendants(id);
        self.forget(path, id);
        self.restat(parent_path, parent, |tree| tree.remove(key, id, pzxid));
    }

    /// They belong to a later node of the same name, and the log will create them again.
    fn remove_descendants(&mut self, top: NodeId) {
        let mut id = top;
        loop {
            let node = self.tree.node(id);
            if let Some(child) = node.children().next() {
                id = child.id();
                continue;
            } else if id == top {
                return;
            }
            let (path, parent) = (node.path(), node.parent());
            let (parent, pzxid) = (parent.id(), parent.stat().pzxid);
            self.forget(&path, id);
            self.tree.remove(self.tree.hasher().key(&path), id, pzxid);
            id = parent;
        }
    }

    fn forget(&mut self, path: &[u8], id: NodeId) {
        self.tally(&self.contents(path, id), id, Digest::subtract);
        self.old_owners.remove(&id);
    }

    /// Makes a change that leaves the node's data as it is.
    fn restat(&mut self, path: &[u8], id: NodeId, change: impl FnOnce(&mut Tree)) {
        let contents = self.contents(path, id);
        self.tally(&contents, id, Digest::subtract);
        change(&mut self.tree);
        self.tally(&contents, id, Digest::add);
    }

    fn contents(&self, path: &[u8], id: NodeId) -> Contents {
        match self.digest {
            Some(_) => Contents::new(path, self.tree.node(id).data()),
            None => Contents::Uncounted,
        }
    }

    fn tally(
        &mut self,
        contents: &Contents,
        id: NodeId,
        operation: impl Fn(&mut Digest, &Contents, &NodeImage<'_>, u64),
    ) {
        if let Some(digest) = &mut self.digest {
            let image = self.tree.node(id).image();
            let owner = self.old_owners.get(&id).copied().unwrap_or(owner_of(image.lifetime));
            operation(digest, contents, &image, owner);
        }
    }

    /// Each member of an ensemble stamps the node with its own text and clock, outside the log.
    pub fn clear_config(&mut self, version: Zxid) {
        if let Some(id) = self.tree.find(path::CONFIG).map(Node::id) {
            self.tree.set_data(id, Some(b""), 0, version, 0);
        }
    }

    /// No server owns a session until its client returns, so whichever leads keeps its time.
    pub fn into_state(self, zxid: Zxid) -> State {
        let session = |id, timeout_ms, closing| Session {
            id,
            password: password_of(id),
            timeout_ms,
            owner: ServerId::NONE,
            attached: Zxid::ZERO,
            closing,
        };
        let mut sessions = Sessions::default();
        for (&id, &timeout_ms) in self.sessions.iter().filter(|(id, _)| **id != SessionId::NONE) {
            sessions.put(session(id, timeout_ms, false));
        }
        // As in ZooKeeper, ephemerals that have outlived their session go at the start.
        for owner in self.tree.ephemeral_owners().filter(|id| !self.sessions.contains_key(id)) {
            sessions.put(session(owner, 0, true));
        }
        let mut state = State::from_parts(self.tree, sessions, zxid);
        state.store_usage();
        state
    }
}
