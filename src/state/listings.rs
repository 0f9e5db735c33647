//! Remembers recent lists of children in their encoded form, so that a list which is read more
//! often than it changes costs one copy, not a visit to each child.

use crate::proto::{Put, Zxid};
use crate::tree::{Node, NodeId};

const ENTRIES: usize = 256;
/// A shorter list is encoded as quickly as it is looked up.
const FEWEST_CHILDREN: usize = 8;
/// For all entries together. When they reach it, they start afresh.
const MAX_BYTES: usize = 8 << 20;

/// Each reader has its own, so that reading writes to nothing that another core sees.
#[derive(Default)]
pub struct Listings {
    entries: Vec<Entry>,
    bytes: usize,
}

#[derive(Default, Clone)]
struct Entry {
    /// A slot's creation and every change among its children move its pzxid.
    version: Option<(NodeId, Zxid)>,
    /// Empty until this version is read a second time, as a busy parent's never is.
    encoded: Vec<u8>,
}

impl Listings {
    pub(super) fn put_children(&mut self, node: Node<'_>, out: &mut Vec<u8>) {
        let encode = |out: &mut Vec<u8>| {
            out.put_list(node.children(), |out, child| out.put_bytes(child.name()));
        };
        if node.children().len() < FEWEST_CHILDREN {
            return encode(out);
        }
        self.entries.resize(ENTRIES, Entry::default());
        let (index, version) =
            (node.id().0 as usize % ENTRIES, Some((node.id(), node.stat().pzxid)));
        let entry = &mut self.entries[index];
        if entry.version != version {
            self.bytes -=
                std::mem::replace(entry, Entry { version, encoded: Vec::new() }).encoded.len();
            return encode(out);
        }
        if !entry.encoded.is_empty() {
            return out.put_raw(&entry.encoded);
        }
        let start = out.len();
        encode(out);
        let encoded = &out[start..];
        if self.bytes + encoded.len() <= MAX_BYTES {
            self.bytes += encoded.len();
            entry.encoded = encoded.to_vec();
        } else if encoded.len() <= MAX_BYTES / 2 {
            *self = Self::default();
        }
    }
}
