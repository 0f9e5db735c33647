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
            // One long name must not make the guess absurd.
            make_room(out, estimate_listing(node).min(128 * node.children().len()) + 128);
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

/// The allocator reuses pages for a huge new buffer, but maps fresh ones for a buffer that grows huge.
fn make_room(out: &mut Vec<u8>, bytes: usize) {
    if bytes > out.capacity() {
        let written = std::mem::replace(out, Vec::with_capacity(out.len() + bytes));
        out.put_raw(&written);
    }
}

/// Takes every name to be as long as the first.
pub(super) fn estimate_listing(node: Node<'_>) -> usize {
    let mut children = node.children();
    children.len() * children.next().map_or(0, |child| 4 + child.name().len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Step;
    use crate::state::testing::{Machine, create, frame_of};

    #[test]
    fn a_remembered_list_never_outlives_a_change_among_the_children() {
        let (mut machine, mut listings) = (Machine::new(), Listings::default());
        let session = machine.plan_open();
        let paths: Vec<_> = (0..3 * FEWEST_CHILDREN).map(|number| format!("/{number}")).collect();
        let creates = paths.iter().map(|path| Step::Create(create(path.as_bytes(), 0)));
        let deletes =
            paths.iter().map(|path| Step::Delete { path: Some(path.as_bytes()), version: -1 });
        let mut most_bytes = 0;
        for step in creates.chain(deletes) {
            machine.plan_request(session, &frame_of(step));
            machine.apply_all(&mut ());
            let root = machine.state.tree().node(NodeId::ROOT);
            let mut fresh = Vec::new();
            Listings::default().put_children(root, &mut fresh);
            for _ in 0..3 {
                let mut out = Vec::new();
                listings.put_children(root, &mut out);
                assert_eq!(out, fresh);
            }
            most_bytes = most_bytes.max(listings.bytes);
        }
        assert!(most_bytes > 0);
    }
}
