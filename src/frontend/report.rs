//! What a frontend can tell an operator.

use std::net::SocketAddr;
use std::time::Duration;

use super::connection::Connection;
use super::watches::Kinds;
use super::{Frontend, Sampler};
use crate::clock::Uptime;
use crate::histogram::Histogram;
use crate::message::SocketId;
use crate::proto::{OpCode, SessionId, Zxid};

/// Counts since the start, or since they were last reset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    pub received: u64,
    /// Replies and events.
    pub sent: u64,
    pub answered: u64,
    /// Latency is read once a loop turn, so a read that is answered at once counts as zero.
    pub total_latency: Duration,
    pub min_latency: Option<Duration>,
    pub max_latency: Duration,
}

impl Traffic {
    pub(super) fn of_replies(count: u32, latency: Duration) -> Self {
        Self {
            received: 0,
            sent: count.into(),
            answered: count.into(),
            total_latency: latency * count,
            min_latency: (count > 0).then_some(latency),
            max_latency: latency,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.received += other.received;
        self.sent += other.sent;
        self.answered += other.answered;
        self.total_latency += other.total_latency;
        self.min_latency = self.min_latency.into_iter().chain(other.min_latency).min();
        self.max_latency = self.max_latency.max(other.max_latency);
    }
}

/// A connection's latest request, and its latest reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Latest {
    pub opcode: Option<OpCode>,
    /// Leaves out the negative xids of pings and the like.
    pub xid: i32,
    pub zxid: Zxid,
    pub replied_unix_ms: i64,
    pub latency: Duration,
}

#[derive(Debug, Clone)]
pub struct ConnectionReport {
    pub address: SocketAddr,
    pub established_unix_ms: i64,
    /// With its timeout.
    pub session: Option<(SessionId, Duration)>,
    pub is_receiving: bool,
    pub is_secure: bool,
    pub outstanding: u32,
    pub traffic: Traffic,
    pub latest: Latest,
}

#[derive(Debug, Clone)]
pub struct WatchReport {
    pub session: SessionId,
    pub path: Vec<u8>,
    pub kinds: Kinds,
}

#[derive(Debug, Clone, Default)]
pub struct Latencies {
    /// Requests that were answered on their own core: from the loop's waking to its turn's end.
    pub reads: Histogram,
    /// Requests that went through the replica.
    pub writes: Histogram,
}

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub latencies: Latencies,
    pub traffic: Traffic,
    pub connections: usize,
    pub outstanding: u64,
    pub watches: usize,
}

impl Summary {
    pub fn add(&mut self, other: &Self) {
        self.traffic.add(&other.traffic);
        self.latencies.reads.add(&other.latencies.reads);
        self.latencies.writes.add(&other.latencies.writes);
        self.connections += other.connections;
        self.outstanding += other.outstanding;
        self.watches += other.watches;
    }
}

impl Frontend {
    /// Call with the time at which a turn's replies are handed to the sockets.
    pub fn end_turn(&mut self, now: Uptime) {
        let common = &mut self.common;
        if common.answered_at_once > 0 {
            let count = std::mem::take(&mut common.answered_at_once);
            common.latencies.reads.record(now.saturating_sub(common.now.uptime), count);
        }
    }

    /// The connection runs over TLS.
    pub fn on_secured(&mut self, id: SocketId) {
        self.connections[id].is_secure = true;
    }

    /// The samples are dropped unless they are taken within `patience`.
    pub fn start_sampling(&mut self, patience: Duration) {
        self.common.sampler = Some(Sampler::new(self.common.now.uptime + patience));
    }

    pub fn take_samples(&mut self) -> Option<Sampler> {
        self.common.sampler.take()
    }

    pub fn summary(&self) -> Summary {
        Summary {
            latencies: self.common.latencies.clone(),
            traffic: self.common.traffic,
            connections: self.connections.len(),
            outstanding: self.connections.values().map(|c| u64::from(c.outstanding)).sum(),
            watches: self.common.watches.count(),
        }
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnectionReport> {
        self.connections.values().map(Connection::report)
    }

    pub fn watches(&self) -> impl Iterator<Item = WatchReport> {
        self.common.watches.iter().filter_map(|(id, path, kinds)| {
            let (attachment, _) = self.connections.get(id)?.session?;
            Some(WatchReport { session: attachment.session, path: path.to_vec(), kinds })
        })
    }

    pub fn reset_traffic(&mut self) {
        self.common.traffic = Traffic::default();
    }

    pub fn reset_connection_traffic(&mut self) {
        for connection in self.connections.values_mut() {
            (connection.traffic, connection.latest) = Default::default();
        }
    }
}
