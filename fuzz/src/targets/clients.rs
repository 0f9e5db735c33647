//! A few connections to one server, which do whatever the input says.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use zabra::message::{SocketId, SocketOp};
use zabra::proto::{ConnectRequest, ConnectResponse, Put, Reader, SessionId, split_frame};

use super::input::Input;
use super::requests::request;
use super::server::{Exit, Server};

pub const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 4000);
const WORDS: &[u8] = b"confconscrstdirsdumpenvigtmkhashisromntrruoksrstsrvrstatstmkwchcwchpwchs";

#[derive(Default)]
struct Connection {
    socket: SocketId,
    /// What the server has yet to receive.
    unsent: Vec<u8>,
    is_paused: bool,
    has_ended: bool,
    /// The server's send under way, which a deaf client does not let finish.
    arriving: Option<Vec<u8>>,
    is_deaf: bool,
    has_heard: bool,
}

#[derive(Default)]
pub struct Clients {
    connections: [Option<Connection>; 4],
    /// Every session that was granted.
    pub sessions: Vec<ConnectResponse>,
}

impl Clients {
    /// Plays the rest of the input against a server that has no peers.
    pub fn play(&mut self, server: &mut Server, input: &mut Input<'_>) -> Result<(), Exit> {
        self.open_session(server);
        self.settle(server)?;
        while !input.is_empty() {
            match input.below(16) {
                0..10 => self.act(server, input),
                10..13 => {
                    // The next action reaches the server in the same turn.
                    self.act(server, input);
                    continue;
                }
                13 => server.is_disk_stalled ^= true,
                _ => server.pass_time(Duration::from_millis(1 << input.below(16))),
            }
            self.settle(server)?;
        }
        server.is_disk_stalled = false;
        self.settle(server)
    }

    pub fn act(&mut self, server: &mut Server, input: &mut Input<'_>) {
        let index = input.pick(&[0, 0, 0, 0, 1, 1, 2, 3]);
        let Some(connection) = &mut self.connections[index] else {
            let greeting = self.greeting(server, input);
            return self.connect(server, index, greeting);
        };
        match input.below(32) {
            0..26 => connection.unsent.put_bytes(&request(input, server.zxid())),
            26 => {
                let request = request(input, server.zxid());
                (0..input.below(32)).for_each(|_| connection.unsent.put_bytes(&request));
            }
            27 => connection.unsent.put_raw(input.bytes()),
            28 => {
                let mut frame = Vec::new();
                frame.put_bytes(&request(input, server.zxid()));
                let rest = frame.split_off(input.below(frame.len()));
                connection.unsent.append(&mut frame);
                connection.send(server);
                server.frontend.turn();
                connection.unsent.put_raw(&rest);
            }
            29 => connection.is_deaf ^= true,
            30 => {
                connection.has_ended = true;
                server.frontend.on_ended(connection.socket);
            }
            _ => server.frontend.on_failed(connection.socket),
        }
    }

    fn greeting(&self, server: &Server, input: &mut Input<'_>) -> Vec<u8> {
        let known = match input.below(8) {
            0..4 => None,
            4 | 5 => self.sessions.get(input.below(self.sessions.len())),
            6 => return [&input.pick(WORDS.as_chunks::<4>().0), input.bytes()].concat(),
            _ => return input.bytes().into(),
        };
        let mut frame = Vec::new();
        let request = ConnectRequest {
            last_zxid_seen: input.zxid(server.zxid()),
            timeout_ms: input.int(5000),
            session: known.map_or(SessionId::NONE, |known| known.session),
            password: known.map(|known| known.password),
            read_only: input.pick(&[Some(false), Some(true), None]),
        };
        request.encode(&mut frame);
        input.rarely_mangle(&mut frame);
        frame
    }

    /// Puts a well-behaved client in the place of the first connection.
    pub fn open_session(&mut self, server: &mut Server) {
        let mut handshake = Vec::new();
        ConnectRequest::default().encode(&mut handshake);
        self.connect(server, 0, handshake);
    }

    fn connect(&mut self, server: &mut Server, index: usize, unsent: Vec<u8>) {
        let socket = server.frontend.on_connected(ADDRESS);
        self.connections[index] = Some(Connection { socket, unsent, ..Connection::default() });
    }

    /// Runs the server and carries bytes both ways, until neither side has more.
    pub fn settle(&mut self, server: &mut Server) -> Result<(), Exit> {
        loop {
            self.connections.iter_mut().flatten().for_each(|connection| connection.send(server));
            server.settle()?;
            let mut has_news = !server.frontend.ops.is_empty();
            server.frontend.ops.drain(..).for_each(|op| self.carry_out(op));
            for connection in self.connections.iter_mut().flatten().filter(|c| !c.is_deaf) {
                let Some(bytes) = connection.arriving.take() else { continue };
                if !std::mem::replace(&mut connection.has_heard, true) {
                    self.sessions.extend(granted_session(&bytes));
                }
                server.frontend.on_sent(connection.socket, bytes);
                has_news = true;
            }
            if !has_news {
                return Ok(());
            }
        }
    }

    fn carry_out(&mut self, op: SocketOp) {
        let (SocketOp::Send(id, _) | SocketOp::SetReceiving(id, _) | SocketOp::Close(id)) = op;
        let slot = self.connections.iter_mut().find(|c| c.as_ref().is_some_and(|c| c.socket == id));
        match (op, slot) {
            (SocketOp::Send(_, bytes), Some(Some(connection))) => {
                assert!(connection.arriving.replace(bytes).is_none(), "two sends at once");
            }
            (SocketOp::SetReceiving(_, on), Some(Some(connection))) => connection.is_paused = !on,
            (SocketOp::Close(_), Some(slot)) => *slot = None,
            _ => {}
        }
    }
}

impl Connection {
    fn send(&mut self, server: &mut Server) {
        if !self.is_paused && !self.has_ended && !self.unsent.is_empty() {
            server.frontend.on_received(self.socket, &std::mem::take(&mut self.unsent));
        }
    }
}

fn granted_session(first_bytes: &[u8]) -> Option<ConnectResponse> {
    let response: ConnectResponse = Reader::new(split_frame(first_bytes, 64).ok()??).read().ok()?;
    (response.session != SessionId::NONE).then_some(response)
}
