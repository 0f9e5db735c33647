//! The transactions inside a batch.

use crate::proto::{Malformed, Reader};
use crate::state::{Stamp, State, Txn, TxnBody};
use crate::tree::{LOOKAHEAD_GROUP, Lookahead};
use crate::zab::Batch;

/// Each transaction of a batch, with its zxid and time.
pub fn txns_of(batch: &Batch) -> impl Iterator<Item = Result<(Stamp, Txn<'_>), Malformed>> {
    let mut reader = Reader::new(batch.payload());
    batch.zxids().map(move |zxid| Ok((Stamp { zxid, unix_ms: batch.unix_ms }, reader.read()?)))
}

/// Decodes transactions a group at a time, and brings each group's nodes into the cache.
pub(super) struct Groups<'b, I> {
    txns: I,
    group: Vec<(Stamp, Txn<'b>)>,
}

pub(super) fn groups_of(
    batch: &Batch,
) -> Groups<'_, impl Iterator<Item = Result<(Stamp, Txn<'_>), Malformed>>> {
    let txns = txns_of(batch);
    Groups { group: Vec::with_capacity(txns.size_hint().0.min(LOOKAHEAD_GROUP)), txns }
}

impl<'b, I: Iterator<Item = Result<(Stamp, Txn<'b>), Malformed>>> Groups<'b, I> {
    /// `None` after the last group.
    pub fn next(&mut self, state: &State) -> Result<Option<&[(Stamp, Txn<'b>)]>, Malformed> {
        self.group.clear();
        for txn in self.txns.by_ref().take(LOOKAHEAD_GROUP) {
            self.group.push(txn?);
        }
        let paths = self.group.iter().map(|(_, txn)| match txn.body {
            TxnBody::Change(change) => Some(change.path()),
            TxnBody::Multi(changes) => changes.iter().next().map(|first| first.path()),
            _ => None,
        });
        Lookahead::new(paths).step(state.tree());
        Ok(Some(&self.group[..]).filter(|group| !group.is_empty()))
    }
}
