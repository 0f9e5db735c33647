//! Time, as an argument.

use std::time::Duration;

/// A reading of one server's monotonic clock. Readings of different servers are never compared.
pub type Uptime = Duration;

/// Both clocks, read at the start of a loop turn.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Drives every timeout.
    pub uptime: Uptime,
    /// Only stamps transactions and ages TTL nodes.
    pub unix_ms: i64,
}

/// The next tick of a timer: sooner than usual if something is `due`, but at most four times as often.
pub fn tick_after(last: Uptime, interval: Duration, due: Uptime) -> Uptime {
    due.clamp(last + interval / 4, last + interval)
}
