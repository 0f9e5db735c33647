//! One core's client connections: handshakes, authentication, ordering, watches and limits.
//!
//! The caller feeds in what the sockets report, calls [`Frontend::turn`], and carries out
//! [`Frontend::ops`]. Reads are answered from the shared state without leaving the core.

mod auth;
mod connection;
mod flow;
mod greeting;
mod local_sessions;
mod notices;
mod report;
mod requests;
mod sampler;
mod settings;
mod watches;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;
use slotmap::SlotMap;

pub use auth::{LoginDelegate, LoginJob, LoginOutcome};
pub use greeting::Command;
pub use report::{ConnectionReport, Latencies, Latest, Summary, Traffic, WatchReport};
pub use sampler::{Sample, Sampler};
pub use settings::{Limits, Settings};
pub use watches::Kinds;

use crate::clock::{Now, Uptime, tick_after};
use crate::message::{Exchange, ExchangeHandle, Port, SocketId, SocketOp, Submission};
use crate::proto::{SessionId, Zxid};
use crate::state::{Listings, State};
use crate::tree::IdMap;
use connection::{BufferPool, Connection, Phase};
use watches::Watches;

/// A closed connection's watches are removed this many a turn, so that millions stall nobody.
const UNWATCHED_PER_TURN: usize = 10_000;
/// Clients that are turned away come back at once, so the log takes only so many a tick.
const COMPLAINTS_PER_TICK: u32 = 4;

/// Why serving a connection stopped.
enum Halt {
    ForInput,
    /// Until it reads its replies.
    ForClient,
    ForReplica,
    /// Until one of the frontend's totals falls, or a lease comes.
    ForFrontend,
    /// It has had its share of this turn.
    ForOthers,
    Done,
    Refused(String),
}

/// What all connections together hold, against [`Limits`].
#[derive(Default)]
struct Totals {
    input_bytes: usize,
    output_bytes: usize,
    in_flight_bytes: usize,
}

/// The parts of a frontend that serving any one connection uses.
struct Common {
    settings: Settings,
    now: Now,
    started: Uptime,
    random: ChaCha20Rng,
    generation: u64,
    lease: Option<Uptime>,
    /// There is no leader, and no lease is needed: clients know that what they read may be stale.
    is_read_only: bool,
    is_stopping: bool,
    watches: Watches,
    listings: Listings,
    pool: BufferPool,
    totals: Totals,
    traffic: Traffic,
    latencies: Latencies,
    /// Requests that this turn has answered without the replica.
    answered_at_once: u32,
    sampler: Option<Sampler>,
    submission: Submission,
    commands: Vec<Command>,
    login_delegate: Option<LoginDelegate>,
    complaints: u32,
    /// Connections to serve, to flush, and to try again once `should_retry` is set.
    ready: VecDeque<SocketId>,
    touched: Vec<SocketId>,
    waiting: Vec<SocketId>,
    should_retry: bool,
}

pub struct Frontend {
    common: Common,
    exchange: ExchangeHandle,
    port: usize,
    connections: SlotMap<SocketId, Connection>,
    by_session: IdMap<SessionId, SocketId>,
    unwatching: Vec<SocketId>,
    hearers: Vec<SocketId>,
    next_tick: Uptime,
    /// The replica may be waiting for room in the queue of deliveries.
    has_made_room: bool,
    /// For the caller to drain after each turn.
    pub ops: Vec<SocketOp>,
}

impl Frontend {
    /// `seed` must be secret: session passwords come from it.
    pub fn new(
        settings: Settings,
        exchange: Arc<Exchange>,
        port: usize,
        seed: [u8; 32],
        now: Now,
    ) -> Self {
        let watches = Watches::new(*exchange.read().tree().hasher());
        let common = Common {
            settings,
            now,
            started: now.uptime,
            random: ChaCha20Rng::from_seed(seed),
            generation: 0,
            lease: None,
            is_read_only: false,
            is_stopping: false,
            watches,
            listings: Listings::default(),
            pool: BufferPool::default(),
            totals: Totals::default(),
            traffic: Traffic::default(),
            latencies: Latencies::default(),
            answered_at_once: 0,
            sampler: None,
            submission: Submission::default(),
            commands: Vec::new(),
            login_delegate: None,
            complaints: 0,
            ready: VecDeque::new(),
            touched: Vec::new(),
            waiting: Vec::new(),
            should_retry: false,
        };
        Self {
            common,
            exchange: Arc::new(exchange.into()),
            port,
            connections: SlotMap::with_key(),
            by_session: IdMap::default(),
            unwatching: Vec::new(),
            hearers: Vec::new(),
            next_tick: now.uptime,
            has_made_room: false,
            ops: Vec::new(),
        }
    }

    /// Call before feeding in a turn's inputs.
    pub fn set_time(&mut self, now: Now) {
        self.common.now = now;
    }

    pub fn on_connected(&mut self, address: SocketAddr) -> SocketId {
        let Common { settings, now, .. } = &self.common;
        let mut connection = Connection::new(address, settings.skip_acl, *now);
        self.common.judge(&mut connection);
        self.connections.insert(connection)
    }

    pub fn on_received(&mut self, id: SocketId, bytes: &[u8]) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.input.append(bytes, &mut self.common.pool);
            self.common.schedule(id, connection);
        }
    }

    pub fn on_sent(&mut self, id: SocketId, buffer: Vec<u8>) {
        self.common.pool.put(buffer);
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.sending = None;
        self.common.should_retry = true;
        if !connection.input.pending().is_empty() {
            self.common.schedule(id, connection);
        }
        self.common.touch(id, connection);
    }

    /// The client will send no more. What it has sent is still answered.
    pub fn on_ended(&mut self, id: SocketId) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.input.has_ended = true;
            self.common.schedule(id, connection);
        }
    }

    /// The socket is broken. Requests that arrived just before, such as a close, still count.
    pub fn on_failed(&mut self, id: SocketId) {
        if self.connections.get(id).is_some_and(|connection| connection.is_ready) {
            self.serve_locked(&Arc::clone(&self.exchange), id);
        }
        self.close(id);
    }

    /// Serves all that can be served. Returns whether the replica has something new to do.
    pub fn turn(&mut self) -> bool {
        let exchange = Arc::clone(&self.exchange);
        let port = &exchange.ports[self.port];
        self.take_deliveries(port);
        if self.common.now.uptime >= self.next_tick {
            self.common.complaints = 0;
            self.common.sampler.take_if(|sampler| self.common.now.uptime > sampler.until);
            self.common.should_retry = true;
            let due = self.close_timed_out();
            self.next_tick = tick_after(self.common.now.uptime, self.common.settings.tick, due);
        }
        if std::mem::take(&mut self.common.should_retry) {
            for id in std::mem::take(&mut self.common.waiting) {
                let Some(connection) = self.connections.get_mut(id) else { continue };
                connection.is_waiting = false;
                self.common.schedule(id, connection);
            }
        }
        for _ in 0..self.common.ready.len() {
            if let Some(id) = self.common.ready.pop_front() {
                self.serve_locked(&exchange, id);
            }
        }

        while let Some(id) = self.common.touched.pop() {
            self.flush_connection(id);
        }
        self.unwatching.retain(|&id| !self.common.watches.forget(id, UNWATCHED_PER_TURN));
        self.hand_over(port) | std::mem::take(&mut self.has_made_room)
    }

    /// When the next turn is due, even if nothing happens.
    pub fn deadline(&self) -> Uptime {
        let Common { now, ready, waiting, should_retry, submission, .. } = &self.common;
        let has_work = !ready.is_empty()
            || !self.unwatching.is_empty()
            || (*should_retry && !waiting.is_empty())
            || !self.exchange.ports[self.port].deliveries.is_empty();
        if has_work {
            now.uptime
        } else if submission.is_empty() {
            self.next_tick
        } else {
            // The replica's queue is full, and the replica does not say when it has room.
            now.uptime + Duration::from_millis(1)
        }
    }

    fn take_deliveries(&mut self, port: &Port) {
        let queued = port.deliveries.len();
        self.has_made_room |= queued > port.deliveries.capacity() / 2;
        for _ in 0..queued {
            let Some(mut delivery) = port.deliveries.pop() else { break };
            delivery.drain(|notice, bytes| self.on_notice(notice, bytes));
            port.recycle(delivery);
        }
    }

    fn serve_locked(&mut self, exchange: &Exchange, id: SocketId) {
        let (state, port) = (exchange.read(), &exchange.ports[self.port]);
        self.take_deliveries(port);
        self.serve_connection(id, &state);
        let is_watching = self.common.watches.count() > 0;
        if port.is_watching.load(Relaxed) != is_watching {
            port.is_watching.store(is_watching, Relaxed);
        }
    }

    fn serve_connection(&mut self, id: SocketId, state: &State) {
        let common = &mut self.common;
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.is_ready = false;
        let halt = match connection.phase {
            Phase::Greeting => common.greet(id, connection, state),
            Phase::Open => common.serve(id, connection, state),
            Phase::Attaching { .. } | Phase::Upgrading | Phase::Commanded | Phase::Finishing => {
                Halt::ForReplica
            }
        };
        match halt {
            Halt::ForInput if !connection.input.has_ended => {}
            Halt::ForClient | Halt::ForReplica => {}
            Halt::ForFrontend => common.wait(id, connection),
            Halt::ForOthers => common.schedule(id, connection),
            Halt::ForInput | Halt::Done => connection.phase = Phase::Finishing,
            Halt::Refused(reason) => {
                common.complain(connection, &reason);
                connection.phase = Phase::Finishing;
            }
        }
        common.touch(id, connection);
        // The watches of a closed connection go gradually, and then the total is judged again.
        if self.unwatching.is_empty()
            && let Some(greediest) =
                common.watches.greediest_beyond(common.settings.limits.watch_bytes)
        {
            self.refuse(greediest, "watches take too much memory, and it has most");
        }
    }

    /// Returns whether anything was queued.
    fn hand_over(&mut self, port: &Port) -> bool {
        let common = &mut self.common;
        if common.submission.is_empty() || port.submissions.is_full() {
            return false;
        }
        let mut submission = common.submission.take();
        (submission.generation, submission.submitted) = (common.generation, common.now.uptime);
        port.submissions.push(submission).expect("this is the only sender");
        true
    }

    /// The four-letter words that have arrived.
    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.common.commands)
    }

    /// Sends the answer to a [`Command`], and closes its connection.
    pub fn answer(&mut self, id: SocketId, text: Vec<u8>) {
        if let Some(connection) = self.connections.get_mut(id) {
            (connection.output, connection.phase) = (text, Phase::Finishing);
            self.common.traffic.sent += 1;
            self.common.schedule(id, connection);
        }
    }

    /// Takes no more requests, and closes each connection once those it has are answered.
    pub fn stop(&mut self) {
        self.common.is_stopping = true;
        for (id, connection) in &mut self.connections {
            self.common.schedule(id, connection);
        }
    }

    pub fn has_sessions(&self) -> bool {
        !self.by_session.is_empty()
    }
}

impl Common {
    fn schedule(&mut self, id: SocketId, connection: &mut Connection) {
        if !std::mem::replace(&mut connection.is_ready, true) {
            self.ready.push_back(id);
        }
    }

    /// Call after any change to the connection's output.
    fn touch(&mut self, id: SocketId, connection: &mut Connection) {
        let unsent = connection.unsent_bytes();
        let counted = std::mem::replace(&mut connection.counted_output, unsent);
        self.totals.output_bytes = self.totals.output_bytes + unsent - counted;
        if !std::mem::replace(&mut connection.is_touched, true) {
            self.touched.push(id);
        }
    }

    fn wait(&mut self, id: SocketId, connection: &mut Connection) {
        if !std::mem::replace(&mut connection.is_waiting, true) {
            self.waiting.push(id);
        }
    }

    #[inline]
    fn charge(&mut self, connection: &mut Connection, bytes: usize) {
        connection.outstanding += 1;
        connection.in_flight_bytes += bytes;
        self.totals.in_flight_bytes += bytes;
    }

    fn count_requests(&mut self, connection: &mut Connection, count: u32) {
        connection.heard = self.now.uptime;
        connection.traffic.received += u64::from(count);
        self.traffic.received += u64::from(count);
    }

    fn count_replies(
        &mut self,
        connection: &mut Connection,
        count: u32,
        latency: Duration,
        zxid: Zxid,
    ) {
        if count > 0 {
            let replies = Traffic::of_replies(count, latency);
            connection.traffic.add(&replies);
            self.traffic.add(&replies);
            let replied_unix_ms = self.now.unix_ms;
            connection.latest = Latest { zxid, replied_unix_ms, latency, ..connection.latest };
        }
    }

    fn may_complain(&mut self) -> bool {
        self.complaints += 1;
        self.complaints <= COMPLAINTS_PER_TICK
    }

    fn complain(&mut self, connection: &Connection, reason: &str) {
        if self.may_complain() {
            tracing::warn!("closing the connection from {}: {reason}", connection.address);
        }
    }
}
