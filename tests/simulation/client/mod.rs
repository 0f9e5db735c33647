//! A client that keeps its session as the Java client does: it pings after a third of the timeout,
//! gives a server up after two thirds in silence, and takes its zxid and watches to the next.

mod call;
mod habit;
mod reconfig;
mod replies;
mod watches;

use std::collections::VecDeque;
use std::time::Duration;

pub use call::{Call, Data, Edit, Path, View, acl_bytes};
pub use habit::{Habit, LOCK};
pub use reconfig::Reconfig;
pub use replies::Reply;
use zabra::proto::{ConnectRequest, Password, SessionId, Zxid, split_frame};

use crate::world::Env;
use crate::world::agenda::{Actor, Time, ms};
use crate::world::network::{Socket, Unreachable};
use watches::Watches;

struct Connection {
    socket: Socket,
    server: usize,
    /// How often the server had stopped listening when this began.
    closings: u32,
    is_open: bool,
    is_closing: bool,
    input: Vec<u8>,
    heard: Time,
    sent: Time,
    pending: VecDeque<Pending>,
}

struct Pending {
    xid: i32,
    call: Call,
    /// The last zxid that any server had applied when the call was sent.
    tip: Zxid,
}

pub struct Client {
    number: usize,
    pub home: Option<usize>,
    timeout: Duration,
    pub habit: Option<Habit>,
    pub session: Option<(SessionId, Password)>,
    pub last_zxid: Zxid,
    last_xid: i32,
    watches: Watches,
    holds_lock: bool,
    connection: Option<Connection>,
    connects_at: Time,
    /// It has no more to do with the ensemble.
    is_gone: bool,
    pub unsent: Vec<Call>,
    pub last_reply: Option<Reply>,
    /// The handshakes that succeeded, and those that said that its session had expired.
    pub connections: u32,
    pub expiries: u32,
}

impl Client {
    pub fn new(number: usize, home: Option<usize>, timeout: Duration) -> Self {
        Self {
            number,
            home,
            timeout,
            habit: None,
            session: None,
            last_zxid: Zxid::ZERO,
            last_xid: 0,
            watches: Watches::default(),
            holds_lock: false,
            connection: None,
            connects_at: Time::ZERO,
            is_gone: false,
            unsent: Vec::new(),
            last_reply: None,
            connections: 0,
            expiries: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        let is_ping = |pending: &Pending| matches!(pending.call, Call::Ping);
        self.unsent.is_empty() && self.connection.iter().flat_map(|it| &it.pending).all(is_ping)
    }

    /// Whether it is connected, or does not mean to be.
    pub fn is_settled(&self) -> bool {
        self.is_gone || self.connection.as_ref().is_some_and(|connection| connection.is_open)
    }

    pub fn holds(&self, session: SessionId) -> bool {
        self.session.is_some_and(|(held, _)| held == session)
    }

    /// Dies without a word, and never returns.
    pub fn vanish(&mut self, env: &mut Env) {
        self.abandon_session(env);
        self.is_gone = true;
    }

    fn abandon_session(&mut self, env: &mut Env) {
        tracing::info!("abandons its session");
        if let Some(connection) = &self.connection {
            env.vanish(connection.socket);
        }
        self.disconnect(env);
        self.forget_session();
    }

    fn forget_session(&mut self) {
        (self.session, self.holds_lock, self.watches) = (None, false, Watches::default());
    }

    fn disconnect(&mut self, env: &mut Env) {
        let Some(connection) = self.connection.take() else { return };
        env.close(connection.socket);
        if let Some((session, _)) = self.session {
            env.oracle.distrust(session);
        }
        if connection.is_closing {
            self.forget_session();
        }
        let longest = if connection.is_open { ms(50) } else { ms(500) };
        self.connects_at = env.agenda.now + env.dice.span(ms(5), longest);
    }

    fn lose_connection(&mut self, cause: &str, env: &mut Env) {
        let Some(Connection { server, closings, is_open, is_closing, .. }) = self.connection else {
            return;
        };
        tracing::info!("loses server {server}: {cause}");
        let has_survived = env.network.listeners[server].closings == closings;
        assert!(
            !(env.shape.keeps_connections && has_survived && is_open && !is_closing),
            "dropped client: client {} lost server {server}, which stayed up: {cause}",
            self.number
        );
        self.disconnect(env);
    }

    pub fn run(&mut self, env: &mut Env) {
        let now = env.agenda.now;
        self.receive(env);
        if self.gives_up_at().is_some_and(|at| now >= at) {
            self.lose_connection("it is silent", env);
        }
        if self.connection.is_none() && !self.is_gone && now >= self.connects_at {
            self.connect(env);
        }
        self.send(env);

        let next = match &self.connection {
            None => (!self.is_gone).then_some(self.connects_at),
            Some(connection) if !connection.is_open || connection.is_closing => self.gives_up_at(),
            Some(connection) => {
                let burst = self.habit.as_ref().map(|habit| habit.next_at);
                let ping = connection.sent + self.timeout / 3;
                burst.into_iter().chain(self.gives_up_at()).chain([ping]).min()
            }
        };
        if let Some(at) = next {
            env.agenda.wake_at(Actor::Client(self.number), at);
        }
    }

    fn gives_up_at(&self) -> Option<Time> {
        let Connection { heard, is_open, .. } = *self.connection.as_ref()?;
        Some(heard + self.timeout * if is_open { 2 } else { 1 } / 3)
    }

    fn connect(&mut self, env: &mut Env) {
        let now = env.agenda.now;
        let server = self.home.unwrap_or_else(|| env.dice.below(env.shape.servers()));
        let socket = match env.connect(Actor::Client(self.number), server) {
            Ok(socket) => socket,
            Err(Unreachable::Refused) => return self.connects_at = now + ms(100),
            Err(Unreachable::NoAnswer) => return self.connects_at = now + self.timeout / 3,
        };
        let (session, password) = self.session.unwrap_or_default();
        let request = ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: self.timeout.as_millis() as i32,
            session,
            password: Some(password),
            read_only: Some(false),
        };
        let mut out = Vec::new();
        request.encode(&mut out);
        env.write(socket, out);
        self.connection = Some(Connection {
            socket,
            server,
            closings: env.network.listeners[server].closings,
            is_open: false,
            is_closing: false,
            input: Vec::new(),
            heard: now,
            sent: now,
            pending: VecDeque::new(),
        });
    }

    fn receive(&mut self, env: &mut Env) {
        let Some(connection) = &mut self.connection else { return };
        let Some(arrival) = env.read(connection.socket) else { return };
        connection.heard = env.agenda.now;
        let mut input = std::mem::take(&mut connection.input);
        input.extend(arrival.bytes);
        let mut handled = 0;
        while self.connection.is_some()
            && let Some(frame) = split_frame(&input[handled..], 4 << 20).expect("a sound length")
        {
            handled += 4 + frame.len();
            self.on_frame(frame, arrival.written, env);
        }
        input.drain(..handled);
        if let Some(connection) = &mut self.connection {
            connection.input = input;
        }
        if arrival.ending.is_some() {
            self.lose_connection("it has closed the connection", env);
        }
    }

    fn send(&mut self, env: &mut Env) {
        let now = env.agenda.now;
        let (Some(connection), Some((session, _))) = (&mut self.connection, self.session) else {
            return;
        };
        if !connection.is_open || connection.is_closing {
            return;
        }
        if let Some(habit) = self.habit.as_mut().filter(|habit| now >= habit.next_at) {
            if habit.is_fickle && env.dice.one_in(80) {
                return self.abandon_session(env);
            }
            self.unsent.extend(habit.burst(now, self.holds_lock, &mut env.dice));
        }
        if self.unsent.is_empty() && now >= connection.sent + self.timeout / 3 {
            self.unsent.push(Call::Ping);
        }
        let mut out = Vec::new();
        for call in self.unsent.drain(..) {
            self.last_xid += 1;
            let xid = self.last_xid;
            tracing::trace!("sends {xid}: {call:?}");
            call.encode(xid, &mut out);
            match &call {
                Call::Ping => {}
                Call::Close => connection.is_closing = true,
                Call::Edit(Edit::Delete { path, .. }) if &**path == LOCK => self.holds_lock = false,
                _ => self.last_reply = None,
            }
            if call.is_write() {
                env.oracle.on_sent(session, xid, &call);
            }
            connection.pending.push_back(Pending { xid, call, tip: env.oracle.tip() });
        }
        if connection.is_closing {
            env.oracle.distrust(session);
        } else if !self.holds_lock {
            env.oracle.release_lock(session);
        }
        if !out.is_empty() {
            connection.sent = now;
            env.write(connection.socket, out);
        }
    }
}
