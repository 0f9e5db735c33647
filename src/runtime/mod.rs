//! Threads, sockets, files, clocks and signals: all that the rest of the crate leaves out.

mod audit;
mod cli;
mod clients;
mod courtesy;
mod data_dirs;
pub mod doorbell;
pub mod driver;
mod event_loop;
mod failure;
mod http;
mod inspect;
#[cfg(feature = "kerberos")]
mod kerberos;
mod mailbox;
mod memory;
mod net;
mod peers;
mod port;
mod rehearsal;
mod server;
mod steward;
pub mod tls;
mod workers;

use std::time::{Instant, SystemTime};

pub use cli::main;
pub use rehearsal::Rehearsal;

use crate::clock::Now;

/// The clock that all of a server's threads share.
#[derive(Clone, Copy)]
struct Clock(Instant);

impl Clock {
    fn now(self) -> Now {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { uptime: self.0.elapsed(), unix_ms: unix.as_millis() as i64 }
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel has randomness");
    bytes
}

fn spawn<T: Send + 'static>(
    name: impl Into<String>,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>, failure::Failure> {
    std::thread::Builder::new().name(name.into()).spawn(body).map_err(failure::Failure::Resources)
}
