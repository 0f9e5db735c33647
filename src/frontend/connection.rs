//! One client connection: its phase, its buffers, and what it has with the replica.

use std::net::SocketAddr;
use std::time::Duration;

use super::auth::Login;
use super::{ConnectionReport, Latest, Traffic};
use crate::clock::{Now, Uptime};
use crate::proto::Password;
use crate::state::{Attachment, Credentials};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Waits for a handshake or a four-letter word.
    Greeting,
    /// Waits for the leader to open or move the session.
    Attaching {
        read_only: Option<bool>,
    },
    Open,
    /// Waits for the leader to make its local session global.
    Upgrading,
    /// Takes no more requests. Closes when it has been answered, and the answers are sent.
    Finishing,
    /// Waits for the answer to a four-letter word.
    Commanded,
}

/// Received bytes that have not been handled yet.
#[derive(Default)]
pub(super) struct Input {
    pub buffer: Vec<u8>,
    pub handled: usize,
    /// From `handled` up to here, every request is known to be a read.
    pub reads_until: usize,
    /// Its share of the frontend's total, while a large request arrives.
    pub reserved: usize,
    /// The client will send no more.
    pub has_ended: bool,
}

impl Input {
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.handled..]
    }

    pub fn append(&mut self, bytes: &[u8], pool: &mut BufferPool) {
        if self.buffer.capacity() == 0 {
            self.buffer = pool.take();
        } else if self.handled >= self.pending().len() {
            self.buffer.drain(..self.handled);
            self.reads_until = self.reads_until.saturating_sub(self.handled);
            self.handled = 0;
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// An idle connection holds no buffer, and a few bytes do not hold a large one.
    pub fn trim(&mut self, pool: &mut BufferPool) {
        let pending = self.pending();
        let is_oversized =
            self.reserved == 0 && self.buffer.capacity() > 4 * pending.len() + 65_536;
        if pending.is_empty() || is_oversized {
            let kept = pending.to_vec();
            pool.put(std::mem::replace(&mut self.buffer, kept));
            (self.handled, self.reads_until) = (0, 0);
        }
    }
}

pub(super) struct Connection {
    pub address: SocketAddr,
    pub phase: Phase,
    /// With its timeout. Cleared when the session ends or moves away.
    pub session: Option<(Attachment, Duration)>,
    /// The session's, for the leader to learn if a local session becomes global.
    pub password: Password,
    pub credentials: Credentials,
    pub login: Login,
    /// It lacks an identity that the server requires, or waits for a step of its login.
    pub is_barred: bool,
    pub input: Input,
    pub is_receiving: bool,
    pub output: Vec<u8>,
    /// The length and start of the send under way.
    pub sending: Option<(usize, Uptime)>,
    /// How much of its output the frontend's total includes.
    pub counted_output: usize,
    /// Items with the replica, and their charge.
    pub outstanding: u32,
    pub in_flight_bytes: usize,
    /// The longest write since it last had nothing outstanding.
    pub largest_write: usize,
    /// When it last sent a whole request, or was last kept waiting by this server.
    pub heard: Uptime,
    /// When the latest send began.
    pub spoken: Uptime,
    /// It is on the frontend's list to be served; to be flushed; to be retried.
    pub is_ready: bool,
    pub is_touched: bool,
    pub is_waiting: bool,
    pub is_secure: bool,
    pub established_unix_ms: i64,
    pub traffic: Traffic,
    pub latest: Latest,
}

impl Connection {
    pub fn new(address: SocketAddr, skip_acl: bool, now: Now) -> Self {
        Self {
            address,
            phase: Phase::Greeting,
            session: None,
            password: Password::default(),
            credentials: Credentials::new(address.ip(), skip_acl),
            login: Login::default(),
            is_barred: false,
            input: Input::default(),
            is_receiving: true,
            output: Vec::new(),
            sending: None,
            counted_output: 0,
            outstanding: 0,
            in_flight_bytes: 0,
            largest_write: 0,
            heard: now.uptime,
            spoken: now.uptime,
            is_ready: false,
            is_touched: false,
            is_waiting: false,
            is_secure: false,
            established_unix_ms: now.unix_ms,
            traffic: Traffic::default(),
            latest: Latest::default(),
        }
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.output.len() + self.sending.map_or(0, |(len, _)| len)
    }

    /// The buffer to append replies to.
    pub fn writer(&mut self, pool: &mut BufferPool) -> &mut Vec<u8> {
        if self.output.capacity() == 0 {
            self.output = pool.take();
        }
        &mut self.output
    }

    pub fn report(&self) -> ConnectionReport {
        ConnectionReport {
            is_secure: self.is_secure,
            address: self.address,
            established_unix_ms: self.established_unix_ms,
            session: self.session.map(|(attachment, timeout)| (attachment.session, timeout)),
            is_receiving: self.is_receiving,
            outstanding: self.outstanding,
            traffic: self.traffic,
            latest: self.latest,
        }
    }
}

/// Empty buffers. The last one returned is the first taken, as it is likely still in the cache.
#[derive(Default)]
pub(super) struct BufferPool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl BufferPool {
    const MAX_BYTES: usize = 8 << 20;

    pub fn take(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.capacity();
        buffer
    }

    pub fn put(&mut self, mut buffer: Vec<u8>) {
        if (1..Self::MAX_BYTES - self.bytes).contains(&buffer.capacity()) {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}
