//! The facts that every kind of report is made from.

use std::fmt;
use std::time::Duration;

use crate::config::{Config, ServerId};
use crate::frontend::{ConnectionReport, Summary, WatchReport};
use crate::proto::{SessionId, Zxid};
use crate::replica::{BatchSizes, Replica};
use crate::state::State;
use crate::zab::Progress;

/// A running server, as the reports see it. Each call gathers only what it returns.
pub trait Server {
    /// `None` while it does not serve clients.
    fn status(&self) -> Option<Status>;
    fn connections(&self) -> Vec<ConnectionReport>;
    fn watches(&self) -> Vec<WatchReport>;
    fn sessions(&self) -> Vec<SessionStatus>;
    fn resources(&self) -> Resources;
    fn reset_traffic(&self);
    fn reset_connection_traffic(&self);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Standalone => "standalone",
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
        })
    }
}

#[derive(Debug, Clone)]
pub struct Status {
    pub mode: Mode,
    pub leader: ServerId,
    pub uptime: Duration,
    pub zxid: Zxid,
    pub digest: u64,
    /// As ZooKeeper counts, with the root twice.
    pub node_count: usize,
    pub ephemeral_count: usize,
    pub payload_bytes: u64,
    pub highest_counter: i32,
    pub session_count: usize,
    /// For all frontends together.
    pub clients: Summary,
    /// The rest is known only to a leader.
    pub leading_for: Duration,
    pub learners: Vec<Progress>,
    pub pending_confirmations: usize,
    pub batch_sizes: Option<BatchSizes>,
}

impl Status {
    /// All but `clients`. `None` unless the replica has a leader and serves clients.
    pub fn of(config: &Config, replica: &Replica, state: &State, uptime: Duration) -> Option<Self> {
        let zab = replica.zab();
        let leader =
            zab.leader().filter(|_| replica.is_serving() && zab.synced_spell().is_some())?;
        let mode = match leader == config.id {
            _ if config.standalone => Mode::Standalone,
            true => Mode::Leader,
            false if config.membership.is_voter(config.id) => Mode::Follower,
            false => Mode::Observer,
        };
        let (leading_since, batch_sizes) = replica.leadership().unwrap_or((uptime, None));
        Some(Self {
            mode,
            leader,
            uptime,
            zxid: state.zxid(),
            digest: state.digest(),
            node_count: state.tree().node_count() + 1,
            ephemeral_count: state.tree().ephemeral_count(),
            payload_bytes: state.tree().payload_bytes(),
            highest_counter: state.tree().highest_counter(),
            session_count: state.sessions().iter().len(),
            clients: Summary::default(),
            leading_for: uptime.saturating_sub(leading_since),
            learners: zab.progress().collect(),
            pending_confirmations: zab.pending_confirmations(),
            batch_sizes,
        })
    }

    /// In milliseconds: least, mean and greatest.
    pub(super) fn latency(&self) -> (u128, String, u128) {
        let traffic = &self.clients.traffic;
        let mean = traffic.total_latency.as_secs_f64() * 1e3 / traffic.answered.max(1) as f64;
        let least = traffic.min_latency.unwrap_or_default();
        (least.as_millis(), format!("{mean:.4}"), traffic.max_latency.as_millis())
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
}

/// What does not change while the server runs.
#[derive(Debug, Clone, Default)]
pub struct Host {
    pub name: String,
    pub os_version: String,
    pub working_directory: String,
    pub client_port: Option<u16>,
    pub driver: &'static str,
    pub threads: usize,
}
