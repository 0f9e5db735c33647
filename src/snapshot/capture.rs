//! Scans a state that keeps changing, and still yields it exactly as it was at the start.
//!
//! The scan walks the slots in order. A node that is about to change before the scan has reached
//! it is written out first, and a slot that is filled after the start is skipped. So no
//! transaction is ever replayed over a snapshot that already holds part of it.

use std::collections::VecDeque;

use super::record::Record;
use crate::proto::Zxid;
use crate::state::{Observer, State};
use crate::tree::{AclId, IdMap, Node, NodeId};

/// A slice ends with the record that takes it past this.
const SLICE_BYTES: usize = 256 * 1024;

pub struct Capture {
    zxid: Zxid,
    digest: u64,
    next_slot: u32,
    /// A bit for each slot that existed at the start, set once the slot needs no more writing.
    settled: Vec<u64>,
    slot_end: u32,
    /// An id cannot be reused for another list while an unwritten node still has it.
    written_acls: IdMap<AclId, ()>,
    slice: Vec<u8>,
    full_slices: VecDeque<Vec<u8>>,
    scanned: bool,
}

impl Capture {
    /// Call between batches. Every later transaction must be applied with this as an observer.
    pub fn begin(state: &State) -> Self {
        let slot_end = state.tree().slot_end();
        let mut capture = Self {
            zxid: state.zxid(),
            digest: state.digest(),
            next_slot: 0,
            settled: vec![0; slot_end.div_ceil(64) as usize],
            slot_end,
            written_acls: IdMap::default(),
            slice: Vec::new(),
            full_slices: VecDeque::new(),
            scanned: false,
        };
        if let Some(logged) = state.imported_log_end() {
            capture.write(&Record::Imported { logged });
        }
        for session in state.sessions().iter() {
            capture.write(&Record::Session(*session));
        }
        capture
    }

    /// The transaction at which the snapshot is exact.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// Roughly the memory held by slices that have not been taken yet.
    pub fn backlog_bytes(&self) -> usize {
        self.full_slices.iter().map(Vec::len).sum()
    }

    /// Scans just far enough to fill a slice. `None` once the snapshot is complete.
    pub fn next_slice(&mut self, state: &State) -> Option<Vec<u8>> {
        while self.full_slices.is_empty() && !self.scanned {
            if self.next_slot == self.slot_end {
                Record::End { zxid: self.zxid, digest: self.digest }.encode(&mut self.slice);
                self.full_slices.push_back(std::mem::take(&mut self.slice));
                self.scanned = true;
            } else {
                if let Some(node) = state.tree().occupant(NodeId(self.next_slot)) {
                    self.before_change(node);
                }
                self.next_slot += 1;
            }
        }
        self.full_slices.pop_front()
    }

    /// Returns whether the slot still had to be written.
    #[inline]
    fn settle(&mut self, slot: NodeId) -> bool {
        if !(self.next_slot..self.slot_end).contains(&slot.0) {
            return false;
        }
        let (word, bit) = (&mut self.settled[slot.0 as usize / 64], 1 << (slot.0 % 64));
        let unsettled = *word & bit == 0;
        *word |= bit;
        unsettled
    }

    fn write(&mut self, record: &Record<'_>) {
        record.encode(&mut self.slice);
        if self.slice.len() >= SLICE_BYTES {
            let fresh = Vec::with_capacity(SLICE_BYTES + 4096);
            self.full_slices.push_back(std::mem::replace(&mut self.slice, fresh));
        }
    }
}

impl Observer for Capture {
    fn before_change(&mut self, node: Node<'_>) {
        if !self.settle(node.id()) {
            return;
        }
        let (acl, image) = (node.acl_id(), node.image());
        if acl != AclId::OPEN && self.written_acls.insert(acl, ()).is_none() {
            self.write(&Record::Acl(acl, image.acl));
        }
        let (slot, parent) = (node.id(), node.parent().id());
        self.write(&Record::Node {
            slot,
            parent,
            has_children: node.children().len() > 0,
            acl,
            image,
        });
    }

    fn created(&mut self, node: NodeId) {
        self.settle(node);
    }
}
