//! Socket I/O for one event loop: a completion-style interface over io_uring or epoll.
//!
//! Both drivers keep their sockets in the same table, which also shares reading fairly and closes
//! gently. No socket has a receive buffer of its own.

mod buffer_pool;
mod epoll;
mod linger;
mod sockets;
#[cfg(test)]
mod tests;
mod uring;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use self::epoll::EpollDriver;
use self::uring::UringDriver;
use super::doorbell::Doorbell;
use crate::config::DriverChoice;

/// After this many sends in a row, whoever they woke on this core gets a chance to run.
const SENDS_PER_BURST: usize = 32;

/// The caller's name for a socket. Any value will do, but none may be used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

/// What happened on a socket. Whatever it is, the socket stays open until [`Driver::close`].
#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The next bytes of the stream, never none.
    Received(Token, &'a [u8]),
    /// The kernel has taken the whole buffer, which comes back empty for reuse.
    Sent(Token, Vec<u8>),
    /// The peer will send no more, but may still be reading.
    Ended(Token),
    /// The connection is broken. This is the token's last event; sends are now ignored.
    Failed(Token),
}

/// The sockets of one thread. Calls that name an unknown token do nothing.
pub trait Driver {
    /// Takes a connected socket, blocking or not, sets `TCP_NODELAY` and starts receiving.
    fn add(&mut self, token: Token, stream: TcpStream) -> io::Result<()>;

    /// Pauses or resumes input. At most 16 KiB more arrive after a pause, and the end or failure
    /// of a paused socket may go unnoticed until it resumes or sends.
    fn set_receiving(&mut self, token: Token, on: bool);

    /// Queues `bytes` for the next `submit` or `wait`.
    ///
    /// # Panics
    ///
    /// If the socket's previous send has not been reported as [`Event::Sent`].
    fn send(&mut self, token: Token, bytes: Vec<u8>);

    /// Ends the token's events and abandons an outstanding send. Bytes reported as sent still
    /// reach the peer, whatever it sends meanwhile, if it reads them within ten seconds and before
    /// 256 later sockets are waiting likewise.
    fn close(&mut self, token: Token);

    /// Starts the queued sends without waiting.
    fn submit(&mut self) -> io::Result<()>;

    /// Submits, blocks until there is an event, the doorbell rings or `timeout` passes, and reports
    /// a bounded batch of events. It may return early with none. A zero timeout never blocks; epoll
    /// rounds others up to a millisecond. After an error the driver is only fit to be dropped.
    fn wait(&mut self, timeout: Duration, on_event: impl FnMut(Event<'_>)) -> io::Result<()>;
}

/// The driver that the settings and the host allow. It stays on the thread that opened it.
pub struct AnyDriver {
    backend: Backend,
    fallback_reason: Option<io::Error>,
}

enum Backend {
    Uring(Box<UringDriver>),
    Epoll(Box<EpollDriver>),
}

/// Why no driver could be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "cannot use io_uring: {0}. It needs Linux 6.1 or later, the sysctl \
         kernel.io_uring_disabled at 0, and a seccomp profile that allows it (containers' default \
         profiles do not). Set io.driver=auto or io.driver=epoll to run without it"
    )]
    IoUring(io::Error),
    #[error("cannot use epoll: {0}. Check the limit on open files (ulimit -n)")]
    Epoll(io::Error),
}

impl AnyDriver {
    /// Opens a driver for the calling thread, whose waits `doorbell` ends.
    pub fn open(choice: DriverChoice, doorbell: Arc<Doorbell>) -> Result<Self, OpenError> {
        let uring = || UringDriver::new(doorbell.clone()).map(Box::new).map(Backend::Uring);
        let epoll = || EpollDriver::new(doorbell.clone()).map(Box::new).map(Backend::Epoll);
        let (backend, fallback_reason) = match choice {
            DriverChoice::IoUring => (uring().map_err(OpenError::IoUring)?, None),
            DriverChoice::Epoll => (epoll().map_err(OpenError::Epoll)?, None),
            DriverChoice::Auto => match uring() {
                Ok(backend) => (backend, None),
                Err(reason) => (epoll().map_err(OpenError::Epoll)?, Some(reason)),
            },
        };
        Ok(Self { backend, fallback_reason })
    }

    /// `io_uring` or `epoll`.
    pub fn name(&self) -> &'static str {
        match self.backend {
            Backend::Uring(_) => "io_uring",
            Backend::Epoll(_) => "epoll",
        }
    }

    /// What kept [`DriverChoice::Auto`] from using io_uring, if anything did.
    pub fn fallback_reason(&self) -> Option<&io::Error> {
        self.fallback_reason.as_ref()
    }
}

macro_rules! forward {
    ($any:ident.$method:ident($($argument:expr),*)) => {
        match &mut $any.backend {
            Backend::Uring(driver) => driver.$method($($argument),*),
            Backend::Epoll(driver) => driver.$method($($argument),*),
        }
    };
}

impl Driver for AnyDriver {
    fn add(&mut self, token: Token, stream: TcpStream) -> io::Result<()> {
        forward!(self.add(token, stream))
    }

    fn set_receiving(&mut self, token: Token, on: bool) {
        forward!(self.set_receiving(token, on))
    }

    fn send(&mut self, token: Token, bytes: Vec<u8>) {
        forward!(self.send(token, bytes))
    }

    fn close(&mut self, token: Token) {
        forward!(self.close(token))
    }

    fn submit(&mut self) -> io::Result<()> {
        forward!(self.submit())
    }

    fn wait(&mut self, timeout: Duration, on_event: impl FnMut(Event<'_>)) -> io::Result<()> {
        forward!(self.wait(timeout, on_event))
    }
}
