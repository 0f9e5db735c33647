//! From a frontend to the replica: requests, in the order in which they must take effect.

use super::SocketId;
use crate::clock::Uptime;
use crate::state::{Attachment, Intent};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Becomes a transaction.
    Leader,
    /// A sync, a read that stands between two writes, or the opening, moving or closing of a local
    /// session. The replica answers it in its place.
    Local,
}

#[derive(Debug, Clone, Copy)]
pub struct Item {
    pub connection: SocketId,
    pub route: Route,
    /// The length of its intent.
    pub len: u32,
    /// What the frontend counts against its limits until the answer comes.
    pub charge: u32,
}

#[derive(Debug, Default)]
pub struct Submission {
    /// The last [`Notice::Reset`](super::Notice::Reset) that the frontend had seen.
    pub generation: u64,
    pub submitted: Uptime,
    pub items: Vec<Item>,
    /// The intents of each route, one after the other.
    pub for_leader: Vec<u8>,
    pub local: Vec<u8>,
    pub has_sync: bool,
    /// Sessions that have lost their connections, and when they expire unless they come back.
    pub detached: Vec<(Attachment, Uptime)>,
}

impl Submission {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.detached.is_empty()
    }

    /// Takes the contents, and leaves room for as much again.
    pub fn take(&mut self) -> Self {
        let items = Vec::with_capacity(self.items.len());
        let for_leader = Vec::with_capacity(self.for_leader.len().min(256 * 1024));
        std::mem::replace(self, Self { items, for_leader, ..Self::default() })
    }

    /// Adds an intent whose answer no connection waits for.
    pub fn push_unasked(&mut self, intent: &Intent<'_>) {
        self.push(SocketId::default(), Route::Leader, intent, 0);
        self.items.last_mut().expect("it was just added").charge = 0;
    }

    /// Returns the charge: the intent's length plus `reply_bytes`.
    #[inline]
    pub fn push(
        &mut self,
        connection: SocketId,
        route: Route,
        intent: &Intent<'_>,
        reply_bytes: usize,
    ) -> usize {
        let out = if route == Route::Leader { &mut self.for_leader } else { &mut self.local };
        let start = out.len();
        intent.encode(out);
        let len = out.len() - start;
        let charge = u32::try_from(len + reply_bytes).unwrap_or(u32::MAX);
        self.items.push(Item { connection, route, len: len as u32, charge });
        charge as usize
    }
}
