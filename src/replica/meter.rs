//! What the replica counts for operators, once a batch.

use std::collections::VecDeque;

use crate::clock::Uptime;
use crate::histogram::Histogram;
use crate::proto::Zxid;
use crate::zab::{Batch, Checkpoint};

const LANDMARKS: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Measurements {
    /// From when a batch was proposed or received here until it was applied.
    pub commit_latency: Histogram,
    pub proposed_txns: u64,
    pub applied_txns: u64,
    /// How often this server has begun to look for a leader.
    pub elections: u64,
    /// The state after the first batch of each recent second. Batches carry the leader's time, so
    /// all servers choose the same ones, and can be compared while writes go on.
    pub landmarks: VecDeque<Checkpoint>,
}

#[derive(Default)]
pub(super) struct Meter {
    pub measurements: Measurements,
    /// Where each batch that is not applied yet ends, and when it was logged.
    logged: VecDeque<(Zxid, Uptime)>,
    second: i64,
    is_looking: bool,
}

impl Meter {
    pub fn on_logged(&mut self, batch: &Batch, now: Uptime) {
        self.measurements.proposed_txns += batch.last.0 - batch.first.0 + 1;
        self.logged.push_back((batch.last, now));
    }

    pub fn on_applied(&mut self, batch: &Batch, state: Checkpoint, now: Uptime) {
        let Measurements { commit_latency, applied_txns, landmarks, .. } = &mut self.measurements;
        *applied_txns += batch.last.0 - batch.first.0 + 1;
        while let Some((last, since)) = self.logged.pop_front_if(|(last, _)| *last <= batch.last) {
            // The others were cut from the history.
            if last == batch.last {
                commit_latency.record(now.saturating_sub(since), 1);
            }
        }
        if std::mem::replace(&mut self.second, batch.unix_ms / 1000) != self.second {
            landmarks.truncate(LANDMARKS - 1);
            landmarks.push_front(state);
        }
    }

    pub fn set_looking(&mut self, is_looking: bool) {
        self.measurements.elections += u64::from(is_looking && !self.is_looking);
        self.is_looking = is_looking;
    }
}
