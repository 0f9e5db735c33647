//! Lets other threads on the same core go first, for as long as that is cheap.
//!
//! Where servers and clients share cores, whoever waits for the core usually has a little to add to
//! the next flush, or replies to collect. With a core to itself, a thread loses only a system call.
//! But a neighbour that computes would keep the core for a whole time slice, again and again.

use std::time::{Duration, Instant};

/// About a scheduler's time slice.
const COSTLY: Duration = Duration::from_millis(2);
/// A costly yield is forgiven by this many cheap ones.
const PENALTY: u32 = 50;
/// With more unforgiven than this, there is a rest after each.
const MAX_DEBT: u32 = 2 * PENALTY;
const REST: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Courtesy {
    debt: u32,
    resting_until: Option<Instant>,
}

impl Courtesy {
    pub fn give_way(&mut self) {
        let began = Instant::now();
        if self.resting_until.is_none_or(|until| began >= until) {
            std::thread::yield_now();
            self.resting_until = self.needs_rest_after(began.elapsed()).then(|| began + REST);
        }
    }

    fn needs_rest_after(&mut self, cost: Duration) -> bool {
        let debt = if cost < COSTLY { self.debt.saturating_sub(1) } else { self.debt + PENALTY };
        self.debt = debt.min(MAX_DEBT);
        debt > MAX_DEBT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_yields_bring_a_rest_only_if_they_are_frequent() {
        let rests_if_one_in = |period: u32| {
            let mut courtesy = Courtesy::default();
            let costs = (0..1000).map(|n| if n % period == 0 { COSTLY } else { Duration::ZERO });
            costs.filter(|&cost| courtesy.needs_rest_after(cost)).count()
        };
        assert_eq!([100, 10, 1].map(rests_if_one_in), [0, 98, 998]);
    }
}
