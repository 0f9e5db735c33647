//! Following a leader, as a voter or an observer: synchronisation, then broadcast.
//!
//! The leader streams everything after this server's commit point. Batches that are here already
//! are skipped (what remains is the DIFF), and the first that differs truncates the rest (TRUNC).
//! The leader's history ends in its own epoch, so a stale proposal always meets such a batch.

use std::collections::VecDeque;

use bytes::Bytes;

use super::history::Next;
use super::member::{Confirmation, Member};
use super::{Batch, Checkpoint, Chunk, Effect, Fault, Message, Promise, Stance, Standing};
use crate::clock::Uptime;
use crate::config::ServerId;
use crate::proto::Zxid;

/// The attempt is over, for this reason.
pub(super) type Ended = &'static str;

pub(super) struct Follower {
    pub leader: ServerId,
    pub attempt: u64,
    joined: Uptime,
    /// Known once the leader has answered. Until then, what it sends is for an earlier attempt.
    sync_point: Option<Zxid>,
    /// The history is the leader's up to here.
    matched: Zxid,
    acknowledged: Zxid,
    leader_committed: Zxid,
    /// See [`Message::CommitOnFlush`].
    commits_on_flush: Zxid,
    pub unsent: VecDeque<Bytes>,
    asked_token: Option<u64>,
    /// Confirmations that were asked for, and the answers that wait to be applied.
    asked: VecDeque<Confirmation>,
    answered: VecDeque<(u64, Zxid, Checkpoint)>,
    is_confirmed: bool,
}

impl Follower {
    pub fn join(member: &mut Member, leader: ServerId, epoch: u32) -> Self {
        if epoch > member.promise.epoch {
            // The log keeps order, so this is durable before any of the epoch's proposals is.
            member.make_promise(Promise { epoch, ..member.promise });
        }
        (member.successor, member.alone_since) = (None, None);
        let (attempt, committed) = (member.serial(), member.history.committed);
        let is_provisional = member.history.is_provisional();
        let digest = member.history.is_bare_import().then_some(member.history.applied.digest);
        member.send(leader, Message::Join { epoch, attempt, committed, is_provisional, digest });
        Self {
            leader,
            attempt,
            joined: member.now.uptime,
            sync_point: None,
            matched: committed,
            acknowledged: Zxid::ZERO,
            leader_committed: committed,
            commits_on_flush: Zxid::ZERO,
            unsent: VecDeque::new(),
            asked_token: None,
            asked: VecDeque::new(),
            answered: VecDeque::new(),
            is_confirmed: member.vouched_epoch == Some(epoch),
        }
    }

    pub fn is_synced(&self, member: &Member) -> bool {
        self.sync_point.is_some_and(|point| member.history.applied.zxid >= point)
    }

    pub fn check_leader(&self, member: &Member) -> Result<(), Ended> {
        let status = member.status_of(self.leader).ok_or("the leader is unreachable")?;
        if status.stance != Stance::Leading || status.promise.epoch != member.promise.epoch {
            return Err("the leader has stepped down");
        }
        if self.sync_point.is_none() && member.has_timed_out(self.joined) {
            return Err("the leader does not answer");
        }
        self.check_voters(member)
    }

    /// This server may learn of a change only from the leader's own history.
    fn check_voters(&self, member: &Member) -> Result<(), Ended> {
        let may_back = member.may_back(self.leader);
        may_back.then_some(()).ok_or("the leader counts votes by a file that a reconfig outdated")
    }

    pub fn on_message(&mut self, member: &mut Member, message: Message) -> Result<(), Ended> {
        match message {
            Message::Welcome { attempt, sync_point } if attempt == self.attempt => {
                self.sync_point = Some(sync_point);
            }
            _ if self.sync_point.is_none() => {}
            Message::Propose(batch) => self.accept(member, batch)?,
            Message::Commit(zxid) => self.commit(member, zxid),
            Message::CommitOnFlush(zxid) => self.commits_on_flush = zxid,
            // Taking it would undo the operator's restore without a word.
            Message::Snapshot(_)
                if member.history.last().is_restored() && !member.history.is_provisional() =>
            {
                self.stop_as_foreign(member);
            }
            Message::Snapshot(chunk) => self.store(member, chunk)?,
            Message::Probe { round } => member.send(self.leader, Message::ProbeAck { round }),
            Message::Confirmed { token, committed, applied } => {
                self.commit(member, committed);
                self.answered.push_back((token, committed, applied));
            }
            Message::Successor(id) => member.successor = Some((id, member.now.uptime)),
            Message::Foreign => self.stop_as_foreign(member),
            _ => {}
        }
        Ok(())
    }

    fn stop_as_foreign(&self, member: &mut Member) {
        let fault = match self.matched {
            committed if committed.is_restored() => Fault::RestoredAlone { leader: self.leader },
            committed => Fault::ForeignHistory { leader: self.leader, committed },
        };
        member.effects.push_back(Effect::Stop(fault));
    }

    fn accept(&mut self, member: &mut Member, batch: Batch) -> Result<(), Ended> {
        if batch.previous != self.matched || batch.last.epoch() > member.promise.epoch {
            return Err("the leader's proposals have a gap");
        }
        let (last, committed) = (batch.last, batch.committed);
        match member.history.after(self.matched) {
            Next::Batch(own) if own.last == last => {}
            Next::Batch(_) => {
                tracing::info!("dropping uncommitted proposals after {}", self.matched);
                member.truncate_after(self.matched);
                member.append(batch);
            }
            _ => member.append(batch),
        }
        self.matched = last;
        self.commit(member, committed);
        self.check_voters(member)
    }

    fn commit(&mut self, member: &mut Member, zxid: Zxid) {
        self.leader_committed = self.leader_committed.max(zxid);
        member.commit(self.leader_committed.min(self.matched));
    }

    pub fn advance_commit(&mut self, member: &mut Member) {
        let zxid = self.commits_on_flush.min(member.history.durable).min(self.matched);
        if zxid > self.leader_committed {
            self.commit(member, zxid);
        }
    }

    fn store(&mut self, member: &mut Member, chunk: Chunk) -> Result<(), Ended> {
        // Installing drops the log, and this one may hold later proposals that a quorum counts on.
        if member.history.contains(chunk.zxid) && !member.history.is_bare_import() {
            member.commit(chunk.zxid);
            return Err("the log already reaches the leader's snapshot");
        }
        if chunk.zxid < member.history.committed && !member.history.is_provisional() {
            return Err("the leader's snapshot is too old");
        }
        member.effects.push_back(Effect::Store { attempt: self.attempt, chunk });
        Ok(())
    }

    pub fn step(&mut self, member: &mut Member) -> Result<(), Ended> {
        self.check_leader(member)?;
        let flushed = member.history.durable.min(self.matched);
        if flushed > self.acknowledged && self.sync_point.is_some() {
            self.acknowledged = flushed;
            member.send(self.leader, Message::Ack(flushed));
        }
        if self.is_synced(member) && self.asked_token < Some(member.wanted_token) {
            let token = member.wanted_token;
            self.asked_token = Some(token);
            self.asked.push_back(Confirmation { token, as_of: member.now.uptime });
            member.send(self.leader, Message::Confirm { token });
        }
        self.complete_confirmations(member);

        // A quorum that does not include this server has confirmed the leader since it joined, so
        // nothing that it acknowledged or promised before can be missing now.
        if member.promise.standing != Standing::Sound
            && self.is_confirmed
            && self.sync_point.is_some_and(|point| flushed >= point)
        {
            member.make_promise(Promise { standing: Standing::Sound, ..member.promise });
        }
        Ok(())
    }

    fn complete_confirmations(&mut self, member: &mut Member) {
        let applied = member.history.applied.zxid;
        while let Some((token, _, Checkpoint { zxid, digest })) =
            self.answered.pop_front_if(|(_, committed, _)| *committed <= applied)
        {
            if member.history.digest_at(zxid).is_some_and(|own| own != digest) {
                let fault = Fault::DigestMismatch { leader: self.leader, zxid };
                member.effects.push_back(Effect::Stop(fault));
                return;
            }
            while let Some(confirmation) = self.asked.pop_front_if(|asked| asked.token <= token) {
                member.confirmation = Some(confirmation);
                self.is_confirmed = true;
            }
        }
    }
}
