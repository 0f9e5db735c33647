//! The replica's share of the configuration.

use std::time::Duration;

use super::SnapshotPolicy;
use crate::config::Config;
use crate::state::Rules;
use crate::zab;

#[derive(Debug, Clone)]
pub struct Settings {
    pub zab: zab::Settings,
    pub rules: Rules,
    pub leader_serves: bool,
    pub snapshots: SnapshotPolicy,
    /// How often the lease is renewed and the timers are looked at.
    pub tick: Duration,
    /// How long a server is without a leader before it serves read-only clients, if it ever does.
    pub read_only_after: Option<Duration>,
    pub reap_interval: Duration,
    pub reaps_per_interval: usize,
    /// How much of one server's requests goes into one batch.
    pub share_bytes: usize,
}

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        let zab = zab::Settings {
            id: config.id,
            membership: config.membership.clone(),
            timeout: config.quorum_timeout,
            is_dynamic: config.reconfig.is_enabled && !config.standalone,
            limits: zab::Limits::default(),
        };
        let reaps =
            f64::from(config.max_reaps_per_minute) * config.reap_interval.as_secs_f64() / 60.0;
        Self {
            // A lease covers a quarter of a session's timeout, and is renewed four times in that.
            tick: zab
                .heartbeat()
                .min(config.min_session_timeout / 16)
                .max(Duration::from_millis(1)),
            zab,
            rules: config.into(),
            leader_serves: config.leader_serves,
            snapshots: SnapshotPolicy {
                min_log_bytes: 64 << 20,
                max_log_bytes: config.snap_log_bytes,
                max_txns: config.snap_count,
            },
            read_only_after: config.read_only_mode.then(|| config.tick.max(Duration::from_secs(2))),
            reap_interval: config.reap_interval,
            reaps_per_interval: (reaps.ceil() as usize).max(1),
            share_bytes: 128 * 1024,
        }
    }
}
