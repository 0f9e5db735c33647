//! Servers, clients and waiting, for all the scenarios.

mod client;
mod ensemble;
mod pulse;
mod raw;
mod server;
mod writers;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use client::{EPHEMERAL, Nodes, PERSISTENT, SEQUENTIAL, SESSION_TIMEOUT, Wait, connect};
pub use ensemble::Ensemble;
pub use pulse::Pulse;
pub use raw::{Raw, create, set_data};
pub use server::{Server, free_address};
pub use writers::Writers;

/// Only a failure ever takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// `auto` is io_uring wherever the host allows it.
pub const RUNTIMES: [&str; 4] = [
    "io.driver=auto\nio.threads=1",
    "io.driver=epoll\nio.threads=2",
    "io.driver=auto\nio.threads=4",
    "io.driver=epoll\nio.threads=1",
];

/// Makes a test of each scenario for each of [`RUNTIMES`], which it takes as its argument.
macro_rules! on_each_runtime {
    ($($scenario:ident),+ $(,)?) => {
        $(mod $scenario {
            on_each_runtime!(@ $scenario: uring_1 = 0, epoll_2 = 1, uring_4 = 2, epoll_1 = 3);
        })+
    };
    (@ $scenario:ident: $($name:ident = $index:literal),+) => {
        $(#[test]
        fn $name() {
            super::$scenario($crate::harness::RUNTIMES[$index]);
        })+
    };
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
