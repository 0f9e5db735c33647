//! Byte streams between hosts. As with TCP, a partition delays bytes and only a reset loses them.

use std::collections::{BTreeSet, VecDeque};

use super::agenda::{Actor, Thread, Time, ms};
use super::{Env, Seen};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Server(usize),
    Client(usize),
}

/// One end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Socket(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Closed,
    Reset,
}

pub enum Unreachable {
    Refused,
    NoAnswer,
}

/// What a read finds.
pub struct Arrival {
    pub bytes: Vec<u8>,
    /// When the oldest of the bytes was written.
    pub written: Time,
    pub ending: Option<Ending>,
}

struct End {
    owner: Actor,
    is_open: bool,
    is_reset: bool,
    /// Each write that has not arrived, with its time. An empty one is the close.
    travelling: VecDeque<(Time, Vec<u8>)>,
    /// Written here, and not yet read at the other end.
    unread_bytes: usize,
    awaits_room: bool,
    arrival: Option<Arrival>,
}

/// A server's ports.
#[derive(Default)]
pub struct Listener {
    /// The loops that take clients; none while no process listens.
    pub loops: u8,
    pub has_power: bool,
    /// Counts the times that it stopped listening.
    pub closings: u32,
    pub backlog: Vec<Socket>,
}

#[derive(Default)]
pub struct Network {
    ends: Vec<End>,
    /// Directions in which nothing passes.
    blocked: BTreeSet<(Host, Host)>,
    pub listeners: Vec<Listener>,
}

impl Socket {
    fn other(self) -> Self {
        Self(self.0 ^ 1)
    }
}

impl Network {
    pub fn owner(&self, socket: Socket) -> Actor {
        self.ends[socket.0].owner
    }

    fn host(&self, socket: Socket) -> Host {
        host_of(self.owner(socket))
    }

    pub fn remote_host(&self, socket: Socket) -> Host {
        self.host(socket.other())
    }

    fn passes(&self, from: Host, to: Host) -> bool {
        let has_power = |host| !matches!(host, Host::Server(at) if !self.listeners[at].has_power);
        has_power(from) && has_power(to) && !self.blocked.contains(&(from, to))
    }

    pub fn block(&mut self, from: Host, to: Host) {
        self.blocked.insert((from, to));
    }

    pub fn peer_sockets(&self, server: usize) -> Vec<Socket> {
        let mut sockets = self.open_sockets(Host::Server(server));
        sockets.retain(|&socket| matches!(self.remote_host(socket), Host::Server(_)));
        sockets
    }

    pub fn open_sockets(&self, host: Host) -> Vec<Socket> {
        let all = (0..self.ends.len()).map(Socket);
        all.filter(|&socket| self.ends[socket.0].is_open && self.host(socket) == host).collect()
    }
}

fn host_of(actor: Actor) -> Host {
    match actor {
        Actor::Server(server, _) => Host::Server(server),
        Actor::Client(client) => Host::Client(client),
        Actor::Wire(_) => unreachable!("a wire owns no socket"),
    }
}

impl Env {
    pub fn connect(&mut self, caller: Actor, server: usize) -> Result<Socket, Unreachable> {
        let (from, to) = (host_of(caller), Host::Server(server));
        if !self.network.passes(from, to) || !self.network.passes(to, from) {
            return Err(Unreachable::NoAnswer);
        }
        let index = match (self.network.listeners[server].loops, from) {
            (0, _) => return Err(Unreachable::Refused),
            (_, Host::Server(_)) => 0,
            (loops, Host::Client(_)) => self.dice.below(loops.into()) as u8,
        };
        let callee = Actor::Server(server, Thread::Loop(index));
        let socket = Socket(self.network.ends.len());
        self.network.ends.extend([caller, callee].map(|owner| End {
            owner,
            is_open: true,
            is_reset: false,
            travelling: VecDeque::new(),
            unread_bytes: 0,
            awaits_room: false,
            arrival: None,
        }));
        self.network.listeners[server].backlog.push(socket.other());
        self.ring(callee);
        Ok(socket)
    }

    pub fn write(&mut self, socket: Socket, bytes: Vec<u8>) {
        let end = &mut self.network.ends[socket.0];
        end.unread_bytes += bytes.len();
        end.travelling.push_back((self.agenda.now, bytes));
        if end.travelling.len() == 1 {
            self.set_off(socket);
        }
    }

    /// Whether a send is complete. If not, the owner is woken when it may be.
    pub fn has_room(&mut self, socket: Socket) -> bool {
        let end = &mut self.network.ends[socket.0];
        end.awaits_room = end.unread_bytes > self.shape.socket_buffer_bytes;
        !end.awaits_room
    }

    pub fn read(&mut self, socket: Socket) -> Option<Arrival> {
        let arrival = self.network.ends[socket.0].arrival.take()?;
        let writer = &mut self.network.ends[socket.other().0];
        writer.unread_bytes -= arrival.bytes.len();
        if writer.awaits_room && writer.unread_bytes <= self.shape.socket_buffer_bytes {
            let owner = writer.owner;
            self.ring(owner);
        }
        Some(arrival)
    }

    /// What was written still arrives, and then the end of the stream.
    pub fn close(&mut self, socket: Socket) {
        if std::mem::take(&mut self.network.ends[socket.0].is_open) {
            self.write(socket, Vec::new());
        }
    }

    /// Forgets the socket without a word. The other end finds out when it next sends.
    pub fn vanish(&mut self, socket: Socket) {
        let end = &mut self.network.ends[socket.0];
        end.is_open = false;
        end.travelling.clear();
    }

    /// Tells this end that the connection is broken, and loses what is on its way. The other end
    /// finds out when it next sends.
    pub fn reset(&mut self, socket: Socket) {
        self.network.ends[socket.0].is_reset = true;
        self.network.ends[socket.0].travelling.clear();
        self.arrive(socket, self.agenda.now).ending.get_or_insert(Ending::Reset);
    }

    /// Spoils one bit of what the socket has sent, if anything is on its way.
    pub fn flip_bit_in_flight(&mut self, socket: Socket) -> bool {
        match self.network.ends[socket.0].travelling.back_mut() {
            Some((_, bytes)) if !bytes.is_empty() => {
                let at = self.dice.below(bytes.len());
                bytes[at] ^= 1 << self.dice.below(8);
                self.coverage.count(Seen::FlippedOnLink);
                true
            }
            _ => false,
        }
    }

    pub fn unblock(&mut self, is_mended: impl Fn(Host, Host) -> bool) {
        self.network.blocked.retain(|&(from, to)| !is_mended(from, to));
        self.retransmit();
    }

    /// Has every stalled connection try again, each after its own back-off.
    pub fn retransmit(&mut self) {
        for (index, end) in self.network.ends.iter().enumerate() {
            if !end.travelling.is_empty() {
                self.agenda.wake_in(Actor::Wire(index), self.dice.span(ms(1), ms(200)));
            }
        }
    }

    fn set_off(&mut self, socket: Socket) {
        self.agenda.wake_in(Actor::Wire(socket.0), self.dice.delay(self.shape.wire));
    }

    fn arrive(&mut self, socket: Socket, written: Time) -> &mut Arrival {
        self.ring(self.network.owner(socket));
        let arrival = &mut self.network.ends[socket.0].arrival;
        arrival.get_or_insert(Arrival { bytes: Vec::new(), written, ending: None })
    }

    /// The wire's turn: delivers some or all of what `socket` has written.
    pub fn transmit(&mut self, socket: Socket) {
        let (from, to) = (self.network.host(socket), self.network.remote_host(socket));
        if self.network.ends[socket.0].travelling.is_empty() || !self.network.passes(from, to) {
            return;
        }
        let (near, far) = (&self.network.ends[socket.0], &self.network.ends[socket.other().0]);
        if !far.is_open || far.is_reset || near.is_reset {
            if !near.is_open || near.is_reset {
                self.network.ends[socket.0].travelling.clear();
            } else if self.network.passes(to, from) {
                self.reset(socket);
            }
            return;
        }
        while let Some((written, mut bytes)) = self.network.ends[socket.0].travelling.pop_front() {
            let is_split = self.shape.fragments && self.dice.one_in(4);
            if is_split && bytes.len() > 1 {
                let rest = bytes.split_off(1 + self.dice.below(bytes.len() - 1));
                self.network.ends[socket.0].travelling.push_front((written, rest));
            }
            let arrival = self.arrive(socket.other(), written);
            if bytes.is_empty() {
                arrival.ending.get_or_insert(Ending::Closed);
            } else if arrival.bytes.is_empty() {
                arrival.bytes = bytes;
            } else {
                arrival.bytes.append(&mut bytes);
            }
            if is_split {
                return self.set_off(socket);
            }
        }
    }
}
