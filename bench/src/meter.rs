//! The measured window of a run: when it opens and closes, and the latencies inside it.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::args::Plan;
use crate::interrupt;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const MAX_LATENCY_NANOS: u64 = 3_600_000_000_000;

#[derive(Clone)]
pub struct Meter {
    opens: Instant,
    closes: Option<Instant>,
    last_completion: Instant,
    nanos: Histogram<u64>,
    progress: ProgressBar,
    next_progress: Instant,
    unshown: u64,
}

impl Meter {
    /// Starts the warm-up.
    pub fn start(plan: &Plan) -> Self {
        let now = Instant::now();
        let opens = now + plan.warm_up;
        Self {
            opens,
            closes: plan.duration.map(|duration| opens + duration),
            last_completion: opens,
            nanos: Histogram::new_with_max(MAX_LATENCY_NANOS, 3).expect("the bounds are valid"),
            progress: progress("starting"),
            next_progress: now,
            unshown: 0,
        }
    }

    /// Notes an operation that began at `since` and has just completed.
    #[inline]
    pub fn record(&mut self, since: Instant, now: Instant) {
        self.unshown += 1;
        if now >= self.opens {
            self.nanos.saturating_record((now - since).as_nanos() as u64);
            self.last_completion = now;
        }
    }

    /// Shows progress, and tells whether more operations should be started.
    pub fn goes_on(&mut self, now: Instant) -> bool {
        if now >= self.next_progress {
            self.next_progress = now + PROGRESS_INTERVAL;
            self.progress.set_message(if now < self.opens { "warming up" } else { "measuring" });
            self.progress.inc(std::mem::take(&mut self.unshown));
        }
        self.closes.is_none_or(|closes| now < closes) && !interrupt::requested()
    }

    /// Adds what a clone of this meter has recorded.
    pub fn absorb(&mut self, other: &Self) {
        self.nanos += &other.nanos;
        self.last_completion = self.last_completion.max(other.last_completion);
    }

    pub fn nanos(&self) -> &Histogram<u64> {
        &self.nanos
    }

    /// Runs to the last completion, so that a stall at the very end still counts.
    pub fn elapsed(&self) -> Duration {
        self.last_completion - self.opens
    }
}

/// A counter on standard error, drawn only if that is a terminal.
pub fn progress(activity: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg}: {elapsed}, {human_pos} done, {per_sec:0}");
    ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message(activity)
        .with_finish(ProgressFinish::AndClear)
}
