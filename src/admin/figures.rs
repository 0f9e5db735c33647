//! What anyone who reaches the client port may know about a server: counts, and no names of nodes
//! or clients. `zabractl` reads the same types that the server writes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher24;

use super::{Mode, Reporter, Status};
use crate::config::Transport;
use crate::config::{Endpoint, Member, ServerId};
use crate::histogram::Histogram;
use crate::proto::Zxid;
use crate::zab::Checkpoint;

/// Always allowed. Its answer is [`Figures`] as one line of JSON.
pub const FIGURES_WORD: &str = "zabr";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Figures {
    pub version: String,
    pub id: u32,
    /// Tells this process from any other.
    pub instance: String,
    pub mode: Mode,
    pub leader: Option<u32>,
    pub uptime: Duration,
    pub zxid: u64,
    /// For a few recent zxids, a value on which servers agree if their digests do.
    pub fingerprints: BTreeMap<u64, String>,
    pub nodes: u64,
    pub sessions: u64,
    pub connections: u64,
    pub outstanding: u64,
    pub watches: u64,
    pub read_latency: Histogram,
    pub write_latency: Histogram,
    pub commit_latency: Histogram,
    pub flush_latency: Histogram,
    pub members: Vec<MemberFigures>,
    pub http_address: Option<SocketAddr>,
    pub command_url: String,
    #[serde(default)]
    pub http_transport: Transport,
}

/// One `server.N` line, and what the answering server knows of that member.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberFigures {
    pub id: u32,
    pub client_address: Option<String>,
    /// `None` if it is not heard from.
    pub mode: Option<Mode>,
    /// Known only to a leader.
    pub lag: Option<u64>,
}

impl Reporter {
    /// A bare digest would let a stranger test guesses at data, so it is shown only under a key
    /// that comes from the ensemble's secret.
    pub fn fingerprint_key(secret: &[u8]) -> [u8; 16] {
        let hash = Sha256::new_with_prefix("zabra digest fingerprint").chain_update(secret);
        *hash.finalize().first_chunk().expect("SHA-256 gives 32 bytes")
    }

    pub fn figures(&self, status: &Status) -> Figures {
        let hasher = SipHasher24::new_with_key(&self.fingerprint_key);
        let fingerprint = |Checkpoint { zxid, digest }| {
            let hash = hasher.hash([zxid.0, digest].map(u64::to_be_bytes).as_flattened());
            (zxid.0, format!("{hash:016x}"))
        };
        let present = Checkpoint { zxid: status.zxid, digest: status.digest };
        let checkpoints = status.replica.landmarks.iter().copied().chain([present]);
        let member = |(&id, member): (&ServerId, &Member)| MemberFigures {
            id: id.0,
            client_address: client_address(member).map(|address| address.to_string()),
            mode: status.mode_of(id, self.config.id),
            lag: status.lags().find_map(|(learner, lag)| (learner == id).then_some(lag)),
        };
        let clients = &status.clients;
        Figures {
            version: env!("CARGO_PKG_VERSION").into(),
            id: self.config.id.0,
            instance: format!("{:016x}", self.host.instance),
            mode: status.mode,
            leader: status.leader.map(|leader| leader.0),
            uptime: status.uptime,
            zxid: status.zxid.0,
            // A standalone server has nobody to be compared with. A key from a JAAS password would
            // let a stranger test guesses at that password.
            fingerprints: checkpoints
                .filter(|_| !self.config.standalone && self.config.auth.peer_secret.is_none())
                .map(fingerprint)
                .collect(),
            nodes: status.node_count as u64,
            sessions: status.session_count as u64,
            connections: clients.connections as u64,
            outstanding: clients.outstanding,
            watches: clients.watches as u64,
            read_latency: clients.latencies.reads.clone(),
            write_latency: clients.latencies.writes.clone(),
            commit_latency: status.replica.commit_latency.clone(),
            flush_latency: status.flush_latency.clone(),
            members: status.membership.members.iter().map(member).collect(),
            http_address: self.host.http_address,
            http_transport: self.config.tls.admin_port,
            command_url: self.config.http.command_url.clone(),
        }
    }
}

impl Figures {
    /// How many transactions `zxid` is behind `ahead`. Of earlier epochs, none are counted.
    pub fn lag(zxid: Zxid, ahead: Zxid) -> u64 {
        ahead.0.saturating_sub(zxid.max(Zxid::new(ahead.epoch(), 0)).0)
    }
}

impl Status {
    fn mode_of(&self, id: ServerId, own: ServerId) -> Option<Mode> {
        let mut known = self.peers.iter().copied().chain([(own, self.mode)]);
        known.find_map(|(peer, mode)| (peer == id).then_some(mode))
    }

    /// On a leader: the committed transactions that each learner has not acknowledged.
    pub(super) fn lags(&self) -> impl Iterator<Item = (ServerId, u64)> {
        self.learners.iter().map(|l| (l.id, Figures::lag(l.acknowledged, self.zxid)))
    }
}

/// A member that listens on every interface is reached where its peers reach it.
fn client_address(member: &Member) -> Option<Endpoint> {
    let client = member.client.as_ref()?;
    let named = if client.is_wildcard() { &member.addresses.first()?.0 } else { client };
    Some(Endpoint { host: named.host.clone(), port: client.port })
}
