//! The judge. It learns the one history from what the servers log and apply, replays it on the
//! model, and holds every server and every reply against that.
//!
//! A violation is a panic whose message starts with the name of the check.

mod contents;
mod model;
mod quorums;
mod sessions;

use std::collections::BTreeMap;
use std::rc::Rc;

pub use model::{Change, Model, Outcome};
use zabra::config::Membership;
use zabra::proto::{SessionId, Zxid};
use zabra::replica::txns_of;
use zabra::zab::Batch;

use crate::world::shape::Shape;
use crate::world::{Env, Seen};
use quorums::Regime;
use sessions::Session;

struct Proposal {
    batch: Batch,
    /// A bit for each server that took it in its own epoch, and for each of those that flushed it.
    /// Copies made in later epochs do not make it safe: a leader that lacks it could still win.
    logged_by: u32,
    flushed_by: u32,
    regime: Rc<Regime>,
}

pub struct Oracle {
    /// As of the tip.
    pub membership: Membership,
    first_regime: Rc<Regime>,
    pub model: Model,
    /// Every batch that any server has logged, by its last zxid.
    proposals: BTreeMap<Zxid, Proposal>,
    /// The last batch that a quorum has flushed in its own epoch.
    safe: Zxid,
    /// Every zxid that any server has applied, in order.
    committed: Vec<Zxid>,
    leaders: BTreeMap<u32, usize>,
    sessions: BTreeMap<SessionId, Session>,
    /// The session whose client was last sure that it held the lock.
    lock_holder: Option<SessionId>,
}

impl Oracle {
    pub fn new(shape: &Shape) -> Self {
        Self {
            membership: shape.membership.clone(),
            first_regime: Regime::first(shape.membership.clone()),
            model: Model::new(),
            proposals: BTreeMap::new(),
            safe: Zxid::ZERO,
            committed: vec![Zxid::ZERO],
            leaders: BTreeMap::new(),
            sessions: BTreeMap::new(),
            lock_holder: None,
        }
    }

    /// The last zxid that any server has applied.
    pub fn tip(&self) -> Zxid {
        self.committed[self.committed.len() - 1]
    }

    pub fn is_committed(&self, zxid: Zxid) -> bool {
        self.committed.binary_search(&zxid).is_ok()
    }

    pub fn proposal_count(&self) -> usize {
        self.proposals.len()
    }

    pub fn on_leading(&mut self, server: usize, epoch: u32) {
        let first = *self.leaders.entry(epoch).or_insert(server);
        assert!(first == server, "two leaders: servers {first} and {server} in epoch {epoch}");
    }

    pub fn on_logged(&mut self, server: usize, epoch: u32, batch: &Batch) {
        let before =
            self.proposals.get(&batch.previous).map_or(&self.first_regime, |it| &it.regime).clone();
        let new = || Proposal {
            batch: batch.clone(),
            logged_by: 0,
            flushed_by: 0,
            regime: before.after(batch),
        };
        let known = self.proposals.entry(batch.last).or_insert_with(new);
        assert!(known.batch == *batch, "two leaders: different batches end at {}", batch.last);
        known.logged_by |= u32::from(epoch == batch.last.epoch()) << server;
    }

    pub fn on_flushed(&mut self, server: usize, last: Zxid) {
        let proposal = self.proposals.get_mut(&last).expect("it was logged");
        proposal.flushed_by |= proposal.logged_by & 1 << server;
        // A change that becomes safe may leave later batches needing less.
        for (&last, proposal) in self.proposals.range(last.max(self.safe)..) {
            if proposal.regime.is_quorum(proposal.flushed_by, self.safe) {
                self.safe = last;
            }
        }
    }

    /// The batches from the tip up to `zxid`, which `server` is the first to apply.
    fn newly_committed(&self, server: usize, zxid: Zxid) -> Vec<Batch> {
        assert!(zxid <= self.safe, "early commit: server {server} applied {zxid} without a quorum");
        let (mut batches, mut last) = (Vec::new(), zxid);
        while last > self.tip() {
            let batch = &self.proposals[&last].batch;
            last = batch.previous;
            batches.push(batch.clone());
        }
        let tip = self.tip();
        assert!(last == tip, "lost write: server {server} reached {zxid} without {tip}");
        batches.reverse();
        batches
    }
}

impl Env {
    pub fn on_applied(&mut self, server: usize, zxid: Zxid) {
        if zxid <= self.oracle.tip() {
            let is_committed = self.oracle.is_committed(zxid);
            return assert!(is_committed, "lost write: server {server} applied the orphan {zxid}");
        }
        for batch in self.oracle.newly_committed(server, zxid) {
            if batch.first.counter() == 0 {
                self.coverage.count(Seen::Epoch);
            }
            if batch.last.counter() == self.shape.zab_limits.last_counter {
                self.coverage.count(Seen::Rollover);
            }
            let membership = &self.oracle.membership;
            if !membership.groups.is_empty() {
                self.coverage.count(Seen::CommitByGroups);
            }
            if membership.observers().next().is_some() {
                self.coverage.count(Seen::CommitWithObserver);
            }
            for txn in txns_of(&batch) {
                let (stamp, txn) = txn.expect("the server has applied it");
                tracing::trace!("commits {} for {:?}", stamp.zxid, txn.header);
                self.oracle.committed.push(stamp.zxid);
                if let Some(seen) = self.oracle.replay(stamp, &txn, self.agenda.now) {
                    self.coverage.count(seen);
                }
            }
        }
    }
}
