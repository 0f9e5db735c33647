//! ZAB: election, discovery, synchronisation and broadcast, free of I/O.
//!
//! Each loop turn, the caller sets the time, feeds what happened through the `on_*` methods,
//! applies what is committed, proposes, and calls [`Zab::step`]. It then carries out the
//! [`Effect`]s in order, and pulls [`Zab::next_bulk`] for each link that has room. Bulk data is
//! pulled so that it never queues ahead of a heartbeat or a vote.
//!
//! Transactions and forwarded requests are opaque bytes here, but for those that set the membership.

mod batch;
mod effect;
mod election;
mod ensemble;
mod follower;
mod history;
mod leader;
mod learner;
pub mod link;
mod member;
mod message;
mod roster;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

pub use batch::{Batch, BatchBuilder};
pub use effect::{Effect, Fault, Fetch, Fetched, LogOp, Source};
pub use member::Confirmation;
pub use message::{Ballot, Checkpoint, Chunk, Message, Promise, Rank, Stance, Standing, Status};
pub use roster::View;
pub(crate) use roster::membership_in;

use crate::clock::{Now, Uptime};
use crate::config::{Membership, ServerId};
use crate::proto::Zxid;
use election::{Election, Outcome};
use follower::{Ended, Follower};
use history::History;
use leader::Leader;
use member::{Member, Peer};

#[derive(Debug, Clone)]
pub struct Settings {
    pub id: ServerId,
    pub membership: Membership,
    /// Whether the membership in the history outranks `membership`, and may change.
    pub is_dynamic: bool,
    /// How long a peer may be silent before it is given up.
    pub timeout: Duration,
    pub limits: Limits,
}

impl Settings {
    pub fn heartbeat(&self) -> Duration {
        self.timeout / 5
    }
}

/// Bounds on memory and on an epoch. A simulator shrinks them, to reach the rare paths.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Settled history that is kept in memory, so that a new leader need not read its disk.
    pub recent_bytes: u64,
    /// How far a follower may lag before it is fed from disk.
    pub lagging_bytes: u64,
    /// The leader stops proposing while this much is not yet both flushed and applied.
    pub backlog_bytes: u64,
    /// Proposals that one follower may have been sent and not have flushed.
    pub window_bytes: usize,
    /// The last zxid counter of an epoch.
    pub last_counter: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            recent_bytes: 2 << 20,
            lagging_bytes: 64 << 20,
            backlog_bytes: 64 << 20,
            window_bytes: 32 << 20,
            last_counter: u32::MAX,
        }
    }
}

/// What a server found on its disk.
#[derive(Debug)]
pub struct Recovered {
    pub promise: Promise,
    pub applied: Checkpoint,
    /// The rest of the log, which is not known to be committed.
    pub unapplied: VecDeque<Batch>,
}

/// How far one follower or observer has come, as its leader sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub id: ServerId,
    pub acknowledged: Zxid,
    pub is_synced: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum HandOverError {
    #[error("this server is not the leader")]
    NotLeader,
    #[error("a successor must be a voter that is following and up to date")]
    NoSuccessor,
}

enum Role {
    Looking(Election),
    Following(Follower),
    Leading(Leader),
}

pub struct Zab {
    member: Member,
    role: Role,
    announced: Option<(Status, Uptime)>,
    announced_view: Option<View>,
}

impl Zab {
    pub fn new(settings: Settings, recovered: Recovered, now: Now) -> Self {
        let history = History::new(recovered.applied, recovered.unapplied);
        let member = Member::new(settings, recovered.promise, history, now);
        Self {
            member,
            role: Role::Looking(Election::default()),
            announced: None,
            announced_view: None,
        }
    }

    pub fn set_time(&mut self, now: Now) {
        self.member.now = now;
    }

    pub fn on_link_up(&mut self, peer: ServerId) {
        self.member.peers.insert(
            peer,
            Peer { status: None, view: None, file: None, heard: self.member.now.uptime },
        );
        (self.announced, self.announced_view) = (None, None);
    }

    pub fn on_link_down(&mut self, peer: ServerId) {
        self.member.peers.remove(&peer);
        match &mut self.role {
            Role::Looking(election) => election.forget(peer),
            Role::Following(follower) if follower.leader == peer => {
                self.look("the link to the leader is down");
            }
            Role::Following(_) => {}
            Role::Leading(leader) => leader.forget(peer),
        }
    }

    /// Bytes have arrived from `peer`, though perhaps not yet a whole message.
    pub fn on_heard(&mut self, peer: ServerId) {
        if let Some(peer) = self.member.peers.get_mut(&peer) {
            peer.heard = self.member.now.uptime;
        }
    }

    pub fn on_message(&mut self, from: ServerId, message: Message) {
        let member = &mut self.member;
        let Some(peer) = member.peers.get_mut(&from) else { return };
        match message {
            Message::Status(status) => {
                let is_first = peer.status.replace(status).is_none();
                if is_first && !member.may_back(from) {
                    tracing::warn!(
                        "server {from} runs without reconfigEnabled, and its file is not known to \
                         have the voters that a reconfig set, so this server will neither elect \
                         nor follow it. Give both the same setting and the same server.N lines"
                    );
                }
            }
            Message::View(view) if view.is_file => return peer.file = view.committed,
            Message::View(view) => return peer.view = Some(view),
            _ => {}
        }
        let mut result = Ok(());
        match (&mut self.role, message) {
            (Role::Looking(election), Message::NewEpoch { epoch, rank }) => {
                election.on_new_epoch(member, from, epoch, rank);
            }
            (Role::Looking(election), Message::EpochAnswer { epoch, promised }) => {
                election.on_answer(member, from, epoch, promised);
            }
            (_, Message::NewEpoch { epoch, .. }) => {
                member.send(from, Message::EpochAnswer { epoch, promised: false });
            }
            (Role::Following(follower), Message::Status(_)) => {
                result = follower.check_leader(member)
            }
            (Role::Following(follower), message) if from == follower.leader => {
                result = follower.on_message(member, message);
            }
            (Role::Leading(leader), Message::Status(status)) => {
                result = leader.on_status(member, from, status);
            }
            (Role::Leading(leader), message) => leader.on_message(member, from, message),
            (Role::Looking(_) | Role::Following(_), _) => {}
        }
        if let Err(reason) = result {
            self.look(reason);
        }
    }

    /// The first `operations` of all [`LogOp`]s are durable.
    pub fn on_durable(&mut self, operations: u64) {
        self.member.on_durable(operations);
    }

    pub fn on_fetched(&mut self, fetch: Fetch, fetched: Fetched) {
        if let Role::Leading(leader) = &mut self.role
            && let Some(learner) = leader.learners.get_mut(&fetch.follower)
        {
            learner.on_fetched(&mut self.member, fetch.ticket, fetched);
        }
    }

    fn leader_of(&self, attempt: u64) -> Option<ServerId> {
        match &self.role {
            Role::Following(follower) if follower.attempt == attempt => Some(follower.leader),
            _ => None,
        }
    }

    pub fn on_chunk_stored(&mut self, attempt: u64) {
        if let Some(leader) = self.leader_of(attempt) {
            self.member.send(leader, Message::ChunkStored);
        }
    }

    pub fn on_snapshot_failed(&mut self, attempt: u64) {
        if self.leader_of(attempt).is_some() {
            self.look("the leader's snapshot could not be stored");
        }
    }

    /// Replaces the history with a snapshot that is stored and loaded, unless it comes too late.
    /// If this returns true, the caller must replace its state at once.
    pub fn install(&mut self, attempt: u64, snapshot: Checkpoint) -> bool {
        let Some(leader) = self.leader_of(attempt) else { return false };
        let operation = self.member.log(LogOp::Install { attempt, zxid: snapshot.zxid });
        self.member.history.restart(snapshot, operation);
        let epoch = self.member.promise.epoch;
        self.role = Role::Following(Follower::join(&mut self.member, leader, epoch));
        true
    }

    /// The next committed batch. Report it with [`on_applied`](Self::on_applied).
    pub fn next_to_apply(&mut self) -> Option<&Batch> {
        match &mut self.role {
            Role::Leading(leader) => leader.advance_commit(&mut self.member),
            Role::Following(follower) => follower.advance_commit(&mut self.member),
            Role::Looking(_) => {}
        }
        self.member.history.next_to_apply()
    }

    pub fn on_applied(&mut self, applied: Checkpoint) {
        self.member.history.on_applied(applied);
    }

    /// Names the present spell as leader or follower, once all that it inherited is applied.
    ///
    /// At that point, each request that was submitted in an earlier spell has been applied or
    /// never will be. So submitting the unanswered ones again runs each exactly once.
    pub fn synced_spell(&self) -> Option<u64> {
        match &self.role {
            Role::Looking(_) => None,
            Role::Following(follower) => {
                follower.is_synced(&self.member).then_some(follower.attempt)
            }
            Role::Leading(leader) => leader.is_synced(&self.member).then_some(leader.attempt),
        }
    }

    /// Queues requests for the leader, in order. They are dropped when the spell ends.
    pub fn submit(&mut self, requests: Bytes) {
        match &mut self.role {
            Role::Looking(_) => {}
            Role::Following(follower) => follower.unsent.push_back(requests),
            Role::Leading(leader) => leader.own_requests.push_back(requests),
        }
    }

    /// On a leader, each server's requests that wait to be proposed.
    pub fn requests(&mut self) -> impl Iterator<Item = (ServerId, &mut VecDeque<Bytes>)> {
        let id = self.member.id();
        let leader = if let Role::Leading(leader) = &mut self.role { Some(leader) } else { None };
        leader.into_iter().flat_map(move |leader| {
            let forwarded = leader.learners.iter_mut().map(|(&id, l)| (id, &mut l.requests));
            forwarded.chain([(id, &mut leader.own_requests)])
        })
    }

    /// `None` unless this server leads, and may propose now.
    pub fn begin_batch(&self) -> Option<BatchBuilder> {
        let Role::Leading(leader) = &self.role else { return None };
        leader.begin_batch(&self.member)
    }

    /// Call in the same turn as [`begin_batch`](Self::begin_batch), with no input between.
    pub fn propose(&mut self, batch: BatchBuilder) {
        assert!(matches!(self.role, Role::Leading(_)), "only a leader proposes");
        Leader::propose(&mut self.member, batch);
    }

    /// Asks for a [`Confirmation`] that starts after this call, and returns its token.
    pub fn request_confirmation(&mut self) -> u64 {
        self.member.wanted_token += 1;
        self.member.wanted_token
    }

    pub fn confirmation(&self) -> Option<Confirmation> {
        self.member.confirmation
    }

    /// On a leader: no lease that `server` holds began after this time.
    pub fn lease_renewed(&self, server: ServerId) -> Option<Uptime> {
        let Role::Leading(leader) = &self.role else { return None };
        Some(leader.lease_renewed(server))
    }

    /// Ends the present spell.
    pub fn look(&mut self, reason: Ended) {
        if !matches!(self.role, Role::Looking(_)) {
            tracing::info!("looking for a leader: {reason}");
            self.role = Role::Looking(Election::default());
        }
    }

    /// Starts to make `successor` the leader, or else the follower that is furthest along. Returns
    /// whom it chose. If that server does not catch up within a timeout, this one leads on.
    pub fn hand_over(&mut self, successor: Option<ServerId>) -> Result<ServerId, HandOverError> {
        let member = &self.member;
        let is_fit = |p: &Progress| {
            p.is_synced
                && member.roster.latest().is_voter(p.id)
                && member.is_sound(p.id)
                && successor.is_none_or(|id| id == p.id)
        };
        let chosen = self.progress().filter(is_fit).max_by_key(|p| p.acknowledged);
        let Role::Leading(leader) = &mut self.role else { return Err(HandOverError::NotLeader) };
        if successor == Some(member.id()) {
            return Ok(member.id());
        }
        let chosen = chosen.ok_or(HandOverError::NoSuccessor)?.id;
        leader.handing_over = Some((chosen, member.now.uptime));
        Ok(chosen)
    }

    /// Gives up leading for good, so that the others elect a successor at once.
    pub fn retire(&mut self) {
        self.member.retired = true;
    }

    /// Acts on all that has been fed in, and on the time.
    pub fn step(&mut self) {
        let stance = loop {
            let member = &mut self.member;
            let result = match &mut self.role {
                Role::Following(follower) => {
                    follower.step(member).map(|()| Stance::Following(follower.leader))
                }
                Role::Leading(leader) => leader.step(member).map(|()| Stance::Leading),
                Role::Looking(election) => match election.step(member) {
                    Outcome::Undecided(ballot) => Ok(Stance::Looking(ballot)),
                    Outcome::Follow { leader, epoch } => {
                        tracing::info!("following server {leader} in epoch {epoch}");
                        self.role = Role::Following(Follower::join(member, leader, epoch));
                        continue;
                    }
                    Outcome::Lead => {
                        tracing::info!("leading epoch {}", member.promise.epoch);
                        self.role = Role::Leading(Leader::begin(member));
                        continue;
                    }
                },
            };
            match result {
                Ok(stance) => break stance,
                Err(reason) => self.look(reason),
            }
        };
        self.announce(stance);

        let slowest = self.slowest_cursor();
        self.member.history.evict(slowest, &self.member.settings.limits);
    }

    /// Some follower has not been sent what comes after this.
    pub fn slowest_cursor(&self) -> Zxid {
        self.learners().map(|(_, learner)| learner.sent).min().unwrap_or(Zxid::NONE)
    }

    fn announce(&mut self, stance: Stance) {
        let member = &mut self.member;
        // The view goes first, so a peer that has a status and no view knows that none will come.
        if self.announced_view.as_ref() != Some(&member.roster.view) {
            self.announced_view = Some(member.roster.view.clone());
            let view = member.roster.announcement();
            let sends =
                member.peers.keys().map(|&id| Effect::Send(id, Message::View(view.clone())));
            member.effects.extend(sends);
        }
        let (status, now) = (Status { promise: member.promise, stance }, member.now.uptime);
        if self
            .announced
            .is_none_or(|(old, at)| old != status || now >= at + member.settings.heartbeat())
        {
            self.announced = Some((status, now));
            let sends = member.peers.keys().map(|&id| Effect::Send(id, Message::Status(status)));
            member.effects.extend(sends);
        }
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.member.effects.pop_front()
    }

    /// The next bulk message for `peer`. Call it only when all effects have been taken.
    pub fn next_bulk(&mut self, peer: ServerId) -> Option<Message> {
        match &mut self.role {
            Role::Leading(leader) => leader.next_bulk(&mut self.member, peer),
            Role::Following(follower) if follower.leader == peer => {
                follower.unsent.pop_front().map(Message::Forward)
            }
            _ => None,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.member.settings
    }

    pub fn promise(&self) -> Promise {
        self.member.promise
    }

    /// The history is on this server's disk up to here.
    pub fn durable(&self) -> Zxid {
        self.member.history.durable
    }

    pub fn leader(&self) -> Option<ServerId> {
        match &self.role {
            Role::Looking(_) => None,
            Role::Following(follower) => Some(follower.leader),
            Role::Leading(_) => Some(self.member.id()),
        }
    }

    /// The peers that this server hears from.
    pub fn peers(&self) -> impl Iterator<Item = (ServerId, Status)> + '_ {
        self.member.statuses()
    }

    fn learners(&self) -> impl Iterator<Item = (&ServerId, &learner::Learner)> {
        let leader = if let Role::Leading(leader) = &self.role { Some(leader) } else { None };
        leader.into_iter().flat_map(|leader| &leader.learners)
    }

    /// On a leader, the syncs and lease renewals that wait for a quorum.
    pub fn pending_confirmations(&self) -> usize {
        if let Role::Leading(leader) = &self.role { leader.pending_confirmations() } else { 0 }
    }

    pub fn progress(&self) -> impl Iterator<Item = Progress> + '_ {
        self.learners().map(|(&id, learner)| Progress {
            id,
            acknowledged: learner.acknowledged,
            is_synced: learner.acknowledged >= learner.sync_point
                && self.member.status_of(id).is_some(),
        })
    }
}
