//! Durations counted in fixed buckets. Each histogram has one owner, so counting shares nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each bucket's upper bound. One more bucket takes the rest.
const BOUNDS_MICROS: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum: Duration,
}

impl Histogram {
    /// Counts `count` events that each took `duration`.
    #[inline]
    pub fn record(&mut self, duration: Duration, count: u32) {
        let micros = duration.as_micros() as u64;
        self.counts[BOUNDS_MICROS.partition_point(|&bound| bound < micros)] += u64::from(count);
        self.sum += duration * count;
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, more)| *own += more);
        self.sum += other.sum;
    }

    /// What was counted after the `earlier` reading.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|i| self.counts[i].saturating_sub(earlier.counts[i])),
            sum: self.sum.saturating_sub(earlier.sum),
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().fold(0, |total, count| total.saturating_add(*count))
    }

    pub fn sum(&self) -> Duration {
        self.sum
    }

    pub fn mean(&self) -> Option<Duration> {
        (self.count() > 0).then(|| self.sum.div_f64(self.count() as f64))
    }

    /// Each bound, with the count of all events that took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_MICROS.into_iter().zip(self.counts).scan(0, |total: &mut u64, (bound, count)| {
            *total = total.saturating_add(count);
            Some((Duration::from_micros(bound), *total))
        })
    }

    /// Interpolates within a bucket, as Prometheus does, and goes no higher than the last bound.
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        let rank = fraction * (self.count() > 0).then(|| self.count() as f64)?;
        let (mut lower, mut below) = (Duration::ZERO, 0);
        for (upper, through) in self.cumulative() {
            if through > below && through as f64 >= rank {
                let share = (rank - below as f64) / (through - below) as f64;
                return Some(lower + (upper - lower).mul_f64(share.clamp(0.0, 1.0)));
            }
            (lower, below) = (upper, through);
        }
        Some(lower)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_follow_the_buckets() {
        let mut histogram = Histogram::default();
        assert_eq!((histogram.quantile(0.5), histogram.mean()), (None, None));
        histogram.record(Duration::from_micros(100), 98);
        let earlier = histogram.clone();
        histogram.record(Duration::from_secs(60), 2);
        assert_eq!(histogram.quantile(0.49), Some(Duration::from_micros(75)));
        assert_eq!(histogram.quantile(0.99), Some(Duration::from_secs(10)));
        assert_eq!(histogram.cumulative().last(), Some((Duration::from_secs(10), 98)));
        assert_eq!(histogram.since(&earlier).mean(), Some(Duration::from_secs(60)));
    }
}
