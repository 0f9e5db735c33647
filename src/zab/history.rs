//! The newest part of the log, in memory, and the marks that move along it.
//!
//! On a leader this is the broadcast ring: one writer, a cursor for each follower, and no lock,
//! since all are on one thread. Batches are shared by reference with the log thread.

use std::collections::VecDeque;

use super::{Batch, Checkpoint, Limits, Rank};
use crate::proto::Zxid;

struct Entry {
    batch: Batch,
    /// The length of all batches up to and including this one.
    end_bytes: u64,
    /// The state's digest once the batch was applied.
    digest: Option<u64>,
}

pub(super) enum Next<'a> {
    Batch(&'a Batch),
    End,
    /// Only the disk can tell.
    Evicted,
    NoSuchZxid,
}

pub(super) struct History {
    /// Where the oldest entry follows on.
    base: Checkpoint,
    base_bytes: u64,
    /// What [`witnessed`](Self::witnessed) was at `base`.
    base_witnessed: Zxid,
    entries: VecDeque<Entry>,
    /// For each log operation under way: its number, and how far the history is durable after it.
    unflushed: VecDeque<(u64, Zxid)>,
    pub durable: Zxid,
    pub committed: Zxid,
    pub applied: Checkpoint,
    /// Where an imported state ends. No leader has vouched for it, so it may be given up.
    pub imported: Option<Rank>,
}

impl History {
    /// `unapplied` follows `applied`, and is durable.
    pub fn new(applied: Checkpoint, unapplied: impl IntoIterator<Item = Batch>) -> Self {
        let mut history = Self {
            base: applied,
            base_bytes: 0,
            base_witnessed: Zxid(applied.zxid.0.saturating_sub(1)),
            entries: VecDeque::new(),
            unflushed: VecDeque::new(),
            durable: Zxid::ZERO,
            committed: applied.zxid,
            applied,
            imported: None,
        };
        unapplied.into_iter().for_each(|batch| history.push(batch));
        history.durable = history.last();
        history
    }

    pub fn last(&self) -> Zxid {
        self.entries.back().map_or(self.base.zxid, |entry| entry.batch.last)
    }

    pub fn base(&self) -> Zxid {
        self.base.zxid
    }

    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.entries.iter().map(|entry| &entry.batch)
    }

    /// Whether all that counts as committed here was merely imported.
    pub fn is_provisional(&self) -> bool {
        self.imported.is_some_and(|import| import.last == self.committed)
    }

    pub fn is_bare_import(&self) -> bool {
        self.imported.is_some_and(|import| import.last == self.last())
    }

    pub fn rank(&self) -> Rank {
        self.imported.filter(|_| self.is_bare_import()).unwrap_or(self.last().into())
    }

    /// A commit point that outlasts a power cut: a batch states it which both a quorum and this
    /// server have flushed.
    pub fn witnessed(&self) -> Zxid {
        let last = self.settled_count().checked_sub(1);
        last.map_or(self.base_witnessed, |last| self.entries[last].batch.committed)
    }

    /// The number of entries that are both flushed and applied.
    fn settled_count(&self) -> usize {
        self.count_up_to(self.durable.min(self.applied.zxid))
    }

    /// The number of entries that end at or before `zxid`, which is nearly always one of the newest.
    fn count_up_to(&self, zxid: Zxid) -> usize {
        let is_counted = |entry: &Entry| entry.batch.last <= zxid;
        match self.entries.iter().rev().take(8).position(is_counted) {
            Some(later) => self.entries.len() - later,
            None => self.entries.partition_point(is_counted),
        }
    }

    /// The number of entries up to and including the one that ends at `zxid`.
    fn count_through(&self, zxid: Zxid) -> Option<usize> {
        let count = self.count_up_to(zxid);
        let end = count.checked_sub(1).map_or(self.base.zxid, |last| self.entries[last].batch.last);
        (end == zxid).then_some(count)
    }

    pub fn after(&self, zxid: Zxid) -> Next<'_> {
        match self.count_through(zxid) {
            Some(count) => self.entries.get(count).map_or(Next::End, |e| Next::Batch(&e.batch)),
            None if zxid < self.base.zxid => Next::Evicted,
            None => Next::NoSuchZxid,
        }
    }

    pub fn contains(&self, zxid: Zxid) -> bool {
        self.count_through(zxid).is_some()
    }

    /// The state's digest at `zxid`, if that is applied and recent.
    pub fn digest_at(&self, zxid: Zxid) -> Option<u64> {
        match self.count_through(zxid)? {
            0 => Some(self.base.digest),
            count => self.entries[count - 1].digest,
        }
    }

    fn bytes_through(&self, count: usize) -> u64 {
        count.checked_sub(1).map_or(self.base_bytes, |last| self.entries[last].end_bytes)
    }

    /// The length of the batches that cannot be evicted yet.
    pub fn backlog_bytes(&self) -> u64 {
        self.bytes_through(self.entries.len()) - self.bytes_through(self.settled_count())
    }

    fn push(&mut self, batch: Batch) {
        assert_eq!(batch.previous, self.last(), "the history would have a gap");
        // The entry counts too, or many tiny batches would take far more than they are charged.
        let bytes = batch.bytes().len() + size_of::<Entry>();
        let end_bytes = self.bytes_through(self.entries.len()) + bytes as u64;
        self.entries.push_back(Entry { batch, end_bytes, digest: None });
    }

    /// `operation` is the number of the log operation that writes it.
    pub fn append(&mut self, batch: Batch, operation: u64) {
        self.unflushed.push_back((operation, batch.last));
        self.push(batch);
    }

    pub fn truncate_after(&mut self, zxid: Zxid) {
        assert!(zxid >= self.committed, "{zxid} is before {}, which is committed", self.committed);
        self.entries.truncate(self.count_through(zxid).expect("truncation is at a boundary"));
        self.durable = self.durable.min(zxid);
        self.unflushed.retain(|&(_, through)| through <= zxid);
    }

    /// Starts afresh from a snapshot, which the log operation `operation` makes durable.
    pub fn restart(&mut self, snapshot: Checkpoint, operation: u64) {
        *self = Self::new(snapshot, []);
        self.durable = Zxid::ZERO;
        self.unflushed.push_back((operation, snapshot.zxid));
    }

    pub fn on_durable(&mut self, operations: u64) {
        while let Some((_, through)) = self.unflushed.pop_front_if(|(op, _)| *op <= operations) {
            self.durable = through;
        }
    }

    /// Only whole batches commit, since synchronisation resumes from the commit point.
    pub fn commit(&mut self, zxid: Zxid) {
        if let Some(last) = self.count_up_to(zxid).checked_sub(1) {
            self.committed = self.committed.max(self.entries[last].batch.last);
        }
    }

    pub fn next_to_apply(&self) -> Option<&Batch> {
        match self.after(self.applied.zxid) {
            Next::Batch(batch) if batch.last <= self.committed => Some(batch),
            _ => None,
        }
    }

    pub fn on_applied(&mut self, applied: Checkpoint) {
        let count = self.count_through(applied.zxid).expect("whole batches are applied");
        self.entries[count - 1].digest = Some(applied.digest);
        self.applied = applied;
    }

    /// Forgets old batches. Those after `wanted_after` are kept longer, for a slow follower.
    pub fn evict(&mut self, wanted_after: Zxid, limits: &Limits) {
        let end_bytes = self.bytes_through(self.entries.len());
        while let Some(Entry { batch, digest: Some(digest), .. }) = self.entries.front() {
            let wanted = batch.last > wanted_after;
            let allowance = if wanted { limits.lagging_bytes } else { limits.recent_bytes };
            if batch.last > self.durable || end_bytes - self.base_bytes <= allowance {
                break;
            }
            self.base = Checkpoint { zxid: batch.last, digest: *digest };
            self.base_witnessed = batch.committed;
            self.base_bytes = self.bytes_through(1);
            self.entries.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::zab::BatchBuilder;

    #[test]
    fn a_commit_is_witnessed_only_by_a_batch_that_is_committed_and_flushed() {
        let mut history = History::new(Checkpoint { zxid: Zxid::ZERO, digest: 0 }, []);
        // The second was proposed before the first had committed.
        for (zxid, committed, witnessed_before) in [(1, 0, 0), (2, 0, 0), (3, 2, 0), (4, 3, 2)] {
            let mut batch = BatchBuilder::new(Zxid(zxid - 1), Zxid(zxid), 1);
            batch.push(|_| Ok::<_, ()>(())).unwrap();
            history.append(batch.finish(Zxid(committed), 0).unwrap(), zxid);
            let apply =
                |it: &mut History| it.on_applied(Checkpoint { zxid: Zxid(zxid), digest: 0 });
            let flush = |it: &mut History| it.on_durable(zxid);
            if zxid == 3 {
                apply(&mut history)
            } else {
                flush(&mut history)
            }
            assert_eq!(history.witnessed(), Zxid(witnessed_before));
            if zxid == 3 {
                flush(&mut history)
            } else {
                apply(&mut history)
            }
            assert_eq!(history.witnessed(), Zxid(committed));
        }
        history.evict(Zxid::NONE, &Limits { recent_bytes: 0, ..Limits::default() });
        assert_eq!((history.base(), history.witnessed()), (Zxid(4), Zxid(3)));
    }

    #[test]
    fn a_commit_inside_a_batch_stops_before_it() {
        let pair = |previous: Zxid| {
            let mut batch = BatchBuilder::new(previous, previous.next(), 2);
            (0..2).try_for_each(|_| batch.push(|_| Ok::<_, ()>(()))).unwrap();
            batch.finish(Zxid::ZERO, 0).unwrap()
        };
        let start = Checkpoint { zxid: Zxid::ZERO, digest: 0 };
        let mut history = History::new(start, [Zxid(0), Zxid(2)].map(pair));
        for (told, committed) in [(1, 0), (3, 2), (1, 2), (4, 4)] {
            history.commit(Zxid(told));
            assert_eq!(history.committed, Zxid(committed));
        }
    }
}
