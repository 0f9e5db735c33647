//! The run's one source of randomness.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Dice(ChaCha8Rng);

/// How long something takes: about `usual`, and now and then up to `worst`.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub usual: Duration,
    pub worst: Duration,
}

impl Pace {
    pub const fn steady(usual: Duration) -> Self {
        Self { usual, worst: usual }
    }
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.0.random_ratio(1, count)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.0.random_range(range)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        self.0.random()
    }

    /// Each order of magnitude in the range is about as likely as any other.
    pub fn span(&mut self, shortest: Duration, longest: Duration) -> Duration {
        let (low, high) = (shortest.as_nanos() as u64, longest.as_nanos() as u64);
        let ceiling = high >> self.within(0..=(high / low).ilog2().into());
        Duration::from_nanos(self.within(low.max(ceiling / 2)..=ceiling))
    }

    pub fn delay(&mut self, pace: Pace) -> Duration {
        if pace.worst > pace.usual && self.one_in(50) {
            return self.span(pace.usual, pace.worst);
        }
        let usual = pace.usual.as_nanos() as u64;
        Duration::from_nanos(self.within(usual / 2..=usual * 3 / 2))
    }
}
