//! A driver with loopback peers, and a record of its events that checks their order.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use socket2::SockRef;

use crate::config::DriverChoice;
use crate::runtime::doorbell::Doorbell;
use crate::runtime::driver::{AnyDriver, Driver, Event, OpenError, Token};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Harness {
    pub driver: AnyDriver,
    pub doorbell: Arc<Doorbell>,
    listener: TcpListener,
    seen: BTreeMap<Token, Seen>,
}

#[derive(Default, PartialEq)]
pub struct Seen {
    pub received: Vec<u8>,
    pub sent: Option<Vec<u8>>,
    pub ended: bool,
    pub failed: bool,
}

impl Seen {
    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

impl Harness {
    /// `None` if the host forbids io_uring and `ZABRA_REQUIRE_IO_URING` is not set.
    pub fn open(choice: DriverChoice) -> Option<Self> {
        let doorbell = Arc::new(Doorbell::new().unwrap());
        let required = std::env::var_os("ZABRA_REQUIRE_IO_URING").is_some();
        let driver = match AnyDriver::open(choice, doorbell.clone()) {
            Ok(driver) => driver,
            Err(OpenError::IoUring(reason)) if !required => {
                // Unlike `eprintln!`, this is shown for a test that passes.
                writeln!(io::stderr(), "skipped, io_uring is unavailable: {reason}").unwrap();
                return None;
            }
            Err(error) => panic!("{error}"),
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        Some(Self { driver, doorbell, listener, seen: BTreeMap::new() })
    }

    /// Our end and the peer's end of a new connection.
    pub fn pair(&self) -> (TcpStream, TcpStream) {
        let peer = TcpStream::connect(self.listener.local_addr().unwrap()).unwrap();
        peer.set_nodelay(true).unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        peer.set_write_timeout(Some(PATIENCE)).unwrap();
        (self.listener.accept().unwrap().0, peer)
    }

    /// Gives the driver a socket, non-blocking if the token is odd, and returns the peer's end.
    pub fn connect(&mut self, token: Token) -> TcpStream {
        let (ours, peer) = self.pair();
        ours.set_nonblocking(token.0 % 2 == 1).unwrap();
        self.driver.add(token, ours).unwrap();
        peer
    }

    pub fn seen(&mut self, token: Token) -> &mut Seen {
        self.seen.entry(token).or_default()
    }

    pub fn turn(&mut self, timeout: Duration) {
        let record = |event: Event<'_>| {
            let (Event::Received(token, _)
            | Event::Sent(token, _)
            | Event::Ended(token)
            | Event::Failed(token)) = event;
            let seen = self.seen.entry(token).or_default();
            assert!(!seen.failed, "an event after {token:?} failed");
            match event {
                Event::Received(_, bytes) => {
                    assert!(!bytes.is_empty() && !seen.ended);
                    seen.received.extend_from_slice(bytes);
                }
                Event::Sent(_, buffer) => assert!(seen.sent.replace(buffer).is_none()),
                Event::Ended(_) => assert!(!std::mem::replace(&mut seen.ended, true)),
                Event::Failed(_) => seen.failed = true,
            }
        };
        self.driver.wait(timeout, record).unwrap();
    }

    /// Waits without a short timeout, so that a lost wake-up fails the test.
    pub fn run_until(&mut self, token: Token, done: impl Fn(&mut Seen) -> bool) {
        let start = Instant::now();
        while !done(self.seen(token)) {
            self.turn(PATIENCE);
            assert!(start.elapsed() < PATIENCE, "still waiting for {token:?}");
        }
    }

    /// Gives events that should not happen the chance to.
    pub fn settle(&mut self) {
        (0..8).for_each(|_| self.turn(Duration::from_millis(2)));
    }

    pub fn receive(&mut self, token: Token, length: usize) -> Vec<u8> {
        self.run_until(token, |seen| seen.received.len() >= length);
        std::mem::take(&mut self.seen(token).received)
    }

    /// Returns the buffer that the driver hands back.
    pub fn send(&mut self, token: Token, bytes: Vec<u8>) -> Vec<u8> {
        self.driver.send(token, bytes);
        self.run_until(token, |seen| seen.sent.is_some());
        self.seen(token).sent.take().unwrap()
    }
}

/// Bytes whose period is a prime, so that a lost, repeated or swapped buffer shows.
pub fn noise(length: usize) -> Vec<u8> {
    let mut period = [0; 10_007];
    ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut period);
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

/// Writes as much of `bytes` as fits without blocking, and returns how much that was.
pub fn fill(peer: &TcpStream, bytes: &[u8]) -> usize {
    match send(peer, bytes, SendFlags::DONTWAIT) {
        Err(Errno::AGAIN) => 0,
        outcome => outcome.unwrap(),
    }
}

pub fn read_to_end(mut peer: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    peer.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn reset(peer: TcpStream) {
    SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
}
