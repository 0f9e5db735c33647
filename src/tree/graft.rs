//! Changes for rebuilding a tree whose counters were kept elsewhere, and come with its nodes.

use super::{NodeId, NodeImage, PathKey, Tree, len_of};
use crate::proto::{SessionId, Zxid};

impl Tree {
    /// Like [`insert`](Self::insert), but the parent's counters stay as they are.
    pub fn graft(&mut self, key: PathKey<'_>, parent: NodeId, image: NodeImage<'_>) -> NodeId {
        let id = self.allocate(image);
        self.link(id, parent);
        self.count_descendants(parent, 1, len_of(image.data));
        self.index.insert(key.hash, id);
        self.account_for(id, key.path.len());
        id
    }

    /// Sets what creating and deleting a node's children move.
    pub fn set_counters(&mut self, id: NodeId, children_created: i32, pzxid: Zxid) {
        self.highest_counter = self.highest_counter.max(children_created);
        self.restructure(id, |tree| {
            let extra = tree.extra_mut(id);
            (extra.children_created, extra.pzxid) = (children_created, pzxid);
        });
    }

    /// The sessions that have ephemerals.
    pub fn ephemeral_owners(&self) -> impl Iterator<Item = SessionId> {
        self.kept.keys().copied().filter(|&owner| owner != SessionId::NONE)
    }
}
