//! The leader's cursor for one follower or observer, and what is sent to it next.

use std::collections::VecDeque;

use bytes::Bytes;

use super::history::Next;
use super::member::Member;
use super::{Batch, Chunk, Effect, Fetch, Fetched, Message, Source};
use crate::clock::Uptime;
use crate::config::ServerId;
use crate::proto::Zxid;

/// Small segments pile up in the socket of a follower that has stopped, until its kernel pauses
/// for tens of milliseconds to compact them.
const WINDOW_BATCHES: usize = 4096;

pub(super) struct Learner {
    id: ServerId,
    ticket: u64,
    is_provisional: bool,
    pub sync_point: Zxid,
    pub sent: Zxid,
    pub acknowledged: Zxid,
    /// The last commit point that it was told.
    pub told_committed: Zxid,
    /// It has forwarded requests since it was last left to commit by itself.
    pub awaits_answers: bool,
    pub probed_round: u64,
    pub requests: VecDeque<Bytes>,
    unacknowledged: VecDeque<(Zxid, usize)>,
    unacknowledged_bytes: usize,
    feed: Feed,
}

enum Feed {
    /// From the ring.
    Live,
    Fetching,
    Batches(std::vec::IntoIter<Batch>),
    Chunk(Chunk),
    /// Until it has stored a chunk. After the last one, it joins again.
    Waiting,
    /// The disk failed at this time.
    Resting(Uptime),
}

impl Learner {
    pub fn new(member: &mut Member, id: ServerId, committed: Zxid, is_provisional: bool) -> Self {
        Self {
            id,
            ticket: member.serial(),
            is_provisional,
            sync_point: member.history.last(),
            sent: committed,
            acknowledged: Zxid::ZERO,
            told_committed: committed,
            awaits_answers: false,
            probed_round: 0,
            requests: VecDeque::new(),
            unacknowledged: VecDeque::new(),
            unacknowledged_bytes: 0,
            feed: Feed::Live,
        }
    }

    pub fn on_ack(&mut self, zxid: Zxid) {
        self.acknowledged = zxid.min(self.sent);
        while let Some((_, bytes)) = self.unacknowledged.pop_front_if(|(sent, _)| *sent <= zxid) {
            self.unacknowledged_bytes -= bytes;
        }
    }

    /// The next proposal or piece of snapshot, if there is one and the learner can take it.
    pub fn next_bulk(&mut self, member: &mut Member) -> Option<Message> {
        if self.unacknowledged_bytes >= member.settings.limits.window_bytes
            || self.unacknowledged.len() >= WINDOW_BATCHES
        {
            return None;
        }
        let batch = match &mut self.feed {
            Feed::Fetching | Feed::Waiting => return None,
            Feed::Resting(since) if !member.has_timed_out(*since) => return None,
            Feed::Chunk(chunk) => {
                let message = Message::Snapshot(chunk.clone());
                self.feed = Feed::Waiting;
                return Some(message);
            }
            Feed::Batches(batches) if batches.len() > 0 => batches.next()?,
            Feed::Live | Feed::Batches(_) | Feed::Resting(_) => self.next_from_ring(member)?,
        };
        self.sent = batch.last;
        self.told_committed = self.told_committed.max(batch.committed);
        self.unacknowledged.push_back((batch.last, batch.bytes().len()));
        self.unacknowledged_bytes += batch.bytes().len();
        Some(Message::Propose(batch))
    }

    fn next_from_ring(&mut self, member: &mut Member) -> Option<Batch> {
        self.feed = Feed::Live;
        match member.history.after(self.sent) {
            Next::Batch(batch) => return Some(batch.clone()),
            Next::End => {}
            Next::Evicted => {
                self.fetch(
                    member,
                    Source::Log { after: self.sent, through: member.history.base() },
                );
            }
            Next::NoSuchZxid => self.disown(member),
        }
        None
    }

    fn fetch(&mut self, member: &mut Member, source: Source) {
        self.feed = Feed::Fetching;
        let fetch = Fetch { follower: self.id, ticket: self.ticket, source };
        member.effects.push_back(Effect::Fetch(fetch));
    }

    pub fn replace_import(&mut self, member: &mut Member) {
        let (id, zxid, history) = (self.id, self.sent, &member.history);
        if history.contains(zxid) || history.imported.is_some_and(|own| own.last == zxid) {
            tracing::warn!("server {id} imported other data at {zxid}; a snapshot replaces it");
        } else {
            tracing::info!("a snapshot replaces what server {id} imported, up to {zxid}");
        }
        self.fetch(member, Source::Snapshot);
    }

    fn disown(&mut self, member: &mut Member) {
        if self.is_provisional {
            return self.replace_import(member);
        }
        tracing::error!(
            "server {} has committed {}, which is not in this history",
            self.id,
            self.sent
        );
        self.feed = Feed::Waiting;
        member.send(self.id, Message::Foreign);
    }

    pub fn on_fetched(&mut self, member: &mut Member, ticket: u64, fetched: Fetched) {
        if ticket != self.ticket {
            return;
        }
        match fetched {
            Fetched::Batches(batches) => self.feed = Feed::Batches(batches.into_iter()),
            Fetched::Chunk(chunk) => self.feed = Feed::Chunk(chunk),
            Fetched::NoSuchZxid => self.disown(member),
            Fetched::Failed => self.feed = Feed::Resting(member.now.uptime),
        }
    }

    pub fn on_chunk_stored(&mut self, member: &mut Member) {
        if matches!(self.feed, Feed::Waiting) {
            self.fetch(member, Source::RestOfSnapshot);
        }
    }
}
