//! A frontend's share of the configuration, and its bounds on memory.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Auth, Config, ServerId};

#[derive(Clone)]
pub struct Settings {
    pub server: ServerId,
    pub local_sessions: bool,
    pub upgrade_local_sessions: bool,
    pub session_timeouts: RangeInclusive<Duration>,
    pub handshake_timeout: Duration,
    /// How often timeouts are looked at.
    pub tick: Duration,
    pub max_request_bytes: usize,
    pub skip_acl: bool,
    pub super_digest: Option<String>,
    pub auth: Arc<Auth>,
    pub limits: Limits,
}

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        Self {
            server: config.id,
            local_sessions: config.local_sessions && !config.standalone,
            upgrade_local_sessions: config.upgrade_local_sessions,
            session_timeouts: config.min_session_timeout..=config.max_session_timeout,
            handshake_timeout: config.handshake_timeout,
            tick: (config.min_session_timeout / 16)
                .clamp(Duration::from_millis(1), Duration::from_millis(200)),
            max_request_bytes: config.max_request_bytes,
            skip_acl: config.skip_acl,
            super_digest: config.super_digest.clone(),
            auth: Arc::new(config.auth.clone()),
            limits: Limits::default(),
        }
    }
}

/// Each bound may be passed by one request or reply, so that none is too large to be served.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// A request or reply up to this size never waits for the frontend's totals. So clients that
    /// hold those up cannot starve the others.
    pub small_bytes: usize,
    /// Reading from a connection pauses while this much of its input waits.
    pub input_bytes: usize,
    /// A connection's requests wait while this much of its output is unsent.
    pub output_bytes: usize,
    /// They also wait while this much of them, with their replies, is with the replica.
    pub in_flight_bytes: usize,
    /// Events cannot wait, so a connection that falls this far behind with them is closed.
    pub event_bytes: usize,
    /// When all of one frontend's watches take this much, the connection with most is closed.
    pub watch_bytes: usize,
    /// Large requests being received, for all of one frontend's connections.
    pub total_input_bytes: usize,
    pub total_output_bytes: usize,
    pub total_in_flight_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            small_bytes: 16 << 10,
            input_bytes: 64 << 10,
            output_bytes: 8 << 20,
            in_flight_bytes: 4 << 20,
            event_bytes: 64 << 20,
            watch_bytes: 1 << 30,
            total_input_bytes: 64 << 20,
            total_output_bytes: 128 << 20,
            total_in_flight_bytes: 32 << 20,
        }
    }
}
