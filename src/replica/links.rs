//! The replica's sockets to its peers, and which of them speaks for each peer.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;
use slotmap::SlotMap;

use super::calls::{Calls, Dial};
use crate::clock::Uptime;
use crate::config::ServerId;
use crate::message::{SocketId, SocketOp};
use crate::zab::link::{Identity, Link, LinkError, LinkEvent};
use crate::zab::{Message, Zab};

/// Bulk data is taken only while less than this waits, so a heartbeat waits behind no more.
const BULK_BYTES: usize = 256 * 1024;
/// Callers that have not proved themselves yet. One more displaces the oldest.
const MAX_STRANGERS: usize = 64;
/// A refused peer calls again many times a second, and is logged once in this long.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

struct Socket {
    link: Link,
    address: SocketAddr,
    dialled: Option<ServerId>,
    heard: Uptime,
    /// When the send under way began.
    sending: Option<Uptime>,
    spare: Vec<u8>,
}

pub(super) struct Links {
    identity: Identity,
    sockets: SlotMap<SocketId, Socket>,
    by_peer: BTreeMap<ServerId, SocketId>,
    random: ChaCha20Rng,
    complained: Option<Uptime>,
    pub ops: Vec<SocketOp>,
    calls: Calls,
    /// The sockets or the known servers have changed since the calls were reviewed.
    has_news: bool,
}

impl Links {
    pub fn new(identity: Identity, seed: [u8; 32]) -> Self {
        Self {
            calls: Calls::default(),
            has_news: true,
            identity,
            sockets: SlotMap::with_key(),
            by_peer: BTreeMap::new(),
            random: ChaCha20Rng::from_seed(seed),
            complained: None,
            ops: Vec::new(),
        }
    }

    pub fn open(
        &mut self,
        zab: &mut Zab,
        now: Uptime,
        address: SocketAddr,
        dialled: Option<ServerId>,
    ) -> SocketId {
        let strangers =
            || self.sockets.iter().filter(|(_, s)| s.link.peer().or(s.dialled).is_none());
        if strangers().count() >= MAX_STRANGERS
            && let Some((oldest, _)) = strangers().min_by_key(|(_, socket)| socket.heard)
        {
            self.close(zab, oldest);
        }
        let link = Link::new(&self.identity, dialled, self.random.random());
        let spare = Vec::new();
        let is_needless = dialled.is_some_and(|peer| self.has_socket(peer));
        dialled.inspect(|&peer| self.calls.on_answered(peer));
        let id = self.sockets.insert(Socket {
            link,
            address,
            dialled,
            heard: now,
            sending: None,
            spare,
        });
        if is_needless {
            self.close(zab, id);
        }
        id
    }

    fn has_socket(&self, peer: ServerId) -> bool {
        self.sockets.values().any(|socket| socket.link.peer().or(socket.dialled) == Some(peer))
    }

    pub fn review_calls(&mut self, zab: &Zab, orders: &mut Vec<Dial>) {
        if std::mem::take(&mut self.has_news) {
            let mut calls = std::mem::take(&mut self.calls);
            calls.review(zab, |peer| self.has_socket(peer), orders);
            self.calls = calls;
        }
    }

    pub fn close(&mut self, zab: &mut Zab, id: SocketId) {
        let Some(socket) = self.sockets.remove(id) else { return };
        self.ops.push(SocketOp::Close(id));
        self.has_news = true;
        if let Some(peer) = socket.link.peer()
            && self.by_peer.get(&peer) == Some(&id)
        {
            tracing::info!("the link to server {peer} is down");
            self.by_peer.remove(&peer);
            zab.on_link_down(peer);
        }
    }

    pub fn on_received(&mut self, zab: &mut Zab, now: Uptime, id: SocketId, bytes: &[u8]) {
        let Some(socket) = self.sockets.get_mut(id) else { return };
        socket.link.receive(bytes);
        if let Some(peer) = socket.link.peer() {
            socket.heard = now;
            zab.on_heard(peer);
        }
        loop {
            match self.sockets[id].link.next_event(&self.identity) {
                Ok(None) => return,
                Ok(Some(LinkEvent::Message(peer, message))) => {
                    self.has_news |= matches!(message, Message::View(_));
                    zab.on_message(peer, message);
                }
                Ok(Some(LinkEvent::Established(peer))) => {
                    if let Some(&former) = self.by_peer.get(&peer) {
                        // When both have dialled, both keep the call of the higher id.
                        let is_higher = self.identity.id > peer;
                        let is_preferred = |id| self.sockets[id].dialled.is_some() == is_higher;
                        if is_preferred(former) && !is_preferred(id) {
                            return self.close(zab, id);
                        }
                        self.close(zab, former);
                    }
                    tracing::info!("the link to server {peer} is up");
                    self.by_peer.insert(peer, id);
                    self.has_news = true;
                    zab.on_link_up(peer);
                }
                Err(error) => return self.refuse(zab, now, id, &error),
            }
        }
    }

    fn refuse(&mut self, zab: &mut Zab, now: Uptime, id: SocketId, error: &LinkError) {
        if self.complained.is_none_or(|at| now >= at + COMPLAINT_INTERVAL) {
            self.complained = Some(now);
            tracing::warn!("closing the link with {}: {error}", self.sockets[id].address);
        }
        self.close(zab, id);
    }

    pub fn on_sent(&mut self, id: SocketId, buffer: Vec<u8>) {
        if let Some(socket) = self.sockets.get_mut(id) {
            socket.sending = None;
            if buffer.capacity() <= 8 * BULK_BYTES {
                socket.spare = buffer;
            }
        }
    }

    pub fn send(&mut self, to: ServerId, message: &Message) {
        if let Some(&id) = self.by_peer.get(&to) {
            self.sockets[id].link.send(message);
        }
    }

    pub fn pull_bulk(&mut self, zab: &mut Zab) {
        for (&peer, &id) in &self.by_peer {
            let link = &mut self.sockets[id].link;
            while link.output.len() < BULK_BYTES
                && let Some(message) = zab.next_bulk(peer)
            {
                link.send(&message);
            }
        }
    }

    pub fn flush(&mut self, now: Uptime) {
        for (id, socket) in &mut self.sockets {
            if socket.sending.is_none() && !socket.link.output.is_empty() {
                socket.sending = Some(now);
                let spare = std::mem::take(&mut socket.spare);
                self.ops
                    .push(SocketOp::Send(id, std::mem::replace(&mut socket.link.output, spare)));
            }
        }
    }

    /// Closes links that carry nothing in one direction or the other.
    pub fn tick(&mut self, zab: &mut Zab, now: Uptime) {
        self.calls.on_tick();
        self.has_news |= self.identity.is_dynamic;
        let timeout = zab.settings().timeout;
        let is_dead = |socket: &Socket| {
            now > socket.heard + 3 * timeout
                || socket.sending.is_some_and(|at| now > at + 20 * timeout)
        };
        let dead: Vec<_> =
            self.sockets.iter().filter(|(_, s)| is_dead(s)).map(|(id, _)| id).collect();
        dead.into_iter().for_each(|id| self.close(zab, id));
    }
}
