//! This server's unanswered requests, oldest first.
//!
//! The leader plans one server's requests in order, and answers each with exactly one transaction
//! that names the server. So such a transaction always belongs to the oldest request here, and a
//! local item runs at the right point if it runs when it has become the oldest.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use crate::clock::Uptime;
use crate::message::{Item, Receipt, Route, Submission};
use crate::zab::Zab;

struct Pending {
    port: usize,
    submitted: Uptime,
    items: VecDeque<Item>,
    for_leader: Bytes,
    local: Bytes,
    /// The confirmation that its syncs wait for.
    sync_token: u64,
    /// Until it has gone to some leader, no transaction can be its own.
    was_sent: bool,
}

/// Who waits for an answer.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub port: usize,
    pub receipt: Receipt,
}

#[derive(Default)]
pub(super) struct Outbox {
    queue: VecDeque<Pending>,
    /// The spell in which the first `sent` of the queue were submitted.
    spell: Option<u64>,
    sent: usize,
}

impl Outbox {
    pub fn push(&mut self, zab: &mut Zab, port: usize, submission: Submission) {
        if submission.items.is_empty() {
            return;
        }
        self.queue.push_back(Pending {
            port,
            submitted: submission.submitted,
            items: submission.items.into(),
            for_leader: submission.for_leader.into(),
            local: submission.local.into(),
            sync_token: if submission.has_sync { zab.request_confirmation() } else { 0 },
            was_sent: false,
        });
    }

    /// Sends what is new or, in a new spell, all that is unanswered.
    pub fn send(&mut self, zab: &mut Zab) {
        let Some(spell) = zab.synced_spell() else { return };
        if self.spell.replace(spell) != Some(spell) {
            self.sent = 0;
        }
        for pending in self.queue.range_mut(self.sent..) {
            pending.was_sent = true;
            if !pending.for_leader.is_empty() {
                zab.submit(pending.for_leader.clone());
            }
        }
        self.sent = self.queue.len();
    }

    /// False after a restart or a reset, when the log may still answer requests from before.
    #[inline]
    pub fn awaits_txn(&self) -> bool {
        self.queue.front().is_some_and(|pending| pending.was_sent)
    }

    /// Whether the oldest item is local, and `confirmed_token` covers any sync beside it.
    #[inline]
    pub fn has_local(&self, confirmed_token: u64) -> bool {
        self.queue.front().is_some_and(|pending| {
            pending.items[0].route == Route::Local && pending.sync_token <= confirmed_token
        })
    }

    /// The oldest item's intent, if it goes to the leader.
    pub fn oldest_intent(&self) -> Option<&[u8]> {
        let pending = self.queue.front()?;
        let item = pending.items.front().filter(|item| item.route == Route::Leader)?;
        Some(&pending.for_leader[..item.len as usize])
    }

    /// Takes the oldest item, and passes its intent to `handle` if it is local.
    #[inline]
    pub fn pop(&mut self, handle: impl FnOnce(Asker, &[u8])) -> Option<Asker> {
        let pending = self.queue.front_mut()?;
        let Item { connection, route, len, charge } = pending.items.pop_front()?;
        let receipt =
            Receipt { connection, count: 1, charge: charge as usize, submitted: pending.submitted };
        let asker = Asker { port: pending.port, receipt };
        match route {
            Route::Leader => pending.for_leader.advance(len as usize),
            Route::Local => {
                handle(asker, &pending.local[..len as usize]);
                pending.local.advance(len as usize);
            }
        }
        if pending.items.is_empty() {
            self.queue.pop_front();
            self.sent = self.sent.saturating_sub(1);
        }
        Some(asker)
    }
}
