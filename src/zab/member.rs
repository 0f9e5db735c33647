//! What a server has in every role: its promise, its history, and what it knows of its peers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::history::History;
use super::roster::{Roster, View};
use super::{Batch, Effect, LogOp, Message, Promise, Settings, Standing, Status};
use crate::clock::{Now, Uptime};
use crate::config::{Membership, ServerId};
use crate::proto::Zxid;

/// A disk that finishes nothing for this many timeouts disqualifies its server from leading.
const DISK_PATIENCE: u32 = 5;

/// A peer with a working link.
pub(super) struct Peer {
    pub status: Option<Status>,
    pub view: Option<View>,
    /// What it counts votes by, if it has no dynamic membership. The first release does not say.
    pub file: Option<Arc<Membership>>,
    pub heard: Uptime,
}

/// Proof that this server had applied all that was committed at some moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Confirmation {
    /// Covers this token and all before it.
    pub token: u64,
    /// At this time or later the leader heard from this server, and still had a quorum.
    pub as_of: Uptime,
}

pub(super) struct Member {
    pub settings: Settings,
    pub now: Now,
    pub promise: Promise,
    pub history: History,
    pub roster: Roster,
    pub peers: BTreeMap<ServerId, Peer>,
    pub effects: VecDeque<Effect>,
    /// About to shut down.
    pub retired: bool,
    /// An epoch that this server helped to elect, having seen that no better history exists.
    pub vouched_epoch: Option<u32>,
    /// While blank, it has learned from every voter which epochs are taken.
    pub has_recalled_promises: bool,
    /// While it has no history: since when it has waited for a sight of one, unless it has had that.
    pub alone_since: Option<Uptime>,
    /// Whom the last leader named to follow it, and when.
    pub successor: Option<(ServerId, Uptime)>,
    pub wanted_token: u64,
    pub confirmation: Option<Confirmation>,
    issued_operations: u64,
    durable_operations: u64,
    /// When the disk last finished something, or was given something while idle.
    disk_progressed: Uptime,
    last_serial: u64,
}

impl Member {
    pub fn new(settings: Settings, promise: Promise, history: History, now: Now) -> Self {
        Self {
            roster: Roster::new(settings.membership.clone(), settings.is_dynamic),
            alone_since: Some(now.uptime),
            settings,
            now,
            promise,
            history,
            peers: BTreeMap::new(),
            effects: VecDeque::new(),
            retired: false,
            vouched_epoch: None,
            has_recalled_promises: false,
            successor: None,
            wanted_token: 0,
            confirmation: None,
            issued_operations: 0,
            durable_operations: 0,
            disk_progressed: now.uptime,
            last_serial: 0,
        }
    }

    pub fn id(&self) -> ServerId {
        self.settings.id
    }

    /// A number that this process has not used before.
    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn has_timed_out(&self, since: Uptime) -> bool {
        self.now.uptime.saturating_sub(since) > self.settings.timeout
    }

    /// A peer's status, unless the peer has gone silent.
    pub fn status_of(&self, id: ServerId) -> Option<Status> {
        self.peers.get(&id).filter(|peer| !self.has_timed_out(peer.heard))?.status
    }

    pub fn statuses(&self) -> impl Iterator<Item = (ServerId, Status)> + '_ {
        self.peers.keys().filter_map(|&id| Some((id, self.status_of(id)?)))
    }

    pub fn is_sound(&self, peer: ServerId) -> bool {
        let status = self.peers.get(&peer).and_then(|peer| peer.status);
        status.is_some_and(|status| status.promise.standing == Standing::Sound)
    }

    pub fn is_quorum(&self, agrees: impl Fn(ServerId) -> bool) -> bool {
        self.roster.is_quorum(agrees)
    }

    /// Whether a peer in sight follows the membership in the log, and not its file.
    pub fn is_dynamic(&self, peer: ServerId) -> bool {
        self.peers.get(&peer).is_some_and(|peer| peer.view.is_some())
    }

    /// Whether this server may vote for a peer and follow it. One that goes by a stale file could
    /// otherwise gather a quorum of that file, beside a quorum of the real membership.
    pub fn may_back(&self, peer: ServerId) -> bool {
        !self.roster.is_reconfigured()
            || self.peers.get(&peer).is_some_and(|peer| {
                peer.view.is_some()
                    || peer.file.as_ref().is_some_and(|it| self.roster.agrees_with(it))
            })
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.peers.values().filter_map(|peer| peer.view.as_ref())
    }

    /// See [`Roster::newest`].
    pub fn newest_memberships(&self) -> Vec<&Membership> {
        self.roster.newest(self.views())
    }

    pub fn send(&mut self, to: ServerId, message: Message) {
        self.effects.push_back(Effect::Send(to, message));
    }

    /// Returns the operation's number, for [`is_durable`](Self::is_durable).
    pub fn log(&mut self, operation: LogOp) -> u64 {
        if self.is_durable(self.issued_operations) {
            self.disk_progressed = self.now.uptime;
        }
        self.effects.push_back(Effect::Log(operation));
        self.issued_operations += 1;
        self.issued_operations
    }

    pub fn append(&mut self, batch: Batch) {
        let operation = self.log(LogOp::Append(batch.clone()));
        self.roster.on_appended(&batch);
        self.history.append(batch, operation);
    }

    pub fn truncate_after(&mut self, zxid: Zxid) {
        self.history.truncate_after(zxid);
        self.roster.on_truncated(zxid);
        self.log(LogOp::TruncateAfter(zxid));
    }

    pub fn commit(&mut self, zxid: Zxid) {
        self.history.commit(zxid);
        self.roster.on_committed(self.history.committed);
    }

    /// Binds this server at once. Others may be told that it was given only once it is durable.
    pub fn make_promise(&mut self, promise: Promise) -> u64 {
        assert!(promise.epoch >= self.promise.epoch, "{promise:?} would break {:?}", self.promise);
        self.promise = promise;
        self.log(LogOp::Promise(promise))
    }

    pub fn on_durable(&mut self, operations: u64) {
        self.durable_operations = operations;
        self.disk_progressed = self.now.uptime;
        self.history.on_durable(operations);
    }

    pub fn is_durable(&self, operation: u64) -> bool {
        operation <= self.durable_operations
    }

    /// Each join opens a new window, so behind a stuck disk proposals would pile up without end.
    pub fn has_room_to_follow(&self) -> bool {
        self.is_durable(self.issued_operations)
            || self.history.backlog_bytes() < self.settings.limits.backlog_bytes
    }

    /// For a short while, the only server that this one votes for.
    pub fn successor(&self) -> Option<ServerId> {
        let (id, named) = self.successor?;
        (self.now.uptime < named + self.settings.timeout / 2).then_some(id)
    }

    pub fn is_fit_to_lead(&self) -> bool {
        let waited = self.now.uptime.saturating_sub(self.disk_progressed);
        let is_stuck = !self.is_durable(self.issued_operations)
            && waited > DISK_PATIENCE * self.settings.timeout;
        let is_replaceable = || self.is_quorum(|id| id != self.id());
        !(self.retired || is_stuck && is_replaceable())
    }
}
