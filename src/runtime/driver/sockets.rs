//! The table of sockets under either driver: their state, their queued sends, and a round-robin
//! of those with input waiting, which are read through one shared buffer.

use std::collections::VecDeque;
use std::net::{Shutdown, TcpStream};
use std::time::Duration;
use std::{io, mem};

use foldhash::HashMap;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use slab::Slab;

use super::linger::{Linger, discard_input};
use super::{Event, Token};

/// What one socket may read in its turn.
const TURN_BYTES: usize = 256 << 10;
/// A round ends after this many bytes or turns; the next starts where it stopped.
const ROUND_BYTES: usize = 4 << 20;
const ROUND_TURNS: usize = 1024;

/// A socket's place in the table. Slots are reused, so whoever takes one from a queue checks the
/// socket's state before acting on it.
pub(super) type Slot = usize;

pub(super) struct Sockets<K> {
    pub slots: Slab<Socket<K>>,
    /// Sockets with output that the driver should try to write.
    pub writable: VecDeque<Slot>,
    readable: VecDeque<Slot>,
    by_token: HashMap<Token, Slot>,
    scratch: Box<[u8]>,
    linger: Linger,
}

pub(super) struct Socket<K> {
    pub stream: TcpStream,
    /// What the driver knows of the kernel's dealings with this socket.
    pub kernel: K,
    token: Token,
    input: Input,
    receiving: bool,
    /// Failed or closed: there are no more events.
    silenced: bool,
    output: Option<Output>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    /// The kernel will announce the next bytes.
    Awaited,
    /// In the round-robin.
    Queued,
    /// Bytes may be waiting, but the caller does not want them yet.
    Paused,
    Ended,
}

struct Output {
    bytes: Vec<u8>,
    written: usize,
}

impl<K: Default> Sockets<K> {
    pub fn new() -> Self {
        Self {
            slots: Slab::new(),
            writable: VecDeque::new(),
            readable: VecDeque::new(),
            by_token: HashMap::default(),
            scratch: vec![0; TURN_BYTES].into(),
            linger: Linger::new(),
        }
    }

    /// Adds a socket whose input is awaited, unless `register` fails.
    pub fn add(
        &mut self,
        token: Token,
        stream: TcpStream,
        register: impl FnOnce(Slot, &TcpStream) -> io::Result<()>,
    ) -> io::Result<()> {
        assert!(!self.by_token.contains_key(&token), "{token:?} is already in use");
        stream.set_nodelay(true)?;
        register(self.slots.vacant_key(), &stream)?;
        let slot = self.slots.insert(Socket {
            stream,
            kernel: K::default(),
            token,
            input: Input::Awaited,
            receiving: true,
            silenced: false,
            output: None,
        });
        self.by_token.insert(token, slot);
        Ok(())
    }

    pub fn set_receiving(&mut self, token: Token, on: bool) {
        let Some(&slot) = self.by_token.get(&token) else { return };
        let socket = &mut self.slots[slot];
        socket.receiving = on;
        if on && socket.input == Input::Paused {
            socket.input = Input::Awaited;
            self.queue_read(slot);
        }
    }

    pub fn queue_send(&mut self, token: Token, bytes: Vec<u8>) {
        let Some(&slot) = self.by_token.get(&token) else { return };
        let socket = &mut self.slots[slot];
        if !socket.silenced {
            assert!(socket.output.is_none(), "{token:?} already has a send outstanding");
            socket.output = Some(Output { bytes, written: 0 });
            self.writable.push_back(slot);
        }
    }

    /// Gives a socket whose input was awaited a turn in the round-robin.
    pub fn queue_read(&mut self, slot: Slot) {
        let socket = &mut self.slots[slot];
        if socket.input == Input::Awaited {
            socket.input = Input::Queued;
            self.readable.push_back(slot);
        }
    }

    /// Reads each queued socket once. After a read that left nothing behind, `await_input` either
    /// arranges for the kernel to announce more, or returns false to keep the socket queued.
    pub fn read_round(
        &mut self,
        on_event: &mut impl FnMut(Event<'_>),
        mut await_input: impl FnMut(Slot, &K) -> bool,
    ) {
        let mut round_bytes = 0;
        for _ in 0..self.readable.len().min(ROUND_TURNS) {
            let Some(slot) = self.readable.pop_front() else { break };
            let Some(socket) = self.slots.get_mut(slot) else { continue };
            if socket.input != Input::Queued || socket.silenced || socket.pause_if_unwanted() {
                continue;
            }
            let length = match recv(&socket.stream, &mut *self.scratch, RecvFlags::DONTWAIT) {
                Ok((length, _)) => {
                    socket.report_input(&self.scratch[..length], on_event);
                    length
                }
                Err(Errno::AGAIN) => 0,
                Err(_) => {
                    socket.fail(on_event);
                    continue;
                }
            };
            if socket.input == Input::Ended {
                continue;
            }
            if length < TURN_BYTES && await_input(slot, &socket.kernel) {
                socket.input = Input::Awaited;
            } else {
                self.readable.push_back(slot);
            }
            round_bytes += length;
            if round_bytes >= ROUND_BYTES {
                break;
            }
        }
    }

    /// Tends closed sockets, and cuts `timeout` to how long the driver may block.
    pub fn prepare_to_block(&mut self, timeout: Duration) -> Duration {
        let timeout = timeout.min(self.linger.sweep(&mut self.scratch));
        if self.readable.is_empty() { timeout } else { Duration::ZERO }
    }

    /// Forgets the token and sends the end of the stream. The slot lasts until [`Self::release`].
    pub fn close(&mut self, token: Token) -> Option<Slot> {
        let slot = self.by_token.remove(&token)?;
        let socket = &mut self.slots[slot];
        socket.silenced = true;
        // This fails only if the connection is already gone.
        let _ = socket.stream.shutdown(Shutdown::Write);
        Some(slot)
    }

    /// Frees the slot and the output of a closed socket.
    pub fn release(&mut self, slot: Slot) {
        self.linger.hold(self.slots.remove(slot).stream, &mut self.scratch);
    }
}

impl<K> Drop for Sockets<K> {
    /// There is no time to linger, but input that has already come need not cause a reset.
    fn drop(&mut self) {
        let open = self.slots.iter().map(|(_, socket)| &socket.stream);
        for stream in open.chain(self.linger.streams()) {
            discard_input(stream, &mut self.scratch);
        }
    }
}

impl<K> Socket<K> {
    pub fn awaits_input(&self) -> bool {
        self.input == Input::Awaited && !self.silenced
    }

    /// Sets the socket aside if the caller has turned receiving off, and says whether it did.
    pub fn pause_if_unwanted(&mut self) -> bool {
        if !self.receiving {
            self.input = Input::Paused;
        }
        !self.receiving
    }

    /// Reports the outcome of a successful read, where no bytes mean the end of the stream.
    pub fn report_input(&mut self, bytes: &[u8], on_event: &mut impl FnMut(Event<'_>)) {
        if self.silenced {
            return;
        }
        if bytes.is_empty() {
            self.input = Input::Ended;
            on_event(Event::Ended(self.token));
        } else {
            on_event(Event::Received(self.token, bytes));
        }
    }

    /// What remains of the outstanding send. The bytes stay in place until [`Self::report_if_sent`]
    /// hands them back or the slot is released.
    pub fn unwritten(&self) -> Option<&[u8]> {
        let output = self.output.as_ref().filter(|_| !self.silenced)?;
        Some(&output.bytes[output.written..])
    }

    pub fn advance_output(&mut self, length: usize) {
        if let Some(output) = &mut self.output {
            output.written += length;
        }
    }

    /// Reports the outstanding send if all of it is written.
    pub fn report_if_sent(&mut self, on_event: &mut impl FnMut(Event<'_>)) {
        if self.unwritten().is_some_and(<[u8]>::is_empty)
            && let Some(Output { mut bytes, .. }) = self.output.take()
        {
            bytes.clear();
            on_event(Event::Sent(self.token, bytes));
        }
    }

    pub fn fail(&mut self, on_event: &mut impl FnMut(Event<'_>)) {
        if !mem::replace(&mut self.silenced, true) {
            on_event(Event::Failed(self.token));
        }
    }
}
