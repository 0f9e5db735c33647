//! Holds closed sockets until their peers have had the chance to read what was sent.
//!
//! The kernel answers input to a closed socket with a reset, which destroys output still on its
//! way. So a socket is first shut for writing only, and its input is discarded until the peer
//! closes too.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

const MAX_LINGER: Duration = Duration::from_secs(10);
/// Beyond this many, the oldest socket is let go early.
const MAX_SOCKETS: usize = 256;
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);
const MAX_READS_PER_SWEEP: usize = 8;

pub(super) struct Linger {
    /// Oldest first, each with its deadline.
    streams: VecDeque<(TcpStream, Instant)>,
    next_sweep: Instant,
}

impl Linger {
    pub fn new() -> Self {
        Self { streams: VecDeque::new(), next_sweep: Instant::now() }
    }

    /// Takes a socket that is already shut for writing.
    pub fn hold(&mut self, stream: TcpStream, scratch: &mut [u8]) {
        if !discard_input(&stream, scratch) {
            return;
        }
        self.streams.push_back((stream, Instant::now() + MAX_LINGER));
        if self.streams.len() > MAX_SOCKETS
            && let Some((oldest, _)) = self.streams.pop_front()
        {
            discard_input(&oldest, scratch);
        }
    }

    /// Lets go of finished sockets, and returns how soon it should be called again.
    pub fn sweep(&mut self, scratch: &mut [u8]) -> Duration {
        if self.streams.is_empty() {
            return Duration::MAX;
        }
        let now = Instant::now();
        if now >= self.next_sweep {
            self.streams.retain(|(stream, until)| discard_input(stream, scratch) && now < *until);
            self.next_sweep = now + SWEEP_INTERVAL;
        }
        self.next_sweep - now
    }

    pub fn streams(&self) -> impl Iterator<Item = &TcpStream> {
        self.streams.iter().map(|(stream, _)| stream)
    }
}

/// Throws away waiting input, and tells whether more can come.
pub(super) fn discard_input(stream: &TcpStream, scratch: &mut [u8]) -> bool {
    for _ in 0..MAX_READS_PER_SWEEP {
        // On TCP, `TRUNC` drops the bytes without copying them.
        match recv(stream, &mut *scratch, RecvFlags::DONTWAIT | RecvFlags::TRUNC) {
            Err(Errno::AGAIN) => break,
            Ok((_, 0)) | Err(_) => return false,
            Ok(_) => {}
        }
    }
    true
}
