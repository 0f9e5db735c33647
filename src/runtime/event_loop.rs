//! One core's loop: a driver, a frontend and, on the first core, the replica.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use slotmap::{Key, KeyData, SecondaryMap};

use super::Clock;
use super::clients::Permit;
use super::driver::{Driver, Event, Token};
use super::failure::Failure;
use super::mailbox::{Letter, Mailbox};
use super::peers::Dialers;
use super::tls::{PeerGate, SecureDriver, Socket};
use super::workers::LogHandle;
use crate::clock::{Now, Uptime};
use crate::config::{Membership, ServerId};
use crate::frontend::{Command, Frontend};
use crate::message::{Exchange, SocketId, SocketOp};
use crate::replica::Replica;
use crate::replica::storage::FileJob;

/// Keeps a storm of new connections from delaying those that are there.
const LETTERS_PER_TURN: usize = 256;

/// Whose socket a token names. The mark takes the top bit of an id's index, which is never reached.
#[derive(Clone, Copy)]
#[repr(u64)]
enum Owner {
    Frontend = 0,
    Replica = 1 << 31,
}

impl Owner {
    fn token(self, id: SocketId) -> Token {
        Token(id.data().as_ffi() | self as u64)
    }

    fn of(Token(token): Token) -> (Self, SocketId) {
        let mark = Self::Replica as u64;
        let owner = if token & mark == 0 { Self::Frontend } else { Self::Replica };
        (owner, KeyData::from_ffi(token & !mark).into())
    }
}

/// The replica, with its ways to the threads that work for it.
pub(super) struct ReplicaHost {
    pub replica: Replica,
    pub log: LogHandle,
    pub flushed: u64,
    pub files: flume::Sender<FileJob>,
    pub dialers: Dialers,
    /// Only if the peers' port has TLS.
    pub gate: Option<PeerGate>,
    pub memberships: flume::Sender<Arc<Membership>>,
}

/// What a loop is made of, before it moves to its thread.
pub(super) struct Core {
    pub index: usize,
    pub clock: Clock,
    pub busy_poll: Duration,
    pub exchange: Arc<Exchange>,
    pub mailboxes: Vec<Mailbox>,
    pub letters: crossbeam::channel::Receiver<Letter>,
    pub commands: flume::Sender<(usize, Command)>,
    pub frontend: Frontend,
    pub host: Option<ReplicaHost>,
    pub permits: SecondaryMap<SocketId, Permit>,
}

impl Core {
    pub fn run(&mut self, driver: &mut SecureDriver) -> Result<(), Failure> {
        let mut last_active = Uptime::ZERO;
        loop {
            let (now, had_events) = self.wait(driver, last_active)?;
            if had_events {
                last_active = now.uptime;
            }
            let should_exit = self.read_letters(driver);
            self.turn(driver)?;
            if should_exit {
                return Ok(driver.submit()?);
            }
        }
    }

    fn set_time(&mut self) -> Now {
        let now = self.clock.now();
        self.frontend.set_time(now);
        if let Some(host) = &mut self.host {
            host.replica.set_time(now);
        }
        now
    }

    /// When there is next something to do, if no socket has news and no thread rings.
    fn deadline(&self) -> Uptime {
        let replica_deadline = self.host.as_ref().map(|host| {
            let has_input = host.log.flushed() != host.flushed
                || self.exchange.ports.iter().any(|port| !port.submissions.is_empty());
            if has_input { Uptime::ZERO } else { host.replica.deadline() }
        });
        let own = if self.letters.is_empty() { self.frontend.deadline() } else { Uptime::ZERO };
        own.min(replica_deadline.unwrap_or(Uptime::MAX))
    }

    fn wait(
        &mut self,
        driver: &mut SecureDriver,
        last_active: Uptime,
    ) -> Result<(Now, bool), Failure> {
        let before = self.clock.0.elapsed();
        self.frontend.end_turn(before);
        let mut timeout = self.deadline().saturating_sub(before);
        if before < last_active + self.busy_poll {
            timeout = Duration::ZERO;
        } else if !timeout.is_zero() {
            self.mailboxes[self.index].doorbell.prepare_to_sleep();
            timeout = self.deadline().saturating_sub(before);
        }
        let mut woke = None;
        driver.wait(timeout, |event| {
            woke.get_or_insert_with(|| self.set_time());
            self.on_event(event);
        })?;
        self.mailboxes[self.index].doorbell.awake();
        Ok((woke.unwrap_or_else(|| self.set_time()), woke.is_some()))
    }

    fn on_event(&mut self, event: Event<'_>) {
        let (Event::Received(token, _)
        | Event::Sent(token, _)
        | Event::Ended(token)
        | Event::Failed(token)) = event;
        match (Owner::of(token), &mut self.host) {
            ((Owner::Replica, id), Some(ReplicaHost { replica, .. })) => match event {
                Event::Received(_, bytes) => replica.on_received(id, bytes),
                Event::Sent(_, buffer) => replica.on_sent(id, buffer),
                Event::Ended(_) | Event::Failed(_) => replica.on_disconnected(id),
            },
            ((_, id), _) => match event {
                Event::Received(_, bytes) => self.frontend.on_received(id, bytes),
                Event::Sent(_, buffer) => self.frontend.on_sent(id, buffer),
                Event::Ended(_) => self.frontend.on_ended(id),
                Event::Failed(_) => self.frontend.on_failed(id),
            },
        }
    }

    /// Returns whether the loop should end.
    fn read_letters(&mut self, driver: &mut SecureDriver) -> bool {
        for _ in 0..LETTERS_PER_TURN {
            let Ok(letter) = self.letters.try_recv() else { break };
            let replica = self.host.as_mut().map(|host| &mut host.replica);
            match (letter, replica) {
                (Letter::Client(socket, address, permit), _) => {
                    let id = self.frontend.on_connected(address);
                    self.permits.insert(id, permit);
                    if socket.tls.is_some() {
                        self.frontend.on_secured(id);
                    }
                    self.add(driver, Owner::Frontend.token(id), socket);
                }
                (Letter::Peer { stream, address, dialled }, Some(_)) => match &mut self.host {
                    Some(ReplicaHost { gate: Some(gate), replica, .. }) => {
                        gate.greet(stream, address, dialled, &replica.zab().contacts());
                    }
                    _ => self.add_peer(driver, Some(stream.into()), address, dialled),
                },
                (Letter::Greeted { socket, address, dialled }, _) => {
                    self.add_peer(driver, socket, address, dialled);
                }
                (Letter::File(result), Some(replica)) => replica.on_file_result(result),
                (Letter::Peer { .. } | Letter::File(_), None) => {
                    unreachable!("this loop has no replica")
                }
                (Letter::Errand(errand), replica) => errand(&mut self.frontend, replica),
                (Letter::Exit, _) => return true,
            }
        }
        false
    }

    /// A call whose handshake failed is a link that breaks at once, so that it is made again.
    fn add_peer(
        &mut self,
        driver: &mut SecureDriver,
        socket: Option<Socket>,
        address: SocketAddr,
        dialled: Option<ServerId>,
    ) {
        let host = self.host.as_mut().expect("peers are sent to the replica's loop");
        let token = Owner::Replica.token(host.replica.on_connected(address, dialled));
        match socket {
            Some(socket) => self.add(driver, token, socket),
            None => self.on_event(Event::Failed(token)),
        }
    }

    fn add(&mut self, driver: &mut SecureDriver, token: Token, Socket { stream, tls }: Socket) {
        if driver.add(token, stream).is_err() {
            self.on_event(Event::Failed(token));
        } else if let Some(tls) = tls {
            let (owner, id) = Owner::of(token);
            let is_client = matches!(owner, Owner::Frontend);
            if is_client && let Some(subject) = &tls.subject {
                self.frontend.on_certificate(id, subject);
            }
            driver.secure(token, tls.connection, is_client, |event| self.on_event(event));
        }
    }

    fn turn(&mut self, driver: &mut SecureDriver) -> Result<(), Failure> {
        let has_news_for_replica = self.frontend.turn();
        if let Some(host) = &mut self.host {
            host.turn(driver)?;
            for (port, mailbox) in self.exchange.ports.iter().zip(&self.mailboxes).skip(1) {
                if !port.deliveries.is_empty() {
                    mailbox.doorbell.ring();
                }
            }
            if !self.exchange.ports[0].deliveries.is_empty() {
                self.frontend.turn();
            }
        } else if has_news_for_replica {
            self.mailboxes[0].doorbell.ring();
        }
        for op in self.frontend.ops.drain(..) {
            if let SocketOp::Close(id) = op {
                self.permits.remove(id);
            }
            carry_out(driver, Owner::Frontend, op);
        }
        for command in self.frontend.take_commands() {
            self.commands.send((self.index, command)).ok();
        }
        Ok(())
    }
}

impl ReplicaHost {
    fn turn(&mut self, driver: &mut SecureDriver) -> Result<(), Failure> {
        let flushed = self.log.flushed();
        if flushed != self.flushed {
            self.flushed = flushed;
            self.replica.on_flushed(flushed);
        }
        self.replica.turn()?;
        let work = &mut self.replica.work;
        self.log.submit(&mut work.log);
        work.sockets.drain(..).for_each(|op| carry_out(driver, Owner::Replica, op));
        work.dial.drain(..).try_for_each(|order| self.dialers.dial(order))?;
        if let Some(membership) = work.membership.take() {
            self.memberships.send(membership).ok();
        }
        for job in work.files.drain(..) {
            self.files.send(job).ok();
        }
        Ok(())
    }
}

fn carry_out(driver: &mut SecureDriver, owner: Owner, op: SocketOp) {
    match op {
        SocketOp::Send(id, bytes) => driver.send(owner.token(id), bytes),
        SocketOp::SetReceiving(id, on) => driver.set_receiving(owner.token(id), on),
        SocketOp::Close(id) => driver.close(owner.token(id)),
    }
}
