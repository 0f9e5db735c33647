//! One run: servers and clients, and the time, network and judge that they share.

pub mod agenda;
mod coverage;
pub mod dice;
mod ending;
pub mod log;
mod members;
pub mod network;
pub mod shape;

use std::time::Duration;

pub use coverage::{Coverage, Seen};
use zabra::config::Membership;

use crate::client::{Call, Client, Reply};
use crate::oracle::Oracle;
use crate::server::Server;
use agenda::{Actor, Agenda, Thread, Time, ms};
use dice::Dice;
use network::{Listener, Network, Socket};
use shape::Shape;

/// Whatever should happen once nothing is in its way has this long.
const PATIENCE: Duration = ms(30_000);

/// All that a server or a client may touch outside itself.
pub struct Env {
    pub shape: Shape,
    pub dice: Dice,
    pub agenda: Agenda,
    pub network: Network,
    pub oracle: Oracle,
    pub coverage: Coverage,
}

impl Env {
    pub fn log_options(&mut self) -> zabra_wal::Options {
        let segment_bytes = self.shape.segment_bytes;
        zabra_wal::Options {
            salt: u64::from_le_bytes(self.dice.bytes()),
            min_segment_bytes: segment_bytes,
            max_segment_bytes: 2 * segment_bytes,
            max_spare_bytes: 4 * segment_bytes,
        }
    }

    /// Wakes a thread that may be asleep.
    pub fn ring(&mut self, actor: Actor) {
        self.agenda.wake_in(actor, self.dice.delay(self.shape.waking));
    }
}

pub struct World {
    pub env: Env,
    pub servers: Vec<Server>,
    pub clients: Vec<Client>,
    /// All that any client has asked for, whatever came of it.
    asked_memberships: Vec<Membership>,
}

impl World {
    /// The servers have empty disks, and all but joiners start within the first milliseconds.
    pub fn new(shape: Shape, dice: Dice) -> Self {
        let mut env = Env {
            oracle: Oracle::new(&shape),
            shape,
            dice,
            agenda: Agenda::default(),
            network: Network::default(),
            coverage: Coverage::default(),
        };
        let servers: Vec<_> = (0..env.shape.servers()).map(Server::new).collect();
        for server in 0..servers.len() {
            env.network.listeners.push(Listener { has_power: true, ..Listener::default() });
            let delay = env.dice.span(ms(1), ms(20));
            if server < env.shape.membership.members.len() {
                env.agenda.wake_in(Actor::Server(server, Thread::Supervisor), delay);
            }
        }
        Self { env, servers, clients: Vec::new(), asked_memberships: Vec::new() }
    }

    pub fn now(&self) -> Time {
        self.env.agenda.now
    }

    /// Lets one actor act. False if none has anything to do before `limit`.
    pub fn step(&mut self, limit: Time) -> bool {
        let actor = self.env.agenda.next(limit);
        log::set_speaker(self.now(), actor);
        match actor {
            Some(Actor::Server(server, thread)) => self.servers[server].run(thread, &mut self.env),
            Some(Actor::Client(client)) => self.clients[client].run(&mut self.env),
            Some(Actor::Wire(socket)) => self.env.transmit(Socket(socket)),
            None => {}
        }
        log::set_speaker(self.now(), None);
        actor.is_some()
    }

    pub fn run_for(&mut self, time: Duration) {
        let limit = self.now() + time;
        while self.step(limit) {}
    }

    /// Returns whether `is_done` came to hold within `time`.
    pub fn run_at_most(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let limit = self.now() + time;
        while !is_done(self) {
            if !self.step(limit) {
                return false;
            }
        }
        true
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, goal: &str, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now();
        assert!(self.run_at_most(PATIENCE, is_done), "no progress: waited in vain until {goal}");
        self.now() - start
    }

    /// The server that leads the latest epoch.
    pub fn leader(&self) -> Option<usize> {
        let epochs = self.servers.iter().filter_map(|it| Some((it.led_epoch()?, it.number)));
        epochs.max().map(|(_, server)| server)
    }

    pub fn all_serve(&self) -> bool {
        self.servers.iter().all(Server::serves)
    }

    pub fn await_whole(&mut self) {
        self.run_until("all servers are sound and serve", |world| {
            world.all_serve() && world.servers.iter().all(|server| !server.is_lost)
        });
    }

    /// With a `home`, the client connects to no other server.
    pub fn add_client(&mut self, home: Option<usize>, timeout: Duration) -> usize {
        let number = self.clients.len();
        self.clients.push(Client::new(number, home, timeout));
        self.env.ring(Actor::Client(number));
        number
    }

    /// Has the client send these, together, as soon as it is connected.
    pub fn send(&mut self, client: usize, calls: impl IntoIterator<Item = Call>) {
        self.clients[client].unsent.extend(calls);
        self.env.ring(Actor::Client(client));
    }

    /// `None` if the connection was lost first.
    #[track_caller]
    pub fn call(&mut self, client: usize, call: Call) -> Option<Reply> {
        self.send(client, [call]);
        self.answer(client)
    }

    /// Waits for the reply to the client's last call. `None` if the connection was lost first.
    #[track_caller]
    pub fn answer(&mut self, client: usize) -> Option<Reply> {
        self.run_until("a call ends", |world| world.clients[client].is_idle());
        self.clients[client].last_reply.take()
    }

    /// Runs until the server has sent something to a peer, and spoils it. Clients' bytes are left
    /// alone, since their protocol has no checksum.
    pub fn flip_bit_on_a_link(&mut self, server: usize) {
        let (limit, sockets) = (self.now() + ms(200), self.env.network.peer_sockets(server));
        while !sockets.iter().any(|&it| self.env.flip_bit_in_flight(it)) && self.step(limit) {}
    }
}
