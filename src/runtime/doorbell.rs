//! Wakes an event loop from another thread, with a system call only when the loop sleeps.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam::utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};

/// The wake-up of one event loop.
///
/// Other threads publish work, then [`ring`](Self::ring). The loop calls
/// [`prepare_to_sleep`](Self::prepare_to_sleep), looks at its queues once more, blocks in its
/// driver only if they are empty, and calls [`awake`](Self::awake). Either that last look finds
/// the work, or the ring ends the wait.
pub struct Doorbell {
    flag: CachePadded<SleepFlag>,
    /// Never read: drivers watch it edge-triggered, and its 64-bit count outlasts any process.
    event: OwnedFd,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { flag: CachePadded::default(), event })
    }

    /// Ends the loop's wait if it has prepared to sleep. Call it after publishing work.
    pub fn ring(&self) {
        if self.flag.claim_wake_up() {
            rustix::io::write(&self.event, &1u64.to_ne_bytes())
                .expect("an eventfd accepts writes until its count overflows");
        }
    }

    /// Asks to be woken. The loop must check its queues after this and before it blocks.
    pub fn prepare_to_sleep(&self) {
        self.flag.raise();
    }

    /// Makes ringing free again.
    pub fn awake(&self) {
        self.flag.lower();
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// Defines the handshake over the atomics of `std` or of `loom`, so the model checks this code.
macro_rules! define_sleep_flag {
    ($library:ident) => {
        /// Each side writes, fences, then reads what the other writes, so at least one of them
        /// sees the other.
        #[derive(Default)]
        struct SleepFlag($library::sync::atomic::AtomicBool);

        impl SleepFlag {
            fn raise(&self) {
                self.0.store(true, Relaxed);
                $library::sync::atomic::fence(SeqCst);
            }

            fn lower(&self) {
                self.0.store(false, Relaxed);
            }

            /// True for at most one caller a sleep.
            fn claim_wake_up(&self) -> bool {
                $library::sync::atomic::fence(SeqCst);
                // Loading first keeps the cache line shared while the loop is busy.
                self.0.load(Relaxed) && self.0.swap(false, Relaxed)
            }
        }
    };
}

define_sleep_flag!(std);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_ring_of_a_sleep_reaches_the_kernel() {
        let doorbell = Doorbell::new().unwrap();
        doorbell.ring();
        doorbell.prepare_to_sleep();
        doorbell.awake();
        doorbell.ring();
        let mut count = [0; 8];
        assert_eq!(rustix::io::read(&doorbell, &mut count), Err(rustix::io::Errno::AGAIN));

        doorbell.prepare_to_sleep();
        doorbell.ring();
        doorbell.ring();
        rustix::io::read(&doorbell, &mut count).unwrap();
        assert_eq!(u64::from_ne_bytes(count), 1);
    }
}
