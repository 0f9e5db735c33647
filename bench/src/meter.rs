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
    /// Pipelined requests leave and return together, so one entry in the histogram serves a run.
    run: Run,
    progress: ProgressBar,
    next_progress: Instant,
    unshown: u64,
}

/// Operations that began together and completed together.
#[derive(Clone)]
struct Run {
    since: Instant,
    until: Instant,
    count: u64,
}

impl Meter {
    /// Starts the warm-up.
    pub fn start(plan: &Plan) -> Self {
        Self::opening_at(Instant::now() + plan.warm_up, plan)
    }

    pub fn opening_at(opens: Instant, plan: &Plan) -> Self {
        let now = Instant::now();
        Self {
            opens,
            closes: plan.duration.map(|duration| opens + duration),
            last_completion: opens,
            run: Run { since: now, until: now, count: 0 },
            nanos: Histogram::new_with_max(MAX_LATENCY_NANOS, 3).expect("the bounds are valid"),
            progress: progress("starting"),
            next_progress: now,
            unshown: 0,
        }
    }

    /// Notes an operation that began at `since` and has just completed.
    #[inline]
    pub fn record(&mut self, since: Instant, now: Instant) {
        if (since, now) != (self.run.since, self.run.until) {
            self.end_run();
            self.run = Run { since, until: now, count: 0 };
        }
        self.run.count += 1;
    }

    fn end_run(&mut self) {
        let Run { since, until, count } = self.run;
        self.unshown += count;
        if count > 0 && until >= self.opens {
            self.nanos.saturating_record_n((until - since).as_nanos() as u64, count);
            self.last_completion = until;
        }
    }

    /// Shows progress, and tells whether more operations should be started.
    pub fn goes_on(&mut self, now: Instant) -> bool {
        if now >= self.next_progress {
            self.next_progress = now + PROGRESS_INTERVAL;
            self.progress.set_message(if now < self.opens { "warming up" } else { "measuring" });
            self.progress.inc(std::mem::take(&mut self.unshown));
        }
        self.closes.is_none_or(|closes| now < closes) && !interrupt::ends_load()
    }

    pub fn finish(mut self) -> Measured {
        self.end_run();
        Measured { nanos: self.nanos, elapsed: self.last_completion - self.opens }
    }
}

pub struct Measured {
    pub nanos: Histogram<u64>,
    /// Runs to the last completion, so that a stall at the very end still counts.
    pub elapsed: Duration,
}

impl Measured {
    /// Adds what a clone of the same meter measured.
    pub fn join(self, other: Self) -> Self {
        Self { nanos: self.nanos + other.nanos, elapsed: self.elapsed.max(other.elapsed) }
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
