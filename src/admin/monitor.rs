//! The measurements of `mntr`, under ZooKeeper's names.

use serde_json::{Value, json};

use super::{Mode, Resources, Status, VERSION};
use crate::config::Membership;

pub(super) fn measurements(
    status: &Status,
    resources: Resources,
    membership: &Membership,
) -> Vec<(&'static str, Value)> {
    let mut all = Vec::new();
    macro_rules! add {
        ($($key:literal: $value:expr,)*) => { all.extend([$(($key, json!($value))),*]) };
    }
    let (min_latency, avg_latency, max_latency) = status.latency();
    add! {
        "version": VERSION,
        "server_state": status.mode,
        "avg_latency": avg_latency,
        "max_latency": max_latency,
        "min_latency": min_latency,
        "packets_received": status.clients.traffic.received,
        "packets_sent": status.clients.traffic.sent,
        "num_alive_connections": status.clients.connections,
        "outstanding_requests": status.clients.outstanding,
        "znode_count": status.node_count,
        "watch_count": status.clients.watches,
        "ephemerals_count": status.ephemeral_count,
        "approximate_data_size": status.payload_bytes,
        "open_file_descriptor_count": resources.open_files,
        "max_file_descriptor_count": resources.max_open_files,
        "uptime": status.uptime.as_millis() as u64,
        "global_sessions": status.session_count,
        "local_sessions": status.local_session_count,
        // Zabra's own: a warning that a version or a sequence number is about to wrap.
        "max_node_counter": status.highest_counter,
    }
    let activity = match status.mode {
        Mode::Standalone => return all,
        Mode::Leader => "leading - broadcast",
        Mode::Follower => "following - broadcast",
        Mode::Observer => "observing - broadcast",
        Mode::Looking | Mode::ReadOnly => "leaderelection",
    };
    add! {
        "peer_state": activity,
        "quorum_size": membership.voters().count(),
    }
    if status.mode == Mode::Leader {
        let synced = || status.learners.iter().filter(|learner| learner.is_synced);
        let followers = synced().filter(|learner| membership.is_voter(learner.id)).count();
        let [last_size, min_size, max_size] = status.proposal_sizes();
        add! {
            "learners": status.learners.len(),
            "synced_followers": followers,
            "synced_non_voting_followers": 0,
            "synced_observers": synced().count() - followers,
            "pending_syncs": status.pending_confirmations,
            "leader_uptime": status.leading_for.as_millis() as u64,
            "last_proposal_size": last_size,
            "min_proposal_size": min_size,
            "max_proposal_size": max_size,
        }
    }
    all
}
