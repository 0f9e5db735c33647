//! When to take a snapshot, and pacing its scan to the thread that writes it.

use std::time::Duration;

use super::storage::FileJob;
use crate::clock::Uptime;
use crate::proto::Zxid;
use crate::snapshot::Capture;
use crate::state::State;

const SLICES_IN_FLIGHT: usize = 4;
/// Applying waits while this much of old images has not been written.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// About what a node costs in a snapshot, beyond its name and data.
const NODE_BYTES: u64 = 64;
const FEW_TXNS: u64 = 100_000;
/// The log is kept for a follower that is catching up, until it has grown by this much.
const MAX_HELD_BYTES: u64 = 4 << 30;
/// The pause after a snapshot, taken or received, could not be written.
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct SnapshotPolicy {
    /// A snapshot starts when the log since the last is as large as the state, and at least this
    /// (four times this, if it has few transactions). That bounds both the time to replay and the
    /// share of writing that snapshots take.
    pub min_log_bytes: u64,
    /// Or, if set, when either of these is reached.
    pub max_log_bytes: Option<u64>,
    pub max_txns: Option<u64>,
}

/// The snapshots that this process has finished.
#[derive(Debug, Clone, Copy, Default)]
pub struct SnapshotRecord {
    pub taken: u64,
    pub failed: u64,
    /// Of the latest that was taken.
    pub zxid: Zxid,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Scanning(Box<Capture>),
    /// A snapshot gets its name only once the local log has reached it. So one that the log does
    /// not pass through can only have come from a leader.
    AwaitingLog(Zxid),
    Publishing(Zxid),
}

pub(super) struct Snapshotter {
    pub record: SnapshotRecord,
    policy: SnapshotPolicy,
    stage: Stage,
    slices_in_flight: usize,
    log_bytes: u64,
    txns: u64,
    /// The log since the last snapshot began before this process.
    has_replayed: bool,
    /// What has been applied since the log was last released in full.
    held_bytes: u64,
    is_wanted: bool,
    not_before: Uptime,
}

impl Snapshotter {
    pub fn new(policy: SnapshotPolicy, log_bytes: u64) -> Self {
        Self {
            record: SnapshotRecord::default(),
            policy,
            stage: Stage::Idle,
            slices_in_flight: 0,
            log_bytes,
            txns: 0,
            has_replayed: log_bytes > 0,
            held_bytes: 0,
            is_wanted: false,
            not_before: Uptime::ZERO,
        }
    }

    pub fn capture(&mut self) -> Option<&mut Capture> {
        if let Stage::Scanning(capture) = &mut self.stage { Some(capture) } else { None }
    }

    pub fn is_backlogged(&self) -> bool {
        matches!(&self.stage, Stage::Scanning(capture) if capture.backlog_bytes() > MAX_BACKLOG_BYTES)
    }

    pub fn on_applied(&mut self, txns: u64, bytes: u64) {
        self.txns += txns;
        self.log_bytes += bytes;
        self.held_bytes += bytes;
    }

    /// How much of the log may go, of what no snapshot needs. Without this, a follower whose
    /// snapshot takes long to send would find the log after it gone, and start over for ever.
    pub fn releasable(&mut self, unneeded: Zxid, slowest_cursor: Zxid) -> Zxid {
        if slowest_cursor < unneeded && self.held_bytes < MAX_HELD_BYTES {
            return slowest_cursor;
        }
        self.held_bytes = 0;
        unneeded
    }

    pub fn request(&mut self) {
        self.is_wanted = true;
    }

    pub fn on_slice_written(&mut self) {
        self.slices_in_flight -= 1;
    }

    pub fn on_published(&mut self, succeeded: bool, now: Uptime) {
        if let Stage::Publishing(zxid) = std::mem::take(&mut self.stage)
            && succeeded
        {
            (self.record.taken, self.record.zxid) = (self.record.taken + 1, zxid);
        }
        if !succeeded {
            self.record.failed += 1;
            (self.is_wanted, self.not_before) = (true, now + RETRY_AFTER);
        }
    }

    /// Call when the state is replaced by a leader's snapshot.
    pub fn abandon(&mut self, jobs: &mut Vec<FileJob>) {
        if matches!(self.stage, Stage::Scanning(_) | Stage::AwaitingLog(_)) {
            self.stage = Stage::Idle;
            jobs.push(FileJob::AbandonSnapshot);
        }
        (self.txns, self.log_bytes) = (0, 0);
    }

    fn is_due(&self, state: &State) -> bool {
        let SnapshotPolicy { min_log_bytes, max_log_bytes, max_txns } = self.policy;
        let state_bytes =
            state.tree().payload_bytes() + NODE_BYTES * state.tree().node_count() as u64;
        // A few large transactions replay quickly, while their snapshots would double the writing.
        // Those that were replayed at the start have not been counted.
        let has_few = self.txns < FEW_TXNS && !self.has_replayed;
        let is_worthwhile = self.log_bytes >= min_log_bytes * if has_few { 4 } else { 1 };
        self.is_wanted
            || (self.log_bytes >= state_bytes && is_worthwhile)
            || max_log_bytes.is_some_and(|max| self.log_bytes >= max)
            || max_txns.is_some_and(|max| self.txns >= max)
    }

    /// Scans at most one slice, so that a turn stays short. The writer's answer prompts the next.
    pub fn step(&mut self, state: &State, durable: Zxid, now: Uptime, jobs: &mut Vec<FileJob>) {
        if matches!(self.stage, Stage::Idle) && now >= self.not_before && self.is_due(state) {
            (self.is_wanted, self.has_replayed, self.txns, self.log_bytes) = (false, false, 0, 0);
            self.stage = Stage::Scanning(Box::new(Capture::begin(state)));
        }
        if let Stage::Scanning(capture) = &mut self.stage
            && self.slices_in_flight < SLICES_IN_FLIGHT
        {
            match capture.next_slice(state) {
                Some(slice) => {
                    self.slices_in_flight += 1;
                    jobs.push(FileJob::WriteSlice(slice));
                }
                None => self.stage = Stage::AwaitingLog(capture.zxid()),
            }
        }
        if let Stage::AwaitingLog(zxid) = self.stage
            && durable >= zxid
        {
            self.stage = Stage::Publishing(zxid);
            jobs.push(FileJob::Publish(zxid));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::testing::Machine;

    #[test]
    fn a_log_of_few_transactions_grows_longer_before_a_snapshot_is_due() {
        let state = Machine::new().state;
        let is_due = |txns, mebibytes: u64, max_log_bytes| {
            let policy = SnapshotPolicy { min_log_bytes: 64 << 20, max_log_bytes, max_txns: None };
            let mut snapshotter = Snapshotter::new(policy, 0);
            snapshotter.on_applied(txns, mebibytes << 20);
            snapshotter.is_due(&state)
        };
        assert!(!is_due(400_000, 63, None) && is_due(400_000, 64, None));
        assert!(!is_due(255, 255, None) && is_due(256, 256, None));
        assert!(is_due(64, 64, Some(64 << 20)));
        let policy =
            SnapshotPolicy { min_log_bytes: 64 << 20, max_log_bytes: None, max_txns: None };
        assert!(Snapshotter::new(policy, 64 << 20).is_due(&state), "after a restart");
    }
}
