//! Full paths to nodes. Paths are hashed but not stored: the caller confirms a candidate.

use hashbrown::HashTable;
use siphasher::sip::SipHasher13;

use super::NodeId;

/// A table grows in one pause, so the index is many small ones.
const SHARDS: usize = 256;

/// Hashes paths under a secret key, since clients choose them.
#[derive(Debug, Clone, Copy)]
pub struct PathHasher(SipHasher13);

impl PathHasher {
    pub fn new(key: [u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(&key))
    }

    #[inline]
    pub fn key<'a>(&self, path: &'a [u8]) -> PathKey<'a> {
        PathKey { path, hash: self.0.hash(path) }
    }
}

/// A path with its hash, which is computed once for all the tables that are asked.
#[derive(Debug, Clone, Copy)]
pub struct PathKey<'a> {
    pub path: &'a [u8],
    pub hash: u64,
}

/// Keeps half of the hash, so that growing never has to visit the nodes.
struct Entry {
    tag: u32,
    node: NodeId,
}

pub(super) struct Index(Box<[HashTable<Entry>; SHARDS]>);

/// The table takes its bucket from a hash's low bits and its control byte from the high ones.
#[inline]
fn spread(tag: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(tag)
}

/// The last shard gets twice the share of the first. Tables double as they grow, so equal ones
/// would all grow at once, and then all be half empty.
#[inline]
const fn shard_of(bits: u16) -> usize {
    const ONE: u64 = 1 << 16;
    let fraction = bits as u64;
    (fraction * (4 * ONE - fraction) * SHARDS as u64 / (3 * ONE * ONE)) as usize
}

/// Each shard's share of the nodes, in 65,536ths.
const SHARES: [usize; SHARDS] = {
    let (mut shares, mut bits) = ([0; SHARDS], 0);
    while bits < 1 << 16 {
        shares[shard_of(bits as u16)] += 1;
        bits += 1;
    }
    shares
};

#[inline]
fn shard_and_tag(hash: u64) -> (usize, u32) {
    (shard_of((hash >> 48) as u16), hash as u32)
}

impl Index {
    pub fn with_capacity(nodes: usize) -> Self {
        Self(Box::new(SHARES.map(|share| HashTable::with_capacity((nodes * share) >> 16))))
    }

    #[inline]
    pub fn find(&self, hash: u64, mut confirm: impl FnMut(NodeId) -> bool) -> Option<NodeId> {
        let (shard, tag) = shard_and_tag(hash);
        let entry =
            self.0[shard].find(spread(tag), |entry| entry.tag == tag && confirm(entry.node));
        entry.map(|entry| entry.node)
    }

    pub fn insert(&mut self, hash: u64, node: NodeId) {
        let (shard, tag) = shard_and_tag(hash);
        self.0[shard].insert_unique(spread(tag), Entry { tag, node }, |entry| spread(entry.tag));
    }

    pub fn remove(&mut self, hash: u64, node: NodeId) {
        let (shard, tag) = shard_and_tag(hash);
        let entry = self.0[shard].find_entry(spread(tag), |entry| entry.node == node);
        entry.unwrap_or_else(|_| panic!("{node:?} is not in the index")).remove();
    }
}
