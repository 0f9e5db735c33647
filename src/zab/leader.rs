//! Leading an epoch: proposing, committing, and confirming that a quorum still follows.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;

use bytes::Bytes;

use super::follower::Ended;
use super::learner::Learner;
use super::member::{Confirmation, Member};
use super::{BatchBuilder, Message, Stance, Status};
use crate::clock::Uptime;
use crate::config::{Membership, ServerId};
use crate::proto::{Zxid, path};
use crate::state::{Change, Txn, TxnBody, TxnHeader};

const DISMISSED: Ended = "this server no longer votes";

pub(super) struct Leader {
    pub attempt: u64,
    /// NEWLEADER's zxid. Inherited proposals commit only with it.
    opening: Zxid,
    elected: Uptime,
    pub learners: BTreeMap<ServerId, Learner>,
    pub own_requests: VecDeque<Bytes>,
    /// When each server last asked for a confirmation, and so for a lease.
    renewed: BTreeMap<ServerId, Uptime>,
    /// Proposals pause while this learner catches up to take over, for one timeout at most.
    pub handing_over: Option<(ServerId, Uptime)>,
    /// When this server learned that it no longer votes.
    dismissed: Option<Uptime>,
    /// How far each follower may commit before this server hears of it, even if it has left since.
    delegated: BTreeMap<ServerId, Zxid>,
    round: u64,
    asked_token: Option<u64>,
    unconfirmed: Vec<Asked>,
}

/// A confirmation that waits for a quorum to answer `round`, which starts after it was asked for.
struct Asked {
    by: ServerId,
    token: u64,
    at: Uptime,
    committed: Zxid,
    delegated: Zxid,
    round: u64,
}

impl Leader {
    pub fn begin(member: &mut Member) -> Self {
        let opening = Zxid::new(member.promise.epoch, 0);
        let batch = BatchBuilder::new(member.history.last(), opening, 1);
        let (text, version) = Self::opening_membership(member, opening);
        let config = text.as_bytes();
        let body = version
            .map_or(TxnBody::NewLeader { config }, |version| TxnBody::Reconfig { config, version });
        Self::propose_alone(member, batch, body);
        Self {
            attempt: member.serial(),
            opening,
            elected: member.now.uptime,
            learners: BTreeMap::new(),
            own_requests: VecDeque::new(),
            renewed: BTreeMap::new(),
            handing_over: None,
            dismissed: None,
            delegated: BTreeMap::new(),
            round: 0,
            asked_token: None,
            unconfirmed: Vec::new(),
        }
    }

    /// The membership that NEWLEADER states, and its version if this makes it dynamic. That takes a
    /// record which only a dynamic server is sure to understand.
    fn opening_membership(member: &Member, opening: Zxid) -> (String, Option<Zxid>) {
        let latest = member.roster.latest();
        let is_first = member.roster.view.latest().is_none();
        let has_version = (1..=member.history.last().0).contains(&latest.version);
        let is_ready = |&id: &ServerId| match member.status_of(id) {
            Some(_) => member.is_dynamic(id),
            None => is_first || id == member.id(),
        };
        let is_due = member.roster.is_dynamic && (is_first || !has_version);
        if !is_due || !latest.members.keys().all(is_ready) {
            return (latest.config_text(), None);
        }
        let version = if has_version { latest.version } else { opening.0 };
        (Membership { version, ..latest.clone() }.config_text(), Some(Zxid(version)))
    }

    fn propose_alone(member: &mut Member, mut batch: BatchBuilder, body: TxnBody<'_>) {
        let Ok(()) = batch.push(|out| {
            Txn { header: TxnHeader::UNASKED, body }.encode(out);
            Ok::<_, Infallible>(())
        });
        Self::propose(member, batch);
    }

    pub fn is_synced(&self, member: &Member) -> bool {
        member.history.applied.zxid >= self.opening
    }

    fn zxids_left(member: &Member) -> u32 {
        member.settings.limits.last_counter.saturating_sub(member.history.last().counter())
    }

    pub fn begin_batch(&self, member: &Member) -> Option<BatchBuilder> {
        let (last, room) = (member.history.last(), Self::zxids_left(member));
        let has_room = member.history.backlog_bytes() < member.settings.limits.backlog_bytes;
        let stays = self.handing_over.is_none() && member.roster.is_voter(member.id());
        (self.is_synced(member) && has_room && room > 0 && stays)
            .then(|| BatchBuilder::new(last, last.next(), room))
    }

    pub fn propose(member: &mut Member, batch: BatchBuilder) {
        if let Some(batch) = batch.finish(member.history.committed, member.now.unix_ms) {
            member.append(batch);
        }
    }

    pub fn lease_renewed(&self, server: ServerId) -> Uptime {
        self.renewed.get(&server).copied().unwrap_or(self.elected)
    }

    pub fn pending_confirmations(&self) -> usize {
        self.unconfirmed.len()
    }

    pub fn on_status(
        &mut self,
        member: &Member,
        from: ServerId,
        status: Status,
    ) -> Result<(), Ended> {
        if status.promise.epoch > member.promise.epoch {
            return Err("a peer has accepted a later epoch");
        }
        if status.stance != Stance::Following(member.id()) {
            self.forget(from);
        }
        Ok(())
    }

    pub fn forget(&mut self, id: ServerId) {
        self.learners.remove(&id);
        self.unconfirmed.retain(|asked| asked.by != id);
    }

    pub fn on_message(&mut self, member: &mut Member, from: ServerId, message: Message) {
        if let Message::Join { epoch, attempt, committed, is_provisional, digest } = message {
            self.forget(from);
            if epoch == member.promise.epoch {
                let mut learner = Learner::new(member, from, committed, is_provisional);
                if digest.is_some_and(|theirs| member.history.digest_at(committed) != Some(theirs))
                {
                    learner.replace_import(member);
                }
                member.send(from, Message::Welcome { attempt, sync_point: learner.sync_point });
                self.learners.insert(from, learner);
                // The newcomer has missed the current round, and may be needed for it.
                member.send(from, Message::Probe { round: self.round });
            }
        }
        let Some(learner) = self.learners.get_mut(&from) else { return };
        match message {
            Message::Forward(requests) => {
                learner.requests.push_back(requests);
                learner.awaits_answers = true;
            }
            Message::Ack(zxid) => learner.on_ack(zxid),
            Message::ChunkStored => learner.on_chunk_stored(member),
            Message::ProbeAck { round } => learner.probed_round = round,
            Message::Confirm { token } => self.ask(member, from, token),
            _ => {}
        }
    }

    fn ask(&mut self, member: &Member, by: ServerId, token: u64) {
        let at = member.now.uptime;
        self.renewed.insert(by, at);
        let (committed, delegated) = (member.history.committed, self.most_delegated());
        self.unconfirmed.push(Asked { by, token, at, committed, delegated, round: self.round + 1 });
    }

    /// Whether this server and the sound learners for which `agrees` holds are a quorum.
    fn has_quorum(
        &self,
        member: &Member,
        own: bool,
        agrees: impl Fn(ServerId, &Learner) -> bool,
    ) -> bool {
        member.is_quorum(|id| match self.learners.get(&id) {
            Some(learner) => agrees(id, learner) && member.is_sound(id),
            None => id == member.id() && own,
        })
    }

    /// The leader's own flush counts like any other, so commits do not wait for its disk.
    pub fn advance_commit(&self, member: &mut Member) {
        let own = member.history.durable;
        let flushed = self.learners.values().map(|learner| learner.acknowledged).chain([own]);
        let committed = flushed
            .filter(|&zxid| zxid >= self.opening && zxid > member.history.committed)
            .filter(|&zxid| self.has_quorum(member, own >= zxid, |_, l| l.acknowledged >= zxid))
            .max();
        if let Some(zxid) = committed {
            let was_changing = !member.roster.view.pending.is_empty();
            member.commit(zxid);
            // The new membership alone may have flushed more.
            if was_changing {
                self.advance_commit(member);
            }
        }
    }

    pub fn step(&mut self, member: &mut Member) -> Result<(), Ended> {
        // A learner that is not sound yet may become so by catching up.
        let is_following = |id| {
            self.learners.get(&id).is_some_and(|learner| {
                let is_catching_up = learner.acknowledged < learner.sync_point;
                member.status_of(id).is_some() && (member.is_sound(id) || is_catching_up)
            })
        };
        if member.has_timed_out(self.elected)
            && !member.is_quorum(|id| id == member.id() || is_following(id))
        {
            return Err("a quorum is no longer following");
        }
        if !member.is_fit_to_lead() {
            return Err(if member.retired {
                "this server is stopping"
            } else {
                "its disk is stuck"
            });
        }
        self.advance_commit(member);
        if self.is_synced(member) {
            self.confirm(member);
            self.delegate_commit(member);
        }
        // A transaction that changes nothing, in a batch whose header records the commit point.
        if member.roster.unwitnessed.is_some()
            && let Some(batch) = self.begin_batch(member)
        {
            let check = Change::Check { path: path::CONFIG };
            Self::propose_alone(member, batch, TxnBody::Change(check));
        }
        self.handing_over.take_if(|(_, since)| member.has_timed_out(*since));
        if !member.roster.is_voter(member.id()) {
            self.make_way(member)?;
        }
        if let Some((successor, _)) = self.handing_over
            && self
                .learners
                .get(&successor)
                .is_some_and(|l| l.acknowledged == member.history.last())
        {
            member.successor = Some((successor, member.now.uptime));
            for &id in self.learners.keys() {
                member.send(id, Message::Successor(successor));
            }
            return Err(if self.dismissed.is_some() {
                DISMISSED
            } else {
                "an operator is moving the leader"
            });
        }
        let is_used_up = Self::zxids_left(member) == 0;
        if is_used_up && member.history.applied.zxid == member.history.last() {
            return Err("the epoch has run out of zxids");
        }
        Ok(())
    }

    /// Hands over to the voter that is furthest along, or after a timeout to nobody in particular.
    fn make_way(&mut self, member: &Member) -> Result<(), Ended> {
        let since = *self.dismissed.get_or_insert(member.now.uptime);
        let voters = self.learners.iter().filter(|&(&id, _)| {
            member.roster.is_voter(id) && member.is_sound(id) && member.status_of(id).is_some()
        });
        let best = voters.max_by_key(|(_, learner)| learner.acknowledged);
        let (&successor, _) = best.filter(|_| !member.has_timed_out(since)).ok_or(DISMISSED)?;
        self.handing_over = Some((successor, since));
        Ok(())
    }

    fn most_delegated(&self) -> Zxid {
        self.delegated.values().copied().max().unwrap_or(Zxid::ZERO)
    }

    /// Spares a follower whose clients wait the round trip of its acknowledgement and the commit.
    fn delegate_commit(&mut self, member: &mut Member) {
        let (me, flushed) = (member.id(), member.history.durable);
        if flushed <= member.history.committed.max(self.most_delegated())
            || !member.roster.view.pending.is_empty()
        {
            return;
        }
        for (&id, learner) in &mut self.learners {
            if learner.awaits_answers
                && learner.sent >= flushed
                && member.is_sound(id)
                && member.is_quorum(|other| other == me || other == id)
            {
                learner.awaits_answers = flushed < member.history.last();
                self.delegated.insert(id, flushed);
                member.send(id, Message::CommitOnFlush(flushed));
            }
        }
    }

    fn confirm(&mut self, member: &mut Member) {
        if self.asked_token < Some(member.wanted_token) {
            self.asked_token = Some(member.wanted_token);
            self.ask(member, member.id(), member.wanted_token);
        }
        let (committed, applied) = (member.history.committed, member.history.applied);
        let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
        unconfirmed.retain(|&Asked { by, token, at, committed: then, delegated, round }| {
            // Whoever asked was following at that moment, which is all that a probe would show.
            let has_answered = |id, learner: &Learner| id == by || learner.probed_round >= round;
            // A follower acknowledges what it has committed by itself before it answers a probe.
            // That alone does not commit it here, if a change of membership has been proposed since.
            let has_committed_no_more = |id| {
                self.learners.get(&id).is_some_and(|l| {
                    has_answered(id, l)
                        && member.is_sound(id)
                        && l.acknowledged >= l.sync_point
                        && l.acknowledged.min(delegated) <= committed
                })
            };
            let knows_all_commits = self
                .delegated
                .iter()
                .all(|(&id, &zxid)| zxid.min(delegated) <= committed || has_committed_no_more(id));
            let confirmed = knows_all_commits && self.has_quorum(member, true, has_answered);
            if !confirmed
                || (by == member.id() && applied.zxid < then.max(delegated.min(committed)))
            {
                return true;
            }
            if by == member.id() {
                member.confirmation = Some(Confirmation { token, as_of: at });
            } else {
                member.send(by, Message::Confirmed { token, committed, applied });
            }
            false
        });
        if unconfirmed.iter().any(|asked| asked.round > self.round) {
            self.round += 1;
            for &id in self.learners.keys() {
                member.send(id, Message::Probe { round: self.round });
            }
        }
        self.unconfirmed = unconfirmed;
    }

    /// Proposals first, since a new one carries the commit point for free.
    pub fn next_bulk(&mut self, member: &mut Member, to: ServerId) -> Option<Message> {
        let learner = self.learners.get_mut(&to)?;
        learner.next_bulk(member).or_else(|| {
            let committed = member.history.committed;
            (learner.told_committed < committed.min(learner.sent)).then(|| {
                learner.told_committed = committed;
                Message::Commit(committed)
            })
        })
    }
}
