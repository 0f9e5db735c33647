//! The peer protocol: whatever a member or a stranger sends, a server goes on or exits with a reason.
//!
//! Three real servers talk through relays that hold the ensemble's secret. So each role is reached
//! by the real protocol, and a relay can then lose, alter or invent messages under valid checksums.

use std::collections::VecDeque;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;
use zabra::config::{Membership, Role, ServerId};
use zabra::message::{SocketId, SocketOp};
use zabra::proto::Put;
use zabra::replica::storage::Disks;
use zabra::zab::Message;
use zabra::zab::link::{Identity, Link, LinkEvent};
use zabra_wal::MemDisk;

use super::clients::{ADDRESS, Clients};
use super::input::Input;
use super::lies::Overheard;
use super::server::{SECRET, Server, empty_disks, standalone_config};

const IDS: [ServerId; 3] = [ServerId(1), ServerId(2), ServerId(3)];
/// The hearer and the speaker at each end of a relay. An end's twin is at its index ^ 1.
const ENDS: [(usize, usize); 6] = [(0, 2), (2, 0), (1, 2), (2, 1), (0, 1), (1, 0)];
/// Servers that were lied to may argue for ever, so the exchange after one action is cut off.
const MAX_ROUNDS: usize = 24;

/// A relay's link to one server, on which it poses as another.
struct End {
    socket: SocketId,
    identity: Identity,
    link: Link,
    /// What the other server has said, and this one has not heard.
    waiting: VecDeque<Message>,
    is_held: bool,
}

struct Ensemble {
    membership: Membership,
    is_cramped: bool,
    /// `None` for one that has exited.
    servers: [Option<(Server, Clients)>; 3],
    disks: [Disks<MemDisk>; 3],
    ends: [Option<End>; 6],
    overheard: [Overheard; 3],
}

pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let mut ensemble = Ensemble::new(input);
    ensemble.exchange(MAX_ROUNDS - input.below(MAX_ROUNDS));
    for (server, clients) in ensemble.servers.iter_mut().flatten() {
        clients.open_session(server);
    }
    ensemble.exchange(MAX_ROUNDS - input.below(MAX_ROUNDS));
    while !input.is_empty() {
        ensemble.act(input);
        ensemble.exchange(input.pick(&[MAX_ROUNDS, MAX_ROUNDS, MAX_ROUNDS, 0, 0, 1, 2, 3]));
    }
}

fn ends_of(index: usize) -> impl Iterator<Item = usize> {
    (0..ENDS.len()).filter(move |&end| ENDS[end].0 == index)
}

impl Ensemble {
    fn new(input: &mut Input<'_>) -> Self {
        let mut membership = Membership::unaddressed(IDS);
        if input.rarely() {
            membership.members.entry(IDS[0]).and_modify(|member| member.role = Role::Observer);
        }
        let mut ensemble = Self {
            membership,
            is_cramped: input.flag(),
            servers: Default::default(),
            disks: IDS.map(|_| empty_disks()),
            ends: Default::default(),
            overheard: Default::default(),
        };
        (0..IDS.len()).for_each(|index| ensemble.start(index));
        (0..ENDS.len()).step_by(2).for_each(|end| ensemble.connect(end));
        ensemble
    }

    fn start(&mut self, index: usize) {
        let mut config = standalone_config();
        (config.id, config.standalone) = (IDS[index], false);
        config.membership = self.membership.clone();
        let started = Server::start(config, self.disks[index].clone(), self.is_cramped);
        self.servers[index] = started.ok().map(|server| (server, Clients::default()));
    }

    fn halt(&mut self, index: usize) {
        if let Some((server, _)) = self.servers[index].take() {
            server.cut_power();
        }
        ends_of(index).for_each(|end| self.disconnect(end));
    }

    fn connect(&mut self, end: usize) {
        self.disconnect(end);
        for end in [end, end ^ 1] {
            let (hearer, speaker) = ENDS[end];
            let Some((server, _)) = &mut self.servers[hearer] else { return self.disconnect(end) };
            let dials = |from: usize, to: usize| (from > to).then_some(IDS[to]);
            let socket = server.replica.on_connected(ADDRESS, dials(hearer, speaker));
            let membership = self.membership.clone();
            let identity =
                Identity { id: IDS[speaker], membership, is_dynamic: false, secret: SECRET.into() };
            let link = Link::new(&identity, dials(speaker, hearer), [0; 16]);
            let waiting = VecDeque::new();
            self.ends[end] = Some(End { socket, identity, link, waiting, is_held: false });
        }
    }

    fn disconnect(&mut self, end: usize) {
        for end in [end, end ^ 1] {
            if let Some(End { socket, .. }) = self.ends[end].take()
                && let Some((server, _)) = &mut self.servers[ENDS[end].0]
            {
                server.replica.on_disconnected(socket);
            }
        }
    }

    fn act(&mut self, input: &mut Input<'_>) {
        let index = input.below(ENDS.len());
        let hearer = ENDS[index].0;
        match (input.below(24), &mut self.servers[hearer], &mut self.ends[index]) {
            (0..6, Some((server, clients)), _) => clients.act(server, input),
            (6..12, Some((server, _)), Some(end)) => {
                let overheard = &mut self.overheard[index / 2];
                if let Some(lie) = overheard.lie(input, server) {
                    overheard.note(&lie);
                    end.waiting.insert(input.below(end.waiting.len() + 1), lie);
                }
            }
            (12 | 13, Some((server, clients)), Some(end)) => {
                // A client's request goes out, and a false answer is committed before the true one.
                clients.act(server, input);
                if clients.settle(server).is_err() {
                    return self.halt(hearer);
                }
                end.waiting.extend(self.overheard[index / 2].commit_lies(input, server));
            }
            (14, _, Some(end)) => end.is_held ^= true,
            (15, _, Some(end)) => {
                let mut body = Vec::new();
                end.waiting.pop_front().inspect(|message| message.encode(&mut body));
                if input.flag() {
                    input.mangle(&mut body);
                    put_frame(&mut end.link.output, &body);
                }
            }
            (16, _, Some(end)) => input.mangle(&mut end.link.output),
            (17, Some((server, _)), _) => greet_as_stranger(input, server),
            (18, Some((server, _)), _) if input.rarely() => server.replica.retire(),
            (18, Some((server, _)), _) if input.rarely() => drop(server.replica.hand_over(None)),
            (18, Some((server, _)), _) => server.is_disk_stalled ^= true,
            (19, _, Some(_)) => self.disconnect(index),
            (20 | 21, ..) => {
                let time = Duration::from_millis(8 << input.below(12));
                self.servers.iter_mut().flatten().for_each(|(server, _)| server.pass_time(time));
            }
            (22, ..) | (_, None, _) => {
                self.halt(hearer);
                if input.flag() {
                    self.disks[hearer] = empty_disks();
                }
                self.start(hearer);
                ends_of(hearer).for_each(|end| self.connect(end));
            }
            _ => self.connect(index),
        }
    }

    /// Lets each server hear and speak, until all are quiet or `rounds` are over.
    fn exchange(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let speakers = (0..IDS.len()).filter(|&index| self.run_server(index)).count();
            if speakers == 0 {
                return;
            }
        }
    }

    /// Returns whether it did anything with its peers' sockets.
    fn run_server(&mut self, index: usize) -> bool {
        let Some((server, clients)) = &mut self.servers[index] else { return false };
        for end in ends_of(index) {
            let Some(End { socket, link, waiting, is_held, .. }) = &mut self.ends[end] else {
                continue;
            };
            if link.peer().is_some() && !*is_held {
                for message in waiting.drain(..) {
                    self.overheard[end / 2].note(&message);
                    link.send(&message);
                }
            }
            if !link.output.is_empty() {
                server.replica.on_received(*socket, &std::mem::take(&mut link.output));
            }
        }
        if clients.settle(server).is_err() {
            self.halt(index);
            return true;
        }
        let ops = std::mem::take(&mut server.replica.work.sockets);
        let has_spoken = !ops.is_empty();
        ops.into_iter().for_each(|op| self.carry_out(index, op));
        has_spoken
    }

    fn carry_out(&mut self, index: usize, op: SocketOp) {
        let (SocketOp::Send(id, _) | SocketOp::SetReceiving(id, _) | SocketOp::Close(id)) = op;
        let is_its_end = |&end: &usize| self.ends[end].as_ref().is_some_and(|end| end.socket == id);
        match (op, ends_of(index).find(is_its_end)) {
            (SocketOp::Send(_, bytes), Some(end)) => self.relay(end, bytes),
            (SocketOp::Close(_), Some(end)) => self.disconnect(end),
            _ => {}
        }
    }

    fn relay(&mut self, index: usize, mut bytes: Vec<u8>) {
        let Ok([Some(end), Some(twin)]) = self.ends.get_disjoint_mut([index, index ^ 1]) else {
            unreachable!("ends come in pairs");
        };
        end.link.receive(&bytes);
        if let Some((server, _)) = &mut self.servers[ENDS[index].0] {
            bytes.clear();
            server.replica.on_sent(end.socket, bytes);
        }
        loop {
            match end.link.next_event(&end.identity) {
                Ok(Some(LinkEvent::Message(_, message))) => twin.waiting.push_back(message),
                Ok(Some(LinkEvent::Established(_))) => {}
                Ok(None) => return,
                Err(_) => return self.disconnect(index),
            }
        }
    }
}

/// Opens a link without the secret, which must not make a peer of the caller.
fn greet_as_stranger(input: &mut Input<'_>, server: &mut Server) {
    let mut hello = b"ZABRALNK".to_vec();
    [1, 1, 3, server.config.id.0].iter().for_each(|&usual| hello.put_i32(input.int(usual as i32)));
    input.rarely_mangle(&mut hello);
    let mut bytes = Vec::new();
    put_frame(&mut bytes, &hello);
    put_frame(&mut bytes, input.bytes());
    // The status of a leader, which would show if it were believed.
    put_frame(&mut bytes, &[0, 0, 0, 0, 99, 0, 2]);
    input.rarely_mangle(&mut bytes);

    let peers = |server: &Server| server.replica.zab().peers().collect::<Vec<_>>();
    let before = peers(server);
    let socket = server.replica.on_connected(ADDRESS, None);
    bytes.chunks(1 + input.below(64)).for_each(|piece| server.replica.on_received(socket, piece));
    assert_eq!(peers(server), before, "a stranger was believed");
}

fn put_frame(out: &mut Vec<u8>, body: &[u8]) {
    out.put_u32(body.len() as u32);
    out.put_u32(!(body.len() as u32));
    out.put_u64(xxh3_64(body));
    out.put_raw(body);
}
