//! From the replica to a frontend: results and events, in zxid order.

use super::SocketId;
use crate::clock::Uptime;
use crate::proto::{EventType, SessionId, Zxid};
use crate::state::{OneShot, Session};
use crate::tree::SharedAcl;

/// Settles the oldest `count` items that a connection submitted.
#[derive(Debug, Clone, Copy)]
pub struct Receipt {
    pub connection: SocketId,
    pub count: u32,
    pub charge: usize,
    pub submitted: Uptime,
}

#[derive(Debug)]
pub enum Notice {
    /// Its bytes are reply frames, the last of which carries `zxid`.
    Replies { receipt: Receipt, zxid: Zxid },
    /// The item was not answered, so its connection must go.
    Refused { receipt: Receipt, reason: &'static str },
    /// Answers a handshake. `None` if the session has expired, or the password is wrong.
    Attached { receipt: Receipt, session: Option<Box<Session>> },
    /// A read that the replica answered leaves this watch. Its bytes are the path.
    Watch { connection: SocketId, kind: OneShot },
    /// Its bytes are the path.
    Event { kind: EventType, zxid: Zxid, acl: SharedAcl },
    /// The session has ended or moved, so its connection must go.
    Evict(SessionId),
    /// The leader will not expire this server's sessions until their timeouts after this time.
    Lease { since: Uptime },
    /// There is no leader, so until the next reset only read-only clients are served.
    ReadOnly,
    /// Results or events may have been lost, so every connection must go. No new session is
    /// served until the next lease.
    Reset { generation: u64 },
}

#[derive(Debug, Default)]
pub struct Delivery {
    /// Each notice, with the length of its bytes.
    notices: Vec<(Notice, usize)>,
    bytes: Vec<u8>,
}

impl Delivery {
    pub fn is_empty(&self) -> bool {
        self.notices.is_empty()
    }

    pub fn len_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn is_worth_keeping(&self) -> bool {
        self.bytes.capacity() + self.notices.capacity() * size_of::<Notice>() <= 2 << 20
    }

    #[inline]
    pub fn push(&mut self, notice: Notice, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.notices.push((notice, bytes.len()));
    }

    /// Adds the reply that `encode` appends, to the run before it if that is for the same
    /// connection. Returns its length.
    #[inline]
    pub fn push_reply(
        &mut self,
        receipt: Receipt,
        zxid: Zxid,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        let start = self.bytes.len();
        encode(&mut self.bytes);
        let added = self.bytes.len() - start;
        match self.notices.last_mut() {
            Some((Notice::Replies { receipt: run, zxid: last }, len))
                if run.connection == receipt.connection =>
            {
                run.count += receipt.count;
                run.charge += receipt.charge;
                *last = zxid;
                *len += added;
            }
            _ => self.notices.push((Notice::Replies { receipt, zxid }, added)),
        }
        added
    }

    pub fn drain(&mut self, mut handle: impl FnMut(Notice, &[u8])) {
        let mut rest = &self.bytes[..];
        for (notice, len) in self.notices.drain(..) {
            let bytes;
            (bytes, rest) = rest.split_at(len);
            handle(notice, bytes);
        }
        self.bytes.clear();
    }
}
