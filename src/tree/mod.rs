//! The znode tree: an arena of fixed-size slots, an index by path, and interned ACLs.
//!
//! The tree stores and finds. Whether a change is allowed is decided in [`crate::state`].

mod acls;
mod arena;
mod blobs;
mod builder;
mod graft;
mod index;
mod lookahead;
mod node;
#[cfg(test)]
mod tests;

use std::num::Wrapping;

use foldhash::fast::FixedState;

pub use acls::{AclId, SharedAcl};
pub use builder::{Disconnected, TreeBuilder};
pub use index::{PathHasher, PathKey};
pub use lookahead::{LOOKAHEAD_GROUP, Lookahead};
pub use node::{Lifetime, Node, NodeId, NodeImage, digest_of};

use crate::proto::{Acl, SessionId, Zxid, path};
use acls::AclTable;
use arena::Arena;
use blobs::Blobs;
use index::Index;
use node::{Extra, NO_EXTRA, Slot};

/// A map keyed by identifiers that servers choose. Its order is the same in every run.
pub type IdMap<K, V> = std::collections::HashMap<K, V, FixedState>;

pub struct Tree {
    slots: Arena<Slot>,
    extras: Arena<Extra>,
    blobs: Blobs,
    acls: AclTable,
    index: Index,
    hasher: PathHasher,
    /// The nodes that something other than a delete may remove, by [`Lifetime::keeper`].
    kept: IdMap<SessionId, Vec<NodeId>>,
    digest: Wrapping<u64>,
    payload_bytes: u64,
    highest_counter: i32,
}

impl Tree {
    /// Keeps every `u32` that counts nodes, and the `i32` that clients get, from overflowing.
    pub const MAX_NODES: usize = 2_000_000_000;

    /// The tree of a new ensemble.
    pub fn new(hasher: PathHasher) -> Self {
        let system_node = |name| NodeImage::new(name, Zxid::ZERO, 0);
        let mut builder = TreeBuilder::new(hasher);
        let root = builder.add_root(system_node(b""));
        let system = builder.add(system_node(b"zookeeper"));
        let quota = builder.add(system_node(b"quota"));
        let config =
            builder.add(NodeImage { acl: Acl::READ_ONLY, aversion: -1, ..system_node(b"config") });
        for (child, parent) in [(system, root), (quota, system), (config, system)] {
            builder.link(child, parent);
        }
        builder.finish().expect("the system nodes form a tree")
    }

    #[inline]
    pub fn hasher(&self) -> &PathHasher {
        &self.hasher
    }

    /// As in ZooKeeper, the empty path finds the root.
    #[inline]
    pub fn find(&self, path: &[u8]) -> Option<Node<'_>> {
        self.find_key(self.hasher.key(path))
    }

    #[inline]
    pub fn find_key(&self, key: PathKey<'_>) -> Option<Node<'_>> {
        if key.path.is_empty() || key.path == path::ROOT {
            return Some(self.node(NodeId::ROOT));
        }
        let id = self.index.find(key.hash, |id| self.node(id).has_path(key.path))?;
        Some(self.node(id))
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> Node<'_> {
        Node { tree: self, id, slot: &self.slots[id.0] }
    }

    /// One past the highest slot that has ever held a node.
    pub fn slot_end(&self) -> u32 {
        self.slots.end()
    }

    /// The node in a slot below [`slot_end`](Self::slot_end), unless the slot is vacant.
    pub fn occupant(&self, id: NodeId) -> Option<Node<'_>> {
        Some(self.node(id)).filter(|node| node.slot.parent != NodeId::VACANT)
    }

    pub fn ephemerals(&self, session: SessionId) -> impl ExactSizeIterator<Item = Node<'_>> {
        self.kept.get(&session).map_or(&[][..], Vec::as_slice).iter().map(|&id| self.node(id))
    }

    /// Containers and TTL nodes.
    pub fn reapable(&self) -> impl ExactSizeIterator<Item = Node<'_>> {
        self.ephemerals(SessionId::NONE)
    }

    pub fn node_count(&self) -> usize {
        self.slots.len()
    }

    pub fn ephemeral_count(&self) -> usize {
        self.kept.values().map(Vec::len).sum::<usize>() - self.reapable().len()
    }

    pub fn acl_count(&self) -> usize {
        self.acls.len()
    }

    /// The length of all paths and all data.
    pub fn payload_bytes(&self) -> u64 {
        self.payload_bytes
    }

    /// The highest version or sequence number that any node has had since this tree was loaded.
    /// They wrap after `i32::MAX`, which few clients expect.
    pub fn highest_counter(&self) -> i32 {
        self.highest_counter
    }

    /// Equal for equal trees, whatever their slots. Kept up to date by every change.
    pub fn digest(&self) -> u64 {
        self.digest.0
    }

    /// Adds a child to `parent`. `key` is its full path, which must be free.
    pub fn insert(&mut self, key: PathKey<'_>, parent: NodeId, image: NodeImage<'_>) -> NodeId {
        let id = self.allocate(image);
        self.restructure(parent, |tree| {
            tree.link(id, parent);
            let extra = tree.extra_mut(parent);
            extra.pzxid = image.czxid;
            extra.children_created = extra.children_created.wrapping_add(1);
            tree.highest_counter = extra.children_created.max(tree.highest_counter);
        });
        self.count_descendants(parent, 1, len_of(image.data));
        self.index.insert(key.hash, id);
        self.account_for(id, key.path.len());
        id
    }

    /// Removes a node that has no children. `key` is its full path.
    pub fn remove(&mut self, key: PathKey<'_>, id: NodeId, zxid: Zxid) {
        let node = self.node(id);
        assert!(id != NodeId::ROOT && node.children().len() == 0, "{id:?} is not a leaf");
        let payload = key.path.len() + node.data().map_or(0, <[u8]>::len);
        self.digest -= Wrapping(node.content_digest()) + Wrapping(node.structure_digest());
        self.payload_bytes -= payload as u64;
        self.index.remove(key.hash, id);

        let slot = self.slots.remove(id.0);
        self.restructure(slot.parent, |tree| {
            let extra = tree.extra_mut(slot.parent);
            extra.pzxid = zxid;
            if let Some(moved) = take_out(&mut extra.children, slot.position) {
                tree.slots[moved.0].position = slot.position;
            }
        });
        self.count_descendants(slot.parent, -1, -slot.data_len.max(0));
        self.acls.release(slot.acl);
        self.free_blob(slot.blob, slot.blob_len());
        if slot.extra != NO_EXTRA {
            let extra = self.extras.remove(slot.extra);
            self.stop_keeping(&extra);
        }
    }

    pub fn set_data(
        &mut self,
        id: NodeId,
        data: Option<&[u8]>,
        version: i32,
        zxid: Zxid,
        time: i64,
    ) {
        self.digest -= self.node(id).content_digest();
        self.highest_counter = self.highest_counter.max(version);
        let slot = &mut self.slots[id.0];
        (slot.version, slot.mzxid, slot.mtime) = (version, zxid, time);
        let (parent, growth) = (slot.parent, len_of(data) - slot.data_len.max(0));
        self.store_data(id, data);
        if growth != 0 && id != NodeId::ROOT {
            self.count_descendants(parent, 0, growth);
        }
        self.payload_bytes = self.payload_bytes.strict_add_signed(growth.into());
        self.digest += self.node(id).content_digest();
    }

    pub fn set_acl(&mut self, id: NodeId, acl: Acl<'_>, aversion: i32) {
        self.restructure(id, |tree| {
            let new = tree.acls.acquire(acl);
            let old = std::mem::replace(&mut tree.slots[id.0].acl, new);
            tree.acls.release(old);
            tree.extra_mut(id).aversion = aversion;
        });
    }

    /// Stores a node, as yet without a parent or an index entry.
    fn allocate(&mut self, image: NodeImage<'_>) -> NodeId {
        let id = NodeId(self.slots.insert(Slot::default()));
        self.fill(id, image);
        id
    }

    fn fill(&mut self, id: NodeId, image: NodeImage<'_>) {
        let NodeImage { lifetime, pzxid, aversion, children_created, .. } = image;
        self.highest_counter = self.highest_counter.max(image.version).max(children_created);
        self.slots[id.0] = Slot {
            czxid: image.czxid,
            mzxid: image.mzxid,
            ctime: image.ctime,
            mtime: image.mtime,
            version: image.version,
            acl: self.acls.acquire(image.acl),
            blob: self.blobs.insert(id, image.name, image.data.unwrap_or_default()),
            name_len: image.name.len() as u32,
            data_len: stored_len(image.data),
            ..Slot::default()
        };
        self.digest += self.node(id).content_digest();
        if (lifetime, pzxid, aversion, children_created)
            == (Lifetime::Persistent, image.czxid, 0, 0)
        {
            return;
        }
        let kept_position = lifetime.keeper().map_or(0, |keeper| {
            let kept = self.kept.entry(keeper).or_default();
            kept.push(id);
            kept.len() as u32 - 1
        });
        *self.extra_mut(id) = Extra {
            pzxid,
            children_created,
            aversion,
            kept_position,
            lifetime,
            ..Extra::default()
        };
    }

    #[inline]
    fn store_data(&mut self, id: NodeId, data: Option<&[u8]>) {
        let bytes = data.unwrap_or_default();
        let slot = &mut self.slots[id.0];
        let (old_blob, old_len, name_len) = (slot.blob, slot.blob_len(), slot.name_len as usize);
        slot.data_len = stored_len(data);
        if Blobs::fits(old_len, name_len + bytes.len()) {
            self.blobs.set_data(old_blob, name_len, bytes);
        } else {
            let name = self.blobs.get(old_blob, old_len)[..name_len].to_vec();
            slot.blob = self.blobs.insert(id, &name, bytes);
            self.free_blob(old_blob, old_len);
        }
    }

    fn link(&mut self, id: NodeId, parent: NodeId) {
        let siblings = &mut self.extra_mut(parent).children;
        let position = siblings.len() as u32;
        siblings.push(id);
        let slot = &mut self.slots[id.0];
        (slot.parent, slot.position) = (parent, position);
    }

    /// Adds what depends on the node's place.
    fn account_for(&mut self, id: NodeId, path_len: usize) {
        let node = self.node(id);
        let payload = path_len + node.data_len() as usize;
        self.digest += node.structure_digest();
        self.payload_bytes += payload as u64;
    }

    fn restructure(&mut self, id: NodeId, change: impl FnOnce(&mut Self)) {
        self.digest -= self.node(id).structure_digest();
        change(self);
        self.digest += self.node(id).structure_digest();
    }

    fn count_descendants(&mut self, mut id: NodeId, nodes: i32, bytes: i32) {
        loop {
            let extra = self.extra_mut(id);
            extra.descendants = extra.descendants.wrapping_add_signed(nodes);
            extra.descendant_bytes += i64::from(bytes);
            if id == NodeId::ROOT {
                return;
            }
            id = self.slots[id.0].parent;
        }
    }

    fn extra_mut(&mut self, id: NodeId) -> &mut Extra {
        let slot = &mut self.slots[id.0];
        if slot.extra == NO_EXTRA {
            slot.extra = self.extras.insert(Extra { pzxid: slot.czxid, ..Extra::default() });
        }
        &mut self.extras[slot.extra]
    }

    fn free_blob(&mut self, handle: u32, len: usize) {
        if let Some(moved) = self.blobs.remove(handle, len) {
            self.slots[moved.0].blob = handle;
        }
    }

    fn stop_keeping(&mut self, extra: &Extra) {
        let Some(keeper) = extra.lifetime.keeper() else { return };
        let kept = self.kept.get_mut(&keeper).expect("a kept node is on its keeper's list");
        match take_out(kept, extra.kept_position) {
            Some(moved) => self.extra_mut(moved).kept_position = extra.kept_position,
            None if kept.is_empty() => drop(self.kept.remove(&keeper)),
            None => {}
        }
    }
}

/// Zero for null data.
#[inline]
pub fn len_of(data: Option<&[u8]>) -> i32 {
    stored_len(data).max(0)
}

#[inline]
fn stored_len(data: Option<&[u8]>) -> i32 {
    data.map_or(-1, |data| data.len() as i32)
}

/// Removes one entry in constant time, and returns the one that took its place.
fn take_out(list: &mut Vec<NodeId>, position: u32) -> Option<NodeId> {
    list.swap_remove(position as usize);
    if list.capacity() > 64 && list.len() < list.capacity() / 4 {
        list.shrink_to(list.len() * 2);
    }
    list.get(position as usize).copied()
}
