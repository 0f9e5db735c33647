//! The event loops. A turn follows `runtime::event_loop`, and comes only when a real one would:
//! on input, on a ring, or at the deadline.

use std::net::SocketAddr;

use zabra::clock::Uptime;
use zabra::config::ServerId;
use zabra::frontend::Frontend;
use zabra::message::{SocketId, SocketOp};

use super::process::Process;
use crate::world::agenda::Thread;
use crate::world::network::{Ending, Host, Socket};
use crate::world::{Env, Seen};

/// A loop that asks for this many turns in a row, with no input, is spinning.
const MAX_IDLE_TURNS: u32 = 2000;

/// What a driver keeps for a socket.
struct Attached {
    socket: Socket,
    id: SocketId,
    is_peer: bool,
    is_receiving: bool,
    sending: Option<Vec<u8>>,
}

pub struct Loop {
    pub frontend: Frontend,
    sockets: Vec<Attached>,
    idle_turns: u32,
}

impl Loop {
    pub fn new(frontend: Frontend) -> Self {
        Self { frontend, sockets: Vec::new(), idle_turns: 0 }
    }
}

/// Returns whether the driver will have something to report at once.
fn carry_out(sockets: &mut Vec<Attached>, is_peer: bool, op: SocketOp, env: &mut Env) -> bool {
    let (SocketOp::Send(id, _) | SocketOp::SetReceiving(id, _) | SocketOp::Close(id)) = op;
    let index = sockets.iter().position(|it| it.id == id && it.is_peer == is_peer);
    let index = index.expect("bad socket use: the socket is closed");
    let attached = &mut sockets[index];
    match op {
        SocketOp::Send(_, mut bytes) => {
            assert!(attached.sending.is_none(), "bad socket use: two sends are under way");
            env.write(attached.socket, bytes.clone());
            bytes.clear();
            attached.sending = Some(bytes);
            env.has_room(attached.socket)
        }
        SocketOp::SetReceiving(_, is_on) => {
            attached.is_receiving = is_on;
            if !is_on {
                env.coverage.count(Seen::ReceivingPaused);
            }
            is_on
        }
        SocketOp::Close(_) => {
            env.close(sockets.remove(index).socket);
            false
        }
    }
}

impl Process {
    pub fn turn(&mut self, index: usize, env: &mut Env) {
        if index >= self.loops.len() {
            return;
        }
        env.coverage.count(Seen::Turn);
        let now = self.clock.read(env.agenda.now);
        self.loops[index].frontend.set_time(now);
        if index == 0 {
            self.replica.set_time(now);
        }
        self.loops[index].idle_turns += 1;
        self.poll_sockets(index, env);
        self.read_letters(index, env);

        let mut has_events = false;
        let has_news_for_replica = self.loops[index].frontend.turn();
        if index == 0 {
            has_events = self.turn_replica(env);
            for (other, port) in self.exchange.ports.iter().enumerate().skip(1) {
                if !port.deliveries.is_empty() {
                    self.ring(Thread::Loop(other as u8), env);
                }
            }
            if !self.exchange.ports[0].deliveries.is_empty() {
                self.loops[0].frontend.turn();
            }
        } else if has_news_for_replica {
            self.ring(Thread::Loop(0), env);
        }
        let Loop { frontend, sockets, .. } = &mut self.loops[index];
        for op in frontend.ops.drain(..) {
            has_events |= carry_out(sockets, false, op, env);
        }
        self.sleep(index, has_events, now.uptime, env);
    }

    fn sleep(&mut self, index: usize, has_events: bool, now: Uptime, env: &mut Env) {
        let mut deadline = self.loops[index].frontend.deadline();
        if index == 0 {
            let has_input = self.exchange.ports.iter().any(|port| !port.submissions.is_empty());
            deadline = deadline.min(if has_input { now } else { self.replica.deadline() });
        }
        let thread = Thread::Loop(index as u8);
        if has_events || deadline <= now {
            let is_spinning = self.loops[index].idle_turns > MAX_IDLE_TURNS;
            assert!(!is_spinning, "busy loop: loop {index} of server {} never sleeps", self.number);
            self.ring(thread, env);
        } else {
            self.loops[index].idle_turns = 0;
            env.agenda.wake_at(self.actor(thread), self.clock.time_of(deadline));
        }
    }

    fn poll_sockets(&mut self, index: usize, env: &mut Env) {
        let (Loop { frontend, sockets, idle_turns }, replica) =
            (&mut self.loops[index], &mut self.replica);
        for Attached { socket, id, is_peer, is_receiving, sending } in sockets {
            if let Some(buffer) = sending.take_if(|_| env.has_room(*socket)) {
                if *is_peer { replica.on_sent(*id, buffer) } else { frontend.on_sent(*id, buffer) }
            }
            let Some(arrival) = is_receiving.then(|| env.read(*socket)).flatten() else { continue };
            *idle_turns = 0;
            match (*is_peer, &arrival.bytes[..]) {
                (_, []) => {}
                (true, bytes) => replica.on_received(*id, bytes),
                (false, bytes) => frontend.on_received(*id, bytes),
            }
            match (*is_peer, arrival.ending) {
                (_, None) => {}
                (true, Some(_)) => replica.on_disconnected(*id),
                (false, Some(Ending::Closed)) => frontend.on_ended(*id),
                (false, Some(Ending::Reset)) => frontend.on_failed(*id),
            }
        }
    }

    fn read_letters(&mut self, index: usize, env: &mut Env) {
        let me = self.actor(Thread::Loop(index as u8));
        let mut backlog = std::mem::take(&mut env.network.listeners[self.number].backlog);
        let mut sockets: Vec<_> = backlog
            .extract_if(.., |socket| env.network.owner(*socket) == me)
            .map(|socket| (socket, None))
            .collect();
        env.network.listeners[self.number].backlog = backlog;
        if index == 0 {
            for (peer, dialer) in (0..).zip(&mut self.dialers) {
                sockets.extend(dialer.connected.drain(..).map(|it| (it, Some(ServerId(peer)))));
            }
            self.files.results.drain(..).for_each(|result| self.replica.on_file_result(result));
        }
        for (socket, dialled) in sockets {
            let address = SocketAddr::from(([127, 0, 0, 1], socket.0 as u16));
            let is_peer = matches!(env.network.remote_host(socket), Host::Server(_));
            let id = match is_peer {
                true => self.replica.on_connected(address, dialled),
                false => self.loops[index].frontend.on_connected(address),
            };
            let attached = Attached { socket, id, is_peer, is_receiving: true, sending: None };
            self.loops[index].sockets.push(attached);
            // Bytes may have arrived before the socket was taken in.
            env.ring(me);
        }
    }

    fn turn_replica(&mut self, env: &mut Env) -> bool {
        if self.told_flushed != self.log.flushed {
            self.told_flushed = self.log.flushed;
            self.replica.on_flushed(self.told_flushed);
        }
        if let Err(stop) = self.replica.turn() {
            panic!("server stopped: server {} says: {stop}", self.number);
        }
        let is_installed = self.hand_out_work(env);
        let state = self.exchange.read();
        if self.applied != state.zxid() && !state.is_imported() {
            self.applied = state.zxid();
            env.on_applied(self.number, self.applied);
        }
        if is_installed && !state.is_imported() {
            env.compare_contents(self.number, &state);
        }
        let mut has_events = false;
        for op in self.replica.work.sockets.drain(..) {
            has_events |= carry_out(&mut self.loops[0].sockets, true, op, env);
        }
        has_events
    }
}
