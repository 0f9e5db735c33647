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
        /// sees the other. Every write is a swap, because loom does not order a plain store
        /// against another thread's swap.
        #[derive(Default)]
        struct SleepFlag($library::sync::atomic::AtomicBool);

        impl SleepFlag {
            fn raise(&self) {
                self.0.swap(true, Relaxed);
                $library::sync::atomic::fence(SeqCst);
            }

            fn lower(&self) {
                self.0.swap(false, Relaxed);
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

    mod model {
        use loom::sync::Arc;
        use loom::sync::atomic::AtomicBool;
        use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

        define_sleep_flag!(loom);

        #[derive(Default)]
        struct Producer {
            queued: AtomicBool,
            /// Stands for this producer's write to the eventfd.
            signalled: AtomicBool,
        }

        /// A loop that would block for good must have seen all work. `LOOM_MAX_PREEMPTIONS` deepens
        /// the search.
        #[test]
        fn no_work_is_slept_through() {
            let mut model = loom::model::Builder::new();
            model.preemption_bound.get_or_insert(3);
            model.check(|| {
                let shared = Arc::new((SleepFlag::default(), <[Producer; 2]>::default()));
                let mut threads = Vec::new();
                for index in 0..2 {
                    let shared = shared.clone();
                    threads.push(loom::thread::spawn(move || {
                        let (flag, producers) = &*shared;
                        producers[index].queued.store(true, Release);
                        if flag.claim_wake_up() {
                            producers[index].signalled.store(true, Release);
                        }
                    }));
                }

                let (flag, producers) = &*shared;
                let queued = || producers.iter().filter(|p| p.queued.load(Acquire)).count();
                let signals = || producers.iter().filter(|p| p.signalled.load(Acquire)).count();
                let (mut handled, mut wake_ups) = (0, 0);
                while handled < producers.len() {
                    flag.raise();
                    if queued() == handled {
                        // Blocked until a signal comes, which only a running producer can send.
                        while signals() == wake_ups {
                            threads.pop().expect("asleep with work queued").join().unwrap();
                        }
                        wake_ups = signals();
                    }
                    flag.lower();
                    handled = queued();
                }
                threads.into_iter().for_each(|thread| thread.join().unwrap());
            });
        }
    }
}
