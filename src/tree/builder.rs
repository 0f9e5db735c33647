//! Assembles a tree from nodes that arrive in any order.

use super::node::Slot;
use super::{AclTable, Index, LOOKAHEAD_GROUP, NodeId, NodeImage, PathHasher, Tree};
use crate::proto::path;

/// The nodes do not form one tree under one root.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the nodes do not form a tree")]
pub struct Disconnected;

pub struct TreeBuilder {
    tree: Tree,
    roots: usize,
}

impl TreeBuilder {
    pub fn new(hasher: PathHasher) -> Self {
        let mut tree = Tree {
            slots: Default::default(),
            extras: Default::default(),
            blobs: Default::default(),
            acls: AclTable::new(hasher),
            index: Index::with_capacity(0),
            hasher,
            kept: Default::default(),
            digest: Default::default(),
            payload_bytes: 0,
            highest_counter: 0,
        };
        tree.slots.insert(Slot::default());
        Self { tree, roots: 0 }
    }

    pub fn add_root(&mut self, image: NodeImage<'_>) -> NodeId {
        self.roots += 1;
        self.tree.fill(NodeId::ROOT, image);
        self.tree.slots[NodeId::ROOT.0].parent = NodeId::ROOT;
        NodeId::ROOT
    }

    pub fn add(&mut self, image: NodeImage<'_>) -> NodeId {
        self.tree.allocate(image)
    }

    /// Frees a node's data, and leaves its share of the digest. Such a tree is only fit to be checked.
    pub fn drop_data(&mut self, id: NodeId) {
        self.tree.store_data(id, None);
    }

    /// Call once for each node that [`add`](Self::add) returned.
    pub fn link(&mut self, child: NodeId, parent: NodeId) {
        self.tree.link(child, parent);
    }

    /// Walks the tree once, to index, count and digest its nodes.
    pub fn finish(self) -> Result<Tree, Disconnected> {
        let Self { mut tree, roots } = self;
        if roots != 1 {
            return Err(Disconnected);
        }
        tree.index = Index::with_capacity(tree.node_count());
        tree.account_for(NodeId::ROOT, path::ROOT.len());

        let mut path = Vec::new();
        // Indexed in groups, so that the cache misses overlap.
        let mut unindexed = Vec::with_capacity(LOOKAHEAD_GROUP);
        let (mut reached, mut bytes) = (0, 0);
        let mut open =
            vec![Directory { id: NodeId::ROOT, next_child: 0, path_len: 0, reached, bytes }];
        while let Some(directory) = open.last_mut() {
            let extra = tree.extra_mut(directory.id);
            let Some(&id) = extra.children.get(directory.next_child) else {
                extra.descendants = reached - directory.reached;
                extra.descendant_bytes = bytes - directory.bytes;
                open.pop();
                continue;
            };
            directory.next_child += 1;
            reached += 1;
            let node = tree.node(id);
            bytes += i64::from(node.data_len());
            path.truncate(directory.path_len);
            path.push(b'/');
            path.extend_from_slice(node.name());
            if node.children().len() > 0 {
                open.push(Directory { id, next_child: 0, path_len: path.len(), reached, bytes });
            }
            unindexed.push((tree.hasher.key(&path).hash, id));
            if unindexed.len() == LOOKAHEAD_GROUP {
                unindexed.drain(..).for_each(|(hash, id)| tree.index.insert(hash, id));
            }
            tree.account_for(id, path.len());
        }
        unindexed.into_iter().for_each(|(hash, id)| tree.index.insert(hash, id));
        if reached as usize + 1 == tree.node_count() { Ok(tree) } else { Err(Disconnected) }
    }
}

/// A node whose children are being walked.
struct Directory {
    id: NodeId,
    next_child: usize,
    path_len: usize,
    /// How many nodes, and bytes of their data, had been reached before its first child.
    reached: u32,
    bytes: i64,
}
