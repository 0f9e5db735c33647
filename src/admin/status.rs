//! The facts that every kind of report is made from.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{Config, Membership, ServerId};
use crate::frontend::{ConnectionReport, Summary, WatchReport};
use crate::histogram::Histogram;
use crate::proto::{SessionId, Zxid};
use crate::replica::{BatchSizes, Measurements, Replica, SnapshotRecord};
use crate::state::State;
use crate::zab::{Progress, Stance};

/// A running server, as the reports see it. Each call gathers only what it returns.
pub trait Server {
    /// `None` if its replica does not answer.
    fn status(&self) -> Option<Status>;
    fn connections(&self) -> Vec<ConnectionReport>;
    fn watches(&self) -> Vec<WatchReport>;
    fn sessions(&self) -> Vec<SessionStatus>;
    fn resources(&self) -> Resources;
    fn reset_traffic(&self);
    fn reset_connection_traffic(&self);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
    /// Has no leader, and serves only clients that accept stale reads.
    #[serde(rename = "read-only")]
    ReadOnly,
    /// Serves no clients: it has no leader, or has not caught up with one.
    Looking,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Standalone => "standalone",
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
            Self::ReadOnly => "read-only",
            Self::Looking => "looking",
        })
    }
}

#[derive(Debug, Clone)]
pub struct Status {
    pub mode: Mode,
    pub leader: Option<ServerId>,
    pub membership: Arc<Membership>,
    /// The servers that this one hears from.
    pub peers: Vec<(ServerId, Mode)>,
    pub uptime: Duration,
    pub zxid: Zxid,
    pub digest: u64,
    /// As ZooKeeper counts, with the root twice.
    pub node_count: usize,
    pub ephemeral_count: usize,
    pub payload_bytes: u64,
    pub highest_counter: i32,
    pub session_count: usize,
    pub local_session_count: usize,
    /// For all frontends together.
    pub clients: Summary,
    pub replica: Measurements,
    pub snapshots: SnapshotRecord,
    pub flush_latency: Histogram,
    /// The rest is known only to a leader.
    pub leading_for: Duration,
    pub learners: Vec<Progress>,
    pub pending_confirmations: usize,
    pub batch_sizes: Option<BatchSizes>,
}

impl Status {
    /// All but `clients` and `flush_latency`.
    pub fn of(config: &Config, replica: &Replica, state: &State, uptime: Duration) -> Self {
        let zab = replica.zab();
        let leader = replica.serving_leader();
        let mode_of = |id, stance| match stance {
            Stance::Looking(_) => Mode::Looking,
            Stance::Leading if config.standalone => Mode::Standalone,
            Stance::Leading => Mode::Leader,
            Stance::Following(_) if zab.membership().is_observer(id) => Mode::Observer,
            Stance::Following(_) => Mode::Follower,
        };
        let mode = match leader {
            None if replica.is_read_only() => Mode::ReadOnly,
            None => Mode::Looking,
            Some(leader) if leader == config.id => mode_of(config.id, Stance::Leading),
            Some(leader) => mode_of(config.id, Stance::Following(leader)),
        };
        let (leading_since, batch_sizes) = replica.leadership().unwrap_or((uptime, None));
        Self {
            mode,
            leader,
            membership: zab.membership().clone(),
            peers: zab.peers().map(|(id, peer)| (id, mode_of(id, peer.stance))).collect(),
            replica: replica.measurements().clone(),
            snapshots: replica.snapshots(),
            flush_latency: Histogram::default(),
            uptime,
            zxid: state.zxid(),
            digest: state.digest(),
            node_count: state.tree().node_count() + 1,
            ephemeral_count: state.tree().ephemeral_count(),
            payload_bytes: state.tree().payload_bytes(),
            highest_counter: state.tree().highest_counter(),
            session_count: state.sessions().iter().len(),
            local_session_count: replica.local_session_count(),
            clients: Summary::default(),
            leading_for: uptime.saturating_sub(leading_since),
            learners: zab.progress().collect(),
            pending_confirmations: zab.pending_confirmations(),
            batch_sizes,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.mode != Mode::Looking
    }

    pub fn is_read_only(&self) -> bool {
        self.mode == Mode::ReadOnly
    }

    /// In milliseconds: least, mean and greatest.
    pub(super) fn latency(&self) -> (u64, f64, u64) {
        let traffic = &self.clients.traffic;
        let mean = traffic.total_latency.as_secs_f64() * 1e3 / traffic.answered.max(1) as f64;
        let least = traffic.min_latency.unwrap_or_default();
        (
            least.as_millis() as u64,
            (mean * 1e4).round() / 1e4,
            traffic.max_latency.as_millis() as u64,
        )
    }

    /// Last, least and greatest, or −1 before the first proposal.
    pub(super) fn proposal_sizes(&self) -> [i64; 3] {
        self.batch_sizes.map_or([-1; 3], |s| [s.last, s.min, s.max].map(|size| size as i64))
    }
}

#[derive(Debug, Clone)]
pub struct SessionStatus {
    pub id: SessionId,
    pub timeout: Duration,
    pub ephemerals: Vec<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Resources {
    pub open_files: u64,
    pub max_open_files: u64,
    pub state_bytes: u64,
    pub log_bytes: u64,
    /// On the fuller of the two directories' disks.
    pub free_bytes: u64,
    pub resident_bytes: u64,
    pub processor_time: Duration,
    /// The newest snapshot file, and when it was written in Unix seconds.
    pub last_snapshot: Option<(Zxid, i64)>,
}

/// What does not change while the server runs.
#[derive(Debug, Clone, Default)]
pub struct Host {
    pub name: String,
    pub os_version: String,
    pub working_directory: String,
    pub client_port: Option<u16>,
    pub secure_client_port: Option<u16>,
    pub http_address: Option<SocketAddr>,
    /// Random, and new with each start.
    pub instance: u64,
    pub driver: &'static str,
    pub threads: usize,
}
