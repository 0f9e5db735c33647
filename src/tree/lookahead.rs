//! Brings nodes into the cache a group at a time, ahead of the work on them.
//!
//! Finding a node misses the cache three times in a row: its index entry, its slot, its blob.
//! Taking each of those steps for a whole group lets the processor overlap the misses.

use std::hint::black_box;

use super::{NodeId, Tree};

pub const LOOKAHEAD_GROUP: usize = 32;
/// For fewer, the extra pass costs more than it saves.
const SMALLEST_GROUP: usize = 4;

/// Runs ahead of some sequence of work. `paths` has an entry for each item of that sequence.
pub struct Lookahead<I> {
    paths: I,
    lead: usize,
}

impl<'p, I: Iterator<Item = Option<&'p [u8]>>> Lookahead<I> {
    pub fn new(paths: I) -> Self {
        Self { paths, lead: 0 }
    }

    /// Call before each item.
    #[inline]
    pub fn step(&mut self, tree: &Tree) {
        if self.lead == 0 {
            self.lead = LOOKAHEAD_GROUP;
            self.warm(tree);
        }
        self.lead -= 1;
    }

    fn warm(&mut self, tree: &Tree) {
        let mut hashes = [0; LOOKAHEAD_GROUP];
        let mut count = 0;
        for path in self.paths.by_ref().take(LOOKAHEAD_GROUP).flatten() {
            hashes[count] = tree.hasher.key(path).hash;
            count += 1;
        }
        if count < SMALLEST_GROUP {
            return;
        }
        let mut nodes = [NodeId::ROOT; LOOKAHEAD_GROUP];
        let nodes = &mut nodes[..count];
        for (node, hash) in nodes.iter_mut().zip(hashes) {
            *node = tree.index.find(hash, |_| true).unwrap_or(NodeId::ROOT);
        }
        black_box(nodes.iter().fold(0, |sum, node| sum ^ tree.slots[node.0].blob));
        black_box(nodes.iter().fold(0, |sum, &node| {
            let blob = tree.node(node).blob();
            let byte = |offset: usize| blob.get(offset).copied().unwrap_or(0);
            sum ^ byte(0) ^ byte(blob.len() / 2) ^ byte(blob.len().wrapping_sub(1))
        }));
    }
}
